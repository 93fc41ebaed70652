"""`lab.disassemble`: a kernel just as the lab read it, before anything is profiled or changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.analysis.contraction import contracted
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.loading import read_kernel
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.kernel import ArgumentType, Kernel
from poseidon_lab.ir.passes import fold_constants
from poseidon_lab.ir.types import F32
from poseidon_lab.ir.values import Value
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

if TYPE_CHECKING:
    import pandas as pd

_SIDES = ("left", "right")


@dataclass(frozen=True, eq=False, repr=False)
class Disassembly:
    """The arguments, results and operations of a kernel as written. Get one from `lab.disassemble`.

    >>> lab.disassemble("def f(x, y): return x * y - 1")
    <Disassembly of f(x, y)>
    """

    _kernel: Kernel

    @property
    def arguments(self) -> "pd.DataFrame":
        """A row per argument: its `rank`, whether it is `written`, and whether an input is `required` for it.

        `explore` needs no input for an argument that has a default, for a buffer of a declared length, or
        where the kernel has a precondition.

        >>> lab.disassemble("def f(x, scale=2.0): return scale * x[0]").arguments
               rank  written  required
        name
        x         1    False      True
        scale     0    False     False
        """
        import pandas as pd

        # A parameter that is `made` stands for an array that the kernel creates and returns, so no caller passes it.
        rows = [
            [param.name, param.rank, param.written, self._needs_input(param)]
            for param in self._kernel.body.params
            if not param.made
        ]
        frame = pd.DataFrame(rows, columns=["name", "rank", "written", "required"])
        return frame.astype({"written": bool, "required": bool}).set_index("name")

    def _needs_input(self, param: Param) -> bool:
        is_buffer_of_declared_length = param.written and bool(param.extent)
        return param.default is None and not is_buffer_of_declared_length and not self._kernel.precondition

    @property
    def result_ranks(self) -> tuple[int, ...]:
        """The rank of each result of a call: 0 for each returned number, and then those of the written arrays.

        >>> lab.disassemble("def f(x): return x + 1, x - 1").result_ranks
        (0, 0)
        """
        body = self._kernel.body
        return (0,) * len(body.results) + tuple(buffer.rank for buffer in body.buffers)

    @property
    def operations(self) -> "pd.DataFrame":
        """A row per floating-point operation, on whichever path, with its `op`, `format` and `line`.

        `strict` says whether `lab.strict` covers it, and `depends_on` names the arguments that it is computed
        from, leaving aside branches and stores. `constant_operands` says of each operand whether it is a
        constant, or is computed from constants without a conversion.

        >>> operations = lab.disassemble("def f(x, y): return 2 * x + y").operations
        >>> operations[["op", "format", "depends_on", "constant_operands"]]
                    op    format depends_on constant_operands
        operation
        0          mul  binary64       (x,)     (True, False)
        1          add  binary64     (x, y)    (False, False)
        """
        import pandas as pd

        body = self._kernel.body
        dependents = {param.name: _computed_from(param.value, body) for param in body.params}
        # Folding removes every value that is computed from constants alone. `home` has the values that are left.
        non_constant_values = fold_constants(body).home.keys()
        rows = [
            [
                instr.op,
                instr.value.type.format.name,
                instr.location.line if instr.location else None,
                not instr.is_free,
                tuple(name for name, values in dependents.items() if instr.value in values),
                tuple(operand not in non_constant_values for operand in instr.args),
            ]
            for instr in body.instructions()
            if isinstance(instr, Operation)
        ]
        columns = ["op", "format", "line", "strict", "depends_on", "constant_operands"]
        frame = pd.DataFrame(rows, columns=columns)
        return frame.astype({"line": "Int64", "strict": bool}).rename_axis("operation")

    def jit(self, *, fuse: str | None = None) -> Callable[..., Any]:
        """Compile it for the CPU at once, without optimizing. Call the result as you would `choice.jit()`.

        With `fuse`, it does as a GPU's compiler may: each sum and a product that it reads become one fma,
        unless either is strict. Where both operands are products, `fuse` selects the "left" or the "right" one.

        >>> code = lab.disassemble("def difference_of_squares(a, b): return a * a - b * b")
        >>> for fuse in (None, "left", "right"):
        ...     print(f"{code.jit(fuse=fuse)(0.1, 0.1):.1e}")
        0.0e+00
        -8.3e-19
        8.3e-19
        """
        function = self._kernel.body
        if fuse is not None:
            if fuse not in _SIDES:
                raise LabError(f"fuse= must be 'left', 'right' or None, not {fuse!r}.")
            function = contracted(function, preferred_side=_SIDES.index(fuse))
        return CompiledKernel(CpuProgram(function, optimize=False), output_shapes={})

    def __repr__(self) -> str:
        return f"<Disassembly of {self._kernel.name}({', '.join(self._kernel.arguments)})>"


def disassemble(kernel: Any, example: Mapping[str, Any] | None = None) -> Disassembly:
    """Show what the lab reads in a kernel, and let it run, without inputs and without a search.

    `kernel` is whatever `explore` takes. `example` may give values for some arguments, as for one call. Only
    their types count: whether they are in binary32, and how many axes they have.

    >>> code = lab.disassemble("def first_two(x): return x[0] + x[1]", {"x": np.zeros(2, np.float32)})
    >>> code.operations["format"].tolist()
    ['binary32']
    """
    if example is not None and not isinstance(example, Mapping):
        raise LabError(f"The example must be a dict by argument name, not a {type(example).__name__}.")
    typed = read_kernel(kernel)
    if example:
        typed = typed.specialized({name: _type_of(value) for name, value in example.items()})
    # Reading `arguments` translates the kernel to the IR, which raises a LabError if the lab cannot read it.
    arguments = typed.arguments
    for name in example or {}:
        if name not in arguments:
            raise LabError(f"{typed.name} has no argument {name!r}; it takes ({', '.join(arguments)}).")
    return Disassembly(typed)


def _type_of(value: Any) -> ArgumentType:
    """Return the argument type that an example's value implies. Any format but binary32 is left for the kernel."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise LabError(f"An example's value must be a number or an array: {error}") from None
    return ArgumentType(F32 if array.dtype == np.float32 else None, rank=array.ndim)


def _computed_from(source: Value, function: Function) -> set[Value]:
    """Return `source` and every value that a chain of uses leads to from it."""
    reached = {source}
    pending = [source]
    while pending:
        for user in function.users[pending.pop()]:
            if user.result and user.result not in reached:
                reached.add(user.result)
                pending.append(user.result)
    return reached
