"""Passes that remove the conversions that a change of format leaves behind.

An edit gives operations a new format, and converts each result straight back. The phis, selects, comparisons and
local arrays between those operations are still in the old format, so a value would be converted on its way into
each and again on its way out. `keep_formats` moves them into the new format too. `stored_in` changes the format of
a function's arguments and results.

A "merge" is a phi or a select, and its "arms" are the operands that it chooses among. Its "twin" is a second merge
that chooses among the same values in the new format.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import (
    Alloca,
    Call,
    Cast,
    Comparison,
    Instr,
    Load,
    Phi,
    Return,
    Select,
    Store,
    Terminator,
)
from poseidon_lab.ir.rewriting import Rewriter
from poseidon_lab.ir.types import DOUBLE_DOUBLE, EMULATED, F32, F64, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value


def keep_formats(function: Function) -> Function:
    """Keep each value in the format that it was computed in, through phis, selects, comparisons and local arrays."""
    originals = (_before_conversion(function, value) for value in function.definition)
    formats = {original.type for original in originals if original}
    if not formats:
        return function
    for type_ in sorted(formats):
        function = _narrow_local_arrays(function, type_)
        function = _narrow_merges(function, type_)
        function = _skip_round_trips(function)
    return passes.simplify(passes.tidy(function))


def _before_conversion(function: Function, operand: Operand) -> Operand | None:
    """If the operand is a mere conversion of a float, return that float. Otherwise return None.

    A mere conversion is a cast that is not meant to round: one to a format at least as precise, or one that only
    brings the result of an emulated format back to the kernel's format.
    """
    cast = function.definition_of(operand)
    if not isinstance(cast, Cast):
        return None
    source = cast.operand.type
    target = operand.type
    if not (source.is_float and target.is_float):
        return None
    widens = source.format.precision <= target.format.precision
    leaves_emulation = source is DOUBLE_DOUBLE or (source in EMULATED and target is F64)
    return cast.operand if widens or leaves_emulation else None


def _narrow_local_arrays(function: Function, type_: Type) -> Function:
    """Keep in `type_` each local binary64 array of which every load is converted to `type_` at once."""
    arrays: set[Operand] = {
        instr.value
        for instr in function.instructions()
        if isinstance(instr, Alloca)
        and instr.element_type is F64
        and _is_only_read_as(function, instr, type_)
    }
    if not arrays:
        return function
    return _ArrayNarrowing(function, arrays, type_).run()


def _is_only_read_as(function: Function, array: Alloca, type_: Type) -> bool:
    """Whether the array is loaded from, each loaded element is only cast to `type_`, and no routine gets the array."""
    users = function.users[array.value]
    if any(isinstance(user, Call) for user in users):
        return False
    loads = (user for user in users if isinstance(user, Load))
    readers = [reader for load in loads for reader in function.users[load.value]]
    return bool(readers) and all(
        isinstance(reader, Cast) and reader.value.type is type_ for reader in readers
    )


class _ArrayNarrowing(Rewriter):
    """Keeps some local arrays in `type_`, so that an element is converted when stored and not when loaded."""

    def __init__(self, function: Function, arrays: set[Operand], type_: Type) -> None:
        super().__init__(function)
        self._arrays = arrays
        self._type = type_

    def visit(self, instr: Instr) -> None:
        match instr:
            case Alloca() if instr.value in self._arrays:
                self.builder.append(replace(instr, element_type=self._type))
            case Store() if instr.pointer in self._arrays:
                self.builder.store(instr.pointer, instr.index, self.builder.cast(instr.stored, self._type))
            case Load() if instr.pointer in self._arrays:
                element = self.builder.load(self._type, instr.pointer, instr.index)
                for cast in self.function.users[instr.value]:
                    self.replacements[cast.value] = element
            case _:
                self.builder.append(instr)


def _narrow_merges(function: Function, type_: Type) -> Function:
    """Give a twin in `type_` to each merge that a value of that format reaches."""
    merges = _merges_reached_by(function, type_)
    if not merges:
        return function
    return _MergeNarrowing(function, merges, type_).run()


def _arms(merge: Phi | Select) -> Sequence[Operand]:
    """The operands that the merge chooses among."""
    return merge.args if isinstance(merge, Phi) else (merge.if_true, merge.if_false)


def _original_in(function: Function, operand: Operand, type_: Type) -> Operand | None:
    """The value of `type_` that the operand is a mere conversion of, if there is one."""
    original = _before_conversion(function, operand)
    return original if original and original.type is type_ else None


def _merges_reached_by(function: Function, type_: Type) -> dict[Operand, Phi | Select]:
    """Find the merges that have a conversion from `type_` as an arm, directly or through other merges.

    The keys are the merges' results.
    """
    merges = [
        instr
        for instr in function.instructions()
        if isinstance(instr, Phi | Select) and instr.value.type in (F32, F64)
    ]
    reached: dict[Operand, Phi | Select] = {}

    def is_newly_reached(merge: Phi | Select) -> bool:
        if merge.value in reached:
            return False
        return any(arm in reached or _original_in(function, arm, type_) for arm in _arms(merge))

    while newly_reached := list(filter(is_newly_reached, merges)):
        for merge in newly_reached:
            reached[merge.value] = merge
    return reached


def _lossless_merges(function: Function, merges: dict[Operand, Phi | Select], type_: Type) -> set[Operand]:
    """The results of the merges whose every arm can be held in `type_` without rounding.

    All merges start as lossless, and those with an arm that does not fit are dropped until none is left to drop.
    """
    lossless = set(merges)

    def fits(arm: Operand) -> bool:
        holds_every_float = type_ is DOUBLE_DOUBLE
        if holds_every_float or arm in lossless or _original_in(function, arm, type_):
            return True
        return isinstance(arm, Const) and round_to(arm.value, type_) == arm.value

    while lossy := {value for value in lossless if not all(map(fits, _arms(merges[value])))}:
        lossless -= lossy
    return lossless


class _MergeNarrowing(Rewriter):
    """Emits beside each of the merges a twin that merges the same values in `type_`.

    A twin that loses nothing replaces its merge. A lossy twin serves only the users that would convert the merge's
    result to `type_` anyway.
    """

    def __init__(self, function: Function, merges: dict[Operand, Phi | Select], type_: Type) -> None:
        super().__init__(function)
        self._type = type_
        self._lossless = _lossless_merges(function, merges, type_)
        self._twins = {value: self.builder.value(type_) for value in merges}
        # Nothing can stand in front of a phi, so an arm that is not at hand in `type_` is converted at the end
        # of the block that it comes from. These are the results of those conversions, by block and by arm.
        self._edge_conversions: dict[int, dict[Operand, Value]] = defaultdict(dict)
        for merge in merges.values():
            if isinstance(merge, Phi):
                self._reserve_edge_conversions(merge)
        self._not_yet_replaced: list[Value] = []

    def _reserve_edge_conversions(self, phi: Phi) -> None:
        """Reserve a value for each arm of the phi that has to be converted at the end of its source block."""
        for source, arm in zip(phi.sources, phi.args):
            if isinstance(arm, Value) and not self._at_hand(arm):
                self._edge_conversions[source][arm] = self.builder.value(self._type)

    def _at_hand(self, arm: Operand) -> Operand | None:
        """The arm in the twins' format, if that takes no new conversion."""
        return self._twins.get(arm) or _original_in(self.function, arm, self._type)

    def _in_format(self, arm: Operand) -> Operand:
        """Return the arm in the twins' format, emitting a cast if it is not at hand."""
        return self._at_hand(arm) or self.builder.cast(arm, self._type)

    def visit(self, instr: Instr) -> None:
        """Keep the instruction, and emit in front of it what the twins need.

        A terminator gets its block's edge conversions, and a merge its twin. A cast of a merge to the twins' format
        is marked to be replaced by the twin.
        """
        if not isinstance(instr, Phi):
            self._replace_lossless_merges()
        if isinstance(instr, Terminator):
            for arm, result in self._edge_conversions[self.builder.current].items():
                self.builder.append(Cast((arm,), result, location=instr.location))
        elif isinstance(instr, Phi | Select) and instr.value in self._twins:
            self._emit_twin(instr)
        elif isinstance(instr, Cast) and instr.operand in self._twins and instr.value.type is self._type:
            self.replacements[instr.value] = self._twins[instr.operand]
        self.builder.append(instr)

    def _emit_twin(self, merge: Phi | Select) -> None:
        """Emit the merge's twin under the merge's name, and queue a lossless merge to be replaced."""
        if isinstance(merge, Phi):
            incoming = zip(merge.sources, merge.args)
            args = [
                self._edge_conversions[source].get(arm) or self._in_format(arm) for source, arm in incoming
            ]
        else:
            args = [merge.condition, self._in_format(merge.if_true), self._in_format(merge.if_false)]
        twin = self._twins[merge.value]
        self.builder.append(replace(merge, args=tuple(args), result=twin))
        if merge.value.id in self.function.names:
            self.builder.names[twin.id] = self.function.names[merge.value.id]
        if merge.value in self._lossless:
            self._not_yet_replaced.append(merge.value)

    def _replace_lossless_merges(self) -> None:
        """Replace each queued merge by a cast of its twin. The queue exists since no cast may precede a phi."""
        while self._not_yet_replaced:
            value = self._not_yet_replaced.pop()
            self.replacements[value] = self.builder.cast(self._twins[value], value.type)


