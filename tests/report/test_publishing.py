"""With `individuals=False`, nothing personal reaches a page or JSON, whatever is included."""

import ast
import base64
import html
import importlib
import pkgutil
import re
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import causalfair as cf
from causalfair.counterfactuals.subgroup_search import binned
from causalfair.inputs.notes import _QUOTING
from causalfair.report.document import Deferred, Document, Personal, Result, Section
from tests.support import LINEAR, linear_table

N_ROWS = 240
# Ids, one person's label, and the leading digits of one person's value.
PERSONAL = re.compile(r"zq\d|Lighthouse keeper|8\.765")


def model(rows):
    return 1 / (1 + np.exp(-rows.a - 0.2 * rows.b))


class Examples:
    """A way to make each class of result. A new class fails a test until it has one."""

    def __init__(self):
        rows = linear_table(N_ROWS).rename(lambda label: label.replace("p", "zq"))
        rows["job"] = np.where(rows.z > 0, "Clerk", "Driver")
        rows.loc["zq7", ["job", "b"]] = "Lighthouse keeper", 8.76543
        self.rows, self.scores, self.X = rows, model(rows), rows[["s", "z", "a", "b"]]

    @cached_property
    def report(self):
        return cf.audit(model, self.rows, LINEAR, threshold=0.5, bound=0.1, n_draws=4)

    @cached_property
    def by_age(self):
        graph = cf.CausalGraph("z -> a -> b", sensitive="z", continuous=True)
        return cf.audit(model, self.rows, graph, threshold=0.5, evidence=False)

    def asked(self, function, engine=None, **options):
        return function(model, self.rows, engine or self.report.engine, threshold=0.5, **options)

    def lazy(self):
        import dask.dataframe as dd

        table = dd.from_pandas(self.rows, npartitions=1)
        result = cf.counterfactual_fairness(model, table, self.report.engine, threshold=0.5)
        assert len(result.flagged)
        return result


def shares(rows):
    share = np.where(rows.s == "u", 0.8, 0.2)
    return pd.DataFrame({"u": share, "v": 1 - share}, rows.index)


PUBLISHABLE = {
    "Alternatives": lambda e: cf.find_alternatives(
        LogisticRegression(), e.X, e.rows.y, sensitive="s", max_dropped=0
    ),
    "AuditReport": lambda e: e.report,
    "Comparison": lambda e: e.asked(cf.compare, {"one": LINEAR, "other": LINEAR}),
    "ConditionalEffect": lambda e: cf.conditional_effect(e.report, "job"),
    "ConsistencyResult": lambda e: cf.metrics.consistency(e.scores, e.rows[["a", "b"]]),
    "CounterfactualResult": lambda e: e.report.counterfactual,
    "Curve": lambda e: e.by_age.curve(),
    "Decomposition": lambda e: e.asked(cf.decompose, reference="u", group="v", n_boot=2),
    "DependenceResult": lambda e: cf.metrics.dependence(
        e.scores, sensitive_features=e.rows.s, given=e.rows.job, n_permutations=20
    ),
    "Diagnosis": lambda e: e.report.engine.diagnose(e.rows, "v"),
    "Drivers": lambda e: e.report.drivers(),
    "Evidence": lambda e: e.report.evidence,
    "Falsification": lambda e: cf.CausalGraph("s -> a", sensitive="s").falsify(e.rows),
    "GraphCheck": lambda e: LINEAR.check(e.rows),
    "GroupResult": lambda e: e.report.group,
    "Identification": lambda e: LINEAR.identify(),
    "LazyCounterfactualResult": Examples.lazy,
    "LipschitzResult": lambda e: e.report.lipschitz,
    "ModelComparison": lambda e: cf.compare_models(
        {"old": model, "new": lambda d: 1 - model(d)}, e.rows, e.report.engine, threshold=0.5
    ),
    "NoisyGroupBound": lambda e: cf.mitigation.noisy_group_bound(
        e.rows.y, e.scores > 0.5, sensitive_features=e.rows.s, flip_rates=0.1
    ),
    "Periods": lambda e: e.asked(cf.audit).by(np.arange(len(e.rows)) % 2),
    "PlaceboResult": lambda e: e.asked(cf.placebo),
    "ProbableGroupResult": lambda e: cf.group_fairness(
        e.rows.y, e.scores, group_probabilities=shares(e.rows), threshold=0.5
    ),
    "ProxyResult": lambda e: cf.proxies(e.rows, sensitive="s"),
    "ReconstructionResult": lambda e: cf.metrics.non_reconstruction(
        e.scores, sensitive_features=e.rows.s, n_permutations=20
    ),
    "Recourse": lambda e: e.report.recourse({"a": "up", "b": "any"}),
    "Sensitivity": lambda e: e.asked(cf.sensitivity),
    "SituationResult": lambda e: e.asked(cf.situation_test, to="v"),
    "Subgroups": lambda e: e.report.subgroups(["job", "z", "b"]),
    "Tradeoff": lambda e: cf.tradeoff(
        {"plain": cf.mitigation.Reweighing(LogisticRegression(), sensitive="s")},
        e.X,
        e.rows.y,
        sensitive="s",
        cv=2,
    ),
    "UnawarenessResult": lambda e: cf.unawareness(
        lambda d: d.b * (d.s == "u"), e.rows, sensitive="s"
    ),
}
REFUSED = {
    "BiasedDataset": lambda e: cf.datasets.make_biased(100),
    "Curve": lambda e: e.by_age.curve("zq7"),
    "Dataset": lambda e: cf.datasets.make_lending(100),
    "Explanation": lambda e: e.report.explain("zq7"),
    "GroupResult": lambda e: cf.group_fairness(None, e.scores, sensitive_features=e.rows.job),
}


