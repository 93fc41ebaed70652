"""Checks the predicted units and ordinals against the files of a real Poseidon run, where the user has any.

A compile is one run of clang with Poseidon, and a `Compile` is the lab's prediction of it.
"""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.upstream import replay
from poseidon_lab.upstream.compile import Compile
from poseidon_lab.upstream.dialects import in_g2
from poseidon_lab.upstream.herbie_syntax import question
from poseidon_lab.upstream.reports import Report, read_report


def evidence_of_numbering(compile_: Compile, rows: Iterable[int], explain: str | PathLike[str] | None) -> str:
    """Return the text of `Export.numbering`, which says whether the units' numbers are confirmed or only predicted.

    `explain` is the path of a real compile's report. This raises if the report contradicts the prediction for `rows`.
    """
    if explain is not None:
        report = read_report(explain)
        _check_subgraphs(compile_, report)
        _check_names(compile_, rows, report)
        return f"confirmed by {Path(explain).name}"
    # When a profile is read from a file, its hash is compared with the kernel's. The match is evidence only if
    # Poseidon computed that hash, and not the lab.
    profile_file = compile_.profile._file
    header = dict(compile_.profile.header)
    is_written_by_lab = "WrittenBy" in header
    if profile_file and "CanonicalHash" in header and not is_written_by_lab:
        return f"confirmed by the CanonicalHash of {profile_file.name}"
    went_through_clang = compile_.counterparts is not None
    if went_through_clang:
        return "predicted from the lab's model of Poseidon, on clang's own output"
    return "predicted from the lab's model of Poseidon"


def _check_subgraphs(compile_: Compile, report: Report) -> None:
    """Raise unless the report has the predicted subgraphs, in the predicted order."""
    # The id of a subgraph is S<number>. The table also lists matrix products, as M<number>.
    reported = [entry for entry in report.subgraphs.to_dict("records") if entry["id"].startswith("S")]
    if len(reported) != len(compile_.subgraphs):
        raise LabError(
            f"The report has {len(reported)} subgraphs, and the lab finds {len(compile_.subgraphs)}."
        )
    reported.sort(key=lambda entry: int(entry["id"].removeprefix("S")))
    for entry, subgraph in zip(reported, compile_.subgraphs):
        if not _has_outputs(compile_, subgraph, entry["outputs"]):
            raise LabError(
                f"The report's subgraph {entry['id']} is not the lab's, so the units' numbers would differ."
            )


def _has_outputs(compile_: Compile, subgraph: Subgraph, reported: Sequence[str | None]) -> bool:
    """Whether the subgraph's outputs are the reported expressions, up to a renaming of their variables."""
    if len(reported) != len(subgraph.outputs):
        return False
    written = typed_operations(subgraph, {})
    is_binary32 = subgraph.type.format.bits == 32
    for output, text in zip(subgraph.outputs, reported):
        if not text:
            return False
        predicted = replay.parse(question(written[output], compile_.variables))[0]
        renamings = replay.bindings(predicted, replay.parse(text)[0], bound={}, single=is_binary32)
        if next(renamings, None) is None:
            return False
    return True


def _check_names(compile_: Compile, rows: Iterable[int], report: Report) -> None:
    """Raise if the item of one of these rows names a different precision change or product in the report.

    Rewrites are not compared, since the report has Herbie's rewrites and the export's compile will have the lab's. An
    item that the report lacks passes.
    """
    # A candidate that Poseidon dropped has no id.
    kept = [entry for entry in report.candidates.to_dict("records") if isinstance(entry["id"], str)]
    summaries = {in_g2(entry["id"]): str(entry["name"]) for entry in kept}
    for row in rows:
        pick = compile_.candidates[row]
        summary = summaries.get(str(pick.item), pick.name)
        if not pick.replacement and not summary.startswith(pick.name):
            raise LabError(
                f"In the report {pick.item} is {summary!r}, not {pick.name!r}. Use its cost model."
            )
