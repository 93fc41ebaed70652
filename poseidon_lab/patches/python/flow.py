"""Reaching definitions in a Python function: which assignments may have given a variable its value at a statement."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from poseidon_lab.patches.python.subject import local_names

INNER_SCOPES = (
    ast.FunctionDef,
    ast.Lambda,
    ast.ClassDef,
    ast.ListComp,
    ast.SetComp,
    ast.DictComp,
    ast.GeneratorExp,
)
# A variable that more assignments than this may reach is not followed, since each `if` can double their number.
_MOST_REACHING = 8


@dataclass(eq=False)
class Definition:
    """One value of a variable. Without `value`, nothing is known of it."""

    name: str
    statement: ast.stmt | None = None
    value: ast.expr | None = None
    # These are the variables as the statement finds them.
    before: "Scope" = field(default_factory=dict)
    # An unknown value may be any of these, as the variable of a loop may be.
    sources: list["Definition"] = field(default_factory=list)
    reads: set[ast.Name] = field(default_factory=set)


@dataclass(frozen=True)
class Test:
    """An `if` whose test came out as `outcome`."""

    statement: ast.If
    outcome: bool
    # These are the variables as the test finds them.
    scope: "Scope" = field(compare=False)


class Reach(NamedTuple):
    """A definition, which is the one that counts if the tests came out so."""

    definition: Definition
    tests: tuple[Test, ...] = ()


Scope: TypeAlias = Mapping[str, tuple[Reach, ...]]


class Flow:
    """The variables before each statement of one function, not counting the functions inside it."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.before: dict[ast.stmt, Scope] = {}
        self._definitions: list[Definition] = []
        self._parameters = {name: (Reach(Definition(name)),) for name in local_names(function)}
        shared = [node for node in ast.walk(function) if isinstance(node, ast.Global | ast.Nonlocal)]
        self._shared = {name for node in shared for name in node.names}
        self._block(function.body, self._parameters)
        # A function inside may read a variable at any later time.
        inner = [
            node for node in ast.walk(function) if isinstance(node, INNER_SCOPES) and node is not function
        ]
        captured = [node for scope in inner for node in ast.walk(scope) if isinstance(node, ast.Name)]
        for definition in self._definitions:
            definition.reads.update(node for node in captured if node.id == definition.name)
        for definition in self._definitions:
            _pass_on_reads(definition)

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> Scope | None:
        """Return the variables after some statements, or None if control does not get there."""
        for statement in statements:
            self.before[statement] = scope
            after = self._statement(statement, scope)
            if after is None:
                return None
            scope = after
        return scope

    def _statement(self, node: ast.stmt, scope: Scope) -> Scope | None:
        match node:
            case ast.If():
                scope = self._plain(node.test, scope)
                return self._joined(node, self._block(node.body, scope), self._block(node.orelse, scope))
            case ast.With():
                for item in node.items:
                    scope = self._plain(item, scope)
                return self._block(node.body, scope)
            case ast.For() | ast.While() | ast.Try() | ast.TryStar() | ast.Match():
                return self._compound(node, scope)
        after = dict(self._plain(node, scope))
        if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            return None
        for name, value in _assignments(node):
            if name not in self._shared:
                after[name] = (Reach(self._define(Definition(name, node, value, scope))),)
        return after

    def _plain(self, node: ast.AST, scope: Scope) -> Scope:
        """Note what a node reads, and return the variables with a new, unknown value for each that it changes."""
        for name in ast.walk(node):
            is_updated = isinstance(node, ast.AugAssign) and name is node.target
            if isinstance(name, ast.Name) and (is_updated or not isinstance(name.ctx, ast.Store)):
                for reach in scope.get(name.id, ()):
                    reach.definition.reads.add(name)
        return {**scope, **{name: (Reach(self._define(Definition(name))),) for name in _changed_names(node)}}

    def _compound(self, node: ast.stmt, scope: Scope) -> Scope:
        """Follow a statement whose blocks may run any number of times, or stop anywhere."""
        unknown = {name: self._define(Definition(name)) for name in _changed_names(node)}
        inside = {**scope, **{name: (Reach(definition),) for name, definition in unknown.items()}}
        first = len(self._definitions)
        pending: list[ast.AST] = [node]
        while pending:
            for _, value in ast.iter_fields(pending.pop()):
                children = value if isinstance(value, list) else [value]
                if children and isinstance(children[0], ast.stmt):
                    self._block(children, inside)
                pending += [
                    child for child in children if isinstance(child, ast.ExceptHandler | ast.match_case)
                ]
                for child in children:
                    if isinstance(child, ast.expr | ast.pattern):
                        self._plain(child, inside)
        for name, definition in unknown.items():
            definition.sources = [reach.definition for reach in scope.get(name, ())]
            definition.sources += [each for each in self._definitions[first:] if each.name == name]
        return inside

    def _joined(self, node: ast.If, if_true: Scope | None, if_false: Scope | None) -> Scope | None:
        if if_true is None or if_false is None:
            return if_false if if_true is None else if_true
        joined = {}
        for name in if_true.keys() | if_false.keys():
            arms = {True: if_true.get(name, ()), False: if_false.get(name, ())}
            if arms[True] == arms[False]:
                joined[name] = arms[True]
                continue
            joined[name] = tuple(
                Reach(reach.definition, (Test(node, outcome, self.before[node]), *reach.tests))
                for outcome, reaches in arms.items()
                for reach in reaches
            )
            if len(joined[name]) > _MOST_REACHING:
                sources = [reach.definition for reach in joined[name]]
                joined[name] = (Reach(self._define(Definition(name, sources=sources))),)
        return joined

    def _define(self, definition: Definition) -> Definition:
        self._definitions.append(definition)
        return definition


def _pass_on_reads(unknown: Definition) -> None:
    """Count the reads of an unknown value among those of each definition that it may be."""
    pending = list(unknown.sources)
    while pending:
        source = pending.pop()
        if not unknown.reads <= source.reads:
            source.reads |= unknown.reads
            pending += source.sources


def as_operation(node: ast.AugAssign) -> ast.BinOp:
    """Return `x + y` for `x += y`."""
    return ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)


def _assignments(node: ast.stmt) -> list[tuple[str, ast.expr]]:
    """Return the variables to which a statement gives the value of an expression."""
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return [(name, value)]
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            return [(name, value)]
        case ast.AugAssign(target=ast.Name(id=name)):
            return [(name, as_operation(node))]
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            if not any(isinstance(each, ast.Starred) for each in [*targets, *values]):
                return [
                    (each.id, value) for each, value in zip(targets, values) if isinstance(each, ast.Name)
                ]
    return []


def _changed_names(node: ast.AST) -> set[str]:
    """Return the variables that a node may assign, or whose contents it may change."""
    names = local_names(ast.Module([node], []))  # type: ignore[list-item]
    for part in ast.walk(node):
        match part:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                names.update(_base_names(part))
            case ast.keyword(arg="out"):
                names.update(_base_names(part.value))
            case ast.Expr(value=ast.Call() as call):
                # A call whose result is not used is there for what it changes.
                for each in [call.func, *call.args]:
                    names.update(_base_names(each))
    return names


def _base_names(node: ast.expr) -> Iterator[str]:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
