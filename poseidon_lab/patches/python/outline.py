"""New code as a function of its own at the top level, which has its guards, and the old code as its last resort."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poseidon_lab.ir import naming
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.types import F64
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.guards import guards_of
from poseidon_lab.patches.python.pieces import Piece
from poseidon_lab.patches.python.printing import Binding, Dialect, Text
from poseidon_lab.patches.python.subject import local_names
from poseidon_lab.patches.python.text import indented, wrapped
from poseidon_lab.patches.python.trial import FLOAT, INTEGER

# In Python these give an int, if their operands are whole.
_KEEPING_INTEGERS = frozenset("var num neg add sub mul fabs fmax fmin floor ceil trunc".split())


class Outline:
    """The helper for one piece."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        self._names = piece.draft.names
        self._compiler = piece.draft.subject.compiler
        self._expr = piece.site.splice.expr
        self._guards = guards_of(piece.site, tests_result=True, is_exact=False)
        hidden = {*piece.parameters, *(name for dead in piece.site.dead for name in local_names(dead))}
        self._result = naming.unused("result", hidden | self._names.globals)
        operands = [Text(name) for name in piece.parameters]
        roots = [self._expr, *self._guards.before]
        self._printer = piece.printer(roots, operands, hidden | {self._result}, inline=False)

    def add(self) -> str:
        """Add the helper to the draft, and return its name."""
        piece = self._piece
        statement = piece.source.statement_of(piece.site.node)
        target = (
            statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
        )
        what = target.id if isinstance(target, ast.Name) else "result"
        name = self._names.new(f"_{piece.draft.subject.name.strip('_')}_{what.strip('_')}")
        if piece.dialect is Dialect.NUMPY:
            self._add_for_arrays(name)
        else:
            self._define(name, [*self._attempt_on_numbers(), *piece.as_written])
        return name

    def _define(self, name: str, body: Sequence[str], decorators: Sequence[str] = ()) -> None:
        heading = f"def {name}({', '.join(self._piece.parameters)}):"
        self._piece.draft.definitions.append("\n".join([*decorators, heading, *indented(body)]))

    def _attempt_on_numbers(self) -> list[str]:
        """Return lines that return the new result if all its guards hold, and otherwise run on."""
        piece = self._piece
        lines = self._guarded_return()
        if self._compiler:
            if not self._compiler.endswith("kernel") or piece.trial.fails_anew(self._with_old_code(lines)):
                raise NotLocal(f"its guards are more than {self._compiler} allows")
            return lines
        lines = ["try:", *indented(lines), "except (ArithmeticError, TypeError, ValueError):", "    pass"]
        if piece.trial.takes_the_same(self._with_old_code(lines)):
            return lines
        return _if(self._tests_of_types(), lines)

    def _with_old_code(self, lines: list[str]) -> Callable[..., Any]:
        return self._piece.defined([*lines, *self._piece.as_written])

    def _guarded_return(self) -> list[str]:
        printer = self._printer
        tests = printer.all_of(self._guards.before)
        lines_for_tests = printer.take_lines()
        printer.assign(self._expr, self._result)
        returned = self._result
        if _may_be_an_int(self._expr):
            returned = f"{self._names.builtin('float', printer.hidden)}({returned})"
        ending = _if(printer.all_of(self._guards.after), [f"return {returned}"])
        return [*lines_for_tests, *_if(tests, [*printer.take_lines(), *ending])]

    def _tests_of_types(self) -> list[Text]:
        """Return tests that the operands are numbers. They must be floats if the old code keeps integers whole."""
        hidden = self._printer.hidden
        is_instance, integer, real = (
            self._names.builtin(name, hidden) for name in ("isinstance", "int", "float")
        )
        takes_integers = self._piece.trial.result_type(INTEGER) is float
        groups: dict[str, list[str]] = {}
        for operand in self._piece.site.operands:
            must_be_float = operand.expr.type is F64 and not operand.is_fixed and not takes_integers
            groups.setdefault(real if must_be_float else f"({integer}, {real})", []).append(operand.name)
        each = naming.unused("each", hidden)
        tests = []
        for kinds, names in groups.items():
            if len(names) == 1:
                tests.append(Text(f"{is_instance}({names[0]}, {kinds})"))
            else:
                every = self._names.builtin("all", hidden)
                tests.append(
                    Text(f"{every}({is_instance}({each}, {kinds}) for {each} in ({', '.join(names)}))")
                )
        return tests

    def _add_for_arrays(self, name: str) -> None:
        """Add the old code and the new as two functions, which `_or_else` joins."""
        if self._compiler:
            raise NotLocal(f"its guards on arrays are more than {self._compiler} allows")
        piece = self._piece
        printer = self._printer
        old_name = self._names.new(f"{name}_as_written")
        self._define(old_name, piece.as_written)
        printer.assign(self._expr, self._result)
        tests = printer.all_of([*self._guards.before, *self._guards.after])
        ending = wrapped(f"return {self._result}, ", " & ", [test.within(Binding.SUM) for test in tests], "")
        type_ = piece.site.splice.value.type
        options = [old_name, f'"{type_.dtype}"']
        if type_ is F64 and piece.trial.result_type(INTEGER) in (float, np.float64):
            options.append('"int64"')
        if piece.trial.result_type(FLOAT) is float:
            options.append("keeps_floats=True")
        decorator = f"@{self._names.helper('_or_else')}({', '.join(options)})"
        self._define(name, [*printer.take_lines(), *ending], [decorator])


def _may_be_an_int(expr: Expr) -> bool:
    return expr.op == "if" or all(node.op in _KEEPING_INTEGERS for node in walk(expr))


def _if(tests: Sequence[Text], body: list[str]) -> list[str]:
    if not tests:
        return body
    return [*wrapped("if ", " and ", [test.within(Binding.AND) for test in tests], ":"), *indented(body)]
