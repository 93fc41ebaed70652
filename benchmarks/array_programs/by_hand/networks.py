"""The layers of neural networks."""

import numpy as np

from . import compiled


@compiled
def _softmax(row, out):
    largest = row[0]
    for j in range(len(row)):
        largest = max(largest, row[j])
    total = 0.0
    for j in range(len(row)):
        out[j] = np.exp(row[j] - largest)
        total += out[j]
    for j in range(len(row)):
        out[j] /= total


@compiled
def _layer(x, weights, bias, floor):
    y = x @ weights
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            y[i, j] = max(y[i, j] + bias[j], floor)
    return y


@compiled
def _softmax_of_rows(x):
    for row in x:
        _softmax(row, row)
    return x


def mlp(x, layers):
    for weights, bias in layers[:-1]:
        x = _layer(x, weights, bias, 0.0)
    return _softmax_of_rows(_layer(x, *layers[-1], -1e300))


@compiled
def cross_entropy(logits, labels):
    n = len(logits)
    gradient = np.empty_like(logits)
    loss = 0.0
    for i in range(n):
        _softmax(logits[i], gradient[i])
        loss -= np.log(gradient[i, labels[i]])
        gradient[i, labels[i]] -= 1
        for j in range(logits.shape[1]):
            gradient[i, j] /= n
    return loss / n, gradient


@compiled
def layer_norm_gelu(x, gamma, beta):
    out = np.empty_like(x)
    width = x.shape[2]
    for b in range(x.shape[0]):
        for t in range(x.shape[1]):
            mean = variance = 0.0
            for j in range(width):
                mean += x[b, t, j] / width
            for j in range(width):
                variance += (x[b, t, j] - mean) ** 2 / width
            scale = 1 / np.sqrt(variance + 1e-5)
            for j in range(width):
                y = gamma[j] * (x[b, t, j] - mean) * scale + beta[j]
                out[b, t, j] = 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))
    return out


@compiled
def attention(q, k, v):
    heads, tokens, width = q.shape
    out = np.empty_like(v)
    for head in range(heads):
        scores = q[head] @ k[head].T
        for i in range(tokens):
            for j in range(tokens):
                scores[i, j] = scores[i, j] / width**0.5 if j <= i else -1e9
        out[head] = _softmax_of_rows(scores) @ v[head]
    return out


@compiled
def convolution(images, filters, bias):
    batch, height, width, channels = images.shape
    size, _, _, features = filters.shape
    margin = size // 2
    padded = np.zeros((height + 2 * margin, width + 2 * margin, channels))
    out = np.zeros((batch, height // 2, width // 2, features))
    row = np.empty((width, features))
    for b in range(batch):
        padded[margin : margin + height, margin : margin + width] = images[b]
        for y in range(height):
            row[:] = 0
            for i in range(size):
                for j in range(size):
                    row += padded[y + i][j : j + width] @ filters[i, j]
            for x in range(width):
                for f in range(features):
                    out[b, y // 2, x // 2, f] = max(out[b, y // 2, x // 2, f], row[x, f] + bias[f])
    return out
