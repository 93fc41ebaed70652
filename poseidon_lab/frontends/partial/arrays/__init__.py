"""The array layer: the few operations that all of NumPy is written over.

    map                                 ufuncs, elements
    reduce, scan and contraction        reductions, contractions
    view                                views, indexing, orders
    gather and scatter                  indexing, masks
    making arrays                       creation

A map or a gather emits nothing. It gives a buffer with a formula for one element, which is evaluated inside the loop
that needs that element. So a chain of them is fused, and has no temporaries. `memory` decides when a formula must be
stored instead, and `aliasing` follows the buffers that may be one array in NumPy. `loops` emits the loops.
"""
