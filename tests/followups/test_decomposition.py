import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import causalfair as cf
from causalfair.counterfactuals.shapley import shapley
from tests.benchmarks import one_step
from tests.support import one_hot_pipeline

GRAPH = cf.CausalGraph.from_roles(sensitive="s", confounders="z", mediators=["a", "b"], outcome="y")
LINEAR = {"a": "linear", "b": "linear"}
PARTS = ["total", "direct", "indirect", "spurious"]
GROUPS = {"reference": 0, "group": 1}


def people(n=3000, seed=0, direct=0.7, interaction=0.0):
    """Group 1 adds 0.6 to the mean of z, 1.5 to a, and -0.4 + 0.5 * 1.5 to b."""
    rng = np.random.default_rng(seed)
    s = (rng.random(n) < 0.4).astype(int)
    z = 0.6 * s + rng.normal(size=n)
    a = 1 + 1.5 * s + 0.8 * z + rng.normal(size=n)
    b = -0.4 * s + 0.5 * a + rng.normal(size=n)
    data = pd.DataFrame({"z": z, "s": s, "a": a, "b": b})
    return data.assign(y=equation(direct, interaction)(data) + rng.normal(0, 0.5, n))


def equation(direct=0.7, interaction=0.0):
    return lambda d: direct * d.s + (2 + interaction * d.s) * d.a - d.b + 0.3 * d.z


def closed_form(direct=0.7, interaction=0.0):
    """In group 0 the mean of a is 1. A unit of z adds 0.8 to a and 0.4 to b."""
    slope = 2 + interaction
    parts = {
        "direct": direct + interaction,
        "indirect": 1.5 * slope - 0.35,
        "through a": 1.5 * slope,
        "through b": -0.35,
        "spurious": 0.6 * (0.8 * slope - 0.4 + 0.3),
    }
    return pd.Series({"total": parts["direct"] + parts["indirect"] + parts["spurious"]} | parts)


def shift(data, column):
    """What least squares says the group adds to a column, given z."""
    design = np.column_stack([data.s, data.z, np.ones(len(data))])
    return np.linalg.lstsq(design, data[column])[0][0]


@pytest.mark.parametrize(("direct", "interaction"), [(0.7, 0), (0, 0), (0.7, -1.2)])
def test_a_linear_model_matches_least_squares_exactly(direct, interaction):
    data, engine = people(), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    found = cf.decompose(equation(direct, interaction), data, engine, **GROUPS, n_boot=0)
    through = [(2 + interaction) * shift(data, "a"), -shift(data, "b")]
    assert found.direct == pytest.approx(direct + interaction * data.a[data.s == 0].mean())
    assert found.by_mediator.tolist() == pytest.approx(through)
    assert found.indirect == pytest.approx(sum(through))
    means = equation(direct, interaction)(data).groupby(data.s).mean()
    assert found.total == pytest.approx(means[1] - means[0])
    assert found.direct + found.indirect + found.spurious == pytest.approx(found.total)


def test_every_engine_matches_the_closed_form(make_engine):
    data = people(2000, interaction=-1.2)
    engine, truth = make_engine(GRAPH).fit(data), closed_form(0.7, -1.2)
    for model in (equation(0.7, -1.2), "y"):
        found = cf.decompose(model, data, engine, **GROUPS, n_boot=0).summary()["estimate"]
        np.testing.assert_allclose(found, truth[found.index], atol=0.15)


@pytest.mark.parametrize(("direct", "interaction"), [(0.7, 0), (0, 0), (0.7, -1.2), (0, 0.1)])
def test_a_recorded_outcome_keeps_its_interaction_with_the_group(direct, interaction):
    data = people(20_000, 1, direct, interaction)
    engine = cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    found = cf.decompose("y", data, engine, **GROUPS, n_boot=0)
    assert found.direct == pytest.approx(direct + interaction, abs=0.03)
    through = [(2 + interaction) * shift(data, "a"), -shift(data, "b")]
    assert found.by_mediator.tolist() == pytest.approx(through, abs=0.03)


def test_without_a_direct_edge_the_direct_part_is_zero_and_says_why():
    graph = cf.CausalGraph("z -> {s a y}; s -> {a b}; a -> {b y}; b -> y", sensitive="s")
    found = cf.decompose("y", people(direct=0), graph, **GROUPS, n_boot=0)
    assert found.direct == 0
    assert found.indirect == pytest.approx(closed_form(0)["indirect"], abs=0.15)
    assert "zero by assumption" in repr(found)


def interval_runs(seeds, model="y", n=600, mechanisms=LINEAR, n_boot=10):
    """By seed and part: whether the interval covers the truth, and its width."""
    engine, truth = cf.StructuralModel(GRAPH, mechanisms=mechanisms), closed_form(0.7, -1.2)
    tables = [
        cf.decompose(model, people(n, seed, 0.7, -1.2), engine, **GROUPS, n_boot=n_boot).summary()
        for seed in seeds
    ]
    covered = pd.DataFrame([truth.between(table["low"], table["high"]) for table in tables])
    return covered, pd.DataFrame([table["high"] - table["low"] for table in tables])


