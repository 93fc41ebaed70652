"""Adds a driver to the module as clang wrote it: a function that calls the kernel on arrays.

The driver lets the lab run the user's original code.
"""

import platform
import re
from collections.abc import Iterable

from poseidon_lab.frontends.llvm.addresses import BufferFacts, BufferKey, argument_key
from poseidon_lab.frontends.llvm.global_variables import global_name
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, scalar_type
from poseidon_lab.frontends.llvm.module import Module
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Driver

# The one argument of this function is an array of addresses: those of the kernel's arguments, then its results.
ENTRY = "lab.driver"
_ARCHITECTURE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}
# These attributes say how a value is passed, so the call must repeat them.
_CALLING_ATTRIBUTES = ("signext", "zeroext", "inreg", "fastcc", "coldcc")
# A struct in memory whose parameter states no alignment gets that of a double.
_DEFAULT_ALIGNMENT = "8"
_CONSTRUCTORS_AND_USED_LISTS = re.compile(r"^@llvm\.(global[._]\w+|used|compiler\.used) = .*$", re.MULTILINE)
_ASSUMES_FINITE = re.compile(r"= (\w+ )+(fast|nnan|ninf) ")


def driver_for(module: Module, symbol: str, facts: BufferFacts, body: Function) -> Driver | str:
    """Return a driver for the function `symbol`, whose translation is `body`, or the reason why there is none."""
    triple = re.search(r'^target triple = "([^-"]*)', module.text, re.MULTILINE)
    if triple and _architecture(triple[1]) != _architecture(platform.machine()):
        return f"it is compiled for {triple[1]}"
    try:
        return _DriverWriter(module, facts).write(symbol, body)
    except Unsupported as error:
        return str(error)


def _architecture(name: str) -> str:
    return _ARCHITECTURE_ALIASES.get(name.lower(), name.lower())


