"""Python source. It computes with NumPy's scalars, which follow IEEE 754 where Python's floats would raise."""

import itertools
import math

from poseidon_lab.emit.infix import Expression, InfixPrinter, Precedence, Syntax, decimal, indented
from poseidon_lab.emit.statements import Assign
from poseidon_lab.ir import libm, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.full_range.calls import routine_function
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    WRAPS,
    Alloca,
    Cast,
    IntegerOperation,
    Operation,
    Return,
    Table,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const

_LIBM_HELPER = '''def libm(name, real, arity):
    """The C library's routine. Those of math raise on overflow, and NumPy's round differently."""
    if sys.platform == "win32":
        library = ctypes.CDLL("ucrtbase")
        name = "_hypotf" if name == "hypotf" else name
    else:
        library = ctypes.CDLL(ctypes.util.find_library("m"))
    c_real = np.ctypeslib.as_ctypes_type(real)
    routine = ctypes.CFUNCTYPE(c_real, *[c_real] * arity)((name, library))
    return lambda *operands: real(routine(*operands))
'''
# Unlike Python's operators, these ufuncs wrap around even where both operands are Python's integers.
_WRAPPING_UFUNCS = {"iadd": "add", "isub": "subtract", "imul": "multiply"}


def python_source(function: Function, header: str) -> str:
    """Print a module with one point's function, which takes the kernel's arguments and fills buffers in place."""
    printer = PythonPrinter(passes.without_checks(spelled_out(emulated(function))))
    definition = printer.definition()
    lines = [f"# {header}"]
    if printer.libm_bindings:
        lines += ["import ctypes.util", "import sys", ""]
    lines += ["import numpy as np", "", ""]
    if printer.libm_bindings:
        lines += [_LIBM_HELPER, "", *printer.libm_bindings.values(), "", ""]
    for routine in printer.routines.values():
        lines += [*routine, "", ""]
    return "\n".join([*lines, *definition, ""])


def _numpy_type(type_: Type) -> str:
    return f"np.{type_.dtype}"


class PythonPrinter(InfixPrinter):
    SYNTAX = Syntax(
        logical_and="and",
        logical_or="or",
        logical_not="not ",
        true="True",
        open_if="if %s:",
        open_else_if="elif %s:",
        open_else="else:",
        open_while="while %s:",
        close_block=(),
        empty_block=("pass",),
        end_of_statement="",
    )

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        # For each libm routine that the printed lines call, this has the line that binds its name.
        self.libm_bindings: dict[str, str] = {}
        # For each full-range routine that they call, this has the lines of its definition.
        self.routines: dict[str, list[str]] = {}

    def definition(self) -> list[str]:
        """Return the lines of the function's definition."""
        conversions = [line for param in self.function.params for line in self._conversion(param)]
        signature = f"def {self.name}({', '.join(self._parameters())}):"
        return ['@np.errstate(all="ignore")', signature, *indented(conversions), *self.body()]

    def _parameters(self) -> list[str]:
        """Spell the parameters. Python allows defaults only on the last ones, so earlier defaults are dropped."""
        params = self.function.params
        optional = list(itertools.takewhile(lambda param: param.default is not None, reversed(params)))
        parameters = []
        for param in params:
            name = self.variables.names[param.value]
            if param in optional:
                default = repr(param.default).replace("inf", "np.inf")
                parameters.append(f"{name}={default}")
            else:
                parameters.append(name)
        return parameters

    def _conversion(self, param: Param) -> list[str]:
        """Return the lines that make an argument a NumPy scalar, or a flat array with a variable for each extent."""
        name = self.variables.names[param.value]
        if not param.rank:
            return [f"{name} = {_numpy_type(param.type)}({name})"]
        extents = ", ".join(self.variables.names[extent] for extent in param.shape)
        if param.rank == 1:
            extents += ","
        lines = [f"({extents}) = np.shape({name})"]
        if not param.written:
            lines.append(f"{name} = np.asarray({name}, {_numpy_type(param.type)}).ravel()")
        elif param.rank > 1:
            # Unlike ravel(), this never copies, so the stores reach the caller's array.
            lines.append(f"{name} = {name}.flat")
        return lines

    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        text, precedence = decimal(constant)
        if not math.isfinite(constant.value):
            text = text.replace("inf", "np.inf").replace("nan", "np.nan")
        if constant.type.is_float and not type_is_implied:
            return Expression(f"{_numpy_type(constant.type)}({text})")
        return Expression(text, precedence)

    def cast(self, instr: Cast) -> Expression:
        return self.call(_numpy_type(instr.value.type), instr.args)

    def ternary(self, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
        text = (
            f"{if_true.at_least(Precedence.OR)} if {condition.at_least(Precedence.OR)} else {if_false.text}"
        )
        return Expression(text, Precedence.TERNARY)

    def integer_operation(self, instr: IntegerOperation) -> Expression:
        if WRAPS in instr.flags:
            return Expression(f"np.{_WRAPPING_UFUNCS[instr.op]}({self.listed(instr.args)}, dtype=np.int64)")
        return super().integer_operation(instr)

    def library_call(self, instr: Operation) -> Expression:
        """Call NumPy for an operator whose bits IEEE 754 fixes, and the C library for any other.

        A routine of the C library is also added to `libm_bindings`.
        """
        if FULL_RANGE in instr.flags:
            return self.call(self._added_routine(instr), instr.args)
        operator = OPERATORS[instr.op]
        if operator.numpy and not operator.is_libm_call:
            return self.call(f"np.{operator.numpy}", instr.args)
        type_ = instr.value.type
        name = libm.symbol(instr.op, type_)
        self.libm_bindings[name] = f'{name} = libm("{name}", {_numpy_type(type_)}, {operator.arity})'
        return Expression(f"{name}({self.listed(instr.args, type_is_implied=True)})")

    def _added_routine(self, instr: Operation) -> str:
        """Add the operation's full-range routine to `routines`, and return its name."""
        routine = routine_function(instr.op, instr.value.type)
        printer = PythonPrinter(spelled_out(routine))
        printer.name = routine.name
        self.routines[routine.name] = printer.definition()
        self.libm_bindings |= printer.libm_bindings
        return routine.name

    def assignment(self, statement: Assign) -> list[str]:
        return [self.update(statement.name, statement.source)]

    def return_statement(self, instr: Return, *, is_nested: bool) -> list[str]:
        return [f"return {self.listed(instr.args)}" if instr.args else "return"]

    def local_array(self, instr: Alloca) -> list[str]:
        name = self.variables.names[instr.value]
        length = self.operand(instr.length).text
        count = f"np.maximum({length}, 0)" if instr.count is None else length
        return [f"{name} = np.zeros({count}, {_numpy_type(instr.element_type)})"]

    def table(self, instr: Table) -> list[str]:
        name = self.variables.names[instr.value]
        constants = [Const(value, instr.element_type) for value in instr.values]
        values = self.listed(constants, type_is_implied=True)
        return [f"{name} = np.array([{values}], {_numpy_type(instr.element_type)})"]
