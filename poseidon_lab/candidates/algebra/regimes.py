"""Regimes: branches that give each part of the domain to the expression that does best there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.expr import Expr, call
from poseidon_lab.ir.types import F64, Array, Type, round_to

# An arm that fewer points support would be a guess.
MIN_POINTS_PER_ARM = 12
_MAX_ARMS_PER_FEATURE = 4
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Split:
    """A choice among expressions, by their index."""

    feature: Expr
    # Each arm holds up to and including its threshold, and the last from there on.
    thresholds: tuple[float, ...]
    arms: tuple["Split | int", ...]


def simplest_between(lo: float, hi: float, type_: Type = F64) -> float:
    """A number with few digits near the middle of lo <= x < hi, the middle being geometric."""
    if lo <= 0 < hi:
        return 0.0
    near, far = sorted(min(max(abs(x), type_.format.smallest), type_.format.largest) for x in (lo, hi))
    middle = math.copysign(math.sqrt(near) * math.sqrt(far), lo)
    tries = (round_to(float(f"{middle:.{digits}e}"), type_) for digits in range(17))
    return next((x for x in tries if lo <= x < hi), lo)


def best_split(losses: Array, features: Mapping[Expr, Array], penalties: Array, type_: Type) -> Split | int:
    """`losses` has a row per expression and a column per point; each arm costs its expression's penalty."""
    orders = {feature: np.argsort(values, kind="stable") for feature, values in features.items()}

    def solve(members: Array, depth: int, most_arms: int) -> tuple[float, Split | int]:
        own = losses[:, members]
        totals = own.sum(axis=1) + penalties
        single = int(totals.argmin())
        room = totals[single] - own.min(axis=0).sum() - 2 * penalties.min()
        if depth == _MAX_DEPTH or room <= 0 or members.sum() < 2 * MIN_POINTS_PER_ARM:
            return totals[single], single
        best, chosen = totals[single], None
        for feature, order in orders.items():
            order = order[members[order]]
            total, cuts = _segments(losses[:, order], features[feature][order], penalties, most_arms)
            # Features come cheapest first, so a later one must be clearly better.
            if total < best - penalties.min() / 4:
                best, chosen = total, (feature, order, cuts)
        if chosen is None:
            return totals[single], single
        feature, order, cuts = chosen
        values = features[feature][order].tolist()
        thresholds = tuple(simplest_between(values[cut - 1], values[cut], type_) for cut in cuts)
        parts = (np.isin(np.arange(len(members)), rows) for rows in np.split(order, cuts))
        sums, arms = zip(*(solve(part, depth + 1, most_arms) for part in parts))
        return sum(sums), Split(feature, thresholds, arms)

    # Greedy either way: many arms at once find a narrow band, and two at a time a clean first cut.
    tries = (solve(np.ones(losses.shape[1], bool), 0, most_arms) for most_arms in (2, _MAX_ARMS_PER_FEATURE))
    return min(tries, key=lambda found: found[0])[1]


def _segments(losses: Array, values: Array, penalties: Array, most_arms: int) -> tuple[float, list[int]]:
    """The best way to cut sorted points into two or more runs: its loss, and where the runs begin."""
    count, gap = len(values), MIN_POINTS_PER_ARM
    sums = np.zeros((len(losses), count + 1))
    np.cumsum(losses, axis=1, out=sums[:, 1:])
    closed = sums + penalties[:, None]
    # A cut between equal values, or next to NaN, cannot be written as a comparison.
    barred = np.r_[np.inf, np.where(values[:-1] < values[1:], 0, np.inf), 0]
    tables = [closed.min(axis=0) + barred]
    tables[0][:gap] = np.inf
    while len(tables) < most_arms:
        opening = np.minimum.accumulate(tables[-1] - sums, axis=1)
        table = np.r_[np.full(gap, np.inf), (closed[:, gap:] + opening[:, :-gap]).min(axis=0)] + barred
        if len(tables) > 2 and table[-1] >= tables[-1][-1]:
            break
        tables.append(table)
    arms = 1 + int(np.argmin([table[-1] for table in tables[1:]]))
    cuts, end = [], count
    for table in reversed(tables[:arms]) if tables[arms][-1] < np.inf else ():
        starts = slice(end - gap + 1)
        end = int((table[starts] + (closed[:, [end]] - sums[:, starts]).min(axis=0)).argmin())
        cuts.append(end)
    return float(tables[arms][-1]), cuts[::-1]


def branches(split: Split | int, exprs: Sequence[Expr]) -> Expr:
    if isinstance(split, int):
        return exprs[split]
    result = branches(split.arms[-1], exprs)
    for threshold, arm in reversed(list(zip(split.thresholds, split.arms))):
        result = _choose(call("le", split.feature, threshold), branches(arm, exprs), result)
    return result


def _choose(condition: Expr, yes: Expr, no: Expr) -> Expr:
    """An `if`, pushed down to the one operand in which the arms differ."""
    if yes is no:
        return yes
    differing = [i for i, (a, b) in enumerate(zip(yes.args, no.args)) if a is not b]
    if yes.op != no.op or len(differing) != 1 or yes.op == "if":
        return call("if", condition, yes, no)
    (i,) = differing
    return yes.with_args((*yes.args[:i], _choose(condition, yes.args[i], no.args[i]), *yes.args[i + 1 :]))


def leaves(split: Split | int) -> list[int]:
    return [split] if isinstance(split, int) else [leaf for arm in split.arms for leaf in leaves(arm)]
