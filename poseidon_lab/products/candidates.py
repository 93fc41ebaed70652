"""Matrix products as units, with a candidate for each scheme; and remarks on what was nearly one."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.units import Candidate, Raising, Remark
from poseidon_lab.ir import cfg
from poseidon_lab.ir.canonical import slots
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import BOOL, I64, Array
from poseidon_lab.products import upstream_errors as upstream
from poseidon_lab.products.emulation import emulate, exact_product, normwise_error, refusal
from poseidon_lab.products.recognition.affine import Miss
from poseidon_lab.products.recognition.fission import fissioned
from poseidon_lab.products.recognition.nests import Nest, Plan, multiply_adds, suspects
from poseidon_lab.products.schemes import CPU_SCHEMES, FLOATS, GPU_SCHEMES, Scheme
from poseidon_lab.products.survey import Seen, census, products_in
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points

# A scheme is emulated on this many products, and on so many rows and columns of each.
_EMULATED_PRODUCTS, _EMULATED_LINES = 8, 24
_ANY_LENGTH = 2**40
# The points at which matrix products are looked for.
_COUNTED_POINTS = 64


def find_products(kernel: Kernel, points: Points | None) -> tuple[Kernel, list[Seen]]:
    """What the kernel's nests do. Its loops are divided where that lays open one more product."""

    def nests_of(own: Kernel) -> list[Seen]:
        if points is None:
            return _from_constants(own)
        return census(own.canonical, points.take(slice(_COUNTED_POINTS)), suspects(own.canonical))

    found = nests_of(kernel)
    if fissioned(kernel.canonical) is not kernel.canonical:
        divided = replace(kernel, fission=True)
        more = nests_of(divided)
        if len(products_in(more)) > len(products_in(found)):
            return divided, more
    return kernel, found


def _from_constants(kernel: Kernel) -> list[Seen]:
    """Without inputs: the nests that are products whatever the arguments are."""
    lengths = {extent for param in kernel.canonical.params if param.rank == 1 for extent in param.shape}
    found = []
    for nest in suspects(kernel.canonical):
        integers = [value for value in nest.inputs if value.type in (I64, BOOL)]
        verdict = (
            nest.plan((_ANY_LENGTH,) * len(integers))
            if lengths.issuperset(integers)
            else Miss("its shape depends on the arguments, which a profile does not hold; give inputs")
        )
        found.append(
            Seen(nest, miss=verdict) if isinstance(verdict, Miss) else Seen(nest, Counter([verdict]))
        )
    return found


def with_reduction_trips(profile: Profile, kernel: Kernel, found: Sequence[Seen]) -> Profile:
    """Upstream reads the length of a CUDA kernel's sums from the profile's header."""
    number = {instr.value: slot for slot, instr in enumerate(slots(kernel.canonical))}
    lines = [
        ("RedTrip", f"{number[instr.value]} {_largest(seen).gemm.shape[2]}")
        for seen in (products_in(found) if kernel.imported and kernel.imported.launch else ())
        for instr in multiply_adds(kernel.canonical, seen.nest.instrs)
        if instr.value in number
    ]
    return replace(profile, header=(*profile.header, *lines))


def _largest(seen: Seen) -> Plan:
    return max(seen.plans, key=lambda plan: plan.gemm.multiply_adds)


