import math


def root(b, k):
    """The slow root of r*r + b*r + k = 0, which cancels when b is large."""
    return -b / 2 + math.sqrt(b * b - 4 * k) / 2
