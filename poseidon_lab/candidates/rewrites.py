"""Proposes algebraic rewrites: runs the search at each site, and makes candidates of what it finds."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite
from poseidon_lab.candidates.algebra.schedule import search_all
from poseidon_lab.candidates.approximating import head_start
from poseidon_lab.candidates.candidate import INCOMPLETE, NO_SUCH_UNIT, Candidate, Remark
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.numbering import written_length
from poseidon_lab.candidates.problems import problem_for
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import typed, typed_operations
from poseidon_lab.ir.expr import size, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import FORMATS, Type

# Beyond this size, even a search in pieces would keep the user waiting for minutes.
MAX_SEARCHED_OPERATIONS = 3000
# Poseidon reads a rewrite as a tree, whose text can be exponentially longer than the shared form.
_MAX_EXPORTED_CHARACTERS = 200_000
# Upstream cannot read these in an answer from Herbie.
_UNREADABLE = {"erf", "NAN", *(row.name for row in OPERATORS.values() if not row.optimizable)}
# Of the time that is left, the search may use this share. Fitting, which is quicker, has the rest.
_SEARCH_SHARE = 0.75


def algebraic_rewrites(context: Context) -> Iterator[Candidate | Remark]:
    """Search each site, and yield its rewrites and its remarks, site by site."""
    options = context.options
    if not options.rewrites.enable_rewrites:
        return
    sites = list(context.site_units)
    if options.follows_upstream:
        sites = [site for site in sites if _unit_in_own_format(site, context).startswith("R")]
    searched = [site for site in sites if not _why_not_searched(site) and _has_alternatives(site)]
    outcomes = _search(searched, context)
    for site in sites:
        if site in outcomes:
            yield from _candidates(site, context.site_units[site], outcomes[site], options.rewrites.guard)
            yield from _remarks(site, _unit_in_own_format(site, context), outcomes[site])
        elif reason := _why_not_searched(site):
            yield Remark(_unit_in_own_format(site, context), "skipped", reason, site.location)


def _unit_in_own_format(site: Site, context: Context) -> str:
    return context.site_units[site][site.output.type]


def _why_not_searched(site: Site) -> str:
    if not len(site.exact):
        return "It was not searched, since no sampled point gives it a finite exact value."
    if size(site.expr) > MAX_SEARCHED_OPERATIONS:
        return f"It was not searched, since it has more than {MAX_SEARCHED_OPERATIONS:,} operations."
    return ""


def _has_alternatives(site: Site) -> bool:
    """Whether a search could help. It cannot for a single correctly rounded operation."""
    cone = site.subgraph.cone(site.output)
    return len(cone) > 1 or OPERATORS[cone[0].op].is_libm_call


def _search(sites: Sequence[Site], context: Context) -> dict[Site, Sequence[Outcome]]:
    """Search the sites of each subgraph as one group, since they share terms."""
    run = context.options.run
    problems = {site: problem_for(site, context.setting) for site in sites}
    groups = [[problems[site] for site in group if site in problems] for group in context.sites.values()]
    site_of = {problem: site for site, problem in problems.items()}

    def preview(problem: Problem, outcome: Outcome) -> None:
        if context.preview and not outcome.was_interrupted:
            site = site_of[problem]
            context.preview(
                _candidates(site, context.site_units[site], [outcome], context.options.rewrites.guard)
            )

    # Under a time budget, a long fit must not keep the searches' results waiting.
    meanwhile = head_start(context) if context.deadline == math.inf else None
    deadline = _search_deadline(context)
    outcomes = search_all(groups, run.seed, deadline, run.progress, on_outcome=preview, meanwhile=meanwhile)
    if any(outcome.was_interrupted for listed in outcomes.values() for outcome in listed):
        context.interrupt()
    return {site: outcomes[problem] for site, problem in problems.items()}


def _search_deadline(context: Context) -> float:
    """Return when the search must end, so that the fitting after it has time too."""
    fitting_follows = context.options.rewrites.enable_approximations and not context.options.follows_upstream
    if not fitting_follows or context.deadline == math.inf:
        return context.deadline
    now = time.monotonic()
    return now + _SEARCH_SHARE * (context.deadline - now)


def _candidates(
    site: Site, units: Mapping[Type, str], outcomes: Sequence[Outcome], keep_guards: bool
) -> Iterator[Candidate]:
    """Yield each distinct rewrite that differs from the code as written, format by format."""
    known = {typed_operations(site.subgraph, {})[site.output]}
    for type_ in FORMATS:
        rewrites = [rewrite for outcome in outcomes for rewrite in outcome.rewrites.get(type_, ())]
        for rewrite in rewrites:
            change = _rewriting(site, rewrite, type_)
            if change.expr in known:
                continue
            known.add(change.expr)
            candidate = as_candidate(site, units[type_], rewrite, type_)
            yield candidate if keep_guards else replace(candidate, change=replace(change, guard=None))


def _remarks(site: Site, unit: str, outcomes: Sequence[Outcome]) -> Iterator[Remark]:
    """Yield why the site's search stopped, and which rewrites it dropped.

    A site may be searched both whole and in pieces, so there are several outcomes. One that was cut short is reported.
    """
    reported = next((outcome for outcome in outcomes if not outcome.complete), outcomes[0])
    kind = "search" if reported.complete else INCOMPLETE
    yield Remark(unit, kind, f"The search stopped because {reported.stopped}.", site.location)
    dropped = {name: reason for outcome in outcomes for name, reason in outcome.dropped}
    for name, reason in dropped.items():
        yield Remark(unit, "dropped", f"{name} was dropped: {reason}.", site.location)


def as_candidate(site: Site, unit: str, rewrite: Rewrite, type_: Type, kind: str = "algebraic") -> Candidate:
    """Return the candidate that computes the site by `rewrite`, in the format `type_`."""
    name = to_infix(rewrite.expr, type_)
    if type_ is not site.output.type:
        name += f"  [{type_.format.name}]"
    obstacle = _why_not_exportable(unit, rewrite)
    return Candidate(
        unit=unit,
        kind=kind,
        name=name,
        change=_rewriting(site, rewrite, type_),
        location=site.location,
        # The ordinal is settled once all the rewrites of the unit are known.
        item=None if obstacle else f"{unit}_0",
        why_not_exportable=obstacle,
        holds_on=to_infix(rewrite.guard, site.subgraph.type) if rewrite.guard else "",
        derivation=rewrite.steps or (f"as written, in {type_.format.name}",),
    )


def _rewriting(site: Site, rewrite: Rewrite, type_: Type) -> Rewriting:
    """Return the change that computes the rewrite in `type_`, and its guard in the subgraph's own format."""
    subgraph = site.subgraph
    inputs = {subgraph.names[value]: value.type for value in subgraph.inputs}
    expr = typed(rewrite.expr, type_, inputs, site.output.type)
    guard = typed(rewrite.guard, subgraph.type, inputs, subgraph.type) if rewrite.guard else None
    return Rewriting(subgraph, site.output, expr, guard, beyond_inputs=rewrite.beyond_inputs)


def _why_not_exportable(unit: str, rewrite: Rewrite) -> str:
    if unit.startswith("L"):
        return NO_SUCH_UNIT
    if unreadable := {node.op for node in walk(rewrite.expr)} & _UNREADABLE:
        return f"upstream cannot read {min(unreadable)} in a rewrite"
    if rewrite.compensated:
        return "a compiler that may reassociate would undo its compensation"
    if written_length(rewrite.expr) > _MAX_EXPORTED_CHARACTERS:
        return "it is too long with its shared terms written out"
    return ""
