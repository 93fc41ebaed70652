"""What a user can do to the pick and the view. Each action takes a state and returns the next one.

An action may also change the study. The store runs it in a transaction, so one that fails leaves nothing behind.
"""

from dataclasses import replace
from typing import Any

import pandas as pd

from poseidon_lab.api import Choice, Study
from poseidon_lab.errors import LabError, collected_warnings, warn
from poseidon_lab.plots.point_errors import varying_inputs
from poseidon_lab.progress import pulse
from poseidon_lab.workbench.state import TABS, TARGETS, State

# These fields keep their values when another study is shown. The unit follows the new study's pick.
_LASTING_SETTINGS = ("tab", "x", "y", "notation", "part", "colouring", "traced", "language", "form")


def initial_state(study: Study, target: str) -> State:
    """Show the study's current choice, run on this target, and the largest of the kernel's regions."""
    choice = study.current
    baseline = study.baseline.compare(target=target)
    region_sizes = study.regions["operations"]
    state = State(
        study=study,
        choice=choice,
        target=target,
        baseline=baseline,
        picked=choice.compare(target=target),
        timings=_known_timings(study, target),
        x=next(iter(varying_inputs(baseline.inputs)), None),
        part=None if region_sizes.empty else int(region_sizes.argmax()),
    )
    return _show_a_changed_unit(state)


def record_pick(study: Study, choice: Choice) -> None:
    """Make the choice the study's latest pick, which is what a saved study and a new workbench open with."""
    study.picks = [*study.picks, choice]


def copy_rewrites(earlier: Study, study: Study) -> None:
    """Offer the rewrites that were typed for one study in another of the same kernel, without picking them."""
    choice = study.current
    rewrites = earlier.candidates.query("kind == 'user'")
    for formula, unit in zip(rewrites["name"], rewrites["unit"]):
        try:
            study.add_rewrite(formula, unit)
        except LabError as error:
            warn(f"Your rewrite {formula} is not in the new study. {error}", stacklevel=2)
    study.picks = [choice]


def replace_study(state: State, study: Study) -> State:
    """Show another study. The settings stay as they are, as far as the new study has them."""
    new = initial_state(study, state.target)
    settings = {field: getattr(state, field) for field in _LASTING_SETTINGS}
    kept = {field: value for field, value in settings.items() if value in new.options(field)}
    return replace(new, generation=state.generation + 1, notices=state.notices, **kept)


def select(state: State, point: Any) -> State:
    """Pick a choice, or a point of the frontier by its number. The number after the last is the baseline's."""
    points = [*state.study.frontier, state.study.baseline]
    choice = points[point] if point in range(len(points)) else point
    try:
        record_pick(state.study, choice)
    except LabError:
        last = len(points) - 1
        raise LabError(f"{point!r} is no choice of this study, nor a point from 0 to {last}.") from None
    return _show_a_changed_unit(_show_choice(state, choice))


def select_rows(state: State, rows: list[int]) -> State:
    """Pick these rows of `study.candidates`."""
    return select(state, state.study.apply(rows))


def tolerate(state: State, tau: float) -> State:
    """Pick the cheapest choice within this mean relative error."""
    _announce("Confirming")
    with collected_warnings() as warnings:
        choice = state.study.pick(tau=tau)
    # The warning of `pick` ends with the choice's doubts, which the summary shows already.
    doubts = " ".join(choice.doubts)
    alerts = [warning.removesuffix(doubts).strip() for warning in warnings]
    return replace(select(state, choice), tolerance=tau).with_alerts(*alerts)


def confirm(state: State) -> State:
    """Measure the pick on many more points. Its worst point may then be another, so the trace is dropped."""
    _announce("Confirming")
    state.choice.confirm()
    return replace(state, trace=None)


def choose(state: State, unit: str, row: int | None) -> State:
    """Change the pick in one unit: to this row, or with None to the code as written.

    Picked rows of other units that conflict with the new one are dropped, each with an alert.
    """
    unit_rows = _rows_by_unit(state.study).get(unit)
    if unit_rows is None:
        raise LabError(f"{unit!r} is no unit of study.candidates.")
    if row is not None and row not in unit_rows:
        raise LabError(f"Row {row!r} of study.candidates is not one of {unit}'s.")
    rows = [picked for picked in state.choice.rows if picked not in unit_rows]
    alerts = []
    if row is not None:
        for picked, reason in state.choice.conflicts(row).items():
            if picked in rows:
                rows.remove(picked)
                alerts.append(f"Row {picked} was unpicked: {reason}.")
        rows.append(row)
    state = _show_choice(state, state.study.apply(rows))
    return replace(state, unit=unit).with_alerts(*alerts)


def add_rewrite(state: State, rewrite: Any, unit: str | None) -> State:
    """Add the user's rewrite as a candidate, and pick it. By default it is for the unit on show."""
    _announce("Scoring")
    if unit is None:
        unit = state.rewritable_unit
    added = state.study.add_rewrite(rewrite, unit)
    (row,) = added.rows
    return choose(state, added.candidates["unit"].item(), row)


def remove_rewrite(state: State, row: int) -> State:
    """Remove a rewrite that the user added, from the study and from the pick."""
    state.study.remove_rewrite(row)
    return _drop_removed_rows(state)


