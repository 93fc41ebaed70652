"""16-bit formats in CUDA source. They are held as bits and computed by inline PTX, so no header is needed."""

from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.emulation import HALF_OPERATIONS, emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Instr, Operation
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BF16, EMULATED, F16, F32, F64, HALVES, Type
from poseidon_lab.ir.values import Const

_RETURNS_HALF = "static __device__ unsigned short"
_PTX_TYPES = {F16: "f16", BF16: "bf16"}


class Helper(NamedTuple):
    """A device function's name, and the definitions that it needs, with its own last."""

    name: str
    definitions: tuple[str, ...]


def with_native_halves(function: Function) -> Function:
    """Return the function with only such 16-bit instructions as a GPU has. The rest compute in binary32.

    A function that also has other emulated formats, such as double-doubles, is emulated as a whole, as on a CPU.
    """
    types = {value.type for value in function.home}
    if any(type_ in EMULATED and type_ not in HALVES for type_ in types):
        return emulated(function)
    if types.isdisjoint(HALVES):
        return function
    builder = Builder.extending(function)

    def legalize(instr: Instr) -> None:
        if not _needs_widening(instr):
            builder.append(instr)
            return
        widened = [builder.cast(operand, F32) for operand in instr.args]
        if isinstance(instr, Operation):
            wide_result = builder.emit(instr.op, F32, *widened)
            builder.append(Cast((wide_result,), instr.value))
        else:
            builder.append(instr.with_args(widened))

    builder.copy(function, legalize)
    return builder.finish(function.name, function.results)


def _needs_widening(instr: Instr) -> bool:
    """Tell whether the instruction computes on 16-bit operands, and a GPU has no instruction for it."""
    match instr:
        case Operation():
            is_native = instr.op in HALF_OPERATIONS
        case Cast():
            is_native = instr.value.type is F32
        case Comparison():
            is_native = False
        case _:
            return False
    return instr.args[0].type in HALVES and not is_native


def bits(constant: Const) -> str:
    """Spell a 16-bit constant by its bits. Those of a bfloat16 are the upper half of a binary32's."""
    if constant.type is F16:
        word = int(np.float16(constant.value).view(np.uint16))
    else:
        word = int(np.float32(constant.value).view(np.uint32)) >> 16
    return f"{word:#06x}"


def widening(half: Type) -> Helper:
    """Return the helper that converts from a 16-bit format to binary32."""
    name = f"lab_from_{half}"
    statement = (
        'asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a))' if half is F16 else "r = __int_as_float(a << 16)"
    )
    definition = f"static __device__ float {name}(unsigned short a) {{ float r; {statement}; return r; }}"
    return Helper(name, (definition,))


def narrowing(source: Type, half: Type) -> Helper:
    """Return the helper that rounds from binary32 or binary64 to a 16-bit format."""
    name = f"lab_to_{half}"
    from_float = _inline_ptx(name, "float a", f"cvt.rn.{_PTX_TYPES[half]}.f32 %0, %1", inputs='"f"(a)')
    if source is not F64:
        return Helper(name, (from_float,))
    # Rounding to odd on the way makes the two roundings equal to one: truncate, and set the last bit if inexact.
    rounded_to_odd = "__int_as_float(__float_as_int(f) | (f != a))"
    body = f"float f = __double2float_rz(a); return {name}({rounded_to_odd});"
    return Helper(f"{name}_d", (from_float, f"{_RETURNS_HALF} {name}_d(double a) {{ {body} }}"))


def arithmetic(op: str, half: Type) -> Helper:
    """Return the helper for one of `HALF_OPERATIONS`.

    Before sm_90, bfloat16 has only the fused multiply-add. So each operation becomes an fma with the same result.
    """
    parameters = ["unsigned short a", "unsigned short b", "unsigned short c"]
    fma = f"lab_fma_{half}"
    ptx = f"fma.rn.{_PTX_TYPES[half]} %0, %1, %2, %3"
    fma_definition = _inline_ptx(fma, ", ".join(parameters), ptx, inputs='"h"(a), "h"(b), "h"(c)')
    if op == "fma":
        return Helper(fma, (fma_definition,))
    one, minus_one, minus_zero = (bits(Const(value, half)) for value in (1.0, -1.0, -0.0))
    # Adding -0 changes nothing, not even the sign of a zero.
    fma_operands = {
        "add": f"a, {one}, b",
        "sub": f"b, {minus_one}, a",
        "mul": f"a, b, {minus_zero}",
        "neg": f"a, {minus_one}, {minus_zero}",
    }
    name = f"lab_{op}_{half}"
    signature = f"{_RETURNS_HALF} {name}({', '.join(parameters[: OPERATORS[op].arity])})"
    return Helper(name, (fma_definition, f"{signature} {{ return {fma}({fma_operands[op]}); }}"))


def _inline_ptx(name: str, parameters: str, instruction: str, *, inputs: str) -> str:
    """Define a device function that is one PTX instruction with a 16-bit result."""
    body = f'unsigned short r; asm("{instruction};" : "=h"(r) : {inputs}); return r;'
    return f"{_RETURNS_HALF} {name}({parameters}) {{ {body} }}"
