import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import causalfair as cf
from tests.support import LINEAR, one_hot_pipeline


def shifts(table, mechanism):
    rows = table[table.s == "u"]
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": mechanism}).fit(table)
    return pickle.loads(pickle.dumps(engine)).counterfactual(rows, "v")["a"] - rows["a"]


def least_squares_shift(table):
    design = np.c_[np.ones(len(table)), table.z, table.s == "v"]
    return np.linalg.lstsq(design, table.a)[0][2]


def test_summary_shows_each_choice(lending):
    summary = cf.StructuralModel(lending.graph).fit(lending.data).summary()
    assert summary["kind"].to_dict() == {
        "age": "discrete",
        "group": "binary",
        "education": "discrete",
        "sector": "unordered",
        "income": "continuous",
        "late_payments": "discrete",
        "savings": "point mass",
        "repaid": "binary",
    }
    assert summary.loc["age", "family"] == "held fixed"
    assert summary.loc["income", "equation"].startswith("log(income) ~")
    assert 0.2 < summary.loc["income", "fit"] < 0.6


@pytest.mark.parametrize("mechanism", ["linear", LinearRegression()])
def test_linear_is_ordinary_least_squares(table, mechanism):
    np.testing.assert_allclose(shifts(table, mechanism), least_squares_shift(table), atol=1e-9)


def test_a_pipeline_that_selects_columns_gets_them_as_they_are(table):
    pipeline = one_hot_pipeline(table[["z", "s"]], table.a, LinearRegression())
    np.testing.assert_allclose(shifts(table, pipeline), least_squares_shift(table), atol=1e-6)


def test_a_dowhy_mechanism_is_accepted(table):
    from dowhy import gcm

    mechanism = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
    np.testing.assert_allclose(shifts(table, mechanism), least_squares_shift(table), atol=1e-6)


def test_a_random_estimator_is_seeded_and_left_unfitted(table):
    forest = RandomForestRegressor(5)
    assert shifts(table, forest).equals(shifts(table, forest))
    assert not hasattr(forest, "estimators_")


def test_known_equations(table):
    additive = cf.KnownEquation(lambda parents: 3.0 * (parents.s == "v") + parents.z)
    np.testing.assert_allclose(shifts(table, additive), 3)
    doubling = cf.KnownEquation(
        lambda parents, noise: noise * np.where(parents.s == "v", 2, 1),
        inverse=lambda parents, value: value / np.where(parents.s == "v", 2, 1),
    )
    np.testing.assert_allclose(shifts(table, doubling), table.a[table.s == "u"])
    with pytest.raises(cf.InputError, match="undoes"):
        shifts(table, cf.KnownEquation(lambda _, noise: 2 * noise, inverse=lambda _, value: value))


def test_a_forced_linear_count_is_neither_rounded_nor_clipped(lending):
    engine = cf.StructuralModel(lending.graph, mechanisms={"late_payments": "linear"})
    late = engine.fit(lending.data).counterfactual(lending.data, "A")["late_payments"]
    assert late.dtype == float
    assert late.min() < 0


@pytest.mark.slow
def test_integer_codes_can_be_declared_unordered(lending):
    coded = lending.data.assign(sector=lending.data["sector"].cat.codes)
    engine = cf.StructuralModel(lending.graph, mechanisms={"sector": "unordered"}).fit(coded)
    named = cf.StructuralModel(lending.graph).fit(lending.data).sample(lending.data, "A")
    assert engine.sample(coded, "A")["sector"].equals(named["sector"].cat.codes)


@pytest.mark.parametrize("column", ["sector", "education"])
def test_a_classifier_moves_labels_to_the_target_shares(lending, column):
    data = lending.data
    engine = cf.StructuralModel(
        lending.graph, mechanisms={column: LogisticRegression(max_iter=999)}
    )
    moved = engine.fit(data).sample(data[data.group == "B"], "A")[column]
    gaps = moved.value_counts(normalize=True) - data[data.group == "A"][column].value_counts(True)
    assert gaps.abs().max() < 0.03


def test_a_small_effect_does_not_become_no_effect(table):
    faint = table.assign(a=table.a - (least_squares_shift(table) - 0.004) * (table.s == "v"))
    assert shifts(faint, None).median() == pytest.approx(0.004, abs=1e-5)


def test_a_small_effect_survives_rounding():
    rng = np.random.default_rng(0)
    s = np.arange(40_000) % 2
    data = pd.DataFrame({"s": s, "a": np.round(30 * rng.normal(size=20_000).repeat(2) + 0.3 * s)})
    engine = cf.StructuralModel(cf.CausalGraph("s -> a", sensitive="s")).fit(data)
    assert engine.summary().loc["a", "kind"] == "continuous"
    rows = data[data.s == 0].head(500)
    assert engine.sample(rows, 1)["a"].mean() - rows["a"].mean() == pytest.approx(0.3, abs=0.03)


def test_a_column_that_its_parents_fix_exactly(table):
    exact = table.assign(a=2 * table.z + 0.25 * (table.s == "v"))
    assert shifts(exact, None).median() == pytest.approx(0.25, abs=1e-8)


def test_groups_whose_noise_differs_in_shape_get_their_own_quantiles():
    rng, n = np.random.default_rng(0), 3000
    bimodal = rng.choice([-1, 1], n) + 0.3 * rng.normal(size=n)
    data = pd.DataFrame({"s": np.repeat([0, 1], n), "a": np.r_[rng.normal(size=n), bimodal]})
    engine = cf.StructuralModel(cf.CausalGraph("s -> a", sensitive="s")).fit(data)
    moved = engine.counterfactual(data.head(n), 1)["a"]
    np.testing.assert_allclose(np.sort(moved), np.sort(bimodal), atol=0.01)


@pytest.mark.parametrize(
    ("mechanisms", "message"),
    [
        ({"incom": "linear"}, "Did you mean 'income'"),
        ({"income": "liner"}, "Did you mean 'linear'"),
        ({"income": LinearRegression}, "must be 'linear', a column kind"),
        ({"sector": "linear"}, "holds labels"),
        ({"sector": "ordinal"}, "without an order"),
        ({"income": "binary"}, "not binary"),
        ({"group": "linear"}, "holds groups"),
        ("linear", "must be a dict"),
    ],
)
def test_bad_mechanisms(lending, mechanisms, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.StructuralModel(lending.graph, mechanisms=mechanisms).fit(lending.data)
