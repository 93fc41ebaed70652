"""A study's parts as DataFrames."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from poseidon_lab.candidates.units import Picks, conflict
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.instructions import Load, Store
from poseidon_lab.ir.kernel import Access, Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Location, Value
from poseidon_lab.profiling.profile import sensitivity, visits_per_call
from poseidon_lab.solve.findings import Findings, Rows
from poseidon_lab.study.state import StudyState

if TYPE_CHECKING:
    import pandas as pd

# A sum that has overflowed counts as this, so that it still has a share of the whole.
_LARGEST_SENSITIVITY = 1e300


def _frame(rows: Sequence[Sequence[Any]], columns: str, index: str) -> "pd.DataFrame":
    """`columns` are separated by spaces. The column `line` holds whole numbers, or nothing."""
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=columns.split()).rename_axis(index)
    return frame.astype({"line": "Int64"})


def _line(location: Location | None) -> int | None:
    return location.line if location else None


def subgraphs(state: StudyState) -> "pd.DataFrame":
    findings = state.findings
    model = state.evaluation.model
    rows = []
    for number, subgraph in enumerate(findings.partition.subgraphs):
        sites = [site for site in findings.site_units if site.subgraph is subgraph]
        units = dict.fromkeys(unit for site in sites for unit in findings.site_units[site].values())
        block = subgraph.function.home[subgraph.operations[0].value]
        row = [
            ", ".join([*units, f"PT{number}"]),
            _line(subgraph.in_program_order[0].location),
            len(subgraph.operations),
            ", ".join(subgraph.names[value] for value in subgraph.inputs),
            ", ".join(subgraph.names[value] for value in subgraph.outputs),
            visits_per_call(findings.profile, block),
            model.subgraph_cost(subgraph) / (state.evaluation.baseline_cost or 1),
            min(1.0, model.subgraph_error(subgraph, [])),
            ", ".join(to_infix(site.expr, subgraph.type) for site in sites),
        ]
        rows.append(row)
    columns = "units line operations inputs outputs runs_per_call cost_share predicted_error expression"
    return _frame(rows, columns, "subgraph")


def candidates(state: StudyState, rows: Rows) -> "pd.DataFrame":
    """Price each candidate alone. Deltas are predicted: in shares of the baseline's cost, and in relative error."""
    evaluation = state.evaluation
    table = []
    for candidate in state.findings.picks(rows):
        alone = (candidate,)
        measured = state.runs.measured.scores.get(alone)
        row = [
            candidate.unit,
            candidate.kind,
            candidate.name,
            evaluation.cost(alone) - 1,
            evaluation.predicted_error(alone) - evaluation.predicted_error(()),
            measured.relative if measured else math.nan,
            measured.bits if measured else math.nan,
            candidate.item is not None,
            candidate.holds_on,
            _line(candidate.location),
            "\n".join(candidate.derivation),
        ]
        table.append(row)
    columns = "unit kind name cost_delta error_delta measured_error measured_bits exportable holds_on line derivation"
    return _frame(table, columns, "row").set_axis(list(rows)).rename_axis("row")


def remarks(findings: Findings) -> "pd.DataFrame":
    rows = [
        [each.unit, each.kind, _line(each.location), each.message, each.shuffles] for each in findings.remarks
    ]
    return _frame(rows, "unit kind line message shuffles", "remark").astype({"shuffles": "Int64"})


def accesses(kernel: Kernel) -> "pd.DataFrame":
    rows = []
    for access in kernel.imported.accesses if kernel.imported else _accesses_in_the_body(kernel):
        buffers = "anything" if access.buffers is None else ", ".join(access.buffers)
        source = access.location.text if access.location else ""
        rows.append([access.kind, buffers, _line(access.location), source])
    return _frame(rows, "kind may_touch line source", "access")


def _accesses_in_the_body(kernel: Kernel) -> list[Access]:
    """Outside LLVM's IR there are no pointers to trace, so each load and store names its one buffer."""
    names = unique_names(kernel.body)
    listed = [
        Access(instr.op, (names[instr.pointer],), instr.location)
        for instr in kernel.body.instructions()
        if isinstance(instr, Load | Store) and isinstance(instr.pointer, Value)
    ]
    return list(dict.fromkeys(listed))


def operations(state: StudyState, picks: Picks) -> "pd.DataFrame":
    function = state.request.kernel.canonical
    instrs = [instr for instr in function.instructions() if instr.op in OPERATORS]
    names = unique_names(function)
    sensitivities = [
        min(sensitivity(state.findings.profile, instr.value), _LARGEST_SENSITIVITY) for instr in instrs
    ]
    whole = sum(sensitivities) or 1
    changed = _what_becomes_of_operations(state, picks)
    rows = [
        [
            names[instr.value],
            instr.op,
            instr.location.file if instr.location else "",
            _line(instr.location),
            part / whole,
            state.local_errors.get(instr.value, math.nan),
            changed.get(instr.value, instr.value.type.format.name),
        ]
        for instr, part in zip(instrs, sensitivities)
    ]
    return _frame(rows, "name op file line sensitivity local_error precision", "operation")


def _what_becomes_of_operations(state: StudyState, picks: Picks) -> dict[Value, str]:
    """Replacements come last, since an operation that is gone has no new format."""
    remaining = state.versions.function(picks, guard=False).definition
    described: dict[Value, str] = {}
    for pick in sorted(picks, key=lambda pick: pick.replacement is not None):
        described.update(pick.change.describe_operations(remaining))
    return described


def label(state: StudyState, rows: Rows) -> str:
    return state.findings.label(state.findings.picks(rows))


def conflicts(state: StudyState, row: int, others: Iterable[int]) -> list[tuple[int, str]]:
    """Return those of `others` that cannot be picked with `row`, and why."""
    listed = state.findings.candidates
    reasons = {other: conflict(listed[row], listed[other]) for other in others if other != row}
    return [(other, reason) for other, reason in reasons.items() if reason]
