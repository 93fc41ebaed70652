"""The objects that users hold: a study, its frontier and its choices. They wire the stages and hold no algorithm.

The entry point is `explore.explore`, which reads from top to bottom as the lab's pipeline. Behind a `Study` and its
choices is one `state.StudyState`, with what was asked, what was found, and a cache of runs as separate values.
`kinds` lists every kind of change, and `saving` is the study file.
"""
