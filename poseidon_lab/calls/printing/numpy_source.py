"""A module for NumPy, whose one function is called as the original is, and works on whole arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.printing.scope import numpy_type
from poseidon_lab.calls.printing.wrapper import WrapperPrinter
from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.helpers import HELPERS
from poseidon_lab.emit.numpy.pieces import Piece, Style, numpy_piece
from poseidon_lab.ir import naming
from poseidon_lab.ir.convention import Container, Input, Output
from poseidon_lab.ir.function import Function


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
    name = naming.function_name(function.name)
    printer = _NumpyPrinter(function, interface, name, style, converts=converts)
    wrapper = printer.wrapper()
    piece = printer.piece
    imports = sorted({*wrapper.imports, *(f"import {module}" for module in piece.modules)})
    head = "\n".join([*imports, *([""] if imports else []), "import numpy as np"])
    parts = [head, *piece.support.values(), *wrapper.support, wrapper.definition]
    return NumpyModule(name, "\n\n\n".join(parts) + "\n", piece)


class _NumpyPrinter(WrapperPrinter):
    """A wrapper that has the kernel's statements in the place of its call."""

    piece: Piece

    def __init__(
        self, function: Function, interface: Interface | None, name: str, style: Style, *, converts: bool
    ) -> None:
        super().__init__(function, interface, name, name, converts=converts)
        self._style = style
        self.scope.reserve(HELPERS)

    def _conversion(self, one: Input) -> tuple[list[str], list[str]]:
        param = self._params.get(one.name)
        if self._is_from_calls or not self.broadcasts or param is None or not param.type.is_float:
            return super()._conversion(one)
        given = self.unpacking.inputs[one.name]
        if any(output.argument == one.name for output in self._outputs):
            return super()._conversion(one)
        self._arguments[one.name] = given
        return [f"{given} = np.asarray({given}, {numpy_type(param.type.dtype)})"], []

    def _work(self) -> tuple[list[str], list[str]]:
        points = [name for one in self._columns for name in one.part_names]
        is_plain = self.broadcasts and self._reads_all_columns and not self.interface.updates
        has_plain_outputs = all(
            not output.argument and not output.form.is_complex for output in self._outputs
        )
        self.piece = piece = numpy_piece(
            self.function,
            self._arguments,
            self.scope.names,
            self._style,
            points=list(self._params) if self.broadcasts else points,
            spare=self._spare() if is_plain and has_plain_outputs else (),
            names_results=not self._reads_all_columns,
        )
        self.scope.reserve([*piece.names, *piece.support])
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
