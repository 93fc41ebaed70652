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
}


def submit(message: Mapping[str, Any], store: Store, worker: Worker) -> None:
    """A message has an `id`, an `action` with its `args`, and the `generation` of the page that sent it."""
    name, args = message["action"], message["args"]
    seen = store.state.notices

    def explore() -> None:
        store.explore(lambda study: study.with_inputs(changed_inputs(study, *args)), seen)

    def act(state: State) -> State:
        request = _REQUESTS[name]
        if request.is_about_one_study and message["generation"] != state.generation:
            return state.with_alerts("That was meant for the earlier study, so nothing was done.")
        return request.action(state, *args)

    if name == "explore":
        worker.submit(Job(message["id"], explore, name, is_slow=True, stage=("Exploring", 0)), (name,))
    elif name == "time_all":
        # It waits for a search to end, which would disturb the timings and then replace them.
        job = Job(
            message["id"],
            lambda: store.perform(actions.time_all, seen),
            name,
            is_slow=True,
            stage=("Waiting to time", 0),
        )
        worker.submit(job, (name,))
    else:
        worker.submit(Job(message["id"], lambda: store.perform(act, seen), name), _REQUESTS[name].supersedes)
