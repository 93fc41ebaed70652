"""Applies picks to a kernel together with all of their guards."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from poseidon_lab.candidates.guards import decisions, ranges
from poseidon_lab.candidates.guards.local import Check, with_checks
from poseidon_lab.candidates.guards.ranges import UNBOUNDED, Span
from poseidon_lab.candidates.guards.replacements import matched_roundings, passing_on_nan
from poseidon_lab.candidates.guards.restart import Limits, can_restart, with_restart
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import (
    Candidate,
    Change,
    Compensation,
    Local,
    Raising,
    Retyping,
    edited,
    with_products,
    with_storage,
)
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir import cfg
from poseidon_lab.ir.edits import Guards, Replacement
from poseidon_lab.ir.expr import Expr, stamped, var
from poseidon_lab.ir.function import PASSES_NAN, Function, Instr, Operand, Param, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.profiling.profile import Profile, observed_range

# Data and constants show only typical sizes, so a guard admits values this many times larger, or smaller.
# New data comes nearer to zero than the old far more often than it grows.
_LARGER, _SMALLER = 2.0**4, 2.0**16
_MAX_COUNT = 2**63 - 1


class Guarding:
    """With `has_product`, a GPU gives each element of the product a thread, and none can run the kernel again."""

    def __init__(self, domain: Domain, profile: Profile, sites: Iterable[Site], has_product: bool) -> None:
        self.domain, self.profile = domain, profile
        self.function = domain.kernel.canonical
        self.restarts = not has_product and not domain.kernel.fission and can_restart(self.function)
        self.roundings = decisions.roundings_of(self.function)
        self._sites = {(site.subgraph, site.output): site for site in sites}
        self._guarded: dict[Change, Change] = {}

    def applied(self, picks: Sequence[Candidate], guards: Guards) -> Function:
        """`guards` is "branch" or "expect"."""
        changes = [self._with_own_guards(pick.change) for pick in picks]
        changes = [c for c in changes if not (isinstance(c, Replacement) and c.output in self.roundings)]
        changed = {value for change in changes for value in _changed_values(change)}
        function = with_products(self.function, changes)
        if not changed:
            return with_storage(edited(function, changes, guards), changes)
        function = decisions.with_shadows(function, changed)
        if self.restarts and not any(isinstance(change, Raising) for change in changes):
            function = edited(function, changes, guards, self.roundings)
            kernel = self.domain.kernel
            is_launch = bool(kernel.imported and kernel.imported.launch)
            function = with_restart(function, kernel.body, self._limits(changes), guards, is_launch)
        else:
            function = with_checks(function, list(self._checks(changes, changed)), self.roundings, guards)
            function = edited(function, changes, guards, self.roundings)
        return with_storage(function, changes)

    def has_effect(self, change: Change) -> bool:
        """A change to values that only decisions read has none, since those read the values as written."""
        changed = _changed_values(self._with_own_guards(change))
        return not isinstance(change, Local | Compensation) or not self._feeding_results.isdisjoint(changed)

    def decisions_reached(self, picks: Sequence[Candidate]) -> list[Instr]:
        """Those that would read changed values if the picks had no guards."""
        changed = {value for pick in picks for value in _changed_values(pick.change)}
        for change in (pick.change for pick in picks if isinstance(pick.change, Replacement)):
            changed.update(instr.value for instr in change.subgraph.cone(change.output))
        return decisions.decisions_on(self.function, decisions.affected(self.function, changed))

    def allowed_range(self, value: Value, changes: Iterable[Change]) -> Span:
        """What is evident of the value anywhere. With a change that is tied to the inputs' ranges, its sign there."""
        span = self._ranges_anywhere[value]
        if any(_narrows(c) or (isinstance(c, Replacement) and c.guard) for c in changes):
            return ranges.intersection(span, ranges.sign_of(self._ranges_on_inputs[value]))
        return span

    @cached_property
    def _feeding_results(self) -> set[Value]:
        return decisions.feeding_results(self.function)

    def _with_own_guards(self, change: Change) -> Change:
        if change not in self._guarded:
            guarded = change
            if isinstance(change, Replacement):
                site = self._sites[change.subgraph, change.output]
                # Only a user's own rewrite can have lost a rounding, and that came with a warning.
                guarded = replace(change, roundings=matched_roundings(change, site, self.roundings) or {})
                guarded = passing_on_nan(guarded)
            elif isinstance(change, Retyping):
                formats = {value: t for value, t in change.formats.items() if self._may_be_retyped(value)}
                guarded = replace(change, formats=formats)
            self._guarded[change] = guarded
        return self._guarded[change]

    def _may_be_retyped(self, value: Value) -> bool:
        return value not in self.roundings and PASSES_NAN not in self.function.definition[value].flags

    @cached_property
    def _argument_ranges(self) -> dict[Param, Span]:
        """Outside these, a choice with narrower formats runs the original."""
        found = {}
        for param in self.function.params:
            if not param.type.is_float or param.made:
                continue
            source = self.domain.sources.get(param.name)
            is_given = source is not None and not param.written
            span = self.domain.range_of(param) if is_given else self._profiled_range(param)
            if span[0] <= span[1]:
                found[param] = span if is_given and isinstance(source, Distribution) else _with_room(span)
        return found

    def _profiled_range(self, param: Param) -> Span:
        values = [param.value]
        if param.rank:
            values = [user.value for user in self.function.users[param.value] if user.op == "load"]
        seen = [observed_range(self.profile, value) for value in values]
        return ranges.hull(seen) if seen else (math.inf, -math.inf)

    @cached_property
    def _ranges_anywhere(self) -> dict[Value, Span]:
        return ranges.evident_ranges(self.function, {})

    @cached_property
    def _ranges_on_inputs(self) -> dict[Value, Span]:
        given = {param.value: span for param, span in self._argument_ranges.items() if not param.written}
        return ranges.evident_ranges(self.function, given)

    def _limits(self, changes: Sequence[Change]) -> Limits:
        def allowed(operand: Operand) -> Span:
            return self.allowed_range(operand, changes) if isinstance(operand, Value) else UNBOUNDED

        arguments = {}
        if any(map(_narrows, changes)):
            arguments = {param.name: span for param, span in self._argument_ranges.items()}
        results = self.function.blocks[-1].instrs[-1].args
        returned = {position: allowed(x) for position, x in enumerate(results) if x.type.is_float}
        stored = {}
        for buffer in self.function.buffers:
            values = [user.args[2] for user in self.function.users[buffer.value] if user.op == "store"]
            computed = [value for value in values if isinstance(value, Value)]
            if buffer.type.is_float and computed:
                stored[buffer.name] = ranges.hull(map(allowed, computed))
        return Limits(arguments, self._counts(changes), returned, stored)

    def _counts(self, changes: Sequence[Change]) -> dict[Value, int]:
        """A narrow value that a loop carries loses digits with each pass, so integers and lengths are limited."""
        narrowed = [value for change in changes if _narrows(change) for value in _changed_values(change)]
        carried = (
            phi.value for header in cfg.loops(self.function) for phi in self.function.block[header].phis
        )
        if decisions.affected(self.function, narrowed).isdisjoint(carried):
            return {}
        found: dict[Value, int] = {}
        for param in self.function.params:
            if (source := self.domain.sources.get(param.name)) is None:
                continue
            if param.rank:
                found |= {own: int(_LARGER * n) for own, n in zip(param.shape, source.shape[-param.rank :])}
            elif not param.type.is_float:
                most = max(map(abs, self.domain.range_of(param)))
                found[param.value] = int(min(_LARGER * max(most, 1), _MAX_COUNT))
        return found

    def _checks(self, changes: Sequence[Change], changed: set[Value]) -> Iterator[Check]:
        local = [change for change in changes if isinstance(change, Local)]
        for subgraph in dict.fromkeys(change.subgraph for change in local):
            own = [change for change in local if change.subgraph is subgraph]
            for output in subgraph.outputs:
                cone = subgraph.cone(output, self.roundings)
                if output in self.roundings or changed.isdisjoint(instr.value for instr in cone):
                    continue
                tests = _tests(ranges.within, subgraph, output, self.allowed_range(output, own))
                if any(map(_narrows, own)):
                    read = {arg for instr in cone for arg in instr.args}
                    for value in subgraph.inputs:
                        if value in read and (span := self._range_of_input(value)):
                            tests += _tests(ranges.within_narrowed, subgraph, value, span)
                yield Check(subgraph, output, tests)

    def _range_of_input(self, value: Value) -> Span | None:
        """For an argument, or an element of one."""
        source = self.function.definition.get(value)
        while source and source.op in ("load", "cast") and isinstance(source.args[0], Value):
            value = source.args[0]
            source = self.function.definition.get(value)
        return next((span for param, span in self._argument_ranges.items() if param.value == value), None)


def _tests(
    within: Callable[[Expr, Span, Type], list[Expr]], subgraph: Subgraph, value: Value, span: Span
) -> list[Expr]:
    return stamped(within(var(subgraph.names[value]), span, value.type), value.type)


def _changed_values(change: Change) -> list[Value]:
    if isinstance(change, Replacement):
        return [change.output]
    if isinstance(change, Retyping):
        return [value for value, type_ in change.formats.items() if type_ is not value.type]
    return [change.phi] if isinstance(change, Compensation) else []


def _narrows(change: Change) -> bool:
    """Whether it brings in a format with fewer digits, or with a smaller range."""
    if not isinstance(change, Retyping):
        return False
    for value, type_ in change.formats.items():
        old, new = value.type.format, type_.format
        if new.precision < old.precision or new.emax < old.emax:
            return True
    return False


def _with_room(span: Span) -> Span:
    lo, hi = span
    return (lo / _SMALLER if lo > 0 else lo * _LARGER), (hi / _SMALLER if hi < 0 else hi * _LARGER)
