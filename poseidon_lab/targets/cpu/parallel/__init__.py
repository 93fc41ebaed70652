"""Divides the passes of a kernel's loops among threads, where no pass touches an element that another one writes.

The entry point is `program.with_threads`. Each such loop is cut out as a function that runs a range of its passes,
a *piece* (`pieces`). In front of the loop, `dividing` puts a test whether the passes are independent and many enough
(`independence`, with the bounds of `indices`). If so, the `pool` runs the pieces. If not, the loop runs as it is, and
so comes to the tests of the loops inside it. `products` divides the rows of a tiled matrix product.

Each pass computes what it would in one thread, so the bits are the same. A loop that carries a sum stays whole.
"""
