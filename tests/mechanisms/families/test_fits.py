"""Each fit against statsmodels, a closed form or a plain simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalfair as cf
from causalfair.inputs.kinds import describe_column
from causalfair.mechanisms.base import GumbelMax, gumbel_max_transitions
from causalfair.mechanisms.cases import Cases, Draws, Sample, look_up
from causalfair.mechanisms.families import multinomial
from causalfair.mechanisms.families.cumulative_link import fit_cumulative
from causalfair.mechanisms.families.location_scale import fit_location_scale, plausible_scales
from causalfair.mechanisms.families.multinomial import fit_multinomial
from causalfair.mechanisms.families.negative_binomial import CountLaw, fit_negative_binomial
from causalfair.mechanisms.nonparametric import ConditionalForest

N = 3000
X = np.random.default_rng(1).normal(size=(N, 2))


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def sample_of(y):
    column, *parents = (
        describe_column(name, pd.Series(values), np.zeros(N))
        for name, values in zip("yuv", (y, *X.T), strict=True)
    )
    return Sample(column, tuple(parents), np.asarray(y, dtype=float), X)


def test_cumulative_logit_matches_statsmodels(rng):
    y = np.searchsorted([-1, 0, 2], X @ [1.5, -0.5] + rng.logistic(size=N))
    peer = OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False)
    np.testing.assert_allclose(
        fit_cumulative(sample_of(y)).probabilities(X), peer.predict(), atol=1e-3
    )


def test_multinomial_logit_matches_statsmodels(rng):
    y = (X @ [[0, 1, -1], [0, 0.5, 0.5]] + rng.gumbel(size=(N, 3))).argmax(axis=1)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    np.testing.assert_allclose(fit_multinomial(sample_of(y), 3)[0](X), peer.predict(), atol=1e-3)


def test_negative_binomial_matches_statsmodels(rng):
    y = rng.negative_binomial(2, 2 / (2 + np.exp(0.5 + X @ [0.4, -0.2])))
    peer = sm.NegativeBinomial(y, sm.add_constant(X)).fit(disp=False)
    ours = fit_negative_binomial(sample_of(y), np.inf)
    assert ours.description.aic == pytest.approx(peer.aic, abs=0.01)


@pytest.mark.parametrize("dispersion", [1e-4, 0.5, 30])
def test_the_chances_of_counts_match_scipy(dispersion):
    means, counts = np.array([1e-3, 1, 40, 480, 5000]), np.arange(500)
    law = CountLaw(lambda _: np.log([means, np.full(5, dispersion)]), len(counts) + 1)
    peer = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * means[:, None]))
    expected = np.hstack([peer.pmf(counts), peer.sf(counts[-1])])
    np.testing.assert_allclose(law(np.zeros((5, 1))), expected, atol=1e-10)


def test_a_normal_column_has_the_likelihood_of_least_squares(rng):
    y = X @ [3, 1] + 2 * rng.normal(size=N)
    aic = sm.OLS(y, sm.add_constant(X)).fit().aic + 2  # statsmodels does not count the variance
    assert fit_location_scale(sample_of(y))[1].aic == pytest.approx(aic, abs=0.1)


def test_location_scale_recovers_normal_scores_and_inverts(rng):
    z = rng.normal(size=N)
    y = np.exp(1 + 0.5 * X[:, 0] + np.exp(0.3 * X[:, 1] - 1) * z)
    law, _ = fit_location_scale(sample_of(y))
    assert np.abs(law.score(y, X) - z).mean() < 0.05
    np.testing.assert_allclose(law.value(law.score(y, X), X), y, rtol=1e-9)


def test_scales_invert_beyond_the_training_range(rng):
    scales = plausible_scales(rng.beta(1, 3, 500))
    assert [scale.name for scale in scales] == ["raw", "log", "sqrt", "logit"]
    y = np.linspace(-1, 2, 50)
    for scale in scales:
        np.testing.assert_allclose(scale.inverse(scale.forward(y)), y, atol=1e-9)


def test_forest_follows_a_curve_that_no_link_gives(rng):
    chance = 0.5 + 0.4 * np.sin(2 * X[:, 0])
    y = (rng.random(N) < chance).astype(int)
    forest = ConditionalForest(sample_of(y), 2)
    assert np.abs(forest(X)[:, 1] - chance).mean() < 0.06


@pytest.mark.parametrize("n_levels", [2, 3, 7])
def test_gumbel_max_transitions_match_a_simulation(rng, n_levels):
    p, q = rng.dirichlet(np.full(n_levels, 2), size=2)
    noise = rng.gumbel(size=(400_000, n_levels))
    before, after = ((np.log(chances) + noise).argmax(axis=1) for chances in (p, q))
    simulated = stats.contingency.crosstab(before, after).count / len(noise)
    exact = gumbel_max_transitions(
        *(np.tile(c, (n_levels, 1)) for c in (p, q)), np.arange(n_levels)
    )
    np.testing.assert_allclose(p[:, None] * exact, simulated, atol=0.003)
    np.testing.assert_allclose(p @ exact, q, atol=1e-12)


def test_gumbel_max_transitions_survive_impossible_levels(rng):
    p, q = special.softmax(300 * rng.normal(size=(2, 500, 5)), axis=2)
    chances = gumbel_max_transitions(p, q, rng.integers(5, size=500))
    np.testing.assert_allclose(chances.sum(axis=1), 1)


@pytest.mark.parametrize("width", [1, 2, 5, 16, 37])
def test_look_up_is_a_search_in_each_row(rng, width):
    table = rng.dirichlet(np.ones(width), size=9).cumsum(axis=1)
    row, level = rng.integers(9, size=300), rng.random(300)
    expected = [np.searchsorted(table[r], u) for r, u in zip(row, level, strict=True)]
    assert look_up(table, row, level).tolist() == expected


def many_jobs(n_rows, n_jobs=120, n_towns=130):
    """A multinomial logit in a group, a number and a category."""
    rng = np.random.default_rng(0)
    s, age, town = (
        rng.integers(2, size=n_rows),
        rng.normal(size=n_rows),
        rng.integers(n_towns, size=n_rows),
    )
    effects = rng.normal(size=(3 + n_towns, n_jobs))
    logits = (
        effects[0] + np.outer(s, effects[1]) + np.outer(age, effects[2]) / 2 + effects[3 + town] / 2
    )
    job = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame({"s": s, "age": age, "town": town.astype(str), "job": job.astype(str)})


@pytest.mark.slow
def test_minibatches_come_within_sampling_error_of_the_exact_fit(monkeypatch):
    data, graph = many_jobs(8000), cf.CausalGraph("{s age town} -> job", sensitive="s")
    laws = []
    for cells in (10**12, 0):
        monkeypatch.setattr(multinomial, "_EXACT_CELLS", cells)
        engine = cf.StructuralModel(graph).fit(data)
        sample = engine.training_sample("job", graph.parents("job"))
        laws.append(engine._step("job").mechanism.probabilities(sample.x))
    exact, quick = laws
    # Sampling error alone puts a fit half a unit from the truth for each coefficient.
    assert np.sum(exact * np.log(exact / quick)) < 0.05 * (132 * 119 / 2)
    group = sample.x[:, graph.parents("job").index("s")] == 1
    expected = exact[group].sum(axis=0)
    assert np.abs((quick[group].sum(axis=0) - expected) / np.sqrt(expected + 1)).max() < 0.5


@pytest.mark.parametrize("kind", ["spread", "peaked", "tied", "same"])
def test_draws_among_many_levels_follow_the_exact_table(rng, kind):
    n_levels, n_draws = 70, 2**16
    chances = rng.dirichlet(np.full(n_levels, 0.05 if kind == "peaked" else 1.0), size=3)
    if kind == "tied":
        chances[1] = chances[0] * rng.choice([0.5, 2.0], n_levels)
    if kind == "same":
        chances[1] = chances[0]
    chances /= chances.sum(axis=1, keepdims=True)
    mechanism = GumbelMax(lambda x: chances[x[:, 0].astype(int)], None, n_levels)
    own, changed = rng.integers(n_levels, size=8).astype(float), np.tile([1, 2], 4)
    case, uniform = np.tile(np.arange(8), n_draws), (np.arange(n_draws).repeat(8) + 0.5) / n_draws
    moved = mechanism.move(
        Cases(own, np.zeros((8, 1)), changed[:, None] * 1.0), Draws(case, uniform)
    )
    shares = [
        np.bincount(moved[case == c].astype(int), minlength=n_levels) / n_draws for c in range(8)
    ]
    exact = gumbel_max_transitions(chances[[0] * 8], chances[changed], own)
    np.testing.assert_allclose(shares, exact, atol=3e-4)
    typical = Draws(np.arange(8), np.full(8, 0.5), typical=True)
    likeliest = mechanism.move(Cases(own, np.zeros((8, 1)), changed[:, None] * 1.0), typical)
    np.testing.assert_array_equal(likeliest, exact.argmax(axis=1))


def test_the_softmax_of_a_wide_table_equals_scipys(rng):
    logits = rng.normal(size=(200, 300)) * np.logspace(-3, 3, 200)[:, None]
    expected = special.softmax(logits, axis=1)
    np.testing.assert_allclose(multinomial._softmax(logits), expected, rtol=1e-12, atol=1e-27)
