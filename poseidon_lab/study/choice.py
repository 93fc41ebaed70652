"""A choice: one set of candidates, applied to the kernel."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from poseidon_lab.calls.call import calls_in
from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.candidates.candidate import Picks, conflict
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.products.exploring import product_results, sampler_for
from poseidon_lab.reference.metrics import Metric, metric_for
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.findings import Rows
from poseidon_lab.solve.scoring import score
from poseidon_lab.study import calls, reasons, tables, tracing
from poseidon_lab.study.comparison import Comparison, compare
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.rows import checked_row
from poseidon_lab.study.shipping import packaging, patching, sources
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import Points, Program
from poseidon_lab.targets.registry import target_named
from poseidon_lab.targets.target import Target
from poseidon_lab.targets.timing import Timing
from poseidon_lab.upstream import exporting
from poseidon_lab.upstream.dialects import G2, dialect_named
from poseidon_lab.upstream.export import Export

if TYPE_CHECKING:
    import pandas as pd

# `compare` draws as many points for new inputs as a study is scored on, from a random stream of its own.
_COMPARED_POINTS = 4096
_COMPARISON_STREAM = 3


@dataclass(frozen=True, repr=False)
class Choice:
    """A version of the kernel. Get one from a study: `pick`, `most_accurate`, `apply` or `frontier`.

    >>> choice = study.frontier[-1]
    >>> choice.bits < 1 < study.baseline.bits
    True
    >>> print(f"{choice.jit()(1e9, 1.0):.6g}")
    -1e-09
    >>> study.baseline.rows, study.baseline.cost, study.baseline.predicted_error > 0.01
    ((), 1.0, True)
    >>> choice.evidence, choice.max_ulp < 10, sorted(choice.worst_input)
    ('fresh', True, ['b', 'k'])
    """

    _state: StudyState
    # It holds candidates and not their rows, since a failed transaction frees the rows that it had added.
    _candidates: Picks

    @property
    def _is_undone(self) -> bool:
        return any(candidate not in self._state.findings.row_of for candidate in self._candidates)

    @property
    def _picks(self) -> Picks:
        """Its candidates. It raises a LabError if the study no longer has one of them."""
        if self._is_undone:
            raise LabError(
                "This choice's rewrite was added in a transaction that failed. Add the rewrite again."
            )
        return self._candidates

    @property
    def rows(self) -> Rows:
        """Its rows of `study.candidates`."""
        return self._state.findings.rows(self._picks)

    @property
    def _worst_text(self) -> str:
        return self._state.runs.describe_worst(self._picks)

    @property
    def label(self) -> str:
        """Its name in tables, which lists the unit and the row of each pick, as in "R0 row 3 + PT0 row 12".

        >>> study.baseline.label
        'baseline'
        """
        return self._state.findings.label(self._picks)

    @property
    def cost(self) -> float:
        """The predicted cost, as a share of the baseline's."""
        return self._state.evaluation.cost(self._picks)

    @property
    def size(self) -> int:
        """The arithmetic operations, comparisons and conversions in its source, guards and fall-backs included.

        Each counts once, however often it runs, and an fma counts as two.

        >>> study.baseline.size
        8
        """
        return self._state.evaluation.size(self._picks)

    @property
    def why(self) -> str:
        """A sentence on why it works: where the kernel as written loses its digits, and what this choice does.

        >>> study.most_accurate(simplest=True).why
        'As written, ... cancels; the cure takes the mean error from ... bits: multiply by the conjugate, ...'
        """
        return reasons.why(self._state, self._picks)

    @property
    def valid_on(self) -> str:
        """The condition under which its changes are used, or "all inputs". Elsewhere it computes the kernel as written.

        >>> study.baseline.valid_on
        'all inputs'
        """
        return reasons.valid_on(self._state, self._picks)

    @property
    def predicted_error(self) -> float:
        """The model's error. It is NaN with a compensated sum or narrow storage, which only a run can judge."""
        return self._state.evaluation.predicted_error(self._picks)

    @property
    def error(self) -> float:
        """The measured mean relative error. Like `bits` and `max_ulp`, it is NaN with only a profile."""
        return self._state.runs.best_score(self._picks).relative

    @property
    def bits(self) -> float:
        """The measured mean bits of error."""
        return self._state.runs.best_score(self._picks).bits

    @property
    def max_ulp(self) -> float:
        """The worst error that was seen, which is no bound."""
        return self._state.runs.best_score(self._picks).max_ulp

    @property
    def points(self) -> int:
        """How many points `error` rests on."""
        return self._state.runs.figures(self._picks).points

    @property
    def error_interval(self) -> tuple[float, float]:
        """A 95% interval for the mean relative error."""
        return self._state.runs.error_interval(self._picks)

    @property
    def worst_input(self) -> dict[str, Any]:
        """The arguments at which `max_ulp` was seen. It is empty with only a profile.

        For a large call they are those of the worst window, which is small enough to trace.
        """
        worst = self._state.runs.figures(self._picks).worst
        arguments = worst.point.at(0) if worst else {}
        outputs = self._state.request.domain.output_shapes
        return {name: value for name, value in arguments.items() if name not in outputs}

    def confirm(self) -> "Choice":
        """Measure it on up to two million more points, attack it for its worst one, and return it.

        Its figures are those from then on. `pick` and `most_accurate` confirm what they return.

        >>> choice = study.frontier[0]
        >>> scored = choice.points
        >>> choice.confirm().points > scored
        True
        >>> lo, hi = choice.error_interval
        >>> lo <= choice.error <= hi
        True
        """
        self._state.runs.needed_scoring()
        self._state.ranking.confirm(self._picks)
        return self

    @property
    def evidence(self) -> str:
        """What its figures rest on, as one word.

        "fresh" means points that the search never saw, and "reused" points that it did. "emulated" means that a CPU
        stood in for the GPU, and "predicted" that a model judged the choice. "surrogate" means small windows of a large
        call, and "full-size" that call itself. "perturbed" means one small call and slightly changed copies of it.
        """
        state = self._state
        if not state.evaluation.by_runs:
            return "predicted"
        if state.runs.programs.scoring_target != state.request.target:
            return "emulated"
        if stand_in := state.request.domain.stand_in:
            is_measured_there = state.runs.figures(self._picks).worst_at_full_size and not stand_in.reduced_to
            return "full-size" if is_measured_there else stand_in.kind.value
        return "reused" if state.runs.needed_scoring().reused else "fresh"

    @property
    def doubts(self) -> list[str]:
        """The warnings that `pick` gives with it: that it fails at a valid point, or was tried on too few.

        >>> study.baseline.doubts
        []
        """
        return list(doubts_about_picks(self._state, self._picks))

    def conflicts(self, row: int) -> dict[int, str]:
        """Return those of its rows that cannot be picked with this row of `study.candidates`, each with the reason.

        >>> study.apply([0]).conflicts(1)
        {0: 'both belong to R0'}
        """
        findings = self._state.findings
        candidate = findings.candidates[checked_row(findings, row)]
        reasons = {}
        for picked_row, pick in zip(self.rows, self._picks):
            if pick is candidate:
                continue
            if reason := conflict(candidate, pick):
                reasons[picked_row] = reason
        return reasons

    @property
    def candidates(self) -> "pd.DataFrame":
        """Its rows of `study.candidates`, as a table."""
        return tables.candidates(self._state, self.rows)

    @property
    def operations(self) -> "pd.DataFrame":
        """A row per operation as written: its sensitivity, its local error, and what this choice makes of it.

        >>> operations = study.baseline.operations
        >>> operations.op[operations.local_error.idxmax()]
        'add'
        """
        return tables.operations(self._state, self._picks)

    @property
    def exportable(self) -> bool:
        """Whether Poseidon has a candidate for each of its picks."""
        return all(pick.item for pick in self._picks)

    @property
    def _exporter(self) -> exporting.Exporter:
        return exporting.Exporter(self._state.numbering, self._state.evaluation)

    @property
    def apply_rewrites(self) -> str:
        """The value for -poseidon-apply-rewrites. It warns where the string alone is not enough."""
        return self._exporter.string(self.rows, G2)

    def export(
        self, folder: str | PathLike[str], dialect: str = "G2", *, explain: str | PathLike[str] | None = None
    ) -> Export:
        """Write all that a Poseidon compile needs to apply this choice.

        `dialect` is the generation of Poseidon: "G2", "G3" or "G4". `explain` is an explain.json from a real
        compile, against which the numbering is checked.

        >>> choice = study.apply("PT0_0")
        >>> choice.exportable, choice.candidates.kind.item()
        (True, 'precision')
        >>> choice.export("out").apply_rewrites == choice.apply_rewrites
        True
        """
        return self._exporter.export(self.rows, Path(folder), dialect_named(dialect), explain)

    def jit(self, target: str | None = None, *, guard: bool = True) -> Callable[..., Any]:
        """Compile for "cpu" or "cuda". With `guard=False`, a rewrite also runs outside its range."""
        program = self._program(target, guard=guard)
        if isinstance(program, CpuProgram):
            program = program.with_warning(calls.miss_warning(self._state))
        return CompiledKernel(program, self._state.request.domain.output_shapes)

    def drop_in(self, target: str | None = None, threads: int = 1) -> DropIn:
        """Return a replacement for the Python function: it is called in the same way, and gives and changes the same.

        It takes arrays of any size. A call that the kernel was not made for goes to the original, with one warning,
        and is counted in the drop-in's `fallbacks`. A large call uses up to `threads` CPU threads.

        >>> def gap(x, step=1.0):
        ...     return np.sqrt(x + step) - np.sqrt(x)
        >>> better = lab.explore(gap, lab.call(np.geomspace(1, 1e16, 500))).most_accurate().drop_in()
        >>> gap(np.array([1e16])), better(np.array([1e16])), better.fallbacks
        (array([0.]), array([5.e-09]), 0)
        """
        return calls.drop_in(self._state, self._picks, self._target(target), threads)

    def package(self, folder: str | PathLike[str], *, name: str | None = None) -> Path:
        """Write a source package that `pip install` builds and that needs only NumPy, and return its folder.

        Its module and its function have the kernel's name, unless `name` gives the module another. The function is
        called as the drop-in is, and is a ufunc if it can be. The folder must be new, empty or an earlier package.

        >>> folder = study.baseline.package("fast_root")
        >>> [path.name for path in (folder / "src").iterdir()], (folder / "c" / "quadratic_root.h").exists()
        (['quadratic_root'], True)
        """
        return packaging.package(self._state, self._picks, folder, name)

    def _target(self, name: str | None) -> Target:
        return target_named(name) if name else self._state.request.target

    def _program(self, target: str | None, *, guard: bool = True) -> Program:
        return self._state.runs.programs.optimized(self._picks, self._target(target), guard=guard)

    def source(self, language: str, *, guard: bool = True, own_signature: bool = False) -> str:
        """Return self-contained "python", "c", "cuda", "fpcore" or "llvm" for one call of the kernel.

        "numpy" and "numba" give a module whose function takes arrays, and is called as the original is. NumPy cannot
        always give the same bits, so that text is scored, and its header has its own figures.

        The "c" of a C function of numbers is the user's own text, with the changes in it. `own_signature=True` gives
        that for any function from a C, C++ or CUDA file.

        >>> "double quadratic_root(double b, double k)" in study.baseline.source("c")
        True
        """
        return sources.source(self._state, self._picks, language, guard=guard, own_signature=own_signature)

    def patch(self, root: str | PathLike[str] | None = None) -> str:
        """Return a unified diff that puts it into the Python or C file that the kernel came from, for `git apply`.

        The paths are relative to `root`. By default that is the git work tree that holds the file, or else the current
        folder if the file is under it, or else the file's own folder. No file is changed.

        >>> study.baseline.patch()
        ''
        """
        return patching.patch(self._state, self._picks, root)

    def compare(self, inputs: Any = None, target: str | None = None) -> Comparison:
        """Run it beside the exact values: at the study's scoring points, or at `inputs`.

        `inputs` may be calls. Otherwise an argument that it does not name keeps the study's range or constant.

        >>> study.baseline.compare({"b": 5.0, "k": 4.0}).to_frame().got.item()
        -1.0
        """
        request = self._state.request
        if inputs is None:
            scoring = self._state.runs.needed_scoring()
            return compare(self._program(target), request.domain, scoring.sample, scoring.metric)
        domain = self._bound(inputs)
        return compare(self._program(target), domain, *self._sample_of(domain))

    def _sample_of(self, domain: Domain) -> tuple[Sample, Metric]:
        """Return points of new inputs with their exact values, and the metric for them."""
        request = self._state.request
        sampler = sampler_for(domain)
        rng = np.random.default_rng([request.options.run.seed, _COMPARISON_STREAM])
        if domain.rows:
            # The inputs are data, of which `draw` gives every row whatever the count.
            sample = sampler.from_points(domain.draw(rng, 0))
        else:
            sample = sampler.draw(rng, _COMPARED_POINTS)
        errors = request.options.errors
        metric = metric_for(
            domain.kernel.body, sample.points, errors.weights, errors.atol, product_results(sampler)
        )
        return sample, metric

    def time(self, target: str | None = None) -> Timing:
        """Measure the nanoseconds per point. The result has `.median`, `.spread` and `.device`.

        Its `.speedup_over_baseline` and `.speedup_over_original` say how many times as fast the choice is as the
        baseline, and as your own Python function.

        >>> study.baseline.time().median > 0
        True
        """
        return calls.time(self._state, [self._picks], self._target(target))[self._picks]

    @property
    def timing(self) -> Timing | None:
        """Its latest timing on the study's target, from `pick`, `time` or `measure`, or None if it has none.

        >>> study.baseline.time() == study.baseline.timing
        True
        """
        return self._state.runs.measured.timings.get(self._picks)

    def trace(self, point: Any = None, output: str | None = None) -> tracing.Trace:
        """Return the computed and exact value at each operation, as on the CPU, and what each adds to the error.

        `point` is a dict of arguments, or a point's number in `compare()`. By default it is the worst one, and of
        calls it is the worst among theirs.
        `output` labels the result to explain, as in `compare()`. By default it is the one with the most ULPs.

        >>> study.baseline.trace({"b": 1e9, "k": 1.0}).explanation
        'Cancellation in ...'
        """
        for pick in self._picks:
            if pick.change.why_untraceable:
                raise LabError(pick.change.why_untraceable)
        request = self._state.request
        points, index = self._traced_point(point)
        return tracing.trace(
            self._state.versions.function(self._picks),
            points,
            index,
            original=request.kernel.body,
            weights=request.options.errors.weights,
            output=output,
        )

    def _traced_point(self, point: Any) -> tuple[Points, Any]:
        """Return some points, and the position among them of the one that `trace` was asked for."""
        if calls_in(point):
            program = self._state.runs.programs.for_scoring(self._picks)
            figures, _ = score(program, *self._sample_of(self._bound(point)))
            assert figures.worst
            return figures.worst.point, 0
        if isinstance(point, Mapping):
            rng = np.random.default_rng(self._state.request.options.run.seed)
            return self._bound(point).draw(rng, 1), 0
        points = self._state.runs.needed_scoring().sample.points
        if point is not None:
            return points, point
        worst = self._state.runs.figures(self._picks).worst
        return (worst.point if worst else points), 0

    def _bound(self, inputs: Any) -> Domain:
        """Return `_domain_for` the inputs, or windows of it if it is too large for exact values."""
        return calls.small_enough(self._domain_for(inputs), self._state)

    def _domain_for(self, inputs: Any) -> Domain:
        """Bind new inputs to the study's kernel. Its ranges and constants fill in, but not its data."""
        domain = self._state.request.domain
        if given_calls := calls_in(inputs):
            inputs = calls.specs_for(domain.kernel, given_calls, self._state.request.options.run.seed)
        # The user's own points are taken whatever the kernel's precondition says of them.
        kernel = replace(domain.kernel, precondition=None, definition=domain.kernel.body)
        kept = {name: given for name, given in domain.given.items() if not domain.varies_as_data(name)}
        return bind(kernel, inputs, adapt=False, defaults=kept)

    def __repr__(self) -> str:
        if self._is_undone:
            return "<Choice from a transaction that failed>"
        if self._state.evaluation.by_runs:
            points = "1 point" if self.points == 1 else f"{self.points:,} points"
            figures = (
                f"relative error {self.error:.2g}, {self.bits:.2f} bits ({self.evidence}) on {points}; "
                f"worst seen {self.max_ulp:.3g} ULPs at {self._worst_text}"
            )
        else:
            figures = f"error {self.predicted_error:.2g} ({self.evidence})"
        if self.rows and (timing := self.timing):
            figures += f"; on {timing.device}, {timing.speedups}"
        return f"<Choice {self.label}: cost {self.cost:.2f}, size {self.size}, {figures}>"

    def _repr_html_(self) -> str:
        table = self.candidates.to_html() if self.rows else ""
        description = repr(self).removeprefix("<").removesuffix(">")
        why = f"<p>{html.escape(self.why)}</p>" if self.rows else ""
        return f"<p>{html.escape(description)}</p>{why}{table}"
