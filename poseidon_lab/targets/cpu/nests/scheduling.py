"""The order of the passes over a kernel's loops."""

from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function
from poseidon_lab.targets.cpu.nests.fusion import with_rows_fused
from poseidon_lab.targets.cpu.nests.hoisting import with_integers_hoisted
from poseidon_lab.targets.cpu.nests.products import with_tiled_products
from poseidon_lab.targets.cpu.nests.rows import with_row_buffers
from poseidon_lab.targets.cpu.nests.splitting import with_ends_split_off


def scheduled(function: Function) -> Function:
    """Return a function with the same results, whose loops suit the CPU better.

    If several of its checks would fail, another of them may be the one that stops it.
    """
    if not cfg.loops(function):
        return function
    function = with_row_buffers(with_rows_fused(with_integers_hoisted(function)))
    return with_ends_split_off(with_tiled_products(function))
