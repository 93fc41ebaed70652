"""The nests of loops that may be matrix products, and what each of them computes for given integers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Instr, Load, Store
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.types import BOOL, I64
from poseidon_lab.ir.values import Location, Operand, Value
from poseidon_lab.products.recognition.failure import NotAProduct
from poseidon_lab.products.recognition.fit import fit
from poseidon_lab.products.recognition.gemm import Gemm
from poseidon_lab.products.recognition.walk import summarise

# A nest remembers its answer for this many sets of integers, since it is asked again at every call.
_CACHED_PLANS = 256
# Up to this many multiply-adds, a product is cheap enough to be profiled and evaluated operation by operation.
_FEW_MULTIPLY_ADDS = 4096


@dataclass(frozen=True, eq=False)
class Plan:
    """The product that a nest computes for one set of integers."""

    gemm: Gemm
    # How often each of the nest's blocks would run.
    block_visits: Mapping[int, int]
    # The headers of the loops that run along k.
    summing_loops: frozenset[int]

    @property
    def is_large(self) -> bool:
        """Whether sampling and profiling should leave the product to a library, and not run its loops."""
        return self.gemm.multiply_adds > _FEW_MULTIPLY_ADDS


class ProductNest(LoopNest):
    """A nest that may be a matrix product. Whether it is one can depend on its integer inputs."""

    @property
    def is_whole_function(self) -> bool:
        return self.header is None

    @cached_property
    def location(self) -> Location | None:
        """The line of the nest's first multiply-add."""
        return next((instr.location for instr in multiply_adds(self.function, self.instrs)), None)

    @cached_property
    def integer_inputs(self) -> list[Value]:
        """The inputs on which a plan depends: the integers and the truth values."""
        return [value for value in self.inputs if value.type in (I64, BOOL)]

    @cached_property
    def plan(self) -> Callable[[tuple[int, ...]], Plan | NotAProduct]:
        """The function from the values of `integer_inputs` to a plan, or to the reason why there is none."""
        return functools.lru_cache(_CACHED_PLANS)(self._recognise)

    def _recognise(self, integers: tuple[int, ...]) -> Plan | NotAProduct:
        """Return the product that the nest computes for these integer inputs, or the reason why it computes none."""
        if self.obstacle:
            return NotAProduct(self.obstacle.reason, self.obstacle.location)
        try:
            summary = summarise(self, dict(zip(self.integer_inputs, integers)))
            gemm = fit(summary.stores, unique_names(self.function))
        except NotAProduct as failure:
            # The answer is cached, and its traceback would keep the whole walk alive.
            return failure.with_traceback(None)
        summing_loops = frozenset(summary.loop_of_counter[counter] for counter in gemm.summed_counters)
        return Plan(self._as_written(gemm), summary.block_visits, summing_loops)

    def _as_written(self, gemm: Gemm) -> Gemm:
        """Return the product or its transpose, which does the same work, whichever matches the user's arrays.

        If C is an argument with several axes, that is the form in which C is row-major. Otherwise `gemm` is kept.
        """
        has_axes = any(param.value == gemm.c.pointer and param.rank > 1 for param in self.function.params)
        if has_axes and not gemm.c.is_row_major:
            return gemm.transposed()
        return gemm


def multiply_adds(function: Function, instrs: Sequence[Instr]) -> list[Instr]:
    """List those of `instrs` that multiply two floats which both derive from memory."""
    from_memory: set[Operand] = set()
    for instr in function.instructions():
        if not instr.result or not instr.result.type.is_float:
            continue
        if isinstance(instr, Load) or not from_memory.isdisjoint(instr.args):
            from_memory.add(instr.result)
    return [
        instr for instr in instrs if instr.op in ("mul", "fma") and from_memory.issuperset(instr.args[:2])
    ]


def possible_products(function: Function) -> list[ProductNest]:
    """List the nests that multiply elements of arrays and store something, each ahead of those inside it.

    If there are any, the whole function comes first. An innermost loop inside another is left out, since it
    computes no more than a row or a dot product.
    """
    loops = cfg.loops(function)
    nests = []
    for header, body in loops.items():
        others = [other for other in loops if other != header]
        is_nested = any(header in loops[other] for other in others)
        is_innermost = body.isdisjoint(others)
        if is_nested and is_innermost:
            continue
        nest = ProductNest(function, header)
        if multiply_adds(function, nest.instrs) and any(isinstance(instr, Store) for instr in nest.instrs):
            nests.append(nest)
    if not nests:
        return []
    return [ProductNest(function, None), *nests]


def results_from(function: Function, nests: Sequence[LoopNest]) -> list[int]:
    """List the positions of the function's results into which the floats that these nests store can flow.

    Only the arrays that the function writes are considered. Their positions come after those of its return values.
    """
    reached: set[Value] = set()
    pending = [instr.pointer for nest in nests for instr in nest.instrs if isinstance(instr, Store)]
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or value in reached:
            continue
        reached.add(value)
        for user in function.users[value]:
            if isinstance(user, Store):
                pending.append(user.pointer)
            elif user.result and user.result.type.is_float:
                pending.append(user.result)
    buffers = enumerate(function.buffers, start=len(function.results))
    return [position for position, buffer in buffers if buffer.value in reached]
