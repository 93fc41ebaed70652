"""One point, operation by operation; and each operation's local error over many points."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.backends.points import Points
from poseidon_lab.errors import LabError
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import GUARD, Const, Function, Instr, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import convert
from poseidon_lab.progress import pulse
from poseidon_lab.reference import causes
from poseidon_lab.reference.lockstep import Step, lockstep

if TYPE_CHECKING:
    import pandas as pd

# Local errors are averaged over this many points, or over those that fit in this many operations.
_LOCAL_POINTS, _LOCAL_WORK = 96, 12_000


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The computed and the exact value at each operation. Exact values follow the branches that were taken."""

    # The arguments, as text.
    point: str
    _function: Function
    _steps: Sequence[Step]

    def to_frame(self) -> "pd.DataFrame":
        """A row per executed operation. `bits_lost` is that operation's own share of the error."""
        import pandas as pd

        names = unique_names(self._function)
        texts = {step.instr.value: step.instr for step in self._steps}
        spelled = {value: _text(instr, names) for value, instr in texts.items()}
        rows = [
            [
                step.instr.location and step.instr.location.line,
                spelled[step.instr.value],
                (step.instr.args[0] if step.instr.op in COMPARISONS else step.instr.value).type.format.name,
                float(step.computed),
                float(step.exact),
                causes.error_bits(step),
                causes.bits_lost(step),
                causes.cause(step),
            ]
            for step in self._steps
        ]
        columns = "line operation format computed exact error_bits bits_lost cause".split()
        return pd.DataFrame(rows, columns=columns).astype({"line": "Int64"}).rename_axis("step")

    @property
    def explanation(self) -> str:
        """In words: the flipped branch if there is one, or else the operation that loses most."""
        named = [(step, cause) for step in self._steps if (cause := causes.cause(step))]
        harmful = [pair for pair in named if pair[1] != "absorption"] or named
        if not harmful:
            return "No operation loses more than its own rounding."
        step, cause = max(harmful, key=lambda pair: (pair[1] == "flipped branch", causes.bits_lost(pair[0])))
        text, lost = _text(step.instr, unique_names(self._function)), causes.bits_lost(step)
        place = f" on line {step.instr.location.line}" if step.instr.location else ""
        amount = f", which loses {lost:.0f} bits" * (lost >= 1)
        return f"{cause.capitalize()} in {text}{place}{amount}: {causes.EXPLANATIONS[cause]}."

    def __repr__(self) -> str:
        return f"At {self.point}. {self.explanation}\n{self.to_frame().to_string(max_rows=60)}"

    def _repr_html_(self) -> str:
        from poseidon_lab.views import markup
        from poseidon_lab.views.trace_table import trace_table

        return markup.styled(trace_table(self))


def _text(instr: Instr, names: Mapping[Value, str]) -> str:
    args = tuple(a.literal(a.type) if isinstance(a, Const) else var(names[a]) for a in instr.args)
    text = to_infix(Expr(instr.value.type.format.name if instr.op == "cast" else instr.op, args))
    return text if instr.op in COMPARISONS else f"{names[instr.value]} = {text}"


def _steps_at(function: Function, points: Points, index: int, enough: float = math.inf) -> list[Step]:
    return lockstep(
        function, {p.name: convert(points.column(p.name)[index], p.type) for p in function.params}, enough
    )


def trace(function: Function, points: Points, index: Any) -> Trace:
    if not isinstance(index, numbers.Integral) or not 0 <= int(index) < points.count:
        raise LabError(f"A point is a dict of arguments or a number below {points.count}, not {index!r}.")
    function = spelled_out(emulated(function))
    steps = [step for step in _steps_at(function, points, int(index)) if GUARD not in step.instr.flags]
    return Trace(points.describe(int(index)), function, steps)


def local_errors(function: Function, points: Points) -> dict[Value, float]:
    """Mean bits, for the operations that ran."""
    found: dict[Value, list[float]] = {}
    for index in range(min(points.count, _LOCAL_POINTS)):
        pulse()
        for step in _steps_at(function, points, index, _LOCAL_WORK):
            found.setdefault(step.instr.value, []).append(causes.local_error(step))
        if sum(map(len, found.values())) >= _LOCAL_WORK:
            break
    known = {value: [bits for bits in own if bits == bits] for value, own in found.items()}
    return {value: float(np.mean(own)) for value, own in known.items() if own}
