"""FPCore source. It has no statements, so each `if` and each loop becomes the value of what it assigns.

FPCore has no integers either. They are written as binary64 numbers, which hold any index or count exactly.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.emit.comments import fall_back_comments
from poseidon_lab.emit.infix import decimal
from poseidon_lab.emit.jump_removal import without_jumps
from poseidon_lab.emit.notes import commented
from poseidon_lab.emit.statements import Assign, FlagTest, If, Loop, Statement, assigned_variables
from poseidon_lab.emit.structure import structure
from poseidon_lab.emit.tidying.helpers import Outlined
from poseidon_lab.emit.tidying.names import with_names
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background
from poseidon_lab.emit.variables import allocate
from poseidon_lab.errors import LabError
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.expr import SYMBOLS, Expr
from poseidon_lab.ir.full_range.calls import with_routines_inline
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import (
    WRAPS,
    Alloca,
    Cast,
    Comparison,
    Computation,
    IntegerOperation,
    Load,
    Select,
    Store,
    Table,
)
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import BOOL, F64, I64, Type
from poseidon_lab.ir.values import Const, Operand

# Any other instruction is called by its own name.
_OPERATOR_NAMES = SYMBOLS | {"iadd": "+", "isub": "-", "imul": "*", "select": "if", "rint": "nearbyint"}
_BITWISE_OPS = ("iand", "ior", "ixor")
# A wrapping operation with a larger constant belongs to a hash or a random generator, and relies on wrapping.
_LARGEST_STRIDE = 2**24
# A longer form is broken into a line for each part.
_LINE_LENGTH = 90
# A binding's further lines line up under the first binding, after `(let* (`.
_BINDING_INDENT = " " * len("(let* (")


def fpcore_source(function: Function, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print one point's function as an FPCore, or raise a LabError if the language cannot express it."""
    function = passes.without_checks(spelled_out(with_routines_inline(emulated(function))))
    if feature := _inexpressible_feature(function):
        raise LabError(
            f"{function.name} uses {feature}, which the lab cannot write as FPCore. Try 'c' or 'python'."
        )
    printer = _FpcorePrinter(with_names(Outlined(function)).function)
    body = textwrap.indent(printer.body(), " ")
    title = function.name.replace("\\", "\\\\").replace('"', '\\"')
    properties = f' :name "{title}"\n :precision {printer.precision.format.name}'
    comments = "\n".join([*commented(";;", header), *commented(";;", background.description)])
    return f"{comments}\n(FPCore ({' '.join(printer.arguments())})\n{properties}\n{body})\n"


def _inexpressible_feature(function: Function) -> str | None:
    """Name a feature of the function that cannot be printed as FPCore, or return None if it has none."""
    takes_arrays = any(param.rank for param in function.params)
    for instr in function.instructions():
        if instr.op in _BITWISE_OPS:
            return "bitwise operations"
        if takes_arrays or isinstance(instr, Load | Store | Alloca | Table):
            return "arrays"
    return None


class _Term(NamedTuple):
    """An FPCore expression, with the variables that are free in it."""

    text: str
    reads: set[str]


class _Binding(NamedTuple):
    name: str
    text: str

    def __str__(self) -> str:
        return f"[{self.name} {self.text}]"


