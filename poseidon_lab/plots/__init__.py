"""Plotly figures, made from DataFrames and plain values. This package knows no study and no IR.

Each module holds the figures of one subject: `frontier`, `profile`, `point_errors`, and `lessons` for the
course. All of them start from `style.new_figure`, which is the only place that imports plotly, so importing
this package is cheap. `still` redraws a scatter figure as SVG, for a page that runs no script.

A *trace* here is plotly's word for one series of points or bars.
"""
