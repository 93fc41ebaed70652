"""Recognises a loop that keeps the best term so far and where it was, which is np.argmax or np.argmin."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.emit.numpy.tree import Carried, Loop, Node, defined_by, read_in
from poseidon_lab.ir.instructions import Comparison, Logic, Operation, Select
from poseidon_lab.ir.values import Operand

_NAN = float("nan")
# Between these values, a term and the best so far stand in every relation that comparisons can tell.
_PROBES = (0.0, 1.0, _NAN)


@dataclass(frozen=True)
class Search:
    """A term replaces the best if it is strictly better, and then the companions take their new values too."""

    best: Carried
    term: Operand
    # This is "max" or "min".
    kind: str
    # Whether the first NaN beats every number, as in NumPy. Otherwise a NaN is passed over.
    takes_nan: bool
    companions: dict[Carried, Operand]
    # These nodes do the comparing and the choosing.
    nodes: Sequence[Node]


def search_in(loop: Loop, candidates: Sequence[Carried]) -> Search | None:
    """Return the search that the candidates make up together, if they do."""
    definitions: dict[Operand | None, Node] = {
        value: node for node in loop.body for value in defined_by(node)
    }
    floats = [each for each in candidates if each.value.type.is_float]
    return next(filter(None, (_search_for(best, candidates, loop, definitions) for best in floats)), None)


def _search_for(
    best: Carried, candidates: Sequence[Carried], loop: Loop, definitions: dict[Operand | None, Node]
) -> Search | None:
    choices: dict[Carried, tuple[str | tuple[Operand, bool], Operand]] = {}
    for each in candidates:
        match definitions.get(each.following):
            case Select(args=(condition, new, old)) if old == each.value:
                choices[each] = (condition, True), new
            case Select(args=(condition, old, new)) if old == each.value:
                choices[each] = (condition, False), new
            case Operation(op="greater" | "lesser" as op, args=(old, new)) if (
                each is best and old == best.value
            ):
                choices[each] = op, new
            case _:
                return None
    test, term = choices.pop(best)
    used = [definitions[each.following] for each in candidates]
    tables = {
        _table(each, term, best.value, definitions, used)
        for each in [test, *(t for t, _ in choices.values())]
    }
    kinds = {
        _expected(kind, takes_nan): (kind, takes_nan)
        for kind in ("max", "min")
        for takes_nan in (False, True)
    }
    if len(tables) != 1 or (found := kinds.get(tables.pop())) is None:
        return None
    # Nothing else may see the search under way.
    private = {value for node in used for value in defined_by(node)} | {each.value for each in candidates}
    others = [node for node in loop.body if node not in used]
    handed_on = {each.following for each in loop.carried if each not in candidates}
    companions = {each: new for each, (_, new) in choices.items()}
    if not private.isdisjoint(read_in(others) | handed_on | {term, *companions.values()}):
        return None
    return Search(best, term, *found, companions, used)


def _expected(kind: str, takes_nan: bool) -> tuple[bool | None, ...]:
    return tuple(
        (term > best if kind == "max" else term < best) or (takes_nan and term != term and best == best)
        for term in _PROBES
        for best in _PROBES
    )


def _table(
    test: str | tuple[Operand, bool],
    term: Operand,
    best: Operand,
    definitions: dict[Operand | None, Node],
    used: list[Node],
) -> tuple[bool | None, ...]:
    """Return whether the term replaces the best, for each pair of probes. None means that more than those decide."""
    if isinstance(test, str):
        return _expected("max" if test == "greater" else "min", takes_nan=False)

    def holds(operand: Operand, probes: dict[Operand, float]) -> bool | None:
        node = definitions.get(operand)
        if isinstance(node, Comparison) and set(node.args) <= probes.keys():
            used.append(node)
            return bool(getattr(operator, node.op)(*(probes[arg] for arg in node.args)))
        if not isinstance(node, Logic):
            return None
        used.append(node)
        parts = [holds(arg, probes) for arg in node.args]
        if None in parts:
            return None
        return not parts[0] if node.op == "not" else all(parts) if node.op == "and" else any(parts)

    condition, outcome = test
    answers = [holds(condition, {term: first, best: second}) for first in _PROBES for second in _PROBES]
    return tuple(answer if answer is None else answer == outcome for answer in answers)
