"""The order of the passes over a kernel's loops."""

from poseidon_lab.ir import cfg, passes
from poseidon_lab.ir.function import Function, calls
from poseidon_lab.targets.cpu.nests import short_axes
from poseidon_lab.targets.cpu.nests.fusion import with_rows_fused
from poseidon_lab.targets.cpu.nests.hoisting import with_integers_hoisted
from poseidon_lab.targets.cpu.nests.products import with_tiled_products
from poseidon_lab.targets.cpu.nests.rows import with_row_buffers
from poseidon_lab.targets.cpu.nests.splitting import with_ends_split_off
from poseidon_lab.targets.cpu.nests.strips import with_strips


def scheduled(function: Function, *, for_threads: bool = False) -> Function:
    """Return a function with the same results, whose loops suit the CPU better.

    If several of its checks would fail, another of them may be the one that stops it. With `for_threads`, passes of
    a loop that are independent stay so.
    """
    if not cfg.loops(function):
        return function
    general = with_ends_split_off(with_tiled_products(_fused(function, for_threads=for_threads)))
    extents = short_axes.short_extents(function)
    if not extents or calls(function) or not function.returns:
        return general
    special = short_axes.unrolled(_fused(passes.replace_values(function, extents), for_threads=for_threads))
    special = with_ends_split_off(with_tiled_products(with_integers_hoisted(special)))
    return short_axes.either(special, general, extents)


def _fused(function: Function, *, for_threads: bool) -> Function:
    function = with_integers_hoisted(with_strips(with_integers_hoisted(function)))
    function = with_rows_fused(function, may_lag=False, keeps_sums_apart=for_threads)
    if not for_threads:
        function = with_rows_fused(function, may_lag=True)
    return with_integers_hoisted(with_row_buffers(function, for_threads=for_threads))
