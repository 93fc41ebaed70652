"""The interface between those who propose alternatives and the solver."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poseidon_lab.ir import accumulators, narrowing
from poseidon_lab.ir.edits import Guards, Replacement, edit
from poseidon_lab.ir.function import Function, Location, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.products.calls import Call, with_calls
from poseidon_lab.products.program import Multiplying
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.schemes import Scheme


@dataclass(frozen=True, eq=False)
class Retyping:
    subgraph: Subgraph
    formats: Mapping[Value, Type]


@dataclass(frozen=True, eq=False)
class Compensation:
    """Of the running sum that `phi` carries round a loop."""

    phi: Value


@dataclass(frozen=True, eq=False)
class Storage:
    """The kernel's binary64 arguments and results are kept in `type`."""

    type: Type


@dataclass(frozen=True, eq=False)
class Raising:
    """A nest of loops becomes one matrix product."""

    nest: Nest
    scheme: Scheme
    # As a share of a scalar FP64 product's time.
    price: float
    # Normwise, on each sampled product, ascending.
    errors: tuple[float, ...]


# These change one subgraph, and are priced on its samples. The others are judged by running them.
Local: TypeAlias = Replacement | Retyping
Change: TypeAlias = Local | Compensation | Storage | Raising


@dataclass(frozen=True, eq=False)
class Candidate:
    # R<i>, PT<i>, M<i> or L<i>. A choice takes at most one candidate of each.
    unit: str
    kind: str
    name: str
    change: Change
    location: Location | None
    # Its item in -poseidon-apply-rewrites, or else why it has none.
    item: str | None = None
    why_not_exportable: str = ""
    # The range outside which it must not be used.
    holds_on: str = ""
    derivation: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remark:
    """Something that the lab skipped or refused, or why a search ended."""

    unit: str
    kind: str
    message: str
    location: Location | None = None
    # What it costs that a matrix loses its shape.
    shuffles: int | None = None


def ordinal_of(candidate: Candidate) -> int:
    assert candidate.item
    return int(candidate.item.partition("_")[2])


def conflict(a: Candidate, b: Candidate) -> str | None:
    """Why the two cannot be picked together, if they cannot."""
    x, y = a.change, b.change
    if a.unit == b.unit:
        return f"both belong to {a.unit}"
    for product, other in ((x, y), (y, x)):
        if isinstance(product, Raising) and _reaches_into(other, product.nest):
            return f"{a.unit} and {b.unit} change the same loops"
    if not (isinstance(x, Local) and isinstance(y, Local)):
        return None
    if isinstance(x, Replacement) and isinstance(y, Replacement) and x.output == y.output:
        return f"{a.unit} and {b.unit} replace the same value"
    retyped = isinstance(x, Retyping) and isinstance(y, Retyping)
    if (retyped or x.subgraph is not y.subgraph) and x.subgraph.members & y.subgraph.members:
        return f"{a.unit} and {b.unit} change the same operations"
    return None


def _reaches_into(change: Change, nest: Nest) -> bool:
    if isinstance(change, Local):
        return bool(change.subgraph.members & nest.values)
    return isinstance(change, Storage) or (isinstance(change, Compensation) and change.phi in nest.values)


def applied(canonical: Function, candidates: Sequence[Candidate], guards: Guards = "branch") -> Function:
    """With no guards but the ranges that replacements carry. `Guarding` adds the others."""
    changes = [candidate.change for candidate in candidates]
    return with_storage(edited(with_products(canonical, changes), changes, guards), changes)


def with_products(canonical: Function, changes: Sequence[Change]) -> Function:
    calls = [Call(c.nest, Multiplying(c.scheme)) for c in changes if isinstance(c, Raising)]
    return with_calls(canonical, calls)


def edited(
    function: Function, changes: Sequence[Change], guards: Guards, roundings: Container[Value] = ()
) -> Function:
    """With the replacements, the new formats and the compensated sums."""
    formats = {value: t for c in changes if isinstance(c, Retyping) for value, t in c.formats.items()}
    replacements = [change for change in changes if isinstance(change, Replacement)]
    function = edit(function, replacements, formats, guards, roundings)
    for change in changes:
        if isinstance(change, Compensation):
            function = accumulators.compensate(function, change.phi)
    return narrowing.keep_formats(function)


def with_storage(function: Function, changes: Sequence[Change]) -> Function:
    for change in changes:
        if isinstance(change, Storage):
            function = narrowing.keep_formats(narrowing.stored_in(function, change.type))
    return function
