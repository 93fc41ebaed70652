"""Writes a choice into the Python file that its kernel came from. `splicing.Splicer` is the entry point.

    Changes -> matching -> placing -> writing -> Draft -> running

`matching` finds the expression that computes a changed value. It follows variables by `flow`, and calls by `templates`.
`placing` decides which parts the new code reads, and which statements die, and `guards` lists its tests. `writing`
puts each of these `pieces` into the text: `inline` if a `trial` finds that safe, and otherwise as a helper, by
`outline`. `printing` spells the new code with the file's own `names`, and `support` has the helpers that never vary.

`sums` compensates running sums. Where no statement can be replaced, `whole` puts a new function ahead of the old body,
behind tests of its `constants`.

A `draft` gathers the edits to the file's `text`, and `running` makes a callable of it, for the study to score.
`standalone` makes a module of it instead. `subject` is the function with those that it calls, and `finding` finds it
again for a saved study.
"""
