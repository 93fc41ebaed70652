"""A study's parts as DataFrames. The properties of `Study` and `Choice` that return them say what each holds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.inputs.distributions import Distribution, InOut
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.instructions import Load, Store
from poseidon_lab.ir.kernel import Access, Kernel
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.values import Location, Value
from poseidon_lab.profiling.profile import sensitivity, visits_per_call
from poseidon_lab.solve.findings import Findings, Rows
from poseidon_lab.study.candidate_text import unit_description
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.timing import Timing

if TYPE_CHECKING:
    import pandas as pd

# The columns that the table of timings has in common with that of a timed frontier.
TIMING_COLUMNS = ["measured_ns", "spread_ns", "measured_speedup", "speedup_over_original"]
# A sum that has overflowed counts as this, so that it still has a share of the whole.
_LARGEST_SENSITIVITY = 1e300


class _InputRow(NamedTuple):
    kind: str
    lo: float = math.nan
    hi: float = math.nan
    shape: tuple[int, ...] | None = None
    value: float | None = None
    inout: bool = False


def inputs(domain: Domain) -> "pd.DataFrame":
    """Return `Study.inputs`, with a row per argument that says where its values come from."""
    import pandas as pd

    rows = [_input_row(domain, name) for name in domain.sources]
    index = pd.Index(list(domain.sources), name="argument")
    # The column `value` must hold objects, since a column of floats would round a large integer.
    frame = pd.DataFrame(rows, columns=list(_InputRow._fields), index=index, dtype=object)
    return frame.astype({"lo": float, "hi": float, "inout": bool})


def _input_row(domain: Domain, name: str) -> _InputRow:
    """Describe one argument as an output, a distribution, a constant or data."""
    source = domain.sources[name]
    shape = domain.real_shape(name)
    if name in domain.output_shapes:
        return _InputRow("output", shape=shape)
    inout = isinstance(domain.given.get(name), InOut)
    if isinstance(source, Distribution):
        return _InputRow(source.kind, lo=source.lo, hi=source.hi, shape=shape, inout=inout)
    # The first axis of data runs over the points, and has length 1 if all points share the value.
    is_constant = source.shape == (1,)
    if is_constant:
        return _InputRow("constant", shape=(), value=domain.real_value(name))
    return _InputRow("data", shape=shape, inout=inout)


class _SubgraphRow(NamedTuple):
    units: str
    line: int | None
    operations: int
    inputs: str
    outputs: str
    runs_per_call: float
    cost_share: float
    predicted_error: float
    expression: str


def subgraphs(state: StudyState) -> "pd.DataFrame":
    """Return `Study.subgraphs`, with a row for each subgraph that Poseidon would find."""
    findings = state.findings
    model = state.evaluation.model
    rows = []
    for number, subgraph in enumerate(findings.partition.subgraphs):
        sites = [site for site in findings.site_units if site.subgraph is subgraph]
        rewrite_units = dict.fromkeys(unit for site in sites for unit in findings.site_units[site].values())
        precision_unit = f"PT{number}"
        # A subgraph may span several blocks. The block of its first listed operation stands for all of them.
        block = subgraph.function.home[subgraph.operations[0].value]
        error_as_written = model.subgraph_error(subgraph, [])
        row = _SubgraphRow(
            units=", ".join([*rewrite_units, precision_unit]),
            line=_line(subgraph.in_program_order[0].location),
            operations=len(subgraph.operations),
            inputs=", ".join(subgraph.names[value] for value in subgraph.inputs),
            outputs=", ".join(subgraph.names[value] for value in subgraph.outputs),
            runs_per_call=visits_per_call(findings.profile, block),
            cost_share=model.subgraph_cost(subgraph) / (state.evaluation.baseline_cost or 1),
            predicted_error=min(1.0, error_as_written),
            expression=", ".join(to_infix(site.expr, subgraph.type) for site in sites),
        )
        rows.append(row)
    return _frame(rows, _SubgraphRow._fields, index_name="subgraph")


class _RegionRow(NamedTuple):
    subgraph: int | None
    operations: int
    first_line: int | None
    last_line: int | None


def regions(findings: Findings) -> "pd.DataFrame":
    """Return `Study.regions`, with a row for each of Poseidon's subgraphs and then for each that only the lab has."""
    partition = findings.partition
    rows = []
    for number, region in enumerate(partition.all):
        lines = [instr.location.line for instr in region.operations if instr.location]
        row = _RegionRow(
            subgraph=number if number < len(partition.subgraphs) else None,
            operations=len(region.operations),
            first_line=min(lines, default=None),
            last_line=max(lines, default=None),
        )
        rows.append(row)
    return _frame(rows, _RegionRow._fields, index_name="region", integers=_RegionRow._fields)


