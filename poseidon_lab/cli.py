"""The `poseidon-lab` command."""

import argparse
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import poseidon_lab as lab
from poseidon_lab.doctor.report import report
from poseidon_lab.emit import PRINTERS
from poseidon_lab.files import user_path, write_text
from poseidon_lab.inputs.tables import from_file
from poseidon_lab.study import live_herbie
from poseidon_lab.targets.calibrate import host_cost_model, host_model_path
from poseidon_lab.upstream.dialects import DIALECTS

_INPUT = re.compile(r"\s*([^=]+?)\s*=\s*(?:(uniform|log_uniform|log|all_floats):)?([^:]+)(?::([^:]+))?")
_DISTRIBUTIONS = {
    "uniform": lab.uniform,
    "log": lab.log_uniform,
    "log_uniform": lab.log_uniform,
    "all_floats": lab.all_floats,
}


_OPTIONS = ("target", "cost_model", "time_budget", "seed", "profile", "model", "launch", "loose_coverage")
_FOR_ONE_KERNEL = "example name data save report max_ulp budget exportable source export flags".split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="poseidon-lab", description=lab.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    explore = commands.add_parser("explore", help="print a kernel's frontier, and a pick from it")
    explore.set_defaults(run=_explore)
    add = explore.add_argument
    source = explore.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "files",
        nargs="*",
        default=[],
        metavar="FILE",
        help="a .py, .fpcore, .c, .cpp, .cu, .ll or .bc file; several make a suite",
    )
    source.add_argument("--example", choices=lab.gallery.names(), metavar="NAME", help=(
        "in place of a file, a kernel of the gallery with its inputs: %(choices)s"
    ))  # fmt: skip
    add("--name", help="which kernel, where the file holds several")
    add("-i", "--input", action="append", default=[], metavar="NAME=SPEC", help=(
        "one for each argument: x=0:1 (uniform), x=log:1e-9:1, x=all_floats:-1:1 or x=3; "
        "for an array, x[8]=0:1 or y[3,3]=output"
    ))  # fmt: skip
    add("--data", metavar="FILE", help="a .csv, .tsv, .parquet, .npy or .npz file with the other inputs")
    add("--save", metavar="FILE", help="write the study, for lab.read_study")
    add("--report", metavar="HTML", help="write a page about the pick")
    add("--tau", type=float, help="pick the cheapest choice within this mean relative error")
    add("--max-ulp", type=float, help="pick the cheapest choice within this worst error seen")
    add(
        "--budget",
        type=float,
        help="pick the most accurate choice within this change in cost (-0.3 saves 30%%)",
    )
    add("--exportable", action="store_true", help="pick only what -poseidon-apply-rewrites can express")
    add("--source", choices=list(PRINTERS), help="also print the pick in this language")
    add("--export", metavar="FOLDER", help="write what a Poseidon compile needs for the pick")
    add(
        "--dialect", choices=list(DIALECTS)[1:], default="G2", help="the generation of Poseidon to export for"
    )
    add("--flags", help="for clang, as in --flags='-O3 -ffast-math'")
    add("--launch", nargs=2, type=_extents, metavar=("GRID", "BLOCK"), help="for CUDA: 2 32, or 2,2 8,8")
    add("--profile", metavar="PATH", help="a profile that Poseidon recorded; inputs are then optional")
    add("--loose-coverage", action="store_true", help="allow operations that the profile never saw")
    add("--model", choices=["measured", "poseidon"], default="measured")
    add("--cost-model", metavar="CSV", help="prices to use in place of this CPU's")
    add("--target", choices=["cpu", "cuda"], default="cpu")
    add("--time-budget", type=float, metavar="SECONDS")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--jobs", type=int, metavar="N", help="explore every kernel of the files, on N processes")
    add("--scheduler", metavar="ADDRESS", help="explore every kernel of the files, on a Dask cluster")
    calibrate = commands.add_parser("calibrate", help="measure this machine's cost model again")
    calibrate.set_defaults(run=_calibrate)
    calibrate.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    calibrate.add_argument("--output", metavar="CSV", help="also write it here, for --cost-model")
    doctor = commands.add_parser("doctor", help="check this installation by running it")
    doctor.add_argument(
        "--target", choices=["cpu", "cuda"], default="cpu", help="with cuda, a missing GPU is a failure"
    )
    herbie = commands.add_parser("herbie", help="answer Poseidon in Herbie's place")
    herbie.set_defaults(run=_herbie)
    herbie.add_argument("words", nargs=argparse.REMAINDER, help="report [OPTIONS] INPUT OUTPUT_FOLDER")
    return parser


