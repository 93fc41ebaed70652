"""Contraction, as C calls it: a compiler's licence to fuse a product and a sum into one fma.

The lab's targets never contract. This pass shows what a compiler that does may make of a kernel.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Operation
from poseidon_lab.ir.values import Operand, Value


def contracted(function: Function, preferred_side: int) -> Function:
    """Fuse each sum or difference with a product that it reads, unless one of the two is strict.

    Where both operands are products, a compiler may take either. `preferred_side` is 0 for the left one, and 1
    for the right.
    """
    fresh_ids = itertools.count(function.next_id)

    def contract(instr: Instr) -> list[Instr]:
        if isinstance(instr, Operation) and instr.is_free and instr.op in ("add", "sub"):
            for side in (preferred_side, 1 - preferred_side):
                if fused := _fused(function, instr, side, fresh_ids):
                    return fused
        return [instr]

    return function.map_instructions(contract)


def _fused(function: Function, total: Operation, side: int, fresh_ids: Iterator[int]) -> list[Instr]:
    """Return instructions that compute the sum or difference `total` by an fma with its operand `side`.

    Return an empty list unless that operand is a product, perhaps negated, that is not strict.
    """
    is_subtracted = (False, total.op == "sub")
    product_is_negated = is_subtracted[side]
    product = function.definition_of(total.args[side])
    while product and product.op == "neg":
        product_is_negated = not product_is_negated
        product = function.definition_of(product.args[0])
    if not product or product.op != "mul" or not product.is_free:
        return []

    negations: list[Instr] = []

    def negated(operand: Operand) -> Value:
        result = Value(next(fresh_ids), total.value.type)
        negations.append(Operation("neg", (operand,), result))
        return result

    multiplier, multiplicand = product.args
    addend = total.args[1 - side]
    if product_is_negated:
        multiplier = negated(multiplier)
    if is_subtracted[1 - side]:
        addend = negated(addend)
    return [*negations, replace(total, op="fma", args=(multiplier, multiplicand, addend))]
