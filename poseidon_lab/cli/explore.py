"""`poseidon-lab explore` on one kernel."""

import argparse
import contextlib
import json
import math
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poseidon_lab import gallery
from poseidon_lab.api import Choice, Export, Kernel, LabError, Study, disassemble, explore, load, read_inputs
from poseidon_lab.cli import patches
from poseidon_lab.cli.inputs import parse_inputs
from poseidon_lab.cli.parser import explore_options
from poseidon_lab.cli.records import json_records

# These are the keywords of `Study.pick` that have a flag. Each sets a limit on the error or the cost.
_PICK_TARGETS = ("tau", "max_ulp", "budget")


@dataclass(frozen=True)
class _Pick:
    """The picked choice and its exported forms. A form is None unless the command line asked for it."""

    choice: Choice
    # This compares it with the baseline and with the user's Python function, if it was timed.
    timing: Any
    export: Export | None
    apply_rewrites: str | None
    source: str | None
    patch: str | None
    package: Path | None


def explore_kernel(args: argparse.Namespace) -> str | None:
    """Explore the kernel, pick a choice, write the files that were asked for, and return any text to print."""
    _refuse_two_ways_to_pick(args)
    if args.package_name and not args.package:
        raise LabError("--package-name needs --package FOLDER.")
    if args.patch:
        patches.refuse_to_overwrite(args.patch)
    # What the user's code prints must not get into a diff, or into the JSON.
    is_for_a_program = args.json or args.patch == patches.STANDARD_OUTPUT
    with contextlib.redirect_stdout(sys.stderr if is_for_a_program else sys.stdout):
        study, pick = _explored(args)
    if args.patch == patches.STANDARD_OUTPUT and not args.json:
        # Nothing else is printed, so that the diff can be piped to `git apply`.
        patches.write_patch(pick.patch or "", args.patch)
        return None
    if pick.patch is not None and args.patch != patches.STANDARD_OUTPUT:
        patches.write_patch(pick.patch, args.patch)
    return _as_json(study, pick) if args.json else _as_text(study, pick, args.patch)


def _explored(args: argparse.Namespace) -> tuple[Study, _Pick]:
    """Return the study and its pick, having written all the files that were asked for but the patch."""
    kernel, default_inputs = _kernel_and_default_inputs(args)
    inputs = parse_inputs(args.input)
    if args.data:
        inputs = read_inputs(args.data, kernel, given=inputs)
    inputs = default_inputs | inputs
    if not inputs and not args.profile:
        refuse_if_inputs_are_required(kernel)
    study = explore(kernel, inputs or None, **explore_options(args))

    exportable = args.exportable or bool(args.export)
    choice = _picked_choice(study, args, exportable=exportable)
    timing = None if args.no_timing else _timing(study, choice)
    export = choice.export(args.export, args.dialect) if args.export else None
    if args.save:
        study.save(args.save)
    if args.report:
        study.report(args.report, choice)

    apply_rewrites = None
    if export:
        apply_rewrites = export.apply_rewrites
    elif exportable:
        apply_rewrites = choice.apply_rewrites
    source = choice.source(args.source, own_signature=args.own_signature) if args.source else None
    patch = choice.patch() if args.patch else None
    package = choice.package(args.package, name=args.package_name) if args.package else None
    return study, _Pick(choice, timing, export, apply_rewrites, source=source, patch=patch, package=package)


def _refuse_two_ways_to_pick(args: argparse.Namespace) -> None:
    """Raise a LabError if --simplest comes with a flag that picks by another rule."""
    given = [name for name in _PICK_TARGETS if getattr(args, name) is not None]
    given += [name for name in ("exportable", "export") if getattr(args, name)]
    if args.simplest and given:
        raise LabError(
            f"--simplest and --{given[0].replace('_', '-')} pick by different rules. Give one of them."
        )


