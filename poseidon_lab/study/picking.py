"""TEMPORARY, for workbench/actions.py."""

from poseidon_lab.solve.picking import Targets

__all__ = ["Targets"]
