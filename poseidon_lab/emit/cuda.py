"""CUDA source: a device function for one point, and a kernel that calls it for each point of a batch."""

from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.c import C_TYPES, Parameter, parameter_list
from poseidon_lab.emit.c_file import ReadableC
from poseidon_lab.emit.cuda_device import CheckedPrinter, DevicePrinter
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.emit.infix import indented
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background, for_reader
from poseidon_lab.emit.wrapping import wrapped
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import BOOL, Type

# The JIT's device function always has this name, and its kernel the name `ENTRY`.
_JIT_FUNCTION = "lab_kernel"
ENTRY = f"{_JIT_FUNCTION}_points"
# This is the most that a thread loads or stores in one instruction.
PACK_BYTES = 16
# An argument of this name receives the number of the thread within its point's grid, with x running fastest.
THREAD = "(thread)"
# A longer kernel waits for arithmetic, not for memory, so it gains nothing from wider accesses.
_MAX_PACKED_INSTRUCTIONS = 150
_NOTE = "For the measured bits, compile with --fmad=false and without --use_fast_math."
_KERNEL_NOTE = (
    "Each thread runs one point. An argument's stride counts the elements from one point to the next, "
    "and is 0 if all points share it."
)
# NVRTC has no <math.h>.
_PRELUDE = """#ifndef INFINITY
#define INFINITY __int_as_float(0x7f800000)
#endif
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#endif
"""
_POINT_COUNT = Parameter("long long", "lab_points")
_STEPS_AND_STATUS = (Parameter("long long", "lab_steps"), Parameter("unsigned long long *", "lab_status"))
_GLOBAL_THREAD = "(long long)blockIdx.x * blockDim.x + threadIdx.x"
# These lines find a thread's point, and its number within that point's grid.
_PLACE_IN_GRID = (
    "long long lab_i = blockIdx.x / (unsigned)lab_blocks;",
    "long long lab_block = (blockIdx.z * gridDim.y + blockIdx.y) * lab_blocks + blockIdx.x % (unsigned)lab_blocks;",
    "long long lab_lane = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;",
    "long long lab_thread = lab_block * (blockDim.x * blockDim.y * blockDim.z) + lab_lane;",
)