def _skip_round_trips(function: Function) -> Function:
    """Replace each conversion from a format and back by the original, and compare binary32 values unconverted."""
    originals: dict[Value, Operand] = {}

    def change(instr: Instr) -> list[Instr]:
        match instr:
            case Cast():
                if original := _original_in(function, instr.operand, instr.value.type):
                    originals[instr.value] = original
            case Comparison(op="lt" | "le" | "gt" | "ge"):
                return [_compared_in_binary32(function, instr)]
        return [instr]

    return passes.replace_values(function.map_instructions(change), originals)


def _compared_in_binary32(function: Function, comparison: Comparison) -> Comparison:
    """Return an equivalent comparison in binary32 if there is one, and else the comparison as it is.

    There is one if each operand is a widened binary32 value, or one is and the other is a constant.
    """
    left = _original_in(function, comparison.left, F32)
    right = _original_in(function, comparison.right, F32)
    # x < c and x >= c hold for the same binary32 numbers x once c is rounded up, and so do c > x and c <= x.
    if left and isinstance(comparison.right, Const):
        right = _directed_rounding(comparison.right, upwards=comparison.op in ("lt", "ge"))
    elif right and isinstance(comparison.left, Const):
        left = _directed_rounding(comparison.left, upwards=comparison.op in ("gt", "le"))
    return comparison.with_args([left, right]) if left and right else comparison


