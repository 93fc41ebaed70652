"""Gathers the candidates of every kind for one kernel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from poseidon_lab.candidates.candidate import Candidate, Remark
from poseidon_lab.candidates.change import Change
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.guards.decisions import roundings_of
from poseidon_lab.candidates.guards.replacements import matched_roundings


@dataclass(frozen=True)
class Kind:
    """A kind of candidate: the class of its changes, and the function that proposes them."""

    change: type[Change]
    # None for a kind whose candidates come from a stage of their own, as matrix products do.
    propose: Callable[[Context], Iterable[Candidate | Remark]] | None


def propose(kinds: Sequence[Kind], context: Context) -> list[Candidate | Remark]:
    """Ask each kind in turn for its candidates, and for remarks on what it skipped and why its search stopped."""
    results: list[Candidate | Remark] = []
    for kind in kinds:
        if kind.propose:
            proposed = list(kind.propose(context))
            results += proposed
            context.earlier += [result for result in proposed if isinstance(result, Candidate)]
    if context.options.rewrites.guard:
        return _without_lost_roundings(results, context)
    return results


def _without_lost_roundings(results: list[Candidate | Remark], context: Context) -> list[Candidate | Remark]:
    """Drop each replacement that has dissolved a rounding such as `floor`.

    A guard could not then make it round as the original does.
    """
    roundings = roundings_of(context.function)
    site_of = {(site.subgraph, site.output): site for site in context.site_units}
    kept: list[Candidate | Remark] = []
    for result in results:
        if isinstance(result, Candidate) and result.replacement:
            replacement = result.replacement
            site = site_of[replacement.subgraph, replacement.output]
            if matched_roundings(replacement, site, roundings) is None:
                message = f"{result.name} was dropped: it does not keep the roundings as they are written."
                result = Remark(result.unit, "dropped", message, result.location)
        kept.append(result)
    return kept
