"""Holds a workbench's state, changes it one action at a time, and publishes the drawing of each result."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.api import Study
from poseidon_lab.errors import LabError, collected_warnings
from poseidon_lab.progress import pulse
from poseidon_lab.workbench import actions
from poseidon_lab.workbench.page import View, draw
from poseidon_lab.workbench.state import Notice, State

Action: TypeAlias = Callable[[State], State]


class Store:
    """The current state of one workbench. Any thread may call its methods.

    The methods take `dismissed`, the notices that were on show when the user acted, and clear only those notices.
    So a notice that came up while the action waited its turn stays until the user has had a chance to read it.
    """

    def __init__(self, study: Study, target: str, publish: Callable[[View], None]) -> None:
        """Make the first state, and record and time its choice. `publish` is called with the drawing of each state."""
        self._publish = publish
        self._lock = threading.RLock()
        with study.transaction():
            self.state = actions.initial_state(study, target)
            actions.record_pick(study, self.state.choice)
            self._change(actions.time_pick, dismissed=())

    def perform(self, action: Action, dismissed: tuple[Notice, ...]) -> State:
        """Apply the action, publish the resulting state, and return that state.

        If the action gives a new choice or target that has not been timed, time it and publish a second time.
        """
        with self._lock:
            earlier_comparison = self.state.picked
            state = self._change(action, dismissed)
            # An action makes a new comparison whenever it picks a choice or switches the target.
            is_same_run = state.picked is earlier_comparison
            if is_same_run or state.is_timed:
                return state
            return self._change(actions.time_pick, dismissed=())

    def explore(self, next_study: Callable[[Study], Study], dismissed: tuple[Notice, ...]) -> list[str]:
        """Show the study that `next_study` makes of the current one, and return the warnings that this gave.

        The user's typed rewrites are copied to the new study. No lock is held during the search, so the current
        study can be used meanwhile.
        """
        pulse(("Exploring", 0))
        with collected_warnings() as alerts:
            earlier = self.state.study
            study = next_study(earlier)
            actions.copy_rewrites(earlier, study)
        self.perform(lambda state: actions.replace_study(state, study).with_alerts(*alerts), dismissed)
        return alerts

    def show_failure(self, error: Exception, dismissed: tuple[Notice, ...]) -> None:
        """Show an error as an alert. Anything but a LabError is unexpected, and is shown with its type."""
        text = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
        self._change(lambda state: state.with_alerts(text), dismissed)

    def _change(self, action: Action, dismissed: tuple[Notice, ...]) -> State:
        """Make the next state with `action`, then store it, publish its drawing and return it.

        Before the action, the state catches up with changes that were made to the study from elsewhere. After the
        action, the trace is computed if the Trace tab needs one. Warnings from these three steps become alerts.

        If any step or the drawing fails or is cancelled, the study, the state and the page stay as they were.
        """
        with self._lock:
            notices = tuple(notice for notice in self.state.notices if notice not in dismissed)
            state = replace(self.state, notices=notices)
            with state.study.transaction():
                # `pulse` raises `Cancelled` if the user cancelled the action while it waited for the locks.
                pulse()
                with collected_warnings() as alerts:
                    state = actions.catch_up(state)
                    state = action(state)
                    state = actions.fill_in_trace(state)
                state = state.with_alerts(*alerts)
                view = draw(state)
                # This is the last moment at which a cancelled action can be undone.
                pulse()
            self.state = state
            self._publish(view)
            return state
