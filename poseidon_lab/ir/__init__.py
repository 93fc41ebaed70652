"""The intermediate representation that every other package works on, and the pure passes over it.

Code has two forms. A `Function` (in `function`) is a whole kernel: immutable, typed SSA in basic blocks, made of
the `instructions` and assembled by a `Builder`. An `Expr` (in `expr`) is one formula, which is what the search for
rewrites works on. `lowering` and `raising` convert between the two, and both take their floating-point operators
from the table in `operators`.

A pass takes a function and returns a new one. Start at `passes` for the clean-ups, at `edits.edit` for how a
choice is applied, and at `verify` for the rules that every function obeys.
"""
