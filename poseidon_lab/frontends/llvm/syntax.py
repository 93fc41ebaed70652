"""The grammar of LLVM's text, as LLVM itself prints it: types, constants and instructions."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

_TOKEN = re.compile(r'[%@c]?"[^"]*"|\.\.\.|[%@!#$]?[-+\w.$]+|\S')
_SCALAR_SIZES = {
    "double": 8,
    "float": 4,
    "half": 2,
    "bfloat": 2,
    "x86_fp80": 16,
    "fp128": 16,
    "ptr": 8,
    "void": 0,
}
_TYPE_START = re.compile(rf"({'|'.join(_SCALAR_SIZES)}|metadata|i\d+|[\[{{<]|%.*)")
_VALUE_WORDS = {"true", "false", "null", "undef", "poison", "zeroinitializer", "splat", "asm"}
CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp".split()
    + "ptrtoint ptrtoaddr inttoptr bitcast addrspacecast".split()
)
BINARY = frozenset(
    "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem".split()
)
_LISTS = frozenset("fneg freeze select store extractelement insertelement shufflevector atomicrmw".split())


class Unsupported(Exception):
    """The message says what. The importer adds the instruction and its line."""


@dataclass(frozen=True)
class LType:
    """A scalar by its name; or a "struct", "array" or "vector" of `count` times its `fields`."""

    name: str
    size: int
    align: int
    # Each with its offset in bytes.
    fields: tuple[tuple[int, "LType"], ...] = ()
    count: int = 1

    @property
    def bits(self) -> int:
        """Of an integer; 0 for anything else."""
        return int(self.name[1:]) if re.fullmatch(r"i\d+", self.name) else 0

    @property
    def is_compound(self) -> bool:
        return self.name in ("struct", "array", "vector")

    def parts(self) -> Iterator[tuple[int, "LType"]]:
        for index in range(self.count):
            yield from ((index * part.size + offset, part) for offset, part in self.fields)

    def leaves(self, start: int = 0) -> Iterator[tuple[int, "LType"]]:
        if not self.is_compound:
            yield start, self
        for offset, part in self.parts():
            yield from part.leaves(start + offset)


def scalar_type(name: str) -> LType:
    size = 1 << max(0, (int(name[1:]) - 1).bit_length() - 3) if name[0] == "i" else _SCALAR_SIZES.get(name, 0)
    return LType(name, size, max(size, 1))


@dataclass(frozen=True, eq=False)
class Typed:
    """`value` is a name with its sigil, a number, None for zeros, a list of parts, or an expression."""

    type: LType
    value: Any
    attributes: Mapping[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Statement:
    opcode: str
    # Flags, and such words as a comparison's predicate.
    words: frozenset[str]
    # Of the result; of what is indexed, for getelementptr; of what is allocated, for alloca.
    type: LType
    operands: tuple[Typed, ...]
    # The targets of a branch, or the blocks that a phi's operands come from.
    labels: tuple[str, ...] = ()
    callee: str = ""


class Reader:
    def __init__(self, text: str, structs: Mapping[str, str]) -> None:
        self._tokens, self._structs = ["", *_TOKEN.findall(text)[::-1]], structs

    @property
    def next(self) -> str:
        return self._tokens[-1]

    def take(self) -> str:
        if not self.next:
            raise Unsupported("this syntax is not supported")
        return self._tokens.pop()

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def group(self) -> list[str]:
        """The tokens up to the parenthesis that closes the one just taken."""
        tokens, depth = [], 1
        while depth := depth + {"(": 1, ")": -1}.get(token := self.take(), 0):
            tokens.append(token)
        return tokens

    def words(self) -> dict[str, list[str]]:
        """Flags and attributes, each with its arguments, up to a type or a value."""
        found = {}
        while re.fullmatch(r"[a-z]\w*", word := self.next) and not _TYPE_START.fullmatch(word):
            is_expression = word in {*CASTS, "getelementptr"} or (word in BINARY and "(" in self._tokens[-4:])
            if word in _VALUE_WORDS or is_expression:
                break
            self.take()
            found[word] = (
                self.group() if self.accept("(") else [self.take()] if word in ("align", "cc") else []
            )
        return found

    def type(self) -> LType:
        token = self.take()
        if token == "{" or (token == "<" and self.accept("{")):
            return self._struct(packed=token == "<")
        if token in "[<":
            count, _, element, _ = int(self.take()), self.take(), self.type(), self.take()
            size = count * element.size
            if token == "[":
                return LType("array", size, element.align, ((0, element),), count)
            size = 1 << (size - 1).bit_length()
            return LType("vector", size, size, ((0, element),), count)
        if token in self._structs:
            return Reader(self._structs[token], self._structs).type()
        if self.accept("addrspace") and self.accept("("):
            self.group()
        return scalar_type(token)

    def _struct(self, packed: bool) -> LType:
        fields, size, align = [], 0, 1
        while not self.accept("}"):
            part = self.type()
            step = 1 if packed else part.align
            fields.append((size + -size % step, part))
            size, align = fields[-1][0] + part.size, max(align, step)
            self.accept(",")
        if packed:
            self.take()
        return LType("struct", size + -size % align, align, tuple(fields))

    def typed(self) -> Typed:
        type_ = self.type()
        if type_.name == "metadata":
            return Typed(type_, (self.accept("!"), self.take())[1])
        attributes = self.words()
        return Typed(type_, self.value(type_), attributes)

    def value(self, type_: LType) -> Any:
        token = self.take()
        if token[0] in "%@":
            return token
        if token in ("[", "{", "<"):
            packed = token == "<" and self.accept("{")
            parts = self.listed("]}>")
            if packed:
                self.take()
            return parts
        if token.startswith('c"'):
            text = re.sub(
                r"\\([0-9A-F]{2}|\\)", lambda m: chr(int(m[1], 16)) if m[1] != "\\" else "\\", token[2:-1]
            )
            return [Typed(scalar_type("i8"), byte) for byte in memoryview(text.encode("latin-1")).cast("b")]
        if token == "splat":
            return self.accept("(") and self.listed(")") * type_.count
        if token in _VALUE_WORDS:
            return {"true": 1, "false": 0}.get(token)
        if token in {*CASTS, *BINARY, "getelementptr"}:
            while self.take() != "(":
                pass
            if token in BINARY:
                return Statement(token, frozenset(), type_, tuple(self.listed(")")))
            return (self.operation(token), self.take())[0]
        if type_.bits:
            return int(token)
        if re.fullmatch(r"0x[0-9A-F]+", token):
            return struct.unpack(">d", int(token, 16).to_bytes(8))[0]
        if type_.name not in ("double", "float"):
            raise Unsupported(f"the type {type_.name} is not supported")
        return float(token)

    def listed(self, closers: str) -> list[Typed]:
        items = []
        while self.next not in closers and self.next != "...":
            items.append(self.typed())
            self.accept(",")
        self.take()
        return items

    def _more(self) -> list[Typed]:
        """The operands that follow a comma, up to the alignment or the metadata."""
        items = []
        while self.accept(",") and _TYPE_START.fullmatch(self.next):
            items.append(self.typed())
        return items

    def statement(self) -> Statement:
        if self.next in ("tail", "musttail", "notail"):
            self.take()
        return self.operation(self.take())

    def operation(self, opcode: str) -> Statement:
        words = frozenset([self.take()] if opcode == "atomicrmw" else ()) | frozenset(self.words())
        if opcode == "fcmp" and self.next in ("true", "false"):
            words |= {self.take()}

        def made(type_: LType, *operands: Typed, labels: Any = (), callee: str = "") -> Statement:
            return Statement(opcode, words, type_, operands, tuple(labels), callee)

        void = scalar_type("void")
        if opcode in BINARY or opcode in ("icmp", "fcmp"):
            first, _ = self.typed(), self.take()
            return made(first.type, first, Typed(first.type, self.value(first.type)))
        if opcode in CASTS:
            operand, _ = self.typed(), self.take()
            return made(self.type(), operand)
        if opcode in _LISTS:
            operands = [self.typed(), *self._more()]
            return made(operands[opcode in ("select", "atomicrmw")].type, *operands)
        match opcode:
            case "getelementptr" | "load" | "alloca":
                return made(self.type(), *self._more())
            case "extractvalue" | "insertvalue":
                operands = [self.typed(), *self._more()]
                indices = [self.take()]
                while self.accept(",") and self.next.isdigit():
                    indices.append(self.take())
                return made(operands[0].type, *operands, labels=indices)
            case "phi":
                type_, operands, labels = self.type(), [], []
                while self.accept("["):
                    operands.append(Typed(type_, self.value(type_)))
                    labels.append([self.take() for _ in range(3)][1])
                    self.accept(",")
                return made(type_, *operands, labels=labels)
            case "call":
                type_ = self.type()
                if self.accept("("):
                    self.group()
                if (callee := self.take())[0] != "@":
                    raise Unsupported("inline assembly and calls through pointers are not supported")
                return made(type_, *(self.accept("(") and self.listed(")")) or (), callee=callee)
            case "br" if "label" in words:
                return made(void, labels=[self.take()])
            case "br" | "switch":
                operands, labels = [self.typed()], []
                while self.next:
                    if self.accept("label"):
                        labels.append(self.take())
                    elif re.fullmatch(r"i\d+", self.next):
                        operands.append(self.typed())
                    else:
                        self.take()
                return made(void, *operands, labels=labels)
            case "ret" | "unreachable":
                return made(void, *([] if opcode != "ret" or self.accept("void") else [self.typed()]))
        raise Unsupported(f"the instruction {opcode} is not supported")
