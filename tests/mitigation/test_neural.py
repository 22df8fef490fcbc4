"""The methods that need JAX. Tables share their shapes, since each new shape is compiled."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from causalfair.mitigation import (
    AdversarialClassifier,
    FairRepresentation,
    HGRClassifier,
    ImaginedExamples,
    neural,
)
from causalfair.mitigation.before.autoencoders import Codec, hsic
from causalfair.mitigation.during.adversarial import Projection
from causalfair.mitigation.during.logistic import RIDGE
from tests.mitigation.battery import CHECKS, people

pytest.importorskip("jax", reason="needs the `neural` extra")

X, Y = people(2000, groups="uvw")
QUICK = [
    AdversarialClassifier(sensitive="s", n_epochs=5),
    AdversarialClassifier(sensitive="s", n_epochs=5, method="representation"),
    ImaginedExamples(sensitive="s", n_epochs=2),
    FairRepresentation(sensitive="s", n_epochs=2),
]


def gap(values, rows=slice(None)):
    return np.ptp(pd.Series(values, X.index)[rows].groupby(X["s"]).mean())


@pytest.fixture(scope="module")
def uncorrected():
    features = pd.get_dummies(X.drop(columns="s"))
    return LogisticRegression().fit(features, Y).predict(features)


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("method", QUICK, ids=["projection", "shared", "imagined", "translated"])
def test_battery(method, check):
    check(method)


@pytest.mark.slow
def test_importing_does_not_load_jax():
    code = "import sys, causalfair.mitigation; assert not {'jax', 'optax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["jax", "optax"])
def test_without_the_extra_fitting_says_what_to_install(missing, monkeypatch):
    fitted = [clone(method).fit(X, Y) for method in QUICK]
    monkeypatch.setitem(sys.modules, missing, None)
    for method in [*QUICK, HGRClassifier(sensitive="s", method="network")]:
        with pytest.raises(ImportError, match=r"causalfair\[neural\]"):
            clone(method).fit(X, Y)
    for model in fitted:
        assert len((getattr(model, "predict", None) or model.transform)(X)) == len(X)


def test_at_strength_zero_the_shared_network_is_a_plain_one():
    fitted = clone(QUICK[1]).set_params(strength=0).fit(X, Y)
    features, rng = fitted.encoder_.transform(X), np.random.default_rng(0)
    weights = [part for layer in neural.network(rng, features.shape[1], 64, 1) for part in layer]
    first, second = ([np.zeros_like(part) for part in weights] for _ in range(2))
    batches = list(neural.Schedule(5, 256, 1e-3).batches(len(X), rng))
    for step, rows in enumerate(batches, 1):  # backpropagation and Adam, written out
        x, (w, b, v, c) = features[rows], weights
        hidden = np.maximum(x @ w + b, 0)
        slope = (expit(hidden @ v + c) - Y.to_numpy()[rows, None]) / len(rows)
        back = slope @ v.T * (hidden > 0)
        slopes = [x.T @ back + RIDGE * w, back.sum(0), hidden.T @ slope + RIDGE * v, slope.sum(0)]
        rate = 1e-3 * min(1, 2 - 2 * (step - 1) / len(batches))
        for part, m, s, gradient in zip(weights, first, second, slopes, strict=True):
            m += 0.1 * (gradient - m)
            s += 0.001 * (gradient**2 - s)
            part -= rate * m / (1 - 0.9**step) / (np.sqrt(s / (1 - 0.999**step)) + 1e-8)
    expected = expit(np.maximum(features @ w + b, 0) @ v + c)[:, 0]
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], expected, atol=1e-4)


@pytest.mark.parametrize("strength", [0, 0.1, 1])
def test_a_projected_step_never_helps_the_adversary(strength):
    own, rival = np.random.default_rng(0).normal(size=(2, 5, 3))
    inner = np.vdot(Projection().direction(own, rival, strength), rival)
    assert inner == pytest.approx(-strength * np.vdot(rival, rival), abs=1e-9)


@pytest.mark.parametrize(
    "method",
    [
        AdversarialClassifier(sensitive="s"),
        AdversarialClassifier(sensitive="s", method="representation", strength=30),
        HGRClassifier(sensitive="s", method="network", strength=10),
    ],
    ids=repr,
)
def test_an_adversary_closes_the_gap_among_three_groups(method, uncorrected):
    method.fit(X, Y)
    assert gap(method.predict(X)) < gap(uncorrected) / 2
    assert method.score(X, Y) > 0.62


@pytest.mark.slow
def test_an_adversary_for_each_label_closes_the_error_gaps(uncorrected):
    fitted = AdversarialClassifier(sensitive="s", constraint="equalized_odds", strength=1).fit(X, Y)
    for label in (0, 1):
        assert gap(fitted.predict(X), label == Y) < gap(uncorrected, label == Y) / 2
    assert fitted.score(X, Y) > 0.7


@pytest.mark.parametrize("groups", ["uv", "uvw"])
def test_imagined_examples_keep_the_originals_and_equalise_base_rates(groups):
    table, labels = people(1000, groups=groups)
    sampler = ImaginedExamples(sensitive="s", n_epochs=100)
    rows, new = sampler.fit_resample(table, labels)
    assert len(rows) == 2 * len(groups) * len(table)
    pd.testing.assert_frame_equal(rows.head(1000), table.reset_index(drop=True))
    np.testing.assert_array_equal(new.head(1000), labels)
    assert new.groupby(rows["s"]).mean().nunique() == 1
    assert (rows.groupby(sampler.sample_indices_)["s"].nunique() == len(groups)).all()
    # Imagined people resemble both the group they join and the person they come from.
    imagined = rows[1000:2000]
    means = [each.groupby("s")["a"].mean() for each in (imagined, table)]
    np.testing.assert_allclose(*means, atol=0.25)
    assert np.corrcoef(imagined["b"], table["b"])[0, 1] > 0.5


def plain_hsic(points, groups):
    """tr(KHJH) / (m - 1)², as defined."""
    same = np.where(groups[:, None] == groups, 1, np.exp(-0.5))
    kernel, centring = np.exp(-(cdist(points, points) ** 2)), np.eye(len(points)) - 1 / len(points)
    return np.sum((centring @ kernel @ centring) * same) / (len(points) - 1) ** 2


def test_hsic_matches_its_definition_within_each_set():
    groups, labels = np.arange(60) % 3, np.arange(60) < 25
    points = np.random.default_rng(0).normal(groups[:, None], size=(60, 2)) / 2
    found = hsic(points, np.eye(3)[groups], np.column_stack([labels, ~labels]).astype(float))
    expected = sum(plain_hsic(points[rows], groups[rows]) for rows in (labels, ~labels))
    assert float(found) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_translation_keeps_the_schema_and_halves_the_dependence():
    fitted = FairRepresentation(sensitive="s", n_epochs=30, keep_sensitive=True).fit(X, Y)
    new = fitted.transform(X)
    pd.testing.assert_series_equal(new.dtypes, X.dtypes)
    pd.testing.assert_series_equal(new["s"], X["s"])
    assert set(new["c"]) <= set(X["c"])
    codec, groups = Codec(X.drop(columns="s")), X["s"].factorize()[0][:600]
    before, after = (codec.encode(table.drop(columns="s")) for table in (X, new))
    bandwidth = np.median(pdist(before[:600]))
    dependence = [plain_hsic(each[:600] / bandwidth, groups) for each in (before, after)]
    assert dependence[1] < dependence[0] / 2
    assert LogisticRegression().fit(after, Y).score(after, Y) > 0.7
    assert list(fitted.set_params(keep_sensitive=False).transform(X)) == ["a", "b", "c"]
    assert list(fitted.get_feature_names_out()) == ["a", "b", "c"]


def test_any_output_decodes_to_a_valid_table():
    table = pd.DataFrame(
        {
            "count": np.array([1, 5, 9, 2], dtype="uint8"),
            "nullable": pd.array([1, 2, 3, 4], dtype="Int64"),
            "flag": [True, False, True, True],
            "two": [0.5, 2.5, 0.5, 0.5],
            "constant": 7,
            "level": pd.Categorical(list("abca"), categories=list("cbaz"), ordered=True),
            3: np.array([0.1, -2, 3, 4], dtype="float32"),
        },
        index=[0, 0, 1, 1],
    )
    codec = Codec(table)
    pd.testing.assert_frame_equal(codec.decode(codec.encode(table), table), table)
    wild = codec.decode(np.random.default_rng(0).normal(0, 99, codec.encode(table).shape), table)
    pd.testing.assert_series_equal(wild.dtypes, table.dtypes)
    assert all(wild[n].between(v.min(), v.max()).all() for n, v in table.items())


@pytest.mark.parametrize(
    "bad", [{"n_epochs": 0}, {"learning_rate": 0}, {"n_hidden": 0}, {"strength": -1}]
)
@pytest.mark.parametrize("method", QUICK[1:], ids=["shared", "imagined", "translated"])
def test_bad_settings_are_named(method, bad):
    with pytest.raises(cf.InputError, match=next(iter(bad))):
        clone(method).set_params(**bad).fit(X, Y)


def test_divergence_is_an_error():
    with pytest.raises(cf.ConvergenceError, match="learning_rate"):
        clone(QUICK[1]).set_params(learning_rate=1e30).fit(X, Y)
