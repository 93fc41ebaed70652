"""Which schemes upstream offers for a matrix product. Only those can be exported, and only those are numbered.

A `Plan` describes the product C = alpha A B + beta C that a nest of loops computes. Its sums run along k.
"""

from poseidon_lab.ir.instructions import Branch
from poseidon_lab.ir.kernel import Kernel, Launch
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.products.operands import round_up
from poseidon_lab.products.recognition.nests import Plan, ProductNest, multiply_adds
from poseidon_lab.products.schemes import FLOATS, Scheme, Shape

# Upstream keeps a block's operands and sums in static shared memory, of which CUDA allows this much.
_SHARED_BYTES = 48 * 1024
# Without a two-dimensional block of threads, a block is taken to compute this many rows and columns.
_DEFAULT_BLOCK_SIDE = 16


def cuda_launch(kernel: Kernel) -> Launch | None:
    """Return the launch of a kernel that was written in CUDA, or None for any other kernel."""
    return kernel.imported.launch if kernel.imported else None


def block_shape(kernel: Kernel, plan: Plan) -> Shape:
    """Return the part of the product that one block of threads computes."""
    launch = cuda_launch(kernel)
    columns = rows = _DEFAULT_BLOCK_SIDE
    # A launch gives its block as the threads along x, y and z, where x runs along the columns.
    if launch and launch.block[1] > 1:
        columns, rows, _ = launch.block
    m, n, k = plan.gemm.shape
    return Shape(min(m, rows), min(n, columns), k)


def objection(kernel: Kernel, nest: ProductNest, plan: Plan, scheme: Scheme) -> str:
    """Say why upstream would not offer the scheme for this product, or return "" if it would."""
    if scheme.family == "blas":
        return "upstream raises no product on a CPU"
    if not cuda_launch(kernel):
        return "upstream raises products only in a CUDA kernel, so load one from a .cu file"
    if not scheme.in_kernel:
        if not _is_purely_a_product(nest, plan):
            return "upstream calls a library only for a kernel that is purely a product"
        return ""
    if not _has_one_constant_loop(nest, plan):
        return "upstream puts tensor-core code only into a rolled loop of constant length"
    if _shared_bits(scheme, block_shape(kernel, plan)) > 8 * _SHARED_BYTES:
        return "its operands would not fit upstream's 48 KiB of shared memory"
    return ""


def _is_purely_a_product(nest: ProductNest, plan: Plan) -> bool:
    """Say whether the nest is the whole kernel, and has no factor in alpha or beta."""
    gemm = plan.gemm
    is_scaled = bool(gemm.alpha.factors or (gemm.beta and gemm.beta.factors))
    return nest.is_whole_function and not is_scaled


def _has_one_constant_loop(nest: ProductNest, plan: Plan) -> bool:
    """Say whether k runs in a single loop of constant length, one multiply-add and one element at a time."""
    if len(plan.summing_loops) != 1:
        return False
    (header,) = plan.summing_loops
    loop = LoopNest(nest.function, header)
    least_stride_along_k = min(plan.gemm.a.strides[1], plan.gemm.b.strides[0])
    is_rolled = len(multiply_adds(nest.function, loop.instrs)) == 1 and least_stride_along_k == 1
    return is_rolled and _branches_on_constants(loop)


def _branches_on_constants(loop: LoopNest) -> bool:
    """Say whether the loop's branches depend on no value from outside the loop."""
    pending: list[Operand] = [instr.condition for instr in loop.instrs if isinstance(instr, Branch)]
    reached: set[Value] = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, Value) or value in reached:
            continue
        if value not in loop.values:
            return False
        reached.add(value)
        pending += loop.function.definition[value].args
    return True


def _shared_bits(scheme: Scheme, block: Shape) -> int:
    """Return the size of a block's operands and sums, when each extent is padded to whole tiles."""
    assert scheme.tile
    m, n, k = map(round_up, block, scheme.tile)
    operand_bits = scheme.parts * (m + n) * k * FLOATS[scheme.operand].bits
    sum_bits = m * n * FLOATS[scheme.accumulator].bits
    return operand_bits + sum_bits
