"""Turns a string of items, or an export's folder, into rows of a study, for `study.apply`.

An item with an ordinal, such as `R0_3`, can only select a candidate that the study has. An item with a name, such as
`R0=(+.f64 v0 v1)`, spells its rewrite out, so reading it adds that rewrite to a study that lacks it.

A string is written for a compile, which is one run of clang with Poseidon. So it has Poseidon's units, and calls the
inputs of subgraphs by Poseidon's variables v0, v1, ... Both may be numbered differently in the study. The package's
docstring defines the other terms.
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
    """Return the rows that a string or an export's folder selects, and the study's updated findings.

    The findings gain each rewrite that `given` spells out and that the study lacked or the user had removed. This
    warns where an item may have been misread.
    """
    importer = _Importer(numbering)
    if is_folder(given):
        rows = importer.read_folder(user_path(given))
    else:
        rows = importer.read_string(str(given))
    for message in importer.warnings:
        # The warning points at the user's line, past this function and `study.apply`.
        warn(message, stacklevel=3)
    return rows, importer.findings


class _Importer:
    """Reads one string or one folder into a study. Reading updates `findings` and appends to `warnings`."""

    def __init__(self, numbering: Numbering) -> None:
        self._numbering = numbering
        # The study's findings, with each rewrite that has been added or restored so far.
        self.findings = numbering.findings
        self.warnings: list[str] = []

    def read_string(self, text: str) -> list[int]:
        """Return the rows that a string selects, and note a warning if its ordinals may have meant other rewrites."""
        pins = read_pins(text, self._site_names())
        rows = []
        for pin in pins:
            compile_ = self._numbering.compile(G2 if pin.is_g2 else G3)
            if pin.name is None:
                rows.append(_row_by_ordinal(pin, compile_))
            else:
                rows += self._rows_by_poseidon_name(pin, compile_)
        rewrites_by_ordinal = [pin for pin in pins if pin.is_rewrite and pin.name is None]
        if warning := " ".join(self._ordinal_warnings(rewrites_by_ordinal)):
            self.warnings.append(warning)
        return rows

    def read_folder(self, folder: Path) -> list[int]:
        """Return the rows that an export selects, which its manifest names in the exporting study's own units."""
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

    def _rows_by_poseidon_name(self, pin: Pin, compile_: Compile) -> list[int]:
        """Return the rows for an item `unit=name` whose unit and variables are numbered as in `compile_`.

        If the item names a candidate that the compile offers, that candidate's row is the answer. Any other item,
        such as a rewrite that Herbie found, is read with its variables translated to the study's. Either way,
        `self.findings` may gain a rewrite, or get back one that the user had removed.
        """
        for row, candidate in compile_.offered.items():
            if candidate.unit == pin.unit and upstream_name(candidate, compile_.variables) == pin.name:
                return [self._restore(row)]
        return self._rows_by_name(pin, self._names_of_variables(compile_))

    def _names_of_variables(self, compile_: Compile) -> dict[str, str]:
        """Map each of Poseidon's variables v0, v1, ... in `compile_` to the study's name for the same input.

        A variable is left out if the study has no such input.
        """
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
        """Return the study's rows for an item `unit=name`. `variables` has the study's name for each of v0, v1, ...

        A rewrite gives one row for each output that it computes, and is added to `self.findings` if it is missing.
        Any other candidate must be in the study already, or this raises.
        """
        if pin.name and pin.is_rewrite:
            # Herbie may answer for several outputs at once, with an array of rewrites. The array has a unit of its
            # own, which does not say which outputs are meant.
            if elements := array_elements(pin.name):
                element_pins = [replace(pin, name=element) for element in elements]
                return [self._row_of_rewrite(each, variables, trust_unit=False) for each in element_pins]
            return [self._row_of_rewrite(pin, variables, trust_unit=True)]
        for row, candidate in enumerate(self.findings.candidates):
            if candidate.unit == pin.unit and candidate.name == pin.name:
                return [row]
        raise _no_such_candidate(pin)

    def _row_of_rewrite(self, pin: Pin, variables: Mapping[str, str], *, trust_unit: bool) -> int:
        """Return the row of the rewrite that a pin spells out, after adding or restoring it in `self.findings`.

        `trust_unit` says whether the pin's unit is evidence of which output is rewritten. A new rewrite that is far
        from that output's exact values also adds a warning.
        """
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
        """Put a row back into `self.findings` if the user had removed it, and return the row."""
        self.findings = self.findings.with_restored_row(row)
        return row

    def _add(self, rewrite: PlacedRewrite, unit: str) -> int:
        """Append a rewrite to `self.findings` as if the user had typed it, and return its row."""
        site = rewrite.site
        candidate = Candidate(
            unit=unit,
            kind="user",
            name=to_infix(rewrite.expr),
            change=Rewriting(site.subgraph, site.output, rewrite.expr),
            location=site.location,
            # This placeholder marks the candidate as exportable. `with_rewrite` assigns the real ordinal.
            item=f"{unit}_0",
        )
        self.findings = with_rewrite(self.findings, candidate)
        return len(self.findings.candidates) - 1

    def _ordinal_warnings(self, rewrites: Sequence[Pin]) -> Iterator[str]:
        """Yield a warning for each reason why these items may select other rewrites than their author meant.

        `rewrites` are the items that select a rewrite by its ordinal, such as `R0_3`. They may have been written by
        another study or by Poseidon, whose numbering can differ from this study's.
        """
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
    """Return the row whose item in the compile is the pin, or raise. Of equal rewrites, the first is returned."""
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
