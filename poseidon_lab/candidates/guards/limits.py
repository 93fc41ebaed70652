"""Works out the ranges that a guarded choice's arguments and results must stay in.

A call that breaks a limit is computed as written, so a limit that is too tight costs time and never accuracy.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.guards import decisions, ranges
from poseidon_lab.candidates.guards.ranges import UNBOUNDED, Span
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.instructions import Cast, Load
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile, observed_range

# Data and constants show only typical sizes, so a guard admits values this many times as large.
_ROOM_TO_GROW = 2.0**4
# New data comes nearer to zero than the old far more often than it grows, so it may be this many times as small.
_ROOM_TO_SHRINK = 2.0**16
_LARGEST_INTEGER = 2**63 - 1
_EMPTY: Span = (math.inf, -math.inf)


@dataclass(frozen=True)
class CallLimits:
    """The limits for a whole call of the kernel. What is not listed is not tested."""

    # The arguments are listed by name. For an array, each element that is read is tested.
    arguments: Mapping[str, Span]
    # This has the most that an integer argument, or an array's extent, may be.
    counts: Mapping[Value, int]
    # The return values are listed by position.
    returned: Mapping[int, Span]
    # The range for the elements that are stored into an array is listed by the array's name.
    stored: Mapping[str, Span]


class Limits:
    """Gives the limits for any edits of one kernel. What they all share is worked out once, on demand."""

    def __init__(self, domain: Domain, profile: Profile) -> None:
        self.domain = domain
        self.profile = profile
        self.function = domain.kernel.canonical

    def allowed_range(self, value: Value, edits: Iterable[Edit]) -> Span:
        """Return the range that a value of the kernel must stay in once the edits are made.

        It is the range that interval arithmetic gives the value for any arguments. If an edit holds only within the
        inputs' ranges, the value must also keep the sign that it has within those ranges.
        """
        span = self._ranges_for_any_arguments[value]
        if any(map(_is_tied_to_inputs, edits)):
            return ranges.intersection(span, ranges.sign_of(self._ranges_on_inputs[value]))
        return span

    def input_range(self, value: Value) -> Span | None:
        """Return the range that an argument must stay in when formats are narrowed.

        `value` may be the argument, an element loaded from it, or a cast of either. For any other value, and for an
        argument without a known range, the result is None.
        """
        source = self.function.definition.get(value)
        while isinstance(source, Load | Cast) and isinstance(source.args[0], Value):
            value = source.args[0]
            source = self.function.definition.get(value)
        for param, span in self._argument_ranges.items():
            if param.value == value:
                return span
        return None

    def for_call(self, edits: Sequence[Edit]) -> CallLimits:
        """Return the limits for a whole call.

        Floating-point arguments are limited only if an edit narrows a format. Integer arguments and extents are
        limited only if a loop carries a narrowed value.
        """
        arguments = {}
        if any(edit.narrows for edit in edits):
            arguments = {param.name: span for param, span in self._argument_ranges.items()}
        return CallLimits(
            arguments=arguments,
            counts=self._count_limits() if self._loop_carries_a_narrow_value(edits) else {},
            returned=self._returned_ranges(edits),
            stored=self._stored_ranges(edits),
        )

    def _returned_ranges(self, edits: Sequence[Edit]) -> dict[int, Span]:
        """Return the allowed range of each floating-point return value, by its position."""
        spans = {}
        for position, result in enumerate(self.function.returned):
            if result.type.is_float:
                spans[position] = (
                    self.allowed_range(result, edits) if isinstance(result, Value) else UNBOUNDED
                )
        return spans

    def _stored_ranges(self, edits: Sequence[Edit]) -> dict[str, Span]:
        """Return, by name, the allowed range of the values computed for each array of floats that the kernel writes."""
        spans = {}
        for buffer in self.function.buffers:
            stores = decisions.stores_into(buffer.value, self.function)
            computed = [store.stored for store in stores if isinstance(store.stored, Value)]
            if buffer.type.is_float and computed:
                spans[buffer.name] = ranges.hull(self.allowed_range(value, edits) for value in computed)
        return spans

    def _loop_carries_a_narrow_value(self, edits: Sequence[Edit]) -> bool:
        """Whether a narrowed value reaches a loop's next iteration, so that a longer loop loses more digits."""
        narrowed = [value for edit in edits if edit.narrows for value in edit.changed_values]
        headers = [self.function.block[label] for label in cfg.loops(self.function)]
        carried = [phi.value for header in headers for phi in header.phis]
        return not decisions.affected(self.function, narrowed).isdisjoint(carried)

    def _count_limits(self) -> dict[Value, int]:
        """Return the greatest allowed value of each integer argument and array extent.

        Any of them may set a loop's length, so each may be only `_ROOM_TO_GROW` times as large as in the study's
        inputs.
        """
        limits: dict[Value, int] = {}
        for param in self.function.params:
            source = self.domain.sources.get(param.name)
            if source is None:
                continue
            if param.rank:
                for extent, explored in zip(param.shape, self.domain.real_shape(param.name)):
                    limits[extent] = int(_ROOM_TO_GROW * explored)
            elif not param.type.is_float:
                largest = max(map(abs, self.domain.range_of(param)))
                limits[param.value] = int(min(_ROOM_TO_GROW * max(largest, 1), _LARGEST_INTEGER))
        return limits

    @cached_property
    def _argument_ranges(self) -> dict[Param, Span]:
        """The range of each floating-point argument outside which a choice with narrow formats runs as written.

        A range that the user declared is kept as it is. One that was only observed is widened.
        """
        spans = {}
        for param in self.function.params:
            # An array that the kernel makes itself holds no input.
            if not param.type.is_float or param.made:
                continue
            source = self.domain.sources.get(param.name)
            # An array that the kernel writes comes to hold other values than those that were given.
            is_given = source is not None and not param.written
            lo, hi = self.domain.range_of(param) if is_given else self._profiled_range(param)
            # The range is empty if the profile never saw a value.
            if lo <= hi:
                is_declared = is_given and isinstance(source, Distribution)
                spans[param] = (lo, hi) if is_declared else _widened(lo, hi)
        return spans

    def _profiled_range(self, param: Param) -> Span:
        """Return the range that the profile saw of a scalar argument, or of the elements loaded from an array."""
        if not param.rank:
            return observed_range(self.profile, param.value)
        loads = [user for user in self.function.users[param.value] if isinstance(user, Load)]
        if not loads:
            return _EMPTY
        return ranges.hull(observed_range(self.profile, load.value) for load in loads)

    @cached_property
    def _ranges_for_any_arguments(self) -> dict[Value, Span]:
        return ranges.evident_ranges(self.function, {})

    @cached_property
    def _ranges_on_inputs(self) -> dict[Value, Span]:
        given = {param.value: span for param, span in self._argument_ranges.items() if not param.written}
        return ranges.evident_ranges(self.function, given)


def _is_tied_to_inputs(edit: Edit) -> bool:
    """Whether the edit applies only within the inputs' ranges, as a narrow format and a fitted replacement do."""
    replacement = edit.replacement
    if replacement is None:
        return edit.narrows
    return replacement.guard is not None and not replacement.beyond_inputs


def _widened(lo: float, hi: float) -> Span:
    """Return an observed range widened to leave room for new data. Neither end crosses 0."""
    lowest = lo / _ROOM_TO_SHRINK if lo > 0 else lo * _ROOM_TO_GROW
    highest = hi / _ROOM_TO_SHRINK if hi < 0 else hi * _ROOM_TO_GROW
    return lowest, highest
