"""What a user must know before giving a string or an export to Poseidon.

The string is the value of -poseidon-apply-rewrites, and a compile is one run of clang with Poseidon. The package's
docstring defines the other terms.
"""

from collections.abc import Iterator

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.coverage import deleted_by_dce, never_run
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Rows
from poseidon_lab.upstream.dialects import Dialect
from poseidon_lab.upstream.differences import count_and_location
from poseidon_lab.upstream.gpu_roots import approximated_roots
from poseidon_lab.upstream.numbering import Numbering
from poseidon_lab.upstream.sampled_subgraph import SampledSubgraph
from poseidon_lab.upstream.ties import cuts_through_a_tie

# An error this many times the stated one is more than the noise of a sample.
_NOTABLY_WORSE = 2


class ExportWarnings:
    """The warnings about one choice for one generation of Poseidon. Each is one or two whole sentences."""

    def __init__(self, numbering: Numbering, evaluation: Evaluation, dialect: Dialect, rows: Rows) -> None:
        self._kernel = numbering.kernel
        self._options = numbering.options
        self._findings = numbering.findings
        self._compile = numbering.compile(dialect)
        self._evaluation = evaluation
        self._dialect = dialect
        self._rows = rows

    def for_string(self) -> list[str]:
        """Return the warnings for a string that is used without an export's folder."""
        return [*self._risks_of_string_alone(), *self._differences_in_code()]

    def for_folder(self) -> list[str]:
        """Return the warnings for an export's folder."""
        return [
            *self._differences_in_code(),
            *self._faults_of_source(),
            *self._other_processor(),
            *self._drop_rules_switched_off(),
        ]

    @property
    def _compiled_picks(self) -> list[Candidate]:
        """The picks, with the units and ordinals that they will have in the compile."""
        return [self._compile.candidates[row] for row in self._rows]

    def _risks_of_string_alone(self) -> Iterator[str]:
        """Yield a warning for each way in which the string, without an export's folder, may select something else.

        The string may be read by Poseidon, or by another study of the same kernel.
        """
        rewrite_items = []
        for row in self._rows:
            pick = self._findings.candidates[row]
            item = str(self._compile.candidates[row].item)
            if row in self._compile.lost:
                yield f"Only the lab can apply {item}: {self._compile.lost[row]}."
                continue
            if pick.retyping and cuts_through_a_tie(pick.retyping, self._findings.profile):
                yield (
                    f"{item} gives different formats to operations that are equally sensitive. Generations of Poseidon "
                    "order such a tie differently, unless they read the profile that choice.export(folder) writes."
                )
            if self._depends_on_calibration(pick):
                yield f"{item} depends on timed prices, so another study needs this cost model, or the export's folder."
            if pick.replacement:
                rewrite_items.append(item)
                if reason := self._why_ordinal_is_local(pick):
                    yield f"{item} {reason}, so another study needs the folder from choice.export to apply it."
        if rewrite_items:
            yield (
                f"{', '.join(rewrite_items)} selects the lab's rewrite only with the -poseidon-herbie-binary that "
                "choice.export(folder) writes. With Herbie itself it selects another."
            )

    def _depends_on_calibration(self, pick: Candidate) -> bool:
        """Whether the pick's item could mean another candidate once the prices have been measured again.

        A sweep whose name starts with "Funcs" narrows only the library calls that the prices show to be cheaper in
        binary32. On a GPU, the prices also steer the search for rewrites, and decide which formats are offered.
        """
        costs = self._findings.costs
        return costs.is_calibrated and (costs.is_gpu or pick.name.startswith("Funcs "))

    def _why_ordinal_is_local(self, rewrite: Candidate) -> str:
        """Return why a fresh study would not give this rewrite the same ordinal, or "" if it would.

        The reason is a phrase that follows the item in a sentence.
        """
        if rewrite.is_typed:
            return "is a typed rewrite"
        if self._findings.is_incomplete:
            return "comes from a search that was cut short"
        # A fresh study numbers the rewrites that its search finds in the order of their rows. A study that was
        # loaded from an earlier release's file (format 1) may have them in another order.
        of_unit = [other for other in self._findings.candidates if other.unit == rewrite.unit]
        searched = [other for other in of_unit if other.item and not other.is_typed]
        if any(other.item != f"{other.unit}_{ordinal}" for ordinal, other in enumerate(searched)):
            return "keeps the meaning that it had when this study was saved"
        return ""

    def _differences_in_code(self) -> Iterator[str]:
        """Yield the ways in which Poseidon's code will differ from the lab's, with or without an export."""
        if not self._rows:
            yield "To Poseidon an empty string means 'solve', not 'change nothing'. Leave this kernel unmarked."
        if self._options.partition.aggressive_dce:
            yield from self._deleted_operations()
        yield from self._missing_guards()
        for pick in self._compiled_picks:
            is_matrix_product = pick.unit.startswith("M")
            if is_matrix_product:
                yield (
                    f"{pick.item} counts on Poseidon offering the same products. "
                    f"In G3, {pick.unit}={pick.name} is safer."
                )
            if pick.holds_on:
                yield f"Poseidon applies no guard, and {pick.unit} holds only where {pick.holds_on}."
            if self._compile.costs.is_gpu and pick.retyping and approximated_roots(pick.retyping):
                yield (
                    f"For {pick.item} Poseidon takes the GPU's approximate square root, which is up to 2e-7 off. "
                    "The lab's own code rounds that root correctly."
                )

    def _deleted_operations(self) -> Iterator[str]:
        """Yield a warning if Poseidon's aggressive dead-code elimination deletes operations that do run."""
        function = self._compile.function
        profile = self._compile.profile
        if deleted := deleted_by_dce(function, profile) - never_run(function, profile):
            yield (
                f"With aggressive_dce, Poseidon deletes {count_and_location(function, deleted)}, and whatever used "
                "them is undefined. The lab's own code still computes them."
            )

    def _missing_guards(self) -> Iterator[str]:
        """Yield the warnings that arise because Poseidon applies the picks without the lab's guards.

        A comparison or a rounding may then go the other way, and the error may be notably worse than the study
        states.
        """
        runs = self._evaluation.runs
        guarding = runs.programs.versions.guarding
        if not guarding:
            return
        picks = self._findings.picks(self._rows)
        if decisions := guarding.decisions_reached(picks):
            lines = sorted({instr.location.line for instr in decisions if instr.location})
            place = f" on line {', '.join(map(str, lines))}" if lines else ""
            yield (
                f"In Poseidon's code, changed values reach a comparison or a rounding{place}, "
                "which may go the other way."
            )
        if picks and self._evaluation.by_runs:
            unguarded = runs.error_without_guards(picks)
            guarded = runs.score(picks).relative
            if unguarded > _NOTABLY_WORSE * guarded:
                yield f"Without the lab's guards, the mean error is {unguarded:.2g} in place of {guarded:.2g}."

    def _faults_of_source(self) -> Iterator[str]:
        """Yield what the user must still do to the kernel's source file before Poseidon will optimize it."""
        name = self._kernel.name
        imported = self._kernel.imported
        if not imported:
            return
        if not imported.file.exists():
            yield f"The compile needs {imported.file}, which is not there. Put the source beside the saved study."
        if not imported.marked:
            yield f"{name} is not marked for Poseidon in {imported.file.name} yet."
        elif imported.annotated and not self._compile.costs.is_gpu and not self._dialect.names_sites:
            yield (
                f"G2 ignores POSEIDON_OPTIMIZE on the host. Call {name} through __poseidon_fp_optimize, "
                "or export for a later generation."
            )

    def _other_processor(self) -> Iterator[str]:
        """Yield a warning if the picks are priced for one processor and compiled for another, and either is a GPU."""
        study_costs = self._findings.costs
        compile_costs = self._compile.costs
        priced_for = study_costs.header.get("native_arch", "a CPU")
        compiled_for = compile_costs.header["native_arch"]
        if priced_for != compiled_for and (study_costs.is_gpu or compile_costs.is_gpu):
            yield f"The pick was priced for {priced_for}, but is compiled for {compiled_for}."

    def _drop_rules_switched_off(self) -> Iterator[str]:
        """Yield a warning for each rule by which Poseidon would drop a picked rewrite, but for the export's flags."""
        for pick in self._compiled_picks:
            if pick.replacement:
                sampled = SampledSubgraph(pick.replacement.subgraph, self._compile.profile)
                for objection in sampled.verdict(pick.replacement).objections:
                    yield f"Poseidon would drop {pick.item}, since {objection}. The export switches that rule off."
