"""A kernel: a user's numeric function, in the lab's IR."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir import canonical
from poseidon_lab.ir.axes import with_axes
from poseidon_lab.ir.function import Function, Location
from poseidon_lab.ir.types import Type
from poseidon_lab.products.recognition.fission import fissioned


@dataclass(frozen=True)
class ArgumentType:
    """What the inputs show about an argument; None where they leave it open."""

    type: Type | None = None
    rank: int = 0


Signature: TypeAlias = Mapping[str, ArgumentType]


@dataclass(frozen=True)
class Precondition:
    """Where a kernel is meant to be used: closed bounds per argument, and a test for the rest."""

    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Takes the kernel's arguments, and returns 1 where they are allowed and 0 where not.
    test: Function | None = None


@dataclass(frozen=True)
class Launch:
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


@dataclass(frozen=True)
class Access:
    """A load or a store, and the buffers that it may touch: any, if there is no list."""

    kind: str
    buffers: tuple[str, ...] | None
    location: Location | None


@dataclass(frozen=True)
class ShapeLoss:
    """A matrix is "split" from a flat vector, "reshaped" or "flattened"."""

    kind: str
    what: str
    shuffles: int
    location: Location | None


@dataclass(frozen=True, eq=False)
class Driver:
    """LLVM text in which the function `entry` calls a kernel as its compiler wrote it."""

    text: str
    entry: str
    # Of the arrays whose addresses it takes: one for each of the kernel's arguments, then for each result.
    dtypes: tuple[str, ...]
    # The globals that the text only declares, each with its position among those arrays.
    globals: Mapping[str, int]
    # Whether fast-math flags let the compiler take every value for finite.
    assumes_finite: bool


@dataclass(frozen=True, eq=False)
class Imported:
    """What is known of a kernel that came through LLVM."""

    symbol: str
    file: Path
    flags: tuple[str, ...]
    processor: str | None
    # Whether its file marks it for Poseidon, and whether by an annotation.
    marked: bool
    annotated: bool
    canonical: Function
    accesses: tuple[Access, ...]
    # For a CUDA kernel: the launch that one call stands for, and the same kernel for another.
    launch: Launch | None = None
    relaunched: Callable[[Launch], "Kernel"] | None = None
    shape_losses: tuple[ShapeLoss, ...] = ()
    # Or else the reason why the original cannot be run.
    driver: Driver | str = "a saved study does not hold it"


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A numeric function that the lab can explore. Make one with `lab.kernel` or `lab.load`."""

    name: str
    # The body, or for a language without types, what builds it from the argument types.
    definition: Function | Callable[[Signature], Function]
    precondition: Precondition | None = None
    signature: Signature = field(default_factory=dict)
    python: Callable[..., Any] | None = None
    imported: Imported | None = None
    # From a saved study: the canonical body that its candidates refer to, and the source's lines.
    saved: tuple[Function, Mapping[tuple[str, int], str]] | None = None
    # Whether the canonical body gives each matrix product loops of its own.
    fission: bool = False

    @cached_property
    def body(self) -> Function:
        """As written: the baseline, and the definition of the exact value."""
        if not isinstance(self.definition, Function):
            return self.definition(self.signature)
        return self._shaped(self.definition) if self.imported else self.definition

    def _shaped(self, function: Function) -> Function:
        return with_axes(function, {name: own.rank for name, own in self.signature.items()})

    @cached_property
    def canonical(self) -> Function:
        if self.saved:
            return self.saved[0]
        body = self._shaped(self.imported.canonical) if self.imported else canonical.canonicalize(self.body)
        return fissioned(body) if self.fission else body

    @property
    def canonical_hash(self) -> str:
        """Upstream's CanonicalHash."""
        return canonical.canonical_hash(self.canonical)

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(param.name for param in self.body.params if not param.made)

    def specialized(self, signature: Signature) -> "Kernel":
        return self if signature == self.signature else replace(self, signature=signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the Python function that the kernel was made from."""
        if self.python is None:
            raise LabError(f"{self.name} has no Python function to call. Run it with study.baseline.jit().")
        try:
            return self.python(*args, **kwargs)
        except (TypeError, ValueError) as error:
            given = zip(self.body.params, args)
            if all(param.rank >= getattr(arg, "ndim", 0) for param, arg in given):
                raise
            raise LabError(f"{self.name} takes one point. For arrays, use study.baseline.jit().") from error

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator took the function's name, so pickle could not find the function again.
        rest = self.precondition, self.signature, None, self.imported, self.saved, self.fission
        return Kernel, (self.name, self.definition, *rest)

    def __repr__(self) -> str:
        count = len(canonical.slots(self.canonical))
        return f"<Kernel {self.name}({', '.join(self.arguments)}): {count} operations>"
