"""A profile, which holds upstream's fields for each slot, and the questions that the lab asks of it.

A slot is upstream's number for an operation. The questions are functions of this module, and the fields that
they read are private, so that neither shows among the attributes of the `Profile` that a user holds.

An operation's totals are its ranges and sums over all its executions, and a record is the totals of one slot.
`sweep`, which names their columns, is the reverse pass and not the precision candidate of that name.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir import cfg
from poseidon_lab.ir.canonical import canonical_hash, slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling import sweep

if TYPE_CHECKING:
    import pandas as pd

# These give the columns of the totals their names in a DataFrame.
_FIELDS = {
    "min": sweep.MIN,
    "max": sweep.MAX,
    "sum_value": sweep.SUM_VALUE,
    "sum_sens": sweep.SUM_SENS,
    "sum_grad": sweep.SUM_GRAD,
    "sum_abs_grad": sweep.SUM_ABS_GRAD,
}
_OPERAND_FIELDS = {"min": sweep.OPERAND_MIN, "max": sweep.OPERAND_MAX, "min_mag": sweep.OPERAND_LEAST}
# A profile that is not tied to a kernel cannot say which operation a slot is.
_UNKNOWN_OPERATION: Mapping[str, object] = {"op": "", "type": "", "name": "", "line": None}
# Upstream lets no slot's gradient count for less than this share of the largest.
_GRADIENT_FLOOR = 1e-6
# A notebook shows this much of the table, which is about a screenful.
_SHOWN_ROWS = 40
_SHOWN_COLUMNS = 14
_MISMATCH_ADVICE = (
    "So the profile was recorded from other code, or with other compiler flags or another clang, and its "
    "slots would name the wrong operations. Load the kernel with that build's flags=, or profile again."
)


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Ranges, counts and adjoints of each operation, over `calls` calls of a kernel."""

    # The function's symbol.
    name: str
    # The lines above the records in upstream's file, as pairs. A key may come more than once.
    header: tuple[tuple[str, str], ...]
    # Each slot's totals, in the columns of `sweep`. What a file does not say is NaN.
    _records: Mapping[int, Array]
    calls: int = 1
    # The canonical body that the profile is tied to. The next two fields are empty until there is one.
    _function: Function | None = None
    # The totals of the operations that have no slot, and how often each block ran.
    _slotless: Mapping[Value, Array] = field(default_factory=dict)
    _visits: Mapping[int, float] = field(default_factory=dict)
    # The file that the profile was read from, if it was.
    _file: Path | None = None

    def to_frame(self) -> "pd.DataFrame":
        """Return a table with a row for each slot, and upstream's fields as its columns."""
        import pandas as pd

        operations = _described_slots(self._function) if self._function else {}
        index = sorted(self._records)
        rows = [
            {**operations.get(slot, _UNKNOWN_OPERATION), **_fields(self._records[slot])} for slot in index
        ]
        columns = None if rows else [*_UNKNOWN_OPERATION, "executions", *_FIELDS]
        frame = pd.DataFrame(rows, index, columns).rename_axis("slot")
        # An operation that never ran has no ranges.
        ranges = [column for column in frame if str(column).endswith(tuple(_OPERAND_FIELDS))]
        frame.loc[frame["executions"] == 0, ranges] = float("nan")
        return frame

    @cached_property
    def _totals(self) -> dict[Value, Array]:
        """The totals of every operation, with a slot or without, by its result."""
        assert self._function
        slotted = {instr.value: self._records[slot] for slot, instr in enumerate(slots(self._function))}
        return {**self._slotless, **slotted}

    @cached_property
    def _gradients(self) -> dict[Value, float]:
        """The size of each operation's summed adjoints, by its result.

        If an operation's adjoints are tiny beside the largest of any slot, it gets upstream's floor instead.
        """
        executed = [totals for totals in self._records.values() if totals[sweep.EXEC]]
        largest = max((_absolute_gradient(totals) / totals[sweep.EXEC] for totals in executed), default=0.0)
        floor_per_execution = _GRADIENT_FLOOR * largest if np.isfinite(largest) else 0.0
        gradients = {}
        for value, totals in self._totals.items():
            floor = floor_per_execution * totals[sweep.EXEC]
            if _absolute_gradient(totals) < floor:
                gradients[value] = float(floor)
            else:
                gradients[value] = float(abs(totals[sweep.SUM_GRAD]))
        return gradients

    def __repr__(self) -> str:
        return f"<Profile of {self.name}: {len(self._records)} slots>"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=_SHOWN_ROWS, max_cols=_SHOWN_COLUMNS)


