"""Coefficients and their errors against statsmodels, and against known equations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalfair as cf

GRAPH = cf.CausalGraph("{s pay job} -> y", sensitive="s")
FORMULA = "y ~ s + pay + job"
NAMES = {"Intercept": "intercept", "s": "s[1]", "job[T.b]": "job[b]", "job[T.c]": "job[c]"}


@pytest.fixture(scope="module")
def parents():
    """The commoner group is 1, and pay is far from zero, so that no standardising can hide."""
    rng, n = np.random.default_rng(1), 3000
    rows = pd.DataFrame({"s": (rng.random(n) < 0.7) * 1, "pay": rng.normal(3000, 500, n)})
    rows["job"] = rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2])
    return rows, (0.6 * rows.s + (rows.pay - 3000) / 1000 - 0.4 * (rows.job == "b")).to_numpy()


def fitted(rows, y, graph=GRAPH, weights=None, **settings):
    data = rows.assign(y=y)
    return data, cf.StructuralModel(graph, **settings).fit(data, sample_weight=weights)


def assert_agree(table, scale, estimates, errors, within=0.02):
    """`within` is in standard errors, and also the errors' own relative tolerance."""
    found = table[table.scale == scale]
    estimates, errors = estimates.rename(NAMES), errors.rename(NAMES)
    assert set(found.index) == set(estimates.index)
    assert ((found.estimate - estimates) / errors).abs().max() < within
    assert (found.std_error / errors - 1).abs().max() < within


def test_linear_is_least_squares(parents):
    rows, centre = parents
    y = centre + np.random.default_rng(0).normal(size=len(rows))
    data, engine = fitted(rows, y, mechanisms={"y": "linear"})
    peer = smf.ols(FORMULA, data).fit()
    assert_agree(engine.coefficients("y"), "y", peer.params, peer.bse, 1e-8)
    assert list(engine.summary().loc["y", ["scale", "coefficients"]]) == ["y", ".coefficients('y')"]

    weights = 1 + 3 * rows.s
    engine = fitted(rows, y, weights=weights, mechanisms={"y": "linear"})[1]
    peer = smf.wls(FORMULA, data, weights=weights).fit(cov_type="HC0")
    assert_agree(engine.coefficients("y"), "y", peer.params, peer.bse, 1e-8)


def test_a_log_scale_is_named_and_products_are_in_own_units(parents):
    rows, centre = parents
    bend = 4 * ((rows.pay - 3000) / 1000) ** 2 + rows.s * rows.pay / 1000
    y = np.exp(centre + bend / 2 + np.random.default_rng(0).normal(0, 0.2, len(rows)))
    data, engine = fitted(rows, y)
    peer = smf.ols("np.log(y) ~ s * pay + job + I(pay**2 / 1e6)", data).fit()
    unit = np.where(peer.params.index.str.startswith("I("), 1e-6, 1)
    names = {"I(pay ** 2 / 1e6)": "pay^2", "s:pay": "pay:s[1]"}
    expected = ((each * unit).rename(names) for each in (peer.params, peer.bse))
    assert_agree(table := engine.coefficients("y"), "log(y)", *expected)
    spread = table[table.scale == "log spread of log(y)"].estimate
    assert np.exp(spread["intercept"]) == pytest.approx(peer.scale**0.5, rel=0.01)


@pytest.mark.parametrize("shift", [-2, 2])
def test_two_values_are_a_logit_for_the_higher(parents, shift):
    rows, centre = parents
    y = (np.random.default_rng(0).random(len(rows)) < expit(2 * centre + shift - 1)) * 1
    data, engine = fitted(rows, y)
    peer = smf.logit(FORMULA, data).fit(disp=0)
    assert_agree(engine.coefficients("y"), "log-odds that y is 1", peer.params, peer.bse, 0.05)


def test_ordered_levels_are_an_ordered_model(parents):
    rows, centre = parents
    latent = 2 * centre + np.random.default_rng(0).normal(size=len(rows))
    data, engine = fitted(rows, pd.cut(latent, [-np.inf, -1, 0.5, 2, np.inf]))
    peer = OrderedModel.from_formula(FORMULA, data.eval("pay = pay / 1000"), distr="probit")
    peer, unit = peer.fit(method="newton", disp=0), [1, 1, 1, 1e-3]
    scale = "latent y (cumulative probit)"
    assert_agree(engine.coefficients("y"), scale, peer.params[:4] * unit, peer.bse[:4] * unit)


