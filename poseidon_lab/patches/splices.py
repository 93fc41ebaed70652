"""The new code for one of the user's values: a guarded expression over the values that their variables hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, call, num, substitute, var, walk
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.raising import conjunction, conjuncts
from poseidon_lab.ir.types import BOOL, F64
from poseidon_lab.ir.values import Location, Operand, Value
from poseidon_lab.patches.changes import COMMUTATIVE, Changes, NotLocal
from poseidon_lab.patches.raising import TypedRaiser, leaf_of, value_of

# The result of each of these is finite only if the operands at these positions are.
_LINEAR_OPERANDS = {"neg": (0,), "add": (0, 1), "sub": (0, 1), "mul": (0, 1), "div": (0,)}


@dataclass(frozen=True, eq=False)
class Splice:
    """Where all the `conditions` hold, `value` is `expr`. Elsewhere it is computed by the user's own code.

    The expressions are typed, and their variables are the `leaf_of` values of `written`.
    """

    written: Function
    value: Value
    expr: Expr
    # They are tested in order. One that tests the result has `expr` within it.
    conditions: tuple[Expr, ...]
    # This is the user's own code for the value.
    as_written: Expr

    @property
    def location(self) -> Location | None:
        """The place of the operation that gave the value."""
        return self.written.definition[self.value].location

    @property
    def name(self) -> str | None:
        """The user's name for the value, if it has one."""
        return self.written.names.get(self.value.id)

    @property
    def inputs(self) -> list[Value]:
        """The values that the new code and its conditions read."""
        return _values_in(self.expr, *self.conditions)

    def function(self, name: str) -> Function:
        """Return all of it as a function: the conditions, the new code and the fall-back.

        Each parameter's `value` is a value of `written`, and its name is the user's where there is one.
        """
        test = conjunction(list(self.conditions))
        whole = Expr("if", (test, self.expr, self.as_written), type_=self.value.type) if test else self.expr
        names = naming.unique_names(self.written)
        builder = Builder(first_id=self.written.next_id)
        bindings = {}
        for value in _values_in(whole):
            builder.params.append(Param(names[value], value.type, value))
            builder.name(value, names[value])
            bindings[leaf_of(value).value] = value
        builder.ret(lower(builder, whole, bindings, F64))
        return passes.simplify(builder.finish(name, [self.value.type]))


def splice(changes: Changes, value: Value, available: Iterable[Value]) -> Splice:
    """Return the new code for a changed value, or for a kept one together with the changes that lead to it.

    `available` are the values that the user's variables hold at that place. The code reads them where it can, and
    computes again what they lack. Its `inputs` may still have others: arguments, loads and the variables of loops.
    """
    counterpart = changes.counterpart(value)
    if counterpart is None:
        raise NotLocal("it leaves out a value that the source computes")
    available = [each for each in available if each != value]
    given = {operand: leaf_of(each) for each in available for operand in changes.held_by(each)}
    fallback = var("as written", value.type)
    if value in changes.changed:
        given |= {copy: fallback for copy in changes.chosen.definition if changes.is_copy(copy, value)}
    conditions, expr = _peeled(TypedRaiser(changes.chosen, given).expression(counterpart), fallback)

    held: dict[Operand, Expr] = {each: leaf_of(each) for each in available}
    as_written = TypedRaiser(changes.written, held).expression(value)
    expr, *conditions = (substitute(each, {fallback: as_written}) for each in (expr, *conditions))
    result = Splice(changes.written, value, expr, tuple(conditions), as_written)
    if not changes.kept.union(available).issuperset(result.inputs):
        raise NotLocal("it needs a value that an earlier part of a loop leaves behind")
    return result


def narrowed(whole: Splice) -> Splice | None:
    """Return the splice for one operand, if the new code is the old operation with only that operand changed.

    So `total + term` or `scale * term` keeps its text, and `term` alone is replaced. A test of the result becomes a
    test that the operand is finite.
    """
    instr = whole.written.definition[whole.value]
    if instr.op not in _LINEAR_OPERANDS or not whole.expr.op == whole.as_written.op == instr.op:
        return None
    orders = [whole.expr.args, whole.expr.args[::-1]] if instr.op in COMMUTATIVE else [whole.expr.args]
    for operands in orders:
        differing = [
            position for position, old in enumerate(whole.as_written.args) if old is not operands[position]
        ]
        if len(differing) != 1 or differing[0] not in _LINEAR_OPERANDS[instr.op]:
            continue
        operand = instr.args[differing[0]]
        if not isinstance(whole.written.definition_of(operand), Operation):
            continue
        assert isinstance(operand, Value)
        if len(whole.written.users[operand]) == 1:
            expr = operands[differing[0]]
            conditions = [each for each in whole.conditions if whole.expr not in walk(each)]
            if len(conditions) < len(whole.conditions):
                conditions.append(is_finite(expr))
            return Splice(
                whole.written, operand, expr, tuple(conditions), whole.as_written.args[differing[0]]
            )
    return None


def cut(changes: Changes, whole: Splice, available: Iterable[Value]) -> Splice:
    """Return a splice that was made without any available values, as it is with these."""
    raiser = TypedRaiser(changes.chosen, {})
    written = TypedRaiser(changes.written, {})
    leaves: dict[Expr, Expr] = {}
    for value in available:
        held = changes.held_by(value)
        leaves |= {raiser.expression(operand): leaf_of(value) for operand in held}
        if held and value not in changes.changed:
            leaves[written.expression(value)] = leaf_of(value)
    expr, as_written, *conditions = (
        substitute(each, leaves) for each in (whole.expr, whole.as_written, *whole.conditions)
    )
    return Splice(whole.written, whole.value, expr, tuple(conditions), as_written)


def is_finite(expr: Expr) -> Expr:
    """Return the test that a value is finite, as guards write it."""
    assert expr.type
    magnitude = Expr("fabs", (expr,), type_=expr.type)
    return Expr("le", (magnitude, num(expr.type.format.largest, expr.type)), type_=BOOL)


def unread(written: Function, splices: Sequence[Splice]) -> set[Value]:
    """Return the values that only the replaced code has read. Their statements are dead, but for the fall-backs."""
    inputs = {each.value: each.inputs for each in splices}
    pending = [arg for instr in written.instructions() if instr.has_effect for arg in instr.args]
    read = set()
    while pending:
        operand = pending.pop()
        if (instr := written.definition_of(operand)) and operand not in read:
            read.add(operand)
            pending += inputs.get(instr.value, instr.args)
    return written.definition.keys() - read


def _values_in(*roots: Expr) -> list[Value]:
    return [value_of(node) for node in walk(*roots) if node.op == "var"]


def _peeled(expr: Expr, fallback: Expr) -> tuple[list[Expr], Expr]:
    """Take off the outer `if`s that lead to the fall-back. Return their conditions in order, and the rest."""
    if expr.op != "if" or fallback not in expr.args[1:]:
        return [], expr
    test, if_true, if_false = expr.args
    inner = if_true if if_false is fallback else if_false
    tests = conjuncts(test) if if_false is fallback else [call("not", test)]
    conditions, core = _peeled(inner, fallback)
    if not any(inner in walk(each) for each in tests):
        return list(dict.fromkeys([*tests, *conditions])), core
    # A test of the inner result is made only where the inner conditions hold, so it can read the new code itself.
    return list(dict.fromkeys([*conditions, *(substitute(each, {inner: core}) for each in tests)])), core
