"""Finds the runner for a call of a kernel that was made from calls.

A program passes a float in one call and an np.float64 in the next without knowing it. The two may differ in what they
promote to and in the types of the results, so the function is read again for each such mix. If that gives the very
same kernel, the choice serves the mix too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from poseidon_lab.calls.drop_in import FindRunner, Runner
from poseidon_lab.calls.interface import Interface, interface_of
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.origin import Origin
from poseidon_lab.calls.passing import Unfit
from poseidon_lab.errors import LabError
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.partial.patterns import Match, Pattern
from poseidon_lab.ir import stored
from poseidon_lab.ir.function import Function

# Each mix costs a reading and a compilation, and n floats have 2**n of them.
_MOST_MIXES = 16


class Finder:
    """Finds the runner for a call, and makes one for each new mix of floats."""

    def __init__(self, body: Function, version: Version, interface: Interface) -> None:
        self._body = body
        self._version = version
        self._interface = interface
        self._runner = Runner(version, interface)
        # The key has the names of the floats that are of the other type. None means that the kernel would differ.
        self._mixes: dict[tuple[str, ...], Runner | None] = {}

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], function: Any) -> tuple[Runner, Match]:
        match = self._interface.pattern.match(args, kwargs, function, swaps_floats=True)
        if isinstance(match, str):
            raise Unfit(match)
        if not match.swapped:
            return self._runner, match
        if match.swapped not in self._mixes and len(self._mixes) < _MOST_MIXES:
            self._mixes[match.swapped] = self._runner_for(match.swapped)
        runner = self._mixes.get(match.swapped)
        if runner is None:
            raise Unfit(str(self._interface.pattern.match(args, kwargs, function)))
        return runner, match

    def __reduce__(self) -> tuple[Any, ...]:
        interface = self._interface
        if interface.pattern.function is None:
            return _from_origin, (self._body, self._version, Origin(interface))
        return _from_pattern, (self._body, self._version, replace(interface.pattern), interface.covered)

    def _runner_for(self, swapped: tuple[str, ...]) -> Runner | None:
        """Read the function with these floats of the other type. Return None unless that gives the same kernel."""
        pattern = self._interface.pattern
        if pattern.function is None:
            return None
        interface = read_again(self._body, pattern.swapping(swapped), self._interface.covered)
        return Runner(self._version, interface) if interface else None


def read_again(body: Function, pattern: Pattern, covered: set[tuple[str, int]] | None) -> Interface | None:
    """Read the pattern's function, and return its interface if the kernel comes out as `body`."""
    try:
        specialized = partial.specialize(pattern, covered)
    except LabError:
        return None
    if len(specialized.pattern.inputs) != len(pattern.inputs):
        return None
    function = replace(specialized.function, name=body.name)
    if _text_of(function) != _text_of(body):
        return None
    return interface_of(specialized, covered)


def _text_of(function: Function) -> str:
    """Return text by which functions can be compared. Unlike ==, it takes a NaN for itself and tells -0.0 from 0.0."""
    return repr(stored.write_function(function))


def _from_origin(body: Function, version: Version, origin: Origin) -> Finder:
    return Finder(body, version, origin.needed_interface())


def _from_pattern(
    body: Function, version: Version, pattern: Pattern, covered: set[tuple[str, int]] | None
) -> FindRunner:
    """Unpickle a finder. The function is read again, since its code and its globals are those of this process."""
    interface = read_again(body, pattern, covered)
    return Finder(body, version, interface) if interface else _find_none


def _find_none(args: Sequence[Any], kwargs: Mapping[str, Any], function: Any) -> tuple[Runner, Match]:
    raise Unfit("the function or a global that it reads has changed since the drop-in was pickled")
