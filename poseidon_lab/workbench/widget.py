"""The widget: it sends the drawn state to the browser, and takes actions from the browser and from code.

An action from the browser runs as a *job* on a background thread. An action from code runs on the caller's thread.
"""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import DisplayHandle, display

from poseidon_lab.api import Choice, Study, Trace
from poseidon_lab.errors import warn
from poseidon_lab.views import markup
from poseidon_lab.workbench import actions, messages
from poseidon_lab.workbench.page import View, draw_jobs
from poseidon_lab.workbench.plotly_library import library_id
from poseidon_lab.workbench.state import State
from poseidon_lab.workbench.store import Store
from poseidon_lab.workbench.worker import Job, Worker

# The browser is told the ids of this many answered messages. A page has far fewer than that under way.
_REMEMBERED_ANSWERS = 200


def _browser_files(*names: str) -> str:
    """Return the text of these files in `browser/`, joined."""
    folder = Path(__file__).with_name("browser")
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _display(bundle: Mapping[str, Any], **options: Any) -> Any:
    """Show a MIME bundle in the notebook. With a `display_id`, return a handle by which it can be updated."""
    return display(bundle, raw=True, **options)  # type: ignore[no-untyped-call]


class Workbench(anywidget.AnyWidget):
    """The workbench of a study, whose choices are run on `target` until the user switches.

    `study` and `choice` are what it shows. Each action has a method, which returns when it is done.
    """

    _esm = _browser_files("patch.js", "plots.js", "controls.js", "notebook.js", "workbench.js")
    _css = markup.STYLE + _browser_files("workbench.css")

    # The browser reads the traits below, and writes none. The first is the id of the widget that holds plotly.js.
    _library = traitlets.Unicode().tag(sync=True)
    # The parts of the latest `View`, and the CSS class by which the browser finds the still copy.
    _page = traitlets.Unicode().tag(sync=True)
    _figures = traitlets.Tuple().tag(sync=True)
    _still = traitlets.Unicode().tag(sync=True)
    _still_id = traitlets.Unicode().tag(sync=True)
    # The progress bars as HTML, and whether any job waits or runs.
    _jobs = traitlets.Unicode().tag(sync=True)
    _is_busy = traitlets.Bool().tag(sync=True)
    # The ids of the latest messages whose jobs have ended.
    _answered = traitlets.Tuple().tag(sync=True)

    def __init__(self, study: Study, target: str) -> None:
        super().__init__(_library=library_id())
        self._still_id = f"pl-still-{self.model_id}"
        self._still_output: DisplayHandle | None = None
        # Traits are set from several threads, and ipywidgets has no lock of its own.
        self._sending = threading.RLock()
        self._worker = Worker(show_jobs=self._show_jobs, answer=self._answer)
        self._store = Store(study, target, publish=self._show)
        self.on_msg(lambda _widget, message, _buffers: self._receive(message))

    @property
    def study(self) -> Study:
        return self._store.state.study

    @property
    def choice(self) -> Choice:
        return self._store.state.choice

    def select(self, point: int | Choice) -> Choice:
        """Pick a choice, or a point of the frontier by its number; the one after the last is the baseline."""
        return self._perform(actions.select, point).choice

    def tolerate(self, tau: float) -> Choice:
        """Pick the cheapest choice within this mean relative error."""
        return self._perform(actions.tolerate, tau).choice

    def simplest(self) -> Choice:
        """Pick the shortest accurate choice, as `study.most_accurate(simplest=True)` finds it."""
        return self._perform(actions.simplest).choice

    def confirm(self) -> Choice:
        """Measure the choice that is shown on many more points, and search for its worst point."""
        return self._perform(actions.confirm).choice

    def choose(self, unit: str, row: int | None) -> Choice:
        """Give one unit this row of `study.candidates`, or None to leave it as written. Unpick conflicting rows."""
        return self._perform(actions.choose, unit, row).choice

    def add_rewrite(self, rewrite: Any, unit: str | None = None) -> Choice:
        """Add your own candidate, by default to the unit that is shown, and pick it."""
        return self._perform(actions.add_rewrite, rewrite, unit).choice

    def remove_rewrite(self, row: int) -> Choice:
        """Remove a candidate that you added, from the study and from the pick."""
        return self._perform(actions.remove_rewrite, row).choice

    def set_inputs(self, inputs: Any = None, **changed: Any) -> Study:
        """Explore again, as `study.with_inputs` does, and show and return the new study.

        Any search that was started from the Inputs tab is cancelled first.
        """
        self._worker.cancel(lambda job: job.kind == "explore")
        dismissed = self._store.state.notices
        alerts = self._store.explore(lambda study: study.with_inputs(inputs, **changed), dismissed)
        for alert in alerts:
            warn(alert, stacklevel=2)
        return self.study

    def run_on(self, target: str) -> None:
        """Compile, compare and time on "cpu" or "cuda"."""
        self._perform(actions.run_on, target)

    def measure(self) -> None:
        """Time every point of the frontier, and the choice that is shown."""
        self._perform(actions.time_all)

    def plot_against(self, x: str, y: str | None = None) -> None:
        """Plot the error against one input, or as a heat map over two."""
        self._perform(actions.plot_against, x, y)

    def trace(self, point: Any = None, of: str = "picked") -> Trace:
        """Show one point operation by operation, for the "picked" choice or the "baseline"."""
        traced = self._perform(actions.trace, point, of).trace
        assert isinstance(traced, Trace)
        return traced

    def show_tab(self, tab: str, *settings: str | int) -> None:
        """Show a tab with some of its settings, as in show_tab("Export", "python", "diff")."""
        self._perform(actions.show_tab, tab, *settings)

    def cancel(self) -> None:
        """End the work that clicks have started."""
        self._worker.cancel(lambda job: True)

    def wait(self) -> None:
        """Return when the work that clicks have started is done."""
        self._worker.wait()

    def set_state(self, sync_data: Mapping[str, Any]) -> None:
        """Ignore state from the browser. A front end may send back what it was given, perhaps late."""

    def _perform(self, action: Callable[..., State], *args: Any) -> State:
        """Carry out an action from code, on the caller's thread, so that an error is raised to the caller."""
        return self._store.perform(lambda state: action(state, *args), self._store.state.notices)

    def _receive(self, message: messages.Message) -> None:
        """Handle a message from the browser.

        "cancel" ends the jobs that it names, and "refresh" sends all traits again. Any other message is queued as a
        job.
        """
        if message["action"] == "cancel":
            self._worker.cancel(lambda job: job.id in message["args"])
            self._answer(message["id"])
        elif message["action"] == "refresh":
            with self._sending:
                self.send_state()
        else:
            messages.submit(message, self._store, self._worker)

    def _answer(self, message_id: str) -> None:
        """Tell the browser that a message has been dealt with."""
        with self._sending:
            self._answered = (*self._answered, message_id)[-_REMEMBERED_ANSWERS:]

    def _show_jobs(self, jobs: list[Job]) -> None:
        with self._sending, self.hold_sync():
            self._jobs = draw_jobs(jobs)
            self._is_busy = bool(jobs)

    def _show(self, view: View) -> None:
        """Send a drawing to the browser in one message, and update the still copy in the notebook."""
        still = markup.styled(f'<div class="pl-still {self._still_id}">{view.still}</div>')
        with self._sending:
            is_new = still != self._still
            with self.hold_sync():
                self._page = view.page
                self._figures = view.figures
                self._still = still
            if is_new and self._still_output:
                self._still_output.update(self._still_bundle(), raw=True)  # type: ignore[no-untyped-call]

    def _still_bundle(self) -> dict[str, str]:
        return {"text/html": self._still, "text/plain": repr(self.choice)}

    def _ipython_display_(self) -> None:
        """Show the widget, and then its still copy, which is static HTML for a notebook that is not running.

        The browser hides the still copy while the widget is live.
        """
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        bundle["text/plain"] = f"<Workbench of {self.study.kernel.name}>"
        _display(bundle, metadata=metadata)
        with self._sending:
            self._still_output = _display(self._still_bundle(), display_id=self._still_id)
