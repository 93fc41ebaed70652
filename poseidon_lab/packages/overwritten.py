"""Finds the entries that a call adds to a dict or an object, and that the next call may therefore find there.

The drop-in hands such a second call to the original, which a package does not have.
"""

from dataclasses import replace
from typing import Any

from poseidon_lab.calls.finding import read_again
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.results import leaves_of
from poseidon_lab.frontends.partial.leaves import is_same
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Path, Structure
from poseidon_lab.ir.function import Function


def overwritten_keys(body: Function, interface: Interface) -> dict[Path, tuple[str, ...]]:
    """Return the entries that a call adds to its arguments without looking for them, which the next call then finds.

    The function is read again with an opaque value under each. It has not looked if it then does just the same.
    """
    pattern = interface.pattern
    if pattern.function is None:
        return {}
    changed = {update.path for update in interface.updates}
    found = {}
    for holder in dict.fromkeys(update.path[:-1] for update in interface.updates):
        keys = [update.path[-1] for update in interface.updates if update.path[:-1] == holder]
        added: list[str] = []
        callee, *arguments = (
            _with_keys(node, holder, keys, added) for node in (pattern.callee, *pattern.arguments)
        )
        if not added:
            continue
        again = read_again(
            body, replace(pattern, callee=callee, arguments=tuple(arguments)), interface.covered
        )
        if (
            again
            and {update.path for update in again.updates} == changed
            and _have_same_values(again, interface)
        ):
            found[holder] = tuple(added)
    return found


def _with_keys(node: Node, holder: Path, keys: list[Any], added: list[str]) -> Node:
    """Return the node with an opaque value under each key that the `holder` lacks, and append those to `added`."""
    if not isinstance(node, Structure):
        return node
    children = {key: _with_keys(child, holder, keys, added) for key, child in node.children.items()}
    if node.path == holder:
        added += [key for key in keys if key not in children and isinstance(key, str)]
        children |= {key: Fixed((*holder, key), object()) for key in added}
    return replace(node, children=children)


def _have_same_values(first: Interface, second: Interface) -> bool:
    """Whether two interfaces return and set the same, which the kernel does not show for fixed values."""
    leaves = [
        leaves_of(
            [each.result, *(update.value for update in sorted(each.updates, key=lambda one: repr(one.path)))]
        )
        for each in (first, second)
    ]
    return is_same(*leaves)
