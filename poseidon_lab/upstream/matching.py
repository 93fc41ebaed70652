"""Finds, for a candidate of a study, the candidate of a Poseidon compile that makes the same change.

The two can differ in their unit, ordinal and variables. Clang may have rearranged the kernel, and the generations of
Poseidon do not agree on whether an operation that never ran belongs to a subgraph.

A compile is one run of clang with Poseidon, and a `Compile` is the lab's prediction of it. The counterpart of a
study's value is the same value in the compile's function.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.numbering import format_of, rewrite_units
from poseidon_lab.candidates.precision import sweeps_of
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import Expr, substitute, var, walk
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import EMULATED, Type
from poseidon_lab.ir.values import Value
from poseidon_lab.options import Options
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.ordinals import with_ordinal
from poseidon_lab.upstream.sampled_subgraph import SampledSubgraph

# This takes the place of a unit's name for an output that Poseidon does not ask Herbie about.
_NO_UNIT = "none"


class CandidateMatcher:
    """Translates a study's candidates into those of one compile."""

    def __init__(self, compile_: Compile, options: Options, never_run: set[Value]) -> None:
        """Predict the compile's units and sweeps. `never_run` has the study's operations that no point reached."""
        self._compile = compile_
        self._options = options
        self._never_run = never_run
        subgraphs = compile_.subgraphs
        self._units = rewrite_units(subgraphs, [], compile_.profile, itertools.repeat(_NO_UNIT))
        self._sampled = {subgraph: SampledSubgraph(subgraph, compile_.profile) for subgraph in subgraphs}
        self._sweeps = {subgraph: self._kept_sweeps(subgraph) for subgraph in subgraphs}

    def match(self, candidate: Candidate) -> Candidate:
        """Return the compile's version of the candidate, or raise a LabError that says why it has none."""
        if candidate.replacement:
            return self._match_rewrite(candidate, candidate.replacement)
        if candidate.retyping:
            return self._match_retyping(candidate, candidate.retyping)
        # Any other change, such as a raised product, is in no subgraph and keeps its item.
        return candidate

    def _kept_sweeps(self, subgraph: Subgraph) -> list[Candidate]:
        """Return the precision changes that Poseidon will keep for one of its subgraphs, with their ordinals.

        A sweep without an item is one that only the lab has. In strict mode, Poseidon also drops a sweep that
        overflows.
        """
        compile_ = self._compile
        number = compile_.subgraphs.index(subgraph)
        kept: list[Candidate] = []
        for candidate in sweeps_of(
            subgraph, number, compile_.profile, compile_.costs, self._options.precision
        ):
            assert candidate.retyping
            if not candidate.item:
                continue
            if self._options.pricing.strict_mode and self._sampled[subgraph].overflows(candidate.retyping):
                continue
            kept.append(with_ordinal(candidate, len(kept)))
        return kept

    def _match_rewrite(self, candidate: Candidate, replacement: Replacement) -> Candidate:
        """Restate a rewrite with the compile's unit, output and variables, or raise if Poseidon would not offer it.

        The caller assigns the ordinal.
        """
        subgraph = self._subgraph_with(candidate, [replacement.output])
        output = self._compile.counterpart(replacement.output)
        if output is None or output not in subgraph.outputs:
            raise self._no_match(candidate)
        unit = self._units[subgraph, output][format_of(candidate.unit)]
        if unit == _NO_UNIT:
            raise self._no_match(candidate)
        renaming = self._renaming(replacement.subgraph, subgraph, output)
        # Poseidon drops a rewrite that reads an input which the output as written does not.
        if any(node.op == "var" and node not in renaming for node in walk(replacement.expr)):
            raise self._no_match(candidate)
        change = Rewriting(subgraph, output, substitute(replacement.expr, renaming))
        return replace(candidate, unit=unit, change=change)

    def _renaming(self, studied: Subgraph, compiled: Subgraph, output: Value) -> dict[Expr, Expr]:
        """Map each variable of the study's subgraph to the same input of the compile's subgraph.

        Only the inputs on which `output`, a value of the compile's subgraph, depends are included.
        """
        operands = {arg for instr in compiled.cone(output) for arg in instr.args}
        inputs_read = operands & set(compiled.inputs)
        renaming = {}
        for value in studied.inputs:
            counterpart = self._compile.counterpart(value)
            if counterpart and counterpart in inputs_read:
                variable = var(studied.names[value], value.type)
                renaming[variable] = var(compiled.names[counterpart], counterpart.type)
        return renaming

    def _match_retyping(self, candidate: Candidate, retyping: Edit) -> Candidate:
        """Return the compile's sweep that gives each operation the same format as `retyping`, or raise if none does."""
        needs_gpu = any(type_ in EMULATED for type_ in retyping.formats.values())
        if needs_gpu and not self._compile.costs.is_gpu:
            raise LabError(f"Poseidon offers {candidate.name} only in a CUDA kernel. Load it from a .cu file")
        operations = retyping.subgraph.members - self._never_run
        subgraph = self._subgraph_with(candidate, retyping.subgraph.outputs)
        # Only the counterparts of the study's operations are constrained. One that clang added may have any format.
        required = {}
        for value in operations:
            counterpart = self._compile.counterpart(value)
            if counterpart and counterpart in subgraph.members:
                required[counterpart] = retyping.formats.get(value, value.type)
        agreeing = [sweep for sweep in self._sweeps[subgraph] if _gives_formats(sweep, required)]
        for sweep in agreeing:
            if sweep.name == candidate.name:
                return sweep
        # A sweep with another name is the same change only if the format of every operation could be compared.
        if agreeing and len(required) == len(operations):
            return agreeing[0]
        raise self._no_match(candidate)

    def _subgraph_with(self, candidate: Candidate, outputs: Iterable[Value]) -> Subgraph:
        """Return the compile's subgraph that computes the study's `outputs`, ignoring outputs that never ran.

        This raises if there is no such subgraph, or if Poseidon would drop all of that subgraph's candidates.
        """
        counterparts = {
            self._compile.counterpart(output) for output in outputs if output not in self._never_run
        }
        for subgraph, sampled in self._sampled.items():
            if counterparts and counterparts <= subgraph.members:
                if sampled.why_unpriced:
                    raise LabError(f"Poseidon would drop {candidate.unit}: {sampled.why_unpriced}")
                return subgraph
        raise self._no_match(candidate)

    def _no_match(self, candidate: Candidate) -> LabError:
        """Return the error for a candidate that the compile lacks, which names the likeliest cause."""
        went_through_clang = self._compile.counterparts is not None
        if went_through_clang:
            return LabError(
                f"clang rearranges the code of {candidate.unit}, so Poseidon would not see that candidate. "
                "Save study.baseline.source('c') to a file, load it, and choose there"
            )
        if self._never_run:
            return LabError(
                f"Some operations never ran, so this generation of Poseidon would not see {candidate.unit} "
                "as the study does. Give inputs that reach them"
            )
        return LabError(f"Poseidon would not offer {candidate.name} with this cost model")


def _gives_formats(sweep: Candidate, required: Mapping[Value, Type]) -> bool:
    """Whether the sweep leaves each operation in `required` with the format that `required` gives it."""
    assert sweep.retyping
    formats = sweep.retyping.formats
    return all(formats.get(value, value.type) is type_ for value, type_ in required.items())
