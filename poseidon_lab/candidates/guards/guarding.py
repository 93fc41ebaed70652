"""Applies picks to a kernel together with all of their guards."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from poseidon_lab.candidates.applying import apply_stage, change_body
from poseidon_lab.candidates.change import Change, Edit, Stage
from poseidon_lab.candidates.guards import decisions, ranges
from poseidon_lab.candidates.guards.local import Check, with_checks
from poseidon_lab.candidates.guards.ranges import UNBOUNDED, Span
from poseidon_lab.candidates.guards.replacements import matched_roundings, passing_on_nan
from poseidon_lab.candidates.guards.restart import Limits, can_restart, with_restart
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir import cfg
from poseidon_lab.ir.edits import Guards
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
        self._guarded_edits: dict[Edit, Edit] = {}

    def applied(self, picks: Sequence[Candidate], guards: Guards) -> Function:
        """Return the kernel with the picks and their guards. `guards` is "branch" or "expect"."""
        changes = [pick.change for pick in picks]
        edits = [self._guarded(change.edit) for change in changes if change.edit]
        # A rounding is always computed as written.
        edits = [edit for edit in edits if not (edit.replacement and edit.outputs[0] in self.roundings)]
        changed = {value for edit in edits for value in edit.changed_values}
        changed.update(value for change in changes if not change.edit for value in change.changed_values)

        function = apply_stage(self.function, changes, Stage.CALLS)
        if not changed:
            function = change_body(function, edits, changes, guards)
            return apply_stage(function, changes, Stage.SIGNATURE)
        function = decisions.with_shadows(function, changed)
        makes_calls = any(change.stage is Stage.CALLS for change in changes)
        if self.restarts and not makes_calls:
            function = change_body(function, edits, changes, guards, self.roundings)
            kernel = self.domain.kernel
            is_launch = bool(kernel.imported and kernel.imported.launch)
            function = with_restart(function, kernel.body, self._limits(edits), guards, is_launch)
        else:
            function = with_checks(function, list(self._checks(edits, changed)), self.roundings, guards)
            function = change_body(function, edits, changes, guards, self.roundings)
        return apply_stage(function, changes, Stage.SIGNATURE)

    def has_effect(self, change: Change) -> bool:
        """A change to values that only decisions read has none, since those read the values as written."""
        if change.edit:
            return not self._feeding_results.isdisjoint(self._guarded(change.edit).changed_values)
        return not change.changed_values or not self._feeding_results.isdisjoint(change.changed_values)

    def decisions_reached(self, picks: Sequence[Candidate]) -> list[Instr]:
        """Return the comparisons and roundings that would read changed values if the picks had no guards."""
        changed = {value for pick in picks for value in pick.change.changed_values}
        for pick in picks:
            if replacement := pick.replacement:
                changed.update(instr.value for instr in replacement.subgraph.cone(replacement.output))
        return decisions.decisions_on(self.function, decisions.affected(self.function, changed))

    def allowed_range(self, value: Value, edits: Iterable[Edit]) -> Span:
        """Return the range that the value evidently has for any arguments.

        An edit that is tied to the inputs' ranges must also keep the sign that the value has on those.
        """
        span = self._ranges_anywhere[value]
        if any(edit.narrows or (edit.replacement and edit.replacement.guard) for edit in edits):
            return ranges.intersection(span, ranges.sign_of(self._ranges_on_inputs[value]))
        return span

    @cached_property
    def _feeding_results(self) -> set[Value]:
        return decisions.feeding_results(self.function)

    def _guarded(self, edit: Edit) -> Edit:
        """Return the edit, changed so that it leaves the roundings as written and passes on a NaN."""
        if edit not in self._guarded_edits:
            if edit.replacement:
                site = self._sites[edit.subgraph, edit.replacement.output]
                # Only a user's own rewrite can have lost a rounding, and that came with a warning.
                kept = matched_roundings(edit.replacement, site, self.roundings) or {}
                replacement = passing_on_nan(replace(edit.replacement, roundings=kept))
                self._guarded_edits[edit] = replace(edit, replacement=replacement)
            else:
                formats = {value: t for value, t in edit.formats.items() if self._may_be_retyped(value)}
                self._guarded_edits[edit] = replace(edit, formats=formats)
        return self._guarded_edits[edit]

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

    def _limits(self, edits: Sequence[Edit]) -> Limits:
        def allowed(operand: Operand) -> Span:
            return self.allowed_range(operand, edits) if isinstance(operand, Value) else UNBOUNDED

        arguments = {}
        if any(edit.narrows for edit in edits):
            arguments = {param.name: span for param, span in self._argument_ranges.items()}
        results = self.function.blocks[-1].instrs[-1].args
        returned = {position: allowed(x) for position, x in enumerate(results) if x.type.is_float}
        stored = {}
        for buffer in self.function.buffers:
            values = [user.args[2] for user in self.function.users[buffer.value] if user.op == "store"]
            computed = [value for value in values if isinstance(value, Value)]
            if buffer.type.is_float and computed:
                stored[buffer.name] = ranges.hull(map(allowed, computed))
        return Limits(arguments, self._counts(edits), returned, stored)

    def _counts(self, edits: Sequence[Edit]) -> dict[Value, int]:
        """A narrow value that a loop carries loses digits with each pass, so integers and lengths are limited."""
        narrowed = [value for edit in edits if edit.narrows for value in edit.changed_values]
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

    def _checks(self, edits: Sequence[Edit], changed: set[Value]) -> Iterator[Check]:
        for subgraph in dict.fromkeys(edit.subgraph for edit in edits):
            own = [edit for edit in edits if edit.subgraph is subgraph]
            for output in subgraph.outputs:
                cone = subgraph.cone(output, self.roundings)
                if output in self.roundings or changed.isdisjoint(instr.value for instr in cone):
                    continue
                tests = _tests(ranges.within, subgraph, output, self.allowed_range(output, own))
                if any(edit.narrows for edit in own):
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


def _with_room(span: Span) -> Span:
    lo, hi = span
    return (lo / _SMALLER if lo > 0 else lo * _LARGER), (hi / _SMALLER if hi < 0 else hi * _LARGER)
