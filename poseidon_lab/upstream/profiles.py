"""Reads and writes Poseidon's .fpprofile files, in every generation.

A file has header lines `Key = value`, and then a record for each slot that ran. A record is the slot's number
on a line of its own, followed by a line `Key = value` for each total and `Operand[i] = [min, max]` for each
operand. The long form of a record adds SumAbsGrad, and each operand's least magnitude.

In memory a record is an array of totals, whose columns are named by the constants of `profiling.sweep`.
"""

import hashlib
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import read_text, user_path, write_text
from poseidon_lab.frontends.llvm.mangling import plain_names
from poseidon_lab.frontends.picking import pick
from poseidon_lab.ir.canonical import fnv1a
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.upstream.dialects import ANNOTATED, DIALECTS, G1, G2, Dialect

# These are the keys of a record in the order in which upstream needs them, each with its column of the totals.
_COLUMNS = {
    "MinRes": sweep.MIN,
    "MaxRes": sweep.MAX,
    "SumValue": sweep.SUM_VALUE,
    "SumSens": sweep.SUM_SENS,
    "SumGrad": sweep.SUM_GRAD,
    "SumAbsGrad": sweep.SUM_ABS_GRAD,
    "Exec": sweep.EXEC,
    "NumOperands": sweep.ARITY,
}
_COUNT_KEYS = ("Exec", "NumOperands")
# Each of these is missing from some generation's records.
_OPTIONAL_KEYS = ("SumValue", "SumAbsGrad")
# No operation has more operands than fma.
_MAX_OPERANDS = 3
_OPERAND_KEYS = tuple(f"Operand[{position}]" for position in range(_MAX_OPERANDS))
# These are the first operand's columns. Each further operand has the next ones.
_OPERAND_COLUMNS = (sweep.OPERAND_MIN, sweep.OPERAND_MAX, sweep.OPERAND_LEAST)
# These header lines describe a GPU's launch, and their values must match these patterns.
_GEOMETRY = {"MaxBlockDims": r"\d+\s+\d+\s+\d+", "MaxGridDims": r"\d+\s+\d+\s+\d+", "LaunchCount": r"\d+"}
# G3 refuses a header with any other key, apart from those that start with Kappa.
_G3_KEYS = {*_GEOMETRY, "SiteId", "ReductionTrip", "CanonicalHash", "Executed", "TrafficArray", "Traffic"}
# Upstream cuts a file's stem that is longer than _MAX_STEM_BYTES to _KEPT_STEM_BYTES, and appends a hash.
_MAX_STEM_BYTES = 200
_KEPT_STEM_BYTES = 160
# A line that cannot be read is quoted up to the width of a terminal.
_MAX_QUOTED_LENGTH = 80


def file_name(symbol: str, dialect: Dialect) -> str:
    """Return the name of the file in which a generation of Poseidon looks for the profile of the function `symbol`."""
    stem = dialect.site(symbol) if dialect.names_sites else f"preprocess_{symbol}"
    encoded = stem.encode()
    if len(encoded) <= _MAX_STEM_BYTES:
        return f"{stem}.fpprofile"
    if dialect.names_sites:
        md5 = hashlib.md5(encoded, usedforsecurity=False).digest()
        digest = f"{int.from_bytes(md5[:8], 'little'):016x}"
    else:
        digest = fnv1a(stem)
    start = encoded[:_KEPT_STEM_BYTES].decode(errors="ignore")
    return f"{start}~{digest}.fpprofile"


def _symbol_of(file: Path) -> str:
    return file.name.removesuffix(".fpprofile").removeprefix("preprocess_")


