"""The C names of a module's functions and globals, and the definitions of its globals."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.module import Module
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import NAME, Statement, TypedValue
from poseidon_lab.packages.translation.prelude import Prelude
from poseidon_lab.packages.translation.reading import CodeParser, refusal
from poseidon_lab.packages.translation.registers import literal, scalar_register

# The file that includes the translation declares each name that starts like this.
HOST_PREFIX = "lab_host_"
_FROM_HEADERS = {"malloc", "calloc", "realloc", "free", "aligned_alloc", "abort", "memcmp", "memchr"}
_GLOBAL = re.compile(r"(?P<linkage>.*?)\b(?P<kind>global|constant) (?P<rest>.*)")
_NUMBERS_PER_LINE = 4
# LLVM marks a name each time that it copies the value, as when it unswitches a loop.
_COPY_MARKS = re.compile(r"\.(?:us|split|loopexit|lcssa|lr\.ph|preheader|unr|epil|prol)\d*(?=[.-]|$)")


def without_marks(name: str) -> str:
    return _COPY_MARKS.sub("", name)


class Names:
    """Makes distinct C identifiers from LLVM's names."""

    def __init__(self, prefix: str, taken: Iterable[str] = ()) -> None:
        self._prefix = prefix
        self.taken = set(taken)
        self._copies: Counter[str] = Counter()

    def fresh(self, name: str) -> str:
        stem = self._prefix + re.sub(r"[^A-Za-z0-9_]", "_", name.lstrip("%@").strip('"'))
        identifier = stem
        while identifier in self.taken:
            self._copies[stem] += 1
            identifier = f"{stem}_{self._copies[stem] + 1}"
        self.taken.add(identifier)
        return identifier


class Symbols:
    """What the module defines gets the prefix, and what it only declares keeps its name."""

    def __init__(self, module: Module, prelude: Prelude) -> None:
        self.module = module
        self.prelude = prelude
        self.names = Names(prelude.prefix)
        self._globals = {
            symbol: text for symbol, text in module.globals.items() if not symbol.startswith("@llvm.")
        }
        defined = [symbol for symbol, text in self._globals.items() if not text.startswith("external ")]
        self._defined = {symbol: self.names.fresh(symbol) for symbol in [*module.functions, *defined]}
        # These are the types of the functions that return more than one register, by their members.
        self.result_structs: dict[tuple[str, ...], str] = {}

    def name(self, symbol: str) -> str:
        if symbol in self._defined:
            return self._defined[symbol]
        if not re.fullmatch(r"@[A-Za-z_]\w*", symbol, re.ASCII):
            raise Unsupported(f"{symbol} is not defined, and C cannot name it")
        return symbol[1:]

    def is_declared_elsewhere(self, symbol: str) -> bool:
        """Tell whether a header or the including file declares a function."""
        return symbol[1:].startswith(HOST_PREFIX) or symbol[1:] in _FROM_HEADERS

    def address(self, symbol: str) -> str:
        if symbol not in self._defined and not self.is_declared_elsewhere(symbol):
            raise Unsupported(f"the address of {symbol} is taken, but it is not defined")
        return f"(char *)&{self.name(symbol)}"

    def global_definitions(self) -> list[str]:
        """Define the globals, each after those whose addresses it holds."""
        definitions: dict[str, str] = {}

        def define(symbol: str) -> None:
            text = self._globals[symbol]
            for other in re.findall(rf"@{NAME}", text):
                if other in self._globals and other != symbol and other in self._defined:
                    define(other)
            try:
                definitions.setdefault(symbol, self._definition(self._defined[symbol], text))
            except Unsupported as error:
                raise refusal(error, f"{symbol} = {text}") from None

        for symbol in self._globals:
            if symbol in self._defined:
                define(symbol)
        return list(definitions.values())

    def _definition(self, name: str, text: str) -> str:
        match = _GLOBAL.fullmatch(text)
        if not match or "thread_local" in match["linkage"]:
            raise Unsupported("this kind of global is not supported")
        initial = CodeParser(match["rest"], self.module.structs).typed_value()
        stated = re.search(r", align (\d+)", text)
        alignment = max(int(stated[1]) if stated else 1, initial.type.align)
        attributes = f"__attribute__((unused, aligned({alignment})))"
        constant = "const " if match["kind"] == "constant" else ""
        if initial.type.is_compound and initial.value is None:
            return f"static {constant}char {name}[{max(initial.type.size, 1)}] {attributes} = {{0}};"
        leaves = list(_scalars(initial))
        if len({leaf.type for leaf in leaves}) != 1 or len(leaves) * leaves[0].type.size != initial.type.size:
            raise Unsupported("a global with members of several types is not supported")
        declaration = self.prelude.declaration(scalar_register(leaves[0].type), constant + name)
        numbers = [self._initializer(leaf) for leaf in leaves]
        if not initial.type.is_compound:
            return f"static {declaration} {attributes} = {numbers[0]};"
        starts = range(0, len(numbers), _NUMBERS_PER_LINE)
        rows = [f"    {', '.join(numbers[start : start + _NUMBERS_PER_LINE])}," for start in starts]
        return "\n".join([f"static {declaration}[{len(numbers)}] {attributes} = {{", *rows, "};"])

    def _initializer(self, scalar: TypedValue) -> str:
        value = scalar.value
        if isinstance(value, str):
            return self.address(value)
        if not isinstance(value, Statement):
            return literal(scalar_register(scalar.type), 0 if value is None else value)
        if value.opcode not in ("inttoptr", "ptrtoint"):
            raise Unsupported(f"{value.opcode} is not supported in the value of a global")
        return f"({self.prelude.type(scalar_register(scalar.type))}){self._initializer(value.operands[0])}"


def _scalars(constant: TypedValue) -> Iterator[TypedValue]:
    type_: LLVMType = constant.type
    if not type_.is_compound:
        yield constant
        return
    for member in constant.value or [TypedValue(part, None) for _, part in type_.parts()]:
        yield from _scalars(member)
