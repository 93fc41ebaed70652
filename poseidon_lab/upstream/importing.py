"""For `study.apply`: from a string or an export's folder to rows of a study.

An item with an ordinal can only select a candidate that the study has. An item with a name spells its rewrite out, so
reading it adds that rewrite to a study that lacks it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.numbering import format_of, unit_number
from poseidon_lab.candidates.rewriting import Rewriting
from poseidon_lab.errors import LabError, warn
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import user_path
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.ir.display import to_infix
from poseidon_lab.solve.findings import Findings
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import G2, G3
from poseidon_lab.upstream.format_1 import variables_of_format_1
from poseidon_lab.upstream.herbie_syntax import array_elements
from poseidon_lab.upstream.manifest import is_folder, read_exported_picks
from poseidon_lab.upstream.numbering import Numbering
from poseidon_lab.upstream.ordinals import with_rewrite
from poseidon_lab.upstream.pins import QUOTED_LENGTH, Pin, read_pins, upstream_name
from poseidon_lab.upstream.placing import PlacedRewrite, first_unit_shifted_by_arrays, place_rewrite

# With a median relative error above this, a rewrite has not even one bit right.
_UNRELATED_ERROR = 0.5


def rows_for(numbering: Numbering, given: str | PathLike[str]) -> tuple[list[int], Findings]:
    """Return the rows of a string or an export's folder, and the findings with any rewrite that they lacked."""
    importer = _Importer(numbering)
    if is_folder(given):
        rows = importer.read_folder(user_path(given))
    else:
        rows = importer.read_string(str(given))
    for message in importer.warnings:
        # The user's line is above this function and `study.apply`.
        warn(message, stacklevel=3)
    return rows, importer.findings


