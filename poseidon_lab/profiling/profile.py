"""A profile: upstream's fields for each slot."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.files import user_path
from poseidon_lab.ir.canonical import canonical_hash, slots
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep

if TYPE_CHECKING:
    import pandas as pd

_FIELDS = {
    "min": sweep.MIN,
    "max": sweep.MAX,
    "sum_value": sweep.SUM_VALUE,
    "sum_sens": sweep.SUM_SENS,
    "sum_grad": sweep.SUM_GRAD,
    "sum_abs_grad": sweep.SUM_ABS_GRAD,
}
_OPERAND_FIELDS = {"min": sweep.OPERAND_MIN, "max": sweep.OPERAND_MAX, "min_mag": sweep.OPERAND_LEAST}
# No slot's gradient counts for less than this share of the largest.
_GRADIENT_FLOOR = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Ranges, counts and adjoints of each operation, over `calls` calls of a kernel."""

    # The function's symbol.
    name: str
    # The lines above the records in upstream's file, as pairs. A key may come more than once.
    header: tuple[tuple[str, str], ...]
    # By slot, in the columns of `sweep`. What a file does not say is NaN.
    _records: Mapping[int, Array]
    calls: int = 1
    # These are known once the profile is tied to a kernel.
    _function: Function | None = None
    _slotless: Mapping[Value, Array] = field(default_factory=dict)
    _visits: Mapping[int, float] = field(default_factory=dict)
    _file: Path | None = None

    def to_frame(self) -> "pd.DataFrame":
        """A row per slot, with upstream's fields."""
        import pandas as pd

        rows, instrs = {}, slots(self._function) if self._function else []
        for slot, totals in sorted(self._records.items()):
            row: dict[str, Any] = {"op": "", "type": "", "name": "", "line": None}
            if self._function:
                instr = instrs[slot]
                row |= {
                    "op": instr.op,
                    "type": instr.value.type.format.name,
                    "line": instr.location and instr.location.line,
                }
                row["name"] = self._function.names.get(instr.value.id, "")
            row |= {"executions": int(totals[sweep.EXEC])} | {
                name: totals[column] for name, column in _FIELDS.items()
            }
            for position in range(int(totals[sweep.ARITY])):
                row |= {
                    f"operand{position}_{f}": totals[column + position]
                    for f, column in _OPERAND_FIELDS.items()
                }
            rows[slot] = row
        columns = None if rows else ["op", "type", "name", "line", "executions", *_FIELDS]
        frame = pd.DataFrame(list(rows.values()), list(rows), columns).rename_axis("slot")
        ranges = [column for column in frame if str(column).endswith(("min", "max", "min_mag"))]
        frame.loc[frame["executions"] == 0, ranges] = float("nan")
        return frame

    def plot(self, show: str = "sensitivity") -> Any:
        """A plotly figure of each slot's "sensitivity", or of its results' "range"."""
        from poseidon_lab.plots.figures import profile_plot

        return profile_plot(self.to_frame(), show)

    def save(self, folder: str | PathLike[str], dialect: str = "G2") -> Path:
        """Write it into `folder` as Poseidon's generation "G1" to "G4" reads it. Returns the file."""
        from poseidon_lab.upstream.dialects import dialect_named
        from poseidon_lab.upstream.profiles import write_profile

        return write_profile(self, user_path(folder), dialect_named(dialect))

    @cached_property
    def _row(self) -> dict[Value, Array]:
        assert self._function
        return {
            **self._slotless,
            **{i.value: self._records[slot] for slot, i in enumerate(slots(self._function))},
        }

    @cached_property
    def _floored(self) -> dict[Value, float]:
        def weight(totals: Array) -> float:
            return float(
                abs(totals[sweep.SUM_GRAD])
                if np.isnan(totals[sweep.SUM_ABS_GRAD])
                else totals[sweep.SUM_ABS_GRAD]
            )

        largest = max(
            (weight(t) / t[sweep.EXEC] for t in self._records.values() if t[sweep.EXEC]), default=0.0
        )
        floors = {
            v: _GRADIENT_FLOOR * largest * t[sweep.EXEC] if np.isfinite(largest) else 0.0
            for v, t in self._row.items()
        }
        return {
            v: float(floors[v] if weight(t) < floors[v] else abs(t[sweep.SUM_GRAD]))
            for v, t in self._row.items()
        }

    def __repr__(self) -> str:
        return f"<Profile of {self.name}: {len(self._records)} slots>"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=40, max_cols=14)


