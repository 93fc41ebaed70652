"""The Python front end, which turns a Python function into a `Kernel`.

The entry point is `python_kernel`; `script_kernel` first finds the function in source text. The function is
never called. Its syntax tree is interpreted over abstract values: what is known at compile time (tuples,
closures, integer constants, the shapes of local arrays) is computed then, calls are inlined, and each operation
on a run-time number emits an instruction.

    function -> capture -> Captured -> lowering <-> interpreter -> results, signed_zeros -> ir.Function

1. `capture` takes a snapshot of the syntax tree and of what its free names mean, helpers included.
2. `lowering` makes passes over that snapshot. Python declares no types, so a pass assumes the narrowest ones:
   an argument is a float until it is indexed, and a list is a tuple until it is written. A pass that finds an
   assumption false notes that in `context.Learned` and raises `Restart`. The last pass is the result.
3. `interpreter` is one pass. It is the only part that follows syntax: statements, expressions, variables,
   control flow and calls. For what an operation does, it calls the modules below.
4. `results` turns the returned value into the kernel's results, and `signed_zeros` tidies the finished IR.

The other modules define operations on abstract values. Each row uses only itself and the rows below it.

    library functions    builtin_calls, library, integer_functions, arrays, matrices
    control flow         merging
    containers           lists, indexing, sequences, columns, allocation, memory
    numbers              arithmetic, division, integers, conversions, formulas, logic, promotion, signed_zeros
    state                context, layouts, values

`kernels` wraps all this in a `Kernel`, which lowers the snapshot again for each set of argument types.
"""

from poseidon_lab.frontends.python.kernels import python_kernel, read_again, read_on_columns
from poseidon_lab.frontends.python.scripts import script_kernel

__all__ = ["python_kernel", "read_again", "read_on_columns", "script_kernel"]
