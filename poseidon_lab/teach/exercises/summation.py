"""Lesson 4: a compensated sum in binary32."""

import math
from typing import Any

import numpy as np

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, Array
from poseidon_lab.teach.exercises.answers import NotYet, read_function, run, worst_of
from poseidon_lab.teach.floats import bits

# The exercise states this.
_MOST_ULPS = 2

_TERMS = 20_000
# These round nothing, so a wider format gains them nothing.
_EXACT_OPERATORS = {"neg", "fabs", "fmax", "fmin", "copysign"}
# Every partial sum of these is exact, so a miss on them is no matter of rounding.
_SHORT_SUMS = ([1, 2, 4, 8, 16], [3, -5], [7])
_ADVICE = (
    "Write the loop yourself, with + and -, and return the sum. A library's sum would do the work for you."
)


def check(answer: Any) -> str:
    body = read_function(answer, ["x"], _ADVICE, ArgumentType(F32, rank=1))
    for short in _SHORT_SUMS:
        got = float(run(body, np.array(short, np.float32)))
        if got != sum(short):
            raise NotYet(f"for the terms {short} it gives {got:g}, but their sum is {sum(short)}.")
    _require_binary32(body)
    sums = _long_sums()
    position, ulps = worst_of(np.array([_error_in_ulps(body, terms) for terms in sums.values()]))
    if ulps > _MOST_ULPS:
        raise NotYet(
            f"it is {ulps:,.0f} ULPs off on {list(sums)[position]}. "
            "Find what each addition loses, and add that to the next term."
        )
    return f"it is at most {ulps:.2f} ULPs off on {len(sums)} sums of {_TERMS:,} terms."


def _require_binary32(body: Function) -> None:
    for instr in body.instructions():
        rounds = instr.op in OPERATORS and instr.op not in _EXACT_OPERATORS
        if rounds and instr.value.type is not F32:
            place = f" on line {instr.location.line}" if instr.location else ""
            raise NotYet(
                f"an operation{place} is in {instr.value.type.format.name}, and all must be in binary32. "
                "Start each variable as np.float32(0), and convert no term."
            )


def _long_sums() -> dict[str, Array]:
    noise = np.random.default_rng(0).random(_TERMS, np.float32)
    # Half a ULP of 1 is a tie that rounds back to 1. With one at each power of two, a sum in pairs or in blocks
    # loses one at every level, where a compensated sum keeps them all.
    ties = np.zeros(_TERMS, np.float32)
    ties[0] = 1
    ties[2 ** np.arange(_TERMS.bit_length())] = np.spacing(np.float32(1)) / 2
    return {
        "a sum of tenths": np.full(_TERMS, 0.1, np.float32),
        "a sum of random terms": noise,
        "a sum of tiny negative terms": noise * np.float32(-1e-20),
        "a sum of one large term and a few small ones": ties,
    }


def _error_in_ulps(body: Function, terms: Array) -> float:
    exact = math.fsum(terms)
    return (float(run(body, terms)) - exact) / bits(exact, "binary32").ulp
