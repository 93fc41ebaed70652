"""What the user is told about a kernel's matrix products, and about the loops that were nearly one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from poseidon_lab.candidates.candidate import Remark
from poseidon_lab.ir import cfg
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.values import Value
from poseidon_lab.products.recognition.gemm import Matrix
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.products.routines.survey import NestSurvey, outermost
from poseidon_lab.products.schemes import FLOATS, Scheme


def formula(product: NestSurvey) -> str:
    """Write out a product in the user's names, as in "C = 2 A B + C, with M x N x K = 6 x 5 x 7"."""
    gemm = product.largest_plan.gemm
    names = unique_names(product.nest.function)

    def term(scale: Scale, *matrices: Matrix) -> str:
        factors = [
            names[factor] if isinstance(factor, Value) else f"{factor.value:g}" for factor in scale.factors
        ]
        factors += [names[matrix.pointer] for matrix in matrices]
        sign = "-" if scale.negative else ""
        return sign + " ".join(factors)

    text = term(gemm.alpha, gemm.a, gemm.b)
    if gemm.beta:
        text += f" + {term(gemm.beta, gemm.c)}"
    return f"{names[gemm.c.pointer]} = {text}, with M x N x K = {gemm.shape}"


def how_it_works(scheme: Scheme) -> str:
    """Say how a scheme works, as a step of a candidate's derivation."""
    if scheme.family == "ozaki-ii":
        return f"scale to integers, multiply modulo {scheme.parts} coprimes in INT8, and put the residues together"
    if scheme.in_kernel:
        multiplier = "a generated kernel"
    elif scheme.family == "blas":
        multiplier = "BLAS"
    else:
        multiplier = "cuBLAS"
    text = f"multiply in {FLOATS[scheme.operand].name} and sum in {FLOATS[scheme.accumulator].name}, by {multiplier}"
    if scheme.parts > 1:
        return f"split each entry into {scheme.parts} parts, and {text}"
    return text


def near_misses(surveys: Sequence[NestSurvey]) -> Iterator[Remark]:
    """Yield a remark on why each outermost nest of several loops was not raised to a matrix product.

    A nest that holds a product, or lies in one, gets no remark.
    """
    raised_blocks = {label for surveyed in surveys if surveyed.plans for label in surveyed.nest.blocks}
    loops = [surveyed for surveyed in surveys if not surveyed.nest.is_whole_function]
    failed = [
        surveyed for surveyed in loops if surveyed.failure and raised_blocks.isdisjoint(surveyed.nest.blocks)
    ]
    for surveyed in outermost(failed):
        assert surveyed.failure
        if _loop_count(surveyed.nest) > 1:
            message = f"These loops were not raised to a matrix product, since {surveyed.failure.reason}."
            yield Remark("", "not raised", message, surveyed.failure.location or surveyed.nest.location)


def _loop_count(nest: LoopNest) -> int:
    return len(nest.blocks & cfg.loops(nest.function).keys())


def shape_losses(kernel: Kernel) -> Iterator[Remark]:
    """Report each place where a matrix of imported code loses its shape, and then a total for each kind of loss."""
    if not kernel.imported:
        return
    losses = kernel.imported.shape_losses
    for loss in losses:
        yield Remark("", loss.kind, f"{loss.what}.", loss.location, shuffles=loss.shuffles)
    for kind, count in Counter(loss.kind for loss in losses).items():
        shuffles = sum(loss.shuffles for loss in losses if loss.kind == kind)
        yield Remark("", f"total {kind}", f"Matrices {kind} in all: {count}.", shuffles=shuffles)
