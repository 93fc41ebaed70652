"""Approximation candidates: the variants of each subgraph that no other beats in both cost and error."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from poseidon_lab.candidates.algebra.attack import Attacker
from poseidon_lab.candidates.algebra.problem import join
from poseidon_lab.candidates.fitting import shortcuts
from poseidon_lab.candidates.fitting.methods import Methods, is_call
from poseidon_lab.candidates.fitting.routines import EVERYWHERE, Span
from poseidon_lab.candidates.fitting.survey import survey, widened
from poseidon_lab.candidates.fitting.variants import Recipe, Tailor, Version, range_tests
from poseidon_lab.candidates.rewrites import Setting, is_declared, problem_for
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.excerpts import excerpt
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement, converted
from poseidon_lab.ir.expr import Expr, call, size, stamped, transform, var, walk
from poseidon_lab.ir.raising import conjunction, conjuncts
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# A guard may repeat a whole subexpression, and its description stands in a table.
_GUARD_LETTERS = 120
_NARROW_TOLERANCES = (3e-4, 3e-5, 3e-6, 5e-7, 1e-7, 0.0)
_WIDE_TOLERANCES = (3e-7, 3e-8, 3e-10, 3e-12, 3e-14, 1e-15, 0.0)
_MAX_OPERATIONS = 600
_MOST_VARIANTS, _FEWEST_VARIANTS, _CANDIDATES = 18, 6, 72
# A variant with under two digits is offered only if the code as written is as bad.
_USELESS = 1e-2
_PROBES = 512
_PROBING = (Recipe(5e-7, math.inf, False), Recipe(0.0, 0.0, False))


@dataclass(frozen=True)
class _Start:
    """What a variant starts from, for one output: the expression as written, or a rewrite."""

    expr: Expr
    rewrite: Candidate | None = None


@dataclass(frozen=True)
class _Variant:
    starts: Sequence[_Start]
    versions: Sequence[Version]
    guards: Sequence[Mapping[Expr, Expr]]
    cost: float
    error: float


def _untyped(expr: Expr) -> Expr:
    return transform(
        expr, lambda node: node.args[0] if node.op == "cast" else Expr(node.op, node.args, node.value)
    )


def _error(site: Site, expr: Expr) -> float:
    return _lost(site, evaluate(expr, site.columns, site.output.type))


def _lost(site: Site, values: Array) -> float:
    with np.errstate(all="ignore"):
        return site.visits * float(np.fmin(1.0, site.weights * metrics.absolute(values, site.exact)).mean())


class _Fitter:
    def __init__(self, sites: Sequence[Site], setting: Setting, rewrites: Sequence[Candidate]) -> None:
        self.sites, self.part, self.exclude = sites, sites[0].subgraph, setting.exclude
        self.costs, self.rewrites = setting.costs.without_calls or setting.costs, rewrites
        self.problems = [problem_for(site, setting) for site in sites]
        self.inputs = {self.part.names[value]: value.type for value in self.part.inputs}
        self.box: dict[str, Span] = {name: span for p in self.problems for name, span in p.box.items()}
        for value in (value for value in self.part.inputs if self.part.names[value] in self.box):
            name = self.part.names[value]
            self.box[name] = (
                self.box[name] if is_declared(value, sites[0], setting) else widened(self.box[name], 1 / 16)
            )
        self.written = [problem.written for problem in self.problems]
        self.written_error = sum(map(_error, sites, self.written))

    def price(self, *exprs: Expr) -> float:
        return sum(self.costs.price(n.op, n.type, n.args[0].type) for n in walk(*exprs) if n.args and n.type)

    def starts(self) -> Iterator[list[_Start]]:
        """As written; each output's most accurate rewrite; and its cheapest that is about as accurate."""
        menus = []
        for site, written in zip(self.sites, self.written):
            own = [(_Start(site.expr), _error(site, written), self.price(written))]
            for candidate in self.rewrites:
                change = candidate.change
                if (
                    isinstance(change, Replacement)
                    and change.subgraph is self.part
                    and change.output == site.output
                ):
                    same_format = all(node.type is self.part.type for node in walk(change.expr) if node.args)
                    start = _Start(_untyped(change.expr), candidate)
                    own += [(start, _error(site, change.expr), self.price(change.expr))] * same_format
            menus.append(own)
        yield [menu[0][0] for menu in menus]
        yield [min(menu, key=lambda item: item[1])[0] for menu in menus]
        yield [min(menu, key=lambda item: item[1] * item[2] ** 2)[0] for menu in menus]
        yield [
            min((item for item in menu if item[1] <= 2 * menu[0][1]), key=lambda item: item[2])[0]
            for menu in menus
        ]

    def recipes(self, tailor: Tailor) -> Iterator[Recipe]:
        for whole in (False, True)[: 1 + bool(tailor.wholes)]:
            yield from (Recipe(tolerance, math.inf, whole) for tolerance in _NARROW_TOLERANCES)
            if self.part.type is F64:
                yield from (
                    Recipe(t, t / F32.format.unit_roundoff, whole) for t in (1e-6, 2.5e-7, 6e-8, 1e-8)
                )
                yield from (Recipe(tolerance, 0.0, whole) for tolerance in _WIDE_TOLERANCES)
        yield Recipe(0.0, 0.0, False, fuse=False)

    def guard(self, start: _Start, version: Version) -> dict[Expr, Expr]:
        change = start.rewrite and start.rewrite.change
        inherited = conjuncts(change.guard) if isinstance(change, Replacement) and change.guard else []
        # A rewrite's own tests of the inputs' ranges give way to those below, which may be cheaper.
        plain = {
            test: [n.value for n in walk(test) if n.op == "var"] for test in inherited if size(test) <= 2
        }
        tests = {t: t for t in inherited if not (t in plain and set(plain[t]) <= version.relies_on)}
        for name in (name for name in self.box if name in version.relies_on):
            value = var(name, self.inputs[name])
            # Testing the narrowed input is cheaper, where it is narrowed anyway and keeps its range.
            largest, least = F32.format.largest, F32.format.smallest_normal
            fits = all(not end or least < abs(end) < largest for end in self.box[name])
            value = converted(value, F32) if version.formats == {F32} and fits else value
            tests |= range_tests(value, var(name), self.box[name], EVERYWHERE)
        return tests | dict(version.tests)

    def find_variants(self, found: list[_Variant]) -> None:
        """They go into `found`, which keeps them if the time runs out."""
        seen, methods = set[object](), Methods(self.costs)

        def tried(tailor: Tailor, starts: Sequence[_Start], recipe: Recipe) -> bool:
            """Whether the recipe gives something that no earlier variant matches."""
            pulse()
            versions = tailor.versions(recipe)
            if not versions or all(
                version.expr is written for version, written in zip(versions, self.written)
            ):
                return False
            for new in self.judged(starts, versions):
                found.append(new)
                return not any(
                    old.cost <= 1.02 * new.cost and old.error <= 1.1 * new.error for old in found[:-1]
                )
            return False

        for starts in self.starts():
            plain = [shortcuts.with_products(start.expr) for start in starts]
            for roots in (plain, shortcuts.with_reciprocals(plain), [start.expr for start in starts]):
                if tuple(roots) in seen or len(walk(*roots)) > _MAX_OPERATIONS:
                    continue
                seen.add(tuple(roots))
                tailor = Tailor(
                    roots, survey(self.sites, roots, self.box), methods, self.inputs, self.part.type
                )
                # Other forms than the first get the whole ladder only if a few rungs show promise.
                if sum(tried(tailor, starts, recipe) for recipe in _PROBING) or len(seen) == 1:
                    for recipe in self.recipes(tailor):
                        tried(tailor, starts, recipe)

    def judged(self, starts: Sequence[_Start], versions: Sequence[Version]) -> Iterator[_Variant]:
        guards = list(map(self.guard, starts, versions))
        roots = [*(version.expr for version in versions), *(test for guard in guards for test in guard)]
        if any(node.op in self.exclude or (is_call(node) and not self.costs.is_gpu) for node in walk(*roots)):
            return
        error, missed = 0.0, 0.0
        for site, version, guard, written in zip(self.sites, versions, guards, self.written):
            known: dict[Expr, Array] = {}
            values = evaluate(version.expr, site.columns, site.output.type, known)
            holds = evaluate(conjunction(list(guard)) or call("eq", 0, 0), site.columns, F64, known)
            error += _lost(
                site, values if holds.all() else np.where(holds, values, evaluate(written, site.columns, F64))
            )
            missed = max(missed, 1 - holds.mean())
        if error <= max(_USELESS, self.written_error) and missed < 1 / 64:
            yield _Variant(starts, versions, guards, self.price(*roots), error)

    def best(self, variants: Iterable[_Variant]) -> list[_Variant]:
        kept: list[_Variant] = []
        for variant in sorted(variants, key=lambda variant: (variant.cost, variant.error)):
            if not kept or variant.error < 0.9 * kept[-1].error:
                kept.append(variant)
        most = int(np.clip(_CANDIDATES // len(self.sites), _FEWEST_VARIANTS, _MOST_VARIANTS))
        while len(kept) > most:
            # The one that is missed least: its more accurate neighbour costs hardly more.
            steps = [after.cost / (own.cost or 1) for own, after in itertools.pairwise(kept[1:])]
            del kept[1 + int(np.argmin(steps))]
        return kept

    def candidates(self, units: Mapping[Site, str], guarded: bool, deadline: float) -> Iterator[Candidate]:
        variants: list[_Variant] = []
        with suppress(OutOfTime), until(deadline):
            self.find_variants(variants)
        variants = self.best(variants)
        for position, (site, problem) in enumerate(zip(self.sites, self.problems) if variants else ()):
            attacker = Attacker(problem, np.random.default_rng(0))
            probes = join(site.columns, attacker.fresh(_PROBES), attacker.extremes(_PROBES))
            finite, seen = np.isfinite(problem.as_written(probes)), {problem.written}
            for variant in variants:
                start, version, tests = (
                    variant.starts[position],
                    variant.versions[position],
                    dict(variant.guards[position]),
                )
                if version.expr in seen:
                    continue
                seen.add(version.expr)
                holds = evaluate(conjunction(list(tests)) or call("eq", 0, 0), probes, F64)
                if (finite & holds & ~np.isfinite(evaluate(version.expr, probes, F64))).any():
                    (test,) = stamped([call("lt", call("fabs", version.expr), math.inf)], self.part.type)
                    tests[test] = call("isfinite", var(self.part.names[site.output]))
                guard = conjunction(list(tests)) if guarded else None
                change = Replacement(self.part, site.output, version.expr, guard and stamped([guard], F64)[0])
                yield _described(units[site], change, start, version, _in_words(tests.values()))


def _in_words(tests: Iterable[Expr]) -> str:
    return " and ".join(dict.fromkeys(excerpt(to_infix(test), _GUARD_LETTERS) for test in tests))


def _described(unit: str, change: Replacement, start: _Start, version: Version, holds_on: str) -> Candidate:
    def subject(node: Expr, operands: Sequence[Expr]) -> str:
        return node.op if set(operands) <= set(node.args) or size(node) > 12 else to_infix(node)

    parts = [f"{subject(node, method.operands)}: {method.how}" for node, method in version.methods.items()]
    fused = sum(n.op == "fma" for n in walk(change.expr)) > sum(n.op == "fma" for n in walk(start.expr))
    formats = " and ".join(sorted(type_.format.name for type_ in version.formats))
    steps = list(start.rewrite.derivation if start.rewrite else ())
    steps += [
        f"{excerpt(to_infix(node), 200)} on {' by '.join(f'[{lo:.6g}, {hi:.6g}]' for lo, hi in method.spans)}: "
        f"{method.how}, with a mean relative error of {method.error:.1e}"
        for node, method in version.methods.items()
    ]
    steps += ["fuse products into the sums that read them"] * fused + [f"compute in {formats}"]
    name = (
        "; ".join(dict.fromkeys(parts)) + ", after a rewrite" * bool(start.rewrite)
        if parts
        else to_infix(change.expr)
    )
    return Candidate(
        unit,
        "approximation" if parts else "fused" if fused else "reciprocal",
        name + f"  [{formats}]" * bool(version.formats - {change.output.type}),
        change,
        change.subgraph.function.definition[change.output].location,
        why_not_exportable="upstream has no such unit",
        holds_on=holds_on,
        derivation=tuple(steps),
    )


def approximations(
    sites: Sequence[Site],
    setting: Setting,
    rewrites: Sequence[Candidate],
    units: Iterator[str],
    guarded: bool,
    deadline: float,
) -> Iterator[Candidate]:
    """For the outputs of one subgraph, which are varied together so that what they share stays shared."""
    sampled = [site for site in sites if len(site.exact)]
    if sampled and size(call("all", *(site.expr for site in sampled))) <= _MAX_OPERATIONS:
        yield from _Fitter(sampled, setting, rewrites).candidates(
            {site: next(units) for site in sampled}, guarded, deadline
        )
