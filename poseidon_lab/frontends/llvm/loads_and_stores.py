"""LLVM's load, store and atomicrmw, for values of any type.

A view is the lab's array for one type of scalar in a buffer, and is named by that LLVM type. Clang often copies
floats as an integer of the same size, and the lab holds such an integer as the floats themselves, in `FloatBits`.
"""

import struct
from collections.abc import Sequence

from poseidon_lab.frontends.llvm.addresses import Address
from poseidon_lab.frontends.llvm.casts import as_number
from poseidon_lab.frontends.llvm.copying import decode_bytes, read_bytes, write_bytes
from poseidon_lab.frontends.llvm.functions import float_operation
from poseidon_lab.frontends.llvm.integer_instructions import binary_operation
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, lab_type
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.module import Line
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Statement
from poseidon_lab.frontends.llvm.values import FloatBits, Lowered, from_leaves, leaves
from poseidon_lab.ir.values import Const, Operand

# These instructions pass a value on without computing with it.
_MOVING = ("store", "bitcast", "phi", "select")
# An integer of one of these widths may be the bits of such a float.
_FLOAT_OF_WIDTH = {64: "double", 32: "float"}
_ATOMIC_OPERATIONS = {"fadd", "fsub", "fmax", "fmin", "add", "sub"}


def _view_of(type_: LLVMType) -> str:
    """Return the view that holds a scalar type. A truth value takes a byte in memory."""
    return "i8" if type_.is_truth_value else type_.name


def load(memory: Memory, address: Address, type_: LLVMType, users: Sequence[Line]) -> Lowered:
    """Emit the loads of a value of `type_`, and return the value. `users` are the instructions that use it.

    An integer is taken for the bits of floats, and returned as `FloatBits`, if its users only pass it on and the
    buffer is not known to hold integers of that type.
    """
    if type_.bits in _FLOAT_OF_WIDTH and all(user.statement.opcode in _MOVING for user in users):
        views = memory.unify_views([address], guess=_FLOAT_OF_WIDTH[type_.bits])
        if type_.name not in views:
            return _load_float_bits(memory, address, views, type_.size, users)
    scalars = [_load_scalar(memory, address.plus(offset), leaf) for offset, leaf in type_.leaves()]
    return from_leaves(type_, iter(scalars))


def _load_float_bits(
    memory: Memory, address: Address, views: Sequence[str], size: int, users: Sequence[Line]
) -> FloatBits:
    """Load `size` bytes that LLVM reads as an integer, but that hold floats.

    If one of the `users` bitcasts the integer, the bytes are loaded as the type that it is cast to. Otherwise they
    are loaded from each of the buffer's `views`, and remember their address for a later store.
    """
    copy = FloatBits(read_bytes(memory, address, views, size))
    copy.source = address
    for user in users:
        if user.statement.opcode == "bitcast":
            return FloatBits(leaves(load(memory, address, user.statement.type, users=())))
    return copy


def _load_scalar(memory: Memory, address: Address, type_: LLVMType) -> Operand | Address:
    """Emit the load of one scalar. A pointer is stored as an absolute address, so it may point into any buffer."""
    value = memory.load(address, _view_of(type_))
    if type_.name == "ptr":
        return Address(targets=None).plus(value)
    if type_.is_narrow_integer:
        # The user's array of unsigned bytes may hold values from 128 up, which must be sign-extended like any other.
        return memory.integers.wrapped(value, type_.bits)
    return value


def store(memory: Memory, address: Address, type_: LLVMType, value: Lowered) -> None:
    """Emit the stores of a value of `type_` at `address`. A pointer is stored as its absolute address."""
    if isinstance(value, FloatBits):
        write_bytes(memory, address, _views_for_float_bits(memory, address, value), type_.size, value)
    elif isinstance(value, Const) and type_.bits in _FLOAT_OF_WIDTH:
        # A constant integer may be the bits of floats, as in zeroing them.
        views = memory.unify_views([address], guess=type_.name)
        data = struct.pack("<q" if type_.bits == 64 else "<i", value.value)
        write_bytes(memory, address, views, type_.size, decode_bytes(data, views))
    else:
        for (offset, leaf), scalar in zip(type_.leaves(), leaves(value)):
            stored = memory.builder.cast(as_number(memory, scalar), lab_type(leaf.name))
            memory.store(address.plus(offset), _view_of(leaf), stored)


def _views_for_float_bits(memory: Memory, address: Address, bits: FloatBits) -> list[str]:
    """Return the views at `address` that a store of `bits` writes.

    If `bits` is a plain copy of memory, the two buffers are also given the same views.
    """
    if bits.source:
        return memory.unify_views([address, bits.source])
    # `bits` holds no floats while the type of the buffer that it came from is still unknown.
    return [str(bits[0].type)] if bits else ["double"]


def atomic_update(memory: Memory, statement: Statement, address: Address, operand: Operand) -> Operand:
    """Translate atomicrmw as a load and a store, and return the old value.

    Threads run one after another, so no other access can come between the two.
    """
    type_ = statement.type
    old = memory.load(address, type_.name)
    supported = statement.keywords & _ATOMIC_OPERATIONS
    if not supported:
        raise Unsupported("this atomic operation is not supported")
    (operation,) = supported
    new = float_operation(memory.builder, operation, [old, operand], slot=None)
    if new is None:
        new = binary_operation(memory.integers, operation, old, operand, type_.bits)
    memory.store(address, type_.name, new)
    return old
