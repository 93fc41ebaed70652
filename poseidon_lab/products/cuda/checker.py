"""Proves that a schedule multiplies every tile in order, and overwrites nothing that is in use.

All threads take the same steps, but between two barriers any of them may be ahead of any other. The proof is
an induction over the endless loop: trips are followed until one leaves the state that it found, moved on by its
tiles. The run for a given K is the start of that one, without the loads of tiles that it never multiplies.
"""

from dataclasses import dataclass, field, replace

from poseidon_lab.errors import LabError
from poseidon_lab.products.cuda.schedule import Schedule, Step

_MAX_TRIPS = 16


class ScheduleError(LabError):
    pass


@dataclass(frozen=True)
class _Buffer:
    tile: int
    issued: frozenset[int] = frozenset()
    committed: bool = False
    visible: bool = False
    read: frozenset[int] = frozenset()
    # Whether a thread that lags may still be reading.
    busy: bool = False


@dataclass
class _State:
    buffers: dict[int, _Buffer] = field(default_factory=dict)
    # The tile and piece that each slot holds, until they are multiplied.
    slots: dict[int, tuple[int, int]] = field(default_factory=dict)
    # The buffers that each group of copies still writes, oldest first. The last group is not closed.
    copies: list[frozenset[int]] = field(default_factory=lambda: [frozenset()])
    multiplied: int = 0

    def seen_from(self, base: int) -> object:
        buffers = {index: replace(own, tile=own.tile - base) for index, own in self.buffers.items()}
        slots = {index: (tile - base, piece) for index, (tile, piece) in self.slots.items()}
        return buffers, slots, list(self.copies)


def check(schedule: Schedule) -> None:
    """Raises a `ScheduleError` that names the first step at fault."""
    if not schedule.segments or schedule.pieces < 1:
        raise ScheduleError("The schedule multiplies nothing.")
    state, length = _State(), len(schedule.segments)

    def follow(steps: tuple[Step, ...], base: int, place: str, finished: int) -> None:
        for number, step in enumerate(steps):
            if fault := _take(state, replace(step, tile=base + step.tile), schedule):
                raise ScheduleError(f"Step {number} of {place} ({step.kind}) {fault}.")
        # The loop may end after any segment.
        if state.multiplied != finished * schedule.pieces:
            raise ScheduleError(f"After {place}, exactly {finished} tiles must have been multiplied.")

    follow(schedule.prologue, 0, "the prologue", 0)
    for base in range(0, _MAX_TRIPS * length, length):
        before = state.seen_from(base)
        for index, segment in enumerate(schedule.segments):
            follow(segment, base, f"segment {index}", base + index + 1)
        if state.seen_from(base + length) == before:
            return
    raise ScheduleError(f"The loop reaches no steady state in {_MAX_TRIPS} trips.")


def _take(state: _State, step: Step, schedule: Schedule) -> str | None:
    """Changes the state, or says what is wrong with the step."""
    limits = [(step.piece, schedule.pieces), (step.buffer, schedule.buffers), (step.slot, schedule.slots)]
    if min(step.tile, step.pending) < 0 or not all(0 <= index < limit for index, limit in limits):
        return "names a tile, piece, buffer or slot that does not exist"
    if step.kind == "barrier":
        state.buffers = {
            i: replace(own, visible=own.committed, busy=False) for i, own in state.buffers.items()
        }
        return None
    if step.kind == "multiply":
        return _multiply(state, step, schedule.pieces)
    if step.kind == "load":
        return _load(state, step, schedule.pieces)
    own = state.buffers.get(step.buffer)
    if own is None or own.tile != step.tile or len(own.issued) < schedule.pieces:
        return f"needs tile {step.tile}, which has not been loaded into buffer {step.buffer}"
    if step.kind == "commit":
        del state.copies[: -1 - step.pending]
        if any(step.buffer in group for group in state.copies):
            return f"leaves copies of tile {step.tile} in flight"
        state.buffers[step.buffer] = replace(own, committed=True)
        return None
    if not own.visible:
        return f"reads tile {step.tile} before {'a barrier follows ' * own.committed}its commit"
    if step.slot in state.slots:
        return f"overwrites the fragments of tile {state.slots[step.slot][0]} before their multiply"
    state.slots[step.slot] = step.tile, step.piece
    state.buffers[step.buffer] = replace(own, read=own.read | {step.piece}, busy=True)
    return None


def _load(state: _State, step: Step, pieces: int) -> str | None:
    own = state.buffers.get(step.buffer, _Buffer(step.tile))
    if own.tile != step.tile:
        if own.busy or len(own.read) < pieces:
            return f"overwrites buffer {step.buffer} while tile {own.tile} is in use"
        own = _Buffer(step.tile)
    if step.piece in own.issued:
        return f"loads a piece of tile {step.tile} twice"
    state.buffers[step.buffer] = replace(own, issued=own.issued | {step.piece})
    state.copies[-1] |= {step.buffer}
    if step.piece == pieces - 1:
        state.copies.append(frozenset())
    return None


def _multiply(state: _State, step: Step, pieces: int) -> str | None:
    if state.slots.pop(step.slot, None) != (step.tile, step.piece):
        return f"needs fragments of tile {step.tile} that are not in slot {step.slot}"
    if (step.tile, step.piece) != divmod(state.multiplied, pieces):
        return f"takes piece {step.piece} of tile {step.tile} out of turn"
    state.multiplied += 1
    return None
