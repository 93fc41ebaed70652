"""Approximation candidates: the best variants of each subgraph, with their guards and descriptions.

A variant is one cheaper implementation of all of a subgraph's outputs. It starts from a form of each output, which
is the expression as written or an algebraic rewrite. A method is how it computes one function, such as by a
polynomial.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from poseidon_lab.candidates.algebra.probes import ProbeSampler
from poseidon_lab.candidates.algebra.problem import Columns, Problem, all_hold, join
from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.context import Setting
from poseidon_lab.candidates.fitting.methods import Method
from poseidon_lab.candidates.fitting.near_zero import Slivers
from poseidon_lab.candidates.fitting.spans import Tests
from poseidon_lab.candidates.fitting.variants import MAX_OPERATIONS, Form, OutputVariant, VariantSearch
from poseidon_lab.candidates.problems import problem_for
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.candidates.sites import Site
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, size, stamped, transform, var, walk
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

# A variant is checked for new infinities at this many new points of each kind. They need no exact values.
_PROBES = 512
# Descriptions stand in a table. So a test of a guard, and an expression in a derivation, are cut to these
# lengths, and a name writes out a fitted expression only up to this many operations.
_TEST_LETTERS = 120
_STEP_LETTERS = 200
_MAX_NAMED_OPERATIONS = 12


def approximations(
    sites: Sequence[Site],
    setting: Setting,
    rewrites: Sequence[Candidate],
    units: Iterator[str],
    guarded: bool,
    deadline: float,
    searches: dict[Subgraph, VariantSearch],
) -> Iterator[Candidate]:
    """Yield approximations of the `sites`, which are the outputs of one subgraph.

    The sites are varied together, so that shared terms stay shared. `rewrites` are the algebraic candidates,
    from which a variant may start. Each site with sampled points takes the next name of `units`. If `guarded` is
    False, a candidate's guard is described in `holds_on` but not computed. The search ends at `deadline` on the
    monotonic clock. A subgraph of `MAX_OPERATIONS` or more gets no approximations.

    `searches` keeps the subgraph's search, so that a later call with more rewrites does none of its work again.
    """
    sampled = [site for site in sites if len(site.exact)]
    if not sampled or _operation_count(sampled) >= MAX_OPERATIONS:
        return
    problems = [problem_for(site, setting) for site in sampled]
    names = [next(units) for _ in sampled]
    forms = [_rewritten_forms(site, rewrites) for site in sampled]
    subgraph = sampled[0].subgraph
    if subgraph not in searches:
        searches[subgraph] = VariantSearch(sampled, problems, setting)
    variants = searches[subgraph].best_variants(forms, deadline)
    if not variants:
        return
    for position, (site, problem, unit) in enumerate(zip(sampled, problems, names)):
        outputs = [variant.outputs[position] for variant in variants]
        yield from _candidates(site, problem, unit, outputs, guarded=guarded)


def _operation_count(sites: Sequence[Site]) -> int:
    return sum(1 for node in walk(*(site.expr for site in sites)) if node.args)


def _rewritten_forms(site: Site, rewrites: Sequence[Candidate]) -> list[Form]:
    """Return the rewrites of a site that compute in its subgraph's own format."""
    forms = []
    for candidate in rewrites:
        change = candidate.replacement
        if change is None:
            continue
        if change.subgraph is not site.subgraph or change.output != site.output:
            continue
        if all(node.type is site.subgraph.type for node in walk(change.expr) if node.args):
            real = transform(change.expr, _without_format)
            forms.append(
                Form(real, change.expr, is_rewrite=True, guard=change.guard, derivation=candidate.derivation)
            )
    return forms


def _without_format(node: Expr) -> Expr:
    """Return the node without its format, or its operand if it is a cast."""
    return node.args[0] if node.op == "cast" else Expr(node.op, node.args, node.value)


