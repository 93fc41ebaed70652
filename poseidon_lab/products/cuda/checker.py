"""Proves that a schedule multiplies every tile in order, and overwrites nothing that is in use.

All threads take the same steps, but between two barriers any of them may be ahead of any other. The proof is
an induction over the loop, taken as endless: its trips are simulated until one ends in the state that it began in,
apart from the tiles' numbers. The run for a given K is a prefix of the endless run, without the loads of tiles that
are never multiplied. `schedule` defines tiles, pieces, slots and the kinds of step.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, assert_never

from poseidon_lab.errors import LabError
from poseidon_lab.products.cuda.schedule import Schedule, Step

# A planned schedule repeats itself within its first trips. The limit only ends the check of one that never does.
_MAX_TRIPS = 16


class ScheduleError(LabError):
    """A schedule would compute a wrong product."""


class _Fault(Exception):
    """A step must not be taken in the present state. The message continues a sentence that names the step."""


class _Piece(NamedTuple):
    tile: int
    piece: int


@dataclass(frozen=True)
class _Buffer:
    """What is known of one buffer in shared memory, and of the tile that it holds."""

    tile: int
    # The pieces whose copies have been started, and those that have been read into registers.
    issued: frozenset[int] = frozenset()
    read: frozenset[int] = frozenset()
    # Whether this thread's copies have arrived, and whether a barrier has since shown that everyone's have.
    committed: bool = False
    visible: bool = False
    # Whether a thread that lags may still be reading.
    busy: bool = False


@dataclass(frozen=True)
class _Snapshot:
    """A state with its tiles counted from the first of a trip, so that two trips can be compared."""

    buffers: dict[int, _Buffer]
    slots: dict[int, _Piece]
    copy_groups: list[frozenset[int]]


@dataclass
class _Machine:
    """An abstract block of threads, which takes a schedule's steps and raises a `_Fault` at an unsafe one."""

    schedule: Schedule
    buffers: dict[int, _Buffer] = field(default_factory=dict)
    # The piece that each slot holds, until it is multiplied.
    slots: dict[int, _Piece] = field(default_factory=dict)
    # The buffers that each group of copies still writes, oldest first. The last group is not closed.
    copy_groups: list[frozenset[int]] = field(default_factory=lambda: [frozenset()])
    pieces_multiplied: int = 0

    def snapshot(self, first_tile: int) -> _Snapshot:
        """Return a copy of the state, with the tiles numbered from `first_tile`."""
        buffers = {index: replace(held, tile=held.tile - first_tile) for index, held in self.buffers.items()}
        slots = {index: _Piece(held.tile - first_tile, held.piece) for index, held in self.slots.items()}
        return _Snapshot(buffers, slots, list(self.copy_groups))

    def take(self, step: Step) -> None:
        """Apply one step to the state, or raise a `_Fault` if the step is unsafe."""
        if not self._is_in_range(step):
            raise _Fault("names a tile, piece, buffer or slot that does not exist")
        match step.kind:
            case "load":
                self._load(step)
            case "commit":
                self._commit(step)
            case "barrier":
                self._barrier()
            case "fragments":
                self._read_fragments(step)
            case "multiply":
                self._multiply(step)
            case _:
                assert_never(step.kind)

    def _is_in_range(self, step: Step) -> bool:
        return (
            step.tile >= 0
            and step.pending >= 0
            and 0 <= step.piece < self.schedule.pieces
            and 0 <= step.buffer < self.schedule.buffers
            and 0 <= step.slot < self.schedule.slots
        )

    def _load(self, step: Step) -> None:
        """Start a piece's copy, into a buffer whose previous tile every thread has finished reading."""
        buffer = self.buffers.get(step.buffer, _Buffer(step.tile))
        if buffer.tile != step.tile:
            if buffer.busy or len(buffer.read) < self.schedule.pieces:
                raise _Fault(f"overwrites buffer {step.buffer} while tile {buffer.tile} is in use")
            buffer = _Buffer(step.tile)
        if step.piece in buffer.issued:
            raise _Fault(f"loads a piece of tile {step.tile} twice")
        self.buffers[step.buffer] = replace(buffer, issued=buffer.issued | {step.piece})
        self.copy_groups[-1] |= {step.buffer}
        if step.piece == self.schedule.pieces - 1:
            self.copy_groups.append(frozenset())

    def _commit(self, step: Step) -> None:
        """Wait for all but the newest groups of copies, none of which may still write the step's buffer."""
        buffer = self._loaded_buffer(step)
        # What remains is the open group, and the `pending` newest of the closed ones.
        del self.copy_groups[: -1 - step.pending]
        if any(step.buffer in group for group in self.copy_groups):
            raise _Fault(f"leaves copies of tile {step.tile} in flight")
        self.buffers[step.buffer] = replace(buffer, committed=True)

    def _barrier(self) -> None:
        """Wait for all threads. Every committed buffer then becomes visible, and no buffer is still being read."""
        for index, buffer in self.buffers.items():
            self.buffers[index] = replace(buffer, visible=buffer.committed, busy=False)

    def _read_fragments(self, step: Step) -> None:
        """Read a piece into a slot. All threads must have finished copying the piece, and the slot must be free."""
        buffer = self._loaded_buffer(step)
        if not buffer.committed:
            raise _Fault(f"reads tile {step.tile} before its commit")
        if not buffer.visible:
            raise _Fault(f"reads tile {step.tile} before a barrier follows its commit")
        if step.slot in self.slots:
            raise _Fault(
                f"overwrites the fragments of tile {self.slots[step.slot].tile} before their multiply"
            )
        self.slots[step.slot] = _Piece(step.tile, step.piece)
        self.buffers[step.buffer] = replace(buffer, read=buffer.read | {step.piece}, busy=True)

    def _multiply(self, step: Step) -> None:
        """Multiply the piece in a slot, which must be the next one along K, and free the slot."""
        piece = _Piece(step.tile, step.piece)
        if self.slots.pop(step.slot, None) != piece:
            raise _Fault(f"needs fragments of tile {step.tile} that are not in slot {step.slot}")
        if piece != _Piece(*divmod(self.pieces_multiplied, self.schedule.pieces)):
            raise _Fault(f"takes piece {step.piece} of tile {step.tile} out of turn")
        self.pieces_multiplied += 1

    def _loaded_buffer(self, step: Step) -> _Buffer:
        """Return the step's buffer. Raise a `_Fault` unless every piece of the step's tile has been sent to it."""
        buffer = self.buffers.get(step.buffer)
        if buffer is None or buffer.tile != step.tile or len(buffer.issued) < self.schedule.pieces:
            raise _Fault(f"needs tile {step.tile}, which has not been loaded into buffer {step.buffer}")
        return buffer


