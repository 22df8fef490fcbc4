from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import causalfair as cf
from causalfair.counterfactuals.attribution import explain
from causalfair.counterfactuals.shapley import shapley
from tests.support import usual_model


def test_a_linear_model_credits_weight_times_change(table, engine):
    explanation = cf.counterfactual_fairness(
        lambda d: 2 * d.a - d.b + d.z, table, engine, evidence=False
    ).explain("p1")
    change = explanation.changes["counterfactual"][["a", "b"]] - table.loc["p1", ["a", "b"]]
    shares = explanation.contributions[["a", "b", "z"]]
    assert shares.tolist() == pytest.approx([2 * change["a"], -change["b"], 0])


@pytest.mark.slow
def test_contributions_sum_to_the_effect(make_engine, lending):
    result = cf.counterfactual_fairness(
        usual_model(lending),
        lending.data,
        make_engine(lending.graph),
        resolving=[("income", "repaid")],
        evidence=False,
    )
    for label in range(5):
        shares = result.explain(label).contributions
        assert shares.sum() == pytest.approx(result.individuals.loc[label, "effect"], abs=1e-12)
        assert shares["income"] == 0


def test_a_row_in_the_target_group_has_nothing_to_explain(table, engine):
    result = cf.counterfactual_fairness(
        lambda d: d.a, table, engine, to=table.s["p0"], evidence=False
    )
    assert result.explain("p0").contributions.tolist() == [0]
    assert "Row p0" in repr(result.explain("p0"))


def test_shapley_values_against_every_order():
    def worth(members):
        return (members @ np.arange(1.0, 7)) ** 2 * (1 + members[:, 0])

    gains = np.zeros(6)
    for order in permutations(range(6)):
        gains[list(order)] += np.diff(worth(np.argsort(order) < np.arange(7)[:, None])) / 720
    exact, estimate = shapley(
        np.ones((2, 6), dtype=bool), lambda _, rows: worth(rows), np.array([64, 63]), np.zeros(2)
    )
    np.testing.assert_allclose(exact, gains)
    assert not np.allclose(estimate, gains)
    assert estimate.sum() == pytest.approx(gains.sum())
    np.testing.assert_allclose(estimate, gains, rtol=0.25)


def test_bad_lookups(table, engine):
    model = LinearRegression().fit(table[["a"]], table.b)
    result = cf.counterfactual_fairness(model, table, engine, evidence=False)
    with pytest.raises(cf.InputError, match="not a position"):
        result.explain(0)
    model.fit(table[["a"]], -table.b)
    with pytest.raises(cf.InputError, match="model has changed"):
        result.explain("p0")


@pytest.mark.slow
@pytest.mark.parametrize("recorded", [False, True])
def test_people_explained_together_get_what_they_get_alone(lending, recorded):
    model = "repaid" if recorded else usual_model(lending)
    engine = cf.StructuralModel(lending.graph).fit(lending.data)
    result = cf.counterfactual_fairness(
        model, lending.data.head(60), engine, n_draws=32, evidence=False
    )
    labels = list(result.individuals.index[::-1])
    together = list(explain(result._question, result._answers, np.arange(60)[::-1]))
    assert [each.label for each in together] == labels
    for each in together[::7]:
        alone = result.explain(each.label)
        pd.testing.assert_frame_equal(each.changes, alone.changes)
        np.testing.assert_allclose(each.contributions, alone.contributions, atol=1e-9)


def test_a_column_that_makes_no_difference_contributes_exactly_nothing(lending):
    report = cf.audit(lambda d: d["income"] > 35_000, lending.data[:500], lending.graph)
    shares = report.explain(report.flagged.index[0]).contributions
    assert shares["income"] == pytest.approx(1)
    assert shares.drop("income").eq(0).all()
    assert "group" in shares.index
