"""Whether rounding explains the differences between the original and the baseline."""

import numpy as np

from poseidon_lab.candidates.guards.decisions import with_shadows
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Array, Format
from poseidon_lab.original.answers import Answers
from poseidon_lab.profiling.kappa import with_errors
from poseidon_lab.reference.exact import Reference, Status
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, execute_where_possible

# Libraries differ by a few roundings in each function.
_ROUNDINGS = 16
# Other rounding errors may happen to move a result little, and the original's this many times as far.
_LUCK = 64
# The baseline's own error and a flipped branch are measured whole, and need less room.
_ROOM = 4
# A branch that hangs on the last bit explains a difference here and there, and no more.
_FEW_FLIPS, _SHARE_OF_FLIPS = 2, 0.5
# The baseline is run this often with other rounding errors, to see how far those can move each result.
_TRIALS = 4
# A misreading shows at most of the points that differ, so more of them need no exact value.
_MOST_EXAMINED = 24


def results_of(program: CpuProgram, points: Points, steps: int) -> tuple[Array, Array]:
    """The rows at which the program ends, and its results there."""
    rows, outputs = execute_where_possible(program, points, steps)
    return rows, np.hstack([output.astype(np.float64) for output in outputs])


def disagreement(function: Function, points: Points, ours: Array, answers: Answers, steps: int) -> str | None:
    """In words, one that rounding cannot explain. `ours` are the baseline's results at all of the points."""
    points, ours, theirs = points.take(answers.rows), ours[answers.rows], answers.values
    fmt = _narrowest(function)
    gap = _moves(ours, theirs)
    # LLVM does not say whether an integer is signed, so 255 and -1 are the same byte.
    gap[np.isfinite(gap) & (gap == answers.moduli)] = 0
    size = np.nan_to_num(np.abs(ours), posinf=0)
    with np.errstate(under="ignore"):
        differ = gap > _ROUNDINGS * fmt.unit_roundoff * size + fmt.smallest_normal
    if answers.assumes_finite:
        differ &= np.isfinite(ours) & np.isfinite(theirs)
    rows = np.flatnonzero(differ.any(axis=1))
    if not len(rows):
        return None
    suspects, results = points.take(rows), ours[rows]
    spread = _spread(function, suspects, results, fmt, steps, may_flip=False)
    differ[rows] &= ~_within(gap[rows], spread, _LUCK)
    if 0 < differ.any(axis=1).sum() <= max(_FEW_FLIPS, _SHARE_OF_FLIPS * points.count):
        jumps = _spread(function, suspects, results, fmt, steps, may_flip=True)
        differ[rows] &= ~_within(gap[rows], jumps, _ROOM)
    reference = Reference(function)
    for row in np.flatnonzero(differ.any(axis=1))[:_MOST_EXAMINED]:
        exact = reference.certify(points.take(np.array([row])), steps)
        if exact.status[0] == Status.UNDECIDABLE:
            continue
        error = _moves(ours[row], exact.values[0]) if exact.valid[0] else np.zeros(ours.shape[1])
        for column in np.flatnonzero(differ[row] & ~_within(gap[row], error, _ROOM))[:1]:
            label = metric_for(function, points).labels[column]
            arguments = {p.name: points.arrays[p.name] for p in function.params if not p.made}
            return (
                f"At {Points(points.count, arguments).describe(row)}, the original gives "
                f"{label} = {float(theirs[row, column])!r}, and the lab's reading of it {float(ours[row, column])!r}."
            )
    return None


def _within(gap: Array, error: Array, factor: float) -> Array:
    with np.errstate(over="ignore"):
        return gap <= factor * error


def _narrowest(function: Function) -> Format:
    types = {value.type for value in function.home} | {param.type for param in function.params}
    return (F32 if F32 in types else F64).format


def _moves(values: Array, others: Array) -> Array:
    """Infinite where just one of the two is a number."""
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(values - others), nan=np.inf, posinf=np.inf)
    return np.where(np.isfinite(values) | np.isfinite(others), distance, 0.0)


def _spread(
    function: Function, points: Points, results: Array, fmt: Format, steps: int, may_flip: bool
) -> Array:
    """How far other rounding errors move each result. They may end in NaN, and `may_flip` a decision."""
    rng, spread = np.random.default_rng(0), np.zeros_like(results)
    rounded = {i.value for i in function.instructions() if i.op in OPERATORS and not OPERATORS[i.op].is_exact}
    if not may_flip:
        function = with_shadows(function, rounded)
    for trial in range(_TRIALS):
        # Trials come in pairs with opposite errors, so that a tie is seen from both sides.
        if trial % 2 == 0:
            sizes = rng.uniform(2, 8, function.next_id) * rng.choice([-1, 1], function.next_id)
        errors = {value: float((-1) ** trial * fmt.unit_roundoff * sizes[value.id]) for value in rounded}
        rows, moved = results_of(CpuProgram(with_errors(function, errors), optimize=False), points, steps)
        spread[rows] = np.maximum(spread[rows], _moves(results[rows], moved))
        spread[np.setdiff1d(np.arange(points.count), rows)] = np.inf
    return spread
