"""Plots, and the pieces of HTML that the workbench and the report share. They hold no numerics."""
