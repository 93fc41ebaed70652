"""A C file for a reader. It is standard C99, and also C++."""

import re
from collections.abc import Sequence
from typing import Self

from poseidon_lab.emit.c import C_TYPES, C_WORDS, CPrinter
from poseidon_lab.emit.file_scope import FileScope
from poseidon_lab.emit.infix import Expression, indented
from poseidon_lab.emit.liveness import all_reads
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.reader import ReaderPrinter
from poseidon_lab.emit.statements import Statement
from poseidon_lab.emit.structure import has_skips, structure
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.emit.tidying.helpers import Outlined
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background, for_reader
from poseidon_lab.emit.wrapping import wrapped
from poseidon_lab.ir import naming
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function, has_heap_arrays
from poseidon_lab.ir.instructions import Primitive
from poseidon_lab.ir.primitives import EXPONENT_OPS, exponent_shift, spelled_out
from poseidon_lab.ir.values import Const

_NOTE = "For the measured bits, compile with -ffp-contract=off -fno-builtin-pow and without -ffast-math."
_RESTRICT_IN_CPP = """\
#if defined(__cplusplus) && !defined(restrict)
#define restrict __restrict
#endif"""
_MACROS_OF_FLOAT_H = {
    "LARGEST": "DBL_MAX",
    "LARGEST_F": "FLT_MAX",
    "SMALLEST_NORMAL": "DBL_MIN",
    "SMALLEST_NORMAL_F": "FLT_MIN",
}
_EXPONENT_HELPERS = {
    "pow2": """\
// Return 2**n for a whole number n. The sum has n in its lowest bits, which become the exponent.
static {real} pow2{suffix}({real} n) {{
    {real} result = n + {shift};
    {word} bits;
    memcpy(&bits, &result, sizeof bits);
    bits <<= {fraction_bits};
    memcpy(&result, &bits, sizeof bits);
    return result;
}}""",
    "logb": """\
// Return the exponent of a positive normal number.
static {real} exponent_of{suffix}({real} x) {{
    {word} bits;
    memcpy(&bits, &x, sizeof bits);
    return ({real})(int)(bits >> {fraction_bits}) - {bias};
}}""",
}
_PURPOSES = {
    "floor_div": "Divide as Python does, rounding towards minus infinity.",
    "floor_mod": "Return the remainder as Python does, with the sign of b.",
    "lab_wrapping_": "Compute modulo 2**64, which C allows only for unsigned integers.",
    "lab_reallocate": "Free the old buffer, and return one for count elements, or null if there is no room.",
}
# This matches a helper function that is written on one line, with its head and its statements.
_ONE_LINE_HELPER = re.compile(r"(static [^{\n]*\) \{) ([^\n]*;) \}")


def c_source(function: Function, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print a C file with one point's function."""
    function = spelled_out(emulated(function), EXPONENT_OPS)
    printer = ReadableC(for_reader(function, background), background.commentary)
    printer.scope.imports["#include <math.h>"] = None
    definitions = printer.definitions()
    parts = ["\n".join([*commented("//", header), f"// {_NOTE}", *sorted(printer.scope.imports)])]
    if function.buffers:
        parts.append(_RESTRICT_IN_CPP)
    return "\n\n".join([*parts, definitions])


class ReadableC(ReaderPrinter, CPrinter):
    """Prints a C function for a reader. Its named constants are its first declarations."""

    IS_FINITE = "isfinite"
    RESTRICT = "restrict"
    HAS_STANDARD_HEADERS = True

    def __init__(self, outlined: Outlined, commentary: Commentary, scope: FileScope | None = None) -> None:
        super().__init__(outlined, commentary, scope)
        self._constants: dict[str, None] = {}

    def identifier(self, text: str) -> str:
        # In Python, this is the name of a counter that nothing reads.
        return "i" if text == "_" else naming.c_identifier(text)

    def branches_and_loops(self) -> list[Statement]:
        """A function with arrays to free returns only at its end, unless that takes a flag."""
        if has_heap_arrays(self.function):
            statements = structure(self.variables, early_returns=False)
            if not has_skips(statements):
                return statements
        return super().branches_and_loops()

    def definitions(self) -> str:
        """Print the helpers, and then the function below the user's description of it."""
        own = "\n".join([*commented("//", self.commentary.docstring), self.own_definition()])
        lines = "\n\n".join([*self.scope.helpers, own]).split("\n")
        return "\n".join(wrapped(lines, needs_brackets=False))

    def declarations(self) -> list[str]:
        read = all_reads(self.statements, self.variables)
        names = (self.variables.names[value] for value in self.function.argument_values)
        # The calling convention has each argument and each extent, whether or not it is needed.
        unused = [f"(void){name};" for name in names if name not in read]
        return [*unused, *self._constants, *super().declarations()]

    def add_helper(self, definition: str) -> None:
        if definition.startswith("#include"):
            self.scope.imports[definition] = None
            return
        if match := _ONE_LINE_HELPER.fullmatch(definition):
            definition = "\n".join([match[1], *indented(_statements(match[2])), "}"])
        head = definition.partition("(")[0]
        purposes = [
            f"// {purpose}"
            for name, purpose in _PURPOSES.items()
            if name in head and head.startswith("static")
        ]
        self.scope.helpers["\n".join([*purposes, definition])] = None

    def define_helper(self, printer: Self, purpose: str) -> None:
        definition = f"static {printer.own_definition()}".rstrip()
        self.add_helper("\n".join([*commented("//", purpose, wraps=True), definition]))

    def constant_name(self, constant: NamedConst) -> str:
        macro = _MACROS_OF_FLOAT_H.get(constant.name)
        is_of_format = constant.value in (constant.type.format.largest, constant.type.format.smallest_normal)
        if macro and is_of_format and self.HAS_STANDARD_HEADERS:
            self.scope.imports["#include <float.h>"] = None
            return macro
        name = self.scope.name_for(
            (constant.name, constant.type, constant.value), self.identifier(constant.name)
        )
        self._constants[f"const {C_TYPES[constant.type]} {name} = {self.literal(constant)};"] = None
        return name

    def primitive(self, instr: Primitive) -> Expression:
        """Call a helper function that copies bits with `memcpy`, since C++ does not allow a union for that."""
        if not self.HAS_STANDARD_HEADERS:
            return super().primitive(instr)
        type_ = instr.value.type
        fmt = type_.format
        self.add_helper("#include <string.h>")
        self.add_helper(
            _EXPONENT_HELPERS[instr.op].format(
                real=C_TYPES[type_],
                word=C_WORDS[type_],
                suffix=fmt.libm_suffix,
                shift=self.literal(Const(exponent_shift(type_), type_)),
                fraction_bits=fmt.precision - 1,
                bias=fmt.emax,
            )
        )
        return self.call(("pow2" if instr.op == "pow2" else "exponent_of") + fmt.libm_suffix, instr.args)


def _statements(text: str) -> Sequence[str]:
    """Split C at the semicolons that lie in no string and between no braces."""
    return re.findall(r'(?:"[^"]*"|\{[^{}]*\}|[^";{}\s])(?:"[^"]*"|\{[^{}]*\}|[^";{}])*;', text)
