"""Holds a workbench's state. It changes that one action at a time, and publishes the drawing of each result."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.errors import LabError, collected_warnings
from poseidon_lab.progress import pulse
from poseidon_lab.study.study import Study
from poseidon_lab.workbench import actions
from poseidon_lab.workbench.page import View, draw
from poseidon_lab.workbench.state import Notice, State

Action: TypeAlias = Callable[[State], State]
# Workbenches that show the same study take turns, since an action may add to its candidates and its caches.
_STUDY_LOCKS: weakref.WeakKeyDictionary[Study, threading.RLock] = weakref.WeakKeyDictionary()


class Store:
    def __init__(self, study: Study, publish: Callable[[View], None]) -> None:
        self._publish = publish
        self._lock = threading.RLock()
        with _lock_of(study):
            self.state = actions.opened(study)
            study._picked(self.state.choice)

    def perform(self, action: Action, seen: tuple[Notice, ...]) -> State:
        """Show the action's result, and then the time of its pick, if that is not known yet.

        `seen` are the notices that were on show when the user acted. They go, and any later ones stay.
        """
        with self._lock:
            state = self._change(action, seen)
            if state.choice.rows in state.timings:
                return state
            return self._change(actions.time_pick, seen=())

    def explore(self, explored: Callable[[Study], Study], seen: tuple[Notice, ...]) -> State:
        """Show a new study. The search holds no lock, so that the old study can be used meanwhile."""
        pulse(("Exploring", 0))
        with collected_warnings() as alerts:
            study = explored(self.state.study)
        study._picked(study._current())
        return self.perform(lambda state: actions.replace_study(state, study).with_alerts(*alerts), seen)

    def show_failure(self, error: Exception, seen: tuple[Notice, ...]) -> None:
        text = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
        self._change(lambda state: state.with_alerts(text), seen)

    def _change(self, action: Action, seen: tuple[Notice, ...]) -> State:
        """If the action or the drawing fails or is cancelled, the study, the state and the page stay."""
        with self._lock, _lock_of(self.state.study):
            unseen = tuple(notice for notice in self.state.notices if notice not in seen)
            with self.state.study._all_or_nothing():
                pulse()
                with collected_warnings() as alerts:
                    state = actions.completed(action(replace(self.state, notices=unseen)))
                state = state.with_alerts(*alerts)
                view = draw(state)
                pulse()
            self.state = state
            self._publish(view)
            return state


def _lock_of(study: Study) -> threading.RLock:
    return _STUDY_LOCKS.setdefault(study, threading.RLock())
