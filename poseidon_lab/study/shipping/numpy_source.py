"""Prints a choice for NumPy: it tries a few forms, from the quickest down, and keeps the first that is accurate enough.

Some changes serve only compiled code. NumPy's exp is quicker than a polynomial of whole arrays, and its sum is already
blocked. An fma is a * b + c where that does no harm, and a helper of some twenty operations where it does.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.printing.numpy_source import NumpyModule, numpy_module
from poseidon_lab.calls.printing.own_text import own_text
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.change import Stage
from poseidon_lab.candidates.reductions.proposing import without_lanes
from poseidon_lab.emit.notes import Notes
from poseidon_lab.emit.numpy.operations import NOT_IN_NUMPY
from poseidon_lab.emit.numpy.pieces import Style, prepared
from poseidon_lab.frontends.commentary import commentary_of
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Value
from poseidon_lab.packages.calling import learned_interface
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.study.shipping.notes import notes_for, outside_text
from poseidon_lab.study.shipping.printed import Verdict, defined, judge
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.cpu.target import CpuTarget

# A form will do if its mean error is at most this many times the choice's, plus this share of one rounding.
_MEAN_FACTOR = 1.5
_MEAN_ROUNDOFFS = 0.05
# Its worst point may have this many times the ULPs of the choice's, or of a few roundings.
_WORST_FACTOR = 8
_FEW_ULPS = 2
# A search for the fmas that must be exact, or for the picks to leave out, tries at most this many texts.
_MOST_TRIALS = 16
# All those trials together print at most this many instructions, which takes a few seconds.
_MOST_INSTRUCTIONS = 8000
# NumPy does for itself what these kinds of candidate do.
_BUILT_IN = ("full range", "vector reduction")


class _Form(NamedTuple):
    picks: Picks
    function: Function
    exact_fmas: frozenset[Value]
    module: NumpyModule


def numpy_source(state: StudyState, picks: Picks, guard: bool) -> str:
    search = Search(state, picks, guard)
    if state.runs.scoring is None:
        form = search.form(_for_numpy(state, picks))
        notes = notes_for(state, picks, guard)
        caveat = (
            f"The prediction is for compiled code. This text's bits may differ, since {_differences(form)}."
        )
        notes = replace(notes, evidence=f"{notes.evidence} {caveat}")
    else:
        if (picks, guard) not in state.numpy_forms:
            state.numpy_forms[picks, guard] = search.best()
        form = state.numpy_forms[picks, guard]
        if not picks and (text := search.users_own(form)):
            return text
        verdict = search.verdict(form, thorough=True)
        advice = 'For the choice\'s own accuracy, use source("numba") or package().'
        verdict.warn_if_much_worse("The NumPy source", advice, stacklevel=3)
        notes = verdict.notes(_differences(form))
    notes = _with_remarks(notes, state, picks, form, guard)
    return _headed(notes, form.module.text)


def _headed(notes: Notes, text: str) -> str:
    return "".join(f"# {line}\n" for line in notes.lines()) + text


def _for_numpy(state: StudyState, picks: Picks) -> Picks:
    """Return the picks without those that only arrange the work for a compiler or a library."""
    kept = [pick for pick in picks if pick.kind not in _BUILT_IN and pick.change.stage is not Stage.CALLS]
    plain = [
        without_lanes(pick, state.request.kernel.with_plain_loops) if pick.kind == "reduction" else pick
        for pick in kept
    ]
    return tuple(pick for pick in plain if pick)


class Search:
    def __init__(self, state: StudyState, picks: Picks, guard: bool, kernel: Kernel | None = None) -> None:
        """`kernel` is the kernel of a saved study, read again from its Python function."""
        self._state = state
        self._picks = picks
        self._guard = guard
        self._versions = replace(state.versions, has_routines=False)
        self._functions: dict[Picks, Function] = {}
        self._is_from_calls = origin_of(state.request.kernel) is not None
        self.interface = self._found_interface(kernel or state.request.kernel)
        self._sizes = _sizes(state)
        self._commentary = commentary_of(state.request.kernel)
        profile = self._versions.profile
        self._visits = {
            label: visits_per_call(profile, label) for label in state.request.kernel.canonical.block
        }

    def _found_interface(self, kernel: Kernel) -> Interface | None:
        state = self._state
        if origin := origin_of(kernel):
            return origin.needed_interface()
        if kernel.python and state.runs.scoring:
            version = Version(kernel.body, CpuTarget())
            return learned_interface(kernel, version, state.runs.scoring.sample.points)
        return None

    def form(self, picks: Picks, exact_fmas: frozenset[Value] | None = None) -> _Form:
        """Print the picks. Without `exact_fmas`, all are exact."""
        if picks not in self._functions:
            self._functions[picks] = prepared(self._versions.function(picks, guard=self._guard))
        function = self._functions[picks]
        if exact_fmas is None:
            exact_fmas = frozenset(_fmas(function))
        style = Style(exact_fmas, self._sizes, self._visits, self._commentary)
        module = numpy_module(function, self.interface, style, converts=not self._is_from_calls)
        return _Form(picks, function, exact_fmas, module)

    def verdict(self, form: _Form, *, thorough: bool = False) -> Verdict:
        printed = defined(form.module.text, form.module.name)
        return judge(self._state, self._picks, printed, guard=self._guard, on_columns=True, thorough=thorough)

    def best(self) -> _Form:
        """Return the first form that will do, or else the most accurate."""
        tried: list[tuple[float, _Form]] = []
        for picks in self._alternatives():
            plain = self.form(picks, frozenset())
            for form in [plain, *([self.form(picks)] if _fmas(plain.function) else [])]:
                verdict = self.verdict(form)
                if _will_do(verdict):
                    return self._with_fewest_helpers(self._with_fewest_loops(form))
                tried.append((verdict.figures.score.relative, form))
        # An earlier form is quicker, so a later one must be clearly better.
        least = min(error for error, _ in tried)
        return next(form for error, form in tried if error <= _MEAN_FACTOR * least)

    def users_own(self, form: _Form) -> str | None:
        """Return the user's own text with a header, if it has no more loops than the printed baseline."""
        kernel = self._state.request.kernel
        has_arrays = self.interface and any(one.form.rank for one in self.interface.pattern.inputs)
        own = own_text(kernel.python) if self._is_from_calls and has_arrays else None
        piece = form.module.piece
        if own is None or own.loops > piece.kept_loops or piece.scalar_loops:
            return None
        try:
            printed = defined(own.text, kernel.name)
            verdict = judge(self._state, (), printed, on_columns=True)
        except Exception:
            # Running its definitions runs the user's expressions for defaults, which may raise anything.
            return None
        # Its file, or a global that it reads, may have changed since it was explored.
        if verdict.is_much_worse:
            return None
        return _headed(verdict.notes(_differences(form)), own.text)

    def _alternatives(self) -> Iterator[Picks]:
        picks = _for_numpy(self._state, self._picks)
        unfitted = tuple(pick for pick in picks if pick.kind != "approximation")
        if unfitted != picks:
            # A polynomial is quicker than a function that NumPy lacks.
            slow_calls = [self._slow_calls(each) for each in (unfitted, picks)]
            yield from (unfitted, picks) if slow_calls[0] <= slow_calls[1] else (picks, unfitted)
        else:
            yield picks

    def _slow_calls(self, picks: Picks) -> int:
        function = self._versions.function(picks, guard=False)
        return sum(instr.op in NOT_IN_NUMPY for instr in function.instructions())

    def _with_fewest_loops(self, form: _Form) -> _Form:
        """Leave out the picks that keep a loop from becoming an axis, if the form will do without them.

        In a kernel that updates its arrays in place, a guard may test each partial sum.
        """
        if not form.picks or not form.module.piece.kept_loops:
            return form
        fewest = self.form((), frozenset()).module.piece.kept_loops
        for dropped in [form.picks, *((pick,) for pick in form.picks)][:_MOST_TRIALS]:
            if form.module.piece.kept_loops <= fewest:
                break
            picks = tuple(pick for pick in form.picks if pick not in dropped)
            trial = self.form(picks, None if form.exact_fmas else frozenset())
            if trial.module.piece.kept_loops < form.module.piece.kept_loops and _will_do(self.verdict(trial)):
                form = trial
        return form

    def _with_fewest_helpers(self, form: _Form) -> _Form:
        """Make groups of exact fmas plain while the form still will do, and halve a group that cannot be."""
        fmas = [value for value in _fmas(form.function) if value in form.exact_fmas]
        groups = _halves(fmas)
        for _ in range(min(_MOST_TRIALS, _MOST_INSTRUCTIONS // (len(form.function.definition) + 1))):
            if not groups:
                break
            group = groups.pop(0)
            trial = self.form(form.picks, form.exact_fmas.difference(group))
            if _will_do(self.verdict(trial)):
                form = trial
            else:
                groups += _halves(group)
        return form


def _halves(values: list[Value]) -> list[list[Value]]:
    middle = len(values) // 2
    return [values[:middle], values[middle:]] if middle else []


def _fmas(function: Function) -> list[Value]:
    return [instr.value for instr in function.instructions() if instr.op == "fma"]


def _will_do(verdict: Verdict) -> bool:
    ours = verdict.figures.score
    theirs = verdict.of_choice.score
    return (
        ours.relative <= _MEAN_FACTOR * theirs.relative + _MEAN_ROUNDOFFS * verdict.roundoff
        and ours.max_ulp <= _WORST_FACTOR * max(theirs.max_ulp, _FEW_ULPS)
        and not verdict.is_much_worse
    )


def _sizes(state: StudyState) -> dict[str, tuple[int, ...]]:
    """Return the shape of each explored array, and the largest value of each integer."""
    domain = state.request.domain
    sizes = {}
    for param in domain.kernel.body.params:
        if param.name not in domain.sources or param.made:
            continue
        if param.rank:
            sizes[param.name] = tuple(domain.real_shape(param.name))
        elif not param.type.is_float:
            sizes[param.name] = (int(min(domain.range_of(param)[1], 2**62)),)
    return sizes


def _differences(form: _Form) -> str:
    """Return a clause on why the text's bits may differ from the compiled choice's."""
    ops = dict.fromkeys(instr.op for instr in form.function.instructions() if instr.op in OPERATORS)
    calls = [op for op in ops if OPERATORS[op].is_libm_call and not OPERATORS[op].is_exact]
    reasons = ["has no fused multiply-add"] if "fma" in ops else []
    if calls:
        reasons.append(f"computes {', '.join(calls)} in its own way")
    if form.module.piece.raised_loops:
        reasons.append("adds up terms in its own order")
    return f"NumPy {' and '.join(reasons)}" if reasons else "it is arranged for NumPy"


def _with_remarks(notes: Notes, state: StudyState, picks: Picks, form: _Form, guard: bool) -> Notes:
    """Return the notes with what was left out for NumPy, and what remains slow there."""
    remarks = []
    names = {pick.name for pick in form.picks}
    if left_out := [pick for pick in picks if pick.name not in names]:
        listed = "; ".join(pick.name for pick in left_out)
        remarks.append(f"NumPy's own functions and sums are quicker there, and stand in for: {listed}.")
    piece = form.module.piece
    if lacking := [op for op in sorted(NOT_IN_NUMPY) if f"_{op}" in piece.helpers]:
        remarks.append(
            f"NumPy has no {' or '.join(lacking)}, so the math module's is called for each element."
        )
    if piece.scalar_loops:
        lines = sorted({place.line for place in piece.scalar_loops if place})
        where = f" (line {', '.join(map(str, lines))} of the original)" if lines else ""
        count = "One inner loop" if len(piece.scalar_loops) == 1 else f"{len(piece.scalar_loops)} inner loops"
        remarks.append(
            f"{count}{where} had to stay scalar, since a pass may need the one before. "
            'That is slow in NumPy, and quick with source("numba").'
        )
    if left_out:
        notes = replace(notes, outside=outside_text(state, form.picks, guard))
    return replace(notes, derivation=" ".join([notes.derivation, *remarks]))