@pytest.fixture(scope="module")
def examples():
    return Examples()


def readable(page):
    """The page with its pictures decoded, whose text can hold an id too."""
    pictures = [base64.b64decode(each).decode() for each in re.findall(r'base64,([^"]+)"', page)]
    assert not any("<image" in svg for svg in pictures)  # dots for people are drawn as one image
    texts = [" ".join(re.findall(r">([^<]+)</text>", svg)) for svg in pictures]
    return html.unescape(" ".join([re.sub(r'base64,[^"]+"', "", page), *texts]))


def tables(parts):
    for part in parts:
        if isinstance(part, Section):
            yield from tables(part.parts)
        elif isinstance(part, pd.DataFrame):
            yield part


def test_every_class_of_result_has_an_example():
    for module in pkgutil.walk_packages(cf.__path__, "causalfair."):
        if not re.search("__main__|kernel|jit|gcm_export", module.name):
            importlib.import_module(module.name)
    classes = [Result]
    for each in classes:
        classes += each.__subclasses__()
    ours = [
        c for c in classes if c.__module__.startswith("causalfair") and not c.__abstractmethods__
    ]
    assert {c.__name__ for c in ours} == {*PUBLISHABLE, *REFUSED}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHABLE)
def test_a_published_result_shows_nobody(examples, name):
    with warnings.catch_warnings(action="ignore", category=cf.AuditWarning):
        result = PUBLISHABLE[name](examples)
    assert type(result).__name__ == name
    shown = result._document().shown(individuals=False)
    assert not PERSONAL.search(shown.to_text())
    assert not any((table["n"] == 1).any() for table in tables(shown.sections) if "n" in table)
    if shown.figure is not None:
        ax = Figure().add_subplot()
        shown.figure(ax)
        dots = [len(c.get_offsets()) for c in ax.collections if isinstance(c, PathCollection)]
        dots += [len(line.get_xdata()) for line in ax.lines if line.get_linestyle() == "None"]
        assert sum(dots) < N_ROWS / 6


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_a_result_about_one_person_is_refused(examples, name):
    result = REFUSED[name](examples)
    assert type(result).__name__ == name
    vars(result).pop("_fingerprint", None)  # or the page may refuse it for its question
    with pytest.raises(cf.InputError, match="about one person"):
        examples.report.to_html(include={"A heading": result}, individuals=False)


