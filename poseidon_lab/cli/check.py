"""`poseidon-lab check`."""

import argparse
import inspect
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from poseidon_lab import gallery
from poseidon_lab.api import Check, CheckFailed, Kernel, LabError, check, load, read_inputs, read_study
from poseidon_lab.cli.explore import refuse_if_inputs_are_required
from poseidon_lab.cli.inputs import parse_inputs

# These members of a `Check` go into the JSON under their own names.
_MEMBERS = (
    "checked inputs passed failures error bits max_ulp points skipped worst_input worst_output computed exact "
    "cause line notes"
).split()


@dataclass(frozen=True)
class _Listed:
    """One kernel of the command line."""

    file: str
    name: str
    # This is what `lab.check` takes, or the error that came of reading it.
    source: Any
    # These are a gallery example's own inputs.
    inputs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    file: str
    name: str
    result: Check | LabError


def check_kernels(args: argparse.Namespace) -> list[Outcome]:
    """Check every kernel that the command line names. One that cannot be checked does not stop the others."""
    if args.tau is None and args.max_ulp is None:
        raise LabError(
            "A check needs a limit: --tau for the mean relative error, or --max-ulp for the worst."
        )
    given = parse_inputs(args.input)
    if len(given) < len(args.input):
        raise LabError(
            "An argument has two inputs, of which only one would be checked. Run a check for each."
        )
    listed = list(_listed(args))
    readable = [each.source for each in listed if not isinstance(each.source, LabError)]
    known = {name for source in readable for name in _argument_names(_kernel_of(source))}
    outcomes = []
    for each in listed:
        try:
            result: Check | LabError = _checked(each, given, known, args)
        except CheckFailed as failure:
            result = failure.result
        except LabError as error:
            result = error
        outcomes.append(Outcome(each.file, result.kernel if isinstance(result, Check) else each.name, result))
    return outcomes


def _listed(args: argparse.Namespace) -> Iterator[_Listed]:
    if args.example:
        if args.name or args.flags:
            raise LabError("--name and --flags are for a file, not for --example.")
        yield _Listed("", args.example, *gallery.example(args.example))
    for file in args.files:
        yield from _kernels_in(file, args.name, args.flags)


def _kernels_in(file: str, name: str | None, flags: str | None) -> Iterator[_Listed]:
    """Yield the kernel of this name, or without a name each of the file's kernels."""
    try:
        source: Any = read_study(file) if file.endswith(".study") else load(file, name, flags=flags)
    except LabError as refusal:
        if refusal.titles and name is None:
            for title in dict.fromkeys(refusal.titles):
                yield from _kernels_in(file, title, flags)
            return
        # A Python function that cannot be read without its inputs is read with them later.
        source = refusal if refusal.function is None else refusal.function
    yield _Listed(file, name or getattr(source, "__name__", getattr(source, "name", "")), source)


def _kernel_of(source: Any) -> Any:
    return getattr(source, "kernel", source)


def _argument_names(kernel: Any) -> set[str]:
    """Return the arguments of a kernel, or of a Python function that has not been read."""
    function = kernel.python if isinstance(kernel, Kernel) else kernel
    return set(inspect.signature(function).parameters if function else kernel.arguments)


def _checked(listed: _Listed, given: dict[str, Any], known: set[str], args: argparse.Namespace) -> Check:
    """Check one kernel. It does not get the inputs that only other kernels have arguments for."""
    source = listed.source
    if isinstance(source, LabError):
        raise source
    kernel = _kernel_of(source)
    own = _argument_names(kernel)
    inputs = {name: spec for name, spec in given.items() if name in own or name not in known}
    if args.data:
        inputs = read_inputs(args.data, kernel, given=inputs)
    inputs = listed.inputs | inputs
    if not inputs and isinstance(source, Kernel):
        refuse_if_inputs_are_required(source)
    if not inputs and callable(source) and not isinstance(source, Kernel):
        raise LabError(f"{listed.name} needs inputs. Give one -i for each argument, or --data.")
    options = {name: getattr(args, name) for name in ("tau", "max_ulp", "atol", "launch", "seed")}
    return check(source, inputs or None, **options)


def as_text(outcomes: list[Outcome]) -> str:
    """Return the reports, and after several a count. The errors are not among them."""
    results = [(outcome.file, outcome.result) for outcome in outcomes if isinstance(outcome.result, Check)]
    blocks = [f"{file}: {result}" if file else str(result) for file, result in results]
    if len(outcomes) > 1:
        passed = sum(result.passed for _, result in results)
        count = f"{passed} passed, {len(results) - passed} failed"
        unchecked = len(outcomes) - len(results)
        blocks.append(f"{count}, {unchecked} could not be checked." if unchecked else f"{count}.")
    return "\n\n".join(blocks)


def as_json(outcomes: list[Outcome]) -> str:
    """Return one JSON object, with an entry in its `checks` for each kernel."""
    checks = []
    for outcome in outcomes:
        entry: dict[str, Any] = {"file": outcome.file or None, "kernel": outcome.name or None}
        if isinstance(outcome.result, Check):
            entry |= {name: _plain(getattr(outcome.result, name)) for name in _MEMBERS}
        else:
            entry |= {"passed": False, "message": str(outcome.result)}
        checks.append(entry)
    passed = all(entry["passed"] for entry in checks)
    return json.dumps({"passed": passed, "checks": checks}, indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    """Return the value with "nan", "inf" and "-inf" as strings, since JSON has no such numbers."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return value
