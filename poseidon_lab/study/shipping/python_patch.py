"""Patches a Python function: makes drafts from the plainest up, runs each, and takes the first that scores well."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from poseidon_lab.calls.origin import origin_of
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.compensation import Compensation
from poseidon_lab.candidates.full_range import FullRange
from poseidon_lab.candidates.vector_reductions import VectorReduction
from poseidon_lab.emit.notes import Notes
from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.accumulators import partial_sums
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.diff import ChangedFile
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.pieces import Style
from poseidon_lab.patches.python.running import patched_function
from poseidon_lab.patches.python.splicing import Splicer
from poseidon_lab.patches.python.sums import Sums
from poseidon_lab.patches.python.whole import WholeBody
from poseidon_lab.study.shipping.local_changes import is_more_accurate, local_changes
from poseidon_lab.study.shipping.notes import error_text, evidence_text
from poseidon_lab.study.shipping.numpy_source import Search
from poseidon_lab.study.shipping.printed import Verdict, judge
from poseidon_lab.study.shipping.python_subject import subject_of
from poseidon_lab.study.state import StudyState

# A warning counts its frames from `Choice.patch`'s caller.
_STACK_LEVEL = 5
_COMMENT_WIDTH = 97
# Each draft is run for at most this long. Only loops over arrays get there, and they are scored on fewer points.
_SECONDS = 4.0
# A patch that is much worse than its choice is still worth having if it gains this much on the baseline.
_LEAST_GAIN_IN_BITS = 1
_USE_A_PACKAGE = "For its speed, use choice.package() or choice.drop_in()."
# The figures in a derivation are those of the compiled choice, and not of the patch.
_FIGURES_IN_A_DERIVATION = re.compile(r"^It has .*? bits: |(?<=the cure) takes the mean error from .*? bits")


def patched_file(state: StudyState, picks: Picks, kernel: Kernel) -> ChangedFile:
    """Return the file of the kernel's function with the picks in it, or raise a LabError that says why not."""
    if all(isinstance(pick.change, FullRange | VectorReduction) for pick in picks):
        raise LabError(
            f"This choice only changes how {kernel.name} is compiled, so it has no patch. {_USE_A_PACKAGE}"
        )
    draft, verdict = _Drafter(state, picks, kernel).best()
    verdict.warn_if_much_worse("The patch", "Use choice.package() or choice.drop_in().", _STACK_LEVEL - 1)
    if not is_more_accurate(state, picks):
        warn(
            "This choice gains speed and not accuracy, and gains it only as compiled code. In Python its steps and "
            f"guards are likely to be slower than the original. {_USE_A_PACKAGE}",
            stacklevel=_STACK_LEVEL,
        )
    return draft.changed_file(_notes(draft, verdict).lines(_COMMENT_WIDTH))


def _notes(draft: Draft, verdict: Verdict) -> Notes:
    """Return notes that are short enough for a comment, and have only the patch's own figures."""
    notes = verdict.notes()
    figures = verdict.figures
    evidence = evidence_text(verdict.state, figures.points, at_full_size=bool(figures.worst_at_full_size))
    if figures.failure:
        evidence += f" It fails at {figures.failure}, where the exact value is finite."
    return replace(
        notes,
        error=f"{draft.subject.name} has {error_text(figures.score)}",
        evidence=evidence,
        outside=" ".join(["The error was not measured there.", *draft.outside]),
        derivation=_FIGURES_IN_A_DERIVATION.sub("", notes.derivation),
    )


