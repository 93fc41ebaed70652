"""Sorts what one pass of a loop hands to the next.

A sum of integers or a union of truth values is the same in any order, so the lanes do their parts side by side.
Everything else that depends on an earlier pass, such as a sum of floats, is computed in order: one lane after
another, once the vector has computed all that does not.
"""

from collections.abc import Set

from poseidon_lab.ir.instructions import (
    CHECKED,
    Branch,
    Cast,
    Check,
    Instr,
    Load,
    Phi,
    Select,
    Store,
    Tick,
)
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand, Value, integer
from poseidon_lab.targets.simd_loops.body import Body, Unsuited
from poseidon_lab.targets.simd_loops.progressions import Progressions

# These operations may be done in any order. Each has the value that it leaves unchanged.
IDENTITIES = {
    "iadd": integer(0),
    "ior": integer(0),
    "ixor": integer(0),
    "iand": integer(-1),
    "or": FALSE,
    "and": TRUE,
}
# A count that starts small and grows by no more than this at a time uses up the kernel's steps before it overflows.
_LARGEST_INCREMENT = 2**16


class Carried:
    """The reductions of a loop, and its instructions that run in order. `shared` are the arrays in which passes meet.

    Raises `Unsuited` if what runs in order steers the loop's body, or could stop it.
    """

    def __init__(self, progressions: Progressions, shared: Set[Operand]) -> None:
        body = progressions.body
        self._body = body
        # This has the operation of each phi that is a reduction in any order.
        self.reductions: dict[Value, str] = {}
        # These are the values that those reductions pass through.
        self.reduced: set[Operand] = set()
        self.in_order_phis: list[Phi] = []
        for phi in body.phis:
            if phi in progressions.inductions:
                continue
            chain = _dependents(body, {phi.value})
            if op := _reduction(body, phi, chain):
                self.reductions[phi.value] = op
                self.reduced |= chain
            else:
                self.in_order_phis.append(phi)

        self.in_order_arrays = set(shared)
        self.in_order_values: set[Operand] = set()
        while self._spread():
            pass
        for label, instr in body.instructions():
            if not self.is_in_order(instr):
                continue
            steers = isinstance(instr, Branch | Check | Tick) or CHECKED in instr.flags
            if steers or body.is_in_inner_loop(label) or instr.result in self.reduced:
                raise Unsuited("each pass depends on the one before")

    def is_in_order(self, instr: Instr) -> bool:
        if instr.result:
            return instr.result in self.in_order_values
        if isinstance(instr, Store):
            return instr.pointer in self.in_order_arrays
        return not self.in_order_values.isdisjoint(instr.args)

    def _spread(self) -> bool:
        """Find the values that run in order. Return True if they are stored in a further array, which joins them."""
        instrs = [instr for _, instr in self._body.instructions()]
        seeds: set[Operand] = {phi.value for phi in self.in_order_phis}
        seeds |= {
            each.value for each in instrs if isinstance(each, Load) and each.pointer in self.in_order_arrays
        }
        self.in_order_values = _dependents(self._body, seeds)
        reached = {
            instr.pointer
            for instr in instrs
            if isinstance(instr, Store) and not self.in_order_values.isdisjoint(instr.args)
        }
        has_grown = not reached <= self.in_order_arrays
        self.in_order_arrays |= reached
        return has_grown


def _dependents(body: Body, seeds: Set[Operand]) -> set[Operand]:
    """Return the seeds, and the values that the same pass computes from them."""
    carriers = {phi.value for phi in body.phis}
    found = set(seeds)
    pending = list(seeds)
    while pending:
        value = pending.pop()
        assert isinstance(value, Value)
        for user in body.function.users[value]:
            result = user.result
            if result and result not in found and result not in carriers and body.defines(result):
                found.add(result)
                pending.append(result)
    return found


def _reduction(body: Body, phi: Phi, chain: Set[Operand]) -> str | None:
    """Return the one operation by which the `chain` of the phi's dependents leads to its next value, if any."""
    if phi.operand_from(body.latch) not in chain:
        return None
    ops = set()
    for label, instr in body.instructions():
        if instr is phi or chain.isdisjoint(instr.args):
            continue
        in_chain = [arg in chain for arg in instr.args]
        if isinstance(instr, Phi):
            is_link = label != body.header and all(in_chain)
        elif isinstance(instr, Select):
            is_link = in_chain == [False, True, True]
        else:
            is_link = instr.op in IDENTITIES and sum(in_chain) == 1
            is_link = is_link and (CHECKED not in instr.flags or _is_counting(body, instr))
            ops.add(instr.op)
        if not is_link:
            return None
    return ops.pop() if len(ops) == 1 else None


def _is_counting(body: Body, addition: Instr) -> bool:
    """Tell whether the addition adds a truth value or a small constant."""
    for operand in addition.args:
        cast = body.function.definition_of(operand)
        if isinstance(cast, Cast) and cast.operand.type is BOOL:
            return True
        if isinstance(operand, Const) and abs(operand.value) <= _LARGEST_INCREMENT:
            return True
    return False
