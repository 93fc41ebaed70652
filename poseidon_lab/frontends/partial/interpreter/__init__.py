"""The interpreter: one pass over a function's syntax tree, which runs what is fixed and emits IR for the rest.

`driver` is the entry. `statements` and `expressions` dispatch on the kind of node to the other modules. Those evaluate
a construct's parts by calling back through `Interpreter`, so the recursion of the grammar needs no circle of imports.

    state, source                           the calls that are being inlined, and their syntax trees
    variables, assignments                  reading and binding names, and assigning to any target
    calls, inlining, natives, classes       what a call does, by the kind of thing that is called
    containers, vectorized, jax_calls       calls of containers' methods, of vectorized functions and of JAX
    surroundings                            the environment and the files that a call on fixed values reads
    operators, comparisons                  Python's operators, on fixed and run-time values
    attributes, subscripts                  `owner.name` and `container[key]`
    iteration, iterators, stored_lists      iterables, guards for generators, and lists of run-time length
    loops, loop_headers                     loops, unrolled or emitted, and what they carry
    branches, edges, joins                  run-time branches, and merging the state where paths meet
    layouts, flattening                     how one value stands for several, as numbers and arrays
    copies, alternatives                    the merging of arrays, and of values of different kinds
    exceptions                              `raise`, `try` and `with`
"""
