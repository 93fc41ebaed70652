"""Lowering of Python statements and whole functions."""

import ast
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from poseidon_lab.frontends.nesting import deep_recursion
from poseidon_lab.frontends.python import columns, lists, matrices, merging, sequences, zeros
from poseidon_lab.frontends.python.arithmetic import converted, integer_op
from poseidon_lab.frontends.python.capture import Builtin, Captured, body_nodes
from poseidon_lab.frontends.python.expressions import Expressions
from poseidon_lab.frontends.python.merging import Edge, Layout, join
from poseidon_lab.frontends.python.results import returned_numbers
from poseidon_lab.frontends.python.scopes import Closure, Iterator, assigned, common, parameters
from poseidon_lab.frontends.python.values import (
    KIND_OF,
    UNBOUND,
    ArrayRef,
    Column,
    Context,
    Learned,
    ListValue,
    Relearn,
    Restart,
    Scalar,
    Unusable,
    Variables,
    int_scalar,
)
from poseidon_lab.ir import passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import FALSE, WHILE_TICKS, Const, Function, Operand, Value, integer
from poseidon_lab.ir.kernel import ArgumentType, Signature
from poseidon_lab.ir.types import Type

_MAX_CALL_DEPTH = 64
_ITERATORS = [Builtin("builtins", name) for name in ("zip", "enumerate", "reversed")]
_UNSUPPORTED = {
    ast.Try: "try",
    ast.With: "with",
    ast.Global: "global",
    ast.Nonlocal: "nonlocal",
    ast.Delete: "del",
    ast.ClassDef: "class",
    ast.Match: "match",
}


@dataclass
class _Loop:
    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


@dataclass
class _Carried:
    """The layouts of the variables that each loop carries, in the order that loops are met."""

    layouts: list[dict[str, Layout]] = field(default_factory=list)
    met: int = 0

    def next_loop(self) -> dict[str, Layout]:
        self.met += 1
        if self.met > len(self.layouts):
            self.layouts.append({})
        return self.layouts[self.met - 1]


def lower_function(
    source: Captured, signature: Signature, precision: Type, whole_arrays: frozenset[str]
) -> Function:
    """Types come from annotations, from `signature`, and from use: what is indexed is an array."""
    arguments = {}
    for name in parameters(source.tree).parameters:
        given = signature.get(name, ArgumentType())
        arguments[name] = replace(given, type=source.annotations.get(name) or given.type or precision)
    carried, learned = _Carried(), Learned()
    with deep_recursion(source.name):
        while True:
            known = dict(arguments)
            carried.met = 0
            context = Context(Builder(), arguments, learned)
            try:
                function = _lower_once(source, context, carried, whole_arrays)
            except Restart as restart:
                learned.column_roots.clear()
                if arguments != known:
                    learned.elements.clear()
                if arguments != known or isinstance(restart, Relearn):
                    carried.layouts.clear()
                continue
            if not (context.missed_aliases and context.updates_columns):
                columns.refuse_unknown(function)
                return function


def _lower_once(
    source: Captured, context: Context, carried: _Carried, whole_arrays: frozenset[str]
) -> Function:
    builder, variables = context.builder, Variables()
    builder.location = source.location(source.tree)
    if source.tree.args.vararg or source.tree.args.kwarg:
        context.fail("a kernel cannot take *args or **kwargs; name each argument")
    for name, argument in context.arguments.items():
        assert argument.type is not None
        param, kind = builder.param(name, argument.type, argument.rank), KIND_OF[argument.type]
        context.nonnegative.update(param.shape)
        if param.rank:
            variables[name] = ArrayRef(param.value, kind, param.shape, argument=name)
        else:
            variables[name] = Scalar(param.value, kind, frozenset([name]), name)
            if name in whole_arrays:
                variables[name] = columns.new_column(context, variables, variables[name], always=True)
    frame = _Statements(context, source, variables, carried)
    context.frames.append(frame)
    results = returned_numbers(context, frame.run(source.tree))
    lists.settle(context)
    if not results and not context.written and not context.made:
        builder.location = source.location(source.tree)
        context.fail(f"{source.name} returns nothing and writes no array, so there is nothing to measure")
    builder.ret(*results)
    defaults: dict[str, Any] = {name: v for name, v in source.defaults.items() if isinstance(v, numbers.Real)}
    builder.params = [
        replace(p, written=p.written or p.name in context.written, default=defaults.get(p.name))
        for p in builder.params
    ]
    function = passes.tidy(builder.finish(source.name, [result.type for result in results]))
    return zeros.without_needless(function, context.zero_selections)


