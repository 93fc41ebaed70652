"""One function for numba. Each value has the type that it has in the IR, and each check raises ValueError."""

import math

import numpy as np

from poseidon_lab.emit.infix import Expression, decimal, indented
from poseidon_lab.emit.numba.blocks import in_blocks
from poseidon_lab.emit.numba.support import INLINED, Support
from poseidon_lab.emit.numba.usual import ASSUMPTION, first_case, is_assumed, with_assumptions
from poseidon_lab.emit.python import PythonPrinter
from poseidon_lab.emit.statements import For
from poseidon_lab.ir import libm, naming, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.full_range.calls import routine_function
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    CHECKED,
    FULL_RANGE,
    WRAPS,
    Alloca,
    Cast,
    Check,
    IntegerOperation,
    Operation,
    Primitive,
    Return,
    Table,
    Tick,
    Touch,
)
from poseidon_lab.ir.operators import INTEGER_OPS, OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, spelled_out
from poseidon_lab.ir.scalar_replacement import without_small_arrays
from poseidon_lab.ir.types import BOOL, F32, I64, Type
from poseidon_lab.ir.values import Const

# For these, NumPy's function is in numba the very intrinsic that the JIT uses.
_SAME_IN_NUMBA = frozenset({"sqrt", "fabs", "copysign", "floor", "ceil", "trunc", "rint"})
_INTEGER_WORDS = {"iadd": "add", "isub": "sub", "imul": "mul"}
# A block of so many passes is long enough for vector code, and cheap to run again for one unusual element.
_BLOCK = 64


def _lowered(function: Function) -> Function:
    """Return the function in a CPU's formats. Its loops may run as long as the original's would."""
    function = function.map_instructions(lambda instr: [] if isinstance(instr, Tick) else [instr])
    return passes.tidy(without_small_arrays(spelled_out(emulated(function), EXPONENT_OPS)))


def string_literal(text: str) -> str:
    """Spell a string, in double quotes unless it has some."""
    literal = repr(text)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def numpy_type(type_: Type) -> str:
    return "np.bool_" if type_ is BOOL else f"np.{type_.dtype}"