def _extents(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _herbie(args: argparse.Namespace) -> str:
    """Poseidon's options vary, so those that are not known are passed over."""
    if len(args.words) < 2:
        raise lab.LabError("Usage: poseidon-lab herbie report [OPTIONS] INPUT OUTPUT_FOLDER")
    *options, cores, folder = args.words
    parser = argparse.ArgumentParser(prog="poseidon-lab herbie", allow_abbrev=False)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--cost-model", default=os.environ.get("POSEIDON_COST_MODEL"))
    known, _ = parser.parse_known_args(options)
    costs = lab.read_cost_model(known.cost_model) if known.cost_model else None
    return "\n".join(
        live_herbie.report(user_path(cores), user_path(folder), costs, known.seed, known.timeout)
    )


def _input(text: str) -> tuple[str, Any]:
    try:
        if not (parts := _INPUT.fullmatch(text)):
            raise ValueError
        target, kind, first, second = parts.groups()
        name, _, extents = target.removesuffix("]").partition("[")
        shape = tuple(map(int, extents.split(","))) if extents else ()
        if first == "output":
            return name, lab.output(*shape)
        if not (second or kind or shape):
            return name, int(first) if first.strip().lstrip("+-").isdigit() else float(first)
        return name, _DISTRIBUTIONS[kind or "uniform"](float(first), float(second or first), shape=shape)
    except ValueError:
        raise lab.LabError(f"--input {text!r} is not understood. Write x=0:1, x=log:1e-9:1 or x=3.") from None


def _calibrate(args: argparse.Namespace) -> str:
    model = host_cost_model(target=args.target, again=True)
    path = user_path(args.output or host_model_path(args.target))
    write_text(path, model.to_csv())
    return f"Wrote {len(model.rows)} prices for {model.header['native_arch']} to {path}"


def _explore_all(args: argparse.Namespace) -> str:
    for name in (name for name in _FOR_ONE_KERNEL if getattr(args, name) not in (None, False)):
        raise lab.LabError(f"--{name.replace('_', '-')} is for one kernel, not for a suite.")
    options = {name: getattr(args, name) for name in (*_OPTIONS, "tau")}
    with ExitStack() as stack:
        executor = stack.enter_context(_dask_client(args.scheduler)) if args.scheduler else None
        files, inputs = list(map(Path, args.files)), dict(map(_input, args.input))
        table = lab.explore_all(
            files, inputs, executor=executor, jobs=1 if args.jobs is None else args.jobs, **options
        )
    if args.json:
        return json.dumps(_records(table), indent=2)
    shown = table.drop(columns=["message", "study"]).to_string(
        index=False, float_format="{:.3g}".format, na_rep=""
    )
    return "\n".join(
        [shown, *(f"{row.kernel}: {row.message!s}" for row in table.itertuples() if row.message)]
    )


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address)
    except ImportError:
        raise lab.LabError("--scheduler needs Dask. Install the dask extra.") from None
    except (OSError, ValueError) as error:
        raise lab.LabError(f"The scheduler {address} cannot be reached: {error}") from None


