"""Measures this CPU's cost model by timing code from the lab's own JIT."""

import functools
import hashlib
import math
import platform
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from poseidon_lab.backends import cpu
from poseidon_lab.backends.costs import STREAM, CostModel, read_cost_model
from poseidon_lab.backends.points import MAX_STEPS, Points
from poseidon_lab.backends.timing import STREAMED_ELEMENTS
from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, write_text
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Function, Operand
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS
from poseidon_lab.ir.types import F32, F64, FORMATS, Type
from poseidon_lab.progress import progress_bar

# Part of the cached file's name. Raise it when the method changes.
_METHOD = 2
# Enough to hide the cost of the call, and few enough to stay in the processor's cache.
_POINTS = 8192
_REPEATS = 15
# These can feed themselves. LLVM would fold a chain of any other, so each copy is followed by a sum.
_CHAINED = ("add", "mul", "div", "fma", "sqrt")
# No operation is free, however well the processor hides it.
_LEAST_SHARE_OF_ADD = 0.25


def host_cost_model(progress: bool = True) -> CostModel:
    """This machine's model, in nanoseconds per operation: measured once, then read from the cache."""
    path = host_model_path()
    with suppress(LabError):
        model = read_cost_model(path)
        if model.rows.keys() >= {(row.cost_row, t) for row in OPERATORS.values() for t in FORMATS}:
            return model
    model = CostModel(
        measure(progress),
        path.name,
        {"native_arch": cpu.host()[0], "scalar_types": "double,float", "vector_bits": str(cpu.vector_bits())},
    )
    with suppress(LabError):  # A cache that cannot be written only costs time.
        write_text(path, model.to_csv())
    return model


def host_model_path() -> Path:
    identity = repr((_METHOD, cpu.host(), platform.libc_ver(), sorted(OPERATORS)))
    return cache_folder() / f"cm_{cpu.host()[0]}_{hashlib.sha256(identity.encode()).hexdigest()[:12]}.csv"


def measure(progress: bool) -> dict[tuple[str, str], float]:
    rows: dict[tuple[str, str], float] = {}
    ops = dict.fromkeys(["add", "lt", "cast", "load", *EXPONENT_OPS, *OPERATORS])
    jobs = [(op, type_) for type_ in FORMATS for op in ops if op != "sub" and (op, type_) != ("cast", F32)]
    for op, type_ in progress_bar(jobs, "Measuring this CPU, once", progress):
        for prefix in ("",) if _is_call(op) else ("", "simd_"):
            add = rows.get((prefix + "fadd", type_), 0.004)
            cost = _time_operation(op, type_, bool(prefix), add)
            for name, row_type in _row_names(op, type_):
                rows[prefix + name, row_type] = float(f"{max(cost, _LEAST_SHARE_OF_ADD * add):.3g}")
    # As many numbers as a timing streams.
    count = STREAMED_ELEMENTS // 2
    return rows | {STREAM: float(f"{_time([_benchmark('add', F64, 1)], True, count)[0] / 24:.3g}")}


def _is_call(op: str) -> bool:
    return op in OPERATORS and OPERATORS[op].is_libm_call


def _row_names(op: str, type_: Type) -> list[tuple[str, str]]:
    if op == "cast":
        return [("fptrunc_double_to_float", F64), ("fpext_float_to_double", F32)]
    names = {
        "add": ["fadd", "fsub"],
        "lt": ["fcmp", "select"],
        **{name: [name] for name in EXPONENT_OPS},
        "load": ["load", "store"],
        "fma": ["fma", "fmuladd"],
    }
    return [(name, type_) for name in names.get(op) or [OPERATORS[op].cost_row]]


def _time_operation(op: str, type_: Type, vectorize: bool, add: float) -> float:
    """The time that one more copy of the operation adds to a point, in nanoseconds."""
    if op == "load":  # two loads and a store
        return _time([_benchmark("add", type_, 1)], vectorize)[0] / 3
    few, many = (1, 3) if _is_call(op) else (8, 32)
    short, long = _time([_benchmark(op, type_, copies) for copies in (few, many)], vectorize)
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


def _time(functions: Sequence[Function], vectorize: bool, count: int = _POINTS) -> list[float]:
    """The best time per point of each function. They take turns, so that a busy spell slows all alike."""
    dtype, rng = functions[0].results[0].dtype, np.random.default_rng(0)
    arrays = {
        "x": rng.uniform(0.1, 0.9, count).astype(dtype),
        "y": rng.uniform(0.9, 1.1, count).astype(dtype),
    }
    points, results = Points(count, arrays), [np.empty(count, dtype)]
    programs = [cpu.CpuProgram(function, vectorize=vectorize) for function in functions]
    runs = [program.bind(points, results, MAX_STEPS) for program in programs]
    best = [math.inf] * len(runs)
    for _ in range(_REPEATS):
        for index, run in enumerate(runs):
            began = time.perf_counter_ns()
            run(0, count)
            best[index] = min(best[index], (time.perf_counter_ns() - began) / count)
    return best
