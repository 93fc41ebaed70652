"""The abstract interpreter: one pass over a function's syntax tree, which emits IR as it goes.

The entry point is `interpret`. Each call that is being inlined has a `Frame`, with its variables and its pending
jumps. `statements` and `expressions` dispatch on the kind of node to the other modules, which have a construct
each. Those lower a construct's parts by calling back through `Frame.evaluate` and `Frame.execute`, and `driver`
connects these two methods to the dispatchers. So the recursion of the grammar needs no circle of imports.
"""

from poseidon_lab.frontends.python.interpreter.driver import interpret

__all__ = ["interpret"]
