"""Lets comparisons follow values that a change has made more accurate, where their outcome is certain.

An outcome is certain if the two sides differ by more than the bounds of their errors. It is then that of exact
arithmetic. Elsewhere the comparison reads shadows, and so goes as written. This is the filter of a robust geometric
predicate (Shewchuk, "Adaptive Precision Floating-Point Arithmetic and Fast Robust Geometric Predicates", 1997).

It takes two steps. Before any change, `decisions.with_shadows` turns each follower into a select between the comparison
of the changed values and that of their shadows. After the changes, `with_filters` gives that select its condition.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from poseidon_lab.candidates.guards import decisions
from poseidon_lab.candidates.guards.error_bounds import ErrorBounds, sources_of, unit_roundoff
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import GUARD, Comparison, Instr, Select
from poseidon_lab.ir.passes import fold_constants
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.values import TRUE, Const, Operand, Value

# The bounds allow half a unit in the last place for each operation. Library functions and the steps of double-word
# arithmetic lose a few units, and the bounds have roundings of their own. A larger margin leaves more ties as written.
_MARGIN = 16


def followers(function: Function, leading: Collection[Value], others: Collection[Value]) -> set[Value]:
    """Return the comparisons that follow the `leading` values, given the `others` that are changed too.

    Once a comparison has left the baseline's path, shadows may be nonsense, such as the root of a negative number. So
    there are no followers unless every decision that the leading values reach can be one.
    """
    reached = decisions.decisions_on(function, decisions.affected(function, leading))
    if not reached or not all(isinstance(instr, Comparison) for instr in reached):
        return set()
    compared = [arg for instr in reached for arg in instr.args]
    if sources_of(function, compared) is None or not decisions.affected(function, others).isdisjoint(
        compared
    ):
        return set()
    return {instr.value for instr in reached}


def with_filters(function: Function, following: Collection[Value]) -> Function:
    """Return the function in which the `following` take the changed values' outcome where that is certain."""
    comparisons = {}
    for value in following:
        select = function.definition.get(value)
        if isinstance(select, Select):
            comparison = function.definition_of(select.if_true)
            if isinstance(comparison, Comparison):
                comparisons[value] = comparison
    sources = sources_of(function, [arg for comparison in comparisons.values() for arg in comparison.args])
    if not comparisons or sources is None:
        return function

    def marked_if_new(instr: Instr) -> list[Instr]:
        if instr.result and instr.result not in function.definition:
            return [replace(instr, flags=instr.flags | {GUARD})]
        return [instr]

    filtered = _Filtering(function, comparisons, sources).run()
    return fold_constants(filtered.map_instructions(marked_if_new))


class _Filtering(Rewriter):
    """The pass behind `with_filters`. `comparisons` has, for each follower, the comparison of the changed values."""

    def __init__(
        self, function: Function, comparisons: Mapping[Value, Comparison], sources: set[Value]
    ) -> None:
        super().__init__(function)
        self._comparisons = comparisons
        self._bounds = ErrorBounds(self.builder, function, sources)
        self.replacements = self._bounds.replacements

    def visit(self, instr: Instr) -> None:
        if instr.result in self._comparisons:
            is_certain = emit_certainty(self.builder, self._bounds, self._comparisons[instr.value])
            instr = instr.with_args([is_certain, *instr.args[1:]])
        self.builder.append(instr)
        self._bounds.after(instr)


def emit_certainty(builder: Builder, errors: ErrorBounds, comparison: Comparison) -> Operand:
    """Emit the test that the two sides differ by more than their errors. It fails at a NaN or an infinite bound."""
    left, right = comparison.args
    bounds = [bound for side in comparison.args if (bound := errors.of(side))]
    if not bounds:
        return TRUE
    total = builder.operation("add", *bounds) if len(bounds) > 1 else bounds[0]
    tolerance = builder.operation("mul", total, Const(_MARGIN * unit_roundoff(left.type), left.type))
    is_against_zero = isinstance(right, Const) and right.value == 0
    difference = left if is_against_zero else builder.operation("sub", left, right)
    return builder.operation("gt", builder.operation("fabs", difference), tolerance)
