"""Lipschitz results against brute force, on awkward tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import causalfair as cf
from tests.support import slow_except

METRICS = ["mahalanobis", "pooled", "blind", "seuclidean", "gower"]
METRICS += ["euclidean", "cityblock", "chebyshev", "function"]


def first_column(u, v):
    return abs(u[0] - v[0])


@st.composite
def tables(draw):
    """Features, the same with some columns shifted by 1e9, scores and groups."""
    n = draw(st.integers(3, 24))

    def column(values):
        return np.array(draw(st.lists(values, min_size=n, max_size=n)))

    table = pd.DataFrame({"first": column(st.integers(-40, 40)) / 8})
    kinds = st.sampled_from(["number", "constant", "copy", "labels", "one-hot"])
    for i, kind in enumerate(draw(st.lists(kinds, max_size=4))):
        if kind in ("labels", "one-hot"):
            labels = pd.Series(column(st.sampled_from("pqr")), name=f"c{i}")
            table = table.join(labels if kind == "labels" else pd.get_dummies(labels, f"c{i}"))
        else:
            fixed = {"constant": 0.25, "copy": -3 * table["first"]}
            table[f"c{i}"] = fixed[kind] if kind in fixed else column(st.integers(-3, 3)) / 2
    repeats = draw(st.lists(st.integers(0, n - 1), max_size=5))
    table = table.take([*range(n), *repeats]).reset_index(drop=True)
    moved = table.copy()
    for name in table.select_dtypes(float):
        moved[name] += draw(st.sampled_from([0, 1e9]))
    n = len(table)
    groups = np.r_[0, 1, column(st.integers(0, 2))[2:]]
    return table, moved, column(st.integers(0, 20)) / 20, groups


def brute_distances(table, metric, groups):
    """None where the distance is not defined."""
    x = pd.get_dummies(table).to_numpy(float)
    if metric in ("euclidean", "cityblock", "chebyshev", "function"):
        return cdist(x, x, first_column if metric == "function" else metric)
    if metric == "gower":
        parts = []
        for _, values in table.items():
            if values.dtype.kind in "fb":
                v = values.to_numpy(float)
                parts.append(np.abs(np.subtract.outer(v, v)) / (np.ptp(v) or 1))
            else:
                parts.append(np.not_equal.outer(*[values.to_numpy(object)] * 2))
        return np.mean(parts, axis=0)
    x = x[:, np.ptp(x, axis=0) > 0]
    if not x.size:
        return np.zeros((len(x), len(x)))
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    rank, n_groups = np.linalg.matrix_rank(x, 1e-8), len(set(groups))
    means = pd.DataFrame(x).groupby(groups).transform("mean").to_numpy()
    covariance = np.eye(x.shape[1]) if metric == "seuclidean" else x.T @ x / (len(x) - 1)
    if metric in ("pooled", "blind") and rank >= 0.7 * (len(x) - n_groups):
        return None  # these would be shrunk
    if metric == "pooled":
        if np.linalg.matrix_rank(x - means, 1e-8) < rank:
            return None
        covariance = (x - means).T @ (x - means) / (len(x) - n_groups)
    inverse = np.linalg.pinv(covariance, 1e-10)
    if metric == "blind":
        if np.linalg.matrix_rank(means, 1e-8) == rank:
            return None
        if np.abs(means).max() > 1e-9:
            hidden = means @ inverse
            inverse = inverse - hidden.T @ np.linalg.pinv(hidden @ means.T, 1e-10) @ hidden
    differences = x[:, None] - x
    squares = np.einsum("ijk,kl,ijl->ij", differences, inverse, differences)
    return np.sqrt(np.where(squares < 1e-11, 0, squares))


@pytest.mark.parametrize("metric", slow_except(METRICS, "mahalanobis", "gower"))
@settings(max_examples=40)
@given(case=tables(), pairs=st.sampled_from(["all", "across"]))
def test_every_distance_equals_brute_force(metric, case, pairs):
    table, moved, scores, groups = case
    distances = brute_distances(table, metric, groups)
    assume(distances is not None)
    chosen = {
        "mahalanobis": {"covariance": "sample"},
        "pooled": {"covariance": "pooled"},
        "function": {"metric": first_column},
    }.get(metric, {"metric": metric})
    result = cf.lipschitz_fairness(scores, moved, sensitive_features=groups, pairs=pairs, **chosen)
    sides = groups if pairs == "across" else np.arange(len(groups))
    compared, gaps = np.not_equal.outer(sides, sides), np.abs(np.subtract.outer(scores, scores))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(compared & (gaps > 0), gaps / distances, 0)
    rows = result.individuals
    found = rows.index, rows["neighbor"]
    np.testing.assert_allclose(rows["ratio"], ratios.max(axis=1), rtol=1e-6)
    np.testing.assert_allclose(rows["distance"], distances[found], rtol=1e-6)
    np.testing.assert_allclose(rows["score_gap"], gaps[found])
    assert compared[found].all()
    finite = max(ratios[compared & (distances > 0)], default=np.nan)
    np.testing.assert_allclose(result.finite_constant, finite, rtol=1e-6)


@pytest.mark.parametrize("chosen", [{}, {"covariance": "pooled"}, {"metric": "blind"}])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32 - 1), width=st.integers(2, 6), digits=st.integers(0, 5))
def test_mahalanobis_ratios_survive_an_invertible_linear_map(chosen, seed, width, digits):
    rng = np.random.default_rng(seed)
    x, scores, groups = rng.normal(size=(60, width)), rng.random(60), np.arange(60) % 2
    turn, back = (np.linalg.qr(rng.normal(size=(width, width)))[0] for _ in range(2))
    linear = turn * np.logspace(0, digits, width) @ back * 10.0 ** rng.integers(-6, 7, width)
    before, after = (
        cf.lipschitz_fairness(scores, points, sensitive_features=groups, **chosen).individuals
        for points in (x, x @ linear)
    )
    np.testing.assert_allclose(after["ratio"], before["ratio"], rtol=1e-5)
    assert after["neighbor"].equals(before["neighbor"])
