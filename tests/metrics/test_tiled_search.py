"""The compiled search, on cases that are hard for float32, against plain distances."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from threadpoolctl import threadpool_limits

import causalfair as cf
from causalfair.metrics import lipschitz, pair_kernel
from causalfair.metrics.distance import fit_distance

N = 1500


@pytest.fixture(autouse=True)
def _always_compiled(monkeypatch):
    monkeypatch.setattr(lipschitz, "COMPILED_FROM", 0)
    monkeypatch.setattr(pair_kernel, "_TILES_PER_TASK", 1)  # so that threads share even few tiles


def categories(rng):
    jobs = rng.choice(60, N, p=rng.dirichlet(np.full(60, 0.3))).astype(str)
    pay = rng.lognormal(10, 1, N)
    return pd.DataFrame(
        {"job": jobs, "town": rng.choice(list("abc"), N), "pay": pay, "net": pay + rng.random(N)}
    )


def awkward(rng):
    """Duplicates, gaps, constants, rare levels, and columns that restate others."""
    grade = rng.choice(12, N, p=rng.dirichlet(np.full(12, 0.5)))
    table = pd.DataFrame(
        {
            "years": grade**2,
            "grade": grade.astype(str),
            "band": (grade // 4).astype(str),
            "town": rng.choice(["a", "b", None], N),
            "rare": np.where(np.arange(N) == 1, "yes", "no"),
            "hours": rng.choice([10, 20, 25, 40, np.nan], N),
            "country": "here",
            "one": 1.0,
        }
    )
    return table.take(np.r_[:100, rng.integers(N, size=N - 100)]).reset_index(drop=True)


FEATURES = {
    "line": lambda rng: rng.normal(size=(N, 1)),
    "boxes": lambda rng: rng.normal(size=(N, 3)),
    "wide": lambda rng: rng.normal(size=(N, 17)),
    "near twins": lambda rng: (
        rng.normal(size=(N // 5, 6)).repeat(5, axis=0) + 1e-7 * rng.normal(size=(N, 6))
    ),
    "far outlier": lambda rng: np.r_[rng.normal(size=(N - 1, 5)), np.full((1, 5), 1e9)],
    "huge": lambda rng: 1e60 * rng.normal(size=(N, 5)),
    "tiny": lambda rng: 1e-60 * rng.normal(size=(N, 5)),
    "grid": lambda rng: rng.integers(4, size=(N, 5)),
    "categories": categories,
    "awkward": awkward,
}
SCORES = {
    "smooth": lambda rng, z: expit(3 * z),
    "noise": lambda rng, z: rng.random(N),
    "labels": lambda rng, z: (z > np.median(z)) * 1.0,
    "one stands out": lambda rng, z: np.r_[1e6, 1e-3 * rng.random(N - 1)],
    "constant": lambda rng, z: np.full(N, 0.3),
}


def assert_exact(features, scores, metric, groups=None):
    across = {} if groups is None else {"sensitive_features": groups, "pairs": "across"}
    result = cf.lipschitz_fairness(scores, features, metric=metric, **across)
    points = fit_distance(features, metric, groups=groups).embed(features)
    gaps, sides = np.abs(scores[:, None] - scores), np.arange(N) if groups is None else groups
    distances, compared = cdist(points, points), sides[:, None] != sides
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where((gaps > 0) & compared, gaps / distances, 0)
    np.testing.assert_allclose(result.individuals["ratio"], ratios.max(axis=1), rtol=1e-6)
    np.testing.assert_allclose(result.finite_constant, ratios[distances > 0].max(), rtol=1e-6)
    assert compared[np.arange(N), result.individuals["neighbor"]].all()


def case(features, scores):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(FEATURES[features](rng))
    first = table.select_dtypes("number").iloc[:, 0]
    return table, SCORES[scores](rng, (first / first.abs().median()).clip(-2, 2).to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("features", FEATURES)
def test_every_rows_ratio_is_exact(features, scores):
    assert_exact(*case(features, scores), "euclidean")


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean", "blind"])
@pytest.mark.parametrize("features", ["categories", "grid", "wide"])
def test_fitted_distances_within_and_across_groups(features, metric):
    table, scores = case(features, "noise")
    assert_exact(table, scores, metric, groups=(scores > 0.3).astype(int) + (scores > 0.99))
    if metric != "blind":
        assert_exact(table, scores, metric)


@pytest.mark.parametrize("only_labels", [False, True])
@pytest.mark.parametrize("scores", ["noise", "labels", "constant"])
def test_awkward_tables_equal_a_plain_mahalanobis_search(scores, only_labels):
    table, scores = case("awkward", scores)
    table = table.select_dtypes(exclude="number") if only_labels else table
    plain = pd.get_dummies(table.fillna({"hours": 0}), dummy_na=True)
    plain = plain.assign(gap=False if only_labels else table["hours"].isna()).to_numpy(float)
    points, spreads, _ = np.linalg.svd(plain - plain.mean(axis=0), full_matrices=False)
    distances = cdist(*[points[:, spreads > 1e-6] * np.sqrt(N - 1)] * 2)
    distances[distances < 1e-6] = 0
    gaps = np.abs(scores[:, None] - scores)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(gaps > 0, gaps / distances, 0)
    result = cf.lipschitz_fairness(scores, table)
    np.testing.assert_allclose(result.individuals["ratio"], ratios.max(axis=1), rtol=1e-9)
    np.testing.assert_allclose(result.finite_constant, ratios[distances > 0].max(), rtol=1e-9)


@pytest.mark.parametrize("features", ["categories", "wide", "awkward"])
@pytest.mark.parametrize("scores", ["smooth", "labels", "constant"])
def test_threads_change_nothing(features, scores):
    table, scores = case(features, scores)
    with threadpool_limits(1):
        alone = cf.lipschitz_fairness(scores, table).individuals
    with threadpool_limits(2):
        pd.testing.assert_frame_equal(cf.lipschitz_fairness(scores, table).individuals, alone)
