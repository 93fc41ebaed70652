"""A kernel: a user's numeric function in the lab's IR, with what is known of where it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir import canonical
from poseidon_lab.ir.axes import with_axes
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.renumbering import renumbered
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Location


@dataclass(frozen=True)
class ArgumentType:
    """What the inputs show about an argument. The type is None where they leave it open."""

    type: Type | None = None
    rank: int = 0


Signature: TypeAlias = Mapping[str, ArgumentType]


@dataclass(frozen=True)
class Precondition:
    """Where a kernel is meant to be used: closed bounds per argument, and a test for the rest."""

    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # The test takes the kernel's arguments, and returns 1 where they are allowed and 0 where they are not.
    test: Function | None = None


@dataclass(frozen=True)
class Launch:
    """The extents, along x, y and z, of a CUDA kernel's grid of blocks and of each block of threads."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]


@dataclass(frozen=True)
class Access:
    """A load or a store in imported code."""

    kind: str
    # The names of the buffers that it may touch, or None if it may touch any.
    buffers: tuple[str, ...] | None
    location: Location | None


@dataclass(frozen=True)
class ShapeLoss:
    """A place in imported code where a matrix loses its shape."""

    # The matrix is "split" from a flat vector, "reshaped" or "flattened".
    kind: str
    # A sentence for the user, without its full stop.
    what: str
    # The cost of the loss, as a number of vector shuffles.
    shuffles: int
    location: Location | None


@dataclass(frozen=True, eq=False)
class Driver:
    """LLVM text in which the function `entry` calls a kernel as its compiler wrote it."""

    text: str
    entry: str
    # `entry` takes the addresses of arrays of these dtypes: one for each argument, then one for each result.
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
    # The body in the form in which upstream would see it.
    canonical: Function
    accesses: tuple[Access, ...]
    # A CUDA kernel has the launch that one call stands for, and a way to import it again for another launch.
    launch: Launch | None = None
    relaunched: Callable[[Launch], "Kernel"] | None = None
    # This compiles the file again with its loops as they are written, and gives that body, or None if it cannot.
    plain_loops: Callable[[], Function | None] | None = None
    # This reads the kernel again with flags under which its long loops can run as SIMD code, or gives None.
    for_simd: Callable[[], "Kernel | None"] | None = None
    shape_losses: tuple[ShapeLoss, ...] = ()
    # The code that runs the original, or else the reason why the original cannot be run.
    driver: Driver | str = "a saved study does not hold it"


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A numeric function that the lab can explore. Make one with `lab.kernel` or `lab.load`.

    >>> kernel = lab.kernel(root)
    >>> kernel.arguments
    ('b', 'k')
    >>> kernel(5.0, 4.0)
    -1.0
    >>> kernel.canonical_hash == lab.kernel(root).canonical_hash
    True
    """

    name: str
    # The body. For a language without types, it is a callable that builds the body from the argument types.
    definition: Function | Callable[[Signature], Function]
    precondition: Precondition | None = None
    signature: Signature = field(default_factory=dict)
    # The Python function that the kernel was made from, if there is one.
    python: Callable[..., Any] | None = None
    imported: Imported | None = None
    # A kernel from a saved study has the canonical body that its candidates refer to, and its source's lines.
    saved: tuple[Function, Mapping[tuple[str, int], str]] | None = None
    # A loop fission pass to apply to the canonical body, if the kernel needs one. It must pickle.
    fission: Callable[[Function], Function] | None = None
    # A kernel that was made from calls of a Python function has what it keeps of them, a `calls.origin.Origin`.
    origin: object = None
    # A kernel that was saved or pickled has the file and the qualified name of its Python function.
    python_place: tuple[str, str] | None = None
    # A kernel that is saved, or is made from calls, keeps this. That of any other is read from its source when needed.
    commentary: Commentary | None = None

    @cached_property
    def body(self) -> Function:
        """The function as written, which is the baseline and defines the exact value."""
        if not isinstance(self.definition, Function):
            return self.definition(self.signature)
        if self.imported:
            return self._with_axes(self.definition)
        return self.definition

    @cached_property
    def canonical(self) -> Function:
        """The function in upstream's canonical form, which profiles describe and candidates change."""
        if self.saved:
            saved_body, _ = self.saved
            return saved_body
        function = self._canonical_before_fission()
        return self.fission(function) if self.fission else function

    @cached_property
    def with_plain_loops(self) -> Function:
        """A body whose loops test their counters first, and are not unrolled. For most kernels it is `canonical`.

        Otherwise it has the arguments of `canonical`, and no other value or label in common with it.
        """
        recompile = self.imported.plain_loops if self.imported else None
        function = recompile() if recompile else None
        if function is None:
            return self.canonical
        return renumbered(self._with_axes(function), self.canonical) or self.canonical

    def _canonical_before_fission(self) -> Function:
        """Return the canonical body that LLVM's passes made if the kernel is imported, and else make it in the IR."""
        if self.imported:
            return self._with_axes(self.imported.canonical)
        return canonical.canonicalize(self.body)

    def _with_axes(self, function: Function) -> Function:
        """Give an imported function's flat buffers as many axes as the inputs have."""
        return with_axes(function, {name: argument.rank for name, argument in self.signature.items()})

    @property
    def canonical_hash(self) -> str:
        """The CanonicalHash by which upstream ties a profile to this code."""
        return canonical.canonical_hash(self.canonical)

    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the arguments that a caller passes."""
        return tuple(param.name for param in self.body.params if not param.made)

    def specialized(self, signature: Signature) -> "Kernel":
        """Return the kernel for arguments of these types and ranks."""
        return self if signature == self.signature else replace(self, signature=signature)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the Python function that the kernel was made from.

        Raises a LabError if there is no such function, or if it fails on what looks like arrays of many points.
        """
        if self.python is None:
            raise LabError(f"{self.name} has no Python function to call. Run it with study.baseline.jit().")
        try:
            return self.python(*args, **kwargs)
        except (TypeError, ValueError) as error:
            has_extra_axes = any(
                getattr(arg, "ndim", 0) > param.rank for param, arg in zip(self.body.params, args)
            )
            if not has_extra_axes:
                raise
            raise LabError(f"{self.name} takes one point. For arrays, use study.baseline.jit().") from error

    def __reduce__(self) -> tuple[type["Kernel"], tuple[object, ...]]:
        # Pickle finds a function by its name, which the decorator has bound to this kernel. So `python` is left out.
        code = getattr(self.python, "__code__", None)
        place = (code.co_filename, code.co_qualname) if code else self.python_place
        portable = replace(self, python=None, python_place=place)
        return Kernel, tuple(getattr(portable, declared.name) for declared in fields(Kernel))

    def __repr__(self) -> str:
        count = len(canonical.slots(self.canonical))
        return f"<Kernel {self.name}({', '.join(self.arguments)}): {count} operations>"