class _Statements(Expressions):
    def __init__(self, context: Context, source: Captured, variables: Variables, carried: _Carried) -> None:
        super().__init__(context, source, variables)
        self.carried = carried
        self.reachable = True
        self.returns: list[Edge] = []
        self.at_returns: list[Variables] = []
        self.loops: list[_Loop] = []
        self.mutated: set[str] = set()

    def run(self, tree: ast.FunctionDef | ast.Lambda) -> Any:
        if isinstance(tree, ast.Lambda):
            return self.value(tree.body)
        for node in body_nodes(tree):
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                base = node.value
                while isinstance(base, ast.Subscript):
                    base = base.value
                self.mutated.add(getattr(base, "id", ""))
        self.block(tree.body)
        if self.reachable:
            self.leave_with(None)
        self.builder.location = self.source.location(tree)
        if not self.returns:
            self.context.fail(f"{tree.name} never returns: its loop has no way out")
        if all(variables["result"] in (None, UNBOUND) for _, variables in self.returns):
            self.returns = [(block, variables | {"result": None}) for block, variables in self.returns]
        final = join(self.context, self.returns) or {}
        self.variables = common(self.at_returns) | columns.elements(final)
        result = final["result"]
        if isinstance(result, Unusable):
            self.context.fail(
                f"{tree.name} does not return the same number of values and arrays on every path"
            )
        return result

    def inline(self, function: Captured | Closure, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if len(self.context.frames) > _MAX_CALL_DEPTH:
            self.context.fail("recursion is not supported; write it as a loop")
        try:
            bound = parameters(function.tree).bind(*args, **keywords)
        except TypeError as error:
            self.context.fail(f"this call does not fit the function: {error}")
        given = set(bound.arguments)
        bound.apply_defaults()
        variables = function.visible() if isinstance(function, Closure) else {}
        variables |= columns.elements(self.variables)
        for name, value in bound.arguments.items():
            if name in given or value == ():
                variables[name] = value
            elif isinstance(function, Closure):
                variables[name] = function.defaults[name]
            else:
                variables[name] = self.constant(function.defaults[name], name)
        source = function.owner.source if isinstance(function, Closure) else function
        callee = _Statements(self.context, source, variables, self.carried)
        self.context.frames.append(callee)
        result = callee.run(function.tree)
        self.context.frames.pop()
        self.variables.update(columns.elements(callee.variables))
        return result

    def leave(self, edges: list[Edge], variables: Variables | None = None) -> None:
        if self.reachable:
            edges.append((self.builder.current, variables or self.variables))
        self.reachable = False

    def leave_with(self, result: Any) -> None:
        if result is not UNBOUND:
            self.at_returns.append(self.variables)
        self.leave(self.returns, {"result": result} | columns.elements(self.variables))

    def arrive(self, edges: Sequence[Edge]) -> None:
        variables = join(self.context, edges)
        self.reachable, self.variables = variables is not None, dict(variables or {})

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            if self.reachable:
                self.builder.location = self.source.location(statement)
                self.builder.check_size()
                self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        if in_place := matrices.written_in_place(node):
            left, right, target = map(self.value, in_place[0])
            matrices.product(self.context, left, right, target, in_place[1])
            return
        match node:
            case ast.Assign(targets=targets, value=source):
                if isinstance(targets[0], ast.Tuple):
                    self.need_axes(source, len(targets[0].elts))
                self.assign_all(targets, source)
            case ast.AnnAssign(target=target, value=ast.expr() as source):
                self.assign_all([target], source)
            case ast.AugAssign():
                self.augment(node)
            case ast.Return():
                self.leave_with(node.value and self.value(node.value))
            case ast.If():
                self.conditional(node.test, lambda: self.block(node.body), lambda: self.block(node.orelse))
            case ast.For():
                self.iterate(
                    node.target, node.iter, assigned([node]), lambda: self.block(node.body), node.orelse
                )
            case ast.While():
                self.while_loop(node)
            case ast.Break():
                self.leave(self.loops[-1].breaks)
            case ast.Continue():
                self.leave(self.loops[-1].continues)
            case ast.Assert():
                self.context.check(self.condition(node.test), "the assertion failed")
            case ast.Raise():
                self.context.check(FALSE, "the kernel raised an exception")
                self.leave_with(UNBOUND)
            case ast.FunctionDef(decorator_list=[]):
                self.variables[node.name] = self.closure(node)
            case ast.Expr(value=ast.Call(func=ast.Name(id="print"))):
                self.context.fail("print is not supported: a compiled kernel has no output but its results")
            case ast.Expr():
                self.value(node.value)
            case ast.Pass() | ast.Import() | ast.ImportFrom() | ast.AnnAssign():
                pass
            case _:
                self.context.fail(
                    f"{_UNSUPPORTED.get(type(node), 'this statement')} is not supported in a kernel"
                )

    def assign_all(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        made_before = self.context.lists_made
        value = self.value(source)
        callee = self.source.free.get(ast.unparse(source.func)) if isinstance(source, ast.Call) else None
        is_new = isinstance(source, ast.List | ast.ListComp | ast.BinOp) or callee == Builtin(
            "builtins", "list"
        )
        is_written = bool(self.mutated.intersection(assigned(targets)))
        if isinstance(value, ListValue) and is_new and is_written and lists.owns_its_rows(value, made_before):
            value = lists.in_memory(self.context, value, source)
        is_iterator = isinstance(source, ast.GeneratorExp) or callee in _ITERATORS
        if is_iterator and len(targets) == 1 and isinstance(targets[0], ast.Name):
            value = Iterator.made(self, source, value)
        for target in targets:
            self.assign(target, value)

    def augment(self, node: ast.AugAssign) -> None:
        context, target = self.context, node.target
        place = None
        if isinstance(target, ast.Subscript) and self.may_have_effects(node):
            place = self.value(target.value), self.indices(target.slice)
            old = sequences.subscript(context, *place, ast.unparse(target.value))
        else:
            old = self.value(target)
        operand = self.value(node.value)
        if lists.is_list(old) and not isinstance(old, ListValue):
            context.fail("a list whose elements are written cannot change its length; write u = u + [...]")
        if isinstance(old, ListValue) and isinstance(node.op, ast.Add):
            if not (isinstance(operand, tuple) or lists.is_list(operand)):
                context.fail("+= extends a list only by a list or a tuple; write u += list(a)")
            operand = sequences.unpack(context, operand)
        new = lists.placed(context, self.operate(node.op, old, operand), node)
        if isinstance(old, ListValue):
            lists.extend(context, old, new)
        if isinstance(old, Column):
            new = columns.update(context, old, new)
        if isinstance(old, Scalar) and old.is_array and isinstance(new, Scalar):
            new = replace(converted(context, new, old.kind), is_array=True)
            lists.rebind_aliases(context, old, new)
        if not isinstance(target, ast.Subscript):
            self.assign(target, new)
        elif new is old or isinstance(old, ListValue):
            return  # The container still holds the same object.
        elif place:
            sequences.store(context, *place, new, ast.unparse(target.value))
        else:
            self.assign(target, new)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
            value = columns.element(self.variables, value)
            if isinstance(value, Scalar | ArrayRef):
                self.builder.name(value.operand if isinstance(value, Scalar) else value.pointer, target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, item in zip(target.elts, sequences.unpack(self.context, value, len(target.elts))):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript):
            array, indices = self.value(target.value), self.indices(target.slice)
            sequences.store(self.context, array, indices, value, ast.unparse(target.value))
        else:
            self.context.fail(f"assigning to {ast.unparse(target)} is not supported")

    def conditional(self, test: ast.expr, yes: Callable[[], None], no: Callable[[], None]) -> None:
        condition = self.condition(test)
        if isinstance(condition, Const):
            return yes() if condition.value else no()
        before, ends = self.variables, list[Edge]()
        for label, arm in zip(self.builder.branch(condition), (yes, no)):
            self.builder.current, self.reachable, self.variables = label, True, dict(before)
            arm()
            self.leave(ends)
        self.arrive(ends)

    def run_body(self, loop: _Loop, body: Callable[[], None]) -> None:
        self.loops.append(loop)
        body()
        self.loops.pop()
        self.leave(loop.continues)
        self.arrive(loop.continues)
        loop.continues = []

    def iterate(
        self,
        target: ast.expr,
        source: ast.expr,
        names: Sequence[str],
        body: Callable[[], None],
        orelse: Sequence[ast.stmt] = (),
    ) -> None:
        """A for loop whose body assigns `names`. One over a tuple is unrolled."""
        iterable, loop = self.value(source), _Loop()
        if isinstance(iterable, tuple):
            held = f"<sequence {len(self.loops)}>"
            self.variables[held] = iterable
            for item in iterable:
                if self.reachable:
                    self.assign(target, item)
                    self.run_body(loop, body)
                if self.reachable and not _has_length(self.variables[held], len(iterable)):
                    self.context.fail("a list cannot be extended while a loop runs over it")
            self.variables.pop(held, None)
        else:
            items, counter = sequences.stream(self.context, iterable), f"<counter {len(self.loops)}>"
            self.builder.tick(items.length)
            self.variables[counter] = int_scalar(0)

            def more() -> Operand:
                self.context.nonnegative.add(index := self.variables[counter].operand)
                return self.builder.operation("lt", index, items.length)

            def iteration() -> None:
                self.assign(target, items.item(index := self.variables[counter].operand))
                self.run_body(loop, body)
                if self.reachable:
                    following = integer_op(self.context, "add", index, integer(1))
                    self.variables[counter] = int_scalar(following)
                    self.builder.name(following, self.builder.names.get(index.id, "step"))
                    self.builder.name(index, "step")

            self.repeat([counter, *names], more, iteration)
            self.variables.pop(counter, None)
        self.finish_loop(loop, orelse)

    def while_loop(self, node: ast.While) -> None:
        loop = _Loop()

        def iteration() -> None:
            self.builder.tick(integer(WHILE_TICKS))
            self.run_body(loop, lambda: self.block(node.body))

        self.repeat(assigned([node]), lambda: self.condition(node.test), iteration)
        self.finish_loop(loop, node.orelse)

    def finish_loop(self, loop: _Loop, orelse: Sequence[ast.stmt]) -> None:
        self.block(orelse)
        ends: list[Edge] = []
        self.leave(ends)
        self.arrive(ends + loop.breaks)

    def repeat(
        self, names: Sequence[str], test: Callable[[], Operand], iteration: Callable[[], None]
    ) -> None:
        """Emit a loop, and stand where its test has failed."""
        builder, context, layouts = self.builder, self.context, self.carried.next_loop()
        known = {name: self.variables.get(name, UNBOUND) for name in names}
        before = {name: UNBOUND if isinstance(value, Unusable) else value for name, value in known.items()}
        for name, value in before.items():
            # An outer loop may have widened the value since the layout was found.
            earlier = [merging.assumed(layouts[name], value)] if name in layouts else []
            if (shape := merging.layout([value, *earlier])) is not None:
                layouts[name] = shape
        # Any array may be updated in the loop. The phis of those that are not go away as trivial.
        elements = columns.elements(self.variables)
        shapes = layouts | {name: value.kind for name, value in elements.items()}
        sources = before | elements
        starts = {
            name: merging.operands(context, self.variables, sources[name], shape)
            for name, shape in shapes.items()
        }
        entry, header = builder.current, builder.new_block()
        builder.jump(header)
        builder.current, location = header, builder.location
        first_column = len(context.columns) + 1
        phis: dict[str, list[Value]] = {}
        for name, shape in shapes.items():
            phis[name] = merging.make_phis(
                context, self.variables, name, shape, {entry: starts[name]}, [sources[name]]
            )
        at_header = dict(self.variables)
        condition, exits = test(), list[Edge]()
        if not (isinstance(condition, Const) and condition.value):
            builder.current, after = builder.branch(condition)
            exits.append((after, dict(self.variables)))
        self.repeating += 1
        iteration()
        self.repeating -= 1
        if self.reachable:
            builder.location = location
            self.settle(layouts, before)
            for name, shape in shapes.items():
                end = self.variables[name]
                merging.carry_aliases(context, at_header[name], end, first_column)
                for phi, operand in zip(phis[name], merging.operands(context, self.variables, end, shape)):
                    builder.extend_phi(header, phi, operand)
            builder.jump(header)
            for name, value in at_header.items():
                if name not in before and isinstance(value, tuple) and self.variables.get(name) is not value:
                    for _, variables in exits:
                        variables[name] = Unusable("its list is extended under another name inside a loop")
        self.arrive(exits)

    def settle(self, layouts: dict[str, Layout], before: Variables) -> None:
        """Start again with wider phis if the loop's variables did not keep their types."""
        old = dict(layouts)
        for name, start in before.items():
            end = self.variables.get(name, UNBOUND)
            assumed = merging.assumed(old[name], start) if name in old else start
            shape = merging.layout([start, assumed, end])
            if shape is not None:
                layouts[name] = shape
            elif name in old or (start is not UNBOUND and end is not start):
                self.context.fail(f"{name} is rebound to another array or kind of value inside this loop")
        if layouts != old:
            raise Restart

    def reduce(self, step: Callable[[Any, Any], Any], start: Any, node: ast.expr) -> Any:
        """Fold a sequence or a comprehension, as the loop that it stands for."""
        total = "total"
        while total in self.variables or any(getattr(part, "id", "") == total for part in ast.walk(node)):
            total += "_"
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            element, clauses = node.elt, node.generators
        else:
            element = ast.copy_location(ast.Name(f"{total}_item", ast.Store()), node)
            clauses = [ast.comprehension(element, node, [], 0)]
        walruses = [part.target for part in ast.walk(node) if isinstance(part, ast.NamedExpr)]
        carried = [total, *assigned(walruses)]

        def clause(depth: int, test: int) -> None:
            if depth and test < len(tests := clauses[depth - 1].ifs):
                self.conditional(tests[test], lambda: clause(depth, test + 1), lambda: None)
            elif depth < len(clauses):
                self.iterate(
                    clauses[depth].target, clauses[depth].iter, carried, lambda: clause(depth + 1, 0)
                )
            else:
                item = self.value(element)
                self.assign(ast.Name(total), step(self.variables[total], item))

        self.variables[total] = start
        with self.scope(clauses):
            clause(0, 0)
        return self.variables.pop(total)


def _has_length(value: Any, length: int) -> bool:
    return isinstance(value, tuple) and len(value) == length
