"""The actions of the Keep and Export tabs, which take work out of the workbench: into files, and into variables.

Each action gets the `fields` of its form, as the user typed them. The *pick* is the choice on show.
"""

import keyword
import os
import shlex
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from IPython.core.getipython import get_ipython

from poseidon_lab.errors import LabError
from poseidon_lab.files import user_path
from poseidon_lab.workbench.actions import record_pick
from poseidon_lab.workbench.state import Notice, Overwrite, State


def save(state: State, fields: Mapping[str, str], overwrite: bool = False) -> State:
    """Record the pick in the study, and save the study. If the file exists, only ask whether to `overwrite` it."""
    path = _typed_path(fields["path"])
    if os.path.isfile(path) and not overwrite:
        return _ask_to_overwrite(state, "save", path)
    # Code or another workbench may have picked since, and the file should open with what is on show.
    record_pick(state.study, state.choice)
    state.study.save(path)
    text = f"Saved. study = lab.read_study({str(path)!r}) opens it, and study.picks[-1] is this pick."
    return state.with_notices(Notice(text, is_alert=False))


def report(state: State, fields: Mapping[str, str], overwrite: bool = False) -> State:
    """Write a report on the pick. If the file exists, only ask whether to `overwrite` it."""
    path = _typed_path(fields["path"])
    if os.path.isfile(path) and not overwrite:
        return _ask_to_overwrite(state, "report", path)
    state.study.report(path, state.choice)
    return state.with_notices(Notice(f"Wrote the report to {path}", is_alert=False))


def package(state: State, fields: Mapping[str, str]) -> State:
    """Write the pick as a package. An earlier package in the folder is replaced, and nothing else ever is."""
    folder = state.choice.package(_typed_path(fields["path"], "folder"), name=fields["name"].strip() or None)
    text = f"Wrote the package. Install it with pip install {shlex.quote(str(folder))}"
    return state.with_notices(Notice(text, is_alert=False))


def assign(state: State, fields: Mapping[str, str]) -> State:
    """Record the pick in the study, and put the study and the pick in two of the notebook's variables."""
    shell = get_ipython()
    if shell is None:
        raise LabError("There is no notebook to assign to. Use widget.study and widget.choice.")
    study_name = _variable_name(fields["study"], state.study, shell.user_ns)
    choice_name = _variable_name(fields["choice"], state.choice, shell.user_ns)
    if study_name == choice_name:
        raise LabError("The study and the pick need different names.")
    record_pick(state.study, state.choice)
    shell.user_ns.update({study_name: state.study, choice_name: state.choice})
    text = f"The variable {study_name} now holds this study, and {choice_name} this pick."
    return state.with_notices(Notice(text, is_alert=False))


def _typed_path(text: str, kind: str = "file") -> Path:
    # File managers copy a path with quotes round it.
    name = text.strip().strip("\"'")
    if not name:
        raise LabError(f"Type the name of a {kind}.")
    return user_path(name).absolute()


def _ask_to_overwrite(state: State, action: str, path: Path) -> State:
    return state.with_notices(Notice(f"{path} exists already.", overwrite=Overwrite(action, path)))


def _variable_name(text: str, value: object, namespace: Mapping[str, object]) -> str:
    """Return the typed `text` as the name of a variable to hold `value`.

    Raise a LabError if it is no valid name, or if assigning would overwrite a value of another type.
    """
    # Python normalizes the names in code in this way.
    name = unicodedata.normalize("NFKC", text.strip())
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LabError(f"{name!r} cannot be the name of a variable.")
    if name in namespace and not isinstance(namespace[name], type(value)):
        raise LabError(f"{name} holds a value of type {type(namespace[name]).__name__}. Type another name.")
    return name
