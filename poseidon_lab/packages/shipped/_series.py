"""Takes pandas' Series where they mean to the original what their arrays do. It never imports pandas."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._support import refuse

# The key names the arguments that are Series. The value has each result that is then a Series too, with the
# arguments whose name it takes if they agree.
Rules = Mapping[tuple[str, ...], Mapping[str, tuple[str, ...]]]


class Labels:
    """The Series among a call's arguments."""

    def __init__(self, series: Mapping[str, Any], rule: Mapping[str, tuple[str, ...]]) -> None:
        self._series = series
        self._rule = rule

    def put(self, result: str, array: Any) -> Any:
        """Return a result as the original would: as a Series, or as it is."""
        if result not in self._rule:
            return array
        names = {self._series[argument].name for argument in self._rule[result]}
        first = next(iter(self._series.values()))
        return type(first)(
            array, index=first.index, name=names.pop() if len(names) == 1 else None, copy=False
        )


_NO_LABELS = Labels({}, {})


def unlabelled(rules: Rules, arguments: dict[str, Any], *, takes_nan: bool) -> tuple[Any, ...]:
    """Return the labels of a call, and then each of these arguments, with an array in the place of a Series."""
    kind = getattr(sys.modules.get("pandas"), "Series", None)
    if kind is None or kind not in map(type, arguments.values()):
        return _NO_LABELS, *arguments.values()
    series = {name: value for name, value in arguments.items() if type(value) is kind}
    if tuple(series) not in rules:
        refuse(f"the original is not known to take a Series for {' and '.join(series)} as it takes an array")
    first = next(iter(series))
    for name, value in series.items():
        if not value.index.identical(series[first].index):
            refuse(f"{first} and {name} have different indexes, which pandas aligns")
        if not isinstance(value.dtype, np.dtype):
            refuse(f"{name} is a Series of {value.dtype}")
        if not takes_nan and value.hasnans:
            refuse(f"{name} is a Series with a NaN, which pandas may skip")
    arrays = arguments | {name: value.to_numpy() for name, value in series.items()}
    return Labels(series, rules[tuple(series)]), *arrays.values()
