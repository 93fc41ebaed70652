"""Prices single operations by timing code from the lab's own compilers.

An operation is timed in two kernels that differ only in how many copies of it they hold. The difference of
their times, divided by the difference of the copies, leaves out the call, the loop and the memory accesses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, PRIMITIVES
from poseidon_lab.ir.types import F32, F64, FORMATS, Type
from poseidon_lab.targets import microkernels
from poseidon_lab.targets.costs import Rows, is_libm_call
from poseidon_lab.targets.points import Points, Program, arguments_for

# A sum of two binary64 arrays reads 16 bytes for each point, and writes 8.
STREAMED_BYTES_PER_POINT = 24
# The best of this many runs is taken. More runs are likelier to include an undisturbed one, and take longer.
_REPEATS = 15
# No operation is priced below this share of an addition, however well the processor hides it.
LEAST_SHARE_OF_ADD = 0.25
# The long kernel has this many times the copies of the short one. Calls are slow, so fewer of them will do.
_MORE_CALLS = 3
_MORE_COPIES = 4
# These operations give their price to several rows of a cost model.
_SHARED_ROWS = {
    "add": ("fadd", "fsub"),
    "lt": ("fcmp", "select"),
    "load": ("load", "store"),
    "fma": ("fma", "fmuladd"),
}


@dataclass(frozen=True)
class Mode:
    """How a GPU's code is compiled, and the sizes at which to time it. `cpu.calibration` has a CPU's."""

    compile: Callable[[Function], Program]
    # There are enough points to hide the cost of the call, and few enough to stay in the device's cache.
    points: int
    # The short kernel has `calls` copies of a library call, or `copies` of another operation. Even the short
    # kernel's arithmetic must take longer than its loads.
    calls: int
    copies: int
    # No addition takes fewer nanoseconds than this.
    quickest_add: float


@dataclass(frozen=True)
class Microbenchmark:
    """An operation to be priced in one format."""

    op: str
    type: Type
    # A cast converts to this format, and back from it.
    narrow: Type = F32


def common_microbenchmarks() -> list[Microbenchmark]:
    """List what every device prices. A format's addition comes first, since its other prices depend on it."""
    ops = dict.fromkeys(["add", "lt", "load", *EXPONENT_OPS, *OPERATORS])
    # A subtraction gets the price of an addition.
    del ops["sub"]
    benchmarks = [Microbenchmark(op, type_) for type_ in FORMATS for op in ops]
    return [*benchmarks, Microbenchmark("cast", F64)]


def measure_rows(benchmark: Microbenchmark, mode: Mode, earlier: Rows) -> Rows:
    """Time an operation, and return the rows that take its price. `earlier` are the rows measured so far."""
    add_price = earlier.get(("fadd", benchmark.type), 0.0)
    least_price = LEAST_SHARE_OF_ADD * (add_price or mode.quickest_add)
    # A GPU's loads and stores go on beside its arithmetic, so that only the stream row charges for them.
    measured = 0.0 if benchmark.op == "load" else _time_operation(benchmark, mode, add_price)
    price = max(measured, least_price)
    return dict.fromkeys(row_keys(benchmark), price)


def row_keys(benchmark: Microbenchmark) -> list[tuple[str, str]]:
    """Return the name and the type of each row of a cost model that takes this benchmark's price."""
    op = benchmark.op
    if op == "cast":
        wide = benchmark.type
        narrow = benchmark.narrow
        return [(f"fptrunc_{wide}_to_{narrow}", wide), (f"fpext_{narrow}_to_{wide}", narrow)]
    if op in _SHARED_ROWS:
        return [(name, benchmark.type) for name in _SHARED_ROWS[op]]
    name = op if op in PRIMITIVES else OPERATORS[op].cost_row
    return [(name, benchmark.type)]


def _time_operation(benchmark: Microbenchmark, mode: Mode, add_price: float) -> float:
    """Return the nanoseconds that one more copy of the operation adds to a point."""
    op = benchmark.op
    if is_libm_call(op):
        few = mode.calls
        many = _MORE_CALLS * few
    else:
        few = mode.copies
        many = _MORE_COPIES * few
    kernels = [microkernels.repeated(op, benchmark.type, copies, benchmark.narrow) for copies in (few, many)]
    short, long = best_nanoseconds([mode.compile(kernel) for kernel in kernels], mode.points)
    return price_of_a_copy(op, (long - short) / (many - few), add_price)


def price_of_a_copy(op: str, nanoseconds: float, add_price: float) -> float:
    """Return an operation's price, given the time that each further copy of it adds to a microkernel."""
    price = nanoseconds - microkernels.sums_per_copy(op) * add_price
    # A copy of either of these is two instructions: a conversion each way, or a test and a select.
    return price / 2 if op in ("cast", "lt") else price


def best_nanoseconds(programs: Sequence[Program], count: int) -> list[float]:
    """Return each microkernel's best time per point, on `count` points.

    The programs take turns, so that a spell of load on the machine slows all of them alike.
    """
    first = programs[0]
    (type_,) = first.function.results
    operands = Points(count, microkernels.operands(type_, count))
    points = Points(count, arguments_for(first, operands))
    results = [first.xp.empty(count, type_.dtype)]
    rounds = [[program.seconds(points, results) for program in programs] for _ in range(_REPEATS)]
    return [min(times) * 1e9 / count for times in zip(*rounds)]
