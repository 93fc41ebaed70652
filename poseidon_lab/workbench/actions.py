"""What a user can do to the pick (the choice on show) and the view. Each action maps a state to the next one.

An action may also change the study. The store runs each action in a transaction, so a failed action leaves the
study unchanged.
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
    """Return a state that shows the study's current choice, run on `target`, and the kernel's largest region."""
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
    """Add the rewrites that the user typed for `earlier` to the candidates of `study`, which has the same kernel.

    A rewrite that `study` refuses gives a warning. Afterwards `study.picks` holds only the choice that was current
    before, so none of the rewrites is picked.
    """
    choice = study.current
    rewrites = earlier.candidates.query("kind == 'user'")
    for formula, unit in zip(rewrites["name"], rewrites["unit"]):
        try:
            study.add_rewrite(formula, unit)
        except LabError as error:
            warn(f"Your rewrite {formula} is not in the new study. {error}", stacklevel=2)
    study.picks = [choice]


def replace_study(state: State, study: Study) -> State:
    """Show another study. Keep the notices, and each setting that is valid for the new study.

    `generation`, which counts the studies shown so far, goes up so that clicks on the old page can be refused.
    """
    new = initial_state(study, state.target)
    settings = {field: getattr(state, field) for field in _LASTING_SETTINGS}
    kept = {field: value for field, value in settings.items() if value in new.options(field)}
    return replace(new, generation=state.generation + 1, notices=state.notices, **kept)


def select(state: State, point: Any) -> State:
    """Pick a choice, or a point of the frontier by its number. The number after the last is the baseline's."""
    points = [*state.study.frontier, state.study.baseline]
    choice = points[point] if point in range(len(points)) else point
    try:
        # The study refuses anything that is not one of its choices.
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
    # The warning of `Study.pick` ends with `choice.doubts`, which the page's summary shows already.
    doubts = " ".join(choice.doubts)
    alerts = [warning.removesuffix(doubts).strip() for warning in warnings]
    return replace(select(state, choice), tolerance=tau).with_alerts(*alerts)


def simplest(state: State) -> State:
    """Pick the shortest choice that is within a bit of the most accurate."""
    _announce("Seeking the simplest cure")
    # The only warnings are the choice's doubts, which the page's summary shows.
    with collected_warnings():
        choice = state.study.most_accurate(simplest=True)
    return select(state, choice)


def confirm(state: State) -> State:
    """Confirm the pick on many more points. That may find a new worst point, so the trace is dropped."""
    _announce("Confirming")
    state.choice.confirm()
    return replace(state, trace=None)


def choose(state: State, unit: str, row: int | None) -> State:
    """Change the pick in one unit, and show that unit. `row` is the unit's new candidate, or None for no candidate.

    Picked rows of other units that conflict with `row` are dropped, each with an alert.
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
    """Run the baseline and the pick on `target`, and show that target's errors and timings."""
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
    """Open the Trace tab at this point. `traced` is "picked" or "baseline", and says which choice is traced."""
    state = show_tab(state, "Trace", traced)
    return replace(state, point=point, trace=_traced_choice(state).trace(point))


def show_tab(state: State, tab: str, *settings: str | int) -> State:
    """Open a tab. Each setting is assigned to the first of the tab's fields (see `TABS`) that has it as an option."""
    if tab not in TABS:
        raise LabError(f"The tabs are {', '.join(TABS)}, not {tab!r}.")
    for setting in settings:
        fields = [field for field in TABS[tab] if setting in state.options(field)]
        if not fields:
            raise LabError(f"The tab {tab} has no setting {setting!r}.")
        state = set_field(state, fields[0], setting)
    return replace(state, tab=tab)


def set_field(state: State, field: str, value: Any) -> State:
    """Set a field that has a menu or a row of buttons, or raise a LabError if `value` is not among its options.

    A page that is out of date may send such a value. Setting `traced` also drops the trace.
    """
    if value not in state.options(field):
        raise LabError(f"{value!r} is no longer on offer.")
    if field == "traced":
        state = replace(state, trace=None)
    return replace(state, **{field: value})


def catch_up(state: State) -> State:
    """Update the state with changes that code or another workbench has made to the study since the last action.

    New timings are added. Rows that were removed from the study are unpicked, each with an alert.
    """
    alerts = [f"Row {row} was unpicked: it was removed from the study." for row in _removed_rows(state)]
    state = _add_timings(state, _known_timings(state.study, state.target))
    return _drop_removed_rows(state.with_alerts(*alerts))


def fill_in_trace(state: State) -> State:
    """Compute the trace if the Trace tab is open and the state has none. If tracing fails, store the error instead.

    Tracing may take long, which is why it waits until the tab is open.
    """
    if state.tab != "Trace" or state.trace is not None:
        return state
    _announce("Tracing")
    try:
        return replace(state, trace=_traced_choice(state).trace(state.point))
    except LabError as refusal:
        return replace(state, trace=refusal)


def _announce(stage: str) -> None:
    """Show `stage` as the title of the progress bar. Raise `Cancelled` if the user has cancelled this action."""
    pulse((stage, 0))


def _show_choice(state: State, choice: Choice) -> State:
    """Make `choice` the pick, run it on the state's target, and clear the previous pick's tolerance and trace."""
    _announce("Compiling")
    comparison = choice.compare(target=state.target)
    return replace(state, choice=choice, picked=comparison, tolerance=None, trace=None)


def _show_a_changed_unit(state: State) -> State:
    """Show a unit that the pick changes, or any unit if it changes none. Keep the current unit if it qualifies."""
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
    """Take removed rewrites out of the pick. If the unit on show has no candidates left, show another unit."""
    if removed := _removed_rows(state):
        remaining = [row for row in state.choice.rows if row not in removed]
        state = _show_choice(state, state.study.apply(remaining))
    if state.unit in state.options("unit"):
        return state
    return _show_a_changed_unit(state)


def _traced_choice(state: State) -> Choice:
    return state.choice if state.traced == "picked" else state.study.baseline


def _known_timings(study: Study, target: str) -> pd.DataFrame:
    """Return the study's timings on `target`. The table is empty for any target but the study's own."""
    return study.timings if target == study.target else study.timings.head(0)


def _time(state: State, choices: list[Choice]) -> State:
    _announce("Timing")
    return _add_timings(state, state.study.measure(*choices, target=state.target))


def _add_timings(state: State, timings: pd.DataFrame) -> State:
    """Add `timings` to those of the state. A choice that was timed before gets its new timing."""
    older = state.timings.drop(timings.index, errors="ignore")
    return replace(state, timings=pd.concat([older, timings]))
