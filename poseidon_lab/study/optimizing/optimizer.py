"""The kinds of call of one decorated function: when each is read, explored, and taken from the cache."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from poseidon_lab.calls.pausing import originals_only
from poseidon_lab.calls.running import Line
from poseidon_lab.errors import LabError, collected_warnings
from poseidon_lab.forks import ProcessLock
from poseidon_lab.frontends.partial.patterns import Match, Pattern
from poseidon_lab.frontends.partial.signatures import name_of
from poseidon_lab.study.optimizing import cache, kinds, search
from poseidon_lab.study.optimizing.cache import Verdict
from poseidon_lab.study.optimizing.kinds import Kind, Reading
from poseidon_lab.study.optimizing.messages import counted, described, said_if_slow, say
from poseidon_lab.study.optimizing.search import Found
from poseidon_lab.study.optimizing.settings import Settings
from poseidon_lab.study.study import Study

# Each kind costs a reading, and some microseconds of every later call that has no native entry.
_MOST_KINDS = 16
# A fixed value or a global that keeps changing must not make a program wait again and again.
_MOST_SEARCHES = 4
# A kind without a verdict looks this often for one that another process has written.
_SECONDS_BETWEEN_LOOKS = 1.0
# These say something of the moment and not of the function, so the cache does not remember them.
_PASSING_ERRORS = (MemoryError, OSError, RecursionError, Warning)


class NoStudy(LabError, AttributeError):
    """There is no study to give. It is an AttributeError too, for the tools that look at all of an object's members."""