def _find_profile(folder: Path, name: str | None) -> Path:
    """Return the folder's profile of the function whose symbol or plain name is `name`.

    Without a name, the folder must hold exactly one profile. This raises unless exactly one fits.
    """
    files = sorted(folder.glob("*.fpprofile"))
    if not files:
        raise LabError(f"{folder} holds no .fpprofile file.")
    if name:
        # G2 moves an annotated body into a function with a suffix only on a GPU, so a CPU's profile lacks the suffix.
        symbols = (name, name.removesuffix(ANNOTATED))
        expected = {file_name(symbol, dialect) for symbol in symbols for dialect in DIALECTS.values()}
        for file in files:
            if file.name in expected:
                return file
    options = []
    for file in files:
        symbol = _symbol_of(file)
        options.append(([*plain_names(symbol.removesuffix(ANNOTATED)), symbol], file))
    return pick(options, name, str(folder))


@dataclass
class _Record:
    """A slot's record as the file has it: the line that it starts on, and the numbers under each key."""

    slot: int
    line: int
    numbers: dict[str, list[float]] = field(default_factory=dict)


class _ProfileParser:
    """Sorts the lines of a file into its header and its records."""

    def __init__(self) -> None:
        self.header: list[tuple[str, str]] = []
        self.records: dict[int, _Record] = {}
        self._current: _Record | None = None

    def add_line(self, line: str, number: int) -> None:
        """Add a line to the header or to a record, or raise a `ValueError` that says what is wrong with it."""
        key, equals, value = (part.strip() for part in line.partition("="))
        if line.isdecimal():
            slot = int(line)
            if slot in self.records:
                raise ValueError(f"slot {line} has a record already")
            self._current = _Record(slot, number)
            self.records[slot] = self._current
        elif key in _COLUMNS or key in _OPERAND_KEYS:
            if self._current is None or key in self._current.numbers:
                raise ValueError(f"this {key} has no slot number above it")
            self._current.numbers[key] = _parse_numbers(key, value)
        elif equals and _is_header_entry(key, value):
            self.header.append((key, value))
        elif line:
            quoted = excerpt(line, _MAX_QUOTED_LENGTH)
            raise ValueError(f"expected a slot number or Key = value, but found {quoted!r}")


def read_profile(path: str | PathLike[str], name: str | None = None) -> Profile:
    """Read an .fpprofile file, or from a folder of them the one for the function `name`."""
    file = user_path(path)
    if file.is_dir():
        file = _find_profile(file, name)
    lines = read_text(file).split("\n")
    parser = _ProfileParser()
    for number, line in enumerate(lines, start=1):
        try:
            parser.add_line(line.strip(), number)
        except ValueError as error:
            raise LabError(f"{file}, line {number}: {error}.") from None
    never_ran = dict(parser.header).get("Executed") == "0"
    if not parser.records and not never_ran:
        raise LabError(f"{file}, line {len(lines)}: the file ends without a record.")
    totals = {slot: _totals(record, file) for slot, record in parser.records.items()}
    return Profile(_symbol_of(file), tuple(parser.header), totals, _file=file)


def _is_header_entry(key: str, value: str) -> bool:
    """Say whether a line may stand in the header. Unknown keys may, since generations differ in theirs."""
    if key in _GEOMETRY:
        return bool(re.fullmatch(_GEOMETRY[key], value))
    return bool(re.fullmatch(r"[A-Za-z]\w*", key))


def _parse_numbers(key: str, text: str) -> list[float]:
    """Return the one number of a total, or the two or three of an operand. Raise a `ValueError` if it is malformed."""
    if key in _OPERAND_KEYS:
        if not re.fullmatch(r"\[[^,]+(,[^,]+){1,2}\]", text):
            raise ValueError(f"expected [min, max], but found {text!r}")
        return [float(part) for part in text.strip("[]").split(",")]
    if key in _COUNT_KEYS:
        is_count = text.isdigit() and (key == "Exec" or int(text) <= _MAX_OPERANDS)
        if not is_count:
            raise ValueError(f"{key} must be a count, not {text!r}")
    return [float(text)]


