"""One variant of a subgraph: each node gets a format, and each function the cheapest way that is good enough."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from poseidon_lab.backends.arrays import evaluate
from poseidon_lab.backends.costs import CostModel
from poseidon_lab.candidates.fitting import shortcuts
from poseidon_lab.candidates.fitting.minimax import X, ladder
from poseidon_lab.candidates.fitting.routines import Routines, Span, limits
from poseidon_lab.candidates.fitting.survey import Survey, needed_where
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import converted
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, stamped, substitute, var, walk
from poseidon_lab.ir.function import Const
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Array, Type, convert, round_to
from poseidon_lab.reference.exact import exact_values

# Whole subexpressions that are fitted in one subgraph, the outermost first.
_MAX_WHOLE_FITS = 6


@dataclass(frozen=True)
class Recipe:
    # The error that the functions together may add to the kernel's results. 0 asks for the best.
    tolerance: float
    # A node whose errors are amplified less than this is computed in binary32.
    narrow_below: float
    # Whether subexpressions of one variable are fitted as a whole.
    whole: bool
    fuse: bool = True


@dataclass(frozen=True)
class Method:
    """A way to compute one node from `operands`, which need not be its own."""

    operands: tuple[Expr, ...]
    # Typed, over the variables <0> and <1>; likewise the conditions that it needs beside the spans.
    expr: Expr
    spans: tuple[Span, ...] = ()
    how: str = ""
    conditions: tuple[Expr, ...] = ()
    error: float = 0.0


@dataclass(frozen=True)
class Version:
    """Of one output."""

    expr: Expr
    # Each test, typed, and in words.
    tests: Mapping[Expr, str]
    # The inputs on whose ranges it relies.
    relies_on: frozenset[str]
    methods: Mapping[Expr, Method]
    formats: frozenset[Type]


def is_call(node: Expr) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].is_libm_call


def _slots(count: int, type_: Type) -> list[Expr]:
    return [var(f"<{i}>", type_) for i in range(count)]


class Tailor:
    def __init__(
        self, roots: Sequence[Expr], survey: Survey, costs: CostModel, inputs: Mapping[str, Type], type_: Type
    ) -> None:
        self.roots, self.survey, self.costs, self.inputs, self.type = roots, survey, costs, inputs, type_
        self.nodes = walk(*roots)
        # The nodes through which all of a node's dependence on the inputs passes, the nearest first.
        self.through: dict[Expr, list[Expr] | None] = {}
        for node in self.nodes:
            chains = [[arg, *own] for arg in node.args if (own := self.through[arg]) is not None]
            common = (
                [part for part in chains[0] if all(part in chain for chain in chains)] if chains else None
            )
            self.through[node] = [] if node.op == "var" else common
        self.calls = [node for node in self.nodes if is_call(node) and self.through[node] is not None]
        self.cost = functools.cache(self._cost)
        self.method = functools.cache(self._method)
        self._exact = functools.cache(self._exact_at_operands)

    def _cost(self, expr: Expr) -> float:
        return sum(self.costs.price(n.op, n.type, n.args[0].type) for n in walk(expr) if n.args and n.type)

    @functools.cached_property
    def wholes(self) -> dict[Expr, Expr]:
        """The largest subexpressions of one variable that have a fit, each with that variable."""
        found: dict[Expr, Expr] = {}
        pending, tried = list(self.roots), set[Expr]()
        for node in pending:
            variable = (self.through[node] or [node])[-1]
            cone = [part for part in walk(node, known={variable}) if part.args]
            dear = any(
                is_call(part) or part.op in ("div", "sqrt") for part in cone if self.through[part] is not None
            )
            if (
                len(cone) > 1
                and dear
                and all(part.op in OPERATORS for part in cone)
                and len(tried) < _MAX_WHOLE_FITS
            ):
                tried.add(node)
                if any(self._fitted(node, variable, F64)):
                    found[node] = variable
                    continue
            pending += [arg for arg in node.args if arg not in pending]
        return found

    def _fitted(self, node: Expr, variable: Expr, type_: Type) -> Iterator[Method]:
        span = self.survey.span(variable)
        for fit in ladder(substitute(node, {variable: X}), *span, type_):
            expr = substitute(fit.expr, {var(X.value, type_): _slots(1, type_)[0]})
            yield Method(
                (variable,), expr, (span,), fit.how, error=fit.error + fit.truncation * (type_ is F64) / 4
            )

    def _exact_at_operands(self, node: Expr, type_: Type) -> tuple[dict[str, Array], Array]:
        slots = _slots(len(node.args), type_)
        columns = {
            slot.value: convert(values, type_) for slot, values in zip(slots, self.survey.operands[node])
        }
        return columns, exact_values(Expr(node.op, tuple(var(slot.value) for slot in slots)), columns, F64)

    def _measured(
        self,
        node: Expr,
        type_: Type,
        expr: Expr,
        spans: Sequence[Span],
        how: str,
        conditions: Sequence[Expr] = (),
    ) -> Method:
        expr, *conditions = stamped([expr, *conditions], type_)
        columns, exact = self._exact(node, type_)
        rows = np.isfinite(exact) & (np.abs(exact) >= type_.format.smallest_normal)
        for column, (lo, hi) in zip(columns.values(), spans):
            rows &= (column.astype(np.float64) >= lo) & (column.astype(np.float64) <= hi)
        for condition in conditions:
            rows &= evaluate(condition, columns, type_)
        with np.errstate(all="ignore"):
            errors = np.fmin(1, np.abs(evaluate(expr, columns, type_) / exact - 1))[rows]
        return Method(
            node.args, expr, tuple(spans), how, tuple(conditions), float(errors.mean()) if rows.any() else 1.0
        )

    def _ways(self, node: Expr, type_: Type, tolerance: float) -> Iterator[Method]:
        slots, on_gpu = _slots(len(node.args), type_), self.costs.is_gpu
        spans = [self.survey.span(arg) for arg in node.args]
        varying = [arg for arg in node.args if self.through[arg] is not None]
        if len(set(varying)) == 1 and varying[0] is node.args[-1 if node.op == "div" else 0]:
            yield from self._fitted(node, varying[0], type_)
        if not is_call(node):
            yield from self._through_estimates(node, type_)
            return
        spans = [(max(lo, a), min(hi, b)) for (lo, hi), (a, b) in zip(spans, limits(node.op, type_))]
        if any(lo > hi for lo, hi in spans):
            return
        operands = [
            arg if arg.op == "num" and node.op == "pow" else slot for arg, slot in zip(node.args, slots)
        ]
        shared = node.op in ("sin", "cos") and all(
            call(op, *node.args) in self.calls for op in ("sin", "cos")
        )
        for careful in (True, False)[: 2 - (shared and tolerance < 64 * type_.format.unit_roundoff)]:
            routines = Routines(type_, tolerance, careful, self.cost)
            with suppress(LookupError):
                expr = getattr(routines, node.op)(*(x for pair in zip(operands, spans) for x in pair))
                how = f"{' and '.join(routines.cores)} after range reduction" if routines.cores else "inline"
                yield self._measured(
                    node, type_, expr, spans, how + ", shared" * (shared and careful), routines.conditions
                )
        if on_gpu and (hardware := shortcuts.on_hardware(node.op, slots, type_)):
            yield self._measured(node, type_, hardware, spans, "the GPU's approximate instruction")

    def _through_estimates(self, node: Expr, type_: Type) -> Iterator[Method]:
        above, last = _slots(2, type_)[0], node.args[-1]
        slot, span, root = _slots(len(node.args), type_)[-1], self.survey.span(last), node.op == "sqrt"
        spans = [*map(self.survey.implied.__getitem__, node.args[:-1]), span]
        for inverse, how in shortcuts.inverses(slot, span, root, self.costs.is_gpu):
            yield self._measured(node, type_, above * inverse, spans, how)
        if not root and last.op == "sqrt":
            inner, slot = last.args[0], _slots(2, type_)[1]
            samples = {slot.value: convert(self.survey.operands[last][0], type_)}
            for inverse, how in shortcuts.inverses(slot, self.survey.span(inner), True, self.costs.is_gpu):
                (inverse,) = stamped([inverse], type_)
                error = np.abs(
                    evaluate(inverse, samples, type_) * np.sqrt(samples[slot.value], dtype=np.float64) - 1
                ).mean()
                expr, own = stamped([above * inverse], type_)[0], (spans[0], self.survey.span(inner))
                yield Method((node.args[0], inner), expr, own, f"rsqrt by {how}", error=float(error))

    def _method(self, node: Expr, type_: Type, tolerance: float, whole: bool) -> Method | None:
        """None leaves the node as it is."""
        ways = list(
            self._fitted(node, self.wholes[node], type_) if whole else self._ways(node, type_, tolerance)
        )
        rounding = type_.format.unit_roundoff
        ways = [
            way
            for way in ways
            if way.error <= tolerance + rounding * (2 if whole or not is_call(node) else math.inf)
        ]
        if not ways:
            return None

        def price(way: Method) -> float:
            skipped = [arg for arg in node.args if arg.op == "sqrt" and arg not in way.operands and not whole]
            saved = (
                len(skipped) * self.costs.price("sqrt", type_)
                + ("shared" in way.how) * self.cost(way.expr) / 2.5
            )
            return self.cost(way.expr) - saved

        enough = max(tolerance, 1.2 * min(way.error for way in ways) + rounding / 16)
        best = min((way for way in ways if way.error <= enough), key=price)
        # On a CPU one call to the library would keep the whole kernel scalar.
        needed = whole or (is_call(node) and not self.costs.is_gpu)
        return best if needed or price(best) < 0.8 * self.costs.price(node.op, type_) else None

    def versions(self, recipe: Recipe) -> list[Version]:
        weight, methods, formats = self.survey.amplification, dict[Expr, Method](), dict[Expr, Type]()
        for node in self.nodes:
            most = max(
                weight[part] for part in (node, *node.args) if part is node or part.args or part.op == "var"
            )
            type_ = formats[node] = F32 if most < recipe.narrow_below else self.type
            allowed = min(4e-3, recipe.tolerance / max(1, len(self.calls)) / max(weight[node], 1e-3))
            allowed = (
                2.0 ** math.floor(math.log2(allowed)) if allowed > type_.format.unit_roundoff / 8 else 0.0
            )
            usable = node in self.survey.operands and self.through[node] is not None
            method = self.method(node, type_, allowed, True) if recipe.whole and node in self.wholes else None
            if not method and usable and (is_call(node) or (node.op in ("div", "sqrt") and recipe.tolerance)):
                method = self.method(node, type_, allowed, False)
            methods |= {node: method} if method else {}
        done: dict[Expr, Expr] = {}
        conditions: dict[Expr, list[Expr]] = {}

        def operand(node: Expr, type_: Type) -> Expr:
            if self.through[node] is None and node.op not in CONDITIONS:
                value = float(evaluate(node, {}, self.type)[0])
                return Const(round_to(value, type_), type_).literal(type_)
            return done[node] if node.op in CONDITIONS else converted(done[node], type_)

        for node in self.nodes:
            type_ = formats[node]
            if node.op == "var":
                done[node] = var(node.value, self.inputs[node.value])
            elif method := methods.get(node):
                bound = dict(zip(_slots(2, type_), (operand(arg, type_) for arg in method.operands)))
                done[node], *conditions[node] = (
                    substitute(e, bound) for e in (method.expr, *method.conditions)
                )
            elif node.args:
                done[node] = Expr(node.op, tuple(operand(arg, type_) for arg in node.args), type_=type_)
        results = [operand(root, self.type) for root in self.roots]
        final = shortcuts.fused(results) if recipe.fuse else {}

        def version(root: Expr, result: Expr) -> Version:
            reached, pending, where = {root}, [root], needed_where(root)
            for node in pending:
                new = [
                    arg
                    for arg in (methods[node].operands if node in methods else node.args)
                    if arg not in reached
                ]
                reached.update(new)
                pending += new
            own, tests = (
                {node: methods[node] for node in self.nodes if node in reached and node in methods},
                {},
            )
            for node, method in own.items():
                found = [(test, f"{node.op} is regular") for test in conditions[node]]
                for arg, span in zip(method.operands, method.spans):
                    found += range_tests(operand(arg, formats[node]), arg, span, self.survey.implied[arg])
                for test, words in found:
                    if condition := where[node]:
                        test = call("or", call("not", substitute(condition, done)), test)
                    tests[substitute(stamped([test], formats[node])[0], final)] = words
            used = frozenset(
                formats[node] for node in reached if node.args and self.through[node] is not None
            )
            relied = walk(root) if used - {self.type} else walk(*own)
            names = frozenset(node.value for node in relied if node.op == "var")
            return Version(final.get(result, result), tests, names, own, used)

        return list(map(version, self.roots, results))


def range_tests(value: Expr, meaning: Expr, span: Span, known: Span) -> list[tuple[Expr, str]]:
    """What keeps the typed `value` within `span`, given that it is within `known`."""
    assert value.type
    (lo, hi), name, largest = span, to_infix(meaning), value.type.format.largest
    below, above = known[0] < lo and lo > -largest, known[1] > hi and hi < largest
    name = name if len(name) < 60 else f"{name[:56]}..."
    if below and above and lo == -hi:
        return [(call("le", call("fabs", value), num(hi)), f"|{name}| <= {hi:.6g}")]
    tests = [(call("ge", value, num(lo)), f"{name} >= {lo:.6g}")] * below
    return tests + [(call("le", value, num(hi)), f"{name} <= {hi:.6g}")] * above
