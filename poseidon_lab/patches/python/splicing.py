"""Finds the expression in the source for each value that a choice changes, and has the new code written there."""

import ast
from collections.abc import Iterator
from functools import cached_property

from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.values import Value
from poseidon_lab.patches.changes import Changes, NotLocal
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.flow import INNER_SCOPES, Flow, Scope, as_operation
from poseidon_lab.patches.python.matching import Match, Matcher
from poseidon_lab.patches.python.pieces import Piece, Style
from poseidon_lab.patches.python.placing import Placer, Site
from poseidon_lab.patches.python.subject import Subject
from poseidon_lab.patches.python.templates import is_library
from poseidon_lab.patches.python.writing import write
from poseidon_lab.patches.splices import Splice, narrowed, splice

_Root = ast.BinOp | ast.UnaryOp | ast.Call | ast.AugAssign


class Splicer:
    """Splices changes into drafts of one subject. `body` is the kernel as written."""

    def __init__(self, subject: Subject, body: Function) -> None:
        self._subject = subject
        self._source = subject.source
        # This has the ids of the canonical body, and still the operators of the source.
        self._matcher = Matcher(subject, passes.simplify(passes.fold_constants(body)))
        self._flows: dict[ast.FunctionDef, Flow] = {}

    def write(self, draft: Draft, changes: Changes, style: Style) -> list[str]:
        """Write each change that has a place, and return a clause on each that has none."""
        reasons = []
        for value in changes.changed:
            try:
                whole = splice(changes, value, [])
                if whole.expr is not whole.as_written:
                    self._write_one(draft, changes, whole, style)
            except NotLocal as reason:
                reasons.append(str(reason))
        return reasons

    def _write_one(self, draft: Draft, changes: Changes, whole: Splice, style: Style) -> None:
        """Replace the smallest expression that will do, and any twin of it that the kernel computes only once."""
        versions = [whole]
        # A smaller expression has another test of its result.
        while not style.is_exact and (smaller := narrowed(versions[-1])):
            versions.append(smaller)
        failure = NotLocal("it changes an operation that the source does not spell out")
        for version in reversed(versions):
            for group in self._matches(version.value):
                try:
                    sites = [
                        Placer(self._subject, changes, self._matcher, *each).site(version) for each in group
                    ]
                    if all(self._is_free(draft, site) for site in sites):
                        for site in sites:
                            write(Piece(draft, site, style))
                        return
                except NotLocal as reason:
                    failure = reason
        raise failure

    def _matches(self, value: Value) -> Iterator[list[tuple[Match, _Root]]]:
        """Yield the expressions that may give the value, the likeliest first. Those of one text come together.

        They are on the line of the value's operation, or else they are calls of the function that has that line.
        """
        instr = self._matcher.body.definition.get(value)
        location = instr.location if instr else None
        line = location.line if location and location.file == self._subject.file_name else None
        on_line = [node for node in self._roots if node.lineno == line]
        calls = [node for node in self._roots if isinstance(node, ast.Call) and node.lineno != line]
        for nodes in (on_line, [call for call in calls if self._calls_a_helper(call)]):
            groups: dict[str, list[tuple[Match, _Root]]] = {}
            for node in nodes:
                expression = as_operation(node) if isinstance(node, ast.AugAssign) else node
                hidden = self._subject.hidden_at(node)
                if match := self._matcher.match(expression, value, self._scope_at(node), hidden):
                    groups.setdefault(ast.unparse(node), []).append((match, node))
            yield from sorted(groups.values(), key=lambda group: -group[0][0].score)

    @cached_property
    def _roots(self) -> list[_Root]:
        bodies = [tree.body if isinstance(tree.body, list) else [tree.body] for tree in self._subject.trees]
        nodes = [
            node for body in bodies for part in body for node in ast.walk(part) if isinstance(node, _Root)
        ]
        return sorted(nodes, key=self._source.span)

    def _calls_a_helper(self, call: ast.Call) -> bool:
        return not is_library(self._subject.global_value(call.func, self._subject.hidden_at(call)))

    def _scope_at(self, node: ast.AST) -> Scope:
        """Return the variables at a node. In a lambda or a comprehension, none is followed."""
        owner = next(each for each in self._source.ancestors(node) if isinstance(each, INNER_SCOPES))
        statement = self._source.statement_of(node)
        has_walrus = any(isinstance(part, ast.NamedExpr) for part in ast.walk(statement))
        if not isinstance(owner, ast.FunctionDef) or isinstance(statement, ast.While) or has_walrus:
            return {}
        if owner not in self._flows:
            self._flows[owner] = Flow(owner)
        return self._flows[owner].before.get(statement, {})

    def _is_free(self, draft: Draft, site: Site) -> bool:
        """Whether no earlier edit has replaced the site's text, or would be lost with it."""
        spans = [self._source.span(node) for node in (site.node, *site.dead)]
        passed = [
            self._source.span(operand.nodes[0])
            for operand in site.operands
            if hasattr(operand.nodes[0], "lineno")
        ]
        for edit in draft.edits:
            overlaps = any(span.holds(edit.span) or edit.span.holds(span) for span in spans)
            if overlaps and not any(span.holds(edit.span) for span in passed):
                return False
        return True
