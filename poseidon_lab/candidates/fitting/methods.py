"""Finds methods for one node, and chooses the cheapest that is accurate enough.

A method computes a node by inline arithmetic, for operands within given intervals, the spans. It is a direct fit of
a polynomial or rational, a refined estimate, or a routine, which is a fit inside a range reduction.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from poseidon_lab.candidates.fitting import estimates
from poseidon_lab.candidates.fitting.fits import X, fits_of
from poseidon_lab.candidates.fitting.node_statistics import NodeStatistics
from poseidon_lab.candidates.fitting.routines import inline_routine, limits
from poseidon_lab.candidates.fitting.routines.builder import NoFit, RoutineBuilder
from poseidon_lab.candidates.fitting.spans import EVERYWHERE, Span, intersection
from poseidon_lab.ir.expr import Expr, stamped, substitute, var, variables, walk
from poseidon_lab.ir.full_range.table import has_routine, operands_of, routine
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Array, Type, convert, round_to
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.costs import CostModel

# A sine and a cosine of one angle share nearly all their work, so each is charged only this share of its cost.
_SHARE_OF_A_PAIR = 0.6
# In binary64 the measured error is too coarse to show the last of a fit's truncation, so this share of the
# greatest truncation error is added to it.
_TRUNCATION_SHARE = 1 / 4
# A whole fit, or a method for a division or a root, may exceed the tolerance by this many roundings, since the
# operations that it replaces round too.
_ALLOWED_ROUNDOFFS = 2
# A method is as good as the best if its error is within this factor, plus this share of the unit roundoff.
_AS_GOOD_FACTOR = 1.2
_AS_GOOD_ROUNDOFFS = 1 / 16
# A method that only saves time must cost less than this share of the operation, since it also needs a guard.
_WORTHWHILE_COST = 0.8
# A point that fails a guard is computed twice, so a method or a variant is refused once this share of the points do.
MAX_GUARD_FAILURES = 1 / 64
_FULL_RANGE = "the full-range routine"


@dataclass(frozen=True)
class Method:
    """A way to compute one node from `operands`, which are its own operands or deeper subexpressions."""

    operands: tuple[Expr, ...]
    # It is typed, and over the `placeholders`.
    expr: Expr
    # The method holds while each operand is within its span, and the `conditions` hold.
    spans: tuple[Span, ...]
    # Its description for the user, such as "5 terms".
    how: str
    # The mean relative error.
    error: float
    # These are typed, and over the `placeholders` too.
    conditions: tuple[Expr, ...] = ()
    # The cost that it saves on other nodes.
    credit: float = 0.0


@dataclass(frozen=True)
class Request:
    """A node to be computed in a format, on operands within `spans`."""

    node: Expr
    type: Type
    spans: tuple[Span, ...]
    # Requests that differ only in this get the same answer, so that all forms of a subgraph share the work.
    statistics: NodeStatistics = field(compare=False)
    # If this is given, the whole node is to be fitted as a function of it, and not from its own operands.
    variable: Expr | None = None
    # Whether it is a sine or a cosine whose partner is needed too.
    paired: bool = False


def is_libm_call(node: Expr) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].is_libm_call


def placeholders(type_: Type) -> tuple[Expr, Expr]:
    """Return the variables that stand for a method's first and second operand."""
    return var(X.value, type_), var("<y>", type_)


def cost_of(costs: CostModel, *exprs: Expr) -> float:
    """Return the price of the operations of typed expressions, where a shared one counts once."""
    operations = [node for node in walk(*exprs) if node.args]
    return sum(costs.price(node.op, node.type, node.args[0].type) for node in operations if node.type)


def direct_fits(node: Expr, variable: Expr, span: Span, type_: Type) -> list[Method]:
    """Return fits of `node` as a function of its subexpression `variable`, without a range reduction."""
    methods = []
    for fit in fits_of(substitute(node, {variable: X}), *span, type_):
        error = fit.error
        if type_ is F64:
            error += fit.truncation * _TRUNCATION_SHARE
        methods.append(Method((variable,), fit.expr, (span,), fit.how, error))
    return methods