def test_the_page_and_the_json_keep_the_groups_and_lose_the_people(examples):
    report = examples.report
    include = [report.lipschitz, report.counterfactual, report.group]
    page = readable(report.to_html(include=include, individuals=False))
    assert report.lipschitz.finding in page
    assert "Flags by group" in page
    assert not PERSONAL.search(page)
    assert not re.search(r"zq\d", report.to_json(individuals=False))
    with pytest.raises(AssertionError):
        readable(report.to_html(max_people=0))
    assert PERSONAL.search(repr(report.lipschitz))


def test_a_result_that_declares_nothing_is_refused():
    sections = [
        Section("Rows", ["All", Personal("zq1", instead="someone"), ["a", Personal("zq2")]])
    ]
    sections.append(Personal(Deferred(pytest.fail)))
    with pytest.raises(cf.InputError, match="individuals=False"):
        Document("Title", "Finding", sections).to_text(individuals=False)
    declared = Document("Title", Personal("zq3"), sections, publishable=True)
    assert declared.to_text(False).split() == [
        "Title",
        "=====",
        "Rows",
        "----",
        "All",
        "someone",
        "-",
        "a",
    ]


@pytest.mark.parametrize("how", ["to_html", "to_json"])
def test_a_group_of_one_is_refused(examples, how):
    rows = examples.rows.assign(s=examples.rows.s.mask(examples.rows.index == "zq7", "w"))
    report = cf.audit(model, rows, LINEAR, threshold=0.5, evidence=False)
    with pytest.raises(cf.InputError, match=r"no group may be one person.*'w'"):
        getattr(report, how)(individuals=False)


def test_notes_and_error_texts_quote_no_cell(examples):
    rows = examples.rows.assign(y=examples.rows.y.map({0: "no", 1: "zq7 was late"}))
    known = rows.drop("zq7")
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]))
    fitted = make_pipeline(encoder, LogisticRegression()).fit(known[["job"]], known.z > 0.3)
    with warnings.catch_warnings(action="ignore", category=cf.AuditWarning):
        report = cf.audit(fitted, rows, sensitive="s", outcome="y", evidence=False)
    report.skipped["lipschitz"] = "Not computed. Row 'zq7' is infinite."
    object.__setattr__(report, "lipschitz", None)
    assert {"Lighthouse keeper", "zq7"} <= set(PERSONAL.findall(" ".join(report.notes)))
    page = readable(report.to_html(individuals=False))
    assert "may differ from the model's training data" in page.partition("What to do next</h2>")[0]
    text = report._document().to_text(individuals=False)
    assert not PERSONAL.search(page + text + report.to_json(individuals=False))


def test_every_note_about_raw_cells_has_been_judged():
    """A new kind goes in `_QUOTING` if it can quote a cell or name a row, and else here."""
    about_columns = {
        "clusters",
        "classes",
        "gap_marks",
        "quantity",
        "title",
        "codes",
        "added_node",
        "set_aside",
        "bands",
        "open_end",
    }
    kinds = set()
    for folder in ("inputs", "cli"):
        for path in (Path(cf.__file__).parent / folder).rglob("*.py"):
            for call in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(call, ast.Call) and ast.unparse(call.func) in ("Note", "warned"):
                    kinds |= {
                        kind.value for kind in call.args[1:2] if isinstance(kind, ast.Constant)
                    }
    assert kinds - set(_QUOTING) == about_columns


def test_a_rule_cannot_name_a_label_of_one_person(examples):
    column = binned("job", examples.rows.job.astype("category"))
    texts = [column.in_words(np.arange(column.n_bins) == i) for i in range(column.n_bins - 1)]
    assert "job is Clerk" in texts
    assert not PERSONAL.search(" ".join(texts))
