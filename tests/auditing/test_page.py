"""The page is right for each kind of audit."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests import ages
from tests.support import LINEAR


def words(report, **options):
    page = report.to_html(**{"max_people": 1} | options)
    text = re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(text).split()).rsplit("Technical appendix", 1)[0]


@pytest.fixture
def rows(table):
    return table.head(300)


@pytest.mark.slow
def test_the_one_line_audit_says_what_it_assumed(rows):
    text = words(cf.audit(lambda d: d.a + d.b > 0, rows, sensitive="s"))
    assert "no known order" in text.partition("Back to the contents")[0]
    assert "The analyst gave no graph" in text
    assert "does not say which of them causes which: a, b." in text


@pytest.mark.slow
def test_without_a_threshold_no_decision_is_claimed(rows, engine):
    text = words(cf.audit(lambda d: 300 + 30 * d.a, rows, engine))
    for part in (
        "evidence that s changes the scores, harming",
        "rule cannot be applied",
        "Nobody can be flagged",
    ):
        assert part in text
    assert "`" not in text
    assert "impact ratio" not in text


@pytest.mark.slow
def test_a_fair_model_is_not_sent_back(rows, engine):
    text = words(cf.audit(lambda d: d.z > -1.5, rows, engine), decision="hired")
    for part in ("No evidence was found", "rule? No.", "Nobody is flagged", "found nothing that"):
        assert part in text
    assert "Send the model back" not in text


def test_a_notebook_shows_the_first_screen_and_folds_the_rest(rows, engine):
    report = cf.audit(lambda d: d.a + d.b > 1, rows, engine, resolving=["a"])
    shown, _, folded = html.unescape(report._repr_html_()).partition("<details>")
    for part in (
        "changes the decisions beyond the accepted paths, harming people in group u.",
        "b carries the largest part: 100%",
        "Accepted as fair: a.",
        "four-fifths",
        "An unrecorded common cause",
        report.finding,
    ):
        assert part in shown
    assert "<table" not in shown
    assert "People flagged" in folded
    assert "href" not in shown
    assert "Pass `bound`" not in folded


def test_bad_arguments_are_named(rows, engine):
    report = cf.audit(lambda d: d.a > 0, rows[:40], engine, evidence=False)
    with pytest.raises(TypeError, match="`decision` must be text"):
        report.to_html(decision=1)
    with pytest.raises(TypeError, match=r"`include` takes results.*DataFrame"):
        report.to_html(include=[rows])
    with pytest.raises(cf.InputError, match="about one person"):
        report.to_html(include=[report.explain("p0")], individuals=False)


@pytest.mark.slow
def test_prices_with_a_relative_tolerance_and_unknown_groups(rows, engine):
    data = rows.assign(s=rows.s.mask(rows.z > 1.5))
    options = {"relative": True, "tolerance": 0.05, "favorable": "low", "unknown": "exclude"}
    text = words(cf.audit(lambda d: 300 + 30 * d.a, data, engine, **options))
    assert (
        f"unknown in {data.s.isna().sum()} more rows" in text.partition("Back to the contents")[0]
    )
    for part in ("would differ by over 5%", "as a share of the real score", "change in score"):
        assert part in text
    assert "chance of another decision" not in text


@pytest.mark.slow
def test_weights_are_named_and_the_ratio_follows_from_the_rates(rows):
    weights = np.where(rows.a > 0, 3.0, 1.0)
    text = words(cf.audit(lambda d: d.a > 0, rows, LINEAR, sample_weight=weights))
    rates = (weights * (rows.a > 0)).groupby(rows.s).sum() / rows.assign(w=weights).groupby(
        "s"
    ).w.sum()
    assert f"{rates['u']:.1%} {rates['u'] / rates['v']:.2f} fails" in text
    for part in ("300 people, weighted", "rates and ratios are weighted", "harm is concentrated"):
        assert part in text


@pytest.mark.slow
def test_two_sensitive_columns_get_a_table_each_and_one_together(rows):
    data = rows.assign(t=np.where(rows.z > 0, "old", "young"))
    graph = cf.CausalGraph("{s t} -> a", sensitive=["s", "t"])
    text = words(cf.audit(lambda d: d.a > 0, data, graph))
    assert re.findall(r"By ([st and]+):", text) == ["s", "t", "s and t"]
    assert text.count("rate impact ratio verdict") == 3


@pytest.mark.slow
def test_a_continuous_attribute_has_bands_and_a_curve():
    data = ages.population(ages.linear, 400)[0]
    report = cf.audit(ages.blind, data, ages.GRAPH, threshold=0.5, bands=[35, 55])
    text = words(report)
    for part in ("35 to 54", "a range of age", "With age", report.curve().finding):
        assert part in text


@pytest.mark.slow
def test_a_graph_too_large_to_draw_is_given_in_words():
    rng, names = np.random.default_rng(0), [f"m{i}" for i in range(101)]
    group = rng.integers(2, size=150)
    data = pd.DataFrame(group[:, None] + rng.normal(size=(150, 101)), columns=names).assign(s=group)
    graph = cf.CausalGraph([("s", name) for name in names], sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms=dict.fromkeys(names, "linear"))
    report = cf.audit(lambda d: d.m0 > 0.5, data, engine, evidence=False)
    assert "too large to draw" in words(report)
    assert '<th scope="row">m100</th><td>s</td>' in report.to_html(max_people=0)


@pytest.mark.slow
def test_other_results_become_sections_and_json_and_name_nobody_when_published(rows, engine):
    def model(d):
        return d.a + d.b

    report = cf.audit(model, rows, engine, threshold=0.5)
    results = [
        cf.decompose(model, rows, engine, reference="u", group="v", n_boot=2),
        report.sensitivity(strengths=[0.5]),
        report.compare(LINEAR),
        report.lipschitz,
        report.lipschitz,
    ]
    whole, published = (words(report, include=results, individuals=flag) for flag in (True, False))
    for result in results:
        assert " ".join(result.finding.split()) in whole
        assert " ".join(result.finding.split()) in published
        assert json.loads(result.to_json(), parse_constant=pytest.fail)["finding"] == result.finding
    assert "Individual fairness (2)" in whole
    assert re.search(r"\bp\d+\b", whole)
    assert not re.search(r"\bp\d+\b", published)
