"""From instructions to expressions that give the same bits: each node has its format, and casts are nodes too."""

from collections.abc import Mapping
from functools import cached_property

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, call, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Branch, Computation, Load, Phi
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import Const, Operand, Value

# Expressions have no truth values of their own.
TRUE = call("eq", 0, 0)
FALSE = call("not", TRUE)


def leaf_of(value: Value) -> Expr:
    """Return the variable that stands for a value in expressions."""
    return var(f"v{value.id}", value.type)


def value_of(leaf: Expr) -> Value:
    """Undo `leaf_of`."""
    assert leaf.type
    return Value(int(leaf.value[1:]), leaf.type)


class TypedRaiser:
    """Gives the expression of any operand, down to the `given` ones.

    A select or a phi becomes an `if`. Any other argument, load or variable of a loop becomes its `leaf_of`.
    """

    def __init__(self, function: Function, given: Mapping[Operand, Expr]) -> None:
        self._function = function
        self._expressions = dict(given)

    def expression(self, operand: Operand) -> Expr:
        if isinstance(operand, Const) and operand.type is BOOL:
            return TRUE if operand.value else FALSE
        if isinstance(operand, Const):
            return operand.literal(operand.type)
        # A stack takes the place of recursion, since wide arithmetic makes chains of thousands of operations.
        pending = [operand]
        while pending:
            value = pending.pop()
            if value in self._expressions:
                continue
            operands = [arg for arg in self._operands(value) if isinstance(arg, Value)]
            if missing := [arg for arg in operands if arg not in self._expressions]:
                pending += [value, *missing]
            else:
                self._expressions[value] = self._raised(value)
        return self._expressions[operand]

    @cached_property
    def _dominator(self) -> dict[int, int]:
        return cfg.immediate_dominators(self._function)

    @cached_property
    def _headers(self) -> set[int]:
        return set(cfg.loops(self._function))

    def _is_leaf(self, value: Value) -> bool:
        instr = self._function.definition.get(value)
        if not isinstance(instr, Phi):
            return isinstance(instr, Load) or not isinstance(instr, Computation)
        label = self._function.home[value]
        if label in self._headers:
            return True
        return not self._headers.isdisjoint(cfg.reached_before(self._function, self._dominator[label], label))

    def _operands(self, value: Value) -> tuple[Operand, ...]:
        return () if self._is_leaf(value) else self._function.definition[value].args

    def _raised(self, value: Value) -> Expr:
        if self._is_leaf(value):
            return leaf_of(value)
        instr = self._function.definition[value]
        if isinstance(instr, Phi):
            merged = self._merged(instr, self._dominator[self._function.home[value]], {})
            assert merged
            return merged
        args = tuple(map(self.expression, instr.args))
        return Expr("if" if instr.op == "select" else instr.op, args, type_=value.type)

    def _merged(self, phi: Phi, label: int, known: dict[int, Expr | None]) -> Expr | None:
        """Return what the phi gives once control is in a block, or None if control does not get to it from there."""
        if label in known:
            return known[label]
        terminator = self._function.block[label].terminator
        arms = []
        for target in terminator.targets:
            if target == self._function.home[phi.value]:
                arms.append(self.expression(phi.operand_from(label)))
            elif arm := self._merged(phi, target, known):
                arms.append(arm)
        if isinstance(terminator, Branch) and len(set(arms)) == 2:
            known[label] = Expr("if", (self.expression(terminator.condition), *arms), type_=phi.value.type)
        else:
            known[label] = arms[0] if arms else None
        return known[label]
