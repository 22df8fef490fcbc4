"""Store the notebooks' output on simulated data, and redraw the README's figure.

python -m tests.refresh_examples
"""

import os
import re
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def examples(page):
    """List the blocks of Python on a page of the manual."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(notebook):
    return "".join(output.get("text", "") for output in outputs(notebook))


def executed(path):
    """Run a notebook on the checkout's code, and return it with its output."""
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": ROOT}}
    NotebookClient(notebook, resources=resources, record_timing=False).execute()
    return notebook


def for_storing(notebook):
    """Drop what differs between machines: progress bars, and the version of Python."""
    if "Warning" in printed(notebook):
        raise RuntimeError(f"A notebook warns:\n{printed(notebook)}")
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata.language_info = {"name": "python"}
    return notebook


def main():
    os.environ.pop("CAUSALFAIR_DATA", None)  # real data would put third-party rows in the output
    os.environ.pop("MPLBACKEND", None)  # another backend would leave out the figures
    for path in NOTEBOOKS:
        print(path.name, flush=True)
        nbformat.write(for_storing(executed(path)), path)
    exec("\n".join(examples(ROOT / "README.md")), {})
    plt.savefig(ROOT / "docs" / "first-audit.png", bbox_inches="tight")


if __name__ == "__main__":
    main()
