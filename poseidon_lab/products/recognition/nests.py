"""The parts of a function that may be matrix products."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function, Instr, Location, Operand, Value
from poseidon_lab.ir.instructions import Alloca, Jump, Table
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.subgraphs import inputs_of
from poseidon_lab.ir.types import BOOL, I64, Type
from poseidon_lab.products.recognition.affine import Miss
from poseidon_lab.products.recognition.fit import Gemm, fit
from poseidon_lab.products.recognition.walk import Walk

# How many sets of integers a nest remembers its answer for.
_MAX_PLANS = 256
# Up to this size a product is profiled and evaluated operation by operation, like any other code.
FEW_MULTIPLY_ADDS = 4096


@dataclass(frozen=True, eq=False)
class Plan:
    """What a nest does for one set of integers."""

    gemm: Gemm
    # How often each block would run, and the loops that run along k.
    visits: Mapping[int, int]
    summing: frozenset[int]


@dataclass(frozen=True, eq=False)
class Nest:
    """The loop at `header` with all that it holds; or without a header, the whole function."""

    function: Function
    header: int | None

    def __reduce__(self) -> tuple[Any, ...]:
        return Nest, (self.function, self.header)

    @cached_property
    def blocks(self) -> frozenset[int]:
        return frozenset(
            self.function.block if self.header is None else cfg.loops(self.function)[self.header]
        )

    @cached_property
    def instrs(self) -> list[Instr]:
        return [i for block in self.function.blocks if block.label in self.blocks for i in block.instrs]

    @cached_property
    def values(self) -> frozenset[Value]:
        return frozenset(instr.result for instr in self.instrs if instr.result)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        return inputs_of(self.instrs)

    @cached_property
    def edges(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Those that lead in, and those that lead out."""
        edges = [(block.label, target) for block in self.function.blocks for target in block.successors]
        crossing = [(a, b) for a, b in edges if (a in self.blocks) != (b in self.blocks)]
        return [e for e in crossing if e[1] in self.blocks], [e for e in crossing if e[0] in self.blocks]

    @cached_property
    def location(self) -> Location | None:
        return next((instr.location for instr in multiply_adds(self.function, self.instrs)), None)

    @cached_property
    def obstacle(self) -> Miss | None:
        """What keeps it from being replaced, whatever it computes."""
        function, (entries, exits) = self.function, self.edges
        if self.header is None:
            return Miss("it also returns a number") if function.results else None
        if len(exits) != 1:
            return Miss("its loop can be left early")
        if len(entries) != 1 or function.block[entries[0][0]].instrs[-1].op != "jump":
            return Miss("its loop can be entered in several ways")
        inside = set(map(id, self.instrs))
        for instr in self.instrs:
            if instr.result and any(id(user) not in inside for user in function.users[instr.result]):
                name = function.names.get(instr.result.id, "a value")
                return Miss(f"its loops also compute {name}, which is used after them", instr.location)
        return None

    def element_type(self, pointer: Value) -> Type:
        params = {param.value: param.type for param in self.function.params}
        if pointer in params:
            return params[pointer]
        array = self.function.definition[pointer]
        assert isinstance(array, Alloca | Table)
        return array.element_type

    def integers(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """Of what `inputs` hold, all that a plan depends on."""
        return tuple(int(x) for value, x in zip(self.inputs, arguments) if value.type in (I64, BOOL))

    @cached_property
    def plan(self) -> Callable[[tuple[int, ...]], Plan | Miss]:
        return functools.lru_cache(_MAX_PLANS)(self._plan)

    def _plan(self, integers: tuple[int, ...]) -> Plan | Miss:
        function, given = self.function, (value for value in self.inputs if value.type in (I64, BOOL))
        if self.obstacle:
            return self.obstacle
        walk = Walk(function, self.blocks, dict(zip(given, integers)))
        try:
            walk.run((-1, function.blocks[0].label) if self.header is None else self.edges[0][0])
            gemm = fit(walk.stores, unique_names(function))
        except Miss as miss:
            return miss.with_traceback(None)
        # C = A B and its transpose are the same product. An array with axes says which one was meant.
        has_axes = any(param.value == gemm.c.pointer and param.rank > 1 for param in function.params)
        if has_axes and gemm.c.strides[0] < gemm.c.strides[1]:
            gemm = replace(gemm, a=gemm.b.transposed(), b=gemm.a.transposed(), c=gemm.c.transposed())
        return Plan(gemm, walk.visits, frozenset(walk.loop_of[counter] for counter in gemm.summed))


def multiply_adds(function: Function, instrs: Sequence[Instr]) -> Iterator[Instr]:
    """The multiplications of two values that come from memory."""
    loaded: set[Operand] = set()
    for instr in function.instructions():
        if instr.result and instr.result.type.is_float and (instr.op == "load" or loaded & set(instr.args)):
            loaded.add(instr.result)
    return (i for i in instrs if i.op in ("mul", "fma") and loaded.issuperset(i.args[:2]))


def suspects(function: Function) -> list[Nest]:
    """The nests that multiply elements of arrays and store something, each ahead of those inside it."""
    loops = cfg.loops(function)
    inside = {h: sum(h in body for body in loops.values()) > 1 for h in loops}
    innermost = {h: not any(other != h and other in body for other in loops) for h, body in loops.items()}
    nests = [Nest(function, header) for header in loops if not (inside[header] and innermost[header])]
    nests = [
        nest
        for nest in nests
        if any(multiply_adds(function, nest.instrs)) and any(instr.op == "store" for instr in nest.instrs)
    ]
    return [Nest(function, None), *nests] if nests else []


def skip(builder: Builder, nest: Nest) -> None:
    """Jump round a loop that has no obstacle, in a builder that is editing its function."""
    ((before, _),), ((last, after),) = nest.edges
    builder.blocks[before][-1] = Jump(target=after)
    builder.rename_predecessor(after, last, before)


def results_from(function: Function, nests: Sequence[Nest]) -> list[int]:
    """The positions, among the function's results, of the buffers that these nests fill by any way."""
    reached: set[Value] = set()
    pending = [i.args[0] for nest in nests for i in nest.instrs if i.op == "store"]
    while pending:
        if isinstance(value := pending.pop(), Value) and value not in reached:
            reached.add(value)
            pending += [u.args[0] if u.op == "store" else u.value for u in _float_users(function, value)]
    return [n for n, buffer in enumerate(function.buffers, len(function.results)) if buffer.value in reached]


def _float_users(function: Function, value: Value) -> Iterator[Instr]:
    return (u for u in function.users[value] if u.op == "store" or (u.result and u.result.type.is_float))
