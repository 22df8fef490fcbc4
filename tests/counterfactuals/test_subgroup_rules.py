import numpy as np
import pandas as pd
import pytest
from scipy import stats

from causalfair.counterfactuals.subgroup_search import binned
from causalfair.counterfactuals.subgroups import Harm, concentrations


def staff(n, rng):
    return pd.DataFrame(
        {
            "sex": rng.choice(["F", "M"], n),
            "age": rng.integers(21, 66, n),
            "unit": rng.choice(
                ["sales", "legal", "stores", "works"], n, p=[0.225, 0.2, 0.275, 0.3]
            ),
            "pay": rng.lognormal(10, 0.5, n),
            "tenure": rng.exponential(5, n),
            "town": rng.integers(0, 30, n).astype(str),
        }
    )


def planted(data):
    return ((data["sex"] == "F") & (data["age"] > 45) & (data["unit"] == "sales")).to_numpy()


def search(data, values, weights=None, seed=0):
    weights = np.ones(len(data)) if weights is None else weights
    strata = (data["sex"] == "F").to_numpy(dtype=int)
    harm = Harm(values * 1.0, weights, strata, np.arange(len(data)), values.dtype == bool)
    settings = {"max_conditions": 3, "max_rules": 5, "min_share": 0.01, "seed": seed}
    return concentrations(data, harm, ["sex"], **settings)[:2]


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("runs", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_a_planted_subgroup_is_the_first_rule(runs):
    hits = covered = 0
    for rng in map(np.random.default_rng, range(runs)):
        inside = planted(data := staff(20_000, rng))
        chance = np.where(inside, 0.3, 0.05)
        rules, members = search(data, rng.random(len(data)) < chance)
        hits += overlap(first := members.iloc[:, 0].to_numpy(), inside) > 0.8
        covered += rules["harm_low"].iloc[0] < chance[first].mean() < rules["harm_high"].iloc[0]
    assert min(hits, covered) >= 0.9 * runs


@pytest.mark.parametrize("runs", [4, pytest.param(60, marks=pytest.mark.slow)])
def test_harm_that_goes_by_group_alone_is_no_subgroup(runs):
    claims = 0
    for rng in map(np.random.default_rng, range(runs)):
        data = staff(3000, rng)
        data["pay"] *= np.where(data["sex"] == "F", 0.5, 1)  # a proxy is no subgroup either
        claims += len(search(data, rng.random(3000) < 0.2 * (data["sex"] == "F").to_numpy())[0]) > 0
    assert claims <= 0.07 * runs


def test_the_rule_reads_as_it_was_planted_and_names_the_group():
    data = staff(8000, rng := np.random.default_rng(0))
    chance = np.where(planted(data), 0.9, 0.05) * (data["sex"] == "F").to_numpy()
    rules, members = search(data, rng.random(8000) < chance)
    assert list(rules.index) == ["sex is F and age > 45 and unit is sales"]
    assert rules["n"].item() == members.sum().item() == planted(data).sum()


def test_weights_count_in_the_harm_and_the_share():
    data = staff(8000, rng := np.random.default_rng(1))
    harmed = rng.random(8000) < np.where(data["unit"] == "legal", 0.5, 0.05)
    weights = np.where(harmed, 3.0, 1.0)
    row = search(data, harmed, weights)[0].loc["unit is legal"]
    assert row["harm_low"] < 0.75 < row["harm_high"] < 0.8
    assert row["share"] == pytest.approx(np.average(data["unit"] == "legal", weights=weights))


def test_copies_of_a_row_are_no_evidence_of_a_subgroup():
    rng, copies = np.random.default_rng(0), np.arange(300).repeat(12)
    data = staff(300, rng).take(copies)
    values = (rng.random(300) < 0.2)[copies] * 1.0
    settings = {"max_conditions": 3, "max_rules": 5, "min_share": 0.01, "seed": 0}
    apart, together = (
        concentrations(data, Harm(values, np.ones(3600), 0 * copies, ids, True), [], **settings)[0]
        for ids in (np.arange(3600), copies)
    )
    assert len(apart) > len(together) == 0


def test_amounts_get_students_interval_and_gaps_a_rule():
    data = staff(4000, rng := np.random.default_rng(2))
    data.loc[:999, "tenure"] = np.nan
    rules, _ = search(data, rng.normal(size=4000) + 2 * data["tenure"].isna().to_numpy())
    row = rules.loc["tenure is missing"]
    assert row["harm_high"] - row["harm"] == pytest.approx(
        stats.norm.isf(0.025) / 500**0.5, rel=0.1
    )
    assert row["harm"] == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("scale", [1e-7, 1.0, 1e9])
def test_a_range_in_words_selects_the_same_rows(scale):
    values = pd.Series(np.maximum(np.random.default_rng(0).normal(size=500), -0.55) * scale)
    column = binned("x", values)
    for allowed in column.conditions(np.zeros(column.n_bins))[0][::23] > 0:
        if "missing" not in (text := column.in_words(allowed)):
            said = values.to_frame("x").eval(text.replace("≤", "<="))
            assert (said == allowed[column.codes]).all(), text
