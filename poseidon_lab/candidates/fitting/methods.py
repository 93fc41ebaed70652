"""The ways to compute one node, and the cheapest of them that is good enough."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from poseidon_lab.candidates.fitting import shortcuts
from poseidon_lab.candidates.fitting.minimax import X, ladder
from poseidon_lab.candidates.fitting.routines import EVERYWHERE, Routines, Span, limits
from poseidon_lab.candidates.fitting.survey import Survey
from poseidon_lab.ir.expr import Expr, stamped, substitute, var, variables, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, Array, Type, convert
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.costs import CostModel

# Of the cost of a sine, what is left to pay once the cosine of the same angle is paid for, and the reverse.
_SHARE_OF_A_PAIR = 0.6


@dataclass(frozen=True)
class Method:
    """A way to compute one node from `operands`, which need not be its own."""

    operands: tuple[Expr, ...]
    # Typed, over the `slots`; likewise the conditions that it needs beside the operands' spans.
    expr: Expr
    spans: tuple[Span, ...]
    how: str
    error: float
    conditions: tuple[Expr, ...] = ()
    # What it saves on other nodes.
    credit: float = 0.0


@dataclass(frozen=True)
class Question:
    node: Expr
    type: Type
    # The variable to fit the whole node in, if it is not to be computed from its own operands.
    variable: Expr | None
    spans: tuple[Span, ...]
    # Whether it is a sine or a cosine whose partner is needed too.
    paired: bool
    survey: Survey = field(compare=False)


def is_call(node: Expr) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].is_libm_call


def slots(type_: Type) -> list[Expr]:
    return [var(X.value, type_), var("<y>", type_)]


def fitted(node: Expr, variable: Expr, span: Span, type_: Type) -> Iterator[Method]:
    for fit in ladder(substitute(node, {variable: X}), *span, type_):
        # In binary64 the measured error is too coarse to show the last of the truncation.
        yield Method((variable,), fit.expr, (span,), fit.how, fit.error + fit.truncation * (type_ is F64) / 4)


class Methods:
    def __init__(self, costs: CostModel) -> None:
        self.costs = costs
        self.cost, self.best = functools.cache(self._cost), functools.cache(self._best)
        self._fixed, self._sample = functools.cache(self._fixed_ways), functools.cache(self._exact_sample)
        self._judged = functools.cache(self._measured)

    def _cost(self, expr: Expr) -> float:
        return sum(self.costs.price(n.op, n.type, n.args[0].type) for n in walk(expr) if n.args and n.type)

    def _best(self, question: Question, tolerance: float) -> Method | None:
        """None leaves the node as it is."""
        node, rounding, ways = question.node, question.type.format.unit_roundoff, self._fixed(question)
        if is_call(node) and not question.variable:
            ways = [*ways, *self._reductions(question, tolerance)]
        else:
            ways = [way for way in ways if way.error <= tolerance + 2 * rounding]
        if not ways:
            return None
        enough = max(tolerance, 1.2 * min(way.error for way in ways) + rounding / 16)
        best = min(
            (way for way in ways if way.error <= enough), key=lambda way: self.cost(way.expr) - way.credit
        )
        # On a CPU one call to the library would keep the whole kernel scalar.
        needed = question.variable or (is_call(node) and not self.costs.is_gpu)
        return (
            best
            if needed or self.cost(best.expr) - best.credit < 0.8 * self.costs.price(node.op, question.type)
            else None
        )

    def _fixed_ways(self, question: Question) -> list[Method]:
        node, type_, spans = question.node, question.type, question.spans
        if question.variable:
            return list(fitted(node, question.variable, spans[0], type_))
        varying = [position for position, arg in enumerate(node.args) if variables(arg)]
        ways = (
            list(fitted(node, node.args[varying[0]], spans[varying[0]], type_)) if len(varying) == 1 else []
        )
        if not is_call(node):
            return [*ways, *self._through_estimates(question)]
        if self.costs.is_gpu and (hardware := shortcuts.on_hardware(node.op, slots(type_), type_)):
            ways.append(
                self._measured(
                    question, hardware, self._limited(question), "the GPU's approximate instruction"
                )
            )
        return ways

    def _limited(self, question: Question) -> tuple[Span, ...]:
        bounds = limits(question.node.op, question.type)
        return tuple(
            (max(lo, least), min(hi, most)) for (lo, hi), (least, most) in zip(question.spans, bounds)
        )

    def _reductions(self, question: Question, tolerance: float) -> Iterator[Method]:
        node, type_, spans = question.node, question.type, self._limited(question)
        operands = [
            a if a.op == "num" and node.op == "pow" else slot for a, slot in zip(node.args, slots(type_))
        ]
        for careful in (True, False) if all(lo <= hi for lo, hi in spans) else ():
            routines, shared = Routines(type_, tolerance, careful, self.cost), question.paired and careful
            with suppress(LookupError):
                expr = getattr(routines, node.op)(*(x for pair in zip(operands, spans) for x in pair))
                how = f"{' and '.join(routines.cores)} after {'a shared' if shared else 'range'} reduction"
                yield self._judged(
                    question,
                    expr,
                    spans,
                    how if routines.cores else "inline",
                    tuple(routines.conditions),
                    shared,
                )

    def _through_estimates(self, question: Question) -> Iterator[Method]:
        node, type_, on_gpu = question.node, question.type, self.costs.is_gpu
        (above, below), last = slots(type_), node.args[-1]
        spans = (*[EVERYWHERE] * (node.op == "div"), question.spans[-1])
        for inverse, how in shortcuts.inverses(
            above if node.op == "sqrt" else below, spans[-1], node.op == "sqrt", on_gpu
        ):
            yield self._measured(question, above * inverse, spans, how)
        if node.op == "div" and last.op == "sqrt" and last in question.survey.operands:
            span, square = (
                question.survey.span(last.args[0]),
                convert(question.survey.operands[last][0], type_),
            )
            for inverse, how in shortcuts.inverses(below, span, True, on_gpu):
                inverse, expr = stamped([inverse, above * inverse], type_)
                error = np.abs(
                    evaluate(inverse, {below.value: square}, type_) * np.sqrt(square, dtype=np.float64) - 1
                )
                operands, credit = (node.args[0], last.args[0]), self.costs.price("sqrt", type_)
                yield Method(
                    operands, expr, (EVERYWHERE, span), f"rsqrt by {how}", float(error.mean()), credit=credit
                )

    def _exact_sample(self, question: Question) -> tuple[dict[str, Array], Array]:
        node, seen = question.node, question.survey.operands[question.node]
        columns = {slot.value: convert(values, question.type) for slot, values in zip(slots(F64), seen)}
        return columns, exact_values(Expr(node.op, tuple(map(var, columns))), columns, F64)

    def _measured(
        self,
        question: Question,
        expr: Expr,
        spans: Sequence[Span],
        how: str,
        needs: Sequence[Expr] = (),
        shared: bool = False,
    ) -> Method:
        type_, (columns, exact) = question.type, self._sample(question)
        expr, *conditions = stamped([expr, *needs], type_)
        rows = np.isfinite(exact) & (np.abs(exact) >= type_.format.smallest_normal)
        for column, (lo, hi) in zip(columns.values(), spans):
            rows &= (column.astype(np.float64) >= lo) & (column.astype(np.float64) <= hi)
        for condition in conditions:
            rows &= evaluate(condition, columns, type_)
        with np.errstate(all="ignore"):
            errors = np.fmin(1, np.abs(evaluate(expr, columns, type_) / exact - 1))[rows]
        error, credit = (
            float(errors.mean()) if rows.any() else math.inf,
            shared * (1 - _SHARE_OF_A_PAIR) * self.cost(expr),
        )
        return Method(question.node.args, expr, tuple(spans), how, error, tuple(conditions), credit)
