"""Where the figures of `model="poseidon"` hold for one generation of Poseidon only, or for none exactly."""

from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.coverage import deleted_by_dce, never_run
from poseidon_lab.candidates.precision import cuts_through_a_tie
from poseidon_lab.candidates.units import Candidate, Retyping
from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.subgraphs import subgraphs
from poseidon_lab.ir.types import EXPANSIONS
from poseidon_lab.profiling.profile import Profile, meets_a_floor
from poseidon_lab.upstream.poseidon_model import PoseidonPricer


def differences(
    pricer: PoseidonPricer, candidates: Sequence[Candidate], keep_never_run: bool
) -> Iterator[str]:
    function, profile = pricer.function, pricer.profile
    in_subgraphs = {value for subgraph in subgraphs(function) for value in subgraph.members}
    if idle := never_run(function, profile) & in_subgraphs:
        if keep_never_run:
            yield (
                f"{_listed(function, idle)} never ran. They stay in their subgraphs, as under G2's loose "
                "coverage. Later generations leave them out, as the lab does without loose_coverage."
            )
        else:
            yield (
                f"{_listed(function, idle)} never ran, or the profile is cut short. They are left as "
                "written, as from G3 on. For G2, which keeps them in their subgraphs, pass loose_coverage=True."
            )
    members = {value for part in pricer.judges for value in part.members}
    if any(members.intersection(part.inputs) for part in pricer.judges):
        yield "A split subgraph's inputs are drawn independently, as in G2. G3 computes them from their own inputs."
    if any(meets_a_floor(profile, output) for part in pricer.judges for output in part.outputs):
        yield "An output's gradient is small enough for upstream's floor. The lab uses G2's, and G3's differs."
    formats = {
        t for pick in candidates if isinstance(pick.change, Retyping) for t in pick.change.formats.values()
    }
    if formats & EXPANSIONS.keys():
        yield "Expansions are priced on the lab's own routines, so their figures are near upstream's, not equal."


def tie_warning(pick: Candidate, item: str, profile: Profile) -> str:
    """For a string that is used without the export's profile."""
    if not isinstance(pick.change, Retyping) or not cuts_through_a_tie(pick.change, profile):
        return ""
    return (
        f"{item} gives different formats to operations that are equally sensitive. Generations of "
        "Poseidon order such a tie differently, unless they read the profile that choice.export(folder) writes."
    )


def dce_warning(function: Function, profile: Profile) -> str:
    deleted = deleted_by_dce(function, profile) - never_run(function, profile)
    if not deleted:
        return ""
    return (
        f"With aggressive_dce, Poseidon deletes {_listed(function, deleted)}, and whatever used them is "
        "undefined. The lab's own code still computes them."
    )


def _listed(function: Function, values: set[Value]) -> str:
    location = next(instr.location for instr in slots(function) if instr.value in values)
    count = f"{len(values)} operation(s)"
    return f"{count} from {location}" if location else count