def _totals(record: _Record, file: Path) -> Array:
    """Return a record as an array of totals, with NaN for each optional field that it lacks.

    This raises if the record lacks a required field.
    """
    (arity,) = record.numbers.get("NumOperands", [0])
    operand_keys = _OPERAND_KEYS[: int(arity)]
    for key in (*_COLUMNS, *operand_keys):
        if key not in record.numbers and key not in _OPTIONAL_KEYS:
            raise LabError(
                f"{file}, line {record.line}: the record of slot {record.slot} has no {key}. "
                "Is the file cut short?"
            )
    totals = np.full(sweep.COLUMNS, np.nan)
    for key, column in _COLUMNS.items():
        if key in record.numbers:
            totals[column] = record.numbers[key][0]
    for position, key in enumerate(operand_keys):
        for column, value in zip(_OPERAND_COLUMNS, record.numbers[key]):
            totals[column + position] = value
    return totals


def write_profile(profile: Profile, folder: Path, dialect: Dialect) -> Path:
    """Write a profile into `folder` as that generation of Poseidon reads it, and return the file."""
    lines = [f"{key} = {value}" for key, value in _header_for(profile, dialect)]
    # Upstream's CPU runs write the short form of a record, and its GPU runs and G3 the long one.
    long_form = dialect.names_sites or (dialect is G2 and "LaunchCount" in dict(profile.header))
    for slot, totals in sorted(profile._records.items()):
        if totals[sweep.EXEC]:
            lines.append(str(slot))
            lines += _record_lines(_with_long_form_fields(totals), dialect, long_form=long_form)
    path = folder / file_name(profile.name, dialect)
    write_text(path, "".join(f"{line}\n" for line in lines))
    return path


def _header_for(profile: Profile, dialect: Dialect) -> list[tuple[str, str]]:
    """Return the profile's header lines that a generation accepts, with that generation's spelling of the keys.

    This raises for G3 and G4 if the profile has no CanonicalHash.
    """
    if dialect is G1:
        return []
    if not dialect.names_sites:
        return [("RedTrip" if key == "ReductionTrip" else key, value) for key, value in profile.header]
    if "CanonicalHash" not in dict(profile.header):
        raise LabError(
            f"{dialect.name} needs a CanonicalHash, and this profile has none. Save a study's profile instead."
        )
    header = [("ReductionTrip" if key == "RedTrip" else key, value) for key, value in profile.header]
    return [(key, value) for key, value in header if key in _G3_KEYS or key.startswith("Kappa")]


def _with_long_form_fields(totals: Array) -> Array:
    """Return a copy of the totals in which each field that a short record lacks is set to a lower bound.

    The bound is |SumGrad| for SumAbsGrad, and 0 for an operand's least magnitude.
    """
    totals = totals.copy()
    totals[sweep.SUM_ABS_GRAD] = np.fmax(totals[sweep.SUM_ABS_GRAD], abs(totals[sweep.SUM_GRAD]))
    totals[sweep.OPERAND_LEAST :] = np.nan_to_num(totals[sweep.OPERAND_LEAST :])
    return totals


def _record_lines(totals: Array, dialect: Dialect, *, long_form: bool) -> list[str]:
    """Return the lines of a record that follow its slot number."""
    keys = list(_COLUMNS)
    operand_columns = list(_OPERAND_COLUMNS)
    if dialect.names_sites:
        keys.remove("SumValue")
    if not long_form:
        keys.remove("SumAbsGrad")
        operand_columns.remove(sweep.OPERAND_LEAST)
    lines = []
    for key in keys:
        number_format = ".0f" if key in _COUNT_KEYS else ".17e"
        lines.append(f"\t{key} = {totals[_COLUMNS[key]]:{number_format}}")
    for position in range(int(totals[sweep.ARITY])):
        numbers = ", ".join(f"{totals[column + position]:.17e}" for column in operand_columns)
        lines.append(f"\t{_OPERAND_KEYS[position]} = [{numbers}]")
    return lines
