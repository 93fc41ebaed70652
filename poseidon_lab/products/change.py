"""The kind of change that raises a nest of loops to one matrix product."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Index, Region, Stage
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Store
from poseidon_lab.ir.values import Value
from poseidon_lab.products.multiply import cuda_source
from poseidon_lab.products.program import with_schemes
from poseidon_lab.products.recognition.nests import ProductNest
from poseidon_lab.products.schemes import Scheme, scheme_named


@dataclass(frozen=True, eq=False)
class Raising(Change):
    tag: ClassVar[str] = "raise"
    stage: ClassVar[Stage] = Stage.CALLS
    why_untraceable: ClassVar[str] = (
        "A raised product has no operations to trace. Trace the baseline, or use compare()."
    )
    nest: ProductNest
    scheme: Scheme
    # As a share of a scalar FP64 product's time.
    price: float
    # Normwise, on each sampled product, ascending.
    errors: tuple[float, ...]

    @property
    def region(self) -> Region:
        return Region(self.nest.values, noun="loops")

    def apply(self, function: Function) -> Function:
        return with_schemes(function, {self.nest: self.scheme})

    def describe_operations(self, remaining: Container[Value]) -> dict[Value, str]:
        return dict.fromkeys(self.nest.values, f"rewritten in {self.scheme.operand}")

    def callee_source(self, language: str, is_only_call: bool) -> str:
        """Return the CUDA kernels that the lab generates for the scheme. One that calls a library has no source."""
        if language == "cuda" and is_only_call:
            result = next(instr.stored for instr in self.nest.instrs if isinstance(instr, Store))
            if text := cuda_source(self.scheme, result.type.dtype):
                return f"// From poseidon-lab: the kernels that {self.scheme} launches.\n{text}"
        raise LabError(
            f"{self.scheme} is a call from the host, which {language} source cannot express here. "
            "Run it with jit()."
        )

    def write(self, index: Index) -> list[Any]:
        return [self.nest.header, self.scheme.label, self.price, self.errors]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        header, label, price, errors = fields
        nest = ProductNest(index.function, header)
        return cls(nest, scheme_named(label), float(price), tuple(map(float, errors)))


def raisings(candidates: Iterable[Candidate]) -> dict[Candidate, Raising]:
    """Return those of the candidates that raise a product, each with its change."""
    return {each: each.change for each in candidates if isinstance(each.change, Raising)}
