"""Runs the instrumented kernel over points, a tape at a time, so that memory stays bounded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.canonical import canonical_hash, slots
from poseidon_lab.ir.function import Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Check
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.naming import function_name
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.products import adjoints as products
from poseidon_lab.products.calls import Call, with_calls
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.running import Visit
from poseidon_lab.profiling import instrument as tapes
from poseidon_lab.profiling import sweep as sweeps
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import MAX_EXPLORED_STEPS, Sample
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points

_TAPE_ROWS = 2**16
MAX_OPERATIONS_PER_POINT = 2**23
_POINTS_PER_TAPE = 8192
_BUFFER_ELEMENTS_PER_TAPE = 2**20
_SAMPLED_PRODUCTS = 16


@dataclass(frozen=True, eq=False)
class Observed:
    """Operand tuples that one output's expression really saw, drawn evenly from its executions."""

    columns: dict[str, Array]
    # How much relative error of the kernel's results one unit of error in the output causes.
    weights: Array


@dataclass(frozen=True, eq=False)
class _Tape:
    points: slice
    rows: Array
    # The rows that produced each point's result elements.
    sources: Array
    visits: Array
    products: Sequence[products.Taped]


class Recorder:
    def __init__(self, function: Function, nests: Sequence[Nest] = ()) -> None:
        """`nests` are the function's matrix products."""
        self.function, self._operations = function, tapes.operations(function)
        self._rows, self._taped = np.empty(0), list[products.Taped]()
        calls = [Call(nest, self._tape_product) for nest in nests]
        self._raised = with_calls(function, calls)
        self._program = CpuProgram(tapes.instrument(self._raised), optimize=False)

    def _tape_product(self, visit: Visit) -> int:
        return products.tape_product(visit, self._rows, self._taped)

    def _record(self, points: Points, rows: Array) -> tuple[Array, Array, Array, list[products.Taped]]:
        self._rows, self._taped = rows, []
        arrays = {**points.arrays, tapes.TAPE: rows[None], tapes.CURSOR: np.ones((1, 1), np.int64)}
        arrays[tapes.VISITS] = np.zeros((1, len(self._raised.blocks)), np.int64)
        shadows = []
        for buffer in self.function.buffers:
            arrays[buffer.name] = np.array(points.column(buffer.name), order="C")
            shadows.append(np.zeros((points.count, arrays[buffer.name][0].size), np.int64))
            arrays[tapes.shadow_name(buffer.name)] = shadows[-1]
        *returned, ends = results = [np.empty(points.count, np.int64) for _ in self._program.function.results]
        self._program.launch(Points(points.count, arrays), results, MAX_EXPLORED_STEPS)
        visits = Counter(dict(zip(self._raised.block, arrays[tapes.VISITS][0].tolist())))
        for taped in self._taped:
            visits.update(taped.plan.visits)
        counts = np.array([visits[label] for label in self.function.block])
        return rows[: ends[-1]], np.column_stack([*returned, *shadows]), counts, self._taped

    def _tapes(self, points: Points) -> Iterator[_Tape]:
        rows, start = np.empty((_TAPE_ROWS, tapes.WIDTH)), 0
        elements = 1 + sum(points.arrays[buffer.name][0].size for buffer in self.function.buffers)
        size = most = max(1, min(_POINTS_PER_TAPE, _BUFFER_ELEMENTS_PER_TAPE // elements))
        while start < points.count:
            part = slice(start, min(start + size, points.count))
            try:
                tape = _Tape(part, *self._record(points.take(part), rows))
            except KernelStopped as stop:
                if not isinstance(stop.instr, Check) or stop.instr.message != tapes.TAPE_FULL:
                    raise
                size = max(1, stop.point)
                if stop.point == 0 and len(rows) >= MAX_OPERATIONS_PER_POINT:
                    raise LabError(
                        f"{self.function.name} runs more than {MAX_OPERATIONS_PER_POINT:,} operations in one "
                        f"call, at {points.describe(start)}, the limit. Explore it at a smaller size."
                    ) from None
                if stop.point == 0:
                    rows = np.empty((2 * len(rows), tapes.WIDTH))
                continue
            yield tape
            start = part.stop
            size = min(most, max(1, int(0.9 * size * len(rows) / len(tape.rows))))

    def _swept(self, tape: _Tape, totals: Array, relative_seeds: Array | float) -> Array:
        adjoints = np.zeros((len(tape.rows), 2))
        np.add.at(adjoints[:, sweeps.PLAIN], tape.sources, 1.0)
        with np.errstate(all="ignore"):
            np.add.at(adjoints[:, sweeps.RELATIVE], tape.sources, relative_seeds)
            stop = len(tape.rows)
            for taped in reversed(tape.products):
                sweeps.sweep(tape.rows[:stop], adjoints, totals, taped.rows.stop)
                products.pull_back(taped, adjoints)
                stop = taped.start
        sweeps.sweep(tape.rows[:stop], adjoints, totals)
        return adjoints

    def _totals(self) -> Array:
        return sweeps.empty_totals([len(instr.args) for instr in self._operations])

    def profile(self, batches: Iterator[Points], symbol: str = "", launch: Launch | None = None) -> Profile:
        totals, visits, calls = self._totals(), np.zeros(len(self.function.blocks), np.int64), 0
        rows = {instr.value: row for instr, row in zip(self._operations, totals)}
        rng = np.random.default_rng(0)
        for points in batches:
            calls += points.count
            for tape in self._tapes(points):
                adjoints = self._swept(tape, totals, 0.0)
                visits += tape.visits
                with np.errstate(all="ignore"):
                    for taped in tape.products:
                        products.add_records(taped, products.sample(taped, adjoints, rng), rows)
        function, header = self.function, [("WrittenBy", "poseidon-lab")]
        if launch:
            extents = {"MaxBlockDims": launch.block, "MaxGridDims": launch.grid, "LaunchCount": [calls]}
            header += [(key, " ".join(map(str, numbers))) for key, numbers in extents.items()]
        header += [("SiteId", "0"), ("CanonicalHash", canonical_hash(function))]
        records = {slot: rows.pop(instr.value) for slot, instr in enumerate(slots(function))}
        counts = dict(zip(function.block, visits.tolist()))
        return Profile(
            symbol or function_name(function.name), tuple(header), records, calls, function, rows, counts
        )

    def observe(
        self, sample: Sample, metric: Metric, outputs: Sequence[tuple[Subgraph, Value]], limit: int, seed: int
    ) -> list[Observed]:
        """At most `limit` tuples for each of `outputs`."""
        rng, index = np.random.default_rng(seed), {instr.value: i for i, instr in enumerate(self._operations)}
        # With random signs, errors of different results do not cancel on average.
        signs = rng.choice([-1.0, 1.0], sample.exact.values.shape)
        with np.errstate(over="ignore"):
            seeds = signs * metric.weights / np.maximum(np.abs(sample.exact.values), metric.atol)
        cones = [subgraph.cone(output) for subgraph, output in outputs]
        # Per output: a random key, the weight and the operands. The rows with the least keys stay.
        kept: list[dict[Operand | str, Array]] = [{} for _ in outputs]
        for tape in self._tapes(sample.points):
            adjoints = self._swept(tape, self._totals(), seeds[tape.points])
            operation = tape.rows[1:, tapes.OPERATION].astype(np.int32)
            with np.errstate(all="ignore"):
                sampled = [
                    products.sample(taped, adjoints, rng) for taped in tape.products[:_SAMPLED_PRODUCTS]
                ]
            for position, (_, output) in enumerate(outputs):
                rows = 1 + np.flatnonzero(operation == index[output])
                new: dict[Operand | str, Array] = {"key": rng.random(len(rows))}
                chosen = np.sort(np.argsort(new["key"])[:limit])
                new = {"key": new["key"][chosen], "weight": np.abs(adjoints[rows[chosen], sweeps.RELATIVE])}
                instances: dict[Operand, Array] = {output: rows[chosen]}
                members = {instr.value for instr in cones[position]}
                for instr in reversed(cones[position]):
                    for j, arg in enumerate(instr.args):
                        if arg in members:
                            instances[arg] = tape.rows[instances[instr.value], tapes.PARENTS + j].astype(
                                np.int64
                            )
                        elif isinstance(arg, Value):
                            new[arg] = tape.rows[instances[instr.value], tapes.OPERANDS + j]
                for own in (own for own in sampled if output in own.nest.values):
                    more = _from_product(own, output, cones[position], limit, rng)
                    new = {k: np.concatenate([new[k], more[k]]) for k in new}
                merged = {k: np.concatenate([kept[position].get(k, []), column]) for k, column in new.items()}
                least = np.sort(np.argsort(merged["key"])[:limit])
                kept[position] = {k: column[least] for k, column in merged.items()}
        return [
            Observed(
                {subgraph.names[v]: found[v].astype(v.type.dtype) for v in subgraph.inputs if v in found},
                found["weight"],
            )
            for (subgraph, _), found in zip(outputs, kept)
        ]


def _from_product(
    sampled: products.Sampled, output: Value, cone: Sequence[Instr], limit: int, rng: np.random.Generator
) -> dict[Operand | str, Array]:
    """As `observe` takes them from a tape. What was computed ahead of the nest is not known here."""
    shape = sampled.values[output].shape
    chosen = np.unravel_index(rng.permutation(np.prod(shape))[:limit], shape)
    weights = np.abs(np.broadcast_to(sampled.adjoint(output, sweeps.RELATIVE), shape)[chosen])
    columns: dict[Operand | str, Array] = {
        arg: np.broadcast_to(sampled.operand(instr, arg), shape)[chosen]
        for instr in cone
        for arg in instr.args
    }
    return columns | {"key": rng.random(len(weights)), "weight": weights}
