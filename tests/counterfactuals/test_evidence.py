"""Evidence, expected counts and flags, against known truths.

tests/benchmarks/evidence.py has the larger runs.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from causalfair.counterfactuals.counts import denoised
from tests.benchmarks.evidence import models
from tests.support import LINEAR, linear_table

ONE_STEP = cf.CausalGraph("s -> a", sensitive="s")


def shifted(shifts, n, seed):
    s = np.repeat(list(shifts), n)
    u = np.random.default_rng(seed).normal(size=len(s))
    return pd.DataFrame({"s": s, "a": u + [shifts[group] for group in s]})


def test_the_interval_for_two_rates_is_the_textbook_one():
    data = pd.DataFrame({"s": ["f"] * 1000 + ["m"] * 1000, "a": np.r_[0:1000, -200:800] < 300})
    result = cf.counterfactual_fairness("a", data, ONE_STEP)
    row, error = result.expected.loc["f"], 1000 * np.sqrt((0.3 * 0.7 + 0.5 * 0.5) / 1000)
    assert row["harmed"] == pytest.approx(200, abs=1)
    assert row["harmed_high"] - row["harmed_low"] == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_noise_is_taken_off_as_the_normal_law_says():
    def parts(mean, sd):
        gains = sd * stats.norm.pdf(mean / sd) + mean * stats.norm.cdf(mean / sd)
        return np.reshape([gains, gains - mean], (2, 1, 1))

    for mean in (0, 0.1, -0.3):
        found = denoised(parts(mean, 0.5), np.full((1, 1), 0.4**2))
        np.testing.assert_allclose(found, parts(mean, 0.3), rtol=1e-3)


@pytest.mark.slow
def test_groups_that_affect_nothing_are_seldom_found():
    def jagged(rows):
        return np.sin(9 * rows.a) + rows.a > 0

    runs = 200
    results = [
        cf.counterfactual_fairness(
            jagged, shifted(dict.fromkeys("pqrs"[: 2 + seed % 3], 0), 150, seed), ONE_STEP
        )
        for seed in range(runs)
    ]
    assert sum(result.evidence.found for result in results) <= 0.07 * runs
    assert np.mean([result.individuals["flagged"].mean() for result in results]) < 0.01
    assert np.mean([result.evidence.noise_flagged / result.n_rows for result in results]) > 0.05


@pytest.mark.slow
def test_a_model_that_singles_out_recorded_amounts_finds_nothing_in_shuffled_groups(public):
    """Trees learn Adult's few capital gains by heart, so the slightest move flips decisions."""
    adult = public("adult")
    model = models(adult.data[adult.features].drop(columns="sex"), adult.data["income"])["boosted"]
    rows = adult.data.assign(sex=np.random.default_rng(1014).permutation(adult.data["sex"]))
    result = cf.counterfactual_fairness(model, rows, adult.graph)
    assert result.evidence.noise_flagged > 300
    assert not result.evidence.found


@pytest.mark.slow
def test_the_best_of_several_equal_groups_does_not_inflate_the_count():
    rows, right, named, truly = [], 0, 0, 0
    for seed in range(100):
        data = shifted({"low": -0.6, "p": 0, "q": 0, "r": 0}, 800, seed)
        result = cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP)
        harmed = (data.s == "low") & data.a.between(-0.6, 0)
        rows.append(
            [harmed.sum(), *result.expected.loc["low", ["harmed", "harmed_low", "harmed_high"]]]
        )
        listed = result.individuals["harmed"]
        right, named, truly = (
            right + (listed & harmed).sum(),
            named + listed.sum(),
            truly + harmed.sum(),
        )
    truth, value, low, high = np.transpose(rows)
    assert np.mean(value / truth) == pytest.approx(1, abs=0.025)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert right / named > 0.95
    assert right / truly > 0.75


def test_the_others_are_compared_with_a_small_group_that_is_clearly_favoured():
    data = shifted({"p": 0, "q": 0, "top": 1}, 600, 0).head(1400)
    expected = cf.counterfactual_fairness(lambda d: d.a > 0.5, data, ONE_STEP).expected
    assert expected["comparison_group"].tolist() == ["top", "top", "p"]
    assert (expected["harmed_low"] > 100).tolist() == [True, True, False]


def test_effects_that_cancel_in_every_rate_are_found():
    """Both groups get the decision equally often, but other people get it."""
    data = shifted({"u": -0.5, "v": 0.5}, 1000, 0)
    result = cf.counterfactual_fairness(lambda d: d.a.abs() < 1, data, ONE_STEP)
    assert result.evidence.p_value < 1e-4
    own = data.a[:1000]
    for name, truth in (("harmed", own.between(-2, -1)), ("favored", own.between(0, 1))):
        assert result.expected.loc["u", name] == pytest.approx(truth.sum(), rel=0.12)


def test_a_gap_that_a_confounder_makes_is_no_evidence():
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    data = pd.DataFrame(
        {"z": z, "s": z + rng.normal(size=3000) > 0, "a": z + rng.normal(size=3000)}
    )
    graph = cf.CausalGraph("z -> {s a}; s -> a", sensitive="s")
    assert not cf.counterfactual_fairness(lambda d: d.a > 0, data, graph).evidence.found
    assert cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP).evidence.found


def test_a_model_that_reads_only_the_group_has_no_fitting_error(table, engine):
    result = cf.counterfactual_fairness(lambda d: (d.s == "v") & (d.z > 2.5), table, engine)
    truth = ((table.s == "u") & (table.z > 2.5)).sum()
    assert result.expected.loc[
        "u", ["harmed", "harmed_low", "harmed_high"]
    ].tolist() == pytest.approx([truth] * 3)
    assert result.individuals["flagged"].equals(table.z > 2.5)
    assert (result.evidence.p_value, result.evidence.noise_flagged) == (0, 0)


@pytest.mark.slow
def test_every_engine_finds_an_effect_and_none_in_shuffled_groups(make_engine):
    table = linear_table(1500)
    result = cf.counterfactual_fairness(lambda d: d.b > 0.5, table, make_engine(LINEAR))
    harmed = (table.s == "u") & table.b.between(-0.5, 0.5)
    assert (
        result.expected.loc["u", "harmed_low"]
        < harmed.sum()
        < result.expected.loc["u", "harmed_high"]
    )
    listed = result.individuals["harmed"]
    assert harmed[listed].mean() > 0.95
    assert listed[harmed].mean() > 0.6
    shuffled = table.assign(s=np.random.default_rng(0).permutation(table.s))
    assert not cf.counterfactual_fairness(
        lambda d: d.b > 0.5, shuffled, make_engine(LINEAR)
    ).evidence.found


def test_a_tolerance_alone_flags_people(table, engine):
    result = cf.counterfactual_fairness(lambda d: d.a * (d.z > 0), table, engine, tolerance=0.5)
    assert result.evidence.about == "scores"
    assert result.individuals["flagged"].equals(table.z > 0)


@pytest.mark.slow
def test_neither_row_order_nor_labels_nor_units_sway_the_evidence(lending):
    def audited(data, unit):
        return cf.counterfactual_fairness(
            lambda d: d.income / unit - 6000 * d.late_payments > 32_000,
            data,
            lending.graph,
            n_draws=16,
        )

    first = audited(lending.data, 1)
    other = lending.data.iloc[::-1].reset_index(drop=True)
    second = audited(other.assign(income=other.income * 4), 4)
    pd.testing.assert_frame_equal(first.expected, second.expected, rtol=1e-4)
    assert first.individuals["flagged"].tolist() == second.individuals["flagged"].tolist()[::-1]
