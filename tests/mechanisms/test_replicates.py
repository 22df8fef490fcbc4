"""A mechanism's replicates scatter as its fits to fresh samples do."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalfair as cf

GRAPH = cf.CausalGraph("{s z} -> a", sensitive="s")
FAMILIES = {
    "additive noise": lambda t, rng: t + rng.normal(size=len(t)),
    "logit": lambda t, rng: t + rng.logistic(size=len(t)) > 0,
    "cumulative": lambda t, rng: np.digitize(t + rng.logistic(size=len(t)), [-1, 0.3, 3]) - 1,
    "negative binomial": lambda t, rng: rng.negative_binomial(2, 2 / (2 + np.exp(2 + t / 2))),
    "censored": lambda t, rng: np.maximum(t + rng.normal(size=len(t)), 0),
    "hurdle": lambda t, rng: (rng.logistic(size=len(t)) < t) * rng.lognormal(3 - t / 3, 0.3),
    "multinomial": lambda t, rng: np.array(list("pqr"))[
        (np.outer(t, [1, 0, -1]) + rng.gumbel(size=(len(t), 3))).argmax(axis=1)
    ],
}


def table(family, seed, n=1000):
    rng = np.random.default_rng(seed)
    s, z = rng.random(n) < 0.3, rng.normal(size=n)
    return pd.DataFrame({"s": s, "z": z, "a": FAMILIES[family](0.4 * s + 0.8 * z, rng)})


def mean_after(engine, rows):
    moved = engine.sample(rows, True, n_draws=32)["a"]
    return (moved if moved.dtype.kind in "iufb" else moved == "p").mean()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_replicates_scatter_like_fresh_fits(family):
    engines = [cf.StructuralModel(GRAPH).fit(table(family, seed)) for seed in range(40)]
    typical = [e for e in engines if family in e.summary().loc["a", "family"]][:3]
    rows = table(family, 99, 400).query("not s")
    between_fits = np.std([mean_after(engine, rows) for engine in engines])
    within = [
        np.var([mean_after(each, rows) for each in e._fit_variants(["a"], 24)]) for e in typical
    ]
    assert all(len(e._fit_variants(["a"], 24)) == 24 for e in typical)  # none was refitted
    assert np.sqrt(np.mean(within)) == pytest.approx(between_fits, rel=0.3)


def test_a_linear_effect_scatters_by_its_standard_error():
    data = table("additive noise", 0)
    engine, rows = cf.StructuralModel(GRAPH).fit(data), data[~data.s & (data.a.abs() < 1)]
    errors = [
        mean_after(each, rows) - mean_after(engine, rows)
        for each in engine._fit_variants(["a"], 24)
    ]
    expected = smf.ols("a ~ s + z", data).fit().bse["s[T.True]"]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(expected, rel=0.08)
