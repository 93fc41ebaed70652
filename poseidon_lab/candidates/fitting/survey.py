"""What is known of each node of a subgraph's expressions: its range, and how much its errors matter."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.fitting.routines import EVERYWHERE, Span
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, partial_derivative, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import apply, evaluate

# What a computed value may stray from its real range, as a share of its size.
_ROUNDING = 2.0**-9
# A range that follows from the inputs' ranges is used unless it is this many times wider than what was seen.
_OVERESTIMATE = 3
_KEPT_ROWS = 256
_UNBOUNDED = ("tan", "tgamma", "lgamma", "fmod", "remainder")


@dataclass(frozen=True)
class Survey:
    # Some of the values of each node's operands where the node was needed.
    operands: dict[Expr, list[Array]]
    seen: dict[Expr, Span]
    # What follows from the inputs' ranges, by interval arithmetic.
    implied: dict[Expr, Span]
    # The relative error of the kernel's results per unit of relative error in the node.
    amplification: dict[Expr, float]

    def span(self, node: Expr) -> Span:
        """The range to fit for."""
        if not node.args or node not in self.seen:
            return self.implied[node]
        (lo, hi), (least, most) = self.seen[node], self.implied[node]
        if most - least <= _OVERESTIMATE * (hi - lo):
            return least, most
        lo, hi = widened((lo, hi), 1 / 4)
        return max(lo, least), min(hi, most)


def widened(span: Span, share: float) -> Span:
    """A sample's range, with room for what the sample missed. It does not come to cross 0."""
    (lo, hi), room = span, (span[1] - span[0]) * share
    return max(lo - room, lo / 16) if lo >= 0 else lo - room, min(
        hi + room, hi / 16
    ) if hi <= 0 else hi + room


def needed_where(root: Expr) -> dict[Expr, Expr | None]:
    """The condition under which each node is computed, or None if it always is."""
    found: dict[Expr, Expr | None] = {root: None}
    for node in reversed(walk(root)):
        own = found[node]
        tests = (
            [None, node.args[0], call("not", node.args[0])] if node.op == "if" else [None] * len(node.args)
        )
        for arg, test in zip(node.args, tests):
            new = call("and", own, test) if own and test else own or test
            old = found.get(arg, new)
            found[arg] = new if old is new else old and new and call("or", old, new)
    return found


def survey(sites: Sequence[Site], roots: Sequence[Expr], box: Mapping[str, Span]) -> Survey:
    found = Survey({}, {}, {}, dict.fromkeys(walk(*roots), 0.0))
    with np.errstate(all="ignore"):
        for node in walk(*roots):
            found.implied[node] = _implied(node, [found.implied[arg] for arg in node.args], box)
        for site, root in zip(sites, roots):
            _observe(site, root, found)
    return found


def _observe(site: Site, root: Expr, found: Survey) -> None:
    known: dict[Expr, Array] = {}

    def values(node: Expr) -> Array:
        return np.broadcast_to(evaluate(node, site.columns, F64, known), site.exact.shape)

    conditions, adjoints = needed_where(root), {root: site.weights}
    for node in reversed(walk(root)):
        if node.op in CONDITIONS:
            # Adjoints are blind to a branch, so what one tests counts as the result itself does.
            adjoints |= {
                arg: adjoints.get(arg, 1 / values(arg) / site.visits)
                for arg in node.args
                if arg.op not in CONDITIONS
            }
            continue
        condition, own, adjoint = conditions[node], values(node), adjoints.get(node, 0.0)
        rows = np.isfinite(own) & (values(condition) if condition else True)
        effect = np.nan_to_num(np.abs(adjoint * own), posinf=0)
        found.amplification[node] += site.visits * float(np.mean(np.where(rows, effect, 0)))
        if rows.any():
            lo, hi = found.seen.get(node, (math.inf, -math.inf))
            found.seen[node] = min(lo, float(own[rows].min())), max(hi, float(own[rows].max()))
            found.operands.setdefault(node, [values(arg)[rows][:_KEPT_ROWS] for arg in node.args])
        for position, arg in enumerate(node.args):
            if node.op in OPERATORS and arg.op != "num":
                slope = values(partial_derivative(node.op, position, node.args, node))
            elif node.op == "if" and position:
                slope = values(node.args[0]) == (position == 1)
            else:
                continue
            adjoints[arg] = adjoints.get(arg, 0.0) + np.where(rows, adjoint * slope, 0)


def _implied(node: Expr, spans: Sequence[Span], box: Mapping[str, Span]) -> Span:
    if node.op == "var":
        return box[node.value]
    if not node.args:
        return (value := float(evaluate(node, {}, F64)[0])), value
    if node.op == "if":
        return min(spans[1][0], spans[2][0]), max(spans[1][1], spans[2][1])
    if node.op not in OPERATORS or node.op in _UNBOUNDED:
        return EVERYWHERE
    if node.op in ("sin", "cos") and not spans[0][1] - spans[0][0] < 2 * math.pi:
        return -1 - _ROUNDING, 1 + _ROUNDING
    # An extreme lies at an end or at 0, except for a sine's or a cosine's, which a fine grid finds.
    distinct = dict(zip(node.args, spans))
    axes = [
        [
            *(np.linspace(lo, hi, 257) if node.op in ("sin", "cos") else (lo, hi)),
            *[-0.0, 0.0] * (lo <= 0 <= hi),
        ]
        for lo, hi in distinct.values()
    ]
    grid = dict(zip(distinct, np.array(list(itertools.product(*axes))).T))
    results = apply(node.op, F64, *(grid[arg] for arg in node.args))
    if np.isnan(results).any():
        return (0.0, math.inf) if node.op == "sqrt" else EVERYWHERE
    lo, hi = float(results.min()), float(results.max())
    return lo - abs(lo) * _ROUNDING if lo < math.inf else lo, hi + abs(
        hi
    ) * _ROUNDING if hi > -math.inf else hi
