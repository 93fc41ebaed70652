"""Prints a function as whole-array code for NumPy.

The entry point is `pieces.numpy_piece`. Unlike the other printers it does not keep the bits, since NumPy has no fma,
has its own library, and sums in its own order. Whoever hands its text to a user must score that text.

    The tree       tree, structuring and loop_variables make it; simplifying, peepholes and wide_sums prepare it
    Integers       polynomials, facts (a prover), integers, counters, layouts (subscripts of flat indices)
    Planning       planning decides which loops become axes, by folds, searches and dependences
    Vectorizing    vectorizing walks the tree with a writer, and hands nodes to branches, loops, axes and memory
    Expressions    code, arrays (broadcasting), operations, reductions, places (slices and indices), helpers
    Text           tidying, sharing, comments, spelling
"""
