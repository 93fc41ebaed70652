"""Identifiers for values, made from the user's names and safe in every language that the lab prints."""

import builtins
import itertools
import keyword
import re
from collections.abc import Container

from poseidon_lab.ir.function import Const, Function, Value
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64

_C_WORDS = """
    alignas alignof asm auto bool case catch char class compl const constexpr default delete do double enum
    explicit export extern false float friend goto inline int int64_t linux long main mutable namespace new
    nullptr operator private protected public register restrict short signed sizeof static struct switch
    template this throw true typedef typeid typename typeof union unix unsigned using virtual void volatile
    xor NULL HUGE_VAL errno blockDim blockIdx gridDim threadIdx warpSize
"""
_FPCORE_WORDS = """
    E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 SQRT2 SQRT1_2 INFINITY NAN TRUE FALSE array cast ref let
"""
_PRINTED_WORDS = (
    "np ctypes libm floor_div floor_mod pow2 pow2f exponent_of exponent_off len skip done max_steps"
)
_RESERVED = frozenset(
    [*keyword.kwlist, *f"{_C_WORDS} {_FPCORE_WORDS} {_PRINTED_WORDS}".split()]
    + [name + suffix for name in OPERATORS for suffix in ("", "f") if not OPERATORS[name].symbol]
)
# Declared by <math.h> or by Python, so a function must not take them; a variable may hide them.
_GLOBAL_NAMES = frozenset(
    [
        *dir(builtins),
        *["gamma", "j0", "j1", "jn", "y0", "y1", "yn", "nan", "norm", "modf", "frexp", "rsqrt", "div"],
    ]
)


def identifier(text: str) -> str:
    name = re.sub(r"[^0-9A-Za-z_]+", "_", text).strip("_") or "v"
    if name[0].isdigit() or name.startswith(("M_", "FP_", "lab_")):
        name = "v" + name
    return name + "_" if name in _RESERVED else name


def function_name(text: str) -> str:
    name = identifier(text)
    return name + "_" if name in _GLOBAL_NAMES else name


def unused(stem: str, taken: Container[str]) -> str:
    return next(
        n for n in itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(2))) if n not in taken
    )


def unique_names(function: Function) -> dict[Value, str]:
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for value in function.home:
        stem = function.names.get(value.id)
        source = function.definition.get(value)
        if stem is None and source and source.op in ("load", "cast") and source.args[0] in names:
            index = source.args[-1].value if isinstance(source.args[-1], Const) else "i"
            suffix = f"_{index}" if source.op == "load" else "_real" if source.args[0].type is I64 else ""
            stem = names[source.args[0]] + suffix
        names[value] = unused(identifier(stem or f"t{value.id}"), taken)
        taken.add(names[value])
    return names