class MethodChooser:
    """Chooses methods under one cost model. Recipes repeat their requests often, so it remembers its work."""

    def __init__(self, costs: CostModel) -> None:
        self._costs = costs
        self.best = functools.cache(self._best)
        self._cost = functools.cache(functools.partial(cost_of, costs))
        self._direct_methods = functools.cache(self._find_direct_methods)
        self._reference = functools.cache(_operands_and_exact_values)
        self._measured = functools.cache(self._measure)

    def _best(self, request: Request, tolerance: float) -> Method | None:
        """Return the cheapest method within a mean relative error, or None if the node is better left as it is.

        If no method for a library call is within the tolerance, those about as good as the most accurate qualify.
        The cheapest must also be clearly cheaper than the operation, except for a whole fit or a call on a CPU.
        A call that is left there is computed by its full-range routine.
        """
        node = request.node
        roundoff = request.type.format.unit_roundoff
        is_whole_fit = request.variable is not None
        methods = self._direct_methods(request)
        if is_libm_call(node) and not is_whole_fit:
            methods = [*methods, *self._routines(request, tolerance)]
            if 0 < tolerance < roundoff:
                # A fit that is just within so small a tolerance leaves no room for the reduction's roundings.
                methods += self._routines(request, 0.0)
            if has_routine(node.op) and not self._costs.is_gpu:
                methods.append(self._full_range(request))
        else:
            methods = [
                method for method in methods if method.error <= tolerance + _ALLOWED_ROUNDOFFS * roundoff
            ]
        if not methods:
            return None
        as_good = _AS_GOOD_FACTOR * min(method.error for method in methods) + roundoff * _AS_GOOD_ROUNDOFFS
        accurate_enough = [method for method in methods if method.error <= max(tolerance, as_good)]
        best = min(accurate_enough, key=self._net_cost)
        if is_whole_fit:
            # It replaces several operations, so the price of the last one is no measure for it.
            return best
        if is_libm_call(node) and not self._costs.is_gpu:
            return None if best.how == _FULL_RANGE else best
        if self._net_cost(best) < _WORTHWHILE_COST * self._costs.price(node.op, request.type):
            return best
        return None

    def _net_cost(self, method: Method) -> float:
        return self._cost(method.expr) - method.credit

    def _find_direct_methods(self, request: Request) -> list[Method]:
        """Return the methods that do not depend on the tolerance: fits of the node itself, and estimates."""
        node = request.node
        if request.variable:
            return direct_fits(node, request.variable, request.spans[0], request.type)
        methods = []
        varying = [(arg, span) for arg, span in zip(node.args, request.spans) if variables(arg)]
        if len(varying) == 1:
            operand, span = varying[0]
            methods += direct_fits(node, operand, span, request.type)
        if not is_libm_call(node):
            methods += self._by_reciprocal(request)
            methods += self._by_reciprocal_root(request)
        elif self._costs.is_gpu and request.type is F32:
            expr = estimates.by_gpu_instructions(node.op, *placeholders(F32))
            if expr:
                how = "the GPU's approximate instruction"
                methods.append(self._measured(request, expr, _within_limits(request), how))
        return methods

    def _routines(self, request: Request, tolerance: float) -> Iterator[Method]:
        """Yield up to two routines for a library call: a careful one, which rounds less, and a cheaper one.

        There are none if an operand's span lies wholly outside what the routine can take.
        """
        node = request.node
        spans = _within_limits(request)
        if not all(lo <= hi for lo, hi in spans):
            return
        # The routine for pow makes use of an operand that is a number.
        operands = [
            arg if node.op == "pow" and arg.op == "num" else placeholder
            for arg, placeholder in zip(node.args, placeholders(request.type))
        ]
        for careful in (True, False):
            builder = RoutineBuilder(request.type, tolerance, careful=careful, cost=self._cost)
            try:
                expr = inline_routine(builder, node.op, operands, spans)
            except NoFit:
                continue
            # Only the careful sine and cosine reduce their angle in the same way.
            shared = request.paired and careful
            reduction = "a shared reduction" if shared else "range reduction"
            how = f"{' and '.join(builder.fits)} after {reduction}" if builder.fits else "inline"
            conditions = tuple(builder.conditions)
            yield self._measured(request, expr, spans, how, conditions=conditions, shared=shared)

    def _full_range(self, request: Request) -> Method:
        """Return the usual case of a call's full-range routine, as a rival of the fitted methods."""
        op = request.node.op
        holds, value = routine(op, request.type)[0]
        operands = dict(zip(operands_of(op, request.type), placeholders(request.type)))
        conditions = (substitute(holds, operands),) if holds else ()
        spans = (EVERYWHERE,) * len(operands)
        shared = request.paired
        expr = substitute(value, operands)
        return self._measured(request, expr, spans, _FULL_RANGE, conditions=conditions, shared=shared)

    def _by_reciprocal(self, request: Request) -> Iterator[Method]:
        """Yield x / y as x * (1 / y), or sqrt(x) as x * (1 / sqrt(x)), with the reciprocal from an estimate."""
        x, y = placeholders(request.type)
        span = request.spans[-1]
        is_root = request.node.op == "sqrt"
        inverted = x if is_root else y
        spans = (span,) if is_root else (EVERYWHERE, span)
        reciprocals = estimates.reciprocals(inverted, span, of_root=is_root, on_gpu=self._costs.is_gpu)
        for reciprocal, how in reciprocals:
            yield self._measured(request, x * reciprocal, spans, how)

    def _by_reciprocal_root(self, request: Request) -> Iterator[Method]:
        """Yield x / sqrt(y) as x times an estimate of 1 / sqrt(y), which saves the square root too."""
        node = request.node
        type_ = request.type
        root = node.args[-1]
        was_observed = root in request.statistics.operands
        if node.op != "div" or root.op != "sqrt" or not was_observed:
            return
        x, y = placeholders(type_)
        radicand = root.args[0]
        span = request.statistics.span(radicand)
        samples = convert(request.statistics.operands[root][0], type_)
        for reciprocal, how in estimates.reciprocals(y, span, of_root=True, on_gpu=self._costs.is_gpu):
            typed_reciprocal, expr = stamped([reciprocal, x * reciprocal], type_)
            computed = evaluate(typed_reciprocal, {y.value: samples}, type_)
            errors = np.abs(computed * np.sqrt(samples, dtype=np.float64) - 1)
            yield Method(
                operands=(node.args[0], radicand),
                expr=expr,
                spans=(EVERYWHERE, span),
                how=f"rsqrt by {how}",
                error=float(errors.mean()),
                credit=self._costs.price("sqrt", type_),
            )

    def _measure(
        self,
        request: Request,
        expr: Expr,
        spans: tuple[Span, ...],
        how: str,
        *,
        conditions: tuple[Expr, ...] = (),
        shared: bool = False,
    ) -> Method:
        """Return `expr` as a typed method, with its mean error on those observed operands for which it holds.

        The error is infinite if it fails for too many. `shared` says that a sine and a cosine share the method's work,
        for which it gets a credit.
        """
        type_ = request.type
        expr, *typed_conditions = stamped([expr, *conditions], type_)
        columns, exact = self._reference(request)
        holds = np.ones(len(exact), bool)
        for column, (lo, hi) in zip(columns.values(), spans):
            # The ends are rounded as the operands are, or a constant operand would lie outside its own span.
            holds &= (column >= round_to(lo, type_)) & (column <= round_to(hi, type_))
        for condition in typed_conditions:
            holds &= evaluate(condition, columns, type_)
        is_counted = holds & np.isfinite(exact) & (np.abs(exact) >= type_.format.smallest_normal)
        with np.errstate(all="ignore"):
            errors = np.fmin(1, np.abs(evaluate(expr, columns, type_) / exact - 1))[is_counted]
        error = float(errors.mean()) if is_counted.any() else math.inf
        if how == _FULL_RANGE:
            # The routine's other cases take the rest of the operands, and are no worse than a rounding.
            error = min(error, type_.format.unit_roundoff)
        elif np.count_nonzero(~holds) >= MAX_GUARD_FAILURES * len(holds):
            error = math.inf
        credit = (1 - _SHARE_OF_A_PAIR) * self._cost(expr) if shared else 0.0
        return Method(request.node.args, expr, spans, how, error, tuple(typed_conditions), credit)


def _within_limits(request: Request) -> tuple[Span, ...]:
    """Return the parts of the operands' spans that a routine can take. One may be empty."""
    return tuple(map(intersection, request.spans, limits(request.node.op, request.type)))


def _operands_and_exact_values(request: Request) -> tuple[dict[str, Array], Array]:
    """Return observed operands of the node, rounded to the request's format, and its exact values at them."""
    observed = request.statistics.operands[request.node]
    columns = {
        placeholder.value: convert(values, request.type)
        for placeholder, values in zip(placeholders(F64), observed)
    }
    operation = Expr(request.node.op, tuple(map(var, columns)))
    return columns, exact_values(operation, columns, F64)
