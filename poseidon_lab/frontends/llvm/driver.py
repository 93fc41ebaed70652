"""The module as clang wrote it, with a function that calls the kernel on arrays. It lets the original run."""

import platform
import re
from collections.abc import Iterator

from poseidon_lab.frontends.llvm.memory import Knowledge
from poseidon_lab.frontends.llvm.module import Module, plain_names
from poseidon_lab.frontends.llvm.syntax import LType, Reader, Typed, Unsupported, scalar_type
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Driver
from poseidon_lab.ir.naming import identifier

# Its one argument is an array of addresses: those of the kernel's arguments, then those of its results.
ENTRY = "lab.driver"
_SAME_ARCHITECTURE = {"arm64": "aarch64", "amd64": "x86_64"}
# These attributes say how a value is passed, so the call must repeat them.
_PASSING = ("signext", "zeroext", "inreg", "fastcc", "coldcc")


def driver_for(module: Module, symbol: str, knowledge: Knowledge, body: Function) -> Driver | str:
    """Or else the reason why there is none."""
    triple = re.search(r'^target triple = "([^-"]*)', module.text, re.MULTILINE)
    if triple and _architecture(triple[1]) != _architecture(platform.machine()):
        return f"it is compiled for {triple[1]}"
    try:
        return _Writer(module, symbol, knowledge, body).driver()
    except Unsupported as error:
        return str(error)


def _architecture(name: str) -> str:
    return _SAME_ARCHITECTURE.get(name.lower(), name.lower())


class _Writer:
    def __init__(self, module: Module, symbol: str, knowledge: Knowledge, body: Function) -> None:
        self.module, self.symbol, self.knowledge, self.body = module, symbol, knowledge, body
        self.lines: list[str] = []
        self.types: list[str] = []

    def driver(self) -> Driver:
        definition = self.module.functions[self.symbol]
        args = [self._argument(position, param) for position, param in enumerate(definition.params)]
        variables = self._globals()
        if len(self.types) != len(self.body.params):
            raise Unsupported("its arguments cannot be told apart")
        words = [word for word in definition.head.split() if word in _PASSING]
        call = f"call {' '.join(words)} {_spelled(definition.result)} {self.symbol}({', '.join(args)})"
        if definition.result.name == "void":
            self.lines.append(call)
        else:
            self._store_results(self._new(call), definition.result)
        text = self.module.text
        for name in variables:
            text = text.replace(f"{name} = {self.module.globals[name]}", f"{name} = external global i8")
        # These would keep alive code that calls functions of other files.
        text = re.sub(r"(?m)^@llvm\.(global[._]\w+|used|compiler\.used) = .*$", "", text)
        text += "\n".join([f"\ndefine void @{ENTRY}(ptr %slots) {{", *self.lines, "ret void", "}\n"])
        slots = {name.strip('@"'): slot for name, slot in variables.items()}
        assumes_finite = bool(re.search(r"= (\w+ )+(fast|nnan|ninf) ", text))
        return Driver(text, ENTRY, tuple(map(_dtype, self.types)), slots, assumes_finite)

    def _new(self, text: str) -> str:
        name = f"%lab.{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def _next_slot(self, type_: str) -> str:
        """The address of the next array, whose elements have that type."""
        place = self._new(f"getelementptr ptr, ptr %slots, i64 {len(self.types)}")
        self.types.append(type_)
        return self._new(f"load ptr, ptr {place}")

    def _element_type(self, key: tuple[str, int | str]) -> str | None:
        views = self.knowledge.views.get(key, set())
        if len(views) > 1:
            raise Unsupported("it takes a struct of mixed types")
        return next(iter(views), None)

    def _argument(self, position: int, param: Typed) -> str:
        words = [word for word in param.attributes if word in _PASSING]
        if param.type.name == "ptr":
            for word in ("byval", "sret"):
                if word in param.attributes:
                    pointee = Reader(" ".join(param.attributes[word]), self.module.structs).type()
                    words.append(
                        f"{word}([{pointee.size} x i8]) align {param.attributes.get('align', [8])[0]}"
                    )
            view = self._element_type(("argument", position))
            return f"ptr {' '.join(words)} {self._next_slot(view) if view else 'null'}"
        whole = self._new(f"alloca {_spelled(param.type)}")
        for place, part in self._places(whole, param.type):
            value = self._new(f"load {part.name}, ptr {self._next_slot(part.name)}")
            self.lines.append(f"store {part.name} {value}, ptr {place}")
        value = self._new(f"load {_spelled(param.type)}, ptr {whole}")
        return f"{_spelled(param.type)} {' '.join(words)} {value}"

    def _globals(self) -> dict[str, int]:
        """The globals that are arguments, with their positions. They follow the others, by name."""
        named: dict[str, list[str]] = {}
        for key in self.knowledge.views:
            if key[0] == "global" and self._element_type(key):
                named.setdefault(identifier(plain_names(key[1])[0]), []).append(key[1])
        found = {}
        for param in self.body.params[len(self.types) :]:
            if len(named.get(param.name, ())) != 1:
                raise Unsupported(f"the global {param.name} cannot be told from another")
            (name,) = named[param.name]
            found[name] = len(self.types)
            self.types.append(str(self._element_type(("global", name))))
        return found

    def _store_results(self, value: str, type_: LType) -> None:
        whole = self._new(f"alloca {_spelled(type_)}")
        self.lines.append(f"store {_spelled(type_)} {value}, ptr {whole}")
        for place, part in self._places(whole, type_):
            if part.name != "ptr":
                leaf = self._new(f"load {part.name}, ptr {place}")
                self.lines.append(f"store {part.name} {leaf}, ptr {self._next_slot(part.name)}")

    def _places(self, whole: str, type_: LType) -> Iterator[tuple[str, LType]]:
        for offset, part in type_.leaves():
            yield self._new(f"getelementptr i8, ptr {whole}, i64 {offset}"), part


def _spelled(type_: LType) -> str:
    fields = [_spelled(part) for _, part in type_.fields]
    if type_.name == "struct":
        return f"{{ {', '.join(fields)} }}"
    if type_.name == "vector":
        return f"<{type_.count} x {fields[0]}>"
    return f"[{type_.count} x {fields[0]}]" if type_.name == "array" else type_.name


def _dtype(name: str) -> str:
    type_ = scalar_type(name)
    if type_.bits == 1:
        return "bool"
    return f"{'i' if type_.bits else 'f'}{type_.size}"
