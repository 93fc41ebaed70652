"""Makes the sizes of a call smaller, and keeps the relations between them.

A *size* is the extent of an array, or an integer argument that steers a loop, an index or a check. Sizes are known by
their values alone, so equal ones stay equal. A *shrinking* maps each size to its new value.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Alloca, Branch, Check, Comparison, Load, Store, Tick
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.targets.points import Points

Shrinking: TypeAlias = Mapping[int, int]

# A size up to this is left alone, since such an axis more often holds coordinates or colours than data.
SHORT = 4
# Sizes this near to each other keep their difference, as those of a grid with and without its halo must.
_HALO = 8
# A size that is this near to a multiple, a sum or a product of others stays so, as 2 n + 1 does.
_OFFSET = 2
_SMALL_FACTORS = (2, 3, 4)


def steers(function: Function, param: Param) -> bool:
    """Whether an integer argument, or an element of it, reaches a loop's bound, an index, a check or a shape."""
    if param.type.is_float:
        return False
    if any(param.name in other.sizing_arguments for other in function.params):
        return True
    reached = {param.value}
    pending = [param.value]
    while pending:
        value = pending.pop()
        for user in function.users[value]:
            if isinstance(user, Tick | Branch | Check | Alloca):
                return True
            if isinstance(user, Load | Store) and user.args[1] == value:
                return True
            target = user.pointer if isinstance(user, Store) else user.result
            if isinstance(target, Value) and not target.type.is_float and target not in reached:
                reached.add(target)
                pending.append(target)
    return False


def sizes_in(function: Function, call: Points) -> set[int]:
    """Return the sizes of one call."""
    sizes: set[int] = set()
    for param in function.params:
        array = call.arrays[param.name]
        if param.rank and not param.made:
            sizes.update(array.shape[1:])
        elif not param.rank and steers(function, param):
            sizes.add(int(array[0]))
    return sizes


def required_sizes(function: Function) -> set[int]:
    """Return the integers that the kernel tests for, among which are the extents that it was specialized for."""
    tests = [instr for instr in function.instructions() if isinstance(instr, Comparison)]
    operands = [arg for test in tests if test.op in ("eq", "ne") for arg in test.args]
    return {int(arg.value) for arg in operands if isinstance(arg, Const) and not arg.type.is_float}


def shrinking(sizes: Collection[int], kept: Collection[int], cap: int, modulus: int) -> Shrinking:
    """Return new sizes of about `cap`, except for those that are `kept`, are within the cap or follow from others.

    The sizes keep their order, and their remainders by `modulus`.
    """
    new = {size: size for size in sizes if size <= cap or size in kept}
    least = cap
    for size in sorted(set(sizes) - new.keys()):
        if related := _related(size, new):
            new[size] = min(size, related)
            continue
        new[size] = min(size, least + (size - least) % modulus)
        least = new[size] + 1
    return new


def _related(size: int, known: Shrinking) -> int | None:
    """Return the new value of a size that follows from those already known, by the relation that fits best."""
    fitting = [
        (abs(size - old), new + size - old)
        for old, new, leeway in _combinations(known)
        if abs(size - old) <= leeway and new + size - old > 0
    ]
    return min(fitting, key=lambda pair: pair[0])[1] if fitting else None


def _combinations(known: Shrinking) -> Iterator[tuple[int, int, int]]:
    """Yield the old and the new value of each simple formula in the sizes, and how far a size may be from it."""
    long = {old: new for old, new in known.items() if old > SHORT}
    for old, new in long.items():
        yield old, new, _HALO
    for (old, new), factor in itertools.product(long.items(), _SMALL_FACTORS):
        yield factor * old, factor * new, _OFFSET
    for (old, new), (other_old, other_new) in itertools.combinations_with_replacement(long.items(), 2):
        yield old * other_old, new * other_new, _OFFSET
        yield old + other_old, new + other_new, _OFFSET
