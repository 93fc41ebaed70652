"""Reads the reports that Poseidon writes when clang runs it: explain.json and _rewrites.json.

An alternative is a report's word for a candidate.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, user_path
from poseidon_lab.plots.frontier import frontier_plot
from poseidon_lab.plots.style import Figure
from poseidon_lab.upstream.dialects import in_g2

if TYPE_CHECKING:
    import pandas as pd

_SCHEMA = "poseidon-explain/1"
# These fields of an alternative in explain.json become columns as they are.
_CANDIDATE_FIELDS = ("id", "kind", "status", "cost_delta", "modelled_error", "reason", "fpcore")

_JsonObject: TypeAlias = Mapping[str, Any]
_Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What Poseidon itself found for one function. Every figure in it is modelled, none measured.

    Get one from `lab.read_report`.

    >>> report = lab.read_report("data/root.explain.json")
    >>> report.pick(tau=1e-7)["apply_rewrites"]
    'R0_3'
    >>> figure = report.plot()
    """

    function: str
    # This has a row for each point of Poseidon's frontier. It is empty for a _rewrites.json, which has none.
    frontier: "pd.DataFrame"
    subgraphs: "pd.DataFrame"
    candidates: "pd.DataFrame"
    # This is the function as written, in the form of a row of the plotted frontier.
    _baseline_row: Mapping[str, Any]

    def pick(self, *, tau: float | None = None, budget: float | None = None) -> "pd.Series[Any]":
        """Return the row of the cheapest point within `tau`, or of the most accurate within `budget`."""
        if (tau is None) == (budget is None):
            raise LabError("pick needs one target: tau= or budget=.")
        self._require_frontier()
        if tau is not None:
            return self._best_within("tau", tau, self.frontier["predicted_error"], best_by="predicted_cost")
        assert budget is not None
        # A budget bounds the change of cost, as a share of the cost as written.
        cost_changes = self.frontier["predicted_cost"] - 1
        return self._best_within("budget", budget, cost_changes, best_by="predicted_error")

    def _best_within(
        self, option: str, limit: float, values: "pd.Series[Any]", best_by: str
    ) -> "pd.Series[Any]":
        """Return the frontier's row that is least in the column `best_by`, among rows whose value is within `limit`.

        `values` has a value for each row. If none is within the limit, this raises an error that names `option`.
        """
        within = self.frontier[values <= limit]
        if within.empty:
            raise LabError(f"No point meets that target. The best reached is {option}={values.min():.3g}.")
        return within.sort_values(best_by).iloc[0]

    def plot(self) -> Figure:
        """Return a plotly figure of the frontier."""
        self._require_frontier()
        return frontier_plot(self.frontier.rename(columns={"apply_rewrites": "picks"}), self._baseline_row)

    def _require_frontier(self) -> None:
        if self.frontier.empty:
            raise LabError(
                "This report holds no frontier. Compile with -poseidon-explain=<folder> and no pins."
            )

    def __repr__(self) -> str:
        table = self.candidates if self.frontier.empty else self.frontier.drop(columns="by_name")
        return f"Poseidon's report on {self.function}\n{table.to_string()}"


