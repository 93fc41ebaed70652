"""A study's bench as plain data. Every key here is part of the file format, whatever the classes call it."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.candidates.proposal import Options, Parts, Proposal
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Change, Compensation, Raising, Remark, Retyping, Storage
from poseidon_lab.inputs.distributions import Distribution, Output
from poseidon_lab.inputs.domain import Domain, lost_predicate
from poseidon_lab.ir import stored
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import unflatten
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.kernel import Access, Imported, Kernel, Launch, Precondition
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Type
from poseidon_lab.products.recognition.nests import Nest
from poseidon_lab.products.schemes import scheme_named
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference.exact import Exact
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.solve.scoring import Figures, Score, Worst
from poseidon_lab.study.bench import Bench, Scoring
from poseidon_lab.study.listing import listing
from poseidon_lab.study.places import with_folder, without_folder
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.points import Points
from poseidon_lab.targets.timing import Timing
from poseidon_lab.upstream.drop_rules import numbered
from poseidon_lab.upstream.poseidon_model import PoseidonPricer


def write_bench(bench: Bench) -> dict[str, Any]:
    domain, pricer, parts = bench.domain, bench.pricer, bench.parts.all
    sample = bench.scoring and bench.scoring.sample
    return {
        "kernel": _write_kernel(domain.kernel),
        "inputs": [[n, asdict(s) if isinstance(s, Distribution) else s] for n, s in domain.sources.items()],
        "outputs": list(domain.output_shapes.items()),
        "given": list(domain.given),
        "where": domain.where is not None,
        "target": bench.target,
        "options": asdict(bench.options),
        "weights": bench.weights,
        "atol": bench.atol,
        "sample": bench.scoring
        and sample
        and {
            "points": list(sample.points.arrays.items()),
            "exact": [sample.exact.values, sample.exact.status, sample.exact.bits],
            "skipped": dict(sample.skipped),
            "steps": sample.steps,
            "reused": bench.scoring.reused,
            "normwise": bench.scoring.metric.normwise,
        },
        "profile": _write_profile(pricer.profile),
        "costs": {
            "rows": [[*key, cost] for key, cost in pricer.costs.rows.items()],
            "origin": pricer.costs.origin,
            "header": list(pricer.costs.header.items()),
        },
        "upstream_samples": pricer.count if isinstance(pricer, PoseidonPricer) else None,
        "subgraphs": len(bench.parts.subgraphs),
        "parts": [[_ids(i.value for i in p.operations), _ids(p.inputs), _ids(p.outputs)] for p in parts],
        "names": [[value.id, name] for value, name in parts[0].names.items()] if parts else [],
        "sites": [
            [
                parts.index(s.subgraph),
                s.output.id,
                s.visits,
                s.columns,
                s.inner_outputs,
                s.exact,
                s.weights,
                u,
            ]
            for s, u in bench.proposal.units.items()
        ],
        "candidates": [_write_candidate(candidate, parts) for candidate in bench.proposal.candidates],
        "remarks": [
            [r.unit, r.kind, r.message, stored.write_location(r.location), r.shuffles]
            for r in bench.proposal.remarks
        ],
        "scores": [[rows, *astuple(score)] for rows, score in bench.scores.items()],
        "sampled": [[rows, _write_figures(own, with_point=False)] for rows, own in bench.sampled.items()],
        "confirmed": [[rows, _write_figures(own, with_point=True)] for rows, own in bench.confirmed.items()],
        "prices_guards": bench.prices_guards,
        "omits_useless": bench.omits_useless,
        "timings": [[rows, *astuple(timing), speedup] for rows, (timing, speedup) in bench.timings.items()],
        "considered": bench.considered,
        "ambiguous_items": bench.ambiguous_items,
        "removed": sorted(bench.removed),
    }


def read_bench(data: Mapping[str, Any], folder: Path) -> Bench:
    """`folder` is the one that holds the study."""
    kernel = _read_kernel(data["kernel"], folder)
    function, domain = kernel.canonical, _read_domain(data, kernel)
    values = {value.id: value for value in function.home}
    names = {values[key]: str(name) for key, name in data["names"]}
    parts = [
        Subgraph(
            function,
            tuple(function.definition[values[key]] for key in operations),
            tuple(values[key] for key in inputs),
            tuple(values[key] for key in outputs),
            names,
        )
        for operations, inputs, outputs in data["parts"]
    ]
    units = {
        Site(parts[part], values[output], *rest): {Type(type_): unit for type_, unit in own.items()}
        for part, output, *rest, own in data["sites"]
    }
    subgraphs, others = parts[: data["subgraphs"]], parts[data["subgraphs"] :]
    profile, prices = _read_profile(data["profile"], function, values), data["costs"]
    costs = CostModel({(op, t): c for op, t, c in prices["rows"]}, prices["origin"], dict(prices["header"]))
    sites = {part: [site for site in units if site.subgraph is part] for part in parts}
    nests = functools.cache(functools.partial(Nest, function))
    candidates = [_read_candidate(row, parts, values, nests) for row in data["candidates"]]
    if data["format"] == 1:
        ambiguous = _handed_out_twice(candidates, data["exported"])
        candidates = _with_ordinals(candidates, data["exported"], profile)
    else:
        ambiguous = list(data["ambiguous_items"])
    proposal = Proposal(
        candidates,
        [
            Remark(unit, kind, text, stored.read_location(at), n)
            for unit, kind, text, at, n in data["remarks"]
        ],
        units,
    )
    scoring = _read_scoring(data, function)
    if data["format"] < 3:
        data = {**data, "sampled": [], "confirmed": [], "prices_guards": False}
    return Bench(
        domain,
        data["target"],
        Options(**data["options"]),
        data["weights"],
        data["atol"],
        scoring,
        Parts(subgraphs, others),
        proposal,
        PoseidonPricer(function, profile, costs, subgraphs, data["upstream_samples"])
        if data["upstream_samples"]
        else Pricer(function, profile, costs.for_kernel(function), sites, others),
        scores={tuple(rows): Score(*figures) for rows, *figures in data["scores"]},
        sampled={tuple(rows): _read_figures(own, scoring) for rows, own in data["sampled"]},
        confirmed={tuple(rows): _read_figures(own, scoring) for rows, own in data["confirmed"]},
        prices_guards=bool(data["prices_guards"]),
        omits_useless=bool(data.get("omits_useless", False)),
        timings={tuple(rows): (Timing(*own), speedup) for rows, *own, speedup in data["timings"]},
        considered=list(map(tuple, data["considered"])),
        ambiguous_items=ambiguous,
        removed=frozenset(map(int, data.get("removed", ()))),
    )


def _write_figures(figures: Figures, with_point: bool) -> dict[str, Any]:
    """A worst point of the scoring sample is stored as its row there."""
    worst = figures.worst
    assert worst
    return {
        "score": astuple(figures.score),
        "points": figures.points,
        "interval": figures.interval,
        "worst": [worst.row, worst.output, worst.ulps],
        "failure": figures.failure,
        "worst_point": list(worst.point.arrays.items()) if with_point else None,
        "largest": figures.largest,
    }


def _read_figures(data: Mapping[str, Any], scoring: Scoring | None) -> Figures:
    if scoring is None:
        raise ValueError("it has figures but no points")
    row, output, ulps = data["worst"]
    if data["worst_point"] is None:
        point = scoring.sample.points.take(np.array([row]))
    else:
        point = Points(1, dict(data["worst_point"]))
    worst = Worst(point, int(row), str(output), float(ulps))
    lo, hi = data["interval"]
    return Figures(
        Score(*data["score"]),
        int(data["points"]),
        (lo, hi),
        worst,
        str(data["failure"]),
        tuple(data["largest"]),
    )


def _handed_out_twice(candidates: Sequence[Candidate], exported: Sequence[int]) -> list[str]:
    counts = Counter(str(candidates[row].item) for row in exported)
    return [item for item, count in counts.items() if count > 1]


def _with_ordinals(
    candidates: Sequence[Candidate], exported: Sequence[int], profile: Profile
) -> list[Candidate]:
    """Format 1 gave every rewrite the ordinal 0, which meant the one that had been exported. That one keeps it."""
    order = sorted(range(len(candidates)), key=lambda row: row not in exported)
    by_row = dict(zip(order, numbered((candidates[row] for row in order), profile)))
    return [by_row[row] for row in range(len(candidates))]


def _ids(values: Any) -> list[int]:
    return [value.id for value in values]


def _write_kernel(kernel: Kernel) -> dict[str, Any]:
    pre, imported = kernel.precondition, kernel.imported
    return {
        "name": kernel.name,
        "body": stored.write_function(kernel.body),
        "canonical": stored.write_function(kernel.canonical),
        "listing": [[*place, text] for place, text in listing(kernel).items()],
        "precondition": pre and [list(pre.bounds.items()), pre.test and stored.write_function(pre.test)],
        "imported": imported
        and {
            "site": [imported.processor, imported.marked, imported.annotated],
            "symbol": imported.symbol,
            "file": without_folder(str(imported.file)),
            "flags": list(map(without_folder, imported.flags)),
            "accesses": [[a.kind, a.buffers, stored.write_location(a.location)] for a in imported.accesses],
            "launch": imported.launch and astuple(imported.launch),
        },
    }


def _read_kernel(data: Mapping[str, Any], folder: Path) -> Kernel:
    canonical, precondition, imported = stored.read_function(data["canonical"]), None, None
    if data["precondition"]:
        bounds, test = data["precondition"]
        precondition = Precondition(
            {n: tuple(ends) for n, ends in bounds}, test and stored.read_function(test)
        )
    if own := data["imported"]:
        accesses = tuple(
            Access(kind, to and tuple(to), stored.read_location(at)) for kind, to, at in own["accesses"]
        )
        launch = own["launch"] and Launch(*map(tuple, own["launch"]))
        processor, marked, annotated = own["site"]
        flags = tuple(with_folder(flag, folder) for flag in own["flags"])
        origin = own["symbol"], Path(with_folder(own["file"], folder)), flags
        imported = Imported(*origin, processor, marked, annotated, canonical, accesses, launch)
    lines = {(file, line): text for file, line, text in data["listing"]}
    body = stored.read_function(data["body"])
    return Kernel(str(data["name"]), body, precondition, imported=imported, saved=(canonical, lines))


def _read_domain(data: Mapping[str, Any], kernel: Kernel) -> Domain:
    sources = {
        name: Distribution(s["kind"], s["lo"], s["hi"], tuple(s["shape"])) if isinstance(s, dict) else s
        for name, s in data["inputs"]
    }
    outputs = {name: tuple(shape) for name, shape in data["outputs"]}
    given = {name: Output(outputs[name]) if name in outputs else sources[name] for name in data["given"]}
    return Domain(kernel, sources, outputs, lost_predicate if data["where"] else None, given)


def _read_scoring(data: Mapping[str, Any], function: Function) -> Scoring | None:
    if not (own := data["sample"]):
        return None
    points = Points(len(own["exact"][0]), dict(own["points"]))
    sample = Sample(points, Exact(*own["exact"]), Counter(own["skipped"]), int(own["steps"]))
    metric = metric_for(function, points, data["weights"], data["atol"], own["normwise"])
    return Scoring(sample, own["reused"], metric)


def _write_profile(profile: Profile) -> dict[str, Any]:
    return {
        "name": profile.name,
        "header": profile.header,
        "records": [[slot, totals.tolist()] for slot, totals in profile._records.items()],
        "slotless": [[value.id, totals.tolist()] for value, totals in profile._slotless.items()],
        "calls": profile.calls,
        "visits": list(profile._visits.items()),
        "file": profile._file and profile._file.name,
    }


def _read_profile(data: Mapping[str, Any], function: Function, values: Mapping[int, Value]) -> Profile:
    return Profile(
        data["name"],
        tuple(map(tuple, data["header"])),
        {slot: np.array(totals) for slot, totals in data["records"]},
        data["calls"],
        function,
        {values[key]: np.array(totals) for key, totals in data["slotless"]},
        dict(data["visits"]),
        data["file"] and Path(data["file"]),
    )


def _write_candidate(candidate: Candidate, parts: Sequence[Subgraph]) -> dict[str, Any]:
    change: list[Any]
    match candidate.change:
        case Replacement(part, output, expr, guard):
            change = ["replace", parts.index(part), output.id, *map(stored.write_expr, (expr, guard))]
        case Retyping(part, formats):
            change = ["retype", parts.index(part), [[value.id, t] for value, t in formats.items()]]
        case Compensation(phi):
            change = ["compensate", phi.id]
        case Storage(type_):
            change = ["store", type_]
        case Raising(nest, scheme, price, errors):
            change = ["raise", nest.header, scheme.label, price, errors]
    return {
        "label": [candidate.unit, candidate.kind, candidate.name],
        "change": change,
        "location": stored.write_location(candidate.location),
        "export": [candidate.item, candidate.why_not_exportable],
        "holds_on": candidate.holds_on,
        "derivation": candidate.derivation,
    }


def _read_candidate(
    data: Mapping[str, Any],
    parts: Sequence[Subgraph],
    values: Mapping[int, Value],
    nests: Callable[[int | None], Nest],
) -> Candidate:
    change: Change
    match data["change"]:
        case ["replace", part, output, expr, guard]:
            change = Replacement(parts[part], values[output], unflatten(expr), stored.read_expr(guard))
        case ["retype", part, formats]:
            change = Retyping(parts[part], {values[key]: Type(type_) for key, type_ in formats})
        case ["compensate", phi]:
            change = Compensation(values[phi])
        case ["store", type_]:
            change = Storage(Type(type_))
        case ["raise", header, label, price, errors]:
            change = Raising(nests(header), scheme_named(label), float(price), tuple(map(float, errors)))
        case other:
            raise ValueError(f"unknown change {other[0]!r}")
    (unit, kind, name), (item, why_not) = data["label"], data["export"]
    location, steps = stored.read_location(data["location"]), tuple(data["derivation"])
    return Candidate(unit, kind, name, change, location, item, why_not, data["holds_on"], steps)
