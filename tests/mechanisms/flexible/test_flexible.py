"""Equations that check themselves, where the noise is known and so is the counterfactual."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import causalfair as cf
from causalfair.extend import check_engine
from causalfair.mechanisms.flexible import continuous, index, mixture, trial
from tests.benchmarks import awkward
from tests.support import relative_error

GRAPH = cf.CausalGraph("{s z w} -> a", sensitive="s")


def humps(u):
    return np.where(u < 0.5, -2, 2) + 0.4 * stats.norm.ppf(2 * u % 1)


def bent(t):
    return t + t**3 / 3


def twist(d):
    """An interaction that no product of lines and curves holds."""
    return (2 * d.s - 1) * (np.abs(d.z + d.w) - np.abs(d.z - d.w))


SHAPES = {  # from the parents, a normal noise and its rank; and what the summary should show
    "three-way": (lambda d: d.s / 2 + d.z + twist(d) + d.e / 2, "net("),
    "two humps": (lambda d: d.s + d.z / 2 + humps(d.u), "mixture of 2"),
    "bent": (lambda d: bent(d.s + 0.6 * d.z + 0.4 * d.w - 0.5 + 0.7 * d.e), "learned(a)"),
    "either": (lambda d: d.z + 2 * d.s * ((d.z > 0) ^ (d.w > 0.3)) + d.e / 4, "net("),
    "larger": (lambda d: np.maximum(d.z + 1.5 * d.s, d.w) + d.e / 4, "net("),
    "humps of logs": (lambda d: np.exp(d.s / 2 + 0.3 * d.z + humps(d.u) / 2), "log(a)"),
    "product": (lambda d: d.s / 2 + d.z + (2 * d.s - 1) * d.z * d.w + d.e / 2, "s:w:z"),
    "in the spread": (lambda d: d.s + d.e * np.exp((d.s - 0.5) * d.z * d.w / 2), "~ s:w:z"),
    "product and humps": (lambda d: d.s + (2 * d.s - 1) * d.z * d.w + humps(d.u) / 2, "normals a"),
    "both": (lambda d: d.s + twist(d) + humps(d.u) / 2, "normals, with a neural"),
}


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("zwe"))
    return rows.assign(s=rng.integers(2, size=n), u=rng.random(n))


def fitted(equation, n=3000, seed=0, **settings):
    data = people(n, seed).assign(a=equation)
    return data, cf.StructuralModel(GRAPH).fit(data, **settings)


def shown(engine):
    return " ".join(engine.summary().loc["a", ["family", "equation"]])


def error(engine, equation):
    new = people(2000, seed=99).query("s == 0").assign(a=equation)
    moved, truth = engine.counterfactual(new, 1).a, equation(new.assign(s=1))
    truth = truth.clip(*engine.schema_["a"].values[[0, -1]])
    return relative_error(moved - new.a, truth - new.a)


@pytest.mark.parametrize(
    "shape",
    [
        name if i < 3 else pytest.param(name, marks=pytest.mark.slow)
        for i, name in enumerate(SHAPES)
    ],
)
def test_awkward_shapes_are_recovered(shape):
    equation, expected = SHAPES[shape]
    engine = fitted(equation, 5000)[1]
    assert expected in shown(engine)
    assert error(engine, equation) < 0.1
    assert engine.summary().misfit["a"] == ""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("fast wave", 0.1), ("cube", 0.04)])
def test_many_rows_mend_what_a_coarse_spline_misses(name, most):
    assert awkward.measure(name, seed=1)[1] < most


def test_a_family_that_fits_meets_no_rival(monkeypatch):
    monkeypatch.setattr(trial.SplitRows, "prefer", None)
    for equation in (lambda d: d.s + d.z**2 + d.e, lambda d: d.s + d.z + d.e > 0):
        assert fitted(equation)[1].summary().coefficients["a"]


@pytest.mark.parametrize(
    "read",
    [
        lambda t: t > 0,
        pytest.param(lambda t: np.digitize(t, [-1, 0, 1]), marks=pytest.mark.slow),
        pytest.param(
            lambda t: np.where(t > 0, "up", np.where(t < -1, "down", "flat")),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda t: np.where(t > 0, 5 + t, 0), marks=pytest.mark.slow),
    ],
)
def test_levels_and_hurdles_are_checked_too(read):
    def equation(d):
        return read(2 * twist(d) + d.e)

    data, engine = fitted(equation)
    assert "neural network" in shown(engine)
    rows = data.query("s == 0 and z * w > 0.5")
    lowest = read(np.array([-9.0]))[0]
    drawn = engine.sample(rows, 1, n_draws=16).a
    assert (drawn == lowest).mean() == pytest.approx(
        np.mean(equation(rows.assign(s=1)) == lowest), abs=0.06
    )
    assert len(engine._fit_variants(["a"], 24)) == 24


def test_a_product_in_a_discrete_column_has_the_coefficient_of_the_true_equation():
    _, engine = fitted(lambda d: 1 * ((2 * d.s - 1) * d.z * d.w > stats.logistic.ppf(d.u)))
    found = engine.coefficients("a").loc["s[1]:w:z"]
    assert abs(found.estimate - 2) < 2 * found.std_error < 0.3


def test_replicates_stray_about_as_far_as_the_fit_of_a_smooth_equation_does():
    def equation(d):
        return d.s / 2 + d.z + (4 * d.s - 2) * np.sin(d.z * d.w) + d.e / 2

    data, engine = fitted(equation)
    assert "neural network" in shown(engine)
    rows = data.query("s == 0")
    moved = engine.counterfactual(rows, 1).a
    others = [other.counterfactual(rows, 1).a - moved for other in engine._fit_variants(["a"], 24)]
    assert len(others) == 24
    ratio = np.mean(np.abs(others)) / np.mean(np.abs(moved - equation(rows.assign(s=1))))
    assert 0.7 < ratio < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "equation", [lambda d: np.sin(2 * d.z * d.w) + d.e / 3, lambda d: d.z + humps(d.u)]
)
def test_no_effect_is_invented(equation):
    data, engine = fitted(equation)
    assert "neural" in shown(engine) or "mixture" in shown(engine)
    result = cf.counterfactual_fairness(lambda d: (d.a > 0.3) * 1, data, engine)
    assert not result.evidence.found
    assert result.individuals.flagged.mean() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["three-way", "two humps", "bent"])
def test_the_laws_hold_and_units_do_not_matter(shape):
    data, engine = fitted(SHAPES[shape][0], 2000)
    assert SHAPES[shape][1] in shown(engine)
    check_engine(engine, data[["s", "z", "w", "a"]])
    moved = pickle.loads(pickle.dumps(engine)).counterfactual(data, 1).a
    other = data.assign(z=1000 * data.z, a=7 * data.a).iloc[::-1]
    again = cf.StructuralModel(GRAPH).fit(other).counterfactual(other, 1).a / 7
    assert (again - moved).abs().max() < 1e-3


@pytest.mark.slow
def test_weights_decide_the_fit_and_the_family():
    def equation(d):
        return np.where(d.u < 0.5, 2, 1) * twist(d) + d.e

    data = people(5000).assign(a=equation)
    engine = cf.StructuralModel(GRAPH).fit(data, sample_weight=np.where(data.u < 0.5, 50, 1))
    assert error(engine, lambda d: equation(d.assign(u=0))) < 0.12
    few = np.where(np.arange(len(data)) < 150, 1e6, 1)
    assert "neural" not in shown(cf.StructuralModel(GRAPH).fit(data, sample_weight=few))


def test_an_equation_that_still_fits_badly_is_named_beside_the_finding(monkeypatch):
    monkeypatch.setattr(continuous, "_WORTH_TRYING", np.inf)
    data, engine = fitted(SHAPES["product"][0], 1000)
    result = cf.counterfactual_fairness(lambda d: (d.a > 0) * 1, data, engine, evidence=False)
    (note,) = [note for note in result.cautions if note.kind == "poor_fit"]
    assert note.severity == "warning"
    assert "that of 'a' misses how its" in note
    assert not engine._fit_notes(["z"])


def test_the_networks_gradient_is_the_numerical_one():
    rng = np.random.default_rng(0)
    inputs, slope = np.vstack([np.ones(30), rng.normal(size=(2, 30))]), rng.normal(size=30)
    theta = index.Network.start(3, rng).theta
    jacobian = optimize.approx_fprime(theta, lambda t: index._forward(t, inputs)[0])
    information, gradient = index._information(theta, inputs, slope, np.full(30, 2.0))
    np.testing.assert_allclose(gradient, slope @ jacobian, atol=1e-4)
    np.testing.assert_allclose(information, 2 * jacobian.T @ jacobian, atol=1e-4)


def test_a_mixture_has_the_plain_law_and_inverts_far_out():
    means, widths, shares = np.array([[[-1], [2]], [[0.3], [0.5]], [[0.4], [0.6]]])
    noise, r = mixture.Mixture(means, np.log(widths), np.log(shares)), np.linspace(-40, 40, 161)
    z = noise.score(r, eta := np.zeros((5, len(r))))
    plain = (shares * stats.norm.cdf(r, means, widths)).sum(axis=0)
    np.testing.assert_allclose(stats.norm.cdf(z), plain, atol=1e-12)
    np.testing.assert_allclose(noise.residual(z, eta, slice(None)), r, atol=1e-6)
    eta = np.random.default_rng(0).normal(0, 0.3, (5, 20))
    slopes = noise.likelihood(np.linspace(-2, 3, 20)).slopes
    numerical = [(slopes(eta + 1e-6 * d[:, None])[0] - slopes(eta)[0]) / 1e-6 for d in np.eye(5)]
    np.testing.assert_allclose(slopes(eta)[1], numerical, rtol=1e-3, atol=1e-3)
