"""The order, the dominators and the loops of a control-flow graph. Blocks are given by their labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from poseidon_lab.ir.function import Function

Label = TypeVar("Label")


def reverse_postorder(entry: Label, successors: Mapping[Label, Sequence[Label]]) -> list[Label]:
    """The reachable blocks, in an order in which only the back edges of loops lead backwards.

    The search takes a branch's last target first, so the first target ends up ahead of it.
    """
    postorder = []
    visited = {entry}
    stack = [(entry, list(successors[entry]))]
    while stack:
        label, untried = stack[-1]
        if not untried:
            postorder.append(label)
            stack.pop()
            continue
        target = untried.pop()
        if target not in visited:
            visited.add(target)
            stack.append((target, list(successors[target])))
    return postorder[::-1]


def predecessors(function: Function) -> dict[int, list[int]]:
    """For each block, the blocks that lead to it, in the function's order."""
    sources: dict[int, list[int]] = {block.label: [] for block in function.blocks}
    for block in function.blocks:
        for target in block.successors:
            sources[target].append(block.label)
    return sources


def ranks(function: Function) -> dict[int, int]:
    """Each block's position in the function."""
    return {block.label: rank for rank, block in enumerate(function.blocks)}


def immediate_dominators(function: Function) -> dict[int, int]:
    """For each block but the entry, the nearest other block that lies on every path from the entry to it.

    It is the common ancestor of the block's predecessors in the dominator tree (Cooper, Harvey and Kennedy, "A Simple,
    Fast Dominance Algorithm", 2001). The graph is reducible, so back edges change nothing and one sweep is enough.
    """
    rank = ranks(function)
    sources = predecessors(function)
    dominator: dict[int, int] = {}

    def common_ancestor(a: int, b: int) -> int:
        while a != b:
            if rank[a] > rank[b]:
                a = dominator[a]
            else:
                b = dominator[b]
        return a

    for block in function.blocks[1:]:
        forward_sources = [source for source in sources[block.label] if rank[source] < rank[block.label]]
        ancestor = forward_sources[0]
        for source in forward_sources[1:]:
            ancestor = common_ancestor(ancestor, source)
        dominator[block.label] = ancestor
    return dominator


def loops(function: Function) -> dict[int, set[int]]:
    """The blocks of each natural loop by its header, with outer loops ahead of those inside them."""
    rank = ranks(function)
    sources = predecessors(function)
    bodies = {}
    for header in rank:
        # The blocks are in reverse postorder, so an edge that does not lead forwards is a loop's back edge.
        latches = [source for source in sources[header] if rank[source] >= rank[header]]
        if latches:
            bodies[header] = _loop_body(header, latches, sources)
    return bodies


def _loop_body(header: int, latches: Iterable[int], sources: Mapping[int, Sequence[int]]) -> set[int]:
    """The header, and the blocks that reach one of the latches without passing through the header."""
    body = {header}
    pending = list(latches)
    while pending:
        label = pending.pop()
        if label not in body:
            body.add(label)
            pending += sources[label]
    return body


def dominates(dominator: Mapping[int, int], above: int, below: int) -> bool:
    """Whether every path from the entry to `below` passes `above`, given the `immediate_dominators`."""
    while below != above and below in dominator:
        below = dominator[below]
    return below == above


def post_dominators(function: Function) -> dict[int, set[int]]:
    """For each block, the blocks that every path from it to the end passes through, itself included."""
    passed = {label: set(function.block) for label in function.block}
    changed = True
    while changed:
        changed = False
        for block in reversed(function.blocks):
            narrowed = {block.label}
            if block.successors:
                narrowed |= set.intersection(*(passed[label] for label in block.successors))
            if narrowed != passed[block.label]:
                passed[block.label] = narrowed
                changed = True
    return passed


def immediate_post_dominators(function: Function) -> dict[int, int]:
    """For each block but the last, the nearest other block that every path from it passes.

    There are none at all if the function has a loop that nothing leaves.
    """
    if len(reverse_postorder(function.exit_block.label, predecessors(function))) < len(function.blocks):
        return {}
    if not function.returns:
        return {}
    passed = post_dominators(function)
    return {
        label: max(passed[label] - {label}, key=lambda other: len(passed[other]))
        for label in function.block
        if label != function.exit_block.label
    }


def reached_before(function: Function, start: int, stop: int) -> set[int]:
    """The blocks that control may enter after it leaves `start`, and before it comes to `stop`."""
    reached: set[int] = set()
    pending = list(function.block[start].successors)
    while pending:
        label = pending.pop()
        if label != stop and label not in reached:
            reached.add(label)
            pending += function.block[label].successors
    return reached
