"""Prints a function in C. `c_file` adds what a reader needs."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from poseidon_lab.emit.infix import Expression, InfixPrinter, Precedence, Syntax, decimal, indented
from poseidon_lab.emit.scopes import with_declarations
from poseidon_lab.emit.statements import Assign, Condition, Declare, For, Loop, Statement
from poseidon_lab.ir import libm, naming, passes
from poseidon_lab.ir.full_range.calls import routine_function
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    FULL_RANGE,
    WRAPS,
    Alloca,
    Cast,
    IntegerOperation,
    Operation,
    Primitive,
    Return,
    Table,
)
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS
from poseidon_lab.ir.primitives import EXPONENT_OPS
from poseidon_lab.ir.types import BF16, BOOL, F16, F32, F64, I64
from poseidon_lab.ir.values import Const

C_TYPES = {
    F64: "double",
    F32: "float",
    I64: "long long",
    BOOL: "int",
    # Only CUDA source has 16-bit floats, and it holds them as bits.
    F16: "unsigned short",
    BF16: "unsigned short",
}
# These unsigned types hold a float's bits.
C_WORDS = {F64: "unsigned long long", F32: "unsigned"}
# C's division rounds towards zero, and the IR's towards minus infinity.
_FLOOR_DIV = "a / b - (a % b != 0 && (a < 0) != (b < 0))"
_FLOOR_MOD = "a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)"
# This frees `old`, and returns a buffer for `count` elements, or null. The bound keeps the product from overflowing.
_REALLOCATE = """\
static {qualifier}void *lab_reallocate(void *old, long long count, long long element_bytes) {{
    free(old);
    if (count > (1LL << 40)) return 0;
    return malloc((count > 0 ? count : 1) * element_bytes);
}}"""


def marked_source(function: Function) -> str:
    """Print a C file with the function, and a wrapper `<name>_optimized` that asks Poseidon to optimize it.

    The wrapper has the same signature, and calls the function through the marker `__poseidon_fp_optimize`.
    """
    printer = CPrinter(passes.without_checks(function))
    parameters = printer.parameters()
    # The marker is declared with each argument's own type, since a variadic one would widen a float.
    marker_types = "".join(f", int, {parameter.type}" for parameter in parameters)
    arguments = "".join(f", enzyme_const, {parameter.name}" for parameter in parameters)
    call = f"__poseidon_fp_optimize((void *){printer.name}{arguments});"
    lines = [
        "#include <math.h>",
        "",
        "extern int enzyme_const;",
        f"extern {printer.result_type} __poseidon_fp_optimize(void *{marker_types});",
        "",
        printer.definition(),
        f"{printer.result_type} {printer.name}_optimized({parameter_list(parameters)}) {{",
        f"    return {call}" if printer.returns_value else f"    {call}",
        "}",
    ]
    return "\n".join([*lines, ""])


class Parameter(NamedTuple):
    """A parameter of a C function. It prints as its declaration."""

    type: str
    name: str

    def __str__(self) -> str:
        space = "" if self.type.endswith("*") else " "
        return f"{self.type}{space}{self.name}"


def parameter_list(parameters: Iterable[Parameter]) -> str:
    return ", ".join(map(str, parameters)) or "void"


class CPrinter(InfixPrinter):
    """Prints a C function. One result is returned, and several are written through pointers.

    An array is passed as a pointer, followed by its extents.
    """

    SYNTAX = Syntax(
        logical_and="&&",
        logical_or="||",
        logical_not="!",
        true="1",
        open_if="if (%s) {",
        open_else_if="} else if (%s) {",
        open_else="} else {",
        open_while="while (%s) {",
        close_block=("}",),
        empty_block=(),
        end_of_statement=";",
        comment="//",
    )
    # This stands in front of the result type of every function that is printed.
    QUALIFIER = ""
    RESTRICT = "__restrict__"
    # These lines declare `malloc`, `free` and `abort`.
    HEAP_HEADERS: tuple[str, ...] = ("#include <stdlib.h>",)

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.returns_value = len(function.results) == 1
        self.result_type = C_TYPES[function.results[0]] if self.returns_value else "void"
        taken = set(self.variables.names.values())
        self.result_names = [naming.unused(f"result{i}", taken) for i in range(len(function.results))]
        # Printing the body collects the helper functions that it calls, as keys, and the arrays that it uses.
        self._helpers: dict[str, None] = {}
        self.array_declarations: list[str] = []
        # This has the variables that are in scope at the statement that is being printed.
        self._declared = {self.variables.names[value] for value in function.argument_values}
        self.statements = with_declarations(self.statements, self.variables)

    def definition(self) -> str:
        """Print the function, after the helper functions that it calls.

        Call this only once, since printing records which variables and arrays have been declared.
        """
        own = self.own_definition()
        return "\n".join([*self._helpers, "", own]) if self._helpers else own

    def own_definition(self) -> str:
        """Print the function alone, and collect the helper functions that it calls."""
        body = self.body()
        signature = f"{self.QUALIFIER}{self.result_type} {self.name}({parameter_list(self.parameters())})"
        return "\n".join([f"{signature} {{", *indented(self.declarations()), *body, "}", ""])

    def declarations(self) -> list[str]:
        """Return the lines that open the function's body. They are known once that has been printed."""
        return self.array_declarations

    def parameters(self) -> list[Parameter]:
        """List the C parameters: each argument with its extents, then pointers for the results if there are several."""
        names = self.variables.names
        parameters = []
        for param in self.function.params:
            parameters.append(Parameter(self._parameter_type(param), names[param.value]))
            parameters += [Parameter("long long", names[extent]) for extent in param.shape]
        if not self.returns_value:
            for type_, name in zip(self.function.results, self.result_names):
                parameters.append(Parameter(f"{C_TYPES[type_]} *", name))
        return parameters

    def _parameter_type(self, param: Param) -> str:
        if not param.rank:
            return C_TYPES[param.type]
        const = "" if param.written else "const "
        # The lab compiles arrays as independent, which matters to a C compiler only if one of them is written.
        restrict = self.RESTRICT if self.function.buffers else ""
        return f"{const}{C_TYPES[param.type]} *{restrict}"

    def add_helper(self, definition: str) -> None:
        """Have a helper function printed in front of the function, once however often it is added."""
        self._helpers[definition] = None

    def constant(self, constant: Const, *, type_is_implied: bool) -> Expression:
        if not constant.type.is_float:
            return _integer_literal(int(constant.value))
        text, precedence = decimal(constant)
        if math.isfinite(constant.value):
            return Expression(text + constant.type.format.libm_suffix, precedence)
        # The macros of <math.h> are binary32 constants.
        macro = text.upper().replace("INF", "INFINITY")
        return Expression(f"(double){macro}" if constant.type is F64 else macro, Precedence.UNARY)

    def cast(self, instr: Cast) -> Expression:
        operand = self.operand(instr.operand).at_least(Precedence.UNARY)
        return Expression(f"({C_TYPES[instr.value.type]}){operand}", Precedence.UNARY)

    def ternary(self, condition: Expression, if_true: Expression, if_false: Expression) -> Expression:
        text = f"{condition.at_least(Precedence.OR)} ? {if_true.at_least(Precedence.OR)} : {if_false.text}"
        return Expression(text, Precedence.TERNARY)

    def library_call(self, instr: Operation) -> Expression:
        if FULL_RANGE in instr.flags:
            return self.call(self._added_routine(instr), instr.args)
        return self.call(libm.symbol(instr.op, instr.value.type), instr.args)

    def _added_routine(self, instr: Operation) -> str:
        """Add the operation's full-range routine to the helper functions, after its own, and return its name."""
        routine = routine_function(instr.op, instr.value.type)
        printer = _RoutinePrinter(routine, self.QUALIFIER)
        definition = printer.own_definition()
        self._helpers |= printer._helpers
        self.add_helper(f"static {definition}".rstrip())
        return routine.name

    def integer_operation(self, instr: IntegerOperation) -> Expression:
        if instr.op == "idiv":
            return self._integer_helper_call("floor_div", _FLOOR_DIV, instr)
        if instr.op == "imod":
            return self._integer_helper_call("floor_mod", _FLOOR_MOD, instr)
        if WRAPS in instr.flags:
            name = "lab_wrapping_" + instr.op.removeprefix("i")
            return self._integer_helper_call(name, wrapping_expression(instr.op), instr)
        return super().integer_operation(instr)

    def _integer_helper_call(self, name: str, result: str, instr: IntegerOperation) -> Expression:
        """Call a helper function that returns `result`, which is an expression in `a` and `b`."""
        self.add_helper(
            f"static {self.QUALIFIER}long long {name}(long long a, long long b) {{ return {result}; }}"
        )
        return self.call(name, instr.args)

    def primitive(self, instr: Primitive) -> Expression:
        """Call a helper function for "pow2" or "logb", which shifts a number into or out of the exponent's field."""
        assert instr.op in EXPONENT_OPS
        type_ = instr.value.type
        real = C_TYPES[type_]
        suffix = type_.format.libm_suffix
        fraction_bits = type_.format.precision - 1
        bias = type_.format.emax
        union = f"union {{ {real} real; {C_WORDS[type_]} bits; }} u"
        if instr.op == "pow2":
            name = f"pow2{suffix}"
            # A float of this size has units in its last place, so the low bits of the sum are the biased exponent.
            offset = f"{2**fraction_bits + bias}.0{suffix}"
            body = f"{union} = {{x + {offset}}}; u.bits <<= {fraction_bits}; return u.real;"
        else:
            name = f"exponent_of{suffix}"
            body = f"{union} = {{x}}; return ({real})(int)(u.bits >> {fraction_bits}) - {bias};"
        self.add_helper(f"static {self.QUALIFIER}{real} {name}({real} x) {{ {body} }}")
        return self.call(name, instr.args)

    def block(self, statements: Sequence[Statement], *, is_nested: bool = True) -> list[str]:
        outer = set(self._declared)
        lines = super().block(statements, is_nested=is_nested)
        self._declared = outer
        return lines

    def declaration(self, statement: Declare) -> list[str]:
        self._declared.update(statement.names)
        names = [f"{name} = 0" if statement.is_zeroed else name for name in statement.names]
        return [f"{C_TYPES[statement.type]} {', '.join(names)};"]

    def assignment(self, statement: Assign) -> list[str]:
        """Print an assignment, as a declaration if the variable is not in scope."""
        if statement.name in self._declared:
            return [f"{self.update(statement.name, statement.source)};"]
        self._declared.add(statement.name)
        return [f"{C_TYPES[statement.type]} {statement.name} = {self.assigned_text(statement)};"]

    def counted_loop(self, loop: For) -> list[str]:
        outer = set(self._declared)
        counter = loop.start.name
        (start,) = self.assignment(loop.start)
        test = f"{counter} {COMPARISONS[loop.comparison]} {self.operand(loop.stop).at_least(Precedence.SUM)}"
        sign = "+" if loop.step > 0 else "-"
        step = f"{counter}{sign}{sign}" if abs(loop.step) == 1 else f"{counter} {sign}= {abs(loop.step)}"
        body = self.block(loop.body)
        self._declared = outer
        return [f"for ({start} {test}; {step}) {{", *body, "}"]

    def loop_with_last_test(self, loop: Loop, condition: Condition) -> list[str]:
        return [
            "do {",
            *self.block(loop.body),
            f"}} while ({self.condition(condition, negated=loop.is_negated)});",
        ]

    def return_statement(self, instr: Return, *, is_nested: bool) -> list[str]:
        frees = self.frees()
        if self.returns_value and not frees:
            return [f"return {self.listed(instr.args)};"]
        if self.returns_value:
            # The result may be an expression that reads one of the arrays.
            kept = f"{self.result_type} lab_result = {self.listed(instr.args)};"
            return [kept, *frees, "return lab_result;"]
        lines = [
            f"*{name} = {self.operand(result).text};" for name, result in zip(self.result_names, instr.args)
        ]
        lines += frees
        if is_nested:
            lines.append("return;")
        return lines

    def local_array(self, instr: Alloca) -> list[str]:
        """Add the array to `array_declarations`, and return the lines that allocate it and fill it with zeros."""
        name = self.variables.names[instr.value]
        element = C_TYPES[instr.element_type]
        length = self.operand(instr.length).at_least(Precedence.SUM)
        lines = []
        if instr.count is None:
            self.array_declarations.append(f"{element} *{name} = 0;")
            lines += self._heap_allocation(name, element, length)
        else:
            self.array_declarations.append(f"{element} {name}[{length}];")
        if instr.zeroed:
            counter = "long long" if instr.count is None else "int"
            lines.append(f"for ({counter} lab_i = 0; lab_i < {length}; lab_i++) {name}[lab_i] = 0;")
        return lines

    def _heap_allocation(self, name: str, element: str, length: str) -> list[str]:
        """Return the lines that give the array `name` a new buffer, and leave the function if there is no room."""
        for line in self.HEAP_HEADERS:
            self.add_helper(line)
        self.add_helper(_REALLOCATE.format(qualifier=self.QUALIFIER))
        return [
            f"{name} = ({element} *)lab_reallocate({name}, {length}, sizeof({element}));",
            f"if (!{name}) {self.without_memory()}",
        ]

    def without_memory(self) -> str:
        """Spell the statement that runs if there is no room for a local array."""
        return "abort();"

    def frees(self) -> list[str]:
        """Return the statements that must come before each `return`."""
        arrays = [instr for instr in self.function.instructions() if isinstance(instr, Alloca)]
        return [f"free({self.variables.names[array.value]});" for array in arrays if array.count is None]

    def table(self, instr: Table) -> list[str]:
        """Add a table of constants to `array_declarations`. It needs no line in the body."""
        name = self.variables.names[instr.value]
        values = self.listed(Const(value, instr.element_type) for value in instr.values)
        self.array_declarations.append(f"static const {C_TYPES[instr.element_type]} {name}[] = {{{values}}};")
        return []


class _RoutinePrinter(CPrinter):
    """Prints a full-range routine under the lab's own name for it, for a function with this qualifier to call."""

    def __init__(self, routine: Function, qualifier: str) -> None:
        super().__init__(routine)
        self.name = routine.name
        self.QUALIFIER = qualifier


def wrapping_expression(op: str) -> str:
    """Spell an integer operation on `a` and `b` modulo 2**64. In C, only unsigned integers may overflow."""
    return f"(long long)((unsigned long long)a {INTEGER_OPS[op]} (unsigned long long)b)"


def _integer_literal(value: int) -> Expression:
    if value == -(2**63):
        # C has no negative literals, and clang and NVRTC read 2**63 as an unsigned one.
        return Expression(f"({value + 1}LL - 1)")
    suffix = "LL" if abs(value) >= 2**31 else ""
    return Expression(f"{value}{suffix}", Precedence.UNARY if value < 0 else Precedence.ATOM)
