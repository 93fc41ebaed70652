"""The lab's own matrix product: blocked for the caches, and tiled for the vector registers.

It follows Goto and van de Geijn, "Anatomy of High-Performance Matrix Multiplication" (2008). A block of B is packed
into panels and stays in the second-level cache. A few rows of A stay in the first, and pass over all those panels.
A tile of C is loaded before a block's terms are added to it, and not summed with them afterwards. So each element
gets one FMA for each k, in order, and its bits depend on neither the blocks nor the width of the vectors.
"""

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from poseidon_lab.ir.routines import DECLINED, DONE, ExactArithmetic, ExactRun
from poseidon_lab.ir.types import Type
from poseidon_lab.targets.cpu.jit import NativeModule, vector_bits
from poseidon_lab.targets.cpu.nests.row_sums import write_row_sums
from poseidon_lab.targets.cpu.nests.structured import Code, Int, Strided

# With this many terms in a block, a tile's rows of A fill about half of a first-level cache of 32 KiB.
_BLOCK_DEPTH = 256
# A packed block of B takes half of the smallest second-level cache that is common.
_BLOCK_BYTES = 2**18
# Below these sizes, packing costs more than the tiles save.
_LEAST_ROWS = 3
_LEAST_MULTIPLY_ADDS = 256
_CACHE_LINE_BYTES = 64
# The routine's arguments are the shape, then four words for each of A, B and C, and whether it accumulates.
_WORDS = 16


@dataclass(frozen=True)
class TiledProduct:
    """The routine that runs the kernel. Compiled code calls it directly, and not through Python."""

    type: Type

    @property
    def native(self) -> Any:
        return _compiled(self.type, vector_bits()).function("run", 1)

    def module(self, bits: int) -> str:
        """Print the LLVM module whose function `run` is the kernel, for vector registers of so many bits."""
        return _Kernel(self.type, bits).module()

    def run(self, arguments: Sequence[Any]) -> int:
        words = (ctypes.c_int64 * _WORDS)(*arguments)
        return self.native(ctypes.addressof(words))

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        return ExactRun(DECLINED, work=0)


@functools.cache
def _compiled(type_: Type, bits: int) -> NativeModule:
    return NativeModule(TiledProduct(type_).module(bits), optimize=True, vectorize=False)


