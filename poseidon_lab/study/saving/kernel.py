"""A study's kernel and its inputs as plain data, and back. No Python function is saved, only its IR."""

from collections.abc import Mapping
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from poseidon_lab.calls.origin import origin_of, read_origin
from poseidon_lab.frontends.commentary import commentary_of
from poseidon_lab.inputs.distributions import Distribution, Output
from poseidon_lab.inputs.domain import Domain, lost_predicate
from poseidon_lab.ir import stored
from poseidon_lab.ir.commentary import Commentary, read_commentary
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Access, Imported, Kernel, Launch, Precondition
from poseidon_lab.patches.python.finding import place_of
from poseidon_lab.study.listing import listing
from poseidon_lab.study.saving.places import with_folder, without_folder
from poseidon_lab.study.saving.stand_in import read_stand_in, write_stand_in


def write_domain(domain: Domain) -> dict[str, Any]:
    return {
        "kernel": _write_kernel(domain.kernel),
        "inputs": [[name, _write_source(source)] for name, source in domain.sources.items()],
        "outputs": list(domain.output_shapes.items()),
        "given": list(domain.given),
        "where": domain.where is not None,
        "stand_in": write_stand_in(domain.stand_in) if domain.stand_in else None,
    }


def read_domain(document: Mapping[str, Any], folder: Path) -> Domain:
    """Return the kernel with its inputs. Its source file is looked for in `folder`, which holds the study."""
    sources = {name: _read_source(source) for name, source in document["inputs"]}
    outputs = {name: tuple(shape) for name, shape in document["outputs"]}
    stand_in = read_stand_in(document["stand_in"]) if document.get("stand_in") else None
    specs: Mapping[str, Any] = sources
    if stand_in and stand_in.calls and not stand_in.lacks_inputs:
        # The user gave the real calls, and the sources are only the points that stand in for them.
        specs = stand_in.calls.arrays
    given = {name: Output(outputs[name]) if name in outputs else specs[name] for name in document["given"]}
    where = lost_predicate if document["where"] else None
    return Domain(_read_kernel(document["kernel"], folder), sources, outputs, where, given, stand_in=stand_in)


def _write_source(source: Any) -> Any:
    """Return an argument's distribution as a dict, and its array of data as it is."""
    return asdict(source) if isinstance(source, Distribution) else source


def _read_source(data: Any) -> Any:
    if isinstance(data, dict):
        return Distribution(data["kind"], data["lo"], data["hi"], tuple(data["shape"]))
    return data


def _write_kernel(kernel: Kernel) -> dict[str, Any]:
    origin = origin_of(kernel)
    place = place_of(kernel)
    return {
        "name": kernel.name,
        "body": stored.write_function(kernel.body),
        "canonical": stored.write_function(kernel.canonical),
        "listing": [[file, line, text] for (file, line), text in listing(kernel).items()],
        "precondition": _write_precondition(kernel.precondition) if kernel.precondition else None,
        "imported": _write_imported(kernel.imported) if kernel.imported else None,
        "calls": origin.write() if origin else None,
        "python": [without_folder(place[0]), place[1]] if place else None,
        "commentary": commentary_of(kernel).write(),
    }


def _read_kernel(data: Mapping[str, Any], folder: Path) -> Kernel:
    canonical = stored.read_function(data["canonical"])
    place = data.get("python")
    lines = {(file, line): text for file, line, text in data["listing"]}
    return Kernel(
        str(data["name"]),
        stored.read_function(data["body"]),
        precondition=_read_precondition(data["precondition"]) if data["precondition"] else None,
        imported=_read_imported(data["imported"], canonical, folder) if data["imported"] else None,
        saved=(canonical, lines),
        # A file from before format 4 has no such entry.
        origin=read_origin(data["calls"]) if data.get("calls") else None,
        python_place=(with_folder(str(place[0]), folder), str(place[1])) if place else None,
        commentary=read_commentary(data["commentary"]) if "commentary" in data else Commentary(),
    )


def _write_precondition(precondition: Precondition) -> list[Any]:
    test = stored.write_function(precondition.test) if precondition.test else None
    return [list(precondition.bounds.items()), test]


def _read_precondition(data: list[Any]) -> Precondition:
    bounds, test = data
    return Precondition(
        {name: (lo, hi) for name, (lo, hi) in bounds}, stored.read_function(test) if test else None
    )


def _write_imported(imported: Imported) -> dict[str, Any]:
    accesses = [[each.kind, each.buffers, stored.write_location(each.location)] for each in imported.accesses]
    return {
        "site": [imported.processor, imported.marked, imported.annotated],
        "symbol": imported.symbol,
        "file": without_folder(str(imported.file)),
        "flags": [without_folder(flag) for flag in imported.flags],
        "accesses": accesses,
        "launch": astuple(imported.launch) if imported.launch else None,
    }


def _read_imported(data: Mapping[str, Any], canonical: Function, folder: Path) -> Imported:
    """Return what is known of a compiled kernel. The file has no way to run its original or to launch it anew."""
    processor, marked, annotated = data["site"]
    return Imported(
        symbol=data["symbol"],
        file=Path(with_folder(data["file"], folder)),
        flags=tuple(with_folder(flag, folder) for flag in data["flags"]),
        processor=processor,
        marked=marked,
        annotated=annotated,
        canonical=canonical,
        accesses=tuple(_read_access(*row) for row in data["accesses"]),
        launch=Launch(*map(tuple, data["launch"])) if data["launch"] else None,
    )


def _read_access(kind: str, buffers: list[str] | None, location: list[Any] | None) -> Access:
    return Access(kind, None if buffers is None else tuple(buffers), stored.read_location(location))
