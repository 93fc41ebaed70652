"""Users' data: the columns of a DataFrame or a file, matched to a kernel's arguments."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import MAX_DATA_BYTES, reading, size_text, user_path
from poseidon_lab.inputs.delimited import read_delimited
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.labels import as_array, is_pandas, side_by_side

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
            return side_by_side([_array(values[i]) for i in at])
        column = _array(values[at])
        if column.dtype == object and column.size:
            return _from_cells(column)
        # A Series keeps its index, by which it is aligned with inputs that are given beside the table.
        return values[at] if is_pandas(values[at]) else column

    try:
        return {name: data(at) for name, at in match_columns(list(map(str, headings)), params).items()}
    except ValueError as error:
        raise LabError(f"The rows of an array's column must have one length: {error}") from None


def _array(column: Any) -> Any:
    return as_array(column) if is_pandas(column) else np.asanyarray(column)


def _from_cells(column: Any) -> Any:
    """A table holds an array argument as a list in each cell."""
    if not np.ma.isMaskedArray(column):
        return np.array(column.tolist())
    present = np.array(column.compressed().tolist())
    rows = np.ma.masked_array(np.zeros((len(column), *present.shape[1:]), present.dtype), mask=True)
    rows[~column.mask] = present
    return rows


def from_file(path: Path, params: Sequence[Param]) -> dict[str, Any]:
    path = user_path(path)
    suffix, needed = path.suffix.lower(), [p for p in params if p.default is None and not p.written]
    if suffix not in SUFFIXES:
        raise LabError(f"{path}: a file of inputs must end in one of {', '.join(SUFFIXES)}.")
    if suffix in TEXT_SUFFIXES:
        return read_delimited(path, lambda row: match_columns(row, params), [p.name for p in needed])
    names, columns = _binary_columns(path, params, needed)
    found = from_columns(columns, params)
    if missing := [param.name for param in needed if param.name not in found]:
        raise LabError(f"{path} has nothing for {missing[0]}. It has {', '.join(names)}.")
    return found


def _binary_columns(
    path: Path, params: Sequence[Param], needed: Sequence[Param]
) -> tuple[list[str], Mapping[str, Any]]:
    """The names of all columns, and those columns that an argument takes."""
    with reading(path, MAX_DATA_BYTES):
        try:
            if path.suffix.lower() == ".parquet":
                return _parquet_columns(path, params)
            data = np.load(path, allow_pickle=False)
            if not isinstance(data, np.ndarray):
                with data:
                    return _archived_columns(path, data, params)
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise LabError(f"{path} cannot be read as a {path.suffix} file: {error}") from None
    columns = _array_columns(path, data, needed or params)
    return list(columns), columns


def _taken(names: Sequence[str], params: Sequence[Param]) -> list[str]:
    return [
        names[i] for i in sorted({i for at in match_columns(names, params).values() for i in np.ravel(at)})
    ]


def _check_unpacked(path: Path, size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise LabError(
            f"{path} unpacks to more than {size_text(MAX_DATA_BYTES)}, which is the limit. "
            "Save a sample of its rows."
        )


def _archived_columns(path: Path, archive: Any, params: Sequence[Param]) -> tuple[list[str], dict[str, Any]]:
    taken = _taken(archive.files, params)
    members = [member for member in archive.zip.infolist() if member.filename.removesuffix(".npy") in taken]
    _check_unpacked(path, sum(member.file_size for member in members))
    return archive.files, {name: archive[name] for name in taken}


def _parquet_columns(path: Path, params: Sequence[Param]) -> tuple[list[str], dict[str, Any]]:
    import pandas as pd
    from pyarrow import parquet  # type: ignore[import-untyped]

    dataset = parquet.ParquetDataset(path)
    names = dataset.schema.names
    taken = _taken(names, params)
    size = 0
    for metadata in (fragment.metadata for fragment in dataset.fragments):
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                # The numbers of a column of lists are stored under a longer name.
                if chunk.path_in_schema.partition(".list.")[0] in taken:
                    size += chunk.num_values * (4 if chunk.physical_type in ("FLOAT", "INT32") else 8)
    _check_unpacked(path, size)
    frame = pd.read_parquet(path, columns=taken)
    frame = frame.reset_index([name for name in frame.index.names if name in taken])
    return names, {str(name): as_array(column) for name, column in frame.items()}


def _array_columns(path: Path, data: Array, params: Sequence[Param]) -> dict[str, Array]:
    if data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if len(params) == 1:
        return {params[0].name: data}
    if data.ndim != 2 or data.shape[1] != len(params) or any(param.rank for param in params):
        names = ", ".join(param.name for param in params)
        raise LabError(f"{path} has shape {data.shape}, not a column for each of {names}. Use a .npz file.")
    return {param.name: column for param, column in zip(params, data.T)}
