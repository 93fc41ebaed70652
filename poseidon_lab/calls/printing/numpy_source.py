"""A module for NumPy, whose one function is called as the original is, and works on whole arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.printing.literals import numpy_type
from poseidon_lab.calls.printing.wrapper import WrapperPrinter
from poseidon_lab.emit.infix import Precedence, indented
from poseidon_lab.emit.numpy.helpers import HELPERS
from poseidon_lab.emit.numpy.pieces import Piece, Style, numpy_piece
from poseidon_lab.emit.python import docstring_lines
from poseidon_lab.emit.wrapping import wrapped
from poseidon_lab.ir import naming
from poseidon_lab.ir.convention import Container, Input, Output
from poseidon_lab.ir.function import Function

# A loop over a longer array is better as an axis than as a loop round statements on all the points.
_LARGEST_TABLE = 256


@dataclass(frozen=True)
class NumpyModule:
    """Printed source without its header."""

    name: str
    text: str
    piece: Piece


def numpy_module(
    function: Function, interface: Interface | None, style: Style, *, converts: bool
) -> NumpyModule:
    """Print the module. `interface` and `converts` are as for `WrapperPrinter`."""
    name = naming.unused(naming.python_function_name(function.name), _NumpyPrinter.HELPERS)
    printer = _NumpyPrinter(function, interface, name, style, converts=converts)
    wrapper = printer.wrapper()
    piece = printer.piece
    head = sorted({*wrapper.imports, *(f"import {module}" for module in piece.modules)})
    head += ["", "import numpy as np"] if head else ["import numpy as np"]
    if piece.constants:
        head += ["", *wrapped(piece.constants.values(), needs_brackets=True)]
    decorator, signature, *body = wrapper.definition.split("\n")
    docstring = [line.rstrip(" ") for line in indented(docstring_lines(style.commentary.docstring))]
    definition = [
        decorator,
        *wrapped([signature], needs_brackets=True),
        *docstring,
        *wrapped(body or ["    pass"], needs_brackets=True),
    ]
    parts = ["\n".join(head), *piece.helpers.values(), *wrapper.support, "\n".join(definition)]
    return NumpyModule(name, "\n\n\n".join(parts) + "\n", piece)


class _NumpyPrinter(WrapperPrinter):
    """A wrapper that has the kernel's statements in the place of its call."""

    HELPERS: ClassVar[Mapping[str, str]] = {**WrapperPrinter.HELPERS, **HELPERS}
    piece: Piece

    def __init__(
        self, function: Function, interface: Interface | None, name: str, style: Style, *, converts: bool
    ) -> None:
        super().__init__(function, interface, name, name, converts=converts)
        self._style = style
        # Such a kernel is a function of points, as the JIT is. Small arrays are then tables that the points share.
        arrays = [param for param in function.params if param.rank]
        self._takes_batches = bool(arrays) and not self._is_from_calls and not function.buffers
        sizes = [math.prod(style.sizes.get(param.name, [_LARGEST_TABLE + 1])) for param in arrays]
        has_float = any(param.type.is_float and not param.rank for param in function.params)
        self._has_tables = self._takes_batches and has_float and max(sizes) <= _LARGEST_TABLE
        self.broadcasts |= self._has_tables

    def _is_mapped(self, one: Input) -> bool:
        """Beside arrays, an integer stays one number, so that a loop that it counts needs no mask."""
        if self._has_tables:
            return not self._params[one.name].rank and self._params[one.name].type.is_float
        is_count = bool(self._columns) and not one.form.rank and not one.form.type.is_float
        return super()._is_mapped(one) and not is_count

    def _checks(self) -> list[str]:
        return [*super()._checks(), *self._batching()]

    def _batching(self) -> list[str]:
        """Return the lines that serve a call with further axes in front, as the JIT does, by a call for each point."""
        result = self.interface.result
        outputs = result if type(result) is tuple else (result,)
        parameters = self.interface.pattern.signature.parameters.values()
        is_plain = all(isinstance(each, Output) and each.results for each in outputs)
        if (
            not self._takes_batches
            or not is_plain
            or any(each.kind is each.KEYWORD_ONLY for each in parameters)
        ):
            return []
        tests = []
        cores = []
        names = [self.unpacking.inputs[one.name] for one in self._inputs]
        for number, (one, name) in enumerate(zip(self._inputs, names)):
            rank = self._params[one.name].rank
            cores.append(f"({','.join(f'n{number}_{axis}' for axis in range(rank))})")
            if not self._is_mapped(one):
                tests.append(f"np.ndim({name}) > {rank}")
        signature = f"{','.join(cores)}->{','.join(['()'] * len(outputs))}"
        return [
            f"if {' or '.join(tests)}:",
            f'    return np.vectorize({self._name}, signature="{signature}")({", ".join(names)})',
        ]

    def _conversion(self, one: Input) -> tuple[list[str], list[str]]:
        param = self._params.get(one.name)
        if self._is_from_calls or not self._is_mapped(one) or param is None or not param.type.is_float:
            return super()._conversion(one)
        given = self.unpacking.inputs[one.name]
        if any(output.argument == one.name for output in self._outputs):
            return super()._conversion(one)
        self._arguments[one.name] = given
        return [f"{given} = np.asarray({given}, {numpy_type(param.type.dtype)})"], []

    def _work(self) -> tuple[list[str], list[str]]:
        points = [name for one in self._inputs if self._is_mapped(one) for name in one.part_names]
        is_plain = self.broadcasts and self._reads_all_columns and not self.interface.updates
        has_plain_outputs = all(
            not output.argument and not output.form.is_complex for output in self._outputs
        )
        self.piece = piece = numpy_piece(
            self.function,
            self._arguments,
            self.scope.names,
            self._style,
            points=points,
            spare=self._spare() if is_plain and has_plain_outputs else (),
            names_results=not self._reads_all_columns,
        )
        self.scope.reserve([*piece.names, *piece.constants])
        self._arguments |= piece.made
        results = [result.text for result in piece.results]
        return [*piece.lines, *self._shaping(results)], results

    def _has_own_dtype(self, output: Output) -> bool:
        """Whether a result needs no conversion: the statements give NumPy's scalar of its dtype."""
        is_number = self.broadcasts or not self._columns
        return is_number and self.function.results[output.results[0]].dtype == output.form.dtype

    def _spare(self) -> list[str]:
        """Return the arguments' variables that nothing reads after the kernel's statements."""
        return [text for text in self._arguments.values() if text.isidentifier()]

    def _output(self, output: Output, results: Sequence[str]) -> str:
        form = output.form
        if self.broadcasts and form.container is Container.PYTHON:
            # NumPy's scalars serve as Python's numbers do.
            output = replace(output, form=replace(form, container=Container.SCALAR))
        if (
            len(output.results) == 1
            and output.form.container is Container.SCALAR
            and self._has_own_dtype(output)
        ):
            return results[output.results[0]]
        text = super()._output(output, results)
        if text in results or not output.results:
            return text
        return super()._output(output, [result.at_least(Precedence.ATOM) for result in self.piece.results])
