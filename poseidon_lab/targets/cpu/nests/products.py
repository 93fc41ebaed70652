"""Finds the nests that are a plain matrix product of fused multiply-adds, and hands them to the tiled kernel.

Such a nest gives each element of C a chain of FMAs in the order of k, which starts from zero or from the element.
The kernel computes the same chains, so it gives the same bits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poseidon_lab.frontends.partial import sizes
from poseidon_lab.frontends.partial.sizes import Computed, Size
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import CHECKED, Branch, Instr, Jump, Load, Phi, Store, Tick
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.routines import DECLINED
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.ir.values import Const, Operand, Value, integer
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.cpu.nests.integers import Integers, along, emit
from poseidon_lab.targets.cpu.nests.product_kernel import TiledProduct
from poseidon_lab.targets.cpu.nests.ranges import RangeLoop, instructions_in, range_loops

# A product with a vector uses each element of the matrix once, and waits for memory about so many times as long.
_SLOWER_WITH_VECTOR = 4


class Matrix(NamedTuple):
    """The place of a matrix's first element in its array, and the steps to the next row and the next column."""

    pointer: Operand
    offset: Size
    row_stride: Size
    column_stride: Size


@dataclass(frozen=True, eq=False)
class Product:
    """The nest `loop`, which computes C = A B or, if it `accumulates`, C += A B."""

    loop: RangeLoop
    type: Type
    # These are the numbers of rows and columns of C, and the number of terms in each of its elements.
    shape: tuple[Size, Size, Size]
    a: Matrix
    b: Matrix
    c: Matrix
    accumulates: bool

    @property
    def is_with_vector(self) -> bool:
        return self.shape[1] == 1


class _Chain(NamedTuple):
    """The FMA of a nest with its loops, and whether the sums start from the elements that C had."""

    fma: Instr
    loops: Sequence[RangeLoop]
    accumulates: bool


def plain_products(function: Function) -> list[Product]:
    if not any(_multiplies_elements(function, instr) for instr in function.instructions()):
        return []
    loops = range_loops(function)
    found: list[Product] = []
    for loop in loops.values():
        is_part_of_one = any(loop.header in product.loop.blocks for product in found)
        if not is_part_of_one and (product := _product(function, loop, loops)):
            found.append(product)
    return found


def _multiplies_elements(function: Function, instr: Instr) -> bool:
    return instr.op == "fma" and all(isinstance(function.definition_of(arg), Load) for arg in instr.args[:2])


def tiled_shares(function: Function, costs: CostModel) -> dict[int, float]:
    """Return, for each block of a plain product, the share of its loops' cost that the tiled kernel costs.

    The kernel is about as fast as the processor's BLAS, and is priced as that is.
    """
    shares: dict[int, float] = {}
    for product in [] if costs.is_gpu else plain_products(function):
        name = f"f{product.type.format.bits}"
        share = costs.rows.get(("blas_dispatch_rel", f"{name}_{name}"), 1.0)
        if product.is_with_vector:
            share = min(1.0, _SLOWER_WITH_VECTOR * share)
        shares |= dict.fromkeys(product.loop.blocks, share)
    return shares


def with_tiled_products(function: Function) -> Function:
    """Call the tiled kernel in front of each plain product, whose loops then run only if the kernel declines."""
    products = plain_products(function)
    if not products:
        return function
    builder = Builder.editing(function)
    for product in products:
        loop = product.loop
        builder.current = loop.before
        builder.blocks[loop.before].pop()
        arguments = [emit(builder, extent) for extent in product.shape]
        for pointer, *layout in (product.a, product.b, product.c):
            arguments += [pointer, *(emit(builder, size) for size in layout)]
        status = builder.call(TiledProduct(product.type), *arguments, integer(int(product.accumulates)))
        done, declined = builder.branch(builder.operation("gt", status, integer(DECLINED)))
        builder.blocks[declined].append(Jump(target=loop.header))
        builder.rename_predecessor(loop.header, loop.before, declined)
        builder.blocks[done].append(Jump(target=loop.after))
    return builder.finish(function.name, function.results)


def _product(function: Function, outer: RangeLoop, all_loops: Mapping[int, RangeLoop]) -> Product | None:
    loops = [loop for loop in all_loops.values() if loop.header in outer.blocks]
    # A product with a vector has two loops. In one of matrices, a fourth loop may clear a row of C.
    if len(loops) not in (2, 3, 4) or not _does_nothing_but_store(function, outer, loops):
        return None
    stores = [instr for instr in instructions_in(function, outer.blocks) if isinstance(instr, Store)]
    if len(stores) != max(1, len(loops) - 2) or stores[-1].stored.type not in (F32, F64):
        return None
    integers = Integers(function, loops, outer.header)
    bounds = [integers.of(bound) for loop in loops for bound in (loop.start, loop.limit)]
    if any(integers.varies_in(bound, outer.blocks) for bound in bounds):
        return None
    *clearing, store = stores
    chain = _chain(function, store, loops, integers)
    if chain is None or (clearing and not _clears(function, clearing[0], store, loops, integers)):
        return None
    factors = [function.definition_of(factor) for factor in chain.fma.args[:2]]
    loads = [each for each in factors if isinstance(each, Load) and each.pointer != store.pointer]
    if len(loads) < 2 or any(function.home[load.value] not in outer.blocks for load in loads):
        return None
    if len(loops) == 2:
        return _product_with_vector(store, loads, chain, integers)

    strides = {loop: along(integers.of(store.index), loop.counter)[0] for loop in chain.loops}
    summed = [loop for loop in chain.loops if strides[loop] == 0]
    columns = [loop for loop in chain.loops if strides[loop] == 1]
    if len(summed) != 1 or len(columns) != 1:
        return None
    (k,), (j,) = summed, columns
    (i,) = [loop for loop in chain.loops if loop not in (j, k)]
    if clearing and outer is not i:
        return None
    first, second = loads
    if Computed(j.counter) in sizes.leaves(integers.of(first.index)):
        first, second = second, first
    a = _matrix(first, i, k, outer, integers)
    b = _matrix(second, k, j, outer, integers)
    c = _matrix(store, i, j, outer, integers)
    if a is None or b is None or c is None:
        return None
    m, n, depth = (integers.of(loop.limit) - integers.of(loop.start) for loop in (i, j, k))
    accumulates = chain.accumulates and not clearing
    return Product(outer, store.stored.type, (m, n, depth), a, b, c, accumulates)


