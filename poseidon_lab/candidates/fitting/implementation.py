"""Implements a subgraph's real expressions by a recipe: each node gets a format, and each function a method.

A real expression has no formats. A method is a cheaper way to compute a node, such as a polynomial, and a recipe
sets how much error the methods and formats may add. A whole fit is one method for a subexpression of several
operations. A node's amplification is how much its relative error grows on its way to the kernel's results.
"""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.fitting.methods import (
    Method,
    MethodChooser,
    Request,
    direct_fits,
    is_libm_call,
    placeholders,
)
from poseidon_lab.candidates.fitting.node_statistics import NodeStatistics, path_conditions
from poseidon_lab.candidates.fitting.quotients import merged_divisions
from poseidon_lab.candidates.fitting.spans import Tests, range_tests
from poseidon_lab.candidates.fitting.strength_reduction import fused, rounded_by_addition
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, converted, stamped, substitute, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Type, round_to
from poseidon_lab.ir.values import Const
from poseidon_lab.targets.arrays import evaluate

# Fitting is slow, so only this many whole subexpressions are tried in one subgraph, the outermost first.
_MAX_WHOLE_FITS = 6
# The parts of a subexpression are tried too, unless it has a fit with less error than this.
_GOOD_WHOLE_FIT = 1e-7
# However little a node matters on the sample, it keeps over two digits, and its errors are taken to be
# amplified at least this much. Elsewhere it may matter more.
_MAX_NODE_TOLERANCE = 4e-3
_LEAST_AMPLIFICATION = 1e-3
# A tolerance below this share of the unit roundoff asks for the best that the format can do.
_NEGLIGIBLE_ROUNDOFFS = 1 / 8
# Of the arithmetic operations, these are dear enough to be worth approximating.
_DEAR_ARITHMETIC = ("div", "sqrt")


@dataclass(frozen=True)
class Recipe:
    # The error that the functions together may add to the kernel's results. 0 asks for the best.
    tolerance: float
    # A node whose errors are amplified less than this is computed in binary32.
    narrow_below: float
    # Whether subexpressions of one variable are fitted as a whole.
    whole_fits: bool = False
    fuse: bool = True
    merge_divisions: bool = True
    # However much its errors are amplified, a call may have a mean relative error of this many unit roundoffs. The
    # default is about the least that the functions of a vector library have.
    call_roundoffs: float = 0.35


@dataclass(frozen=True)
class Implementation:
    """One output as a typed expression, with what it needs in order to hold."""

    expr: Expr
    # The tests under which its methods hold.
    tests: Tests
    # The names of the inputs on whose ranges it relies.
    relies_on: frozenset[str]
    # The real nodes that are approximated, each with its method.
    methods: Mapping[Expr, Method]
    formats: frozenset[Type]
    # The operands of these merged divisions must stay far from the ends of their format.
    merged: tuple[Expr, ...] = ()


