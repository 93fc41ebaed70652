"""Chooses the cases that are worth a search: those that lose digits, in a kernel where some loss crosses a border."""

from collections.abc import Iterable, Mapping

import numpy as np

from poseidon_lab.candidates.algebra.population import FAILING_BITS
from poseidon_lab.candidates.guards.decisions import is_decision, stores_into
from poseidon_lab.candidates.inlining.cases import Case, cases_of
from poseidon_lab.candidates.inlining.recording import record
from poseidon_lab.candidates.inlining.roots import Role, roots_of
from poseidon_lab.candidates.inlining.structure import Structure
from poseidon_lab.candidates.inlining.terms import Variables
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Comparison
from poseidon_lab.ir.types import PTR, Array
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.progress import pulse
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import apply, evaluate
from poseidon_lab.targets.points import Points

# Each root needs records and exact values, and each case a search, so only this many are taken.
_MAX_ROOTS = 24
_MAX_CASES = 6
# Digits are lost if the mean error is above this many bits, or this share of the errors is far above a few roundings.
_LOSSY_MEAN_BITS = 1.0
_LOSSY_SHARE = 0.01


def loses_digits(bits: Array) -> bool:
    """Whether errors of so many bits are more than a few roundings explain."""
    return bool(bits.mean() > _LOSSY_MEAN_BITS or (bits > 2 * FAILING_BITS).mean() > _LOSSY_SHARE)


def lossy_cases(function: Function, points: Points) -> dict[Case, Role]:
    """Return the cases to search, or none if the search of the subgraphs sees all that they show."""
    structure = Structure(function)
    roles = dict(list(roots_of(function).items())[:_MAX_ROOTS])
    if not roles or len(structure.meeting) < len(function.blocks) - 1:
        return {}
    lossy: dict[Case, Role] = {}
    seen: set[Value] = set()
    for root, records in record(function, list(roles), points).items():
        if roles[root] is Role.CARRIED and root.value in seen:
            continue
        for case in cases_of(structure, Variables(function, records), root):
            pulse()
            seen |= covered_by(case, function)
            if _flips(case, function) if roles[root] is Role.COMPARED else loses_digits(case.bits()):
                lossy[case] = roles[root]
    compared = [case for case, role in lossy.items() if role is Role.COMPARED]
    if not compared and not any(case.term.crosses for case in lossy):
        return {}
    others = [case for case in lossy if case not in compared and _is_lossy_despite(case, compared)]
    others.sort(key=lambda case: -case.bits().sum())
    return {case: lossy[case] for case in [*compared, *others][:_MAX_CASES]}


def covered_by(case: Case, function: Function) -> set[Value]:
    """Return the floats and the local arrays between a case's root and its inputs, on any path."""
    inputs = set(case.variables.needed_by([case.term.written]).values())
    covered: set[Value] = set()
    pending: list[Operand] = [case.root.value]
    while pending:
        value = pending.pop()
        source = function.definition_of(value)
        if source is None or value in covered or value in inputs or is_decision(source, function):
            continue
        covered.add(source.value)
        pending += [arg for arg in source.args if arg.type.is_float or arg.type is PTR]
        pending += [store.stored for store in stores_into(source.value, function)]
    return covered


def _flips(case: Case, function: Function) -> bool:
    """Whether a comparison of the root would go the other way in some record if the root were exact."""
    value = case.root.value
    written = evaluate(case.term.written, case.columns, value.type)
    for user in function.users[value]:
        # The other side must have been computed when the root was recorded.
        if isinstance(user, Comparison) and (sides := _sides(user, case, function)):
            as_written, exactly = (
                apply(user.op, value.type, *(sides.get(arg, values) for arg in user.args))
                for values in (written, case.exact)
            )
            if (as_written != exactly).mean() > _LOSSY_SHARE:
                return True
    return False


def _sides(comparison: Comparison, case: Case, function: Function) -> Mapping[Operand, Array]:
    """Return the values of the side that is not the root, or nothing if that is computed only after the root."""
    order = list(function.home)
    value = case.root.value
    other = comparison.right if comparison.left == value else comparison.left
    if isinstance(other, Const):
        return {other: np.full(len(case.rows), other.value, value.type.dtype)}
    if other == value or order.index(other) > order.index(value):
        return {}
    return {other: case.variables.records.column(other)[case.rows]}


def _is_lossy_despite(case: Case, cured: Iterable[Case]) -> bool:
    """Whether the case would still lose digits if those of the `cured` roots that it reads were exact."""
    nodes = set(walk(case.term.written))
    known: dict[Expr, Array] = {}
    for other in cured:
        if other.term.written in nodes and other.columns.keys() <= case.columns.keys():
            known[other.term.written] = exact_values(other.term.real, case.columns, other.root.value.type)
    return loses_digits(case.bits(known))
