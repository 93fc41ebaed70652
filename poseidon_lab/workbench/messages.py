"""What the browser may ask for. It sends a message when the user acts, and at no other time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from poseidon_lab.workbench import actions, keeping
from poseidon_lab.workbench.state import State
from poseidon_lab.workbench.store import Store
from poseidon_lab.workbench.tabs.inputs import changed_inputs
from poseidon_lab.workbench.worker import Job, Worker


@dataclass(frozen=True)
class _Request:
    # From the state and the message's arguments to the next state. Exploring is no such function.
    action: Callable[..., State] | None
    # Whether it would mean something else if another study has taken the place of the one on its page.
    is_about_one_study: bool = False
    # The older requests that it makes pointless.
    supersedes: tuple[str, ...] = ()
    # Whether it is about the pick that the requests before it lead to.
    needs_earlier: bool = False
    # A slow request waits for the other slow ones, and shows this meanwhile.
    waiting: str = ""


def _tolerate(state: State, exponent: float) -> State:
    return actions.tolerate(state, 10.0**exponent)


def _add_rewrite(state: State, unit: str | None, fields: Mapping[str, str]) -> State:
    return actions.add_rewrite(state, fields["rewrite"], unit)


def _trace(state: State, whose: str, point: int) -> State:
    return actions.trace(state, point, whose)


# `choose` changes one unit of the pick before it, so it supersedes nothing.
_PICKING = ("select", "tolerate", "choose", "confirm")
_REQUESTS = {
    "select": _Request(actions.select_rows, is_about_one_study=True, supersedes=_PICKING),
    "tolerate": _Request(_tolerate, supersedes=_PICKING),
    "choose": _Request(actions.choose, is_about_one_study=True),
    "confirm": _Request(actions.confirm),
    "add_rewrite": _Request(_add_rewrite, is_about_one_study=True),
    "remove_rewrite": _Request(actions.remove_rewrite, is_about_one_study=True),
    "trace": _Request(_trace, is_about_one_study=True, supersedes=("trace",)),
    "run_on": _Request(actions.run_on),
    "set": _Request(actions.set_field),
    "save": _Request(keeping.save, is_about_one_study=True, needs_earlier=True),
    "report": _Request(keeping.report, is_about_one_study=True, needs_earlier=True),
    "assign": _Request(keeping.assign, is_about_one_study=True, needs_earlier=True),
    "explore": _Request(None, supersedes=("explore",), waiting="Waiting to explore"),
    # A search would disturb the timings, and its study would then replace them.
    "time_all": _Request(actions.time_all, supersedes=("time_all",), waiting="Waiting to time"),
}


def submit(message: Mapping[str, Any], store: Store, worker: Worker) -> None:
    """A message has an `id`, an `action` with its `args`, and the `generation` of the page that sent it."""
    request = _REQUESTS[message["action"]]
    args = message["args"]
    seen = store.state.notices

    def act(state: State) -> State:
        assert request.action
        if request.is_about_one_study and message["generation"] != state.generation:
            return state.with_alerts("That was meant for the earlier study, so nothing was done.")
        return request.action(state, *args)

    def work() -> None:
        try:
            if request.action:
                store.perform(act, seen)
            else:
                store.explore(lambda study: study.with_inputs(changed_inputs(study, *args)), seen)
        except Exception as error:
            # On the worker's thread nobody would see it.
            store.show_failure(error, seen)

    job = Job(message["id"], work, message["action"], needs_earlier=request.needs_earlier)
    if request.waiting:
        job.is_slow = True
        job.stage = (request.waiting, 0)
    worker.submit(job, request.supersedes)
