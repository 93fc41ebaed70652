"""Users' data: the columns of a DataFrame or a file, matched to a kernel's arguments."""

import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.inputs.delimited import read_delimited
from poseidon_lab.ir.function import Param

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".npy", ".npz")


def _plain(name: str) -> str:
    """Without letter case, spaces, or a unit in parentheses."""
    return re.sub(r"[\s_-]+|\(.*\)\s*$", "", name.casefold())


def match_columns(headings: Sequence[str], params: Iterable[Param]) -> dict[str, int | list[int]]:
    """The position of each argument's column. An array may have one per element: w[0], w[1] or w_1, w_2."""
    names = {param.name: param for param in params}
    found: dict[str, int | list[int]] = {}
    for name, param in names.items():
        exact = [i for i, heading in enumerate(headings) if heading.strip() == name]
        free = [(i, _plain(h)) for i, h in enumerate(headings) if h.strip() not in names]
        alike = exact or [i for i, heading in free if heading == _plain(name)]
        if len(alike) > 1:
            listed = " and ".join(f"{headings[i]!r} (column {i + 1})" for i in alike)
            raise LabError(f"The argument {name} could be {listed}. Rename one of them.")
        pattern = re.compile(rf"{re.escape(_plain(name))}\[?(\d+)\]?")
        elements = sorted((int(m[1]), i) for i, heading in free if (m := pattern.fullmatch(heading)))
        if alike:
            found[name] = alike[0]
        elif elements and param.rank == 1:
            found[name] = [i for _, i in elements]
    return found


def from_columns(columns: Any, params: Sequence[Param]) -> dict[str, Any]:
    """`columns` is a DataFrame or a mapping. Those that no argument takes are passed over."""
    headings, values = zip(*columns.items()) if len(list(columns)) else ((), ())

    def data(at: int | list[int]) -> Any:
        if isinstance(at, list):
            return np.column_stack([values[i] for i in at])
        column = np.asarray(values[at])
        # A table holds an array argument as a list in each cell.
        return np.array(column.tolist()) if column.dtype == object and column.size else column

    try:
        return {name: data(at) for name, at in match_columns(list(map(str, headings)), params).items()}
    except ValueError as error:
        raise LabError(f"The rows of an array's column must have one length: {error}") from None


def from_file(path: Path, params: Sequence[Param]) -> dict[str, Any]:
    suffix, needed = path.suffix.lower(), [p for p in params if p.default is None and not p.written]
    if suffix not in SUFFIXES:
        raise LabError(f"{path}: a file of inputs must end in one of {', '.join(SUFFIXES)}.")
    if suffix in TEXT_SUFFIXES:
        return read_delimited(path, lambda row: match_columns(row, params), [p.name for p in needed])
    columns = _binary_columns(path, needed or params)
    found = from_columns(columns, params)
    if missing := [param.name for param in needed if param.name not in found]:
        raise LabError(f"{path} has nothing for {missing[0]}. It has {', '.join(map(str, columns))}.")
    return found


def _binary_columns(path: Path, params: Sequence[Param]) -> Mapping[str, Any]:
    try:
        if path.suffix.lower() == ".parquet":
            import pandas as pd

            return {str(name): column for name, column in pd.read_parquet(path).items()}
        data = np.load(path, allow_pickle=False)
        if not isinstance(data, np.ndarray):
            with data:
                return dict(data)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise LabError(f"{path} cannot be read as a {path.suffix} file: {error}") from None
    if data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if len(params) == 1:
        return {params[0].name: data}
    if data.ndim != 2 or data.shape[1] != len(params) or any(param.rank for param in params):
        names = ", ".join(param.name for param in params)
        raise LabError(f"{path} has shape {data.shape}, not a column for each of {names}. Use a .npz file.")
    return {param.name: column for param, column in zip(params, data.T)}
