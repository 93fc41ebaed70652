"""Writes a choice into the Python file that its kernel came from.

    Changes -> matching -> placing -> writing -> Draft -> running

`matching` finds the expression that computes a changed value, and follows its variables by `flow`. `placing` decides
which of them the new code reads, and which statements die. `writing` puts the new code in the expression's place if
`trial` finds that safe, and otherwise in a guarded helper. `printing` spells it, with the file's own `names`, and
`support` has the helpers that are always the same. `splicing` runs these steps for a whole choice.

`sums` compensates running sums. Where no statement can be replaced, `whole` puts a new function ahead of the old body.

A `draft` gathers the edits to the file's `text`, and `running` makes a callable of it, for the study to score.
`subject` is the function that is patched, with those that it calls.
"""
