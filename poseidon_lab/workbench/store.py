"""Holds a workbench's state. Every change of it passes through `Store.perform`."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.errors import collected_warnings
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

        def clear_and_act(state: State) -> State:
            unseen = tuple(notice for notice in state.notices if notice not in seen)
            return action(replace(state, notices=unseen))

        with self._lock:
            state = self.change(clear_and_act)
            if state.choice.rows in state.timings:
                return state
            return self.change(actions.time_pick)

    def explore(self, explored: Callable[[Study], Study], seen: tuple[Notice, ...]) -> State:
        """Show a new study. The search holds no lock, so that the old study can be used meanwhile."""
        pulse(("Exploring", 0))
        with collected_warnings() as alerts:
            study = explored(self.state.study)
        study._picked(study._current())
        return self.perform(lambda state: actions.replace_study(state, study).with_alerts(*alerts), seen)

    def change(self, action: Action) -> State:
        """If the action or the drawing fails or is cancelled, the study, the state and the page stay."""
        with self._lock, _lock_of(self.state.study):
            with self.state.study._all_or_nothing():
                pulse()
                with collected_warnings() as alerts:
                    state = actions.completed(action(self.state))
                state = state.with_alerts(*alerts)
                view = draw(state)
            self.state = state
            self._publish(view)
            return state


def _lock_of(study: Study) -> threading.RLock:
    return _STUDY_LOCKS.setdefault(study, threading.RLock())
