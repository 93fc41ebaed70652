"""LLVM's byte-addressed memory as the lab's typed arrays.

A buffer is an argument, a local or a global. It gets one array, a view, for each type of scalar that it
holds, and the scalar at byte offset o is element o / size of its view. That is sound for any program
that reads a value as the type that it was written in. A view is named by its LLVM type, such as "double".
The targets of an address are the buffers that it may point into, or None if it may point into any.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from poseidon_lab.frontends.llvm.addresses import Address, Buffer, BufferFacts, BufferKey, Targets, View
from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, lab_type, scalar_type
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.instructions import Alloca, Table
from poseidon_lab.ir.kernel import Access
from poseidon_lab.ir.types import PTR
from poseidon_lab.ir.values import Operand, Value, integer

# This is the usual size of a native program's whole stack, so no local array that runs there is larger.
MAX_LOCAL_BYTES = 2**23
# An absolute address is its buffer's number times this, plus the offset. That leaves a terabyte for each
# buffer, and room for millions of buffers in 63 bits.
_BUFFER_SPACING = 2**40
_VIEW_SUFFIXES = {"double": "f64", "float": "f32"}

# This emits a load or a store, given a buffer, its array and the index. It returns what it loaded, if anything.
_ElementAccess: TypeAlias = Callable[[Buffer, Value, Operand], Sequence[Operand]]


class Memory:
    """The buffers of one translation of a kernel. It emits their loads and stores, and adds to `facts`."""

    def __init__(self, builder: Builder, facts: BufferFacts) -> None:
        self.builder = builder
        self.facts = facts
        self.integers = Integers(builder)
        self.buffers: dict[BufferKey, Buffer] = {}
        self.accesses: list[Access] = []

    def start_of(self, key: BufferKey) -> Address:
        return Address(frozenset([self.buffers[key]]))

    def allocate(self, key: BufferKey, name: str, size: int, contents: TypedValue | None = None) -> Address:
        """Return the start of a local of `size` bytes, or with `contents`, of a constant global.

        The buffer is created at the first call with this `key`, and is refused if it is too large.
        """
        if key not in self.buffers:
            if size > MAX_LOCAL_BYTES:
                raise Unsupported(
                    f"{name} has more than {MAX_LOCAL_BYTES:,} bytes, the limit; pass it as an argument"
                )
            self.buffers[key] = Buffer(key, name, len(self.buffers) + 1, size, contents=contents)
        return self.start_of(key)

    def add_argument(self, key: BufferKey, name: str, size: int | None) -> Address:
        """Add a buffer that the caller passes, and return its start. Each known view of it becomes a parameter."""
        buffer = Buffer(key, name, len(self.buffers) + 1, size, is_argument=True)
        self.buffers[key] = buffer
        # An unused buffer is taken to hold doubles. But a member function that ignores its object needs no input.
        if name != "this":
            self.facts.guesses.setdefault(key, "double")
        for view in self._known_views(buffer):
            self._view(buffer, view)
        return self.start_of(key)

    def _known_views(self, buffer: Buffer) -> list[str]:
        return sorted(self.facts.views.get(buffer.key, ()))

    def _view(self, buffer: Buffer, view: str) -> View:
        """Return the buffer's array for a type of scalar, which is made when it is first needed."""
        if view in buffer.views:
            return buffer.views[view]
        self.facts.views.setdefault(buffer.key, set()).add(view)
        name = buffer.name
        # The first view takes the buffer's plain name, and each other view adds its type.
        if view != self._known_views(buffer)[0]:
            name += f"_{_VIEW_SUFFIXES.get(view, view)}"
        if buffer.is_argument:
            buffer.views[view] = self._new_parameter(buffer, view, name)
        else:
            buffer.views[view] = self._new_local_array(buffer, view, name)
        return buffer.views[view]

    def _new_parameter(self, buffer: Buffer, view: str, name: str) -> View:
        """Declare an array parameter of the lab's function for one view of an argument, and return the view."""
        if view == "ptr":
            raise Unsupported(f"{buffer.name} holds pointers; pass each array as an argument of its own")
        param = self.builder.param(name, lab_type(view), rank=1, written=buffer.key in self.facts.written)
        # A written array of known extent needs no input, and starts as zeros. A written global carries state that
        # the user must give, so its extent is left unknown.
        is_state = param.written and buffer.key.kind == "global"
        if not is_state:
            self.builder.params[-1] = replace(param, extent=_element_count(buffer, view))
        return View(param.value, param.shape[0])

    def _new_local_array(self, buffer: Buffer, view: str, name: str) -> View:
        """Allocate an array or a table at the start of the function, where it dominates every use."""
        type_ = lab_type(view)
        count = _element_count(buffer, view) or 1
        array = self.builder.value(PTR)
        entry_block = self.builder.blocks[self.builder.entry]
        if buffer.contents:
            values = _table_values(buffer.contents, view, count)
            entry_block.insert(0, Table(result=array, element_type=type_, values=tuple(values)))
        else:
            entry_block.insert(0, Alloca(result=array, element_type=type_, count=count))
        self.builder.name(array, name)
        return View(array, integer(count))

    def as_integer(self, address: Address, divisor: int = 1) -> Operand:
        """Emit the address's constant plus its terms, divided by `divisor`, and return the result."""
        ints = self.integers
        # Cancelling the common factor first usually leaves no division to do at run time.
        common = math.gcd(divisor, address.constant, *(term.scale for term in address.terms))
        total: Operand = integer(0)
        for index, scale in address.terms:
            total = ints.op("iadd", total, ints.op("imul", index, scale // common))
        total = ints.op("iadd", total, address.constant // common)
        return ints.op("idiv", total, divisor // common)

    def absolute(self, address: Address, divisor: int = 1) -> Operand:
        """Emit the absolute address divided by `divisor`. A program sees it if it casts or compares the pointer."""
        return self.as_integer(self.rebased(address, targets=None), divisor)

    def rebased(self, address: Address, targets: Targets) -> Address:
        """Return the same place in memory as an address with the given `targets`.

        An address with one target is an offset into that buffer, and any other address is absolute. So this adds the
        start of the old buffer, if there is one, and subtracts the start of the new buffer, if there is one.
        """
        result = replace(address, targets=targets)
        old_base = address.buffer.number if address.buffer else 0
        new_base = result.buffer.number if result.buffer else 0
        return result.plus(old_base - new_base, _BUFFER_SPACING)

    def load(self, address: Address, view: str) -> Operand:
        """Emit a bounds-checked load of the scalar of type `view` at `address`, and return the scalar."""

        def read(buffer: Buffer, array: Value, index: Operand) -> list[Operand]:
            return [self.builder.load(lab_type(view), array, index)]

        self._record("load", address)
        (value,) = self._access(address, view, self._possible_buffers(address, view), read)
        return value

    def store(self, address: Address, view: str, value: Operand) -> None:
        """Emit a bounds-checked store of a scalar of type `view`, and note each possible buffer as written."""

        def write(buffer: Buffer, array: Value, index: Operand) -> list[Operand]:
            if not buffer.contents:
                self.facts.written.add(buffer.key)
                self.builder.store(array, index, value)
            elif address.targets is not None:
                # The buffer is a constant. It is skipped for a pointer that may point anywhere, but here it is
                # among the pointer's known targets.
                raise Unsupported(f"the global {buffer.name} is written; pass it as an argument")
            return []

        self._record("store", address)
        self._access(address, view, self._possible_buffers(address, view), write)

    def _record(self, kind: str, address: Address) -> None:
        """Note a load or a store for the study's table of accesses."""
        names = None
        if address.targets is not None:
            names = tuple(buffer.name for buffer in self.buffers.values() if buffer in address.targets)
        self.accesses.append(Access(kind, names, self.builder.location))

    def _possible_buffers(self, address: Address, view: str) -> list[Buffer]:
        """Return the buffers in which a scalar of type `view` at `address` may lie, in order. Refuse if none can."""
        if address.targets is None:
            buffers = [buffer for buffer in self.buffers.values() if self._may_hold(buffer, view)]
        else:
            buffers = [buffer for buffer in self.buffers.values() if buffer in address.targets]
        if not buffers:
            raise Unsupported("this pointer points into no argument, local or constant")
        return buffers

    def _may_hold(self, buffer: Buffer, view: str) -> bool:
        """Say whether the buffer is known to hold scalars of type `view`, or nothing is known of its types yet."""
        views = self._known_views(buffer)
        return not views or view in views

    def _access(
        self, address: Address, view: str, buffers: Sequence[Buffer], emit: _ElementAccess
    ) -> Sequence[Operand]:
        """Branch at run time to the one of `buffers` that `address` points into, and access the element there."""
        first, *others = buffers
        if not others:
            return self._access_in(first, address, view, emit)
        # Rounding to the nearest buffer lets a negative offset fail the bounds check of its own buffer.
        number = self.as_integer(address.plus(_BUFFER_SPACING // 2), _BUFFER_SPACING)
        return self.builder.choose(
            self.integers.test("eq", number, first.number),
            lambda: self._access_in(first, address, view, emit),
            lambda: self._access(address, view, others, emit),
        )

    def _access_in(
        self, buffer: Buffer, address: Address, view: str, emit: _ElementAccess
    ) -> Sequence[Operand]:
        """Check that `address` lies within `buffer`, and access the element there."""
        ints = self.integers
        array, length = self._view(buffer, view)
        offset = self.rebased(address, frozenset([buffer]))
        index = self.as_integer(offset, scalar_type(view).size)
        message = f"the index is out of range for {buffer.name}"
        ints.check(ints.test("ge", index, 0), message)
        ints.check(ints.test("lt", index, length), message)
        return emit(buffer, array, index)

    def unify_views(self, addresses: Iterable[Address], guess: str = "double") -> list[str]:
        """Give all the targets of `addresses` the same views, as a copy between them needs, and return the views.

        This adds to `facts`. `guess` is the type to assume for the buffers if no load or store ever shows one.
        """
        buffers = [buffer for address in addresses for buffer in address.targets or ()]
        views = {view for buffer in buffers for view in self._known_views(buffer)}
        for buffer in buffers:
            self.facts.guesses[buffer.key] = _first_scalar(buffer.contents.type) if buffer.contents else guess
            self.facts.views.setdefault(buffer.key, set()).update(views)
        return sorted(views)


def _element_count(buffer: Buffer, view: str) -> int | None:
    """Return the length of a buffer's view, which is at least 1. It is 0 or None if the buffer's size is."""
    if not buffer.size:
        return buffer.size
    return max(1, buffer.size // scalar_type(view).size)


def _first_scalar(type_: LLVMType) -> str:
    while type_.fields:
        type_ = type_.element
    return type_.name


def _table_values(contents: TypedValue, view: str, count: int) -> list[float]:
    """Return one view of a constant: its scalars of that type at their places, and zeros in between."""
    zero = 0.0 if lab_type(view).is_float else 0
    values = [zero] * count
    pending = [(0, contents)]
    while pending:
        start, part = pending.pop()
        if isinstance(part.value, list):
            for (offset, _), member in zip(part.type.parts(), part.value):
                pending.append((start + offset, member))
        elif part.type.name == view and part.value is not None:
            if not isinstance(part.value, int | float):
                raise Unsupported("a table of pointers is not supported")
            values[start // part.type.size] = part.value
    return values
