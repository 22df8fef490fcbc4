import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

import causalfair as cf
from causalfair.metrics import neighbors
from causalfair.metrics.neighbors import consistency


def test_matches_scikit_learns_neighbours_across_blocks(monkeypatch):
    monkeypatch.setattr(neighbors, "_BLOCK_PAIRS", 7000)
    monkeypatch.setattr(neighbors, "_CACHED_PAIRS", 1000)
    rng = np.random.default_rng(0)
    x, scores = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3)), rng.random(300)
    search = NearestNeighbors(metric="mahalanobis", metric_params={"V": np.cov(x.T)})
    distances, near = search.set_params(algorithm="ball_tree").fit(x).kneighbors()
    result = consistency(scores, x)
    assert result.consistency == pytest.approx(1 - abs(scores - scores[near].mean(axis=1)).mean())
    np.testing.assert_allclose(result.individuals["distance"], distances.mean(axis=1))


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=6, max_size=30),
    k=st.integers(1, 5),
    metric=st.sampled_from(["euclidean", "cityblock", "chebyshev"]),
)
def test_tied_neighbours_share_the_last_places(rows, k, metric):
    x, scores = np.array(rows)[:, :2], np.array(rows)[:, 2] / 3
    distances = cdist(x, x, metric) + np.diag(np.full(len(x), np.inf))
    radius = np.sort(distances)[:, [k - 1]]
    inside, tied = distances < radius, distances == radius
    weights = inside + tied * ((k - inside.sum(axis=1)) / tied.sum(axis=1))[:, None]
    found = consistency(scores, x + 1e9, metric=metric, n_neighbors=k).individuals
    np.testing.assert_allclose(found["neighbor_score"], weights @ scores / k, atol=1e-12)


def test_scores_beyond_one_have_a_gap_but_no_consistency():
    features = pd.Series([0, 1, 3, 7], index=["<b>", "$x", "y$", "z"])
    result = pickle.loads(pickle.dumps(consistency([0, 0, 0, 8], features, n_neighbors=1)))
    assert result.mean_gap == 2
    assert np.isnan(result.consistency)
    assert result.individuals.index.equals(features.index)
    assert "outside [0, 1]" in repr(result)
    assert "<b>" not in result._repr_html_()
    assert result.plot().has_data()


def test_too_many_neighbours():
    with pytest.raises(cf.InputError, match="at most 2"):
        consistency([0, 1, 0], [1, 2, 3])
