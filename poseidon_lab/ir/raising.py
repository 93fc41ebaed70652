"""From instructions back to expressions, for code without loops or memory."""

from collections.abc import Mapping
from contextlib import suppress

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Branch, Phi
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import BOOL

_TRUE = call("eq", 0, 0)


def conjunction(tests: list[Expr]) -> Expr | None:
    result = None
    for test in tests:
        result = test if result is None else call("and", result, test)
    return result


def conjuncts(test: Expr) -> list[Expr]:
    return [part for arg in test.args for part in conjuncts(arg)] if test.op == "and" else [test]


class Raiser:
    """The real expression of each value that follows from the `given` ones alone."""

    def __init__(self, function: Function, given: Mapping[Value, Expr]) -> None:
        self.function, self._found = function, dict(given)
        self._dominator, self._sources = cfg.immediate_dominators(function), cfg.predecessors(function)
        self._headers = cfg.loops(function)
        for block in function.blocks:
            for instr in block.instrs:
                if instr.result and instr.result not in given:
                    with suppress(KeyError):
                        self._found[instr.result] = self._raise(instr, block.label)

    def get(self, operand: Operand) -> Expr | None:
        return self._of(operand) if isinstance(operand, Const) else self._found.get(operand)

    def path_condition(self, label: int) -> Expr | None:
        """What the branches that lead to a block say, as far as it can be written."""
        tests = []
        while label in self._dominator:
            if len(self._sources[label]) == 1:
                with suppress(KeyError):
                    tests += self._edge(self._sources[label][0], label)
            label = self._dominator[label]
        return conjunction(tests)

    def _of(self, operand: Operand) -> Expr:
        if isinstance(operand, Value):
            return self._found[operand]
        if operand.type is BOOL:
            return _TRUE if operand.value else call("not", _TRUE)
        return operand.meaning

    def _raise(self, instr: Instr, label: int) -> Expr:
        args = [self._of(arg) for arg in instr.args]
        if instr.op in OPERATORS or instr.op == "select" or instr.op in CONDITIONS:
            if instr.op in COMPARISONS and not instr.args[0].type.is_float:
                raise KeyError
            return call("if" if instr.op == "select" else instr.op, *args)
        if instr.op == "cast" and instr.value.type.is_float:
            return call("if", args[0], num(1), num(0)) if instr.args[0].type is BOOL else args[0]
        if not isinstance(instr, Phi) or label in self._headers:
            raise KeyError
        result = args[-1]
        for arg, source in zip(args[-2::-1], instr.sources[-2::-1]):
            result = call("if", self._taken(source, label, self._dominator[label]), arg, result)
        return result

    def _edge(self, source: int, target: int) -> list[Expr]:
        last = self.function.block[source].instrs[-1]
        if not isinstance(last, Branch):
            return []
        return [self._of(last.args[0]) if target == last.if_true else call("not", self._of(last.args[0]))]

    def _taken(self, source: int, target: int, top: int) -> Expr:
        """Whether control, having reached `top`, goes from `source` to `target`."""
        if source != top and source in self._headers:
            raise KeyError
        ways = [self._taken(p, source, top) for p in self._sources[source]] if source != top else []
        while len(ways) > 1:
            ways[-2:] = [call("or", *ways[-2:])]
        return conjunction([way for way in ways if way is not _TRUE] + self._edge(source, target)) or _TRUE
