"""Measures the cost model of this machine's CPU or GPU, by timing code from the lab's own JIT."""

import functools
import hashlib
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from poseidon_lab.backends import cpu, cuda
from poseidon_lab.backends.costs import STREAM, CostModel, read_cost_model
from poseidon_lab.backends.points import Points, Program, arguments_for
from poseidon_lab.backends.products.calibration import product_rows
from poseidon_lab.backends.timing import STREAMED_ELEMENTS
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Operand
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, PRIMITIVES
from poseidon_lab.ir.types import F32, F64, FORMATS, Type
from poseidon_lab.progress import progress_bar

# Part of the cached file's name. Raise it when the method changes.
_METHOD = 3
_REPEATS = 15
# These can feed themselves. LLVM would fold a chain of any other, so each copy is followed by a sum.
_CHAINED = ("add", "mul", "div", "fma", "sqrt")
# No operation is free, however well the processor hides it.
_LEAST_SHARE_OF_ADD = 0.25


@dataclass(frozen=True)
class _Way:
    """Of running code, with the sizes at which to time it."""

    prefix: str
    compile: Callable[[Function], Program]
    # Enough to hide the cost of the call, and few enough to stay in the device's cache.
    points: int
    # As many points as a timing streams.
    streamed: int
    # The fewer of two numbers of copies of a call, and of another operation. Even these must outlast the loads.
    calls: int
    copies: int
    # In nanoseconds, a time that no addition beats.
    quickest: float


_SCALAR = _Way(
    "", functools.partial(cpu.CpuProgram, vectorize=False), 8192, STREAMED_ELEMENTS // 2, 1, 8, 0.004
)
_SIMD = replace(_SCALAR, prefix="simd_", compile=cpu.CpuProgram)
_GPU = _Way("", cuda.CudaProgram, 2**20, 2**24, 4, 128, 1e-6)


def host_cost_model(progress: bool = True, target: str = "cpu", again: bool = False) -> CostModel:
    """In nanoseconds per operation: measured once, then read from the cache."""
    path = host_model_path(target)
    with suppress(LabError):
        model = read_cost_model(path)
        if not again and model.rows.keys() >= {
            (row.cost_row, t) for row in OPERATORS.values() for t in FORMATS
        }:
            return model
    if target == "cuda":
        header = {"native_arch": cuda.architecture(xp := cuda.load_cupy()), "device": cuda.device_name(xp)}
    else:
        header = {"native_arch": cpu.host()[0], "vector_bits": str(cpu.vector_bits())}
    model = CostModel(measure(progress, target), path.name, header | {"scalar_types": "double,float"})
    with suppress(LabError):  # A cache that cannot be written only costs time.
        write_text(path, model.to_csv())
    return model


def host_model_path(target: str = "cpu") -> Path:
    name, details = cpu.host()[0], repr((cpu.host(), platform.libc_ver()))
    if target == "cuda":
        name, details = cuda.architecture(xp := cuda.load_cupy()), cuda.device_name(xp)
    digest = hashlib.sha256(repr((_METHOD, details, sorted(OPERATORS))).encode()).hexdigest()
    return cache_folder() / f"cm_{name}_{digest[:12]}.csv"


