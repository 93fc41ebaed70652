"""`lab.read_study`."""

from os import PathLike

from poseidon_lab.files import user_path
from poseidon_lab.study.explore import explore
from poseidon_lab.study.saving.document import read_state
from poseidon_lab.study.study import Study


def read_study(path: str | PathLike[str]) -> Study:
    """Open what `study.save` wrote, without searching again.

    >>> study.save("root.study")
    >>> len(lab.read_study("root.study").frontier) == len(study.frontier)
    True
    """
    return Study(read_state(user_path(path)), explore)
