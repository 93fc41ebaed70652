"""Wires a choice to the code that writes it into the user's files, by the language that the kernel came from."""

from os import PathLike

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.errors import LabError
from poseidon_lab.files import user_path
from poseidon_lab.patches.c.source import has_source
from poseidon_lab.patches.diff import ChangedFile, unified_diff
from poseidon_lab.study.shipping import c_patching
from poseidon_lab.study.shipping.python_patch import patched_file
from poseidon_lab.study.shipping.python_subject import kernel_with_function
from poseidon_lab.study.state import StudyState


def patch(state: StudyState, picks: Picks, root: str | PathLike[str] | None) -> str:
    """Return the unified diff that puts the picks into the kernel's source. Without picks it is empty."""
    if not picks:
        return ""
    return unified_diff(_changed_files(state, picks), None if root is None else user_path(root))


def _changed_files(state: StudyState, picks: Picks) -> list[ChangedFile]:
    kernel = state.request.kernel
    if with_function := kernel_with_function(state):
        return [patched_file(state, picks, with_function)]
    if has_source(kernel):
        return c_patching.changed_files(state, picks)
    raise LabError(f"{kernel.name} has no Python or C file to patch. Use choice.source() for its text.")
