"""What a user can do to the pick and the view. Each action takes a state and returns the next one."""

from dataclasses import replace
from typing import Any

from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.plots.point_errors import varying_inputs
from poseidon_lab.progress import pulse
from poseidon_lab.study import tables
from poseidon_lab.study.bench import Timings
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.picking import Targets
from poseidon_lab.study.study import Study
from poseidon_lab.targets.target import checked_target
from poseidon_lab.workbench.state import TABS, State, options, rows_of, units_of


def opened(study: Study) -> State:
    # Where a study for the GPU has no device, its figures came from the CPU too.
    target = "cuda" if study._bench.on_device else "cpu"
    choice = study._current()
    baseline = study.baseline.compare(target=target)
    parts = study._bench.parts
    state = State(
        study=study,
        generation=0,
        choice=choice,
        target=target,
        baseline=baseline,
        picked=choice.compare(target=target),
        timings=_known_timings(study, target),
        x=next(iter(varying_inputs(baseline.inputs)), None),
        unit=None,
        part=parts.all.index(parts.largest) if parts.largest else None,
    )
    return _with_changed_unit(state)


def copy_rewrites(earlier: Study, study: Study) -> None:
    """Offer the rewrites that were typed for one study in another of the same kernel, without picking them."""
    choice = study._current()
    bench = earlier._bench
    for pick in bench.picks(filter(bench.is_typed, bench.offered_rows)):
        try:
            study.add_rewrite(pick.name, pick.unit)
        except LabError as error:
            warn(f"Your rewrite {pick.name} is not in the new study. {error}", stacklevel=2)
    study._picks = [choice.rows]


def replace_study(state: State, study: Study) -> State:
    """The settings stay as they are, as far as the new study has them."""
    new = replace(opened(study), generation=state.generation + 1, notices=state.notices)
    for field, values in options(new).items():
        if field != "unit" and getattr(state, field) in values:
            new = replace(new, **{field: getattr(state, field)})
    return run_on(new, state.target)


def select(state: State, point: int | Choice) -> State:
    study = state.study
    points = [*study.frontier, study.baseline]
    if not isinstance(point, Choice) and point in range(len(points)):
        point = points[point]
    if not isinstance(point, Choice) or point._bench is not study._bench:
        raise LabError(f"{point!r} is no choice of this study, nor a point from 0 to {len(points) - 1}.")
    return _with_changed_unit(_showing(state, point))


def select_rows(state: State, rows: list[int]) -> State:
    return select(state, state.study.apply(rows))


def tolerate(state: State, tau: float) -> State:
    pulse(("Confirming", 0))
    choice, shortfall = state.study._pick(Targets(tau))
    return replace(select(state, choice), tolerance=tau).with_alerts(shortfall)


def confirm(state: State) -> State:
    pulse(("Confirming", 0))
    state.choice.confirm()
    # The worst point may now be another.
    return replace(state, trace=None)


def choose(state: State, unit: str, row: int | None) -> State:
    alternatives = rows_of(state.study, unit)
    if not alternatives:
        raise LabError(f"{unit!r} is no unit of study.candidates.")
    rows = [own for own in state.choice.rows if own not in alternatives]
    conflicts = {}
    if row is not None:
        if row not in alternatives:
            raise LabError(f"Row {row!r} of study.candidates is not one of {unit}'s.")
        conflicts = dict(tables.conflicts(state.study._bench, row, rows))
        rows = [*(own for own in rows if own not in conflicts), row]
    state = replace(_showing(state, state.study.apply(rows)), unit=unit)
    return state.with_alerts(*(f"Row {other} was unpicked: {why}." for other, why in conflicts.items()))


def add_rewrite(state: State, rewrite: Any, unit: str | None) -> State:
    """Without `unit`, it is the one on show, if that stands for a value which a rewrite could replace."""
    pulse(("Scoring", 0))
    if unit is None and is_rewritable(state):
        unit = state.unit
    (row,) = state.study.add_rewrite(rewrite, unit).rows
    return choose(state, state.study._bench.proposal.candidates[row].unit, row)


