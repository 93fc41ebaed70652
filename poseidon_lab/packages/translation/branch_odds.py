"""Estimates how likely each branch is, much as LLVM does, since that decides which values stay in registers.

Left to itself, gcc takes every goto for unlikely, and a loop that lies behind many tests for one that hardly runs.
"""

import re

from poseidon_lab.packages.translation.reading import Function, attributes_in

# LLVM takes a loop for one of 32 passes.
_EXIT_ODDS = 1 / 32
_COLD_ODDS = 1 / 2000


class BranchOdds:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._loops = _loops(function)
        self._cold: set[str] = set()
        for label, block in reversed(function.blocks.items()):
            successors = function.successors[label]
            calls = [
                each
                for each in block
                if each.opcode == "call" and not each.statement.callee.startswith("@llvm.")
            ]
            is_cold = any("cold" in attributes_in(each.text, function.module) for each in calls)
            leads_to_cold = bool(successors) and self._cold.issuperset(successors)
            if is_cold or leads_to_cold or block[-1].opcode == "unreachable":
                self._cold.add(label)

    def of_first_target(self, label: str) -> float:
        """Return the probability that the conditional branch that ends a block goes to its first target."""
        branch = self._function.blocks[label][-1]
        if node := re.search(r"!prof (!\d+)", branch.text):
            pattern = rf'^{node[1]} = !{{!"branch_weights",.*i32 (-?\d+), i32 (-?\d+)}}'
            if weights := re.search(pattern, self._function.module.text, re.MULTILINE):
                first, second = (int(weight) % 2**32 for weight in weights.groups())
                return max(_COLD_ODDS, min(1 - _COLD_ODDS, first / max(first + second, 1)))
        first_weight, second_weight = (self._weight(label, target) for target in branch.statement.labels)
        return first_weight / (first_weight + second_weight)

    def _weight(self, source: str, target: str) -> float:
        if target in self._cold:
            return _COLD_ODDS
        if any(source in loop and target not in loop for loop in self._loops):
            return _EXIT_ODDS
        return 1


def _loops(function: Function) -> list[set[str]]:
    """Return the blocks of each loop: those from which its header is reached again."""
    position = {label: index for index, label in enumerate(function.blocks)}
    predecessors: dict[str, list[str]] = {label: [] for label in position}
    for label in position:
        for successor in function.successors[label]:
            predecessors[successor].append(label)
    loops = []
    for header in position:
        waiting = [label for label in predecessors[header] if position[label] >= position[header]]
        if not waiting:
            continue
        loop = {header}
        while waiting:
            label = waiting.pop()
            if label not in loop and position[label] > position[header]:
                loop.add(label)
                waiting += predecessors[label]
        loops.append(loop)
    return loops
