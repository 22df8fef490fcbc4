import pickle

import dask
import numpy as np
import pandas as pd
import pytest
from dask import dataframe as dd
from sklearn.linear_model import LinearRegression

import causalfair as cf
from causalfair.inputs import partitions
from tests.inputs.dask.conftest import cut
from tests.inputs.dask.same import same
from tests.support import LINEAR, linear_table, quick_engines


def refuse(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.slow
def test_nothing_is_computed_until_it_is_asked_for(lending, fitted, model):
    table = dd.from_pandas(lending.data, npartitions=3)
    with dask.config.set(scheduler=refuse):
        result = cf.counterfactual_fairness(model, table, fitted)
        frames = [fitted.counterfactual(table, "A"), result.individuals, result.scores]
        assert "Not yet computed" in repr(result)
    for frame in frames:
        assert frame.divisions == table.divisions
        assert frame.compute().dtypes.equals(frame.dtypes)
    assert table.assign(effect=result.individuals["effect"]).compute()["effect"].notna().all()


@quick_engines("structural")
def test_every_engine_moves_rows_as_in_pandas(make_engine, table):
    engine, parts = make_engine(LINEAR).fit(table), cut(table, [0, 1, 700])
    same(engine.counterfactual(parts, "v").compute(), engine.counterfactual(table, "v"))


def test_a_later_fit_does_not_change_a_lazy_table(table):
    engine = cf.StructuralModel(LINEAR).fit(table)
    lazy, expected = engine.counterfactual(cut(table, [9]), "v"), engine.counterfactual(table, "v")
    engine.fit(linear_table(300, seed=1))
    same(lazy.compute(), expected)


def test_partitions_that_each_know_only_their_own_categories(lending, fitted):
    data = lending.data.sort_values(["group", "sector"]).astype({"sector": str})
    table = cut(data, [100, 800]).astype({"sector": "category", "group": "category"})
    moved = fitted.counterfactual(table, "B").compute()
    same(moved.astype({"sector": str, "group": str}), fitted.counterfactual(data, "B"))


def linear_score(rows):
    return rows["a"] + rows["b"]


CASES = {
    "no verdict": (linear_score, {}),
    "tolerance": (linear_score, {"tolerance": 1.9, "to": "v", "favorable": "low"}),
    "resolving": (linear_score, {"threshold": 1, "resolving": ["a"]}),
    "labels": (lambda rows: rows["a"] > 1, {}),
    "recorded": ("y", {}),
    "refits": (linear_score, {"threshold": 1, "n_boot": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_settings_mean_what_they_do_in_pandas(engine, table, case, monkeypatch):
    monkeypatch.setattr(partitions, "ROWS_AT_ONCE", 900)
    (model, options), data = CASES[case], table.sort_values("s")  # partitions of one group
    expected = cf.counterfactual_fairness(model, data, engine, **options)
    lazy = cf.counterfactual_fairness(model, cut(data, [5, 300]), engine, **options)
    same(lazy.individuals.compute(), expected.individuals)
    same(lazy.scores.compute(), expected.scores)
    same(lazy.summary(), expected.summary())
    same(lazy.expected, expected.expected)
    same(lazy.compute().expected, expected.expected)
    assert lazy.evidence.p_value == pytest.approx(expected.evidence.p_value, rel=1e-6)
    assert (lazy.settings, lazy.notes, lazy.finding) == (
        expected.settings,
        expected.notes,
        expected.finding,
    )
    assert repr(lazy.compute().explain("p3")) == repr(expected.explain("p3"))


@pytest.mark.slow
def test_intersections_and_groups_too_small_to_be_a_target(table):
    data = table.assign(t=np.where(np.arange(len(table)) < 60, "few", "many"), id=range(len(table)))
    graph = cf.CausalGraph("{s t z} -> a; a -> b", sensitive=["s", "t"])
    for rows, causes in ((data, graph), (data, cf.CausalGraph("t -> a", sensitive="t"))):
        rows = rows if causes is graph else rows.iloc[20:]
        found, expected = (
            cf.counterfactual_fairness(lambda d: d["a"], each, causes, threshold=0)
            for each in (cut(rows, [30, 500]), rows)
        )
        same(found.individuals.compute(), expected.individuals)
        same(found.scores.compute(), expected.scores)
        assert (found.notes, found.finding) == (expected.notes, expected.finding)


@pytest.mark.slow
def test_an_index_that_restarts_in_each_partition(engine, table):
    parts = cut(table, [700, 1400]).reset_index(drop=True)
    report = cf.audit(linear_score, parts, engine, threshold=1)
    expected = cf.audit(linear_score, table.reset_index(drop=True), engine, threshold=1)
    assert report.finding == expected.finding
    same(report.lipschitz.individuals, expected.lipschitz.individuals)
    assert "by their position" in " ".join(report.notes)
    page = report.to_html(max_people=2)
    assert "the worst 2 a full explanation" in page
    assert "Ids repeat" in page
    with pytest.raises(cf.InputError, match="3 rows have the label 5"):
        report.explain(5)
    with pytest.raises(cf.InputError, match="0 rows have the label 'nobody'"):
        report.explain("nobody")


def test_a_threshold_is_not_guessed_from_a_sample_that_misleads(engine, table):
    data = table.assign(z=np.r_[table["z"].iloc[:-1], 99.0])
    result = cf.counterfactual_fairness(
        lambda d: (d["a"] > 1) + 5.0 * (d["z"] > 50), cut(data, [900]), engine
    )
    with pytest.raises(cf.InputError, match="Pass `threshold`"):
        result.summary()


def test_bad_arguments_fail_at_the_call(engine, table):
    parts = cut(table, [900])
    with pytest.raises(cf.InputError, match="not a group"):
        engine.counterfactual(parts, "w")
    with pytest.raises(cf.InputError, match="'b' is not a column"):
        cf.counterfactual_fairness(linear_score, parts.drop(columns="b"), engine)
    with pytest.raises(cf.InputError, match="no rows"):
        cf.audit(linear_score, parts[parts["a"] > 99], LINEAR)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, engine: engine.sample(rows, "v"),
        lambda rows, engine: cf.lipschitz_fairness(rows["a"], rows[["b"]]),
    ],
)
def test_the_rest_says_that_it_needs_rows_in_memory(engine, table, call):
    with pytest.raises(cf.InputTypeError, match="pass a sample in memory"):
        call(cut(table, [900]), engine)


def test_twins_in_different_partitions_stay_tied():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.integers(2, size=900), "a": rng.integers(3, size=900)})
    data["y"] = rng.random(900) < 0.3 + 0.1 * data["a"]
    graph = cf.CausalGraph("s -> a; a -> y", sensitive="s", outcome="y")

    def rounding_by_batch(rows):
        return (0.2 + 0.2 * rows["a"]) * (1 + 2e-16 * (len(rows) % 5))

    report = cf.audit(rounding_by_batch, cut(data, [101, 303]), graph, threshold=0.5)
    plain = cf.group_fairness(data["y"], 0.2 + 0.2 * data["a"], sensitive_features=data["s"])
    np.testing.assert_allclose(report.group.by_group["auc"], plain.by_group["auc"], rtol=1e-12)


