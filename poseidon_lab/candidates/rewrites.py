"""Algebraic candidates: the question that each site puts to the search, and its answers as units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.candidates.algebra.problem import Columns, Outcome, Problem, Rewrite, length
from poseidon_lab.candidates.numbering import written_length
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Remark
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement, typed, typed_operations
from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.function import Param, Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import Raiser, conjunction, conjuncts
from poseidon_lab.ir.types import FORMATS, Array, Type
from poseidon_lab.profiling.profile import Profile, observed_range
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points

MAX_SEARCHED_OPERATIONS = 3000
_MAX_ANSWER = 200_000
# Upstream cannot read these in an answer from Herbie.
_UNREADABLE = {"erf", "NAN", *(row.name for row in OPERATORS.values() if not row.optimizable)}


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the sites of one kernel have in common."""

    domain: Domain
    profile: Profile
    costs: CostModel
    # Values for the arguments that `where=` reads and a site does not.
    points: Points | None
    exclude: frozenset[str]


def problem_for(site: Site, setting: Setting) -> Problem:
    subgraph, domain = site.subgraph, setting.domain
    inputs = {
        value: subgraph.names[value] for value in subgraph.inputs if subgraph.names[value] in site.columns
    }
    params = {p: inputs[p.value] for p in subgraph.function.params if p.value in inputs}
    path = Raiser(subgraph.function, {value: var(name) for value, name in inputs.items()})
    return Problem(
        site.expr,
        typed_operations(subgraph, {})[site.output],
        site.output.type,
        site.columns,
        site.exact,
        {name: _range(value, site, setting) for value, name in inputs.items()},
        setting.costs.for_search(),
        path.path_condition(subgraph.function.home[site.output]),
        _precondition(domain, params),
        _where(setting, params) if domain.where and params else None,
        setting.exclude,
    )


def _argument_behind(value: Value, site: Site, setting: Setting) -> Param | None:
    function, source = site.subgraph.function, value
    while (instr := function.definition.get(source)) and instr.op in ("load", "cast"):
        if not isinstance(instr.args[0], Value) or not instr.value.type.is_float:
            break
        source = instr.args[0]
    given = (p for p in function.params if p.name in setting.domain.sources and not p.written)
    return next((p for p in given if p.value == source), None)


def is_declared(value: Value, site: Site, setting: Setting) -> bool:
    return _argument_behind(value, site, setting) is not None


def _range(value: Value, site: Site, setting: Setting) -> tuple[float, float]:
    """The declared range of an argument or of an element of one; otherwise the range that was seen."""
    param = _argument_behind(value, site, setting)
    lo, hi = setting.domain.range_of(param) if param else observed_range(setting.profile, value)
    declared = param and setting.domain.sources[param.name]
    if param and isinstance(declared, Distribution) and (precondition := setting.domain.kernel.precondition):
        least, most = precondition.bounds.get(param.name, (lo, hi))
        lo, hi = max(lo, least), min(hi, most)
    largest = value.type.format.largest
    ends = np.clip([lo, hi], -largest, largest).astype(value.type.dtype)
    return float(ends[0]), float(ends[1])


def _precondition(domain: Domain, params: Mapping[Param, str]) -> Expr | None:
    """The parts of the kernel's precondition that speak of these arguments alone."""
    test = domain.kernel.precondition and domain.kernel.precondition.test
    if not test:
        return None
    names = {param.name: name for param, name in params.items()}
    raiser = Raiser(test, {p.value: var(names.get(p.name, f"<{p.name}>")) for p in test.params})
    verdict = raiser.get(test.blocks[-1].instrs[-1].args[0])
    parts = conjuncts(verdict.args[0]) if verdict and verdict.op == "if" else []
    own = set(map(var, names.values()))
    return conjunction([part for part in parts if all(n.op != "var" or n in own for n in walk(part))])


def _where(setting: Setting, params: Mapping[Param, str]) -> Callable[[Columns], Array]:
    def accepts(columns: Columns) -> Array:
        assert setting.points
        others = setting.points.take(np.arange(length(columns)) % setting.points.count)
        arrays = {**others.arrays, **{param.name: columns[name] for param, name in params.items()}}
        return setting.domain.accepted_by_where(Points(others.count, arrays))

    return accepts


def as_candidate(site: Site, unit: str, rewrite: Rewrite, type_: Type, kind: str = "algebraic") -> Candidate:
    subgraph, result = site.subgraph, site.output.type
    inputs = {subgraph.names[value]: value.type for value in subgraph.inputs}
    guard = rewrite.guard and typed(rewrite.guard, subgraph.type, inputs, subgraph.type)
    unreadable = sorted({node.op for node in walk(rewrite.expr)} & _UNREADABLE)
    obstacle = (
        "upstream has no such unit" if unit.startswith("L")
        else f"upstream cannot read {unreadable[0]} in a rewrite" if unreadable
        else "a compiler that may reassociate would undo its compensation" if rewrite.compensated
        else "it is too long with its shared terms written out" if written_length(rewrite.expr) > _MAX_ANSWER
        else ""
    )  # fmt: skip
    return Candidate(
        unit,
        kind,
        to_infix(rewrite.expr, type_) + (f"  [{type_.format.name}]" if type_ is not result else ""),
        Replacement(subgraph, site.output, typed(rewrite.expr, type_, inputs, result), guard),
        subgraph.function.definition[site.output].location,
        # Its ordinal is settled once all the rewrites of its unit are known.
        None if obstacle else f"{unit}_0",
        obstacle,
        to_infix(rewrite.guard, subgraph.type) if rewrite.guard else "",
        rewrite.steps or (f"as written, in {type_.format.name}",),
    )


def answers(
    site: Site, units: Mapping[Type, str], outcomes: Sequence[Outcome], guard: bool
) -> Iterator[Candidate | Remark]:
    seen, first = {typed_operations(site.subgraph, {})[site.output]}, units[site.output.type]
    location = site.subgraph.function.definition[site.output].location
    for type_ in FORMATS:
        for rewrite in (rewrite for outcome in outcomes for rewrite in outcome.rewrites.get(type_, ())):
            candidate = as_candidate(site, units[type_], rewrite, type_)
            change = candidate.change
            assert isinstance(change, Replacement)
            if change.expr not in seen:
                seen.add(change.expr)
                yield candidate if guard else replace(candidate, change=replace(change, guard=None))
    worst = min(outcomes, key=lambda outcome: outcome.complete)
    kind = "search" if worst.complete else "incomplete search"
    yield Remark(first, kind, f"The search stopped because {worst.stopped}.", location)
    for name, reason in dict(pair for outcome in outcomes for pair in outcome.dropped).items():
        yield Remark(first, "dropped", f"{name} was dropped: {reason}.", location)
