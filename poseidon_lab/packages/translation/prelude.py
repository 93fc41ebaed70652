"""The types, macros and helper functions at the top of a translated file. It holds only those that are used."""

import re
from collections.abc import Mapping, Sequence

from poseidon_lab.frontends.llvm.refusals import Unsupported
from poseidon_lab.packages.translation.registers import (
    ADDRESS,
    BOOL,
    FLOAT,
    MASK,
    SIGNED,
    UNSIGNED,
    Register,
)

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_TYPE = re.compile(r"(?P<kind>[fui])(?P<bits>8|16|32|64|128)(?:x(?P<lanes>\d+))?(?P<in_memory>_mem)?")
_INTRINSIC_PREFIXES = {128: "_mm", 256: "_mm256", 512: "_mm512"}
_HIDE = """\
#ifdef __clang__
#define HIDE(constraint, value) __asm__("" : constraint(value))
#else
#define HIDE(constraint, value)
#endif"""


def identifiers(text: str) -> list[str]:
    return _IDENTIFIER.findall(text)


class Prelude:
    """Collects definitions for one instruction set. A helper's short name is a macro for its name with the prefix."""

    def __init__(self, prefix: str, vector_bits: int) -> None:
        self.prefix = prefix
        self.vector_bits = vector_bits
        self.is_x86 = vector_bits > 128
        # With AVX-512 a mask has a bit for each lane. Elsewhere each of its lanes is all ones or all zeros.
        self.has_bit_masks = vector_bits == 512
        self._definitions: dict[str, str] = {}
        # These declare functions of the C library, by their names. Under an instruction set, clang would take each
        # for a new version of the function.
        self.externals: dict[str, str] = {}

    def type(self, register: Register) -> str:
        """Return the C type of a register."""
        if register.kind == MASK and self.has_bit_masks:
            return f"u{max(8, register.lanes)}"
        if register.is_vector:
            return str(register.with_kind(UNSIGNED) if register.kind in (MASK, ADDRESS) else register)
        if register == BOOL:
            return "_Bool"
        if register.kind == ADDRESS:
            return "char *"
        return f"{register.kind}{register.stored_bits}"

    def memory_type(self, register: Register) -> str:
        """Return the type through which a register is loaded or stored, at any address and whatever else is there."""
        if register.kind == ADDRESS and not register.is_vector:
            return "ptr_mem"
        return f"{self.type(register)}_mem"

    def declaration(self, register: Register, name: str) -> str:
        return declared(self.type(register), name)

    def has_intrinsics(self, register: Register) -> bool:
        """Tell whether a register is one of x86's vector registers, with lanes of 32 or 64 bits."""
        is_whole = register.is_vector and register.total_bits in _INTRINSIC_PREFIXES
        return self.is_x86 and is_whole and register.bits in (32, 64)

    def macro(self, name: str, definition: str) -> str:
        self._definitions.setdefault(name, definition)
        return name

    def helper(
        self,
        name: str,
        result: Register | None,
        parameters: Mapping[str, Register],
        body: str | Sequence[str],
        *,
        specifiers: str = "HELPER",
    ) -> str:
        """Define a function by an expression or by its lines, unless it is defined already. Return its name."""
        if name in self._definitions:
            return name
        listed = ", ".join(self.declaration(register, each) for each, register in parameters.items())
        head = declared(self.type(result) if result else "void", f"{name}({listed})")
        if isinstance(body, str):
            text = f"{{ {'return ' if result else ''}{bare(body)}; }}"
        else:
            text = "\n".join(["{", *(line if line.startswith("#") else f"    {line}" for line in body), "}"])
        return self.macro(name, f"#define {name} {self.prefix}{name}\n{specifiers} {head} {text}")

    def apply(self, stem: str, register: Register, body: str | Sequence[str], *arguments: str) -> str:
        """Call a helper whose result and parameters, which are named a, b and c, all have one type."""
        parameters = dict.fromkeys("abc"[: len(arguments)], register)
        return call(self.helper(f"{stem}_{register}", register, parameters, body), *arguments)

    def hidden(self, register: Register, expression: str) -> str:
        """Give a value in such a way that clang cannot see how it was computed. It costs no instruction."""
        if register.is_vector and self.has_intrinsics(register):
            constraint = "v" if self.has_bit_masks else "x"
        elif register.kind == ADDRESS and not register.is_vector:
            constraint = "r"
        else:
            return expression
        body = [f'{self.macro("HIDE", _HIDE)}("+{constraint}", a);', "return a;"]
        return self.apply("hidden", register, body, expression)

    def around(self, code: str) -> tuple[str, str]:
        """Return the declarations that must come before the instruction set is switched, and then all else.

        The second text has the code between the definitions that it needs and the lines that end their macros.
        """
        used = set(identifiers(code))
        # A definition uses only earlier ones.
        for name, definition in reversed(self._definitions.items()):
            if name in used:
                used.update(identifiers(definition))
        externals = [declaration for name, declaration in self.externals.items() if name in used]
        names = [name for name in self._definitions if name in used]
        types = [line for name in sorted(used) for line in _typedef(name)]
        scalar_types = [line for line in types if "vector_size" not in line]
        vector_types = [line for line in types if "vector_size" in line]
        definitions = [self._definitions[name] for name in names]
        endings = [f"#undef {name}" for name in names]
        return "\n".join([*scalar_types, *externals]), "\n".join(
            [*vector_types, "", *definitions, "", code, *endings]
        )


