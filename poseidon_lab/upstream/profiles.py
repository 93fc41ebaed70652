"""Poseidon's .fpprofile files, in every generation."""

import hashlib
import re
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

_COLUMNS = {
    **{"MinRes": sweep.MIN, "MaxRes": sweep.MAX, "SumValue": sweep.SUM_VALUE, "SumSens": sweep.SUM_SENS},
    **{
        "SumGrad": sweep.SUM_GRAD,
        "SumAbsGrad": sweep.SUM_ABS_GRAD,
        "Exec": sweep.EXEC,
        "NumOperands": sweep.ARITY,
    },
}
_OPERAND_COLUMNS = (sweep.OPERAND_MIN, sweep.OPERAND_MAX, sweep.OPERAND_LEAST)
_GEOMETRY = {"MaxBlockDims": r"\d+\s+\d+\s+\d+", "MaxGridDims": r"\d+\s+\d+\s+\d+", "LaunchCount": r"\d+"}
_G3_KEYS = {*_GEOMETRY, "SiteId", "ReductionTrip", "CanonicalHash", "Executed", "TrafficArray", "Traffic"}
_MAX_STEM_BYTES, _KEPT_BYTES = 200, 160


def file_name(symbol: str, dialect: Dialect) -> str:
    stem = dialect.site(symbol) if dialect.names_sites else f"preprocess_{symbol}"
    if len(data := stem.encode()) > _MAX_STEM_BYTES:
        digest = (
            hashlib.md5(data, usedforsecurity=False).digest()[7::-1].hex()
            if dialect.names_sites
            else fnv1a(stem)
        )
        stem = f"{data[:_KEPT_BYTES].decode(errors='ignore')}~{digest}"
    return f"{stem}.fpprofile"


def _symbol(path: Path) -> str:
    return path.name.removesuffix(".fpprofile").removeprefix("preprocess_")


def find_profile(path: Path, name: str | None) -> Path:
    if not path.is_dir():
        return path
    files = sorted(path.glob("*.fpprofile"))
    if not files:
        raise LabError(f"{path} holds no .fpprofile file.")
    # On the host, G2 does not outline an annotated function, and so names its profile without the suffix.
    symbols = [name, name.removesuffix(ANNOTATED)] if name else []
    expected = {file_name(symbol, dialect) for symbol in symbols for dialect in DIALECTS.values()}
    exact = [file for file in files if file.name in expected]
    names = [([*plain_names(_symbol(file).removesuffix(ANNOTATED)), _symbol(file)], file) for file in files]
    return exact[0] if exact else pick(names, name, str(path))


def read_profile(path: str | PathLike[str], name: str | None = None) -> Profile:
    """Read an .fpprofile file, or from a folder of them the one for the function `name`."""
    file = find_profile(user_path(path), name)
    header: list[tuple[str, str]] = []
    fields: dict[int, tuple[int, dict[str, list[float]]]] = {}
    current: dict[str, list[float]] | None = None
    text = read_text(file)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        key, equals, value = map(str.strip, line.partition("="))
        try:
            if re.fullmatch(r"\d+", line):
                if int(line) in fields:
                    raise ValueError(f"slot {line} has a record already")
                current = fields.setdefault(int(line), (number, {}))[1]
            elif key in _COLUMNS or re.fullmatch(r"Operand\[[012]\]", key):
                if current is None or key in current:
                    raise ValueError(f"this {key} has no slot number above it")
                current[key] = _numbers(key, value)
            elif (
                equals and re.fullmatch(r"[A-Za-z]\w*", key) and re.fullmatch(_GEOMETRY.get(key, ".*"), value)
            ):
                header.append((key, value))
            elif line:
                raise ValueError(f"expected a slot number or Key = value, but found {excerpt(line, 80)!r}")
        except ValueError as error:
            raise LabError(f"{file}, line {number}: {error}.") from None
    if not fields and dict(header).get("Executed") != "0":
        raise LabError(f"{file}, line {text.count(chr(10)) + 1}: the file ends without a record.")
    return Profile(
        _symbol(file), tuple(header), {s: _record(file, s, *fields[s]) for s in fields}, _file=file
    )


def _numbers(key: str, text: str) -> list[float]:
    if key in ("Exec", "NumOperands"):
        if not text.isdigit() or (key == "NumOperands" and int(text) > 3):
            raise ValueError(f"{key} must be a count, not {text!r}")
    elif key not in _COLUMNS and not re.fullmatch(r"\[[^,]+(,[^,]+){1,2}\]", text):
        raise ValueError(f"expected [min, max], but found {text!r}")
    return [float(part) for part in (text.strip("[]").split(",") if key not in _COLUMNS else [text])]


def _record(file: Path, slot: int, line: int, fields: dict[str, list[float]]) -> Array:
    totals = np.full(sweep.COLUMNS, np.nan)
    operands = [f"Operand[{i}]" for i in range(int(fields.get("NumOperands", [0])[0]))]
    for key in (*_COLUMNS, *operands):
        if key not in fields and key not in ("SumValue", "SumAbsGrad"):
            raise LabError(
                f"{file}, line {line}: the record of slot {slot} has no {key}. Is the file cut short?"
            )
    for key in _COLUMNS.keys() & fields.keys():
        totals[_COLUMNS[key]] = fields[key][0]
    for position, key in enumerate(operands):
        for column, value in zip(_OPERAND_COLUMNS, fields[key]):
            totals[column + position] = value
    return totals


def write_profile(profile: Profile, folder: Path, dialect: Dialect) -> Path:
    own = dict(profile.header)
    renamed = {"RedTrip": "ReductionTrip"} if dialect.names_sites else {"ReductionTrip": "RedTrip"}
    header = [(renamed.get(key, key), value) for key, value in profile.header if dialect is not G1]
    if dialect.names_sites:
        if "CanonicalHash" not in own:
            raise LabError(
                f"{dialect.name} needs a CanonicalHash, and this profile has none. Save a study's profile instead."
            )
        header = [(key, value) for key, value in header if key in _G3_KEYS or key.startswith("Kappa")]
    # Upstream's CPU runs write the short form of a record, and its GPU runs and G3 the long one.
    long = dialect.names_sites or (dialect is G2 and "LaunchCount" in own)
    keys = list(_COLUMNS)
    if dialect.names_sites:
        keys.remove("SumValue")
    if not long:
        keys.remove("SumAbsGrad")
    lines = [f"{key} = {value}" for key, value in header]
    for slot, record in sorted(profile._records.items()):
        totals = record.copy()
        totals[sweep.SUM_ABS_GRAD] = np.fmax(totals[sweep.SUM_ABS_GRAD], abs(totals[sweep.SUM_GRAD]))
        totals[sweep.OPERAND_LEAST :] = np.nan_to_num(totals[sweep.OPERAND_LEAST :])
        if totals[sweep.EXEC]:
            lines.append(str(slot))
            lines += [
                f"\t{key} = {totals[_COLUMNS[key]]:{'.0f' if key in ('Exec', 'NumOperands') else '.17e'}}"
                for key in keys
            ]
            for position in range(int(totals[sweep.ARITY])):
                ends = ", ".join(
                    f"{totals[column + position]:.17e}" for column in _OPERAND_COLUMNS[: 2 + long]
                )
                lines.append(f"\tOperand[{position}] = [{ends}]")
    path = folder / file_name(profile.name, dialect)
    write_text(path, "\n".join([*lines, ""]))
    return path
