"""Which variables a nested function, a comprehension or a generator sees, and when."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from poseidon_lab.frontends.python.capture import Captured
from poseidon_lab.frontends.python.values import ArrayRef, Context, Stream, Unusable, Variables

_USED_UP = Unusable("it is an iterator, which its first use has used up; make it a list")


def assigned(nodes: Sequence[ast.AST]) -> list[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return list(
        dict.fromkeys(p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store))
    )


def parameters(tree: ast.FunctionDef | ast.Lambda) -> inspect.Signature:
    """The parameters, with the syntax of their defaults."""
    make, args = inspect.Parameter, tree.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [make.empty] * (len(positional) - len(args.defaults)) + list(args.defaults)
    params = [make(a.arg, make.POSITIONAL_OR_KEYWORD, default=d) for a, d in zip(positional, defaults)]
    params += [make(args.vararg.arg, make.VAR_POSITIONAL)] if args.vararg else []
    keyword_only = zip(args.kwonlyargs, args.kw_defaults)
    params += [make(a.arg, make.KEYWORD_ONLY, default=d or make.empty) for a, d in keyword_only]
    return inspect.Signature(params)


def common(at_returns: Sequence[Variables]) -> Variables:
    """The variables that a nested function sees once its owner has returned, by whichever path."""
    unsure = Unusable("it depends on which return its function took")
    return {
        name: value if all(other.get(name) is value for other in at_returns) else unsure
        for variables in at_returns
        for name, value in variables.items()
    }


@dataclass(eq=False)
class Scope:
    """A comprehension's own variables: what they hide, their names, and their values once it has ended."""

    hidden: Variables
    names: Sequence[str]
    last: Variables = field(default_factory=dict)

    def outside(self, variables: Variables) -> Variables:
        return {name: value for name, value in variables.items() if name not in self.names} | self.hidden


class Owner(Protocol):
    context: Context
    source: Captured
    variables: Variables
    scopes: list[Scope]
    repeating: int


@dataclass(frozen=True, eq=False)
class Closure:
    """A function defined inside another. Its defaults are fixed then, and it reads the rest when it is called."""

    tree: ast.FunctionDef | ast.Lambda
    owner: Owner
    defaults: Variables
    # The comprehensions that it was defined in.
    scopes: tuple[Scope, ...]

    def visible(self) -> Variables:
        variables = dict(self.owner.variables)
        for scope in reversed(self.owner.scopes):
            if scope not in self.scopes:
                variables = scope.outside(variables)
        for scope in self.scopes:
            variables |= scope.last
        return variables


@dataclass(frozen=True, eq=False)
class Iterator:
    """A generator, zip, enumerate or reversed that a variable holds.

    A generator's items are computed where it is made, and Python computes them where it is used. So it
    may be used only while what it reads is unchanged.
    """

    items: Any
    loops: int
    reads: Variables
    stores: int

    @staticmethod
    def made(owner: Owner, node: ast.expr, items: Any) -> "Iterator":
        reads = {}
        if isinstance(node, ast.GeneratorExp):
            names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - set(assigned([node]))
            reads = {name: owner.variables[name] for name in names if name in owner.variables}
        return Iterator(items, _loops(owner), reads, _stores(owner, reads))

    def consume(self, owner: Owner, name: str) -> Any:
        if _loops(owner) > self.loops:
            owner.context.fail(f"{name} is an iterator, which the loop's first pass uses up; make it a list")
        is_rebound = any(owner.variables.get(own) is not value for own, value in self.reads.items())
        if is_rebound or _stores(owner, self.reads) != self.stores:
            owner.context.fail(f"what the generator {name} reads changes before it is used; make it a list")
        owner.variables[name] = _USED_UP
        return self.items


def _loops(owner: Owner) -> int:
    return sum(frame.repeating for frame in owner.context.frames)


def _stores(owner: Owner, reads: Variables) -> int:
    """How many instructions so far write the arrays among `reads`."""
    arrays = [value for value in reads.values() if isinstance(value, ArrayRef)]
    arrays += [source for value in reads.values() if isinstance(value, Stream) for source in value.sources]
    pointers = {array.pointer for array in arrays}
    blocks = owner.context.builder.blocks.values()
    return sum(instr.op == "store" and instr.args[0] in pointers for block in blocks for instr in block)
