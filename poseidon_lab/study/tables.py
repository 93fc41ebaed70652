"""A study's parts as DataFrames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from poseidon_lab.candidates.units import Raising, Retyping, conflict
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.expr import walk
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.kernel import Access, Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.profiling.profile import sensitivity, visits_per_call
from poseidon_lab.solve.pricing import RELATIVE
from poseidon_lab.study.bench import Bench, Rows

if TYPE_CHECKING:
    import pandas as pd

# A sum that has overflowed counts as this, so that it still has a share of the whole.
_LARGEST_SENSITIVITY = 1e300


def _frame(rows: Iterable[Iterable[Any]], columns: str, index: str) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame([list(row) for row in rows], columns=columns.split()).rename_axis(index)
    return frame.astype({"line": "Int64"})


def label(bench: Bench, rows: Rows) -> str:
    return " + ".join(f"{pick.unit} row {row}" for row, pick in zip(rows, bench.picks(rows))) or "baseline"


def subgraphs(bench: Bench) -> "pd.DataFrame":
    pricer, rows = bench.pricer, []
    costs = pricer.costs.given(instr.op for instr in pricer.function.instructions())
    for index, part in enumerate(bench.parts.subgraphs):
        sites = [site for site in bench.proposal.units if site.subgraph is part]
        location = part.in_program_order[0].location
        units = dict.fromkeys(unit for site in sites for unit in bench.proposal.units[site].values())
        rows.append(
            [
                ", ".join([*units, f"PT{index}"]),
                location and location.line,
                len(part.operations),
                ", ".join(part.names[value] for value in part.inputs),
                ", ".join(part.names[value] for value in part.outputs),
                visits_per_call(pricer.profile, part.function.home[part.operations[0].value]),
                pricer.part_cost(part, [], costs) / (bench.baseline_cost or 1),
                min(1.0, pricer.part_error(part, [])[RELATIVE]),
                ", ".join(to_infix(site.expr, part.type) for site in sites),
            ]
        )
    return _frame(
        rows,
        "units line operations inputs outputs runs_per_call cost_share predicted_error expression",
        "subgraph",
    )


def candidates(bench: Bench, rows: Rows | None = None) -> "pd.DataFrame":
    """Each candidate alone. Deltas are predicted: in shares of the baseline's cost, and in relative error."""
    rows = bench.offered_rows if rows is None else rows
    written, table = bench.predicted_error(()), []
    for row, pick in zip(rows, bench.picks(rows)):
        measured = bench.scores.get((row,))
        table.append(
            [
                pick.unit,
                pick.kind,
                pick.name,
                bench.relative_cost((row,)) - 1,
                bench.predicted_error((row,)) - written,
                measured.relative if measured else float("nan"),
                measured.bits if measured else float("nan"),
                pick.item is not None,
                pick.holds_on,
                pick.location and pick.location.line,
                "\n".join(pick.derivation),
            ]
        )
    columns = "unit kind name cost_delta error_delta measured_error measured_bits"
    columns += " exportable holds_on line derivation"
    return _frame(table, columns, "row").set_axis(list(rows)).rename_axis("row")


def remarks(bench: Bench) -> "pd.DataFrame":
    rows = (
        [r.unit, r.kind, r.location and r.location.line, r.message, r.shuffles]
        for r in bench.proposal.remarks
    )
    return _frame(rows, "unit kind line message shuffles", "remark").astype({"shuffles": "Int64"})


def accesses(kernel: Kernel) -> "pd.DataFrame":
    body, names = kernel.body, unique_names(kernel.body)
    # Outside LLVM's IR, an access names its one buffer itself.
    memory = ((i, i.args[0]) for i in body.instructions() if i.op in ("load", "store"))
    own = (Access(i.op, (names[buffer],), i.location) for i, buffer in memory if isinstance(buffer, Value))
    rows = (
        [
            access.kind,
            "anything" if access.buffers is None else ", ".join(access.buffers),
            access.location and access.location.line,
            access.location.text if access.location else "",
        ]
        for access in (kernel.imported.accesses if kernel.imported else dict.fromkeys(own))
    )
    return _frame(rows, "kind may_touch line source", "access")


def operations(bench: Bench, rows: Rows) -> "pd.DataFrame":
    function, profile = bench.pricer.function, bench.pricer.profile
    free = [instr for instr in function.instructions() if instr.op in OPERATORS]
    fates = {instr.value: instr.value.type.format.name for instr in free}
    changes = [pick.change for pick in bench.picks(rows)]
    for change in (change for change in changes if isinstance(change, Retyping)):
        fates |= {value: type_.format.name for value, type_ in change.formats.items()}
    for raised in (change for change in changes if isinstance(change, Raising)):
        fates |= dict.fromkeys(raised.nest.values, f"rewritten in {raised.scheme.operand}")
    replaced = [change for change in changes if isinstance(change, Replacement)]
    kept = bench.function(rows, "off").definition if replaced else function.definition
    for own in replaced:
        widest = max(
            (n.type.format for n in walk(own.expr) if n.type and n.args and n.op != "cast"),
            key=lambda fmt: fmt.bits,
            default=own.output.type.format,
        )
        gone = (i.value for i in own.subgraph.cone(own.output) if i.value not in kept)
        fates |= dict.fromkeys(gone, f"rewritten in {widest.name}")
    names = unique_names(function)
    sensitivities = {instr: min(sensitivity(profile, instr.value), _LARGEST_SENSITIVITY) for instr in free}
    whole = sum(sensitivities.values()) or 1
    table = [
        [
            names[instr.value],
            instr.op,
            instr.location.file if instr.location else "",
            instr.location and instr.location.line,
            sensitivities[instr] / whole,
            bench.local_errors.get(instr.value, float("nan")),
            fates[instr.value],
        ]
        for instr in free
    ]
    return _frame(table, "name op file line sensitivity local_error precision", "operation")


def conflicts(bench: Bench, row: int, others: Iterable[int]) -> list[tuple[int, str]]:
    """Those of `others` that cannot be picked with `row`, and why."""
    reasons = ((other, conflict(*bench.picks((row, other)))) for other in others if other != row)
    return [(other, reason) for other, reason in reasons if reason]