@pytest.mark.slow
def test_a_persisted_result_of_some_parquet_columns(engine, table, tmp_path):
    dd.from_pandas(table.assign(u=1, v=2, w=3), npartitions=8, sort=False).to_parquet(tmp_path)
    parts = dd.read_parquet(tmp_path)[["z", "s", "a", "b"]]
    found = cf.counterfactual_fairness(linear_score, parts, engine, threshold=1).persist()
    expected = cf.counterfactual_fairness(linear_score, table, engine, threshold=1)
    same(found.flagged, expected.flagged)
    same(found.compute().individuals, expected.individuals)


def test_a_model_that_is_refitted_before_the_pass_is_noticed(engine, table):
    model = LinearRegression().fit(table[["a"]], table["b"])
    result = cf.counterfactual_fairness(model, cut(table, [900]), engine)
    model.fit(table[["a"]], -table["b"])
    for use in (result.individuals.compute, result.summary, lambda: result.explain("p0")):
        with pytest.raises(cf.InputError, match="model has changed"):
            use()


def test_a_pickled_result_of_parquet_files_holds_no_names(engine, table, tmp_path):
    table.assign(name=[f"Surname{i}" for i in range(len(table))]).to_parquet(tmp_path / "t.parquet")
    report = cf.audit(linear_score, dd.read_parquet(tmp_path / "t.parquet"), engine, threshold=1)
    finding, stored = report.finding, pickle.dumps(report)
    assert b"Surname" not in stored
    assert pickle.loads(stored).finding == finding