def _typedef(name: str) -> list[str]:
    """Return the definition of a type, or nothing if the name is no type's. C lets another file repeat it."""
    in_memory = "may_alias, aligned(1)"
    if name == "ptr_mem":
        return [f"typedef char *ptr_mem __attribute__(({in_memory}));"]
    match = _TYPE.fullmatch(name)
    if not match:
        return []
    bits = int(match["bits"])
    if match["kind"] == FLOAT:
        lane = "double" if bits == 64 else "float"
    elif bits == 128:
        lane = "__int128_t" if match["kind"] == SIGNED else "__uint128_t"
    else:
        lane = f"int{bits}_t" if match["kind"] == SIGNED else f"uint{bits}_t"
    attributes = []
    if match["lanes"]:
        attributes.append(f"vector_size({bits * int(match['lanes']) // 8})")
    if match["in_memory"]:
        attributes.append(in_memory)
    if attributes:
        return [f"typedef {lane} {name} __attribute__(({', '.join(attributes)}));"]
    return [f"typedef {lane} {name};"]


def declared(type_: str, name: str) -> str:
    return f"{type_}{name}" if type_.endswith("*") else f"{type_} {name}"


def call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(map(bare, arguments))})"


def bare(expression: str) -> str:
    """Return an expression without the parentheses around the whole of it."""
    if not expression.startswith("(") or not expression.endswith(")"):
        return expression
    depth = 0
    for character in expression[:-1]:
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
            if depth == 0:
                return expression
    return expression[1:-1]


def intrinsic(register: Register, operation: str) -> str:
    """Name an x86 intrinsic for a register of this size. A `*` stands for its lanes' type, such as pd or epi32."""
    if register.total_bits not in _INTRINSIC_PREFIXES:
        raise Unsupported(f"x86 has no register for {register}")
    if register.kind == FLOAT:
        suffix = "pd" if register.bits == 64 else "ps"
    else:
        suffix = f"epi{register.bits}"
    return f"{_INTRINSIC_PREFIXES[register.total_bits]}_{operation.replace('*', suffix)}"


def native(register: Register, expression: str) -> str:
    """Cast a vector to the type that x86's intrinsics take for such a register."""
    if register.kind != FLOAT:
        return f"(__m{register.total_bits}i){expression}"
    return f"(__m{register.total_bits}{'d' if register.bits == 64 else ''}){expression}"


def precision_letter(register: Register) -> str:
    """Return the letter in which the name of an x86 instruction for floats of this width ends."""
    return "d" if register.bits == 64 else "s"


def with_assembly(register: Register, expression: str, steps: Sequence[Sequence[str]]) -> list[str]:
    """Return the body of a helper that gives an expression, for which gcc is told the instructions.

    Each step is an instruction's name, the new variable that it sets, and its operands. The last sets the result.
    """
    lines = ["#ifdef __clang__", f"return {expression};", "#else"]
    for name, result, *operands in steps:
        places = [f"%{index}" for index in range(1 + len(operands))]
        # The two orders are those of AT&T's syntax and of Intel's.
        text = f"{name} {{{', '.join(reversed(places))}|{', '.join(places)}}}"
        # Only the second operand may be in memory, and only if it is as wide as the instruction reads.
        constraints = ["xm" if index == 1 and register.is_vector else "x" for index in range(len(operands))]
        inputs = ", ".join(f'"{constraint}"({operand})' for constraint, operand in zip(constraints, operands))
        lines += [f"{register} {result};", f'__asm__("{text}" : "=x"({result}) : {inputs});']
    return [*lines, f"return {steps[-1][1]};", "#endif"]
