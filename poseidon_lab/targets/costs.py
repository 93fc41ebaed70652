"""Cost models: what one operation costs on a device."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, user_path
from poseidon_lab.ir import emulation
from poseidon_lab.ir.full_range.table import has_routine, usual_steps
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.types import EMULATED, F32, F64, FORMATS, HALVES, Type
from poseidon_lab.targets.simd import has_elementwise_shape

# Prices are keyed by upstream's names for a row and for a type.
Rows: TypeAlias = Mapping[tuple[str, str], float]
# In a measured CPU model, the rows for vectorised code have names that start with this.
SIMD_PREFIX = "simd_"
# This row is the price of moving one byte to or from memory in a long run.
STREAM = ("stream", "byte")
# The rows whose names start with this have the time from an operation's operands to its result.
LATENCY_PREFIX = "latency_"
# These have the price of a library call on operands of both signs and many sizes. The usual rows are for 0.1 to 0.9.
WIDE_PREFIX = "wide_"
# A cost model that does not give the width of its vectors is taken to have that of AVX2.
_DEFAULT_VECTOR_BITS = 256
# This gives the lab's name for each row that Poseidon's generation G4 renamed.
RENAMED_ROWS = {"inkernel_rel": "wmma_inkernel_rel"}


@dataclass(frozen=True)
class CostModel:
    """Prices in upstream's CSV format. Only the ratios within one model matter.

    A measured CPU model has a second set of rows, prefixed `simd_`, for kernels that vectorise.
    """

    rows: Rows = field(repr=False)
    origin: str
    header: Mapping[str, str] = field(default_factory=dict)
    # If points run side by side, each of them pays for both arms of a branch.
    side_by_side: bool = False
    # This model has the SIMD prices, which apply to code that calls no libm function. `for_kernel` sets it.
    without_calls: "CostModel | None" = field(default=None, repr=False)

    @property
    def is_gpu(self) -> bool:
        return self.header.get("native_arch", "").startswith("sm_")

    @property
    def is_calibrated(self) -> bool:
        """Tell whether the lab timed these prices, in which case another calibration would change them a little."""
        # Only the lab's calibrations write this header entry for a CPU, and this row for a GPU.
        return "vector_bits" in self.header or (self.is_gpu and STREAM in self.rows)

    @property
    def has_latencies(self) -> bool:
        """Tell whether it describes a CPU well enough for `solve.cpu_time`. Any other model's prices are added up."""
        return (LATENCY_PREFIX + "fma", F64) in self.rows

    @property
    def has_simd_prices(self) -> bool:
        return (SIMD_PREFIX + "fadd", F64) in self.rows

    @property
    def vector_bits(self) -> int:
        return int(self.header.get("vector_bits", _DEFAULT_VECTOR_BITS))

    def latency(self, op: str) -> float:
        """Return the time until the result of "add", "mul" or "fma" is ready, in any format and at any width."""
        return self._row(LATENCY_PREFIX + OPERATORS[op].cost_row, F64)

    def call_price(self, op: str, type_: Type, wideness: float) -> float:
        """Return the price of a library call, between that for narrow operands at 0 and for wide ones at 1."""
        narrow = self.price(op, type_)
        wide = self.rows.get((WIDE_PREFIX + OPERATORS[op].cost_row, type_), narrow)
        return narrow + wideness * (wide - narrow)

    def for_search(self) -> "CostModel":
        """Return the prices that guide the search for candidates.

        A calibrated CPU model is replaced by fixed prices, so that a new calibration does not renumber the
        candidates. The fixed model has `without_calls` if this one does. Any other model is returned as it is.
        """
        if self.is_gpu or not self.is_calibrated:
            return self
        fixed = _search_prices()
        return fixed._with_simd_prices() if self.without_calls else fixed

    def for_kernel(self, function: Function) -> "CostModel":
        """Return this model with `without_calls` set if the kernel's shape suits a CPU's SIMD, or else unchanged."""
        if self.is_gpu or not has_elementwise_shape(function):
            return self
        return self._with_simd_prices()

    def _with_simd_prices(self) -> "CostModel":
        """Return this model with `without_calls` set."""
        return replace(self, without_calls=self.in_vectors)

    @functools.cached_property
    def in_vectors(self) -> "CostModel":
        """A copy of this model in which SIMD prices replace scalar ones."""
        rows = dict(self.rows)
        for (name, type_), price in self.rows.items():
            if name.startswith(SIMD_PREFIX):
                rows[name.removeprefix(SIMD_PREFIX), type_] = price
        return replace(self, rows=rows, side_by_side=True, without_calls=None)

    def given(self, ops: Iterable[str]) -> "CostModel":
        """Return the prices that hold for code made of `ops`. One call to libm keeps a whole loop scalar."""
        if self.without_calls is None or any(map(is_libm_call, ops)):
            return self
        return self.without_calls

    def price(self, op: str, type_: Type, source: Type | None = None) -> float:
        """Return the price of an operation that works in `type_`. `source` is what a cast converts from.

        Operations that are not about floats, such as those on integers, are free unless they have a row.
        """
        if self.side_by_side and has_routine(op) and type_ in FORMATS:
            return self._routine_price(op, type_)
        if op in OPERATORS:
            return self.library_price(op, type_)
        if op == "cast":
            return self._cast_price(source or type_, type_)
        if op in PRIMITIVES:
            return self._primitive_price(op, type_)
        if op in COMPARISONS and type_.is_float:
            return self._row("fcmp", type_)
        return self.rows.get((op, type_), 0.0)

    def _routine_price(self, op: str, type_: Type) -> float:
        """Return the price of the usual case of a full-range routine, which is how vector code computes a call."""
        return sum(count * self.price(step, type_) for step, count in usual_steps(op, type_).items())

    def library_price(self, op: str, type_: Type) -> float:
        """Return the price in the operator's row. Without a row, price its emulation, or else a similar operator."""
        operator = OPERATORS[op]
        if (operator.cost_row, type_) in self.rows:
            return self.rows[operator.cost_row, type_]
        if type_ in EMULATED:
            return self._emulation_price(op, type_, type_)
        # Upstream's files have no rows for the operators that it does not optimize.
        return self._row(operator.cost_row if operator.optimizable else operator.priced_like, type_)

    def _cast_price(self, source: Type, result: Type) -> float:
        """Return the price of a conversion. One to or from an integer is free, unless it has a row or is emulated."""
        between_floats = source.is_float and result.is_float
        name = _conversion_row(source, result) if between_floats else "cast"
        if source in EMULATED or result in EMULATED:
            if (name, source) in self.rows:
                return self.rows[name, source]
            return self._emulation_price("cast", result, source)
        if between_floats:
            return self._row(name, source)
        return self.rows.get((name, result), 0.0)

    def _primitive_price(self, op: str, type_: Type) -> float:
        """Return the price in the primitive's row, or an estimate from other rows if it has none."""
        if (op, type_) in self.rows:
            return self.rows[op, type_]
        if PRIMITIVES[op].ptx:
            # A GPU's hardware estimates all run on one unit.
            return self.rows.get(("rsqrt", F32), self._row("sqrt", F32))
        # The other primitives move an exponent, which takes a few integer operations.
        return 2 * self._row("fadd", F32)

    def _emulation_price(self, op: str, type_: Type, source: Type) -> float:
        """Price an operation on an emulated format that has no row, as the sum of the steps that emulate it.

        A GPU needs no emulation for 16-bit formats. `source` is the operands' type, and `type_` the result's.
        """
        types = {type_, source}
        emulates_only_halves = not types.isdisjoint(HALVES) and types <= {*HALVES, F32, F64}
        if self.is_gpu and emulates_only_halves:
            # A GPU has one instruction for it, which is priced like its binary32 counterpart.
            if F64 in types:
                return self.price("cast", F32, source=F64)
            return self.price("add" if op == "cast" else op, F32)
        arity = OPERATORS[op].arity if op in OPERATORS else 1
        steps = emulation.steps(op, type_, source, arity)
        return sum(self.price(step.op, step.type, step.args[0].type) for step in steps if step.type)

    def traffic(self, size: float) -> float:
        """Return the least that streaming `size` bytes costs, or 0 if the model does not say."""
        return size * self.rows.get(STREAM, 0.0)

    def paid(self, op: str, type_: Type, share: float, source: Type | None = None) -> float:
        """Return the mean price per point of an operation that only `share` of the points need.

        Points that run side by side all pay for it.
        """
        return self.price(op, type_, source) * (1.0 if self.side_by_side else share)

    def _row(self, name: str, type_: Type) -> float:
        """Return the price in a row, or raise a LabError if the model lacks the row."""
        if (name, type_) not in self.rows:
            raise LabError(f"The cost model {self.origin} has no row {name},{type_}. Add one.")
        return self.rows[name, type_]

    def to_csv(self) -> str:
        """Return the text that `read_cost_model` reads."""
        lines = [f"# {key}={value}" for key, value in self.header.items()]
        lines += [f"{name},{type_},{price!r}" for (name, type_), price in self.rows.items()]
        return "".join(line + "\n" for line in lines)


