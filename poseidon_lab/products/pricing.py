"""Prices of raised products, and how they join the picks for the rest of a kernel."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from poseidon_lab.candidates.units import Candidate, Raising, conflict
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.schemes import CALL_ROW
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.solve.frontier import pareto
from poseidon_lab.solve.pricing import RELATIVE, Pricer
from poseidon_lab.upstream.poseidon_model import PoseidonPricer

Picks: TypeAlias = tuple[Candidate, ...]
UPSTREAM_CONFIDENCE = 0.95
# To upstream, products whose costs are this close are a tie, which the lower error wins.
_TIE = 1.006
# How many sets of elementwise picks are tried with each set of products.
_COMPANIONS = 4


def at_confidence(errors: Sequence[float] | Array, confidence: float | None) -> float:
    """The mean; or the least error that this share of them stay within."""
    if confidence is None:
        return float(np.mean(errors))
    return float(np.sort(errors)[math.ceil(round(confidence * len(errors), 9)) - 1])


def raisings(picks: Iterable[Candidate]) -> list[Raising]:
    return [pick.change for pick in picks if isinstance(pick.change, Raising)]


def elementwise(picks: Iterable[Candidate]) -> list[Candidate]:
    return [pick for pick in picks if not isinstance(pick.change, Raising)]


def _loops_cost(pricer: Pricer | PoseidonPricer, nest: Nest, in_binary64: bool = False) -> float:
    return sum(
        pricer.costs.price(instr.op, F64 if in_binary64 else instr.value.type)
        * visits_per_call(pricer.profile, nest.function.home[instr.value])
        for instr in nest.instrs
        if instr.op in OPERATORS or (instr.op == "load" and isinstance(pricer, Pricer))
    )


def cost_outside_subgraphs(pricer: Pricer | PoseidonPricer, candidates: Iterable[Candidate]) -> float:
    """A product's lone fma is in no subgraph, so upstream's sum over those leaves it out."""
    if isinstance(pricer, Pricer):
        return 0.0
    nests = {change.nest for change in raisings(candidates)}
    inside = (part for part in pricer.judges if any(part.members <= nest.values for nest in nests))
    return sum(_loops_cost(pricer, nest) for nest in nests) - sum(pricer.part_cost(p, []) for p in inside)


def cost_delta(pricer: Pricer | PoseidonPricer, change: Raising) -> float:
    """A row is relative to a binary64 product. Upstream applies it to the loops whatever their format."""
    nest, written = change.nest, _loops_cost(pricer, change.nest)
    if isinstance(pricer, PoseidonPricer):
        return (change.price - 1) * written
    runs = 1.0 if nest.header is None else visits_per_call(pricer.profile, nest.edges[0][0][0])
    raised = change.price * _loops_cost(pricer, nest, in_binary64=True)
    return raised + runs * pricer.costs.rows.get(CALL_ROW, 0.0) - written


def error(pricer: Pricer | PoseidonPricer, picks: Sequence[Candidate], confidence: float | None) -> float:
    """Upstream holds each product and the rest of the kernel to tau separately."""
    raised, others = raisings(picks), elementwise(picks)
    parts = pricer.judges if isinstance(pricer, PoseidonPricer) else pricer.outermost
    kept = (part for part in parts if not any(part.members <= change.nest.values for change in raised))
    rest = sum(float(pricer.part_error(part, others)[RELATIVE]) for part in kept)
    if isinstance(pricer, PoseidonPricer):
        return max([rest, *(at_confidence(own.errors, confidence or UPSTREAM_CONFIDENCE) for own in raised)])
    return rest + sum(at_confidence(change.errors, confidence) for change in raised)


def joined(
    pricer: Pricer | PoseidonPricer, candidates: Sequence[Candidate], rest: Sequence[Picks]
) -> list[Picks]:
    """`rest` are sets of elementwise picks. Those of them that overlap a raised product give way to it."""
    products = [candidate for candidate in candidates if isinstance(candidate.change, Raising)]
    levels = (0.5, UPSTREAM_CONFIDENCE, 1.0) if isinstance(pricer, PoseidonPricer) else (None, 1.0)
    menus = products, [candidate for candidate in products if candidate.item]
    sets = dict.fromkeys(
        s for menu in menus for level in levels for s in _under_each_tau(pricer, menu, level)
    )
    found = list(sets)
    for own in sets:
        free = dict.fromkeys(
            tuple(c for c in picks if not any(conflict(c, p) for p in own)) for picks in rest
        )
        others = [picks for picks in free if picks]
        if isinstance(pricer, Pricer) and others:
            costs = np.array([pricer.cost(picks) for picks in others])
            front = pareto(costs, np.array([pricer.error(picks)[RELATIVE] for picks in others]))
            others = [others[front[i]] for i in np.linspace(0, len(front) - 1, _COMPANIONS).astype(int)]
        found += [(*own, *picks) for picks in others]
    return found


def _under_each_tau(
    pricer: Pricer | PoseidonPricer, products: Sequence[Candidate], confidence: float | None
) -> Iterable[Picks]:
    """For every tau, the cheapest scheme of each product that meets it."""
    figures = {
        candidate: (change.price, at_confidence(change.errors, confidence))
        for candidate, change in zip(products, raisings(products))
    }
    tie = _TIE if isinstance(pricer, PoseidonPricer) else 1.0
    for tau in sorted({error for _, error in figures.values()}):
        picks = []
        for _, own in itertools.groupby(products, lambda candidate: candidate.unit):
            if fitting := [candidate for candidate in own if figures[candidate][1] <= tau]:
                least = min(figures[candidate][0] for candidate in fitting)
                near = (candidate for candidate in fitting if figures[candidate][0] <= tie * least)
                picks.append(min(near, key=lambda candidate: figures[candidate][::-1]))
        yield tuple(picks)
