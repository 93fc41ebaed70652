"""Layers of neural networks, in binary32 as they usually are."""

import itertools

import numpy as np

from .program import Program


def normal32(rng, *shape, scale=1.0):
    return rng.normal(0.0, scale, shape).astype(np.float32)


def softmax(x, axis=-1):
    shifted = np.exp(x - x.max(axis=axis, keepdims=True))
    return shifted / shifted.sum(axis=axis, keepdims=True)


def mlp(x, layers):
    """Return class probabilities from a list of weights and biases, with ReLU between the layers."""
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    weights, bias = layers[-1]
    return softmax(x @ weights + bias)


def mlp_inputs(rng, batch, *widths):
    layers = [
        (normal32(rng, fan_in, fan_out, scale=fan_in**-0.5), normal32(rng, fan_out, scale=0.1))
        for fan_in, fan_out in itertools.pairwise(widths)
    ]
    return normal32(rng, batch, widths[0]), layers


def cross_entropy(logits, labels):
    """Return the mean loss of a softmax classifier, and its gradient with respect to the logits."""
    n = logits.shape[0]
    probabilities = softmax(logits, axis=1)
    loss = -np.log(probabilities[np.arange(n), labels]).mean()
    gradient = probabilities.copy()
    gradient[np.arange(n), labels] -= 1
    return loss, gradient / n


def cross_entropy_inputs(rng, batch, classes):
    return normal32(rng, batch, classes, scale=2.0), rng.integers(0, classes, batch)


def layer_norm_gelu(x, gamma, beta, eps=1e-5):
    """Normalize the last axis, and apply the tanh form of GELU."""
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    y = gamma * (x - mean) / np.sqrt(variance + eps) + beta
    return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def layer_norm_inputs(rng, batch, tokens, width):
    gamma = 1 + normal32(rng, width, scale=0.1)
    return normal32(rng, batch, tokens, width), gamma, normal32(rng, width, scale=0.1)


def attention(q, k, v):
    """Apply causal attention to arrays of the shape (heads, tokens, width)."""
    tokens, width = q.shape[-2:]
    scores = q @ k.transpose(0, 2, 1) / width**0.5
    visible = np.arange(tokens)[:, None] >= np.arange(tokens)[None, :]
    scores = np.where(visible, scores, -1e9)
    return softmax(scores) @ v


def attention_inputs(rng, heads, tokens, width):
    return tuple(normal32(rng, heads, tokens, width) for _ in range(3))


def convolution(images, filters, bias):
    """Convolve images of the shape (batch, height, width, channels), and apply ReLU and 2 x 2 pooling."""
    batch, height, width, _ = images.shape
    size, _, _, features = filters.shape
    margin = size // 2
    padded = np.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    out = np.zeros((batch, height, width, features), dtype=images.dtype)
    for i in range(size):
        for j in range(size):
            out += padded[:, i : i + height, j : j + width, :] @ filters[i, j]
    out = np.maximum(out + bias, 0)
    return out.reshape(batch, height // 2, 2, width // 2, 2, features).max(axis=(2, 4))


def convolution_inputs(rng, batch, height, width, channels, features):
    filters = normal32(rng, 3, 3, channels, features, scale=0.2)
    return normal32(rng, batch, height, width, channels), filters, normal32(rng, features, scale=0.1)


PROGRAMS = [
    Program(mlp, mlp_inputs, small=(3, 5, 6, 4, 2), other=(7, 9, 11, 8, 5), large=(1024, 784, 512, 256, 10)),
    Program(cross_entropy, cross_entropy_inputs, small=(4, 5), other=(13, 7), large=(4096, 1000)),
    Program(layer_norm_gelu, layer_norm_inputs, small=(2, 3, 6), other=(3, 7, 19), large=(16, 256, 768)),
    Program(attention, attention_inputs, small=(2, 4, 3), other=(3, 9, 8), large=(12, 512, 64)),
    Program(
        convolution,
        convolution_inputs,
        small=(2, 4, 6, 2, 3),
        other=(3, 8, 4, 3, 5),
        large=(16, 64, 64, 16, 32),
    ),
]