def product_candidates(
    kernel: Kernel, found: Sequence[Seen], profile: Profile, costs: CostModel, upstream_samples: int
) -> Iterator[Candidate | Remark]:
    """With `upstream_samples`, errors and prices are those of upstream's model."""
    yield from _shape_remarks(kernel)
    yield from _near_misses(found)
    for index, seen in enumerate(products_in(found)):
        unit, plan, at = f"M{index}", _largest(seen), seen.nest.location
        yield Remark(unit, "product", f"It computes {_formula(seen.nest, plan)}.", at)
        if seen.miss:
            yield Remark(
                unit, "not raised", f"In some calls its loops still run, since {seen.miss.reason}.", at
            )
        prices = {s: _price(s, plan, costs, bool(upstream_samples)) for s in _schemes(costs)}
        if unpriced := list(dict.fromkeys(",".join(s.row) for s in prices if math.isnan(prices[s]))):
            message = f"{costs.origin} lacks the rows to price {'; '.join(unpriced)}."
            yield Remark(unit, "skipped", f"{message} `poseidon-lab calibrate` measures them.", at)
        offered = [scheme for scheme in prices if not math.isnan(prices[scheme])]
        objections = {scheme: upstream.objection(kernel, seen.nest, plan, scheme) for scheme in offered}
        numbered = [scheme for scheme in offered if not objections[scheme]]
        judge = (
            _on_ranges(kernel, seen, profile, upstream_samples)
            if upstream_samples or not seen.pairs
            else _on_matrices(seen.pairs)
        )
        native = min((prices[s] for s in offered if s.family == "native-dgemm"), default=math.inf)
        for scheme in offered:
            if upstream_samples and objections[scheme]:
                verdict: str | Array = objections[scheme]
            elif scheme.family == "ozaki-ii" and not upstream_samples and prices[scheme] >= native:
                verdict = "cuBLAS in FP64 is faster on this device"
            else:
                verdict = judge(scheme)
            if isinstance(verdict, str):
                yield Remark(unit, "refused", f"{scheme} is not offered: {verdict}.", at)
                continue
            change = Raising(seen.nest, scheme, prices[scheme], tuple(np.sort(verdict).tolist()))
            item = None if objections[scheme] else f"{unit}_{numbered.index(scheme)}"
            steps = f"recognise {_formula(seen.nest, plan)}", _method(scheme)
            yield Candidate(unit, "product", scheme.label, change, at, item, objections[scheme], "", steps)


def _schemes(costs: CostModel) -> Sequence[Scheme]:
    if not costs.is_gpu:
        return CPU_SCHEMES
    return [s for s in GPU_SCHEMES if not s.is_oblong or s.tile_row in costs.rows]


def _price(scheme: Scheme, plan: Plan, costs: CostModel, as_upstream: bool) -> float:
    """As a share of a scalar FP64 product's time. NaN where the model lacks a row."""
    if scheme.tile_row and scheme.tile_row not in costs.rows:
        return math.nan
    (m, n, k), name = plan.gemm.shape, scheme.row[1]
    rectangular = [("ozaki_dispatch_rect_rel", f"{name}_m{m}{across}k{k}") for across in (f"n{n}", "")]
    for row in (scheme.shaped_row, *rectangular):
        if row and row in costs.rows:
            return costs.rows[row]
    padding = max(m, n, k) ** 3 / (m * n * k) if as_upstream and scheme.family == "ozaki-ii" else 1
    return costs.rows.get(scheme.row, math.nan) * padding


def _on_matrices(pairs: Sequence[tuple[Array, Array]]) -> Callable[[Scheme], str | Array]:
    """A scheme's normwise errors on the matrices that were seen, or why they do not fit it."""
    pairs = [(a.astype(dtype := np.result_type(a, b)), b.astype(dtype)) for a, b in pairs]
    rng, parts = np.random.default_rng(0), []
    for a, b in pairs[:_EMULATED_PRODUCTS]:
        rows, columns = (rng.permutation(count)[:_EMULATED_LINES] for count in (len(a), b.shape[1]))
        parts.append((a[rows], b[:, columns], exact_product(a[rows], b[:, columns])))

    def judge(scheme: Scheme) -> str | Array:
        reason = next(filter(None, (refusal(scheme, a, b) for a, b in pairs)), None)
        return reason or np.array([normwise_error(emulate(scheme, a, b), exact) for a, b, exact in parts])

    return judge


