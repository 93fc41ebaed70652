"""From instructions back to expressions, for code without loops or memory."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, call, converted, num, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Cast, Comparison, Instr, Logic, Operation, Phi, Select
from poseidon_lab.ir.types import BOOL, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

# Expressions have no truth values of their own.
_TRUE = call("eq", 0, 0)
_FALSE = call("not", _TRUE)


class _Inexpressible(Exception):
    """A value depends on a loop, on memory, on integer arithmetic, or on another value that was not given."""


def conjunction(tests: list[Expr]) -> Expr | None:
    """The test that all of these hold, or None if there are none."""
    result = None
    for test in tests:
        result = test if result is None else call("and", result, test)
    return result


def conjuncts(test: Expr) -> list[Expr]:
    """The tests that `test` joins by `and`, or else `test` alone."""
    if test.op != "and":
        return [test]
    return [part for arg in test.args for part in conjuncts(arg)]


class Raiser:
    """Finds the expression of each value that follows from the `given` ones alone.

    By default it takes all the function's instructions, and its expressions are real: they have no formats, and a
    constant stands for the number that was meant. A phi becomes an `if` on the branches that lead to it.

    `instrs` are the only instructions to take, in program order. With `formats`, the expressions are typed: an
    operation converts its operands and rounds to its entry in `formats`, or else to the format that it has. A value
    in `cuts` appears in its users' expressions as a variable of the given name.
    """

    def __init__(
        self,
        function: Function,
        given: Mapping[Value, Expr],
        *,
        instrs: Iterable[Instr] | None = None,
        formats: Mapping[Value, Type] | None = None,
        cuts: Mapping[Value, str] | None = None,
    ) -> None:
        self.function = function
        self.expressions = dict(given)
        self._formats = formats
        self._cuts = cuts or {}
        if instrs is None:
            instrs = function.instructions()
        for instr in instrs:
            if instr.result and instr.result not in given:
                with suppress(_Inexpressible):
                    self.expressions[instr.result] = self._raise(instr)

    def get(self, operand: Operand) -> Expr | None:
        """The operand's expression, or None if it has none."""
        return self._operand(operand) if isinstance(operand, Const) else self.expressions.get(operand)

    def path_condition(self, label: int) -> Expr | None:
        """A test that holds whenever control reaches the block, or None if no such test is found.

        It joins the conditions of the branches that every path to the block takes, leaving out inexpressible ones.
        """
        tests = []
        while label in self._dominator:
            sources = self._predecessors[label]
            # Every path to this dominating block takes the same edge only if the block has one predecessor.
            if len(sources) == 1:
                with suppress(_Inexpressible):
                    tests += self._branch_tests(sources[0], label)
            label = self._dominator[label]
        return conjunction(tests)

    @cached_property
    def _dominator(self) -> dict[int, int]:
        return cfg.immediate_dominators(self.function)

    @cached_property
    def _predecessors(self) -> dict[int, list[int]]:
        return cfg.predecessors(self.function)

    @cached_property
    def _loop_headers(self) -> set[int]:
        return set(cfg.loops(self.function))

    def _raise(self, instr: Instr) -> Expr:
        """Return the expression of the instruction's result, or raise _Inexpressible."""
        match instr:
            case Operation() if self._formats is not None:
                type_ = self._formats.get(instr.value, instr.value.type)
                return Expr(
                    instr.op, tuple(self._typed_operand(arg, type_) for arg in instr.args), type_=type_
                )
            case Operation() | Logic():
                return call(instr.op, *map(self._operand, instr.args))
            case Comparison() if instr.left.type.is_float:
                return call(instr.op, *map(self._operand, instr.args))
            case Select():
                return call("if", *map(self._operand, instr.args))
            case Cast() if instr.value.type.is_float:
                operand = self._operand(instr.operand)
                return call("if", operand, num(1), num(0)) if instr.operand.type is BOOL else operand
            case Phi():
                return self._raise_phi(instr)
        raise _Inexpressible

    def _operand(self, operand: Operand) -> Expr:
        """Return the expression that a user of the operand sees, or raise _Inexpressible."""
        if isinstance(operand, Const):
            if operand.type is BOOL:
                return _TRUE if operand.value else _FALSE
            return operand.meaning
        if operand not in self.expressions:
            raise _Inexpressible
        if operand in self._cuts:
            return var(self._cuts[operand], self.expressions[operand].type)
        return self.expressions[operand]

    def _typed_operand(self, operand: Operand, type_: Type) -> Expr:
        """The operand's expression, converted to `type_`. A constant is rounded at once."""
        if isinstance(operand, Const):
            return Const(round_to(operand.value, type_), type_).literal(type_)
        return converted(self._operand(operand), type_)

    def _raise_phi(self, phi: Phi) -> Expr:
        """Return a chain of `if`s that tests the phi's edges in order, and ends in the last edge's operand.

        The phi of a loop's header is inexpressible.
        """
        label = self.function.home[phi.value]
        if label in self._loop_headers:
            raise _Inexpressible
        *tested, result = map(self._operand, phi.args)
        for source, arm in reversed(list(zip(phi.sources, tested))):
            is_taken = self._edge_condition(source, label, start=self._dominator[label])
            result = call("if", is_taken, arm, result)
        return result

    def _edge_condition(self, source: int, target: int, start: int) -> Expr:
        """The test of whether control, once it is in the block `start`, goes on from `source` to `target`."""
        reaches_source = self._block_condition(source, start)
        tests = self._branch_tests(source, target)
        if reaches_source is not _TRUE:
            tests.insert(0, reaches_source)
        return conjunction(tests) or _TRUE

    def _block_condition(self, label: int, start: int) -> Expr:
        """The test of whether control, once it is in the block `start`, reaches a block that `start` dominates."""
        if label == start:
            return _TRUE
        if label in self._loop_headers:
            raise _Inexpressible
        *earlier_edges, condition = (
            self._edge_condition(source, label, start) for source in self._predecessors[label]
        )
        for edge in reversed(earlier_edges):
            condition = call("or", edge, condition)
        return condition

    def _branch_tests(self, source: int, target: int) -> list[Expr]:
        """A list of the one test on which the block `source` goes to `target`. It is empty after a plain jump."""
        branch = self.function.block[source].terminator
        if not isinstance(branch, Branch):
            return []
        condition = self._operand(branch.condition)
        return [condition if target == branch.if_true else call("not", condition)]