class Implementer:
    """Implements the real expressions `roots`, whose results have the format `type_`, by one recipe after another.

    `inputs` has the format of each variable.
    """

    def __init__(
        self,
        roots: Sequence[Expr],
        statistics: NodeStatistics,
        chooser: MethodChooser,
        inputs: Mapping[str, Type],
        type_: Type,
    ) -> None:
        self._roots = roots
        self._statistics = statistics
        self._chooser = chooser
        self._inputs = inputs
        self._type = type_
        self._dominators = _dominators(roots)
        # These are the nodes that are not constants, operands first.
        self._varying = self._dominators.keys()
        self._constants = {
            node: float(evaluate(node, {}, type_)[0]) for node in walk(*roots) if node not in self._varying
        }
        self._call_count = sum(map(is_libm_call, self._varying))
        self._path_conditions = {root: path_conditions(root) for root in roots}
        self._earlier_plans: set[Hashable] = set()

    @functools.cached_property
    def whole_fits(self) -> dict[Expr, Expr]:
        """The largest subexpressions that can be fitted as a function of one inner value, each with that value."""
        variables = {}
        attempts = 0
        # The search is breadth first, and appends to the list that it walks.
        queue = [root for root in self._roots if root in self._varying]
        for node in queue:
            # The last dominator is the farthest from the node, so a fit in it replaces the most operations.
            variable = self._dominators[node][-1] if self._dominators[node] else node
            if attempts < _MAX_WHOLE_FITS and self._is_worth_a_whole_fit(node, variable):
                attempts += 1
                fits = direct_fits(node, variable, self._statistics.span(variable), F64)
                if fits:
                    variables[node] = variable
                if any(fit.error < _GOOD_WHOLE_FIT for fit in fits):
                    continue
            queue += [arg for arg in node.args if arg in self._varying and arg not in queue]
        return variables

    def _is_worth_a_whole_fit(self, node: Expr, variable: Expr) -> bool:
        """Return whether `node` is worth fitting as a function of `variable`.

        Several operations must lie between the two, with an expensive one among them and no branch.
        """
        between = [part for part in walk(node, known={variable}) if part in self._varying]
        has_dear_operation = any(is_libm_call(part) or part.op in _DEAR_ARITHMETIC for part in between)
        return len(between) > 1 and has_dear_operation and all(part.op in OPERATORS for part in between)

    def implement(self, recipe: Recipe) -> list[Implementation] | None:
        """Return an implementation of each root by the recipe.

        The result is None if an earlier call chose the same formats and methods, and fused alike.
        """
        formats = {node: self._format(node, recipe) for node in self._varying}
        methods = {}
        for node, type_ in formats.items():
            if method := self._method(node, type_, recipe):
                methods[node] = method
        plan = (tuple(formats.values()), tuple(methods.items()), recipe.fuse, recipe.merge_divisions)
        if plan in self._earlier_plans:
            return None
        self._earlier_plans.add(plan)
        graph = _TypedGraph(formats, methods, self._constants, self._inputs, self._statistics)
        implementations = [
            graph.output(root, self._type, self._path_conditions[root]) for root in self._roots
        ]
        return _tuned(implementations, recipe) if recipe.fuse else implementations

    def _format(self, node: Expr, recipe: Recipe) -> Type:
        """Return the format in which to compute `node`.

        That is binary32 if rounding the node and its operands matters little enough, and otherwise the roots'
        format.
        """
        rounded = [part for part in (node, *node.args) if part in self._varying]
        amplification = max(self._statistics.amplification[part] for part in rounded)
        return F32 if amplification < recipe.narrow_below else self._type

    def _tolerance(self, node: Expr, type_: Type, recipe: Recipe) -> float:
        """Return the relative error that a node may have, if the library calls share the recipe's tolerance evenly.

        The result is 0, which asks for the best method, if that error is far below the format's rounding.
        """
        share = recipe.tolerance / max(1, self._call_count)
        amplification = max(self._statistics.amplification[node], _LEAST_AMPLIFICATION)
        tolerance = min(_MAX_NODE_TOLERANCE, share / amplification)
        if tolerance > type_.format.unit_roundoff * _NEGLIGIBLE_ROUNDOFFS:
            # It is rounded down to a power of two, so that similar requests share their answer.
            return 2.0 ** math.floor(math.log2(tolerance))
        return 0.0

    def _method(self, node: Expr, type_: Type, recipe: Recipe) -> Method | None:
        """Return how to approximate a node, or None if it stays the operation that it is."""
        statistics = self._statistics
        tolerance = self._tolerance(node, type_, recipe)
        if recipe.whole_fits and node in self.whole_fits:
            variable = self.whole_fits[node]
            request = Request(node, type_, (statistics.span(variable),), statistics, variable=variable)
            if method := self._chooser.best(request, tolerance):
                return method
        may_be_approximated = is_libm_call(node) or (node.op in _DEAR_ARITHMETIC and recipe.tolerance > 0)
        was_observed = node in statistics.operands
        if not may_be_approximated or not was_observed:
            return None
        if is_libm_call(node):
            tolerance = max(tolerance, recipe.call_roundoffs * type_.format.unit_roundoff)
        spans = tuple(map(statistics.span, node.args))
        request = Request(node, type_, spans, statistics, paired=self._is_paired(node))
        return self._chooser.best(request, tolerance)

    def _is_paired(self, node: Expr) -> bool:
        """Return whether `node` is the sine or the cosine of an angle of which both are needed."""
        if node.op not in ("sin", "cos"):
            return False
        return all(call(op, *node.args) in self._varying for op in ("sin", "cos"))


def _dominators(roots: Sequence[Expr]) -> dict[Expr, list[Expr]]:
    """Return the dominators of each node that is not a constant, nearest first.

    A dominator lies on every path from the inputs to the node, so the node is a function of that dominator alone. A
    condition never counts as a constant.
    """
    dominators: dict[Expr, list[Expr]] = {}
    for node in walk(*roots):
        chains = [[arg, *dominators[arg]] for arg in node.args if arg in dominators]
        if chains:
            dominators[node] = [part for part in chains[0] if all(part in chain for chain in chains)]
        elif node.op == "var" or node.op in CONDITIONS:
            dominators[node] = []
    return dominators


