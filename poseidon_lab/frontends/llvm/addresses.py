"""Buffers, symbolic addresses into them, and what is known of each buffer's contents."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.ir.values import Const, Operand, Value


class CallSite(NamedTuple):
    """A call instruction, known by its function's symbol and its rank there."""

    caller: str
    rank: int


class BufferKey(NamedTuple):
    """Identifies a buffer in the same way in every translation of a kernel."""

    kind: Literal["argument", "global", "local"]
    # This is an argument's position, or the LLVM name of a global or a local.
    name: str
    # A function has separate locals for each chain of calls that it is inlined through.
    call_path: tuple[CallSite, ...] = ()


def argument_key(position: int) -> BufferKey:
    return BufferKey("argument", str(position))


@dataclass
class BufferFacts:
    """What the translations of a kernel have shown so far about its buffers.

    A kernel is translated repeatedly, and each translation starts from the facts that the earlier ones found.
    """

    # These are the LLVM types of the scalars that each buffer holds.
    views: dict[BufferKey, set[str]] = field(default_factory=dict)
    written: set[BufferKey] = field(default_factory=set)
    # A buffer that is unused, or only copied, never shows its type. These are the types to assume for such buffers.
    guesses: dict[BufferKey, str] = field(default_factory=dict)

    def count(self) -> int:
        """Return the number of facts, which only ever grows."""
        return len(self.written) + sum(len(views) for views in self.views.values())

    def guess_one_type(self) -> bool:
        """Give one buffer of unknown type its guessed type, and say whether there was such a buffer.

        Only one buffer is typed, since its type may settle the types of the buffers that it is copied to. Globals
        come first, since the guess for a constant global rests on its declared type.
        """
        untyped = [key for key in self.guesses if not self.views.get(key)]
        if not untyped:
            return False
        untyped_globals = [key for key in untyped if key.kind == "global"]
        key = (untyped_globals or untyped)[0]
        self.views[key] = {self.guesses[key]}
        return True


class View(NamedTuple):
    """The lab's array for the scalars of one type in a buffer."""

    array: Value
    length: Operand


@dataclass(eq=False)
class Buffer:
    """The memory behind one pointer argument, local variable or global."""

    key: BufferKey
    name: str
    # Buffers are numbered from 1, which leaves 0 for the null pointer.
    number: int
    # The size is in bytes. That of an argument is known only where the IR gives it.
    size: int | None
    is_argument: bool = False
    # This is the initializer of a global that nothing writes.
    contents: TypedValue | None = None
    # The views that have been made so far are listed by their LLVM type.
    views: dict[str, View] = field(default_factory=dict)


# These are the buffers that a pointer may point into. None stands for any buffer.
Targets: TypeAlias = frozenset[Buffer] | None


def union_of_targets(*targets: Targets) -> Targets:
    """Return the buffers that any of the pointers may point into, or None if one of them may point anywhere."""
    union: frozenset[Buffer] = frozenset()
    for buffers in targets:
        if buffers is None:
            return None
        union |= buffers
    return union


class Term(NamedTuple):
    """A run-time part of an address: `value` times `scale` bytes."""

    value: Operand
    scale: int


@dataclass(frozen=True)
class Address:
    """A pointer, as `constant` plus the sum of `terms`, in bytes.

    If it has exactly one target, that sum is an offset into the target. Otherwise it is an absolute address,
    which also says which buffer is meant; see `Memory.rebased`.
    """

    targets: Targets
    constant: int = 0
    terms: tuple[Term, ...] = ()

    @property
    def buffer(self) -> Buffer | None:
        """The buffer that this address points into, or None unless exactly one is possible."""
        if self.targets is None or len(self.targets) != 1:
            return None
        (buffer,) = self.targets
        return buffer

    def plus(self, index: Operand | int, scale: int = 1) -> "Address":
        """Return the address `index * scale` bytes further on. This emits no instruction."""
        if isinstance(index, Value):
            return replace(self, terms=(*self.terms, Term(index, scale)))
        steps = int(index.value) if isinstance(index, Const) else index
        return replace(self, constant=self.constant + steps * scale)


NULL = Address(frozenset())
