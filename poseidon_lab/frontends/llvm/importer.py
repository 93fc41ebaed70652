"""Translates an LLVM function, with everything that it calls inlined, to a function of the lab."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poseidon_lab.frontends.llvm.addresses import Address, BufferFacts, argument_key
from poseidon_lab.frontends.llvm.frame import Frame
from poseidon_lab.frontends.llvm.inliner import Inliner
from poseidon_lab.frontends.llvm.llvm_types import LLVMType, lab_type
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.llvm.memory import Memory
from poseidon_lab.frontends.llvm.module import Definition, Module
from poseidon_lab.frontends.llvm.refusals import Unsupported, explaining_refusals
from poseidon_lab.frontends.llvm.syntax import TypedValue
from poseidon_lab.frontends.llvm.threads import each_thread
from poseidon_lab.frontends.llvm.values import Lowered, from_leaves, leaves
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import FOREIGN
from poseidon_lab.ir.kernel import Access, Launch
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand


@dataclass(frozen=True)
class Translation:
    """A function in the lab's IR, and the loads and stores of the LLVM code that it was made of."""

    function: Function
    accesses: list[Access]


def import_function(module: Module, symbol: str, facts: BufferFacts, launch: Launch | None) -> Translation:
    """Translate the function `symbol`, or with a `launch`, a loop that runs it for each thread of that launch.

    What the translation learns about the buffers is added to `facts`. If it learns anything, the result may be wrong,
    and the caller must translate again.
    """
    definition = module.functions[symbol]
    builder = Builder()
    builder.flags = frozenset([FOREIGN])
    memory = Memory(builder, facts)
    with explaining_refusals(f"define {definition.head}{symbol}(...)", builder, module.origin):
        args = _declare_parameters(module, definition, memory)
        result_array = _declare_result_array(definition, memory) if launch else None
        declared_count = len(builder.params)
        frame = Frame(module, memory, definition, call_path=(), registers={})
        if launch:
            _run_threads(frame, args, launch, result_array)
            results = []
        else:
            results = _numeric_results(builder, Inliner(frame).run(args))
    builder.ret(*results)
    function = builder.finish(plain_names(symbol)[0], [value.type for value in results])
    # Globals become parameters in the order of their first use, which may differ between the kernel as written and
    # its canonical form. Sorting gives both the same parameters.
    global_params = sorted(function.params[declared_count:], key=lambda param: param.name)
    function = replace(function, params=(*function.params[:declared_count], *global_params))
    return Translation(passes.tidy(function), memory.accesses)


def _numeric_results(builder: Builder, returned: Lowered) -> list[Operand]:
    """Return the scalars of a returned value as floats and integers, and drop its pointers."""
    numbers = [scalar for scalar in leaves(returned) if not isinstance(scalar, Address)]
    return [number if number.type.is_float else builder.cast(number, I64) for number in numbers]


def _declare_parameters(module: Module, definition: Definition, memory: Memory) -> list[Lowered]:
    """Give the lab's function its parameters, and return the value of each parameter of `definition`."""
    source_names = module.debug_info.variable_names(definition.body)
    taken: set[str] = set()
    args = []
    for position, param in enumerate(definition.params):
        name = naming.unused(_parameter_name(param, position, source_names), taken)
        taken.add(name)
        if param.type.name == "ptr":
            args.append(memory.add_argument(argument_key(position), name, module.pointee_size(param)))
        else:
            args.append(_declare_by_value(memory, name, param.type))
    return args


def _parameter_name(param: TypedValue, position: int, source_names: dict[str, str]) -> str:
    """Return the best name for a parameter: LLVM's, else that of the debug information, else its position."""
    if "sret" in param.attributes:
        # The function returns a struct through this pointer.
        return "result"
    if param.value[1:].isdigit():
        name = source_names.get(param.value, f"arg{position}")
    else:
        # Clang passes a small struct `p` in registers named p.coerce0 and p.coerce1.
        name = param.value.strip('%"').replace(".coerce", "_")
    return re.sub(r"\W", "_", name).rstrip("_")


def _declare_by_value(memory: Memory, name: str, type_: LLVMType) -> Lowered:
    """Declare a parameter for each scalar of an argument that is passed by value, and return the argument's value."""
    scalars = []
    for position, (_, leaf) in enumerate(type_.leaves()):
        if leaf.name == "ptr":
            raise Unsupported(f"{name} holds pointers; pass each array as an argument of its own")
        leaf_name = f"{name}_{position}" if type_.is_compound else name
        scalar: Operand = memory.builder.param(leaf_name, lab_type(leaf.name)).value
        if leaf.is_truth_value:
            scalar = memory.integers.test("ne", scalar, 0)
        elif leaf.is_narrow_integer:
            scalar = memory.integers.wrapped(scalar, leaf.bits)
        scalars.append(scalar)
    return from_leaves(type_, iter(scalars))


def _declare_result_array(definition: Definition, memory: Memory) -> Address | None:
    """Declare an array for the value that each thread returns, and return its address, or None for a void function."""
    if definition.result_type.name == "void":
        return None
    if any(leaf.name in ("ptr", "i1") for _, leaf in definition.result_type.leaves()):
        raise Unsupported("a device function that reads its thread's index must return numbers, or nothing")
    name = naming.unused("result", {param.name for param in memory.builder.params})
    return memory.add_argument(argument_key(len(definition.params)), name, size=None)


def _run_threads(frame: Frame, args: Sequence[Lowered], launch: Launch, result_array: Address | None) -> None:
    """Emit the function's body in a loop over the threads, and store each one's result in `result_array`."""
    memory = frame.memory
    result_type = frame.function.result_type
    with each_thread(memory.integers, launch) as thread:
        returned = Inliner(replace(frame, registers=thread.registers)).run(args)
        if result_array:
            element = result_array.plus(thread.number, result_type.size)
            for (offset, leaf), scalar in zip(result_type.leaves(), leaves(returned)):
                memory.store(element.plus(offset), leaf.name, scalar)