def cuda_source(function: Function, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print a CUDA file for a reader: one point's function without its checks, and a kernel that calls it."""
    printer = _ReadableDevice(for_reader(with_native_halves(function), background), background.commentary)
    definitions = printer.definitions()
    prelude = _PRELUDE if "INFINITY" in definitions or "NAN" in definitions else ""
    kernel = _KernelPrinter(printer, by_value=frozenset()).thread_per_point([_POINT_COUNT])
    # The parameters are wrapped anew.
    kernel = kernel.replace("(\n    ", "(")
    kernel_lines = [
        *commented("//", _KERNEL_NOTE, wraps=True),
        *wrapped(kernel.split("\n"), needs_brackets=False),
    ]
    return "\n".join([*commented("//", header), f"// {_NOTE}", prelude, definitions, *kernel_lines])


class _ReadableDevice(ReadableC, DevicePrinter):
    RESTRICT = DevicePrinter.RESTRICT
    HAS_STANDARD_HEADERS = False


def launch_source(function: Function, by_value: frozenset[str] = frozenset(), pack: int = 1) -> str:
    """Print what the JIT compiles, for a function that has been through `with_native_halves`.

    The scalars in `by_value` are passed as numbers, and a thread takes `pack` neighbouring points. The kernel
    reports a stop in `*lab_status`, which must start as the largest value.
    """
    printer = _jit_printer(function)
    definition = printer.definition()
    kernels = _KernelPrinter(printer, by_value)
    leading = [_POINT_COUNT, *_STEPS_AND_STATUS]
    kernel = kernels.thread_per_pack(leading, pack) if pack > 1 else kernels.thread_per_point(leading)
    return _PRELUDE + definition + kernel


def grid_source(phase: Function, by_value: frozenset[str], block_threads: int) -> str:
    """Print what the JIT compiles for a function that takes `THREAD`, and runs on a grid of threads for each point.

    `by_value` is as for `launch_source`, and `block_threads` is the number of threads in a block.
    """
    printer = _jit_printer(phase)
    definition = printer.definition()
    return _PRELUDE + definition + _KernelPrinter(printer, by_value).grid_per_point(block_threads)


def pack_size(function: Function) -> int:
    """Return how many neighbouring points one thread should take, so that it can load and store them at once.

    That is as many as fill `PACK_BYTES` in the narrowest type. It is 1 for a kernel that is long, has loops, takes
    arrays, or has a truth value as an argument or a result.
    """
    types = [*(param.type for param in function.params), *function.results]
    is_light = len(list(function.instructions())) <= _MAX_PACKED_INSTRUCTIONS and not cfg.loops(function)
    takes_arrays = any(param.rank for param in function.params)
    if not is_light or takes_arrays or not types or BOOL in types:
        return 1
    return PACK_BYTES // min(type_.dtype.itemsize for type_ in types)


def _jit_printer(function: Function) -> CheckedPrinter:
    """Return a printer whose text does not depend on the kernel's name, so that equal kernels compile once."""
    printer = CheckedPrinter(replace(function, name="kernel"))
    printer.name = _JIT_FUNCTION
    return printer


class _KernelPrinter:
    """Prints a kernel that calls a device function. In it, `lab_i` is the index of the thread's point.

    An argument that is not in `by_value` is passed as a pointer, its stride between points (0 if they share it),
    and its extents. Each result is a pointer to one value for each point.
    """

    def __init__(self, device: DevicePrinter, by_value: frozenset[str]) -> None:
        self._device = device
        self._by_value = by_value
        self._params = device.function.params
        self._names = device.variables.names
        self._result_types = dict(zip(device.result_names, device.function.results))

    def thread_per_point(self, leading: Sequence[Parameter]) -> str:
        """Print a kernel in which each thread runs one point. The `leading` parameters come before the arguments."""
        body = [
            f"long long lab_i = {_GLOBAL_THREAD};",
            "if (lab_i >= lab_points) return;",
            *self._run_point(),
        ]
        return self._kernel(leading, body)

    def thread_per_pack(self, leading: Sequence[Parameter], pack: int) -> str:
        """Print a kernel in which each thread runs `pack` points, and moves each array's share of them at once."""
        types = dict.fromkeys([*(param.type for param in self._params), *self._result_types.values()])
        structs = [
            f"struct __align__({PACK_BYTES}) {_pack_type(type_)} {{ {C_TYPES[type_]} at[{pack}]; }};"
            for type_ in types
        ]
        body = [
            f"long long lab_i = ({_GLOBAL_THREAD}) * {pack};",
            # The thread at the end of the batch runs its points one by one.
            f"if (lab_i + {pack} > lab_points) {{",
            f"    for (; lab_i < lab_points; lab_i++) {{ {' '.join(self._run_point())} }}",
            "    return;",
            "}",
            *self._run_pack(pack),
        ]
        return "\n".join([*structs, self._kernel(leading, body)])

    def grid_per_point(self, block_threads: int) -> str:
        """Print a kernel in which each point has a grid of threads, which is `lab_blocks` blocks wide along x."""
        leading = [Parameter("long long", "lab_blocks"), *_STEPS_AND_STATUS]
        body = [*_PLACE_IN_GRID, *self._device.call_lines("lab_i", self._arguments(), results=[])]
        # The bound keeps the compiler from using more registers than a block of this size may have.
        return self._kernel(leading, body, attributes=f"__launch_bounds__({block_threads}) ")

    def _kernel(self, leading: Sequence[Parameter], body: Sequence[str], attributes: str = "") -> str:
        """Print the `__global__` function with this body. The `leading` parameters come before the arguments."""
        parameters = parameter_list([*leading, *self._parameters()])
        signature = f'extern "C" __global__ void {attributes}{self._device.name}_points(\n    {parameters})'
        return "\n".join([f"{signature} {{", *indented(body), "}", ""])

    def _parameters(self) -> list[Parameter]:
        """List the kernel's parameters for the function's arguments and results."""
        parameters = []
        for param in self._params:
            name = self._names[param.value]
            if param.name == THREAD:
                continue
            if param.name in self._by_value:
                parameters.append(Parameter(C_TYPES[param.type], name))
                continue
            const = "" if param.written else "const "
            parameters.append(Parameter(f"{const}{C_TYPES[param.type]} *__restrict__", name))
            parameters.append(Parameter("long long", f"lab_{name}_stride"))
            parameters += [Parameter("long long", self._names[extent]) for extent in param.shape]
        for name, type_ in self._result_types.items():
            parameters.append(Parameter(f"{C_TYPES[type_]} *__restrict__", name))
        return parameters

    def _arguments(self) -> list[str]:
        """List what the kernel passes to the device function for the point `lab_i`."""
        arguments = []
        for param in self._params:
            name = self._names[param.value]
            first_element = f"{name}[lab_i * lab_{name}_stride]"
            if param.name == THREAD:
                arguments.append("lab_thread")
            elif param.name in self._by_value:
                arguments.append(name)
            elif param.rank:
                arguments += [f"&{first_element}", *(self._names[extent] for extent in param.shape)]
            else:
                arguments.append(first_element)
        return arguments

    def _run_point(self) -> list[str]:
        """Return the lines that run the point `lab_i`, and store its results."""
        results = [f"{name}[lab_i]" for name in self._result_types]
        return self._device.call_lines("lab_i", self._arguments(), results)

    def _run_pack(self, pack: int) -> list[str]:
        """Return the lines that load a pack of each argument, run its points, and store a pack of each result."""
        loads = []
        arguments = []
        for param in self._params:
            name = self._names[param.value]
            if param.name in self._by_value:
                arguments.append(name)
            else:
                struct = _pack_type(param.type)
                loads.append(f"{struct} lab_{name}_pack = *(const {struct} *)&{name}[lab_i];")
                arguments.append(f"lab_{name}_pack.at[lab_j]")
        structs = {name: _pack_type(type_) for name, type_ in self._result_types.items()}
        results = [f"lab_{name}_pack.at[lab_j]" for name in structs]
        call = " ".join(self._device.call_lines("(lab_i + lab_j)", arguments, results))
        return [
            *loads,
            *(f"{struct} lab_{name}_pack;" for name, struct in structs.items()),
            "#pragma unroll",
            f"for (int lab_j = 0; lab_j < {pack}; lab_j++) {{ {call} }}",
            *(f"*({struct} *)&{name}[lab_i] = lab_{name}_pack;" for name, struct in structs.items()),
        ]


def _pack_type(type_: Type) -> str:
    return f"lab_pack_of_{type_}"
