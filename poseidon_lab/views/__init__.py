"""HTML for notebooks, reports and the workbench, made from DataFrames, expressions and plain values.

Each module draws one thing: `summary` a choice's error and cost, `overview` the frontier's table, `formulas` a
candidate (with `mathml`), `operations` the coloured source (with `graph`), `source` the printed code, and
`trace_table` a trace. All are built on `markup`, which escapes the user's text. Nothing here knows a study or
computes a result: `study.panels` gathers the data, and is the place to start reading.
"""
