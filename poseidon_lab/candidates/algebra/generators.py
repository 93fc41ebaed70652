"""The generators: the search's ways of deriving new rewrites from a rewrite that it has, the parent.

Each public function takes the population and the `parent`, and yields rewrites. It is left to the caller to offer
them to the population. A rewrite fails at a point if it has more than `FAILING_BITS` of error there.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra import egraph, truncation
from poseidon_lab.candidates.algebra.cancellation import repairs
from poseidon_lab.candidates.algebra.compensation import compensated
from poseidon_lab.candidates.algebra.conditioning import ill_conditioned
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.extraction import extract
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.population import COST_FLOOR, FAILING_BITS, Population, ScoredRewrite
from poseidon_lab.candidates.algebra.powers import as_arithmetic
from poseidon_lab.candidates.algebra.problem import Columns, Rewrite, Step, length, take
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS
from poseidon_lab.candidates.algebra.scaling import rescaled
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, size, substitute, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import Array, Type
from poseidon_lab.targets.arrays import evaluate

# The running error analysis looks at this many failing points: enough to show several kinds of failure, and
# few enough to be repeated for every repair.
_DIAGNOSED_POINTS = 48
# Of an expression's ill-conditioned operations, this many of the worst are repaired or expanded.
_WORST_OPERATIONS = 2
# A chain of repairs ends at this depth, or when the expression has grown to twice its size plus this many
# operations. Repaired expressions are queued by their bits of error, plus one bit per this many operations.
_MAX_REPAIR_DEPTH = 6
_GROWTH_ALLOWANCE = 24
_OPERATIONS_PER_BIT = 8
# Only operations up to this size take part in `repair_all_at_once`, which analyses every repair of each.
_MAX_SIZE_REPAIRED_AT_ONCE = 16

# Extraction takes time for each node of the e-graph at each point, so it gets only this many failing points
# and as many sampled ones.
_EXTRACTION_POINTS = 12
# No operation is quite free in extraction, or clumsy forms would tie with simple ones.
_LEAST_PRICE = 0.004
# Cancellation that makes a sign doubtful is looked for at this many sampled points.
_SIGN_CHECK_POINTS = 64

# Series are slow to compute, so these limit them: the pairs of a subexpression and a variable that are
# expanded at 0 and infinity, and the points and variables for series elsewhere.
_MAX_EXPANSIONS = 10
_MAX_INTERIOR_POINTS = 3
_MAX_INTERIOR_VARIABLES = 2

# A value needs no exponent of its own while it stays within this part of the format's exponent range, where
# a product of a few such values cannot overflow.
_MODERATE_RANGE_DIVISOR = 16


def _spread(rows: Array, count: int) -> Array:
    """Return at most `count` of the rows, evenly spaced, so that samples and counterexamples are both there."""
    positions = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)
    return np.take(rows, positions)


def _failing_rows(population: Population, parent: ScoredRewrite, count: int) -> Array:
    """Return up to `count` rows of the population's points at which `parent` fails.

    If there are points at which every rewrite fails, three quarters of the rows are reserved for those points.
    """
    parent_fails = np.flatnonzero(parent.bits > FAILING_BITS)
    all_fail = np.flatnonzero(population.least_bits() > FAILING_BITS)
    if not len(all_fail):
        return _spread(parent_fails, count)
    return np.union1d(_spread(all_fail, count * 3 // 4), _spread(parent_fails, count // 4))


def _failing_points(population: Population, parent: ScoredRewrite) -> Columns:
    """Return the failing points at which the running error analysis of `parent` is made."""
    return take(population.columns, _failing_rows(population, parent, _DIAGNOSED_POINTS))


def _describe_repair(how: str, node: Expr, replacement: Expr) -> str:
    return f"{how}: {to_infix(node)} becomes {to_infix(replacement)}"


class _Queued(NamedTuple):
    priority: float
    # The order of arrival breaks ties, so that rewrites are never compared.
    arrival: int
    depth: int
    rewrite: Rewrite


def repair_in_turn(population: Population, parent: ScoredRewrite, budget: int) -> Iterator[Rewrite]:
    """Yield repairs of the operations of `parent` that lose most digits, then repairs of those repairs, and so on.

    It is a best-first search, which ends once about `budget` operations have been repaired.
    """
    rows = _failing_rows(population, parent, _DIAGNOSED_POINTS)
    if not len(rows):
        return
    failing = take(population.columns, rows)
    ring = Ring()
    max_size = 2 * size(parent.expr) + _GROWTH_ALLOWANCE
    visited = {parent.expr}
    queue = [_Queued(priority=0.0, arrival=0, depth=0, rewrite=parent.rewrite)]
    while queue and budget > 0:
        current = heapq.heappop(queue)
        worst = ill_conditioned(current.rewrite.expr, failing, population.type)
        for node, node_rows in itertools.islice(worst.items(), _WORST_OPERATIONS):
            budget -= 1
            for replacement, how in repairs(node, take(failing, node_rows), ring):
                expr = simplified(substitute(current.rewrite.expr, {node: replacement}))
                if expr in visited:
                    continue
                operations = size(expr)
                if operations > max_size:
                    continue
                visited.add(expr)
                child = current.rewrite.then(expr, _describe_repair(how, node, simplified(replacement)))
                yield child
                if current.depth < _MAX_REPAIR_DEPTH:
                    scored = population.get(expr) or population.score(child)
                    priority = scored.bits[rows].mean() + operations / _OPERATIONS_PER_BIT + current.depth
                    queued = _Queued(priority, arrival=len(visited), depth=current.depth + 1, rewrite=child)
                    heapq.heappush(queue, queued)


def repair_all_at_once(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield `parent` with all of its ill-conditioned operations repaired together, if two or more can be.

    Where many operations lose digits, no single repair shows a gain. A parent with only a few such operations is
    left to `repair_in_turn`.
    """
    failing = _failing_points(population, parent)
    if not length(failing):
        return
    losing = ill_conditioned(parent.expr, failing, population.type)
    if len(losing) <= _WORST_OPERATIONS:
        return
    ring = Ring()
    replacements = {}
    steps = []
    for node, rows in losing.items():
        if repair := _smallest_full_repair(node, take(failing, rows), ring, population.type):
            replacements[node] = repair.expr
            steps.append(_describe_repair(repair.how, node, repair.expr))
    if len(replacements) > 1:
        yield parent.rewrite.then(substitute(parent.expr, replacements), *steps)


