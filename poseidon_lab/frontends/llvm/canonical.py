"""Upstream's canonical form of a function, made by Poseidon's peepholes and LLVM's own passes.

Poseidon numbers the operations of this form, so the lab must reach the same one. The peepholes fuse products
into sums and turn selects into maxima and minima. They edit the text, since llvmlite cannot edit a module.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.frontends.llvm.llvm_passes import run_passes
from poseidon_lab.frontends.llvm.module import DEFINITION
from poseidon_lab.frontends.llvm.syntax import NAME

# This metadata marks a maxnum or minnum that stands for a select, and so may give NaN.
PASSES_NAN_MARK = "!passes.nan"
# Upstream also runs EarlyCSE and GVN, which llvmlite lacks. The lab shares equal values in its own IR.
_COMBINING_PASSES = ("instruction_combine", "loop_simplify")
_BINARY_OPERATION = re.compile(
    rf"  (?P<result>%{NAME}) = (?P<opcode>\w+) (?P<flags>(?:\w+ )*?)(?P<type>double|float) "
    r"(?P<left>[^,]+), (?P<right>[^,]+)(?P<metadata>(?:, !.*)?)"
)
_SELECT = re.compile(
    rf"  (?P<result>%{NAME}) = select (?P<flags>(?:\w+ )*?)i1 (?P<condition>[^,]+), (?P<type>double|float) "
    r"(?P<if_true>[^,]+), \w+ (?P<if_false>[^,]+)(?P<metadata>(?:, !.*)?)"
)
_ZERO = "0.000000e+00"


class _Comparison(NamedTuple):
    predicate: str
    left: str
    right: str


def canonical_text(prepared: str, symbol: str, origin: str) -> str:
    """Return the text of the module `prepared` with the function `symbol` in canonical form.

    `prepared` has been through `llvm_passes.PREPARING_PASSES`. `origin` names the user's file in errors.
    """

    def with_peepholes(definition: re.Match[str]) -> str:
        if definition["symbol"] != symbol:
            return definition[0]
        lines = definition["body"].split("\n")
        lines = _fuse_products(lines, into="fadd")
        lines = _fuse_products(lines, into="fsub")
        lines = _selects_as_extrema(lines)
        first_line = prepared[definition.start() : definition.start("body")]
        return first_line + "\n".join(lines) + "}"

    text = DEFINITION.sub(with_peepholes, prepared)
    return run_passes(text, origin, _COMBINING_PASSES, only=symbol.strip('@"'))


def _intrinsic_call(replaced: re.Match[str], intrinsic: str, operands: Sequence[str]) -> str:
    """Return a line that calls `intrinsic`, with the result, flags and source location of `replaced`."""
    type_ = replaced["type"]
    suffix = "f64" if type_ == "double" else "f32"
    arguments = ", ".join(f"{type_} {operand}" for operand in operands)
    call = f"  {replaced['result']} = call {replaced['flags']}{type_} @llvm.{intrinsic}.{suffix}({arguments})"
    if location := re.search(r", !dbg !\d+", replaced["metadata"]):
        return call + location[0]
    return call


def _fuse_products(lines: list[str], into: str) -> list[str]:
    """Return the lines with an fmuladd for each `into` instruction (fadd or fsub) that may absorb a product."""
    products = _products_used_once(lines)
    result = []
    for number, line in enumerate(lines):
        operation = _BINARY_OPERATION.fullmatch(line)
        if operation and operation["opcode"] == into and _can_fuse(operation, products):
            result += _fused(operation, products, temporary=f"%negated.for.fma.{number}")
        else:
            result.append(line)
    return result


def _products_used_once(lines: list[str]) -> dict[str, tuple[str, str]]:
    """Return the two factors of each fmul that has exactly one use, by the name of its result."""
    code = " ".join(line for line in lines if "#dbg_" not in line)
    mentions = Counter(re.findall(rf"%{NAME}", code))
    products = {}
    for line in lines:
        operation = _BINARY_OPERATION.fullmatch(line)
        # One mention is the definition, and the other is the use.
        if operation and operation["opcode"] == "fmul" and mentions[operation["result"]] == 2:
            products[operation["result"]] = operation["left"], operation["right"]
    return products


def _can_fuse(operation: re.Match[str], products: dict[str, tuple[str, str]]) -> bool:
    """Say whether the flags of a sum or a difference allow contraction, and one of its operands is in `products`."""
    flags = operation["flags"].split()
    may_contract = "contract" in flags or "fast" in flags
    return may_contract and (operation["left"] in products or operation["right"] in products)


def _fused(operation: re.Match[str], products: dict[str, tuple[str, str]], temporary: str) -> list[str]:
    """Return the lines that compute a sum or a difference as x * y + z.

    A difference first negates one operand, into a new value that is named `temporary`.
    """
    product_is_left = operation["left"] in products
    if product_is_left:
        x, y = products[operation["left"]]
        z = operation["right"]
    else:
        x, y = products[operation["right"]]
        z = operation["left"]
    if operation["opcode"] == "fadd":
        return [_intrinsic_call(operation, "fmuladd", [x, y, z])]
    if product_is_left:
        negated = z
        operands = [x, y, temporary]
    else:
        negated = x
        operands = [temporary, y, z]
    negation = (
        f"  {temporary} = fneg {operation['flags']}{operation['type']} {negated}{operation['metadata']}"
    )
    return [negation, _intrinsic_call(operation, "fmuladd", operands)]


def _selects_as_extrema(lines: list[str]) -> list[str]:
    """Turn each select of the larger or the smaller of two compared values into maxnum or minnum."""
    comparisons = {}
    for line in lines:
        operation = _BINARY_OPERATION.fullmatch(line)
        if operation and operation["opcode"] == "fcmp":
            predicate = operation["flags"].split()[-1]
            comparisons[operation["result"]] = _Comparison(predicate, operation["left"], operation["right"])
    return [_as_extremum(line, comparisons) for line in lines]


def _as_extremum(line: str, comparisons: dict[str, _Comparison]) -> str:
    """Return a call of maxnum or minnum if `line` is a select that Poseidon takes for one, else `line`."""
    select = _SELECT.fullmatch(line)
    if not select or select["condition"] not in comparisons:
        return line
    comparison = comparisons[select["condition"]]
    if_true, if_false = select.group("if_true", "if_false")
    if comparison == _Comparison("ogt", if_true, if_false):
        intrinsic = "maxnum"
    elif comparison == _Comparison("olt", if_true, if_false):
        intrinsic = "minnum"
    elif if_true == _ZERO and comparison == _Comparison("olt", if_false, _ZERO):
        # This is `x < 0 ? 0 : x`.
        intrinsic = "maxnum"
    else:
        return line
    call = _intrinsic_call(select, intrinsic, [comparison.left, comparison.right])
    is_constant = not if_false.startswith("%")
    if not is_constant:
        # Unlike the intrinsic, the select gives NaN where `if_false` is NaN.
        call += f", {PASSES_NAN_MARK} !{{}}"
    return call
