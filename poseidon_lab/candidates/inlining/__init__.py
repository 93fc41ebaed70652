"""Rewrites that see through the borders of subgraphs: phis, selects, casts, local arrays and short loops.

A *root* is a value that the kernel returns, stores, compares or carries round a loop. On one path through the kernel,
a root is a single expression over the values that cannot be seen through, which are its *inputs*. That expression,
with the tests that tell the path, is a *case*. The search of `candidates.algebra` rewrites each case that loses digits.

    roots       which values are roots
    recording   what the kernel's values were when each root was computed
    unfolding   from one such record to its case, by symbolic execution
                with the help of `structure`, `evaluating`, `memory` and `terms`
    cases       the commonest cases of a root, with their operands and exact values
    losses      which cases are worth a search
    forms       simpler forms of a case, for the search to start from
    searching   runs the search, and grades what it finds
    proposing   the entry point, which makes the candidates
    change      puts the new expressions into the function
"""