@pytest.mark.slow
def test_intervals_cover_the_closed_form_and_are_no_wider_than_need_be():
    covered, widths = interval_runs(range(8))
    assert covered.to_numpy().mean() >= 0.88
    # The delta method, for the group's effect on a (1.5) times the slope of y in group 1 (0.8).
    error = np.hypot(0.8 / np.sqrt(600 * 0.22), 1.5 * 0.5 / np.sqrt(240 * 0.8))
    assert widths["through a"].mean() == pytest.approx(2 * 2.26 * error, rel=0.25)


@pytest.mark.parametrize(
    ("factor", "verb"),
    [(1.5, "amplifies"), (0.5, "reduces"), (-1, "reverses"), (1, "is within sampling error of")],
)
def test_a_model_is_set_against_its_data(factor, verb):
    data, engine = people(1000), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    found = cf.decompose(
        lambda d: factor * equation()(d), data, engine, **GROUPS, baseline="y", n_boot=3
    )
    assert f"The model {verb} the gap" in found.finding
    expected = (factor - 1) * closed_form()[PARTS]
    np.testing.assert_allclose(found.amplification["difference"], expected, rtol=0.25, atol=0.15)


def test_decisions_are_split_like_scores_that_are_zero_or_one():
    data = people(800)
    engine = cf.StructuralModel(GRAPH, mechanisms=LINEAR).fit(data)
    cut = cf.decompose(equation(), data, engine, **GROUPS, threshold=3, n_boot=0)
    plain = cf.decompose(lambda d: 1.0 * (equation()(d) > 3), data, engine, **GROUPS, n_boot=0)
    pd.testing.assert_frame_equal(cut.summary(), plain.summary())


@pytest.mark.parametrize("model", [equation(), "y"])
@pytest.mark.parametrize(
    ("resolving", "direct", "through"),
    [(["a"], 0.7, [0, 0.4]), ([("a", "y")], 0.7, [0, -0.35]), ([("s", "y")], 0, [3, -0.35])],
)
def test_accepted_paths_are_a_part_of_their_own(model, resolving, direct, through):
    data, engine = people(8000), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    whole, found = (
        cf.decompose(model, data, engine, **GROUPS, resolving=each, n_boot=0)
        for each in ([], resolving)
    )
    assert [found.direct, *found.by_mediator] == pytest.approx([direct, *through], abs=0.1)
    assert found.spurious == pytest.approx(whole.spurious)
    assert found.direct + found.indirect + found.accepted == pytest.approx(
        whole.direct + whole.indirect
    )
    assert "along the accepted paths" in found.finding
    assert "accepted" not in whole.summary().index


def test_relative_parts_are_shares_of_the_reference_mean():
    def price(rows):
        return 30 + equation()(rows)

    data, engine = people(600), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    plain, shares = (
        cf.decompose(price, data, engine, **GROUPS, relative=each, n_boot=3)
        for each in (False, True)
    )
    expected = plain.summary() / price(data)[data.s == 0].mean()
    np.testing.assert_allclose(shares.summary()["estimate"], expected["estimate"])
    np.testing.assert_allclose(shares.summary(), expected, atol=0.005)
    assert f"{shares.total:.1%} higher" in shares.finding


@pytest.mark.parametrize(("favorable", "harmed"), [("high", 0), ("low", 1)])
def test_a_report_splits_the_decisions_of_its_most_harmed_group(favorable, harmed):
    data, engine = people(500), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    report = cf.audit(equation(), data, engine, threshold=3, favorable=favorable, evidence=False)
    found, above = report.decompose(), (equation()(data) > 3).groupby(data.s).mean()
    assert (found.group, found.reference) == (harmed, 1 - harmed)
    assert found.total == pytest.approx(above[harmed] - above[1 - harmed])
    assert f"a {favorable} score is favourable" in found.finding
    assert report.decompose(reference=harmed).group == 1 - harmed
    assert report.decompose(about="scores").threshold is None
    with pytest.raises(cf.InputError, match="decides everyone alike"):
        report.decompose(baseline=lambda rows: 100 + rows.a)


