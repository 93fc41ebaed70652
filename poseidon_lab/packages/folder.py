"""Puts a package's files in a folder, without ever losing a file of the user's."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text

# This file has the hash of each file that was written. It tells an earlier package from a folder of the user's.
RECORD = ".poseidon-package.json"
# setuptools copies the modules here when it builds, and would ship those of an earlier package again.
_BUILD_COPIES = "build/lib*"


def require_room(folder: Path) -> None:
    """Raise a LabError unless the folder is new, is empty or holds an earlier package that is as it was written."""
    try:
        _earlier_files(folder, {})
    except OSError as error:
        raise LabError(f"{folder} cannot be read: {error.strerror}.") from None


def write_package(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of the files or none. An earlier package's are replaced, and any others in its folder stay."""
    record = {name: _digest(data) for name, data in sorted(files.items())}
    files = {**files, RECORD: json.dumps(record, indent=2).encode() + b"\n"}
    is_new = not os.path.lexists(folder)
    try:
        earlier = _earlier_files(folder, files)
        try:
            _replace(folder, files, earlier)
        except BaseException:
            if is_new:
                _remove_if_empty(folder)
            raise
    except OSError as error:
        raise LabError(f"The package cannot be written to {folder}: {error.strerror}.") from None
    _remove_build_copies(folder, earlier)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _earlier_files(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Return the files of an earlier package in the folder. Raise a LabError if a file of the user's is in the way."""
    if not os.path.lexists(folder):
        return []
    if not folder.is_dir():
        raise LabError(f"{folder} is no folder. Give a new or an empty one for the package.")
    if not any(folder.iterdir()):
        return []
    record = _read_record(folder)
    present = [name for name in sorted({*record, *files} - {RECORD}) if os.path.lexists(folder / name)]
    for name in present:
        path = folder / name
        data = path.read_bytes() if path.is_file() else None
        if data is None or (_digest(data) != record.get(name) and data != files.get(name)):
            what = (
                "has been changed since the earlier package was written"
                if name in record
                else "is in the way"
            )
            raise LabError(f"{path} {what}. Move it away, or give another folder.")
    return [*present, RECORD]


def _read_record(folder: Path) -> dict[str, str]:
    refusal = LabError(f"{folder} holds files, and no earlier package. Give a new or an empty folder.")
    try:
        record = json.loads(read_text(folder / RECORD))
    except (LabError, ValueError):
        raise refusal from None
    if not isinstance(record, dict):
        raise refusal
    if any(not (folder / name).resolve().is_relative_to(folder.resolve()) for name in record):
        raise refusal
    return record


def _replace(folder: Path, files: Mapping[str, bytes], earlier: list[str]) -> None:
    """Write the files beside their places, and then swap them for the earlier ones by renaming, which can be undone."""
    scratch = folder / f".{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    moves = [(folder / name, scratch / f"old{number}") for number, name in enumerate(earlier)]
    done = []
    try:
        for number, (name, data) in enumerate(files.items()):
            (scratch / f"new{number}").write_bytes(data)
            moves.append((scratch / f"new{number}", folder / name))
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            done.append((source, target))
    except BaseException:
        # If this fails too, the earlier files are still in the scratch folder.
        for source, target in reversed(done):
            target.rename(source)
        _tidy(folder, scratch, list(files))
        raise
    _tidy(folder, scratch, earlier)


def _tidy(folder: Path, scratch: Path, names: list[str]) -> None:
    """Remove the scratch folder, and those folders of the named files that are now empty."""
    shutil.rmtree(scratch, ignore_errors=True)
    for name in names:
        for parent in PurePosixPath(name).parents[:-1]:
            _remove_if_empty(folder / parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _remove_build_copies(folder: Path, earlier: list[str]) -> None:
    modules = [name.removeprefix("src/") for name in earlier if name.startswith("src/")]
    packages = {PurePosixPath(name).parts[0] for name in modules}
    for copies in folder.glob(_BUILD_COPIES):
        for package in filter(str.isidentifier, packages):
            shutil.rmtree(copies / package, ignore_errors=True)
