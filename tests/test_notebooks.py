"""Every notebook runs from top to bottom, offline and on real data, and stores nothing private."""

import re

import nbformat
import pytest

from tests.refresh_examples import NOTEBOOKS, executed, for_storing, outputs, printed

MACHINE_PATH = re.compile(
    r"(?<![\w.<])/(home|Users|root|tmp|var|opt|usr|mnt|work)/|site-packages|\b[A-Z]:\\\w"
)
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def check_stored(notebook):
    # A run on real data shows third-party rows.
    assert "Using Simulated" in printed(notebook)
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        texts = [text for kind, text in output.get("data", {}).items() if kind != "image/png"]
        assert not MACHINE_PATH.search("".join([output.get("text", ""), *texts]))


@each_notebook
def test_stored_output_is_of_simulated_data_and_names_no_path(path):
    notebook = nbformat.read(path, as_version=4)
    if not outputs(notebook):
        pytest.skip("No output is stored. Run `python -m tests.refresh_examples`.")
    check_stored(notebook)


@pytest.mark.slow
@each_notebook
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
    notebook = executed(path)
    assert "Using " in printed(notebook)
    assert ("Using Simulated" in printed(notebook)) == simulated
    assert "Warning" not in printed(notebook)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    if simulated:
        check_stored(for_storing(notebook))
