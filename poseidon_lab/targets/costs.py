"""Cost models: what one operation costs on a device."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, user_path, write_text
from poseidon_lab.ir import emulation
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import EMULATED, F32, F64, HALVES, Type
from poseidon_lab.targets.cpu.simd import has_elementwise_shape

# By upstream's row name and type name.
Rows: TypeAlias = Mapping[tuple[str, str], float]
SIMD_PREFIX = "simd_"
STREAM = ("stream", "byte")
# The name that the lab uses for each row that G4 renamed.
RENAMED_ROWS = {"inkernel_rel": "wmma_inkernel_rel"}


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

    @property
    def is_gpu(self) -> bool:
        return self.header.get("native_arch", "").startswith("sm_")

    @property
    def is_calibrated(self) -> bool:
        """Whether the lab timed these prices. No two calibrations give quite the same."""
        return "vector_bits" in self.header or (self.is_gpu and STREAM in self.rows)

    def for_search(self) -> "CostModel":
        """Fixed prices in place of a CPU's timed ones, so that a new calibration changes no ordinal."""
        if self.is_gpu or not self.is_calibrated:
            return self
        fixed = _search_prices()
        return fixed._with_simd_prices() if self.without_calls else fixed

    def for_kernel(self, function: Function) -> "CostModel":
        """On a CPU, points can run side by side unless the kernel walks through arrays."""
        if self.is_gpu or not has_elementwise_shape(function):
            return self
        return self._with_simd_prices()

    def _with_simd_prices(self) -> "CostModel":
        simd = {
            (row.removeprefix(SIMD_PREFIX), t): cost
            for (row, t), cost in self.rows.items()
            if row.startswith(SIMD_PREFIX)
        }
        return replace(self, without_calls=replace(self, rows={**self.rows, **simd}, side_by_side=True))

    def given(self, ops: Iterable[str]) -> "CostModel":
        """The prices that hold for code made of `ops`: one call to libm keeps a whole loop scalar."""
        calls = any(op in OPERATORS and OPERATORS[op].is_libm_call for op in ops)
        return self if calls else self.without_calls or self

    def price(self, op: str, type_: Type, source: Type | None = None) -> float:
        """`type_` is the type that the operation works in; `source` is what a cast converts from."""
        source, name = source or type_, OPERATORS[op].cost_row if op in OPERATORS else op
        if op == "cast" and source.is_float and type_.is_float:
            name = f"{'fpext' if type_.format.bits > source.format.bits else 'fptrunc'}_{source}_to_{type_}"
        if {type_, source} & EMULATED.keys() and (op in OPERATORS or op == "cast"):
            own = self.rows.get((name, source if op == "cast" else type_))
            return self._emulation(op, type_, source if op == "cast" else type_) if own is None else own
        if name.startswith(("fpext", "fptrunc")):
            return self._row(name, source)
        if op in PRIMITIVES and (op, type_) not in self.rows:
            # A GPU's estimates all run on one unit. An exponent is moved by integer operations.
            return (
                self.rows.get(("rsqrt", F32), self._row("sqrt", F32))
                if PRIMITIVES[op].ptx
                else 2 * self._row("fadd", F32)
            )
        if op in COMPARISONS and type_.is_float:
            return self._row("fcmp", type_)
        if op not in OPERATORS:
            return self.rows.get((op, type_), 0.0)
        row = OPERATORS[op]
        # Upstream's files have no rows for the operators that it does not optimize.
        known = row.optimizable or (row.cost_row, type_) in self.rows
        return self._row(row.cost_row if known else row.priced_like, type_)

    def _emulation(self, op: str, type_: Type, source: Type) -> float:
        if self.is_gpu and {type_, source} & set(HALVES) and {type_, source} <= {*HALVES, F32, F64}:
            # One instruction, which a model without 16-bit rows prices like its binary32 counterpart.
            if F64 in (type_, source):
                return self.price("cast", F32, F64)
            return self.price("add" if op == "cast" else op, F32)
        nodes = emulation.steps(op, type_, source, OPERATORS[op].arity if op in OPERATORS else 1)
        return sum(self.price(node.op, node.type, node.args[0].type) for node in nodes if node.type)

    def traffic(self, size: float) -> float:
        """The least that streaming so many bytes costs. 0 if the model does not say."""
        return size * self.rows.get(STREAM, 0.0)

    def paid(self, op: str, type_: Type, share: float, source: Type | None = None) -> float:
        """The price per point of an operation that only `share` of the points need."""
        skipped = not self.side_by_side or (op in OPERATORS and OPERATORS[op].is_libm_call)
        return self.price(op, type_, source) * (share if skipped else 1.0)

    def _row(self, name: str, type_: Type) -> float:
        if (name, type_) not in self.rows:
            raise LabError(f"The cost model {self.origin} has no row {name},{type_}. Add one.")
        return self.rows[name, type_]

    def save(self, path: str | PathLike[str], dialect: str = "G2", *, native_arch: str | None = None) -> None:
        """Write it as Poseidon's generation "G1" to "G4" reads it, for the processor `native_arch`."""
        from poseidon_lab.upstream.cost_files import cost_model_text
        from poseidon_lab.upstream.dialects import dialect_named

        write_text(user_path(path), cost_model_text(self, dialect_named(dialect), native_arch))

    def to_csv(self) -> str:
        lines = [f"# {key}={value}" for key, value in self.header.items()]
        return "\n".join([*lines, *(f"{op},{t},{cost!r}" for (op, t), cost in self.rows.items()), ""])


@functools.cache
def _search_prices() -> CostModel:
    return read_cost_model(Path(__file__).with_name("search_prices.csv"))


def read_cost_model(path: str | PathLike[str]) -> CostModel:
    """Read a CSV of prices in Poseidon's format."""
    path = user_path(path)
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
                op = RENAMED_ROWS.get(op, op)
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
