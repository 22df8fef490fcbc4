import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from tests.support import LINEAR, linear_table, quick_engines, usual_model

BINARY = cf.CausalGraph("s -> a", sensitive="s")


def total(d):
    return d.a + d.b


def test_effects_match_least_squares_by_hand(table, engine):
    v, ones = table.s == "v", np.ones(len(table))
    on_a = np.linalg.lstsq(np.c_[ones, table.z, v], table.a)[0][2]
    _, through_a, on_b = np.linalg.lstsq(np.c_[ones, table.a, v], table.b)[0]
    effect = on_a + on_b + on_a * through_a
    result = cf.counterfactual_fairness(total, table, engine, threshold=1, evidence=False)
    rows, there = result.individuals, total(table) + np.where(v, -effect, effect)
    np.testing.assert_allclose(result.scores["v"] - result.scores["u"], effect)
    np.testing.assert_allclose(rows["counterfactual_score"], there)
    assert rows.index.equals(table.index)
    assert (rows["counterfactual_group"] != rows["group"]).all()
    assert (rows["flagged"] == ((there > 1) != (total(table) > 1))).all()
    assert (rows["harmed"] == (rows["flagged"] & ~v)).all()
    assert not rows["borderline"].any()
    assert result.summary()["flagged"].to_dict() == rows.groupby("group")["flagged"].sum().to_dict()


@pytest.mark.slow
def test_results_are_the_mean_over_the_engines_own_draws(make_engine, lending):
    model, rows = usual_model(lending), lending.data.head(200)
    engine = make_engine(lending.graph).fit(lending.data)
    engine._own_noise = False  # so that an audit draws as `sample` does
    result = cf.counterfactual_fairness(
        model, rows, engine, to="A", n_draws=32, evidence=False
    ).individuals
    draws = engine.sample(rows, "A", n_draws=32)[lending.features]
    scores = model.predict_proba(draws)[:, 1].reshape(32, -1)
    np.testing.assert_allclose(result["counterfactual_score"], scores.mean(axis=0))
    flips = (scores > 0.5) != (result["score"].to_numpy() > 0.5)
    np.testing.assert_allclose(result["flip_probability"], flips.mean(axis=0))


@pytest.mark.parametrize(
    ("there", "flagged", "borderline"), [(800, True, False), (610, True, True)]
)
def test_flip_probability_of_a_binary_column_in_closed_form(
    make_engine, there, flagged, borderline
):
    a = np.r_[np.arange(1000) < 200, np.arange(1000) < there]
    data = pd.DataFrame({"s": np.repeat([0, 1], 1000), "a": a})
    rows = cf.counterfactual_fairness(
        lambda d: d.a, data, make_engine(BINARY), evidence=False
    ).individuals
    assert rows.loc[0, "flip_probability"] < 0.005
    assert rows.loc[999, "flip_probability"] == pytest.approx((there - 200) / 800, abs=0.005)
    assert rows.loc[999, ["flagged", "borderline"]].tolist() == [flagged, borderline]


@pytest.mark.slow
@pytest.mark.parametrize("as_function", [False, True])
def test_a_model_blind_to_the_descendants_has_effects_of_exactly_zero(make_engine, as_function):
    rng = np.random.default_rng(0)
    others = [f"w{i}" for i in range(9)]
    table = linear_table(501).assign(**{name: rng.normal(size=501) for name in others})
    table["b"] = table["b"].round()
    graph = cf.CausalGraph([*LINEAR.edges, *((w, "y") for w in others)], sensitive="s", outcome="y")
    fitted = LogisticRegression().fit(table[["z", *others]], table.y)
    model = (lambda d: fitted.predict_proba(d[["z", *others]])[:, 1]) if as_function else fitted
    rows = cf.counterfactual_fairness(
        model, table, make_engine(graph), tolerance=0, evidence=False
    ).individuals
    assert (rows["effect"] == 0).all()
    assert not rows["flagged"].any()


@pytest.mark.slow
def test_tolerance_and_the_favourable_direction(table, engine):
    def flags(**options):
        return cf.counterfactual_fairness(
            total, table, engine, **options, evidence=False
        ).individuals

    assert not flags(tolerance=2.5)["flagged"].any()
    assert flags(tolerance=1.5)["flagged"].all()
    assert flags(tolerance=1.5)["flip_probability"].isna().all()
    assert (flags(tolerance=1.5)["harmed"] == (table.s == "u")).all()
    assert (flags(tolerance=1.5, favorable="low")["harmed"] == (table.s == "v")).all()


def test_without_threshold_or_tolerance_flags_are_missing(table, engine):
    result = cf.counterfactual_fairness(total, table, engine)
    assert result.individuals[["flagged", "harmed", "borderline"]].isna().all(axis=None)
    assert result.summary()["flagged"].isna().all()
    assert result.flagged.empty
    assert "Pass `threshold` or `tolerance`" in result.finding


