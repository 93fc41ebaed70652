"""A module for numba, whose function takes arrays and is called as the original is."""

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.printing.wrapper import WrapperPrinter
from poseidon_lab.emit.infix import indented
from poseidon_lab.emit.notes import Notes
from poseidon_lab.emit.numba.printer import NumbaPrinter, kernel_printer, numpy_type
from poseidon_lab.emit.numba.support import COMPILED, INLINED, Support
from poseidon_lab.emit.numba.usual import is_worth_running_first
from poseidon_lab.emit.python import docstring_lines
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background
from poseidon_lab.emit.wrapping import wrapped
from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Function
from poseidon_lab.targets.cpu.nests.check_hoisting import with_checks_hoisted

_ELEMENTWISE = '''def _at(values, index):
    """Return an element of an array, or a number that stands for all of them."""
    return values[index] if np.ndim(values) else values


@numba.extending.overload(_at, inline="always")
def _compile_at(values, index):
    if isinstance(values, numba.types.Array):
        return lambda values, index: values[index]
    return lambda values, index: values


def _elementwise(loop, arguments, dtypes):
    """Broadcast the arguments, and have the loop fill a new array of each dtype.

    A number stays a number, so the loop is vectorized with it too, which that of numba.vectorize is not.
    """
    broadcast = np.broadcast(*arguments)
    shape = broadcast.shape
    columns = []
    for argument in arguments:
        if argument.size == 1:
            columns.append(argument.flat[0])
        else:
            columns.append(np.ravel(argument if argument.shape == shape else np.broadcast_to(argument, shape)))
    results = [np.empty(shape, dtype) for dtype in dtypes]
    loop(broadcast.size, *columns, *map(np.ravel, results))
    return results[0][()] if len(results) == 1 else [result[()] for result in results]'''
_USUAL = "Run the usual path, which LLVM can vectorize. The last value says whether the results count."


def numba_source(
    function: Function,
    speculative: Function,
    interface: Interface | None,
    notes: Notes,
    background: Background = NO_BACKGROUND,
    *,
    converts: bool = False,
) -> str:
    """Print the module. `speculative` is the function's common path, as `Versions.speculative` gives it.

    `interface` and `converts` are as for `WrapperPrinter`.
    """
    name = naming.python_function_name(function.name)
    support = Support()
    general = kernel_printer(with_checks_hoisted(function), f"_{name}_kernel", background, support)
    if any(param.rank for param in function.params):
        callee = general.name
        definitions = [general.text(COMPILED)]
    else:
        callee = f"_{name}_run"
        usual = None
        if is_worth_running_first(speculative, function):
            usual = kernel_printer(speculative, f"_{name}_usual", background, support, is_usual=True)
        # The loop inlines what it runs for every element.
        definitions = (
            [general.text(COMPILED), usual.text(INLINED, _USUAL)] if usual else [general.text(INLINED)]
        )
        definitions += [
            _ELEMENTWISE,
            *_Loop(general, usual, name).definitions(support.decorator(COMPILED), callee),
        ]
    wrapper = WrapperPrinter(function, interface, name, callee, converts=converts).wrapper(
        docstring_lines(background.commentary.docstring)
    )

    header = [f"# {line}" for line in notes.lines()]
    imports = [*wrapper.imports, *([""] if wrapper.imports else []), "import numba", "import numpy as np"]
    first, *others = support.parts()
    parts = [
        "\n".join([*header, *imports, "", first]),
        *others,
        *definitions,
        *wrapper.support,
        wrapper.definition,
    ]
    return "\n\n\n".join(parts) + "\n"


def _result_names(kernel: NumbaPrinter) -> list[str]:
    count = len(kernel.function.results)
    stems = ["result"] if count == 1 else [f"result_{number}" for number in range(1, count + 1)]
    return _fresh(stems, kernel.parameter_names)


def _fresh(stems: list[str], taken: list[str]) -> list[str]:
    """Return a different name for each stem, none of which is taken."""
    names: list[str] = []
    for stem in stems:
        names.append(naming.unused(stem, [*taken, *names]))
    return names


class _Loop:
    """Prints the loop over the elements."""

    def __init__(self, general: NumbaPrinter, usual: NumbaPrinter | None, name: str) -> None:
        self._general = general
        self._usual = usual
        self._name = f"_{name}_loop"
        self._arguments = general.parameter_names
        self._results = _result_names(general)
        stems = ["count", "i", "is_usual", "usual_count"]
        self._count, self._index, self._flags, self._usual_count = _fresh(stems, self._arguments)

    def definitions(self, decorator: str, callee: str) -> list[str]:
        parameters = ", ".join([self._count, *self._arguments, *self._results])
        loop = [decorator, f"def {self._name}({parameters}):", *indented(self._body())]
        dtypes = ", ".join(map(numpy_type, self._general.function.results))
        run = f"def {callee}(*arguments):\n    return _elementwise({self._name}, arguments, [{dtypes}])"
        return ["\n".join(wrapped(loop, needs_brackets=True)), run]

    def _call(self, kernel: NumbaPrinter, targets: list[str]) -> str:
        call = f"{kernel.name}({', '.join(f'_at({name}, {self._index})' for name in self._arguments)})"
        elements = ", ".join(f"{name}[{self._index}]" for name in targets)
        return f"{elements} = {call}" if targets else call

    def _each(self, lines: list[str]) -> list[str]:
        return [f"for {self._index} in range({self._count}):", *indented(lines)]

    def _body(self) -> list[str]:
        general = self._call(self._general, self._results)
        if not self._usual:
            return self._each([general])
        flag = f"{self._flags}[{self._index}]"
        usual = self._call(self._usual, [*self._results, self._flags])
        return [
            f"{self._flags} = np.empty({self._count}, np.bool_)",
            f"{self._usual_count} = 0",
            *self._each([usual, f"{self._usual_count} += {flag}"]),
            f"if {self._usual_count} < {self._count}:",
            *indented(self._each([f"if not {flag}:", *indented([general])])),
        ]
