"""From terms to instructions. Reductions that are ready at the same time and have one range share a loop."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from poseidon_lab.candidates.fitting.routines import inline_routine
from poseidon_lab.candidates.fitting.routines.builder import RoutineBuilder
from poseidon_lab.candidates.fitting.spans import EVERYWHERE
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.summation import Partial, Scheme, Summation
from poseidon_lab.ir.builder import Builder, named_constant, real_constant
from poseidon_lab.ir.expr import CONDITIONS, NAMED_CONSTANTS, Expr, size, var, walk
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import LOGIC_OPS
from poseidon_lab.ir.types import F64, I64, Type
from poseidon_lab.ir.values import Const, Operand, Value, integer

_INTEGER_OPS = {"add": "iadd", "sub": "isub", "mul": "imul", "idiv": "idiv", "imod": "imod"}


@dataclass(frozen=True)
class Scope:
    """Emits terms in one stretch of code, and remembers what it has emitted for the scopes inside it."""

    builder: Builder
    # All arithmetic on floats is done in this format.
    type: Type
    scheme: Scheme
    element_types: Mapping[Value, Type]
    # These are the blocks of all the loops over lanes that were emitted.
    lane_blocks: list[int]
    # These hold terms that have been emitted, and the indices that have a value.
    reals: ChainMap[Expr, Operand] = field(default_factory=ChainMap)
    integers: ChainMap[Expr, Operand] = field(default_factory=ChainMap)
    reduced: ChainMap[Expr, Partial] = field(default_factory=ChainMap)
    is_in_lanes: bool = False

    def inner(self, indices: Mapping[Expr, Operand]) -> "Scope":
        """Return the scope of a loop's body or a branch's arm, in which the indices have these values."""
        return replace(
            self,
            reals=self.reals.new_child(),
            integers=self.integers.new_child(dict(indices)),
            reduced=self.reduced.new_child(),
        )

    def emit_reductions(self, *wanted: Expr) -> None:
        """Emit every reduction in the terms whose variables have values here, however deeply it is nested."""
        groups: dict[tuple[int, Expr, bool], list[Expr]] = {}
        for node in terms.reductions_in(*wanted, known=self.reduced):
            if self._is_computable(node):
                groups.setdefault((terms.level(node), node.args[0], node.op == "first"), []).append(node)
        for (_, _, is_first), nodes in sorted(groups.items(), key=lambda group: group[0][0]):
            if is_first:
                self._emit_first_elements(nodes)
            else:
                self._emit_loop(nodes)

    def _is_computable(self, node: Expr) -> bool:
        """Whether all the term's variables have values here."""
        return all(
            variable in self.integers or terms.value_of(variable) for variable in terms.free_variables(node)
        )

    def _emit_first_elements(self, nodes: Sequence[Expr]) -> None:
        def elements() -> list[Operand]:
            scope = self.inner({terms.bound_index(nodes[0]): integer(0)})
            scope.emit_reductions(*(node.args[1] for node in nodes))
            return [scope.real(node.args[1]) for node in nodes]

        has_any = self.builder.operation("gt", self.integer(nodes[0].args[0]), integer(0))
        results = self.builder.choose(has_any, elements, lambda: [Const(0.0, self.type)] * len(nodes))
        for node, result in zip(nodes, results):
            self.builder.name(result, "pivot")
            self.reduced[node] = Partial(result)

    def _emit_loop(self, nodes: Sequence[Expr]) -> None:
        bodies = [node.args[1] for node in nodes]
        has_inner_loops = bool(terms.reductions_in(*bodies, known=self.reduced))
        scheme = self.scheme.without_lanes() if has_inner_loops else self.scheme
        self._emit_invariants(bodies)

        def element(index: Operand) -> list[list[Partial]]:
            scope = replace(self.inner({terms.bound_index(nodes[0]): index}), is_in_lanes=scheme.has_lanes)
            scope.emit_reductions(*bodies)
            return [list(scope._contributions(node.op, body)) for node, body in zip(nodes, bodies)]

        summation = Summation(self.builder, scheme, self.type, [node.op for node in nodes])
        results = summation.emit(self.integer(nodes[0].args[0]), element)
        self.lane_blocks.extend(summation.lane_blocks)
        for node, result in zip(nodes, results):
            self.reduced[node] = self._with_finite_error(result)

    def _emit_invariants(self, bodies: Sequence[Expr]) -> None:
        """Emit, in front of a loop, what its bodies compute from finished reductions alone, such as a mean.

        Loads stay in the loop, since they may be out of bounds if it makes no pass.
        """
        for node in walk(*bodies, known=self.reduced):
            if not terms.height(node) or node.op in CONDITIONS or not self._is_computable(node):
                continue
            if not any(part.op in ("load", "if") for part in walk(node, known=self.reduced)):
                self.real(node)

    def _with_finite_error(self, result: Partial) -> Partial:
        """Drop the error of a sum that has overflowed, which is NaN."""
        if result.lost is None:
            return result
        emit = self.builder.operation
        is_finite = emit("lt", emit("fabs", result.lost), Const(math.inf, self.type))
        return Partial(result.value, emit("select", is_finite, result.lost, Const(0.0, self.type)))

    def _contributions(self, op: str, body: Expr) -> Iterator[Partial]:
        """Yield what an element contributes. A compensated sum takes a difference of products apart, exactly."""
        if op != "sum" or not self.scheme.compensates:
            yield Partial(self.real(body))
        elif body.op in ("add", "sub") and all(arg.op == "mul" for arg in body.args):
            left, right = (self._partial(arg) for arg in body.args)
            yield left
            yield (
                right
                if body.op == "add"
                else Partial(*(self.builder.operation("neg", word) for word in right if word))
            )
        else:
            yield self._partial(body)

    def _partial(self, node: Expr) -> Partial:
        """Return the value, with its rounding error if it is a product or a compensated sum."""
        if node in self.reduced:
            return self.reduced[node]
        value = self.real(node)
        if node.op != "mul":
            return Partial(value)
        emit = self.builder.operation
        return Partial(value, emit("fma", *map(self.real, node.args), emit("neg", value)))

    def real(self, node: Expr) -> Operand:
        """Return the term as a float. Its reductions must have been emitted."""
        if node not in self.reals:
            self.reals[node] = self._emit_real(node)
        return self.reals[node]

    def _emit_real(self, node: Expr) -> Operand:
        builder = self.builder
        if node.op == "num":
            return real_constant(node.value, self.type)
        if node.op in NAMED_CONSTANTS:
            return named_constant(node.op, self.type)
        if node.op in ("var", "load", "idiv", "imod"):
            return builder.cast(self._leaf(node), self.type)
        if node.op in terms.REDUCTIONS:
            value, lost = self.reduced[node]
            return builder.operation("add", value, lost) if lost else value
        if node.op == "if":
            return self._emit_if(node)
        if node.op in ("add", "sub") and any(arg in self.reduced for arg in node.args):
            return self._emit_addition_of_sums(node)
        operands = [self.real(arg) for arg in node.args]
        if node.op == "exponent":
            return self._emit_exponent(operands[0])
        if node.op == "exp" and self.is_in_lanes:
            return self._emit_inline_exp(operands[0])
        return builder.operation(node.op, *operands)

    def _emit_addition_of_sums(self, node: Expr) -> Operand:
        """Add or subtract the leading words first, so that the errors that were kept survive a cancellation."""
        emit = self.builder.operation
        a, b = (self.reduced.get(arg) or Partial(self.real(arg)) for arg in node.args)
        result = emit(node.op, a.value, b.value)
        if a.lost:
            result = emit("add", result, a.lost)
        if b.lost:
            result = emit(node.op, result, b.lost)
        return result

    def _emit_exponent(self, magnitude: Operand) -> Operand:
        """Emit floor(log2(magnitude)), limited so that two to its power and to its negative are normal numbers."""
        emit = self.builder.operation
        least = self.type.format.smallest_normal
        raised = emit("fmax", magnitude, Const(least, self.type))
        return emit("logb", emit("fmin", raised, Const(1 / least, self.type)))

    def _emit_inline_exp(self, operand: Operand) -> Operand:
        """Emit exp as arithmetic, since a call of the library would keep the loop from being vectorised."""
        routines = RoutineBuilder(self.type, 0.0, careful=True, cost=size)
        formula = inline_routine(routines, "exp", [var("x")], [EVERYWHERE])
        return lower(self.builder, formula, {"x": operand}, self.type)

    def _emit_if(self, node: Expr) -> Operand:
        condition, if_true, if_false = node.args
        (merged,) = self.builder.choose(
            self._condition(condition),
            lambda: [self.inner({}).real(if_true)],
            lambda: [self.inner({}).real(if_false)],
        )
        return merged

    def _condition(self, node: Expr) -> Operand:
        if node.op in LOGIC_OPS:
            return self.builder.operation(node.op, *map(self._condition, node.args))
        if all(map(self._is_integer, node.args)):
            return self.builder.operation(node.op, *map(self.integer, node.args))
        # C compares a float with a constant such as 0.1 in binary64, and rounding that would move the threshold.
        numbers = [arg.value for arg in node.args if arg.op == "num"]
        type_ = self.type if all(real_constant(each, self.type).value == each for each in numbers) else F64
        operands = [
            real_constant(arg.value, type_) if arg.op == "num" else self.builder.cast(self.real(arg), type_)
            for arg in node.args
        ]
        return self.builder.operation(node.op, *operands)

    def _is_integer(self, node: Expr) -> bool:
        if node.op == "num":
            return bool(node.value.denominator == 1 and abs(node.value) < 2**63)
        if node.op == "load":
            return self.element_types[_array_of(node)] is I64
        if node.op == "var":
            return node.type is I64
        if node.op == "if":
            return all(map(self._is_integer, node.args[1:]))
        return node.op in ("neg", *_INTEGER_OPS) and all(map(self._is_integer, node.args))

    def integer(self, node: Expr) -> Operand:
        """Return an index or a count as an integer."""
        if node not in self.integers:
            self.integers[node] = self._emit_integer(node)
        return self.integers[node]

    def _emit_integer(self, node: Expr) -> Operand:
        if node.op == "num":
            return integer(int(node.value))
        if node.op == "neg":
            return self.builder.operation("isub", integer(0), self.integer(node.args[0]))
        if node.op == "if":
            condition, if_true, if_false = node.args
            arms = [lambda arm=arm: [self.inner({}).integer(arm)] for arm in (if_true, if_false)]
            return self.builder.choose(self._condition(condition), *arms)[0]
        if node.op in _INTEGER_OPS:
            a, b = map(self.integer, node.args)
            # The index of a first element is full of zeros.
            if node.op == "mul" and integer(0) in (a, b):
                return integer(0)
            if node.op == "add" and integer(0) in (a, b):
                return b if a == integer(0) else a
            return self.builder.operation(_INTEGER_OPS[node.op], a, b)
        return self._leaf(node)

    def _leaf(self, node: Expr) -> Operand:
        """Return a variable, an element or an integer quotient, in its own type."""
        if node.op == "load":
            array = _array_of(node)
            return self.builder.load(self.element_types[array], array, self.integer(node.args[1]))
        if node.op == "var" and node not in self.integers:
            value = terms.value_of(node)
            assert value
            return value
        return self.integer(node)


def _array_of(load: Expr) -> Value:
    array = terms.value_of(load.args[0])
    assert array
    return array