def _on_ranges(kernel: Kernel, seen: Seen, profile: Profile, count: int) -> Callable[[Scheme], str | Array]:
    """The same by upstream's model, on matrices that are drawn from the profiled ranges."""
    fma: Value = next(multiply_adds(kernel.canonical, seen.nest.instrs)).value
    ranges = [
        (total(profile, fma, sweep.OPERAND_MIN + j), total(profile, fma, sweep.OPERAND_MAX + j))
        for j in range(2)
    ]
    least = min(filter(None, (total(profile, fma, sweep.OPERAND_LEAST + j) for j in range(2))), default=1.0)
    if not all(0 <= hi - lo < math.inf for lo, hi in ranges):
        return lambda _: "an operand's profiled range is empty or unbounded"
    shape = upstream.block_shape(kernel, _largest(seen))
    stacks = functools.cache(lambda: upstream.draw(shape, ranges, count or 1024, by_magnitude=count > 0))

    def judge(scheme: Scheme) -> str | Array:
        if narrow := FLOATS.get(scheme.operand):
            if (most := np.abs(ranges).max()) > narrow.largest:
                return f"an operand reaches {most:.3g}, which overflows {narrow.name}"
            if least < narrow.smallest:
                return f"{narrow.name} flushes an operand of {least:.3g} to zero"
        errors = upstream.domain_errors(scheme, *stacks())
        return errors if np.isfinite(errors).all() else "its sums overflow"

    return judge


def _formula(nest: Nest, plan: Plan) -> str:
    gemm, names = plan.gemm, unique_names(nest.function)
    a, b, c = (names[matrix.pointer] for matrix in (gemm.a, gemm.b, gemm.c))

    def scaled(factors: Sequence[object], negative: bool, what: str) -> str:
        own = (names[x] if isinstance(x, Value) else f"{getattr(x, 'value', x):g}" for x in factors)
        return "-" * negative + " ".join([*own, what])

    text = scaled(gemm.alpha.factors, gemm.alpha.negative, f"{a} {b}")
    text += f" + {scaled(gemm.beta.factors, gemm.beta.negative, c)}" if gemm.beta else ""
    return f"{c} = {text}, with M x N x K = {' x '.join(map(str, gemm.shape))}"


def _method(scheme: Scheme) -> str:
    if scheme.family == "ozaki-ii":
        return f"scale to integers, multiply modulo {scheme.parts} coprimes in INT8, and put the residues together"
    operand, accumulator = FLOATS[scheme.operand].name, FLOATS[scheme.accumulator].name
    where = "a generated kernel" if scheme.in_kernel else "BLAS" if scheme.family == "blas" else "cuBLAS"
    split = f"split each entry into {scheme.parts} parts, and " * (scheme.parts > 1)
    return f"{split}multiply in {operand} and sum in {accumulator}, by {where}"


def _near_misses(found: Sequence[Seen]) -> Iterator[Remark]:
    """One remark for each outermost nest of loops that holds no product and lies in none."""
    raised = [seen.nest.blocks for seen in found if seen.plans]
    misses = [
        seen
        for seen in found
        if seen.miss and seen.nest.header is not None and not any(seen.nest.blocks & own for own in raised)
    ]
    for seen in (s for s in misses if not any(s.nest.blocks < other.nest.blocks for other in misses)):
        assert seen.miss
        if sum(header in seen.nest.blocks for header in cfg.loops(seen.nest.function)) > 1:
            message = f"These loops were not raised to a matrix product, since {seen.miss.reason}."
            yield Remark("", "not raised", message, seen.miss.location or seen.nest.location)


def _shape_remarks(kernel: Kernel) -> Iterator[Remark]:
    losses = kernel.imported.shape_losses if kernel.imported else ()
    for loss in losses:
        yield Remark("", loss.kind, f"{loss.what}.", loss.location, loss.shuffles)
    for kind, count in Counter(loss.kind for loss in losses).items():
        shuffles = sum(loss.shuffles for loss in losses if loss.kind == kind)
        yield Remark("", f"total {kind}", f"Matrices {kind} in all: {count}.", None, shuffles)
