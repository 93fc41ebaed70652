"""What a domain keeps of its real calls as plain data, and back."""

from collections.abc import Mapping
from typing import Any

from poseidon_lab.inputs.stand_in import Kind, StandIn
from poseidon_lab.targets.points import Points


def write_stand_in(stand_in: StandIn) -> dict[str, Any]:
    stored = stand_in.for_storage()
    calls = stored.calls
    return {
        "kind": stored.kind,
        "shapes": list(stored.shapes.items()),
        "ranges": list(stored.ranges.items()),
        "calls": [calls.count, list(calls.arrays.items())] if calls else None,
        "has_every_call": stored.has_every_call,
        "reduced_to": stored.reduced_to,
    }


def read_stand_in(data: Mapping[str, Any]) -> StandIn:
    calls = None
    if data["calls"]:
        count, arrays = data["calls"]
        calls = Points(int(count), dict(arrays))
    stand_in = StandIn(
        Kind(data["kind"]),
        shapes={name: tuple(map(int, shape)) for name, shape in data["shapes"]},
        ranges={name: (float(lo), float(hi)) for name, (lo, hi) in data["ranges"]},
        calls=calls,
        has_every_call=bool(data["has_every_call"]),
        reduced_to=str(data["reduced_to"]),
    )
    return stand_in.for_storage()
