"""Undoes loop rotation, by which clang moves the test of a `for` or a `while` to the end of each pass.

The test may go back to the loop's head if it is sure to hold before the first pass.
"""

import operator
from collections.abc import Iterator
from typing import NamedTuple

from poseidon_lab.emit.tidying.integers import as_unsigned_test
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import WRAPS, Branch, Comparison, Instr, Jump, Phi
from poseidon_lab.ir.operators import MIRRORED, OPPOSITE
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import Const, Operand, Value, integer

# A counter that starts and steps by less than this needs billions of passes before it can wrap around.
_SMALL = 2**24


class _Test(NamedTuple):
    op: str
    left: Operand
    right: Operand

    @property
    def mirrored(self) -> "_Test":
        return _Test(MIRRORED[self.op], self.right, self.left)

    @property
    def strict(self) -> "_Test":
        """The same test, with n > 0 for n >= 1."""
        if self.op not in ("le", "ge") or not isinstance(self.right, Const) or self.right.type is not I64:
            return self
        if self.op == "le":
            return _Test("lt", self.left, integer(int(self.right.value) + 1))
        return _Test("gt", self.left, integer(int(self.right.value) - 1))


def with_first_tests(function: Function) -> Function:
    """Return the function with each loop's last test at that loop's head, where that changes nothing."""
    for header in cfg.loops(function):
        function = _Loop(function, header).unrotated()
    return function


def _test_on_edge(function: Function, source: int, target: int) -> _Test | None:
    """Return the comparison that holds when control takes an edge, if there is one."""
    branch = function.block[source].terminator
    test = function.definition_of(branch.condition) if isinstance(branch, Branch) else None
    if not isinstance(branch, Branch) or not isinstance(test, Comparison):
        return None
    if target == branch.if_true:
        return _Test(test.op, *test.args)
    return _Test(OPPOSITE[test.op], *test.args) if test.left.type is I64 else None


