"""Finds out what the original makes of pandas' Series, which the drop-in does at its first such call."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.calls.series import SeriesRules
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.convention import Container, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.targets.points import Points

# Each mix of Series and arrays costs four runs of the original. With more arrays than this, only the mixes with one
# Series and with nothing but Series are tried.
_MOST_MIXED_ARRAYS = 3
# The key names the inputs that are Series. The value has the outputs that then are, each with the inputs that name it.
SeriesTable = Mapping[tuple[str, ...], Mapping[Output, tuple[str, ...]]]


def series_table(body: Function, interface: Interface, points: Points) -> SeriesTable:
    """Return the mixes of Series and arrays that the drop-in serves, whatever their labels are."""
    pattern = interface.pattern
    passing = Passing(body, interface)
    names = _may_be_series(pattern, passing)
    if pattern.function is None or not names:
        return {}
    values = passing.values_at(points, 0, pattern.examples)
    rules = SeriesRules(interface, passing)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_MIXED_ARRAYS else (1, len(names))
    table = {}
    for mix in itertools.chain.from_iterable(itertools.combinations(names, size) for size in sizes):
        try:
            own_names = _result_names(interface, rules, values, {name: name for name in mix})
            one_name = _result_names(interface, rules, values, dict.fromkeys(mix, mix[0]))
        except Unfit:
            continue
        if set(own_names.values()) <= {None, *mix} and own_names.keys() == one_name.keys():
            table[mix] = {output: _namers(own_names[output], one_name[output], mix) for output in own_names}
    return table


def _may_be_series(pattern: Pattern, passing: Passing) -> list[str]:
    vectors = [one for one in pattern.inputs if one.form.container is Container.ARRAY and one.form.rank == 1]
    return [one.name for one in vectors if one not in passing.written]


def _result_names(
    interface: Interface, rules: SeriesRules, values: Mapping[str, Any], names: Mapping[str, str]
) -> dict[Output, Any]:
    """Return the name of each output that is a Series, if these inputs are Series of these names. Or raise Unfit."""
    import pandas as pd

    # Labels that are no positions show whether the original indexes by label.
    series = {
        key: pd.Series(values[key], -1 - np.arange(len(values[key])), name=name)
        for key, name in names.items()
    }
    _, labelled = rules.unlabelled({**values, **series})
    outputs = {output: labelled(output, 0.0) for output in outputs_of(interface)}
    return {output: value.name for output, value in outputs.items() if isinstance(value, pd.Series)}


def _namers(with_own_names: str | None, with_one_name: str | None, mix: tuple[str, ...]) -> tuple[str, ...]:
    """Return the inputs whose common name a result takes, given its name in those two cases."""
    if with_own_names:
        return (with_own_names,)
    return mix if with_one_name else ()
