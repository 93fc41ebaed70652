"""The actions that take work out of the workbench: into files, and into the notebook's variables."""

import keyword
import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import user_path
from poseidon_lab.workbench.state import Notice, State


def save(state: State, fields: Mapping[str, str], overwrite: bool = False) -> State:
    path = _typed_path(fields["path"])
    if os.path.isfile(path) and not overwrite:
        return _asking(state, "save", path)
    # Code or another workbench may have picked since, and the file should open with what is on show.
    state.study._picked(state.choice)
    state.study.save(path)
    text = f"Saved. study = lab.read_study({str(path)!r}) opens it, and study.picks[-1] is this pick."
    return state.with_notices(Notice(text, is_alert=False))


def report(state: State, fields: Mapping[str, str], overwrite: bool = False) -> State:
    path = _typed_path(fields["path"])
    if os.path.isfile(path) and not overwrite:
        return _asking(state, "report", path)
    state.study.report(path, state.choice)
    return state.with_notices(Notice(f"Wrote the report to {path}", is_alert=False))


def assign(state: State, fields: Mapping[str, str]) -> State:
    """A variable that holds another kind of value is not overwritten."""
    from IPython.core.getipython import get_ipython

    shell = get_ipython()
    if shell is None:
        raise LabError("There is no notebook to assign to. Use widget.study and widget.choice.")
    study_name = _variable(fields["study"], state.study, shell.user_ns)
    choice_name = _variable(fields["choice"], state.choice, shell.user_ns)
    if study_name == choice_name:
        raise LabError("The study and the pick need different names.")
    state.study._picked(state.choice)
    shell.user_ns.update({study_name: state.study, choice_name: state.choice})
    text = f"The variable {study_name} now holds this study, and {choice_name} this pick."
    return state.with_notices(Notice(text, is_alert=False))


def _typed_path(text: str) -> Path:
    # File managers copy a path with quotes round it.
    name = text.strip().strip("\"'")
    if not name:
        raise LabError("Type the name of a file.")
    return user_path(name).absolute()


def _asking(state: State, action: str, path: Path) -> State:
    return state.with_notices(Notice(f"{path} exists already.", unwritten=(action, path)))


def _variable(text: str, value: object, namespace: Mapping[str, Any]) -> str:
    # Python normalizes the names in code in this way.
    name = unicodedata.normalize("NFKC", text.strip())
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LabError(f"{name!r} cannot be the name of a variable.")
    held = namespace.get(name, value)
    if not isinstance(held, type(value)):
        raise LabError(f"{name} holds a value of type {type(held).__name__}. Type another name.")
    return name
