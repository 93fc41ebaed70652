"""Decides which points are explored for a domain that comes from calls.

Work is counted as in `profiling.metering`. Exact values take about a second for two million units of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poseidon_lab.calls.surrogates.copies import copies_of
from poseidon_lab.calls.surrogates.searching import Search, Window
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.sources import Source
from poseidon_lab.inputs.stand_in import Kind, StandIn
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.profiling.metering import Meter, Metered
from poseidon_lab.targets.points import KernelStopped, Points, concatenate

# A call of more work than this is explored on a surrogate, since only a handful of such points could get exact values.
_MOST_WORK_AS_IT_IS = 2**19
# A window is as large as fits this much work. Larger ones would be more like the real call, and fewer.
_WORK_PER_WINDOW = 2**17
# Where no window is that small, one may take up to this much. So may a call that cannot be made smaller at all.
_MOST_WORK_PER_WINDOW = 2**22
_MOST_WORK_WITHOUT_WINDOWS = 2**25
# All the windows together take about this much work, and there are between so many of them.
_WORK_OF_WINDOWS = 2**22
_FEWEST_WINDOWS = 4
_MOST_WINDOWS = 128
# The same goes for a small call and its copies. They stay too few to be divided, so that the call itself is scored.
_WORK_OF_COPIES = 2**19
_FEWEST_COPIES = 3
_MOST_COPIES = 31
# A call is confirmed at full size if it takes at most this much work, which is about ten seconds in double-double.
_MOST_CONFIRMED_WORK = 2**35
# Beyond that it is confirmed at a size that takes this much. Further calls are confirmed within the same amount,
# and within so many elements, up to so many calls.
_FURTHER_WORK = 2**31
_FURTHER_ELEMENTS = 2**23
_MOST_CALLS = _MOST_WINDOWS
# This keeps the random numbers of the windows apart from all others that come from the study's seed.
_STREAM = 10


class Explored(NamedTuple):
    domain: Domain
    # This is a sentence on what stands in for the calls. It is empty if they are explored as they are.
    remark: str = ""


def stand_in_for(domain: Domain, seed: int) -> Explored:
    """Return the domain to explore: windows of large calls, a single call with copies, or itself.

    Raise a LabError if a call is too large to explore, and no smaller one can be made of it.
    """
    function = domain.kernel.body
    if not cfg.loops(function) and not any(param.rank for param in function.params):
        return Explored(domain)
    rng = np.random.default_rng([seed, _STREAM])
    calls = _real_calls(domain, rng)
    meter = Meter(function, optimize=False)
    try:
        runs = [meter.run(call, _MOST_WORK_AS_IT_IS) for call in calls]
    except KernelStopped:
        # Sampling will meet the same stop, and explain it.
        return Explored(domain)
    if not all(runs):
        return _on_windows(domain, calls, meter, rng)
    if domain.rows == 1 and runs and runs[0]:
        return _with_copies(domain, calls[0], runs[0], meter, rng)
    return Explored(domain)


def windows_for(domain: Domain, seed: int) -> Domain:
    """Return windows of the domain's calls if those would take far too long to get exact values, or else the domain."""
    function = domain.kernel.body
    if not cfg.loops(function):
        return domain
    rng = np.random.default_rng([seed, _STREAM])
    calls = _real_calls(domain, rng)
    meter = Meter(function, optimize=False)
    if all(meter.run(call, _MOST_WORK_PER_WINDOW) for call in calls):
        return domain
    search = Search(function, calls, rng)
    if windows := search.by_size(meter, _MOST_WORK_PER_WINDOW):
        return _made_of(domain, _windows(search, _preferred(windows), meter), stand_in=None)
    return _without_windows(domain, calls, meter).domain


