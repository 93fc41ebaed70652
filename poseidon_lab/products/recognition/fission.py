"""Loop fission: a loop that fills a product and writes something else too becomes two loops.

The first fills the product, and can then be raised. The second does the rest. Each is a backward slice of the old
loop, and they are made only where neither reads what the other writes, so every result keeps its bits. This is
loop distribution in Allen and Kennedy, "Optimizing Compilers for Modern Architectures" (2001).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.canonical import with_fixed_slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Branch, Instr, Jump, Load, Operation, Store
from poseidon_lab.ir.nests import LoopNest, skip
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.products.recognition.nests import multiply_adds, possible_products


def fissioned(function: Function) -> Function:
    """Return the function with every loop divided that fills a possible product and writes something else too.

    If no loop can be divided, the result is `function` itself, which callers test by identity.
    """
    for nest in possible_products(function):
        if nest.is_whole_function or nest.obstacle:
            continue
        outputs = dict.fromkeys(instr.pointer for instr in nest.instrs if isinstance(instr, Store))
        for output in outputs:
            if _can_divide(nest, output):
                # Operations change places, and must keep the numbers by which upstream knows them.
                numbered = LoopNest(with_fixed_slots(function), nest.header)
                return fissioned(_divided(numbered, output))
    return function


@dataclass(frozen=True)
class _Slice:
    """Some of a nest's instructions, with all those of the nest that compute their operands."""

    # The key is the instruction's id, since equal instructions may stand in several places.
    by_id: Mapping[int, Instr]

    def __contains__(self, instr: Instr) -> bool:
        return id(instr) in self.by_id

    @property
    def instrs(self) -> list[Instr]:
        return list(self.by_id.values())

    def arrays(self, access: type[Load | Store]) -> set[Operand]:
        """Return the arrays that the slice loads from, or those that it stores to."""
        return {instr.pointer for instr in self.instrs if isinstance(instr, access)}


def _backward_slice(nest: LoopNest, roots: Iterable[Instr]) -> _Slice:
    by_id = {}
    pending = list(roots)
    while pending:
        instr = pending.pop()
        if id(instr) in by_id:
            continue
        by_id[id(instr)] = instr
        operands = [arg for arg in instr.args if isinstance(arg, Value) and arg in nest.values]
        pending += [nest.function.definition[operand] for operand in operands]
    return _Slice(by_id)


def _halves(nest: LoopNest, output: Operand) -> tuple[_Slice, _Slice]:
    """Split a nest into two slices: the first stores to `output`, and the second makes all the other stores.

    Both take the same branches. The first makes every check, so the second is never reached if one fails.
    """

    def stores_elsewhere(instr: Instr) -> bool:
        return isinstance(instr, Store) and instr.pointer != output

    effects = [instr for instr in nest.instrs if instr.has_effect]
    first = [instr for instr in effects if not stores_elsewhere(instr)]
    second = [instr for instr in effects if stores_elsewhere(instr) or isinstance(instr, Jump | Branch)]
    return _backward_slice(nest, first), _backward_slice(nest, second)


def _can_divide(nest: LoopNest, output: Operand) -> bool:
    """Say whether the stores to `output` can have a loop of their own, which might then be a product."""
    first, second = _halves(nest, output)
    other_outputs = second.arrays(Store)
    if not other_outputs or any(isinstance(instr, Alloca) for instr in nest.instrs):
        return False
    one_reads_what_the_other_writes = output in second.arrays(Load) or other_outputs & first.arrays(Load)
    if one_reads_what_the_other_writes:
        return False
    # An operation that both loops needed would have to take one slot twice.
    if any(isinstance(instr, Operation) and instr in first for instr in second.instrs):
        return False
    return bool(multiply_adds(nest.function, first.instrs))


def _divided(nest: LoopNest, output: Operand) -> Function:
    """Return the function with the nest divided into the two loops of `_halves`.

    The stores to `output` stay in the nest's blocks, and the other stores move to copies of those blocks, which run
    next.
    """
    function = nest.function
    first, second = _halves(nest, output)
    before, header = nest.entry
    last, after = nest.exit
    builder = Builder.editing(function)
    between = builder.new_block()
    copied_labels = {label: builder.new_block() for label in sorted(nest.blocks)}
    # A value that both halves compute, such as a counter, needs a second name.
    shared = [instr.result for instr in nest.instrs if instr.result and instr in first and instr in second]
    copied_values: dict[Operand, Value] = {value: builder.value(value.type) for value in shared}

    for label, copied_label in copied_labels.items():
        instrs = function.block[label].instrs
        *body, end = (instr for instr in instrs if instr in first)
        builder.blocks[label] = [*body, end.relabelled({after: between})]
        copies = [
            _renamed(instr, copied_values).relabelled(copied_labels) for instr in instrs if instr in second
        ]
        builder.blocks[copied_label] = copies
    builder.blocks[between] = [Jump(target=copied_labels[header])]
    builder.rename_predecessor(copied_labels[header], before, between)
    builder.rename_predecessor(after, last, copied_labels[last])
    divided = builder.finish(function.name, function.results)
    return passes.tidy(_without_idle_loops(divided, among=set(copied_labels.values())))


def _renamed(instr: Instr, names: Mapping[Operand, Value]) -> Instr:
    """Return the instruction with the new name of each of its operands, and of its result, that has one."""
    renamed = instr.with_args(names.get(arg, arg) for arg in instr.args)
    if instr.result in names:
        return replace(renamed, result=names[instr.value])
    return renamed


def _without_idle_loops(function: Function, among: set[int]) -> Function:
    """Remove the loops whose headers are `among` these, and which neither store nor compute a value.

    The second loop of a division would otherwise still count through each dot product, with nothing to do.
    """
    for header in among & cfg.loops(function).keys():
        nest = LoopNest(function, header)
        if nest.obstacle or any(isinstance(instr, Store) for instr in nest.instrs):
            continue
        builder = Builder.editing(function)
        skip(builder, nest)
        return _without_idle_loops(builder.finish(function.name, function.results), among)
    return function
