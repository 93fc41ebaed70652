"""The lab's prediction of what a Poseidon compile of a kernel will see.

A compile is one run of clang with Poseidon. The package's docstring defines this and the other terms.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.numbering import format_of
from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream import pins
from poseidon_lab.upstream.dialects import Dialect
from poseidon_lab.upstream.herbie_syntax import question, variable_names


class Question(NamedTuple):
    """What Poseidon asks Herbie for the rewrites of one unit."""

    # The format that the answers are to compute in, such as "binary32".
    precision: str
    # The output's expression as written, in Herbie's syntax.
    expression: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Compile:
    """A kernel as Poseidon will see it, and the items that will select a study's candidates in it.

    `function` is the study's canonical body, unless the kernel had to be printed as C, which clang may rearrange. The
    subgraphs, the units and the ordinals may then all differ from the study's.
    """

    function: Function
    profile: Profile
    # The prices, with a header that names the processor that is compiled for.
    costs: CostModel
    # The user's file. A kernel that has none is compiled from the C in `printed`, which the export holds.
    source: Path | None = None
    printed: str = ""
    # With neither a file nor printed C, this says why Poseidon cannot be given the kernel.
    why_unprinted: str = ""
    compiler_flags: tuple[str, ...] = ()
    # If clang made `function`, this maps each of the study's values that clang kept to the same value in `function`.
    counterparts: Mapping[Value, Value] | None = None
    subgraphs: Sequence[Subgraph] = ()
    # The compile's version of each exportable candidate, by the study's row.
    candidates: Mapping[int, Candidate] = field(default_factory=dict)
    # The rows of `candidates` that Poseidon would not offer, each with the reason. Only the lab can read their items.
    lost: Mapping[int, str] = field(default_factory=dict)

    @property
    def printed_name(self) -> str:
        """The name of the file in an export that holds `printed`."""
        return f"{self.profile.name}.c"

    @cached_property
    def variables(self) -> dict[str, str]:
        """Poseidon's variable (v0, v1, ...) for each input of a subgraph, by the input's name in `function`."""
        return variable_names(self.subgraphs)

    @cached_property
    def offered(self) -> dict[int, Candidate]:
        """The candidates that Poseidon will really have, by the study's row."""
        return {row: candidate for row, candidate in self.candidates.items() if row not in self.lost}

    @cached_property
    def questions(self) -> dict[str, Question]:
        """The question that Poseidon will ask for each unit that has rewrites."""
        questions = {}
        for candidate in self.offered.values():
            replacement = candidate.replacement
            if replacement and candidate.unit not in questions:
                written = typed_operations(replacement.subgraph, {})[replacement.output]
                precision = format_of(candidate.unit).format.name
                questions[candidate.unit] = Question(precision, question(written, self.variables))
        return questions

    def counterpart(self, value: Value) -> Value | None:
        """Return the value of `function` that stands for the study's `value`, or None if clang did not keep it."""
        if self.counterparts is None:
            return value
        return self.counterparts.get(value)

    def named_item(self, candidate: Candidate, dialect: Dialect) -> str:
        """Return the item `function:unit=name` that selects the candidate in G3 and G4."""
        item = pins.by_name(candidate, self.variables, dialect)
        return f"{dialect.site(self.profile.name)}:{item}"

    def string(self, rows: Iterable[int], dialect: Dialect) -> str:
        """Return the value of -poseidon-apply-rewrites that selects these rows."""
        picks = pins.in_step_order(self.candidates[row] for row in rows)
        if dialect.names_sites:
            return ",".join(self.named_item(pick, dialect) for pick in picks)
        return ",".join(str(pick.item) for pick in picks)
