"""Real JupyterLab on loopback, in Chromium."""

import ast
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
# In milliseconds. Only a failing test waits this long, even on a busy machine.
PATIENCE = 90_000


def chromium():
    """Return the path of Chromium, or skip the test."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("needs Chromium on the PATH")
    return executable


def write_notebook(path, cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, path)


@contextmanager
def _server(folder):
    """Run JupyterLab, with settings and trusted notebooks of its own, and yield the address of test.ipynb."""
    token = secrets.token_hex(16)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    private = folder / ".jupyter"
    environment = os.environ | {f"JUPYTER_{name}_DIR": str(private) for name in ("CONFIG", "DATA", "RUNTIME")}
    # The kernel may import the tests' helpers.
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # Otherwise a question about news would lie over the page.
    settings = private / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    with open(folder / ".server.log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        while server.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/lab/tree/test.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE / 1000)


@contextmanager
def notebook_page(folder, cells, width=1280, height=1300):
    """Yield a page on which a notebook of these cells is open, and has not run yet."""
    from playwright.sync_api import expect, sync_playwright

    executable = chromium()
    write_notebook(folder / "test.ipynb", cells)
    with _server(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(viewport={"width": width, "height": height}, permissions=permissions)
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        page.goto(address)
        wait_for_kernel(page)
        try:
            yield page
        except BaseException:
            page.screenshot(path=folder / "failure.png")
            raise
        browser.close()


def wait_for_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("jupyterapp.restored.then(() => null)")


def run_cell(page, index):
    """Run a cell with the mouse and the keyboard, and return it when it has run."""
    cell = page.locator(".jp-CodeCell").nth(index)
    cell.locator(".cm-content").click()
    page.keyboard.press("Control+Enter")
    cell.locator(".jp-InputPrompt", has_text=re.compile(r"\d")).wait_for()
    return cell


def command(page, name, **args):
    page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, args])


def in_kernel(page, expression):
    """Evaluate an expression in the notebook's kernel, and return its value by way of JSON."""
    script = """async (expression) => {
        const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
        const reply = await kernel.requestExecute({code: "", user_expressions: {value: expression}}).done;
        return reply.content.user_expressions.value;
    }"""
    reply = page.evaluate(script, f"__import__('json').dumps({expression})")
    assert reply["status"] == "ok", reply
    return json.loads(ast.literal_eval(reply["data"]["text/plain"]))


def click_in_plot(plot, x, y):
    """Click at a place that is given in the units of the plot's first axes."""
    script = """(plot, [x, y]) => {
        const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
        return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
    }"""
    plot.scroll_into_view_if_needed()
    pixel = plot.evaluate(script, [x, y])
    plot.page.mouse.move(0, 0)
    plot.locator(".hovertext").first.wait_for(state="detached")
    # Plotly reports a click only on a point that it has seen hovered.
    plot.page.mouse.move(*pixel)
    plot.locator(".hovertext").first.wait_for()
    plot.page.mouse.click(*pixel)


def cut_off(element):
    """List what reaches past the element's side, or past that of a box in it. Only a drawing may scroll."""
    script = """(root) => [root, ...root.querySelectorAll("*:not(svg *, math *)")]
        .filter((box) => box.clientWidth && box.scrollWidth > box.clientWidth + 1)
        .filter((box) => !box.querySelector(":scope > svg"))
        .map((box) => `${box.tagName}.${box.className}: ${box.textContent.slice(0, 60)}`)"""
    return element.evaluate(script)
