"""The routines that a kernel calls in front of a nest, so that a library does the work of the nest's loops.

Each derives from `base.ProductRoutine`, and sees a call as an `execution.Execution`. There is one for each stage
of a study: `survey` finds out which nests are products, `sampling` spares the sampler their loops, and `taping`
spares the profiler, with the help of `dot_products`. Over the reals, all of them compute as `exact` does. The
routine that computes by a chosen scheme is in `products.program`.
"""