def run_on(state: State, target: str) -> State:
    """Show the errors and the timings on another target."""
    if target not in TARGETS:
        raise LabError(f"The target must be 'cpu' or 'cuda', not {target!r}.")
    if target == state.target:
        return state
    _announce("Compiling")
    return replace(
        state,
        target=target,
        baseline=state.study.baseline.compare(target=target),
        picked=state.choice.compare(target=target),
        timings=_known_timings(state.study, target),
    )


def time_pick(state: State) -> State:
    return _time(state, [state.choice])


def time_all(state: State) -> State:
    return _time(state, [*state.study.frontier, state.choice])


def plot_against(state: State, x: str, y: str | None) -> State:
    """Plot the error against one input, or as a heat map over two."""
    inputs = state.options("x")
    names = [x, y] if y else [x]
    for name in names:
        if name not in inputs:
            raise LabError(f"{name!r} is no scalar input that varies. Those are: {', '.join(inputs)}.")
    return replace(state, x=x, y=y)


def trace(state: State, point: Any, traced: str) -> State:
    """Open the Trace tab at this point, for the "picked" choice or the "baseline"."""
    state = show_tab(state, "Trace", traced)
    return replace(state, point=point, trace=_traced_choice(state).trace(point))


def show_tab(state: State, tab: str, *settings: str | int) -> State:
    """Open a tab. Each setting goes to the first of the tab's fields that can take it."""
    if tab not in TABS:
        raise LabError(f"The tabs are {', '.join(TABS)}, not {tab!r}.")
    for setting in settings:
        fields = [field for field in TABS[tab] if setting in state.options(field)]
        if not fields:
            raise LabError(f"The tab {tab} has no setting {setting!r}.")
        state = set_field(state, fields[0], setting)
    return replace(state, tab=tab)


def set_field(state: State, field: str, value: Any) -> State:
    """Set a field that has a menu or a row of buttons. The page that sent the value may be out of date."""
    if value not in state.options(field):
        raise LabError(f"{value!r} is no longer on offer.")
    if field == "traced":
        state = replace(state, trace=None)
    return replace(state, **{field: value})


def catch_up(state: State) -> State:
    """Take in what code or another workbench has done to the study since the last action."""
    alerts = [f"Row {row} was unpicked: it was removed from the study." for row in _removed_rows(state)]
    state = _add_timings(state, _known_timings(state.study, state.target))
    return _drop_removed_rows(state.with_alerts(*alerts))


def fill_in_trace(state: State) -> State:
    """Compute the trace if its tab is open and has none. That may take long, so it is not done for every pick."""
    if state.tab != "Trace" or state.trace is not None:
        return state
    _announce("Tracing")
    try:
        return replace(state, trace=_traced_choice(state).trace(state.point))
    except LabError as refusal:
        return replace(state, trace=refusal)


def _announce(stage: str) -> None:
    """Put this title on the job's progress bar. If the user has cancelled the job, it ends here."""
    pulse((stage, 0))


def _show_choice(state: State, choice: Choice) -> State:
    """Run the choice on the state's target, and forget all that was about the pick before it."""
    _announce("Compiling")
    comparison = choice.compare(target=state.target)
    return replace(state, choice=choice, picked=comparison, tolerance=None, trace=None)


def _show_a_changed_unit(state: State) -> State:
    """Show a unit that the choice changes, or any unit if it changes none. One that is on show already stays."""
    rows_by_unit = _rows_by_unit(state.study)
    picked_rows = set(state.choice.rows)
    changed_units = [unit for unit, rows in rows_by_unit.items() if picked_rows.intersection(rows)]
    suitable_units = changed_units or list(rows_by_unit)
    if state.unit in suitable_units:
        return state
    return replace(state, unit=next(iter(suitable_units), None))


def _rows_by_unit(study: Study) -> dict[str, tuple[int, ...]]:
    units = study.units
    return dict(zip(units.index, units["rows"]))


def _removed_rows(state: State) -> list[int]:
    """Return the rows of the pick that the study no longer offers."""
    offered = {row for rows in state.study.units["rows"] for row in rows}
    return [row for row in state.choice.rows if row not in offered]


def _drop_removed_rows(state: State) -> State:
    """Take removed rewrites out of the pick, and show another unit if the one on show went with them."""
    if removed := _removed_rows(state):
        remaining = [row for row in state.choice.rows if row not in removed]
        state = _show_choice(state, state.study.apply(remaining))
    if state.unit in state.options("unit"):
        return state
    return _show_a_changed_unit(state)


def _traced_choice(state: State) -> Choice:
    return state.choice if state.traced == "picked" else state.study.baseline


def _known_timings(study: Study, target: str) -> pd.DataFrame:
    """Return the study's timings on this target. It keeps none but those on its own."""
    return study.timings if target == study.target else study.timings.head(0)


def _time(state: State, choices: list[Choice]) -> State:
    _announce("Timing")
    return _add_timings(state, state.study.measure(*choices, target=state.target))


def _add_timings(state: State, timings: pd.DataFrame) -> State:
    """Add timings to the state's. A choice that is in both gets the new one."""
    older = state.timings.drop(timings.index, errors="ignore")
    return replace(state, timings=pd.concat([older, timings]))
