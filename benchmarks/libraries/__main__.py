"""How many functions of published packages load unchanged, and do their drop-ins match them?

python -m benchmarks.libraries --draw {1,2} [--quick | --search | --capture-only] [--verbose] [NAME ...]

A function loads if `explore` takes its documented call, with the search off, and the baseline's drop-in
answers that call with no fallback. The drop-in is then compared with it, as `benchmarks.comparison` states,
on that call and on those of `other_calls`. The exit status is 1 if any drop-in differs.
"""

import argparse
import collections
import functools
import importlib.metadata
import sys
import textwrap

from . import checking, drawing
from .documented_calls import first_float_call, function_named
from .isolation import forbid_network, run_isolated

SECONDS_FOR_A_FUNCTION = 180.0


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the functions whose names contain one of these")
    parser.add_argument("--draw", type=int, choices=(1, 2), required=True)
    parser.add_argument("--share", type=int, default=drawing.SHARE, help="the most that a package gives")
    parser.add_argument("--seconds", type=float, default=SECONDS_FOR_A_FUNCTION, help="the limit for each")
    parser.add_argument("--verbose", action="store_true", help="show a failure's example and traceback")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--quick", action="store_true", help="compile the baseline, and do not explore")
    modes.add_argument("--search", action="store_true", help="explore with the default search")
    modes.add_argument("--capture-only", action="store_true", help="count the draw, and do not run the lab")
    return parser.parse_args()


def is_captured(name):
    function = function_named(name)
    captured, _ = run_isolated(lambda: [bool(first_float_call(function))], drawing.SECONDS_FOR_THE_EXAMPLES)
    return captured == [True]


def print_census(draw, share):
    """Print how many candidates each filter removes, on the way to both draws. It names no function."""
    columns = ("candidates", "examined", *drawing.VERDICTS, "drawn", "captured")
    print(f"{'':16}", *columns, sep="  ")

    def print_row(title, counts):
        print(f"{title:16}", *(f"{counts[column]:{len(column)}}" for column in columns), sep="  ")

    totals = collections.Counter()
    for package in drawing.packages_of(draw):
        examination = drawing.examine(package, share)
        names = drawing.drawn(package, draw, share)
        counts = collections.Counter(examination.verdicts.values())
        counts["candidates"] = examination.candidates
        counts["examined"] = len(examination.verdicts)
        counts["drawn"] = len(names)
        counts["captured"] = sum(map(is_captured, names))
        print_row(package, counts)
        totals += counts
    print_row("all", totals)


def print_report(report, verbose):
    if not report.loads:
        print(f"FAILS    {report.name}")
    else:
        verdicts = collections.Counter(verdict for _, verdict in report.trials)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        print(
            f"{'DIFFERS' if report.differs else 'loads':8} {report.name}  ({report.seconds:.1f} s; {tally})"
        )
    if report.complaint:
        details = [report.complaint]
        if verbose:
            details += [f">>> {report.example}", report.traceback]
        print(textwrap.indent("\n".join(details), " " * 9))


def loading_share(reports):
    loading = sum(report.loads for report in reports)
    return f"{loading} of {len(reports)} ({loading / len(reports):.0%})"


def print_totals(reports_by_package):
    print()
    for package, reports in reports_by_package.items():
        print(f"{package:16} {loading_share(reports)}")
    reports = [report for own in reports_by_package.values() for report in own]
    print(f"\nFunctions that load, from {len(reports_by_package)} packages: {loading_share(reports)}")
    unmet = [
        report for package in drawing.IN_SECOND_DRAW_ONLY for report in reports_by_package.get(package, [])
    ]
    if unmet:
        print(f"Of the packages that the first draw lacks: {loading_share(unmet)}")

    loading = [report for report in reports if report.loads]
    print(f"Of those that load, drop-ins that differ: {sum(report.differs for report in loading)}")
    trials = collections.Counter(trial for report in loading for trial in report.trials)
    for kind in checking.KINDS_OF_CALL:
        print(
            f"{kind.capitalize()} calls: {trials[kind, checking.MATCH]} match, "
            f"{trials[kind, checking.FALLBACK]} fall back, {trials[kind, checking.MISMATCH]} differ"
        )


def main():
    options = parse_arguments()
    for package in drawing.packages_of(options.draw):
        try:
            importlib.metadata.version(drawing.DISTRIBUTIONS[package])
        except importlib.metadata.PackageNotFoundError:
            sys.exit(f"{package} is missing. Install benchmarks/libraries/requirements.txt.")
    forbid_network()
    if options.capture_only:
        print_census(options.draw, options.share)
        return False

    if options.quick:
        make_drop_in = checking.unexplored_drop_in
    else:
        make_drop_in = functools.partial(checking.explored_drop_in, search=options.search)
    reports_by_package = collections.defaultdict(list)
    for package in drawing.packages_of(options.draw):
        for name in drawing.drawn(package, options.draw, options.share):
            if not options.names or any(part in name for part in options.names):
                report = checking.check(name, make_drop_in, options.seconds)
                print_report(report, options.verbose)
                reports_by_package[package].append(report)
    if not reports_by_package:
        sys.exit("No function of this draw has such a name.")
    print_totals(reports_by_package)
    return any(report.differs for reports in reports_by_package.values() for report in reports)


if __name__ == "__main__":
    sys.exit(main())
