"""What a domain keeps of the real calls, when other points are explored in their place."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from poseidon_lab.targets.points import Points

# A saved or pickled study holds the real calls only if they take at most this much room.
_MOST_STORED_BYTES = 2**22


class Kind(StrEnum):
    """Where the explored points come from. Each value is also a word of `Choice.evidence`."""

    # They are small windows of calls that are too large to explore.
    SURROGATE = "surrogate"
    # They are a single small call and slightly changed copies of it, since one point says too little.
    PERTURBED = "perturbed"


@dataclass(frozen=True, eq=False)
class StandIn:
    """The real calls behind a domain's points."""

    kind: Kind
    # These are the real shape of each array, and the real range of each argument that is data.
    shapes: Mapping[str, tuple[int, ...]]
    ranges: Mapping[str, tuple[float, float]]
    # Picks are confirmed and timed on these calls. A stored study may lack them.
    calls: Points | None
    # This says that `calls` are all the real calls, and not a sample of them.
    has_every_call: bool = True
    # If even compiled code would take too long on the real calls, `calls` are smaller, and this gives their sizes.
    reduced_to: str = ""
    # This is True in a stored study that lacks the real inputs. Its domain's specs are then the explored points.
    lacks_inputs: bool = False

    def for_storage(self) -> "StandIn":
        """Return it as a saved or pickled study holds it: without its calls, if those are large."""
        calls = self.calls
        if calls and sum(array.nbytes for array in calls.arrays.values()) > _MOST_STORED_BYTES:
            calls = None
        has_inputs = calls is not None and self.has_every_call and not self.reduced_to
        return replace(self, calls=calls, lacks_inputs=not has_inputs)