def is_rewritable(state: State) -> bool:
    candidates = state.study._bench.proposal.candidates
    return any(pick.unit == state.unit and isinstance(pick.change, Replacement) for pick in candidates)


def remove_rewrite(state: State, row: int) -> State:
    state.study.remove_rewrite(row)
    return _without_removed_rows(state)


def run_on(state: State, target: str) -> State:
    if checked_target(target) == state.target:
        return state
    pulse(("Compiling", 0))
    return replace(
        state,
        target=target,
        baseline=state.study.baseline.compare(target=target),
        picked=state.choice.compare(target=target),
        timings=_known_timings(state.study, target),
    )


def time_pick(state: State) -> State:
    return _timed(state, [state.choice])


def time_all(state: State) -> State:
    return _timed(state, [*state.study.frontier, state.choice])


def plot_against(state: State, x: str, y: str | None) -> State:
    inputs = options(state)["x"]
    for name in (x, y or x):
        if name not in inputs:
            raise LabError(f"{name!r} is no scalar input that varies. Those are: {', '.join(inputs)}.")
    return replace(state, x=x, y=y)


def trace(state: State, point: Any, whose: str) -> State:
    state = replace(show_tab(state, "Trace", whose), point=point)
    return replace(state, trace=_traced_choice(state).trace(point))


def show_tab(state: State, tab: str, *settings: str | int) -> State:
    if tab not in TABS:
        raise LabError(f"The tabs are {', '.join(TABS)}, not {tab!r}.")
    for setting in settings:
        fields = [field for field in TABS[tab] if setting in options(state)[field]]
        if not fields:
            raise LabError(f"The tab {tab} has no setting {setting!r}.")
        state = set_field(state, fields[0], setting)
    return replace(state, tab=tab)


def set_field(state: State, field: str, value: Any) -> State:
    if value not in options(state)[field]:
        raise LabError(f"{value!r} is no longer on offer.")
    if field == "traced":
        state = replace(state, trace=None)
    return replace(state, **{field: value})


def caught_up(state: State) -> State:
    """With what code or another workbench has done to the study since the last action."""
    bench = state.study._bench
    removed = [row for row in state.choice.rows if not bench.offered(row)]
    state = state.with_alerts(*(f"Row {row} was unpicked: it was removed from the study." for row in removed))
    timings = {**state.timings, **_known_timings(state.study, state.target)}
    return _without_removed_rows(replace(state, timings=timings))


def completed(state: State) -> State:
    """With the trace, if its tab is on show. That may take long, so it is not done for every pick."""
    if state.tab != "Trace" or state.trace is not None:
        return state
    pulse(("Tracing", 0))
    try:
        return replace(state, trace=_traced_choice(state).trace(state.point))
    except LabError as refusal:
        return replace(state, trace=refusal)


def _known_timings(study: Study, target: str) -> Timings:
    """A study keeps only the timings on its own target."""
    return dict(study._bench.timings) if target == study._bench.target else {}


def _without_removed_rows(state: State) -> State:
    kept = tuple(filter(state.study._bench.offered, state.choice.rows))
    if kept != state.choice.rows:
        state = _showing(state, state.study.apply(kept))
    return state if state.unit in units_of(state.study) else _with_changed_unit(state)


def _traced_choice(state: State) -> Choice:
    return state.choice if state.traced == "picked" else state.study.baseline


def _showing(state: State, choice: Choice) -> State:
    pulse(("Compiling", 0))
    picked = choice.compare(target=state.target)
    state.study._picked(choice)
    return replace(state, choice=choice, picked=picked, tolerance=None, trace=None)


def _with_changed_unit(state: State) -> State:
    """Show a unit that the choice changes, unless one is on show already."""
    units = units_of(state.study)
    changed = {pick.unit for pick in state.study._bench.picks(state.choice.rows)}
    wanted = [unit for unit in units if unit in changed] or units
    if state.unit in wanted:
        return state
    return replace(state, unit=next(iter(wanted), None))


def _timed(state: State, choices: list[Choice]) -> State:
    pulse(("Timing", 0))
    timings = state.study._bench.measure([choice.rows for choice in choices], state.target)
    return replace(state, timings={**state.timings, **timings})
