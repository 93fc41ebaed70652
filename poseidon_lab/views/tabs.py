"""The workbench's tabs. Each holds its controls, and draws itself for the current pick."""

import html
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import ipywidgets as widgets
import traitlets

from poseidon_lab.backends.printers import PRINTERS
from poseidon_lab.errors import LabError
from poseidon_lab.inputs import distributions
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.ir.edits import Replacement
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.views import markup, panels
from poseidon_lab.views.trace_table import trace_table

if TYPE_CHECKING:
    from poseidon_lab.study.choice import Choice
    from poseidon_lab.views.widget import Workbench


class Pane(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("pane.js").read_text(encoding="utf-8")
    value = traitlets.Unicode().tag(sync=True)


def row(*children: Any) -> Any:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def menu(label: str, options: Any = (), width: int = 200) -> Any:
    style = {"description_width": "initial"}
    return widgets.Dropdown(options=options, description=label, style=style, layout={"width": f"{width}px"})


def toggle(*options: str) -> Any:
    return widgets.ToggleButtons(options=options, style={"button_width": "auto"}, layout={"flex": "none"})


def button(label: str, action: Callable[[], object]) -> Any:
    made = widgets.Button(description=label, layout={"width": "auto"})
    made.on_click(lambda _: action())
    return made


class Tab:
    title = ""

    def __init__(self, bench: "Workbench", *controls: Any) -> None:
        self.bench, self.pane = bench, Pane()
        self.box = widgets.VBox([row(*controls), self.pane])
        for control in (control for control in controls if hasattr(control, "options")):
            bench._on_change(control, "tab", bench._draw_tab)

    def reset(self) -> None:
        """For another study."""

    def html(self) -> str:
        return ""


class Candidates(Tab):
    title = "Candidates"

    def __init__(self, bench: "Workbench") -> None:
        self.unit, self.notation = menu("Unit", width=340), toggle("maths", "code")
        super().__init__(bench, self.unit, self.notation)
        self.own = widgets.Text(
            placeholder="your own rewrite, in Python's syntax", layout={"flex": "1 1 300px"}
        )
        self.steps = Pane()
        add = button("Add rewrite", lambda: bench._later("search", lambda: bench.add_rewrite(self.own.value)))
        self.box.children += (row(self.own, add), self.steps)
        self.pane.on_msg(
            lambda _, at, __: bench._later(
                "pick", partial(bench.choose, self.unit.value, None if at < 0 else at)
            )
        )

    def reset(self) -> None:
        units = panels.units(self.bench.study)
        self.unit.options = [(label, unit) for unit, label in units.items()]
        self.unit.value = next(iter(units), None)
        self.follow(self.bench.choice)

    def follow(self, choice: "Choice") -> None:
        """Show a unit that the choice changes, unless one is shown already."""
        changed = [pick.unit for pick in choice._bench.picks(choice.rows)]
        offered = [unit for _, unit in self.unit.options if unit in changed]
        if offered and self.unit.value not in offered:
            self.unit.value = offered[0]

    def rewrite_unit(self) -> str | None:
        """The unit that is shown, if it stands for one value, which a rewrite could replace."""
        own = (pick for pick in self.bench.study._bench.proposal.candidates if pick.unit == self.unit.value)
        return next((pick.unit for pick in own if isinstance(pick.change, Replacement)), None)

    def html(self) -> str:
        choice = self.bench.choice
        self.steps.value = panels.derivation(choice, self.unit.value)
        return panels.candidates(choice, self.unit.value, self.notation.value == "maths")


class Where(Tab):
    title = "Operations"

    def __init__(self, bench: "Workbench") -> None:
        self.part, self.colouring = menu("Subgraph", width=340), toggle(*panels.COLOURINGS)
        super().__init__(bench, self.part, self.colouring)

    def reset(self) -> None:
        parts = self.bench.study._bench.parts
        labels = [f"{i}: " for i in range(len(parts.subgraphs))] + ["other: "] * len(parts.others)
        self.parts = [*parts.subgraphs, *parts.others]
        self.part.options = [
            (
                f"{label}{len(part.operations)} operations{_lines(part)}",
                i,
            )
            for i, (label, part) in enumerate(zip(labels, self.parts))
        ]
        self.part.value = max(range(len(labels)), key=lambda i: len(self.parts[i].operations), default=None)

    def html(self) -> str:
        part = None if self.part.value is None else self.parts[self.part.value]
        return panels.where(self.bench.choice, part, self.colouring.value)


def _lines(part: Subgraph) -> str:
    lines = sorted({instr.location.line for instr in part.operations if instr.location})
    return f", lines {lines[0]} to {lines[-1]}" if lines[1:] else f", line {lines[0]}" if lines else ""


class Tracing(Tab):
    title = "Trace"

    def __init__(self, bench: "Workbench") -> None:
        self.whose = toggle("baseline", "picked")
        super().__init__(
            bench,
            self.whose,
            widgets.Label("Click a sample in the error plot. At first it is the worst one."),
        )

    def reset(self) -> None:
        self.point: Any = None

    def html(self) -> str:
        choice = self.bench.choice if self.whose.value == "picked" else self.bench.study.baseline
        self.traced = choice.trace(self.point)
        return trace_table(self.traced)


class Inputs(Tab):
    title = "Inputs"

    def __init__(self, bench: "Workbench") -> None:
        super().__init__(bench)
        self.lines = widgets.VBox(layout={"max_height": "300px"})
        again = button(
            "Explore again", lambda: bench._later("search", lambda: bench.set_inputs(self.ranges()))
        )
        self.box.children = (self.lines, row(again), self.pane)

    def reset(self) -> None:
        domain = self.bench.study._bench.domain
        for stale in (widget for line in self.lines.children for widget in (*line.children, line)):
            stale.close()
        self.fields: dict[str, tuple[Any, ...]] = {}
        lines = []
        for name, source in domain.sources.items():
            label = widgets.HTML(f"<code>{html.escape(name)}</code>", layout={"width": "140px"})
            if isinstance(source, Distribution):
                kind = menu("", ["uniform", "log_uniform", "all_floats"], 130)
                kind.value = source.kind
                ends = (
                    widgets.Text(_short(end), layout={"width": "170px"}) for end in (source.lo, source.hi)
                )
                self.fields[name] = kind, *ends
            elif source.shape == (1,):
                self.fields[name] = (widgets.Text(_short(source.item()), layout={"width": "170px"}),)
            kept = [widgets.Label("an output" if name in domain.output_shapes else "data")] * (
                name not in self.fields
            )
            lines.append(row(label, *self.fields.get(name, kept)))
            lines[-1].layout.flex = "none"
        self.lines.children = lines

    def ranges(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, (first, *ends) in self.fields.items():
            try:
                numbers = [float(field.value) for field in ends or [first]]
            except ValueError:
                raise LabError(f"{name}: type numbers such as 0.5 or 1e-9.") from None
            shape = self.bench.study._bench.domain.sources[name].shape
            found[name] = getattr(distributions, first.value)(*numbers, shape=shape) if ends else numbers[0]
        return found

    def html(self) -> str:
        return markup.paragraph("The new study takes this one's place here, as widget.study.", look="note")


def _short(value: float) -> str:
    return f"{value:g}" if float(f"{value:g}") == value else repr(value)


class Exporting(Tab):
    title = "Export"

    def __init__(self, bench: "Workbench") -> None:
        self.language, self.form = toggle(*PRINTERS), toggle("source", "diff")
        self.language.value = "c"
        super().__init__(bench, self.language, widgets.Label(layout={"width": "24px"}), self.form)

    def html(self) -> str:
        choice, baseline, as_diff = self.bench.choice, self.bench.study.baseline, self.form.value == "diff"
        return panels.export(choice, True) + panels.source(
            choice, baseline, self.language.value, as_diff, True
        )
