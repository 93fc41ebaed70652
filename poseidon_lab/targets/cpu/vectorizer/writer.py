"""The building blocks of SIMD code: masks, variables, splats, gathers and scatters."""

from collections.abc import Iterator
from contextlib import contextmanager

from poseidon_lab.emit.llvm.writer import Typed, Writer
from poseidon_lab.ir.types import BOOL, I64, PTR, Type

ALL_LANES = "splat (i1 true)"


class VectorWriter(Writer):
    """Writes instructions on vectors of `width` lanes. A mask is such a vector of truth values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.lanes = width
        self.mask_type = self.type(BOOL)
        # This gives the type of each variable. A variable is a stack slot, which LLVM turns into registers, so
        # no phi has to be placed here. It is zero at the start of each vector of points.
        self.variables: dict[str, str] = {}

    @contextmanager
    def using_lanes(self, lanes: int) -> Iterator[None]:
        """Within the block, write code with `lanes` lanes: 1 for uniform values, and `width` for all others."""
        self.lanes = lanes
        yield
        self.lanes = self.width

    def variable(self, name: str, type_: str) -> str:
        """Return the pointer to a variable, which is created if it is new."""
        self.variables[name] = type_
        return f"ptr %{name}"

    def read(self, name: str, type_: str) -> str:
        return self.temporary(f"load {type_}, {self.variable(name, type_)}")

    def assign(self, name: str, value: Typed, mask: str | None = None) -> None:
        """Set a variable: in all lanes, or only in those of the `mask`."""
        if mask is not None:
            old = Typed(value.type, self.read(name, value.type))
            value = Typed(value.type, self.temporary(f"select {self.mask_type} {mask}, {value}, {old}"))
        self.write(f"store {value}, {self.variable(name, value.type)}")

    def read_mask(self, name: str) -> str:
        return self.read(name, self.mask_type)

    def assign_mask(self, name: str, mask: str) -> None:
        self.assign(name, Typed(self.mask_type, mask))

    def add_lanes(self, name: str, mask: str) -> None:
        """Add the lanes of `mask` to those of a variable that holds a mask."""
        self.assign_mask(name, self.union(self.read_mask(name), mask))

    def union(self, a: str, b: str) -> str:
        return self.temporary(f"or {self.mask_type} {a}, {b}")

    def intersection(self, a: str, b: str) -> str:
        return self.temporary(f"and {self.mask_type} {a}, {b}")

    def complement(self, mask: str) -> str:
        return self.temporary(f"xor {self.mask_type} {mask}, {ALL_LANES}")

    def any_lane(self, mask: str) -> str:
        """Return a scalar truth value that says whether the mask has a lane."""
        bits = self.temporary(f"bitcast {self.mask_type} {mask} to i{self.width}")
        return self.temporary(f"icmp ne i{self.width} {bits}, 0")

    def splat(self, scalar_type: str, scalar: str) -> str:
        """Return a vector that has the scalar in every lane."""
        vector = f"<{self.width} x {scalar_type}>"
        first = self.temporary(f"insertelement {vector} poison, {scalar_type} {scalar}, i64 0")
        return self.temporary(
            f"shufflevector {vector} {first}, {vector} poison, <{self.width} x i32> zeroinitializer"
        )

    def addresses(self, element_type: Type, base: str, indices: str) -> Typed:
        """Return the address of element `indices[lane]` of one array, for each lane."""
        pointers = self.temporary(f"getelementptr {element_type}, ptr {base}, {self.type(I64)} {indices}")
        return Typed(self.type(PTR), pointers)

    def gather(self, element_type: Type, addresses: Typed, mask: str) -> str:
        """Return an expression that loads from each address of the mask's lanes, and is zero in the others."""
        vector = self.type(element_type)
        arguments = [addresses, Typed(self.mask_type, mask), Typed(vector, "zeroinitializer")]
        return self.call(vector, f"llvm.masked.gather.{self.suffix(element_type)}.v{self.width}p0", arguments)

    def scatter(self, element_type: Type, values: str, addresses: Typed, mask: str) -> None:
        """Store the value of each of the mask's lanes at that lane's address."""
        arguments = [Typed(self.type(element_type), values), addresses, Typed(self.mask_type, mask)]
        self.write(
            self.call("void", f"llvm.masked.scatter.{self.suffix(element_type)}.v{self.width}p0", arguments)
        )
