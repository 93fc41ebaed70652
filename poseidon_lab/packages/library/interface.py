"""What a library's callers see: its header, and the same for Fortran."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from poseidon_lab.emit.notes import Notes
from poseidon_lab.ir import naming
from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.types import BOOL, F32, F64, I64, Type

C_TYPES = {F64: "double", F32: "float", I64: "int64_t", BOOL: "unsigned char"}
_FORTRAN_TYPES = {
    F64: "real(c_double)",
    F32: "real(c_float)",
    I64: "integer(c_int64_t)",
    BOOL: "logical(c_bool)",
}
# With the library's folder on the include path, a header of one of these names would hide the system's.
_SYSTEM_HEADERS = """
    alloca assert complex cpuid ctype dirent dlfcn endian error fcntl features fenv glob grp immintrin inttypes libgen
    limits link locale malloc math memory omp poll pthread pwd regex sched search semaphore setjmp signal spawn stdarg
    stdatomic stdbool stddef stdint stdio stdlib string strings syslog termios tgmath threads time unistd values wait
    wchar wctype python lab
""".split()
# Fortran allows 63 characters in a name, of which the longest suffix takes 20.
_LONGEST_NAME = 40
# These stand beside the arguments in a declaration, or are macros of <complex.h>. Fortran ignores their case.
_TAKEN_NAMES = (
    "count",
    "status",
    "complex",
    "imaginary",
    "c_double",
    "c_float",
    "c_int",
    "c_int64_t",
    "c_bool",
)
_COLUMNS = 100

_HEADER = """\
{notes}
//
// Compile {prefix}.c with gcc or clang, at -O2 and without -ffast-math, and link with -lm -pthread.
#ifndef {prefix}_H
#define {prefix}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// The functions that run the kernel return 0, one of these, or another status that says which check failed.
// After a failure, results and written arrays are unspecified. Several threads may call them at once.
enum {{ {prefix}_NO_MEMORY = 1, {prefix}_WRONG_SHAPE = 2 }};
const char *{prefix}_message(int status);
{arrays}
// Runs one point.
{call};

// Runs `count` points. Each pointer is to the values of all the points, one point after another.
{batch};

// Runs `count` points that lie in memory in any way. `data` and `steps` have an entry for each pointer of
// {prefix}_batch. A step is the bytes from one point to the next, or 0 if all share a value.
// `extents` lists the arrays' extents. A result may overlap a scalar argument.
int {prefix}_strided(int64_t count, void *const *data, const int64_t *steps, const int64_t *extents);

// A large call uses this many threads, which changes no result. By default, and after a number below 1,
// that is OMP_NUM_THREADS, or else the number of cores that the process may use.
void {prefix}_set_threads(int threads);
int {prefix}_threads(void);

// The code is for "avx512", "avx2" or "plain", by default the best that the CPU has.
// Asking for another returns 0, or -1 if the CPU does not have it.
const char *{prefix}_instruction_set(void);
int {prefix}_use_instruction_set(const char *name);

#ifdef __cplusplus
}}
#endif

#endif
"""
_FORTRAN_MODULE = """\
! The Fortran interface of {prefix}.h, which describes the functions. An array's last index there is its first here.
module {prefix}_library
  use, intrinsic :: iso_c_binding
  implicit none
  interface
{functions}
    subroutine {prefix}_set_threads(threads) &
        bind(c, name="{prefix}_set_threads")
      import
      integer(c_int), value :: threads
    end subroutine
  end interface
end module
"""


def library_name(name: str) -> str:
    """Return the name that the library's files and functions begin with."""
    identifier = naming.identifier(name)[:_LONGEST_NAME]
    if identifier.lower() in _SYSTEM_HEADERS:
        return f"{identifier}_kernel"
    return identifier


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    is_pointer: bool = False
    is_written: bool = False

    def in_c(self, name: str | None = None) -> str:
        """Return its declaration, under its own name or another."""
        if not self.is_pointer:
            return f"{C_TYPES[self.type]} {name or self.name}"
        const = "" if self.is_written else "const "
        return f"{const}{C_TYPES[self.type]} *{name or self.name}"

    def in_fortran(self) -> str:
        if not self.is_pointer:
            return f"{_FORTRAN_TYPES[self.type]}, value :: {self.name}"
        intent = "inout" if self.is_written else "in"
        return f"{_FORTRAN_TYPES[self.type]}, intent({intent}) :: {self.name}(*)"


COUNT = Parameter("count", I64)


def declaration(head: str, parameters: Sequence[str]) -> str:
    """Spell a C function's declaration, with a line for each parameter if they do not fit on one."""
    line = f"{head}({', '.join(parameters) or 'void'})"
    if len(line) <= _COLUMNS:
        return line
    return f"{head}(\n    " + ",\n    ".join(parameters) + ")"