class _UnitRow(NamedTuple):
    description: str
    line: int | None
    rows: Rows
    rewritable: bool


def units(findings: Findings) -> "pd.DataFrame":
    """Return `Study.units`, with a row for each unit that has a candidate on offer."""
    rows_by_unit = defaultdict(list)
    for row in findings.offered_rows:
        rows_by_unit[findings.candidates[row].unit].append(row)
    table = []
    for rows in rows_by_unit.values():
        # A unit's candidates are alternatives for one place in the kernel, so any of them can speak for it.
        candidate = findings.candidates[rows[-1]]
        unit = _UnitRow(
            description=unit_description(candidate),
            line=_line(candidate.location),
            rows=tuple(rows),
            rewritable=candidate.replacement is not None,
        )
        table.append(unit)
    return _frame(table, _UnitRow._fields, index_name="unit", index=list(rows_by_unit))


class _CandidateRow(NamedTuple):
    unit: str
    kind: str
    name: str
    cost_delta: float
    error_delta: float
    measured_error: float
    measured_bits: float
    exportable: bool
    holds_on: str
    line: int | None
    derivation: str


def candidates(state: StudyState, rows: Rows) -> "pd.DataFrame":
    """Return these rows of `Study.candidates`, with the cost and the error of each candidate when picked alone.

    Both deltas are predicted changes from the baseline: `cost_delta` as a share of the baseline's cost, and
    `error_delta` in relative error. The measured columns are NaN for a candidate that was never scored alone.
    """
    evaluation = state.evaluation
    table = []
    for candidate in state.findings.picks(rows):
        alone = (candidate,)
        score = state.runs.measured.scores.get(alone)
        row = _CandidateRow(
            unit=candidate.unit,
            kind=candidate.kind,
            name=candidate.name,
            cost_delta=evaluation.cost(alone) - 1,
            error_delta=evaluation.predicted_error(alone) - evaluation.predicted_error(()),
            measured_error=score.relative if score else math.nan,
            measured_bits=score.bits if score else math.nan,
            exportable=candidate.item is not None,
            holds_on=candidate.holds_on,
            line=_line(candidate.location),
            derivation="\n".join(candidate.derivation),
        )
        table.append(row)
    return _frame(table, _CandidateRow._fields, index_name="row", index=list(rows))


def remarks(findings: Findings) -> "pd.DataFrame":
    columns = ["unit", "kind", "line", "message", "shuffles"]
    rows = []
    for remark in findings.remarks:
        rows.append([remark.unit, remark.kind, _line(remark.location), remark.message, remark.shuffles])
    return _frame(rows, columns, index_name="remark", integers=["line", "shuffles"])


def accesses(kernel: Kernel) -> "pd.DataFrame":
    """Return `Study.accesses`, with a row for each memory access and the buffers that it may touch."""
    kernel_accesses = kernel.imported.accesses if kernel.imported else _accesses_in_the_body(kernel)
    rows = []
    for access in kernel_accesses:
        buffers = "anything" if access.buffers is None else ", ".join(access.buffers)
        source = access.location.text if access.location else ""
        rows.append([access.kind, buffers, _line(access.location), source])
    return _frame(rows, ["kind", "may_touch", "line", "source"], index_name="access")


