"""Chooses the points, runs the original, and says what follows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python import read_again, read_on_columns
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.edges import Edges
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.original import python
from poseidon_lab.original.agreement import disagreement, results_of
from poseidon_lab.original.answers import Answers, CannotRun
from poseidon_lab.original.native import run_natively
from poseidon_lab.reference.sampling import MAX_EXPLORED_STEPS, Sampler
from poseidon_lab.solve.scoring import STEPS_FACTOR
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import KernelStopped, Points, concatenate, execute

# Points that are drawn, and as many again at edges; fewer where they are large, or their loops long.
_POINTS, _ELEMENTS, _STEPS = 128, 2**18, 2**21
# Under a condition that few points meet, each batch is four times as large as the last.
_MOST_BATCHES = 5
_FEWEST_STEPS = 2**10
_SECONDS = 0.5


@dataclass(frozen=True)
class Verdict:
    remark: str = ""
    # Whether the user must hear of the remark.
    warns: bool = False
    # The reading that agrees with the original, if that is another one.
    kernel: Kernel | None = None


def check_against_original(domain: Domain, seed: int) -> Verdict:
    """Raises if the two differ by more than rounding."""
    kernel = domain.kernel
    # A formula has no original but itself.
    if isinstance(kernel.definition, Function) and not (kernel.imported or kernel.saved):
        return Verdict()
    try:
        return _Check(domain, seed).verdict()
    except CannotRun as reason:
        return Verdict(f"The original was not run beside the baseline, since {reason}.")


class _Check:
    def __init__(self, domain: Domain, seed: int) -> None:
        self.domain, self.kernel = domain, domain.kernel
        if self.kernel.imported and isinstance(self.kernel.imported.driver, str):
            raise CannotRun(self.kernel.imported.driver)
        if not (self.kernel.imported or self.kernel.python):
            raise CannotRun("a kernel that was saved or pickled does not hold it")
        baseline = CpuProgram(self.kernel.body, optimize=False)
        points = _points(domain, np.random.default_rng([seed, 6]))
        needed = _steps_needed(baseline, points)
        self.steps = STEPS_FACTOR * needed
        points = points.take(slice(max(1, _STEPS // needed)))
        # Where the baseline stops, the original may read past an array, or never end.
        rows, self.ours = results_of(baseline, points, self.steps)
        self.points = points.take(rows)

    def verdict(self) -> Verdict:
        kernel, body = self.kernel, self.kernel.body
        if kernel.imported:
            assert not isinstance(kernel.imported.driver, str)
            return self._judged(run_natively(kernel.imported.driver, body, self.points, _SECONDS))
        assert kernel.python
        columns = python.columns_of(kernel.python, body, self.points)
        if columns and (
            answers := python.run_on_columns(kernel.python, body, self.points, columns, _SECONDS)
        ):
            return self._judged_on_columns(answers, columns)
        return self._judged(python.run_on_points(kernel.python, body, self.points, _SECONDS))

    def _judged(self, answers: Answers) -> Verdict:
        if difference := self._difference(self.kernel, answers):
            return self._excused(difference, answers)
        returned = list(dict.fromkeys(answers.returned_arrays))
        compiled = [buffer.name for buffer in self.kernel.body.buffers if buffer.name in returned]
        if returned == compiled:
            return Verdict()
        order = f"{self.kernel.name} returns its arrays as ({', '.join(returned)})"
        return Verdict(f"{order}, but jit() gives them as ({', '.join(compiled)}).", warns=True)

    def _judged_on_columns(self, answers: Answers, columns: frozenset[str]) -> Verdict:
        name = self.kernel.name
        if not (difference := self._difference(self.kernel, answers)):
            return Verdict()
        is_data = self.domain.rows is not None
        advice = "To have it read for single numbers, annotate its arguments as float."
        if on_columns := self._agreeing(lambda: read_on_columns(self.kernel, columns), answers):
            message = f"{name} means one thing for numbers and another for arrays, and is read as for arrays."
            return Verdict(f"{message} {advice}", warns=not is_data, kernel=on_columns)
        assert self.kernel.python
        if not is_data:
            one_by_one = python.run_on_points(self.kernel.python, self.kernel.body, self.points, _SECONDS)
            if not self._difference(self.kernel, one_by_one):
                message = f"{name} is read for single numbers. On whole arrays it gives other values."
                return Verdict(f"{message} {difference} {advice}", warns=True)
        return self._excused(f"{difference} It was called on whole columns. {advice}", answers)

    def _excused(self, difference: str, answers: Answers) -> Verdict:
        """A kernel keeps the constants that it was made with, while its function sees their changes."""
        kernel = self.kernel
        if kernel.python and self._agreeing(lambda: read_again(kernel), answers):
            message = f"A constant or a helper of {kernel.name} has changed since the kernel was made."
            return Verdict(f"{message} The kernel keeps the old one. {difference}", warns=True)
        raise LabError(
            f"{kernel.name} does not compute what the lab read, and rounding cannot explain it. {difference} "
            "If its file was edited, import it again. Otherwise write that part more plainly."
        )

    def _agreeing(self, read: Callable[[], Kernel], answers: Answers) -> Kernel | None:
        """The other reading, if there is one, and it gives those answers."""
        try:
            kernel = read()
            if _signature(kernel) != _signature(self.kernel):
                return None
            _, ours = results_of(CpuProgram(kernel.body, optimize=False), self.points, self.steps)
        except LabError:
            return None
        return (
            kernel if ours.shape == self.ours.shape and not self._difference(kernel, answers, ours) else None
        )

    def _difference(self, kernel: Kernel, answers: Answers, ours: Array | None = None) -> str | None:
        return disagreement(
            kernel.body, self.points, self.ours if ours is None else ours, answers, self.steps
        )


def _signature(kernel: Kernel) -> list[tuple[str, int]]:
    return [(param.name, param.rank) for param in kernel.body.params]


def _points(domain: Domain, rng: np.random.Generator) -> Points:
    """Drawn ones and edges, mixed. They need not be valid, since a misreading may make a point seem invalid."""
    sampler, count = Sampler(domain), max(1, min(_POINTS, _ELEMENTS // max(1, domain.elements)))
    for batch in range(_MOST_BATCHES):
        wanted = count * 4**batch
        # Data gives all of its rows, whatever is asked for.
        drawn = domain.draw(rng, wanted)
        rows = rng.choice(drawn.count, min(wanted, drawn.count), replace=False)
        allowed = sampler.allowed(drawn.take(rows))
        if 2 * allowed.count >= min(count, drawn.count) or count < _POINTS:
            break
    if not allowed.count:
        raise CannotRun("too few points meet the conditions")
    parts, edges = [allowed.take(slice(count))], Edges(domain, rng)
    if edges.drawn and count > 1:
        found = [edges.at_ends(parts[0], count * 3 // 4), edges.nearly_equal(parts[0], max(1, count // 4))]
        parts.append(sampler.allowed(concatenate(found)))
    points = concatenate(parts)
    return points.take(np.r_[0, 1 + rng.permutation(points.count - 1)])


def _steps_needed(baseline: CpuProgram, points: Points) -> int:
    """At the first point."""
    steps = _FEWEST_STEPS
    while steps <= MAX_EXPLORED_STEPS:
        try:
            execute(baseline, points.take(slice(1)), steps)
            return steps
        except KernelStopped as stop:
            if not stop.ran_too_long:
                raise
        steps *= 4
    raise CannotRun("one call takes too long")