def _directed_rounding(constant: Const, *, upwards: bool) -> Const:
    """The constant rounded up or down to binary32."""
    nearest = round_to(constant.value, F32)
    is_on_wrong_side = nearest < constant.value if upwards else nearest > constant.value
    if not is_on_wrong_side:
        return Const(nearest, F32)
    direction = math.inf if upwards else -math.inf
    with np.errstate(over="ignore"):
        return Const(float(np.nextafter(np.float32(nearest), np.float32(direction))), F32)


def stored_in(function: Function, type_: Type) -> Function:
    """Return the function with its binary64 arguments, array arguments and results stored in `type_`.

    It still computes in binary64.
    """
    return _StorageNarrowing(function, type_).run()


class _StorageNarrowing(Rewriter):
    """Converts arguments and loaded elements to binary64, and results and stored elements back to `type_`."""

    def __init__(self, function: Function, type_: Type) -> None:
        super().__init__(function)
        self._type = type_
        self._arrays = {param.value for param in function.params if param.rank and param.type is F64}
        # These define the old scalar arguments from the new ones, at the top of the function.
        self._argument_casts: list[Cast] = []
        self.builder.params = [self._narrowed_param(param) for param in function.params]
        self.result_types = tuple(type_ if result is F64 else result for result in function.results)

    def _narrowed_param(self, param: Param) -> Param:
        """Return a binary64 parameter in the new format, and any other parameter as it is.

        A scalar gets a new value, and a cast from the new value to the old one is queued.
        """
        if param.type is not F64:
            return param
        if param.rank:
            return replace(param, type=self._type)
        value = self.builder.value(self._type)
        self.builder.names[value.id] = self.function.names[param.value.id]
        self._argument_casts.append(Cast((value,), param.value))
        return replace(param, type=self._type, value=value)

    def visit(self, instr: Instr) -> None:
        # The queue is emptied in front of the function's first instruction.
        while self._argument_casts:
            self.builder.append(self._argument_casts.pop())
        match instr:
            case Load() if instr.pointer in self._arrays:
                element = self.builder.load(self._type, instr.pointer, instr.index)
                self.replacements[instr.value] = self.builder.cast(element, F64)
            case Store() if instr.pointer in self._arrays:
                self.builder.store(instr.pointer, instr.index, self._narrowed(instr.stored))
            case Return():
                self.builder.append(instr.with_args(map(self._narrowed, instr.args)))
            case _:
                self.builder.append(instr)

    def _narrowed(self, operand: Operand) -> Operand:
        return self.builder.cast(operand, self._type) if operand.type is F64 else operand
