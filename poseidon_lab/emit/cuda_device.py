"""Prints one point's function as a CUDA device function. `cuda` puts kernels round it."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from poseidon_lab.emit import halves
from poseidon_lab.emit.c import C_TYPES, C_WORDS, CPrinter, Parameter, wrapping_expression
from poseidon_lab.emit.infix import Expression
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    CHECKED,
    STRICT,
    Alloca,
    Cast,
    Check,
    IntegerOperation,
    Operation,
    Primitive,
    Table,
    Tick,
    Touch,
)
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import F64, HALVES
from poseidon_lab.ir.values import Const, Operand

# This is CUDA's limit on the local memory of one thread.
_MAX_LOCAL_BYTES = 2**19
# CUDA has an intrinsic for each of these, such as __dadd_rn, which no compiler option fuses or approximates.
_WITH_ROUNDING_INTRINSIC = ("add", "sub", "mul", "div", "sqrt")
# Each of these holds if the operation on `a` and `b` has overflowed, where `r` is its wrapped result.
_OVERFLOW_TESTS = {
    "iadd": "((a ^ r) & (b ^ r)) < 0",
    "isub": "((a ^ b) & (a ^ r)) < 0",
    "imul": "__mul64hi(a, b) != r >> 63",
}
# A cell holds the first thread that touched an element, above two bits: 1 for "written", 2 for "shared".
_TOUCH = """\
static __device__ void lab_touch(long long *cell, long long thread, int written, long long *raced) {
    unsigned long long own = (unsigned long long)(thread + 1) << 2, marks = written;
    unsigned long long first = atomicCAS((unsigned long long *)cell, 0ULL, own) & ~3ULL;
    if (first && first != own) marks |= 2;
    if (((atomicOr((unsigned long long *)cell, marks) | marks) & 3) == 3) *raced = 1;
}"""


class DevicePrinter(CPrinter):
    """Prints C for a GPU, with its 16-bit formats and its hardware estimates, and without checks."""

    QUALIFIER = "__device__ "
    # Device code has `malloc` and `free` built in.
    HEAP_HEADERS = ()

    def without_memory(self) -> str:
        return "__trap();"

    def call_lines(self, point: str, arguments: Sequence[str], results: Sequence[str]) -> list[str]:
        """Return a kernel's lines that call the function for one point, and store its results in `results`.

        `point` is the expression for the point's index, which `CheckedPrinter` needs to report a stop.
        """
        return [self._call_statement(arguments, results)]

    def _call_statement(
        self, arguments: Sequence[str], results: Sequence[str], last: Sequence[str] = ()
    ) -> str:
        """Spell the call. The `last` arguments come after the pointers to the results."""
        if self.returns_value:
            return f"{results[0]} = {self.name}({', '.join([*arguments, *last])});"
        pointers = [f"&{result}" for result in results]
        return f"{self.name}({', '.join([*arguments, *pointers, *last])});"

    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        if constant.type in HALVES:
            return Expression(halves.bits(constant))
        return super().constant(constant, type_is_implied=type_is_implied)

    def cast(self, instr: Cast) -> Expression:
        source = instr.operand.type
        result = instr.value.type
        if result in HALVES:
            return self._call_helper(halves.narrowing(source, result), instr.args)
        if source in HALVES:
            return self._call_helper(halves.widening(source), instr.args)
        return super().cast(instr)

    def operation(self, instr: Operation) -> Expression:
        type_ = instr.value.type
        if type_ in HALVES:
            return self._call_helper(halves.arithmetic(instr.op, type_), instr.args)
        if STRICT in instr.flags and instr.op in _WITH_ROUNDING_INTRINSIC:
            letter = "d" if type_ is F64 else "f"
            return self.call(f"__{letter}{instr.op}_rn", instr.args)
        return super().operation(instr)

    def _call_helper(self, helper: halves.Helper, operands: Sequence[Operand]) -> Expression:
        """Spell a call to a helper for 16-bit formats, and have the helper's definitions printed."""
        for definition in helper.definitions:
            self.add_helper(definition)
        return self.call(helper.name, operands)

    def primitive(self, instr: Primitive) -> Expression:
        """Spell a primitive. One that is a hardware estimate calls a helper that holds its PTX instruction."""
        ptx = PRIMITIVES[instr.op].ptx
        if not ptx:
            return super().primitive(instr)
        body = f'float r; asm("{ptx}.approx.f32 %0, %1;" : "=f"(r) : "f"(a)); return r;'
        self.add_helper(f"static __device__ float lab_{instr.op}(float a) {{ {body} }}")
        return self.call(f"lab_{instr.op}", instr.args)

    def table(self, instr: Table) -> list[str]:
        """Declare a table of constants.

        NVRTC has no constant expression for an infinity or a NaN, so a table that holds one is declared by its
        bits.
        """
        type_ = instr.element_type
        if type_ not in C_WORDS or all(map(math.isfinite, instr.values)):
            return super().table(instr)
        name = self.variables.names[instr.value]
        words = np.array(instr.values, type_.dtype).view(f"u{type_.dtype.itemsize}")
        members = f"{C_WORDS[type_]} bits[{len(words)}]; {C_TYPES[type_]} values[{len(words)}];"
        initializer = "{{" + ", ".join(map(hex, words)) + "}}"
        self.array_declarations += [
            f"static const union {{ {members} }} lab_{name}_table = {initializer};",
            f"const {C_TYPES[type_]} *{name} = lab_{name}_table.values;",
        ]
        return []


