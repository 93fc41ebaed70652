"""The values and the statements of the function that is being translated."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from poseidon_lab.frontends.llvm.llvm_types import LLVMType
from poseidon_lab.frontends.llvm.syntax import Statement, TypedValue
from poseidon_lab.packages.translation.lanes import from_scalars, regrouped
from poseidon_lab.packages.translation.mask_widths import DEFAULT_WIDTH, mask_widths
from poseidon_lab.packages.translation.prelude import Prelude, bare, identifiers
from poseidon_lab.packages.translation.reading import Function, is_mask, lane_count
from poseidon_lab.packages.translation.registers import (
    CHAR_POINTER,
    MASK,
    Register,
    Value,
    literal,
    scalar_register,
    widest_register,
)
from poseidon_lab.packages.translation.symbols import Names, Symbols, without_marks

# This is a variable or one of its registers, perhaps cast to another type of vector, which costs nothing.
_VARIABLE = re.compile(r"(\(\w+x\d+\))*v_\w+(\[\d+\])?")
_INDEX = re.compile(r"\[(\d+)\]")


@dataclass(frozen=True)
class Line:
    text: str
    # A line that does nothing but declare or set this variable is left out if the variable is never used.
    variable: str = ""


def leaf_types(type_: LLVMType) -> list[LLVMType]:
    """Return the scalars and vectors that a type consists of."""
    if type_.name == "void":
        return []
    if type_.name in ("struct", "array"):
        return [leaf for _, member in type_.parts() for leaf in leaf_types(member)]
    return [type_]


def register_for(prelude: Prelude, type_: LLVMType, mask_width: int = DEFAULT_WIDTH) -> Register:
    """Return the type of the registers that hold a scalar or a vector."""
    lane = Register(MASK, mask_width) if is_mask(type_) else scalar_register(type_)
    return widest_register(lane, lane_count(type_), prelude.vector_bits)


class Frame:
    """Knows the C expressions for each of LLVM's values. A struct has a `Value` for each scalar or vector in it."""

    def __init__(self, function: Function, symbols: Symbols, evaluate: Callable[["Frame", Statement], Value]):
        """`evaluate` gives the value of a constant expression."""
        self.function = function
        self.symbols = symbols
        self.prelude = symbols.prelude
        self.values: dict[str, list[Value]] = {}
        self.lines: list[Line] = []
        # These are the results of sincos, by the block and the name of its argument.
        self.sines_and_cosines: dict[tuple[str, str], Value] = {}
        self._evaluate = evaluate
        self._mask_widths = mask_widths(function)
        # The prefix keeps a user's name from being a keyword, a macro or a function of C.
        self._names = Names("v_", taken=symbols.names.taken)

    def register(self, type_: LLVMType, name: str = "") -> Register:
        return register_for(self.prelude, type_, self.mask_width(name))

    def mask_width(self, name: str) -> int:
        return self._mask_widths.get(name, DEFAULT_WIDTH)

    def fresh(self, name: str) -> str:
        return self._names.fresh(without_marks(name))

    def leaves(self, operand: TypedValue) -> list[Value]:
        if isinstance(operand.value, str) and operand.value.startswith("%"):
            return self.values[operand.value]
        if operand.type.name not in ("struct", "array"):
            return [self._constant(operand)]
        members = operand.value or [TypedValue(member, None) for _, member in operand.type.parts()]
        return [leaf for member in members for leaf in self.leaves(member)]

    def value(self, operand: TypedValue, register: Register | None = None) -> Value:
        """Return a scalar or a vector, in registers of the given type if there is one."""
        (value,) = self.leaves(operand)
        return regrouped(self.prelude, value, register) if register else value

    def text(self, operand: TypedValue) -> str:
        return self.value(operand).text

    def _constant(self, operand: TypedValue) -> Value:
        if isinstance(operand.value, Statement):
            return self._evaluate(self, operand.value)
        if isinstance(operand.value, str):
            return Value(CHAR_POINTER, (self.symbols.address(operand.value),))
        if isinstance(operand.value, list):
            scalars = [self.text(lane) for lane in operand.value]
        else:
            # Poison and undef read as zeros, so that C never reads a variable that has no value.
            number = 0 if operand.value is None else operand.value
            scalars = [literal(scalar_register(operand.type), number)] * lane_count(operand.type)
        return from_scalars(self.prelude, self.register(operand.type), scalars)

    def write(self, text: str, variable: str = "") -> None:
        self.lines.append(Line(text, variable))

    def write_each(self, statements: Sequence[str], variable: str = "") -> None:
        """Write a statement for each register of a value: as one line, if they differ only in the register's index."""
        if template := _template(statements):
            self.write(f"{self._each(len(statements))}({template});", variable)
            return
        for statement in statements:
            self.write(f"{statement};", variable)

    def _each(self, count: int) -> str:
        """Name the macro that repeats a statement for k from 0 to `count` - 1, with k a constant."""
        copies = " ".join(f"{{ enum {{ k = {index} }}; __VA_ARGS__; }}" for index in range(count))
        return self.prelude.macro(f"EACH{count}", f"#define EACH{count}(...) {copies}")

    def declare(self, name: str, register: Register, count: int) -> Value:
        """Declare a variable of `count` registers, without a value."""
        variable = self.fresh(name)
        if count == 1:
            self.write(f"{self.prelude.declaration(register, variable)};", variable)
            return Value(register, (variable,))
        self.write(f"{self.prelude.declaration(register, variable)}[{count}];", variable)
        return Value(register, tuple(f"{variable}[{index}]" for index in range(count)))

    def assign(self, target: Value, value: Value) -> None:
        """Set a variable that `declare` has returned."""
        parts = regrouped(self.prelude, value, target.register).parts
        statements = [f"{left} = {bare(right)}" for left, right in zip(target.parts, parts, strict=True)]
        self.write_each(statements, variable_of(target))

    def stored(self, name: str, value: Value, *, has_effect: bool = False) -> Value:
        """Compute a value here. Registers that are equal share a variable, and one that is a variable needs none."""
        new = [part for part in dict.fromkeys(value.parts) if not _VARIABLE.fullmatch(part)]
        if not new:
            return Value(value.register, value.parts)
        variable = self.fresh(name)
        owner = "" if has_effect else variable
        declaration = self.prelude.declaration(value.register, variable)
        if len(new) == 1:
            # What has an effect stays even if nothing reads its result.
            attribute = " __attribute__((unused))" if has_effect and name not in self.function.users else ""
            self.write(f"{declaration}{attribute} = {bare(new[0])};", owner)
            places = {new[0]: variable}
        else:
            places = {part: f"{variable}[{index}]" for index, part in enumerate(new)}
            statements = [f"{place} = {bare(part)}" for part, place in places.items()]
            if template := _template(statements):
                self.write(f"{declaration}[{len(new)}]; {self._each(len(new))}({template});", owner)
            else:
                self.write(f"{declaration}[{len(new)}];", owner)
                self.write_each(statements, owner)
        return Value(value.register, tuple(places.get(part, part) for part in value.parts))

    def used_lines(self) -> list[str]:
        """Return the lines, without those of variables on which no effect depends."""
        by_variable: dict[str, list[Line]] = {}
        for line in self.lines:
            by_variable.setdefault(line.variable, []).append(line)
        used = {""}
        waiting = [""]
        while waiting:
            for line in by_variable.get(waiting.pop(), []):
                new = set(identifiers(line.text)) - used
                used |= new
                waiting += new
        return [line.text for line in self.lines if line.variable in used]


def variable_of(declared: Value) -> str:
    return declared.parts[0].partition("[")[0]


def _template(statements: Sequence[str]) -> str | None:
    """Return the text that gives each of several statements when its position is put for k, if there is one."""
    pieces = [_INDEX.split(statement) for statement in statements]
    if len(pieces) < 2 or any(each[::2] != pieces[0][::2] for each in pieces):
        return None
    template = list(pieces[0])
    for position in range(1, len(template), 2):
        indices = [int(each[position]) for each in pieces]
        start = indices[0]
        step = indices[1] - start
        if indices != [start + step * k for k in range(len(indices))]:
            return None
        terms = ["k" if step == 1 else f"{step} * k"] if step else []
        if start or not step:
            terms.append(str(start))
        template[position] = f"[{' + '.join(terms)}]"
    return "".join(template)
