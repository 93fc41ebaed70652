"""Applying a choice to a function: outputs get new expressions, and operations new formats.

A "rounding" in this module is the result of an operation that jumps, such as floor or fmod.
A tiny change of its operand could change it by a whole step, so new code reads it instead of computing it again.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.builder import Builder, named_constant
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, converted, num, substitute, transform, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import PASSES_NAN, Comparison, Instr, Select
from poseidon_lab.ir.lowering import lower, lower_all
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import Raiser, conjuncts
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import BOOL, F32, HALVES, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

# This says what becomes of a range guard: a branch to the code as written, an `expect`, or nothing.
Guards: TypeAlias = Literal["branch", "expect", "off"]


@dataclass(frozen=True, eq=False)
class Replacement:
    """A typed expression for one output of a subgraph. Where `guard` fails, the operations as written run."""

    subgraph: Subgraph
    output: Value
    expr: Expr
    guard: Expr | None = None
    # This maps nodes of `expr` and `guard` to the subgraph's roundings, which are read in place of those nodes.
    roundings: Mapping[Expr, Value] = field(default_factory=dict)
    # Whether it is known to hold beyond the inputs' ranges, where a result may have a sign that it never has on them.
    beyond_inputs: bool = False


def typed(expr: Expr, type_: Type, inputs: Mapping[str, Type], result: Type) -> Expr:
    """`expr` computed in `type_`, with every format, cast and constant spelled out.

    `inputs` gives the formats that the variables come in, and `result` the one that the root is converted to.
    Operations on constants are folded.
    """

    def change(node: Expr) -> Expr:
        if node.op == "var":
            return converted(var(node.value, inputs[node.value]), type_)
        if node.op == "num":
            return num(round_to(node.value, type_), type_)
        if node.op in NAMED_CONSTANTS:
            return num(named_constant(node.op, type_).value, type_)
        if node.op in OPERATORS and all(arg.op == "num" for arg in node.args):
            value = libm.evaluate(node.op, type_, [float(arg.value) for arg in node.args])
            return Const(value, type_).literal(type_)
        return Expr(node.op, node.args, type_=type_)

    return converted(transform(expr, change), result)


def typed_operations(
    subgraph: Subgraph, formats: Mapping[Value, Type], cuts: Sequence[Value] = ()
) -> dict[Value, Expr]:
    """The typed expression of each operation of the subgraph, by the operation's result.

    An operation is computed in the format that `formats` gives it, or else in the format that it has. A value among
    the `cuts` appears as a variable in the expressions of its users.
    """
    raiser = Raiser(
        subgraph.function,
        {value: var(subgraph.names[value], value.type) for value in subgraph.inputs},
        instrs=subgraph.in_program_order,
        formats=formats,
        cuts={value: subgraph.names[value] for value in cuts if value in subgraph.members},
    )
    return {instr.value: raiser.expressions[instr.value] for instr in subgraph.in_program_order}


def edit(
    function: Function,
    replacements: Sequence[Replacement],
    formats: Mapping[Value, Type],
    guards: Guards = "branch",
    roundings: Container[Value] = (),
    *,
    share: bool = True,
) -> Function:
    """Return the function with the replaced outputs computed anew, and the operations in `formats` retyped.

    As in upstream, a replacement wins where `formats` names the same output. `guards` says what becomes of each
    replacement's guard. Where a guard fails, the output's operations run again as written, except for the
    `roundings`, which are reused. With `share=False`, equal values stay apart.
    """
    edited = _Edit(function, replacements, formats, guards=guards, roundings=roundings).run()
    # Dead code is removed before values are shared. Otherwise a guard's fallback would reuse the replaced
    # operations, and they would run at every point.
    tidied = passes.tidy(_with_selects(edited))
    return passes.simplify(tidied) if share else tidied


class _Edit(Rewriter):
    """The pass behind `edit`."""

    def __init__(
        self,
        function: Function,
        replacements: Sequence[Replacement],
        formats: Mapping[Value, Type],
        *,
        guards: Guards,
        roundings: Container[Value],
    ) -> None:
        super().__init__(function)
        self._by_output = {replacement.output: replacement for replacement in replacements}
        self._formats = formats
        self._guards = guards
        self._roundings = roundings
        # These are the results of retyped operations in their new formats, for other retyped operations to read.
        self._retyped: dict[Operand, Operand] = {}

    def visit(self, instr: Instr) -> None:
        if instr.result in self._by_output:
            self.replacements[instr.value] = self._emit_replacement(self._by_output[instr.value])
        elif instr.result in self._formats and self._formats[instr.value] is not instr.value.type:
            self.replacements[instr.value] = self._emit_retyped(instr, self._formats[instr.value])
        else:
            self.builder.append(instr)

    def _emit_retyped(self, instr: Instr, type_: Type) -> Operand:
        """Emit the operation in `type_`, and return its result converted back to the old format.

        The unconverted result is remembered for other retyped operations. An operation that has no 16-bit
        instruction is computed in binary32 and rounded to the 16-bit format.
        """
        builder = self.builder
        args = [builder.cast(self._retyped.get(arg, arg), type_) for arg in instr.args]
        if type_ in HALVES and instr.op not in HALF_OPERATIONS:
            args = [builder.cast(arg, F32) for arg in args]
        result = builder.cast(builder.operation(instr.op, *args), type_)
        self._retyped[instr.value] = result
        if instr.value.id in self.function.names:
            builder.name(result, self.function.names[instr.value.id])
        return builder.cast(result, instr.value.type)

    def _emit_replacement(self, replacement: Replacement) -> Operand:
        """Emit the new expression and its guard, and return what stands for the output."""
        builder = self.builder
        subgraph = replacement.subgraph
        type_ = replacement.output.type
        bindings = {
            subgraph.names[value]: value for value in (*subgraph.inputs, *replacement.roundings.values())
        }
        # Each variable takes the format of the node that it stands for, and lowering converts the value to that.
        reused = {
            node: var(subgraph.names[value], node.type) for node, value in replacement.roundings.items()
        }
        expr = substitute(replacement.expr, reused)
        if replacement.guard is None or self._guards == "off":
            return lower(builder, expr, bindings, type_)

        guard = substitute(replacement.guard, reused)
        if self._guards == "expect":
            *tests, result = lower_all(builder, [*conjuncts(guard), expr], bindings, type_)
            for test in tests:
                builder.expect(test)
            return result
        (merged,) = builder.guard(
            lower(builder, guard, bindings, type_),
            lambda: [lower(builder, expr, bindings, type_)],
            lambda: [recomputed(builder, subgraph, replacement.output, self._roundings, inputs={})],
        )
        return merged


def _with_selects(function: Function) -> Function:
    """Replace each fmax or fmin that has the flag `PASSES_NAN` by a comparison and a select.

    That is how the user wrote it, before upstream's canonical form merged the two. Unlike fmax and fmin, the select
    passes on a NaN in its last operand that is not a constant.
    """
    builder = Builder.extending(function)

    def change(instr: Instr) -> list[Instr]:
        if PASSES_NAN not in instr.flags:
            return [instr]
        other, may_be_nan = instr.args
        if isinstance(may_be_nan, Const):
            other, may_be_nan = may_be_nan, other
        test = Comparison("gt" if instr.op == "fmax" else "lt", (other, may_be_nan), builder.value(BOOL))
        return [test, Select((test.value, other, may_be_nan), instr.result, location=instr.location)]

    return function.map_instructions(change)


def recomputed(
    builder: Builder,
    subgraph: Subgraph,
    output: Value,
    roundings: Container[Value],
    inputs: Mapping[Operand, Operand],
) -> Operand:
    """Emit a copy of the operations that compute `output` as written, and return the copy's result.

    The `roundings` are read and not copied. `inputs` says what to read in place of an input of the subgraph.
    """
    copies = dict(inputs)
    for instr in subgraph.cone(output, roundings):
        args = tuple(copies.get(arg, arg) for arg in instr.args)
        copy = replace(instr, args=args, result=builder.value(instr.value.type))
        builder.append(copy)
        copies[instr.value] = copy.value
        if instr.value != output and instr.value.id in subgraph.function.names:
            builder.name(copy.value, subgraph.function.names[instr.value.id])
    return copies[output]
