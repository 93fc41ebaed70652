"""Writes a placed splice into a draft: in the place of the old expression if that is safe, and else in a helper."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.ir import naming
from poseidon_lab.ir.expr import Expr, size, var, walk
from poseidon_lab.ir.instructions import Store
from poseidon_lab.ir.types import BOOL, F32, F64
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.flow import Test, as_operation
from poseidon_lab.patches.python.guards import Guards, guards_of
from poseidon_lab.patches.python.placing import Operand, Site
from poseidon_lab.patches.python.printing import Binding, Printer, Text
from poseidon_lab.patches.python.text import Edit, Span, indented
from poseidon_lab.patches.python.trial import FLOAT, INTEGER, Trial

# A replacement stays in its statement if it has at most so many operations, and its line at most so many columns.
_MOST_INLINE_OPERATIONS = 24
_LONGEST_LINE = 100
_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}

GUARDED = "Where a guard fails, as for other types or other fixed values, the code as written runs."
UNGUARDED = "The new formula has no guard, since it fails at no special value at which the old one works."


@dataclass(frozen=True)
class Style:
    """The choices that only a run of the whole function can judge."""

    # Whether plain arithmetic, which takes both numbers and arrays, is written for arrays.
    prefers_arrays: bool
    # Whether an fma is computed as one. Otherwise it is a product and a sum.
    fuses: bool


class Writer:
    """Writes one site."""

    def __init__(self, draft: Draft, site: Site, style: Style) -> None:
        self._draft = draft
        self._names = draft.names
        self._subject = draft.subject
        self._source = draft.subject.source
        self._site = site
        self._statement = self._source.statement_of(site.node)
        self._parameters = [operand.name for operand in site.operands]
        self._as_written = self._old_lines()
        self._trial = Trial(
            self._defined(self._as_written), [_fixed_value(operand) for operand in site.operands]
        )
        nodes = walk(site.splice.expr, *site.splice.conditions)
        self._on_arrays = (
            any(node.type is F32 for node in nodes)
            or self._trial.result_type(FLOAT) is np.float64
            or (style.prefers_arrays and self._trial.takes_arrays())
        )

    def write(self) -> None:
        inline = self._inline()
        self._draft.outside[
            UNGUARDED if inline and not self._guards(tests_result=False).before else GUARDED
        ] = None
        self._replace(inline or [self._helper(), "(", *self._arguments(), ")"])
        for statement in self._site.dead:
            comment = self._source.after(statement).strip() if inline else ""
            kept = self._source.styled([comment], self._source.indentation(statement)) if comment else ""
            self._draft.edits.append(Edit(self._source.whole_lines(statement), [kept]))
        self._draft.statements.append(self._statement)

    def _old_lines(self) -> list[str]:
        """Return the body of a function of the operands that has the dead statements and the old expression."""
        source = self._source
        renames = [
            Edit(source.span(node), [operand.name])
            for operand in self._site.operands
            for node in operand.nodes
            if not isinstance(node, ast.Name)
        ]
        lines = [source.edited(source.span(each), renames) + source.after(each) for each in self._site.dead]
        node = self._site.node
        if not isinstance(node, ast.AugAssign):
            return [*lines, f"return {_enclosed(source.edited(source.span(node), renames))}"]
        target, value = (source.edited(source.span(part), renames) for part in (node.target, node.value))
        return [*lines, f"return {target} {_SYMBOLS[type(node.op)]} ({value})"]

    def _defined(self, body: Sequence[str]) -> Any:
        namespace = self._draft.namespace()
        exec("\n".join([f"def tried({', '.join(self._parameters)}):", *indented(body)]), namespace)
        return namespace["tried"]

    def _guards(self, *, tests_result: bool) -> Guards:
        return guards_of(self._site, tests_result=tests_result)

    def _printer(
        self, roots: Sequence[Expr], texts: Sequence[Text], hidden: set[str], **options: Any
    ) -> Printer:
        known = {}
        for operand, text in zip(self._site.operands, texts):
            is_truth = operand.expr.type is BOOL and self._on_arrays
            shown = Text(f"{text.text} != 0", Binding.COMPARISON) if is_truth else text
            known |= dict.fromkeys([*operand.leaves, var(operand.name, operand.expr.type)], shown)
            # A number that the user has named keeps its name, unless it may be there by chance.
            if operand.expr.op == "num" and operand.expr.value.denominator != 1 and operand.expr.type is F64:
                known[operand.expr] = text
        return Printer(self._names, roots, known, hidden, on_arrays=self._on_arrays, **options)

    def _inline(self) -> list[str | Span] | None:
        """Return the new expression if it is short, and if it can stand in the place of the old with no helper."""
        site = self._site
        guards = self._guards(tests_result=False)
        roots = [site.splice.expr, *guards.before]
        is_simple = size(site.splice.expr) <= _MOST_INLINE_OPERATIONS and not guards.after
        needs_old = bool(guards.before)
        if not is_simple or (
            needs_old and (self._on_arrays or site.dead or isinstance(site.node, ast.AugAssign))
        ):
            return None
        hidden = self._subject.hidden_at(site.node) | set(self._parameters)

        def printed(texts: Sequence[Text], old: str) -> Text:
            printer = self._printer(roots, texts, hidden, uses_variables=False)
            new = printer.text(site.splice.expr)
            if not needs_old:
                return new
            test = " and ".join(each.within(Binding.AND) for each in printer.all_of(guards.before))
            return Text(f"{new.within(Binding.OR)} if {test} else {old}", Binding.CONDITIONAL)

        before = self._names.saved()
        tried = printed(
            [Text(name) for name in self._parameters], self._as_written[-1].removeprefix("return ")
        )
        new = self._defined([f"return {tried.text}"])
        text = printed([self._text_of(operand) for operand in site.operands], self._source.of(site.node))
        line = self._source.lines[site.node.lineno - 1].rstrip()
        columns = site.node.col_offset + len(text.text)
        fits = columns <= max(_LONGEST_LINE, len(line)) and "\n" not in text.text
        if fits and self._trial.takes_the_same(new) and not self._trial.fails_anew(new):
            return [text.within(self._binding_needed())]
        self._names.restore(before)
        return None

    def _text_of(self, operand: Operand) -> Text:
        node = operand.nodes[0]
        if isinstance(node, ast.Name):
            return Text(node.id)
        is_atom = isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
        return Text(self._source.of(node), Binding.ATOM if is_atom else Binding.CONDITIONAL)

    def _binding_needed(self) -> int:
        """Return how tightly the new expression must bind to stand where the old one does."""
        node = self._site.node
        parent = self._source.parents[node]
        if self._site.tests:
            return Binding.OR
        if isinstance(node, ast.AugAssign) or isinstance(
            parent, ast.stmt | ast.Lambda | ast.Tuple | ast.List
        ):
            return Binding.CONDITIONAL
        span = self._source.span(node)
        before, after = (
            self._source.text[: span.start].rstrip()[-1:],
            self._source.text[span.end :].lstrip()[:1],
        )
        return Binding.CONDITIONAL if before in "(," and after in ",)" else Binding.ATOM

    def _arguments(self) -> list[str | Span]:
        parts: list[str | Span] = []
        for operand in self._site.operands:
            node = operand.nodes[0]
            parts += [", "] if parts else []
            parts.append(node.id if isinstance(node, ast.Name) else self._source.span(node))
        return parts

    def _replace(self, new: list[str | Span]) -> None:
        source = self._source
        node = self._site.node
        if tests := self._site.tests:
            old = (
                f"({ast.unparse(as_operation(node))})" if isinstance(node, ast.AugAssign) else source.of(node)
            )
            new = [*new, f" if {' and '.join(self._test_text(test) for test in tests)} else {old}"]
            if not isinstance(node, ast.AugAssign) and not isinstance(source.parents[node], ast.stmt):
                new = ["(", *new, ")"]
        if isinstance(node, ast.AugAssign):
            new = [source.of(node.target), "[...] = " if self._updates_an_array(node) else " = ", *new]
        self._draft.edits.append(Edit(source.span(node), new))

    def _test_text(self, test: Test) -> str:
        node = test.statement.test
        text = self._source.of(node)
        if isinstance(node, ast.BoolOp | ast.IfExp | ast.Lambda) or "\n" in text:
            text = f"({text})"
        return text if test.outcome else f"not {text}"

    def _updates_an_array(self, node: ast.AugAssign) -> bool:
        """Whether `x += y` changes an array in place, so that an assignment to `x` alone would not do."""
        splice = self._site.splice
        is_stored = any(isinstance(user, Store) for user in splice.written.users[splice.value])
        return self._on_arrays and is_stored and not isinstance(node.target, ast.Subscript)

    def _helper(self) -> str:
        """Add a function of the operands that has the new code, its guards and the old code. Return its name."""
        assigned = getattr(self._statement, "targets", [getattr(self._statement, "target", None)])[0]
        what = assigned.id if isinstance(assigned, ast.Name) else "result"
        name = self._names.new(f"_{self._subject.name.strip('_')}_{what.strip('_')}")
        hidden = set(self._parameters) | {each for dead in self._site.dead for each in _assigned(dead)}
        result = naming.unused("result", hidden | self._names.globals)
        guards = self._guards(tests_result=True)
        roots = [self._site.splice.expr, *guards.before]
        texts = [Text(each) for each in self._parameters]
        printer = self._printer(roots, texts, hidden | {result}, hints=self._site.hints)
        signature = f"({', '.join(self._parameters)}):"
        if self._on_arrays:
            self._array_helper(name, signature, printer, guards, result)
        else:
            body = [*self._scalar_attempt(printer, guards, result), *self._as_written]
            self._draft.definitions.append("\n".join([f"def {name}{signature}", *indented(body)]))
        return name

    def _scalar_attempt(self, printer: Printer, guards: Guards, result: str) -> list[str]:
        """Return lines that return the new result if all its guards hold, and otherwise run on."""
        names = self._names
        tests = printer.all_of(guards.before)
        before, printer.lines = printer.lines, []
        printer.assign(self._site.splice.expr, result)
        returned = f"{names.builtin('float', printer.hidden)}({result})" if self._may_be_whole() else result
        after = _if(printer.all_of(guards.after), [f"return {returned}"])
        attempt = [*before, *_if(tests, [*printer.lines, *after])]
        if self._subject.compiler:
            if self._trial.fails_anew(self._defined([*attempt, *self._as_written])):
                raise NotLocal(
                    f"its guard must catch an exception, which {self._subject.compiler} does not allow"
                )
            return attempt
        lines = ["try:", *indented(attempt), "except (ArithmeticError, TypeError, ValueError):", "    pass"]
        if self._trial.takes_the_same(self._defined([*lines, *self._as_written])):
            return lines
        return _if(self._tests_of_types(printer.hidden), lines)

    def _tests_of_types(self, hidden: set[str]) -> list[Text]:
        """Return tests that the operands are numbers. They must be floats if the old code keeps integers whole."""
        is_instance, integer, real, every = (
            self._names.builtin(name, hidden) for name in ("isinstance", "int", "float", "all")
        )
        takes_integers = self._trial.result_type(INTEGER) is float
        groups: dict[str, list[str]] = {}
        for operand in self._site.operands:
            must_be_float = operand.expr.type is F64 and not operand.is_fixed and not takes_integers
            groups.setdefault(real if must_be_float else f"({integer}, {real})", []).append(operand.name)
        each = naming.unused("each", hidden)
        return [
            Text(f"{every}({is_instance}({each}, {kinds}) for {each} in ({', '.join(names)}))")
            if len(names) > 1
            else Text(f"{is_instance}({names[0]}, {kinds})")
            for kinds, names in groups.items()
        ]

    def _may_be_whole(self) -> bool:
        """Whether the new code could give an int, for want of a division, a fraction or a function of `math`."""
        whole_ops = {
            "var",
            "num",
            "neg",
            "add",
            "sub",
            "mul",
            "fabs",
            "fmax",
            "fmin",
            "floor",
            "ceil",
            "trunc",
        }
        expr = self._site.splice.expr
        return expr.op == "if" or all(node.op in whole_ops for node in walk(expr))

    def _array_helper(self, name: str, signature: str, printer: Printer, guards: Guards, result: str) -> None:
        if self._subject.compiler:
            raise NotLocal(f"its guards on arrays are more than {self._subject.compiler} allows")
        old_name = self._names.new(f"{name}_as_written")
        self._draft.definitions.append("\n".join([f"def {old_name}{signature}", *indented(self._as_written)]))
        printer.assign(self._site.splice.expr, result)
        tests = [each.within(Binding.SUM) for each in printer.all_of([*guards.before, *guards.after])]
        options = [old_name, f'"{self._site.splice.value.type.dtype}"']
        if self._site.splice.value.type is F64 and self._trial.result_type(INTEGER) in (float, np.float64):
            options.append('"int64"')
        if self._trial.result_type(FLOAT) is float:
            options.append("keeps_floats=True")
        ending = _wrapped(f"return {result}, ", " & ", tests, "")
        heading = [f"@{self._names.helper('_or_else')}({', '.join(options)})", f"def {name}{signature}"]
        self._draft.definitions.append("\n".join([*heading, *indented([*printer.lines, *ending])]))


def _fixed_value(operand: Operand) -> float | None:
    if not operand.is_fixed:
        return None
    return float(operand.expr.value) if operand.expr.op == "num" else 0.0


def _assigned(statement: ast.stmt) -> set[str]:
    return {
        node.id
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def _enclosed(text: str) -> str:
    """Put an expression of several lines in parentheses, since its own may have been those of a call."""
    return f"({text})" if "\n" in text or "\r" in text else text


def _if(tests: Sequence[Text], body: list[str]) -> list[str]:
    if not tests:
        return body
    return [*_wrapped("if ", " and ", [test.within(Binding.AND) for test in tests], ":"), *indented(body)]


def _wrapped(start: str, operator: str, operands: Sequence[str], end: str) -> list[str]:
    """Return one line with the operands, or if that is long, a line for each."""
    line = f"{start}{operator.join(operands)}{end}"
    if len(line) <= _LONGEST_LINE - len("        "):
        return [line]
    first, *rest = operands
    return [f"{start}(", *indented([first, *(f"{operator.lstrip()}{each}" for each in rest)]), f"){end}"]
