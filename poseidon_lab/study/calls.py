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


def drop_in(state: StudyState, picks: Picks, target: Target, threads: int = 1) -> DropIn:
    kernel = state.request.kernel
    origin = origin_of(kernel)
    if origin is None and kernel.python is None:
        raise LabError(
            f"A drop-in replaces a Python function, and this study of {kernel.name} holds none. Use choice.jit(). "
            "A study keeps its drop-in when it is saved or pickled only if it was explored with calls."
        )
    speculative = state.versions.speculative(picks) if picks and target.speculates else None
    has_product = state.runs.programs.has_product
    function = state.versions.function(picks)
    version = Version(
        function, target, speculative, has_product, miss_warning(state), checked_threads(threads)
    )
    if origin is None:
        # This raises at once if the target's device is missing.
        target.array_module()
        points = state.runs.needed_scoring().sample.points
        return DropIn(kernel.name, kernel.python, Learner(kernel, version, points))
    return DropIn(kernel.name, kernel.python, Finder(kernel.body, version, origin.needed_interface()))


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
    compared = timed if beside_original is None else {picks: timed[picks] for picks in beside_original}
    for picks, speedup in zip(compared, _speedups_over_original(state, compared, target)):
        timed[picks] = replace(timed[picks], speedup_over_original=speedup)
    state.runs.remember_timings(timed, target)
    return timed


def _speedups_over_original(state: StudyState, timed: dict[Picks, Timing], target: Target) -> list[float]:
    """Return the speed-up of each choice, or nothing if the original cannot be timed."""
    kernel = state.request.kernel
    if kernel.python is None or not timed:
        return []
    origin = origin_of(kernel)
    if origin is None:
        original = timing.nanoseconds_on_points(kernel, state.runs.timed_points())
        return [original / each.median for each in timed.values()] if original else []
    drop_ins = [drop_in(state, picks, target).in_place_of for picks in timed]
    with collected_warnings():
        return timing.speedups_on_calls(
            origin.needed_interface().pattern, origin.calls, drop_ins, on_cpu=target == CpuTarget()
        )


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
