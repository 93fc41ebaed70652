"""Calls of functions that are not inlined: LLVM's intrinsics, and the libraries of C, C++ and CUDA."""

import re
from functools import partial, reduce

from poseidon_lab.frontends.llvm import copying, exponents, failures, functions, matrices, runtime
from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.canonical import PASSES_NAN_MARK
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.instructions import lower_expression, lower_operand
from poseidon_lab.frontends.llvm.integer_intrinsics import integer_intrinsic
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.module import Line
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.slots import slot_of
from poseidon_lab.frontends.llvm.syntax import Statement
from poseidon_lab.frontends.llvm.threads import READ_REGISTER
from poseidon_lab.frontends.llvm.values import Lowered, lanewise, leaves
from poseidon_lab.ir.instructions import PASSES_NAN, STRICT, Slot
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Const, Operand, integer

# These intrinsics only inform the optimizer or the debugger.
_HINTS = (
    "llvm.lifetime",
    "llvm.assume",
    "llvm.experimental.noalias",
    "llvm.dbg",
    "llvm.prefetch",
    "llvm.invariant",
)
# The lab rounds to nearest, and takes the dynamic mode for that too.
_SUPPORTED_ROUNDING = ("round.dynamic", "round.tonearest")
# Each of these constrained intrinsics does what the instruction of the same name does. The constrained trunc is
# not among them, since it rounds a float, while the instruction trunc narrows an integer.
_CONSTRAINED_CASTS = ("fpext", "fptrunc", "fptosi", "fptoui", "sitofp", "uitofp")
# This matches malloc and its kin, and C++'s operators new and new[].
_HEAP_ALLOCATION = re.compile(r"@((m|c|re)alloc|_Zn[wa][mj].*)")
_REDUCTION = "vector.reduce."


def lower_arguments(frame: Frame, call: Statement) -> list[Lowered]:
    """Return the value of each argument of a call, leaving out metadata."""
    return [lower_operand(frame, operand) for operand in call.operands if operand.type.name != "metadata"]


def lower_call(frame: Frame, line: Line) -> Lowered:
    """Emit what a library function or an intrinsic does, and return its result. Refuse an unknown function.

    A hint to the optimizer emits nothing, and a function that prints only returns 0.
    """
    call = line.statement
    symbol = call.callee.strip('@"')
    if symbol.startswith(_HINTS):
        return None
    if failures.is_printing(symbol):
        _keep_printed_values(frame, call)
        return integer(0)
    args = lower_arguments(frame, call)
    name = functions.base_name(call.callee)
    # CUDA reads a special register, such as the thread's index, by calling an intrinsic.
    register = symbol.removeprefix(READ_REGISTER)
    if register in frame.registers:
        return frame.registers[register]
    if name.removesuffix(".inline") in ("memcpy", "memmove", "memset"):
        return _copy_or_fill(frame.memory, name, *args[:3])
    if symbol.startswith(matrices.PREFIX):
        return matrices.lower_intrinsic(frame.memory, call, args)
    result = runtime.lower_call(frame.memory, symbol, args)
    if result is not None:
        return result
    if not functions.has_standard_meaning(call.callee):
        raise _refusal(call.callee)
    builder = frame.memory.builder
    if functions.is_explicitly_rounded(symbol):
        with builder.flagged(STRICT):
            return _explicitly_rounded(frame, line, name, args)
    # `canonical` marks each maximum or minimum that it made of a select which can give NaN.
    if PASSES_NAN_MARK in line.text and name in ("maxnum", "minnum"):
        with builder.flagged(PASSES_NAN):
            return _math_function(frame, line, name, args)
    return _math_function(frame, line, name, args)


def _keep_printed_values(frame: Frame, call: Statement) -> None:
    """Keep the operations behind each printed double alive, since upstream gives them slots.

    Nothing is printed. Instead, each value is used by a check that always holds.
    """
    builder = frame.memory.builder
    for operand in call.operands:
        if operand.type.name == "double":
            value = lower_operand(frame, operand)
            is_number = builder.operation("eq", value, value)
            is_nan = builder.operation("ne", value, value)
            builder.check(builder.operation("or", is_number, is_nan), "")


