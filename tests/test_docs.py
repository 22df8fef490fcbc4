"""The examples in the README, the manual and the docstrings run."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

from tests.refresh_examples import examples
from tests.support import slow_except

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "index.md"
LINKING = [*PAGES, ROOT / "CHANGELOG.md", *sorted((ROOT / "notebooks").glob("*.ipynb"))]
NUMBER = re.compile(r"\d+")
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "causalfair").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize(
    "page", slow_except(filter(examples, PAGES), PAGES[0]), ids=lambda page: page.name
)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec(compile("\n".join(examples(page)), page.name, "exec"), names)
    assert "cf" in names
    if page in (PAGES[0], TUTORIAL):
        check_quoted(page, names["report"].finding)


def check_quoted(page, finding):
    """The page quotes the finding's words. Its figures may move a little with the libraries."""
    quoted = " ".join(re.findall(r"^> (.*)", page.read_text(encoding="utf-8"), re.M))
    assert NUMBER.sub("#", quoted) == NUMBER.sub("#", finding)
    figures = [list(map(int, NUMBER.findall(text))) for text in (quoted, finding)]
    assert figures[0] == pytest.approx(figures[1], rel=0.1)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_first_page_lists_every_other():
    first = TUTORIAL.read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"({page.name})" not in first] == [TUTORIAL]


def test_the_walk_through_an_audit_names_code_that_exists():
    text = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    steps = re.findall(r"^\| `(\w+)` \| `(\S+\.py)` \|", text, re.M)
    assert steps
    for name, file in steps:
        source = (ROOT / "causalfair" / file).read_text(encoding="utf-8")
        assert re.search(rf"(def|class) {name}\b", source), f"{name} in {file}"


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
