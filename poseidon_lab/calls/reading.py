"""From a Python function and calls of it to a kernel with its inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.call import Call
from poseidon_lab.calls.checking import Checker
from poseidon_lab.calls.failures import is_arithmetic, raised_by_original, remark_on
from poseidon_lab.calls.interface import Interface, interface_of
from poseidon_lab.calls.mentions import mentioned_names
from poseidon_lab.calls.origin import Origin
from poseidon_lab.calls.passing import Passing
from poseidon_lab.calls.pooling import Example, pooled
from poseidon_lab.calls.running import Line, OutOfTime, Tracer, copy_of
from poseidon_lab.calls.surrogates.rows import sampled_rows
from poseidon_lab.errors import LabError
from poseidon_lab.frontends import partial
from poseidon_lab.frontends.commentary import commentary_of
from poseidon_lab.frontends.partial.patterns import Match, Pattern
from poseidon_lab.frontends.partial.signatures import name_of
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.original.answers import CannotRun
from poseidon_lab.original.points import run_baseline

# The original may run this long to show which lines the calls execute.
_COVERAGE_SECONDS = 2.0
# Calls with distributions are drawn this often in all, or less often if they hold more than so many numbers.
_MOST_DRAWS = 64
_MOST_DRAWN_ELEMENTS = 2**18
# In a list of calls, the commonest pattern is sought among the first so many different ones.
_MOST_PATTERNS = 32
# So many calls are checked against the original, evenly spread, and are kept for timing. They are fewer if they
# would hold more than so many numbers.
_MOST_CHECKED = 256
_MOST_CHECKED_ELEMENTS = 2**22
# Calls of this many shapes are checked, since judging each shape may take several compilations.
_MOST_CHECKED_SHAPES = 8
# This keeps the random numbers of the draws apart from all others that come from the study's seed.
_DRAW_STREAM = 9

TOOK_TOO_LONG = "The original was not run beside the baseline, since it took too long."


@dataclass(frozen=True, eq=False)
class Reading:
    """A kernel that was made from calls."""

    kernel: Kernel
    # These are the calls that the kernel serves.
    examples: Sequence[Example]
    is_one_call: bool
    warnings: Sequence[str] = ()
    remarks: Sequence[str] = ()

    @property
    def interface(self) -> Interface:
        assert isinstance(self.kernel.origin, Origin) and self.kernel.origin.interface
        return self.kernel.origin.interface


def read_calls(function: Any, calls: Sequence[Call], seed: int = 0) -> Reading:
    """Make the kernel for the commonest pattern among the calls, or raise a LabError that says why there is none."""
    drawn = _drawn(function, calls, seed)
    first = drawn[0]
    attributes = mentioned_names(Pattern.of(_callee(function, first), first.args, first.kwargs))
    try:
        return _read(function, drawn, attributes, is_one_call=len(calls) == 1)
    except LabError as error:
        if attributes is None or not isinstance(error.__cause__, AttributeError):
            raise
    # The original has used an attribute that its code was not seen to mention.
    return _read(function, drawn, None, is_one_call=len(calls) == 1)


def _read(
    function: Any, drawn: Sequence[Call], attributes: frozenset[str] | None, *, is_one_call: bool
) -> Reading:
    pattern = _commonest_pattern(function, drawn, attributes)
    covered, drawn = _coverage(function, pattern, drawn, is_one_call=is_one_call)
    if drawn[0].distributions:
        # The draw that the pattern came from may be one at which the original fails.
        pattern = _commonest_pattern(function, drawn, attributes)
    specialized = partial.specialize(pattern, covered)
    if fixed := {one.name for one in pattern.inputs} - {one.name for one in specialized.pattern.inputs}:
        # What had to be fixed may have other values in most calls than in the first.
        better = _commonest_pattern(function, drawn, attributes, fixed)
        served, _ = examples_for(specialized.pattern, function, drawn)
        would_serve, _ = examples_for(better, function, drawn)
        if len(would_serve) > len(served):
            specialized = partial.specialize(better, covered)
    interface = interface_of(specialized, covered)
    examples, reasons = examples_for(interface.pattern, function, drawn)
    warnings = []
    if reasons:
        warnings.append(
            f"{len(reasons):,} of {len(drawn):,} calls are left out, since one kernel cannot serve them with the rest. "
            f"In the first, {reasons[0]}. The drop-in hands such calls to the original."
        )
    kept = [{name: copy_of(value) for name, value in each.values.items()} for each in _spread(examples)]
    name = name_of(function)
    origin = Origin(interface, kept)
    kernel = Kernel(name, replace(specialized.function, name=name), python=function, origin=origin)
    kernel = replace(kernel, commentary=commentary_of(kernel))
    return Reading(kernel, examples, is_one_call, warnings, [str(each) for each in specialized.remarks])


def check_calls(reading: Reading) -> str:
    """Hold the baseline against the original. Raise a LabError if they differ, and return a remark or nothing."""
    assert isinstance(reading.kernel.origin, Origin)
    checker = Checker(reading.kernel.body, reading.interface)
    checked = checker.check(reading.kernel.origin.calls)
    if not checked:
        return TOOK_TOO_LONG
    return remark_on(checker.failures, checked) if checker.failures else ""


def check_domain(domain: Domain, seed: int, *, at_full_size: bool = False) -> str:
    """Do as `check_calls` does, on calls made of the points of other inputs than the kernel's own calls.

    With `at_full_size`, the call that a domain's windows were cut from is checked too.
    """
    kernel = domain.kernel
    assert isinstance(kernel.origin, Origin)
    try:
        if not kernel.origin.calls:
            raise CannotRun("a kernel that was saved or pickled does not hold it")
        points = run_baseline(domain, seed).points
        interface = kernel.origin.needed_interface()
        passing = Passing(kernel.body, interface)
        calls = (passing.values_at(points, row, kernel.origin.calls[0]) for row in range(points.count))
        checker = Checker(kernel.body, interface)
        if not checker.check(calls, may_raise=True):
            raise CannotRun("it raised an exception or took too long")
        if at_full_size and domain.surrogate and domain.surrogate.calls:
            large_call = passing.values_at(domain.surrogate.calls, 0, kernel.origin.calls[0])
            checker.check([large_call], may_raise=True)
    except CannotRun as reason:
        return f"The original was not run beside the baseline, since {reason}."
    return ""


def domain_of(reading: Reading, where: Callable[..., Any] | None, seed: int) -> tuple[Domain, list[str]]:
    """Return the calls as the kernel's domain, and remarks on those that are not part of it."""
    kernel = reading.kernel
    passing = Passing(kernel.body, reading.interface)
    specs, count = pooled(passing, reading.examples, is_one_call=reading.is_one_call)
    remarks = []
    if passing.column_names:
        specs, sampled = sampled_rows(specs, seed)
        remarks.append(sampled)
    if count < len(reading.examples) and not reading.is_one_call:
        remarks.append(
            f"The errors rest on the {count:,} of {len(reading.examples):,} calls that have the commonest shapes."
        )
    return bind(kernel, specs, where, adapt=False), remarks


