"""Holds a workbench's state, changes it one action at a time, and publishes the drawing of each result."""

import threading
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


class Store:
    """In each method, `seen` are the notices that were on show when the user acted. Only those are cleared."""

    def __init__(self, study: Study, publish: Callable[[View], None]) -> None:
        self._publish = publish
        self._lock = threading.RLock()
        with study._bench.lock:
            self.state = actions.opened(study)
            study._picked(self.state.choice)
            self._change(actions.time_pick, seen=())

    def perform(self, action: Action, seen: tuple[Notice, ...]) -> State:
        """Show the action's result, and then the time of a new pick, if that is not known yet."""
        with self._lock:
            earlier = self.state
            state = self._change(action, seen)
            if state.picked is earlier.picked or state.choice.rows in state.timings:
                return state
            return self._change(actions.time_pick, seen=())

    def explore(self, explored: Callable[[Study], Study], seen: tuple[Notice, ...]) -> list[str]:
        """Show a new study, and return its warnings. The search holds no lock, so the old study can be used."""
        pulse(("Exploring", 0))
        with collected_warnings() as alerts:
            earlier = self.state.study
            study = explored(earlier)
            actions.copy_rewrites(earlier, study)
        self.perform(lambda state: actions.replace_study(state, study).with_alerts(*alerts), seen)
        return alerts

    def show_failure(self, error: Exception, seen: tuple[Notice, ...]) -> None:
        text = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
        self._change(lambda state: state.with_alerts(text), seen)

    def _change(self, action: Action, seen: tuple[Notice, ...]) -> State:
        """If the action or the drawing fails or is cancelled, the study, the state and the page stay."""
        with self._lock:
            unseen = tuple(notice for notice in self.state.notices if notice not in seen)
            state = replace(self.state, notices=unseen)
            with state.study._all_or_nothing():
                pulse()
                with collected_warnings() as alerts:
                    state = actions.caught_up(state)
                    state = action(state)
                    state = actions.completed(state)
                state = state.with_alerts(*alerts)
                view = draw(state)
                pulse()
            self.state = state
            self._publish(view)
            return state
