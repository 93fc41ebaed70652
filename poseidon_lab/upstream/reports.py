"""The reports that a Poseidon compile writes: explain.json and _rewrites.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_text, user_path
from poseidon_lab.upstream.dialects import in_g2

if TYPE_CHECKING:
    import pandas as pd

_SCHEMA = "poseidon-explain/1"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What Poseidon itself found for one function. Every figure in it is modelled, none measured."""

    function: str
    # A row per point of Poseidon's frontier; empty for a _rewrites.json, which has none.
    frontier: "pd.DataFrame"
    subgraphs: "pd.DataFrame"
    candidates: "pd.DataFrame"
    _as_written: Mapping[str, Any]

    def pick(self, *, tau: float | None = None, budget: float | None = None) -> "pd.Series[Any]":
        """The row of the cheapest point within `tau`, or of the most accurate within `budget`."""
        if (tau is None) == (budget is None):
            raise LabError("pick needs one target: tau= or budget=.")
        self._need_frontier()
        figures = self.frontier["predicted_error"] if budget is None else self.frontier["predicted_cost"] - 1
        fitting = self.frontier[figures <= (budget if tau is None else tau)]
        if fitting.empty:
            name = "tau" if budget is None else "budget"
            raise LabError(f"No point meets that target. The best reached is {name}={figures.min():.3g}.")
        return fitting.sort_values("predicted_cost" if budget is None else "predicted_error").iloc[0]

    def plot(self) -> Any:
        """A plotly figure of the frontier."""
        from poseidon_lab.plots.figures import frontier_plot

        self._need_frontier()
        return frontier_plot(self.frontier.rename(columns={"apply_rewrites": "picks"}), self._as_written)

    def _need_frontier(self) -> None:
        if self.frontier.empty:
            raise LabError(
                "This report holds no frontier. Compile with -poseidon-explain=<folder> and no pins."
            )

    def __repr__(self) -> str:
        table = self.candidates if self.frontier.empty else self.frontier.drop(columns="by_name")
        return f"Poseidon's report on {self.function}\n{table.to_string()}"


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise LabError(f"{path}, line {error.lineno}: this is not whole JSON ({error.msg}).") from None
    except RecursionError:
        raise LabError(f"{path} is nested too deeply to be one of Poseidon's files.") from None


def read_report(path: str | PathLike[str]) -> Report:
    """Read a `<function>.explain.json` or a `<function>_rewrites.json`."""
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


def _line(entry: Mapping[str, Any]) -> int | None:
    location: Mapping[str, int] = (
        entry.get("loc") or entry.get("source_location") or next(iter(entry.get("source_locations", ())), {})
    )
    return location.get("line")


def _from_rewrites(data: Mapping[str, Any]) -> Report:
    import pandas as pd

    rows = [
        {
            "id": entry["id"],
            "category": entry["category"],
            "name": entry.get("rewritten_expr") or entry.get("description"),
            "cost_delta": entry.get("computation_cost_delta"),
            "error_delta": entry.get("accuracy_cost_delta"),
            "efficiency": entry.get("efficiency"),
            "line": _line(entry),
        }
        for entry in data["rewrites"]
    ]
    return Report(str(data["function"]), pd.DataFrame(), pd.DataFrame(), pd.DataFrame(rows), {})


def _by_name(entry: Mapping[str, Any]) -> str:
    """The item that says which candidate it is, whatever Herbie answered and however its units were numbered."""
    name = (
        entry.get("fpcore")
        if entry.get("kind") == "algebraic"
        else entry.get("summary", "").partition(": ")[0]
    )
    return f"{entry['id'].partition('_')[0]}={name}" if name else ""


def _unnamed(item: str) -> str:
    """The ordinal of a rewrite counts Herbie's answers, so it must not pass for one of the lab's."""
    return f"{item.partition('_')[0]}=(not in the report)" if in_g2(item).startswith("R") else item


def _from_explanation(data: Mapping[str, Any]) -> Report:
    import pandas as pd

    result, parts = data.get("result", {}), data.get("subgraphs", [])
    named = {
        entry["id"]: _by_name(entry)
        for part in parts
        for entry in part.get("alternatives", [])
        if "id" in entry
    }
    points = [
        {
            "apply_rewrites": ",".join(point["applied"]),
            "predicted_cost": point["cost"] / (result.get("cost_before") or 1),
            "predicted_error": float(
                point.get("modelled_rel_error") if point.get("modelled_rel_error") is not None else "nan"
            ),
            "cost_delta": point.get("budget"),
            "selected": point.get("selected", False),
            "by_name": ",".join(named.get(item) or _unnamed(item) for item in point["applied"]),
        }
        for point in data.get("pareto", [])
    ]
    subgraphs = [
        {
            "id": part["id"],
            "line": _line(part),
            "units": ", ".join(unit["id"] for unit in part.get("herbie", [])),
            "operations": len(part.get("ops", [])),
            "inputs": ", ".join(
                f"{x.get('var')} = {x.get('name')} in [{x.get('min')}, {x.get('max')}]"
                for x in part.get("inputs", [])
            ),
            "outputs": [output.get("fpcore") for output in part.get("outputs", [])],
            "executions": part.get("executions"),
            "cost": part.get("cost"),
        }
        for part in parts
    ]
    fields = ("id", "kind", "status", "cost_delta", "modelled_error", "reason", "fpcore")
    candidates = [
        {
            "subgraph": part["id"],
            "name": entry.get("c") if entry.get("kind") == "algebraic" else entry.get("summary"),
            **{key: entry.get(key) for key in fields},
        }
        for part in parts
        for entry in part.get("alternatives", [])
    ]
    written = {
        "picks": "as written",
        "predicted_cost": 1.0,
        "predicted_error": result.get("modelled_rel_error_as_written") or 0.0,
    }
    tables = (pd.DataFrame(rows) for rows in (points, subgraphs, candidates))
    return Report(data["function"].get("name") or data["function"]["symbol"], *tables, written)  # type: ignore[call-arg,arg-type]
