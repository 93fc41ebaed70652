"""Wires calls into a study: as inputs on the way in, and as a drop-in and its timing on the way out."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.calls import reading, timing
from poseidon_lab.calls.call import Call
from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.calls.finding import Finder
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.learning import Learner
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.passing import Passing
from poseidon_lab.calls.pausing import originals_only
from poseidon_lab.calls.pooling import pooled
from poseidon_lab.calls.surrogates.choosing import windows_for
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError, collected_warnings, warn
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.cpu.target import CpuTarget
from poseidon_lab.targets.cpu.threads import checked_threads
from poseidon_lab.targets.misses import MissWarning
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import Timing


def baseline_drop_in(function: Any, /, *args: Any, **kwargs: Any) -> DropIn:
    """Return the drop-in for a function as it is written, given one call. Nothing is explored or checked."""
    made = reading.read_calls(function, [Call(args, kwargs)])
    body = made.kernel.body
    return DropIn(made.kernel.name, function, Finder(body, Version(body, CpuTarget()), made.interface))


def miss_warning(state: StudyState) -> MissWarning:
    """Return the warning for a call that misses a choice's guards, which names the arguments that are out of range."""
    domain = state.request.domain
    scalars = [
        param for param in domain.kernel.body.params if not param.rank and param.name in domain.sources
    ]
    return MissWarning(domain.kernel.name, {param.name: domain.range_of(param) for param in scalars})


def version_of(state: StudyState, picks: Picks, target: Target, threads: int = 1) -> Version:
    """Return what a drop-in compiles for these picks."""
    speculative = state.versions.speculative(picks) if picks and target.speculates else None
    has_product = state.runs.programs.has_product
    function = state.versions.function(picks)
    return Version(function, target, speculative, has_product, miss_warning(state), checked_threads(threads))


def drop_in(state: StudyState, picks: Picks, target: Target, threads: int = 1) -> DropIn:
    kernel = state.request.kernel
    origin = origin_of(kernel)
    if origin is None and kernel.python is None:
        raise LabError(
            f"A drop-in replaces a Python function, and this study of {kernel.name} holds none. Use choice.jit(). "
            "A study keeps its drop-in when it is saved or pickled only if it was explored with calls."
        )
    version = version_of(state, picks, target, threads)
    if origin is None:
        # This raises at once if the target's device is missing.
        target.array_module()
        points = state.runs.needed_scoring().sample.points
        return DropIn(kernel.name, kernel.python, Learner(kernel, version, points))
    return DropIn(kernel.name, kernel.python, Finder(kernel.body, version, origin.needed_interface()))


@originals_only()
def time(
    state: StudyState,
    choices: Iterable[Picks],
    target: Target,
    *,
    beside_original: Sequence[Picks] | None = None,
    briefly: bool = False,
) -> dict[Picks, Timing]:
    """Time the choices and the baseline, and the original if the study holds it.

    `beside_original` are the choices to compare with the original, by default all of them.
    """
    timed = state.runs.time(choices, target, briefly=briefly)
    compared = list(timed if beside_original is None else beside_original)
    if compared and state.request.kernel.python:
        has_calls = origin_of(state.request.kernel) is not None
        timed |= _on_calls(state, timed, compared, target) if has_calls else _on_points(state, timed)
    state.runs.remember_timings(timed, target)
    return timed


def _on_points(state: StudyState, timed: dict[Picks, Timing]) -> dict[Picks, Timing]:
    """Return the timings with their speed-ups over the original, or nothing if that cannot be timed."""
    original = timing.nanoseconds_on_points(state.request.kernel, state.runs.timed_points())
    if not original:
        return {}
    return {
        picks: replace(each, speedup_over_original=original / each.median) for picks, each in timed.items()
    }


def _on_calls(
    state: StudyState, timed: dict[Picks, Timing], compared: Sequence[Picks], target: Target
) -> dict[Picks, Timing]:
    """Return timings with both speed-ups of their drop-ins, on the user's own calls and with all that a call costs."""
    origin = origin_of(state.request.kernel)
    assert origin
    choices = list(dict.fromkeys([(), *compared]))
    drop_ins = [drop_in(state, picks, target).in_place_of for picks in choices]
    pattern = origin.needed_interface().pattern
    with collected_warnings():
        speedups = timing.speedups_on_calls(pattern, origin.calls, drop_ins, on_cpu=target == CpuTarget())
    return {
        picks: replace(
            timed[picks], speedup_over_original=speedup, speedup_over_baseline=speedup / speedups[0]
        )
        for picks, speedup in zip(choices, speedups)
    }


def small_enough(domain: Domain, state: StudyState) -> Domain:
    """Return new inputs to compare or trace on, or with a warning, windows of them if they are too large for that."""
    if origin_of(domain.kernel) is None:
        return domain
    windows = windows_for(domain, state.request.options.run.seed)
    if windows is not domain:
        warn("The call is too large for exact values, so windows of it are taken.", stacklevel=4)
    return windows


def specs_for(kernel: Kernel, calls: Sequence[Call], seed: int) -> dict[str, Any]:
    """Return the inputs that calls give a kernel that exists. Raise a LabError if it cannot serve one of them."""
    origin = origin_of(kernel)
    if origin is None:
        return _specs_by_name(kernel, calls)
    interface = origin.needed_interface()
    drawn = [call.drawn(np.random.default_rng([seed, number])) for number, call in enumerate(calls)]
    examples, reasons = reading.examples_for(interface.pattern, kernel.python, drawn)
    if reasons:
        raise LabError(f"A call does not fit the kernel {kernel.name}, since {reasons[0]}.")
    specs, count = pooled(Passing(kernel.body, interface), examples, is_one_call=len(calls) == 1)
    if count < len(calls):
        raise LabError(
            f"The arrays of {kernel.name} must have the same shapes in these calls, and not be empty."
        )
    return specs


def _specs_by_name(kernel: Kernel, calls: Sequence[Call]) -> dict[str, Any]:
    """Return the inputs for a kernel that was read without calls, and so has a parameter for each argument."""
    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in kernel.arguments
    ]
    try:
        named = [
            inspect.Signature(parameters).bind_partial(*call.args, **call.kwargs).arguments for call in calls
        ]
        if len(named) == 1:
            return {
                name: list(value) if isinstance(value, tuple) else value for name, value in named[0].items()
            }
        return {name: np.stack([each[name] for each in named]) for name in named[0]}
    except (TypeError, ValueError, KeyError) as error:
        raise LabError(
            f"The calls do not fit {kernel.name}({', '.join(kernel.arguments)}): {error}."
        ) from None
