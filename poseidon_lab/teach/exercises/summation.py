"""Lesson 4: a compensated sum in binary32."""

import math
from typing import Any

import numpy as np

from poseidon_lab.api import Disassembly, bits
from poseidon_lab.teach.exercises.answers import Array, Compiled, NotYet, read_function, run, worst_of

# The exercise states this.
_MOST_ULPS = 2

# With this many terms, a plain sum of tenths is off by far more than the limit.
_TERMS = 20_000
# These operators never round, so an answer gains nothing by computing them in a wider format.
_EXACT_OPERATORS = {"neg", "fabs", "fmax", "fmin", "copysign"}
# Every partial sum of these terms is exact, so a wrong result means that the answer computes no sum.
_SHORT_SUMS = ([1, 2, 4, 8, 16], [3, -5], [7])
_ADVICE = (
    "Write the loop yourself, with + and -, and return the sum. A library's sum would do the work for you."
)


def check(answer: Any) -> str:
    """Accept a function that sums an array to within the limit, with no operation wider than binary32."""
    code = read_function(answer, ["x"], _ADVICE, example=np.zeros(1, np.float32))
    total = code.jit()
    for short in _SHORT_SUMS:
        got = float(run(total, np.array(short, np.float32)))
        if got != sum(short):
            raise NotYet(f"for the terms {short} it gives {got:g}, but their sum is {sum(short)}.")
    _require_binary32(code)
    sums = _long_sums()
    position, ulps = worst_of(np.array([_error_in_ulps(total, terms) for terms in sums.values()]))
    if ulps > _MOST_ULPS:
        raise NotYet(
            f"it is {ulps:,.0f} ULPs off on {list(sums)[position]}. "
            "Find what each addition loses, and add that to the next term."
        )
    return f"it is at most {ulps:.2f} ULPs off on {len(sums)} sums of {_TERMS:,} terms."


def _require_binary32(code: Disassembly) -> None:
    """Refuse an operation that rounds to another format, even on a path that the check's sums do not take."""
    import pandas as pd

    for operation in code.operations.to_dict("records"):
        if operation["op"] not in _EXACT_OPERATORS and operation["format"] != "binary32":
            place = "" if pd.isna(operation["line"]) else f" on line {operation['line']}"
            raise NotYet(
                f"an operation{place} is in {operation['format']}, and all must be in binary32. "
                "Start each variable as np.float32(0), and convert no term."
            )


def _long_sums() -> dict[str, Array]:
    """Return the terms of each test sum, under the words by which a hint names it."""
    noise = np.random.default_rng(0).random(_TERMS, np.float32)
    # Half a ULP of 1 is a tie that rounds back to 1. One such term is put at each index that is a power of two.
    # A sum in pairs or in blocks then loses a term at every level, whereas a compensated sum keeps them all.
    ties = np.zeros(_TERMS, np.float32)
    ties[0] = 1
    ties[2 ** np.arange(_TERMS.bit_length())] = np.spacing(np.float32(1)) / 2
    return {
        "a sum of tenths": np.full(_TERMS, 0.1, np.float32),
        "a sum of random terms": noise,
        "a sum of tiny negative terms": noise * np.float32(-1e-20),
        "a sum of one large term and a few small ones": ties,
    }


def _error_in_ulps(total: Compiled, terms: Array) -> float:
    exact = math.fsum(terms)
    return (float(run(total, terms)) - exact) / bits(exact, "binary32").ulp
