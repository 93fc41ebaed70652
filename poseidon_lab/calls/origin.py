"""What a kernel keeps of the calls that it was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from poseidon_lab.calls import plain
from poseidon_lab.calls.interface import Interface
from poseidon_lab.errors import LabError
from poseidon_lab.ir.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Origin:
    # This is None if the kernel was saved or pickled, and its interface is not plain data.
    interface: Interface | None
    # These are the inputs' values in some of the calls. A saved or pickled kernel has none.
    calls: Sequence[Mapping[str, Any]] = ()
    # Without an interface, this says which part of it was not plain data.
    why_lost: str = ""

    def needed_interface(self) -> Interface:
        if self.interface is None:
            raise LabError(
                f"A saved or pickled study keeps only plain data of its calls, and {self.why_lost}. "
                "Explore the function again, or use choice.jit()."
            )
        return self.interface

    def write(self) -> dict[str, Any]:
        """Return what is plain data of it, for JSON with arrays."""
        if self.interface is None:
            return {"lost": self.why_lost}
        try:
            return plain.write_interface(self.interface)
        except plain.NotPlain as reason:
            return {"lost": str(reason)}

    def __reduce__(self) -> tuple[Any, ...]:
        return read_origin, (self.write(),)


def read_origin(data: Mapping[str, Any]) -> Origin:
    if "lost" in data:
        return Origin(None, why_lost=str(data["lost"]))
    return Origin(plain.read_interface(data))


def origin_of(kernel: Kernel) -> Origin | None:
    return kernel.origin if isinstance(kernel.origin, Origin) else None