def test_a_group_with_its_own_cut_points_keeps_its_mean_shift(parents):
    rows, centre = parents
    latent = 2 * centre + np.random.default_rng(0).normal(size=len(rows))
    even, uneven = np.digitize(latent, [-1, 0, 1, 2]), np.digitize(latent, [-1, 0.4, 0.6, 2])
    engine = fitted(rows, np.where(rows.s, even, uneven))[1]
    assert "own cut points" in engine.summary().family["y"]
    estimate, error, _ = engine.coefficients("y").loc["s[1]"]
    assert error < 0.08
    assert estimate == pytest.approx(1.2, abs=0.2)


def test_categories_are_a_multinomial_logit(parents):
    rows, centre = parents
    noise = np.random.default_rng(0).gumbel(size=(len(rows), 3))
    y = (np.outer(centre, [0, 1, -1]) + noise + [1, 0, 0]).argmax(axis=1)
    data, engine = fitted(rows, y, mechanisms={"y": "unordered"})
    peer, table = smf.mnlogit(FORMULA, data).fit(disp=0), engine.coefficients("y")
    for k in (0, 1):
        scale = f"log-odds that y is {k + 1} rather than 0"
        assert_agree(table, scale, peer.params[k], peer.bse[k], 0.05)


def test_counts_are_a_negative_binomial(parents):
    rows, centre = parents
    y = np.random.default_rng(0).negative_binomial(3, 3 / (3 + np.exp(1 + centre)))
    data, engine = fitted(rows, y)
    peer = smf.negativebinomial(FORMULA, data).fit(method="newton", disp=0)
    assert_agree(engine.coefficients("y"), "log mean of y", peer.params[:-1], peer.bse[:-1])


def test_censored_hurdle_and_gaps_recover_their_equations(parents):
    (rows, centre), rng = parents, np.random.default_rng(0)
    normal, there = centre + rng.normal(size=len(rows)), rng.random(len(rows)) < expit(-centre)
    cases = [
        (10 * normal.clip(0), "y before censoring", 6),
        (there * np.exp(normal), "log(y), where y is between", 0.6),
        (np.where(there, normal, np.nan), "log-odds that gap(y) is", None),
    ]
    for y, scale, truth in cases:
        table = fitted(rows, y)[1].coefficients("y")
        estimate, error, named = table[table.scale.str.startswith(scale)].loc["s[1]"]
        truth = truth or (0.6 if "is missing" in named else -0.6)
        assert abs(estimate - truth) < 3 * error < abs(truth)


def test_a_column_that_the_group_does_not_reach_can_be_read(parents):
    rows = parents[0]
    graph = cf.CausalGraph("pay -> y; s -> job", sensitive="s")
    y = rows.pay / 100 + np.random.default_rng(0).normal(size=len(rows))
    table = fitted(rows, y, graph)[1].coefficients("y")
    assert table.estimate["pay"] == pytest.approx(0.01, rel=0.02)


def test_what_has_no_coefficients_says_so(parents):
    rows, centre = parents
    engine = fitted(rows, centre, mechanisms={"y": cf.KnownEquation(lambda d: d.pay)})[1]
    assert engine.summary().coefficients["y"] == ""
    for name, message in [("y", "no coefficients"), ("pay", "no parents"), ("z", "not in the")]:
        with pytest.raises(ValueError, match=message):
            engine.coefficients(name)


def test_law_school_agrees_with_least_squares(public):
    law = public("law-race")
    engine = cf.StructuralModel(law.graph, mechanisms={"LSAT": "linear", "UGPA": "linear"})
    engine.fit(law.data)
    for name in ("UGPA", "LSAT"):
        table = engine.coefficients(name)
        parents = law.data[list(law.graph.parents(name))]
        design = pd.get_dummies(parents, prefix_sep="[", dtype=float)
        design = design.rename(columns=lambda term: term + "]" * ("[" in term)).assign(intercept=1)
        peer = sm.OLS(law.data[name], design[table.index]).fit()
        assert_agree(table, name, peer.params, peer.bse, 1e-6)
