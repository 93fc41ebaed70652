"""Finds out how a package's function is called: as the drop-in is, or else as `jit()` is."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.finding import read_again
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.learning import Learner
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.calls.series import SeriesRules
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.convention import Container, Form, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32
from poseidon_lab.targets.points import Points

# Each mix of Series and arrays costs four runs of the original. With more arrays than this, only the mixes with one
# Series and with nothing but Series are tried.
_MOST_MIXED_ARRAYS = 3
# The key names the inputs that are Series. The value has the outputs that then are, each with the inputs that name it.
SeriesTable = Mapping[tuple[str, ...], Mapping[Output, tuple[str, ...]]]


@dataclass(frozen=True, eq=False)
class Calling:
    """How the function is called."""

    body: Function
    # Without an interface, the function is called as `jit()` is.
    interface: Interface | None = None
    # These are the shapes of the arrays that `jit()` makes in place of taking them.
    output_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # A kernel that was read without calls takes any value that means the same as a parameter's type.
    converts: bool = False
    # Whether a float and an np.float64 may stand for each other, and the outputs whose type then follows theirs.
    swaps_floats: bool = False
    follow_floats: frozenset[Output] = frozenset()
    series: SeriesTable = field(default_factory=dict)


def calling_for(
    kernel: Kernel, version: Version, points: Points, output_shapes: Mapping[str, tuple[int, ...]]
) -> Calling:
    """Return how the kernel is called. The original is run at the first of the `points`, if it is at hand."""
    body = kernel.body
    origin = origin_of(kernel)
    if origin and origin.interface:
        interface = origin.interface
        if any(one.form.is_jax for one in interface.pattern.inputs):
            raise LabError(
                f"A package needs only NumPy. Explore {kernel.name} with NumPy's arrays, not JAX's."
            )
        calling = Calling(body, interface, series=_series_table(body, interface, points))
        return _with_swapped_floats(calling, interface)
    if kernel.python and (learned := learned_interface(kernel, version, points)):
        return Calling(body, learned, converts=True)
    return Calling(body, output_shapes=output_shapes)


def is_double(form: Form) -> bool:
    """Whether this is the form of a float or of an np.float64."""
    return form.dtype == "float64" and form.container in (Container.PYTHON, Container.SCALAR)


def learned_interface(kernel: Kernel, version: Version, points: Points) -> Interface | None:
    """Return how the original packs its results for Python's numbers and NumPy's arrays, if that can be seen."""
    assert kernel.python
    values = {name: points.column(name)[0] for name in kernel.arguments}
    values = {name: value.copy() if value.ndim else value.item() for name, value in values.items()}
    parameters = inspect.signature(kernel.python, follow_wrapped=False).parameters
    args = [values.pop(name) for name, one in parameters.items() if one.kind is not one.KEYWORD_ONLY]
    try:
        interface = Learner(kernel, version, points).interface_for(args, values)
    except Unfit:
        return None
    return replace(interface, python_may_raise=_has_partial_operation(kernel.body))


def _has_partial_operation(body: Function) -> bool:
    """Whether the kernel divides or calls a function, where Python may raise. Sums and products never do."""
    used = {instr.op for instr in body.instructions()} & OPERATORS.keys()
    return any(op == "div" or not OPERATORS[op].symbol for op in used)


def _with_swapped_floats(calling: Calling, interface: Interface) -> Calling:
    """Let floats and np.float64 stand for each other, if the kernel is the same with all of either type."""
    pattern = interface.pattern
    if pattern.function is None:
        # The two differ only in what they make of a narrower float.
        return replace(calling, swaps_floats=all(value.type is not F32 for value in calling.body.home))
    doubles = [one for one in pattern.inputs if is_double(one.form)]
    readings = []
    for container in (Container.PYTHON, Container.SCALAR):
        swapped = [one.name for one in doubles if one.form.container is not container]
        reading = (
            read_again(calling.body, pattern.swapping(swapped), interface.covered) if swapped else interface
        )
        if reading is None:
            return calling
        readings.append(outputs_of(reading))
    outputs = outputs_of(interface)
    following = [output for output, first, second in zip(outputs, *readings) if first.form != second.form]
    return replace(calling, swaps_floats=True, follow_floats=frozenset(following))


def _series_table(body: Function, interface: Interface, points: Points) -> SeriesTable:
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
