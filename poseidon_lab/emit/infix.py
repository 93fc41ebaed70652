"""What the C and Python printers share: statements, and infix expressions with few parentheses."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import ClassVar, NamedTuple, assert_never

from poseidon_lab.emit.loop_heads import with_loop_heads
from poseidon_lab.emit.notes import comment_safe
from poseidon_lab.emit.statements import (
    Assign,
    Comment,
    Condition,
    Declare,
    FlagTest,
    For,
    If,
    Loop,
    LoopJump,
    Statement,
)
from poseidon_lab.emit.structure import structure
from poseidon_lab.emit.variables import allocate
from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    Alloca,
    Cast,
    Check,
    Comparison,
    Computation,
    IntegerOperation,
    Load,
    Logic,
    Operation,
    Primitive,
    Return,
    Select,
    Store,
    Table,
    Tick,
    Touch,
)
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS, OPPOSITE
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, Value


class Precedence(IntEnum):
    """How tightly an operator binds, from the loosest up. Where C and Python disagree, parentheses are printed."""

    TERNARY = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    BITWISE = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()
    ATOM = auto()


_ARITHMETIC_PRECEDENCE = {
    **dict.fromkeys(["+", "-"], Precedence.SUM),
    **dict.fromkeys(["*", "/", "//", "%"], Precedence.PRODUCT),
}
# This is the one integer whose negative is out of range.
_SMALLEST_INTEGER = -(2**63)


class Expression(NamedTuple):
    """Printed source, with the precedence of its outermost operator."""

    text: str
    precedence: Precedence = Precedence.ATOM

    def at_least(self, precedence: int) -> str:
        """Return the text, in parentheses if it binds less tightly than this."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def decimal(constant: Const) -> Expression:
    """Spell a constant with the fewest digits that give it back in its own type."""
    text = str(constant.type.dtype.type(constant.value))
    return Expression(text, Precedence.UNARY if text.startswith("-") else Precedence.ATOM)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@dataclass(frozen=True)
class Syntax:
    """How a language spells logic and control flow. In a line that opens a block, `%s` stands for the condition."""

    logical_and: str
    logical_or: str
    logical_not: str
    true: str
    open_if: str
    open_else_if: str
    open_else: str
    open_while: str
    # `close_block` ends an `if` or a loop, and `empty_block` stands in a block that has no statement.
    close_block: tuple[str, ...]
    empty_block: tuple[str, ...]
    end_of_statement: str
    comment: str = "#"