def _product_with_vector(
    store: Store, loads: Sequence[Load], chain: _Chain, integers: Integers
) -> Product | None:
    i, k = chain.loops
    first, second = loads
    if Computed(i.counter) in sizes.leaves(integers.of(second.index)):
        first, second = second, first
    a = _matrix(first, i, k, i, integers)
    x = _matrix(second, k, i, i, integers)
    y = _matrix(store, i, k, i, integers)
    if a is None or x is None or y is None or (a.column_stride, x.column_stride) != (1, 0):
        return None
    m, depth = (integers.of(loop.limit) - integers.of(loop.start) for loop in (i, k))
    return Product(i, store.stored.type, (m, 1, depth), a, x, y, chain.accumulates)


def _does_nothing_but_store(function: Function, outer: RangeLoop, loops: Sequence[RangeLoop]) -> bool:
    """Whether the nest has no branches but those of its loops, cannot fail, and leaves its results in memory."""
    instrs = instructions_in(function, outer.blocks)
    if sum(isinstance(instr, Branch) for instr in instrs) != len(loops):
        return False
    for instr in instrs:
        is_effect = instr.has_effect and not isinstance(instr, Store | Tick | Jump | Branch)
        if is_effect or CHECKED in instr.flags or instr.op in ("product", "alloca"):
            return False
    return not LoopNest(function, outer.header).obstacle and not function.block[outer.after].phis


def _around(function: Function, instr: Instr, loops: Sequence[RangeLoop]) -> list[RangeLoop]:
    """List the loops that an instruction stands in, outermost first."""
    return [loop for loop in loops if any(each is instr for each in instructions_in(function, loop.blocks))]


def _is_zero(operand: Operand) -> bool:
    return operand == Const(0.0, operand.type)


def _chain(function: Function, store: Store, loops: Sequence[RangeLoop], integers: Integers) -> _Chain | None:
    """Describe the sum that a store updates in memory, or that it stores after the innermost loop has made it."""
    around = _around(function, store, loops)

    def loads_the_element(operand: Operand) -> bool:
        load = function.definition_of(operand)
        if not isinstance(load, Load) or _around(function, load, loops) != around:
            return False
        return load.pointer == store.pointer and integers.of(load.index) == integers.of(store.index)

    stored = function.definition_of(store.stored)
    if stored and stored.op == "fma" and len(around) == 3 and loads_the_element(stored.args[2]):
        return _Chain(stored, around, accumulates=True)
    if not isinstance(stored, Phi) or len(loops) > 3 or len(around) != len(loops) - 1:
        return None
    inner = loops[-1]
    if (
        function.home[stored.value] != inner.header
        or inner.header not in around[-1].blocks
        or inner in around
    ):
        return None
    fma = function.definition_of(stored.operand_from(inner.latch))
    initial = stored.operand_from(inner.before)
    if not fma or fma.op != "fma" or fma.args[2] != stored.value:
        return None
    if not _is_zero(initial) and not loads_the_element(initial):
        return None
    return _Chain(fma, loops, accumulates=not _is_zero(initial))


def _clears(
    function: Function, clearing: Store, update: Store, loops: Sequence[RangeLoop], integers: Integers
) -> bool:
    """Whether each pass of the outer loop starts by zeroing just the row that its innermost loop updates."""
    around = _around(function, clearing, loops)
    if not _is_zero(clearing.stored) or clearing.pointer != update.pointer or around != list(loops[:2]):
        return False
    if _around(function, update, loops) != [loops[0], *loops[2:]]:
        return False

    def row(store: Store, loop: RangeLoop) -> tuple[Size, ...]:
        return (
            *along(integers.of(store.index), loop.counter),
            integers.of(loop.start),
            integers.of(loop.limit),
        )

    return row(clearing, loops[1]) == row(update, loops[3])


def _matrix(
    access: Load | Store, rows: RangeLoop, columns: RangeLoop, nest: RangeLoop, integers: Integers
) -> Matrix | None:
    """Describe what an access reaches, unless its index is not affine in the counters of just these two loops."""
    row_stride, rest = along(integers.of(access.index), rows.counter)
    column_stride, rest = along(rest, columns.counter)
    parts = [row_stride, column_stride, rest]
    if isinstance(access.pointer, Value):
        parts.append(integers.of(access.pointer))
    if any(integers.varies_in(part, nest.blocks) for part in parts):
        return None
    offset = rest + row_stride * integers.of(rows.start) + column_stride * integers.of(columns.start)
    return Matrix(access.pointer, offset, row_stride, column_stride)
