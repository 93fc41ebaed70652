"""Decides which functions run as SIMD code, and with how many lanes. `cpu.vectorizer` writes that code."""

from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    OFTEN_RUN,
    SELDOM_RUN,
    Alloca,
    Call,
    Instr,
    Load,
    Operation,
    Perturb,
    Primitive,
    Store,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Const

# A block with this many instructions is worth a test that skips it when no lane has reached it.
SKIPPED_FROM = 24
# So is a shorter one that is seldom run. One that is often run is skipped only where the points are sorted.
_SKIPPED_IF_SELDOM_RUN = 4
_SKIPPED_IF_OFTEN_RUN = 96
# Each value fills this many registers, so that independent chains hide an operation's latency.
_REGISTERS_PER_VALUE = 4
# Code gets the lanes of binary32 if less than this share of its arithmetic is in binary64.
_MOST_WIDE_SHARE = 1 / 4
# Every lane has a copy of each local array on the stack, which bounds how large they can be.
_MAX_LOCAL_ELEMENTS = 256
# Wide vectors take LLVM much longer than scalars do, so a longer function is left to scalar code.
_MAX_INSTRUCTIONS = 6000


def has_elementwise_shape(function: Function) -> bool:
    """Tell whether the function's exit and its use of memory let its points run side by side.

    The function must return on some path, index its array arguments only by constants, and have local arrays that
    have fixed sizes and are small enough for every lane to hold a copy.
    """
    if not function.returns:
        return False
    arguments = {param.value for param in function.params}
    accesses = [instr for instr in function.instructions() if isinstance(instr, Load | Store)]
    if any(access.pointer in arguments and not isinstance(access.index, Const) for access in accesses):
        return False
    counts = [instr.count for instr in function.instructions() if isinstance(instr, Alloca)]
    fixed_counts = [count for count in counts if count is not None]
    return len(fixed_counts) == len(counts) and sum(fixed_counts) <= _MAX_LOCAL_ELEMENTS


def suits(function: Function) -> bool:
    """Tell whether the function can run as SIMD code.

    It must not be too long, must have a vector form for each instruction, and must have an elementwise shape. Vector
    code calls libm lane by lane, which is worth it only for the few calls that are left beside full-range routines.
    """
    instrs = list(function.instructions())
    if len(instrs) > _MAX_INSTRUCTIONS or any(map(_is_scalar_only, instrs)):
        return False
    if any(map(_is_library_call, instrs)) and not any(FULL_RANGE in instr.flags for instr in instrs):
        return False
    return has_elementwise_shape(function)


def is_worth_skipping(block: Block) -> bool:
    """Tell whether vector code tests if any lane has reached the block, before it runs it."""
    least = SKIPPED_FROM
    if SELDOM_RUN in block.terminator.flags:
        least = _SKIPPED_IF_SELDOM_RUN
    elif OFTEN_RUN in block.terminator.flags:
        least = _SKIPPED_IF_OFTEN_RUN
    return len(block.instrs) >= least or any(map(_is_library_call, block.instrs))


def _is_library_call(instr: Instr) -> bool:
    return isinstance(instr, Operation) and OPERATORS[instr.op].is_libm_call


def _is_scalar_only(instr: Instr) -> bool:
    """Tell whether the instruction has no vector form on a CPU, mostly because it calls a function."""
    match instr:
        case Perturb() | Call():
            return True
        case Primitive():
            # The primitives outside `EXPONENT_OPS` are a GPU's hardware estimates, which a CPU emulates.
            return instr.op not in EXPONENT_OPS
        case _:
            return False


def lanes_for(function: Function, vector_bits: int) -> int:
    """Return how many points run at once, on a processor whose vector registers are `vector_bits` wide.

    Binary64 arithmetic halves the number, since with more lanes its values would spill to memory. A little of it
    does not, and nor do arguments and results that are only converted.
    """
    formats = [
        instr.value.type for instr in function.instructions() if isinstance(instr, Operation | Primitive)
    ]
    is_mostly_narrow = formats.count(F64) < _MOST_WIDE_SHARE * len(formats)
    has_binary64 = any(value.type is F64 for value in function.home)
    element_bits = 64 if has_binary64 and not is_mostly_narrow else 32
    return vector_bits // element_bits * _REGISTERS_PER_VALUE
