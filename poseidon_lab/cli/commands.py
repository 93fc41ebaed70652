"""Runs the subcommand that a command line names, and reports its errors and warnings."""

import argparse
import contextlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence

from poseidon_lab import live_herbie
from poseidon_lab.api import LabError, LabWarning, calibrate, read_cost_model
from poseidon_lab.cli import check
from poseidon_lab.cli.explore import explore_kernel
from poseidon_lab.cli.parser import command_parser, herbie_parser
from poseidon_lab.cli.suite import explore_suite, is_suite
from poseidon_lab.doctor import report
from poseidon_lab.files import user_path

# These are the exit statuses. argparse also exits with _USER_ERROR when it refuses a command line.
_SUCCESS = 0
_FAILED_CHECK = 1
_USER_ERROR = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run `poseidon-lab` with these arguments, or with the process's own, and return its exit status."""
    # Windows would write to a pipe in a code page that lacks most of the letters that names may hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    args = command_parser().parse_args(argv)
    if args.command == "doctor":
        return _SUCCESS if report.report(args.target) else _FAILED_CHECK

    status = _SUCCESS
    # `errors.collected_warnings` would miss the warnings of clang and of the user's own code.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LabWarning)
        try:
            if args.command == "check":
                status = _run_check(args)
            elif (text := _COMMANDS[args.command](args)) is not None:
                print(text)
        except LabError as error:
            print(f"poseidon-lab: {error}", file=sys.stderr)
            return _USER_ERROR
    for warning in caught:
        print(f"poseidon-lab: warning: {warning.message}", file=sys.stderr)
    return status


def herbie() -> int:
    """Run `poseidon-lab herbie` with the process's arguments, and return its exit status.

    This is installed as a separate program, since -poseidon-herbie-binary takes a path but no subcommand.
    """
    return main(["herbie", *sys.argv[1:]])


def _run_explore(args: argparse.Namespace) -> str | None:
    return explore_suite(args) if is_suite(args) else explore_kernel(args)


def _run_check(args: argparse.Namespace) -> int:
    """Print the reports, and return the exit status. A kernel that cannot be checked goes before one that fails."""
    # What the user's code prints must not get between the reports, or into the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        outcomes = check.check_kernels(args)
    if text := check.as_json(outcomes) if args.json else check.as_text(outcomes):
        print(text)
    status = _SUCCESS
    for outcome in outcomes:
        if isinstance(outcome.result, LabError):
            place = ": ".join(filter(None, [outcome.file, outcome.name])) if len(outcomes) > 1 else ""
            print(": ".join(filter(None, ["poseidon-lab", place, str(outcome.result)])), file=sys.stderr)
            status = _USER_ERROR
        elif not outcome.result.passed:
            status = max(status, _FAILED_CHECK)
    return status


def _run_calibrate(args: argparse.Namespace) -> str:
    path = calibrate(args.target, args.output or None)
    prices = read_cost_model(path)
    return f"Wrote {len(prices.rows)} prices for {prices.header['native_arch']} to {path}"


def _run_herbie(args: argparse.Namespace) -> str:
    """Do the work of Herbie, the rewriting tool that Poseidon calls, and return a line for each failure.

    Herbie's command line ends in a file of FPCore expressions and a folder for the results.
    """
    if len(args.words) < 2:
        raise LabError("Usage: poseidon-lab herbie report [OPTIONS] INPUT OUTPUT_FOLDER")
    *option_words, cores, folder = args.words
    # The options that Poseidon passes vary with its generation, so unknown options are ignored.
    options, _ = herbie_parser().parse_known_args(option_words)
    costs = read_cost_model(options.cost_model) if options.cost_model else None
    failures = live_herbie.report(
        user_path(cores), user_path(folder), costs=costs, seed=options.seed, timeout=options.timeout
    )
    return "\n".join(failures)


# Each of these returns the text to print, if there is any.
_COMMANDS: dict[str, Callable[[argparse.Namespace], str | None]] = {
    "explore": _run_explore,
    "calibrate": _run_calibrate,
    "herbie": _run_herbie,
}
