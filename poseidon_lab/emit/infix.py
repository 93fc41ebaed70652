"""What the C and Python printers share: statements, and infix expressions with few parentheses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from poseidon_lab.emit.structure import Assign, Flag, If, Jump, Loop, Return, Statement, flattened, structure
from poseidon_lab.emit.variables import allocate
from poseidon_lab.ir import naming
from poseidon_lab.ir.function import FALSE, TRUE, Const, Function, Instr, Operand
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS

# An expression, and how tightly its outermost operator binds.
Text: TypeAlias = tuple[str, int]
TERNARY, OR, AND, NOT, COMPARE, BITS, SUM, PRODUCT, UNARY, ATOM = range(10)
_BINDING = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "//": PRODUCT, "%": PRODUCT}


def at_least(text: Text, binding: int) -> str:
    return text[0] if text[1] >= binding else f"({text[0]})"


def decimal(constant: Const) -> Text:
    """The shortest digits that give the finite constant back in its own type."""
    text = str(constant.type.dtype.type(constant.value))
    return text, UNARY if text.startswith("-") else ATOM


class InfixPrinter(ABC):
    WORDS: ClassVar[dict[str, str]]
    END = ""

    def __init__(self, function: Function) -> None:
        self.function, self.name = function, naming.function_name(function.name)
        self.variables = allocate(function)
        self.statements = flattened(structure(self.variables))

    @abstractmethod
    def constant(self, constant: Const, beside_variable: bool) -> Text: ...

    @abstractmethod
    def special(self, instr: Instr) -> Text | None:
        """The language's own spelling of an instruction, where the shared one will not do."""

    @abstractmethod
    def simple(self, statement: Assign | Return | Instr, depth: int) -> list[str]: ...

    @abstractmethod
    def opening(self, keyword: str, condition: str | None) -> str: ...

    def operand(self, operand: Operand, beside_variable: bool = False) -> Text:
        if isinstance(operand, Const):
            return self.constant(operand, beside_variable)
        if operand in self.variables.inlined:
            return self.expression(self.function.definition[operand])
        return self.variables.names[operand], ATOM

    def listed(self, operands: Sequence[Operand], beside_variable: bool = False) -> str:
        return ", ".join(self.operand(operand, beside_variable)[0] for operand in operands)

    def source(self, assign: Assign) -> str:
        if isinstance(assign.source, str):
            return assign.source
        return (
            self.expression(assign.source)
            if isinstance(assign.source, Instr)
            else self.operand(assign.source)
        )[0]

    def element(self, instr: Instr) -> str:
        return f"{self.operand(instr.args[0])[0]}[{self.operand(instr.args[1])[0]}]"

    def expression(self, instr: Instr) -> Text:
        op, args = instr.op, instr.args
        if op == "select" and args[2] == FALSE:
            op, args = "and", args[:2]
        elif op == "select" and args[1] == TRUE:
            op, args = "or", args[::2]
        elif (text := self.special(instr)) is not None:
            return text
        if op == "load":
            return self.element(instr), ATOM
        if op == "neg":
            return f"-{at_least(self.operand(args[0]), ATOM)}", UNARY
        if op == "not":
            return self.negated(self.operand(args[0]))
        left, right = (self.operand(a, not all(isinstance(b, Const) for b in args)) for a in args)
        if op in ("and", "or"):
            binding = AND if op == "and" else OR
            sides = (side[0] if side[1] == binding else at_least(side, NOT) for side in (left, right))
            return f" {self.WORDS[op]} ".join(sides), binding
        if op in COMPARISONS:
            return f"{at_least(left, SUM)} {COMPARISONS[op]} {at_least(right, SUM)}", COMPARE
        symbol = INTEGER_OPS.get(op) or OPERATORS[op].symbol
        if symbol not in _BINDING:
            return f"{at_least(left, UNARY)} {symbol} {at_least(right, UNARY)}", BITS
        return (
            f"{at_least(left, _BINDING[symbol])} {symbol} {at_least(right, _BINDING[symbol] + 1)}",
            _BINDING[symbol],
        )

    def negated(self, condition: Text) -> Text:
        return self.WORDS["not"] + at_least(condition, ATOM), NOT

    def condition(self, condition: Operand | Flag, holds: bool = True) -> str:
        if isinstance(condition, Flag):
            return f"{condition.name} {'==' if holds else '!='} {condition.value}"
        return (self.operand(condition) if holds else self.negated(self.operand(condition)))[0]

    def lines(self, statements: Sequence[Statement], depth: int = 1) -> list[str]:
        indent, lines = "    " * depth, list[str]()
        closing = [indent + "}"] if self.END else []
        for statement in statements:
            if isinstance(statement, Jump):
                lines.append(indent + statement.keyword + self.END)
            elif isinstance(statement, Loop):
                test = (
                    self.WORDS["true"] if statement.condition is None else self.condition(statement.condition)
                )
                lines += [
                    indent + self.opening("while", test),
                    *self.lines(statement.body, depth + 1),
                    *closing,
                ]
            elif isinstance(statement, If):
                keyword, rest = "if", list[Statement]([statement])
                while len(rest) == 1 and isinstance(branch := rest[0], If):
                    lines.append(
                        indent + self.opening(keyword, self.condition(branch.condition, bool(branch.yes)))
                    )
                    lines += self.lines(branch.yes or branch.no, depth + 1)
                    keyword, rest = "elif", branch.no if branch.yes else []
                if rest:
                    lines += [indent + self.opening("else", None), *self.lines(rest, depth + 1)]
                lines += closing
            else:
                lines += [indent + line for line in self.simple(statement, depth)]
        return lines or ([] if self.END else [indent + "pass"])
