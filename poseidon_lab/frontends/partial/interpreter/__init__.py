"""The interpreter: one pass over a function's syntax tree, which runs what is fixed and emits IR for the rest.

`driver` is the entry. `statements` and `expressions` dispatch on the kind of node to the other modules. Those evaluate
a construct's parts by calling back through `Interpreter`, so the recursion of the grammar needs no circle of imports.

    calls, inlining, natives, classes    what a call does, by the kind of thing that is called
    operators, attributes, subscripts    Python's protocols, on fixed and run-time values
    iteration, loops, loop_headers       loops, unrolled or emitted
    branches, edges, joins, layouts      run-time branches, and merging the state where paths meet
    exceptions                           `raise`, `try` and `with`
"""
