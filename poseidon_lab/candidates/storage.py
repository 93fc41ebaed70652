"""The kind of change that keeps a kernel's binary64 arguments and results in a narrower format.

That halves the memory traffic, which dominates a short kernel's time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Index, Region, Stage
from poseidon_lab.candidates.context import Context
from poseidon_lab.ir import narrowing
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import BY_FORMAT_NAME, Type


@dataclass(frozen=True, eq=False)
class Storage(Change):
    tag: ClassVar[str] = "store"
    stage: ClassVar[Stage] = Stage.SIGNATURE
    # Rounding to binary32 loses about 2e-8. This is well below that, since predicted errors are rough.
    error_floor: ClassVar[float | None] = 1e-10
    function: Function
    type: Type

    @cached_property
    def region(self) -> Region:
        """The whole kernel, since any value may be computed from an argument."""
        return Region(frozenset(self.function.home), exclusive=False)

    def apply(self, function: Function) -> Function:
        return narrowing.keep_formats(narrowing.stored_in(function, self.type))

    def write(self, index: Index) -> list[Any]:
        return [self.type]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        (name,) = fields
        return cls(index.function, Type(name))


def narrow_storage(context: Context) -> Iterator[Candidate]:
    """Propose the format that `storage=` allows. It changes the kernel's signature, so it must be asked for."""
    name = context.options.precision.storage
    if name and not context.options.follows_upstream:
        yield Candidate(
            unit=next(context.unit_names),
            kind="storage",
            name=f"{name} arguments and results",
            change=Storage(context.function, BY_FORMAT_NAME[name]),
            location=None,
            why_not_exportable="upstream keeps a kernel's signature",
            derivation=(f"take and return {name} arrays in place of binary64 ones",),
        )
