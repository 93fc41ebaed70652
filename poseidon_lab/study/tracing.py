"""A trace: one call of a kernel, operation by operation, with what each adds to the error of one result.

`reference.attribution` does the analysis. This module presents it as a table, as text and as HTML. A *step*
is one execution of an instruction, and its *position* is its number in the order of execution.
"""

import math
import numbers
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from poseidon_lab.errors import LabError
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.full_range.calls import with_routines_inline
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.primitives import spelled_out
from poseidon_lab.ir.types import F64, HALVES, convert
from poseidon_lab.ir.values import Location, Value
from poseidon_lab.reference import causes
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.attribution import Attribution, attribute
from poseidon_lab.reference.digits import Digits, digits
from poseidon_lab.reference.lockstep import Step
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.study import trace_text
from poseidon_lab.targets.points import Points
from poseidon_lab.views import markup
from poseidon_lab.views.trace_table import TraceView, trace_table

if TYPE_CHECKING:
    import pandas as pd

# As text, a trace shows about a screen of steps. As HTML it scrolls, and is limited only to keep the page small.
_MAX_TEXT_STEPS = 60
_MAX_HTML_STEPS = 300
_TEXT_COLUMNS = "line operation format computed exact error_ulps bits_lost share carried cause".split()


class _StepRow(NamedTuple):
    """A row of `Trace.to_frame()`."""

    line: int | None
    operation: str
    format: str
    computed: float
    exact: float
    error_bits: float
    bits_lost: float
    cause: str
    error: float
    error_ulps: float
    contribution: float
    share: float
    carried: float


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The computed and the exact value at each operation, and what each contributes to one result's error.

    An operation's exact value follows the branches that the floating-point run took. The result's exact value is
    that of the kernel as written.

    >>> traced = study.baseline.trace({"b": 1e9, "k": 1.0})
    >>> traced.to_frame().cause[traced.blamed]
    'cancellation'
    >>> traced.explanation
    'Cancellation in ...'
    >>> print(f"{traced.output} is off by {traced.error:.2g}, or {traced.ulps:.2g} ULPs")
    result is off by 1e-09, or 4.5e+18 ULPs
    """

    # The arguments, as text.
    point: str
    _function: Function
    _attribution: Attribution

    @property
    def output(self) -> str:
        """The result whose error is explained, under the label that `compare()` gives it."""
        return self._attribution.output

    @property
    def error(self) -> float:
        """The computed `output` less its unrounded exact value in the kernel as written.

        The steps' contributions add up to this error.
        """
        return self._attribution.result.error

    @property
    def ulps(self) -> float:
        """The error of `output` in ULPs, as `compare()` counts it. It is NaN unless the point is valid."""
        return self._attribution.ulps

    @property
    def blamed(self) -> int | None:
        """The number of the step that is responsible for most of the error, or None if there is no such step."""
        blame = self._attribution.blamed
        return blame.position if blame else None

    @property
    def _blamed_location(self) -> Location | None:
        """The source line of the step that `explanation` names, if it names one."""
        blame = self._attribution.blamed
        return self._steps[blame.position].instr.location if blame and blame.cause else None

    @property
    def explanation(self) -> str:
        """A sentence or two that say which step is blamed, and why."""
        return trace_text.explanation(self._attribution, self._names)

    def to_frame(self) -> "pd.DataFrame":
        """A row per executed operation. A choice's approximations and rewrites are one more row, the last."""
        return self._frame(range(len(self._steps)))

    def to_html(self) -> str:
        """The table that a notebook shows, without the lab's style sheet.

        >>> "<table>" in study.baseline.trace().to_html()
        True
        """
        return trace_table(self._view(_MAX_HTML_STEPS))

    def _repr_html_(self) -> str:
        return markup.styled(self.to_html())

    def __repr__(self) -> str:
        view = self._view(_MAX_TEXT_STEPS)
        lines = [
            f"At {view.point}. {view.explanation}",
            f"{view.output} is {_bracketed(view.result)}, and should be {view.result.exact}{view.distance}.",
        ]
        if len(view.steps) > 0:
            steps = view.steps.assign(
                computed=[_bracketed(number) for number in view.step_digits],
                exact=[number.exact for number in view.step_digits],
            )
            lines.append(steps[_TEXT_COLUMNS].to_string(float_format="{:.3g}".format, na_rep=""))
        if view.omission:
            lines.append(view.omission)
        return "\n".join(lines)

    @property
    def _steps(self) -> Sequence[Step]:
        return self._attribution.steps

    @cached_property
    def _names(self) -> dict[Value, str]:
        return unique_names(self._function)

    @cached_property
    def _operation_texts(self) -> dict[int, str]:
        """The text of each executed instruction, by its `id`. A loop runs one instruction in many steps."""
        instrs = {id(step.instr): step.instr for step in self._steps}
        return {key: trace_text.operation_text(instr, self._names) for key, instr in instrs.items()}

    def _view(self, max_steps: int) -> TraceView:
        """Gather what the text and the HTML show."""
        attribution = self._attribution
        positions = self._notable_positions(max_steps)
        omission = ""
        if len(positions) < len(self._steps):
            counts = f"{len(positions)} of {len(self._steps):,}"
            omission = f"{counts} steps are shown: the first, and those that matter most."
        result_type = attribution.type if attribution.type.is_float else F64
        return TraceView(
            point=self.point,
            explanation=self.explanation,
            output=self.output,
            ulps=self.ulps,
            blamed=self.blamed,
            blamed_does_harm=bool(attribution.blamed and attribution.blamed.cause),
            result=digits(attribution.result, result_type.format),
            distance=trace_text.distance_clause(attribution),
            ranking=self._ranking(),
            steps=self._frame(positions),
            step_digits=[_step_digits(self._steps[position]) for position in positions],
            omission=omission,
        )

    def _notable_positions(self, max_steps: int) -> list[int]:
        """Return the positions of at most `max_steps` steps to show, in order.

        The last step and the blamed step are always among them. Up to half of `max_steps` are the steps that make
        most of the error, and the rest are the first steps.
        """
        count = len(self._steps)
        if count <= max_steps:
            return list(range(count))
        chosen = {count - 1}
        if self.blamed is not None:
            chosen.add(self.blamed)
        largest_shares = Counter(self._attribution.share).most_common(max_steps // 2)
        chosen.update(position for position, _ in largest_shares)
        for position in range(count):
            if len(chosen) >= max_steps:
                break
            chosen.add(position)
        return sorted(chosen)

    def _ranking(self) -> list[tuple[str, float]]:
        """Rank the operations by the share of the error that they make, with the passes of a loop added up."""
        shares: dict[int, float] = defaultdict(float)
        for position, share in sorted(self._attribution.share.items()):
            shares[id(self._steps[position].instr)] += share
        ranked = sorted(shares, key=lambda key: -shares[key])
        return [(self._operation_texts[key], shares[key]) for key in ranked]

    def _frame(self, positions: Sequence[int]) -> "pd.DataFrame":
        import pandas as pd

        rows = [self._row(position) for position in positions]
        frame = pd.DataFrame(rows, columns=list(_StepRow._fields), index=list(positions))
        return frame.astype({"line": "Int64"}).rename_axis("step")

    def _row(self, position: int) -> _StepRow:
        """Return a step's row of `to_frame()`. A step that gives a truth value or an integer has NaN for its error."""
        attribution = self._attribution
        step = self._steps[position]
        location = step.instr.location
        fmt = trace_text.format_of(step.instr)
        # A step that the attribution leaves out has no part in the error, unless that error is itself unknown.
        has_exact_result = attribution.result.ball is not UNDEFINED
        no_part = 0.0 if has_exact_result else math.nan
        return _StepRow(
            line=location.line if location else None,
            operation=self._operation_texts[id(step.instr)],
            format=fmt.name,
            computed=float(step.computed),
            exact=float(step.exact),
            error_bits=causes.error_bits(step),
            bits_lost=causes.bits_lost(step, attribution.precision),
            cause=causes.cause(step, attribution.precision),
            error=math.nan if step.is_decision else step.result.error,
            error_ulps=math.nan if step.is_decision else causes.error_ulps(step.result, fmt),
            contribution=attribution.contribution.get(position, no_part),
            share=attribution.share.get(position, no_part),
            carried=attribution.carried.get(position, no_part),
        )


def trace(
    function: Function,
    points: Points,
    index: Any,
    *,
    original: Function | None = None,
    weights: Any = None,
    output: str | None = None,
) -> Trace:
    """Trace `function` at the point with this index, and explain the error of `output`.

    Where `function` is a changed version of a kernel, `original` is the kernel as written, whose exact result
    the error is measured from. By default `output` is the output with the most ULPs of error, among the outputs
    whose entry of `weights` is not 0.
    """
    if not isinstance(index, numbers.Integral) or not 0 <= int(index) < points.count:
        raise LabError(f"A point is a dict of arguments or a number below {points.count}, not {index!r}.")
    index = int(index)
    original = original or function
    arguments = {p.name: convert(points.column(p.name)[[index]], p.type) for p in original.params}
    point = Points(count=1, arrays=arguments)
    if function is not original:
        # Only plain operations can be traced. So emulated formats such as double-double, and the primitives
        # and routines that candidates add, are lowered to plain operations first.
        function = spelled_out(with_routines_inline(emulated(function, native=HALVES)))
    attribution = attribute(function, original, point, metric_for(original, point, weights), output)
    return Trace(points.passed_to(original).describe(index), function, attribution)


def _step_digits(step: Step) -> Digits:
    """Write a step's computed and exact values. A truth value or an integer is wholly right or wholly wrong."""
    if not step.is_decision:
        return digits(step.result, trace_text.format_of(step.instr))
    python_type = bool if step.instr.op in COMPARISONS else int
    computed = str(python_type(step.computed))
    exact = str(python_type(step.exact))
    if step.is_flipped:
        return Digits(right="", wrong=computed, exponent="", exact=exact)
    return Digits(right=computed, wrong="", exponent="", exact=exact)


def _bracketed(number: Digits) -> str:
    """Write a computed value with its wrong digits in brackets."""
    wrong = f"[{number.wrong}]" if number.wrong else ""
    return number.right + wrong + number.exponent
