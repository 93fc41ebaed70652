"""Cost models: what one operation costs on a device."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, write_text
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import F64, Type

# By upstream's row name and type name.
Rows: TypeAlias = Mapping[tuple[str, str], float]
_SIMD = "simd_"


@dataclass(frozen=True)
class CostModel:
    """Prices in upstream's CSV format. Only the ratios within one model matter.

    A measured CPU model has a second set of rows, prefixed `simd_`, for kernels that vectorise.
    """

    rows: Rows = field(repr=False)
    origin: str
    header: Mapping[str, str] = field(default_factory=dict)
    # Whether points run side by side, each paying for both arms of a branch.
    side_by_side: bool = False
    # The prices for the kernel at hand, once it calls no library function.
    without_calls: "CostModel | None" = field(default=None, repr=False)

    def for_kernel(self, function: Function) -> "CostModel":
        """Points can run side by side unless the kernel has loops or memory."""
        if cfg.loops(function) or any(param.rank for param in function.params):
            return self
        simd = {
            (row.removeprefix(_SIMD), t): cost
            for (row, t), cost in self.rows.items()
            if row.startswith(_SIMD)
        }
        return replace(self, without_calls=replace(self, rows={**self.rows, **simd}, side_by_side=True))

    def given(self, ops: Iterable[str]) -> "CostModel":
        """The prices that hold for code made of `ops`: one call to libm keeps a whole loop scalar."""
        calls = any(op in OPERATORS and OPERATORS[op].is_libm_call for op in ops)
        return self if calls else self.without_calls or self

    def price(self, op: str, type_: Type, source: Type | None = None) -> float:
        """`type_` is the type that the operation works in; `source` is what a cast converts from."""
        if op == "cast" and source and source.is_float and type_.is_float:
            return self._row(f"{'fpext' if type_ is F64 else 'fptrunc'}_{source}_to_{type_}", source)
        if op in COMPARISONS and type_.is_float:
            return self._row("fcmp", type_)
        if op not in OPERATORS:
            return self.rows.get((op, type_), 0.0)
        row = OPERATORS[op]
        # Upstream's files have no rows for the operators that it does not optimize.
        known = row.optimizable or (row.cost_row, type_) in self.rows
        return self._row(row.cost_row if known else row.priced_like, type_)

    def paid(self, op: str, type_: Type, share: float, source: Type | None = None) -> float:
        """The price per point of an operation that only `share` of the points need."""
        skipped = not self.side_by_side or (op in OPERATORS and OPERATORS[op].is_libm_call)
        return self.price(op, type_, source) * (share if skipped else 1.0)

    def _row(self, name: str, type_: Type) -> float:
        if (name, type_) not in self.rows:
            raise LabError(f"The cost model {self.origin} has no row {name},{type_}. Add one.")
        return self.rows[name, type_]

    def save(self, path: str | PathLike[str], dialect: str = "G2", *, native_arch: str | None = None) -> None:
        """Write it as Poseidon's generation "G1", "G2" or "G3" reads it, for the processor `native_arch`."""
        from poseidon_lab.upstream.cost_files import cost_model_text

        write_text(Path(path), cost_model_text(self, dialect, native_arch))

    def to_csv(self) -> str:
        lines = [f"# {key}={value}" for key, value in self.header.items()]
        return "\n".join([*lines, *(f"{op},{t},{cost!r}" for (op, t), cost in self.rows.items()), ""])


def read_cost_model(path: str | PathLike[str]) -> CostModel:
    """Read a CSV of prices in Poseidon's format."""
    path = Path(path)
    rows, header = {}, {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip().strip(",")
        if line.startswith(("#", '"#')):
            key, equals, value = line.strip('"# ').partition("=")
            if equals:
                header[key] = value
        elif line:
            try:
                op, type_, text = (cell.strip(' \t"') for cell in line.split(","))
                rows[op, type_] = float(text)
                if not 0 <= rows[op, type_] < math.inf:
                    raise ValueError
            except ValueError:
                raise LabError(
                    f"{path}, line {number}: expected op,type,cost with cost >= 0, but found {line!r}."
                ) from None
    if not rows:
        raise LabError(f"{path} holds no op,type,cost rows.")
    return CostModel(rows, path.name, header)