def check(schedule: Schedule) -> None:
    """Raise a `ScheduleError` that names the first step at fault, unless the schedule is right for every K."""
    if not schedule.segments or schedule.pieces < 1:
        raise ScheduleError("The schedule multiplies nothing.")
    machine = _Machine(schedule)
    _follow(machine, schedule.prologue, "the prologue", first_tile=0, tiles_due=0)
    tiles_per_trip = len(schedule.segments)
    for trip in range(_MAX_TRIPS):
        first_tile = trip * tiles_per_trip
        before = machine.snapshot(first_tile)
        for index, segment in enumerate(schedule.segments):
            _follow(
                machine, segment, f"segment {index}", first_tile=first_tile, tiles_due=first_tile + index + 1
            )
        if machine.snapshot(first_tile + tiles_per_trip) == before:
            return
    raise ScheduleError(f"The loop reaches no steady state in {_MAX_TRIPS} trips.")


def _follow(
    machine: _Machine, steps: tuple[Step, ...], place: str, *, first_tile: int, tiles_due: int
) -> None:
    """Let the machine take the steps, whose tiles count from `first_tile`. Raise a `ScheduleError` at a fault.

    The loop may end after any segment, so exactly `tiles_due` tiles must have been multiplied by then. `place`
    names the steps in a message.
    """
    for number, step in enumerate(steps):
        try:
            machine.take(replace(step, tile=first_tile + step.tile))
        except _Fault as fault:
            raise ScheduleError(f"Step {number} of {place} ({step.kind}) {fault}.") from None
    if machine.pieces_multiplied != tiles_due * machine.schedule.pieces:
        raise ScheduleError(f"After {place}, exactly {tiles_due} tiles must have been multiplied.")
