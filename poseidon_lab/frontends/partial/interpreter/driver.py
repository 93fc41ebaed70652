"""The concrete interpreter. It connects the dispatchers, keeps the present line, and decides what an obstacle means.

On a path that the example calls do not take, an obstacle becomes a stop, at which the drop-in calls the original. On
any other it is recorded, and the pass goes on with an unknown value in order to find the other obstacles too.
"""

import ast
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays
from poseidon_lab.frontends.partial.arrays import memory, orders
from poseidon_lab.frontends.partial.decisions import Decisions
from poseidon_lab.frontends.partial.interpreter import (
    branches,
    calls,
    edges,
    expressions,
    jax_calls,
    statements,
    variables,
)
from poseidon_lab.frontends.partial.interpreter.alternatives import OneOf
from poseidon_lab.frontends.partial.interpreter.state import Coverage, Interpreter
from poseidon_lab.frontends.partial.obstacles import Obstacle, Raised, SideEffect, TooLarge
from poseidon_lab.frontends.partial.sizes import Given
from poseidon_lab.frontends.partial.values import UNKNOWN, Deferred
from poseidon_lab.frontends.python.syntax import assigned_names
from poseidon_lab.ir.builder import MAX_INSTRUCTIONS

# A pass emits index arithmetic that is shared or removed later, so it may go this far beyond a kernel's limit.
_MOST_VALUES = 4 * MAX_INSTRUCTIONS
# The interpreter takes some tens of seconds for so many statements.
_MOST_STATEMENTS = 500_000
# A function of fixed values is left to Python once it has taken this many.
_MOST_FIXED_STATEMENTS = 2_000
# These nodes may make an array. A name or an attribute only refers to one.
_MAKING_NODES = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
# Python has no instruction for some of these statements, so they may be missing from the lines that have run.
_UNTRACED = (ast.Global, ast.Nonlocal, ast.Pass, ast.AnnAssign, ast.Try)