def _described_slots(function: Function) -> dict[int, Mapping[str, object]]:
    """Return, for each slot, the cells of a table that say which operation it is."""
    return {
        slot: {
            "op": instr.op,
            "type": instr.value.type.format.name,
            "name": function.names.get(instr.value.id, ""),
            "line": instr.location.line if instr.location else None,
        }
        for slot, instr in enumerate(slots(function))
    }


def _fields(totals: Array) -> dict[str, float]:
    """Return one operation's totals by their names in a table."""
    cells: dict[str, float] = {"executions": int(totals[sweep.EXEC])}
    for name, column in _FIELDS.items():
        cells[name] = totals[column]
    for position in range(int(totals[sweep.ARITY])):
        for name, column in _OPERAND_FIELDS.items():
            cells[f"operand{position}_{name}"] = totals[column + position]
    return cells


def _absolute_gradient(totals: Array) -> float:
    """Return the sum of the adjoints' sizes, or the size of their sum where a file has only that."""
    if np.isnan(totals[sweep.SUM_ABS_GRAD]):
        return float(abs(totals[sweep.SUM_GRAD]))
    return float(totals[sweep.SUM_ABS_GRAD])


def attach(profile: Profile, function: Function, needs_every_record: bool) -> Profile:
    """Return the profile tied to a canonical body, or raise a `LabError` if it cannot have come from that body.

    A slot without a record counts as never run. With `needs_every_record`, a missing record is an error if its slot
    lies in a subgraph. A profile without a hash is accepted with a warning.
    """
    if profile._function is function:
        return profile
    _check_fit(profile, function)
    if "CanonicalHash" not in dict(profile.header):
        warn(f"{_origin(profile)} has no CanonicalHash, so it may be of other code.", stacklevel=3)
    if needs_every_record:
        _check_coverage(profile, function)
    records = {}
    visits = {}
    for slot, instr in enumerate(slots(function)):
        (never_run,) = sweep.empty_totals([len(instr.args)])
        records[slot] = profile._records.get(slot, never_run)
        visits[function.home[instr.value]] = records[slot][sweep.EXEC]
    # A file does not count calls. If the entry block has no slot, the rarest block that ran stands in for it.
    entry = function.blocks[0].label
    if entry not in visits:
        visits[entry] = min((count for count in visits.values() if count), default=1)
    calls = int(visits[entry]) or 1
    return replace(profile, _records=records, calls=calls, _function=function, _slotless={}, _visits=visits)


def _origin(profile: Profile) -> str:
    """Name the profile as the subject of a message."""
    return str(profile._file or f"The profile of {profile.name}")


def _check_fit(profile: Profile, function: Function) -> None:
    """Raise a `LabError` if the profile's hash, or the arity of one of its slots, is not the function's."""
    instrs = slots(function)
    expected = canonical_hash(function)
    given = dict(profile.header).get("CanonicalHash")
    if given not in (None, expected):
        raise LabError(
            f"{_origin(profile)} has CanonicalHash {given}, but {function.name}, "
            f"with its {len(instrs)} operations, has {expected}. {_MISMATCH_ADVICE}"
        )
    for slot, totals in profile._records.items():
        if slot >= len(instrs) or totals[sweep.ARITY] != len(instrs[slot].args):
            raise LabError(
                f"{_origin(profile)} has a slot {slot} that does not fit {function.name}. {_MISMATCH_ADVICE}"
            )


def _check_coverage(profile: Profile, function: Function) -> None:
    """Raise a `LabError` if an operation of a subgraph has no record."""
    needed = {value for subgraph in subgraphs(function) for value in subgraph.members}
    for slot, instr in enumerate(slots(function)):
        if slot not in profile._records and instr.value in needed:
            at = f" ({instr.location})" if instr.location else ""
            raise LabError(
                f"{_origin(profile)} has no record of slot {slot}{at}: it never ran, or the file is cut short. "
                "Pass loose_coverage=True to count such operations as never run."
            )