def _candidates(
    site: Site, problem: Problem, unit: str, outputs: Sequence[OutputVariant], *, guarded: bool
) -> Iterator[Candidate]:
    """Yield a candidate for each distinct new expression that the variants give one site.

    If an expression is not finite at some probe that passes its guard, though the code as written is, the guard
    also tests that the result is finite.
    """
    sampler = ProbeSampler(problem, np.random.default_rng(0))
    probes = join(site.columns, sampler.recombined(_PROBES), sampler.extremes(_PROBES))
    written_is_finite = np.isfinite(problem.as_written(probes))
    slivers = Slivers(problem)
    offered = {problem.written}
    for output in outputs:
        expr = output.implementation.expr
        if expr in offered:
            continue
        offered.add(expr)
        tests = slivers.admitted(expr, output.guard)
        if _adds_a_failure(output, probes, written_is_finite):
            tests = tests | _finiteness_test(site, expr)
        guard = None
        if guarded and (all_tests := conjunction(list(tests))):
            (guard,) = stamped([all_tests], F64)
        yield Candidate(
            unit,
            _kind(output),
            _name(site, output),
            Rewriting(site.subgraph, site.output, expr, guard),
            site.subgraph.function.definition[site.output].location,
            why_not_exportable="upstream has no such unit",
            holds_on=_in_words(tests),
            derivation=_derivation(output),
        )


def _adds_a_failure(output: OutputVariant, probes: Columns, written_is_finite: Array) -> bool:
    """Return whether a variant passes its guard and yet is not finite, at a probe where the code as written is."""
    is_finite = np.isfinite(evaluate(output.implementation.expr, probes, F64))
    return bool((written_is_finite & all_hold(output.guard, probes) & ~is_finite).any())


def _finiteness_test(site: Site, expr: Expr) -> Tests:
    """Return the test that `expr` is finite, which is shown to the user as isfinite of the site's output."""
    (test,) = stamped([call("lt", call("fabs", expr), math.inf)], site.subgraph.type)
    return {test: call("isfinite", var(site.subgraph.names[site.output]))}


def _in_words(tests: Tests) -> str:
    """Return a guard as text for people to read."""
    texts = [excerpt(to_infix(meaning), _TEST_LETTERS) for meaning in tests.values()]
    return " and ".join(dict.fromkeys(texts))


def _fuses(output: OutputVariant) -> bool:
    """Return whether a variant has more fused operations than the form that it started from."""
    before = [node for node in walk(output.form.expr) if node.op == "fma"]
    after = [node for node in walk(output.implementation.expr) if node.op == "fma"]
    return len(after) > len(before)


def _kind(output: OutputVariant) -> str:
    """Return the kind of a candidate: what it does beyond the form that it started from."""
    if output.implementation.methods:
        return "approximation"
    return "fused" if _fuses(output) else "reciprocal"


def _format_names(output: OutputVariant) -> str:
    return " and ".join(sorted(type_.format.name for type_ in output.implementation.formats))


def _name(site: Site, output: OutputVariant) -> str:
    """Return a variant's name, which lists its methods, as in "exp: 5 terms", or without methods is its formula.

    Its formats follow in brackets if any of them differs from the output's.
    """
    implementation = output.implementation
    if implementation.methods:
        parts = [f"{_subject(node, method)}: {method.how}" for node, method in implementation.methods.items()]
        name = "; ".join(dict.fromkeys(parts))
        if output.form.is_rewrite:
            name += ", after a rewrite"
    else:
        name = to_infix(implementation.expr)
    if implementation.formats - {site.output.type}:
        name += f"  [{_format_names(output)}]"
    return name


def _subject(node: Expr, method: Method) -> str:
    """Return what a name calls the node that a method computes.

    That is the node's operator, unless the method covers several operations and their formula is short.
    """
    is_one_operation = set(method.operands) <= set(node.args)
    if is_one_operation or size(node) > _MAX_NAMED_OPERATIONS:
        return node.op
    return to_infix(node)


def _derivation(output: OutputVariant) -> tuple[str, ...]:
    """Return the steps of the rewrite that a variant started from, followed by the variant's own steps."""
    steps = list(output.form.derivation)
    for node, method in output.implementation.methods.items():
        spans = " by ".join(f"[{lo:.6g}, {hi:.6g}]" for lo, hi in method.spans)
        subject = excerpt(to_infix(node), _STEP_LETTERS)
        steps.append(f"{subject} on {spans}: {method.how}, with a mean relative error of {method.error:.1e}")
    if _fuses(output):
        steps.append("fuse products into the sums that read them")
    steps.append(f"compute in {_format_names(output)}")
    return tuple(steps)
