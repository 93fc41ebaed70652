"""Plots and widgets. They hold no numerics."""
