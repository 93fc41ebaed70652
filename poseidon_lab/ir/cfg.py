"""Order, dominators and loops of a control-flow graph."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from poseidon_lab.ir.function import Function

Label = TypeVar("Label")


def reverse_postorder(entry: Label, successors: Mapping[Label, Sequence[Label]]) -> list[Label]:
    """The reachable blocks, with a branch's first target ahead of its second."""
    order, seen = [], {entry}
    stack = [(entry, list(successors[entry]))]
    while stack:
        _label, pending = stack[-1]
        if not pending:
            order.append(stack.pop()[0])
        elif (target := pending.pop()) not in seen:
            seen.add(target)
            stack.append((target, list(successors[target])))
    return order[::-1]


def predecessors(function: Function) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {block.label: [] for block in function.blocks}
    for block in function.blocks:
        for target in block.successors:
            found[target].append(block.label)
    return found


def ranks(function: Function) -> dict[int, int]:
    return {block.label: rank for rank, block in enumerate(function.blocks)}


def immediate_dominators(function: Function) -> dict[int, int]:
    """For every block but the entry. One pass is enough, since the graph is reducible."""
    rank, sources = ranks(function), predecessors(function)
    dominator: dict[int, int] = {}
    for block in function.blocks[1:]:
        common, *others = (p for p in sources[block.label] if rank[p] < rank[block.label])
        for other in others:
            while common != other:
                if rank[common] > rank[other]:
                    common = dominator[common]
                else:
                    other = dominator[other]
        dominator[block.label] = common
    return dominator


def loops(function: Function) -> dict[int, set[int]]:
    """Each loop's blocks by its header, outer loops first."""
    rank, sources = ranks(function), predecessors(function)
    found = {}
    for header in rank:
        pending = [p for p in sources[header] if rank[p] >= rank[header]]
        if pending:
            body = {header}
            while pending:
                if (label := pending.pop()) not in body:
                    body.add(label)
                    pending += sources[label]
            found[header] = body
    return found
