"""Identifiers for values, made from the user's names and safe in every language that the lab prints."""

import builtins
import itertools
import keyword
import re
import unicodedata
from collections.abc import Container, Mapping

from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Instr, Load
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Value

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
# Printed source uses these for its own imports, helpers and variables.
_PRINTED_WORDS = """
    np ctypes libm floor_div floor_mod pow2 pow2f exponent_of exponent_off len skip done max_steps
"""
_LIBM_FUNCTIONS = [name for name, operator in OPERATORS.items() if not operator.symbol]
_RESERVED = frozenset(
    [
        *keyword.kwlist,
        *_C_WORDS.split(),
        *_FPCORE_WORDS.split(),
        *_PRINTED_WORDS.split(),
        *_LIBM_FUNCTIONS,
        *(name + "f" for name in _LIBM_FUNCTIONS),
    ]
)
# C source for a reader can have the names that only other languages reserve, but calls these too.
_FREE_IN_C = frozenset(
    "E PI array cast ref let np ctypes libm len done lambda del def in is global pass".split()
)
_CALLED_IN_C = frozenset("isfinite memcpy malloc free abort DBL_MAX DBL_MIN FLT_MAX FLT_MIN".split())
# A printed Python module needs these names, in its kernel or in its helpers.
PYTHON_MODULE_NAMES = frozenset("np math sys ctypes Fraction range skip".split())
# The macros of <math.h> begin with M_ or FP_, and the names that the printers make up begin with lab_.
_RESERVED_PREFIXES = ("M_", "FP_", "lab_")
# Python or C's headers declare these names, so a function must not have one. A variable may shadow them.
_BUILTINS = frozenset(dir(builtins))
_GLOBAL_NAMES = frozenset([*_BUILTINS, *"gamma j0 j1 jn y0 y1 yn nan norm modf frexp rsqrt div".split()])


def identifier(text: str) -> str:
    """A name for a variable that is as close to the text as every language allows."""
    name = re.sub(r"[^0-9A-Za-z_]+", "_", text).strip("_") or "v"
    if name[0].isdigit() or name.startswith(_RESERVED_PREFIXES):
        name = "v" + name
    return name + "_" if name in _RESERVED else name


def function_name(text: str) -> str:
    """A name for a function that is as close to the text as every language allows."""
    name = identifier(text)
    return name + "_" if name in _GLOBAL_NAMES else name


def c_identifier(text: str) -> str:
    """A name for a variable that is as close to the text as C, C++ and CUDA allow."""
    if text in _FREE_IN_C or (text.endswith("_") and identifier(text) in (text, text[:-1])):
        return text
    name = identifier(text)
    return name + "_" if name in _CALLED_IN_C else name


def python_identifier(text: str) -> str:
    """A name for a variable that is as close to the text as printed Python allows."""
    is_valid = text.isidentifier() and not keyword.iskeyword(text) and text != "__debug__"
    # Python takes two names for the same if they have the same normal form.
    name = text if is_valid and unicodedata.is_normalized("NFKC", text) else identifier(text)
    return name + "_" if name in PYTHON_MODULE_NAMES else name


def python_function_name(text: str) -> str:
    """A name for a module's function or constant that is as close to the text as printed Python allows."""
    name = python_identifier(text)
    return name + "_" if name in _BUILTINS else name


def unused(stem: str, taken: Container[str]) -> str:
    """The first of stem, stem_2, stem_3 and so on that is not taken."""
    if stem not in taken:
        return stem
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    return next(name for name in numbered if name not in taken)


def unique_names(function: Function) -> dict[Value, str]:
    """A different identifier for each value: the user's name for it where there is one, and else a made-up one."""
    names: dict[Value, str] = {}
    taken: set[str] = set()
    for value in (*function.argument_values, *function.definition):
        stem = function.names.get(value.id)
        if stem is None:
            stem = _name_after_operand(function.definition.get(value), names)
        names[value] = unused(identifier(stem or f"t{value.id}"), taken)
        taken.add(names[value])
    return names


def _name_after_operand(instr: Instr | None, names: Mapping[Value, str]) -> str | None:
    """A name for the result of a load or a cast, made from the name of its array or operand. Otherwise None."""
    match instr:
        case Load(pointer=Value() as pointer) if pointer in names:
            index = instr.index.value if isinstance(instr.index, Const) else "i"
            return f"{names[pointer]}_{index}"
        case Cast(operand=Value() as operand) if operand in names:
            return f"{names[operand]}_real" if operand.type is I64 else names[operand]
    return None