def _kernel_and_default_inputs(args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """Return the kernel and its default inputs. A gallery example has default inputs, and a file has none.

    A Python function that cannot be read without its inputs is returned as it is, for `explore` to read.
    """
    if not args.example:
        try:
            return load(args.files[0], args.name, flags=args.flags), {}
        except LabError as refusal:
            if refusal.function is None:
                raise
            if not (args.input or args.data):
                raise LabError(
                    f"{refusal}\nWith this command, -i or --data takes the place of the call."
                ) from None
            return refusal.function, {}
    if args.name or args.flags:
        raise LabError("--name and --flags are for a file, not for --example.")
    return gallery.example(args.example)


def refuse_if_inputs_are_required(kernel: Kernel) -> None:
    """Raise a LabError that shows the -i flags to write, if any argument of the kernel needs an input.

    `explore` would also refuse, but its message shows Python code.
    """
    arguments = disassemble(kernel).arguments
    required = arguments[arguments["required"]]
    if required.empty:
        return
    flags = []
    for name, argument in required.iterrows():
        # The length and the range only illustrate the syntax.
        is_array = argument["rank"] > 0
        shape = "[3]" if is_array else ""
        spec = "output" if argument["written"] else "0:1"
        flags.append(f"-i {name}{shape}={spec}")
    raise LabError(f"The input for {required.index[0]} is missing. Give each, as in {' '.join(flags)}")


def _picked_choice(study: Study, args: argparse.Namespace, *, exportable: bool) -> Choice:
    """Return the choice that --tau, --max-ulp or --budget selects, or the most accurate if none is given."""
    targets = {name: getattr(args, name) for name in _PICK_TARGETS if getattr(args, name) is not None}
    timed = not args.no_timing
    if targets:
        return study.pick(**targets, exportable=exportable, timed=timed)
    if exportable:
        # Every cost is within this budget, so the pick is the most accurate of the exportable choices.
        return study.pick(budget=math.inf, exportable=True, timed=timed)
    return study.most_accurate(simplest=args.simplest, timed=timed)


def _timing(study: Study, choice: Choice) -> Any:
    """Return the choice's timing, or None if it has none. One against the user's Python function is made if need be."""
    if study.kernel.python is None or choice.evidence == "emulated" or not choice.points:
        return choice.timing
    if choice.timing and choice.timing.speedup_over_original:
        return choice.timing
    try:
        return choice.time()
    except LabError:
        return None


def _as_json(study: Study, pick: _Pick) -> str:
    """Return the baseline, the pick and the study's tables as the text of one JSON object."""
    # The comparison has one row if the pick is the baseline, and otherwise two.
    compared = json_records(study.compare(pick.choice).reset_index())
    forms = {"rows": pick.choice.rows, "apply_rewrites": pick.apply_rewrites, "source": pick.source}
    forms |= {"patch": pick.patch, "valid_on": pick.choice.valid_on, "why": pick.choice.why}
    forms["package"] = str(pick.package) if pick.package else None
    forms["speedup_over_baseline"] = pick.timing.speedup_over_baseline if pick.timing else None
    forms["speedup_over_original"] = pick.timing.speedup_over_original if pick.timing else None
    document = {
        "kernel": study.kernel.name,
        "baseline": compared[0],
        "pick": compared[-1] | forms,
        "frontier": json_records(study.frontier.to_frame()),
        "candidates": json_records(study.candidates.reset_index()),
        "remarks": json_records(study.remarks),
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _as_text(study: Study, pick: _Pick, patch_file: str | None) -> str:
    """Return the study's summary, the picked candidates and the requested exports as text for a terminal."""
    lines = [
        repr(study),
        "",
        f"As written: {_summary(study.baseline)}",
        f"Picked:     {_summary(pick.choice)}",
    ]
    for candidate in pick.choice.candidates.to_dict("records"):
        lines.append(f"  {candidate['unit']}: {candidate['name']}")
        if candidate["holds_on"]:
            lines.append(f"    where {candidate['holds_on']}")
    if pick.choice.rows:
        lines.append(f"Why:        {pick.choice.why}")
    if pick.timing:
        lines.append(f"Time:       {pick.timing}")
    if pick.apply_rewrites:
        # An export's first flag is the one that lists the picks.
        flag = pick.export.flags[0] if pick.export else f"-poseidon-apply-rewrites={pick.apply_rewrites}"
        lines.append(flag)
    if pick.export:
        script = pick.export.folder / "compile.sh"
        lines.append(f"Compile with {script}. The numbering is {pick.export.numbering}.")
    if pick.package:
        lines.append(
            f"Wrote a package. Install it with pip install {shlex.quote(str(pick.package.absolute()))}"
        )
    if patch_file:
        lines.append(f"Wrote {patch_file}, for git apply." if pick.patch else patches.EMPTY)
    if pick.source:
        lines += ["", pick.source]
    return "\n".join(lines)


def _summary(choice: Choice) -> str:
    return repr(choice).removeprefix("<").removesuffix(">")
