"""Instructions that only candidates use. A back end that lacks one runs its formula instead."""

from collections.abc import Container
from dataclasses import dataclass

from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.expr import Expr, template
from poseidon_lab.ir.function import Function, Instr, Operand, Value
from poseidon_lab.ir.lowering import lower


@dataclass(frozen=True)
class Primitive:
    # Over the operand a.
    formula: Expr
    # A GPU's approximate binary32 instruction. The formula then has its documented error, but not its bits.
    ptx: str = ""


def _on_grid(formula: str, bits: int) -> str:
    return f"(/ (rint (* {formula} {2**bits})) {2**bits})"


_FLOOR_OF_LOG = "(floor (log2 (fabs a)))"
PRIMITIVES = {
    # Of a whole number in the range of normal exponents, and of a normal number. Elsewhere they mean nothing.
    "pow2": Primitive(template("(exp2 a)")),
    "logb": Primitive(template(f"(- {_FLOOR_OF_LOG} (if (> (exp2 {_FLOOR_OF_LOG}) (fabs a)) 1 0))")),
    "approx_rcp": Primitive(template("(/ 1 a)"), "rcp"),
    "approx_rsqrt": Primitive(template("(/ 1 (sqrt a))"), "rsqrt"),
    "approx_exp2": Primitive(template("(* (exp2 (* a 0.5)) (exp2 (* a 0.5)))"), "ex2"),
    "approx_log2": Primitive(template(_on_grid("(log2 a)", 21)), "lg2"),
    "approx_sin": Primitive(template(_on_grid("(sin a)", 20)), "sin"),
    "approx_cos": Primitive(template(_on_grid("(cos a)", 20)), "cos"),
}
EXPONENT_OPS = ("pow2", "logb")


def spelled_out(function: Function, kept: Container[str] = ()) -> Function:
    """With a formula in place of each primitive that is not `kept`."""
    builder, new = Builder.extending(function), dict[Value, Operand]()

    def visit(instr: Instr) -> None:
        if instr.op in PRIMITIVES and instr.op not in kept:
            new[instr.value] = lower(
                builder, PRIMITIVES[instr.op].formula, {"a": instr.args[0]}, instr.value.type
            )
        else:
            builder.append(instr)

    if not any(instr.op in PRIMITIVES and instr.op not in kept for instr in function.instructions()):
        return function
    builder.copy(function, visit)
    return passes.replace_values(builder.finish(function.name, function.results), new)
