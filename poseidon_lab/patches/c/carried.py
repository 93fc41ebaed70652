"""The new variables that a choice carries round the user's loops, such as what a compensated sum has lost."""

from dataclasses import dataclass

from poseidon_lab.ir import cfg
from poseidon_lab.ir.instructions import Branch, Phi, Select
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.patches.c.matching import Matching
from poseidon_lab.patches.c.source import Source
from poseidon_lab.patches.c.statements import Statement
from poseidon_lab.patches.c.tokens import CannotPatch


@dataclass(frozen=True, eq=False)
class Carried:
    """A variable that starts as a constant in front of a loop, and gets each update where that is computed."""

    # These are its values where paths meet.
    merges: list[Value]
    updates: list[Value]
    start: Const
    loop: Statement


def kept_loops(matching: Matching) -> set[int]:
    """Return the headers of the loops in which the choice still carries one of the user's numbers."""
    chosen = matching.chosen
    return {
        header
        for header in cfg.loops(chosen)
        if any(phi.value.type.is_float and matching.is_kept(phi.value) for phi in chosen.block[header].phis)
    }


def carried_variables(source: Source, matching: Matching) -> list[Carried]:
    chosen = matching.chosen
    found: list[Carried] = []
    for header in sorted(kept_loops(matching), key=cfg.ranks(chosen).__getitem__):
        for phi in chosen.block[header].phis:
            if not matching.is_kept(phi.value) and not any(phi.value in each.merges for each in found):
                found.append(_carried(source, matching, phi.value))
    return found


def _carried(source: Source, matching: Matching, first: Value) -> Carried:
    chosen = matching.chosen
    merges = [first]
    others: dict[Operand, None] = {}
    for merge in merges:
        instr = chosen.definition[merge]
        arms = instr.args[1:] if isinstance(instr, Select) else instr.args
        readers = [user.value for user in chosen.users[merge] if isinstance(user, Phi)]
        for operand in [*arms, *readers]:
            if operand in merges:
                continue
            if isinstance(operand, Value) and _is_merge(matching, operand, merges):
                merges.append(operand)
            elif operand in arms:
                others[operand] = None
    starts = [operand for operand in others if isinstance(operand, Const)]
    if len(starts) != 1:
        raise CannotPatch("it gives a loop a new variable that does not start as a constant")
    updates = [operand for operand in others if isinstance(operand, Value)]
    return Carried(merges, updates, starts[0], _source_loop(source, matching, chosen.home[first], merges))


def _is_merge(matching: Matching, value: Value, merges: list[Value]) -> bool:
    """Whether a new value only chooses among others where the user's own paths meet."""
    instr = matching.chosen.definition.get(value)
    if matching.is_kept(value):
        return False
    if isinstance(instr, Select):
        return any(arm in merges for arm in instr.args[1:])
    return isinstance(instr, Phi) and matching.chosen.home[value] in matching.written.block


def _source_loop(source: Source, matching: Matching, header: int, merges: list[Value]) -> Statement:
    """Return the outermost of the user's loops whose tests end a loop that carries the variable."""
    written = matching.written
    loops = cfg.loops(written)
    headers = {header, *(matching.chosen.home[merge] for merge in merges)} & loops.keys()
    statements = []
    for body in (loops[each] for each in headers):
        for label in body:
            branch = written.block[label].terminator
            token = source.token_of(branch.location)
            if isinstance(branch, Branch) and token is not None and not body.issuperset(branch.targets):
                around = source.body.innermost(token).ancestors()
                statements += [each for each in around if each.kind == "loop"][:1]
    if not statements:
        raise CannotPatch("it gives a new variable to a loop that is not in the function's own text")
    return min(statements, key=lambda statement: statement.run.start)
