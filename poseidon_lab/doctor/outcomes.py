"""The ways in which a check can end without passing."""

from poseidon_lab.errors import LabError


class NotInstalled(LabError):
    """An optional part is not there. The message says how to get it."""


class NotApplicable(LabError):
    """There is nothing to check on this machine, and nothing to install."""


def require(holds: object, fault: str) -> None:
    """Fail the check, with `fault` as the reason, unless the condition holds."""
    if not holds:
        raise LabError(fault)
