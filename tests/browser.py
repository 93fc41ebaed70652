"""Real JupyterLab on loopback, in Chromium."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
import pytest

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip("needs Chromium on the PATH")
    return found


@contextmanager
def notebook_page(folder, cells, height=1100):
    """A page on which a notebook of these cells is open, and has not run yet."""
    from playwright.sync_api import sync_playwright

    executable, token = chromium(), secrets.token_hex(16)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, folder / "test.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"]
    command += ["--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    private = {name: str(folder / ".jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR")}
    with open(folder / ".server.log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env=os.environ | private, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
            permissions = ["clipboard-read", "clipboard-write"]
            page = browser.new_page(viewport={"width": 1280, "height": height}, permissions=permissions)
            page.set_default_timeout(120_000)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/test.ipynb?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
            )
            page.add_style_tag(content=".Toastify { display: none; }")
            yield page
            browser.close()
    finally:
        server.terminate()
        server.wait(30)


def command(page, name, **args):
    page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, args])


def in_kernel(page, expression):
    """The text of an expression's value."""
    script = """async (expression) => {
        const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
        const reply = await kernel.requestExecute({code: "", user_expressions: {value: expression}}).done;
        return reply.content.user_expressions.value;
    }"""
    reply = page.evaluate(script, expression)
    assert reply["status"] == "ok", reply
    return reply["data"]["text/plain"]


def click_marker(page, figure, trace, point):
    plot = page.locator(".pl-workbench .js-plotly-plot").nth(figure)
    script = """(plot, [trace, point]) => {
        const own = plot._fullData.find((data) => data.index === trace), {xaxis, yaxis} = plot._fullLayout;
        const box = plot.getBoundingClientRect();
        return [box.x + xaxis._offset + xaxis.d2p(own.x[point]), box.y + yaxis._offset + yaxis.d2p(own.y[point])];
    }"""
    plot.scroll_into_view_if_needed()
    x, y = plot.evaluate(script, [trace, point])
    # Plotly reports a click only on a point that it has seen hovered.
    page.mouse.move(x, y, steps=3)
    plot.locator(".hovertext").first.wait_for()
    page.mouse.click(x, y)
