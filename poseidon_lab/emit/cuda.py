"""CUDA source: the C function on the device, and a kernel that calls it once per point."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.emit import halves
from poseidon_lab.emit.c import C_TYPES, CPrinter
from poseidon_lab.emit.infix import ATOM, Text
from poseidon_lab.emit.structure import Assign, Return
from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.emulation import HALF_OPERATIONS
from poseidon_lab.ir.function import CHECKED, STRICT, Const, Function, Instr
from poseidon_lab.ir.instructions import Alloca, Table, Touch
from poseidon_lab.ir.primitives import PRIMITIVES
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import BOOL, F32, F64, HALVES, Type

ENTRY = "lab_kernel_points"
PACK_BYTES = 16
# The argument of a phase that takes the number of the thread within its point's grid, x fastest.
THREAD = "(thread)"
# A longer kernel waits for arithmetic, not for memory.
_MAX_PACKED_INSTRUCTIONS = 150
# CUDA's limit on the local memory of one thread.
_MAX_LOCAL_BYTES = 2**19
# NVRTC has no <math.h>.
_PRELUDE = """#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
"""
_STEPS_AND_STATUS = ["long long lab_steps", "unsigned long long *lab_status"]
_ROUNDED = ("add", "sub", "mul", "div", "sqrt")
_WRAPS = {
    "iadd": ("+", "((a ^ r) & (b ^ r)) < 0"),
    "isub": ("-", "((a ^ b) & (a ^ r)) < 0"),
    "imul": ("*", "__mul64hi(a, b) != r >> 63"),
}
# A cell holds the first thread that touched an element, above two bits: 1 for "written", 2 for "shared".
_TOUCH = """\
static __device__ void lab_touch(long long *cell, long long thread, int written, long long *raced) {
    unsigned long long own = (unsigned long long)(thread + 1) << 2, marks = written;
    unsigned long long first = atomicCAS((unsigned long long *)cell, 0ULL, own) & ~3ULL;
    if (first && first != own) marks |= 2;
    if (((atomicOr((unsigned long long *)cell, marks) | marks) & 3) == 3) *raced = 1;
}"""
_PLACE_IN_GRID = [
    "long long lab_i = blockIdx.x / (unsigned)lab_blocks;",
    "long long lab_block = (blockIdx.z * gridDim.y + blockIdx.y) * lab_blocks + blockIdx.x % (unsigned)lab_blocks;",
    "long long lab_lane = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;",
    "long long lab_thread = lab_block * (blockDim.x * blockDim.y * blockDim.z) + lab_lane;",
]


class _DevicePrinter(CPrinter):
    QUALIFIER = "__device__ "

    def constant(self, constant: Const, beside_variable: bool) -> Text:
        if constant.type in HALVES:
            return halves.bits(constant), ATOM
        return super().constant(constant, beside_variable)

    def special(self, instr: Instr) -> Text | None:
        op, type_ = instr.op, instr.value.type
        if (op == "cast" or op in HALF_OPERATIONS) and {type_, instr.args[0].type} & set(HALVES):
            *_, name = needed = halves.helpers(op, type_, instr.args[0].type)
            self.helpers |= dict.fromkeys(needed.values())
            return f"{name}({self.listed(instr.args)})", ATOM
        if op in PRIMITIVES and (ptx := PRIMITIVES[op].ptx):
            body = f'float r; asm("{ptx}.approx.f32 %0, %1;" : "=f"(r) : "f"(a)); return r;'
            self.helpers[f"static __device__ float lab_{op}(float a) {{ {body} }}"] = None
            return f"lab_{op}({self.listed(instr.args)})", ATOM
        if STRICT in instr.flags and instr.op in _ROUNDED:
            # No compiler option fuses or approximates these intrinsics.
            return f"__{C_TYPES[instr.value.type][0]}{instr.op}_rn({self.listed(instr.args)})", ATOM
        return super().special(instr)

    def simple(self, statement: Assign | Return | Instr, depth: int) -> list[str]:
        if isinstance(statement, Table):
            type_, contents = statement.element_type, statement.values
            if type_ in (F32, F64) and not all(map(math.isfinite, contents)):
                self.arrays += _table_of_bits(self.variables.names[statement.value], type_, contents)
                return []
        return super().simple(statement, depth)

    def call(self, args: list[str], results: list[str], last: Sequence[str] = ()) -> str:
        if self.returns_value:
            return f"{results[0]} = {self.name}({', '.join([*args, *last])});"
        return f"{self.name}({', '.join([*args, *(f'&{r}' for r in results), *last])});"

    def run(self, point: str, args: list[str], results: list[str]) -> list[str]:
        return [self.call(args, results)]

    def interface(self, by_value: frozenset[str]) -> tuple[list[str], list[str]]:
        """The kernel's parameters, and what it passes to the function for the point `lab_i`.

        An argument in memory is a pointer, its stride between points (0 if they share it), and its extents.
        """
        names = self.variables.names
        params, args = [], []
        for param in self.function.params:
            name = names[param.value]
            if param.name == THREAD:
                args.append("lab_thread")
            elif param.name in by_value:
                params.append(f"{C_TYPES[param.type]} {name}")
                args.append(name)
            else:
                extents = [names[extent] for extent in param.shape]
                qualifier = "" if param.written else "const "
                params.append(f"{qualifier}{C_TYPES[param.type]} *__restrict__ {name}")
                params += [f"long long {word}" for word in (f"lab_{name}_stride", *extents)]
                element = f"{name}[lab_i * lab_{name}_stride]"
                args += [f"&{element}" if param.rank else element, *extents]
        for name, type_ in zip(self.result_names, self.function.results):
            params.append(f"{C_TYPES[type_]} *__restrict__ {name}")
        return params, args

    def kernel(self, params: list[str], body: list[str], bounds: str = "") -> str:
        head = f'extern "C" __global__ void {bounds}{self.name}_points(\n    {", ".join(params)}) {{'
        return "\n".join([head, *(f"    {line}" for line in body), "}", ""])

    def launcher(self, first: list[str], by_value: frozenset[str] = frozenset(), pack: int = 1) -> str:
        """With `pack`, a thread takes that many neighbouring points, and moves each array's share at once."""
        params, args = self.interface(by_value)
        results = dict(zip(self.result_names, self.function.results))
        single = self.run("lab_i", args, [f"{name}[lab_i]" for name in results])
        thread = "(long long)blockIdx.x * blockDim.x + threadIdx.x"
        body, types = [f"long long lab_i = {thread};", "if (lab_i >= lab_points) return;", *single], []
        if pack > 1:
            types = [
                f"struct __align__({PACK_BYTES}) {_pack(t)} {{ {C_TYPES[t]} at[{pack}]; }};"
                for t in dict.fromkeys([*(p.type for p in self.function.params), *results.values()])
            ]
            packed, loads = [], []
            for param in self.function.params:
                name, struct = self.variables.names[param.value], _pack(param.type)
                if param.name in by_value:
                    packed.append(name)
                else:
                    packed.append(f"lab_{name}_pack.at[lab_j]")
                    loads.append(f"{struct} lab_{name}_pack = *(const {struct} *)&{name}[lab_i];")
            each = self.run("(lab_i + lab_j)", packed, [f"lab_{name}_pack.at[lab_j]" for name in results])
            body = [
                f"long long lab_i = ({thread}) * {pack};",
                f"if (lab_i + {pack} > lab_points) {{",
                f"    for (; lab_i < lab_points; lab_i++) {{ {' '.join(single)} }}",
                "    return;",
                "}",
                *loads,
                *(f"{_pack(type_)} lab_{name}_pack;" for name, type_ in results.items()),
                "#pragma unroll",
                f"for (int lab_j = 0; lab_j < {pack}; lab_j++) {{ {' '.join(each)} }}",
                *(f"*({_pack(type_)} *)&{name}[lab_i] = lab_{name}_pack;" for name, type_ in results.items()),
            ]
        return "\n".join([*types, self.kernel(["long long lab_points", *first, *params], body)])


