"""The examples in the README, the manual and the docstrings run."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

from tests.support import slow_except

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "causalfair").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", slow_except(filter(examples, PAGES), PAGES[0]), ids=lambda page: page.name
)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(compile("\n".join(examples(page)), page.name, "exec"), names)
    assert "cf" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def readme_commands():
    return re.findall(r"^```sh\n(.*)\n```", PAGES[0].read_text(encoding="utf-8"), re.M)


def test_ci_calls_the_readme_test_command():
    command = readme_commands()[1]
    assert "pytest" in command
    assert f"\n{command} || exit 1\n" in (ROOT / ".ci" / "run").read_text(encoding="utf-8")


def test_the_readme_commands_install_into_a_virtual_environment():
    """Debian's and Homebrew's pip refuse to install anywhere else."""
    for command in readme_commands()[:2]:
        assert command.startswith("python3 -m venv .venv && . .venv/bin/activate && pip install")


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    loaded, runner = importlib.import_module(module), doctest.DocTestRunner()
    # Not `testmod`, which passes over a stored class because its `__module__` is a stable name.
    for node in ast.walk(ast.parse(Path(loaded.__file__).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            text = ast.get_docstring(node) or ""
            runner.run(doctest.DocTestParser().get_doctest(text, vars(loaded), module, None, 0))
    failed, attempted = runner.summarize()
    assert failed == 0 < attempted
