"""What a kernel should give, and how far a computed result is from that.

`exact.Reference` is the entry point: it runs a function over the reals and certifies each rounded result.
`sampling` gathers the points that have such a value, `compiled` approximates it for millions of points, and
`metrics` measures errors against it. `attribution.attribute` explains the error at one point, step by step.

One evaluator (`evaluator`) interprets the IR, and an `arithmetic.Arithmetic` gives its floating-point values
their meaning: machine floats (`floats`), the reals (`reals`, `ties`, `multiprecision`), or both in lockstep
(`lockstep`).
"""
