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
    action: Callable[..., State]
    # Whether its arguments name rows or points, which mean something else in another study.
    is_about_one_study: bool = False
    # The older requests that it makes pointless.
    supersedes: tuple[str, ...] = ()


# `choose` changes one unit of the pick before it, so it supersedes nothing.
_PICKING = ("select", "tolerate", "choose", "confirm")
_REQUESTS = {
    "select": _Request(actions.select_rows, is_about_one_study=True, supersedes=_PICKING),
    "tolerate": _Request(
        lambda state, exponent: actions.tolerate(state, 10.0**exponent), supersedes=_PICKING
    ),
    "choose": _Request(actions.choose, is_about_one_study=True),
    "confirm": _Request(actions.confirm),
    "add_rewrite": _Request(
        lambda state, unit, fields: actions.add_rewrite(state, fields["rewrite"], unit),
        is_about_one_study=True,
    ),
    "remove_rewrite": _Request(actions.remove_rewrite, is_about_one_study=True),
    "trace": _Request(
        lambda state, whose, point: actions.trace(state, point, whose),
        is_about_one_study=True,
        supersedes=("trace",),
    ),
    "run_on": _Request(actions.run_on),
    "set": _Request(actions.set_field),
    "save": _Request(keeping.save),
    "report": _Request(keeping.report),
    "assign": _Request(keeping.assign),
    "time_all": _Request(actions.time_all),
}
# What each slow job shows until it starts. Timing waits for a search, which would disturb and then replace it.
_SLOW = {"explore": "Exploring", "time_all": "Waiting to time"}


def submit(message: Mapping[str, Any], store: Store, worker: Worker) -> None:
    """A message has an `id`, an `action` with its `args`, and the `generation` of the page that sent it."""
    name, args = message["action"], message["args"]
    seen = store.state.notices

    def act(state: State) -> State:
        request = _REQUESTS[name]
        if request.is_about_one_study and message["generation"] != state.generation:
            return state.with_alerts("That was meant for the earlier study, so nothing was done.")
        return request.action(state, *args)

    def work() -> None:
        try:
            if name == "explore":
                store.explore(lambda study: study.with_inputs(changed_inputs(study, *args)), seen)
            else:
                store.perform(act, seen)
        except Exception as error:
            # On the worker's thread nobody would see it.
            store.show_failure(error, seen)

    if name in _SLOW:
        job = Job(message["id"], work, name, is_slow=True, stage=(_SLOW[name], 0))
        worker.submit(job, supersedes=(name,))
    else:
        worker.submit(Job(message["id"], work, name), _REQUESTS[name].supersedes)
