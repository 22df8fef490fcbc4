"""`intervene` sets any node, and the rest follows."""

import pickle

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.engines.steps import NotIdentifiedError

GRAPH = cf.CausalGraph(
    "age -> {tenure income}; sex -> income; income -> {savings cards}; savings -> y",
    sensitive="sex",
    outcome="y",
)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 2000
    age, sex = rng.integers(20, 220, n), rng.choice(["f", "m"], n)
    income = age / 50 + (sex == "m") + rng.normal(size=n)
    savings = 2 * income + rng.normal(size=n)
    columns = {"age": age, "sex": sex, "income": income, "savings": savings}
    columns["tenure"] = age / 20 + rng.normal(size=n)
    columns["cards"] = rng.poisson(np.exp(income / 5))
    columns["y"] = savings + rng.normal(size=n)
    return pd.DataFrame(columns).assign(other="x").set_axis([f"p{i}" for i in range(n)])


@pytest.fixture(scope="module")
def engine(data):
    return cf.StructuralModel(GRAPH).fit(data)


@pytest.mark.parametrize("kind", [cf.StructuralModel, cf.SequentialTransport])
def test_descendants_follow_the_closed_form_and_nothing_else_moves(kind, data):
    moved = kind(GRAPH).fit(data).intervene(data, {"income": 3.0})
    change = 2 * (3 - data.income)
    assert (moved.income == 3).all()
    assert np.abs(moved.savings - data.savings - change).mean() < 0.15
    assert np.abs(moved.y - data.y - change).mean() < 0.2
    fixed = ["age", "sex", "tenure", "other"]
    pd.testing.assert_frame_equal(moved[fixed], data[fixed])
    assert moved.dtypes.equals(data.dtypes)


def test_a_cause_of_columns_that_the_group_never_reaches_can_be_set(engine, data):
    moved = engine.intervene(data, {"age": 100})
    assert np.abs(moved.tenure - data.tenure - (100 - data.age) / 20).mean() < 0.08


def test_constants_rows_and_functions_agree(engine, data):
    rows = data[data.income.between(1, 3)]
    by_function = engine.intervene(rows, {"income": lambda d: d.income + 1})
    for values in (rows.income + 1, list(rows.income + 1)):
        pd.testing.assert_frame_equal(engine.intervene(rows, {"income": values}), by_function)
    pd.testing.assert_frame_equal(
        engine.intervene(rows, {"sex": "m"}), engine.counterfactual(rows, "m")
    )


def test_the_laws_hold(engine, data):
    pd.testing.assert_frame_equal(engine.intervene(data, {"income": data.income}), data)
    draws = engine.sample(data[:40], {"income": 4.0}, n_draws=16)
    stored = pickle.loads(pickle.dumps(engine))
    alone = stored.sample(data[7:8].drop(columns="y"), {"income": 4.0}, n_draws=16)
    pd.testing.assert_frame_equal(alone, draws.loc[alone.index, alone.columns])
    assert draws.groupby(level=1).cards.nunique().max() > 1


def test_a_set_column_no_longer_follows_its_causes(engine, data):
    moved = engine.intervene(data, {"sex": "m", "income": data.income})
    pd.testing.assert_frame_equal(moved, data.assign(sex="m"))


def test_a_refit_forgets_the_former_equations(data):
    engine = cf.StructuralModel(GRAPH).fit(data)
    engine.intervene(data, {"age": 100})
    turned = data.assign(tenure=-data.tenure)
    moved = engine.fit(turned).intervene(turned, {"age": 100})
    assert np.abs(moved.tenure - turned.tenure + (100 - data.age) / 20).mean() < 0.08


