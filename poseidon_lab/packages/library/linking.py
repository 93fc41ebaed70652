"""Optimizes the JIT's modules for one instruction set, and links them into one.

The JIT compiles each module when it is first needed, and joins them by writing addresses into their globals. Here
those globals are constants from the start. Each module is still optimized alone, so it comes out as the JIT's does.
"""

import re
from typing import Any, NamedTuple

from poseidon_lab.emit.llvm import heap, library
from poseidon_lab.emit.llvm.emitter import routine_pointer
from poseidon_lab.ir.function import calls
from poseidon_lab.ir.routines import Routine
from poseidon_lab.packages.library.programs import PoolRoutine, Programs
from poseidon_lab.targets.cpu.jit import llvm_bindings, run_optimizer
from poseidon_lab.targets.cpu.nests.product_kernel import TiledProduct
from poseidon_lab.targets.cpu.parallel.dividing import as_it_is
from poseidon_lab.targets.cpu.parallel.pieces import glue_text
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.vectorizer import handover


class InstructionSet(NamedTuple):
    name: str
    vector_bits: int
    # This is LLVM's name for the least x86 processor that has the set.
    processor: str

    @property
    def prefix(self) -> str:
        """The start of each name in its C text."""
        return f"lab_{self.name}_"


INSTRUCTION_SETS = (
    InstructionSet("avx512", 512, "x86-64-v4"),
    InstructionSet("avx2", 256, "x86-64-v3"),
    InstructionSet("plain", 128, "x86-64-v2"),
)
# The linked module has functions of these names. The first two are followed by the number of a shared set.
SCALAR = "scalar"
SIMD = "simd"
DIVIDED = "divided"
# The library's runtime defines these two.
_SHARE = "lab_host_share"
_THREADS = "lab_host_threads"


def linked_module(programs: Programs, instruction_set: InstructionSet) -> str:
    """Return optimized LLVM text with all the programs, and all that they call but the C library and the threads."""
    linker = _Linker(instruction_set)
    program = programs.program
    for number, shared in enumerate(programs.shared_sets):
        if program.is_simd:
            linker.add_simd(program, shared, f"{SIMD}{number}")
        linker.add_scalar(program, shared, f"{SCALAR}{number}")
    if programs.divider:
        linker.add_scalar(as_it_is(programs.divider.function), frozenset(), DIVIDED)
    return linker.finish()


class _Linker:
    def __init__(self, instruction_set: InstructionSet) -> None:
        self._llvm = llvm_bindings()
        self._bits = instruction_set.vector_bits
        target = self._llvm.Target.from_default_triple()
        # On another architecture LLVM may lack the x86 back end. The vectors are explicit, so only tuning is lost.
        processor = instruction_set.processor if target.triple.startswith("x86_64") else ""
        self._machine = target.create_target_machine(cpu=processor, opt=2)
        self._context = self._llvm.create_context()
        self._linked = self._parsed("")
        self._shared_names: set[str] = set()
        self._routine_names: dict[Routine, str] = {}

    def add_simd(self, program: CpuProgram, shared: frozenset[str], name: str) -> None:
        text = program.simd_text(shared, self._bits)
        if _has_global(text, handover.GUARDED_RUN):
            guarded = f"{name}.guarded"
            self._add(program.simd_text(shared, self._bits, is_guarded=True), guarded)
            text = _pointing_to(text, handover.GUARDED_RUN, guarded, _parameters_of_run(text))
            # A library gives no warning when most points miss the guards.
            text = _with_constant(text, handover.IS_QUIET, "ptr inttoptr (i64 1 to ptr)")
        self._add(text, name)

    def add_scalar(self, program: CpuProgram, shared: frozenset[str], name: str) -> None:
        text = program.scalar_text(shared, self._bits)
        for call in calls(program.scheduled_function):
            if call.routine not in self._routine_names:
                self._routine_names[call.routine] = self._add_routine(call.routine)
            # A routine takes the address of its words.
            text = _pointing_to(text, routine_pointer(call), self._routine_names[call.routine], "ptr")
        # The machine that runs the library may have more memory than this one.
        text = _with_constant(text, heap.LIMIT, f"i64 {heap.ASSUMED_MEMORY_BYTES}")
        self._add(text, name, vectorize=program.lets_llvm_vectorize)

    def _add_routine(self, routine: Routine) -> str:
        """Add the code of a routine, and return the name of its function."""
        if isinstance(routine, TiledProduct):
            name = f"product.{routine.type}"
            self._add(routine.module(self._bits), name)
            return name
        assert isinstance(routine, PoolRoutine)
        if routine.piece is None:
            return _THREADS
        name = f"loop{len(self._routine_names)}"
        # The piece may call routines of its own, which must not get the same number.
        self._routine_names[routine] = name
        self.add_scalar(as_it_is(routine.piece), frozenset(), f"{name}.passes")
        # The library's pool knows its own number of threads.
        glue = glue_text(routine.piece, f"@{name}.passes", f"@{_SHARE}", threads=0)
        types = ", ".join("ptr, i64, i64" if param.rank else "ptr" for param in routine.piece.params)
        glue += f"declare i64 @{name}.passes(i64, i64, i64, {types})\n"
        glue += f"declare i64 @{_SHARE}(ptr, ptr, i64, i64)\n"
        self._add(glue, name, entry="divide")
        return name

    def _add(self, text: str, name: str, *, entry: str = "run", vectorize: bool = False) -> None:
        """Optimize a module, and link it in with its function `entry` under the new name."""
        for shared in library.shared_names(text):
            if shared not in self._shared_names:
                self._shared_names.add(shared)
                self._add(library.shared_module(shared), shared, entry=shared)
        module = self._parsed(text)
        for function in module.functions:
            if function.name == entry:
                function.name = name
                function.add_function_attribute("noinline")
            elif not function.is_declaration:
                function.linkage = "internal"
        module.verify()
        run_optimizer(module, self._machine, vectorize=vectorize)
        self._linked.link_in(module)

    def _parsed(self, text: str) -> Any:
        module = self._llvm.parse_assembly(text, self._context)
        module.triple = self._machine.triple
        module.data_layout = str(self._machine.target_data)
        return module

    def finish(self) -> str:
        self._linked.verify()
        text = str(self._linked)
        # A module must go before its context.
        self._linked.close()
        return text


def _definition_of(name: str) -> re.Pattern[str]:
    return re.compile(rf"^@{re.escape(name)} = .*$", re.MULTILINE)


def _has_global(text: str, name: str) -> bool:
    return bool(_definition_of(name).search(text))


def _with_constant(text: str, name: str, value: str) -> str:
    """Return the module with a typed constant as the value of a global, if it has that global."""
    return _definition_of(name).sub(f"@{name} = internal constant {value}", text)


def _pointing_to(text: str, name: str, callee: str, parameters: str) -> str:
    """Return the module with a global pointing to a function of another module, which this declares."""
    text = _with_constant(text, name, f"ptr @{callee}")
    if f"declare i64 @{callee}(" in text:
        return text
    return f"{text}\ndeclare i64 @{callee}({parameters})\n"


def _parameters_of_run(text: str) -> str:
    run = re.search(r"^define i64 @run\((.*)\)", text, re.MULTILINE)
    assert run
    return run[1]
