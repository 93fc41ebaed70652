"""One function for numba. Each value has the type that it has in the IR, and each check raises ValueError."""

import textwrap
from typing import Self

from poseidon_lab.emit.infix import Expression, indented
from poseidon_lab.emit.numba.blocks import in_blocks
from poseidon_lab.emit.numba.support import INLINED, Support
from poseidon_lab.emit.numba.usual import ASSUMPTION, first_case, is_assumed, with_assumptions
from poseidon_lab.emit.python import PythonPrinter, docstring_lines
from poseidon_lab.emit.reader import ReaderPrinter
from poseidon_lab.emit.statements import For
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.emit.tidying.helpers import Helper, Outlined
from poseidon_lab.emit.tidying.preparing import Background, for_reader
from poseidon_lab.emit.wrapping import WIDTH, wrapped
from poseidon_lab.ir import naming
from poseidon_lab.ir.commentary import Commentary
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    CHECKED,
    WRAPS,
    Alloca,
    Cast,
    Check,
    Computation,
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
from poseidon_lab.ir.types import BOOL, F32, I64, Type
from poseidon_lab.ir.values import Const

# For these, NumPy's function is in numba the very intrinsic that the JIT uses.
_SAME_IN_NUMBA = frozenset({"sqrt", "fabs", "copysign", "floor", "ceil", "trunc", "rint"})
_INTEGER_WORDS = {"iadd": "add", "isub": "sub", "imul": "mul"}
# A block of so many passes is long enough for vector code, and cheap to run again for one unusual element.
_BLOCK = 64
# A docstring is indented, and has quotes at both ends.
_DOCSTRING_WIDTH = WIDTH - 10


def kernel_printer(
    function: Function, name: str, background: Background, support: Support, *, is_usual: bool = False
) -> "NumbaPrinter":
    """Return the printer of a kernel or of its usual path. Its loops may run as long as the original's would."""
    function = spelled_out(emulated(function), EXPONENT_OPS)
    if is_usual or any(param.rank for param in function.params):
        function = with_assumptions(function)
    printer = NumbaPrinter(
        for_reader(function, background, keeps_checks=True), background.commentary, support
    )
    printer.name = name
    printer.is_usual = is_usual
    return printer


def string_literal(text: str) -> str:
    """Spell a string, in double quotes unless it has some."""
    literal = repr(text)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def numpy_type(type_: Type) -> str:
    return "np.bool_" if type_ is BOOL else f"np.{type_.dtype}"


class NumbaPrinter(ReaderPrinter, PythonPrinter):
    """Prints a function that takes each parameter in its own type, and each array C-contiguous.

    A usual path returns one more value, which says whether its results count.
    """

    IS_FINITE = "np.isfinite"

    def __init__(self, outlined: Outlined, commentary: Commentary, scope: Support) -> None:
        super().__init__(outlined, commentary, scope)
        self._support = scope
        self._flag = self._unused("is_usual")
        # This is true while a usual path is being printed.
        self.is_usual = False

    def identifier(self, text: str) -> str:
        """Leave the names that begin with an underscore to the module."""
        return naming.python_identifier(text.lstrip("_"))

    def _unused(self, stem: str) -> str:
        return naming.unused(stem, set(self.variables.names.values()))

    @property
    def parameter_names(self) -> list[str]:
        return [self.variables.names[param.value] for param in self.function.params]

    def text(self, decorator: str, docstring: str = "") -> str:
        start = []
        arrays = [param for param in self.function.params if param.rank]
        start += [line for param in arrays for line in self._extents(param)]
        if arrays:
            start.append(
                "# A flat index is not tested for being negative, which lets LLVM vectorize the loops."
            )
        for param in arrays:
            name = self.variables.names[param.value]
            start.append(f"{name} = {name}.flat")
        if self.is_usual:
            start.append(f"{self._flag} = True")
        head = [self._support.decorator(decorator), f"def {self.name}({', '.join(self.parameter_names)}):"]
        docstring = "\n".join(textwrap.wrap(docstring, _DOCSTRING_WIDTH))
        body = wrapped([*indented(start), *self.body()], needs_brackets=True)
        return "\n".join([*wrapped(head, needs_brackets=True), *indented(docstring_lines(docstring)), *body])

    def define_helper(self, printer: Self, purpose: str) -> None:
        self.scope.helpers[printer.text(INLINED, purpose)] = None

    def constant_name(self, constant: NamedConst) -> str:
        key = constant.name, constant.type, constant.value
        # Capitals keep it apart from the module's functions.
        name = self.scope.name_for(key, naming.identifier(constant.name).upper())
        self.scope.constants[f"{name} = {self.literal(constant)}"] = None
        return name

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
        return super().constant(constant, type_is_implied=constant.type is not F32)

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
        if instr.op in _SAME_IN_NUMBA:
            return self.call(f"np.{OPERATORS[instr.op].numpy}", instr.args)
        return self.call(self._support.operator(instr.op, instr.value.type), instr.args)

    def expression(self, instr: Computation) -> Expression:
        if not self.is_usual or not is_assumed(instr):
            return super().expression(instr)
        purpose = f"Compute {instr.op} by arithmetic alone, or give NaN where that needs more care."
        routine = Helper(first_case(instr.op, instr.value.type), purpose, instr.op)
        return self.call(self._helper_name(routine), instr.args)

    def runtime_check(self, instr: Check | Tick | Touch) -> list[str]:
        assert isinstance(instr, Check)
        if instr.message == ASSUMPTION:
            return [f"{self._flag} &= {self.condition(instr.condition)}"] if self.is_usual else []
        stop = f"raise ValueError({string_literal(instr.message)})"
        return [f"if {self.condition(instr.condition, negated=True)}:", *indented([stop])]

    def counted_loop(self, loop: For) -> list[str]:
        # Only a kernel with arrays has been given its assumptions.
        takes_arrays = any(param.rank for param in self.function.params)
        blocked = in_blocks(loop, self.variables) if takes_arrays else None
        if blocked is None:
            return super().counted_loop(loop)
        first = self._unused("first")
        passes = self._unused("passes")
        stop = self.operand(loop.stop).text
        head = f"for {loop.start.name} in {passes}:"
        backups = {name: self._unused(f"{name}_before") for name in blocked.carried}
        self.is_usual = True
        usual_body = self.block(blocked.usual_body)
        self.is_usual = False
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
        if self.is_usual:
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
        constants = [Const(value, instr.element_type) for value in instr.values]
        numbers = [PythonPrinter.constant(self, each, type_is_implied=True).text for each in constants]
        array = f"np.array([{', '.join(numbers)}], {numpy_type(instr.element_type)})"
        name = self.variables.names[instr.value]
        constant = self.scope.name_for(array, naming.identifier(name).upper())
        self.scope.constants["\n".join(wrapped([f"{constant} = {array}"], needs_brackets=True))] = None
        return [f"{name} = {constant}"]
