"""Approximations: library functions replaced by polynomials and rationals that are fitted to their range.

A call of libm is accurate for every operand, and keeps a loop from being vectorised. Where the operands' range is
known and fewer digits will do, inline arithmetic is far cheaper. The entry point is
`approximations.approximations`, which offers such variants of one subgraph at a spread of accuracies.

    approximations      turns the best variants into candidates, with their guards and descriptions
    near_zero           extends a guard over the gap between the inputs' range and 0
    variants            tries recipes on each form of the expressions, and keeps the best trade-offs
    implementation      follows one recipe: a format for each node, and a method for each function
    methods             the ways to compute one node, and the cheapest that is accurate enough
    routines            each library function as a range reduction around a fit
    fits, minimax       polynomial and rational fits of a function on an interval
    decompositions      a function's zeros and symmetry, which its fits keep
    estimates           Newton's steps from a cheap estimate, and a GPU's approximate instructions
    strength_reduction  products for powers and for divisions, and fused multiply-adds
    regrouping          products with their factors grouped by variable
    quotients           one division in place of several
    node_statistics     each node's range and the weight of its errors, with `spans` for intervals
"""
