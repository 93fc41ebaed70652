"""Cuts a kernel into the subgraphs that candidates are proposed for."""

from dataclasses import dataclass

from poseidon_lab.candidates.coverage import deleted_by_dce, never_run
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph, regions, split, subgraphs, without
from poseidon_lab.options import Options
from poseidon_lab.profiling.profile import Profile

# These operations never round.
_EXACT_OPERATIONS = ("neg", "fabs", "copysign", "fmin", "fmax")


@dataclass(frozen=True, eq=False)
class Partition:
    # The subgraphs that Poseidon has, in its order.
    subgraphs: list[Subgraph]
    # Those that only the lab has: lone operations, and subgraphs that span an operator which Poseidon does not
    # optimize, such as erfc. One of the latter contains some of Poseidon's.
    others: list[Subgraph]

    @property
    def all(self) -> list[Subgraph]:
        return [*self.subgraphs, *self.others]

    @property
    def largest(self) -> Subgraph | None:
        return max(self.all, key=lambda subgraph: len(subgraph.operations), default=None)

    @property
    def outermost_inexact(self) -> list[Subgraph]:
        """The subgraphs that lie in no larger one, and have an operation that rounds."""
        outermost = [inner for inner in self.all if not any(inner.members < o.members for o in self.others)]
        return [subgraph for subgraph in outermost if _rounds(subgraph)]


def _rounds(subgraph: Subgraph) -> bool:
    return any(instr.op not in _EXACT_OPERATIONS for instr in subgraph.operations)


def partition_of(
    function: Function, profile: Profile, options: Options, *, keep_never_run: bool
) -> Partition:
    """Cut the function as Poseidon does: leave out what the profile rules out, then split large subgraphs."""
    cutting = options.partition
    left_out = set() if keep_never_run else never_run(function, profile)
    connected = subgraphs(function, left_out)
    if cutting.aggressive_dce:
        deleted = deleted_by_dce(function, profile)
        remainders = [without(subgraph, deleted) for subgraph in connected]
        connected = [subgraph for subgraph in remainders if subgraph.outputs]
    pieces = []
    for subgraph in connected:
        pieces += split(subgraph, cutting.min_uses_split, cutting.min_ops_split)
    if options.follows_upstream:
        return Partition(pieces, [])
    known = {subgraph.members for subgraph in pieces}
    return Partition(pieces, [region for region in regions(function) if region.members not in known])
