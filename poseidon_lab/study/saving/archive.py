"""The container of a saved study: a zip of one JSON document and the arrays that it refers to."""

import io
import json
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import write_bytes

FORMAT = 7
_DOCUMENT = "study.json"
# In the document, an object with only this key stands for the array in the member that it names.
_ARRAY = "$array"
# A study is read into memory whole, so a small zip that unpacks to more than a laptop holds is refused.
_MAX_UNPACKED_GIB = 4
# Reading a document of the wrong shape raises one of these.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


def write_archive(path: Path, document: dict[str, Any]) -> None:
    """Write the document. The zip is built in memory, so that a failure leaves an earlier file at `path` as it was."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        text = json.dumps({"format": FORMAT, **document}, default=partial(_stored, archive))
        archive.writestr(_DOCUMENT, text)
    write_bytes(path, buffer.getvalue())


def _stored(archive: zipfile.ZipFile, value: Any) -> Any:
    """Return JSON data for a NumPy value. An array becomes a member of the archive, and a reference to that."""
    if isinstance(value, np.generic):
        return value.item()
    name = f"{len(archive.filelist)}.npy"
    with archive.open(name, "w", force_zip64=True) as member:
        np.save(member, value, allow_pickle=False)
    return {_ARRAY: name}


def read_archive(path: Path) -> dict[str, Any]:
    """Return the document with its arrays in place. Nothing is unpickled, so a file cannot run code."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_document(archive, path)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, *MALFORMED) as error:
        raise damaged(path, error) from None


def _read_document(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if sum(member.file_size for member in archive.filelist) > _MAX_UNPACKED_GIB * 2**30:
        raise LabError(f"{path} unpacks to more than {_MAX_UNPACKED_GIB} GiB, the limit.")
    text = archive.read(_DOCUMENT)
    # The format is read first, since a newer one may store its arrays in another way.
    version = json.loads(text)["format"]
    if version > FORMAT:
        raise LabError(f"{path} is from a newer poseidon-lab (format {version}). Upgrade to read it.")
    return json.loads(text, object_hook=partial(_restored, archive))


def _restored(archive: zipfile.ZipFile, entry: dict[str, Any]) -> Any:
    """Return the array that a JSON object refers to, or any other object as it is."""
    if entry.keys() != {_ARRAY}:
        return entry
    return np.load(io.BytesIO(archive.read(entry[_ARRAY])), allow_pickle=False)


def damaged(path: Path, error: Exception) -> LabError:
    return LabError(f"{path} is damaged, or is no saved study ({type(error).__name__}: {error}).")
