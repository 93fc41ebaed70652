"""Estimates how likely each branch is, much as LLVM does, since that decides which values stay in registers.

Left to itself, gcc takes every goto for unlikely, and a loop that lies behind many tests for one that hardly runs.
"""

from poseidon_lab.packages.translation.reading import Function

# An innermost loop is taken for one of 32 passes, as LLVM takes any. gcc cannot tell apart blocks that run a
# thousand times less often than the hottest, so the loops around it count for little, and so do tests that skip it.
_INNERMOST_EXIT_ODDS = 1 / 32
_OUTER_EXIT_ODDS = 1 / 2
_SKIPPING_ODDS = 1 / 8
_COLD_ODDS = 1 / 2000


class BranchOdds:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._loops = _loops(function)
        self._cold: set[str] = set()
        # These are the headers that can be reached from each block without going back.
        self._loops_ahead: dict[str, set[str]] = {}
        for label, block in reversed(function.blocks.items()):
            successors = function.successors[label]
            ahead = [self._loops_ahead.get(successor, set()) for successor in successors]
            self._loops_ahead[label] = (self._loops.keys() & {label}).union(*ahead)
            is_cold = any(function.module.is_cold_call(instruction.text) for instruction in block)
            leads_to_cold = bool(successors) and self._cold.issuperset(successors)
            if is_cold or leads_to_cold or block[-1].opcode == "unreachable":
                self._cold.add(label)

    def of_first_target(self, label: str) -> float:
        """Return the probability that the conditional branch that ends a block goes to its first target."""
        branch = self._function.blocks[label][-1]
        if weights := self._function.module.branch_weights(branch.text):
            return max(_COLD_ODDS, min(1 - _COLD_ODDS, weights[0] / max(sum(weights), 1)))
        first, second = branch.statement.labels
        first_weight = self._weight(label, first, second)
        return first_weight / (first_weight + self._weight(label, second, first))

    def _weight(self, source: str, target: str, other_target: str) -> float:
        if target in self._cold:
            return _COLD_ODDS
        loop = min((loop for loop in self._loops.values() if source in loop), key=len, default=None)
        if loop is None or loop.issuperset([target, other_target]):
            skips_a_loop = self._loops_ahead[target] < self._loops_ahead[other_target]
            return _SKIPPING_ODDS if skips_a_loop else 1
        if target in loop:
            return 1
        is_innermost = len(loop.intersection(self._loops)) == 1
        # A loop that is left for the end of the function, from the middle of a pass, has failed a check.
        has_failed = other_target not in self._loops and not self._loops_ahead[target]
        return _INNERMOST_EXIT_ODDS if is_innermost or has_failed else _OUTER_EXIT_ODDS


def _loops(function: Function) -> dict[str, set[str]]:
    """Return the blocks of each loop by its header: those from which its header is reached again."""
    position = {label: index for index, label in enumerate(function.blocks)}
    predecessors: dict[str, list[str]] = {label: [] for label in position}
    for label in position:
        for successor in function.successors[label]:
            predecessors[successor].append(label)
    loops = {}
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
        loops[header] = loop
    return loops