def measure(progress: bool, target: str = "cpu") -> dict[tuple[str, str], float]:
    rows: dict[tuple[str, str], float] = {}
    ops = dict.fromkeys(["add", "lt", "cast", "load", *EXPONENT_OPS, *OPERATORS])
    jobs = [(op, type_) for type_ in FORMATS for op in ops if op != "sub" and (op, type_) != ("cast", F32)]
    jobs += [(op, F32) for op, primitive in PRIMITIVES.items() if primitive.ptx and target == "cuda"]
    widest = _GPU if target == "cuda" else _SIMD
    for op, type_ in progress_bar(
        jobs, f"Measuring this {'GPU' if target == 'cuda' else 'CPU'}, once", progress
    ):
        for way in [_GPU] if target == "cuda" else [_SCALAR] if _is_call(op) else [_SCALAR, _SIMD]:
            add = rows.get((way.prefix + "fadd", type_))
            cost = max(_time_operation(op, type_, way, add or 0), _LEAST_SHARE_OF_ADD * (add or way.quickest))
            for name, row_type in _row_names(op, type_):
                rows[way.prefix + name, row_type] = float(f"{cost:.3g}")
    rows |= product_rows(cuda.load_cupy() if target == "cuda" else np, fma_price=rows["fma", F64])
    return rows | {
        STREAM: float(f"{_time([_benchmark('add', F64, 1)], widest, widest.streamed)[0] / 24:.3g}")
    }


def _is_call(op: str) -> bool:
    return op in OPERATORS and OPERATORS[op].is_libm_call


def _row_names(op: str, type_: Type) -> list[tuple[str, str]]:
    if op == "cast":
        return [("fptrunc_double_to_float", F64), ("fpext_float_to_double", F32)]
    names = {
        "add": ["fadd", "fsub"],
        "lt": ["fcmp", "select"],
        **{name: [name] for name in PRIMITIVES},
        "load": ["load", "store"],
        "fma": ["fma", "fmuladd"],
    }
    return [(name, type_) for name in names.get(op) or [OPERATORS[op].cost_row]]


def _time_operation(op: str, type_: Type, way: _Way, add: float) -> float:
    """The time that one more copy of the operation adds to a point, in nanoseconds."""
    if op == "load":
        # Two loads and a store. A GPU's go on beside its arithmetic, and the stream row has them.
        return 0.0 if way is _GPU else _time([_benchmark("add", type_, 1)], way, way.points)[0] / 3
    few, many = (way.calls, 3 * way.calls) if _is_call(op) else (way.copies, 4 * way.copies)
    short, long = _time([_benchmark(op, type_, copies) for copies in (few, many)], way, way.points)
    cost = (long - short) / (many - few) - (0 if op in _CHAINED else add)
    return cost / 2 if op in ("cast", "lt") else cost  # one conversion each way; a test and a select


def _benchmark(op: str, type_: Type, copies: int) -> Function:
    builder = Builder()
    x, y = (builder.param(name, type_).value for name in "xy")
    chains: list[Operand] = []
    for copy in range(copies):
        # Four independent chains keep the processor's pipelines full, as a real kernel does.
        start = Const(copy / 64 + (op == "acosh"), type_)
        value = builder.operation("add", x, start) if copy < 4 else chains[copy - 4]
        if op == "cast":
            value = builder.cast(builder.cast(value, F32), F64)
        elif op == "lt":
            value = builder.operation("select", builder.operation("lt", value, y), value, x)
        else:
            value = builder.operation(op, *[value, y, x][: OPERATORS[op].arity if op in OPERATORS else 1])
        chains.append(value if op in _CHAINED or _is_call(op) else builder.operation("add", value, y))
    builder.effect("ret", functools.reduce(lambda a, b: builder.operation("add", a, b), chains[-4:]))
    return builder.finish("benchmark", [type_])


def _time(functions: Sequence[Function], way: _Way, count: int) -> list[float]:
    """The best time per point of each function. They take turns, so that a busy spell slows all alike."""
    dtype, rng = functions[0].results[0].dtype, np.random.default_rng(0)
    arrays = {
        "x": rng.uniform(0.1, 0.9, count).astype(dtype),
        "y": rng.uniform(0.9, 1.1, count).astype(dtype),
    }
    programs = list(map(way.compile, functions))
    points = Points(count, arguments_for(programs[0], Points(count, arrays)))
    results = [programs[0].xp.empty(count, dtype)]
    rounds = [[program.seconds(points, results) for program in programs] for _ in range(_REPEATS)]
    return [min(times) * 1e9 / count for times in zip(*rounds)]