class Optimizer:
    """One thread at a time reads or explores. The others do not wait for it, and run the original meanwhile."""

    def __init__(self, function: Any, settings: Settings) -> None:
        self.function = function
        self.settings = settings
        self.name = name_of(function)
        # The tuple is replaced and never changed, since other threads loop over it.
        self.kinds: tuple[Kind, ...] = ()
        self._turn = ProcessLock()
        self._searches = 0
        # These two are by key. They hold what this process has found, since the cache may be read-only.
        self._found: dict[str, Found] = {}
        self._lines: dict[str, set[Line]] = {}

    def find(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kind, Match] | None:
        """Return the kind of a call, which is read if it is new, or None if another thread has the turn.

        Raise a LabError if the call can have no kind.
        """
        if found := self._known(args, kwargs):
            return found
        if len(self.kinds) >= _MOST_KINDS:
            raise LabError(
                f"It has had {_MOST_KINDS} kinds of call with other fixed values, ranks or dtypes."
            )
        with self._turn.if_free() as has_turn:
            if has_turn and not self._known(args, kwargs):
                self._add_kind(kinds.pattern_of(self.function, args, kwargs))
        return self._known(args, kwargs)

    def _known(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kind, Match] | None:
        for kind in self.kinds:
            if match := kind.match(args, kwargs):
                return kind, match
        return None

    def _add_kind(self, pattern: Pattern) -> None:
        try:
            with _quietly(f"A call waits while {self.name} is read."):
                kind = Kind(pattern, self._read(pattern))
            self._take_up(kind)
        except Exception as error:
            kind = Kind(pattern, None)
            self.give_up(kind, error)
        self.kinds = (*self.kinds, kind)

    def _read(self, pattern: Pattern) -> Reading:
        """Read the function as a search would, which may take the lines that an earlier one saw executed."""
        reading = kinds.read(pattern, None, self.settings)
        if lines := self._lines.get(reading.key) or cache.read_lines(reading.key):
            # The lines may be those of another version of the file.
            with suppress(LabError):
                return kinds.read(pattern, lines, self.settings)
        return reading

    def _take_up(self, kind: Kind) -> None:
        """Settle the kind if this process or another has a verdict on its kernel."""
        kind.next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        reading = kind.needed_reading()
        if found := self._found.get(reading.key):
            self._settle(kind, found)
            return
        verdict = cache.read_verdict(reading.key)
        if verdict is None:
            return
        if not verdict.replaces:
            path = cache.path_of(reading.key, ".json")
            kind.settle(Verdict(False, f"{verdict.reason} To search again, delete {path}."))
            return
        # Whatever a damaged study raises, a new search replaces it.
        with suppress(Exception), _quietly(f"A call waits while the drop-in for {self.name} is loaded."):
            study = search.cached_study(reading)
            self._settle(kind, Found(verdict, study, study.picks[-1]))

    def _settle(self, kind: Kind, found: Found) -> None:
        reading = kind.needed_reading()
        runner = search.runner_for(found.choice, reading) if found.choice else None
        kind.settle(found.verdict, found.study, runner)
        self._found[reading.key] = found

    def advance(self, kind: Kind) -> None:
        """After a recorded call, take up another process's verdict, or explore if there are enough points."""
        has_become_due = not kind.is_due and kind.points >= self.settings.min_points
        if not has_become_due and time.monotonic() < kind.next_look:
            return
        with self._turn.if_free() as has_turn:
            if not has_turn or kind.verdict:
                return
            self._take_up(kind)
            if kind.verdict is None and kind.points >= self.settings.min_points:
                self._explore_unless_taken(kind)

    def give_up(self, kind: Kind, error: Exception) -> None:
        """Leave a kind to the original, since the lab has raised an error."""
        if kind.verdict is None:
            kind.settle(Verdict(False, described(error)))

    def _explore_unless_taken(self, kind: Kind) -> bool:
        """Get the kind a verdict. Return False, and do nothing, while another process is searching for that."""
        if not kind.is_due:
            kind.is_due = True
            self._read_recorded_calls(kind)
        with cache.search_lock(kind.needed_reading().key) as may_search:
            if kind.verdict is None:
                self._take_up(kind)
            if kind.verdict is None and may_search:
                self._explore(kind)
        return kind.verdict is not None

    def _read_recorded_calls(self, kind: Kind) -> None:
        """Read the function as the search will. The lines that the calls execute may give another kernel."""
        first_key = kind.needed_reading().key
        try:
            with _quietly(f"A call waits while {self.name} runs again on copies of its recorded calls."):
                reading = kinds.read_recorded(self.function, kind.sampler.calls(), self.settings)
        except Exception as error:
            self._conclude(kind, Found(Verdict(False, described(error))), is_lasting=_is_lasting(error))
            return
        if reading.key == first_key:
            return
        kind.adopt(reading)
        if lines := reading.interface.covered:
            self._lines[first_key] = lines
            with suppress(LabError):
                cache.write_lines(first_key, lines)

    def _explore(self, kind: Kind) -> None:
        """Search, keep what is found, and say so. Only an interrupt is raised."""
        if self._searches >= _MOST_SEARCHES:
            kind.settle(
                Verdict(False, f"This process has explored {_MOST_SEARCHES} other kinds of its calls.")
            )
            return
        self._searches += 1
        recorded = kind.sampler.calls()
        say(
            f"Exploring {self.name} for {self.settings.wanted} on {counted(len(recorded), 'recorded call')}. "
            "The program waits for this search, which takes seconds or minutes. Later runs use its result."
        )
        try:
            with _quietly():
                found = search.search(self.function, recorded, self.settings)
        except Exception as error:
            self._conclude(kind, Found(Verdict(False, described(error))), is_lasting=_is_lasting(error))
        except BaseException:
            self._searches -= 1
            kind.settle(Verdict(False, ""))
            say(f"The search was interrupted. {self.name} runs as written, unless its .study is read.")
            raise
        else:
            assert found.study
            kind.adopt(kinds.reading_of(found.study.kernel, self.settings))
            self._conclude(kind, found, is_lasting=True)

    def _conclude(self, kind: Kind, found: Found, *, is_lasting: bool) -> None:
        """Settle the kind, and if what was found `is_lasting`, write it to the cache."""
        self._settle(kind, found)
        if kind.runner:
            say(f"{self.name} now runs as its drop-in. {found.verdict.reason}")
        if not is_lasting:
            return
        key = kind.needed_reading().key
        try:
            if found.study:
                found.study.save(cache.path_of(key, ".study"))
            cache.write_verdict(key, found.verdict)
        except Exception as error:
            say(f"The next run will explore {self.name} again. {described(error)}")

    def study(self) -> Study:
        """Return the study of the first kind that has one, or else explore the kind with the most points."""
        with self._turn:
            for kind in self.kinds:
                if study := self._existing_study(kind):
                    return study
            if not self.kinds:
                raise self.no_study()
            kind = max(self.kinds, key=lambda kind: kind.points)
            if kind.points:
                self._explore_now(kind)
            if study := self._existing_study(kind):
                return study
            raise self.no_study()

    def no_study(self) -> NoStudy:
        """Return the error that says why there is no study."""
        if not self.kinds:
            return NoStudy(f"{self.name} has no study, since it has not been called in this process.")
        kind = max(self.kinds, key=lambda kind: kind.points)
        reason = kind.verdict.reason if kind.verdict else "Each of its calls has raised an exception."
        return NoStudy(f"{self.name} has no study. {reason}")

    def _existing_study(self, kind: Kind) -> Study | None:
        if kind.verdict is None:
            self._take_up(kind)
        if kind.reading and kind.verdict and not kind.study:
            with suppress(LabError):
                kind.study = search.cached_study(kind.reading)
        return kind.study

    def _explore_now(self, kind: Kind) -> None:
        """Explore, even after an interrupt, or else wait for the process that is doing so."""
        kind.verdict = None
        if self._explore_unless_taken(kind):
            return
        say(f"Another process is exploring {self.name}. This one waits for its study.")
        while not self._explore_unless_taken(kind):
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def say_if_never_explored(self) -> None:
        """At the end of a process, speak up if it has made too few calls for any search."""
        waiting = [kind for kind in self.kinds if kind.verdict is None and kind.calls]
        if not waiting or any(kind.is_due or kind.study for kind in self.kinds):
            return
        most = max(waiting, key=lambda kind: kind.points)
        say(
            f"{self.name} was not explored, since {counted(most.calls, 'call')} gave only {most.points:,} of the "
            f"{self.settings.min_points:,} points that it waits for. Give lab.optimize a lower min_points=, or read "
            "the function's .study after the calls."
        )


@contextmanager
def _quietly(if_slow: str = "") -> Iterator[None]:
    """Let the lab work whatever the program has done about warnings and NumPy's errors. A long wait is announced."""
    with originals_only(), collected_warnings(), np.errstate(all="ignore"), said_if_slow(if_slow):
        yield


def _is_lasting(error: Exception) -> bool:
    return not isinstance(error, _PASSING_ERRORS)
