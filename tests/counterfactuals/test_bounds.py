"""Bounds on harm that assume no pairing. tests/benchmarks/bounds.py has the larger runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special

import causalfair as cf
from causalfair.stats.bounds import harm_bounds
from tests.benchmarks.bounds import PAIRINGS, population


def in_strata(chances, n):
    """`chances` are by stratum, group (the audited one first) and level."""
    rng = np.random.default_rng(0)
    stratum, other = rng.integers(len(chances), size=n), rng.integers(2, size=n)
    levels = (rng.random(n)[:, None] > np.cumsum(chances, axis=2)[stratum, other]).sum(axis=1)
    design = sparse.csr_array(np.c_[np.ones(n), np.eye(len(chances))[stratum]])
    best = np.shape(chances)[2] - 1
    found = harm_bounds(design, other == 0, levels * 1.0, best, np.ones(n), np.arange(n))
    return max(found.lower).value, min(found.upper).value


def test_four_strata_give_the_closed_form():
    s = special.expit(3)
    rates = [(s, s), (1 - s, 1 - s), (1 - s, s), (s, 1 - s)]
    chances = [[[1 - p, p] for p in pair] for pair in rates]
    assert in_strata(chances, 200_000) == pytest.approx((0.22629, 0.27371), abs=0.003)


def test_grades_give_what_a_linear_program_does():
    own, other = [0.5, 0.2, 0.3], [0.2, 0.45, 0.35]
    harmed = np.triu(np.ones((3, 3)), 1).ravel()
    margins = np.vstack([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    ends = [s * optimize.linprog(s * harmed, A_eq=margins, b_eq=own + other).fun for s in (1, -1)]
    assert in_strata([[own, other]], 100_000) == pytest.approx(ends, abs=0.008)


def audited(data, engine=None, **options):
    roles = {} if engine else {"sensitive": "s", "confounders": ["z0", "z1", "z2"]}
    return cf.counterfactual_fairness(lambda d: d.x > 0, data, engine, **roles, **options)


@pytest.fixture(scope="module")
def data():
    return population(0, 1, 0.5, 3000)[0]


@pytest.fixture(scope="module")
def result(data):
    return audited(data)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_they_hold_however_people_are_paired(data, result, pairing):
    there = population(0, PAIRINGS[pairing], 0.5, 3000)[1]
    truth = ((data.x[data.s == "b"] <= 0) & (there > 0)).sum()
    assert (
        100 < result.expected.loc["b", "at_least"] <= truth <= result.expected.loc["b", "at_most"]
    )


def test_the_finding_gives_the_floor_and_what_its_estimate_assumes(result):
    assert f"at least {result.expected.loc['b', 'at_least']:,.0f}" in result.finding
    assert "keep their rank" in result.finding
    assert result.expected.loc["a", "at_least"] == 0


def test_they_never_seem_to_prove_more_than_the_interval(result):
    ends = result.expected.loc["b", ["at_least", "harmed_low", "harmed_high", "at_most"]]
    assert ends.is_monotonic_increasing


def test_poor_overlap_widens_them_and_says_for_whom(result):
    apart = audited(population(0, 1, 3.0, 3000)[0])
    (caution,) = (
        note for note in apart.cautions if note.kind == "no_counterparts" and "of group b" in note
    )
    assert "a high z0" in caution
    assert apart.expected.loc["b", "at_least"] < 0.7 * result.expected.loc["b", "at_least"]


def test_an_estimate_outside_them_is_not_given_as_right(data):
    graph = cf.CausalGraph("{z0 z1 z2} -> {s x}; s -> x", sensitive="s")
    slight = cf.KnownEquation(lambda parents: -0.05 * (parents["s"] == "b"))
    wrong = audited(data, cf.StructuralModel(graph, mechanisms={"x": slight}))
    row = wrong.expected.loc["b"]
    assert row["harmed"] == row["at_least"] > 100
    assert f"{row['at_least']:,.0f} to {row['at_most']:,.0f} of the" in wrong.finding
    assert "about" not in wrong.finding
    assert wrong.cautions[0].kind == "outside_bounds"


def test_a_picked_batch_gets_only_the_bounds_that_always_hold(data, result):
    refused = data[(data.s == "b") & data.x.between(-0.2, 0)]
    row = audited(refused, result.engine).expected.loc["b"]
    assert (row["at_least"], row["at_most"]) == (0, len(refused))
    assert row["harmed"] > 0.9 * len(refused)


def test_they_are_missing_where_a_gap_is_not_the_effect():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"s": rng.choice(["a", "b"], 400), "x": rng.normal(size=400)})
    table["w"] = rng.normal(size=400) + (table.s == "a")
    found = cf.counterfactual_fairness(
        lambda d: d.x + d.w > 0, table, sensitive="s", resolving=["x"]
    )
    assert found.expected[["at_least", "at_most"]].isna().all(axis=None)
