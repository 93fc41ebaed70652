"""The messages that the browser sends when the user acts, and how each is scheduled.

Each message becomes a *job*, which the worker runs on a background thread. The *pick* is the choice on show.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from poseidon_lab.workbench import actions, keeping
from poseidon_lab.workbench.state import Notice, State
from poseidon_lab.workbench.store import Store
from poseidon_lab.workbench.tabs.inputs import changed_inputs
from poseidon_lab.workbench.worker import Job, Worker


class Message(TypedDict):
    id: str
    action: str
    args: list[Any]
    # The `State.generation` of the page that sent the message. It tells which study the user was looking at.
    generation: int


@dataclass(frozen=True)
class _Request:
    """How one kind of message is handled."""

    # This takes the state and the message's arguments. It is None for "explore", which runs outside the state's lock.
    action: Callable[..., State] | None
    # Whether the message would mean something else if another study has replaced the one on its page.
    is_about_one_study: bool = False
    # The kinds of older request that it makes pointless, and so cancels.
    supersedes: tuple[str, ...] = ()
    # Whether it uses the pick that earlier requests produce. Later requests then may not cancel those earlier ones.
    needs_earlier: bool = False
    # A request with this text is slow: it queues behind other slow requests, and shows the text while it waits.
    waiting_text: str = ""


def _tolerate(state: State, slider_position: float) -> State:
    """Pick by the slider, whose position is the decimal exponent of the tolerance."""
    return actions.tolerate(state, 10.0**slider_position)


def _add_rewrite(state: State, unit: str | None, fields: Mapping[str, str]) -> State:
    return actions.add_rewrite(state, fields["rewrite"], unit)


def _trace(state: State, traced: str, point: int) -> State:
    return actions.trace(state, point, traced)


# A request for a wholly new pick cancels these. "choose" only edits the previous pick, so it cancels nothing.
_PICKING = ("select", "tolerate", "simplest", "choose", "confirm")
_REQUESTS = {
    "select": _Request(actions.select_rows, is_about_one_study=True, supersedes=_PICKING),
    "tolerate": _Request(_tolerate, supersedes=_PICKING),
    "simplest": _Request(actions.simplest, supersedes=_PICKING),
    "choose": _Request(actions.choose, is_about_one_study=True),
    "confirm": _Request(actions.confirm),
    "add_rewrite": _Request(_add_rewrite, is_about_one_study=True),
    "remove_rewrite": _Request(actions.remove_rewrite, is_about_one_study=True),
    "trace": _Request(_trace, is_about_one_study=True, supersedes=("trace",)),
    "run_on": _Request(actions.run_on),
    "set": _Request(actions.set_field),
    "save": _Request(keeping.save, is_about_one_study=True, needs_earlier=True),
    "report": _Request(keeping.report, is_about_one_study=True, needs_earlier=True),
    "package": _Request(keeping.package, is_about_one_study=True, needs_earlier=True),
    "assign": _Request(keeping.assign, is_about_one_study=True, needs_earlier=True),
    "explore": _Request(None, supersedes=("explore",), waiting_text="Waiting to explore"),
    # Timing waits for a search, which would disturb the timings, and whose study would then replace them.
    "time_all": _Request(actions.time_all, supersedes=("time_all",), waiting_text="Waiting to time"),
}


def submit(message: Message, store: Store, worker: Worker) -> None:
    """Queue the job that carries out a message, and cancel the older jobs that it supersedes."""
    request = _REQUESTS[message["action"]]
    work = partial(_carry_out, request, message, store, dismissed=store.state.notices)
    job = Job(message["id"], work, kind=message["action"], needs_earlier=request.needs_earlier)
    if request.waiting_text:
        job.is_slow = True
        job.stage = (request.waiting_text, 0)
    worker.submit(job, request.supersedes)


def _carry_out(request: _Request, message: Message, store: Store, dismissed: tuple[Notice, ...]) -> None:
    """Do what the message asks, and clear the `dismissed` notices.

    An error is shown on the page, since nobody would see it on the worker's thread.
    """
    args = message["args"]

    def act(state: State) -> State:
        assert request.action
        study_was_replaced = message["generation"] != state.generation
        if request.is_about_one_study and study_was_replaced:
            return state.with_alerts("That was meant for the earlier study, so nothing was done.")
        return request.action(state, *args)

    try:
        if message["action"] == "explore":
            store.explore(lambda study: study.with_inputs(changed_inputs(study, *args)), dismissed)
        else:
            store.perform(act, dismissed)
    except Exception as error:
        store.show_failure(error, dismissed)
