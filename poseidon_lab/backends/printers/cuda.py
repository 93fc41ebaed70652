"""CUDA source: the C function on the device, and a kernel that calls it once per point."""

from dataclasses import replace

from poseidon_lab.backends.points import Stops
from poseidon_lab.backends.printers.c import C_TYPES, CPrinter
from poseidon_lab.backends.printers.infix import ATOM, Text
from poseidon_lab.backends.printers.structure import Assign, Return
from poseidon_lab.ir import passes
from poseidon_lab.ir.function import CHECKED, STRICT, Function, Instr

ENTRY = "lab_kernel_points"
# NVRTC has no <math.h>.
_PRELUDE = """#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
"""
_ROUNDED = ("add", "sub", "mul", "div", "sqrt")
_WRAPS = {
    "iadd": ("+", "((a ^ r) & (b ^ r)) < 0"),
    "isub": ("-", "((a ^ b) & (a ^ r)) < 0"),
    "imul": ("*", "__mul64hi(a, b) != r >> 63"),
}


class _DevicePrinter(CPrinter):
    QUALIFIER = "__device__ "

    def special(self, instr: Instr) -> Text | None:
        if STRICT in instr.flags and instr.op in _ROUNDED:
            # No compiler option fuses or approximates these intrinsics.
            return f"__{C_TYPES[instr.value.type][0]}{instr.op}_rn({self.listed(instr.args)})", ATOM
        return super().special(instr)

    def launcher(
        self, extra_params: list[str], before: list[str], extra_args: list[str], after: list[str]
    ) -> str:
        """Each argument is a pointer, its stride between points (0 if they share it), and its extents."""
        names, params, args = self.variables.names, ["long long lab_points", *extra_params], []
        for param in self.function.params:
            name, extents = names[param.value], [names[extent] for extent in param.shape]
            params.append(f"{'const ' * (not param.written)}{C_TYPES[param.type]} *{name}")
            params += [f"long long {word}" for word in (f"lab_{name}_stride", *extents)]
            args += [f"{'&' * bool(param.rank)}{name}[lab_i * lab_{name}_stride]", *extents]
        params += [f"{C_TYPES[t]} *{name}" for t, name in zip(self.function.results, self.result_names)]
        args += [] if self.returns_value else [f"&{name}[lab_i]" for name in self.result_names]
        target = f"{self.result_names[0]}[lab_i] = " if self.returns_value else ""
        body = [
            "long long lab_i = (long long)blockIdx.x * blockDim.x + threadIdx.x;",
            "if (lab_i >= lab_points) return;",
            *before,
            f"{target}{self.name}({', '.join(args + extra_args)});",
            *after,
        ]
        head = f'extern "C" __global__ void {self.name}_points(\n    {", ".join(params)}) {{'
        return "\n".join([head, *(f"    {line}" for line in body), "}", ""])


class _CheckedPrinter(_DevicePrinter):
    """Keeps the checks. The first that fails leaves its code in `*lab_stop`."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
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


def cuda_source(function: Function, header: str) -> str:
    printer = _DevicePrinter(passes.without_checks(function))
    note = "// For the measured bits, compile with --fmad=false and without --use_fast_math."
    definition = printer.definition()
    prelude = _PRELUDE * ("INFINITY" in definition or "NAN" in definition)
    return f"// {header}\n{note}\n{prelude}\n{definition}\n{printer.launcher([], [], [], [])}"


def launch_source(function: Function) -> str:
    """What the JIT compiles. It reports a stop in `*lab_status`, which starts as the largest value."""
    printer = _CheckedPrinter(replace(function, name="kernel"))
    report = (
        f"if (lab_stop) atomicMin(lab_status, (unsigned long long)lab_i << {Stops.CODE_BITS} | lab_stop);"
    )
    params = ["long long lab_steps", "unsigned long long *lab_status"]
    definition = printer.definition()
    return (
        _PRELUDE
        + definition
        + printer.launcher(params, ["int lab_stop = 0;"], ["lab_steps", "&lab_stop"], [report])
    )
