"""The part of the product kernel for a matrix times a vector: the sums of several rows grow side by side.

Each row's sum must take its terms in order, so a lane holds a row. Pairs of neighbouring elements are loaded from each
row, and sorted into one vector for either column.
"""

from collections.abc import Sequence

from poseidon_lab.ir.types import Type
from poseidon_lab.targets.cpu.nests.structured import Code, Int, Strided

# The chains of so many rows hide the latency of an FMA well enough to keep up with memory, even in narrow vectors.
_GROUPS = 2
_LANES = 4


def write_row_sums(
    code: Code, type_: Type, m: Int, k: Int, a: Strided, x: Strided, y: Strided, accumulates: str
) -> None:
    """Write y = A x or y += A x, for columns x and y, and a matrix A whose rows are dense."""
    vector = f"<{_LANES} x {type_}>"
    pair = f"<2 x {type_}>"

    def gathered(addresses: Sequence[str]) -> str:
        result = "poison"
        for lane, address in enumerate(addresses):
            result = code.value(
                f"insertelement {vector} {result}, {type_} {code.load(type_, address)}, i64 {lane}"
            )
        return result

    def add_term(total: str, column: str, term: Int) -> None:
        factor = code.splat(type_, _LANES, code.load(type_, x.at(term, 0)))
        operands = [f"{vector} {each}" for each in (column, factor, code.load(vector, total))]
        code.store(vector, code.call(vector, f"llvm.fma.v{_LANES}f{type_.format.bits}", *operands), total)

    with code.counting(0, m, _GROUPS * _LANES) as first:
        # The last row stands for any that are lacking, and is then stored several times with the same value.
        rows = [(first + row).at_most(m - 1) for row in range(_GROUPS * _LANES)]
        groups = {code.local(vector): rows[start : start + _LANES] for start in range(0, len(rows), _LANES)}
        for total, group in groups.items():
            code.store(vector, "zeroinitializer", total)
            with code.when(accumulates):
                code.store(vector, gathered([y.at(row, 0) for row in group]), total)
        with code.counting(0, k - 1, 2) as term:
            for total, group in groups.items():
                pairs = [code.load(pair, a.at(row, term)) for row in group]
                even_rows = code.shuffle(pair, pairs[0], pairs[2], (0, 1, 2, 3))
                odd_rows = code.shuffle(pair, pairs[1], pairs[3], (0, 1, 2, 3))
                add_term(total, code.shuffle(vector, even_rows, odd_rows, (0, 4, 2, 6)), term)
                add_term(total, code.shuffle(vector, even_rows, odd_rows, (1, 5, 3, 7)), term + 1)
        with code.when((k % 2).compare("eq", 1)):
            for total, group in groups.items():
                add_term(total, gathered([a.at(row, k - 1) for row in group]), k - 1)
        for total, group in groups.items():
            for lane, row in enumerate(group):
                element = code.value(f"extractelement {vector} {code.load(vector, total)}, i64 {lane}")
                code.store(type_, element, y.at(row, 0))
