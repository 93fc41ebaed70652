"""How Poseidon samples each arm of a rewrite's `if`s, so that a rare arm cannot hide a large error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

# Poseidon's defaults for -poseidon-min-arm-samples and -poseidon-arm-search-factor.
MIN_ARM_SAMPLES = 32
_MAX_EXTRA_ROUNDS = 64


@dataclass(frozen=True, eq=False)
class Arm:
    """The samples that reach one arm of an `if`."""

    # A column for each input, by its name.
    samples: dict[str, Array]

    @property
    def count(self) -> int:
        return len(next(iter(self.samples.values())))


def samples_by_arm(
    expr: Expr, samples: dict[str, Array], limit: int, draw_again: Callable[[int], dict[str, Array]]
) -> list[Arm]:
    """Return, for each arm of each `if` in the expression, at most `limit` samples that reach the arm.

    While some arm has too few samples, `draw_again(round_number)` draws more, for a bounded number of rounds. An arm
    that already has enough takes none of the new samples.
    """
    masks = _arm_masks(expr, samples)
    for round_number in range(1, _MAX_EXTRA_ROUNDS + 1):
        if all(mask.sum() >= MIN_ARM_SAMPLES for mask in masks):
            break
        more = draw_again(round_number)
        samples = {name: np.concatenate([column, more[name]]) for name, column in samples.items()}
        for arm, new_mask in enumerate(_arm_masks(expr, more)):
            if masks[arm].sum() >= MIN_ARM_SAMPLES:
                new_mask = np.zeros_like(new_mask)
            masks[arm] = np.concatenate([masks[arm], new_mask])
    return [Arm({name: column[mask][:limit] for name, column in samples.items()}) for mask in masks]


def _arm_masks(expr: Expr, samples: dict[str, Array]) -> list[Array]:
    """Return, for each arm of each `if`, a mask of the samples at which the result depends on that arm."""
    node_values: dict[Expr, Array] = {}
    count = len(evaluate(expr, samples, F64, node_values))
    reaching = {expr: np.ones(count, bool)}
    arm_masks = []
    # In this order a node comes after all its users, so every user has added to the node's mask before it is read.
    for node in reversed(walk(expr)):
        mask = reaching[node]
        if node.op == "if":
            condition = node_values[node.args[0]]
            arms = [mask & condition, mask & ~condition]
            arm_masks += arms
            arg_masks = [mask, *arms]
        else:
            arg_masks = [mask] * len(node.args)
        for arg, arg_mask in zip(node.args, arg_masks):
            if arg in reaching:
                reaching[arg] = reaching[arg] | arg_mask
            else:
                reaching[arg] = arg_mask
    return arm_masks