class _TypedGraph:
    """Builds the typed expression of each real node from the node's format and method.

    `formats` must list operands before their users.
    """

    def __init__(
        self,
        formats: dict[Expr, Type],
        methods: Mapping[Expr, Method],
        constants: Mapping[Expr, float],
        inputs: Mapping[str, Type],
        statistics: NodeStatistics,
    ) -> None:
        self._formats = formats
        self._methods = methods
        self._constants = constants
        self._statistics = statistics
        self._typed: dict[Expr, Expr] = {}
        # Each node that has a method has here the tests under which the method holds.
        self._tests: dict[Expr, Tests] = {}
        for node, type_ in formats.items():
            if node.op == "var":
                self._typed[node] = var(node.value, inputs[node.value])
            elif node in methods:
                self._apply_method(node, methods[node], type_)
            else:
                operands = tuple(self._operand(arg, type_) for arg in node.args)
                self._typed[node] = Expr(node.op, operands, type_=type_)

    def _operand(self, node: Expr, type_: Type) -> Expr:
        """Return a node's typed expression, converted to `type_` unless it is a condition."""
        if node in self._constants:
            return Const(round_to(self._constants[node], type_), type_).literal(type_)
        if node.op in CONDITIONS:
            return self._typed[node]
        return converted(self._typed[node], type_)

    def _apply_method(self, node: Expr, method: Method, type_: Type) -> None:
        """Record a node's method applied to its typed operands, and the tests under which the method holds."""
        operands = [self._operand(operand, type_) for operand in method.operands]
        bindings = dict(zip(placeholders(type_), operands))
        self._typed[node] = substitute(method.expr, bindings)
        # A method's own conditions would mean nothing to a reader, so they are shown as regular(node).
        tests = {substitute(condition, bindings): call("regular", node) for condition in method.conditions}
        for real, typed, span in zip(method.operands, operands, method.spans):
            tests |= range_tests(typed, real, span, known=self._statistics.proved[real])
        self._tests[node] = tests

    def output(self, root: Expr, type_: Type, conditions: Mapping[Expr, Expr | None]) -> Implementation:
        """Return the implementation of one root, with a result in `type_`. `conditions` are its path conditions."""
        used = self._used_by(root)
        methods = {node: method for node, method in self._methods.items() if node in used}
        tests: Tests = {}
        for node in methods:
            tests |= self._tests_where_needed(node, conditions[node])
        formats = frozenset(self._formats[node] for node in used if node.args and node in self._formats)
        # A narrower format relies on the ranges of all the inputs. A method relies only on the inputs it reads.
        is_narrowed = bool(formats - {type_})
        relied_on = walk(root) if is_narrowed else walk(*methods)
        inputs = frozenset(node.value for node in relied_on if node.op == "var")
        return Implementation(self._operand(root, type_), tests, inputs, methods, formats)

    def _used_by(self, root: Expr) -> set[Expr]:
        """Return the real nodes that are computed for `root`.

        A node with a method reads the method's operands, so any nodes in between are not computed for it.
        """
        used = {root}
        for node in reversed(self._formats):
            if node in used:
                used.update(self._methods[node].operands if node in self._methods else node.args)
        return used

    def _tests_where_needed(self, node: Expr, condition: Expr | None) -> Tests:
        """Return the tests of a node's method, relaxed so that they pass wherever the node is not needed.

        `condition` says where the branches need the node, and is None if they always do.
        """
        if condition is None:
            return self._tests[node]
        is_skipped = call("not", substitute(condition, self._typed))
        tests = {}
        for test, meaning in self._tests[node].items():
            (relaxed,) = stamped([call("or", is_skipped, test)], self._formats[node])
            tests[relaxed] = meaning
        return tests


def _tuned(implementations: Sequence[Implementation], recipe: Recipe) -> list[Implementation]:
    """Merge divisions, and fuse products into sums, in all outputs together so that shared terms stay shared."""
    exprs = [implementation.expr for implementation in implementations]
    tests = [test for implementation in implementations for test in implementation.tests]
    new = rounded_by_addition([*exprs, *tests])
    merged: set[Expr] = set()
    if recipe.merge_divisions:
        merging = merged_divisions([new[root] for root in (*exprs, *tests)])
        new = {root: merging.nodes[new[root]] for root in (*exprs, *tests)}
        merged = merging.divisions
    fused_form = fused([new[expr] for expr in exprs], [new[test] for test in tests])
    results = []
    for implementation in implementations:
        expr = new[implementation.expr]
        results.append(
            replace(
                implementation,
                expr=fused_form[expr],
                tests={fused_form[new[test]]: meaning for test, meaning in implementation.tests.items()},
                merged=tuple(fused_form[node] for node in walk(expr) if node in merged) if merged else (),
            )
        )
    return results