class _FpcorePrinter:
    """Prints one function. A `context` is the format that FPCore rounds to where an expression stands."""

    def __init__(self, function: Function) -> None:
        self.precision = function.results[0]
        self._function = function
        self._variables = allocate(function)
        self._taken = set(self._variables.names.values())

    def arguments(self) -> list[str]:
        """Spell the arguments, each with its precision where that is not the FPCore's own."""
        arguments = []
        for param in self._function.params:
            name = self._variables.names[param.value]
            if param.type is I64:
                arguments.append(f"(! :precision integer {name})")
            else:
                arguments.append(_rounded_to(param.type, name, self.precision))
        return arguments

    def body(self) -> str:
        """Return the function's body as one expression for its results."""
        results = [self._fresh_name("result") for _ in self._function.results]
        structured = structure(self._variables, early_returns=False)
        statements = without_jumps(structured, results, self._fresh_name)
        text, reads = self._values_after(statements, results)
        # A variable that only some paths assign still needs a binding on the other paths.
        unbound = reads - {self._variables.names[param.value] for param in self._function.params}
        if not unbound:
            return text
        types = assigned_variables(statements)
        defaults = [_Binding(name, "FALSE" if types.get(name) is BOOL else "0") for name in sorted(unbound)]
        return _form("let", _bindings(defaults), text)

    def _fresh_name(self, stem: str) -> str:
        name = naming.unused(stem, self._taken)
        self._taken.add(name)
        return name

    def _values_after(self, statements: Sequence[Statement], wanted: Sequence[str]) -> _Term:
        """Return an expression for the `wanted` variables once the statements have run.

        It walks backwards, and binds only what a later binding or the result needs.
        """
        needed = set(wanted)
        bindings: list[_Binding] = []
        for statement in reversed(statements):
            names = [name for name in assigned_variables([statement]) if name in needed]
            if names:
                text, reads = self._statement(statement, names)
                needed = needed.difference(names) | reads
                bindings = self._unpacking(names, text) + bindings
        result = _bundle(wanted)
        # A last binding of the very variable that is wanted can be the result itself.
        if bindings and bindings[-1].name == result:
            result = bindings.pop().text
        if bindings:
            result = _form("let*", _bindings(bindings), result)
        return _Term(result, needed)

    def _unpacking(self, names: Sequence[str], bundle: str) -> list[_Binding]:
        """Return the bindings that set the variables `names` from `bundle`: a single value, or an array of several."""
        if len(names) == 1:
            return [_Binding(names[0], bundle)]
        array = self._fresh_name("values")
        elements = [_Binding(name, f"(ref {array} {position})") for position, name in enumerate(names)]
        return [_Binding(array, bundle), *elements]

    def _statement(self, statement: Statement, wanted: Sequence[str]) -> _Term:
        """Return an expression for the `wanted` variables after the statement, as an array if there are several."""
        match statement:
            case Assign():
                return self._term(statement.source)
            case If():
                test = self._term(statement.condition)
                if_true = self._values_after(statement.if_true, wanted)
                if_false = self._values_after(statement.if_false, wanted)
                remarks = [f";; {comment.text}\n" for comment in fall_back_comments(statement)]
                text = _form("if", test.text, if_true.text, "".join([*remarks, if_false.text]))
                return _Term(text, test.reads | if_true.reads | if_false.reads)
            case Loop():
                return self._loop(statement, wanted)
            case _:
                raise AssertionError("No other statement assigns a variable.")

    def _loop(self, loop: Loop, wanted: Sequence[str]) -> _Term:
        """Return a `while` expression for the `wanted` variables after the loop.

        It carries only the variables that are needed: by the test, by the result, or by the update of a carried
        variable.
        """
        assert loop.condition is not None
        test = self._term(loop.condition)
        reads = test.reads | set(wanted)
        assigned = assigned_variables(loop.body)
        updates: dict[str, str] = {}
        while lacking := [name for name in assigned if name in reads and name not in updates]:
            name = lacking[0]
            update = self._values_after(loop.body, [name])
            updates[name] = update.text
            reads |= update.reads
        # Each variable starts with the value that it has outside the loop.
        carried = [_Binding(name, f"{name} {updates[name]}") for name in assigned if name in updates]
        return _Term(_form("while", test.text, _bindings(carried), _bundle(wanted)), reads)

    def _term(self, source: Computation | Operand | FlagTest | str) -> _Term:
        """Print a condition, or the right-hand side of an assignment."""
        if isinstance(source, str):
            return _Term(source, {source})
        if isinstance(source, FlagTest):
            return _Term(f"(== {source.name} {source.value})", {source.name})
        if isinstance(source, Operand):
            return _Term(self._operand(source, self.precision), self._variables.read_by([source]))
        return _Term(self._expression(source, self.precision), self._variables.read_by(source.args))

    def _operand(self, operand: Operand, context: Type) -> str:
        if isinstance(operand, Const):
            return _constant(operand, context)
        if operand in self._variables.inlined:
            return self._expression(self._variables.inlined[operand], context)
        return self._variables.names[operand]

    def _expression(self, instr: Computation, context: Type) -> str:
        """Print an instruction with its operands, annotated with its precision if that differs from `context`.

        Raises a LabError for integer arithmetic that relies on wrapping around.
        """
        if WRAPS in instr.flags and any(map(_is_large_constant, instr.args)):
            raise LabError("FPCore has no integers that wrap around, and this kernel needs them.")
        rounds = instr.value.type is not BOOL and not isinstance(instr, Select)
        precision = _format_for(instr.value.type) if rounds else context
        operands = [self._operand(operand, precision) for operand in instr.args]
        return _rounded_to(precision, _application(instr, operands), context)


