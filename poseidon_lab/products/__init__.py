"""All that is about matrix products: finding them in a kernel's loops, and offering faster ways to compute them.

To raise a nest of loops is to replace it by one call of a matrix product. A scheme is a way to compute that
product, such as by BLAS in binary32, or on tensor cores with error correction.

`exploring` is the entry point for a study. The parts are these, and each builds on those before it:

- `schemes` lists the schemes. `emulation` works out their results in NumPy, `cuda` has their code for a GPU, and
  `multiply` runs one on two matrices.
- `recognition` proves that a nest of loops is a product.
- `routines` take a nest's place while a kernel is surveyed, sampled and profiled, and `program` runs a kernel
  whose nests are raised. `calibration` times the schemes for a cost model.
- `candidates` offers each product's schemes, with errors from `accuracy` and words from `remarks`. Poseidon's own
  rules and model are in `upstream_rules` and `upstream_errors`.
- `change` is the kind of change that such a candidate makes, and `pricing` adds products to the measured model.

The layers below know nothing of products. They meet them only through the protocols `ir.nests.NestRoutine`,
`reference.sampling.SamplingRoutine` and `profiling.routines.TapingRoutine`.
"""
