"""Rewrites of expressions in which the gamma functions or the error functions cancel, overflow or underflow.

Each of these functions is a simple leading factor times a rest that varies slowly. Once the two are apart, the
leading factors of a whole formula cancel symbolically. The entry point is `generator.split_special_functions`.

    exponents    carries the exponentials of a product apart, as exp(lgamma(x)) and exp(-x**2)
    erfcx        computes the rest of erfc, which the C library lacks
    stirling     writes lgamma in Stirling's form
    logarithms   regroups a sum of logarithms, so that those which cancel become one
    precision    sums series to a chosen number of bits, and compensates exp and log as well as arithmetic
    sample       answers questions about the points that a rewrite is made for
"""
