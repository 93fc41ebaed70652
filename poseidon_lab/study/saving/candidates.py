"""Candidates as plain data, and back. Each kind of change writes and reads its own fields."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Index
from poseidon_lab.ir import stored
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.study import kinds
from poseidon_lab.upstream.ordinals import numbered


def write_candidate(candidate: Candidate, index: Index) -> dict[str, Any]:
    return {
        "label": [candidate.unit, candidate.kind, candidate.name],
        "change": [candidate.change.tag, *candidate.change.write(index)],
        "location": stored.write_location(candidate.location),
        "export": [candidate.item, candidate.why_not_exportable],
        "holds_on": candidate.holds_on,
        "derivation": candidate.derivation,
        "copied_rows": candidate.copied_rows,
    }


def read_candidate(data: Mapping[str, Any], index: Index) -> Candidate:
    tag, *fields = data["change"]
    classes = {kind.change.tag: kind.change for kind in kinds.KINDS}
    if tag not in classes:
        raise ValueError(f"unknown change {tag!r}")
    unit, kind, name = data["label"]
    item, why_not_exportable = data["export"]
    return Candidate(
        unit=unit,
        kind=kind,
        name=name,
        change=classes[tag].read(fields, index),
        location=stored.read_location(data["location"]),
        item=item,
        why_not_exportable=why_not_exportable,
        holds_on=data["holds_on"],
        derivation=tuple(data["derivation"]),
        copied_rows=tuple(map(int, data.get("copied_rows", ()))),
    )


def ambiguous_items_of_format_1(candidates: Sequence[Candidate], exported: Sequence[int]) -> list[str]:
    """Return the items that were handed out for more than one of the `exported` rows."""
    counts = Counter(str(candidates[row].item) for row in exported)
    return [item for item, count in counts.items() if count > 1]


def with_ordinals_for_format_1(
    candidates: Sequence[Candidate], exported: Sequence[int], profile: Profile
) -> list[Candidate]:
    """Give each rewrite an ordinal of its own.

    Format 1 gave them all the ordinal 0, which meant the rewrite that had been exported. That rewrite keeps it.
    """
    exported_first = sorted(range(len(candidates)), key=lambda row: row not in exported)
    renumbered = numbered([candidates[row] for row in exported_first], profile)
    by_row = dict(zip(exported_first, renumbered))
    return [by_row[row] for row in range(len(candidates))]
