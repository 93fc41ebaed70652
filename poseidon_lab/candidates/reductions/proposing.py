"""Proposes the candidates: each identity that applies to the kernel's reductions, with each scheme that suits them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.reductions.change import Restructuring
from poseidon_lab.candidates.reductions.linearity import merged
from poseidon_lab.candidates.reductions.log_domain import in_log_domain
from poseidon_lab.candidates.reductions.loops import Loops
from poseidon_lab.candidates.reductions.pricing import Pricing
from poseidon_lab.candidates.reductions.roots import Root, roots_of
from poseidon_lab.candidates.reductions.scaling import scaled
from poseidon_lab.candidates.reductions.shifting import centred_on_first, centred_on_mean
from poseidon_lab.candidates.reductions.splicing import spliced
from poseidon_lab.candidates.reductions.summation import LANES, Scheme
from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, F64, Type
from poseidon_lab.profiling.extremes import has_extreme_operands
from poseidon_lab.progress import OutOfTime, pulse, until

# Every candidate holds a whole copy of the kernel, and is compiled twice.
_MOST_INSTRUCTIONS = 2000


@dataclass(frozen=True)
class _Identity:
    rewrite: Callable[[Expr], Expr]
    name: str
    why: str


_ON_MEAN = _Identity(
    centred_on_mean,
    "data less their mean",
    "a constant added to the data cancels out, so the sums are taken of the data less their mean, and hardly cancel",
)
_ON_FIRST = _Identity(
    centred_on_first,
    "data less their first element",
    "a constant added to the data cancels out, so the sums are taken of the data less their first element",
)
_MERGED = _Identity(
    merged,
    "sums merged",
    "sums that cancel are merged into one, so that they cancel term by term, before they grow",
)
_LOG_DOMAIN = _Identity(
    in_log_domain,
    "log domain",
    "exponentials are divided by the largest, and products are sums of logarithms, so none overflows or underflows",
)
_SCALED = _Identity(
    scaled,
    "data scaled by their largest",
    "the result scales with the data, so they are scaled to about 1 by a power of two, and no sum leaves the range",
)
_IN_BINARY64 = "the arithmetic is done in binary64"
_WHY_SCHEME = {
    Scheme.COMPENSATED: "each sum carries what its additions and products lose",
    Scheme.BLOCKED: f"each sum is split into {LANES} shorter ones, which run in vectors",
    Scheme.PAIRWISE: "blocks are summed in vectors, and their sums are added in pairs",
    Scheme.BLOCKED_COMPENSATED: f"each sum is split into {LANES}, which run in vectors and carry what they lose",
}


def reduction_rewrites(context: Context) -> Iterator[Candidate]:
    options = context.options
    setting = context.setting
    if options.follows_upstream or not options.rewrites.enable_rewrites or setting.points is None:
        return
    canonical = context.function
    if not cfg.loops(canonical) or sum(len(block.instrs) for block in canonical.blocks) > _MOST_INSTRUCTIONS:
        return
    try:
        with until(context.deadline):
            yield from _candidates(context, setting.domain.kernel.with_plain_loops)
    except OutOfTime:
        return


def _candidates(context: Context, function: Function) -> Iterator[Candidate]:
    roots = roots_of(Loops(function))
    if not roots:
        return
    pricing = Pricing(context.setting, function)
    has_long_loops = pricing.longest_loop >= LANES and not context.setting.costs.is_gpu
    unit = ""
    for identities, rewritten in _rewrites(roots, context, has_long_loops=has_long_loops):
        for scheme, narrowest in _variants(identities, rewritten, has_long_loops=has_long_loops):
            pulse()
            result = spliced(function, rewritten, scheme, narrowest)
            new_ops = _operators(result.function) - _operators(function)
            visits = pricing.visits(result) if new_ops.isdisjoint(context.setting.exclude) else None
            if visits is None:
                continue
            unit = unit or next(context.unit_names)
            yield Candidate(
                unit=unit,
                kind="reduction",
                name=_name(identities, scheme, narrowest),
                change=Restructuring(context.function, result.function, visits),
                location=function.definition[rewritten[0].value].location,
                why_not_exportable=NO_SUCH_UNIT,
                derivation=_derivation(identities, scheme, narrowest),
            )


def _rewrites(
    roots: Sequence[Root], context: Context, *, has_long_loops: bool
) -> Iterator[tuple[list[_Identity], list[Root]]]:
    """Yield lists of identities, each with the roots that it changes, rewritten."""
    menu = [_LOG_DOMAIN, _ON_MEAN, _ON_FIRST, _MERGED]
    if has_extreme_operands(context.function, context.setting.profile):
        menu.append(_SCALED)
    useful = []
    for identity in menu:
        if rewritten := _rewritten(roots, [identity]):
            useful.append(identity)
            yield [identity], rewritten
    # These two are other ways to do what the mean does.
    together = [each for each in useful if _ON_MEAN not in useful or each not in (_ON_FIRST, _MERGED)]
    if len(together) > 1:
        yield together, _rewritten(roots, together)
    if has_long_loops:
        yield [], list(roots)


def _rewritten(roots: Sequence[Root], identities: Sequence[_Identity]) -> list[Root]:
    """Return all the roots, rewritten, or none if the identities change nothing."""
    rewritten = list(roots)
    for identity in identities:
        pulse()
        rewritten = [replace(root, term=identity.rewrite(root.term)) for root in rewritten]
    is_changed = any(new.term is not old.term for new, old in zip(rewritten, roots))
    return rewritten if is_changed else []


def _variants(
    identities: Sequence[_Identity], roots: Sequence[Root], *, has_long_loops: bool
) -> Iterator[tuple[Scheme, Type]]:
    """Yield the schemes of summation to try, each with the narrowest format to compute in."""
    if identities:
        yield Scheme.SEQUENTIAL, F32
    if not has_long_loops:
        yield Scheme.COMPENSATED, F32
    else:
        if not identities:
            yield Scheme.BLOCKED, F32
        yield Scheme.PAIRWISE, F32
        yield Scheme.BLOCKED_COMPENSATED, F32
    if any(root.value.type is F32 for root in roots):
        yield Scheme.BLOCKED if has_long_loops else Scheme.SEQUENTIAL, F64


def without_lanes(candidate: Candidate, function: Function) -> Candidate | None:
    """Return a candidate of this kind with its sums in plain loops, or None if nothing is then left of it.

    `function` is the kernel with plain loops. This is for NumPy, whose own sums are blocked and pairwise.
    """
    steps = candidate.derivation
    scheme = next((scheme for scheme, why in _WHY_SCHEME.items() if why in steps), Scheme.SEQUENTIAL)
    if not scheme.has_lanes or not isinstance(candidate.change, Restructuring):
        return candidate
    menu = [_LOG_DOMAIN, _ON_MEAN, _ON_FIRST, _MERGED, _SCALED]
    identities = [identity for identity in menu if identity.why in steps]
    narrowest = F64 if _IN_BINARY64 in steps else F32
    scheme = scheme.without_lanes()
    if not identities and scheme is Scheme.SEQUENTIAL and narrowest is F32:
        return None
    roots = roots_of(Loops(function))
    rewritten = _rewritten(roots, identities) if identities else roots
    if not rewritten:
        return candidate
    change = replace(candidate.change, function=spliced(function, rewritten, scheme, narrowest).function)
    return replace(
        candidate,
        name=_name(identities, scheme, narrowest),
        change=change,
        derivation=_derivation(identities, scheme, narrowest),
    )


def _operators(function: Function) -> set[str]:
    return {instr.op for instr in function.instructions()}


def _name(identities: Sequence[_Identity], scheme: Scheme, narrowest: Type) -> str:
    parts = [identity.name for identity in identities]
    if scheme is not Scheme.SEQUENTIAL:
        parts.append(f"{scheme.value} sums")
    return ", ".join(parts) + ("  [binary64]" if narrowest is F64 else "")


def _derivation(identities: Sequence[_Identity], scheme: Scheme, narrowest: Type) -> tuple[str, ...]:
    steps = [identity.why for identity in identities]
    if scheme in _WHY_SCHEME:
        steps.append(_WHY_SCHEME[scheme])
    if narrowest is F64:
        steps.append(_IN_BINARY64)
    return tuple(steps)
