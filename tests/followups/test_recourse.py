"""`report.recourse`: the offers, their cost, and the comparisons of groups and twins."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import linprog

import causalfair as cf
from causalfair.inputs.notes import of_kind
from tests.benchmarks.recourse import (
    GRAPH,
    INPUTS,
    STRAIGHT,
    beside_the_grid,
    percentile,
    population,
    slopes_of_x3,
    sum_of_inputs,
    trained,
)

DATA = population(300)
FAR = (-99, 99)


@cache
def linear(**options):
    usual = {"threshold": 0, "evidence": False}
    return cf.audit(sum_of_inputs, DATA, STRAIGHT, **usual | options)


def lack(found):
    return -found.individuals["score"]


def applicants(n=300):
    """A table with a confounder, and a column of each kind that people might change."""
    rng = np.random.default_rng(0)
    group, job = rng.choice(["u", "v"], n), rng.choice(["clerk", "driver", "nurse"], n)
    columns = {
        "group": group,
        "age": rng.integers(20, 60, n),
        "income": 100 * rng.integers(200, 500, n) + 5000 * (group == "v"),
        "debt": rng.exponential(3000, n).round(2) * (rng.random(n) < 0.7),
        "late": rng.poisson(1.5, n),
        "school": pd.Categorical.from_codes(rng.integers(3, size=n), ["low", "mid", "high"], True),
        "job": job,
        "owner": rng.random(n) < 0.4,
        "savings": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(0, 9000, n)),
        "repaid": rng.integers(2, size=n),
    }
    table = pd.DataFrame(columns, [f"p{i}" for i in range(n)])
    return table.assign(burden=table["debt"] / table["income"])


def points(rows):
    money = rows["income"] / 10_000 + rows["savings"].fillna(0) / 5000 - rows["debt"] / 9000
    status = rows["school"].cat.codes / 2 + (rows["job"] == "nurse") + rows["owner"]
    return money + status - rows["late"] / 2 - 4 * rows["burden"] + rows["age"] / 50


APPLICANTS = applicants()


@cache
def lender(**options):
    roles = {"sensitive": "group", "confounders": ["age"], "outcome": "repaid"}
    return cf.audit(points, APPLICANTS, **roles, **{"threshold": 6, "evidence": False} | options)


def test_a_linear_cost_matches_the_closed_form():
    costs = {"x1": 3, "x2": 0.9, "x3": 2.5}
    found = linear().recourse(dict.fromkeys(INPUTS, FAR), costs=costs)
    total_effects = np.r_[1 + slopes_of_x3(DATA), 1]
    least = lack(found) / (total_effects / list(costs.values())).max()
    assert (found.individuals["effort"] / least).between(1 - 1e-6, 1.02).all()


def test_within_limits_it_matches_a_linear_programme():
    found = linear().recourse({"x1": (-9, 0.3), "x2": (-9, 1)}, costs={"x1": 1, "x2": 2})
    efforts = found.individuals["effort"]
    for person, needed in lack(found).items():
        room = np.maximum([0.3, 1] - DATA.loc[person, ["x1", "x2"]], 0)
        best = linprog([1, 2], [-1 - slopes_of_x3(DATA)], [-needed], bounds=[(0, r) for r in room])
        assert efforts[person] == pytest.approx(best.fun if best.success else np.inf, rel=0.02)
    assert 0 < np.isinf(efforts).sum() < len(efforts)


def test_the_default_cost_is_the_shift_in_percentile():
    found = linear().recourse({"x3": "up"})
    before, after = (
        percentile(DATA, "x3", t["x3"]) for t in (DATA.loc[found.rows.index], found.rows)
    )
    np.testing.assert_allclose(found.individuals["effort"][found.rows.index], after - before)


def test_a_cost_may_be_a_function():
    found = linear().recourse({"x3": FAR}, costs={"x3": lambda old, new: (new - old) ** 2})
    np.testing.assert_allclose(found.individuals["effort"], lack(found) ** 2, rtol=0.02, atol=1e-3)


@pytest.mark.slow
def test_a_boosted_model_comes_close_to_a_fine_grid():
    ours, least = beside_the_grid(trained("LightGBM"), DATA, 40)
    assert ours.mean() <= 1.1 * least.mean()
    assert (ours <= 1.1 * least).mean() >= 0.8


@pytest.mark.slow
def test_a_boosted_model_accepts_every_offer():
    model = trained("LightGBM")
    found = cf.audit(model, DATA, GRAPH, evidence=False).recourse(INPUTS)
    assert list(found.rows.index) == list(DATA.index[model.predict(DATA[INPUTS]) == 0])
    assert model.predict(found.rows[INPUTS]).all()


def test_other_columns_follow_as_in_the_engine():
    found = linear().recourse({"x1": "up"})
    after = linear().engine.intervene(DATA.loc[found.rows.index], {"x1": found.rows["x1"]})
    pd.testing.assert_frame_equal(found.rows[INPUTS], after[INPUTS])


def test_offers_are_accepted_valid_and_within_their_limits():
    mutable = {
        "income": lambda own: (own, 1.1 * own),
        "debt": "down",
        "late": "down",
        "school": "up",
        "job": ["nurse"],
        "owner": "up",
        "savings": (0, 5000),
    }
    costs = dict.fromkeys(["job", "owner"], 0.2)
    found = lender().recourse(mutable, costs=costs)
    new, old = found.rows, APPLICANTS.loc[found.rows.index, found.rows.columns]
    assert (points(new) > 6).all()
    np.testing.assert_allclose(found.individuals["score_after"].dropna(), points(new))
    pd.testing.assert_series_equal(new.dtypes, old.dtypes)
    pd.testing.assert_frame_equal(new[["group", "age"]], old[["group", "age"]])
    assert new["income"].between(old["income"], 1.1 * old["income"]).all()
    assert (new["income"] % 100 == 0).all()
    for name in ("debt", "late"):
        assert new[name].between(0, old[name]).all()
    for name in ("school", "owner"):
        assert (new[name] >= old[name]).all()
    assert (new["job"][new["job"] != old["job"]] == "nurse").all()
    assert new["savings"].isna().equals(old["savings"].isna())
    assert not (new["savings"] > np.maximum(old["savings"], 5000)).any()
    np.testing.assert_allclose(new["burden"], new["debt"] / new["income"])
    changes = found.individuals["change"][new.index]
    assert set().union(*changes) == set(mutable)
    for person, change in changes.items():
        differs = {n for n in mutable if str(new.at[person, n]) != str(old.at[person, n])}
        assert change == {name: new.at[person, name] for name in differs}


def test_the_chance_that_a_route_works_is_that_of_its_random_follower():
    rng = np.random.default_rng(0)
    data = DATA[["a", "x1"]].assign(passed=DATA["x1"] + rng.logistic(size=len(DATA)) > 1)
    graph = cf.CausalGraph("a -> x1 -> passed", sensitive="a")
    report = cf.audit(lambda rows: rows["passed"] * 1.0, data, graph, threshold=0.5, evidence=False)
    found = report.recourse({"x1": "up"})
    # The least change just makes passing the likelier result.
    assert found.individuals["chance"].mean() == pytest.approx(0.5, abs=0.05)
    assert "of the time" in found.finding


def test_a_column_that_is_only_tied_to_a_change_stays_and_can_rule_it_out():
    data = APPLICANTS[["group", "job"]].assign(years=np.arange(len(APPLICANTS)) % 4 + 10)
    data.loc[data["job"] == "nurse", "years"] = 12 + data["years"] % 2

    def model(rows):
        return 9 * (rows["job"] == "nurse") + rows["years"] / 100

    report = cf.audit(model, data, sensitive="group", threshold=5, evidence=False)
    found = report.recourse("job")
    years = data.loc[found.individuals.index, "years"]
    pd.testing.assert_series_equal(found.rows["years"], years[years >= 12])
    both = report.recourse({"job": "any", "years": "up"})
    assert both.rows["years"].equals(years.clip(lower=12))
    assert (both.individuals["effort"] > 0.5).equals(years < 12)
    assert (both.individuals["chance"] == 1).all()


def test_one_of_a_set_of_dummies_stays_on():
    data = pd.get_dummies(APPLICANTS[["group", "income", "job"]], columns=["job"])

    def model(rows):
        return (
            rows["income"] / 10_000
            + 2 * rows["job_nurse"]
            + (1 * rows["job_clerk"] - rows["job_driver"]) / 9
        )

    report = cf.audit(model, data, sensitive="group", threshold=4.5, evidence=False)
    rows = report.recourse({"job_nurse": "up"}).rows
    assert len(rows) > 50
    assert rows["job_nurse"].all()
    assert (rows.filter(like="job_").sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("options", "is_better"),
    [
        ({"favorable": "low"}, lambda old, new: new <= 0),
        ({"threshold": (-1, 1)}, lambda old, new: new > np.where(old > -1, 1, -1)),
        ({"threshold": None, "top_k": 50}, lambda old, new: new >= np.sort(old.base)[-50]),
    ],
)
def test_each_kind_of_decision_is_just_reached(options, is_better):
    found = linear(**options).recourse({"x3": FAR}, costs={"x3": 1})
    old, new = found.individuals["score"], sum_of_inputs(found.rows)
    old.base = sum_of_inputs(DATA)
    assert is_better(old, new).all()
    assert not is_better(old, old + 0.98 * (new - old)).any()


def test_without_a_route_the_effort_is_infinite():
    found = linear().recourse({"x3": "down"})
    assert np.isinf(found.individuals["effort"]).all()
    assert not any(found.individuals["change"])
    assert found.rows.empty
    assert (found.summary()["no_route"] == 1).all()
    assert "nan" not in str(found).lower()


def test_a_route_does_not_depend_on_who_else_is_refused():
    few = cf.audit(sum_of_inputs, DATA[:60], linear().engine, threshold=0, evidence=False)
    some, everyone = (each.recourse(INPUTS).individuals["effort"] for each in (few, linear()))
    pd.testing.assert_series_equal(some, everyone[some.index])


def test_groups_are_compared_as_by_mann_and_whitney():
    found = linear().recourse({"x3": (-9, 1)})
    (_, low), (_, high) = found.individuals.groupby("group")["effort"]
    row = found.summary().loc[-1]
    assert row["harder"] == pytest.approx(stats.mannwhitneyu(low, high)[0] / len(low) / len(high))
    assert row["no_route"] == pytest.approx(np.isinf(low).mean())
    assert row["effort"] == pytest.approx(low[np.isfinite(low)].mean())
    assert "harder in group -1 than in group 1" in found.finding


def test_twins_need_what_the_closed_form_says():
    report = linear(evidence=True)
    found = report.recourse({"x3": FAR}, costs={"x3": 1})
    people = found.individuals.query("group == -1")
    twins = report.engine.counterfactual(DATA.loc[people.index], 1)
    needed = np.maximum(-sum_of_inputs(twins), 0)
    np.testing.assert_allclose(people["twin_effort"], needed, rtol=0.02)
    row = found.summary().loc[-1]
    assert row["effort_over_twin"] == pytest.approx((people["effort"] - needed).mean(), rel=0.02)
    assert row["effort_over_twin_low"] > 0


def test_intervals_cover_the_error_of_how_columns_follow():
    def relative_margin(name):
        row = linear(evidence=True).recourse({name: FAR}, costs={name: 1}).summary().loc[-1]
        return row["effort_high"] / row["effort"] - 1

    # A unit of x2 adds 0.5 to the score through a slope whose standard error is 1 / sqrt(n).
    added = np.sqrt(relative_margin("x2") ** 2 - relative_margin("x3") ** 2)
    first_order = 2 / np.sqrt(len(DATA)) / (1 + slopes_of_x3(DATA)[1])
    assert 0.7 < added / first_order < 2.5  # ten refits measure it only roughly


def test_twins_do_not_differ_where_the_group_has_no_effect():
    data = population(300, effect=0)
    found = cf.audit(sum_of_inputs, data, GRAPH, threshold=0).recourse({"x1": "up"})
    for name in ("effort_over_twin", "no_route_over_twin"):
        assert (found.summary()[f"{name}_low"] <= 0).all()
        assert (found.summary()[f"{name}_high"] >= 0).all()
    assert "would not clearly differ" in found.finding


def test_twins_are_the_same_where_every_path_is_accepted():
    found = linear(resolving=("x1", "x3")).recourse(INPUTS)
    np.testing.assert_allclose(*found.individuals[["twin_effort", "effort"]].T.to_numpy(), 0.02)
    assert "would not clearly differ" in found.finding


def test_the_finding_names_a_group_whose_twins_alone_have_a_route():
    def by_group(rows):
        return rows["x2"] + 20 * (rows["a"] - 1)

    report = cf.audit(by_group, DATA, STRAIGHT, threshold=0, evidence=False)
    finding = report.recourse({"x2": "up"}).finding
    assert "harder in group -1 than in group 1: 100.0% against 0.0% have no route." in finding
    assert "been in group 1, 0.0% would have no route, in place of 100.0%." in finding


def test_the_result_is_stored_and_drawn():
    found = linear().recourse({"x3": (-9, 1)})
    copy = pickle.loads(pickle.dumps(found))
    assert (str(copy), copy.to_json()) == (str(found), found.to_json())
    ends = {line.get_ydata()[-1] for line in found.plot().lines if line.get_linestyle() == "-"}
    assert sorted(ends) == pytest.approx(sorted(1 - found.summary()["no_route"]))


def test_it_says_what_may_mislead():
    found = lender().recourse({"savings": (0, 10**6), "debt": "down"}, costs={"debt": 0.001})
    for kind in ("gaps", "extrapolation", "costs", "unordered_block"):
        assert of_kind(found.notes, kind), kind


@pytest.mark.parametrize(
    ("mutable", "costs", "message"),
    [
        ({}, None, "must name a column"),
        ({"dept": "down"}, None, "dept.*debt"),
        ({"group": "any"}, None, "never changes the group"),
        ({"age": "up"}, None, "is a confounder"),
        ({"repaid": "up"}, None, "is the outcome"),
        ({"burden": "down"}, None, "is computed from"),
        ({"debt": "lower"}, None, '"up", "down"'),
        ({"debt": 5}, None, '"up", "down"'),
        ({"debt": (9, 1)}, None, "must be a range"),
        ({"debt": (1, 2, 3)}, None, "must be a range"),
        ({"debt": [0, 100]}, None, "list of two values"),
        ({"debt": ("a", "b")}, None, "debt"),
        ({"debt": lambda own: own / 2}, None, r"must give `\(low, high\)`"),
        ({"job": "up"}, None, "without an order"),
        ({"job": ["pilot"]}, None, "pilot"),
        ({"debt": "down"}, {"income": 1}, "not in `mutable`"),
        ({"debt": "down"}, {"debt": 0}, "above 0"),
        ({"debt": "down"}, {"debt": lambda old, new: new - old}, "at least 0"),
    ],
)
def test_bad_arguments_get_a_clear_error(mutable, costs, message):
    with pytest.raises(cf.InputError, match=message):
        lender().recourse(mutable, costs=costs)


def test_it_needs_a_model_that_refuses_someone():
    with pytest.raises(cf.InputError, match="refuses nobody"):
        linear(threshold=-99).recourse(INPUTS)
    with pytest.raises(cf.InputError, match="recorded column"):
        cf.audit("y", DATA, GRAPH, evidence=False).recourse(INPUTS)