def _table_of_bits(name: str, type_: Type, contents: Sequence[float]) -> list[str]:
    """NVRTC has no constant expression for a given infinity or NaN, and a table's initialiser must be one."""
    word = "unsigned long long" if type_ is F64 else "unsigned"
    bits = np.array(contents, type_.dtype).view(f"u{type_.dtype.itemsize}")
    members = f"{word} bits[{len(bits)}]; {C_TYPES[type_]} values[{len(bits)}];"
    return [
        f"static const union {{ {members} }} lab_{name}_table = {{{{{', '.join(map(hex, bits))}}}}};",
        f"const {C_TYPES[type_]} *{name} = lab_{name}_table.values;",
    ]


def _pack(type_: Type) -> str:
    return f"lab_pack_of_{type_}"


def pack_size(function: Function) -> int:
    """How many points make 16 bytes of the narrowest array; 1 for a kernel that would not gain."""
    types = [*(param.type for param in function.params), *function.results]
    light = sum(1 for _ in function.instructions()) <= _MAX_PACKED_INSTRUCTIONS and not cfg.loops(function)
    if not light or not types or BOOL in types or any(param.rank for param in function.params):
        return 1
    return PACK_BYTES // min(type_.dtype.itemsize for type_ in types)


class _CheckedPrinter(_DevicePrinter):
    """Keeps the checks. The first that fails leaves its code in `*lab_stop`."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        arrays = [instr for instr in function.instructions() if isinstance(instr, Alloca)]
        if sum(array.element_type.dtype.itemsize * array.count for array in arrays) > _MAX_LOCAL_BYTES:
            raise LabError(
                f"A GPU thread has {_MAX_LOCAL_BYTES:,} bytes for local arrays, and this kernel needs more. "
                "Pass them as arguments."
            )
        self.name, self.stops = ENTRY.removesuffix("_points"), Stops(function)

    def special(self, instr: Instr) -> Text | None:
        if CHECKED not in instr.flags:
            return super().special(instr)
        symbol, wrapped = _WRAPS[instr.op]
        helper = (
            f"static __device__ long long lab_{instr.op}(long long a, long long b, int code, int *stop) {{\n"
            f"    long long r = (long long)((unsigned long long)a {symbol} (unsigned long long)b);\n"
            f"    if (!*stop && {wrapped}) *stop = code;\n    return r;\n}}"
        )
        self.helpers[helper] = None
        return f"lab_{instr.op}({self.listed(instr.args)}, {self.stops.code(instr)}, lab_stop)", ATOM

    def simple(self, statement: Assign | Return | Instr, depth: int) -> list[str]:
        if isinstance(statement, Touch):
            self.helpers[_TOUCH] = None
            thread, raced = (self.operand(arg)[0] for arg in statement.args[2:])
            written = int(statement.writes)
            return [f"lab_touch(&{self.element(statement)}, {thread}, {written}, {raced});"]
        if not isinstance(statement, Instr) or statement.op not in ("check", "tick"):
            return super().simple(statement, depth)
        if statement.op == "check":
            failed = self.condition(statement.args[0], holds=False)
        else:
            failed = f"(lab_steps -= {self.listed(statement.args)}) < 0"
        leave = "return 0;" if self.returns_value else "return;"
        return [f"if ({failed}) {{ if (!*lab_stop) *lab_stop = {self.stops.code(statement)}; {leave} }}"]

    def parameters(self) -> list[str]:
        return [*super().parameters(), "long long lab_steps", "int *lab_stop"]

    def run(self, point: str, args: list[str], results: list[str]) -> list[str]:
        code = f"(unsigned long long){point} << {Stops.CODE_BITS} | lab_stop"
        call = self.call(args, results, ["lab_steps", "&lab_stop"])
        return ["int lab_stop = 0;", call, f"if (lab_stop) atomicMin(lab_status, {code});"]


def cuda_source(function: Function, header: str) -> str:
    printer = _DevicePrinter(halves.with_native_halves(passes.without_checks(function)))
    note = "// For the measured bits, compile with --fmad=false and without --use_fast_math."
    definition = printer.definition()
    prelude = _PRELUDE * ("INFINITY" in definition or "NAN" in definition)
    return f"// {header}\n{note}\n{prelude}\n{definition}\n{printer.launcher([])}"


def launch_source(function: Function, by_value: frozenset[str] = frozenset(), pack: int = 1) -> str:
    """What the JIT compiles, once `with_native_halves` has been applied.

    It reports a stop in `*lab_status`, which starts as the largest value.
    """
    printer = _CheckedPrinter(replace(function, name="kernel"))
    return _PRELUDE + printer.definition() + printer.launcher(_STEPS_AND_STATUS, by_value, pack)


def grid_source(phase: Function, by_value: frozenset[str], block_threads: int) -> str:
    """As `launch_source`, for a function that takes `THREAD`. Each point has `lab_blocks` blocks along x."""
    printer = _CheckedPrinter(replace(phase, name="kernel"))
    definition = printer.definition()
    params, args = printer.interface(by_value)
    body = [*_PLACE_IN_GRID, *printer.run("lab_i", args, [])]
    # The bound keeps the compiler from using more registers than a block of this size may have.
    bounds = f"__launch_bounds__({block_threads}) "
    kernel = printer.kernel(["long long lab_blocks", *_STEPS_AND_STATUS, *params], body, bounds)
    return _PRELUDE + definition + kernel
