"""The container of a saved study: a zip of one JSON document and the arrays that it refers to."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import write_bytes

FORMAT = 3
_DOCUMENT = "study.json"
_MAX_UNPACKED_BYTES = 4 * 2**30


def write_archive(path: Path, document: dict[str, Any]) -> None:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:

        def stored(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            with archive.open(name := f"{len(archive.filelist)}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"$array": name}

        archive.writestr(_DOCUMENT, json.dumps({"format": FORMAT, **document}, default=stored))
    write_bytes(path, buffer.getvalue())


def read_archive(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.filelist) > _MAX_UNPACKED_BYTES:
                raise LabError(f"{path} unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB, the limit.")

            def restored(entry: dict[str, Any]) -> Any:
                if entry.keys() != {"$array"}:
                    return entry
                return np.load(io.BytesIO(archive.read(entry["$array"])), allow_pickle=False)

            text = archive.read(_DOCUMENT)
            if (version := json.loads(text)["format"]) > FORMAT:
                raise LabError(f"{path} is from a newer poseidon-lab (format {version}). Upgrade to read it.")
            return json.loads(text, object_hook=restored)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise LabError(f"{path} cannot be read: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, *MALFORMED) as error:
        raise damaged(path, error) from None


MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


def damaged(path: Path, error: Exception) -> LabError:
    return LabError(f"{path} is damaged, or is no saved study ({type(error).__name__}: {error}).")
