"""Measures the cost model of this machine's CPU or GPU, by timing code from the lab's own JIT."""

import functools
import hashlib
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, PRIMITIVES
from poseidon_lab.ir.types import BF16, F16, F32, F64, FORMATS, HALVES, Type
from poseidon_lab.products.calibration import product_rows
from poseidon_lab.progress import progress_bar
from poseidon_lab.targets import microkernels
from poseidon_lab.targets.costs import STREAM, CostModel, read_cost_model
from poseidon_lab.targets.cpu import program as cpu
from poseidon_lab.targets.cuda import runtime as cuda
from poseidon_lab.targets.cuda.first_use import checked_cupy
from poseidon_lab.targets.cuda.program import CudaProgram
from poseidon_lab.targets.points import Points, Program, arguments_for
from poseidon_lab.targets.timing import STREAMED_ELEMENTS

# Threads that measured at once would disturb each other, and each would get a model of its own.
_MEASURING = ProcessLock()
# By upstream's row name and type name.
_Rows: TypeAlias = dict[tuple[str, str], float]
# Part of the cached file's name. Raise it when the method changes.
_METHOD = 4
_REPEATS = 15
# No operation is free, however well the processor hides it.
_LEAST_SHARE_OF_ADD = 0.25
# A sum of two binary64 arrays reads 16 bytes for each point, and writes 8.
_STREAMED_BYTES = 24
# Even half of these overflow the largest GPU cache.
_GPU_STREAMED_POINTS = 2**24


@dataclass(frozen=True)
class _Mode:
    """A way of running code, with the sizes at which to time it."""

    prefix: str
    compile: Callable[..., Program]
    # Enough to hide the cost of the call, and few enough to stay in the device's cache.
    points: int
    # The fewer of two numbers of copies of a call, and of another operation. Even these must outlast the loads.
    calls: int
    copies: int
    # In nanoseconds, a time that no addition beats.
    quickest: float


@dataclass(frozen=True)
class _Job:
    op: str
    type: Type
    # What a cast converts to, and back from.
    narrow: Type = F32


_SCALAR = _Mode("", functools.partial(cpu.CpuProgram, vectorize=False), 8192, 1, 8, 0.004)
_SIMD = replace(_SCALAR, prefix="simd_", compile=cpu.CpuProgram)
# A price is the difference of a short and a long kernel. The JIT would pack only the short one.
_GPU = _Mode("", functools.partial(CudaProgram, packed=False), 2**20, 4, 128, 1e-6)


def host_cost_model(progress: bool = True, target: str = "cpu", again: bool = False) -> CostModel:
    """In nanoseconds per operation: measured once, then read from the cache."""
    with _MEASURING:
        return _read_or_measure(progress, target, again)


def _read_or_measure(progress: bool, target: str, again: bool) -> CostModel:
    path = host_model_path(target)
    with suppress(LabError):
        model = read_cost_model(path)
        needed = {(row.cost_row, type_) for row in OPERATORS.values() for type_ in FORMATS}
        if not again and model.rows.keys() >= needed:
            return model
    if target == "cuda":
        xp = checked_cupy()
        header = {"native_arch": cuda.architecture(xp), "device": cuda.device_name(xp)}
    else:
        header = {"native_arch": cpu.host()[0], "vector_bits": str(cpu.vector_bits())}
    rows = measure(progress, target)
    header["scalar_types"] = ",".join(type_ for type_ in (*FORMATS, *HALVES) if ("fadd", type_) in rows)
    model = CostModel(rows, path.name, header)
    with suppress(LabError):  # A cache that cannot be written only costs time.
        write_text(path, model.to_csv())
    return model


def host_model_path(target: str = "cpu") -> Path:
    if target == "cuda":
        xp = cuda.load_cupy()
        name = cuda.architecture(xp)
        details = cuda.device_name(xp)
    else:
        name = cpu.host()[0]
        details = repr((cpu.host(), platform.libc_ver()))
    digest = hashlib.sha256(repr((_METHOD, details, sorted(OPERATORS))).encode()).hexdigest()
    return cache_folder() / f"cm_{name}_{digest[:12]}.csv"


def measure(progress: bool, target: str = "cpu") -> _Rows:
    rows = _measure_gpu(progress) if target == "cuda" else _measure_cpu(progress)
    rows = {row: float(f"{cost:.3g}") for row, cost in rows.items()}
    return rows | product_rows(checked_cupy() if target == "cuda" else np, fma_price=rows["fma", F64])