def doubt_about_constants(domain: Domain) -> str:
    """Return a warning if some float has one value in all the calls, and otherwise nothing."""
    floats = [param.name for param in domain.kernel.body.params if param.type.is_float and not param.rank]
    constants = {name: domain.given[name] for name in floats if isinstance(domain.given[name], float)}
    if not constants:
        return ""
    listing = ", ".join(f"{name} = {value:g}" for name, value in constants.items())
    return (
        f"The calls give only {listing}, so the errors and the savings are those at "
        f"{'that value' if len(constants) == 1 else 'these values'}. The drop-in takes others too. For a range, "
        f"put lab.uniform(lo, hi) in its place in lab.call, or use study.with_inputs({next(iter(constants))}=(lo, hi))."
    )


def _callee(function: Any, call: Call) -> Any:
    return function if call.function is None else call.function


def _elements(values: Mapping[str, Any]) -> int:
    return max(1, sum(np.size(value) for value in values.values()))


def _drawn(function: Any, calls: Sequence[Call], seed: int) -> list[Call]:
    """Return the calls with values for their distributions. One that has any is drawn several times."""
    rng = np.random.default_rng([seed, _DRAW_STREAM])
    drawn = []
    for call in calls:
        first = call.drawn(rng)
        drawn.append(first)
        if first.distributions:
            elements = _elements(Pattern.of(_callee(function, first), first.args, first.kwargs).examples)
            count = min(_MOST_DRAWS, _MOST_DRAWN_ELEMENTS // elements) // len(calls)
            drawn += [call.drawn(rng) for _ in range(count - 1)]
    return drawn


def _commonest_pattern(
    function: Any, calls: Sequence[Call], attributes: frozenset[str] | None, fixed: set[str] | None = None
) -> Pattern:
    """Return the pattern that most calls fit, with the inputs in `fixed` fixed. Its example has no empty array."""
    counts: dict[Pattern, int] = {}
    for call in sorted(calls, key=_has_empty_array):
        callee = _callee(function, call)
        fitting = (each for each in counts if isinstance(each.match(call.args, call.kwargs, callee), Match))
        if known := next(fitting, None):
            counts[known] += 1
        elif len(counts) < _MOST_PATTERNS:
            pattern = Pattern.of(callee, call.args, call.kwargs, attributes)
            if fixed:
                pattern = pattern.fixing(fixed & pattern.examples.keys())
            counts[pattern] = 1
    return max(counts, key=counts.__getitem__)


def _has_empty_array(call: Call) -> bool:
    return any(
        isinstance(value, np.ndarray) and not value.size for value in (*call.args, *call.kwargs.values())
    )


def _matches(pattern: Pattern, function: Any, calls: Sequence[Call]) -> Iterator[tuple[Call, Match | str]]:
    for call in calls:
        yield call, pattern.match(call.args, call.kwargs, _callee(function, call))


def examples_for(pattern: Pattern, function: Any, calls: Sequence[Call]) -> tuple[list[Example], list[str]]:
    """Return the calls that fit the pattern, and for each of the others the reason why it does not."""
    examples = []
    reasons = []
    for call, match in _matches(pattern, function, calls):
        if isinstance(match, str):
            reasons.append(match)
            continue
        drawn = {name: call.distributions.get(id(value)) for name, value in match.values.items()}
        examples.append(Example(match.values, {name: each for name, each in drawn.items() if each}))
    return examples, reasons


def _coverage(
    function: Any, pattern: Pattern, calls: Sequence[Call], *, is_one_call: bool
) -> tuple[set[Line] | None, list[Call]]:
    """Return the lines that the original executes, if they are known, and the calls to go on with.

    A call at which it meets an arithmetic error is kept, for the checker to judge. At any other error a draw is left
    out. A LabError is raised if that leaves none, or if the call was given as it is.
    """
    tracer = Tracer(_COVERAGE_SECONDS)
    mistakes: set[Call] = set()
    arithmetic_errors: set[Call] = set()
    has_returned = False
    is_complete = True
    for call, match in _matches(pattern, function, calls):
        if isinstance(match, str):
            continue
        try:
            tracer.run(pattern, match.values)
            has_returned = True
        except OutOfTime:
            is_complete = False
            break
        except Exception as error:
            if is_arithmetic(error):
                arithmetic_errors.add(call)
                continue
            mistakes.add(call)
            if not call.distributions or len(mistakes) == len(calls):
                raise raised_by_original(name_of(function), error) from error
    # If no call has returned, the lines after the error were not reached, though they are needed.
    covered = tracer.lines if is_complete and has_returned and tracer.lines else None
    # One call's distributions are drawn from again later, so no input is lost with its failed draws.
    left_out = mistakes | arithmetic_errors if is_one_call and has_returned else mistakes
    return covered, [call for call in calls if call not in left_out]


def _spread(examples: Sequence[Example]) -> list[Example]:
    """Return an even sample of the examples, within the limits on their number, their shapes and their size."""
    count = min(_MOST_CHECKED, _MOST_CHECKED_ELEMENTS // _elements(examples[0].values))
    by_shapes: dict[tuple[Any, ...], list[Example]] = {}
    for example in examples:
        by_shapes.setdefault(tuple(map(np.shape, example.values.values())), []).append(example)
    groups = sorted(by_shapes.values(), key=len, reverse=True)[:_MOST_CHECKED_SHAPES]
    stride = max(1, sum(map(len, groups)) // max(1, count))
    return [example for group in groups for example in group[::stride]]
