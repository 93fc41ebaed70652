"""Rewrites of whole reductions, such as a variance or a sum of exponentials, which no straight-line search can see.

The entry point is `proposing.reduction_rewrites`. It raises the kernel's loops to terms, in which a sum is one node,
rewrites those by general identities, and lowers them to new loops.

    Raising      loops (the counted ones), raising (values), memory (array elements), roots
    Terms        terms, streams
    Identities   linearity, shifting, scaling, log_domain
    Lowering     lowering, summation (the loop for one scheme), splicing
"""
