"""Each global that a kernel uses becomes either a constant table or a further argument."""

from poseidon_lab.frontends.llvm.addresses import Address, BufferKey
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.module import Module
from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.frontends.llvm.syntax import Parser
from poseidon_lab.frontends.llvm.writes import may_be_written
from poseidon_lab.ir.naming import identifier

# CUDA's __shared__ variables live in this address space.
_SHARED_ADDRESS_SPACE = "3"
# C++ guards the first run of a static local's initializer with a variable whose symbol starts so.
_GUARD_VARIABLE = "@_ZGV"


def global_name(symbol: str) -> str:
    """Return the name of the lab's array for a global."""
    return identifier(plain_names(symbol)[0])


def address_of_global(module: Module, memory: Memory, symbol: str) -> Address:
    """Return the address of a global, whose buffer is added to `memory` at its first use.

    The buffer is an argument of the kernel if the host, another file or some function may write the global, and
    otherwise a constant. Functions, CUDA's shared memory and statics that are set at run time are refused.
    """
    if symbol not in module.globals:
        raise Unsupported("pointers to functions are not supported")
    key = BufferKey("global", symbol)
    if key in memory.buffers:
        return memory.start_of(key)
    parser = Parser(module.globals[symbol], module.structs)
    keywords = parser.keywords()
    if keywords.get("addrspace") == [_SHARED_ADDRESS_SPACE]:
        raise Unsupported("shared memory is not supported")
    if symbol.startswith(_GUARD_VARIABLE):
        raise Unsupported("a static local that is set at run time is not supported; drop the static")
    name = global_name(symbol)
    if "external" in keywords:
        # An array that is declared without its length has size 0.
        return memory.add_argument(key, name, parser.type().size or None)
    initializer = parser.typed_value()
    is_mutable = "constant" not in keywords or "externally_initialized" in keywords
    # A variable that starts as zeros is there to be filled in, even if this file does not do so.
    starts_as_zeros = not initializer.value
    if is_mutable and (starts_as_zeros or may_be_written(module, symbol)):
        return memory.add_argument(key, name, initializer.type.size)
    return memory.allocate(key, name, initializer.type.size, contents=initializer)
