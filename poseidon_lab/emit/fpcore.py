"""FPCore source. It has no statements, so each `if` and loop becomes the value of what it assigns."""

import math
import textwrap
from collections.abc import Sequence

from poseidon_lab.emit.infix import decimal
from poseidon_lab.emit.structure import (
    BREAK,
    Assign,
    Flag,
    If,
    Jump,
    Loop,
    Return,
    Statement,
    assignments,
    structure,
)
from poseidon_lab.emit.variables import allocate
from poseidon_lab.errors import LabError
from poseidon_lab.ir import naming, passes
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.expr import SYMBOLS, Expr
from poseidon_lab.ir.function import WRAPS, Const, Function, Instr, Operand, integer
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import BOOL, F64, I64, Type

_SPELLING = SYMBOLS | {"iadd": "+", "isub": "-", "imul": "*", "select": "if", "rint": "nearbyint"}
_INEXPRESSIBLE = dict.fromkeys(["load", "store", "alloca", "table"], "arrays")
_INEXPRESSIBLE |= dict.fromkeys(["iand", "ior", "ixor"], "bitwise operations")
# An unsigned operation with a larger constant is part of a hash or a generator, and not of an index.
_LARGEST_STRIDE = 2**24
_GOING, _CONTINUED, _BROKEN = range(3)


def _form(head: str, *parts: str) -> str:
    flat = f"({head} {' '.join(parts)})"
    if len(flat) <= 90 and "\n" not in flat:
        return flat
    return f"({head} {parts[0]}" + "".join("\n" + textwrap.indent(part, "  ") for part in parts[1:]) + ")"


def _bindings(rows: Sequence[str]) -> str:
    return "(" + "\n".join(f"[{row}]" for row in rows).replace("\n", "\n       ") + ")"