class CheckedPrinter(DevicePrinter):
    """Prints a device function that keeps its checks, for the JIT.

    The first check that fails leaves its code in `*lab_stop`. The kernel then lowers `*lab_status` to the point's
    status, so that the earliest point that stopped is the one that is reported.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        arrays = [instr for instr in function.instructions() if isinstance(instr, Alloca)]
        if sum(array.element_type.dtype.itemsize * (array.count or 0) for array in arrays) > _MAX_LOCAL_BYTES:
            raise LabError(
                f"A GPU thread has {_MAX_LOCAL_BYTES:,} bytes for local arrays, and this kernel needs more. "
                "Pass them as arguments."
            )
        self._stops = Stops(function)

    def parameters(self) -> list[Parameter]:
        return [*super().parameters(), Parameter("long long", "lab_steps"), Parameter("int *", "lab_stop")]

    def call_lines(self, point: str, arguments: Sequence[str], results: Sequence[str]) -> list[str]:
        call = self._call_statement(arguments, results, last=["lab_steps", "&lab_stop"])
        status = f"(unsigned long long){point} << {Stops.CODE_BITS} | lab_stop"
        return ["int lab_stop = 0;", call, f"if (lab_stop) atomicMin(lab_status, {status});"]

    def integer_operation(self, instr: IntegerOperation) -> Expression:
        """Spell an integer operation. A checked one calls a helper that records an overflow in `*lab_stop`."""
        if CHECKED not in instr.flags:
            return super().integer_operation(instr)
        name = f"lab_{instr.op}"
        self.add_helper(
            f"static __device__ long long {name}(long long a, long long b, int code, int *stop) {{\n"
            f"    long long r = {wrapping_expression(instr.op)};\n"
            f"    if (!*stop && {_OVERFLOW_TESTS[instr.op]}) *stop = code;\n"
            "    return r;\n"
            "}"
        )
        return Expression(f"{name}({self.listed(instr.args)}, {self._stops.code(instr)}, lab_stop)")

    def runtime_check(self, instr: Check | Tick | Touch) -> list[str]:
        match instr:
            case Check():
                return [self._stop_if(self.condition(instr.condition, negated=True), instr)]
            case Tick():
                return [self._stop_if(f"(lab_steps -= {self.operand(instr.steps).text}) < 0", instr)]
            case Touch():
                self.add_helper(_TOUCH)
                thread = self.operand(instr.thread).text
                raced = self.operand(instr.raced).text
                return [f"lab_touch(&{self.element(instr)}, {thread}, {int(instr.writes)}, {raced});"]
            case _:
                assert_never(instr)

    def _stop_if(self, failed: str, instr: Check | Tick) -> str:
        """Return the line that leaves the function if `failed` holds, and records `instr` if it is the first stop."""
        return f"if ({failed}) {self._stop(self._stops.code(instr))}"

    def without_memory(self) -> str:
        return self._stop(Stops.NO_MEMORY)

    def _stop(self, code: int) -> str:
        leave = " ".join([*self.frees(), "return 0;" if self.returns_value else "return;"])
        return f"{{ if (!*lab_stop) *lab_stop = {code}; {leave} }}"