class _Drafter:
    """Makes and judges the drafts of one patch."""

    def __init__(self, state: StudyState, picks: Picks, kernel: Kernel) -> None:
        self._state = state
        self._picks = picks
        self._kernel = kernel
        self._subject = subject_of(kernel)
        origin = origin_of(state.request.kernel)
        self._interface = origin.needed_interface() if origin else None
        inputs = self._interface.pattern.inputs if self._interface else ()
        self._has_arrays = any(one.form.rank for one in inputs)
        # These are clauses on why a draft could not be made, or would not do.
        self._reasons: list[str] = []

    def best(self) -> tuple[Draft, Verdict]:
        """Return the first draft that is about as accurate as the choice, or else the most accurate."""
        judged = []
        texts = set()
        for draft in self._drafts():
            draft.copy_shared_helpers()
            if draft.text() in texts:
                continue
            texts.add(draft.text())
            try:
                verdict = self._judge(patched_function(draft))
            except LabError as error:
                self._reasons.append(str(error).rstrip("."))
                continue
            if not verdict.is_much_worse:
                return draft, verdict
            judged.append((draft, verdict))
        if judged:
            draft, verdict = min(judged, key=lambda pair: pair[1].figures.score.bits)
            if verdict.figures.score.bits < self._state.runs.best_score(()).bits - _LEAST_GAIN_IN_BITS:
                return draft, verdict
            self._reasons.append("in Python it is no more accurate than the original")
        raise LabError(
            f"This choice cannot be written into {self._subject.path.name}: {'; '.join(dict.fromkeys(self._reasons))}. "
            "Use choice.package(), or try another choice, such as most_accurate(simplest=True)."
        )

    def _judge(self, function: object) -> Verdict:
        assert callable(function)
        on_columns = self._has_arrays and bool(self._interface and self._interface.is_pointwise)
        return judge(self._state, self._picks, function, on_columns=on_columns, seconds=_SECONDS)

    def _drafts(self) -> Iterator[Draft]:
        splicer = Splicer(self._subject, self._state.request.kernel.body)
        for prefers_arrays in dict.fromkeys([self._looks_like_array_code(), True]):
            for fuses in (False, True):
                try:
                    yield self._spliced(splicer, Style(prefers_arrays, fuses))
                except NotLocal as reason:
                    self._reasons.append(str(reason))
        try:
            yield self._whole()
        except LabError as reason:
            self._reasons.append(str(reason).rstrip("."))

    def _whole(self) -> Draft:
        """Return a draft in which the choice's NumPy source comes ahead of the whole body."""
        search = Search(self._state, self._picks, guard=True, kernel=self._kernel)
        if search.interface is None:
            raise NotLocal("the form of its results is not known")
        form = search.best()
        if not form.picks:
            raise NotLocal("NumPy's own functions are quicker than its changes")
        draft = Draft(self._subject)
        writer = WholeBody(draft, form.function, search.interface, is_from_calls=self._interface is not None)
        writer.write(form.module.text)
        return draft

    def _looks_like_array_code(self) -> bool:
        """Whether plain arithmetic in the function is likely to be given arrays."""
        if self._interface and self._interface.is_pointwise and self._has_arrays:
            return True
        subject = self._subject
        nodes = list(ast.walk(subject.tree))
        calls = [subject.global_value(node.func, set()) for node in nodes if isinstance(node, ast.Call)]
        uses_math = any(getattr(function, "__self__", None) is math for function in calls)
        has_loop = any(isinstance(node, ast.For | ast.While) for node in nodes)
        return (
            not uses_math and not has_loop and (self._has_arrays or Draft(subject).names.has_module("numpy"))
        )

    def _spliced(self, splicer: Splicer, style: Style) -> Draft:
        """Return a draft with all the changes that have a place in the user's statements."""
        draft = Draft(self._subject)
        others = Compensation | FullRange | VectorReduction
        reasons = []
        if rewrites := tuple(pick for pick in self._picks if not isinstance(pick.change, others)):
            changes = local_changes(self._state, rewrites, as_formulas=True, fuses=style.fuses)
            reasons += splicer.write(draft, changes, style)
        sums = Sums(draft, exact_products=style.fuses)
        function = self._state.request.kernel.canonical
        for phi in (pick.change.phi for pick in self._picks if isinstance(pick.change, Compensation)):
            steps = [function.definition[value] for value in sorted(partial_sums(function, phi), key=hash)]
            for location in dict.fromkeys(step.location for step in steps if isinstance(step, Operation)):
                try:
                    sums.compensate(location)
                except NotLocal as reason:
                    reasons.append(str(reason))
        self._reasons += reasons
        if not draft.edits:
            raise NotLocal(reasons[0] if reasons else "without an fma it is the code as written")
        return draft
