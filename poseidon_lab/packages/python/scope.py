"""The function that is being written: its lines, its names and the constants in front of it."""

import builtins
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.errors import LabError
from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.naming import unused
from poseidon_lab.packages.names import PRIVATE_NAMES, Names, python_name
from poseidon_lab.packages.python.literals import docstring, home_of, is_plain, literal

INDENT = "    "


class _Verbatim(str):
    """Source text that `inspect.Signature` prints as it is."""

    def __repr__(self) -> str:
        return self


class Scope:
    """Collects the text of one function."""

    def __init__(self, names: Names, signature: inspect.Signature) -> None:
        self.names = names
        self.signature = signature
        self.lines: list[str] = []
        self.constants: dict[str, str] = {}
        # These are the user's classes and functions that a call imports.
        self.imports: list[str] = []
        self._outer_names = {names.function, names.module, *signature.parameters}
        if clashes := signature.parameters.keys() & PRIVATE_NAMES:
            raise LabError(f"A package uses the name {min(clashes)} itself. Rename that parameter.")
        self._taken = {*self._outer_names, *PRIVATE_NAMES, *dir(builtins)}

    def add(self, line: str) -> None:
        self.lines.append(line)

    def new_name(self, stem: str) -> str:
        name = unused(python_name(stem), self._taken)
        self._taken.add(name)
        return name

    def assign(self, stem: str, expression: str) -> str:
        """Add a line that puts the expression in a new variable, and return the variable."""
        name = self.new_name(stem)
        self.add(f"{name} = {expression}")
        return name

    def unpack(self, names: Iterable[str], expression: str) -> None:
        targets = list(names)
        if len(targets) > 1:
            self.add(f"{', '.join(targets)} = {expression}")
        else:
            self.add(f"[{targets[0]}] = {expression}" if targets else expression)

    def builtin(self, name: str) -> str:
        """Return how to spell one of Python's built-in names, which one of the user's may hide."""
        return f"_builtins.{name}" if name in self._outer_names else name

    def constant(self, stem: str, value: Any) -> str:
        """Return an expression for plain data. What takes time to make is made once, in front of the function."""
        text = literal(value)
        if "(" not in text and not isinstance(value, list | dict):
            return text
        for name, known in self.constants.items():
            if known == text and not isinstance(value, list | dict):
                return name
        name = self.new_name(f"_{python_name(stem).strip('_').upper()}")
        self.constants[name] = text
        return name

    def imported(self, value: Any, what: str) -> str:
        """Return an expression that imports an object, or raise a LabError. `what` says where the object is."""
        home = home_of(value)
        if home is None:
            raise LabError(
                f"{self.names.function} cannot be packaged, since {what} is {_described(value)}, which a package can "
                "neither write out nor import by name. Define it at the top level of a module, or explore a function "
                "that has it built in."
            )
        module, name = home
        self.imports.append(f"{module}.{name}".rstrip("."))
        return f"_support.imported({string_literal(module)}, {string_literal(name)})"

    def extent(self, extent: Extent, shapes: Mapping[str, str], integers: Mapping[str, str]) -> str:
        """Return an expression for an extent, given those for the arguments' arrays and integers."""
        if isinstance(extent, int):
            return str(extent)
        if len(extent) == 2:
            argument, axis = extent
            return integers[argument] if axis is None else f"{shapes[argument]}[{axis}]"
        op, left, right = extent
        first = self.extent(left, shapes, integers)
        second = self.extent(right, shapes, integers)
        if op in ("+", "*"):
            return f"({first} {op} {second})"
        function = "_support.quotient" if op == "//" else self.builtin(op)
        return f"{function}({first}, {second})"

    @property
    def parameters(self) -> str:
        """The source of the parameters, with their brackets."""
        return str(
            inspect.Signature([_spelled(parameter) for parameter in self.signature.parameters.values()])
        )

    def definition(self, name: str, doc: str) -> str:
        """Return the function's source, after that of its constants."""
        body = [docstring(doc, INDENT), *self.lines]
        function = "\n".join([f"def {name}{self.parameters}:", *(INDENT + line for line in body)])
        constants = "".join(f"{name} = {text}\n" for name, text in self.constants.items())
        return f"{constants}\n\n{function}\n" if constants else f"\n{function}\n"


def _spelled(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return the parameter with its default as source, and without its annotation, which may name the user's types."""
    default = parameter.default
    if default is not parameter.empty:
        default = _Verbatim(literal(default) if is_plain(default) else "_support.DEFAULT")
    return parameter.replace(default=default, annotation=parameter.empty)


def _described(value: Any) -> str:
    name = getattr(value, "__qualname__", None)
    return name if isinstance(name, str) else f"a {type(value).__name__}"
