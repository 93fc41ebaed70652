"""One point, operation by operation; and each operation's local error over many points."""

import math
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import F32, F64, HALVES, Format, convert
from poseidon_lab.progress import pulse
from poseidon_lab.reference import causes
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.attribution import Attribution, attribute
from poseidon_lab.reference.blame import Blame
from poseidon_lab.reference.digits import Digits, digits
from poseidon_lab.reference.exact import Status
from poseidon_lab.reference.lockstep import ARGUMENT, CONSTANT, Step, lockstep
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.targets.points import Points

if TYPE_CHECKING:
    import pandas as pd

# Local errors are averaged over this many points, or over those that fit in this many operations.
_LOCAL_POINTS, _LOCAL_WORK = 96, 12_000
# A trace that is printed as text shows this many steps.
_PRINTED_STEPS = 60
# A count of ULPs below this is short enough to be written out.
_WHOLE_ULPS = 1e6
_NOT_VALID = {
    Status.INVALID: "The point is not valid: an exact result does not exist, or is too large for its format.",
    Status.UNDECIDABLE: "The exact result at this point could not be certified.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The computed and the exact value at each operation, and what each contributes to one result's error.

    The operations' exact values follow the branches that were taken. The result's is that of the kernel as
    written.
    """

    # The arguments, as text.
    point: str
    _function: Function
    _found: Attribution

    @property
    def output(self) -> str:
        """The result whose error is explained, under the label that `compare()` gives it."""
        return self._found.output

    @property
    def error(self) -> float:
        """That result, less the unrounded exact value of the kernel as written. The contributions add up to it."""
        return self._found.result.error

    @property
    def ulps(self) -> float:
        """That result's error as `compare()` counts it. It is NaN unless the point is valid."""
        return self._found.ulps

    @property
    def blamed(self) -> int | None:
        """The step that answers for most of the error, or None if there is none."""
        return self._found.blamed.position if self._found.blamed else None

    def to_frame(self) -> "pd.DataFrame":
        """A row per executed operation. A choice's approximations and rewrites are one more row, the last."""
        return self._frame(range(len(self._steps)))

    @property
    def explanation(self) -> str:
        """In words: the step that is blamed, and why."""
        found = self._found
        sentences = []
        if found.blamed and found.blamed.cause:
            sentences.append(self._accusation(found.blamed))
        elif found.result.ball is not UNDEFINED:
            sentences.append("No operation costs the result more than a rounding or two.")
        if found.status in _NOT_VALID:
            sentences.append(_NOT_VALID[found.status])
        return " ".join(sentences) or "The exact values along this path could not be settled."

    def __repr__(self) -> str:
        shown = self._shown(_PRINTED_STEPS)
        frame = self._frame(shown)
        texts = [self._digits(position) for position in shown]
        frame["computed"] = [_bracketed(text) for text in texts]
        frame["exact"] = [text.exact for text in texts]
        columns = "line operation format computed exact error_ulps bits_lost share carried cause".split()
        table = frame[columns].to_string(float_format="{:.3g}".format, na_rep="") if shown else ""
        result = self._result_digits
        outcome = f"{self.output} is {_bracketed(result)}, and should be {result.exact}{self._distance}."
        lines = [f"At {self.point}. {self.explanation}", outcome, table, self._left_out(shown)]
        return "\n".join(line for line in lines if line)

    def _repr_html_(self) -> str:
        from poseidon_lab.views import markup
        from poseidon_lab.views.trace_table import trace_table

        return markup.styled(trace_table(self))

    @property
    def _steps(self) -> Sequence[Step]:
        return self._found.steps

    @cached_property
    def _texts(self) -> dict[int, str]:
        """Each instruction in words, by its identity."""
        names = unique_names(self._function)
        instrs = {id(step.instr): step.instr for step in self._steps}
        return {key: _text(instr, names) for key, instr in instrs.items()}

    def _frame(self, positions: Sequence[int]) -> "pd.DataFrame":
        import pandas as pd

        found = self._found
        no_part = math.nan if found.result.ball is UNDEFINED else 0.0
        rows = []
        for position in positions:
            step = self._steps[position]
            fmt = _format(step.instr)
            rows.append(
                [
                    step.instr.location and step.instr.location.line,
                    self._texts[id(step.instr)],
                    fmt.name,
                    float(step.computed),
                    float(step.exact),
                    causes.error_bits(step),
                    causes.bits_lost(step, found.precision),
                    causes.cause(step, found.precision),
                    math.nan if step.is_decision else step.result.error,
                    math.nan if step.is_decision else causes.error_ulps(step.result, fmt),
                    found.contribution.get(position, no_part),
                    found.share.get(position, no_part),
                    found.carried.get(position, no_part),
                ]
            )
        columns = "line operation format computed exact error_bits bits_lost cause".split()
        columns += "error error_ulps contribution share carried".split()
        frame = pd.DataFrame(rows, columns=columns, index=list(positions))
        return frame.astype({"line": "Int64"}).rename_axis("step")

    def _shown(self, most: int) -> list[int]:
        """At most so many steps, in order: the blamed one, the last, those with most of the error, the first."""
        count = len(self._steps)
        if count <= most:
            return list(range(count))
        chosen = {count - 1}
        if self.blamed is not None:
            chosen.add(self.blamed)
        chosen.update(position for position, _ in Counter(self._found.share).most_common(most // 2))
        for position in range(count):
            if len(chosen) >= most:
                break
            chosen.add(position)
        return sorted(chosen)

    def _left_out(self, shown: Sequence[int]) -> str:
        if len(shown) == len(self._steps):
            return ""
        return f"{len(shown)} of {len(self._steps):,} steps are shown: the first, and those that matter most."

    def _ranking(self) -> list[tuple[str, float]]:
        """The operations by the share of the error that they make, with the passes of a loop added up."""
        shares: dict[int, float] = {}
        for position, share in sorted(self._found.share.items()):
            key = id(self._steps[position].instr)
            shares[key] = shares.get(key, 0.0) + share
        ranked = sorted(shares, key=lambda key: -shares[key])
        return [(self._texts[key], shares[key]) for key in ranked]

    def _digits(self, position: int) -> Digits:
        step = self._steps[position]
        if not step.is_decision:
            return digits(step.result, _format(step.instr))
        kind = bool if step.instr.op in COMPARISONS else int
        computed = str(kind(step.computed))
        exact = str(kind(step.exact))
        return Digits("", computed, "", exact) if step.is_flipped else Digits(computed, "", "", exact)

    @property
    def _result_digits(self) -> Digits:
        type_ = self._found.type
        return digits(self._found.result, type_.format if type_.is_float else F64.format)

    @property
    def _distance(self) -> str:
        if math.isnan(self.ulps) or not math.isfinite(self._found.result.computed):
            return ""
        if not self._found.type.is_float:
            return ""
        if self.ulps == 0:
            return "" if self._found.result.relative == 0 else ": no float is nearer"
        unit = "ULP" if self.ulps == 1 else "ULPs"
        count = f"{self.ulps:,.0f}" if self.ulps < _WHOLE_ULPS else f"{self.ulps:.3g}"
        return f": it is {count} {unit} off, or {math.log2(1 + self.ulps):.1f} bits"

    def _accusation(self, blamed: Blame) -> str:
        found = self._found
        position, cause = blamed.position, blamed.cause
        step = self._steps[position]
        reason = causes.EXPLANATIONS[cause]
        if step.instr.op == causes.APPROXIMATION:
            return f"Approximation makes {found.share[position]:.0%} of the error: {reason}."
        subject = f"{cause.capitalize()} in {self._texts[id(step.instr)]}"
        if step.instr.location:
            subject += f" on line {step.instr.location.line}"
        passes = [index for index, other in enumerate(self._steps) if other.instr is step.instr]
        lost = causes.bits_lost(step, found.precision)
        if blamed.bits > causes.ROUNDING_BITS:
            subject += f", which loses {lost:.0f} bits"
            if len(passes) > 1:
                subject += f" in one of its {len(passes):,} passes"
            if lost - blamed.bits > causes.ROUNDING_BITS:
                subject += f", though the result loses only {blamed.bits:.0f}"
            return f"{subject}: {reason}."
        shares = [found.share[index] for index in passes if index in found.share]
        if shares:
            subject += f", which makes {sum(shares):.0%} of the error"
        if len(shares) > 1:
            subject += f" in {len(shares):,} passes"
        return f"{subject}: {reason}."


def _bracketed(text: Digits) -> str:
    wrong = f"[{text.wrong}]" if text.wrong else ""
    return text.right + wrong + text.exponent


def _format(instr: Instr) -> Format:
    """For a decision, that of its operands."""
    type_ = instr.value.type
    return type_.format if type_.is_float else instr.args[0].type.format


def _text(instr: Instr, names: Mapping[Value, str]) -> str:
    def leaf(operand: Operand) -> Expr:
        if isinstance(operand, Value):
            return var(names[operand])
        return operand.literal(F32 if operand.type in HALVES else operand.type)

    if instr.op == causes.APPROXIMATION:
        return "approximation or rewrite"
    first = instr.args[0]
    if instr.op == CONSTANT and isinstance(first, Const):
        return f"the constant {to_infix(first.meaning)}"
    if instr.op == ARGUMENT:
        return f"{to_infix(leaf(first))}, stored in {_format(instr).name}"
    op = instr.op
    if op == "cast":
        op = _format(instr).name if instr.value.type.is_float else "int"
    text = to_infix(Expr(op, tuple(leaf(arg) for arg in instr.args)))
    return text if op in COMPARISONS else f"{names[instr.value]} = {text}"


def trace(
    function: Function,
    points: Points,
    index: Any,
    *,
    original: Function | None = None,
    weights: Any = None,
    output: str | None = None,
) -> Trace:
    """`original` is the kernel as written, where `function` is another version of it."""
    if not isinstance(index, numbers.Integral) or not 0 <= int(index) < points.count:
        raise LabError(f"A point is a dict of arguments or a number below {points.count}, not {index!r}.")
    original = original or function
    arrays = {p.name: convert(points.column(p.name)[[int(index)]], p.type) for p in original.params}
    point = Points(1, arrays)
    if function is not original:
        function = spelled_out(emulated(function, native=HALVES))
    found = attribute(function, original, point, metric_for(original, point, weights), output)
    return Trace(points.describe(int(index)), function, found)


def local_errors(function: Function, points: Points) -> dict[Value, float]:
    """Mean bits, for the operations that ran."""
    found: dict[Value, list[float]] = {}
    for index in range(min(points.count, _LOCAL_POINTS)):
        pulse()
        point = {p.name: convert(points.column(p.name)[index], p.type) for p in function.params}
        for step in lockstep(function, point, enough=_LOCAL_WORK).steps:
            found.setdefault(step.instr.value, []).append(causes.local_error(step))
        if sum(map(len, found.values())) >= _LOCAL_WORK:
            break
    known = {value: [bits for bits in own if bits == bits] for value, own in found.items()}
    return {value: float(np.mean(own)) for value, own in known.items() if own}
