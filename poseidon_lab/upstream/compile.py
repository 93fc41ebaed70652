"""A kernel as a Poseidon compile will see it, with a study's candidates under the numbers that it will use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.candidates.units import Candidate
from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream import pins, replay
from poseidon_lab.upstream.dialects import Dialect, in_g2
from poseidon_lab.upstream.herbie_syntax import question, variable_names
from poseidon_lab.upstream.reports import Report


@dataclass(frozen=True, eq=False)
class Compile:
    # The user's file. A kernel that has none is compiled from `printed`, which the export holds.
    source: Path | None
    compiler_flags: tuple[str, ...]
    # Filed under the processor that is compiled for.
    costs: CostModel
    function: Function
    profile: Profile
    # Where clang has made a body of its own: the value in it for each of the study's values that it kept.
    counterparts: Mapping[Value, Value] | None = None
    printed: str = ""
    subgraphs: Sequence[Subgraph] = ()
    # By the study's rows, with each unit's rewrites in the order of their ordinals.
    candidates: Mapping[int, Candidate] = field(default_factory=dict)
    # Why the compile would not offer some of these rows. Their items mean something to the lab alone.
    lost: Mapping[int, str] = field(default_factory=dict)

    @property
    def printed_name(self) -> str:
        return f"{self.profile.name}.c"

    @cached_property
    def variables(self) -> dict[str, str]:
        return variable_names(self.subgraphs)

    @cached_property
    def offered(self) -> dict[int, Candidate]:
        return {row: candidate for row, candidate in self.candidates.items() if row not in self.lost}

    def counterpart(self, value: Value) -> Value | None:
        return value if self.counterparts is None else self.counterparts.get(value)

    def named_item(self, candidate: Candidate, dialect: Dialect) -> str:
        return pins.by_name(candidate, self.variables, self.profile.name, dialect)

    @cached_property
    def questions(self) -> dict[str, tuple[str, str]]:
        """What Poseidon asks Herbie for each unit that has rewrites: a precision, and an expression."""
        found = {}
        for candidate in self.offered.values():
            change = candidate.replacement
            if change and candidate.unit not in found:
                written = typed_operations(change.subgraph, {})[change.output]
                precision = format_of(candidate.unit).format.name
                found[candidate.unit] = precision, question(written, self.variables)
        return found

    def string(self, rows: Iterable[int], dialect: Dialect) -> str:
        picks = pins.in_step_order(self.candidates[row] for row in rows)
        if dialect.names_sites:
            return ",".join(self.named_item(pick, dialect) for pick in picks)
        return ",".join(str(pick.item) for pick in picks)

    def confirm(self, rows: Iterable[int], report: Report) -> None:
        """Raises unless the report has the same subgraphs, in the same order, and the same sweeps."""
        theirs = [row for row in report.subgraphs.to_dict("records") if row["id"].startswith("S")]
        if len(theirs) != len(self.subgraphs):
            raise LabError(
                f"The report has {len(theirs)} subgraphs, and the lab finds {len(self.subgraphs)}."
            )
        for row, subgraph in zip(sorted(theirs, key=lambda row: int(row["id"][1:])), self.subgraphs):
            if not self._has_outputs(subgraph, row["outputs"]):
                raise LabError(
                    f"The report's subgraph {row['id']} is not the lab's, so the units' numbers would differ."
                )
        listed = (row for row in report.candidates.to_dict("records") if isinstance(row["id"], str))
        summaries = {in_g2(row["id"]): str(row["name"]) for row in listed}
        for pick in (self.candidates[row] for row in rows):
            summary = summaries.get(str(pick.item), pick.name)
            if not pick.replacement and not summary.startswith(pick.name):
                raise LabError(
                    f"In the report {pick.item} is {summary!r}, not {pick.name!r}. Use its cost model."
                )

    def _has_outputs(self, subgraph: Subgraph, texts: Sequence[str | None]) -> bool:
        if len(texts) != len(subgraph.outputs):
            return False
        exprs = typed_operations(subgraph, {})
        is_single = subgraph.type.format.bits == 32
        for output, text in zip(subgraph.outputs, texts):
            own = replay.parse(question(exprs[output], self.variables))[0]
            if next(replay.bindings(own, replay.parse(text or "?")[0], {}, is_single), None) is None:
                return False
        return True
