"""Gives rewrites their ordinals.

In a compile, which is one run of clang with Poseidon, the rewrites come from the stand-in: the lab's script that
answers Poseidon's questions in place of Herbie. So a rewrite's ordinal is its place in the stand-in's answer.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

from poseidon_lab.candidates.candidate import Candidate, ordinal_of
from poseidon_lab.ir.expr import Expr
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.solve.findings import Findings
from poseidon_lab.upstream.compile import Compile, Question
from poseidon_lab.upstream.pins import upstream_name
from poseidon_lab.upstream.sampled_subgraph import NOT_FINITE, SampledSubgraph


def numbered(candidates: Iterable[Candidate], profile: Profile) -> list[Candidate]:
    """Return the candidates, with the exportable rewrites of each unit numbered from 0 in the order given.

    G2 counts only the rewrites that it keeps, so a rewrite that it would drop loses its item. The only reason to drop
    one here is a result that is not finite, since an export switches Poseidon's other rules off.
    """
    sampled = cache(lambda subgraph: SampledSubgraph(subgraph, profile))
    ordinals_by_unit: dict[str, dict[Expr, int]] = defaultdict(dict)
    results = []
    for candidate in candidates:
        replacement = candidate.replacement
        if not candidate.item or replacement is None:
            results.append(candidate)
        elif sampled(replacement.subgraph).is_finite(replacement.output, replacement.expr):
            # An expression that comes twice is one candidate to Poseidon, so it has one ordinal.
            ordinals = ordinals_by_unit[candidate.unit]
            ordinal = ordinals.setdefault(replacement.expr, len(ordinals))
            results.append(with_ordinal(candidate, ordinal))
        else:
            reason = f"Poseidon would drop {candidate.unit}: {NOT_FINITE}"
            results.append(replace(candidate, item=None, why_not_exportable=reason))
    return results


def with_ordinal(candidate: Candidate, ordinal: int) -> Candidate:
    return replace(candidate, item=f"{candidate.unit}_{ordinal}")


def with_rewrite(findings: Findings, candidate: Candidate) -> Findings:
    """Return the findings with a rewrite appended, numbered after its unit's other rewrites.

    No other ordinal changes. A rewrite that equals an earlier one shares its ordinal, and a rewrite that Poseidon
    would drop gets no item.
    """
    of_unit = [other for other in findings.candidates if other.unit == candidate.unit and other.item]
    *_, added = numbered([*sorted(of_unit, key=ordinal_of), candidate], findings.profile)
    return replace(findings, candidates=(*findings.candidates, added))


def numbered_across_units(compile_: Compile) -> dict[int, Candidate]:
    """Renumber the rewrites of units that ask the same question, and return only the renumbered ones, by row.

    The stand-in cannot tell such units apart. It answers each of them with the rewrites of all, so their ordinals
    come from one sequence.
    """
    offered = compile_.offered
    rows_by_question: dict[Question, list[int]] = defaultdict(list)
    for row, candidate in offered.items():
        if candidate.replacement:
            rows_by_question[compile_.questions[candidate.unit]].append(row)
    renumbered = {}
    for rows in rows_by_question.values():
        units = {offered[row].unit for row in rows}
        if len(units) == 1:
            continue
        ordinals: dict[str, int] = {}
        # A rewrite that the user adds has a later row than the search's rewrites, so it shifts none of their ordinals.
        for row in sorted(rows):
            answer = upstream_name(offered[row], compile_.variables)
            ordinal = ordinals.setdefault(answer, len(ordinals))
            renumbered[row] = with_ordinal(offered[row], ordinal)
    return renumbered


def with_unused_items(lost: Mapping[int, Candidate], offered: Iterable[Candidate]) -> dict[int, Candidate]:
    """Return the `lost` candidates, which Poseidon would not offer, each with an item that no other candidate has.

    The lab can then read such an item back. A candidate keeps its ordinal if that is free, and otherwise takes the
    next free one.
    """
    taken = {candidate.item for candidate in offered}
    renumbered = {}
    for row, candidate in sorted(lost.items()):
        ordinals = itertools.count(ordinal_of(candidate))
        free = next(ordinal for ordinal in ordinals if f"{candidate.unit}_{ordinal}" not in taken)
        renumbered[row] = with_ordinal(candidate, free)
        taken.add(renumbered[row].item)
    return renumbered
