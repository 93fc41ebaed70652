"""Calibration for a target that is given by name."""

from pathlib import Path

from poseidon_lab.products.calibration import product_rows
from poseidon_lab.targets import host_costs
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.registry import target_named


def host_cost_model(progress: bool = True, target: str = "cpu", again: bool = False) -> CostModel:
    return host_costs.host_cost_model(target_named(target), product_rows, progress=progress, again=again)


def host_model_path(target: str = "cpu") -> Path:
    return host_costs.host_model_path(target_named(target))
