"""Users' data: the columns of a DataFrame or a file, matched to a kernel's arguments."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import MAX_DATA_BYTES, reading, size_text, user_path
from poseidon_lab.inputs.delimited import read_delimited
from poseidon_lab.inputs.header import Positions, used_columns
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import Array
from poseidon_lab.targets.labels import as_array, is_pandas, stacked_columns

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".npy", ".npz")


class _BinaryTable(NamedTuple):
    # The names of all the columns in the file, for messages.
    names: list[str]
    # The columns that were loaded. They include all that an argument takes.
    columns: Mapping[str, Any]


def match_columns(headings: Sequence[str], params: Iterable[Param]) -> Positions:
    """Return the position of each argument's column, leaving out the arguments that have none.

    A heading that is exactly an argument's name belongs to that argument. Other headings are compared loosely, so
    that "Mass (kg)" is mass. A vector may have a column per element, such as w[0], w[1] or w_1, w_2. Two columns
    for one argument raise a LabError.
    """
    params_by_name = {param.name: param for param in params}
    loose_headings = {
        position: _loose_form(heading)
        for position, heading in enumerate(headings)
        if heading.strip() not in params_by_name
    }
    positions: dict[str, int | list[int]] = {}
    for name, param in params_by_name.items():
        matches = [position for position, heading in enumerate(headings) if heading.strip() == name]
        if not matches:
            loose_name = _loose_form(name)
            matches = [position for position, heading in loose_headings.items() if heading == loose_name]
        if len(matches) > 1:
            listed = " and ".join(f"{headings[position]!r} (column {position + 1})" for position in matches)
            raise LabError(f"The argument {name} could be {listed}. Rename one of them.")
        if matches:
            positions[name] = matches[0]
        elif param.rank == 1 and (elements := _element_columns(name, loose_headings)):
            positions[name] = elements
    return positions


def _loose_form(name: str) -> str:
    """Return a name without letter case, spaces, dashes, underscores, or a unit in parentheses."""
    return re.sub(r"[\s_-]+|\(.*\)\s*$", "", name.casefold())


def _element_columns(name: str, loose_headings: Mapping[int, str]) -> list[int]:
    """Return the positions of the headings that are `name` with an index, in the order of their indices."""
    pattern = re.compile(rf"{re.escape(_loose_form(name))}\[?(\d+)\]?")
    indices = {}
    for position, heading in loose_headings.items():
        if match := pattern.fullmatch(heading):
            indices[position] = int(match[1])
    return sorted(indices, key=lambda position: indices[position])


def from_columns(table: Any, params: Sequence[Param]) -> dict[str, Any]:
    """Return each argument's data from a DataFrame or a mapping. Columns that no argument takes are ignored."""
    headings = []
    columns = []
    for heading, column in table.items():
        headings.append(str(heading))
        columns.append(column)
    try:
        positions = match_columns(headings, params)
        return {name: _argument_data(columns, position) for name, position in positions.items()}
    except ValueError as error:
        raise LabError(f"The rows of an array's column must have one length: {error}") from None


def _argument_data(columns: Sequence[Any], position: int | list[int]) -> Any:
    """Return the data in one column, or in the columns of a vector's elements."""
    if isinstance(position, list):
        return stacked_columns([_to_array(columns[element]) for element in position])
    column = columns[position]
    array = _to_array(column)
    may_have_list_cells = array.dtype == object and array.size
    if may_have_list_cells:
        return _stack_cells(array)
    # A Series keeps its index, by which it is aligned with inputs that are given beside the table.
    return column if is_pandas(column) else array


def _to_array(column: Any) -> Array:
    return as_array(column) if is_pandas(column) else np.asanyarray(column)


def _stack_cells(column: Any) -> Array:
    """Turn a column with a list in each cell into an array with a row per cell. Missing cells are masked."""
    if not np.ma.isMaskedArray(column):
        return np.array(column.tolist())
    present = np.array(column.compressed().tolist())
    rows = np.ma.masked_array(np.zeros((len(column), *present.shape[1:]), present.dtype), mask=True)
    rows[~column.mask] = present
    return rows


