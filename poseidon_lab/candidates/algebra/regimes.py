"""Regime inference: branches that give each part of the domain to the expression that does best there.

The points are sorted by a feature, which is a variable or a subexpression. Dynamic programming then cuts them
into the runs that have the least loss in all, where each run takes its best expression and pays a penalty. That
much is Herbie's (Panchekha et al., "Automatically Improving Accuracy for Floating Point Expressions", 2015).
Here the best feature is chosen greedily and each run is split again, which gives a small decision tree. An arm
is one alternative of a split, and the loss measures an expression's error at a point.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.ir.expr import Expr, call
from poseidon_lab.ir.types import F64, Array, Type, round_to

# An arm that fewer points support would be a guess.
MIN_POINTS_PER_ARM = 12
# These bound the time of the inference, and the number of tests that a point passes on its way to an arm.
_MAX_ARMS_PER_SPLIT = 4
_MAX_DEPTH = 3
# Features come cheapest first, so a later one must be better by this share of an arm's penalty.
_FEATURE_MARGIN = 1 / 4
# So many decimal digits tell any two floats apart.
_MAX_DIGITS = 17


@dataclass(frozen=True)
class Split:
    """A choice among subtrees by the value of a feature."""

    feature: Expr
    # Each arm holds up to and including its threshold, and the last from there on.
    thresholds: tuple[float, ...]
    arms: tuple["Tree", ...]


# A decision tree, whose leaves are the indices of expressions.
Tree: TypeAlias = Split | int


class _Solution(NamedTuple):
    loss: float
    tree: Tree


class Segmentation(NamedTuple):
    loss: float
    # Each run but the first begins at one of these positions.
    cuts: list[int]


def simplest_between(lo: float, hi: float, type_: Type = F64) -> float:
    """Return a number x with few digits and lo <= x < hi, near the geometric middle of the two."""
    if lo <= 0 < hi:
        return 0.0
    fmt = type_.format
    near, far = sorted(min(max(abs(end), fmt.smallest), fmt.largest) for end in (lo, hi))
    middle = math.copysign(math.sqrt(near) * math.sqrt(far), lo)
    for decimals in range(_MAX_DIGITS):
        rounded = round_to(float(f"{middle:.{decimals}e}"), type_)
        if lo <= rounded < hi:
            return rounded
    return lo


def best_tree(losses: Array, features: Mapping[Expr, Array], penalties: Array, type_: Type) -> Tree:
    """Return a decision tree with little loss over all the points, its arms' penalties included.

    `losses` has a row for each expression and a column for each point. `features` has the values of what a
    branch may test, cheapest first. Each arm costs the penalty of its expression. Thresholds are of `type_`.
    """
    builder = _TreeBuilder(losses, features, penalties, type_)
    all_points = np.ones(losses.shape[1], bool)
    # The search is greedy, so it is run twice. Splits into two arms find a clean first cut, and splits into many
    # find a narrow band.
    solutions = [builder.solve(all_points, depth=0, max_arms=arms) for arms in (2, _MAX_ARMS_PER_SPLIT)]
    return min(solutions, key=lambda solution: solution.loss).tree


class _TreeBuilder:
    """Builds decision trees greedily, from the root down. `best_tree` describes the arguments."""

    def __init__(self, losses: Array, features: Mapping[Expr, Array], penalties: Array, type_: Type) -> None:
        self._losses = losses
        self._features = features
        self._penalties = penalties
        self._type = type_
        self._orders = {feature: np.argsort(values, kind="stable") for feature, values in features.items()}

    def solve(self, members: Array, depth: int, max_arms: int) -> _Solution:
        """Return a tree for the points in the mask `members`, with its loss. The tree's root lies at `depth`.

        The tree is a single leaf if it may not be deeper, has too few points for two arms, or no split pays.
        """
        losses = self._losses[:, members]
        totals = losses.sum(axis=1) + self._penalties
        leaf = _Solution(totals.min(), int(totals.argmin()))
        # At best a split gives each point its best expression, and pays for two arms.
        possible_gain = leaf.loss - losses.min(axis=0).sum() - 2 * self._penalties.min()
        if depth == _MAX_DEPTH or possible_gain <= 0 or members.sum() < 2 * MIN_POINTS_PER_ARM:
            return leaf
        best = self._best_feature(members, leaf.loss, max_arms)
        if best is None:
            return leaf
        feature, cuts = best
        rows = self._sorted_rows(members, feature)
        values = self._features[feature][rows].tolist()
        thresholds = tuple(simplest_between(values[cut - 1], values[cut], self._type) for cut in cuts)
        arms = []
        for run in np.split(rows, cuts):
            in_run = np.zeros(len(members), bool)
            in_run[run] = True
            arms.append(self.solve(in_run, depth + 1, max_arms))
        split = Split(feature, thresholds, tuple(arm.tree for arm in arms))
        return _Solution(sum(arm.loss for arm in arms), split)

    def _sorted_rows(self, members: Array, feature: Expr) -> Array:
        """Return the indices of the members, in ascending order of the feature."""
        order = self._orders[feature]
        return order[members[order]]

    def _best_feature(self, members: Array, loss: float, max_arms: int) -> tuple[Expr, list[int]] | None:
        """Return the best feature to split the members by and its cuts, or None if none clearly beats `loss`."""
        margin = self._penalties.min() * _FEATURE_MARGIN
        best = None
        for feature, values in self._features.items():
            rows = self._sorted_rows(members, feature)
            losses = self._losses.take(rows, axis=1)
            segmentation = best_segmentation(losses, values[rows], self._penalties, max_arms, loss - margin)
            if segmentation.cuts:
                loss = segmentation.loss
                best = feature, segmentation.cuts
        return best


def best_segmentation(
    losses: Array, values: Array, penalties: Array, max_arms: int, to_beat: float = math.inf
) -> Segmentation:
    """Return the best way to cut points, which are sorted by `values`, into two to `max_arms` runs.

    The loss is infinite if the points cannot be cut into runs of `MIN_POINTS_PER_ARM` or more. The cuts are
    worked out only if the loss is below `to_beat`.
    """
    # Expression e on the run of points from i up to j costs until[e, j] - before[e, i].
    before = np.zeros((len(losses), len(values) + 1))
    np.cumsum(losses, axis=1, out=before[:, 1:])
    until = before + penalties[:, None]
    least = _least_prefix_losses(before, until, values, max_arms)
    cut_count = 1 + int(np.argmin([table[-1] for table in least[1:]]))
    loss = float(least[cut_count][-1])
    cuts: list[int] = []
    if loss < to_beat:
        # Going backwards, each run begins where the runs before it and the run itself lose least.
        end = len(values)
        for table in reversed(least[:cut_count]):
            starts = slice(end - MIN_POINTS_PER_ARM + 1)
            run_losses = (until[:, [end]] - before[:, starts]).min(axis=0)
            end = int((table[starts] + run_losses).argmin())
            cuts.insert(0, end)
    return Segmentation(loss, cuts)


def _least_prefix_losses(before: Array, until: Array, values: Array, max_arms: int) -> list[Array]:
    """Return tables in which [k][j] is the least loss of the first j points, with k cuts among them.

    Expression e on the run of points from i up to j costs until[e, j] - before[e, i]. There are at most `max_arms`
    tables, and fewer if a third or later cut gains nothing.
    """
    shortest = MIN_POINTS_PER_ARM
    # A cut between equal values, or next to a NaN, cannot be written as a comparison.
    forbidden = np.zeros(len(values) + 1)
    forbidden[1:-1] = np.where(values[:-1] < values[1:], 0, np.inf)
    forbidden[:shortest] = np.inf
    tables = [until.min(axis=0) + forbidden]
    while len(tables) < max_arms:
        if len(tables) == max_arms - 1:
            # Of the last table only the entry for all the points is read, which needs no running minimum.
            table = np.full(len(forbidden), np.inf)
            if len(values) >= shortest:
                table[-1] = (until[:, -1] + (tables[-1] - before)[:, :-shortest].min(axis=1)).min()
        else:
            table = _with_one_more_cut(tables[-1], before, until) + forbidden
        if len(tables) > 2 and table[-1] >= tables[-1][-1]:
            break
        tables.append(table)
    return tables


def _with_one_more_cut(table: Array, before: Array, until: Array) -> Array:
    """Return the least loss of each prefix that consists of a prefix from `table` and one more run."""
    shortest = MIN_POINTS_PER_ARM
    # A running minimum finds the best start of the last run for every end at once, in linear time.
    best_start = np.minimum.accumulate(table - before, axis=1)
    longer = np.full(len(table), np.inf)
    longer[shortest:] = (until[:, shortest:] + best_start[:, :-shortest]).min(axis=0)
    return longer


def leaves(tree: Tree) -> list[int]:
    if isinstance(tree, int):
        return [tree]
    return [leaf for arm in tree.arms for leaf in leaves(arm)]


def as_expression(tree: Tree, exprs: Sequence[Expr]) -> Expr:
    """Return the tree as nested `if`s, with `exprs` at its leaves."""
    if isinstance(tree, int):
        return exprs[tree]
    result = as_expression(tree.arms[-1], exprs)
    for threshold, arm in reversed(list(zip(tree.thresholds, tree.arms))):
        result = _branch(call("le", tree.feature, threshold), as_expression(arm, exprs), result)
    return result


def _branch(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Return an expression for `if_true` where the condition holds, and `if_false` elsewhere.

    If the two are the same operation and differ in one operand only, the `if` is pushed down to that operand.
    """
    if if_true is if_false:
        return if_true
    differing = [i for i, (a, b) in enumerate(zip(if_true.args, if_false.args)) if a is not b]
    if if_true.op != if_false.op or len(differing) != 1 or if_true.op == "if":
        return call("if", condition, if_true, if_false)
    (position,) = differing
    operands = list(if_true.args)
    operands[position] = _branch(condition, if_true.args[position], if_false.args[position])
    return if_true.with_args(operands)
