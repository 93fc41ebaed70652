"""Applies picks to a kernel together with all of their guards.

A decision is an instruction whose result can jump when an operand changes in its last bit, such as a comparison. A
rounding here is a decision with a floating-point result, such as `floor`. Decisions read shadows, which are copies
of changed values that are computed as written.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from poseidon_lab.candidates.applying import apply_stage, change_body
from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Edit, Stage
from poseidon_lab.candidates.guards import decisions
from poseidon_lab.candidates.guards.deciding_calls import with_library_decisions
from poseidon_lab.candidates.guards.following import followers, with_filters
from poseidon_lab.candidates.guards.library_rerun import needs_library_rerun, with_library_rerun
from poseidon_lab.candidates.guards.limits import Limits
from poseidon_lab.candidates.guards.local import output_checks, with_checks
from poseidon_lab.candidates.guards.ranges import Span
from poseidon_lab.candidates.guards.replacements import matched_roundings, passing_on_nan
from poseidon_lab.candidates.guards.restart import can_restart, with_restart
from poseidon_lab.candidates.sites import Site
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.edits import Guards
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import PASSES_NAN, Instr
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile


class Guarding:
    """Makes the guarded version of one kernel for any picks.

    `has_product` says whether the kernel has a matrix product. A GPU then gives each element of the product a
    thread, and no such thread can run the kernel again.
    """

    def __init__(self, domain: Domain, profile: Profile, sites: Iterable[Site], has_product: bool) -> None:
        self.kernel = domain.kernel
        self.function = domain.kernel.canonical
        self.roundings = decisions.roundings_of(self.function)
        self._can_restart = not has_product and not domain.kernel.fission and can_restart(self.function)
        self._limits = Limits(domain, profile)
        self._sites = {(site.subgraph, site.output): site for site in sites}
        self._guarded_edits: dict[Edit, Edit] = {}

    def applied(self, picks: Sequence[Candidate], guards: Guards, *, by_routines: bool = False) -> Function:
        """Return the kernel with the picks and their guards.

        With `guards="branch"`, the function itself falls back on the code as written. With `guards="expect"` it
        only states its tests, and the vectorizer has the points that fail them run again. `by_routines` says that
        full-range routines will compute its calls.
        """
        changes = [pick.change for pick in picks]
        function = apply_stage(self.function, changes, Stage.LOOPS)
        function = apply_stage(function, changes, Stage.CALLS)
        if by_routines:
            # A comparison that follows a change has a filter of its own.
            may_filter = not any(change.leads_comparisons for change in changes)
            function = with_library_decisions(function, guards, may_filter=may_filter)
        function = self._with_guarded_body(function, changes, guards, by_routines=by_routines)
        return apply_stage(function, changes, Stage.SIGNATURE)

    def locally_applied(self, picks: Sequence[Candidate]) -> Function:
        """Return the kernel with the picks, and with a test and a fall-back at each output that they change.

        This is the form in which a choice can be written into the user's statements. Its decisions have no shadows.
        """
        changes = [pick.change for pick in picks]
        function = apply_stage(self.function, changes, Stage.LOOPS)
        function = apply_stage(function, changes, Stage.CALLS)
        edits = [self._guarded(change.edit) for change in changes if change.edit]
        edits = [edit for edit in edits if not self._replaces_a_rounding(edit)]
        changed = {value for edit in edits for value in edit.changed_values}
        checks = output_checks(edits, changed, self.roundings, self._limits)
        function = with_checks(function, checks, self.roundings, "branch")
        function = change_body(function, edits, changes, "branch", self.roundings)
        return apply_stage(function, changes, Stage.SIGNATURE)

    def without_restart(self, picks: Sequence[Candidate], *, by_routines: bool) -> "Guarding | None":
        """Return the guarding of a kernel that cannot be run twice, or None if the picks need a test of the call."""
        edits = [pick.edit for pick in picks if pick.edit]
        needs_rerun = by_routines and needs_library_rerun(self.kernel.body)
        if self._can_restart and (needs_rerun or self._limits.for_call(edits).counts):
            return None
        guarding = copy.copy(self)
        guarding._can_restart = False
        return guarding

    def has_effect(self, change: Change) -> bool:
        """Whether the change can alter a result of the guarded kernel.

        It cannot if only decisions read its values, since those read shadows instead, unless it leads comparisons. A
        change that is no edit and lists no changed values is taken to have an effect.
        """
        if change.leads_comparisons:
            return True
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

    def argument_limits(self, picks: Sequence[Candidate]) -> Mapping[str, Span]:
        """Return, by name, the range of each argument outside which the choice runs as written."""
        return self._limits.for_call([pick.edit for pick in picks if pick.edit]).arguments

    def allowed_range(self, value: Value, edits: Iterable[Edit]) -> Span:
        """Return the range outside which a guard rejects the value, once the edits are made."""
        return self._limits.allowed_range(value, edits)

    def _with_guarded_body(
        self, function: Function, changes: Sequence[Change], guards: Guards, *, by_routines: bool
    ) -> Function:
        """Return the function with the changes made to its body, shadows for its decisions, and tests of its results.

        A failed test runs the whole call again as written. If the kernel cannot be run twice, or a change applies
        at `Stage.CALLS`, only the failing output is computed again.
        """
        edits = [self._guarded(change.edit) for change in changes if change.edit]
        edits = [edit for edit in edits if not self._replaces_a_rounding(edit)]
        leading: set[Value] = set()
        others = {value for edit in edits for value in edit.changed_values}
        for change in changes:
            if change.leads_comparisons:
                leading.update(change.changed_values)
            elif not change.edit:
                others.update(change.changed_values)
        changed = leading | others
        if not changed and not any(change.stage is Stage.LOOPS for change in changes):
            function = change_body(function, edits, changes, guards)
            return self._with_library_rerun(function, guards) if by_routines else function

        following = followers(function, leading, others)
        function = decisions.with_shadows(function, changed, following)
        filtering = partial(with_filters, following=following)
        has_call_change = any(change.stage is Stage.CALLS for change in changes)
        if has_call_change or not self._can_restart:
            checks = output_checks(edits, changed, self.roundings, self._limits)
            function = with_checks(function, checks, self.roundings, guards)
            return change_body(function, edits, changes, guards, self.roundings, filtering)
        function = change_body(function, edits, changes, guards, self.roundings, filtering)
        # An imported CUDA kernel is a launch, in which each thread restarts by itself.
        is_launch = bool(self.kernel.imported and self.kernel.imported.launch)
        as_written = self._body_for_routines if by_routines else self.kernel.body
        return with_restart(function, as_written, self._limits.for_call(edits), guards, is_launch=is_launch)

    @cached_property
    def _body_for_routines(self) -> Function:
        return self._with_library_rerun(with_library_decisions(self.kernel.body, "branch"), "branch")

    def _with_library_rerun(self, function: Function, guards: Guards) -> Function:
        if self._can_restart and needs_library_rerun(self.kernel.body):
            return with_library_rerun(function, self.kernel.body, guards)
        return function

    @cached_property
    def _feeding_results(self) -> set[Value]:
        return decisions.feeding_results(self.function)

    def _replaces_a_rounding(self, edit: Edit) -> bool:
        """Whether the edit must be left out, since a rounding is always computed as written."""
        return edit.replacement is not None and edit.replacement.output in self.roundings

    def _guarded(self, edit: Edit) -> Edit:
        """Return the edit, changed so that it leaves the roundings as written and passes on a NaN."""
        if edit in self._guarded_edits:
            return self._guarded_edits[edit]
        if edit.replacement:
            site = self._sites[edit.subgraph, edit.replacement.output]
            # Only a user's own rewrite can have lost a rounding, and that came with a warning.
            kept = matched_roundings(edit.replacement, site, self.roundings) or {}
            guarded = replace(edit, replacement=passing_on_nan(replace(edit.replacement, roundings=kept)))
        else:
            formats = {value: type_ for value, type_ in edit.formats.items() if self._may_be_retyped(value)}
            guarded = replace(edit, formats=formats)
        self._guarded_edits[edit] = guarded
        return guarded

    def _may_be_retyped(self, value: Value) -> bool:
        """Whether an edit may change the value's format.

        A rounding keeps its format, and so does a minimum or maximum that must propagate NaN.
        """
        return value not in self.roundings and PASSES_NAN not in self.function.definition[value].flags
