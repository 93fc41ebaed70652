"""16-bit formats in CUDA source. They are held as bits and computed by inline PTX, so no header is needed."""

from dataclasses import replace

import numpy as np

from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.emulation import HALF_OPERATIONS, emulated
from poseidon_lab.ir.function import Const, Function, Instr
from poseidon_lab.ir.instructions import Cast
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import EMULATED, F16, F32, F64, HALVES, Type

_HEAD = "static __device__ unsigned short"


def with_native_halves(function: Function) -> Function:
    """Expansions are lowered. What is left in 16 bits is one instruction on the GPU."""
    if {value.type for value in function.home} & (EMULATED.keys() - set(HALVES)):
        return emulated(function)
    builder = Builder.extending(function)

    def visit(instr: Instr) -> None:
        computes = instr.op in OPERATORS or instr.op in COMPARISONS or instr.op == "cast"
        if not computes or instr.op in HALF_OPERATIONS or instr.args[0].type not in HALVES:
            return builder.append(instr)
        if instr.op == "cast" and instr.value.type is F32:
            return builder.append(instr)
        args = tuple(builder.cast(arg, F32) for arg in instr.args)
        if instr.op in OPERATORS:
            return builder.append(Cast((builder.emit(instr.op, F32, *args),), instr.value))
        builder.append(replace(instr, args=args))

    if not any(value.type in HALVES for value in function.home):
        return function
    builder.copy(function, visit)
    return builder.finish(function.name, function.results)


def bits(constant: Const) -> str:
    if constant.type is F16:
        return f"{int(np.float16(constant.value).view(np.uint16)):#06x}"
    return f"{int(np.float32(constant.value).view(np.uint32)) >> 16:#06x}"


def helpers(op: str, type_: Type, source: Type) -> dict[str, str]:
    """By name, the definitions that an operation needs. The last is the one to call."""
    if source in HALVES and type_ is F32:
        widen = (
            'asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(a))'
            if source is F16
            else "r = __int_as_float(a << 16)"
        )
        name = f"lab_from_{source}"
        return {name: f"static __device__ float {name}(unsigned short a) {{ float r; {widen}; return r; }}"}
    suffix = "f16" if type_ is F16 else "bf16"

    def instruction(name: str, params: str, ptx: str, operands: str) -> dict[str, str]:
        body = f'unsigned short r; asm("{ptx};" : "=h"(r) : {operands}); return r;'
        return {name: f"{_HEAD} {name}({params}) {{ {body} }}"}

    if op == "cast":
        found = instruction(name := f"lab_to_{type_}", "float a", f"cvt.rn.{suffix}.f32 %0, %1", '"f"(a)')
        if source is F64:  # Rounding to odd on the way keeps the two roundings equal to one.
            odd = "__int_as_float(__float_as_int(f) | (f != a))"
            body = f"float f = __double2float_rz(a); return {name}({odd});"
            found[f"{name}_d"] = f"{_HEAD} {name}_d(double a) {{ {body} }}"
        return found
    params = [f"unsigned short {name}" for name in "abc"]
    fma, name = f"lab_fma_{type_}", f"lab_{op}_{type_}"
    found = instruction(fma, ", ".join(params), f"fma.rn.{suffix} %0, %1, %2, %3", '"h"(a), "h"(b), "h"(c)')
    if op == "fma":
        return found
    # Before sm_90 bfloat16 has only the fused instruction, which gives the others exactly.
    one, minus_one, minus_zero = (bits(Const(value, type_)) for value in (1.0, -1.0, -0.0))
    args = {
        "add": f"a, {one}, b",
        "sub": f"b, {minus_one}, a",
        "mul": f"a, b, {minus_zero}",
        "neg": f"a, {minus_one}, {minus_zero}",
    }[op]
    return found | {
        name: f"{_HEAD} {name}({', '.join(params[: OPERATORS[op].arity])}) {{ return {fma}({args}); }}"
    }