def _copy_or_fill(memory: Memory, name: str, target: Address, source: Lowered, size: Operand) -> Address:
    """Emit memcpy, memmove or memset, and return `target` as they do. For memset, `source` is the byte to store."""
    if not name.startswith("memset"):
        copying.memmove(memory, target, source, size)
    elif isinstance(source, Const):
        copying.memset(memory, target, int(source.value) % 256, size)
    else:
        raise Unsupported("memset with a value that is not constant is not supported")
    return target


def _explicitly_rounded(frame: Frame, line: Line, name: str, args: list[Lowered]) -> Lowered:
    """Emit one of LLVM's constrained intrinsics, or an operation of CUDA such as __dmul_rn."""
    call = line.statement
    # A constrained intrinsic takes its predicate and its rounding mode as metadata.
    modes = [operand.value.strip('"') for operand in call.operands if operand.type.name == "metadata"]
    if any(mode.startswith("round.") and mode not in _SUPPORTED_ROUNDING for mode in modes):
        raise Unsupported("only rounding to nearest is supported")
    if name.startswith("fcmp"):
        return lanewise(partial(functions.float_comparison, frame.memory.builder, modes), *args)
    if name in _CONSTRAINED_CASTS:
        return lower_expression(frame, Statement(name, call.type, call.operands[:1], call.keywords))
    return _math_function(frame, line, name, args)


def _math_function(frame: Frame, line: Line, name: str, args: list[Lowered]) -> Lowered:
    """Emit a call on numbers or on vectors of them, and return its result. `name` is from `functions.base_name`.

    Only a function that applies to each lane separately can have a slot.
    """
    memory = frame.memory
    call = line.statement
    if name == "sincos":
        return _sincos(memory, call, *args)
    if name in exponents.SPLITTING and not call.operands[0].type.is_compound:
        return _split(memory, call, name, *args)
    if name.startswith(_REDUCTION):
        no_slot = None
        step = partial(_scalar_function, memory, call, name.removeprefix(_REDUCTION), no_slot)
        return reduce(step, leaves(args))
    # Every other function that the lab knows takes numbers, and no pointers.
    if not args or any(isinstance(scalar, Address) for scalar in leaves(args)):
        raise _refusal(call.callee)
    return lanewise(partial(_scalar_function, memory, call, name, slot_of(frame, line)), *args)


def _scalar_function(
    memory: Memory, call: Statement, name: str, slot: Slot | None, *args: Operand
) -> Operand:
    """Emit the function `name` for one lane of `call`, and return its result. Refuse an unknown function."""
    builder = memory.builder
    result_type = call.type.lane
    if name == "is.fpclass":
        x, mask = args
        assert isinstance(mask, Const)
        return functions.class_test(builder, x, int(mask.value))
    if result := functions.float_operation(builder, name, args, slot):
        # Such functions as lround return an integer.
        return builder.cast(result, I64) if result_type.is_integer else result
    if result := integer_intrinsic(memory.integers, name, args, result_type.bits):
        return result
    raise _refusal(call.callee)


def _sincos(memory: Memory, call: Statement, angle: Lowered, *addresses: Address) -> list[Lowered]:
    """Emit the sine and the cosine of `angle`, and return both, as LLVM's intrinsic does.

    The sincos of libm is also passed two `addresses`, at which the results are stored.
    """
    no_slot = None
    results = [
        lanewise(partial(_scalar_function, memory, call, name, no_slot), angle) for name in ("sin", "cos")
    ]
    for address, result in zip(addresses, results):
        memory.store(address, call.operands[0].type.name, result)
    return results


def _split(memory: Memory, call: Statement, name: str, x: Operand, address: Address | None = None) -> Lowered:
    """Emit frexp or modf, each of which splits `x` into two parts.

    LLVM's intrinsic has no `address`, and returns both parts. The function of libm returns the first part, and stores
    the second at `address`.
    """
    first, second = exponents.SPLITTING[name](memory.builder, x)
    if address is None:
        return [first, second]
    memory.store(address, call.type.name if second.type.is_float else "i32", second)
    return first


def _refusal(callee: str) -> Unsupported:
    """Return the error for a function that the lab does not know, in the terms of the user's source."""
    if callee.startswith("@llvm.nvvm.bar"):
        return Unsupported("barriers are not supported")
    if _HEAP_ALLOCATION.fullmatch(callee):
        return Unsupported("heap memory is not supported")
    name = plain_names(callee)[0]
    if callee.startswith("@llvm."):
        return Unsupported(f"{name} is not supported")
    return Unsupported(f"{name} is not defined in this file, and is not supported")
