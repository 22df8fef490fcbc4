import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from statsmodels.stats.proportion import confint_proportions_2indep

import causalfair as cf
from causalfair.inputs.notes import of_kind
from tests.benchmarks import situation_intervals


def unaware(rows):
    return rows.a + rows.b > 1


def shares(centres, pool, k, skip=0):
    near = np.argsort(cdist(centres[["a", "b"]], pool[["a", "b"]]))[:, skip : k + skip]
    return unaware(pool).to_numpy()[near].mean(axis=1)


@pytest.mark.parametrize("counterfactual", [False, True])
def test_rates_equal_brute_force(table, engine, counterfactual):
    before, u, v = table.copy(), table[table.s == "u"], table[table.s == "v"]
    chosen = engine if counterfactual else None
    result = cf.situation_test(unaware, table, chosen, sensitive="s", to="v", metric="euclidean")
    pd.testing.assert_frame_equal(table, before)
    rows = result.individuals.loc[u.index]
    centres = engine.counterfactual(u, "v") if counterfactual else u
    np.testing.assert_allclose(rows["own_rate"], shares(u, u, 15, skip=1), atol=1e-11)
    np.testing.assert_allclose(rows["other_rate"], shares(centres, v, 15), atol=1e-11)
    assert result.individuals.loc[v.index, ["difference", "flagged"]].isna().all(axis=None)
    assert result.features == ("a", "b")
    for row in rows.dropna().drop_duplicates(["own_rate", "other_rate"]).itertuples():
        low, high = confint_proportions_2indep(15 * row.other_rate, 15, 15 * row.own_rate, 15)
        assert -1 <= row.difference_low <= low + 1e-9  # Newcombe's, or wider
        assert high - 1e-9 <= row.difference_high <= 1
    settled = rows.query("own_rate == other_rate == 0")
    assert settled["difference_high"].median() == pytest.approx(0.21, abs=0.02)


@pytest.mark.slow
def test_indirect_discrimination_shows_only_with_an_engine(table, engine):
    plain = cf.situation_test(unaware, table, sensitive="s").individuals
    assert plain["flagged"].mean() < 0.02
    harmed = cf.situation_test(unaware, table, engine).individuals["harmed"]
    truly = (table.s == "u") & (table.a + table.b).between(-1, 1)
    assert truly[harmed].mean() > 0.9
    assert harmed[truly].mean() > 0.85
    for accepted in (["a", "b"], [("a", "y"), ("b", "y")]):
        found = cf.situation_test(unaware, table, engine, resolving=accepted).individuals
        pd.testing.assert_frame_equal(found, plain)


def test_direct_discrimination_in_recorded_decisions(table):
    data = table.assign(risk=np.where(table.a < (table.s == "u"), "high", "low"))
    settings = {"sensitive": "s", "features": "a", "pos_label": "high", "favorable": "low"}
    rows = cf.situation_test("risk", data, **settings).individuals
    assert rows["harmed"][(data.s == "u") & data.a.between(0.05, 0.95)].all()
    assert not rows["harmed"][(data.s == "v") | ~data.a.between(-0.05, 1)].any()
    assert not cf.situation_test("risk", data, tolerance=0.9, **settings).flagged.size


def test_every_engine_serves_and_row_order_decides_nothing(lending, make_engine):
    data = lending.data[["group", "education", "late_payments"]][:400]
    graph = cf.CausalGraph("group -> {education late_payments}", sensitive="group")

    def decide(d):
        return (d.late_payments == 0) & (d.education > "basic")

    first, second = (
        cf.situation_test(decide, rows, make_engine(graph)).individuals
        for rows in (data, data[::-1])
    )
    pd.testing.assert_frame_equal(first, second[::-1])
    assert first["difference"].notna().all()
    # Most people have twins in both columns, so neighbours are decided as their centre is.
    own = data[data.group == "B"]
    moved = make_engine(graph).fit(data).counterfactual(own, "A")
    for rate, centres in (("own_rate", own), ("other_rate", moved)):
        assert ((first.loc[own.index, rate] > 0.5) == decide(centres)).mean() > 0.95


