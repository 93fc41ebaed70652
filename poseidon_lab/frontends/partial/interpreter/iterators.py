"""Guards for the objects whose state the heap does not follow: generators, iterators, deques and random generators.

A generator is run to its end where it is made, and not item by item. That is the same only if nothing that it reads
changes before its last item is taken. And the state of an iterator is not kept apart for each path, so all the paths
that know the iterator must advance it alike.
"""

import collections
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import fixed_arrays, integers
from poseidon_lab.frontends.partial.heap import Scope, contents_of
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.values import Array, IndexedSequence, ItemIterator

RANDOM_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)
_OTHER_STATEFUL = (collections.deque, bytearray, *RANDOM_GENERATORS)


class Reads:
    """What a generator can read, as it is at one time: the values that it starts from, and some variables."""

    def __init__(
        self, context: Interpreter, values: Iterable[Any], variables: Sequence[tuple[Scope, str]] = ()
    ) -> None:
        self._time = context.clock()
        self._variables = [(scope, name, scope.get(name)) for scope, name in variables]
        reached = list(context.heap.reachable(values))
        self._buffers = [each.buffer for each in reached if isinstance(each, Array)]
        self._arrays = [(each, each.tobytes()) for each in reached if _may_be_written(context, each)]
        self._containers = [(each, contents_of(each)) for each in reached if id(each) in context.heap.labels]

    def has_changed(self) -> bool:
        return (
            any(buffer.written_at > self._time for buffer in self._buffers)
            or any(scope.get(name) is not value for scope, name, value in self._variables)
            or any(array.tobytes() != earlier for array, earlier in self._arrays)
            or any(_differ(contents_of(container), earlier) for container, earlier in self._containers)
        )


def _may_be_written(context: Interpreter, value: Any) -> bool:
    return isinstance(value, np.ndarray) and fixed_arrays.can_write_now(context, value)


def _differ(present: dict[Any, Any], earlier: dict[Any, Any]) -> bool:
    return present.keys() != earlier.keys() or any(present[key] is not earlier[key] for key in present)


@dataclass
class _State:
    """What is known of one such object. It holds the object, so that no other takes its id."""

    value: Any
    made_at: int
    # This is `PassContext.forks` when it was last used, or None for an iterator that has not been.
    forks: int | None
    # These are of the generators that it takes its items from.
    reads: Sequence[Reads] = ()
    has_effects: bool = False


def _is_iterator(value: Any) -> bool:
    if isinstance(value, IndexedSequence):
        return value.type is not range and issubclass(value.type, Iterator)
    return isinstance(value, ItemIterator | Iterator)


def note_generator(context: Interpreter, value: Any, reads: Reads, *, has_effects: bool) -> Any:
    """Note that the value has the items of a generator which has just been run, and return it."""
    context.stateful[id(value)] = _State(value, context.clock(), None, [reads], has_effects)
    return value


def note_result(context: Interpreter, result: Any, args: Sequence[Any]) -> None:
    """Note the result of a call if it is a new object with such a state. It may take its items from the arguments."""
    if id(result) in context.stateful or result in context.outside:
        return
    if isinstance(result, _OTHER_STATEFUL):
        context.stateful[id(result)] = _State(result, context.clock(), context.forks)
    elif _is_iterator(result):
        sources = [context.stateful[id(each)] for each in args if id(each) in context.stateful]
        reads = [each for source in sources for each in source.reads]
        has_effects = any(source.has_effects for source in sources)
        context.stateful[id(result)] = _State(result, context.clock(), None, reads, has_effects)


def use(context: Interpreter, value: Any) -> None:
    """Prepare for an operation that may change the value's state, and fail if the kernel could not follow that."""
    state = context.stateful.get(id(value))
    if state is None:
        if _is_iterator(value) and value in context.outside:
            context.fail("this advances an iterator from outside the function, which a kernel cannot do")
        return
    subject = "an iterator" if state.reads or _is_iterator(value) else f"a {type(value).__name__}"
    if any(loop.site is not None and loop.opened_at > state.made_at for loop in context.loops):
        integers.needs_fixed_values(context, f"{subject} is used in a run-time loop that it was made before")
    if state.forks is not None and not isinstance(value, (ItemIterator, Iterator, *_OTHER_STATEFUL)):
        context.fail("an iterator of run-time length is used twice; make a list of it")
    if state.forks not in (None, context.forks):
        context.fail(f"the state of {subject} may depend on a run-time condition")
    state.forks = context.forks
    require_unchanged(context, value)


def require_unchanged(context: Interpreter, value: Any) -> None:
    state = context.stateful.get(id(value))
    if state and any(each.has_changed() for each in state.reads):
        context.fail("something that a generator reads is changed before its end; make a list of it first")


def require_no_effects(context: Interpreter, value: Any) -> None:
    """Fail if the user's code, which runs between the items of a generator, could see that it has run ahead."""
    state = context.stateful.get(id(value))
    if state and state.has_effects and not context.frame.source.is_library:
        context.fail("a generator that changes an array or an object cannot be followed item by item")