class _DriverWriter:
    """Writes the instructions of `ENTRY`, and lists the arrays that it takes."""

    def __init__(self, module: Module, facts: BufferFacts) -> None:
        self._module = module
        self._facts = facts
        self._lines: list[str] = []
        # This has the LLVM type of the elements of each array so far.
        self._array_types: list[str] = []

    def write(self, symbol: str, body: Function) -> Driver:
        """Return the driver that calls the function `symbol`, whose translation is `body`, or raise `Unsupported`.

        The driver takes one array for each parameter of `body`, and then one for each result.
        """
        definition = self._module.functions[symbol]
        args = [self._argument(position, param) for position, param in enumerate(definition.params)]
        global_positions = self._add_global_arrays(body)
        if len(self._array_types) != len(body.params):
            raise Unsupported("its arguments cannot be told apart")
        attributes = " ".join(_calling_attributes(definition.head.split()))
        call = f"call {attributes} {_type_text(definition.result_type)} {symbol}({', '.join(args)})"
        if definition.result_type.name == "void":
            self._lines.append(call)
        else:
            self._store_results(self._define(call), definition.result_type)
        text = self._linkable_module(global_positions)
        text += "\n".join([f"\ndefine void @{ENTRY}(ptr %slots) {{", *self._lines, "ret void", "}\n"])
        return Driver(
            text,
            ENTRY,
            dtypes=tuple(_dtype(name) for name in self._array_types),
            globals={name.strip('@"'): position for name, position in global_positions.items()},
            assumes_finite=bool(_ASSUMES_FINITE.search(text)),
        )

    def _linkable_module(self, argument_globals: Iterable[str]) -> str:
        """Return the module's text with `argument_globals` only declared, so that they can be linked to arrays.

        The module's lists of constructors and of used symbols are removed too.
        """
        text = self._module.text
        for name in argument_globals:
            text = text.replace(f"{name} = {self._module.globals[name]}", f"{name} = external global i8")
        # These lists would keep alive code that calls functions of other files.
        return _CONSTRUCTORS_AND_USED_LISTS.sub("", text)

    def _define(self, instruction: str) -> str:
        """Append an instruction that has a result, and return the name of the result."""
        name = f"%lab.{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _next_array(self, element_type: str) -> str:
        """Add an array to those that the driver takes, emit the load of its address, and return the address's name."""
        entry = self._define(f"getelementptr ptr, ptr %slots, i64 {len(self._array_types)}")
        self._array_types.append(element_type)
        return self._define(f"load ptr, ptr {entry}")

    def _element_type(self, key: BufferKey) -> str | None:
        """Return the one type of scalar in a buffer, or None if it has none. Refuse a buffer of several types."""
        views = self._facts.views.get(key, set())
        if len(views) > 1:
            raise Unsupported("it takes a struct of mixed types")
        return next(iter(views), None)

    def _argument(self, position: int, param: TypedValue) -> str:
        """Emit the code that fetches one of the kernel's arguments, and return the argument's text in the call.

        A pointer to a buffer that has no array is passed as null.
        """
        attributes = _calling_attributes(param.attributes)
        if param.type.name != "ptr":
            return f"{_type_text(param.type)} {' '.join(attributes)} {self._gather(param.type)}"
        for attribute in ("byval", "sret"):
            if attribute in param.attributes:
                size = self._module.pointee_size(param)
                (alignment,) = param.attributes.get("align", [_DEFAULT_ALIGNMENT])
                attributes.append(f"{attribute}([{size} x i8]) align {alignment}")
        element_type = self._element_type(argument_key(position))
        address = self._next_array(element_type) if element_type else "null"
        return f"ptr {' '.join(attributes)} {address}"

    def _gather(self, type_: LLVMType) -> str:
        """Emit the code that builds a value from one new array for each of its scalars, and return its name."""
        variable = self._define(f"alloca {_type_text(type_)}")
        for offset, leaf in type_.leaves():
            address = self._define(f"getelementptr i8, ptr {variable}, i64 {offset}")
            array = self._next_array(leaf.name)
            scalar = self._define(f"load {leaf.name}, ptr {array}")
            self._lines.append(f"store {leaf.name} {scalar}, ptr {address}")
        return self._define(f"load {_type_text(type_)}, ptr {variable}")

    def _store_results(self, value: str, type_: LLVMType) -> None:
        """Emit the code that stores each number of the returned `value` in a new array. Pointers are dropped."""
        variable = self._define(f"alloca {_type_text(type_)}")
        self._lines.append(f"store {_type_text(type_)} {value}, ptr {variable}")
        for offset, leaf in type_.leaves():
            address = self._define(f"getelementptr i8, ptr {variable}, i64 {offset}")
            if leaf.name != "ptr":
                scalar = self._define(f"load {leaf.name}, ptr {address}")
                array = self._next_array(leaf.name)
                self._lines.append(f"store {leaf.name} {scalar}, ptr {array}")

    def _add_global_arrays(self, body: Function) -> dict[str, int]:
        """Add an array for each remaining parameter of `body`, all of which are globals.

        Return each array's position by the global's symbol. A parameter must match exactly one global by its name.
        """
        keys_by_name: dict[str, list[BufferKey]] = {}
        for key in self._facts.views:
            if key.kind == "global" and self._element_type(key):
                keys_by_name.setdefault(global_name(key.name), []).append(key)
        positions = {}
        for param in body.params[len(self._array_types) :]:
            keys = keys_by_name.get(param.name, [])
            if len(keys) != 1:
                raise Unsupported(f"the global {param.name} cannot be told from another")
            (key,) = keys
            (element_type,) = self._facts.views[key]
            positions[key.name] = len(self._array_types)
            self._array_types.append(element_type)
        return positions


def _calling_attributes(words: Iterable[str]) -> list[str]:
    return [word for word in words if word in _CALLING_ATTRIBUTES]


def _type_text(type_: LLVMType) -> str:
    """Return the type as LLVM writes it."""
    match type_.name:
        case "struct":
            members = ", ".join(_type_text(member) for _, member in type_.fields)
            return f"{{ {members} }}"
        case "vector":
            return f"<{type_.count} x {_type_text(type_.element)}>"
        case "array":
            return f"[{type_.count} x {_type_text(type_.element)}]"
    return type_.name


def _dtype(name: str) -> str:
    """Return NumPy's name for a scalar type of LLVM."""
    type_ = scalar_type(name)
    if type_.is_truth_value:
        return "bool"
    kind = "i" if type_.is_integer else "f"
    return f"{kind}{type_.size}"
