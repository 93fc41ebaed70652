"""A study as HTML that needs no script and no other file: a whole report, or the overview alone."""

from poseidon_lab.errors import LabError
from poseidon_lab.plots.point_errors import error_plot
from poseidon_lab.plots.still import to_image, to_svg
from poseidon_lab.plots.style import Figure
from poseidon_lab.study import candidate_text
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.panels import Panels
from poseidon_lab.study.state import StudyState
from poseidon_lab.views import formulas, markup, overview, source
from poseidon_lab.views.markup import heading


def report_page(panels: Panels, choice: Choice, baseline: Choice) -> str:
    """Return the page that `Study.report` writes, given the choice's panels."""
    state = choice._state
    figures = [panels.frontier_plot()]
    has_points_to_run = state.runs.scoring is not None
    if has_points_to_run:
        figures.append(_errors_figure(choice, baseline))
    sections = [
        panels.overview(to_svg(figure) for figure in figures),
        _what_is_picked(panels, choice),
        _where_the_digits_go(panels, baseline),
        heading("Source") + source.listing(choice, "c", copy_button=False),
        heading("For Poseidon") + source.poseidon_flag(choice, copy_button=False),
        _remarks(state),
    ]
    return overview.document(state.request.kernel.name, "".join(sections))


def notebook_overview(panels: Panels) -> str:
    """Return what a notebook shows of a study that has no points to run, and therefore no workbench."""
    return markup.styled(panels.overview([to_image(panels.frontier_plot())]))


def _errors_figure(choice: Choice, baseline: Choice) -> Figure:
    """Plot the error of both choices at each scoring point, on the device that scored them."""
    target = choice._state.runs.programs.scoring_target.name
    before = baseline.compare(target=target)
    after = choice.compare(target=target)
    return error_plot(before.inputs, {"baseline": before.bits, "picked": after.bits})


def _what_is_picked(panels: Panels, choice: Choice) -> str:
    """Return the section that lists the choice's candidates and their derivations. The baseline has none."""
    if not choice.rows:
        return ""
    rows = [
        [pick.unit, formulas.described(candidate_text.view_of(pick), typeset=True)] for pick in choice._picks
    ]
    return heading("What is picked") + markup.table(["unit", ""], rows) + panels.derivation()


def _where_the_digits_go(panels: Panels, baseline: Choice) -> str:
    """Return the sections with the coloured operations and the baseline's trace.

    If a section raises a LabError, the error's message takes the place of that section and of any after it.
    """
    state = baseline._state
    partition = state.findings.partition
    region = partition.all.index(partition.largest) if partition.largest else None
    has_points_to_run = state.runs.scoring is not None
    colouring = "local error" if has_points_to_run else "sensitivity"
    section = ""
    try:
        section += heading("Where the digits go") + panels.operations(colouring, region=region)
        section += heading("The original at its worst point") + baseline.trace().to_html()
    except LabError as error:
        section += markup.paragraph(error, look="note")
    return section


def _remarks(state: StudyState) -> str:
    rows = [[remark.unit, remark.kind, remark.message] for remark in state.findings.remarks]
    if not rows:
        return ""
    return heading("Remarks") + markup.scrolling(markup.table(["unit", "kind", ""], rows))
