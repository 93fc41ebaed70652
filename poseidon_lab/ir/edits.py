"""Applying a choice to a function: outputs get new expressions, and operations new formats."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.builder import Builder, named_constant
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.expr import NAMED_CONSTANTS, Expr, num, substitute, transform, var
from poseidon_lab.ir.function import PASSES_NAN, Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Comparison, Select
from poseidon_lab.ir.lowering import lower, lower_all
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.raising import conjuncts
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import BOOL, F32, HALVES, Type, round_to

# What becomes of a range guard: a branch to the code as written, an `expect`, or nothing.
Guards: TypeAlias = Literal["branch", "expect", "off"]


@dataclass(frozen=True, eq=False)
class Replacement:
    """A typed expression for one output of a subgraph. Where `guard` fails, the original runs."""

    subgraph: Subgraph
    output: Value
    expr: Expr
    guard: Expr | None = None
    # The nodes that are not computed anew, each with the subgraph's own operation that stands for it.
    roundings: Mapping[Expr, Value] = field(default_factory=dict)


def converted(node: Expr, type_: Type) -> Expr:
    return node if node.type is type_ else Expr("cast", (node,), type_=type_)


def typed(expr: Expr, type_: Type, inputs: Mapping[str, Type], result: Type) -> Expr:
    """`expr` computed in `type_`, with every format, cast and constant spelled out."""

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
    """Each operation as written, in the format that `formats` gives it. Users see `cuts` as variables."""
    seen = {value: var(subgraph.names[value], value.type) for value in subgraph.inputs}
    found = {}
    for instr in subgraph.in_program_order:
        type_ = formats.get(instr.value, instr.value.type)
        args = tuple(
            Const(round_to(a.value, type_), type_).literal(type_)
            if isinstance(a, Const)
            else converted(seen[a], type_)
            for a in instr.args
        )
        found[instr.value] = seen[instr.value] = Expr(instr.op, args, type_=type_)
        if instr.value in cuts:
            seen[instr.value] = var(subgraph.names[instr.value], type_)
    return found


def edit(
    function: Function,
    replacements: Sequence[Replacement],
    formats: Mapping[Value, Type],
    guards: Guards = "branch",
    roundings: Container[Value] = (),
) -> Function:
    """As upstream combines them: a replaced output has its own formats, and the rest take `formats`.

    Where a guard fails, the operations as written run again, but for the `roundings`.
    """
    builder, by_output = Builder.extending(function), {r.output: r for r in replacements}
    retyped: dict[Operand, Operand] = {}
    new: dict[Value, Operand] = {}

    def visit(instr: Instr) -> None:
        if instr.result in by_output:
            new[instr.value] = _lower(builder, by_output[instr.value], guards, roundings)
        elif instr.result in formats and (type_ := formats[instr.value]) is not instr.value.type:
            args = [builder.cast(retyped.get(arg, arg), type_) for arg in instr.args]
            if type_ in HALVES and instr.op not in HALF_OPERATIONS:
                wide = builder.operation(instr.op, *(builder.cast(arg, F32) for arg in args))
                retyped[instr.value] = builder.cast(wide, type_)
            else:
                retyped[instr.value] = builder.operation(instr.op, *args)
            new[instr.value] = builder.cast(retyped[instr.value], instr.value.type)
            if instr.value.id in function.names:
                builder.name(retyped[instr.value], function.names[instr.value.id])
        else:
            builder.append(instr)

    builder.copy(function, visit)
    edited = passes.replace_values(builder.finish(function.name, function.results), new)
    # Dead code goes first, or a guard's rare arm would keep it alive by sharing it.
    return passes.tidy(passes.share_common_values(passes.tidy(_with_selects(edited))))


def _with_selects(function: Function) -> Function:
    """Give back its comparison and its select to each maximum or minimum that upstream made of them."""
    builder = Builder.extending(function)

    def change(instr: Instr) -> list[Instr]:
        if PASSES_NAN not in instr.flags:
            return [instr]
        other, passed = instr.args[::-1] if isinstance(instr.args[1], Const) else instr.args
        test = Comparison("gt" if instr.op == "fmax" else "lt", (other, passed), builder.value(BOOL))
        return [test, Select((test.value, other, passed), instr.result, location=instr.location)]

    return function.map_instructions(change)


def recomputed(
    builder: Builder,
    subgraph: Subgraph,
    output: Value,
    roundings: Container[Value],
    inputs: Mapping[Operand, Operand],
) -> Operand:
    """Emit the operations of `output` as written once more. `inputs` says what to read in place of an input."""
    copies = dict(inputs)
    for instr in subgraph.cone(output, roundings):
        args = tuple(copies.get(arg, arg) for arg in instr.args)
        copy = replace(instr, args=args, result=builder.value(instr.value.type))
        builder.append(copy)
        copies[instr.value] = copy.value
    return copies[output]


def _lower(
    builder: Builder, replacement: Replacement, guards: Guards, roundings: Container[Value]
) -> Operand:
    subgraph, output = replacement.subgraph, replacement.output
    type_ = output.type
    values = [*subgraph.inputs, *replacement.roundings.values()]
    bindings = {subgraph.names[value]: value for value in values}
    # A typed variable is converted to the format of the node that it stands for.
    kept = {node: var(subgraph.names[value], node.type) for node, value in replacement.roundings.items()}
    expr = substitute(replacement.expr, kept)
    if replacement.guard is None or guards == "off":
        return lower(builder, expr, bindings, type_)
    guard = substitute(replacement.guard, kept)
    if guards == "expect":
        *tests, result = lower_all(builder, [*conjuncts(guard), expr], bindings, type_)
        for test in tests:
            builder.expect(test)
        return result
    (merged,) = builder.choose(
        lower(builder, guard, bindings, type_),
        lambda: [lower(builder, expr, bindings, type_)],
        lambda: [recomputed(builder, subgraph, output, roundings, {})],
    )
    return merged