def total(profile: Profile, value: Value, column: int) -> float:
    """Return a column of the totals of the operation that gives `value`, or 0 if no operation gives it."""
    if value not in profile._totals:
        return 0.0
    return float(profile._totals[value][column])


def sensitivity(profile: Profile, value: Value) -> float:
    """Return the sum of |adjoint * value| over the executions: how far a relative error here moves the results."""
    return total(profile, value, sweep.SUM_SENS)


def with_sensitivities(profile: Profile, changed: Mapping[Value, float]) -> Profile:
    """Return a copy of the profile in which each value in `changed` has the given sensitivity, if it has a slot."""
    assert profile._function
    records = dict(profile._records)
    for slot, instr in enumerate(slots(profile._function)):
        if instr.value in changed:
            records[slot] = records[slot].copy()
            records[slot][sweep.SUM_SENS] = changed[instr.value]
    return replace(profile, _records=records)


def total_sensitivity(profile: Profile) -> float:
    """Return the sum of all the slots' sensitivities."""
    return float(sum(totals[sweep.SUM_SENS] for totals in profile._records.values()))


def gradient(profile: Profile, value: Value) -> float:
    """Return the size of the signed sum of a value's adjoints, or upstream's floor if they are negligible."""
    return profile._gradients.get(value, 0.0)


def meets_a_floor(profile: Profile, value: Value) -> bool:
    """Say whether the value matters so little that upstream would raise its weight to a floor.

    Upstream's generation G2 has a floor on gradients, and G3 has one on sensitivities.
    """
    totals = profile._totals[value]
    if not totals[sweep.EXEC]:
        return False
    meets_gradient_floor = gradient(profile, value) != abs(totals[sweep.SUM_GRAD])
    return bool(meets_gradient_floor or _meets_sensitivity_floor(profile, totals))


def _meets_sensitivity_floor(profile: Profile, totals: Array) -> bool:
    """Say whether an operation's gradient times its largest result is tiny beside the largest sensitivity."""
    executed = [record for record in profile._records.values() if record[sweep.EXEC]]
    largest = max(record[sweep.SUM_SENS] / record[sweep.EXEC] for record in executed)
    size = max(abs(totals[sweep.MIN]), abs(totals[sweep.MAX]))
    weight = np.fmax(totals[sweep.SUM_ABS_GRAD], abs(totals[sweep.SUM_GRAD]))
    return bool(float(weight) * float(size) < _GRADIENT_FLOOR * largest * totals[sweep.EXEC])


def visits_per_call(profile: Profile, block: int) -> float:
    """Return how often a block runs in an average call."""
    return profile._visits.get(block, 0) / profile.calls


def mean_passes(profile: Profile, function: Function, header: int) -> float:
    """Return how often the header of a loop runs each time that the loop is entered, or 0 if it never was."""
    entries = visits_per_call(profile, cfg.immediate_dominators(function)[header])
    return visits_per_call(profile, header) / entries if entries else 0.0


def observed_range(profile: Profile, value: Value) -> tuple[float, float]:
    """Return the least and the greatest that a value was, as a result or as an operand.

    The range is empty, with its ends the wrong way round, if the value was never observed.
    """
    assert profile._function
    ranges = []
    if value in profile._totals:
        ranges.append(profile._totals[value][[sweep.MIN, sweep.MAX]])
    for user in profile._function.users[value]:
        ranges += _operand_ranges(profile, user, value)
    lowest = min((lo for lo, _ in ranges), default=np.inf)
    highest = max((hi for _, hi in ranges), default=-np.inf)
    return float(lowest), float(highest)


def _operand_ranges(profile: Profile, user: Instr, value: Value) -> list[Array]:
    """List the recorded ranges of those operands of `user` that are `value`."""
    if user.result not in profile._totals:
        return []
    totals = profile._totals[user.value]
    positions = [position for position, arg in enumerate(user.args) if arg == value]
    return [totals[[sweep.OPERAND_MIN + position, sweep.OPERAND_MAX + position]] for position in positions]