def test_the_result_reads_draws_and_ignores_the_order_of_rows():
    data, engine = people(400), cf.StructuralModel(GRAPH, mechanisms=LINEAR)
    found, again = (
        cf.decompose(equation(), rows, engine, **GROUPS, baseline="y", n_boot=3)
        for rows in (data, data[::-1])
    )
    pd.testing.assert_frame_equal(found.summary(), again.summary())
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)
    assert "through a" in found._repr_html_()
    assert [label.get_text() for label in found.plot().get_yticklabels()] == [*closed_form().index]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": 1, "group": 1}, "Name two groups"),
        ({"reference": 2, "group": 1}, "0, 1"),
        ({**GROUPS, "about": "decisions"}, "no decisions"),
        ({**GROUPS, "n_boot": 1}, "no spread"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(cf.InputError, match=message):
        cf.decompose("y", people(200), cf.StructuralModel(GRAPH, mechanisms=LINEAR), **options)


def test_a_batch_without_one_of_the_groups_is_refused():
    data = people(200)
    engine = cf.StructuralModel(GRAPH, mechanisms=LINEAR).fit(data)
    with pytest.raises(cf.InputError, match="Group 1 has 0 rows"):
        cf.decompose("y", data[data.s == 0], engine, **GROUPS)


def test_sampled_shares_of_many_games_approach_the_exact_ones():
    rng = np.random.default_rng(0)
    values, weights = rng.random((300, 5)) * np.arange(1, 6), np.full(300, 1 / 300)

    def worth(games, members):
        return (values[games] * members).sum(axis=1) ** 2

    playing, seeds = np.ones(values.shape, dtype=bool), np.arange(len(values))
    exact = weights @ (values * values.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(weights @ shapley(playing, worth, 32, seeds), exact)
    sampled = weights @ shapley(playing, worth, 10, seeds)
    assert sampled.sum() == pytest.approx(exact.sum())
    np.testing.assert_allclose(sampled, exact, rtol=0.06)


def public_file(name, **options):
    path = Path(os.environ.get("CAUSALFAIR_DATA", "")) / name
    if not path.is_file():
        pytest.skip(f"needs CAUSALFAIR_DATA to name a folder that holds {name}")
    return pd.read_csv(path, **options)


def berkeley(make_engine, **options):
    graph = cf.CausalGraph.from_roles(sensitive="gender", mediators="dept", outcome="admit")
    data, groups = public_file("berkeley.csv"), {"reference": "Male", "group": "Female"}
    return cf.decompose(
        "admit", data, make_engine(graph), pos_label="Admitted", **groups, **options
    )


def test_berkeley_admissions(make_engine):
    found = berkeley(make_engine, n_boot=0)
    parts = [found.total, found.direct, found.indirect, found.spurious]
    np.testing.assert_allclose(parts, [-0.1416, 0.0710, -0.2126, 0], atol=0.001)


def census_roles():
    """The table, its confounders and its mediators."""
    data = public_file("gov_census.csv.gz", nrows=20_000)
    common = ["age", "race", "hispanic_origin", "citizenship", "nativity", "economic_region"]
    return data, common, [name for name in data if name not in {*common, "sex", "salary"}]


def census(**options):
    data, common, between = census_roles()
    graph = cf.CausalGraph.from_roles(
        sensitive="sex", confounders=common, mediators=between, outcome="salary"
    )
    return cf.decompose("salary", data, graph, reference="male", group="female", **options)


@pytest.mark.slow
def test_the_one_step_check_matches_the_closed_form():
    data = people(2000, interaction=-1.2)
    found = one_step.split(data[["z"]], data[["a", "b"]], data["s"] == 1, data["y"])
    missed = found["estimate"] - closed_form(0.7, -1.2)[found.index]
    assert (missed.abs() < 3 * found["error"]).all()
    assert (found["error"] < 0.2).all()


def census_direct_parts(known=None):
    """The direct part by our fit, and by a random forest as in the published analysis.

    With `known`, salaries are remade from the real jobs and residuals, with that direct effect.
    """
    data = public_file("gov_census.csv.gz", nrows=20_000)
    women, others = (data["sex"] == "female").to_numpy(), data.drop(columns=["sex", "salary"])
    salary = data["salary"].to_numpy(dtype=float)
    if known is not None:
        model = one_hot_pipeline(others.assign(sex=data["sex"]), salary, Ridge(3))
        residuals = salary - model.predict(others.assign(sex=data["sex"]))
        salary = model.predict(others.assign(sex="male")) + known * women
        salary += np.random.default_rng(0).permutation(residuals)
    # The direct part does not depend on how the mediators move, so they need no equations.
    graph = cf.CausalGraph(
        [(c, "salary") for c in ["sex", *others]], sensitive="sex", outcome="salary"
    )
    groups = {"reference": "male", "group": "female", "n_boot": 0}
    ours = cf.decompose("salary", data.assign(salary=salary), graph, **groups).direct
    codes = others.apply(lambda values: pd.factorize(values, sort=True)[0])
    forest = RandomForestRegressor(40, max_features="sqrt", min_samples_leaf=5, random_state=0)
    forest.fit(codes[women], salary[women])
    return ours, forest.predict(codes[~women]).mean() - salary[~women].mean()


@pytest.mark.slow
def test_on_census_jobs_a_known_direct_effect_is_found_where_a_forest_overstates_it():
    ours, forest = census_direct_parts(known=-7000)
    assert ours == pytest.approx(-7000, abs=1400)  # two standard errors
    assert forest < -10_000
