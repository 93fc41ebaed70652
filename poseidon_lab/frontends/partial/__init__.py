"""The partial evaluator, which turns a Python function and an example of its calls into a kernel.

The entry point is `specialize`. Whatever does not depend on a run-time number is *fixed*, and is simply run by Python:
defaults, flags, strings, tests of types and ranks, dicts, classes. Only the rest becomes IR. The dtypes and ranks of
arrays are those of the example, but their extents are not, so one kernel serves every size.

What the kernel has assumed, and each path that raises or that cannot be compiled, becomes a check. A call that fails
one is handed to the original.

    specializing, parameters, outputs, cleanup    the passes, and the kernel's two ends
    patterns, nodes, walking, signatures          which parts of a call's arguments are read at run time
    structures, leaves, jax_arrays                the containers and objects in a call, and what they hold
    primitives                                    the library functions that emit IR
    interpreter                                   Python's statements, expressions, calls and objects
    arrays                                        maps, reductions, views, gathers and scatters, lowered to loops
    library                                       the table of library functions, most of them in plain NumPy
    numbers, integers, sizes, fixed_arrays        single numbers, extents as polynomials, and constant arrays
    context, decisions, heap, outside, values     the state of a pass, and what it hands to the next
    obstacles                                     the ways out of a path or a pass, and the refusal

A function that is given without calls has no types to start from. `frontends.python` reads it, and infers them.
"""

# Importing the primitives fills the table of library functions.
from poseidon_lab.frontends.partial import primitives
from poseidon_lab.frontends.partial.specializing import Specialized, specialize

__all__ = ["Specialized", "primitives", "specialize"]
