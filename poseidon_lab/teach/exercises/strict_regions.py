"""Lesson 7: a cross product that no compiler can spoil by fusing, in a step that it may still fuse."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.ir.function import STRICT, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.teach.exercises.answers import NotYet, read_function, run, worst_of

_ARGUMENTS = ("v", "dt", "a", "b", "c", "d")
_POINTS = 200
# The formula's few roundings stay far below this share of its terms, and one in binary32 is far above it.
_ANOTHER_FUNCTION = 1e-13
# Short vectors turn too, which an answer that takes every small turn for zero gets wrong.
_LENGTHS = (1.0, 1e-30)
_ADVICE = "Keep the formula, and put a part of it in lab.strict(...)."


def check(answer: Any) -> str:
    body = read_function(answer, _ARGUMENTS, _ADVICE)
    _require_the_formula(body)
    for compiled in (body, _fused(body, first=0), _fused(body, first=1)):
        _require_no_turn(compiled)
    strict = [instr for instr in body.instructions() if STRICT in instr.flags]
    if not strict:
        raise NotYet(f"it gives no turn, but it protects no operation. {_ADVICE}")
    update = _computed_from(body, {param.value for param in body.params[:2]})
    if any(instr.result in update for instr in strict):
        raise NotYet("the update of v is strict too. lab.strict takes in all that its expression reads.")
    return "parallel vectors give no turn however the rest is fused, and the update is free."


def _require_the_formula(body: Function) -> None:
    for length in _LENGTHS:
        v, dt, a, b, c, d = np.random.default_rng(0).uniform(-1, 1, (len(_ARGUMENTS), _POINTS))
        # The velocity shrinks with the turn, so that it does not hide it.
        point = (v * length**2, dt, a * length, b * length, c * length, d * length)
        wanted = (v + dt * (a * d - b * c)) * length**2
        got = run(body, *point)
        with np.errstate(over="ignore"):
            position, error = worst_of((got - wanted) / length**2)
        if error > _ANOTHER_FUNCTION:
            arguments = ", ".join(f"{name} = {own[position]:.3g}" for name, own in zip(_ARGUMENTS, point))
            raise NotYet(
                f"it no longer computes v + dt * (a * d - b * c). At {arguments}, "
                f"it gives {got[position]:.15g} in place of {wanted[position]:.15g}."
            )


def _require_no_turn(body: Function) -> None:
    rng = np.random.default_rng(0)
    # A product of two binary32 numbers is exact in binary64, so both vectors are exact multiples of (x, y).
    x, y, first, second = rng.uniform(0.1, 1, (4, _POINTS)).astype(np.float32).astype(np.float64)
    # A body at rest shows the least turn. A moving one shows a formula that rounds v along with the products.
    v = rng.uniform(-1, 1, _POINTS)
    v[::2] = 0
    dt = rng.uniform(0.1, 1, _POINTS)
    _, change = worst_of(run(body, v, dt, first * x, first * y, second * x, second * y) - v)
    if change:
        raise NotYet(
            f"on a device that fuses, parallel vectors change v by up to {change:.1e}. "
            "Both products must be rounded before they are subtracted. What goes in lab.strict?"
        )


def _fused(body: Function, first: int) -> Function:
    """What a GPU's compiler may make of `body`: each free sum takes in a free product that it reads.

    Where both operands are products the compiler may take either, and `first` is the one to try first.
    """
    fresh_ids = itertools.count(body.next_id)

    def fuse(instr: Instr) -> list[Instr]:
        if instr.is_free and instr.op in ("add", "sub"):
            for side in (first, 1 - first):
                if fused := _as_fma(body, instr, side, fresh_ids):
                    return fused
        return [instr]

    return body.map_instructions(fuse)


def _as_fma(body: Function, total: Instr, side: int, fresh_ids: Iterator[int]) -> list[Instr]:
    """The instructions that fuse a sum with its operand `side`. There are none if that is no free product."""
    is_negated = [False, total.op == "sub"]
    product = _definition(body, total.args[side])
    while product and product.op == "neg":
        is_negated[side] = not is_negated[side]
        product = _definition(body, product.args[0])
    if not product or product.op != "mul" or not product.is_free:
        return []
    operands = [*product.args, total.args[1 - side]]
    negations = []
    for position, negate in ((0, is_negated[side]), (2, is_negated[1 - side])):
        if negate:
            negation = Operation("neg", (operands[position],), Value(next(fresh_ids), total.value.type))
            negations.append(negation)
            operands[position] = negation.value
    assert isinstance(total, Operation)
    return [*negations, replace(total, op="fma", args=tuple(operands))]


def _definition(body: Function, operand: Operand) -> Instr | None:
    return body.definition.get(operand) if isinstance(operand, Value) else None


def _computed_from(body: Function, sources: set[Value]) -> set[Value]:
    reached = set(sources)
    pending = list(sources)
    while pending:
        for user in body.users[pending.pop()]:
            if user.result and user.result not in reached:
                reached.add(user.result)
                pending.append(user.result)
    return reached