def is_libm_call(op: str) -> bool:
    return op in OPERATORS and OPERATORS[op].is_libm_call


def _conversion_row(source: Type, result: Type) -> str:
    """Name the row for a conversion between two formats, such as "fpext_float_to_double"."""
    instruction = "fpext" if result.format.bits > source.format.bits else "fptrunc"
    return f"{instruction}_{source}_to_{result}"


@functools.cache
def _search_prices() -> CostModel:
    return read_cost_model(Path(__file__).with_name("search_prices.csv"))


def read_cost_model(path: str | PathLike[str]) -> CostModel:
    """Read a CSV of prices in Poseidon's format, or raise a LabError. Comments `# key=value` form the header."""
    path = user_path(path)
    rows = {}
    header = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        # A spreadsheet pads short lines with commas, and quotes a comment that has one.
        line = line.strip().strip(",")
        if line.startswith(("#", '"#')):
            key, equals, value = line.strip('"# ').partition("=")
            if equals:
                header[key] = value
        elif line:
            try:
                row, price = _parse_row(line)
            except ValueError:
                raise LabError(
                    f"{path}, line {number}: expected op,type,cost with cost >= 0, but found {line!r}."
                ) from None
            rows[row] = price
    if not rows:
        raise LabError(f"{path} holds no op,type,cost rows.")
    return CostModel(rows, path.name, header)


def _parse_row(line: str) -> tuple[tuple[str, str], float]:
    """Return the key and the price on a line "op,type,cost", or raise a ValueError."""
    name, type_, text = (cell.strip(' \t"') for cell in line.split(","))
    price = float(text)
    if not 0 <= price < math.inf:
        raise ValueError(price)
    return (RENAMED_ROWS.get(name, name), type_), price
