"""From the arguments of `lab.check` to what is to be run, and on which inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from poseidon_lab.calls import reading
from poseidon_lab.calls.call import Call, calls_in
from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.calls.pooling import Example, sizes_of
from poseidon_lab.calls.surrogates.choosing import stand_in_for
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain, lost_predicate
from poseidon_lab.ir.function import Function
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.entry import enter, python_function
from poseidon_lab.study.reading import read_study
from poseidon_lab.study.study import Study
from poseidon_lab.targets.points import Program

# Calls of one pattern and one shape are measured together, which mostly takes a fraction of a second for a group.
_MOST_GROUPS = 64
ORIGINAL = "your own Python function"
_BASELINE = "the kernel as the lab compiles it"


@dataclass(frozen=True, eq=False)
class Subject:
    """Code to check, and the kernel with the inputs that give its exact values."""

    domain: Domain
    # This names the code for the report.
    title: str
    # The code is one of these two. With neither, it is the baseline.
    python: Callable[..., Any] | None = None
    program: Program | None = None
    # This is what a trace follows, or else the reason why nothing can be traced. None means the kernel as written.
    traced: Function | str | None = None
    # These are the points to use, if no new ones can be drawn.
    sample: Sample | None = None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subjects:
    subjects: Sequence[Subject]
    # This many of the user's calls are in none of them.
    calls_left_out: int = 0


def choice_in(source: Any) -> Choice | None:
    """Return the choice that a source stands for: itself, or the latest pick or else the baseline of a study."""
    if isinstance(source, str | PathLike) and fspath(source).endswith(".study"):
        source = read_study(source)
    if isinstance(source, Study):
        return source.picks[-1] if source.picks else source.baseline
    return source if isinstance(source, Choice) else None


def as_written(domain: Domain, remarks: Sequence[str] = ()) -> Subject:
    """Return the kernel's original as the subject, or its baseline if it has no Python function."""
    python = domain.kernel.python
    return Subject(domain, ORIGINAL if python else _BASELINE, python, remarks=tuple(filter(None, remarks)))


def of_kernel(source: Any, inputs: Any, where: Callable[..., Any] | None, launch: Any, seed: int) -> Subjects:
    """Return the subjects for what `explore` takes. Unlike `explore`, this keeps the calls of every kind and shape."""
    calls = calls_in(inputs)
    function = python_function(source) if calls and len(calls) > 1 and launch is None else None
    if calls is None or function is None:
        entry = enter(source, inputs, where, launch, seed, warns_of_constants=False)
        # The remarks on windows and copies speak of a search.
        remarks = entry.warnings if entry.domain.stand_in else entry.remarks
        return Subjects([as_written(_without_copies(entry.domain), remarks)])

    rng = np.random.default_rng(seed)
    subjects: list[Subject] = []
    concrete = []
    for call in calls:
        if call.drawn(rng) is call:
            concrete.append(call)
        else:
            subjects += of_kernel(function, call, where, None, seed).subjects
    left_out = len(concrete)
    for made, count in _groups(function, concrete, seed):
        left_out -= count
        if made.examples:
            domain, on_rows = reading.domain_of(made, where, seed)
            subjects.append(as_written(_measurable(domain, seed), on_rows))
        if len(subjects) >= _MOST_GROUPS:
            break
    if not subjects:
        raise LabError("Every call has an empty array, so there is nothing to check.")
    return Subjects(subjects, left_out)


def _groups(function: Any, calls: Sequence[Call], seed: int) -> Iterator[tuple[reading.Reading, int]]:
    """Yield a reading for each group of calls with one pattern and the same shapes, and the size of the group.

    A call with an empty array has no result to check, and is not among the reading's examples.
    """
    while calls:
        made = reading.read_calls(function, calls, seed)
        reading.check_calls(made)
        passing = Passing(made.kernel.body, made.interface)
        by_sizes: dict[tuple[Any, ...], list[Example]] = {}
        for example in made.examples:
            try:
                sizes = sizes_of(passing, passing.arguments(example.values))
            except Unfit as reason:
                raise LabError(
                    f"The kernel cannot run a call that {made.kernel.name} takes: {reason}."
                ) from None
            by_sizes.setdefault(sizes, []).append(example)
        for group in sorted(by_sizes.values(), key=_importance, reverse=True):
            filled = [each for each in group if all(np.size(value) for value in each.values.values())]
            yield replace(made, examples=filled), len(group)
        pattern = made.interface.pattern
        calls = [call for call in calls if not reading.examples_for(pattern, function, [call])[0]]


def _importance(group: Sequence[Example]) -> tuple[int, int]:
    """Where not all groups are checked, the most frequent go first, and then the largest, whose sums lose most."""
    return len(group), sum(np.size(value) for value in group[0].values.values())


def of_choice(choice: Choice, inputs: Any, where: Callable[..., Any] | None, seed: int) -> Subjects:
    """Return the subject for a choice: on its study's inputs, or on new ones as `choice.compare` takes them."""
    state = choice._state
    picks = choice._picks
    domain = state.request.domain
    sample = None
    if inputs is not None:
        domain = _measurable(replace(choice._domain_for(inputs), where=where), seed)
    else:
        scoring = state.runs.needed_scoring()
        if where is not None:
            domain = replace(domain, where=where)
        if domain.where is lost_predicate:
            sample = scoring.sample
        domain = _without_copies(domain)
    if not picks:
        return Subjects([replace(as_written(domain), sample=sample)])

    programs = state.runs.programs
    title = f"the choice {choice.label}"
    if programs.scoring_target != state.request.target:
        title += ", with the CPU standing in for its target"
    untraceable = [pick.change.why_untraceable for pick in picks if pick.change.why_untraceable]
    traced = untraceable[0] if untraceable else state.versions.function(picks)
    program = programs.optimized(picks, programs.scoring_target)
    return Subjects([Subject(domain, title, program=program, traced=traced, sample=sample)])


def _measurable(domain: Domain, seed: int) -> Domain:
    """Return the domain, or windows of its calls if those are too large for exact values."""
    return _without_copies(stand_in_for(domain, seed).domain)


def _without_copies(domain: Domain) -> Domain:
    """Return a single call alone, without the changed copies that a search needs. The user has not given those."""
    if domain.stand_in and domain.stand_in.calls and not domain.surrogate:
        return replace(domain, sources=dict(domain.stand_in.calls.arrays), stand_in=None)
    return domain
