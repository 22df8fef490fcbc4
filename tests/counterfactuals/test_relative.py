"""Effects as shares of the person's own score."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import linear_table


def price(rows):
    """Moving from "u" to "v" adds 1 to a, and so about 22% to the price."""
    return 300 * np.exp(0.2 * rows["a"] + 0.5 * rows["z"])


def pay(rows):
    return 20 + rows["a"] + 2 * rows["z"]


def test_a_factor_is_the_same_share_for_everyone(engine, table):
    result = cf.counterfactual_fairness(price, table, engine, relative=True, tolerance=0.2)
    rows, step = result.individuals, engine.counterfactual(table, "v")["a"] - table["a"]
    up, down = np.expm1(0.2 * step.max()), np.expm1(-0.2 * step.max())
    assert up == pytest.approx(0.22, abs=0.02)
    assert np.allclose(rows["effect"], np.where(table["s"] == "u", up, down))
    assert np.allclose(rows["counterfactual_score"], rows["score"] * (1 + rows["effect"]))
    assert rows["flagged"].equals(table["s"] == "u")
    expected = result.expected.loc["u"]
    assert expected["mean_effect"] == pytest.approx(up)
    assert up - 0.05 < expected["mean_effect_low"] < np.expm1(0.2) < expected["mean_effect_high"]
    assert f"would score {up:.1%} higher" in result.finding
    assert "differs by over 20%" in result.finding
    assert "effect (%)" in repr(result)


@pytest.mark.slow
def test_only_the_effects_change_their_unit(engine, table):
    absolute, relative = (
        cf.counterfactual_fairness(pay, table, engine, threshold=21, relative=each, n_boot=3)
        for each in (False, True)
    )
    pd.testing.assert_frame_equal(absolute.scores, relative.scores)
    for name in ("effect", "effect_low", "effect_high"):
        shares = absolute.individuals[name] / absolute.individuals["score"]
        assert np.allclose(relative.individuals[name], shares)
    assert np.allclose(absolute.expected["harmed"], relative.expected["harmed"])


@pytest.mark.slow
def test_the_currency_does_not_matter(engine, table):
    options = {"relative": True, "tolerance": 0.05}
    euros = cf.counterfactual_fairness(pay, table, engine, **options)
    cents = cf.counterfactual_fairness(lambda rows: 100 * pay(rows), table, engine, **options)
    assert len(euros.flagged) > 0 < euros.evidence.noise_flagged
    assert euros.finding == cents.finding
    assert euros.individuals["flagged"].equals(cents.individuals["flagged"])
    assert euros.evidence.noise_flagged == cents.evidence.noise_flagged


@pytest.mark.slow
def test_without_an_effect_a_percentage_is_ruled_out(engine):
    table = linear_table(seed=3).assign(s=lambda t: np.random.default_rng(0).permutation(t["s"]))
    result = cf.counterfactual_fairness(price, table, engine.graph, relative=True)
    assert not result.evidence.found
    assert 0 < result.evidence.harm_ruled_out < 0.05
    assert f"more than {result.evidence.harm_ruled_out:.1%} to any group" in result.finding


def test_scores_must_be_above_zero(engine, table):
    with pytest.raises(cf.InputError, match=r"above zero. It is not in [\d,]+ of 2,000 rows"):
        cf.audit(lambda rows: rows["a"], table, engine, relative=True)


def test_a_percentage_typed_as_a_number_is_pointed_out(engine, table):
    with pytest.warns(cf.AuditWarning, match="5 means 500%"):
        cf.counterfactual_fairness(pay, table, engine, relative=True, tolerance=5, evidence=False)


@pytest.mark.slow
def test_dask_gives_the_same(engine, table):
    frame = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=2, sort=False)
    lazy, plain = (
        cf.counterfactual_fairness(pay, each, engine, relative=True, tolerance=0.05)
        for each in (frame, table)
    )
    assert lazy.finding == plain.finding
    pd.testing.assert_frame_equal(lazy.expected, plain.expected)


@pytest.mark.slow
def test_the_other_analyses_speak_in_the_same_shares(engine, table):
    rows, options = table.head(400), {"relative": True, "tolerance": 0.2}
    result = cf.counterfactual_fairness(price, rows, engine, evidence=False, **options)
    effect = result.individuals["effect"]
    both = cf.compare(price, rows, [engine, engine], evidence=False, **options)
    assert np.allclose(both.effects.T, effect)
    varied = cf.sensitivity(price, rows, engine, strengths=[0.1], n_draws=8, **options)
    assert np.allclose(varied.individuals["effect"], effect)
    assert varied.individuals["effect_max"].max() < 0.5
    curves = cf.conditional_effect(result, "z").curves.set_index("group")
    assert np.allclose(curves.loc["u", "mutatis_mutandis"], effect.max())
    noise = cf.placebo(price, rows, engine, **options)
    assert f"by {noise.mean_absolute_effect:.1%} on average" in noise.finding


def test_an_explanation_sums_to_the_share(engine, table):
    result = cf.counterfactual_fairness(pay, table, engine, relative=True, evidence=False)
    found, row = result.explain("p0"), result.individuals.loc["p0"]
    assert found.effect == pytest.approx(row["effect"])
    assert found.contributions.sum() == pytest.approx(row["effect"])
    assert found.counterfactual_score == pytest.approx(row["counterfactual_score"])
    assert "%" in found.finding
