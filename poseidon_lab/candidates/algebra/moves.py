"""The search's ways of making new expressions from those in the pool."""

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from poseidon_lab.candidates.algebra import approximation, egraph
from poseidon_lab.candidates.algebra.cancellation import cures
from poseidon_lab.candidates.algebra.compensation import compensated
from poseidon_lab.candidates.algebra.conditioning import culprits
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.extraction import extract
from poseidon_lab.candidates.algebra.neatness import neatened
from poseidon_lab.candidates.algebra.polynomials import Ring
from poseidon_lab.candidates.algebra.pool import Entry, Pool
from poseidon_lab.candidates.algebra.problem import Rewrite, length, take
from poseidon_lab.candidates.algebra.rules import SIGN_TESTS
from poseidon_lab.candidates.algebra.scaling import as_arithmetic, rescaled
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, size, substitute, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.arrays import evaluate

# A point with more error than this, in bits, is worth curing.
BAD = 2.5
_FOCUS = 48
_EXTRACTION_POINTS = 12
_MAX_CURES_IN_A_ROW = 6
_MAX_EXPANSIONS = 10
_SMALL = 16


def _some(rows: Array, count: int) -> Array:
    """At most `count`, spread evenly, so that both sampled and attacking points are among them."""
    return np.take(rows, np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int))


