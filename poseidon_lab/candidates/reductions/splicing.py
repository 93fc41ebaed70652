"""Puts the code for rewritten terms into a function, in place of their roots.

A reduction is computed in front of each loop that it does not depend on. If it depends on a loop further in, such as a
column's sum inside a loop over rows, it is computed for all the passes of that loop and kept in a local array.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.candidates.guards.decisions import stores_into, with_shadows
from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.loops import CountedLoop, Loops
from poseidon_lab.candidates.reductions.lowering import Scope
from poseidon_lab.candidates.reductions.roots import Root
from poseidon_lab.candidates.reductions.summation import Partial, Scheme
from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.dead_loops import without_dead_loops
from poseidon_lab.ir.expr import Expr, plus, substitute
from poseidon_lab.ir.function import Block, Function
from poseidon_lab.ir.instructions import Alloca, Instr, Phi, Store, Table
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.ir.values import Operand, Value, integer


class Spliced(NamedTuple):
    function: Function
    # These are the blocks of the loops that a compiler can vectorise.
    lane_blocks: list[int]


def spliced(function: Function, roots: Sequence[Root], scheme: Scheme, narrowest: Type = F32) -> Spliced:
    """Return the function with each root computed by its term, in the root's own format or else in `narrowest`.

    Comparisons go on reading the values as written, so the function takes the same branches.
    """
    splicer = _Splicer(with_shadows(function, [root.value for root in roots]), roots, scheme, narrowest)
    function = without_dead_loops(splicer.run())
    overwritten = [
        store for root in roots for store in root.overwritten if not _is_read(store.pointer, function)
    ]
    if overwritten:
        function = without_dead_loops(
            function.map_instructions(lambda instr: [] if instr in overwritten else [instr])
        )
    return Spliced(function, splicer.lane_blocks)


def _is_read(array: Operand, function: Function) -> bool:
    return any(array in instr.args and not isinstance(instr, Store) for instr in function.instructions())


class _Emitted(NamedTuple):
    """A reduction of unchanging arrays, which any root below its block can use again."""

    block: int
    type: Type
    node: Expr
    result: Partial


class _Splicer:
    def __init__(self, function: Function, roots: Sequence[Root], scheme: Scheme, narrowest: Type) -> None:
        self.lane_blocks: list[int] = []
        self._function = function
        self._loops = Loops(function)
        self._builder = Builder.extending(function)
        self._element_types = {param.value: param.type for param in function.params if param.rank}
        for instr in function.instructions():
            if isinstance(instr, Alloca | Table):
                self._element_types[instr.value] = instr.element_type
        self._terms = {root: root.term for root in roots}
        self._scopes = {
            root: Scope(
                self._builder, self._format_of(root, narrowest), scheme, self._element_types, self.lane_blocks
            )
            for root in roots
        }
        self._results: dict[Root, Operand] = {}
        self._emitted: list[_Emitted] = []

    def _format_of(self, root: Root, narrowest: Type) -> Type:
        """Return the format that holds the root and everything that its term reads."""
        types = [self._element_types.get(value, value.type) for value in terms.values_in(root.term)]
        return F64 if F64 in (narrowest, root.value.type, *types) else F32

    def run(self) -> Function:
        self._builder.copy(self._function, self._visit)
        function = self._builder.finish(self._function.name, self._function.results)
        for root, result in self._results.items():
            function = self._with_uses_replaced(function, root, result)
        return passes.tidy(function)

    def _visit(self, instr: Instr) -> None:
        place = self._loops.place_of(instr)
        block = self._function.block[place.block]
        if not isinstance(instr, Phi):
            for root in self._terms:
                if root.place.block == place.block and root not in self._results and self._is_ready(root):
                    self._emit_root(root)
        if instr is block.terminator:
            for root in self._terms:
                for header in root.outer_loops:
                    if self._loops.counted[header].preheader == place.block:
                        self._hoist(root, header)
        self._builder.append(instr)

    def _is_ready(self, root: Root) -> bool:
        """Whether the root's old value has been computed. Shadows may have moved it within its block."""
        return root.value in self._builder.definition

    def _emit_root(self, root: Root) -> None:
        builder = self._builder
        builder.location = self._function.definition[root.value].location or builder.location
        scope = self._scope_in(root, root.place.block)
        scope.emit_reductions(self._terms[root])
        self._results[root] = builder.cast(scope.real(self._terms[root]), root.value.type)
        self._share(scope, root.place.block)

    def _scope_in(self, root: Root, label: int) -> Scope:
        """Return the root's scope, having told it the passes of the loops round this block and what it can reuse."""
        scope = self._scopes[root]
        for header in self._loops.around(label):
            loop = self._loops.counted.get(header)
            if loop and terms.pass_number(header) not in scope.integers:
                scope.integers[terms.pass_number(header)] = self._emit_pass_number(loop)
        for block, type_, node, result in self._emitted:
            is_in_reach = set(self._loops.around(block)) <= set(self._loops.around(label))
            if type_ is scope.type and is_in_reach and self._loops.dominates(block, label):
                scope.reduced.setdefault(node, result)
        return scope

    def _emit_pass_number(self, loop: CountedLoop) -> Operand:
        number: Operand = loop.counter
        if loop.start != integer(0):
            number = self._builder.operation("isub", number, loop.start)
        if loop.step != 1:
            number = self._builder.operation("idiv", number, integer(loop.step))
        return number

    def _share(self, scope: Scope, label: int) -> None:
        for node, result in scope.reduced.items():
            if all(
                value in self._function.users and not self._is_written(value)
                for value in terms.values_in(node)
            ):
                self._emitted.append(_Emitted(label, scope.type, node, result))

    def _is_written(self, value: Value, within: int | None = None) -> bool:
        """Whether the value is an array that the function writes, anywhere or else `within` one loop."""
        blocks = [self._loops.place_of(store).block for store in stores_into(value, self._function)]
        return any(within is None or block in self._loops.bodies[within] for block in blocks)

    def _hoist(self, root: Root, header: int) -> None:
        """Emit, in front of the loop, those of the root's reductions that its passes have in common."""
        preheader = self._loops.counted[header].preheader
        scope = self._scope_in(root, preheader)
        inner_loops = [inner for inner in reversed(root.outer_loops) if header in self._loops.around(inner)]
        while movable := self._movable(root, header, inner_loops):
            axes, nodes = movable
            if axes:
                counts = {terms.pass_number(inner): root.outer_loops[inner] for inner in axes}
                self._terms[root] = substitute(self._terms[root], self._tabulated(scope, nodes, counts))
            else:
                scope.emit_reductions(*nodes)
        self._share(scope, preheader)

    def _movable(
        self, root: Root, header: int, inner_loops: Sequence[int]
    ) -> tuple[list[int], list[Expr]] | None:
        """Return the next reductions to compute in front of the loop, after the inner loops that they depend on."""
        scope = self._scopes[root]
        inner_passes = {terms.pass_number(inner): inner for inner in inner_loops if inner != header}
        groups: dict[tuple[int, tuple[int, ...]], list[Expr]] = {}
        for node in terms.reductions_in(self._terms[root], known=scope.reduced):
            axes = tuple(inner for number, inner in inner_passes.items() if terms.depends_on(node, number))
            needed = terms.free_variables(node) - inner_passes.keys()
            needed = needed.union(*(terms.free_variables(root.outer_loops[inner]) for inner in axes))
            if all(self._is_at_hand(variable, scope, header) for variable in needed):
                groups.setdefault((terms.height(node), axes), []).append(node)
        if not groups:
            return None
        lowest, axes = min(groups)
        return list(axes), groups[lowest, axes]

    def _is_at_hand(self, variable: Expr, scope: Scope, header: int) -> bool:
        """Whether the variable has its final value in front of the loop."""
        value = terms.value_of(variable)
        if value is None:
            return variable in scope.integers
        if value not in self._function.home:
            # It is an array that `_tabulated` has made.
            return True
        is_outside = self._function.home[value] not in self._loops.bodies[header]
        return is_outside and not self._is_written(value, within=header)

    def _tabulated(
        self, scope: Scope, nodes: Sequence[Expr], counts: Mapping[Expr, Expr]
    ) -> dict[Expr, Expr]:
        """Fill an array with each reduction's value in all the passes. Return the load that stands for each."""
        builder = self._builder
        position = terms.ZERO
        length = terms.ONE
        for number, count in counts.items():
            position = plus(terms.ZERO if position is terms.ZERO else position * count, number)
            length = terms.times(length, count)
        arrays = [builder.alloca(scope.type, scope.integer(length), zeroed=False) for _ in nodes]
        self._element_types.update(dict.fromkeys(arrays, scope.type))
        limits = [scope.integer(count) for count in counts.values()]
        with ExitStack() as nest:
            numbers = [nest.enter_context(builder.counting(limit)) for limit in limits]
            inner = scope.inner(dict(zip(counts, numbers)))
            inner.emit_reductions(*nodes)
            for array, node in zip(arrays, nodes):
                builder.store(array, inner.integer(position), inner.real(node))
        return {node: terms.load(array, position) for array, node in zip(arrays, nodes)}

    def _with_uses_replaced(self, function: Function, root: Root, result: Operand) -> Function:
        """Point the uses of the root's old value at the new one, except in a loop that is still accumulating it."""
        home = self._function.home[root.value]
        if home == root.place.block:
            return passes.replace_values(function, {root.value: result})
        loop = cfg.loops(function)[home]

        def replaced(instr: Instr) -> Instr:
            return instr.with_args(passes.replaced_args(instr, {root.value: result}))

        blocks = [
            block if block.label in loop else Block(block.label, tuple(map(replaced, block.instrs)))
            for block in function.blocks
        ]
        return replace(function, blocks=tuple(blocks))
