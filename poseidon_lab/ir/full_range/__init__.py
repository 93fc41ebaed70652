"""The lab's own routines for the library's functions, which take any operand and are within about 1 ULP.

A call of libm computes one point at a time. These routines are arithmetic without branches, and so run in SIMD. They
are found by `table.routine`. An `Operation` with the flag `FULL_RANGE` is computed by its routine, which each back
end writes out once. The methods are those of Muller, "Elementary Functions: Algorithms and Implementation" (2016).

    table           the routine for each operator and format
    calls           a routine as a function of the IR, and inlined into one
    steps           what a routine is, and the pairs of floats and the polynomials that it is made of
    exponential     exp and its kin, and the hyperbolic functions
    logarithmic     log and its kin, pow, and the inverse hyperbolic functions
    trigonometric   sin, cos, tan and their inverses
    special         the error functions and the gamma functions
    algebraic       roots and remainders
    generate        the program that writes `coefficients.json`
"""