def attach(profile: Profile, function: Function, needs_every_record: bool) -> Profile:
    """Tie a profile to the canonical body that it must have come from."""
    if profile._function is function:
        return profile
    instrs, own, given = slots(function), canonical_hash(function), dict(profile.header).get("CanonicalHash")
    where = profile._file or f"The profile of {profile.name}"
    advice = (
        "So the profile was recorded from other code, or with other compiler flags or another clang, and its "
        "slots would name the wrong operations. Load the kernel with that build's flags=, or profile again."
    )
    if given not in (None, own):
        raise LabError(
            f"{where} has CanonicalHash {given}, but {function.name}, "
            f"with its {len(instrs)} operations, has {own}. {advice}"
        )
    for slot, totals in profile._records.items():
        if slot >= len(instrs) or totals[sweep.ARITY] != len(instrs[slot].args):
            raise LabError(f"{where} has a slot {slot} that does not fit {function.name}. {advice}")
    if given is None:
        warn(f"{where} has no CanonicalHash, so it may be of other code.", stacklevel=3)
    needed = {value for subgraph in subgraphs(function) for value in subgraph.members}
    missing = [
        slot for slot, instr in enumerate(instrs) if slot not in profile._records and instr.value in needed
    ]
    if missing and needs_every_record:
        at = f" ({instrs[missing[0]].location})" if instrs[missing[0]].location else ""
        raise LabError(
            f"{where} has no record of slot {missing[0]}{at}: it never ran, or the file is cut short. "
            "Pass loose_coverage=True to count such operations as never run."
        )
    records = {
        slot: profile._records.get(slot, sweep.empty_totals([len(i.args)])[0])
        for slot, i in enumerate(instrs)
    }
    visits = {function.home[instr.value]: records[slot][sweep.EXEC] for slot, instr in enumerate(instrs)}
    calls = (
        int(visits.setdefault(function.blocks[0].label, min(filter(None, visits.values()), default=1))) or 1
    )
    return replace(profile, _records=records, calls=calls, _function=function, _slotless={}, _visits=visits)


def total(profile: Profile, value: Value, column: int) -> float:
    """One of an operation's sums; 0 for an operation that the profile does not have."""
    return float(profile._row[value][column]) if value in profile._row else 0.0


def sensitivity(profile: Profile, value: Value) -> float:
    return total(profile, value, sweep.SUM_SENS)


def with_sensitivities(profile: Profile, changed: Mapping[Value, float]) -> Profile:
    assert profile._function
    records = dict(profile._records)
    for slot, instr in enumerate(slots(profile._function)):
        if instr.value in changed:
            records[slot] = records[slot].copy()
            records[slot][sweep.SUM_SENS] = changed[instr.value]
    return replace(profile, _records=records)


def total_sensitivity(profile: Profile) -> float:
    return float(sum(totals[sweep.SUM_SENS] for totals in profile._records.values()))


def gradient(profile: Profile, value: Value) -> float:
    """The size of the signed sum of adjoints, after upstream's floor."""
    return profile._floored.get(value, 0.0)


def meets_a_floor(profile: Profile, value: Value) -> bool:
    """Whether G2's floor on gradients raises this value's weight, or the floor on sensitivities of G3 would."""
    totals = profile._row[value]
    if not totals[sweep.EXEC]:
        return False
    if gradient(profile, value) != abs(totals[sweep.SUM_GRAD]):
        return True
    largest = max(
        own[sweep.SUM_SENS] / own[sweep.EXEC] for own in profile._records.values() if own[sweep.EXEC]
    )
    size = max(abs(totals[sweep.MIN]), abs(totals[sweep.MAX]))
    weight = np.fmax(totals[sweep.SUM_ABS_GRAD], abs(totals[sweep.SUM_GRAD]))
    return bool(float(weight) * float(size) < _GRADIENT_FLOOR * largest * totals[sweep.EXEC])


def visits_per_call(profile: Profile, block: int) -> float:
    return profile._visits.get(block, 0) / profile.calls


def observed_range(profile: Profile, value: Value) -> tuple[float, float]:
    """The union of its own results and of the operands that it was. Empty if it was never seen."""
    assert profile._function
    rows = profile._row
    ends = [rows[value][[sweep.MIN, sweep.MAX]]] if value in rows else []
    ends += [
        rows[user.value][[sweep.OPERAND_MIN + j, sweep.OPERAND_MAX + j]]
        for user in profile._function.users[value]
        if user.result in rows
        for j, arg in enumerate(user.args)
        if arg == value
    ]
    return float(min((lo for lo, _ in ends), default=np.inf)), float(
        max((hi for _, hi in ends), default=-np.inf)
    )
