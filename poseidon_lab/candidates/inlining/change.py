"""The kind of change that gives roots new expressions, each for the paths on which it holds.

On any other path, and outside an expression's guard, a root keeps the value that the code as written gives it. Where
no path needs that code, it is removed.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from poseidon_lab.candidates.change import Change, Index, Region
from poseidon_lab.candidates.inlining.roots import Root
from poseidon_lab.candidates.inlining.terms import Element, Input
from poseidon_lab.ir import cfg, stored
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.expr import Expr, unflatten, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Phi
from poseidon_lab.ir.lowering import lower, lower_all
from poseidon_lab.ir.raising import conjunction, conjuncts
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import BOOL, F64, I64
from poseidon_lab.ir.values import Const, Operand, Value


@dataclass(frozen=True, eq=False)
class Arm:
    """A typed expression for a root, with the conditions under which it is used."""

    root: Root
    expr: Expr
    # This tests the kernel's own integers and decisions. No element is loaded unless it holds.
    path: Expr | None
    # This tests that each maximum and minimum gives the operand that the expression takes for it.
    clamps: Expr | None
    guard: Expr | None
    inputs: Mapping[str, Input]


@dataclass(frozen=True, eq=False)
class Inlining(Change):
    tag: ClassVar[str] = "inline"
    arms: tuple[Arm, ...]
    # The values that the new expressions stand for: the roots, and all between them and their inputs.
    covered: frozenset[Value]
    is_followed: bool

    @property
    def region(self) -> Region:
        return Region(self.covered)

    @property
    def changed_values(self) -> Sequence[Value]:
        return list(dict.fromkeys(arm.root.value for arm in self.arms))

    @property
    def leads_comparisons(self) -> bool:
        return self.is_followed

    def apply_first(self, function: Function, guards: Guards) -> Function:
        # A change that gives the kernel new loops comes earlier still, and may have replaced what an arm reads.
        arms = [arm for arm in self.arms if _fits(arm, function)]
        return _Splicing(function, arms, guards).run()

    def apply(self, function: Function) -> Function:
        return function

    def describe_operations(self, remaining: Container[Value]) -> Mapping[Value, str]:
        types = [node.type for arm in self.arms for node in walk(arm.expr) if node.args and node.type]
        widest = max((type_.format for type_ in types), key=lambda format_: format_.bits, default=F64.format)
        changed = [value for value in self.covered if value not in remaining] + list(self.changed_values)
        return dict.fromkeys(changed, f"rewritten in {widest.name}")

    def write(self, index: Index) -> list[Any]:
        return [
            list(map(_write_arm, self.arms)),
            sorted(value.id for value in self.covered),
            self.is_followed,
        ]

    @classmethod
    def read(cls, fields: Sequence[Any], index: Index) -> Self:
        arms, covered, is_followed = fields
        values = frozenset(index.values[number] for number in covered)
        return cls(tuple(_read_arm(arm, index) for arm in arms), values, bool(is_followed))


def _fits(arm: Arm, function: Function) -> bool:
    has_values = function.home.keys() >= {arm.root.value, *_values_read(arm).values()}
    return has_values and arm.root.block(function) in function.block


def _write_arm(arm: Arm) -> list[Any]:
    inputs = [
        [name, each.array.id, stored.write_expr(each.index)]
        if isinstance(each, Element)
        else [name, each.id, None]
        for name, each in arm.inputs.items()
    ]
    exprs = map(stored.write_expr, (arm.expr, arm.path, arm.clamps, arm.guard))
    return [arm.root.value.id, arm.root.after_loop, inputs, *exprs]


def _read_arm(fields: Sequence[Any], index: Index) -> Arm:
    value, after_loop, rows, expr, path, clamps, guard = fields
    root = Root(index.values[value], None if after_loop is None else index.function.block[after_loop].label)
    inputs: dict[str, Input] = {}
    for name, number, position in rows:
        source = index.values[number]
        inputs[str(name)] = Element(source, unflatten(position)) if position else source
    read = stored.read_expr
    return Arm(root, unflatten(expr), read(path), read(clamps), read(guard), inputs)


class _Splicing(Rewriter):
    """Emits each root's arms behind it, and makes its readers read their outcome. It deletes nothing."""

    def __init__(self, function: Function, arms: Sequence[Arm], guards: Guards) -> None:
        super().__init__(function)
        self._guards = guards
        self._dominator = cfg.immediate_dominators(function)
        self._predecessors = cfg.predecessors(function)
        self._arms: dict[Root, list[Arm]] = {}
        for arm in arms:
            self._arms.setdefault(arm.root, []).append(arm)
        # A loop's header may read a root before it is emitted, so the values that stand for roots are made ahead.
        self._new = {root: self.builder.value(root.value.type) for root in self._arms}
        # These are the phis that bring an input to a block which its definition does not dominate.
        self._carriers: dict[tuple[Value, int], Phi] = {}
        self._inputs = {
            arm: {
                name: self._latest(each, arm.root.block(function)) for name, each in _values_read(arm).items()
            }
            for arm in arms
        }
        self._label = function.entry_block.label
        self._due: list[Root] = []

    def _latest(self, value: Value, label: int) -> Operand:
        """Return what holds the value's latest result in a block, which is 0 if it has not been computed."""
        if cfg.dominates(self._dominator, self.function.home[value], label):
            return value
        sources = tuple(self._predecessors[label])
        if not sources:
            return Const({BOOL: False, I64: 0}.get(value.type, 0.0), value.type)
        if (value, label) not in self._carriers:
            # The phi is entered before its operands are sought, since a loop leads back to it.
            phi = self._carriers[value, label] = Phi((), self.builder.value(value.type), sources=sources)
            self._carriers[value, label] = phi.with_args([self._latest(value, source) for source in sources])
        return self._carriers[value, label].value

    def visit(self, instr: Instr) -> None:
        if not self.builder.blocks[self.builder.current] and self.builder.current in self.function.block:
            self._begin_block()
        if isinstance(instr, Phi):
            operands = [self._read(arg, source) for arg, source in zip(instr.args, instr.sources)]
        else:
            while self._due:
                self._emit_root(self._due.pop())
            operands = [self._read(arg, self._label) for arg in instr.args]
        self.builder.append(instr.with_args(operands))
        if instr.result and Root(instr.result) in self._arms:
            self._due.append(Root(instr.result))

    def _begin_block(self) -> None:
        self._label = self.builder.current
        for (_, label), phi in self._carriers.items():
            if label == self._label:
                self.builder.append(phi)
        self._due = [root for root in self._arms if root.after_loop == self._label]

    def _read(self, operand: Operand, label: int) -> Operand:
        """Return what a reader in the block gets for the operand."""
        for root, new in self._new.items():
            if root.value == operand and cfg.dominates(self._dominator, root.block(self.function), label):
                return new
        return operand

    def _emit_root(self, root: Root) -> None:
        result: Operand = root.value
        for arm in self._arms[root]:
            result = self._emit_arm(arm, otherwise=result)
        self.replacements[self._new[root]] = result

    def _emit_arm(self, arm: Arm, otherwise: Operand) -> Operand:
        """Emit the arm's tests and its expression, and return the root's value."""
        if arm.path is None:
            return self._emit_on_path(arm, otherwise)
        is_on_path = lower(self.builder, arm.path, self._inputs[arm], I64)
        (merged,) = self.builder.choose(
            is_on_path, lambda: [self._emit_on_path(arm, otherwise)], lambda: [otherwise]
        )
        return merged

    def _emit_on_path(self, arm: Arm, otherwise: Operand) -> Operand:
        builder = self.builder
        type_ = arm.root.value.type
        bindings = dict(self._inputs[arm])
        element_types = {param.value: param.type for param in self.function.params}
        for name, each in arm.inputs.items():
            if isinstance(each, Element):
                index = lower(builder, each.index, bindings, I64)
                bindings[name] = builder.load(element_types[each.array], each.array, index)

        tests = [arm.clamps] if arm.clamps else []
        expected = []
        if arm.guard and self._guards == "branch":
            tests.append(arm.guard)
        elif arm.guard and self._guards == "expect":
            expected = conjuncts(arm.guard)

        def emit_expr() -> list[Operand]:
            *outcomes, result = lower_all(builder, [*expected, arm.expr], bindings, type_)
            for outcome in outcomes:
                builder.expect(outcome)
            return [result]

        if condition := conjunction(tests):
            return builder.choose(lower(builder, condition, bindings, type_), emit_expr, lambda: [otherwise])[
                0
            ]
        return emit_expr()[0]


def _values_read(arm: Arm) -> dict[str, Value]:
    return {name: each for name, each in arm.inputs.items() if isinstance(each, Value)}