class InfixPrinter(ABC):
    """Prints one function. A subclass supplies its language's `SYNTAX`, and whatever else differs."""

    SYNTAX: ClassVar[Syntax]

    def __init__(self, function: Function) -> None:
        self.function = function
        self.name = naming.function_name(function.name)
        self.variables = allocate(function, self.identifier)
        self.statements = self.structured()

    def identifier(self, text: str) -> str:
        """Return a variable's name that is as close to the text as the language allows."""
        return naming.identifier(text)

    def structured(self) -> list[Statement]:
        """Return the statements of the function's body."""
        return with_loop_heads(structure(self.variables), self.variables)

    @abstractmethod
    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        """Spell a constant. If `type_is_implied`, its surroundings convert it to its type, however it is spelled."""

    @abstractmethod
    def cast(self, instr: Cast) -> Expression: ...

    @abstractmethod
    def ternary(self, condition: Expression, if_true: Expression, if_false: Expression) -> Expression: ...

    @abstractmethod
    def library_call(self, instr: Operation) -> Expression:
        """Spell a floating-point operator that has no symbol."""

    @abstractmethod
    def assignment(self, statement: Assign) -> list[str]: ...

    @abstractmethod
    def return_statement(self, instr: Return, *, is_nested: bool) -> list[str]:
        """Return the lines that hand over the results. `is_nested` says that they are inside an `if` or a loop."""

    @abstractmethod
    def local_array(self, instr: Alloca) -> list[str]: ...

    @abstractmethod
    def table(self, instr: Table) -> list[str]: ...

    def counted_loop(self, loop: For) -> list[str]:
        """Return the lines of a counted loop. This is Python's spelling, which other languages override."""
        bounds = [self.assigned_text(loop.start), self._exclusive_stop(loop)]
        if loop.step != 1:
            bounds.append(str(loop.step))
        elif bounds[0] == "0":
            del bounds[0]
        return [f"for {loop.start.name} in range({', '.join(bounds)}):", *self.block(loop.body)]

    def _exclusive_stop(self, loop: For) -> str:
        """Spell the first value that the counter must not take."""
        stop = self.operand(loop.stop)
        if loop.comparison in ("lt", "gt"):
            return stop.text
        if isinstance(loop.stop, Const):
            return str(int(loop.stop.value) + (1 if loop.step > 0 else -1))
        return f"{stop.at_least(Precedence.SUM)} {'+' if loop.step > 0 else '-'} 1"

    def loop_with_last_test(self, loop: Loop, condition: Condition) -> list[str]:
        """Return the lines of a do-while loop. This is the spelling for languages that have none."""
        arms: tuple[list[Statement], list[Statement]] = [], [LoopJump.BREAK]
        if_true, if_false = reversed(arms) if loop.is_negated else arms
        return self._loop(Loop(None, [*loop.body, If(condition, if_true, if_false)]))

    def declaration(self, statement: Declare) -> list[str]:
        """Return the lines that declare variables. Only the printers of languages that need them override this."""
        return []

    def primitive(self, instr: Primitive) -> Expression:
        """Spell a primitive. Only the printers of languages that can express primitives override this."""
        raise AssertionError(f"The primitive {instr.op} must be spelled out before it is printed.")

    def runtime_check(self, instr: Check | Tick | Touch) -> list[str]:
        """Return the lines for a check. Only the printers that keep checks override this."""
        raise AssertionError("Checks must be removed before a function is printed.")

    def operand(self, operand: Operand, *, type_is_implied: bool = False) -> Expression:
        """Spell an operand: as a constant, as the expression that is inlined for it, or by its variable's name."""
        if isinstance(operand, Const):
            return self.constant(operand, type_is_implied=type_is_implied)
        if operand in self.variables.inlined:
            return self.expression(self.variables.inlined[operand])
        return Expression(self.variables.names[operand])

    def listed(self, operands: Iterable[Operand], *, type_is_implied: bool = False) -> str:
        return ", ".join(self.operand(operand, type_is_implied=type_is_implied).text for operand in operands)

    def call(self, callee: str, operands: Iterable[Operand]) -> Expression:
        return Expression(f"{callee}({self.listed(operands)})")

    def element(self, access: Load | Store | Touch) -> str:
        return f"{self.operand(access.pointer).text}[{self.operand(access.index).text}]"

    def expression(self, instr: Computation) -> Expression:
        match instr:
            case Operation():
                return self.operation(instr)
            case Primitive():
                return self.primitive(instr)
            case IntegerOperation():
                return self.integer_operation(instr)
            case Comparison():
                left, right = (side.at_least(Precedence.SUM) for side in self._sides(instr.args))
                return Expression(f"{left} {COMPARISONS[instr.op]} {right}", Precedence.COMPARISON)
            case Logic(op="not"):
                return self._negation(instr.args[0])
            case Logic():
                return self._connective(instr.op, instr.args)
            case Cast():
                return self.cast(instr)
            case Select():
                return self._select(instr)
            case Load():
                return Expression(self.element(instr))
            case _:
                assert_never(instr)

    def operation(self, instr: Operation) -> Expression:
        if instr.op == "neg":
            return Expression("-" + self.operand(instr.args[0]).at_least(Precedence.ATOM), Precedence.UNARY)
        if symbol := OPERATORS[instr.op].symbol:
            return self._binary(symbol, instr.args)
        return self.library_call(instr)

    def integer_operation(self, instr: IntegerOperation) -> Expression:
        match instr.op, instr.args:
            case "iadd", (left, Const(value) as right) if _SMALLEST_INTEGER < value < 0:
                return self._binary("-", (left, replace(right, value=-value)))
            case "isub", (Const(0), Value() as right):
                return Expression("-" + self.operand(right).at_least(Precedence.ATOM), Precedence.UNARY)
        return self._binary(INTEGER_OPS[instr.op], instr.args)

    def _sides(self, operands: Sequence[Operand]) -> list[Expression]:
        """Spell a binary operator's operands. A constant beside a value gets that value's type."""
        has_value = any(isinstance(operand, Value) for operand in operands)
        return [self.operand(operand, type_is_implied=has_value) for operand in operands]

    def _binary(self, symbol: str, operands: Sequence[Operand]) -> Expression:
        """Spell an arithmetic or bitwise operator between two operands, with the parentheses that they need."""
        left, right = self._sides(operands)
        if symbol not in _ARITHMETIC_PRECEDENCE:
            # Few readers know how bitwise operators bind, so any compound operand gets parentheses.
            text = f"{left.at_least(Precedence.UNARY)} {symbol} {right.at_least(Precedence.UNARY)}"
            return Expression(text, Precedence.BITWISE)
        precedence = _ARITHMETIC_PRECEDENCE[symbol]
        # Rounded arithmetic is not associative, so a right operand of the same precedence keeps its parentheses.
        return Expression(
            f"{left.at_least(precedence)} {symbol} {right.at_least(precedence + 1)}", precedence
        )

    def _connective(self, op: str, operands: Sequence[Operand]) -> Expression:
        """Spell `and` or `or`. A chain of one of them has no parentheses, and a mixture of the two always has."""
        word = self.SYNTAX.logical_and if op == "and" else self.SYNTAX.logical_or
        precedence = Precedence.AND if op == "and" else Precedence.OR
        sides = [
            side.text if side.precedence == precedence else side.at_least(Precedence.NOT)
            for side in self._sides(operands)
        ]
        return Expression(f" {word} ".join(sides), precedence)

    def _negation(self, operand: Operand) -> Expression:
        """Spell `not`, as the opposite comparison where no NaN can make a difference."""
        match self.variables.computation(operand):
            case Comparison() as test if test.op in ("eq", "ne") or not test.left.type.is_float:
                return self.expression(replace(test, op=OPPOSITE[test.op]))
            case Logic(op="not") as negation:
                return self.operand(negation.args[0])
        return Expression(
            self.SYNTAX.logical_not + self.operand(operand).at_least(Precedence.ATOM), Precedence.NOT
        )

    def _select(self, instr: Select) -> Expression:
        """Spell a select, as the `and` or the `or` that it amounts to if one arm is a constant truth value."""
        if instr.if_false == FALSE:
            return self._connective("and", [instr.condition, instr.if_true])
        if instr.if_true == TRUE:
            return self._connective("or", [instr.condition, instr.if_false])
        return self.ternary(*map(self.operand, instr.args))

    def condition(self, condition: Condition, *, negated: bool = False) -> str:
        if isinstance(condition, FlagTest) and isinstance(condition.value, bool):
            return self.SYNTAX.logical_not + condition.name if condition.value == negated else condition.name
        if isinstance(condition, FlagTest):
            return f"{condition.name} {'!=' if negated else '=='} {condition.value}"
        if negated:
            return self._negation(condition).text
        return self.operand(condition).text

    def assigned_text(self, statement: Assign) -> str:
        """Spell the right-hand side of an assignment."""
        source = statement.source
        if isinstance(source, str):
            return source
        if isinstance(source, Operand):
            return self.operand(source).text
        return self.expression(source).text

    def update(
        self, target: str, source: Computation | Operand | str, *, type_is_implied: bool = False
    ) -> str:
        """Spell an assignment without its end, as in `total += x` where its source is an operation on the target."""
        if isinstance(source, str):
            return f"{target} = {source}"
        instr = self.variables.computation(source)
        if instr is None:
            assert isinstance(source, Operand)
            return f"{target} = {self.operand(source, type_is_implied=type_is_implied).text}"
        value = self.expression(instr)
        # An operation that is spelled as a call has the precedence of an atom.
        if isinstance(instr, Operation | IntegerOperation) and value.precedence < Precedence.UNARY:
            left, right = self._sides(instr.args)
            if left.text == target and value.text.startswith(f"{target} "):
                symbol, _, rest = value.text.removeprefix(f"{target} ").partition(" ")
                return f"{target} {symbol}= {right.text if rest == f'({right.text})' else rest}"
        return f"{target} = {value.text}"

    def body(self) -> list[str]:
        """Return the lines of the function's body, indented."""
        return self.block(self.statements, is_nested=False)

    def block(self, statements: Sequence[Statement], *, is_nested: bool = True) -> list[str]:
        """Return the lines of some statements, indented."""
        lines = []
        for statement in statements:
            lines += self._statement(statement, is_nested=is_nested)
        if not lines or all(isinstance(statement, Comment) for statement in statements):
            lines += self.SYNTAX.empty_block
        return indented(lines)

    def _statement(self, statement: Statement, *, is_nested: bool) -> list[str]:
        match statement:
            case Assign():
                return self.assignment(statement)
            case If():
                return self._if(statement)
            case Loop():
                return self._loop(statement)
            case For():
                return self.counted_loop(statement)
            case Comment():
                return [f"{self.SYNTAX.comment} {comment_safe(statement.text)}"]
            case Declare():
                return self.declaration(statement)
            case LoopJump():
                return [statement.value + self.SYNTAX.end_of_statement]
            case Return():
                return self.return_statement(statement, is_nested=is_nested)
            case Store():
                store = self.update(self.element(statement), statement.stored, type_is_implied=True)
                return [store + self.SYNTAX.end_of_statement]
            case Alloca():
                return self.local_array(statement)
            case Table():
                return self.table(statement)
            case Check() | Tick() | Touch():
                return self.runtime_check(statement)
            case _:
                assert_never(statement)

    def _loop(self, loop: Loop) -> list[str]:
        if loop.condition is None:
            test = self.SYNTAX.true
        elif loop.tests_last:
            return self.loop_with_last_test(loop, loop.condition)
        else:
            test = self.condition(loop.condition, negated=loop.is_negated)
        return [self.SYNTAX.open_while % test, *self.block(loop.body), *self.SYNTAX.close_block]

    def _if(self, branch: If, *, is_else_if: bool = False) -> list[str]:
        """Print an `if`. One with only a false arm is negated, and an `else` that is just an `if` is chained."""
        syntax = self.SYNTAX
        opening = syntax.open_else_if if is_else_if else syntax.open_if
        if not branch.if_true:
            test = self.condition(branch.condition, negated=True)
            return [opening % test, *self.block(branch.if_false), *syntax.close_block]
        lines = [opening % self.condition(branch.condition), *self.block(branch.if_true)]
        match branch.if_false:
            case []:
                return [*lines, *syntax.close_block]
            case [If() as chained]:
                return lines + self._if(chained, is_else_if=True)
            case _:
                return [*lines, syntax.open_else, *self.block(branch.if_false), *syntax.close_block]
