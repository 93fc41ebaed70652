"""Replaces a local array that is only indexed by constants with one SSA value for each element.

Each element gets a phi at each block where paths meet and a later load may need it, and the phis that turn out to
have a single operand are removed (Braun and others, "Simple and Efficient Construction of Static Single Assignment
Form", 2013).
"""

from typing import TypeAlias

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Alloca, Instr, Load, Phi, Store
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Const, Operand, Value

# An element is known by its array's pointer and its index.
_Element: TypeAlias = tuple[Operand, Operand]


def without_small_arrays(function: Function) -> Function:
    arrays = {
        instr.value: instr
        for instr in function.instructions()
        if isinstance(instr, Alloca)
        and all(_has_constant_index(user) for user in function.users[instr.value])
    }
    if not arrays:
        return function
    return _Replacement(function, arrays).run()


def _has_constant_index(user: Instr) -> bool:
    return isinstance(user, Load | Store) and isinstance(user.index, Const)


def _zero(type_: Type) -> Const:
    return Const(0.0 if type_.is_float else 0, type_)


class _Replacement:
    def __init__(self, function: Function, arrays: dict[Value, Alloca]) -> None:
        self._function = function
        self._arrays = arrays
        self._builder = Builder.editing(function)
        self._predecessors = cfg.predecessors(function)
        # These have what each block stores last, and what an element holds when a block begins.
        self._stored: dict[tuple[int, _Element], Operand] = {}
        self._at_start: dict[tuple[int, _Element], Operand] = {}
        self._incomplete: list[tuple[int, _Element, Value]] = []

    def run(self) -> Function:
        builder = self._builder
        loaded: dict[Value, Operand] = {}
        unresolved: list[tuple[int, _Element, Value]] = []
        for block in self._function.blocks:
            kept = []
            for instr in block.instrs:
                if isinstance(instr, Store) and instr.pointer in self._arrays:
                    self._stored[block.label, (instr.pointer, instr.index)] = instr.stored
                    continue
                if isinstance(instr, Load) and instr.pointer in self._arrays:
                    element: _Element = instr.pointer, instr.index
                    if (block.label, element) in self._stored:
                        loaded[instr.value] = self._stored[block.label, element]
                    else:
                        unresolved.append((block.label, element, instr.value))
                kept.append(instr)
            builder.blocks[block.label] = kept
        for label, element, value in unresolved:
            loaded[value] = self._value_at_start(label, element)
        while self._incomplete:
            label, element, value = self._incomplete.pop()
            sources = tuple(self._predecessors[label])
            operands = tuple(self._value_at_end(source, element) for source in sources)
            builder.blocks[label].insert(0, Phi(operands, value, sources=sources))
        function = builder.finish(self._function.name, self._function.results)
        return passes.tidy(passes.replace_values(function, loaded))

    def _value_at_end(self, label: int, element: _Element) -> Operand:
        return self._stored.get((label, element)) or self._value_at_start(label, element)

    def _value_at_start(self, label: int, element: _Element) -> Operand:
        """Return what the element holds when the block begins. A chain of single predecessors needs no phi."""
        pointer, _ = element
        assert isinstance(pointer, Value)
        type_ = self._arrays[pointer].element_type
        while label != self._function.home[pointer] and len(self._predecessors[label]) == 1:
            (label,) = self._predecessors[label]
            if (label, element) in self._stored:
                return self._stored[label, element]
        if label == self._function.home[pointer]:
            return _zero(type_)
        if (label, element) not in self._at_start:
            phi = self._builder.value(type_)
            if pointer.id in self._function.names:
                self._builder.name(phi, self._function.names[pointer.id])
            self._at_start[label, element] = phi
            self._incomplete.append((label, element, phi))
        return self._at_start[label, element]