class Interface:
    """Names the parameters of a library's functions."""

    def __init__(self, function: Function, prefix: str) -> None:
        self.function = function
        self.prefix = prefix
        self._taken = {*_TAKEN_NAMES, *(f"{prefix}_{end}".lower() for end in ("call", "batch"))}
        self._names = {param.name: self._new_name(param.name) for param in function.params}
        self._extents = {
            param.name: [self._new_name(stem) for stem in _extent_stems(self._names[param.name], param.rank)]
            for param in function.params
        }
        stems = [f"result{position}" for position in range(len(function.results))]
        if len(stems) == 1:
            stems = ["result"]
        self.results = [
            Parameter(self._new_name(stem), type_, is_pointer=True, is_written=True)
            for stem, type_ in zip(stems, function.results)
        ]

    def _new_name(self, text: str) -> str:
        """Return a name that differs from all the others, even in Fortran, which ignores case."""
        stem = naming.identifier(text)[:_LONGEST_NAME]
        # <complex.h> defines this name.
        if stem == "I":
            stem = "I_"
        suffix = naming.unused(stem.lower(), self._taken).removeprefix(stem.lower())
        self._taken.add(stem.lower() + suffix)
        return stem + suffix

    def argument(self, param: Param, *, is_batch: bool) -> Parameter:
        return Parameter(self._names[param.name], param.type, is_batch or param.rank > 0, param.written)

    def extents(self, param: Param) -> list[Parameter]:
        return [Parameter(name, I64) for name in self._extents[param.name]]

    def parameters(self, *, is_batch: bool) -> list[Parameter]:
        """List the parameters of the function for a batch of points, or for one."""
        parameters = [COUNT] if is_batch else []
        for param in self.function.params:
            parameters += [self.argument(param, is_batch=is_batch), *self.extents(param)]
        return [*parameters, *self.results]

    def function_name(self, *, is_batch: bool) -> str:
        return f"{self.prefix}_batch" if is_batch else f"{self.prefix}_call"

    def header(self, notes: Notes) -> str:
        return _HEADER.format(
            notes="\n".join(f"// {line}".rstrip() for line in notes.lines(_COLUMNS)),
            prefix=self.prefix,
            arrays=self._about_arrays(),
            call=self._declaration(is_batch=False),
            batch=self._declaration(is_batch=True),
        )

    def _declaration(self, *, is_batch: bool) -> str:
        parameters = [parameter.in_c() for parameter in self.parameters(is_batch=is_batch)]
        return declaration(f"int {self.function_name(is_batch=is_batch)}", parameters)

    def _about_arrays(self) -> str:
        """Return a paragraph of comment on how arrays are passed, if the kernel has any."""
        arrays = [param for param in self.function.params if param.rank]
        if not arrays:
            return ""
        sentences = ["An array is row-major, and is followed by its extents."]
        if self.function.buffers:
            sentences.append("One that is written must overlap no other argument.")
        for param in arrays:
            if param.made:
                shape = " by ".join(map(self._extent_text, param.made))
                sentences.append(
                    f"Allocate {self._names[param.name]} for the kernel to fill, with {shape} elements."
                )
        lines = textwrap.wrap(" ".join(sentences), _COLUMNS)
        return "\n" + "".join(f"// {line}\n" for line in lines)

    def _extent_text(self, extent: Extent) -> str:
        if isinstance(extent, int):
            return str(extent)
        if len(extent) == 2:
            argument, axis = extent
            return self._names[argument] if axis is None else self._extents[argument][axis]
        op, left, right = extent
        operands = self._extent_text(left), self._extent_text(right)
        if op in ("min", "max"):
            return f"{op}({', '.join(operands)})"
        if op == "//":
            return f"floor({' / '.join(operands)})"
        if op == "+" and isinstance(left, int):
            return f"({operands[1]} {'-' if left < 0 else '+'} {abs(left)})"
        return "(" + f" {op} ".join(operands) + ")"

    def fortran_module(self) -> str:
        functions = [self._fortran_function(is_batch=is_batch) for is_batch in (False, True)]
        return _FORTRAN_MODULE.format(prefix=self.prefix, functions="\n".join(functions))

    def _fortran_function(self, *, is_batch: bool) -> str:
        name = self.function_name(is_batch=is_batch)
        parameters = self.parameters(is_batch=is_batch)
        opening = f"function {name}({', '.join(parameter.name for parameter in parameters)}) result(status)"
        lines = [
            *(f"    {line} &" for line in textwrap.wrap(opening, _COLUMNS, subsequent_indent="    ")),
            f'        bind(c, name="{name}")',
            "      import",
            *(f"      {parameter.in_fortran()}" for parameter in parameters),
            "      integer(c_int) :: status",
            "    end function",
        ]
        return "\n".join(lines)


def _extent_stems(array: str, rank: int) -> list[str]:
    if rank == 1:
        return [f"{array}_length"]
    if rank == 2:
        return [f"{array}_rows", f"{array}_columns"]
    return [f"{array}_extent{axis}" for axis in range(rank)]
