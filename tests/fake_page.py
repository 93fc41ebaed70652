"""A stand-in for the browser, and a way to hold up the kernel's work. The workbench's tests share them."""

import base64
import itertools
import json
import threading

import numpy as np
from bs4 import BeautifulSoup

from poseidon_lab.progress import pulse

_ids = itertools.count()


class Page:
    """What a browser shows of a widget at one moment. Its controls can be used later, as on a slow line."""

    def __init__(self, widget):
        self.widget = widget
        self.state = widget.get_state()
        self.html = BeautifulSoup(self.state["_page"] + self.state["_jobs"], "html.parser")
        self.frontier, self.errors = map(json.loads, self.state["_figures"])
        self.generation = int(self.html.div["data-generation"])

    def text(self, selector):
        return self.html.select_one(selector).get_text()

    def button(self, label):
        return self.html.find("button", string=label)

    def value(self, name):
        """Return what is selected in the menu of this name."""
        return json.loads(self.html.select_one(f"select[name={name}] option[selected]")["value"])

    def pressed(self, group):
        """Return the text of the pressed button in the group with this label."""
        return self.text(f"[aria-label='{group}'] [aria-pressed=true]")

    def use(self, control, *values):
        """Send a control's message, as a click on it or a change to `values` would."""
        self.send(control["data-action"], [*json.loads(control["data-args"]), *values])

    def slide(self, exponent):
        self.use(self.html.select_one("input[type=range]"), exponent)

    def submit(self, action, typed=()):
        """Submit the form for this action, with the `typed` fields in place of those that were drawn."""
        form = self.html.select_one(f"form[data-action={action}]")
        fields = {field["name"]: field["value"] for field in form.select("input")}
        for menu in form.select("select"):
            fields[menu["name"]] = menu.select_one("[selected]")["value"]
        self.use(form, fields | dict(typed))

    def click_point(self, trace, index):
        meta = trace["meta"]
        self.send(meta["action"], [*meta["args"], meta["last"][index]])

    def send(self, action, args):
        content = {"id": str(next(_ids)), "action": action, "args": args, "generation": self.generation}
        self._deliver(method="custom", content=content)

    def echo(self):
        """Send this page's state back to the kernel, as some front ends do."""
        self._deliver(method="update", state=self.state)

    def _deliver(self, **data):
        self.widget._handle_msg({"content": {"data": json.loads(json.dumps(data))}, "buffers": []})


def settled(widget):
    """Return the page once the widget has finished its jobs."""
    widget.wait()
    return Page(widget)


def trace_named(figure, name):
    return next(trace for trace in figure["data"] if trace["name"] == name)


def numbers(array):
    """Return the numbers of an array in a figure's JSON, where a NumPy array is stored as its bytes."""
    if isinstance(array, dict):
        return np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"])
    return np.array(array, float)


class Gate:
    """While it is shut, calls of a method wait at their start, where they can be cancelled."""

    def __init__(self, owner, name, patch=setattr):
        self._open = threading.Event()
        self._reached = threading.Event()
        self.open()
        method = getattr(owner, name)

        def gated(*args, **options):
            while not self._open.wait(0.01):
                pulse(("At the gate", 0.5))
                self._reached.set()
            return method(*args, **options)

        patch(owner, name, gated)

    def open(self):
        self._open.set()

    def shut(self):
        self._reached.clear()
        self._open.clear()

    def wait_until_reached(self):
        assert self._reached.wait(60)
