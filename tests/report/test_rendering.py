"""Every result shows itself, and a user's text stays text."""

import json
import pickle
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair._utils import progress
from causalfair.report.document import cell
from tests.support import linear_table

MARKUP, MATHS = "_<b>bold</b>", r"$\oops{ <i>$"
NAMES = ["audit", "counterfactual", "explanation", "group", "lipschitz"]
NAMES += ["diagnosis", "placebo", "comparison", "curves"]


@pytest.fixture(scope="module")
def results():
    data = linear_table(400).rename(columns={"a": MATHS})
    data = data.assign(
        s=data.s.map({"u": MARKUP, "v": MATHS}), kind=np.where(data.b > 0, MATHS, "x")
    )
    data.index = MARKUP + data.index
    graph = cf.CausalGraph([("s", MATHS), ("s", "kind"), (MATHS, "y")], sensitive="s", outcome="y")

    def model(d):
        return d[MATHS]

    report = cf.audit(model, data, graph, threshold=0, bound=1)
    found = [report, report.counterfactual, report.explain(data.index[0]), report.group]
    found += [report.lipschitz, report.engine.diagnose(data, MATHS)]
    found.append(cf.placebo(model, data, graph, threshold=0))
    found.append(cf.compare(model, data, {MARKUP: graph, MATHS: graph}, threshold=0))
    found.append(cf.conditional_effect(report, "kind"))
    return dict(zip(NAMES, found, strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_html_is_escaped(results, name):
    html = pickle.loads(pickle.dumps(results[name]))._repr_html_()
    assert "&lt;" in html
    assert "<b>" not in html
    assert "<i>" not in html


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"lipschitz", "diagnosis"}))
def test_the_favourable_direction_is_printed(results, name):
    words = {"explanation": "takes a score above the cut-off", "curves": "high value"}
    assert words.get(name, "high score") in " ".join(repr(results[name]).split())


@pytest.mark.parametrize("name", NAMES)
def test_plots_draw_on_the_given_axes(results, name):
    figure, ax = plt.subplots()
    assert results[name].plot(ax=ax) is ax
    figure.canvas.draw()  # fails if a label is read as mathematics
    assert ax.has_data()
    assert ax.get_xlabel()


def test_arrows_end_at_the_counterfactuals(table, engine):
    rows = table[table.s == "u"].head(10)
    ax = cf.counterfactual_fairness(lambda d: d.a, rows, engine).plot_arrows("a", "b")
    arrows = ax.collections[-1]
    heads = np.c_[arrows.X + arrows.U, arrows.Y + arrows.V]
    expected = engine.counterfactual(rows, "v")[["a", "b"]]
    np.testing.assert_allclose(np.sort(heads, axis=0), np.sort(expected, axis=0))


def test_categories_can_be_plotted(results):
    for ax in (
        results["counterfactual"].plot_arrows(MATHS, "kind"),
        results["diagnosis"].plot(column="kind"),
    ):
        ax.figure.canvas.draw()
        assert "x" in [label.get_text() for label in ax.get_yticklabels()]


def test_a_small_number_is_not_shown_as_zero():
    shown = [cell(value) for value in (0.0, 2e-5, 0.25, 1234.5678, np.inf, np.nan, pd.NA, True)]
    assert shown == ["0.000", "0.00002", "0.250", "1,235", "infinite", "–", "–", "yes"]


def test_progress_appears_on_long_runs_and_not_in_logs(table, engine, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    for delay, terminal, expected in ((1e9, True, False), (0, True, True), (0, False, False)):
        monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        cf.counterfactual_fairness(lambda d: d.a, table, engine)
        assert ("Scoring counterfactuals" in capsys.readouterr().err) == expected


@pytest.mark.parametrize("name", NAMES)
def test_every_result_has_strict_json(results, name, tmp_path):
    text = results[name].to_json(tmp_path / "result.json")
    content = json.loads(text, parse_constant=pytest.fail)
    assert (content["format"], content["finding"]) == (2, results[name].finding)
    assert (tmp_path / "result.json").read_text("utf-8") == text
    assert " object at 0x" not in text


def test_json_holds_fields_computed_tables_and_nested_results(results):
    group, person, audit = (
        json.loads(results[name].to_json()) for name in ("group", "explanation", "counterfactual")
    )
    ratios = pd.DataFrame(**group["impact"])["impact_ratio"]
    assert ratios.to_dict() == results["group"].impact["impact_ratio"].to_dict()
    assert sum(person["contributions"]["data"]) == pytest.approx(person["effect"])
    assert audit["evidence"]["p_value"] == results["counterfactual"].evidence.p_value
    assert pd.DataFrame(**audit["summary"])["n"].sum() == 400
    assert audit["settings"]["threshold"] == 0