def _real_calls(domain: Domain, rng: np.random.Generator) -> list[Points]:
    """Return an even sample of the domain's points that `where=` allows."""
    count = int(np.clip(_FURTHER_ELEMENTS // max(1, domain.elements), 1, _MOST_CALLS))
    points = domain.draw(rng, count)
    rows = np.unique(np.linspace(0, points.count - 1, count).astype(int))
    calls = [points.take(slice(row, row + 1)) for row in rows]
    return [call for call in calls if domain.accepted_by_where(call)[0]]


def _with_copies(
    domain: Domain, call: Points, metered: Metered, meter: Meter, rng: np.random.Generator
) -> Explored:
    count = int(np.clip(_WORK_OF_COPIES // metered.work, _FEWEST_COPIES, _MOST_COPIES))
    copies = copies_of(domain.kernel.body, call, metered, meter, count, rng)
    if not copies:
        return Explored(domain)
    stand_in = StandIn(Kind.PERTURBED, _shapes(call), ranges={}, calls=call)
    return Explored(
        _made_of(domain, concatenate([call, *copies]), stand_in),
        f"One call is one point, so it is explored together with {len(copies)} copies that have other low bits.",
    )


def _on_windows(domain: Domain, calls: Sequence[Points], meter: Meter, rng: np.random.Generator) -> Explored:
    function = domain.kernel.body
    search = Search(function, calls, rng)
    by_size = search.by_size(meter, _MOST_WORK_PER_WINDOW)
    if not by_size:
        return _without_windows(domain, calls, meter)
    first = _preferred(by_size)
    windows = _windows(search, first, meter)
    confirmed, reduced_to = _confirmed_calls(function, calls, search)
    stand_in = StandIn(
        Kind.SURROGATE,
        _shapes(calls[0]),
        _ranges(domain),
        concatenate(confirmed),
        has_every_call=len(confirmed) == domain.rows,
        reduced_to=reduced_to,
    )
    where = f"at {reduced_to}" if reduced_to else "at full size"
    remark = (
        f"A call with {_sizes_text(function, calls[0])} is too large to explore, so the search and the frontier rest "
        f"on windows of it with {_sizes_text(function, first.point)}. Confirmation is {where}."
    )
    return Explored(_made_of(domain, windows, stand_in), remark)


def _windows(search: Search, first: Window, meter: Meter) -> Points:
    count = int(np.clip(_WORK_OF_WINDOWS // first.metered.work, _FEWEST_WINDOWS, _MOST_WINDOWS))
    return concatenate(search.like(first, meter, count))


def _preferred(by_size: Sequence[Window]) -> Window:
    """Return the largest window within the usual work, unless it takes a larger one to run as many loops."""
    most_loops = max(window.metered.loops_run for window in by_size)
    complete = [window for window in by_size if window.metered.loops_run == most_loops]
    affordable = [window for window in complete if window.metered.work <= _WORK_PER_WINDOW]
    return affordable[-1] if affordable else complete[0]


def _without_windows(domain: Domain, calls: Sequence[Points], meter: Meter) -> Explored:
    """Return the domain as it is if its calls are not far too large, and otherwise raise a LabError."""
    name = domain.kernel.name
    try:
        if all(meter.run(call, _MOST_WORK_WITHOUT_WINDOWS) for call in calls):
            return Explored(
                domain, "No smaller call could be made of the data, so it is explored at full size."
            )
    except KernelStopped:
        return Explored(domain)
    sizes = _sizes_text(domain.kernel.body, calls[0])
    raise LabError(
        f"A call of {name}{f' with {sizes}' if sizes else ''} is too large to explore, or does not end. With smaller "
        "arrays and counts it stops, gives results that are not finite, or still takes too long. Give a small call of "
        f"the same kind, as in lab.explore({name}, lab.call(...)) with a few thousand operations in all. "
        "The drop-in takes every size."
    )


def _confirmed_calls(function: Function, calls: Sequence[Points], search: Search) -> tuple[list[Points], str]:
    """Return calls that picks can be confirmed on in bounded time, and their sizes if those are reduced."""
    meter = Meter(function, optimize=True)
    confirmed: list[Points] = []
    work_left = _FURTHER_WORK
    for call in calls:
        metered = meter.run(call, work_left if confirmed else _MOST_CONFIRMED_WORK)
        if metered is None:
            break
        confirmed.append(call)
        work_left -= metered.work
    if confirmed:
        return confirmed, ""
    largest = search.by_size(meter, _FURTHER_WORK)[-1].point
    return [largest], _sizes_text(function, largest)


def _made_of(domain: Domain, points: Points, stand_in: StandIn | None) -> Domain:
    """Return the domain with the points in the place of its data. A distribution of floats only takes their shape."""
    sources: dict[str, Source] = {}
    for param in domain.kernel.body.params:
        source = domain.sources[param.name]
        array = points.arrays[param.name]
        if isinstance(source, Distribution) and param.type.is_float:
            sources[param.name] = replace(source, shape=array.shape[1:])
        elif np.array_equal(array[1:], array[:-1]):
            sources[param.name] = array[:1].copy()
        else:
            sources[param.name] = array
    output_shapes = {name: points.arrays[name].shape[1:] for name in domain.output_shapes}
    return replace(domain, sources=sources, output_shapes=output_shapes, stand_in=stand_in)


def _shapes(call: Points) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in call.arrays.items()}


def _ranges(domain: Domain) -> dict[str, tuple[float, float]]:
    return {param.name: domain.range_of(param) for param in domain.kernel.body.params if not param.made}


def _sizes_text(function: Function, call: Points) -> str:
    """Spell the shapes and the integers of a call, as in "u of shape (8, 8), steps = 4"."""
    parts = []
    for param in function.params:
        array = call.arrays[param.name]
        if param.rank and not param.made:
            parts.append(f"{param.name} of shape {array.shape[1:]}")
        elif not param.rank and not param.type.is_float:
            parts.append(f"{param.name} = {array[0]}")
    return ", ".join(parts)