def _accesses_in_the_body(kernel: Kernel) -> list[Access]:
    """List the loads and stores of a kernel that was not imported from LLVM's IR. Each names its one buffer."""
    names = unique_names(kernel.body)
    listed = [
        Access(instr.op, (names[instr.pointer],), instr.location)
        for instr in kernel.body.instructions()
        if isinstance(instr, Load | Store) and isinstance(instr.pointer, Value)
    ]
    return list(dict.fromkeys(listed))


class _OperationRow(NamedTuple):
    name: str
    op: str
    file: str
    line: int | None
    sensitivity: float
    local_error: float
    precision: str


def operations(state: StudyState, picks: Picks) -> "pd.DataFrame":
    """Return `Choice.operations` for these picks, with a row for each operation of the canonical body."""
    function = state.request.kernel.canonical
    profile = state.findings.profile
    instrs = [instr for instr in function.instructions() if instr.op in OPERATORS]
    names = unique_names(function)
    sensitivities = [min(sensitivity(profile, instr.value), _LARGEST_SENSITIVITY) for instr in instrs]
    total_sensitivity = sum(sensitivities) or 1
    changed = _what_becomes_of_operations(state, picks)
    rows = []
    for instr, instr_sensitivity in zip(instrs, sensitivities):
        row = _OperationRow(
            name=names[instr.value],
            op=instr.op,
            file=instr.location.file if instr.location else "",
            line=_line(instr.location),
            sensitivity=instr_sensitivity / total_sensitivity,
            local_error=state.local_errors.get(instr.value, math.nan),
            precision=changed.get(instr.value, instr.value.type.format.name),
        )
        rows.append(row)
    return _frame(rows, _OperationRow._fields, index_name="operation")


def _what_becomes_of_operations(state: StudyState, picks: Picks) -> dict[Value, str]:
    """Map each operation that the picks change to its new precision, such as "binary32" or "rewritten in binary64"."""
    remaining = state.versions.function(picks, guard=False).definition
    described: dict[Value, str] = {}
    replacing_picks = [pick for pick in picks if pick.replacement is not None]
    other_picks = [pick for pick in picks if pick.replacement is None]
    # The replacing picks come last and override the others, since a replaced operation keeps no new format.
    for pick in [*other_picks, *replacing_picks]:
        described.update(pick.change.describe_operations(remaining))
    return described


def timings(findings: Findings, timed: Mapping[Picks, Timing]) -> "pd.DataFrame":
    """Return a table with a row for each timed choice, indexed by the choice's label."""
    rows = [
        [
            timing.median,
            timing.spread,
            timing.speedup_over_baseline,
            timing.device,
            timing.speedup_over_original,
        ]
        for timing in timed.values()
    ]
    columns = ["measured_ns", "spread_ns", "measured_speedup", "device", "speedup_over_original"]
    labels = [findings.label(picks) for picks in timed]
    frame = _frame(rows, columns, index_name="picks", index=labels, integers=[])
    # The columns of an empty table would otherwise have no type, and pass that on to a table that they join.
    return frame.astype(dict.fromkeys(TIMING_COLUMNS, float))


def _frame(
    rows: Sequence[Sequence[object]],
    columns: Sequence[str],
    *,
    index_name: str,
    index: list[int] | list[str] | None = None,
    integers: Sequence[str] = ("line",),
) -> "pd.DataFrame":
    """Make a table, whose rows are numbered unless `index` is given. The columns in `integers` may hold None."""
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=list(columns), index=index)
    return frame.rename_axis(index_name).astype(dict.fromkeys(integers, "Int64"))


def _line(location: Location | None) -> int | None:
    return location.line if location else None
