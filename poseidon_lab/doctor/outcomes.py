"""How a check ends, other than by returning what it saw."""

from poseidon_lab.errors import LabError


class NotInstalled(LabError):
    """An optional part is not there. The message says how to get it."""


class NotApplicable(LabError):
    """There is nothing to check on this machine, and nothing to install."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise LabError(fault)