def test_a_flip_decides_who_is_harmed_though_the_mean_falls():
    a = np.r_[np.zeros(100), np.full(70, 1), np.full(30, -50)]
    data = pd.DataFrame({"s": np.repeat([0, 1], 100), "a": a})
    result = cf.counterfactual_fairness(
        "a", data, cf.SequentialTransport(BINARY), threshold=0.5, evidence=False
    )
    assert result.individuals.loc[0, "effect"] < 0
    assert result.individuals.loc[0, "harmed"]


def several_groups():
    rng = np.random.default_rng(0)
    s = np.repeat(["base", "up", "far down", "tiny"], [300, 300, 300, 20])
    shift = pd.Series(s).map({"base": 0, "up": 1, "far down": -4, "tiny": 9})
    return pd.DataFrame({"s": s, "a": shift + 0.1 * rng.normal(size=len(s))})


def test_the_default_target_is_a_group_that_is_treated_better():
    data = several_groups()
    near = cf.counterfactual_fairness(lambda d: d.a, data, BINARY, threshold=0.5)
    low = cf.counterfactual_fairness(lambda d: d.a, data, BINARY, threshold=0.5, favorable="low")
    assert set(near.individuals["counterfactual_group"][:300]) == {"up"}
    assert set(low.individuals["counterfactual_group"][:300]) == {"far down"}
    assert list(near.scores) == ["base", "far down", "tiny", "up"]
    assert "no default target: 'tiny'" in repr(near)
    tiny = cf.counterfactual_fairness(lambda d: d.a, data, BINARY, to="tiny").individuals
    assert tiny["effect"][:300].mean() == pytest.approx(9, abs=0.1)
    assert (tiny["effect"][-20:] == 0).all()


def test_rows_with_nowhere_to_go_are_undefined_not_fair():
    data = several_groups().query("s in ['base', 'tiny']").head(309)
    result = cf.counterfactual_fairness(lambda d: d.a, data, BINARY, threshold=0.5)
    assert result.individuals[["effect", "flagged"]][:300].isna().all(axis=None)
    assert result.expected.loc["base"].drop("n").isna().all()
    assert "300 people could not be judged" in " ".join(result.cautions)
    assert "300 rows have no other group" in repr(result)


@pytest.mark.slow
def test_a_batch_of_one_group_gets_the_same_result(make_engine, lending):
    model, engine = usual_model(lending), make_engine(lending.graph).fit(lending.data)
    mixed = cf.counterfactual_fairness(model, lending.data, engine, evidence=False).individuals
    alone = cf.counterfactual_fairness(
        model, lending.data.query("group == 'B'"), engine, evidence=False
    ).individuals
    pd.testing.assert_frame_equal(alone, mixed.loc[alone.index], rtol=1e-9, atol=1e-9)


@quick_engines("structural")
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("outcome", ["score", None])
def test_a_recorded_score_has_its_known_effect(make_engine, noise, outcome):
    table = linear_table(3000)
    error = noise * np.random.default_rng(1).normal(size=3000)
    table["score"] = 0.5 * table.a + 0.8 * (table.s == "v") + error
    graph = cf.CausalGraph("z -> {s a}; s -> {a score}; a -> score", sensitive="s", outcome=outcome)
    result = cf.counterfactual_fairness("score", table, make_engine(graph), evidence=False)
    effects = result.scores["v"] - result.scores["u"]
    assert effects.mean() == pytest.approx(1.3, abs=0.06)
    assert effects.std() < 0.1
    shares = result.explain(table.index[table.s == "u"][0]).contributions
    assert shares.to_dict() == pytest.approx({"s": 0.8, "a": 0.5}, abs=0.15)


@pytest.mark.slow
def test_recorded_decisions(make_engine):
    table = linear_table(4000)
    chance = expit(1.5 * (table.s == "v") + table.z - 1)
    table["loan"] = np.where(np.random.default_rng(1).random(4000) < chance, "granted", "refused")
    engine = make_engine(cf.CausalGraph("z -> s; {z s} -> loan", sensitive="s", outcome="loan"))
    scores = cf.counterfactual_fairness(
        "loan", table, engine, pos_label="granted", evidence=False
    ).scores
    truth = (expit(table.z + 0.5) - expit(table.z - 1)).mean()
    assert (scores["v"] - scores["u"]).mean() == pytest.approx(truth, abs=0.03)


def test_an_edge_into_the_outcome_is_an_edge_into_the_model(table, engine):
    def effect(resolving):
        result = cf.counterfactual_fairness(
            lambda d: 10 * (d.s == "v") + 100 * d.a + d.b,
            table,
            engine,
            resolving=resolving,
            evidence=False,
        )
        return (result.scores["v"] - result.scores["u"]).mean()

    assert effect([("a", "y")]) == pytest.approx(11, abs=0.1)
    assert effect(["a"]) == pytest.approx(10.5, abs=0.1)
    assert effect([("a", "y"), ("s", "y")]) == pytest.approx(1, abs=0.1)


