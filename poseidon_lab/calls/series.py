"""Lets a drop-in take pandas' Series where they mean to the original what their arrays do.

Whether they do is found out once for each kind of call, by running the original on Series and on their arrays.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.calls.places import values_of_outputs
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.calls.running import OutOfTime, Tracer
from poseidon_lab.frontends.partial.leaves import is_series
from poseidon_lab.ir.convention import Output

# A pointwise function shows what it does with labels on this many rows.
_TRIED_ROWS = 16
# The original may run this long on them. If it takes longer, such calls are handed to it.
_SECONDS = 10.0
# pandas may add in another order than NumPy, which changes far less than another meaning does. These are relative
# tolerances, by the bytes of a float.
_TOLERANCES = {4: 1e-4, 8: 1e-9}
# Names are part of a call's kind, and a program may make up a new name for every Series.
_MOST_KINDS = 256

# This has the name of each output that is a Series, or else the reason why the original must be called.
_Rule = Mapping[Output, Any] | str


class SeriesRules:
    """Knows, for one interface, which outputs are Series when some inputs are."""

    def __init__(self, interface: Interface, passing: Passing) -> None:
        self._interface = interface
        self._is_pointwise = bool(passing.column_names)
        self._written = {one.name for one in passing.written}
        self._rules: dict[tuple[Any, ...], _Rule] = {}

    def unlabelled(self, values: Mapping[str, Any]) -> tuple[dict[str, Any], Callable[[Output, Any], Any]]:
        """Return the values with arrays for Series, and a function that labels an output. Or raise Unfit."""
        import pandas as pd

        series = {name: value for name, value in values.items() if is_series(value)}
        arrays = {**values, **{name: value.to_numpy() for name, value in series.items()}}
        first, *others = series
        index = series[first].index
        for name in others:
            if not series[name].index.identical(index):
                raise Unfit(f"{first} and {name} have different indexes, which pandas aligns")
        for name in series:
            if name in self._written:
                raise Unfit(f"{name} is a Series, and is written")
            if not self._is_pointwise and np.isnan(arrays[name]).any():
                raise Unfit(f"{name} is a Series with a NaN, which pandas may skip")
        labels_are_positions = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
        kind = (labels_are_positions, *((name, value.name) for name, value in series.items()))
        rule = self._rules.get(kind)
        if rule is None:
            rule = self._find_rule(arrays, series, labels_are_positions)
            if len(self._rules) >= _MOST_KINDS:
                self._rules.clear()
            self._rules[kind] = rule
        if isinstance(rule, str):
            raise Unfit(rule)

        def labelled(output: Output, value: Any) -> Any:
            if output not in rule or output.argument:
                return value
            return pd.Series(value, index=index, name=rule[output], copy=False)

        return arrays, labelled

    def _find_rule(
        self, arrays: dict[str, Any], series: Mapping[str, Any], labels_are_positions: bool
    ) -> _Rule:
        """Run the original with and without labels, and return the rule for calls of this kind."""
        import pandas as pd

        if self._interface.pattern.function is None:
            return "only the original can show what becomes of a Series"
        length = len(next(iter(series.values())))
        # The rows of a pointwise function can be repeated. Any other needs two to show that it reorders them.
        fewest_rows = 1 if self._is_pointwise else 2
        if length < fewest_rows:
            # This is raised, and not returned as the rule, since a longer Series may do.
            raise Unfit("the first Series is too short to show what the original does with its labels")
        if self._is_pointwise:
            rows = np.linspace(0, length - 1, _TRIED_ROWS).astype(int)
            columns = [name for name, value in arrays.items() if np.shape(value) == (length,)]
            arrays = arrays | {name: np.asarray(arrays[name])[rows] for name in columns}
            length = _TRIED_ROWS
        # No position is among these labels, so that indexing by label fails.
        index = pd.RangeIndex(length) if labels_are_positions else pd.Index(np.arange(2 * length, length, -1))
        with_labels = {
            name: pd.Series(arrays[name], index, name=value.name) for name, value in series.items()
        }
        tracer = Tracer(_SECONDS)
        try:
            plain = values_of_outputs(self._interface, tracer.run(self._interface.pattern, arrays))
            labelled = values_of_outputs(
                self._interface, tracer.run(self._interface.pattern, arrays | with_labels)
            )
        except (Exception, OutOfTime) as error:
            return (
                f"the original does not take a Series as it takes an array ({type(error).__name__}: {error})"
            )
        names = {}
        for output in outputs_of(self._interface):
            value = labelled[output]
            if is_series(value):
                if not value.index.equals(index):
                    return "the original returns a Series with an index of its own"
                names[output] = value.name
            if not _are_close(plain[output], value):
                return "the original gives other values for a Series than for its array"
        return names


def _are_close(plain: Any, labelled: Any) -> bool:
    first = np.asarray(plain)
    second = np.asarray(labelled)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    tolerance = _TOLERANCES[first.real.dtype.itemsize] if first.dtype.kind in "fc" else 0
    return bool(np.allclose(first, second, rtol=tolerance, atol=0, equal_nan=True))