def from_file(path: Path, params: Sequence[Param]) -> dict[str, Any]:
    """Return each argument's data from a file. Only buffers and arguments with a default may lack a column."""
    path = user_path(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise LabError(f"{path}: a file of inputs must end in one of {', '.join(SUFFIXES)}.")
    needed = [param for param in params if param.default is None and not param.written]
    if suffix in TEXT_SUFFIXES:
        return read_delimited(path, lambda row: match_columns(row, params), [param.name for param in needed])
    table = _read_binary(path, params, needed)
    data = from_columns(table.columns, params)
    for param in needed:
        if param.name not in data:
            raise LabError(f"{path} has nothing for {param.name}. It has {', '.join(table.names)}.")
    return data


def _read_binary(path: Path, params: Sequence[Param], needed: Sequence[Param]) -> _BinaryTable:
    """Read a Parquet file, an archive of NumPy arrays, or a single NumPy array.

    The columns of a single array belong to the `needed` arguments, or to all of `params` if none is needed.
    """
    with reading(path, MAX_DATA_BYTES):
        try:
            if path.suffix.lower() == ".parquet":
                return _read_parquet(path, params)
            data = np.load(path, allow_pickle=False)
            if not isinstance(data, np.ndarray):
                with data:
                    return _read_archive(path, data, params)
        except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise LabError(f"{path} cannot be read as a {path.suffix} file: {error}") from None
    columns = _array_columns(path, data, needed or params)
    return _BinaryTable(list(columns), columns)


def _used_names(names: Sequence[str], params: Sequence[Param]) -> list[str]:
    """Return the names of the columns that some argument takes."""
    return [names[position] for position in used_columns(match_columns(names, params))]


def _check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise LabError(
            f"{path} unpacks to more than {size_text(MAX_DATA_BYTES)}, which is the limit. "
            "Save a sample of its rows."
        )


def _read_archive(path: Path, archive: Any, params: Sequence[Param]) -> _BinaryTable:
    """Load the arrays of an open .npz file that some argument takes. Refuse them if they unpack to too many bytes."""
    used = _used_names(archive.files, params)
    members = [member for member in archive.zip.infolist() if member.filename.removesuffix(".npy") in used]
    _check_unpacked_size(path, sum(member.file_size for member in members))
    return _BinaryTable(archive.files, {name: archive[name] for name in used})


def _read_parquet(path: Path, params: Sequence[Param]) -> _BinaryTable:
    """Load the columns of a Parquet file that some argument takes. Refuse them if they unpack to too many bytes."""
    import pandas as pd
    from pyarrow import parquet  # type: ignore[import-untyped]

    dataset = parquet.ParquetDataset(path)
    names = dataset.schema.names
    used = _used_names(names, params)
    _check_unpacked_size(path, _unpacked_parquet_size(dataset, used))
    frame = pd.read_parquet(path, columns=used)
    # pandas may have made an index of a column that is needed.
    frame = frame.reset_index([name for name in frame.index.names if name in used])
    return _BinaryTable(names, {str(name): as_array(column) for name, column in frame.items()})


def _unpacked_parquet_size(dataset: Any, names: Sequence[str]) -> int:
    """Work out from the metadata how many bytes these columns will take in memory."""
    size = 0
    for chunk in _column_chunks(dataset):
        # The numbers of a column of lists are stored under a longer name.
        name = chunk.path_in_schema.partition(".list.")[0]
        if name in names:
            bytes_per_value = 4 if chunk.physical_type in ("FLOAT", "INT32") else 8
            size += chunk.num_values * bytes_per_value
    return size


def _column_chunks(dataset: Any) -> Iterator[Any]:
    """Yield the metadata of each column in each row group of a Parquet dataset."""
    for fragment in dataset.fragments:
        metadata = fragment.metadata
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            yield from map(group.column, range(group.num_columns))


def _array_columns(path: Path, data: Array, params: Sequence[Param]) -> dict[str, Array]:
    """Return the columns of a single array by name: its fields if it has any, or else a column for each argument.

    A single argument takes the whole array. For several, an array of any other shape raises a LabError.
    """
    if data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if len(params) == 1:
        return {params[0].name: data}
    if data.ndim != 2 or data.shape[1] != len(params) or any(param.rank for param in params):
        names = ", ".join(param.name for param in params)
        raise LabError(f"{path} has shape {data.shape}, not a column for each of {names}. Use a .npz file.")
    return {param.name: column for param, column in zip(params, data.T)}
