"""Rearranges the loops of an array kernel for the CPU's caches and vectors. No computed bit changes.

`scheduling.scheduled` is the entry point, and runs the passes in this order:

    hoisting                      integers that a loop does not change are computed in front of it
    strips                        long vectors are cut into strips, which serve as rows
    fusion                        neighbouring nests go through their rows together
    rows                          a local array of which each pass needs one row shrinks to that row
    short_axes                    a second version of the kernel has its loops along short axes unrolled
    products, product_kernel      a plain matrix product is handed to a packed kernel with register tiles
    splitting                     the middle of a loop runs without the tests that only its ends need

`ranges`, `integers` and `copying` serve all of them, and `structured` helps to write the product's kernel.
"""
