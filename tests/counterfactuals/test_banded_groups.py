"""A continuous sensitive attribute, from the graph to the finding."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import causalfair as cf
from tests.ages import GRAPH, blind, curved, linear, population, price
from tests.support import relative_error

YEAR = 0.02 + 0.05 - 0.5 * 0.015


def younger(age):
    return np.maximum(age - 10, 25)


@pytest.fixture(scope="module")
def data():
    return population(linear)[0]


@pytest.fixture(scope="module")
def engine(data):
    return cf.StructuralModel(GRAPH).fit(data)


@pytest.fixture(scope="module")
def report(data, engine):
    return cf.audit(price, data, engine, threshold=1.0, bands=[30, 40, 60])


@pytest.mark.parametrize("to", [35, 41.5, younger, lambda age: max(age - 10, 25), {"age": younger}])
def test_effects_agree_with_the_closed_form(data, engine, to):
    result = cf.counterfactual_fairness(price, data, engine, to=to, evidence=False)
    ages = to if np.isscalar(to) else younger(data.age)
    assert relative_error(result.individuals["effect"], YEAR * (ages - data.age)) < 0.06
    assert (result.individuals["effect"][data.age == ages] == 0).all()
    assert np.allclose(engine.counterfactual(data, to)["age"], ages)
    assert np.allclose(engine.sample(data, to, n_draws=1)["age"], ages)


def test_a_function_of_the_table_is_still_an_intervention(data, engine):
    drawn = engine.sample(data, {"age": lambda rows: younger(rows.age)}, n_draws=1).loc[0]
    pd.testing.assert_frame_equal(drawn, engine.sample(data, younger, n_draws=1).loc[0])


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (cf.StructuralModel, 0.08),
        pytest.param(cf.SequentialTransport, 0.25, marks=pytest.mark.slow),
    ],
)
def test_a_curved_world(make, most):
    data, at = population(curved, 5000)
    engine = make(GRAPH).fit(data)
    for to, ages in ((30, 30), (younger, younger(data.age))):
        result = cf.counterfactual_fairness(blind, data, engine, to=to, evidence=False)
        assert relative_error(result.individuals["effect"], blind(at(ages)) - blind(data)) < most


def test_everyone_is_tried_across_the_range(data, report):
    result = report.counterfactual
    tried = result.scores.columns.to_numpy()
    assert tried.min() <= data.age.quantile(0.05) < data.age.quantile(0.95) <= tried.max()
    sent = result.individuals["counterfactual_group"]
    flips = (price(data) + YEAR * (sent - data.age) > 1) != (price(data) > 1)
    assert (result.individuals["flagged"] == flips).mean() > 0.96
    assert flips.mean() > 0.2
    assert set(result.individuals["counterfactual_group"]) <= set(tried)


def test_expected_counts_are_by_band(data, report):
    expected = report.expected
    assert list(expected.index) == ["under 30", "30 to 39", "40 to 59", "60 and over"]
    assert list(report.group.by_group.index) == list(expected.index)
    assert expected["n"].tolist() == np.bincount(np.digitize(data.age, [30, 40, 60])).tolist()
    band, row = data[data.age.between(30, 39)], expected.loc["30 to 39"]
    gains = (price(band) <= 1) & (price(band) + YEAR * (row.comparison_group - band.age) > 1)
    assert row.harmed == pytest.approx(gains.sum(), rel=0.1)
    assert report.evidence.found
    assert "people with age" in report.finding
    assert "group" not in report.finding.split(". ")[0]


@pytest.mark.slow
def test_a_narrow_rule_is_found(data, engine):
    result = cf.counterfactual_fairness(
        lambda rows: rows.age.between(52, 53), data, engine, n_draws=1
    )
    assert result.expected["harmed"].sum() == pytest.approx((~data.age.between(52, 53)).sum())


def test_a_heaped_attribute_is_tried_beyond_its_heap(data):
    table = data.assign(age=data.age.where(data.index < 30, 0))
    result = cf.counterfactual_fairness(blind, table, GRAPH, evidence=False)
    assert result.scores.columns.max() > 40


@pytest.mark.slow
def test_no_effect_is_no_evidence():
    data = population(linear, 1000, strength=0)[0]
    result = cf.counterfactual_fairness(blind, data, GRAPH, threshold=0.5)
    assert result.finding.startswith("No evidence was found that age changes")
    assert "against the values tried (age " in result.finding
    assert result.flagged.empty
    assert "within fitting error" in result.curve().finding


def test_resolving_leaves_the_direct_effect(data, engine):
    result = cf.counterfactual_fairness(price, data, engine, to=50, resolving=["pay", "debt"])
    assert np.allclose(result.individuals["effect"], 0.02 * (50 - data.age))
    assert result.curve(3).finding.startswith("Beyond the accepted paths")


def test_an_explanation_takes_any_value(data, report):
    found = report.explain(3, to=33.5)
    assert (found.group, found.counterfactual_group) == (data.age[3], 33.5)
    assert found.contributions["age"] == pytest.approx(0.02 * (33.5 - data.age[3]))
    assert found.contributions.sum() == pytest.approx(found.effect)
    assert report.explain(3).effect == pytest.approx(report.counterfactual.individuals.effect[3])


def test_curves(data, report):
    one, everyone = report.curve(3), report.curve()
    assert one.points["score"][data.age[3]] == pytest.approx(price(data)[3])
    for curve, (age, score) in (
        (one, (data.age[3], price(data)[3])),
        (everyone, (data.age.mean(), price(data).mean())),
    ):
        truth = score + YEAR * (curve.points.index - age)
        assert np.allclose(curve.points["score"], truth, atol=0.12)
        assert curve.plot().get_xlabel() == "age"
    assert everyone.points["favorable"].is_monotonic_increasing


@pytest.mark.parametrize(("reference", "group"), [(35, 55), ((20, 39), (50, np.inf))])
@pytest.mark.parametrize("recorded", [False, True])
def test_decompose(data, reference, group, recorded):
    table = data.assign(y=price(data) + 0.01 * np.sin(data.index))
    parts = cf.decompose(
        "y" if recorded else price, table, GRAPH, reference=reference, group=group, n_boot=2
    )
    means = [
        side if np.isscalar(side) else data.age[data.age.between(*side)].mean()
        for side in (reference, group)
    ]
    years = means[1] - means[0]
    assert parts.direct == pytest.approx(0.02 * years, rel=0.03)
    assert parts.indirect == pytest.approx((YEAR - 0.02) * years, rel=0.1)
    assert parts.finding.startswith("With age 5")


def test_a_corrected_model_ignores_age():
    data, at = population(linear)
    features = data.drop(columns="y")
    fair = cf.mitigation.CounterfactuallyFair(LinearRegression(), GRAPH).fit(features, price(data))
    left = fair.predict(at(younger(data.age))) - fair.predict(features)
    assert np.abs(left).mean() < 0.08 * np.abs(YEAR * (younger(data.age) - data.age)).mean()


@pytest.mark.slow
def test_beside_a_grouped_attribute(data):
    sex = np.where(np.arange(len(data)) % 3, "f", "m")
    table = data.assign(sex=sex, pay=data.pay + (sex == "m"))
    roles = {"sensitive": ["age", "sex"], "continuous": ["age"], "confounders": ["z"]}
    report = cf.audit(price, table, threshold=1.0, bands=[45], **roles)
    assert list(report.expected.index) == [
        (b, s) for b in ("under 45", "45 and over") for s in "fm"
    ]
    assert "with age under 45 and sex f" in report.finding
    for to, truth in (
        ({"sex": "m"}, 1.0 * (sex == "f")),
        ((40, "f"), YEAR * (40 - data.age) - 1.0 * (sex == "m")),
    ):
        result = cf.counterfactual_fairness(
            price,
            table,
            report.engine,
            to=to,
            evidence=False,
        )
        assert relative_error(result.individuals["effect"], truth) < 0.15
    assert len(report.curve().points) > 10


@pytest.mark.slow
def test_exports_and_pickles(data, engine, report):
    assert json.loads(report.to_json())["graph"]["continuous"] == ["age"]
    assert "30 to 39" in report.to_html(max_people=2)
    result = cf.counterfactual_fairness(price, data[data.age > 30], engine, to=lambda a: a - 5)
    again = pickle.loads(pickle.dumps(result))
    assert "with age 5 lower" in again.finding
    assert again.explain(again.individuals.index[0]).effect == pytest.approx(-5 * YEAR, rel=0.1)


@pytest.mark.slow
def test_dask_agrees(data, engine, report):
    lazy = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    found = cf.audit(price, lazy, engine, threshold=1.0, bands=[30, 40, 60])
    pd.testing.assert_frame_equal(found.expected, report.expected)
    pd.testing.assert_frame_equal(found.group.by_group, report.group.by_group)
    pd.testing.assert_frame_equal(found.curve(3).points, report.curve(3).points)
    assert found.finding == report.finding


def test_a_value_beyond_the_range_warns_and_is_kept(data, engine):
    with pytest.warns(cf.AuditWarning, match="outside the range"):
        assert (engine.counterfactual(data, to=90)["age"] == 90).all()
    with pytest.warns(cf.AuditWarning, match="outside the range"):
        result = cf.counterfactual_fairness(price, data, engine, to=lambda age: age - 20)
    assert "outside the range" in " ".join(result.cautions)
    assert result.individuals["extrapolated"][data.age < 38].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "young"}, "takes a number"),
        ({"to": np.nan}, "takes a number"),
        ({"to": lambda age: age - age.mean()}, "from their own alone"),
        ({"to": lambda age: age * np.nan}, "finite number"),
        ({"bands": [40, 30]}, "rising values"),
        ({"bands": [200]}, "2 to 20 bands"),
        ({"bands": {"pay": 3}}, "can only cut 'age'"),
    ],
)
def test_bad_arguments(data, engine, options, message):
    with pytest.raises(ValueError, match=message):
        cf.counterfactual_fairness(price, data, engine, **options)


def test_what_needs_groups_says_so(data, engine):
    for attempt in (
        lambda: cf.OptimalTransport(GRAPH).fit(data),
        lambda: engine.diagnose(data, to=30),
        lambda: cf.placebo(price, data, engine),
        lambda: cf.StructuralModel(GRAPH).fit(data.assign(age=data.age.astype(str))),
    ):
        with pytest.raises(ValueError, match="continuous"):
            attempt()
    with pytest.raises(ValueError, match="code for unknown"):
        cf.StructuralModel(GRAPH).fit(data.assign(age=data.age.mask(data.index < 40, -999)))
    with pytest.raises(ValueError, match="only sensitive columns"):
        cf.CausalGraph("a -> b", sensitive="a", continuous=["b"])


def test_other_analyses_run(data, engine, report):
    assert cf.conditional_effect(report, by="z").curves.shape[0] > 4
    assert len(engine.plot()) == 2
    assert not GRAPH.check(data).rejected