def _kernel(args: argparse.Namespace) -> tuple[lab.Kernel, dict[str, Any]]:
    """With the inputs to use where the command line gives none."""
    if not args.example:
        return lab.load(args.files[0], args.name, flags=args.flags), {}
    if args.name or args.flags:
        raise lab.LabError("--name and --flags are for a file, not for --example.")
    return lab.gallery.example(args.example)


def _explore(args: argparse.Namespace) -> str:
    if len(args.files) > 1 or args.jobs is not None or args.scheduler:
        return _explore_all(args)
    kernel, defaults = _kernel(args)
    inputs = dict(map(_input, args.input))
    if args.data:
        inputs |= from_file(Path(args.data), [p for p in kernel.body.params if p.name not in inputs])
    inputs = defaults | inputs
    needed = (p for p in kernel.body.params if p.default is None and not (p.written and p.extent))
    missing = [param for param in needed if param.name not in inputs]
    if missing and not (inputs or args.profile or kernel.precondition):
        example = " ".join(
            f"-i {p.name}{'[3]' * bool(p.rank)}={'output' if p.written else '0:1'}" for p in missing
        )
        raise lab.LabError(f"The input for {missing[0].name} is missing. Give each, as in {example}")
    study = lab.explore(kernel, inputs or None, **{name: getattr(args, name) for name in _OPTIONS})
    targets = {
        name: value for name in ("tau", "max_ulp", "budget") if (value := getattr(args, name)) is not None
    }
    exportable = args.exportable or bool(args.export)
    # Without a target, every cost is within the budget, and the pick is the most accurate.
    choice = (
        study.pick(**(targets or {"budget": float("inf")}), exportable=exportable)
        if targets or exportable
        else study.most_accurate()
    )
    export = choice.export(args.export, args.dialect) if args.export else None
    if args.save:
        study.save(args.save)
    if args.report:
        study.report(args.report, choice)
    pins = export.apply_rewrites if export else choice.apply_rewrites if exportable else None
    source = choice.source(args.source) if args.source else None
    compared = study.compare(choice).reset_index()
    if args.json:
        frames = {
            "frontier": study.frontier.to_frame(),
            "candidates": study.candidates.reset_index(),
            "remarks": study.remarks,
        }
        rows = _records(compared)
        pick = rows[-1] | {"rows": choice.rows, "apply_rewrites": pins, "source": source}
        tables = {name: _records(frame) for name, frame in frames.items()}
        return json.dumps(
            {"kernel": kernel.name, "baseline": rows[0], "pick": pick, **tables}, indent=2, allow_nan=False
        )
    lines = [
        repr(study),
        "",
        f"As written: {repr(study.baseline)[1:-1]}",
        f"Picked:     {repr(choice)[1:-1]}",
    ]
    lines += [
        f"  {row.unit}: {row.name}" + f"\n    where {row.holds_on}" * bool(row.holds_on)
        for row in choice.candidates.itertuples()
    ]
    if pins:
        lines.append(export.flags[0] if export else f"-poseidon-apply-rewrites={pins}")
    lines += (
        [f"Compile with {export.folder / 'compile.sh'}. The numbering is {export.numbering}."]
        if export
        else []
    )
    return "\n".join(lines + ["", str(source)] * bool(source))


def _records(frame: Any) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def main(argv: Sequence[str] | None = None) -> int:
    # Windows would write to a pipe in a code page that lacks most of the letters that names may hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    args = _parser().parse_args(argv)
    if args.command == "doctor":
        return 0 if report(args.target) else 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lab.LabWarning)
        try:
            print(args.run(args))
        except lab.LabError as error:
            print(f"poseidon-lab: {error}", file=sys.stderr)
            return 2
    for warning in caught:
        print(f"poseidon-lab: warning: {warning.message}", file=sys.stderr)
    return 0


def herbie() -> int:
    """`poseidon-lab herbie` as one word, which is all that -poseidon-herbie-binary takes."""
    return main(["herbie", *sys.argv[1:]])
