"""A study's findings as plain data, and back."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.candidates.candidate import Remark
from poseidon_lab.candidates.change import Index
from poseidon_lab.candidates.partition import Partition
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir import stored
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.solve.findings import Findings
from poseidon_lab.study.request import Request
from poseidon_lab.study.saving.candidates import (
    ambiguous_items_of_format_1,
    read_candidate,
    with_ordinals_for_format_1,
    write_candidate,
)
from poseidon_lab.targets.costs import CostModel


def write_findings(findings: Findings, function: Function) -> dict[str, Any]:
    index = Index(function, findings.partition.all)
    return {
        "profile": _write_profile(findings.profile),
        "costs": _write_costs(findings.costs),
        **_write_partition(findings.partition),
        "sites": [_write_site(site, units, index) for site, units in findings.site_units.items()],
        "candidates": [write_candidate(candidate, index) for candidate in findings.candidates],
        "remarks": [_write_remark(remark) for remark in findings.remarks],
        "prices_guards": findings.prices_guards,
        "omits_useless": findings.omits_useless,
        "has_routines": findings.has_routines,
        "considered": [findings.rows(picks) for picks in findings.considered],
        "ambiguous_items": findings.ambiguous_items,
        "removed": sorted(findings.removed),
    }


def read_findings(document: Mapping[str, Any], request: Request) -> Findings:
    function = request.kernel.canonical
    partition = _read_partition(document, function)
    index = Index(function, partition.all)
    profile = _read_profile(document["profile"], index)
    costs = _read_costs(document["costs"])
    candidates = [read_candidate(data, index) for data in document["candidates"]]
    if document["format"] == 1:
        ambiguous_items = ambiguous_items_of_format_1(candidates, document["exported"])
        candidates = with_ordinals_for_format_1(candidates, document["exported"], profile)
    else:
        ambiguous_items = document["ambiguous_items"]
    return Findings(
        profile=profile,
        costs=costs if request.options.follows_upstream else costs.for_kernel(function),
        partition=partition,
        site_units=dict(_read_site(row, index) for row in document["sites"]),
        candidates=tuple(candidates),
        remarks=tuple(_read_remark(row) for row in document["remarks"]),
        considered=tuple(tuple(candidates[row] for row in rows) for rows in document["considered"]),
        removed=frozenset(map(int, document.get("removed", ()))),
        prices_guards=document["format"] >= 3 and bool(document["prices_guards"]),
        omits_useless=bool(document.get("omits_useless", False)),
        has_routines=bool(document.get("has_routines", document["format"] >= 6)),
        ambiguous_items=tuple(ambiguous_items),
    )


def _write_partition(partition: Partition) -> dict[str, Any]:
    """Return all subgraphs as "parts", by their values' ids. The first "subgraphs" of them are Poseidon's."""
    parts = []
    for subgraph in partition.all:
        operations = [instr.value for instr in subgraph.operations]
        parts.append([_ids(operations), _ids(subgraph.inputs), _ids(subgraph.outputs)])
    # All subgraphs of a function share one table of names.
    names = partition.all[0].names if parts else {}
    return {
        "subgraphs": len(partition.subgraphs),
        "parts": parts,
        "names": [[value.id, name] for value, name in names.items()],
    }


def _ids(values: Iterable[Value]) -> list[int]:
    return [value.id for value in values]


def _read_partition(document: Mapping[str, Any], function: Function) -> Partition:
    values = Index(function, ()).values
    names = {values[key]: str(name) for key, name in document["names"]}
    subgraphs = [
        Subgraph(
            function,
            tuple(function.definition[values[key]] for key in operations),
            tuple(values[key] for key in inputs),
            tuple(values[key] for key in outputs),
            names,
        )
        for operations, inputs, outputs in document["parts"]
    ]
    count = document["subgraphs"]
    return Partition(subgraphs[:count], subgraphs[count:])


def _write_site(site: Site, units: Mapping[Type, str], index: Index) -> list[Any]:
    position = index.subgraphs.index(site.subgraph)
    return [
        position,
        site.output.id,
        site.visits,
        site.columns,
        site.inner_outputs,
        site.exact,
        site.weights,
        units,
    ]


def _read_site(row: list[Any], index: Index) -> tuple[Site, Mapping[Type, str]]:
    position, output, visits, columns, inner_outputs, exact, weights, units = row
    site = Site(
        index.subgraphs[position], index.values[output], visits, columns, inner_outputs, exact, weights
    )
    return site, {Type(name): unit for name, unit in units.items()}


def _write_remark(remark: Remark) -> list[Any]:
    return [remark.unit, remark.kind, remark.message, stored.write_location(remark.location), remark.shuffles]


def _read_remark(row: list[Any]) -> Remark:
    unit, kind, message, location, shuffles = row
    return Remark(unit, kind, message, stored.read_location(location), shuffles)


def _write_costs(costs: CostModel) -> dict[str, Any]:
    return {
        "rows": [[op, type_, price] for (op, type_), price in costs.rows.items()],
        "origin": costs.origin,
        "header": list(costs.header.items()),
    }


def _read_costs(data: Mapping[str, Any]) -> CostModel:
    rows = {(op, type_): price for op, type_, price in data["rows"]}
    return CostModel(rows, data["origin"], dict(data["header"]))


def _write_profile(profile: Profile) -> dict[str, Any]:
    return {
        "name": profile.name,
        "header": profile.header,
        "records": [[slot, totals.tolist()] for slot, totals in profile._records.items()],
        "slotless": [[value.id, totals.tolist()] for value, totals in profile._slotless.items()],
        "calls": profile.calls,
        "visits": list(profile._visits.items()),
        "file": profile._file.name if profile._file else None,
    }


def _read_profile(data: Mapping[str, Any], index: Index) -> Profile:
    return Profile(
        name=data["name"],
        header=tuple((key, value) for key, value in data["header"]),
        _records={slot: np.array(totals) for slot, totals in data["records"]},
        calls=data["calls"],
        _function=index.function,
        _slotless={index.values[key]: np.array(totals) for key, totals in data["slotless"]},
        _visits=dict(data["visits"]),
        _file=Path(data["file"]) if data["file"] else None,
    )