class _Printer:
    def __init__(self, function: Function) -> None:
        self.function, self.variables = function, allocate(function)
        self.precision = function.results[0]
        self.taken = set(self.variables.names.values())
        self.results = [self.fresh("result") for _ in function.results]

    def fresh(self, stem: str) -> str:
        self.taken.add(name := naming.unused(stem, self.taken))
        return name

    def within(self, type_: Type, context: Type, text: str) -> str:
        """`text`, rounded to `type_` where the `context` is another precision. Integers are binary64."""
        return text if type_ is context else f"(! :precision {type_.format.name} {text})"

    def operand(self, operand: Operand, context: Type) -> str:
        if not isinstance(operand, Const):
            name = self.variables.names.get(operand)
            return name or self.expression(self.function.definition[operand], context)
        if operand.type is BOOL:
            return "TRUE" if operand.value else "FALSE"
        text = decimal(operand)[0]
        if not math.isfinite(operand.value):
            text = "NAN" if math.isnan(operand.value) else "INFINITY" if operand.value > 0 else "(- INFINITY)"
        elif operand.exact in (Expr("PI"), Expr("E")):
            text = operand.meaning.op
        elif text == "-0.0":
            text = "(- 0.0)"
        return self.within(F64 if operand.type is I64 else operand.type, context, text)

    def expression(self, instr: Instr, context: Type) -> str:
        op, type_ = instr.op, instr.value.type
        sizes = [abs(arg.value) for arg in instr.args if isinstance(arg, Const)]
        if WRAPS in instr.flags and max(sizes, default=0) > _LARGEST_STRIDE:
            raise LabError("FPCore has no integers that wrap around, and this kernel needs them.")
        own = context if type_ is BOOL or op == "select" else F64 if type_ is I64 else type_
        args = [self.operand(arg, own) for arg in instr.args]
        if op == "cast" and instr.args[0].type is BOOL:
            text = f"(if {args[0]} 1 0)"
        elif op == "cast" and type_ is I64:
            text = f"(+ (trunc {args[0]}) 0)"  # an integer has no negative zero
        elif op in ("idiv", "imod"):
            text = f"(floor (/ {args[0]} {args[1]}))"
            text = text if op == "idiv" else f"(- {args[0]} (* {args[1]} {text}))"
        elif op in ("eq", "ne") and instr.args[0].type is BOOL:
            text = f"({SYMBOLS[op]} (if {args[0]} 1 0) (if {args[1]} 1 0))"
        else:
            text = f"({_SPELLING.get(op, op)} {' '.join(args)})"
        return self.within(own, context, text)

    def read(self, source: Instr | Operand | Flag | str) -> tuple[str, set[str]]:
        """The text of an expression, and the variables that it reads."""
        if isinstance(source, str):
            return source, {source}
        if isinstance(source, Flag):
            return f"(== {source.name} {source.value})", {source.name}
        operands = source.args if isinstance(source, Instr) else [source]
        reads = {self.variables.names[value] for value in self.variables.reads(operands)}
        if isinstance(source, Instr):
            return self.expression(source, self.precision), reads
        return self.operand(source, self.precision), reads

    def without_jumps(self, statements: Sequence[Statement], done: str) -> tuple[list[Statement], bool]:
        """A jump sets `done`, and what follows it is guarded. Also says whether there was one."""
        result: list[Statement] = []
        for index, statement in enumerate(statements):
            if isinstance(statement, Jump):
                return [
                    *result,
                    Assign(done, I64, integer(_BROKEN if statement == BREAK else _CONTINUED)),
                ], True
            if isinstance(statement, Return):
                result += [Assign(name, v.type, v) for name, v in zip(self.results, statement.values)]
            elif isinstance(statement, Loop):
                result += self.plain_loop(statement)
            elif isinstance(statement, If):
                (yes, first), (no, second) = (
                    self.without_jumps(arm, done) for arm in (statement.yes, statement.no)
                )
                result.append(If(statement.condition, yes, no))
                if first or second:
                    rest, _ = self.without_jumps(statements[index + 1 :], done)
                    return [*result, If(Flag(done, _GOING), rest, [])], True
            else:
                result.append(statement)
        return result, False

    def plain_loop(self, loop: Loop) -> list[Statement]:
        done = self.fresh("done")
        body, jumps = self.without_jumps(loop.body, done)
        if loop.condition is not None and not jumps:
            return [Loop(loop.condition, body)]
        going = Assign(done, I64, integer(_GOING))
        body.append(If(Flag(done, _CONTINUED), [going], []))
        if loop.condition is not None:
            body = [If(loop.condition, body, [Assign(done, I64, integer(_BROKEN))])]
        return [going, Loop(Flag(done, _GOING), body)]

    def value(self, statements: Sequence[Statement], wanted: Sequence[str]) -> tuple[str, set[str]]:
        """An expression for the `wanted` variables after `statements`, and the variables that it reads."""
        needed, rows = set(wanted), list[tuple[str, str]]()
        for statement in reversed(statements):
            names = [name for name in assignments([statement]) if name in needed]
            if names:
                text, reads = self.statement(statement, names)
                needed = needed - set(names) | reads
                if len(names) == 1:
                    rows.append((names[0], text))
                else:
                    bundle = self.fresh("values")
                    rows += [
                        *[(name, f"(ref {bundle} {i})") for i, name in enumerate(names)][::-1],
                        (bundle, text),
                    ]
        body = _bundle(wanted)
        if rows and rows[0][0] == body:
            body = rows.pop(0)[1]
        return _form(
            "let*", _bindings([f"{n} {text}" for n, text in rows[::-1]]), body
        ) if rows else body, needed

    def statement(self, statement: Statement, names: Sequence[str]) -> tuple[str, set[str]]:
        if isinstance(statement, Assign):
            return self.read(statement.source)
        assert isinstance(statement, If | Loop) and statement.condition is not None
        test, reads = self.read(statement.condition)
        if isinstance(statement, If):
            (yes, first), (no, second) = (self.value(arm, names) for arm in (statement.yes, statement.no))
            return _form("if", test, yes, no), reads | first | second
        reads |= set(names)
        assigned, updates = assignments(statement.body), dict[str, str]()
        while carried := [name for name in assigned if name in reads and name not in updates]:
            updates[carried[0]], more = self.value(statement.body, carried[:1])
            reads |= more
        rows = [f"{name} {name} {updates[name]}" for name in assigned if name in updates]
        return _form("while", test, _bindings(rows), _bundle(names)), reads


def _bundle(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"(array {' '.join(names)})"


def fpcore_source(function: Function, header: str) -> str:
    function = passes.without_checks(spelled_out(emulated(function)))
    for instr in function.instructions():
        if instr.op in _INEXPRESSIBLE or any(param.rank for param in function.params):
            what = _INEXPRESSIBLE.get(instr.op, "arrays")
            raise LabError(
                f"{function.name} uses {what}, which the lab cannot write as FPCore. Try 'c' or 'python'."
            )
    printer = _Printer(function)
    statements, _ = printer.without_jumps(structure(printer.variables, early_returns=False), "")
    body, reads = printer.value(statements, printer.results)
    params = {printer.variables.names[param.value]: param.type for param in function.params}
    # A variable that only some paths assign still needs a binding on the others.
    types = assignments(statements)
    unset = [f"{name} {'FALSE' if types.get(name) is BOOL else 0}" for name in sorted(reads - params.keys())]
    body = _form("let", _bindings(unset), body) if unset else body
    arguments = " ".join(
        f"(! :precision integer {name})" if type_ is I64 else printer.within(type_, printer.precision, name)
        for name, type_ in params.items()
    )
    title = function.name.replace("\\", "\\\\").replace('"', '\\"')
    properties = f' :name "{title}"\n :precision {printer.precision.format.name}'
    return f";; {header}\n(FPCore ({arguments})\n{properties}\n{textwrap.indent(body, ' ')})\n"