class NumbaPrinter(PythonPrinter):
    """Prints a function that takes each parameter in its own type, and each array C-contiguous.

    A usual path returns one more value, which says whether its results count.
    """

    def __init__(self, function: Function, name: str, support: Support, *, is_usual: bool = False) -> None:
        function = _lowered(function)
        self._takes_arrays = any(param.rank for param in function.params)
        if is_usual or self._takes_arrays:
            function = with_assumptions(function)
        super().__init__(function)
        self.name = name
        self._support = support
        self._flag = self._unused("is_usual")
        # This is true while a usual path is being printed.
        self._is_usual = is_usual

    def _unused(self, stem: str) -> str:
        return naming.unused(stem, set(self.variables.names.values()))

    @property
    def parameter_names(self) -> list[str]:
        return [self.variables.names[param.value] for param in self.function.params]

    def text(self, decorator: str, docstring: str = "") -> str:
        start = [f'"""{docstring}"""'] if docstring else []
        arrays = [param for param in self.function.params if param.rank]
        start += [line for param in arrays for line in self._extents(param)]
        if arrays:
            start.append(
                "# A flat index is not tested for being negative, which lets LLVM vectorize the loops."
            )
        for param in arrays:
            name = self.variables.names[param.value]
            start.append(f"{name} = {name}.flat")
        if self._is_usual:
            start.append(f"{self._flag} = True")
        head = [self._support.decorator(decorator), f"def {self.name}({', '.join(self.parameter_names)}):"]
        return "\n".join([*head, *indented(start), *self.body()])

    def _extents(self, param: Param) -> list[str]:
        """Return the line that gives an array's extents their variables, if any of them is read."""
        names = self.variables.names
        if not any(self.function.users[extent] for extent in param.shape):
            return []
        if param.rank == 1:
            return [f"{names[param.shape[0]]} = {names[param.value]}.size"]
        return [f"{', '.join(names[extent] for extent in param.shape)} = {names[param.value]}.shape"]

    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        """Spell a constant. numba takes a bare float for binary64, so one in binary32 always has its type."""
        text, precedence = _number(constant)
        return Expression(f"np.float32({text})") if constant.type is F32 else Expression(text, precedence)

    def cast(self, instr: Cast) -> Expression:
        if instr.operand.type.is_float and instr.value.type is I64:
            return self.call(self._support.to_int64(), instr.args)
        return self.call(numpy_type(instr.value.type), instr.args)

    def integer_operation(self, instr: IntegerOperation) -> Expression:
        if instr.op in _INTEGER_WORDS and instr.flags & {CHECKED, WRAPS}:
            helper = self._support.checked if CHECKED in instr.flags else self._support.wrapping
            return self.call(helper(_INTEGER_WORDS[instr.op], INTEGER_OPS[instr.op]), instr.args)
        return super().integer_operation(instr)

    def primitive(self, instr: Primitive) -> Expression:
        return self.call(self._support.primitive(instr.op, instr.value.type), instr.args)

    def library_call(self, instr: Operation) -> Expression:
        if FULL_RANGE in instr.flags:
            return self.call(self._routine(instr), instr.args)
        if instr.op in _SAME_IN_NUMBA:
            return self.call(f"np.{OPERATORS[instr.op].numpy}", instr.args)
        return self.call(self._support.operator(instr.op, instr.value.type), instr.args)

    def _routine(self, instr: Operation) -> str:
        """Add a full-range routine to the support, or its first case for a usual path, and return its name."""
        op = instr.op
        type_ = instr.value.type
        symbol = libm.symbol(op, type_)
        if self._is_usual and is_assumed(instr):
            name = f"_usual_{symbol}"
            function = first_case(op, type_)
            docstring = f"Return {op} by arithmetic alone, or NaN where that needs more care."
        else:
            name = f"_full_range_{symbol}"
            function = routine_function(op, type_)
            docstring = f"Return {op} for any operands, mostly by arithmetic alone."
        if name not in self._support.definitions:
            text = NumbaPrinter(function, name, self._support).text(INLINED, docstring)
            self._support.definitions[name] = text
        return name

    def runtime_check(self, instr: Check | Tick | Touch) -> list[str]:
        assert isinstance(instr, Check)
        if instr.message == ASSUMPTION:
            return [f"{self._flag} &= {self.condition(instr.condition)}"] if self._is_usual else []
        stop = f"raise ValueError({string_literal(instr.message)})"
        return [f"if {self.condition(instr.condition, negated=True)}:", *indented([stop])]

    def counted_loop(self, loop: For) -> list[str]:
        blocked = in_blocks(loop, self.variables) if self._takes_arrays else None
        if blocked is None:
            return super().counted_loop(loop)
        first = self._unused("first")
        passes = self._unused("passes")
        stop = self.operand(loop.stop).text
        head = f"for {loop.start.name} in {passes}:"
        backups = {name: self._unused(f"{name}_before") for name in blocked.carried}
        self._is_usual = True
        usual_body = self.block(blocked.usual_body)
        self._is_usual = False
        again = [*(f"{name} = {backup}" for name, backup in backups.items()), head, *self.block(loop.body)]
        block = [
            f"{passes} = range({first}, np.minimum({first} + {_BLOCK}, {stop}))",
            *(f"{backup} = {name}" for name, backup in backups.items()),
            f"{self._flag} = True",
            head,
            *usual_body,
            f"if not {self._flag}:",
            *indented(again),
        ]
        return [
            "# LLVM can vectorize the usual path. A block with an element that leaves it is run again.",
            f"for {first} in range({self.assigned_text(loop.start)}, {stop}, {_BLOCK}):",
            *indented(block),
        ]

    def return_statement(self, instr: Return, *, is_nested: bool) -> list[str]:
        values = [self.operand(operand).text for operand in instr.args]
        if self._is_usual:
            values.append(self._flag)
        if values:
            return [f"return {', '.join(values)}"]
        return ["return"] if is_nested else []

    def local_array(self, instr: Alloca) -> list[str]:
        length = self.operand(instr.length).text
        count = f"np.maximum({length}, 0)" if instr.count is None else length
        allocate = "np.zeros" if instr.zeroed else "np.empty"
        return [
            f"{self.variables.names[instr.value]} = {allocate}({count}, {numpy_type(instr.element_type)}).flat"
        ]

    def table(self, instr: Table) -> list[str]:
        """Refer to a global array, which numba builds into the code."""
        definitions = self._support.definitions
        name = self.variables.names[instr.value]
        numbers = ", ".join(_number(Const(value, instr.element_type)).text for value in instr.values)
        array = f"np.array([{numbers}], {numpy_type(instr.element_type)})"
        known = (other for other, text in definitions.items() if text == f"{other} = {array}")
        constant = next(known, naming.unused(f"_{name.upper()}_TABLE", definitions))
        definitions[constant] = f"{constant} = {array}"
        return [f"{name} = {constant}"]


def _number(constant: Const) -> Expression:
    """Spell a constant as a Python number that converts to it."""
    text, precedence = decimal(constant)
    if not math.isfinite(constant.value):
        text = text.replace("inf", "np.inf").replace("nan", "np.nan")
    elif constant.type is F32 and np.float32(float(text)) != constant.value:
        # The shortest digits for binary32 would be rounded twice on the way.
        text = repr(constant.value)
    return Expression(text, precedence)
