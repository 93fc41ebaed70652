"""What clang says about a file, cut down to what its author needs."""

import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from poseidon_lab.errors import LabWarning, SourceError
from poseidon_lab.excerpts import excerpt

# The place is a file with a line and a column, the driver's name, or nothing.
_HEADLINE = re.compile(r"(?:(?P<place>\S.*?): )??(?:fatal )?(?P<severity>error|warning|note|remark): ")
_INCLUDED_FROM = "In file included from "
# Clang quotes the source behind a margin that holds the line's number, and points at the column below it.
_EXCERPT = re.compile(r" +\d* \|")
# A warning ends with its flag. This starts the flags about returns, such as -Wreturn-type.
_RETURN_WARNING = "[-Wreturn-"
# One warning in a macro or a template can come hundreds of times. This many warnings fill a screen.
_MAX_WARNINGS = 10
# A message that names a template's instance, or a line of generated code, can be thousands of letters long.
_MAX_LETTERS = 240
# Of output that holds no diagnostic, such as a crash report, the beginning says the most.
_MAX_RAW_LINES = 5
# Clang's excerpt is the line of source, a caret under it, and perhaps a suggested fix.
_MAX_EXCERPT_LINES = 3


@dataclass
class _Diagnostic:
    """One error, warning or note of clang's, in the lines that it printed."""

    severity: str
    headline: str
    # For a diagnostic in a header, these lines lead from the compiled file to it.
    includes: list[str]
    excerpt: list[str] = field(default_factory=list)
    notes: list["_Diagnostic"] = field(default_factory=list)


def compile_error(output: str, path: Path, flags: Sequence[str]) -> SourceError:
    """Return the error for a failed run of clang, given its `output`.

    Only clang's first error is quoted, since later errors often follow from it. If the output has no error in the
    usual form, its first lines are quoted.
    """
    errors = [diagnostic for diagnostic in _parse(output, path) if diagnostic.severity == "error"]
    if errors:
        lines = _brief(errors[0], path)
    else:
        lines = [excerpt(line, _MAX_LETTERS) for line in output.strip().splitlines()[:_MAX_RAW_LINES]]
    if len(errors) > 1:
        lines.append(f"This is the first of {len(errors)} errors.")
    opening = f"clang cannot compile {path.name}"
    has_line_and_column = bool(errors and re.search(r":\d+:\d+: ", errors[0].headline))
    if not has_line_and_column:
        # An error that has no place in the source comes from the command line.
        opening += f" with {shlex.join(flags)}"
    return SourceError("\n".join([f"{opening}:", *lines]))


def pass_on_warnings(output: str, path: Path) -> None:
    """Issue a `LabWarning` for each of the first few warnings in clang's output, and one more if some are left out."""
    diagnostics = [diagnostic for diagnostic in _parse(output, path) if diagnostic.severity == "warning"]
    # A warning about a return, such as a missing return statement, means that the kernel's result may be undefined.
    # Such warnings go first, so that less serious ones cannot push them past the limit.
    about_returns = [diagnostic for diagnostic in diagnostics if _RETURN_WARNING in diagnostic.headline]
    less_serious = [diagnostic for diagnostic in diagnostics if _RETURN_WARNING not in diagnostic.headline]
    for diagnostic in (about_returns + less_serious)[:_MAX_WARNINGS]:
        _warn_every_time("\n".join(_brief(diagnostic, path)))
    if len(diagnostics) > _MAX_WARNINGS:
        _warn_every_time(
            f"These are {_MAX_WARNINGS} of clang's {len(diagnostics)} warnings about {path.name}."
        )


def _warn_every_time(message: str) -> None:
    """Issue a `LabWarning` at the user's own call of the lab, even if the same warning was issued there before.

    `errors.warn` would be silent when a file is loaded again, since Python shows a warning only once for each place.
    `warn_explicit` keeps no such record unless it is given a registry.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("poseidon_lab."):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "<unknown>")
    warnings.warn_explicit(message, LabWarning, frame.f_code.co_filename, frame.f_lineno, module)


def _parse(output: str, path: Path) -> list[_Diagnostic]:
    """Return the errors and warnings in clang's output, each with its notes.

    Where a line starts with a file in the folder of `path`, the folder is removed from the file's name.
    """
    folder = re.escape(os.path.join(path.resolve().parent, ""))
    diagnostics: list[_Diagnostic] = []
    includes: list[str] = []
    latest = None
    for line in output.split("\n"):
        if _EXCERPT.match(line):
            if latest:
                latest.excerpt.append(line.rstrip())
            continue
        line = re.sub(rf"^({_INCLUDED_FROM})?{folder}", r"\1", line)
        if line.startswith(_INCLUDED_FROM):
            includes.append(line)
        elif headline := _HEADLINE.match(line):
            latest = _Diagnostic(headline["severity"], line, includes)
            includes = []
            if latest.severity == "note" and diagnostics:
                diagnostics[-1].notes.append(latest)
            else:
                diagnostics.append(latest)
    return diagnostics


def _brief(diagnostic: _Diagnostic, path: Path) -> list[str]:
    """Return the lines to show for a diagnostic: its message, the source that it points at, and one note.

    A note about the user's file is preferred. The source is left out if one of its lines is too long.
    """
    lines = [*diagnostic.includes[:1], diagnostic.headline]
    if all(len(line) <= _MAX_LETTERS for line in diagnostic.excerpt):
        lines += diagnostic.excerpt[:_MAX_EXCERPT_LINES]
    notes = [note.headline for note in diagnostic.notes]
    in_the_file = [note for note in notes if note.startswith(f"{path.name}:")]
    lines += (in_the_file or notes)[:1]
    return [excerpt(line, _MAX_LETTERS) for line in lines]
