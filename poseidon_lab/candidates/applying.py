"""Applies changes to a function, stage by stage. `guards.guarding` does the same with guards in between."""

from collections.abc import Container, Sequence

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Change, Edit, Stage
from poseidon_lab.ir import narrowing
from poseidon_lab.ir.edits import Guards, edit
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.values import Value


def applied(canonical: Function, picks: Sequence[Candidate], guards: Guards = "branch") -> Function:
    """Return the function with the picks applied, and with no guards but those that replacements carry."""
    changes = [pick.change for pick in picks]
    edits = [change.edit for change in changes if change.edit]
    function = apply_stage(canonical, changes, Stage.CALLS)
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
) -> Function:
    """Make all the edits at once, and then apply the changes of the stage BODY.

    Where a replacement's guard fails, the original operations run. The `roundings` are not computed a second time.
    """
    replacements = [each.replacement for each in edits if each.replacement]
    formats = {value: type_ for each in edits for value, type_ in each.formats.items()}
    function = edit(function, replacements, formats, guards, roundings)
    function = apply_stage(function, changes, Stage.BODY)
    return narrowing.keep_formats(function)