@pytest.mark.parametrize("nested", [False, True])
def test_the_neighbours_give_the_rates(table, engine, nested):
    data = table[:300].round(0)
    if nested:
        data.index = pd.MultiIndex.from_product([range(150), ["<b>", "$"]])
    result = pickle.loads(pickle.dumps(cf.situation_test(unaware, data, engine)))
    label = result.flagged.index[0]
    shown, row = result.neighbors(label), result.individuals.loc[label]
    for side in ("own", "other"):
        near = shown.loc[side]
        assert near["weight"].sum() == pytest.approx(15)
        assert (near["weight"] * near["favored"]).sum() / 15 == pytest.approx(row[f"{side}_rate"])
        assert label not in near.index
    moved = engine.counterfactual(data.loc[[label]], row["other_group"])
    np.testing.assert_allclose(shown.loc["counterfactual", ["a", "b"]], moved[["a", "b"]])
    assert row["harmed"]
    assert "<b>" not in result._repr_html_()
    result.plot().figure.canvas.draw()


def test_small_groups_are_named_and_not_cleared(table):
    data = table[:300].assign(t=np.arange(300) < 10)
    result = cf.situation_test(unaware, data, sensitive=["s", "t"])
    assert result.individuals["difference"].isna().equals(data["t"])
    assert result.individuals["flagged"][data["t"]].isna().all()
    assert "were not tested: ('u', True), ('v', True)" in repr(result)
    with pytest.raises(cf.InputError, match="not tested"):
        result.neighbors("p0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "shift", "engine", "power"),
    [("smooth", 0, False, 0.3), ("step", 1, False, 0.5), ("jagged", 1, True, 0.45)],
)
def test_intervals_cover_in_small_groups(rule, shift, engine, power):
    found = situation_intervals.measure(rule, 200, shift, engine, runs=3)
    assert found["coverage"] > 0.93
    assert found["false flags"] < 0.05
    assert found["power"] > power
    assert found["withheld"] < 0.2


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (unaware, {"sensitive": None}, "pass `sensitive`"),
        (unaware, {"to": "V"}, "Did you mean 'v'"),
        (unaware, {"n_neighbors": 1500}, "Lower it"),
        (unaware, {"features": ["a", "s"]}, "cannot be matched"),
        (unaware, {"resolving": ["a"]}, "needs an engine"),
        (lambda d: d.a, {}, "Pass `threshold`"),
        ("y", {}, "Pass `features`"),
    ],
)
def test_bad_input(table, model, settings, message):
    with pytest.raises(cf.InputError, match=message):
        cf.situation_test(model, table, **{"sensitive": "s", **settings})


def test_features_that_the_engine_cannot_move_are_refused(table, engine):
    with pytest.raises(cf.InputError, match="false zero"):
        cf.situation_test(lambda d: d.c > 0, table.assign(c=table.a), engine)


def test_nobody_is_judged_against_a_group_that_lies_elsewhere():
    own = np.linspace(0, 1, 40)
    data = pd.DataFrame({"s": np.repeat(["u", "v"], 40), "decision": np.repeat([0, 1], 40)})
    apart, alike = (
        cf.situation_test("decision", data.assign(a=np.r_[own, other]), sensitive="s", features="a")
        for other in (own + 5, own)
    )
    assert len(alike.flagged) == 80
    assert not of_kind(alike.notes, "withheld", "distant_neighbors")
    verdicts = ["difference_low", "difference_high", "flagged", "harmed"]
    assert apart.individuals[verdicts].isna().all(axis=None)
    assert apart.individuals["difference"].abs().eq(1).all()
    assert apart.finding.startswith("None of the 80 people tested could be judged")
    assert "For 80 of the 80 tested" in of_kind(apart.notes, "withheld")[0]
    assert len(apart.neighbors(0)) > 30
    apart.plot().figure.canvas.draw()


def test_a_category_that_the_other_group_lacks_is_not_judged():
    jobs = np.repeat(["x", "y", "x"], 40)
    data = pd.DataFrame({"s": np.repeat(["u", "v"], [80, 40]), "job": jobs})
    result = cf.situation_test(lambda d: d.job == "x", data, sensitive="s", to="v")
    assert result.individuals["flagged"][:80].isna().tolist() == [False] * 40 + [True] * 40
    assert result.summary().loc["u", ["n", "flagged", "withheld"]].tolist() == [80, 0, 40]
    assert "another 40 could not be judged" in result.finding.split(". ")[0]


def test_a_small_group_is_not_mistaken_for_a_distant_one():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    result = cf.situation_test(unaware, data.assign(s=data.index < 60), sensitive="s")
    assert result.individuals["flagged"].isna().mean() < 0.06
    assert result.individuals["flagged"].mean() < 0.02
