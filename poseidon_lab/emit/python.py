"""Python source. It computes with NumPy's scalars, which follow IEEE 754 where Python's floats would raise."""

import itertools
import math
import re
import textwrap
from typing import Self

import numpy as np

from poseidon_lab.emit import python_library
from poseidon_lab.emit.infix import Expression, InfixPrinter, Precedence, Syntax, decimal, indented
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.reader import ReaderPrinter
from poseidon_lab.emit.statements import Assign
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background, for_reader
from poseidon_lab.emit.wrapping import WIDTH, wrapped
from poseidon_lab.ir import naming
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    WRAPS,
    Alloca,
    Cast,
    IntegerOperation,
    Operation,
    Primitive,
    Return,
    Table,
)
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.primitives import EXPONENT_OPS, spelled_out
from poseidon_lab.ir.types import F32, Type
from poseidon_lab.ir.values import Const

# A docstring is indented, and has quotes at both ends.
_DOCSTRING_WIDTH = WIDTH - 10
# Unlike Python's operators, these ufuncs wrap around even where both operands are Python's integers.
_WRAPPING_UFUNCS = {"iadd": "add", "isub": "subtract", "imul": "multiply"}


def python_source(function: Function, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print a module with one point's function, which takes the kernel's arguments and fills buffers in place."""
    function = spelled_out(emulated(function), EXPONENT_OPS)
    printer = _ModulePrinter(for_reader(function, background), background.commentary)
    definition = printer.kernel_definition()
    scope = printer.scope
    imports = [line for line in python_library.IMPORTS.values() if line in scope.imports]
    head = [*commented("#", header), *imports, *([""] if imports else []), "import numpy as np"]
    if scope.constants:
        head += ["", *scope.constants]
    return "\n\n\n".join(["\n".join(head), *scope.helpers, definition]) + "\n"


def docstring_lines(text: str) -> list[str]:
    """Return the lines of a docstring with this text."""
    escaped = "".join(
        letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1]
        for letter in text.replace("\\", "\\\\")
    )
    # Two quotes in a row, or one at the end, could close the string.
    lines = re.sub(r'"(?="|\Z)', r'\\"', escaped).split("\n")
    if len(lines) == 1:
        return [f'"""{lines[0]}"""'] if text else []
    return [f'"""{lines[0]}', *lines[1:], '"""']


def _numpy_type(type_: Type) -> str:
    return f"np.{type_.dtype}"


class PythonPrinter(InfixPrinter):
    """Spells Python's statements and expressions. A subclass says how it calls the math library."""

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

    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        text, precedence = decimal(constant)
        if not math.isfinite(constant.value):
            text = text.replace("inf", "np.inf").replace("nan", "np.nan")
        elif constant.type is F32 and np.float32(float(text)) != constant.value:
            # The shortest digits for binary32 would be rounded twice on the way.
            text = repr(constant.value)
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

    def assignment(self, statement: Assign) -> list[str]:
        return [self.update(statement.name, statement.source)]

    def return_statement(self, instr: Return, *, is_nested: bool) -> list[str]:
        if instr.args:
            return [f"return {self.listed(instr.args)}"]
        return ["return"] if is_nested else []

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


class _ModulePrinter(ReaderPrinter, PythonPrinter):
    """Prints a function for a reader, and collects what its module must define."""

    IS_FINITE = "np.isfinite"
    FILE_NAMES = naming.PYTHON_MODULE_NAMES

    def identifier(self, text: str) -> str:
        return naming.python_identifier(text)

    def kernel_definition(self) -> str:
        """Print the kernel's function. If other languages cannot give it its own name, it has theirs as well."""
        common_name = self.name
        self.name = naming.python_function_name(self.function.name)
        self.scope.reserve(self.name)
        start = [line for param in self.function.params for line in self._conversion(param)]
        definition = f'@np.errstate(all="ignore")\n{self._definition(self.commentary.docstring, start)}'
        if self.name == common_name:
            return definition
        return f"{definition}\n\n\n# This is its name in the other printed languages.\n{common_name} = {self.name}"

    def _definition(self, docstring: str, start: list[str]) -> str:
        signature = wrapped([f"def {self.name}({', '.join(self._parameters())}):"], needs_brackets=True)
        body = wrapped([*indented(start), *self.body()], needs_brackets=True)
        return "\n".join(
            [*signature, *(line.rstrip(" ") for line in indented(docstring_lines(docstring))), *body]
        )

    def _parameters(self) -> list[str]:
        """Spell the parameters. Python allows defaults only on the last ones, so earlier defaults are dropped."""
        params = self.function.params
        optional = list(itertools.takewhile(lambda param: param.default is not None, reversed(params)))
        parameters = []
        for param in params:
            name = self.variables.names[param.value]
            if param in optional:
                default = repr(param.default).replace("inf", "np.inf").replace("nan", "np.nan")
                parameters.append(f"{name}={default}")
            else:
                parameters.append(name)
        return parameters

    def _conversion(self, param: Param) -> list[str]:
        """Return the lines that make an argument a NumPy scalar, or a flat array with a variable for each extent."""
        name = self.variables.names[param.value]
        if not param.rank:
            return [f"{name} = {_numpy_type(param.type)}({name})"]
        lines = []
        if any(self.function.users[extent] for extent in param.shape):
            extents = ", ".join(self.variables.names[extent] for extent in param.shape)
            lines.append(f"{extents if param.rank > 1 else f'({extents},)'} = np.shape({name})")
        if not param.written:
            lines.append(f"{name} = np.asarray({name}, {_numpy_type(param.type)}).ravel()")
        elif param.rank > 1:
            # Unlike ravel(), this never copies, so the stores reach the caller's array.
            lines.append(f"{name} = {name}.flat")
        return lines

    def define_helper(self, printer: Self, purpose: str) -> None:
        docstring = "\n".join(textwrap.wrap(purpose, _DOCSTRING_WIDTH))
        self.scope.helpers[printer._definition(docstring, [])] = None

    def constant_name(self, constant: NamedConst) -> str:
        key = constant.name, constant.type, constant.value
        name = self.scope.name_for(key, naming.python_function_name(constant.name))
        self.scope.constants[f"{name} = {self.literal(constant)}"] = None
        return name

    def primitive(self, instr: Primitive) -> Expression:
        return self._call_definition(instr)

    def library_call(self, instr: Operation) -> Expression:
        if instr.op in python_library.IN_NUMPY:
            return self.call(f"np.{OPERATORS[instr.op].numpy}", instr.args)
        return self._call_definition(instr)

    def _call_definition(self, instr: Operation | Primitive) -> Expression:
        """Call the module's own function for an operator, and have it defined."""
        type_ = instr.value.type
        loader = ""
        if python_library.needs_ctypes(instr.op, type_):
            loader = self.scope.name_for("loader", "libm")
            self._define(python_library.LOADER.format(name=loader))
        name = self.scope.name_for((instr.op, type_), python_library.usual_name(instr.op, type_))
        self._define(python_library.definition(instr.op, type_, name, loader))
        return Expression(f"{name}({self.listed(instr.args, type_is_implied=True)})")

    def _define(self, definition: str) -> None:
        self.scope.helpers[definition] = None
        self.scope.imports |= {
            line: None for word, line in python_library.IMPORTS.items() if word in definition
        }
