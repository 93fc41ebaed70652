"""LLVM's byte-addressed memory as the lab's typed arrays.

A buffer is an argument, a local or a global. It gets one array, a view, for each type of value that it
holds, and the value at byte offset o is element o / size of its view. That is sound for any program
that reads a value as the type that it was written in.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.frontends.llvm.integers import Integers
from poseidon_lab.frontends.llvm.syntax import LType, Typed, Unsupported, scalar_type
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Const, Instr, Operand, Value, integer
from poseidon_lab.ir.instructions import Alloca, Table
from poseidon_lab.ir.kernel import Access
from poseidon_lab.ir.types import F32, F64, I64, PTR, Type

# Names a buffer alike in every import of a function.
Key: TypeAlias = tuple[Any, ...]

# The usual size of a native program's whole stack, so no local array that runs there is larger.
MAX_LOCAL_BYTES = 2**23
_MAX_UNROLLED_BYTES = 512
# As an integer, an address is its buffer's number times this, plus the offset.
_SPAN = 2**40
_SUFFIXES = {"double": "f64", "float": "f32"}


def lab_type(name: str) -> Type:
    if name in _SUFFIXES or name == "ptr" or 0 < scalar_type(name).bits <= 64:
        return {"double": F64, "float": F32}.get(name, I64)
    raise Unsupported(f"the type {name} is not supported")


@dataclass
class Knowledge:
    """What imports so far have shown about each buffer. They are repeated until it stops growing."""

    views: dict[Key, set[str]] = field(default_factory=dict)
    written: set[Key] = field(default_factory=set)
    # For buffers that are only copied: the view to take if nothing else tells.
    guesses: dict[Key, str] = field(default_factory=dict)

    def size(self) -> int:
        return len(self.written) + sum(map(len, self.views.values()))


@dataclass(eq=False)
class Buffer:
    key: Key
    name: str
    number: int
    # In bytes; for an argument only where the IR says so.
    size: int | None
    is_argument: bool = False
    contents: Typed | None = None
    # By type: the array and its length.
    views: dict[str, tuple[Value, Operand]] = field(default_factory=dict)


@dataclass(frozen=True)
class Address:
    """With one buffer, the sum is an offset into it. Otherwise it is a whole address."""

    # None for any buffer.
    buffers: frozenset[Buffer] | None
    constant: int = 0
    terms: tuple[tuple[Operand, int], ...] = ()

    @property
    def buffer(self) -> Buffer | None:
        return next(iter(self.buffers)) if self.buffers and len(self.buffers) == 1 else None

    def plus(self, index: Operand | int, scale: int = 1) -> "Address":
        if isinstance(index, Value):
            return replace(self, terms=(*self.terms, (index, scale)))
        return replace(
            self, constant=self.constant + scale * int(index.value if isinstance(index, Const) else index)
        )


class Memory:
    def __init__(self, builder: Builder, knowledge: Knowledge) -> None:
        self.builder, self.knowledge, self.integers = builder, knowledge, Integers(builder)
        self.buffers: dict[Key, Buffer] = {}
        self.accesses: list[Access] = []

    def allocate(
        self, key: Key, name: str, size: int | None, is_argument: bool = False, contents: Typed | None = None
    ) -> Address:
        if key not in self.buffers:
            if size and size > MAX_LOCAL_BYTES and not is_argument:
                raise Unsupported(
                    f"{name} has more than {MAX_LOCAL_BYTES:,} bytes, the limit; pass it as an argument"
                )
            self.buffers[key] = Buffer(key, name, len(self.buffers) + 1, size, is_argument, contents)
            if is_argument:
                # A member function that never reads its object needs no input for it.
                if name != "this":
                    self.knowledge.guesses.setdefault(key, "double")
                for view in self.views(self.buffers[key]):
                    self._view(self.buffers[key], view)
        return Address(frozenset([self.buffers[key]]))

    def views(self, buffer: Buffer) -> list[str]:
        return sorted(self.knowledge.views.get(buffer.key, ()))

    def _view(self, buffer: Buffer, view: str) -> tuple[Value, Operand]:
        if view not in buffer.views:
            self.knowledge.views.setdefault(buffer.key, set()).add(view)
            builder, type_, size = self.builder, lab_type(view), scalar_type(view).size
            name = buffer.name + (f"_{_SUFFIXES.get(view, view)}" if view != self.views(buffer)[0] else "")
            count = buffer.size and max(1, buffer.size // size)
            if buffer.is_argument:
                if view == "ptr":
                    raise Unsupported(
                        f"{buffer.name} holds pointers; pass each array as an argument of its own"
                    )
                param = builder.param(name, type_, 1, buffer.key in self.knowledge.written)
                # With its extent known, an updated global would start as zeros, and not ask for its state.
                is_state = param.written and buffer.key[0] == "global"
                builder.params[-1] = replace(param, extent=None if is_state else count)
                buffer.views[view] = param.value, param.shape[0]
            else:
                array = builder.value(PTR)
                allocation: Instr = Alloca(result=array, element_type=type_, count=count or 1)
                if buffer.contents:
                    values = tuple(_table(buffer.contents, view, count or 1))
                    allocation = Table(result=array, element_type=type_, values=values)
                builder.blocks[builder.entry].insert(0, allocation)
                builder.name(array, name)
                buffer.views[view] = array, integer(count or 1)
        return buffer.views[view]

    def number(self, address: Address, unit: int = 1) -> Operand:
        """The address's own sum, divided by `unit`."""
        op, exact = self.integers.op, math.gcd(unit, address.constant, *(scale for _, scale in address.terms))
        total: Operand = integer(0)
        for index, scale in address.terms:
            total = op("iadd", total, op("imul", index, scale // exact))
        return op("idiv", op("iadd", total, address.constant // exact), unit // exact)

    def relative_to(self, address: Address, buffers: frozenset[Buffer] | None) -> Address:
        """The same address in the form that goes with `buffers`."""
        result = replace(address, buffers=buffers)
        return result.plus(
            (address.buffer.number if address.buffer else 0) - (result.buffer.number if result.buffer else 0),
            _SPAN,
        )

    def _dispatch(
        self, address: Address, view: str, act: Callable[[Buffer, Value, Operand], Sequence[Operand]]
    ) -> Sequence[Operand]:
        """Run `act` on the element, in whichever buffer it turns out to be."""
        reachable = [b for b in self.buffers.values() if address.buffers is None or b in address.buffers]
        if address.buffers is None:
            reachable = [b for b in reachable if self.views(b) in ([], [view]) or view in self.views(b)]
        if not reachable:
            raise Unsupported("this pointer points into no argument, local or constant")

        def among(buffers: Sequence[Buffer]) -> Sequence[Operand]:
            if len(buffers) > 1:
                owner = self.number(address.plus(_SPAN // 2), _SPAN)
                here = self.integers.test("eq", owner, buffers[0].number)
                return self.builder.choose(here, lambda: among(buffers[:1]), lambda: among(buffers[1:]))
            array, length = self._view(buffers[0], view)
            index = self.number(self.relative_to(address, frozenset(buffers)), scalar_type(view).size)
            for op, limit in (("ge", integer(0)), ("lt", length)):
                self.integers.check(
                    self.integers.test(op, index, limit), f"the index is out of range for {buffers[0].name}"
                )
            return act(buffers[0], array, index)

        return among(reachable)

    def _note(self, kind: str, address: Address) -> None:
        names = (
            None
            if address.buffers is None
            else tuple(b.name for b in self.buffers.values() if b in address.buffers)
        )
        self.accesses.append(Access(kind, names, self.builder.location))

    def load(self, address: Address, view: str) -> Operand:
        self._note("load", address)
        return self._dispatch(
            address, view, lambda _, *element: [self.builder.load(lab_type(view), *element)]
        )[0]

    def store(self, address: Address, view: str, value: Operand) -> None:
        def write(buffer: Buffer, array: Value, index: Operand) -> list[Operand]:
            if not buffer.contents:
                self.knowledge.written.add(buffer.key)
                self.builder.store(array, index, value)
            elif address.buffers is not None:
                raise Unsupported(f"the global {buffer.name} is written; pass it as an argument")
            return []

        self._note("store", address)
        self._dispatch(address, view, write)

    def shared_views(self, addresses: Iterable[Address], guess: str = "double") -> list[str]:
        """The views of buffers that are copied into each other, which must have the same."""
        buffers = [buffer for address in addresses for buffer in address.buffers or ()]
        views = {view for buffer in buffers for view in self.views(buffer)}
        for buffer in buffers:
            self.knowledge.guesses[buffer.key] = (
                _main_type(buffer.contents.type) if buffer.contents else guess
            )
            self.knowledge.views.setdefault(buffer.key, set()).update(views)
        return sorted(views)

    def read_bytes(self, address: Address, views: Sequence[str], size: int) -> list[Operand]:
        return [self.load(address.plus(offset), view) for view, offset in _cells(views, size)]

    def write_bytes(
        self, address: Address, views: Sequence[str], size: int, values: Sequence[Operand]
    ) -> None:
        for (view, offset), value in zip(_cells(views, size), values):
            self.store(address.plus(offset), view, value)

    def fill(self, target: Address, source: Address | bytes, size: Operand) -> None:
        """memmove from an address, or memset with one byte."""
        views = self.shared_views([target, source] if isinstance(source, Address) else [target])

        def piece(offset: Operand, own: Sequence[str], length: int, scale: int = 1) -> None:
            if isinstance(source, Address):
                values = self.read_bytes(source.plus(offset, scale), own, length)
            else:
                values = constants(source * length, own)
            self.write_bytes(target.plus(offset, scale), own, length, values)

        if isinstance(size, Const) and size.value <= _MAX_UNROLLED_BYTES:
            return piece(integer(0), views, int(size.value))
        ints = self.integers
        for view in views:
            step = scalar_type(view).size
            count = ints.op("idiv", size, step)
            with self.builder.counting(count) as i:
                if isinstance(source, Address) and (
                    not source.buffer or not target.buffer or source.buffer is target.buffer
                ):
                    ahead = ints.test(
                        "gt", *(self.number(self.relative_to(a, None)) for a in (target, source))
                    )
                    i = ints.select(ahead, ints.op("isub", ints.op("isub", count, 1), i), i)
                piece(i, [view], step, step)


def _cells(views: Sequence[str], size: int) -> list[tuple[str, int]]:
    steps = {view: scalar_type(view).size for view in views}
    return [(view, offset) for view, step in steps.items() for offset in range(0, size - step + 1, step)]


def constants(data: bytes, views: Sequence[str]) -> list[Operand]:
    """The bytes as values of each view."""
    kinds = {view: f"<{'f' if view in _SUFFIXES else 'i'}{scalar_type(view).size}" for view in views}
    return [
        Const(np.frombuffer(data, kinds[v], 1, at).item(), lab_type(v)) for v, at in _cells(views, len(data))
    ]


def _main_type(type_: LType) -> str:
    return _main_type(type_.fields[0][1]) if type_.fields else type_.name


def _table(contents: Typed, view: str, count: int) -> list[float]:
    values: list[float] = [0.0 if view in _SUFFIXES else 0] * count
    pending = [(0, contents)]
    while pending:
        start, part = pending.pop()
        if isinstance(part.value, list):
            pending += [(start + offset, item) for (offset, _), item in zip(part.type.parts(), part.value)]
        elif part.type.name == view and isinstance(part.value, int | float):
            values[start // part.type.size] = part.value
        elif part.type.name == view and part.value is not None:
            raise Unsupported("a table of pointers is not supported")
    return values
