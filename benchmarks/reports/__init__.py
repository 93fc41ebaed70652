"""Twelve public accuracy reports about loops, reductions and recurrences, chosen before the lab was run on them."""