def _application(instr: Computation, operands: Sequence[str]) -> str:
    """Apply the instruction's operator to printed operands, or a formula for it where FPCore lacks it."""
    match instr:
        case Cast() if instr.operand.type is BOOL:
            return _as_number(operands[0])
        case Cast() if instr.value.type is I64:
            # Adding 0 removes a negative zero, which an integer does not have.
            return f"(+ (trunc {operands[0]}) 0)"
        case IntegerOperation(op="idiv"):
            return f"(floor (/ {operands[0]} {operands[1]}))"
        case IntegerOperation(op="imod"):
            dividend, divisor = operands
            return f"(- {dividend} (* {divisor} (floor (/ {dividend} {divisor}))))"
        case Comparison(op="eq" | "ne") if instr.left.type is BOOL:
            return f"({SYMBOLS[instr.op]} {_as_number(operands[0])} {_as_number(operands[1])})"
        case _:
            return f"({_OPERATOR_NAMES.get(instr.op, instr.op)} {' '.join(operands)})"


def _as_number(truth_value: str) -> str:
    return f"(if {truth_value} 1 0)"


def _is_large_constant(operand: Operand) -> bool:
    return isinstance(operand, Const) and abs(operand.value) > _LARGEST_STRIDE


def _constant(constant: Const, context: Type) -> str:
    if constant.type is BOOL:
        return "TRUE" if constant.value else "FALSE"
    return _rounded_to(_format_for(constant.type), _number(constant), context)


def _number(constant: Const) -> str:
    if math.isnan(constant.value):
        return "NAN"
    if math.isinf(constant.value):
        return "INFINITY" if constant.value > 0 else "(- INFINITY)"
    is_named_in_fpcore = constant.exact in (Expr("PI"), Expr("E"))
    if is_named_in_fpcore:
        return constant.meaning.op
    digits = decimal(constant).text
    # An FPCore literal is a real number, which has only one zero.
    return "(- 0.0)" if digits == "-0.0" else digits


def _format_for(type_: Type) -> Type:
    """Return the format in which FPCore holds a value of this type: binary64 for an integer."""
    return F64 if type_ is I64 else type_


def _rounded_to(precision: Type, text: str, context: Type) -> str:
    """Annotate an expression with its precision, unless its context has that already."""
    return text if precision is context else f"(! :precision {precision.format.name} {text})"


def _bundle(names: Sequence[str]) -> str:
    """Spell several variables as one value, which is an array of them."""
    return names[0] if len(names) == 1 else f"(array {' '.join(names)})"


def _form(head: str, first: str, *others: str) -> str:
    """Spell `(head first others...)`: on one line if it is short, and else with a line for each of the others."""
    flat = f"({' '.join([head, first, *others])})"
    if len(flat) <= _LINE_LENGTH and "\n" not in flat:
        return flat
    lines = [f"({head} {first}", *(textwrap.indent(part, "  ") for part in others)]
    return "\n".join(lines) + ")"


def _bindings(bindings: Sequence[_Binding]) -> str:
    """Spell the list of bindings of a `let` or a `while`, with a line for each."""
    text = "\n".join(map(str, bindings))
    return "(" + text.replace("\n", "\n" + _BINDING_INDENT) + ")"
