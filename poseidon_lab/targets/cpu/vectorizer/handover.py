"""Hands the points that miss a guard from speculative SIMD code to guarded SIMD code.

Speculative code only tests its guards, and has the scalar code run a few failed lanes again. Where many lanes of a
vector fail, it leaves instead. The function here then gives the next stretch of points to the SIMD code of the whole
function, which has both arms of each guard and so the same bits, and afterwards tries the speculative code again.
"""

import enum
from collections.abc import Sequence

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.targets.cpu.vectorizer.writer import VectorWriter

SPECULATIVE_RUN = "speculative.run"
# These globals hold the address of the guarded code, and a flag that is set once nobody waits for `MOSTLY_MISSED`.
GUARDED_RUN = "guarded.run"
IS_QUIET = "is.quiet"
# A negative status is the complement of a word that has the point at which to resume in this many low bits.
_POINT_BITS = 48
# A point costs scalar code about this many times what it costs SIMD code, so a larger share is not run lane by lane.
_SCALAR_SLOWDOWN = 8
# The guarded code takes this many vectors at a time, so the speculative vector that was in vain hardly counts.
_STRETCH_VECTORS = 32
# The time of a call with fewer points than this is not worth a warning.
_FEWEST_POINTS_TO_REPORT = 64


class Pause(enum.IntEnum):
    """Why SIMD code has returned before its last point."""

    NEEDS_SCALAR_CODE = 0
    NEEDS_GUARDED_CODE = 1
    MOSTLY_MISSED = 2


# The speculative code's status has the number of failed lanes in the place of a `Pause`, or 0 for the scalar code.
# %missed estimates the number of points that have missed, times the number of lanes.
_RUN = """
@{guarded} = global ptr null
@{quiet} = global ptr null

define i64 @run({parameters}, ptr %scalar.run) nounwind {{
entry:
  %count = sub i64 %point.stop, %point.start
  br label %speculate
speculate:
  %from = phi i64 [ %point.start, %entry ], [ %until, %go.on ]
  %missed = phi i64 [ 0, %entry ], [ %missed.now, %go.on ]
  %status = call i64 @{speculative}(i64 %from, i64 %point.stop, {arguments}, ptr %scalar.run) noinline
  %word = xor i64 %status, -1
  %failed = ashr i64 %word, {point_bits}
  %has.left = icmp sgt i64 %failed, 0
  br i1 %has.left, label %hand.over, label %as.it.is
as.it.is:
  ret i64 %status
hand.over:
  %at = and i64 %word, {point_mask}
  %code = load ptr, ptr @{guarded}
  %is.missing = icmp eq ptr %code, null
  br i1 %is.missing, label %ask, label %stretch
ask:
  %asking = xor i64 %at, {needs_guarded_code}
  ret i64 %asking
stretch:
  %far = add i64 %at, {stretch}
  %is.short = icmp ult i64 %point.stop, %far
  %until = select i1 %is.short, i64 %point.stop, i64 %far
  %guarded.status = call i64 %code(i64 %at, i64 %until, {arguments}, ptr %scalar.run)
  %is.fine = icmp eq i64 %guarded.status, 0
  br i1 %is.fine, label %tally, label %stopped
stopped:
  ret i64 %guarded.status
tally:
  %length = sub i64 %until, %at
  %missed.here = mul i64 %length, %failed
  %missed.now = add i64 %missed, %missed.here
  %half = mul i64 %count, {half_width}
  %is.most = icmp ugt i64 %missed.now, %half
  %is.long = icmp uge i64 %count, {fewest}
  %quiet = load ptr, ptr @{quiet}
  %is.awaited = icmp eq ptr %quiet, null
  %is.news = and i1 %is.most, %is.long
  %must.tell = and i1 %is.news, %is.awaited
  br i1 %must.tell, label %tell, label %go.on
tell:
  %telling = xor i64 %until, {mostly_missed}
  ret i64 %telling
go.on:
  %is.more = icmp ult i64 %until, %point.stop
  br i1 %is.more, label %speculate, label %done
done:
  ret i64 0
}}
"""


def handover_function(parameters: Sequence[str], width: int) -> str:
    """Print the function `run`, which takes the parameters of the speculative code and calls it."""
    _start, _stop, *others = parameters
    # The parameters get new names, which cannot be those of this function's own values.
    arguments = [f"{other.split()[0]} %given.{position}" for position, other in enumerate(others)]
    return _RUN.format(
        parameters=", ".join(["i64 %point.start", "i64 %point.stop", *arguments]),
        arguments=", ".join(arguments),
        speculative=SPECULATIVE_RUN,
        guarded=GUARDED_RUN,
        quiet=IS_QUIET,
        point_bits=_POINT_BITS,
        point_mask=2**_POINT_BITS - 1,
        needs_guarded_code=~(Pause.NEEDS_GUARDED_CODE << _POINT_BITS),
        mostly_missed=~(Pause.MOSTLY_MISSED << _POINT_BITS),
        stretch=_STRETCH_VECTORS * width,
        half_width=width // 2,
        fewest=_FEWEST_POINTS_TO_REPORT,
    )


def many_failures(out: VectorWriter, failed: str) -> str:
    """Return the high part of the speculative code's status word, which is 0 unless many lanes of `failed` are set."""
    word = f"i{out.width}"
    bits = Typed(word, out.temporary(f"bitcast {out.mask_type} {failed} to {word}"))
    count = out.temporary(out.call(word, f"llvm.ctpop.{word}", [bits]))
    if out.width != 64:
        count = out.temporary(f"{'zext' if out.width < 64 else 'trunc'} {word} {count} to i64")
    are_many = out.temporary(f"icmp ugt i64 {count}, {out.width // _SCALAR_SLOWDOWN}")
    shifted = out.temporary(f"shl i64 {count}, {_POINT_BITS}")
    return out.temporary(f"select i1 {are_many}, i64 {shifted}, i64 0")


def decoded(status: int) -> tuple[Pause, int]:
    """Return the reason for a negative status of `run`, and the point at which to resume."""
    reason, point = divmod(~status, 2**_POINT_BITS)
    return Pause(reason), point
