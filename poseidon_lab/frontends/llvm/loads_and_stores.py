"""LLVM's load, store and atomicrmw, for values of any type."""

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
    return "i8" if type_.bits == 1 else type_.name


def load(memory: Memory, address: Address, type_: LLVMType, users: Sequence[Line]) -> Lowered:
    """Load a value. An integer that its `users` only move, from a buffer without such integers, is `FloatBits`."""
    if type_.bits in _FLOAT_OF_WIDTH and all(user.statement.opcode in _MOVING for user in users):
        views = memory.unify_views([address], guess=_FLOAT_OF_WIDTH[type_.bits])
        if type_.name not in views:
            return _load_float_bits(memory, address, views, type_.size, users)
    scalars = [_load_scalar(memory, address.plus(offset), leaf) for offset, leaf in type_.leaves()]
    return from_leaves(type_, iter(scalars))


def _load_float_bits(
    memory: Memory, address: Address, views: Sequence[str], size: int, users: Sequence[Line]
) -> FloatBits:
    """Load `size` bytes as the type that a user casts them to, or else as the views that the buffer has."""
    copy = FloatBits(read_bytes(memory, address, views, size))
    copy.source = address
    for user in users:
        if user.statement.opcode == "bitcast":
            return FloatBits(leaves(load(memory, address, user.statement.type, users=())))
    return copy


def _load_scalar(memory: Memory, address: Address, type_: LLVMType) -> Operand | Address:
    value = memory.load(address, _view_of(type_))
    if type_.name == "ptr":
        return Address(None).plus(value)
    if type_.is_narrow_integer:
        # An array of unsigned bytes comes with values from 128 up, which LLVM takes for negative ones.
        return memory.integers.wrapped(value, type_.bits)
    return value


def store(memory: Memory, address: Address, type_: LLVMType, value: Lowered) -> None:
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
    """Return the views at `address` that a store of `bits` writes."""
    if bits.source:
        return memory.unify_views([address, bits.source])
    # The list is empty while the type of the buffer that it came from is still unknown.
    return [str(bits[0].type)] if bits else ["double"]


def atomic_update(memory: Memory, statement: Statement, address: Address, operand: Operand) -> Operand:
    """Translate atomicrmw as a load and a store. Threads run one after another, so nothing comes between."""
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