def failing_rows(pool: Pool, entry: Entry, count: int) -> Array:
    """Points at which `entry` fails; where there are enough, those at which everything does."""
    everything = np.flatnonzero(pool.least_bits() > BAD)
    rows = np.union1d(_some(everything, count * 3 // 4), _some(np.flatnonzero(entry.bits > BAD), count // 4))
    return rows if len(everything) else _some(np.flatnonzero(entry.bits > BAD), count)


def cure(pool: Pool, start: Entry, expansions: int) -> Iterator[Rewrite]:
    """Best first: fix the operation that loses most, then whichever loses most in the result."""
    rows = failing_rows(pool, start, _FOCUS)
    columns, ring, tiebreak = take(pool.columns, rows), Ring(), itertools.count()
    limit, seen = 2 * size(start.rewrite.expr) + 24, {start.rewrite.expr}
    queue = [(0.0, next(tiebreak), 0, start.rewrite)]
    while queue and expansions > 0 and len(rows):
        *_, depth, parent = heapq.heappop(queue)
        for node, at in itertools.islice(culprits(parent.expr, columns, pool.type).items(), 2):
            expansions -= 1
            for replacement, how in cures(node, take(columns, at), ring):
                expr = neatened(substitute(parent.expr, {node: replacement}))
                if expr in seen or (operations := size(expr)) > limit:
                    continue
                seen.add(expr)
                yield (
                    child := parent.then(
                        expr, f"{how}: {to_infix(node)} becomes {to_infix(neatened(replacement))}"
                    )
                )
                if depth < _MAX_CURES_IN_A_ROW:
                    bits = (pool.entries.get(expr) or pool.measure(child)).bits[rows].mean()
                    heapq.heappush(queue, (bits + operations / 8 + depth, next(tiebreak), depth + 1, child))


def cure_each(pool: Pool, start: Entry) -> Iterator[Rewrite]:
    """Where several operations lose digits side by side, no single cure shows a gain. So all are cured."""
    columns, ring = take(pool.columns, failing_rows(pool, start, _FOCUS)), Ring()
    losing = culprits(start.rewrite.expr, columns, pool.type) if length(columns) else {}
    cured, steps = {}, []
    for node, at in losing.items() if len(losing) > 2 else ():
        own = take(columns, at)
        found = ((neatened(expr), how) for expr, how in cures(node, own, ring) if size(node) <= _SMALL)
        if clean := [(expr, how) for expr, how in found if not culprits(expr, own, pool.type)]:
            cured[node], how = min(clean, key=lambda cure: size(cure[0]))
            steps.append(f"{how}: {to_infix(node)} becomes {to_infix(cured[node])}")
    if len(cured) > 1:
        yield start.rewrite.then(substitute(start.rewrite.expr, cured), *steps)


def saturate(pool: Pool, start: Entry, max_nodes: int) -> Iterator[Rewrite]:
    seed = start.rewrite
    costs = pool.problem.costs.given(node.op for node in walk(seed.expr))
    graph = egraph.saturate(seed.expr, _signs(pool, seed.expr), max_nodes)
    if graph is None:
        return
    rows = np.union1d(
        failing_rows(pool, start, _EXTRACTION_POINTS), np.arange(min(_EXTRACTION_POINTS, pool.sampled))
    )
    unit = max(start.cost, 1 / 32) * pool.unit_cost
    # An operation is never quite free, or clumsy forms would tie with neat ones.
    prices = {
        op: math.inf if op in pool.problem.exclude else costs.price(op, pool.type) / unit + 0.004
        for op in OPERATORS
    }
    for expr, rules in extract(graph, take(pool.columns, rows), pool.type, prices).items():
        yield seed.then(fold(expr), *dict.fromkeys(str(rule) for rule in rules if "commute" not in rule.name))


def _signs(pool: Pool, expr: Expr) -> dict[Expr, list[str]]:
    """The signs that subexpressions have at every point, and for a variable over its whole range."""
    doubtful, signs = set(culprits(expr, take(pool.columns, slice(64)), pool.type)), {}
    for node in walk(expr):
        if doubtful.intersection((node, *node.args)):
            doubtful.add(node)  # What is left after cancellation may be noise around an exact 0.
        elif node.op != "num":
            values = np.array(pool.problem.box[node.value]) if node.op == "var" else pool.values(node)
            signs[node] = [test for test, passes in SIGN_TESTS.items() if passes(values).all()]
            signs[node] += ["nonzero"] * bool(values.any())
    return signs


def expand(pool: Pool, start: Entry) -> Iterator[Rewrite]:
    """Series at 0 and infinity: of the whole, of what cancels, and of the dearest function calls."""
    root = start.rewrite.expr
    losing = list(culprits(root, take(pool.columns, failing_rows(pool, start, _FOCUS)), pool.type))[:2]
    calls = [node for node in walk(root) if node.op in OPERATORS and OPERATORS[node.op].is_libm_call]
    sites = dict.fromkeys([root, *losing, *calls[::-1]])
    pairs = ((site, variable) for site in sites for variable in approximation.expansion_variables(site))
    for site, variable in itertools.islice(pairs, _MAX_EXPANSIONS):
        for series, how in approximation.at_zero_and_infinity(site, variable, pool.values(variable)):
            yield start.rewrite.then(fold(substitute(root, {site: series})), how, approximate=True)


def expand_inside(pool: Pool, start: Entry) -> Iterator[Rewrite]:
    """Series at the points where nothing has helped yet."""
    root, least = start.rewrite.expr, pool.least_bits()
    rows = np.argsort(-least, kind="stable")[: min(3, np.count_nonzero(least > 2 * BAD))]
    for variable in approximation.expansion_variables(root)[:2] if len(rows) else ():
        for series, how in approximation.inside(root, variable, take(pool.columns, rows)):
            yield start.rewrite.then(series, how, approximate=True)
    for series, how in approximation.on_diagonal(root, take(pool.columns, rows)) if len(rows) else ():
        yield start.rewrite.then(series, how, approximate=True)


def harden(pool: Pool, start: Entry) -> Iterator[Rewrite]:
    """Rescale if some intermediate leaves the format's range, and compensate."""
    plain = start.rewrite.then(as_arithmetic(start.rewrite.expr))
    yield from _compensate(pool, plain, plain.expr)
    for node in list(culprits(plain.expr, take(pool.columns, failing_rows(pool, start, _FOCUS)), pool.type))[
        :1
    ]:
        yield from _compensate(pool, plain, node)
    known: dict[Expr, Array] = {}
    evaluate(plain.expr, pool.columns, pool.type, known)
    fmt, sizes = pool.type.format, {node: np.abs(values) for node, values in known.items()}
    lost = [
        (x < fmt.smallest_normal) | (x > fmt.largest) for node, x in sizes.items() if node.args and x.ndim
    ]
    if lost and (np.any(lost, axis=0) & (start.bits > BAD)).any():
        bound = 2.0 ** (fmt.emax // 16)
        moderate = {node for node, x in sizes.items() if ((x > 1 / bound) & (x < bound)).all() or not x.any()}
        how = "carry each exponent apart, so that no intermediate overflows or underflows"
        yield (scaled := plain.then(rescaled(plain.expr, pool.type, moderate), how, finished=True))
        yield from _compensate(pool, scaled, scaled.expr)


def _compensate(pool: Pool, start: Rewrite, part: Expr) -> Iterator[Rewrite]:
    value, correction = compensated(part, pool.type)
    if correction is None:
        return
    better = value + correction
    if (np.isfinite(pool.values(value)) & ~np.isfinite(pool.values(correction))).any():
        better = call("if", call("lt", call("fabs", correction), math.inf), better, value)
    how = "compensate the rounding errors" + (f" of {to_infix(part)}" if part is not start.expr else "")
    yield start.then(substitute(start.expr, {part: better}), how, compensated=True, finished=True)