def read_json(path: Path) -> Any:
    """Return the contents of a JSON file, or raise a `LabError` that says where it is broken."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise LabError(f"{path}, line {error.lineno}: this is not whole JSON ({error.msg}).") from None
    except RecursionError:
        raise LabError(f"{path} is nested too deeply to be one of Poseidon's files.") from None


def read_report(path: str | PathLike[str]) -> Report:
    """Read a `<function>.explain.json` or a `<function>_rewrites.json`.

    >>> lab.read_report("data/root.explain.json").function
    'quadratic_root'
    """
    data = read_json(user_path(path))
    try:
        if "rewrites" in data:
            return _from_rewrites(data)
        if data["schema"] != _SCHEMA:
            raise LabError(f"{path} has the schema {data['schema']!r}, and the lab reads {_SCHEMA}.")
        return _from_explanation(data)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise LabError(
            f"{path} is neither an explain.json nor a _rewrites.json ({type(error).__name__}: {error})."
        ) from None


def _source_line(entry: _JsonObject) -> int | None:
    """Return the first source line of a rewrite or a subgraph, under whichever key this kind of report has it."""
    if location := entry.get("loc") or entry.get("source_location"):
        return location.get("line")
    if locations := entry.get("source_locations"):
        return locations[0].get("line")
    return None


def _from_rewrites(data: _JsonObject) -> Report:
    """Read a _rewrites.json, which lists candidates and nothing else."""
    import pandas as pd

    candidates = [
        {
            "id": entry["id"],
            "category": entry["category"],
            "name": entry.get("rewritten_expr") or entry.get("description"),
            "cost_delta": entry.get("computation_cost_delta"),
            "error_delta": entry.get("accuracy_cost_delta"),
            "efficiency": entry.get("efficiency"),
            "line": _source_line(entry),
        }
        for entry in data["rewrites"]
    ]
    return Report(
        str(data["function"]),
        frontier=pd.DataFrame(),
        subgraphs=pd.DataFrame(),
        candidates=pd.DataFrame(candidates),
        _baseline_row={},
    )


def _from_explanation(data: _JsonObject) -> Report:
    """Read an explain.json, which has the frontier, and each subgraph with its alternatives."""
    import pandas as pd

    result = data.get("result", {})
    subgraphs = data.get("subgraphs", [])
    named_items = _named_items(subgraphs)
    cost_as_written = result.get("cost_before") or 1
    frontier_rows = [_frontier_row(point, cost_as_written, named_items) for point in data.get("pareto", [])]
    subgraph_rows = [_subgraph_row(subgraph) for subgraph in subgraphs]
    candidate_rows = []
    for subgraph in subgraphs:
        candidate_rows += [
            _candidate_row(entry, subgraph["id"]) for entry in subgraph.get("alternatives", [])
        ]
    return Report(
        data["function"].get("name") or data["function"]["symbol"],
        frontier=pd.DataFrame(frontier_rows),
        subgraphs=pd.DataFrame(subgraph_rows),
        candidates=pd.DataFrame(candidate_rows),
        _baseline_row={
            "picks": "as written",
            "predicted_cost": 1.0,
            "predicted_error": result.get("modelled_rel_error_as_written") or 0.0,
        },
    )


def _named_items(subgraphs: Sequence[_JsonObject]) -> dict[str, str]:
    """Map each numbered item, such as R0_1, to the item `unit=name` of the same alternative, if that has a name.

    Unlike an ordinal, a name identifies a candidate whatever Herbie answered, and in whatever order.
    """
    named = {}
    for subgraph in subgraphs:
        for entry in subgraph.get("alternatives", []):
            if "id" in entry and (name := _candidate_name(entry)):
                named[entry["id"]] = f"{_unit_of(entry['id'])}={name}"
    return named


def _candidate_name(entry: _JsonObject) -> str | None:
    """Return a rewrite's expression, or the label at the start of any other candidate's summary."""
    if entry.get("kind") == "algebraic":
        return entry.get("fpcore")
    return entry.get("summary", "").partition(": ")[0]


def _unit_of(item: str) -> str:
    return item.partition("_")[0]


def _by_name(item: str, named_items: Mapping[str, str]) -> str:
    """Return a numbered item in a form that the lab cannot mistake for another candidate: by name if possible."""
    if item in named_items:
        return named_items[item]
    if in_g2(item).startswith("R"):
        # This ordinal counts Herbie's answers, but the lab would read it as one of its own rewrites.
        return f"{_unit_of(item)}=(not in the report)"
    return item


def _frontier_row(point: _JsonObject, cost_as_written: float, named_items: Mapping[str, str]) -> _Row:
    """Return the row of `Report.frontier` for one entry of the report's "pareto" list."""
    error = point.get("modelled_rel_error")
    return {
        "apply_rewrites": ",".join(point["applied"]),
        "predicted_cost": point["cost"] / cost_as_written,
        "predicted_error": math.nan if error is None else float(error),
        "cost_delta": point.get("budget"),
        "selected": point.get("selected", False),
        "by_name": ",".join(_by_name(item, named_items) for item in point["applied"]),
    }


def _subgraph_row(subgraph: _JsonObject) -> _Row:
    """Return the row of `Report.subgraphs` for one subgraph of an explain.json."""
    inputs = [
        f"{entry.get('var')} = {entry.get('name')} in [{entry.get('min')}, {entry.get('max')}]"
        for entry in subgraph.get("inputs", [])
    ]
    return {
        "id": subgraph["id"],
        "line": _source_line(subgraph),
        "units": ", ".join(unit["id"] for unit in subgraph.get("herbie", [])),
        "operations": len(subgraph.get("ops", [])),
        "inputs": ", ".join(inputs),
        "outputs": [output.get("fpcore") for output in subgraph.get("outputs", [])],
        "executions": subgraph.get("executions"),
        "cost": subgraph.get("cost"),
    }


def _candidate_row(entry: _JsonObject, subgraph_id: object) -> _Row:
    """Return the row of `Report.candidates` for one alternative of an explain.json."""
    # A rewrite is shown as C, and any other candidate by its summary.
    name = entry.get("c") if entry.get("kind") == "algebraic" else entry.get("summary")
    return {"subgraph": subgraph_id, "name": name, **{key: entry.get(key) for key in _CANDIDATE_FIELDS}}
