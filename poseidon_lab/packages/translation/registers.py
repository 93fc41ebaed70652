"""How a value is divided among C variables, none of which is wider than a register, and how constants are spelled."""

import math
import struct
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.refusals import Unsupported

FLOAT = "f"
UNSIGNED = "u"
SIGNED = "i"
ADDRESS = "p"
MASK = "m"
_LANE_BITS = (8, 16, 32, 64)
_WIDEST_INTEGER = 128


@dataclass(frozen=True)
class Register:
    """The type of one C variable: a scalar if it has one lane, and otherwise a vector.

    Integers are unsigned, so that they wrap, and one of an odd width has zeros above its bits. A mask has a truth
    value for each lane of a vector whose lanes have `bits` bits.
    """

    kind: str
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}x{self.lanes}" if self.is_vector else f"{self.kind}{self.bits}"

    @property
    def is_vector(self) -> bool:
        return self.lanes > 1

    @property
    def total_bits(self) -> int:
        return self.bits * self.lanes

    @property
    def stored_bits(self) -> int:
        """The width of the C type that holds a lane."""
        return max(8, 1 << (self.bits - 1).bit_length())

    @property
    def scalar(self) -> "Register":
        return self.with_lanes(1)

    @property
    def mask(self) -> "Register":
        """The type of a comparison of two such registers."""
        return Register(MASK, self.bits, self.lanes) if self.is_vector else BOOL

    def with_lanes(self, lanes: int) -> "Register":
        if self.kind == MASK and lanes == 1:
            return BOOL
        return replace(self, lanes=lanes)

    def with_kind(self, kind: str) -> "Register":
        return replace(self, kind=kind)


BOOL = Register(UNSIGNED, 1)
WORD = Register(UNSIGNED, 64)
CHAR_POINTER = Register(ADDRESS, 64)


@dataclass(frozen=True)
class Value:
    """A scalar or a vector of LLVM, as a C expression for each of its registers. Each can stand as an operand."""

    register: Register
    parts: tuple[str, ...]
    # If it is cheaper to make the value anew than to take it apart, as for a constant, these are its lanes.
    scalars: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return self.register.lanes * len(self.parts)

    @property
    def text(self) -> str:
        """The expression for a value that has one register."""
        (part,) = self.parts
        return part


def scalar_register(type_: LLVMType) -> Register:
    """Return the register for a scalar type, or for one lane of a vector type."""
    lane = type_.lane
    if lane.name in ("double", "float"):
        return Register(FLOAT, 8 * lane.size)
    if lane.name == "ptr":
        return CHAR_POINTER
    if 0 < lane.bits <= _WIDEST_INTEGER:
        return Register(UNSIGNED, lane.bits)
    raise Unsupported(f"the type {lane.name} is not supported")


def widest_register(lane: Register, count: int, vector_bits: int) -> Register:
    """Return the widest register of such lanes that divides `count` of them evenly, so that no lane is padding."""
    if lane.bits not in _LANE_BITS:
        return lane.scalar
    return lane.with_lanes(math.gcd(count, vector_bits // lane.bits))


def literal(register: Register, number: float) -> str:
    """Spell a scalar constant."""
    if register.kind == FLOAT:
        return _float_literal(float(number), register.bits)
    unsigned = int(number) % 2**register.bits
    if register.kind == ADDRESS:
        return f"(char *){unsigned}"
    if register == BOOL:
        return str(unsigned)
    if register.bits > 64:
        return f"((u128){unsigned >> 64:#x}ull << 64 | {unsigned % 2**64:#x}ull)"
    suffix = "ull" if register.bits > 32 else "u"
    # A number below this is more likely a count than a pattern of bits.
    small = 2**20
    if register.bits in (32, 64) and 2**register.bits - unsigned < small:
        return f"-{2**register.bits - unsigned}{suffix}"
    return f"{unsigned}{suffix}" if unsigned < small else f"{unsigned:#x}{suffix}"


def _float_literal(number: float, bits: int) -> str:
    suffix = "f" if bits == 32 else ""
    sign = "-" if math.copysign(1, number) < 0 else ""
    if math.isinf(number):
        return f"{sign}__builtin_inf{suffix}()"
    if math.isnan(number):
        # LLVM spells a binary32 NaN as a binary64 one, with its payload at the top of the fraction.
        is_quiet, payload = divmod(int.from_bytes(struct.pack(">d", number)) % 2**52, 2**51)
        if bits == 32:
            payload >>= 29
        return f'{sign}__builtin_{"nan" if is_quiet else "nans"}{suffix}("{payload:#x}")'
    if bits == 32:
        return f"{np.float32(number)!s}f"
    return repr(number)