class _Importer:
    """Reads one string or one folder into a study."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        # The study's findings, with each rewrite that has been added or brought back so far.
        self.findings = numbering.findings
        self.warnings: list[str] = []

    def read_string(self, text: str) -> list[int]:
        """Return the rows that a string selects. Its items are in a compile's units and variables."""
        pins = read_pins(text, self._site_names())
        rows = []
        for pin in pins:
            compile_ = self._numbering.compile(G2 if pin.is_g2 else G3)
            if pin.name is None:
                rows.append(_row_by_ordinal(pin, compile_))
            else:
                rows += self._rows_by_compiled_name(pin, compile_)
        rewrites_by_ordinal = [pin for pin in pins if pin.is_rewrite and pin.name is None]
        if doubts := " ".join(self._doubts(rewrites_by_ordinal)):
            self.warnings.append(doubts)
        return rows

    def read_folder(self, folder: Path) -> list[int]:
        """Return the rows that an export selects. Its manifest names them in a study's units and variables."""
        kernel = self._numbering.kernel
        exported = read_exported_picks(folder, kernel.canonical_hash)
        variables = exported.variables
        if variables is None:
            variables = variables_of_format_1(kernel.canonical, self.findings.partition.subgraphs)
        rows = []
        for pin in read_pins(exported.string, site_names=()):
            rows += self._rows_by_name(pin, variables)
        return rows

    def _site_names(self) -> list[str]:
        """Return every name by which an item may refer to this kernel, the usual one first."""
        kernel = self._numbering.kernel
        profiled_name = self.findings.profile.name
        symbol = kernel.imported.symbol if kernel.imported else profiled_name
        return [G3.site(profiled_name), profiled_name, kernel.name, *plain_names(symbol)]

    def _rows_by_compiled_name(self, pin: Pin, compile_: Compile) -> list[int]:
        """Return the rows of an item whose name is written in the compile's variables."""
        for row, candidate in compile_.offered.items():
            if candidate.unit == pin.unit and upstream_name(candidate, compile_.variables) == pin.name:
                return [self._restore(row)]
        return self._rows_by_name(pin, self._names_of_variables(compile_))

    def _names_of_variables(self, compile_: Compile) -> dict[str, str]:
        """Return the study's name for each of the compile's variables v0, v1, ... that the study has too."""
        variable_of = {}
        for subgraph in compile_.subgraphs:
            for value in subgraph.inputs:
                variable_of[value] = compile_.variables[subgraph.names[value]]
        names = {}
        for subgraph in self.findings.partition.subgraphs:
            for value in subgraph.inputs:
                counterpart = compile_.counterpart(value)
                if counterpart and counterpart in variable_of:
                    names[variable_of[counterpart]] = subgraph.names[value]
        return names

    def _rows_by_name(self, pin: Pin, variables: Mapping[str, str]) -> list[int]:
        """Return the study's rows for an item with a name. `variables` has the study's name for each of v0, v1, ..."""
        if pin.name and pin.is_rewrite:
            # An array has a rewrite for each of several outputs, and its unit's number is that of none of them.
            if elements := array_elements(pin.name):
                element_pins = [replace(pin, name=element) for element in elements]
                return [self._row_of_rewrite(each, variables, trust_unit=False) for each in element_pins]
            return [self._row_of_rewrite(pin, variables, trust_unit=True)]
        for row, candidate in enumerate(self.findings.candidates):
            if candidate.unit == pin.unit and candidate.name == pin.name:
                return [row]
        raise _no_such_candidate(pin)

    def _row_of_rewrite(self, pin: Pin, variables: Mapping[str, str], *, trust_unit: bool) -> int:
        """Return the row of the rewrite that a pin spells out. It is added if the study does not have it."""
        rewrite = place_rewrite(self.findings, pin, variables, trust_unit=trust_unit)
        unit = self.findings.site_units[rewrite.site][format_of(pin.unit)]
        for row, candidate in enumerate(self.findings.candidates):
            if (
                candidate.unit == unit
                and candidate.replacement
                and candidate.replacement.expr is rewrite.expr
            ):
                return self._restore(row)
        if rewrite.median_error > _UNRELATED_ERROR:
            self.warnings.append(
                f"The rewrite for {pin.unit} is far off at most of this study's points. Is it from another kernel?"
            )
        return self._add(rewrite, unit)

    def _restore(self, row: int) -> int:
        """Bring a row back if the user had removed it, as an item that spells its rewrite out does, and return it."""
        self.findings = self.findings.with_restored_row(row)
        return row

    def _add(self, rewrite: PlacedRewrite, unit: str) -> int:
        """Append a rewrite to the candidates as one of the user's, and return its row."""
        site = rewrite.site
        candidate = Candidate(
            unit=unit,
            kind="user",
            name=to_infix(rewrite.expr),
            change=Rewriting(site.subgraph, site.output, rewrite.expr),
            location=site.location,
            # Any item marks it as exportable. `with_rewrite` gives it its real ordinal.
            item=f"{unit}_0",
        )
        self.findings = with_rewrite(self.findings, candidate)
        return len(self.findings.candidates) - 1

    def _doubts(self, rewrites: Sequence[Pin]) -> Iterator[str]:
        """Yield the reasons why the ordinals of these rewrites may have meant others where they were written."""
        if not rewrites:
            return
        if self.findings.is_incomplete:
            yield (
                "This study's search was cut short, so its ordinals may differ from another's. "
                "Pass the export's folder."
            )
        if ambiguous := [str(pin) for pin in rewrites if str(pin) in self.findings.ambiguous_items]:
            yield (
                f"When this study was saved, {', '.join(ambiguous)} had been given out for several rewrites. "
                "It now means the first of them. For another, pass its row or its export's folder."
            )
        first_shifted = first_unit_shifted_by_arrays(self.findings)
        if first_shifted is None:
            return
        if shifted := [str(pin) for pin in rewrites if unit_number(pin.unit) >= first_shifted]:
            yield (
                f"{', '.join(shifted)} is read as an export numbers it. A compile with -poseidon-herbie-arrays, "
                "the default, numbers these outputs otherwise: for its picks, pass its pin line or a report's row."
            )


def _row_by_ordinal(pin: Pin, compile_: Compile) -> int:
    """Return the first row that has the pin's item. Equal rewrites share one."""
    for row, candidate in compile_.candidates.items():
        if candidate.item == str(pin):
            return row
    raise _no_such_candidate(pin)


def _no_such_candidate(pin: Pin) -> LabError:
    item = excerpt(str(pin), QUOTED_LENGTH)
    message = f"This study has no candidate {item}. See the exportable rows of study.candidates."
    if pin.is_rewrite:
        message += " A typed rewrite, or one from a search that was cut short, needs the export's folder."
    return LabError(message)
