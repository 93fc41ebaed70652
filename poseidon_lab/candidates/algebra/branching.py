"""Combines rewrites that do best on different inputs into one rewrite with branches.

An arm is a rewrite that one branch leads to, and a feature is an expression that a branch compares with a
threshold. This module chooses the possible arms, the features and each arm's penalty. `regimes` finds the branches.
"""

from collections.abc import Sequence

import numpy as np

from poseidon_lab.candidates.algebra import regimes
from poseidon_lab.candidates.algebra.population import Population, ScoredRewrite, priced_losses
from poseidon_lab.candidates.algebra.problem import Rewrite
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, size, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import Array

# A price of speed is the bits of error that halving the cost is worth. The first of these gives the most
# accurate rewrite, and the higher prices give cheaper rewrites.
ACCURACY_FIRST = 0.03
PRICES_OF_SPEED = (ACCURACY_FIRST, 0.3, 2.0)
# The time of regime inference is proportional to the number of arms and of features that it may choose from.
MAX_ARMS = 14
_MAX_FEATURES = 20
# The best few arms are the likeliest to be used. So they decide whether the prices of vectorised code apply,
# and their subexpressions, which a branch could test at no further cost, are features.
_ARMS_THAT_SET_PRICES = 3
_ARMS_THAT_GIVE_FEATURES = 4
# Two features that sort this many points alike, or in reverse, are taken to be monotonic in each other.
_ORDER_CHECK_POINTS = 64
# An arm must lower the mean loss by this many bits, or it would be fitted to the noise of rounding. A series
# is wrong just beyond its arm, so it must gain twice as much.
_ARM_PENALTY = 0.03
_SERIES_ARM_PENALTY = 2 * _ARM_PENALTY


def best_combination(population: Population, price_of_speed: float) -> ScoredRewrite | None:
    """Return the best rewrite at this price of speed, with branches where they pay.

    The result is None if the population is empty.
    """
    arms = population.best_cover(population, MAX_ARMS, price_of_speed)
    if not arms:
        return None
    penalties = _penalties(population, arms, price_of_speed)
    losses = priced_losses(arms, price_of_speed) * population.weights
    if price_of_speed == ACCURACY_FIRST:
        # Each arm's cost is moved from its losses into its penalty. Cost then still decides between equally
        # accurate arms, but a branch is never added only to save time.
        unpriced = priced_losses(arms, 0) * population.weights
        penalties = penalties + (losses - unpriced).sum(axis=1) / 2
        losses = unpriced
    return combination_of(population, arms, losses, penalties)


def combination_of(
    population: Population, arms: Sequence[ScoredRewrite], losses: Array, penalties: Array
) -> ScoredRewrite:
    """Return the arms under the branches that give the least sum of `losses`, where each arm used pays its penalty."""
    tree = regimes.best_tree(losses, _features(population, arms), penalties, population.type)
    if isinstance(tree, int):
        # No branch pays, so the tree is the index of a single arm.
        return arms[tree]
    return population.score(_as_rewrite(tree, [arm.rewrite for arm in arms]))


def _penalties(population: Population, arms: Sequence[ScoredRewrite], price_of_speed: float) -> Array:
    """Return for each arm the mean loss that using it must save."""
    penalties = np.where([arm.rewrite.approximate for arm in arms], _SERIES_ARM_PENALTY, _ARM_PENALTY)
    ops = (node.op for arm in arms[:_ARMS_THAT_SET_PRICES] for node in walk(arm.expr))
    if population.problem.costs.given(ops).side_by_side:
        # In vectorised code, every point pays for the arithmetic of every arm.
        penalties += price_of_speed * np.minimum([arm.cost for arm in arms], 1) / 2
    return penalties


def _features(population: Population, arms: Sequence[ScoredRewrite]) -> dict[Expr, Array]:
    """Return the features, smallest first, each with its values at the population's points.

    The features are the subexpressions of the original and of the best arms, and their magnitudes. A feature is
    left out if it uses an excluded operator, or sorts the points as an earlier feature does.
    """
    problem = population.problem
    sources = [arm.expr for arm in arms[:_ARMS_THAT_GIVE_FEATURES] if not arm.rewrite.no_further_rewrites]
    nodes = [node for node in walk(problem.expr, *sources) if node.op == "var" or node.op in OPERATORS]
    features: dict[Expr, Array] = {}
    orders: set[bytes] = set()
    for node in sorted(nodes, key=size):
        for feature in (node, call("fabs", node)):
            values = population.values(feature)
            order = np.argsort(values[:_ORDER_CHECK_POINTS], kind="stable")
            if order.tobytes() in orders or problem.excludes(feature):
                continue
            orders |= {order.tobytes(), order[::-1].tobytes()}
            features[feature] = values
            if len(features) == _MAX_FEATURES:
                return features
    return features


def _as_rewrite(tree: regimes.Split, arms: Sequence[Rewrite]) -> Rewrite:
    """Return the tree as a rewrite, whose derivation lists the steps of each arm that it uses."""
    used = [arms[index] for index in dict.fromkeys(regimes.leaves(tree))]
    steps = []
    for number, arm in enumerate(used, 1):
        steps += [f"arm {number}: {step}" for step in arm.steps or ["as written"]]
    steps.append(f"branch on {to_infix(tree.feature)}, to use each arm where it does best")
    return Rewrite(
        regimes.as_expression(tree, [arm.expr for arm in arms]),
        tuple(steps),
        approximate=any(arm.approximate for arm in used),
        compensated=any(arm.compensated for arm in used),
        no_further_rewrites=True,
        branches=True,
    )
