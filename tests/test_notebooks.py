"""Every notebook runs from top to bottom, offline and on real data."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@each_notebook
def test_no_output_is_stored(path):
    """A run on real data shows third-party rows."""
    assert outputs(nbformat.read(path, as_version=4)) == []


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.parametrize("simulated", [True, False], ids=["simulated", "real"])
def test_it_runs_and_says_which_data_it_used(path, simulated, request, monkeypatch):
    if simulated:
        monkeypatch.delenv("CAUSALFAIR_DATA", raising=False)
    elif "CAUSALFAIR_DATA" not in path.read_text("utf-8"):
        pytest.skip("This notebook has simulated data only.")
    else:
        request.getfixturevalue("public")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT}}).execute()
    printed = "".join(output.get("text", "") for output in outputs(notebook))
    assert "Using " in printed
    assert ("Using Simulated" in printed) == simulated
    assert "Warning" not in printed
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
