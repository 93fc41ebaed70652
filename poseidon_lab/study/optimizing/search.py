"""Explores the recorded calls of one kind, and decides whether the pick replaces the original."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from poseidon_lab.calls import timing
from poseidon_lab.calls.call import Call
from poseidon_lab.calls.drop_in import Runner
from poseidon_lab.calls.origin import Origin, origin_of
from poseidon_lab.candidates.candidate import INCOMPLETE
from poseidon_lab.errors import LabError
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.study import calls
from poseidon_lab.study.checking.measuring import measure_original
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.explore import explore
from poseidon_lab.study.optimizing.cache import Verdict, path_of
from poseidon_lab.study.optimizing.kinds import Reading, meaning_of
from poseidon_lab.study.optimizing.messages import warnings_said
from poseidon_lab.study.optimizing.settings import Settings
from poseidon_lab.study.saving.document import read_state
from poseidon_lab.study.shipping.notes import error_text
from poseidon_lab.study.study import Study
from poseidon_lab.targets.misses import MissWarning
from poseidon_lab.targets.registry import CPU

# A brief timing varies by a few percent, so a drop-in counts as faster only from this speed-up on.
_FASTER = 1.05


class Found(NamedTuple):
    verdict: Verdict
    # A search that has failed leaves no study.
    study: Study | None = None
    # This is set if it replaces the original.
    choice: Choice | None = None


def search(function: Any, recorded: Sequence[Call], settings: Settings) -> Found:
    """Explore the calls, pick, and judge the pick. Raise KeyboardInterrupt if that was interrupted at any stage."""
    study = explore(function, list(recorded), **settings.options)
    if _was_interrupted(study):
        raise KeyboardInterrupt
    if study._state.runs.scoring is None:
        return Found(Verdict(False, "No recorded call has an exact value to measure errors by."), study)
    try:
        choice, shortfall = study._pick(settings.targets)
    except LabError as unmet:
        return Found(Verdict(False, str(unmet)), study)
    verdict = _verdict_on(choice, shortfall, settings)
    return Found(verdict, study, choice if verdict.replaces else None)


def _was_interrupted(study: Study) -> bool:
    """Whether `explore` has caught an interrupt, after which it returns what it has found so far."""
    remarks = study._state.findings.remarks
    return any(remark.kind == INCOMPLETE and "interrupted" in remark.message for remark in remarks)


def _verdict_on(choice: Choice, shortfall: str, settings: Settings) -> Verdict:
    """A pick replaces the original if it is faster, or if the original misses the targets.

    The user has asked for an accuracy, so a slower pick that has it goes before a faster original that does not.
    """
    if failure := choice._state.runs.figures(choice._picks).failure:
        return Verdict(False, f"The best choice fails at {failure}, where the exact value is finite.")
    speedup = _speedup(choice, settings)
    errors = error_text(choice._state.runs.best_score(choice._picks))
    figures = f"{speedup:.3g} times as fast as the original on the recorded calls: {errors}"
    doubts = [shortfall, *choice.doubts]
    if speedup >= _FASTER and not shortfall:
        return Verdict(True, _joined(f"It is {figures}.", *doubts))
    original = measure_original(choice._state)
    if not original.misses(settings.targets):
        nothing_faster = f"Nothing that meets {settings.wanted} is faster. The best choice is {figures}."
        return Verdict(False, shortfall or nothing_faster)
    missed = f"The original misses {settings.wanted}: {error_text(original.figures.score)}."
    return Verdict(
        True, _joined(missed, f"So the drop-in is used whatever its speed. It is {figures}.", *doubts)
    )


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _speedup(choice: Choice, settings: Settings) -> float:
    """Return how many times as fast as the original the choice's drop-in is, on the recorded calls."""
    request = choice._state.request
    origin = origin_of(request.kernel)
    assert origin
    drop_in = choice.drop_in(threads=settings.threads)
    pattern = origin.needed_interface().pattern
    on_cpu = request.target == CPU
    (speedup,) = timing.speedups_on_calls(pattern, origin.calls, [drop_in.in_place_of], on_cpu=on_cpu)
    return speedup


def cached_study(reading: Reading) -> Study:
    """Open the cache's study for a reading, and give it back its original. Raise a LabError if there is none."""
    pattern = reading.interface.pattern

    def with_original(kernel: Kernel) -> Kernel:
        if meaning_of(kernel.body) != meaning_of(reading.body):
            raise LabError("The cached study is of another kernel.")
        return replace(kernel, python=pattern.function, origin=Origin(reading.interface, [pattern.examples]))

    return Study(read_state(path_of(reading.key, ".study"), with_original), explore)


@dataclass(frozen=True)
class _SaidMissWarning(MissWarning):
    """Says what a drop-in would warn of, so that no filter can make it an error."""

    verdict_path: Path

    def advice(self) -> str:
        return (
            "They have the original's error, whatever accuracy was asked for. To have the next run explore again, "
            f"delete {self.verdict_path}, and raise min_points= if its first calls are not typical."
        )

    def issue(self, arguments: Mapping[str, Array]) -> None:
        with warnings_said():
            super().issue(arguments)


def runner_for(choice: Choice, reading: Reading) -> Runner:
    """Compile a choice for the calls of a reading."""
    state = choice._state
    version = calls.version_of(state, choice._picks, state.request.target, reading.settings.threads)
    warning = calls.miss_warning(state)
    said = _SaidMissWarning(warning.kernel_name, warning.ranges, path_of(reading.key, ".json"))
    return Runner(replace(version, miss_warning=said), reading.interface)
