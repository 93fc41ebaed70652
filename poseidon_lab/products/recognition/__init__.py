"""Proves that a nest of loops computes C = alpha A B + beta C, whatever its loop order, tiling or unrolling.

`nests.possible_products` lists the nests worth trying, and `ProductNest.plan` is the entry point for one of them.
The proof is made for given values of the nest's integer inputs, such as its extents, and holds for any floats.

It has two stages. `walk` executes the nest symbolically, with integers as `affine` forms in loop counters and
floats as `sums` of products of array elements, which gives a short list of `stores`. `fit` then shows that those
stores take each term of one product exactly once, and describes that product as a `gemm.Gemm`. Either stage
raises `NotAProduct`, with a reason for the user, where it fails. `fission` divides a loop that does other work too.
"""