def _takes_alternatives(parent: ast.AST, node: ast.expr) -> bool:
    """Whether the parent only passes the expression's value on, or does its work once for each alternative."""
    match parent:
        case ast.Assign():
            return all(isinstance(target, ast.Name) for target in parent.targets)
        case ast.Subscript(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
            return node is parent.value
        case ast.Call():
            return node is parent.func
        case ast.Compare():
            return node is parent.left
    return isinstance(parent, ast.Return | ast.Expr | ast.Lambda | ast.IfExp | ast.If)


def _read_names(node: ast.stmt) -> set[str]:
    return {
        part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
    }


class Driver(Interpreter):
    def __init__(self, decisions: Decisions, examples: Mapping[Given, int], covered: Coverage | None) -> None:
        super().__init__(decisions, examples, covered)
        self.call = functools.partial(calls.call, self)
        self._statements = 0
        self._last_covered_block: int | None = None
        self._statements_outside_fixed_calls = 0

    def evaluate(self, node: ast.expr) -> Any:
        value = self._at(node, self._evaluate)
        if value is UNKNOWN:
            self.unknowns += 1
        return value

    def _evaluate(self, node: ast.expr) -> Any:
        value = expressions.evaluate(self, node)
        if isinstance(value, Deferred):
            value.on_read()
        if isinstance(value, OneOf) and not _takes_alternatives(self.nodes[-2], node):
            value.give_up(self)
        if "jax" in sys.modules:
            value = jax_calls.as_numpy(self, value)
        if not isinstance(node, _MAKING_NODES):
            return value
        if type(value) in (tuple, list) and any(type(item) is np.ndarray for item in value):
            items = [self._adopted(item) for item in value]
            return value if all(new is old for new, old in zip(items, value)) else type(value)(items)
        return self._adopted(value)

    def _adopted(self, value: Any) -> Any:
        """Note where a fixed array was made. If it is written at run time, put it in the kernel's memory at once."""
        if type(value) is not np.ndarray or not fixed_arrays.note_origin(self, value):
            return value
        if self.site not in self.decisions.writable or value.dtype.kind not in "biufc":
            return value
        stored = memory.stored_copy(self, fixed_arrays.as_run_time(self, value))
        return orders.in_order(self, stored, "C" if value.flags.c_contiguous else "F")

    def execute(self, block: Sequence[ast.stmt]) -> None:
        for position, node in enumerate(block):
            if self.decisions.with_alternatives and (name := self._variable_with_alternatives(node)):
                self._execute_for_each_alternative(name, block[position:])
                return
            self._count_statement()
            if self._is_not_covered(node):
                self.is_unlikely = True
            if self._at(node, functools.partial(statements.execute, self)) is UNKNOWN:
                self._give_up(node)

    def _variable_with_alternatives(self, node: ast.stmt) -> str | None:
        scope = self.frame.scopes[-1]
        names = [name for name, value in scope.items() if isinstance(value, OneOf)]
        return next((name for name in names if name in _read_names(node)), None)

    def _execute_for_each_alternative(self, name: str, block: Sequence[ast.stmt]) -> None:
        def execute_for(value: Any) -> None:
            variables.bind(self, name, value)
            self.execute(block)

        self.enter_node(block[0])
        try:
            branches.for_each_alternative(self, self.frame.scopes[-1][name], execute_for)
        finally:
            self.nodes.pop()

    def _count_statement(self) -> None:
        self._statements += 1
        fixed_call = self._outermost_fixed_call()
        if fixed_call is None:
            self._statements_outside_fixed_calls = self._statements
        elif self._statements - self._statements_outside_fixed_calls > _MOST_FIXED_STATEMENTS:
            self.decide(self.decisions.native, fixed_call)
        if self._statements > _MOST_STATEMENTS or self.builder.next_id > _MOST_VALUES:
            cause = f"with its calls inlined and its loops unrolled, this has over {MAX_INSTRUCTIONS:,} instructions"
            raise TooLarge(Obstacle(cause, self.calls))

    def _outermost_fixed_call(self) -> Any:
        return next((frame.site for frame in self.stack if frame.is_fixed), None)

    def _is_not_covered(self, node: ast.stmt) -> bool:
        """Whether the original, on the example calls, runs the present function but not this statement."""
        frame = self.frame
        if self.covered is None or frame.source.is_library or isinstance(node, _UNTRACED):
            return False
        may_be_skipped = self.uncertainty or any(loop.site for loop in self.loops)
        if not may_be_skipped:
            return False
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return False
        if self._has_run(node):
            self._last_covered_block = self.builder.current
            return False
        # Without a run-time branch since a covered line, the cause is a fixed one, such as a cache that is now empty.
        return self.builder.current != self._last_covered_block and self._has_run(frame.tree)

    def _has_run(self, node: Any) -> bool:
        assert self.covered is not None
        path = self.frame.source.path
        return any((path, line) in self.covered for line in range(node.lineno, node.end_lineno + 1))

    def _give_up(self, node: ast.stmt) -> None:
        """Make unknown what a statement that has met an obstacle would have assigned."""
        if isinstance(node, ast.Return):
            edges.leave(self, self.frame.returns, UNKNOWN)
        for name in assigned_names([node]):
            if any(name in scope.names for scope in self.frame.scopes):
                variables.bind(self, name, UNKNOWN)

    def _at(self, node: Any, action: Callable[[Any], Any]) -> Any:
        """Run the action for a node, at its line. Return UNKNOWN if it meets an obstacle that is recorded."""
        source = self.frame.source
        builder = self.builder
        outer_location = builder.location
        outer_call = None if source.is_library else self.calls[-1]
        if outer_call:
            if outer_call.location.line != node.lineno:
                self.calls[-1] = replace(outer_call, location=source.location(node.lineno))
            builder.location = self.calls[-1].location
        unknowns = self.unknowns
        self.enter_node(node)
        try:
            return self._with_faults_as_obstacles(node, action)
        except Raised as raised:
            if self.unknowns > unknowns and not isinstance(node, ast.Raise) and not raised.calls:
                return UNKNOWN
            raised.calls = raised.calls or tuple(self.calls)
            raise
        except Obstacle as obstacle:
            if source.is_library:
                raise
            return self._meet(obstacle, follows_another=self.unknowns > unknowns)
        finally:
            self.nodes.pop()
            builder.location = outer_location
            if outer_call:
                self.calls[-1] = outer_call

    def _with_faults_as_obstacles(self, node: Any, action: Callable[[Any], Any]) -> Any:
        """Run the action. The user's objects can be of any class, so the lab's own code may fail on them."""
        try:
            return action(node)
        except (TypeError, ValueError, AttributeError, LookupError, AssertionError) as error:
            cause = f"the lab cannot follow this operation on these values ({type(error).__name__}: {error})"
            raise Obstacle(cause, self.calls) from error

    def _meet(self, obstacle: Obstacle, *, follows_another: bool) -> Any:
        """Leave a fixed call to Python, or stop the path, or else record the obstacle and return UNKNOWN."""
        fixed_call = self._outermost_fixed_call()
        if fixed_call is not None and not isinstance(obstacle, SideEffect):
            self.decide(self.decisions.native, fixed_call)
        if follows_another and not obstacle.stands_alone:
            return UNKNOWN
        # Without coverage, any path behind a run-time branch may be one that the example calls do not take.
        may_be_unlikely = self.covered is None and self.uncertainty > 0 and not self.obstacles
        if self.is_unlikely or may_be_unlikely:
            self.stop(obstacle)
        self.obstacles.append(obstacle)
        return UNKNOWN
