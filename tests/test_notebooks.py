import re

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
LESSONS = [path for path in NOTEBOOKS if path.name[0].isdigit()]
PARTS = ["The surprise", "The explanation", "The cure", "Exercise"]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def run(notebook, folder):
    NotebookClient(notebook, timeout=300, store_widget_state=False).execute(cwd=folder)
    assert sum(bool(cell.get("outputs")) for cell in notebook.cells) >= 3


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")


@each(NOTEBOOKS)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(
        cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells
    )


@each([path for path in NOTEBOOKS if path not in LESSONS])
@pytest.mark.slow
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    run(nbformat.read(path, 4), tmp_path)


@each(LESSONS)
@pytest.mark.slow
def test_a_lesson_runs_and_its_check_refuses_the_starter_and_accepts_the_solution(path, tmp_path):
    notebook = nbformat.read(path, 4)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert re.findall(r"^## (.*)", prose, re.MULTILINE) == PARTS
    exercise, check, solution = (tagged(notebook, tag) for tag in ("exercise", "check", "solution"))
    assert notebook.cells[-3:] == [exercise, check, solution]
    (code,) = re.findall(r"<details>.*```python\n(.*?)```.*</details>", solution.source, re.DOTALL)
    notebook.cells += [nbformat.v4.new_code_cell(code), nbformat.v4.new_code_cell(check.source)]
    run(notebook, tmp_path)
    assert printed(check).startswith("Not yet:")
    assert printed(notebook.cells[-1]).startswith("Right:")
