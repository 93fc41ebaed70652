"""Tries a piece of the user's code, and its replacement, on special values and on other types than the study's."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

SPECIAL_VALUES = [
    sign * size
    for size in (0.0, 1.0, 2.0, 0.5, 5e-324, 1e-200, 1e-17, 1e-3, 40.0, 720.0, 1e17, 1e200, 1.7e308, math.inf)
    for sign in (1, -1)
] + [math.nan]
# All combinations of special values are tried if there are at most so many, and otherwise a sample of them.
_MOST_COMBINATIONS = 4000
# One of these should be in the domain of most formulas. Each operand gets a slightly different number.
_ORDINARY_VALUES = (0.375, 7.0, -0.375, -7.0)
# A result for an ordinary value agrees if it is this close. Another branch of a complex function is far off.
_TOLERANCE = 1e-3

Convert = Callable[[float], Any]
FLOAT: Convert = float
INTEGER: Convert = math.ceil
_OTHER_TYPES: Sequence[Convert] = (
    FLOAT,
    INTEGER,
    np.float32,
    Fraction,
    lambda x: complex(-x, x),
    lambda x: np.array([x]),
    lambda x: np.array([x, x]),
    lambda x: np.array([x, x], np.float32),
    lambda x: np.array([math.ceil(x)] * 2),
    lambda x: np.array([complex(-x, x)] * 2),
    lambda x: np.ma.array([x, x], mask=[False, True]),
)


class Trial:
    """Calls the old code. `fixed` has an entry for each operand: its value in the study, or None if it varies."""

    def __init__(self, old: Callable[..., Any], fixed: Sequence[float | None]) -> None:
        self._old = old
        self._fixed = fixed
        self._count = sum(value is None for value in fixed)

    def result_type(self, convert: Convert) -> type | None:
        """Return the type that the old code gives for operands of a type, or None if it does not take them."""
        results = (_outcome(self._old, self._arguments(map(convert, point))) for point in self._ordinary())
        return next((type(result) for result in results if not isinstance(result, Exception)), None)

    def takes_arrays(self) -> bool:
        """Whether the old code takes an array for at least one operand."""
        calls = self._with_each_operand_as(lambda x: np.array([x, x]))
        return any(not isinstance(_outcome(self._old, call), Exception) for call in calls)

    def takes_the_same(self, new: Callable[..., Any]) -> bool:
        """Whether the new code takes all the types that the old takes, and gives the same types and shapes."""
        for convert in _OTHER_TYPES:
            for call in self._with_each_operand_as(convert):
                old = _outcome(self._old, call)
                if not isinstance(old, Exception) and not _are_alike(old, _outcome(new, call)):
                    return False
        return True

    def fails_anew(self, new: Callable[..., Any]) -> bool:
        """Whether the new code raises, warns or is not finite at a special value where the old code is fine."""
        for point in self._special():
            call = self._arguments(point)
            old = _outcome(self._old, call)
            if isinstance(old, Exception):
                continue
            result = _outcome(new, call)
            if isinstance(result, Exception) or (
                np.all(np.isfinite(old)) and not np.all(np.isfinite(result))
            ):
                return True
        return False

    def _arguments(self, varying: Any) -> list[Any]:
        values = iter(varying)
        return [next(values) if value is None else value for value in self._fixed]

    def _ordinary(self) -> list[list[float]]:
        return [
            [value / (1 + 0.4 * position) for position in range(self._count)] for value in _ORDINARY_VALUES
        ]

    def _with_each_operand_as(self, convert: Convert) -> Iterator[list[Any]]:
        """Yield calls in which all operands have a type, and calls in which one has it and the rest are floats."""
        for point in self._ordinary():
            yield self._arguments(map(convert, point))
            for position, value in enumerate(point):
                yield self._arguments([*point[:position], convert(value), *point[position + 1 :]])

    def _special(self) -> list[Sequence[float]]:
        if len(SPECIAL_VALUES) ** self._count <= _MOST_COMBINATIONS:
            return list(itertools.product(SPECIAL_VALUES, repeat=self._count))
        return np.random.default_rng(0).choice(SPECIAL_VALUES, (_MOST_COMBINATIONS, self._count)).tolist()


def _outcome(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Return the result of a call, or the exception that it raises. NumPy's warnings count as exceptions."""
    try:
        with np.errstate(all="raise", under="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*(np.copy(each, subok=True) if np.ndim(each) else each for each in arguments))
    except Exception as error:
        return error


def _are_alike(old: Any, new: Any) -> bool:
    if type(old) is not type(new) or np.shape(old) != np.shape(new):
        return False
    if np.asarray(old).dtype != np.asarray(new).dtype:
        return False
    return bool(np.ma.allclose(np.ma.asarray(old, complex), np.ma.asarray(new, complex), rtol=_TOLERANCE))
