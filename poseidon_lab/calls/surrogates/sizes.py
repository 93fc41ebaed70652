"""Makes the sizes of a call smaller, and keeps the relations between them.

A *size* is the extent of an array, or an integer argument that steers a loop, an index or a check. Sizes are known by
their values alone, so equal ones stay equal. A *shrinking* maps each size to its new value.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Alloca, Branch, Check, Comparison, Load, Store, Tick
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.targets.points import Points

Shrinking: TypeAlias = Mapping[int, int]

# No size is made smaller than the first of these. One up to the second is left alone if that can be, since such an
# axis more often holds coordinates or colours than data.
_SHORTEST = 4
_SHORT = 8
# New sizes are powers of two or lie halfway between them, which suits most reshapes.
ROUND_SIZES = [factor * 2**power for power in range(1, 32) for factor in (2, 3)]
# If those do not suit, sizes keep their remainders by one of these, for a kernel that needs an odd length or whole
# blocks.
_MODULI = (1, 2, 60, 64, 840)
# Sizes keep a difference of up to this many elements and this share, as those of a grid and of its halo must.
_HALO = 8
_HALO_SHARE = 1 / 8
# A size that is this near to a multiple, a sum or a product of others may have to stay so, as 2 n + 1 does.
_OFFSET = 2
_SMALL_FACTORS = (2, 3, 4)


class Rule(NamedTuple):
    """What a shrinking leaves as it is."""

    kept: frozenset[int]
    # Each size keeps its remainder by this.
    modulus: int
    # Multiples, sums and products of sizes stay so. Most are chance, and would only make the windows larger.
    keeps_formulas: bool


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


def shrinking(sizes: Collection[int], cap: int, rule: Rule) -> Shrinking:
    """Return new sizes, of which the largest is about `cap`.

    All are raised to the same power, so a size that was far larger than another stays larger: many points in few bins
    do not become as many bins as points. A size that is near another one, or follows from others, moves with those.
    """
    new = {size: size for size in sizes if size <= _SHORTEST or size in rule.kept}
    free = sorted(set(sizes) - new.keys())
    if not free:
        return new
    exponent = math.log(cap / _SHORTEST) / math.log(free[-1] / _SHORTEST)
    least = _SHORTEST
    for size in free:
        if related := _related(size, new, rule):
            new[size] = min(size, related)
            continue
        scaled = _SHORTEST * (size / _SHORTEST) ** exponent
        rounded = min(ROUND_SIZES, key=lambda each: abs(math.log(each / scaled)))
        least = max(least, rounded)
        new[size] = min(size, least + (size - least) % rule.modulus)
        least = new[size] + 1
    return new


def rules(function: Function, sizes: Collection[int]) -> Iterator[Rule]:
    """Yield the rules to try in turn, from the one that most kernels need.

    Short axes are first left alone. If the kernel does not run with all its sizes made smaller, each in turn is kept.
    """
    required = _tested_integers(function) & set(sizes)
    short = {size for size in sizes if _SHORTEST < size <= _SHORT} - required
    long = sorted({size for size in sizes if size > _SHORT} - required)
    also_kept = [short]
    if short:
        also_kept.append(set())
    if len(long) > 1:
        also_kept += [{size} for size in long]
    for kept, modulus, keeps_formulas in itertools.product(also_kept, _MODULI, (False, True)):
        yield Rule(frozenset(required | kept), modulus, keeps_formulas)


def _tested_integers(function: Function) -> set[int]:
    """Return the integers that the kernel tests for, among which are the extents that it was specialized for."""
    tests = [instr for instr in function.instructions() if isinstance(instr, Comparison)]
    operands = [arg for test in tests if test.op in ("eq", "ne") for arg in test.args]
    return {int(arg.value) for arg in operands if isinstance(arg, Const) and not arg.type.is_float}


def _related(size: int, known: Shrinking, rule: Rule) -> int | None:
    """Return the new value of a size that follows from those already known, by the relation that fits best."""
    fitting = [
        (abs(size - old), new + size - old)
        for old, new, leeway in _relations(known, rule)
        if abs(size - old) <= leeway and new + size - old > 0
    ]
    return min(fitting, key=lambda pair: pair[0])[1] if fitting else None


def _relations(known: Shrinking, rule: Rule) -> Iterator[tuple[int, int, int]]:
    """Yield the old and the new value of each size or simple formula of sizes, and how far a size may be from it."""
    long = {old: new for old, new in known.items() if old > _SHORTEST}
    for old, new in long.items():
        yield old, new, min(_HALO, max(_OFFSET, int(_HALO_SHARE * old)))
    if not rule.keeps_formulas:
        return
    for (old, new), factor in itertools.product(long.items(), _SMALL_FACTORS):
        yield factor * old, factor * new, _OFFSET
    for (old, new), (other_old, other_new) in itertools.combinations_with_replacement(long.items(), 2):
        yield old * other_old, new * other_new, _OFFSET
        yield old + other_old, new + other_new, _OFFSET
