"""Applies changes to a function, stage by stage. `guards.guarding` does the same with guards in between."""

from collections.abc import Callable, Container, Sequence

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Edit, Stage
from poseidon_lab.ir import narrowing, passes
from poseidon_lab.ir.dead_branches import without_dead_branches
from poseidon_lab.ir.edits import Guards, edit
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.values import Value


def applied(canonical: Function, picks: Sequence[Candidate], guards: Guards = "branch") -> Function:
    """Return the function with the picks applied, and with no guards but those that replacements carry."""
    changes = [pick.change for pick in picks]
    edits = [change.edit for change in changes if change.edit]
    function = apply_stage(canonical, changes, Stage.LOOPS)
    function = apply_stage(function, changes, Stage.CALLS)
    function = change_body(function, edits, changes, guards)
    return apply_stage(function, changes, Stage.SIGNATURE)


def apply_stage(function: Function, changes: Sequence[Change], stage: Stage) -> Function:
    """Apply, in the order given, the changes of this stage that are no edits."""
    for change in changes:
        if change.stage is stage and not change.edit:
            function = change.apply(function)
    return function


def change_body(
    function: Function,
    edits: Sequence[Edit],
    changes: Sequence[Change],
    guards: Guards,
    roundings: Container[Value] = (),
    filtering: Callable[[Function], Function] | None = None,
) -> Function:
    """Make all the edits at once, and then apply the changes of the stage BODY.

    Where a replacement's guard fails, the original operations run. The `roundings` are not computed a second time.
    `filtering` is the guards' pass that lets comparisons follow the new code. Only a last resort comes after it.
    """
    replacements = [each.replacement for each in edits if each.replacement]
    formats = {value: type_ for each in edits for value, type_ in each.formats.items()}
    in_body = [change for change in changes if change.stage is Stage.BODY and not change.edit]
    unchanged = function
    for change in in_body:
        function = change.apply_first(function, guards)
    has_additions = function is not unchanged
    # Until a value has been changed it equals its shadow, so equal values are shared only after the last change.
    function = edit(function, replacements, formats, guards, roundings, share=not in_body)
    if not in_body:
        return narrowing.keep_formats(function)
    # A last resort also widens the code that the other changes have put in.
    last_resorts = [change for change in in_body if change.is_last_resort]
    function = apply_stage(function, [change for change in in_body if not change.is_last_resort], Stage.BODY)
    if filtering:
        function = filtering(function)
    function = apply_stage(function, last_resorts, Stage.BODY)
    if has_additions:
        function = without_dead_branches(function)
    return narrowing.keep_formats(passes.simplify(passes.tidy(function)))
