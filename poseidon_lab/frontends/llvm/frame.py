"""The state of the translation of one call of one function."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from poseidon_lab.frontends.llvm import provenance
from poseidon_lab.frontends.llvm.addresses import Address, Buffer, BufferKey, CallSite, Targets
from poseidon_lab.frontends.llvm.global_variables import address_of_global
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.module import Definition, Module
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.frontends.llvm.values import Lowered
from poseidon_lab.ir.values import Operand


@dataclass(eq=False)
class Frame:
    """A function that is being translated, either as the kernel or inlined at one call."""

    module: Module
    memory: Memory
    function: Definition
    # These calls lead here from the kernel. The path is empty in the kernel's own frame.
    call_path: tuple[CallSite, ...]
    # These are CUDA's special registers, by name.
    registers: Mapping[str, Operand]
    # These are the parameters and the results translated so far, by their LLVM names.
    values: dict[str, Lowered] = field(default_factory=dict)

    def local_key(self, name: str) -> BufferKey:
        return BufferKey("local", name, self.call_path)

    def lookup(self, name: str) -> Lowered:
        """Return the value of a local name, or the address of a global one."""
        if name.startswith("@"):
            return address_of_global(self.module, self.memory, name)
        return self.values[name]

    def targets_of(self, pointer: TypedValue) -> Targets:
        """Return the buffers that a pointer may point into, even if it is not translated yet."""
        return provenance.trace(pointer, self.function, self._settled_targets)

    def _settled_targets(self, name: str) -> frozenset[Buffer] | None:
        """Return the buffers that a name may point into, if it is already translated as a pointer, and else None.

        This raises `PointsAnywhere` for a pointer into any buffer, and for an inlined function's parameter that is no
        pointer.
        """
        value = self.lookup(name) if name.startswith("@") else self.values.get(name)
        if isinstance(value, Address):
            if value.targets is None:
                raise provenance.PointsAnywhere
            return value.targets
        is_parameter = self.function.defining_line(name) is None
        if is_parameter and self.call_path:
            # The caller may have cast any pointer to this integer.
            raise provenance.PointsAnywhere
        return None
