"""Instructions that only candidates use. A back end that lacks one runs its formula instead."""

from collections.abc import Container
from dataclasses import dataclass

from poseidon_lab.ir.expr import Expr, template
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import Type


@dataclass(frozen=True)
class Definition:
    """What a primitive computes."""

    # The formula's variable `a` is the operand.
    formula: Expr
    # This names a GPU's approximate binary32 instruction, whose documented error (not its bits) the formula imitates.
    ptx: str = ""


def _on_grid(formula: str, bits: int) -> str:
    """The formula rounded to a multiple of 2**-bits, which imitates an instruction with an absolute error."""
    return f"(/ (rint (* {formula} {2**bits})) {2**bits})"


_FLOOR_OF_LOG = "(floor (log2 (fabs a)))"
PRIMITIVES = {
    # This takes a whole number in the range of normal exponents, and means nothing elsewhere.
    "pow2": Definition(template("(exp2 a)")),
    # This is the exponent of a normal number. The test undoes a log2 that has rounded up to a whole number.
    "logb": Definition(template(f"(- {_FLOOR_OF_LOG} (if (> (exp2 {_FLOOR_OF_LOG}) (fabs a)) 1 0))")),
    "approx_rcp": Definition(template("(/ 1 a)"), "rcp"),
    "approx_rsqrt": Definition(template("(/ 1 (sqrt a))"), "rsqrt"),
    "approx_exp2": Definition(template("(* (exp2 (* a 0.5)) (exp2 (* a 0.5)))"), "ex2"),
    "approx_log2": Definition(template(_on_grid("(log2 a)", 21)), "lg2"),
    "approx_sin": Definition(template(_on_grid("(sin a)", 20)), "sin"),
    "approx_cos": Definition(template(_on_grid("(cos a)", 20)), "cos"),
}
# These two only move bits into and out of a float's exponent field, which the native back ends can all do.
EXPONENT_OPS = ("pow2", "logb")


def exponent_shift(type_: Type) -> float:
    """Return 2**fraction_bits plus the format's exponent bias.

    A float of that size has units in its last place, so its low bits are a small whole number. Adding or
    subtracting it thus converts between a float and a biased exponent without a conversion instruction.
    """
    return 2.0 ** (type_.format.precision - 1) + type_.format.emax


def spelled_out(function: Function, kept: Container[str] = ()) -> Function:
    """The function with each primitive replaced by its formula, except for the primitives in `kept`."""
    ops = {op for op in PRIMITIVES if op not in kept}
    if not any(instr.op in ops for instr in function.instructions()):
        return function
    return _SpellingOut(function, ops).run()


class _SpellingOut(Rewriter):
    def __init__(self, function: Function, ops: Container[str]) -> None:
        super().__init__(function)
        self._ops = ops

    def visit(self, instr: Instr) -> None:
        if instr.op not in self._ops:
            self.builder.append(instr)
            return
        (operand,) = instr.args
        formula = PRIMITIVES[instr.op].formula
        self.replacements[instr.value] = lower(self.builder, formula, {"a": operand}, instr.value.type)
