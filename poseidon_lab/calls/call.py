"""`lab.call`: the arguments of one call, in which distributions may stand for numbers and arrays."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial import structures
from poseidon_lab.inputs.distributions import Distribution, InOut, Output
from poseidon_lab.ir.types import F64

# A distribution is looked for inside this many containers or objects, which also ends the search in a cycle.
_DEEPEST_DISTRIBUTION = 5
# The arguments themselves lie inside this many containers, which do not count.
_WRAPPING = 2


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """The arguments of one call. `lab.call` and `lab.record` make these."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    # A recorded call of a method or a callable object has a copy of that, with the object as it was at the time.
    function: Any = None
    # In a call that was drawn, this has the distribution of each drawn value, by the value's id.
    distributions: Mapping[int, Distribution] = field(default_factory=dict)

    def drawn(self, rng: np.random.Generator) -> "Call":
        """Return the call with a value in the place of each distribution, or the call itself if it has none."""
        distributions = {}

        def value_for(spec: Distribution | Output | InOut) -> Any:
            if isinstance(spec, InOut):
                return _substituted(spec.values, value_for, 0)
            if isinstance(spec, Output):
                return np.zeros(spec.shape)
            row = spec.draw(rng, 1, F64)[0]
            value = row if spec.shape else float(row)
            distributions[id(value)] = spec
            return value

        given = (self.args, self.kwargs)
        drawn = _substituted(given, value_for, -_WRAPPING)
        if drawn is given:
            return self
        return replace(self, args=drawn[0], kwargs=drawn[1], distributions=distributions)

    def __repr__(self) -> str:
        keywords = [f"{name}={_brief(value)}" for name, value in self.kwargs.items()]
        return f"call({', '.join([*map(_brief, self.args), *keywords])})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{value.dtype} array of shape {value.shape}>"
    return str(value) if isinstance(value, Distribution) else reprlib.repr(value)


def _substituted(value: Any, value_for: Callable[[Any], Any], depth: int) -> Any:
    """Return `value` with each distribution and buffer replaced. A structure that holds none is not copied."""
    if isinstance(value, Distribution | Output | InOut):
        return value_for(value)
    if isinstance(value, float | int) or depth >= _DEEPEST_DISTRIBUTION or not structures.is_structure(value):
        return value
    before = structures.entries(value)
    after = {key: _substituted(entry, value_for, depth + 1) for key, entry in before.items()}
    if all(after[key] is entry for key, entry in before.items()):
        return value
    if structures.is_frozen(type(value)):
        return structures.assemble(type(value), after)
    copy = structures.blank(type(value))
    for key, entry in after.items():
        structures.put(copy, key, entry)
    return copy


def call(*args: Any, **kwargs: Any) -> Call:
    """Describe a call of a Python function, as inputs for `explore`. Pass what you would pass to the function.

    Floats, complex numbers and arrays are read at run time, and so are integers where they can be. `lab.uniform`
    and its kin may stand for a float or an array. A tuple is a tuple, and not a range. None, strings, truth values
    and functions are fixed: the kernel is made for these values.

    >>> def decay(t, rate, mode="exact"):
    ...     return 1 - np.exp(-rate * t) if mode == "exact" else rate * t
    >>> found = lab.explore(decay, lab.call(np.geomspace(1e-9, 1, 500), rate=lab.uniform(0.5, 2)))
    >>> found.baseline.bits > 5 and found.most_accurate().bits < 1
    True
    """
    return Call(args, kwargs)


def calls_in(inputs: Any) -> list[Call] | None:
    """Return the calls if the inputs are a call or a list of calls, and None if they are of another kind."""
    if isinstance(inputs, Call):
        return [inputs]
    if not isinstance(inputs, list | tuple):
        return None
    if not inputs:
        raise LabError(
            "The list of calls is empty. lab.record fills its list when the with block ends, "
            "and only if the function was called in it."
        )
    others = [entry for entry in inputs if not isinstance(entry, Call)]
    if len(others) == len(inputs):
        return None
    if others:
        raise LabError(
            f"The list of calls holds a {type(others[0]).__name__}. Make each entry with lab.call."
        )
    return list(inputs)