class _Kernel:
    """Writes `i64 run(ptr words)`."""

    def __init__(self, type_: Type, bits: int) -> None:
        self._type = type_
        self._code = Code()
        # A tile is two vectors wide. Six rows leave 4 of 16 registers for the operands, and AVX-512 has more.
        self._tile_rows = 8 if bits >= 512 else 6
        self._tile_columns = 2 * bits // type_.format.bits
        self._block_columns = _BLOCK_BYTES // (_BLOCK_DEPTH * type_.dtype.itemsize)
        self._row_type = f"<{self._tile_columns} x {type_}>"
        self._spare_a = self._code.local(f"[{self._tile_rows * _BLOCK_DEPTH} x {type_}]")
        spare_c = self._code.local(f"[{self._tile_rows} x {self._row_type}]")
        self._spare_c = self._matrix(spare_c, self._tile_columns, 1)

    def module(self) -> str:
        code = self._code
        words = [code.load_integer(code.address("i64", "%words", at)) for at in range(_WORDS)]
        m, n, k = words[:3]
        a, b, c = (self._argument(*words[at : at + 4]) for at in (3, 7, 11))
        accumulates = words[15].compare("ne", 0)
        is_large = code.all(
            m.compare("sge", _LEAST_ROWS),
            n.compare("sgt", 0),
            (m * n * k).compare("sge", _LEAST_MULTIPLY_ADDS),
        )
        rows_are_apart = n.compare("sle", c.row_stride)
        # The product of a matrix and its own transpose is symmetric bit for bit, so half of it is computed.
        is_symmetric = code.all(
            code.value(f"icmp eq ptr {a.pointer}, {b.pointer}"),
            words[5].compare("eq", b.column_stride),
            words[6].compare("eq", b.row_stride),
            m.compare("eq", n),
            words[15].compare("eq", 0),
        )
        with code.when(code.all(is_large, rows_are_apart)):
            with code.when(code.all(n.compare("eq", 1), words[6].compare("eq", 1))):
                write_row_sums(code, self._type, m, k, replace(a, column_stride=1), b, c, accumulates)
                code.leave(DONE)
            elements = k.at_most(_BLOCK_DEPTH) * (n.at_most(self._block_columns) + self._tile_columns)
            memory = code.call(
                "ptr", "malloc", f"i64 {elements * self._type.dtype.itemsize + _CACHE_LINE_BYTES}"
            )
            with code.when(code.value(f"icmp ne ptr {memory}, null")):
                packed = code.aligned(memory, _CACHE_LINE_BYTES)
                self._multiply((m, n, k), a, b, c, packed, accumulates, is_symmetric)
                code.call("void", "free", f"ptr {memory}")
                with code.when(is_symmetric), code.counting(0, m) as row, code.counting(0, row) as column:
                    self._copy(self._type, c.at(column, row), c.at(row, column))
                code.leave(DONE)
        code.leave(DECLINED)
        return code.module("i64 @run(ptr %words) nounwind")

    def _argument(self, address: Int, offset: Int, row_stride: Int, column_stride: Int) -> Strided:
        array = self._code.value(f"inttoptr i64 {address} to ptr")
        return self._matrix(self._code.address(self._type, array, offset), row_stride, column_stride)

    def _matrix(self, pointer: str, row_stride: Int | int, column_stride: Int | int) -> Strided:
        return Strided(self._code, self._type, pointer, row_stride, column_stride)

    def _copy(self, type_: str, source: str, target: str) -> None:
        self._code.store(type_, self._code.load(type_, source), target)

    def _multiply(
        self,
        shape: Sequence[Int],
        a: Strided,
        b: Strided,
        c: Strided,
        packed: str,
        accumulates: str,
        is_symmetric: str,
    ) -> None:
        code = self._code
        m, n, k = shape
        width = self._tile_columns
        with code.counting(0, k, _BLOCK_DEPTH) as term, code.counting(0, n, self._block_columns) as first:
            depth = (k - term).at_most(_BLOCK_DEPTH)
            end = (first + self._block_columns).at_most(n)
            has_start = code.value(f"or i1 {accumulates}, {term.compare('sgt', 0)}")

            def panel(column: Int) -> str:
                return code.address(self._type, packed, (column - first) * depth)

            with code.counting(first, end, width) as column:
                self._pack(b.starting_at(term, column), depth, n - column, width, panel(column))
            with code.counting(0, code.select(is_symmetric, end, m), self._tile_rows) as row:
                rows = (m - row).at_most(self._tile_rows)
                strip = self._strip(a.starting_at(row, term), rows, depth)
                diagonal = (row - row % width).at_least(first)
                with code.counting(code.select(is_symmetric, diagonal, first), end, width) as column:
                    columns = (n - column).at_most(width)
                    tile = c.starting_at(row, column)
                    self._any_tile(strip, panel(column), depth, tile, rows, columns, has_start)

    def _pack(self, source: Strided, depth: Int, columns: Int, width: int, panel: str) -> None:
        """Copy the first `width` columns into consecutive rows. The last of the `columns` stands for any it lacks."""
        code = self._code
        target = self._matrix(panel, width, 1)
        is_dense = code.all(
            columns.compare("sge", width), code.integer(source.column_stride).compare("eq", 1)
        )
        with code.when(is_dense), code.counting(0, depth) as row:
            self._copy(f"<{width} x {self._type}>", source.at(row, 0), target.at(row, 0))
        with code.unless(is_dense), code.counting(0, depth) as row:
            for column in range(width):
                element = source.at(row, (columns - 1).at_most(column))
                self._copy(self._type, element, target.at(row, column))

    def _strip(self, a: Strided, rows: Int, depth: Int) -> Strided:
        """Return a tile's rows of A: where they are if they are all there and dense, and otherwise packed."""
        code = self._code
        is_dense = code.all(
            rows.compare("eq", self._tile_rows), code.integer(a.column_stride).compare("eq", 1)
        )
        with code.unless(is_dense):
            self._pack(a.transposed(), depth, rows, self._tile_rows, self._spare_a)
        pointer = code.value(f"select i1 {is_dense}, ptr {a.pointer}, ptr {self._spare_a}")
        return self._matrix(
            pointer, code.select(is_dense, a.row_stride, 1), code.select(is_dense, 1, self._tile_rows)
        )

    def _any_tile(
        self, a: Strided, panel: str, depth: Int, c: Strided, rows: Int, columns: Int, has_start: str
    ) -> None:
        """Update a tile of C. One that the edge of C cuts short is updated in a spare tile."""
        code = self._code
        is_whole = code.all(rows.compare("eq", self._tile_rows), columns.compare("eq", self._tile_columns))

        def copy_part(source: Strided, target: Strided) -> None:
            with code.counting(0, rows) as row, code.counting(0, columns) as column:
                self._copy(self._type, source.at(row, column), target.at(row, column))

        with code.unless(is_whole), code.when(has_start):
            for row in range(self._tile_rows):
                code.store(self._row_type, "zeroinitializer", self._spare_c.at(row, 0))
            copy_part(c, self._spare_c)
        pointer = code.value(f"select i1 {is_whole}, ptr {c.pointer}, ptr {self._spare_c.pointer}")
        tile = self._matrix(pointer, code.select(is_whole, c.row_stride, self._tile_columns), 1)
        self._whole_tile(a, self._matrix(panel, self._tile_columns, 1), depth, tile, has_start)
        with code.unless(is_whole):
            copy_part(self._spare_c, c)

    def _whole_tile(self, a: Strided, b: Strided, depth: Int, c: Strided, has_start: str) -> None:
        code = self._code
        row_type = self._row_type
        # LLVM keeps these variables in registers.
        totals = [code.local(row_type) for _ in range(self._tile_rows)]
        for total in totals:
            code.store(row_type, "zeroinitializer", total)
        with code.when(has_start):
            for row, total in enumerate(totals):
                self._copy(row_type, c.at(row, 0), total)
        fma = f"llvm.fma.v{self._tile_columns}f{self._type.format.bits}"
        with code.counting(0, depth) as term:
            of_b = code.load(row_type, b.at(term, 0))
            for row, total in enumerate(totals):
                of_a = code.splat(self._type, self._tile_columns, code.load(self._type, a.at(row, term)))
                operands = [f"{row_type} {operand}" for operand in (of_a, of_b, code.load(row_type, total))]
                code.store(row_type, code.call(row_type, fma, *operands), total)
        for row, total in enumerate(totals):
            self._copy(row_type, total, c.at(row, 0))
