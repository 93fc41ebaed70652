"""A profile: upstream's fields for each slot."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.instrument import operations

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


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Ranges, counts and adjoints of each operation, over `calls` calls of the kernel."""

    _function: Function
    calls: int
    _totals: Array
    _visits: Mapping[int, int]

    def to_frame(self) -> "pd.DataFrame":
        """A row per slot, with upstream's fields."""
        import pandas as pd

        rows = []
        for instr in slots(self._function):
            totals = self._row[instr.value]
            row: dict[str, Any] = {
                "op": instr.op,
                "type": instr.value.type.format.name,
                "name": self._function.names.get(instr.value.id, ""),
                "line": instr.location.line if instr.location else None,
                "executions": int(totals[sweep.EXEC]),
            }
            row |= {field: totals[column] for field, column in _FIELDS.items()}
            for position in range(len(instr.args)):
                row |= {
                    f"operand{position}_{f}": totals[column + position]
                    for f, column in _OPERAND_FIELDS.items()
                }
            rows.append(row)
        columns = None if rows else ["op", "type", "name", "line", "executions", *_FIELDS]
        frame = pd.DataFrame(rows, columns=columns).rename_axis("slot")
        ranges = [column for column in frame if str(column).endswith(("min", "max", "min_mag"))]
        frame.loc[frame["executions"] == 0, ranges] = float("nan")
        return frame

    def plot(self) -> Any:
        """A plotly figure of each slot's sensitivity."""
        from poseidon_lab.views.plots import profile_plot

        return profile_plot(self.to_frame())

    @cached_property
    def _row(self) -> dict[Value, Array]:
        return {instr.value: totals for instr, totals in zip(operations(self._function), self._totals)}

    def __repr__(self) -> str:
        return f"<Profile of {self._function.name}: {len(slots(self._function))} slots, {self.calls:,} calls>"

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=40, max_cols=14)


def sensitivity(profile: Profile, value: Value) -> float:
    return float(profile._row[value][sweep.SUM_SENS])


def has_gradient(profile: Profile, value: Value) -> bool:
    """Whether upstream's signed gradient is other than zero after its floor (1e-6 of the largest)."""
    executed = profile._totals[profile._totals[:, sweep.EXEC] > 0]
    return bool(profile._row[value][sweep.EXEC] and executed[:, sweep.SUM_GRAD].any())


def visits_per_call(profile: Profile, block: int) -> float:
    return profile._visits[block] / profile.calls


def observed_range(profile: Profile, value: Value) -> tuple[float, float]:
    """The union of the ranges in which operations saw `value` as an operand."""
    ends = [
        (profile._row[user.value][sweep.OPERAND_MIN + j], profile._row[user.value][sweep.OPERAND_MAX + j])
        for user in profile._function.users[value]
        if user.result in profile._row
        for j, arg in enumerate(user.args)
        if arg == value
    ]
    return float(min(lo for lo, _ in ends)), float(max(hi for _, hi in ends))