def _smallest_full_repair(node: Expr, failing: Columns, ring: Ring, type_: Type) -> Step | None:
    """Return the smallest repair of a small `node` that leaves no ill-conditioned operation, if there is one."""
    # The repairs are made even for a node that is too large. Making them numbers the ring's atoms, and that
    # numbering decides the order of terms in later repairs.
    steps = repairs(node, failing, ring)
    if size(node) > _MAX_SIZE_REPAIRED_AT_ONCE:
        return None
    steps = [Step(simplified(step.expr), step.how) for step in steps]
    full_repairs = [step for step in steps if not ill_conditioned(step.expr, failing, type_)]
    return min(full_repairs, key=lambda step: size(step.expr), default=None)


def saturate(population: Population, parent: ScoredRewrite, max_nodes: int) -> Iterator[Rewrite]:
    """Apply the identities in an e-graph of about `max_nodes` nodes, and extract its most promising terms."""
    # A kernel's canonical form has x + -1, which no rule about x - 1 would match.
    start = simplified(parent.expr)
    graph = egraph.saturate(start, _signs(population, start), max_nodes)
    if graph is None:
        return
    sampled_rows = np.arange(min(_EXTRACTION_POINTS, population.sample_size))
    rows = np.union1d(_failing_rows(population, parent, _EXTRACTION_POINTS), sampled_rows)
    prices = _relative_prices(population, parent)
    for expr, rules in extract(graph, take(population.columns, rows), population.type, prices).items():
        # Swapping operands changes no result, so it is not worth a line of the derivation.
        steps = dict.fromkeys(str(rule) for rule in rules if "commute" not in rule.name)
        yield parent.rewrite.then(fold(expr), *steps)


def _relative_prices(population: Population, parent: ScoredRewrite) -> dict[str, float]:
    """Return each operator's price as a share of the cost of `parent`. An excluded one's is infinite."""
    costs = population.problem.costs.given(node.op for node in walk(parent.expr))
    parent_cost = max(parent.cost, COST_FLOOR) * population.original_cost
    prices = {}
    for op in OPERATORS:
        if op in population.problem.exclude:
            prices[op] = math.inf
        else:
            prices[op] = costs.price(op, population.type) / parent_cost + _LEAST_PRICE
    return prices


def _signs(population: Population, expr: Expr) -> dict[Expr, list[str]]:
    """Return the names of the sign tests, such as "positive", that each subexpression passes.

    An operation is tested at the population's points, and a variable at the ends of its range. Numbers are left
    out, and so is every value that is computed from a cancellation.
    """
    checked_points = take(population.columns, slice(_SIGN_CHECK_POINTS))
    doubtful = set(ill_conditioned(expr, checked_points, population.type))
    signs = {}
    for node in walk(expr):
        if doubtful.intersection((node, *node.args)):
            # What is left after cancellation may be noise around an exact 0.
            doubtful.add(node)
            continue
        if node.op == "num":
            continue
        values = np.array(population.problem.box[node.value]) if node.op == "var" else population.values(node)
        signs[node] = [test for test, passes in SIGN_TESTS.items() if passes(values).all()]
        # For "nonzero" it is enough that the node is not always 0. A rewrite that then fails at a few zeros
        # is measured like any other.
        if values.any():
            signs[node].append("nonzero")
    return signs


