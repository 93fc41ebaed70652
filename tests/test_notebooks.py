import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_from_top_to_bottom(path, tmp_path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300, store_widget_state=False).execute(
        cwd=tmp_path
    )
    assert sum(bool(cell.get("outputs")) for cell in notebook.cells) >= 3
