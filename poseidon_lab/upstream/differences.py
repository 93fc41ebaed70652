"""Caveats on the costs and errors that `model="poseidon"` predicts.

Some predictions hold for only one generation of Poseidon, and some match no generation exactly.
"""

from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.coverage import never_run
from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph, subgraphs
from poseidon_lab.ir.types import EXPANSIONS
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, meets_a_floor


def differences(
    function: Function,
    profile: Profile,
    partition: Sequence[Subgraph],
    candidates: Sequence[Candidate],
    *,
    keep_never_run: bool,
) -> Iterator[str]:
    """Yield a caveat for each way in which some generation of Poseidon would give this study other costs or errors.

    `partition` has the study's subgraphs, after large ones have been split.
    """
    if caveat := _never_run_caveat(function, profile, keep_never_run=keep_never_run):
        yield caveat
    if _has_split_subgraph(partition):
        yield "A split subgraph's inputs are drawn independently, as in G2. G3 computes them from their own inputs."
    if any(meets_a_floor(profile, output) for subgraph in partition for output in subgraph.outputs):
        yield "An output's gradient is small enough for upstream's floor. The lab uses G2's, and G3's differs."
    if any(map(_uses_an_expansion, candidates)):
        yield "Expansions are priced on the lab's own routines, so their figures are near upstream's, not equal."


def _never_run_caveat(function: Function, profile: Profile, *, keep_never_run: bool) -> str:
    """Return a caveat that says which generation the lab follows for operations that never ran, or "" if all ran."""
    in_subgraphs = {value for subgraph in subgraphs(function) for value in subgraph.members}
    unreached = never_run(function, profile) & in_subgraphs
    if not unreached:
        return ""
    if keep_never_run:
        return (
            f"{count_and_location(function, unreached)} never ran. They stay in their subgraphs, as under G2's loose "
            "coverage. Later generations leave them out, as the lab does without loose_coverage."
        )
    return (
        f"{count_and_location(function, unreached)} never ran, or the profile is cut short. They are left as "
        "written, as from G3 on. For G2, which keeps them in their subgraphs, pass loose_coverage=True."
    )


def _has_split_subgraph(partition: Sequence[Subgraph]) -> bool:
    """Whether one subgraph reads a result of another, which happens only where a larger one was split."""
    results = {value for subgraph in partition for value in subgraph.members}
    return any(results.intersection(subgraph.inputs) for subgraph in partition)


def _uses_an_expansion(candidate: Candidate) -> bool:
    if candidate.retyping is None:
        return False
    return any(type_ in EXPANSIONS for type_ in candidate.retyping.formats.values())


def count_and_location(function: Function, operations: set[Value]) -> str:
    """Describe some operations for a message, by their number and by where the first of them is written."""
    location = next(instr.location for instr in slots(function) if instr.value in operations)
    count = f"{len(operations)} operation(s)"
    return f"{count} from {location}" if location else count
