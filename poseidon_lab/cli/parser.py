"""The subcommands and their flags."""

import argparse
import os
from typing import Any

from poseidon_lab import gallery

_DESCRIPTION = "poseidon-lab: make a numeric kernel faster or more accurate, and measure both."
# These are the values that the API takes for a target, for `choice.source` and for `choice.export`.
TARGETS = ("cpu", "cuda")
LANGUAGES = ("python", "c", "cuda", "fpcore", "llvm", "numpy", "numba")
DIALECTS = ("G2", "G3", "G4")
# These flags are handed to `lab.explore` as they are, under the same names.
_EXPLORE_OPTIONS = (
    "target",
    "cost_model",
    "time_budget",
    "workers",
    "seed",
    "profile",
    "model",
    "launch",
    "loose_coverage",
)


def command_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line. It puts the subcommand's name in `command`."""
    parser = argparse.ArgumentParser(prog="poseidon-lab", description=_DESCRIPTION)
    commands = parser.add_subparsers(dest="command", required=True)

    explore = commands.add_parser("explore", help="print a kernel's frontier, and a pick from it")
    _add_kernel_and_inputs(explore, several="; several make a suite")
    _add_pick_and_outputs(explore)
    _add_study_options(explore)
    _add_run_options(explore)

    check = commands.add_parser("check", help="fail if a kernel's error on its inputs passes a limit")
    _add_kernel_and_inputs(
        check, several=", or a saved .study; without --name, each kernel of each file is checked"
    )
    _add_check_options(check)

    calibrate = commands.add_parser("calibrate", help="measure this machine's cost model again")
    calibrate.add_argument("--target", choices=TARGETS, default="cpu")
    calibrate.add_argument("--output", metavar="CSV", help="also write it here, for --cost-model")

    doctor = commands.add_parser("doctor", help="check this installation by running it")
    doctor.add_argument(
        "--target", choices=TARGETS, default="cpu", help="with cuda, a missing GPU is a failure"
    )

    herbie = commands.add_parser("herbie", help="answer Poseidon in Herbie's place")
    herbie.add_argument("words", nargs=argparse.REMAINDER, help="report [OPTIONS] INPUT OUTPUT_FOLDER")
    return parser


def herbie_parser() -> argparse.ArgumentParser:
    """Return a parser for the options that `poseidon-lab herbie` supports."""
    parser = argparse.ArgumentParser(prog="poseidon-lab herbie", allow_abbrev=False)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--cost-model", default=os.environ.get("POSEIDON_COST_MODEL"))
    return parser


def explore_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for `lab.explore` that the command line sets."""
    return {name: getattr(args, name) for name in _EXPLORE_OPTIONS}


def _add_kernel_and_inputs(parser: argparse.ArgumentParser, several: str) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "files",
        nargs="*",
        default=[],
        metavar="FILE",
        help=f"a .py, .fpcore, .c, .cpp, .cu, .ll or .bc file{several}",
    )
    source.add_argument(
        "--example",
        choices=gallery.names(),
        metavar="NAME",
        help="in place of a file, a kernel of the gallery with its inputs: %(choices)s",
    )
    parser.add_argument("--name", help="which kernel, where the file holds several")
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="NAME=SPEC",
        help="one for each argument: x=0:1 (uniform), x=log:1e-9:1, x=all_floats:-1:1 or x=3; "
        "for an array, x[8]=0:1 or y[3,3]=output",
    )
    parser.add_argument(
        "--data", metavar="FILE", help="a .csv, .tsv, .parquet, .npy or .npz file with the other inputs"
    )


def _add_pick_and_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--save", metavar="FILE", help="write the study, for lab.read_study")
    add("--report", metavar="HTML", help="write a page about the pick")
    add("--tau", type=float, help="pick the cheapest choice within this mean relative error")
    add("--max-ulp", type=float, help="pick the cheapest choice within this worst error seen")
    add(
        "--budget",
        type=float,
        help="pick the most accurate choice within this change in cost (-0.3 saves 30%%)",
    )
    add("--simplest", action="store_true", help="pick the shortest choice within a bit of the most accurate")
    add("--no-timing", action="store_true", help="do not time the pick")
    add("--exportable", action="store_true", help="pick only what -poseidon-apply-rewrites can express")
    add("--source", choices=LANGUAGES, help="also print the pick in this language")
    add(
        "--own-signature",
        action="store_true",
        help="with --source c, print your own C function with the changes",
    )
    add(
        "--patch",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write a diff that puts the pick into the kernel's file; without FILE, print only the diff",
    )
    add("--package", metavar="FOLDER", help="write the pick as a package for pip, which needs only NumPy")
    add("--package-name", metavar="NAME", help="the name of that package, in place of the kernel's")
    add("--export", metavar="FOLDER", help="write what a Poseidon compile needs for the pick")
    add("--dialect", choices=DIALECTS, default="G2", help="the generation of Poseidon to export for")


def _add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tau", type=float, help="fail above this mean relative error")
    add("--max-ulp", type=float, help="fail above this worst error seen")
    add("--atol", type=float, help="for --tau, the size below which a result's error counts as absolute")
    _add_compiler_options(parser)
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print one JSON object in place of the reports")


def _add_compiler_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--flags", help="for clang, as in --flags='-O3 -ffast-math'")
    add("--launch", nargs=2, type=_extents, metavar=("GRID", "BLOCK"), help="for CUDA: 2 32, or 2,2 8,8")


def _add_study_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _add_compiler_options(parser)
    add("--profile", metavar="PATH", help="a profile that Poseidon recorded; inputs are then optional")
    add("--loose-coverage", action="store_true", help="allow operations that the profile never saw")
    add("--model", choices=["measured", "poseidon"], default="measured")
    add("--cost-model", metavar="CSV", help="prices to use in place of this CPU's")
    add("--target", choices=TARGETS, default="cpu")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--time-budget", type=float, metavar="SECONDS")
    add("--workers", type=int, metavar="N", help="processes for one kernel; by default one for each core")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--jobs", type=int, metavar="N", help="explore every kernel of the files, on N processes")
    add("--scheduler", metavar="ADDRESS", help="explore every kernel of the files, on a Dask cluster")


def _extents(text: str) -> tuple[int, ...]:
    return tuple(int(extent) for extent in text.split(","))
