"""Pools the calls of one pattern into the inputs of their kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.distributions import Distribution

# Where distributions stand beside a short column, the column is repeated until there are this many points, so that
# the distributions are drawn often enough to search and score.
_FEWEST_DRAWS = 5120


@dataclass(frozen=True, eq=False)
class Example:
    """One concrete call of a pattern."""

    # This has the value of each input.
    values: Mapping[str, Any]
    # This has the distribution of each input that was drawn.
    distributions: Mapping[str, Distribution]


def pooled(passing: Passing, examples: Sequence[Example], *, is_one_call: bool) -> tuple[dict[str, Any], int]:
    """Return a spec for each of the kernel's arguments, and how many of the examples they hold.

    `is_one_call` says that the examples are all draws of the same call, whose distributions then stay what they are.
    """
    distributions = dict(examples[0].distributions) if is_one_call else {}
    if is_one_call:
        examples = examples[:1]
    try:
        calls = [(passing.arguments(each.values), passing.shape_of(each.values)) for each in examples]
    except Unfit as reason:
        raise LabError(
            f"The kernel cannot run a call that {passing.function.name} takes: {reason}."
        ) from None
    groups: dict[tuple[Any, ...], list[tuple[dict[str, Any], int]]] = {}
    for arguments, shape in calls:
        if all(np.size(value) for value in arguments.values()) and 0 not in shape:
            groups.setdefault(sizes_of(passing, arguments), []).append((arguments, int(np.prod(shape))))
    if not groups:
        raise LabError(
            f"Every call of {passing.function.name} has an empty array. Give one that has numbers."
        )
    group = max(groups.values(), key=len)
    specs: dict[str, Any] = {}
    for param in passing.function.params:
        if param.name in distributions:
            shape = distributions[param.name].shape if param.rank else ()
            specs[param.name] = replace(distributions[param.name], shape=shape)
        elif not param.made:
            specs[param.name] = _joined(param.name, group, passing)
    if distributions.keys() & specs.keys():
        for name in set(passing.column_names) - distributions.keys():
            specs[name] = np.resize(specs[name], max(len(specs[name]), _FEWEST_DRAWS))
    return specs, len(group)


def sizes_of(passing: Passing, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return all that must be the same in calls which are points of one study."""
    shapes = [
        arguments[param.name].shape for param in passing.function.params if param.rank and not param.made
    ]
    integers = [arguments[name] for param in passing.made for name in param.sizing_arguments]
    return (*shapes, *integers)


def _joined(name: str, group: Sequence[tuple[Mapping[str, Any], int]], passing: Passing) -> Any:
    """Return an argument's data at all the points of the calls, or its one value if all calls have the same."""
    values = [arguments[name] for arguments, _ in group]
    if name in passing.column_names:
        return np.concatenate([value.reshape(-1) for value in values])
    if all(np.array_equal(value, values[0]) for value in values[1:]):
        return values[0]
    return np.repeat(values, [count for _, count in group], axis=0)