def test_a_value_outside_the_range_is_kept_and_warns(engine, data):
    with pytest.warns(cf.AuditWarning, match="'age' is set outside the range"):
        assert (engine.intervene(data, {"age": 300.5}).age == 300.5).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"incom": 1}, "not in the graph.*income"),
        ({}, "at least one"),
        ({"income": "high"}, "holds numbers"),
        ({"income": np.nan}, "missing"),
        ({"income": np.inf}, "infinite"),
        ({"income": [1, 2]}, "2"),
        ({"sex": "z"}, "unseen"),
    ],
)
def test_bad_values_are_refused(engine, data, values, message):
    with pytest.raises(ValueError, match=message):
        engine.intervene(data, values)


def test_an_engine_that_cannot_says_which_can(data):
    engine = cf.OptimalTransport(GRAPH, method="gaussian").fit(data[:300])
    with pytest.raises(ValueError, match="`StructuralModel` and `SequentialTransport` can"):
        engine.intervene(data[:300], {"income": 2})


def test_derived_columns_are_recomputed_wherever_they_are(data):
    table = data[["sex", "age", "income"]].assign(square=data.age**2, ratio=data.income / data.age)
    graph = cf.CausalGraph("age -> {square income ratio}; sex -> income -> ratio", sensitive="sex")
    engine = cf.StructuralModel(graph).fit(table)
    moved = engine.intervene(table, {"age": 50})
    assert (moved.square == 2500).all()
    np.testing.assert_allclose(moved.ratio, moved.income / 50)
    moved = engine.intervene(table, {"sex": "m", "ratio": 0.03})
    np.testing.assert_array_equal(moved.income, engine.counterfactual(table, "m").income)


def test_a_relation_that_the_graph_breaks_warns(data):
    table = data[["sex", "age", "income"]].assign(square=data.age**2)
    graph = cf.CausalGraph("{age square sex} -> income", sensitive="sex")
    with pytest.warns(cf.AuditWarning, match="break that relation"):
        cf.StructuralModel(graph).fit(table).intervene(table, {"age": 50})


def test_gaps_can_be_filled_and_made(data):
    table = data.assign(income=data.income.mask(np.arange(len(data)) % 5 == 0))
    engine, known = cf.StructuralModel(GRAPH).fit(table), table.income.notna()
    moved = engine.intervene(table, {"income": 3.0})
    assert (moved.income == 3).all()
    assert np.abs(moved.savings - data.savings - 2 * (3 - data.income))[known].mean() < 0.15
    assert engine.intervene(table, {"income": np.nan}).income.isna().all()


def test_a_dummy_that_is_set_switches_off_the_others(data):
    town = pd.get_dummies(pd.cut(data.tenure, 3, labels=list("abc")), prefix="town", dtype=int)
    table = data[["sex", "income"]].join(town)
    graph = cf.CausalGraph.from_roles(sensitive="sex", mediators="income", confounders=list(town))
    engine = cf.StructuralModel(graph).fit(table)
    assert (engine.intervene(table, {"town_b": 1})[list(town)] == [0, 1, 0]).all(axis=None)
    with pytest.raises(ValueError, match="set of dummies"):
        engine.intervene(table, {"town_b": 0})


def test_the_rest_of_a_block_stays_and_a_warning_says_so(data):
    graph = cf.CausalGraph.from_roles(sensitive="sex", mediators=[{"income", "tenure"}, "savings"])
    with pytest.warns(cf.AuditWarning, match="left as they were: 'tenure'"):
        moved = cf.StructuralModel(graph).fit(data).intervene(data, {"income": 3.0})
    assert moved.tenure.equals(data.tenure)
    assert np.abs(moved.savings - data.savings - 2 * (3 - data.income)).mean() < 0.15


def test_a_hidden_cause_of_the_set_column_and_its_effect_is_refused(data):
    graph = cf.CausalGraph("sex -> income -> savings; income <-> savings", sensitive="sex")
    with pytest.raises(NotIdentifiedError, match="hidden causes link it to 'income'"):
        cf.StructuralModel(graph).fit(data).intervene(data, {"income": 3.0})
