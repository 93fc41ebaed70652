"""A trace in words: what each step computes, which step is to blame, and how far the result is off.

A *step* is one execution of an instruction. In a loop, an instruction has a step for each *pass*.
"""

import math
from collections.abc import Mapping

from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import Format
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.reference import causes
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.attribution import Attribution
from poseidon_lab.reference.blame import Blame
from poseidon_lab.reference.exact import Status
from poseidon_lab.reference.lockstep import ARGUMENT, CONSTANT

# A count of ULPs below this is short enough to be written out.
_MAX_WRITTEN_ULPS = 1e6
_WHY_NOT_VALID = {
    Status.INVALID: "The point is not valid: an exact result does not exist, or is too large for its format.",
    Status.UNDECIDABLE: "The exact result at this point could not be certified.",
}


def format_of(instr: Instr) -> Format:
    """Return the format that a step works in. For a comparison or a cast to an integer, it is the operand's."""
    if instr.value.type.is_float:
        return instr.value.type.format
    return instr.args[0].type.format


def operation_text(instr: Instr, names: Mapping[Value, str]) -> str:
    """Describe a step's instruction, usually as an assignment such as "t2 = t1 + 1"."""
    if instr.op == causes.APPROXIMATION:
        return "approximation or rewrite"
    first = instr.args[0]
    if instr.op == CONSTANT and isinstance(first, Const):
        return f"the constant {to_infix(first.meaning)}"
    if instr.op == ARGUMENT:
        return f"{to_infix(_leaf(first, names))}, stored in {format_of(instr).name}"
    op = instr.op
    if op == "cast":
        op = format_of(instr).name if instr.value.type.is_float else "int"
    formula = to_infix(Expr(op, tuple(_leaf(arg, names) for arg in instr.args)))
    if op in COMPARISONS:
        return formula
    return f"{names[instr.value]} = {formula}"


def _leaf(operand: Operand, names: Mapping[Value, str]) -> Expr:
    """Return an operand as an expression to print: a value by its name, and a constant as a literal."""
    if isinstance(operand, Value):
        return var(names[operand])
    return operand.literal(operand.type)


def explanation(attribution: Attribution, names: Mapping[Value, str]) -> str:
    """Say which step is to blame for the error and why, and whether the point has an exact result at all."""
    has_exact_result = attribution.result.ball is not UNDEFINED
    sentences = []
    if attribution.blamed and attribution.blamed.cause:
        sentences.append(_blame_sentence(attribution, attribution.blamed, names))
    elif has_exact_result:
        sentences.append("No operation costs the result more than a rounding or two.")
    if attribution.status in _WHY_NOT_VALID:
        sentences.append(_WHY_NOT_VALID[attribution.status])
    return " ".join(sentences) or "The exact values along this path could not be settled."


def _blame_sentence(attribution: Attribution, blame: Blame, names: Mapping[Value, str]) -> str:
    """Name the cause, the operation and the extent of the damage, and explain the cause."""
    instr = attribution.steps[blame.position].instr
    reason = causes.EXPLANATIONS[blame.cause]
    if instr.op == causes.APPROXIMATION:
        return f"Approximation makes {attribution.share[blame.position]:.0%} of the error: {reason}."
    subject = f"{blame.cause.capitalize()} in {operation_text(instr, names)}"
    if instr.location:
        subject += f" on line {instr.location.line}"
    passes = [position for position, step in enumerate(attribution.steps) if step.instr is instr]
    if blame.bits > causes.ROUNDING_BITS:
        damage = _lost_bits_clause(attribution, blame, len(passes))
    else:
        shares = [attribution.share[position] for position in passes if position in attribution.share]
        damage = _share_clause(shares)
    return f"{subject}{damage}: {reason}."


def _lost_bits_clause(attribution: Attribution, blame: Blame, pass_count: int) -> str:
    """Return a clause that says how many bits the blamed step loses.

    If the result loses notably fewer bits than the step, the clause gives that number too.
    """
    lost = causes.bits_lost(attribution.steps[blame.position], attribution.precision)
    clause = f", which loses {lost:.0f} bits"
    if pass_count > 1:
        clause += f" in one of its {pass_count:,} passes"
    if lost - blame.bits > causes.ROUNDING_BITS:
        clause += f", though the result loses only {blame.bits:.0f}"
    return clause


def _share_clause(shares: list[float]) -> str:
    """Say how much of the error an operation makes, given the share of each pass that makes any."""
    if not shares:
        return ""
    clause = f", which makes {sum(shares):.0%} of the error"
    if len(shares) > 1:
        clause += f" in {len(shares):,} passes"
    return clause


def distance_clause(attribution: Attribution) -> str:
    """Return a clause that says how far the result is off, to follow the result's value in a sentence.

    The clause is empty if the result is exact, or if its error cannot be counted in ULPs.
    """
    ulps = attribution.ulps
    result = attribution.result
    if math.isnan(ulps) or not math.isfinite(result.computed) or not attribution.type.is_float:
        return ""
    if ulps == 0:
        is_exact = result.relative == 0
        return "" if is_exact else ": no float is nearer"
    unit = "ULP" if ulps == 1 else "ULPs"
    count = f"{ulps:,.0f}" if ulps < _MAX_WRITTEN_ULPS else f"{ulps:.3g}"
    return f": it is {count} {unit} off, or {math.log2(1 + ulps):.1f} bits"