def expand_at_zero_and_infinity(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield `parent` with one part replaced by a truncated series at 0 or at infinity.

    The parts are tried in this order: the whole, the worst ill-conditioned operations, and the library calls from
    the outermost in.
    """
    losing = list(ill_conditioned(parent.expr, _failing_points(population, parent), population.type))
    calls = [node for node in walk(parent.expr) if node.op in OPERATORS and OPERATORS[node.op].is_libm_call]
    parts = dict.fromkeys([parent.expr, *losing[:_WORST_OPERATIONS], *reversed(calls)])
    pairs = ((part, variable) for part in parts for variable in truncation.expansion_variables(part))
    for part, variable in itertools.islice(pairs, _MAX_EXPANSIONS):
        for series, how in truncation.at_zero_and_infinity(part, variable, population.values(variable)):
            yield parent.rewrite.then(fold(substitute(parent.expr, {part: series})), how, approximate=True)


def expand_at_failures(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield truncated series of `parent` near the worst of the points at which every rewrite clearly fails.

    The series are centred near a variable's value at such a point, or where two variables are equal.
    """
    least_bits = population.least_bits()
    count = min(_MAX_INTERIOR_POINTS, int(np.count_nonzero(least_bits > 2 * FAILING_BITS)))
    if not count:
        return
    failing = take(population.columns, np.argsort(-least_bits, kind="stable")[:count])
    for variable in truncation.expansion_variables(parent.expr)[:_MAX_INTERIOR_VARIABLES]:
        for series, how in truncation.near_points(parent.expr, variable, failing):
            yield parent.rewrite.then(series, how, approximate=True)
    for series, how in truncation.on_diagonals(parent.expr, failing):
        yield parent.rewrite.then(series, how, approximate=True)


def compensate_and_rescale(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield `parent` with the rounding errors compensated, in the whole and in its worst operation alone.

    If an intermediate overflows or underflows where `parent` fails, also yield it rescaled, both without and with
    compensation.
    """
    plain = parent.rewrite.then(as_arithmetic(parent.expr))
    yield from _compensate(population, plain, plain.expr)
    losing = list(ill_conditioned(plain.expr, _failing_points(population, parent), population.type))
    if losing:
        yield from _compensate(population, plain, losing[0])
    if scaled := _rescale(population, plain, fails=parent.bits > FAILING_BITS):
        yield scaled
        yield from _compensate(population, scaled, scaled.expr)


def _rescale(population: Population, rewrite: Rewrite, fails: Array) -> Rewrite | None:
    """Return `rewrite` rescaled, or None if it neither overflows nor underflows at a point where it `fails`."""
    fmt = population.type.format
    values: dict[Expr, Array] = {}
    evaluate(rewrite.expr, population.columns, population.type, values)
    magnitudes = {node: np.abs(node_values) for node, node_values in values.items()}
    out_of_range = np.zeros(len(fails), bool)
    for node, magnitude in magnitudes.items():
        # `evaluate` records a scalar for a node that reads no variable.
        is_constant = magnitude.ndim == 0
        if node.args and not is_constant:
            out_of_range |= (magnitude < fmt.smallest_normal) | (magnitude > fmt.largest)
    if not (out_of_range & fails).any():
        return None
    bound = 2.0 ** (fmt.emax // _MODERATE_RANGE_DIVISOR)
    moderate = set()
    for node, magnitude in magnitudes.items():
        is_always_zero = not magnitude.any()
        if is_always_zero or ((magnitude > 1 / bound) & (magnitude < bound)).all():
            moderate.add(node)
    how = "carry each exponent apart, so that no intermediate overflows or underflows"
    return rewrite.then(rescaled(rewrite.expr, population.type, moderate), how, no_further_rewrites=True)


def _compensate(population: Population, rewrite: Rewrite, part: Expr) -> Iterator[Rewrite]:
    """Yield `rewrite` with the rounding errors of `part` compensated, unless it has none."""
    value, correction = compensated(part, population.type)
    if correction is None:
        return
    corrected = value + correction
    # Near overflow a correction can be NaN while the value is fine, and it is then left out.
    if (np.isfinite(population.values(value)) & ~np.isfinite(population.values(correction))).any():
        corrected = call("if", call("lt", call("fabs", correction), math.inf), corrected, value)
    how = "compensate the rounding errors"
    if part is not rewrite.expr:
        how += f" of {to_infix(part)}"
    yield rewrite.then(
        substitute(rewrite.expr, {part: corrected}), how, compensated=True, no_further_rewrites=True
    )
