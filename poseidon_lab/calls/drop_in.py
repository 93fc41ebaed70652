"""A compiled kernel in the place of the Python function that it was made from."""

import functools
import math
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.calls.entries.serving import write_entry
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import CpuLauncher, Version, launcher_for
from poseidon_lab.calls.passing import Passing, Unfit
from poseidon_lab.calls.results import Finished, ResultBuilder, outputs_of
from poseidon_lab.calls.series import SeriesRules
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.errors import LabError, warn
from poseidon_lab.frontends.partial.patterns import Match
from poseidon_lab.frontends.partial.signatures import ANY_CALL, signature_or_none
from poseidon_lab.frontends.partial.structures import StandsForFunction
from poseidon_lab.targets.cpu.entries.dispatch import Dispatcher
from poseidon_lab.targets.cpu.entries.writer import EntryWriter, Unsupported


class Runner:
    """Serves the calls that fit one interface."""

    def __init__(self, version: Version, interface: Interface) -> None:
        self.interface = interface
        self._passing = Passing(version.function, interface)
        self._launcher = launcher_for(version, self._passing)
        self._builder = ResultBuilder(interface)
        self._allocate: Callable[..., Any] = np.zeros if interface.needs_zeros else np.empty
        self._series = SeriesRules(interface, self._passing)
        # These are the positions of the results that are numbers, if Python may raise where they are not finite.
        self._must_be_finite: list[int] = []
        if interface.python_may_raise:
            numbers = [output for output in outputs_of(interface) if not output.form.rank]
            self._must_be_finite = [position for output in numbers for position in output.results]
        # These arrays are restored if the call is handed to the original after the kernel has written them.
        self._backed_up: list[str] = []
        if self._launcher.needs_backup or self._must_be_finite:
            self._backed_up = [one.name for one in self._passing.written]

    @property
    def changes_arguments(self) -> bool:
        """Whether a call may write to the caller's arrays or objects."""
        return bool(self._passing.written or self.interface.updates)

    def run(self, match: Match) -> Any:
        """Do what the original would. Raise Unfit, with the arguments as they were, if the kernel cannot."""
        for constant in self.interface.constants:
            if not constant.is_unchanged():
                raise Unfit(f"{constant.name} has changed since the kernel was made")
        passing = self._passing
        values = match.values
        labelled = None
        if match.has_series:
            values, labelled = self._series.unlabelled(values)
        if self.interface.updates:
            _require_separate_objects(match)
        if self.interface.needs_contiguous:
            passing.require_contiguous(values)
        if passing.written:
            passing.require_writable(values)
        shape = passing.shape_of(values)
        arguments = passing.arguments(values)
        if passing.made:
            passing.add_made_arrays(arguments, self._allocate)
        if self._backed_up or self._must_be_finite or 0 in shape:
            results = self._run_checked(arguments, shape)
        else:
            results = self._launcher.run(arguments, shape)
        if passing.written:
            passing.write_back(values, arguments)
        return self._builder.finish(Finished(match, arguments, shape, results), labelled)

    def write_entry(self, count: int, keywords: tuple[str, ...], out: EntryWriter) -> Typed:
        """Write the native entry for the calls that have `count` positional arguments and these keywords."""
        if self._backed_up or not isinstance(self._launcher, CpuLauncher):
            raise Unsupported
        return write_entry(out, self.interface, self._launcher, self._must_be_finite, count, keywords)

    def _run_checked(self, arguments: dict[str, Any], shape: tuple[int, ...]) -> Sequence[Any]:
        """Run the kernel and check its results. Before Unfit is raised, the written arrays are restored."""
        if 0 in shape:
            # One point is run in place of none, for the checks on the numbers and the results that come from them.
            shape = (1,)
            arguments |= {name: np.ones(1, arguments[name].dtype) for name in self._passing.column_names}
        backups = {name: arguments[name].copy() for name in self._backed_up}
        try:
            results = self._launcher.run(arguments, shape)
            for position in self._must_be_finite:
                number = results[position].flat[0] if shape else results[position]
                if not math.isfinite(number):
                    raise Unfit("a result is not finite, where Python may raise an exception")
        except Unfit:
            for name, backup in backups.items():
                arguments[name][...] = backup
            raise
        return results


def _require_separate_objects(match: Match) -> None:
    """Raise Unfit if one mutable object is in two places, since the kernel would not see a change through both."""
    mutable = [id(holder) for holder in match.holders.values() if not isinstance(holder, tuple)]
    if len(set(mutable)) < len(mutable):
        raise Unfit("one object is in two places where the example had two objects")


# Given a call's arguments and its callable, this returns a runner with the call's match, or raises Unfit.
FindRunner = Callable[[Sequence[Any], Mapping[str, Any], Any], tuple[Runner, Match]]


class DropIn(Dispatcher, StandsForFunction):
    """What `choice.drop_in()` returns. `fallbacks` counts the calls that it has handed to the original."""

    def __init__(self, name: str, original: Any, find: FindRunner) -> None:
        """`original` is None for a study that was saved or pickled."""
        super().__init__(self._call_in_python)
        self.__name__ = name
        if original is not None:
            functools.update_wrapper(self, original, updated=())
        self.__signature__ = signature_or_none(original) or ANY_CALL
        self.fallbacks = 0
        self._original = original
        self._find = find
        self._has_warned = False

    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call_as(self._original, args, kwargs)

    def call_as(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Serve a call of `function`, which is the original or the same method of another object."""
        try:
            runner, match = self._find(args, kwargs, function)
            if function is self._original and not match.has_series:
                spelling = (len(args), tuple(kwargs))
                self._add_entry((runner, spelling), functools.partial(runner.write_entry, *spelling))
            return runner.run(match)
        except Unfit as unfit:
            reason = str(unfit)
        if function is None:
            raise LabError(
                f"This call needs the original {self.__name__}, which a saved or pickled study does not hold: {reason}."
            )
        self.fallbacks += 1
        if not self._has_warned:
            self._has_warned = True
            message = f"The drop-in for {self.__name__} handed a call to the original, since {reason}."
            warn(f"{message} It counts such calls in .fallbacks, and does not warn again.", stacklevel=3)
        return function(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Act as a method in a class. If a bound method was explored, `instance` takes the place of its object."""
        if instance is None:
            return self
        if isinstance(self._original, types.MethodType) and not isinstance(self._original.__self__, type):
            return _Rebound(self, types.MethodType(self._original.__func__, instance))
        return types.MethodType(self, instance)

    def in_place_of(self, function: Any) -> Callable[..., Any]:
        """Return what serves the calls of `function`, which is the original or a copy of it."""
        return self if function is self._original else _Rebound(self, function)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # Pickle finds a function by its name. Where the drop-in has taken the original's, that name finds the drop-in.
        qualified_name = getattr(self, "__qualname__", "")
        named: Any = sys.modules.get(self.__module__)
        for name in qualified_name.split("."):
            named = getattr(named, name, None)
        if named is self:
            return qualified_name
        return DropIn, (self.__name__, self._original, self._find)

    def __deepcopy__(self, memo: dict[int, Any]) -> "DropIn":
        """Stay the same object, as a function does."""
        return self

    def __repr__(self) -> str:
        return f"<drop-in for {self.__name__}>"


class _Rebound:
    """The drop-in for a bound method, as the method of another object."""

    def __init__(self, drop_in: DropIn, method: types.MethodType) -> None:
        self._drop_in = drop_in
        self.__wrapped__ = method

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._drop_in.call_as(self.__wrapped__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._drop_in, name)
