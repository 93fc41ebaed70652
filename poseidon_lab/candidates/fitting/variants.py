"""Variants of a subgraph's expressions: each node gets a format, and each function a method."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.fitting import shortcuts
from poseidon_lab.candidates.fitting.methods import Method, Methods, Question, fitted, is_call, slots
from poseidon_lab.candidates.fitting.routines import Span
from poseidon_lab.candidates.fitting.survey import Survey, needed_where
from poseidon_lab.ir.edits import converted
from poseidon_lab.ir.expr import CONDITIONS, Expr, call, num, stamped, substitute, var, walk
from poseidon_lab.ir.function import Const
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Type, round_to
from poseidon_lab.targets.arrays import evaluate

# Whole subexpressions that are tried in one subgraph, the outermost first.
_MAX_WHOLE_FITS = 6
_COARSEST = 4e-3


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
class Version:
    """Of one output."""

    expr: Expr
    # Each typed test, with the same over the real expressions, for people to read.
    tests: Mapping[Expr, Expr]
    # The inputs on whose ranges it relies.
    relies_on: frozenset[str]
    methods: Mapping[Expr, Method]
    formats: frozenset[Type]


class Tailor:
    def __init__(
        self, roots: Sequence[Expr], survey: Survey, methods: Methods, inputs: Mapping[str, Type], type_: Type
    ) -> None:
        self.roots, self.survey, self.methods, self.inputs, self.type = roots, survey, methods, inputs, type_
        # The nodes through which all of a node's dependence on the inputs passes, the nearest first.
        self.through: dict[Expr, list[Expr]] = {}
        self.constants: dict[Expr, float] = {}
        for node in walk(*roots):
            chains = [[arg, *self.through[arg]] for arg in node.args if arg in self.through]
            if chains or node.op == "var" or node.op in CONDITIONS:
                self.through[node] = [
                    part for own in chains[:1] for part in own if all(part in c for c in chains)
                ]
            else:
                self.constants[node] = float(evaluate(node, {}, type_)[0])
        self.calls = [node for node in self.through if is_call(node)]
        self.conditions = list(map(needed_where, roots))
        self._made: set[Hashable] = set()

    @functools.cached_property
    def wholes(self) -> dict[Expr, Expr]:
        """The largest subexpressions of one variable that have a fit, each with that variable."""
        found: dict[Expr, Expr] = {}
        pending, tried = [root for root in self.roots if root in self.through], 0
        for node in pending:
            variable = (self.through[node] or [node])[-1]
            cone = [part for part in walk(node, known={variable}) if part in self.through]
            dear = len(cone) > 1 and any(is_call(part) or part.op in ("div", "sqrt") for part in cone)
            worth = (
                dear
                and all(part.op in OPERATORS for part in cone)
                and (tried := tried + 1) <= _MAX_WHOLE_FITS
            )
            if worth and any(fitted(node, variable, self.survey.span(variable), F64)):
                found[node] = variable
                continue
            pending += [arg for arg in node.args if arg in self.through and arg not in pending]
        return found

    def _method(self, node: Expr, type_: Type, recipe: Recipe) -> Method | None:
        allowed = min(
            _COARSEST, recipe.tolerance / max(1, len(self.calls)) / max(self.survey.amplification[node], 1e-3)
        )
        allowed = 2.0 ** math.floor(math.log2(allowed)) if allowed > type_.format.unit_roundoff / 8 else 0.0
        if recipe.whole and (variable := self.wholes.get(node)):
            question = Question(node, type_, variable, (self.survey.span(variable),), False, self.survey)
            if method := self.methods.best(question, allowed):
                return method
        if node not in self.survey.operands or not (
            is_call(node) or (node.op in ("div", "sqrt") and recipe.tolerance)
        ):
            return None
        paired = node.op in ("sin", "cos") and all(
            call(op, *node.args) in self.through for op in ("sin", "cos")
        )
        spans = tuple(map(self.survey.span, node.args))
        return self.methods.best(Question(node, type_, None, spans, paired, self.survey), allowed)

    def versions(self, recipe: Recipe) -> list[Version] | None:
        """One for each root; or None if an earlier recipe came to the same."""
        weight, methods, formats = self.survey.amplification, dict[Expr, Method](), dict[Expr, Type]()
        for node in self.through:
            most = max(weight[part] for part in (node, *node.args) if part in self.through)
            formats[node] = F32 if most < recipe.narrow_below else self.type
            methods |= {node: method} if (method := self._method(node, formats[node], recipe)) else {}
        if (key := (tuple(formats.values()), tuple(methods.items()), recipe.fuse)) in self._made:
            return None
        self._made.add(key)
        done: dict[Expr, Expr] = {}
        tests: dict[Expr, dict[Expr, Expr]] = {}

        def operand(node: Expr, type_: Type) -> Expr:
            if node in self.constants:
                return Const(round_to(self.constants[node], type_), type_).literal(type_)
            return done[node] if node.op in CONDITIONS else converted(done[node], type_)

        for node, type_ in formats.items():
            if node.op == "var":
                done[node] = var(node.value, self.inputs[node.value])
            elif method := methods.get(node):
                bound = dict(zip(slots(type_), (operand(arg, type_) for arg in method.operands)))
                done[node] = substitute(method.expr, bound)
                tests[node] = {substitute(test, bound): call("regular", node) for test in method.conditions}
                for arg, value, span in zip(method.operands, bound.values(), method.spans):
                    tests[node] |= range_tests(value, arg, span, self.survey.implied[arg])
            else:
                done[node] = Expr(node.op, tuple(operand(arg, type_) for arg in node.args), type_=type_)
        found = []
        for root, where in zip(self.roots, self.conditions):
            reached = {root}
            for node in (node for node in reversed(formats) if node in reached):
                reached.update(methods[node].operands if node in methods else node.args)
            own, guard = {node: method for node, method in methods.items() if node in reached}, {}
            for node in own:
                for test, meaning in tests[node].items():
                    if condition := where[node]:
                        (test,) = stamped(
                            [call("or", call("not", substitute(condition, done)), test)], formats[node]
                        )
                    guard[test] = meaning
            used = frozenset(formats[node] for node in reached if node.args and node in formats)
            relied = walk(root) if used - {self.type} else walk(*own)
            names = frozenset(node.value for node in relied if node.op == "var")
            found.append(Version(operand(root, self.type), guard, names, own, used))
        if not recipe.fuse:
            return found
        final = shortcuts.fused([v.expr for v in found], [test for v in found for test in v.tests])
        return [
            replace(v, expr=final[v.expr], tests={final[t]: text for t, text in v.tests.items()})
            for v in found
        ]


def range_tests(value: Expr, meaning: Expr, span: Span, known: Span) -> dict[Expr, Expr]:
    """What keeps the typed `value` within `span`, given that it is within `known`; and the same of `meaning`."""
    assert value.type
    (lo, hi), largest = span, value.type.format.largest
    below, above = known[0] < lo and lo > -largest, known[1] > hi and hi < largest

    def tests(x: Expr) -> list[Expr]:
        if below and above and lo == -hi:
            return [call("le", call("fabs", x), num(hi))]
        return [call(op, x, end) for op, end, needed in (("ge", lo, below), ("le", hi, above)) if needed]

    return dict(zip(stamped(tests(value), value.type), tests(meaning)))