class _Loop:
    def __init__(self, function: Function, header: int) -> None:
        self._function = function
        self._header = header
        self._body = cfg.loops(function)[header]
        self._predecessors = cfg.predecessors(function)
        self._dominators = cfg.immediate_dominators(function)
        self._phis = function.block[header].phis
        sources = self._predecessors[header]
        self._entry = sources[0]
        self._latch = sources[-1]

    def unrotated(self) -> Function:
        function = self._function
        exits = [label for label in function.block[self._latch].successors if label not in self._body]
        last_test = _test_on_edge(function, self._latch, self._header)
        if len(self._predecessors[self._header]) != 2 or not exits or not last_test:
            return function
        last_test = self._signed(last_test)
        test = self._first_test(last_test) or self._first_test(last_test.mirrored)
        if not test or not self._has_clear_exits():
            return function
        return self._with_head(test, after=exits[0])

    def _signed(self, last: _Test) -> _Test:
        """Return an unsigned test that a counter is above a limit as a signed one, if it counts down by one.

        The loop is rewritten only if the signed test holds on entry. The counter then never becomes negative.
        """
        sides = as_unsigned_test(last.left, last.right, self._function)
        counters = [phi for phi in self._phis if self._step(phi) == -1]
        tested = [value for phi in counters for value in (phi.value, phi.operand_from(self._latch))]
        return _Test("gt", *sides) if sides and last.op == "gt" and sides[0] in tested else last

    def _is_inside(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and self._function.home[operand] in self._body

    def _first_test(self, last: _Test) -> _Test | None:
        """Return a test of a phi that holds before the first pass, and before each other pass if `last` held."""
        if self._is_inside(last.right):
            return None
        for phi in self._phis:
            step = self._step(phi)
            op = last.op
            # A counter that is to meet its limit must lie short of it. If no other way leads out, that is certain.
            is_certain = op == "ne" and step != 0 and self._exit_count() == 1
            if (op == "ne" and step in (1, -1)) or is_certain:
                op = "lt" if step > 0 else "gt"
            if last.left == phi.operand_from(self._latch):
                test = _Test(op, phi.value, last.right)
            elif last.left == phi.value and (op, step) in (("lt", 1), ("gt", -1)):
                test = _Test("le" if step > 0 else "ge", phi.value, last.right)
            else:
                continue
            if is_certain or self._holds_on_entry(test._replace(left=phi.operand_from(self._entry))):
                return test
        return None

    def _step(self, phi: Phi) -> int:
        """Return what each pass adds to an integer phi, or 0 if that is no constant or the sum may wrap around."""
        increment = self._function.definition_of(phi.operand_from(self._latch))
        if not increment or increment.op != "iadd" or increment.args[0] != phi.value:
            return 0
        step = increment.args[1]
        start = phi.operand_from(self._entry)
        if not isinstance(step, Const):
            return 0
        is_small = isinstance(start, Const) and max(abs(start.value), abs(step.value)) < _SMALL
        return int(step.value) if is_small or WRAPS not in increment.flags else 0

    def _exit_count(self) -> int:
        blocks = (self._function.block[label] for label in self._body)
        return sum(target not in self._body for block in blocks for target in block.successors)

    def _holds_on_entry(self, test: _Test) -> bool:
        if isinstance(test.left, Const) and isinstance(test.right, Const):
            return bool(getattr(operator, test.op)(test.left.value, test.right.value))
        forms = (test.strict, test.mirrored.strict)
        return any(known and known.strict in forms for known in self._known_on_entry())

    def _known_on_entry(self) -> Iterator[_Test | None]:
        """Yield the test of each branch that control must have passed on its way to the loop."""
        yield _test_on_edge(self._function, self._entry, self._header)
        label = self._entry
        while label in self._dominators:
            if len(self._predecessors[label]) == 1:
                yield _test_on_edge(self._function, self._dominators[label], label)
            label = self._dominators[label]

    def _exit_taken(self, label: int) -> int | None:
        """Return the block by which control must have left the loop on its way to a block outside, if there is one."""
        while label in self._dominators:
            if self._dominators[label] in self._body:
                return self._dominators[label] if len(self._predecessors[label]) == 1 else None
            label = self._dominators[label]
        return None

    def _has_clear_exits(self) -> bool:
        """Tell whether it is known, wherever one of the loop's values is read outside, by which exit control came."""
        for block in self._function.blocks:
            for instr in block.instrs if block.label not in self._body else ():
                places = instr.sources if isinstance(instr, Phi) else [block.label] * len(instr.args)
                for operand, place in zip(instr.args, places):
                    if (
                        self._is_inside(operand)
                        and place not in self._body
                        and self._exit_taken(place) is None
                    ):
                        return False
        return True

    def _with_head(self, test: _Test, after: int) -> Function:
        """Return the function with a new header, which holds the phis and the test, and leads out to `after`."""
        function = self._function
        builder = Builder.editing(function)
        head = builder.current
        phis = {phi.operand_from(self._latch): phi for phi in self._phis}
        added: list[Phi] = []

        def at_head(operand: Operand, place: int) -> Operand:
            """Return what stands for an operand that is read in the block `place`, which needs a phi of the head."""
            is_on_way_out = place == self._latch or (
                place not in self._body and self._exit_taken(place) == self._latch
            )
            if not is_on_way_out or not self._is_inside(operand):
                return operand
            if operand not in phis:
                # The first test holds, so nothing reads the first operand.
                unread = Const(
                    0.0 if operand.type.is_float else False if operand.type is BOOL else 0, operand.type
                )
                sources = (self._entry, self._latch)
                phis[operand] = Phi((unread, operand), builder.value(operand.type), sources=sources)
                added.append(phis[operand])
            return phis[operand].value

        def rerouted(instr: Instr, label: int) -> Instr:
            if isinstance(instr, Phi):
                return instr.with_args(map(at_head, instr.args, instr.sources)).relabelled(
                    {self._latch: head}
                )
            return instr.with_args(at_head(operand, label) for operand in instr.args)

        for block in function.blocks:
            if block.label not in self._body:
                builder.blocks[block.label] = [rerouted(instr, block.label) for instr in block.instrs]
        builder.location = function.block[self._latch].terminator.location
        builder.blocks[self._entry][-1] = builder.blocks[self._entry][-1].relabelled({self._header: head})
        builder.blocks[self._latch][-1] = Jump(target=head)
        del builder.blocks[self._header][: len(self._phis)]
        builder.blocks[head] = [*self._phis, *added]
        builder.branch_to(builder.operation(test.op, test.left, test.right), self._header, after)
        return passes.tidy(builder.finish(function.name, function.results))