def test_several_sensitive_columns_give_intersections(table):
    table["t"] = table.z > 0
    graph = cf.CausalGraph("{s t} -> a", sensitive=["s", "t"])
    both = cf.audit(lambda d: d.a, table, graph, threshold=0)
    assert list(both.counterfactual.scores) == [
        ("u", False),
        ("u", True),
        ("v", False),
        ("v", True),
    ]
    assert both.explain("p0").counterfactual_group in both.group.by_group.index
    assert " / " in repr(both)
    one = cf.counterfactual_fairness(lambda d: d.a, table, graph, to={"s": "v"}, evidence=False)
    assert list(one.scores) == ["u", "v"]
    assert (one.scores["v"] - one.scores["u"]).mean() == pytest.approx(1, abs=0.25)
    assert one.explain("p0", to={"s": "u"}).counterfactual_group == "u"


def test_a_caution_says_when_people_lie_beyond_the_data(table):
    beyond = table[table.s == "u"].head(5).assign(a=50.0)
    result = cf.counterfactual_fairness(
        "a", beyond, cf.StructuralModel(LINEAR).fit(table), evidence=False
    )
    assert "For 100% of people the counterfactual is extrapolated" in " ".join(result.cautions)


def test_inputs_outside_the_graph(table, engine):
    rng = np.random.default_rng(1)
    table = table.assign(proxy=(table.s == "v") + rng.normal(size=2000), idle=rng.normal(size=2000))
    with pytest.warns(cf.AuditWarning, match=r"understate.*reads 'proxy', associated"):
        cf.counterfactual_fairness(lambda d: d.a + d.proxy + d.idle, table, engine)
    assert "held fixed: 'idle'" in repr(
        cf.counterfactual_fairness(lambda d: d.a + d.idle, table, engine)
    )
    dummies = pd.get_dummies(table[["s", "z"]])
    model = LogisticRegression().fit(dummies, table.y)
    with pytest.raises(cf.InputError, match=r"'s_u', 's_v'.*false zero"):
        cf.counterfactual_fairness(model, table.assign(**dummies), engine)


@pytest.mark.slow
def test_bootstrap_intervals_match_the_standard_error():
    rng, s = np.random.default_rng(0), np.repeat([0, 1], 200)
    data = pd.DataFrame({"s": s, "a": s + rng.normal(size=400)})
    engine = cf.StructuralModel(BINARY, mechanisms={"a": "linear"})
    rows = cf.counterfactual_fairness(
        "a", data, engine, threshold=0.5, n_boot=200, evidence=False
    ).individuals
    width = (rows["effect_high"] - rows["effect_low"]).mean()
    assert width == pytest.approx(2 * 1.96 * np.sqrt(2 / 200), rel=0.2)
    assert rows["effect"].between(rows["effect_low"], rows["effect_high"]).all()
    assert rows["flag_stability"].between(0.1, 0.9).any()
    assert ((rows["flag_stability"] > 0.5) == rows["flagged"]).mean() > 0.98


@pytest.mark.slow
def test_bootstrap_copes_with_levels_that_a_resample_misses(make_engine):
    lending = cf.datasets.make_lending(200)
    data = lending.data.astype({"sector": str})
    data.loc[0, "sector"] = "unique"
    result = cf.counterfactual_fairness(
        lambda d: np.log(d.income),
        data,
        make_engine(lending.graph),
        n_boot=3,
        n_draws=8,
        evidence=False,
    )
    assert (result.individuals["effect_high"] > result.individuals["effect_low"]).mean() > 0.9


@pytest.mark.slow
def test_memory_does_not_grow_with_rows_times_draws(lending):
    engine = cf.StructuralModel(lending.graph).fit(lending.data)

    def peak(n_draws):
        tracemalloc.start()
        cf.counterfactual_fairness(
            lambda d: d.education > "basic",
            lending.data,
            engine,
            n_draws=n_draws,
            evidence=False,
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(8192) < 1.5 * peak(2048)


@pytest.mark.slow
def test_a_result_is_frozen_picklable_and_detached(table):
    engine = cf.StructuralModel(LINEAR).fit(table)
    result = cf.counterfactual_fairness(lambda d: d.a + d.b, table, engine, threshold=1)
    expected = result.explain("p3").contributions
    table["a"] *= 2
    engine.fit(table)
    assert pickle.loads(pickle.dumps(result)).explain("p3").contributions.equals(expected)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.scores = None


@pytest.mark.slow
def test_flagged_rows_come_worst_first(lending):
    flagged = cf.counterfactual_fairness(usual_model(lending), lending.data, lending.graph).flagged
    assert flagged["harmed"].is_monotonic_decreasing
    assert set(flagged["harmed"]) == {True, False}
    assert flagged[flagged["harmed"]]["flip_probability"].nunique() > 10
    assert flagged[flagged["harmed"]]["flip_probability"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "U"}, "groups are 'u', 'v'"),
        ({"favorable": "up"}, "'high', 'low'"),
        ({"tolerance": -1}, "at least 0"),
        ({"threshold": np.nan}, "finite"),
        ({"threshold": "0.5"}, "a number"),
        ({"n_draws": 2.5}, "whole number"),
        ({"engine": "s -> a"}, "Expected a CausalGraph"),
        ({"data": linear_table(4).set_axis([1, 1, 2, 3])}, "reset_index"),
    ],
)
def test_bad_input(table, engine, options, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.counterfactual_fairness(total, **{"data": table, "engine": engine} | options)
