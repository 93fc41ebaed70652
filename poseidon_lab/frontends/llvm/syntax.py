"""A recursive-descent parser for LLVM's types, constants and instructions, as LLVM itself prints them.

The text has passed LLVM's verifier, so the parser skips punctuation without checking it. The grammar is that
of the LLVM Language Reference Manual.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from poseidon_lab.frontends.llvm.llvm_types import (
    SCALAR_SIZES,
    LLVMType,
    array_type,
    scalar_type,
    struct_type,
    vector_type,
)
from poseidon_lab.frontends.llvm.refusals import Unsupported

# This pattern matches the name of a value, a label or a type, without its sigil (% or @).
NAME = r'(?:"[^"]*"|[-\w.$]+)'
CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp".split()
    + "ptrtoint ptrtoaddr inttoptr bitcast addrspacecast".split()
)
BINARY = frozenset(
    "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem".split()
)
# These instructions are plain lists of typed operands. The number says which operand's type is recorded.
_TYPE_FROM_OPERAND = {
    "fneg": 0,
    "freeze": 0,
    "store": 0,
    "extractelement": 0,
    "insertelement": 0,
    "shufflevector": 0,
    "select": 1,
    "atomicrmw": 1,
}
_TOKEN = re.compile(r'[%@c]?"[^"]*"|\.\.\.|[%@!#$]?[-+\w.$]+|\S')
_TYPE_START = re.compile(rf"({'|'.join(SCALAR_SIZES)}|metadata|i\d+|[\[{{<]|%.*)")
_VALUE_WORDS = {"true", "false", "null", "undef", "poison", "zeroinitializer", "splat", "asm"}
# A constant expression has its parenthesis within this many tokens, as in `add nuw nsw (`.
_EXPRESSION_LOOKAHEAD = 4
_VOID = scalar_type("void")


@dataclass(frozen=True, eq=False)
class TypedValue:
    """An operand or a parameter, as the text gives it."""

    type: LLVMType
    # This is a name with its sigil, a number, a list of `TypedValue` for a compound constant, a `Statement`
    # for a constant expression, or None for null, undef, poison and zeroinitializer, which all read as zeros.
    value: Any
    # Each attribute, such as `align 8` or `byval(%struct.S)`, comes with the tokens of its argument.
    attributes: Mapping[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Statement:
    """An instruction without the name of its result, or a constant expression."""

    opcode: str
    # This is the result's type for a cast, a call, a load, a select, a phi and arithmetic. It is what is indexed
    # for getelementptr, what is allocated for alloca, and the first operand's type for most others.
    type: LLVMType
    operands: tuple[TypedValue, ...]
    # These are its flags, and such words as a comparison's predicate.
    keywords: frozenset[str] = frozenset()
    # These are the targets of a branch, or the blocks that a phi's operands come from.
    labels: tuple[str, ...] = ()
    # This is the path to the member that extractvalue or insertvalue names.
    indices: tuple[int, ...] = ()
    callee: str = ""


class Parser:
    """Each public method consumes one construct from the front of the text, and returns it."""

    def __init__(self, text: str, structs: Mapping[str, str]) -> None:
        """Split `text` into tokens. `structs` gives the text of each named type of the module."""
        # The next token is on top of this stack, and an empty token at its bottom marks the end.
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._structs = structs

    @property
    def _next(self) -> str:
        return self._tokens[-1]

    def _take(self) -> str:
        if not self._next:
            raise Unsupported("this syntax is not supported")
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        """Consume the next token if it is `token`, and say whether it was."""
        if self._next != token:
            return False
        self._take()
        return True

    def _parenthesized(self) -> list[str]:
        """Consume a balanced group in parentheses if one is next, and return the tokens inside it."""
        if not self._accept("("):
            return []
        tokens: list[str] = []
        depth = 1
        while True:
            token = self._take()
            if token == "(":
                depth += 1
            elif token == ")":
                depth -= 1
            if depth == 0:
                return tokens
            tokens.append(token)

    def keywords(self) -> dict[str, list[str]]:
        """Consume flags and attributes up to a type or a value. Return each with the tokens of its argument."""
        arguments = {}
        while self._at_keyword():
            keyword = self._take()
            if keyword in ("align", "cc") and self._next != "(":
                arguments[keyword] = [self._take()]
            else:
                arguments[keyword] = self._parenthesized()
        return arguments

    def _at_keyword(self) -> bool:
        """Say whether the next token is a word that starts neither a type nor a value."""
        word = self._next
        if not re.fullmatch(r"[a-z]\w*", word) or _TYPE_START.fullmatch(word):
            return False
        if word in _VALUE_WORDS or word in CASTS or word == "getelementptr":
            return False
        starts_expression = word in BINARY and "(" in self._tokens[-_EXPRESSION_LOOKAHEAD:]
        return not starts_expression

    def type(self) -> LLVMType:
        token = self._take()
        if token == "{":
            return struct_type(self._struct_members(), packed=False)
        if token == "<" and self._accept("{"):
            members = self._struct_members()
            self._accept(">")
            return struct_type(members, packed=True)
        if token in ("[", "<"):
            count = int(self._take())
            self._accept("x")
            element = self.type()
            self._take()  # This is the closing bracket.
            return array_type(element, count) if token == "[" else vector_type(element, count)
        if token in self._structs:
            return Parser(self._structs[token], self._structs).type()
        if self._accept("addrspace"):
            self._parenthesized()
        return scalar_type(token)

    def _struct_members(self) -> list[LLVMType]:
        members = []
        while not self._accept("}"):
            members.append(self.type())
            self._accept(",")
        return members

    def typed_value(self) -> TypedValue:
        """Consume a type, any attributes, and a value of that type."""
        type_ = self.type()
        if type_.name == "metadata":
            self._accept("!")
            return TypedValue(type_, self._take())
        attributes = self.keywords()
        return TypedValue(type_, self._value(type_), attributes)

    def typed_values(self, closers: str) -> list[TypedValue]:
        """Consume a list with commas, up to and including one of the brackets in `closers`."""
        items = []
        while self._next not in (*closers, "..."):
            items.append(self.typed_value())
            self._accept(",")
        self._take()
        return items

    def _further_operands(self) -> list[TypedValue]:
        """Consume the operands that follow, each after a comma, up to the alignment or the metadata."""
        operands = []
        while self._accept(",") and _TYPE_START.fullmatch(self._next):
            operands.append(self.typed_value())
        return operands

    def _value(self, type_: LLVMType) -> Any:
        """Consume a value of the type, and return it in one of the forms of `TypedValue.value`."""
        token = self._take()
        if token.startswith(("%", "@")):
            return token
        if token == "<" and self._accept("{"):
            members = self.typed_values("}")
            self._accept(">")
            return members
        if token in ("[", "{", "<"):
            return self.typed_values("]}>")
        if token == "splat":
            self._accept("(")
            return self.typed_values(")") * type_.count
        if token in CASTS or token in BINARY or token == "getelementptr":
            return self._constant_expression(token, type_)
        return _literal(token, type_)

    def _constant_expression(self, opcode: str, type_: LLVMType) -> Statement:
        """Consume what follows the opcode of a constant expression. Its flags are dropped."""
        while not self._accept("("):
            self._take()
        if opcode in BINARY:
            return Statement(opcode, type_, tuple(self.typed_values(")")))
        expression = self._operation(opcode)
        self._take()  # This is the closing parenthesis.
        return expression

    def statement(self) -> Statement:
        """Consume an instruction, from its opcode on. A mark such as `tail` before a call is dropped."""
        if self._next in ("tail", "musttail", "notail"):
            self._take()
        return self._operation(self._take())

    def _operation(self, opcode: str) -> Statement:
        """Consume the keywords and the operands that follow an opcode."""
        keywords = set()
        if opcode == "atomicrmw":
            # Its operation, such as `add`, could pass for the start of a constant expression.
            keywords.add(self._take())
        keywords.update(self.keywords())
        # These two predicates of fcmp look like values, so `keywords` stops at them.
        if opcode == "fcmp" and self._next in ("true", "false"):
            keywords.add(self._take())
        # In `br label %next`, the word "label" has been consumed as a keyword.
        is_unconditional_branch = opcode == "br" and "label" in keywords
        if is_unconditional_branch:
            statement = Statement(opcode, _VOID, (), labels=(self._take(),))
        else:
            statement = self._operands_of(opcode)
        return replace(statement, keywords=frozenset(keywords))

    def _operands_of(self, opcode: str) -> Statement:
        """Consume the operands of an instruction, and return the instruction without its keywords."""
        if opcode in BINARY or opcode in ("icmp", "fcmp"):
            left = self.typed_value()
            self._accept(",")
            right = TypedValue(left.type, self._value(left.type))
            return Statement(opcode, left.type, (left, right))
        if opcode in CASTS:
            operand = self.typed_value()
            self._accept("to")
            return Statement(opcode, self.type(), (operand,))
        if opcode in _TYPE_FROM_OPERAND:
            operands = (self.typed_value(), *self._further_operands())
            return Statement(opcode, operands[_TYPE_FROM_OPERAND[opcode]].type, operands)
        match opcode:
            case "getelementptr" | "load" | "alloca":
                return Statement(opcode, self.type(), tuple(self._further_operands()))
            case "extractvalue" | "insertvalue":
                return self._member_access(opcode)
            case "phi":
                return self._phi()
            case "call":
                return self._call()
            case "br" | "switch":
                return self._conditional_branch(opcode)
            case "ret" if self._next != "void":
                return Statement(opcode, _VOID, (self.typed_value(),))
            case "ret" | "unreachable":
                return Statement(opcode, _VOID, ())
        raise Unsupported(f"the instruction {opcode} is not supported")

    def _member_access(self, opcode: str) -> Statement:
        """Consume the operands of extractvalue or insertvalue, and the indices that lead to the member."""
        operands = (self.typed_value(), *self._further_operands())
        indices = [int(self._take())]
        while self._accept(",") and self._next.isdigit():
            indices.append(int(self._take()))
        return Statement(opcode, operands[0].type, operands, indices=tuple(indices))

    def _phi(self) -> Statement:
        type_ = self.type()
        operands = []
        labels = []
        while self._accept("["):
            operands.append(TypedValue(type_, self._value(type_)))
            self._accept(",")
            labels.append(self._take())
            self._accept("]")
            self._accept(",")
        return Statement("phi", type_, tuple(operands), labels=tuple(labels))

    def _call(self) -> Statement:
        result_type = self.type()
        # A call of a variadic function lists the types of its parameters here.
        self._parenthesized()
        callee = self._take()
        if not callee.startswith("@"):
            raise Unsupported("inline assembly and calls through pointers are not supported")
        self._accept("(")
        return Statement("call", result_type, tuple(self.typed_values(")")), callee=callee)

    def _conditional_branch(self, opcode: str) -> Statement:
        """Consume a conditional br or a switch.

        A switch's operands are its subject and then its cases, and its first label is the default.
        """
        operands = [self.typed_value()]
        labels = []
        while self._next:
            if self._accept("label"):
                labels.append(self._take())
            elif re.fullmatch(r"i\d+", self._next):
                operands.append(self.typed_value())
            else:
                self._take()
        return Statement(opcode, _VOID, tuple(operands), labels=tuple(labels))


def _literal(token: str, type_: LLVMType) -> float | list[TypedValue] | None:
    """Return the value of a constant that is a single token, or None for one such as null that reads as zeros."""
    if token.startswith('c"'):
        return _string_bytes(token[2:-1])
    if token in _VALUE_WORDS:
        return {"true": 1, "false": 0}.get(token)
    if type_.is_integer:
        return int(token)
    if re.fullmatch(r"0x[0-9A-F]+", token):
        # These are the bits of a double, even if the type is float.
        return struct.unpack(">d", int(token, 16).to_bytes(8))[0]
    if type_.name not in ("double", "float"):
        raise Unsupported(f"the type {type_.name} is not supported")
    return float(token)


def _string_bytes(escaped: str) -> list[TypedValue]:
    """Return the signed bytes of a string constant, in which a backslash escapes itself or two hex digits."""

    def unescape(escape: re.Match[str]) -> str:
        return "\\" if escape[1] == "\\" else chr(int(escape[1], 16))

    data = re.sub(r"\\([0-9A-F]{2}|\\)", unescape, escaped).encode("latin-1")
    return [TypedValue(scalar_type("i8"), byte) for byte in memoryview(data).cast("b")]
