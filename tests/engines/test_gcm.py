"""To dowhy.gcm and back, and the plot of each mechanism's fit."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.ml import create_linear_regressor, create_logistic_regression_classifier

import causalfair as cf
from causalfair.engines.diagnostics import FitCheck
from causalfair.graph.falsification import borrowed_random_state
from tests.support import LINEAR, linear_table


@pytest.fixture(autouse=True)
def _seeded_and_quiet():
    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    with borrowed_random_state(0):
        yield


@pytest.fixture(scope="module")
def lender(lending):
    return cf.StructuralModel(lending.graph).fit(lending.data)


@pytest.mark.parametrize("choice", [None, "linear"])
def test_gcm_agrees_on_continuous_nodes_and_leaves_ours_unchanged(table, choice):
    table = table.assign(b=np.exp(table.b / 2))
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": choice, "b": choice}).fit(table)
    before, model = engine.counterfactual(table, "v"), engine.to_dowhy()
    theirs = gcm.counterfactual_samples(model, {"s": lambda _: "v"}, table)
    np.testing.assert_allclose(theirs[["a", "b"]], before[["a", "b"]], rtol=1e-7, atol=1e-7)
    gcm.fit(model, linear_table(300, seed=1))
    pd.testing.assert_frame_equal(engine.counterfactual(table, "v"), before)


def test_every_kind_of_column_comes_back_and_moves_as_our_draws_do(lending, lender):
    data, model = lending.data, pickle.loads(pickle.dumps(lender.to_dowhy()))
    same = gcm.counterfactual_samples(model, {}, data)
    for name in data:
        assert (same[name].to_numpy() == data[name].to_numpy()).all(), name
    rows = pd.concat([data[data.group == "B"]] * 8, ignore_index=True)
    theirs = gcm.counterfactual_samples(model, {"group": lambda _: "A"}, rows)
    ours = lender.sample(data[data.group == "B"], "A", n_draws=64)
    for name in ("sector", "education", "late_payments"):
        pairs = [
            pd.crosstab(
                np.resize(rows[name].to_numpy(), len(x)), x[name].to_numpy(), normalize=True
            )
            for x in (theirs, ours)
        ]
        assert pairs[0].sub(pairs[1], fill_value=0).abs().max().max() < 0.015, name


@pytest.mark.slow
def test_other_queries_run(lending, lender, table):
    drawn = gcm.draw_samples(lender.to_dowhy(), 4000)
    assert drawn.income.median() == pytest.approx(lending.data.income.median(), rel=0.05)
    assert drawn.late_payments.min() == 0
    model = cf.StructuralModel(LINEAR).fit(table).to_dowhy()
    effect = gcm.average_causal_effect(
        model, "b", {"s": lambda _: "v"}, {"s": lambda _: "u"}, table
    )
    assert effect == pytest.approx(1, abs=0.15)
    assert gcm.arrow_strength(model, "y", max_num_runs=20).keys() == {("a", "y"), ("b", "y")}


@pytest.mark.slow
def test_gcm_refits_beyond_the_old_range(table):
    model = cf.StructuralModel(LINEAR).fit(table).to_dowhy()
    gcm.fit(model, table.assign(b=table.b + 100))
    assert gcm.draw_samples(model, 2000).b.mean() == pytest.approx(table.b.mean() + 100, abs=0.2)


def users_model(data):
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("s", "a"), ("z", "a"), ("a", "job")]))
    model.set_causal_mechanism("s", gcm.EmpiricalDistribution())
    model.set_causal_mechanism("z", gcm.EmpiricalDistribution())
    model.set_causal_mechanism("a", gcm.AdditiveNoiseModel(create_linear_regressor()))
    model.set_causal_mechanism("job", gcm.ClassifierFCM(create_logistic_regression_classifier()))
    if data is not None:
        gcm.fit(model, data)
    return model


def test_a_users_model_is_used_as_fitted(table):
    table["job"] = pd.cut(table.b, [-99, 0, 1.5, 99], labels=["x", "y", "w"]).astype(str)
    model = users_model(table.assign(a=table.a + 4 * (table.s == "v")))
    engine = cf.StructuralModel.from_dowhy(model, sensitive="s")
    rows, fitted = table[table.s == "u"], pickle.loads(pickle.dumps(engine.fit(table)))
    moved, equation = fitted.counterfactual(rows, "v"), model.causal_mechanism("a")
    noise = equation.estimate_noise(rows.a.to_numpy(), rows[["s", "z"]].to_numpy())
    expected = equation.evaluate(moved[["s", "z"]].to_numpy(), noise)
    np.testing.assert_allclose(moved.a, expected.ravel())
    assert (moved.a - rows.a).mean() == pytest.approx(5, abs=0.15)
    assert (moved.job == "w").mean() > (rows.job == "w").mean() + 0.3
    with pytest.raises(cf.InputError, match="knows 'job' as"):
        engine.fit(table[table.job != "w"])


def test_there_and_back(lending, lender):
    again = cf.StructuralModel.from_dowhy(lender.to_dowhy(), sensitive="group", outcome="repaid")
    rows = lending.data.drop(columns="repaid")
    expected = lender.counterfactual(rows, "A")
    pd.testing.assert_frame_equal(again.fit(lending.data).counterfactual(rows, "A"), expected)


def test_what_gcm_cannot_do_is_refused(table):
    with pytest.raises(cf.InputError, match="'a' is not fitted"):
        cf.StructuralModel.from_dowhy(users_model(None), sensitive="s")
    hidden = cf.CausalGraph("s -> {a b}; a <-> b", sensitive="s")
    with pytest.raises(cf.GraphError, match="hidden common cause"):
        cf.StructuralModel(hidden).fit(table).to_dowhy()


def test_the_plot_of_a_fit_shows_a_wrong_mechanism(table):
    table = table.assign(b=np.exp(table.b / 2))

    def misfit(choice):
        engine = cf.StructuralModel(LINEAR, mechanisms={"b": choice}).fit(table)
        points = FitCheck(LINEAR, engine.schema_, engine._training, 0).points(engine._step("b"))
        return np.log(points.fitted.clip(lower=0.01) / points.observed).abs().max()

    assert misfit(None) < 0.3 < 1 < misfit("linear")


def test_each_moving_feature_gets_a_panel(lending, lender):
    moving = set(lending.graph.descendants("group")) - {"repaid"}
    assert {ax.get_title() for ax in lender.plot()} == moving
    with pytest.raises(cf.InputError, match="one that moves"):
        lender.plot(column="age")