def _measure_cpu(progress: bool) -> _Rows:
    rows: _Rows = {}
    for job in progress_bar(_common_jobs(), "Measuring this CPU, once", progress):
        for mode in [_SCALAR] if microkernels.is_call(job.op) else [_SCALAR, _SIMD]:
            rows |= _prices(job, mode, rows)
    stream = cpu.CpuProgram(microkernels.repeated("add", F64, 1))
    (nanoseconds,) = _time([stream], STREAMED_ELEMENTS // 2)
    return rows | {STREAM: nanoseconds / _STREAMED_BYTES}


def _measure_gpu(progress: bool) -> _Rows:
    halves = (F16, BF16) if cuda.is_ampere_or_later(checked_cupy()) else (F16,)
    jobs = _common_jobs()
    jobs += [_Job(op, F32) for op, primitive in PRIMITIVES.items() if primitive.ptx]
    for half in halves:
        jobs += [_Job(op, half) for op in sorted(HALF_OPERATIONS - {"sub"})]
        jobs += [_Job("cast", wide, half) for wide in FORMATS]
    rows: _Rows = {}
    for job in progress_bar(jobs, "Measuring this GPU, once", progress):
        rows |= _prices(job, _GPU, rows)
    for half in halves:
        rows = _widened_prices(half, rows) | rows
    return rows | {STREAM: _gpu_stream_price()}


def _common_jobs() -> list[_Job]:
    """A format's addition comes first, since the other prices need its own."""
    ops = [op for op in dict.fromkeys(["add", "lt", "load", *EXPONENT_OPS, *OPERATORS]) if op != "sub"]
    return [*(_Job(op, type_) for type_ in FORMATS for op in ops), _Job("cast", F64)]


def _widened_prices(half: Type, rows: _Rows) -> _Rows:
    """Poseidon wants a row for every operation of a listed format. Most run in binary32, between casts."""
    widen = rows[f"fpext_{half}_to_float", half]
    narrow = rows[f"fptrunc_float_to_{half}", F32]
    prices: _Rows = {("fcmp", half): rows["fcmp", F32] + 2 * widen}
    for operator in OPERATORS.values():
        prices[operator.cost_row, half] = rows[operator.cost_row, F32] + operator.arity * widen + narrow
    return prices


def _gpu_stream_price() -> float:
    """What a further byte adds to a long launch. The launch's own latency cancels in the difference."""
    program = CudaProgram(microkernels.repeated("add", F64, 1))
    half = _GPU_STREAMED_POINTS // 2
    short, long = (count * _time([program], count)[0] for count in (half, 2 * half))
    return max(0.0, long - short) / (half * _STREAMED_BYTES)


def _prices(job: _Job, mode: _Mode, known: _Rows) -> _Rows:
    add = known.get((mode.prefix + "fadd", job.type), 0.0)
    cost = max(_time_operation(job, mode, add), _LEAST_SHARE_OF_ADD * (add or mode.quickest))
    return {(mode.prefix + name, type_): cost for name, type_ in _row_names(job)}


def _row_names(job: _Job) -> list[tuple[str, str]]:
    if job.op == "cast":
        wide, narrow = job.type, job.narrow
        return [(f"fptrunc_{wide}_to_{narrow}", wide), (f"fpext_{narrow}_to_{wide}", narrow)]
    names = {
        "add": ["fadd", "fsub"],
        "lt": ["fcmp", "select"],
        **{name: [name] for name in PRIMITIVES},
        "load": ["load", "store"],
        "fma": ["fma", "fmuladd"],
    }
    return [(name, job.type) for name in names.get(job.op) or [OPERATORS[job.op].cost_row]]


def _time_operation(job: _Job, mode: _Mode, add: float) -> float:
    """The time that one more copy of the operation adds to a point, in nanoseconds."""
    if job.op == "load":
        if mode is _GPU:
            # A GPU's accesses go on beside its arithmetic, and the stream row has them.
            return 0.0
        (two_loads_and_a_store,) = _time(
            [mode.compile(microkernels.repeated("add", job.type, 1))], mode.points
        )
        return two_loads_and_a_store / 3
    few, many = (
        (mode.calls, 3 * mode.calls) if microkernels.is_call(job.op) else (mode.copies, 4 * mode.copies)
    )
    functions = [microkernels.repeated(job.op, job.type, copies, job.narrow) for copies in (few, many)]
    short, long = _time([mode.compile(function) for function in functions], mode.points)
    cost = (long - short) / (many - few) - microkernels.sums_per_copy(job.op) * add
    # A copy of either of these is two instructions: a conversion each way, or a test and a select.
    return cost / 2 if job.op in ("cast", "lt") else cost


def _time(programs: Sequence[Program], count: int) -> list[float]:
    """The best time per point of each program. They take turns, so that a busy spell slows all alike."""
    first = programs[0]
    (type_,) = first.function.results
    points = Points(count, arguments_for(first, Points(count, microkernels.operands(type_, count))))
    results = [first.xp.empty(count, type_.dtype)]
    rounds = [[program.seconds(points, results) for program in programs] for _ in range(_REPEATS)]
    return [min(times) * 1e9 / count for times in zip(*rounds)]
