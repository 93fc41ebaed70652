"""Load one function in the lab, and compare the baseline's drop-in with it."""

import copy
import dataclasses
import functools
import time
import traceback

import poseidon_lab as lab
from poseidon_lab.study.calls import baseline_drop_in

from ..comparison import difference, outcome
from .documented_calls import first_float_call, function_named
from .isolation import run_isolated
from .other_calls import grown_calls, perturbed_calls

MATCH = "match"
FALLBACK = "fallback"
MISMATCH = "mismatch"
KINDS_OF_CALL = ("documented", "perturbed", "grown")


@dataclasses.dataclass
class Report:
    """What became of one function. `trials` has the kind and the verdict of each call that was compared."""

    name: str
    example: str = ""
    loads: bool = False
    seconds: float = 0.0
    trials: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    complaint: str = ""
    traceback: str = ""

    @property
    def differs(self):
        return any(verdict == MISMATCH for _, verdict in self.trials)

    def add_mismatch(self, kind, complaint):
        self.trials.append((kind, MISMATCH))
        self.complaint = self.complaint or f"on a {kind} call, {complaint}"


def explored_drop_in(function, args, kwargs, search):
    call = lab.call(*args, **kwargs)
    study = lab.explore(function, call, enable_rewrites=search, enable_pt=search, progress=False)
    return study.baseline.drop_in()


def unexplored_drop_in(function, args, kwargs):
    return baseline_drop_in(function, *args, **kwargs)


def raises(function, args, kwargs):
    try:
        outcome(function, args, kwargs)
    except Exception:
        return True
    return False


def compare(report, kind, function, drop_in, args, kwargs):
    """Add the verdict on one call to the report. A call on which the original raises is left out."""
    if raises(function, args, kwargs):
        return
    fallbacks = drop_in.fallbacks
    try:
        found = difference(function, drop_in, args, kwargs)
    except Exception as error:
        found = f"the drop-in raises {type(error).__name__}: {error}"
        report.traceback = traceback.format_exc()
    if found:
        report.add_mismatch(kind, found)
    elif drop_in.fallbacks > fallbacks:
        report.trials.append((kind, FALLBACK))
    else:
        report.trials.append((kind, MATCH))


def reports_so_far(name, make_drop_in):
    """Yield the report after each stage, so that a crash loses only the stage that it strikes."""
    function = function_named(name)
    call = first_float_call(function)
    report = Report(name, call.source)
    yield report

    began = time.perf_counter()
    try:
        args, kwargs = copy.deepcopy((call.args, call.kwargs))
        drop_in = make_drop_in(function, args, kwargs)
    except Exception as error:
        report.complaint = f"{type(error).__name__}: {error}"
        report.traceback = traceback.format_exc()
        yield report
        return
    report.seconds = time.perf_counter() - began

    compare(report, "documented", function, drop_in, call.args, call.kwargs)
    if drop_in.fallbacks:
        report.complaint = "the drop-in hands the documented call to the original"
        yield report
        return
    report.loads = True
    yield report

    for kind, make_calls in (("perturbed", perturbed_calls), ("grown", grown_calls)):
        for args, kwargs in make_calls(call.args, call.kwargs):
            compare(report, kind, function, drop_in, args, kwargs)
            yield report


def check(name, make_drop_in, seconds):
    # Importing before the fork spares the package's other functions the import.
    function_named(name)
    reports, interruption = run_isolated(functools.partial(reports_so_far, name, make_drop_in), seconds)
    report = reports[-1] if reports else Report(name)
    if interruption and report.loads:
        report.add_mismatch("later", interruption)
    elif interruption:
        report.complaint = interruption
    return report
