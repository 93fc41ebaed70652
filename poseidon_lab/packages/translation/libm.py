"""Calls of the C library. The compiler is not told which function it calls.

One that knew would turn pow(x, 2) into x * x, or round sin(1) correctly, and the library need not agree.
"""

import functools

from poseidon_lab.packages.translation.frame import Frame
from poseidon_lab.packages.translation.lanes import lane, mapped, scalars_of
from poseidon_lab.packages.translation.prelude import Prelude, call
from poseidon_lab.packages.translation.reading import Instruction
from poseidon_lab.packages.translation.registers import SIGNED, UNSIGNED, Register, Value

INTRINSICS = set(
    "sin cos tan asin acos atan atan2 sinh cosh tanh exp exp2 exp10 log log2 log10 pow ldexp".split()
)


def _pointer_to(prelude: Prelude, name: str, result: str, parameters: list[str]) -> list[str]:
    listed = ", ".join(parameters) or "void"
    prelude.externals[name] = f"extern {result} ({name})({listed});"
    return [
        f"#define call_{name} {prelude.prefix}call_{name}",
        f"static {result} (*const volatile call_{name})({listed}) __attribute__((unused)) = {name};",
    ]


def library_function(prelude: Prelude, name: str, result: str, parameters: list[str]) -> str:
    """Return the name of a pointer to a function of the library."""
    return prelude.macro(f"call_{name}", "\n".join(_pointer_to(prelude, name, result, parameters)))


def _symbol(name: str, scalar: Register) -> str:
    return f"{name}f" if scalar.bits == 32 else name


def for_each_lane(prelude: Prelude, name: str, values: list[Value]) -> Value:
    """Call a function of floats for each lane of the values."""
    scalar = values[0].register.scalar
    kinds = [value.register.scalar for value in values]
    parameters = [prelude.type(each.with_kind(SIGNED) if each.kind == UNSIGNED else each) for each in kinds]
    function = library_function(prelude, _symbol(name, scalar), prelude.type(scalar), parameters)
    return mapped(prelude, scalar, scalar, functools.partial(call, function), *values)


def translate_libm(frame: Frame, name: str, instruction: Instruction) -> Value:
    """Translate one of the `INTRINSICS`. As in LLVM, the sine and the cosine of a value in one block share a call."""
    prelude = frame.prelude
    values = [frame.value(operand) for operand in instruction.operands]
    if name not in ("sin", "cos") or not _has_partner(frame, instruction, "cos" if name == "sin" else "sin"):
        return for_each_lane(prelude, name, values)
    scalar = values[0].register.scalar
    pair = scalar.with_lanes(2)
    key = (frame.function.block_of[instruction], instruction.operands[0].value)
    if key not in frame.sines_and_cosines:
        function = _sine_and_cosine(prelude, scalar)
        pairs = Value(pair, tuple(call(function, each) for each in scalars_of(prelude, values[0])))
        frame.sines_and_cosines[key] = frame.stored(f"{instruction.result}.sincos", pairs)
    index = 0 if name == "sin" else 1
    return Value(
        scalar, tuple(lane(prelude, pair, part, index) for part in frame.sines_and_cosines[key].parts)
    )


def _has_partner(frame: Frame, instruction: Instruction, name: str) -> bool:
    function = frame.function
    operand = instruction.operands[0].value
    users = function.users.get(operand, []) if isinstance(operand, str) else []
    partners = [user for user in users if user.statement.callee.startswith(f"@llvm.{name}.")]
    return any(function.block_of[partner] == function.block_of[instruction] for partner in partners)


def _sine_and_cosine(prelude: Prelude, scalar: Register) -> str:
    type_ = str(scalar)
    pair = scalar.with_lanes(2)
    sine, cosine = (
        library_function(prelude, _symbol(name, scalar), type_, [type_]) for name in ("sin", "cos")
    )
    symbol = _symbol("sincos", scalar)
    pointer = _pointer_to(prelude, symbol, "void", [type_, f"{type_} *", f"{type_} *"])
    both = prelude.macro(f"call_{symbol}", "\n".join(["#ifdef __linux__", *pointer, "#endif"]))
    body = [
        "#ifdef __linux__",
        f"{type_} sine, cosine;",
        f"{both}(a, &sine, &cosine);",
        f"return ({pair}){{sine, cosine}};",
        "#else",
        f"return ({pair}){{{sine}(a), {cosine}(a)}};",
        "#endif",
    ]
    return prelude.helper(f"sincos_{scalar}", pair, {"a": scalar}, body)
