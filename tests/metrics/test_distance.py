import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.covariance import LedoitWolf
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import causalfair as cf
from causalfair.metrics.distance import METRICS, fit_distance


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    groups = np.arange(90) % 3
    x = rng.normal(size=(90, 4)) @ rng.normal(size=(4, 4)) + rng.normal(size=(3, 4))[groups]
    return pd.DataFrame(x * [1, 1000, 0.01, 1], columns=list("abcd")), groups


def distances(table, *args, new=None, **settings):
    distance = pickle.loads(pickle.dumps(fit_distance(table, *args, **settings)))
    return cdist(
        distance.embed(table if new is None else new), distance.embed(table), distance.norm
    )


def mahalanobis(table, covariance, new=None):
    return cdist(table if new is None else new, table, "mahalanobis", VI=np.linalg.inv(covariance))


def test_new_rows_are_placed_by_the_fitted_covariance(people):
    old, new = people[0][:60], people[0][60:]
    found = distances(old, new=new[list("dcba")])
    np.testing.assert_allclose(found, mahalanobis(old, old.cov(), new))


def test_pooled_covariance(people):
    table, groups = people
    pooled = sum(table[groups == g].cov() for g in range(3)) / 3
    found = distances(table, covariance="pooled", groups=groups)
    np.testing.assert_allclose(found, mahalanobis(table, pooled))
    with pytest.raises(cf.InputError, match="constant within every group"):
        fit_distance(table.assign(g=groups), covariance="pooled", groups=groups)


def test_shrunk_covariance_is_scikit_learns(people):
    standard = people[0] / people[0].std()
    shrunk = LedoitWolf().fit(standard).covariance_ * 90 / 89
    found = distances(people[0], covariance="shrunk")
    np.testing.assert_allclose(found, mahalanobis(standard, shrunk))


def test_a_users_matrix_is_matched_by_name(people):
    table, other = people[0], people[0][:20].cov()
    found = distances(table, covariance=other.loc[list("badc"), list("dcba")])
    np.testing.assert_allclose(found, mahalanobis(table, other))


def test_a_singular_matrix_ignores_its_null_space():
    table = pd.DataFrame([[0.1, 0.2], [2.1, -0.8], [1.1, 2.2]])
    found = distances(table, covariance=np.linalg.pinv(np.outer([1, 2], [1, 2])))
    assert found[0, 1] == 0
    assert found[0, 2] == pytest.approx(5)


def test_standardised_euclidean(people):
    table = people[0]
    expected = cdist(table, table, "seuclidean", V=table.var())
    np.testing.assert_allclose(distances(table.assign(same=0.1), "seuclidean"), expected)


def test_gower_by_hand():
    size = pd.Categorical(["S", "L", "M"], ["S", "M", "L"], ordered=True)
    table = pd.DataFrame(
        {"age": [20, 30, 60], "job": list("ppq"), "size": size, "owner": [True, False, True]}
    )
    sums = [0, 0.25 + 0 + 1 + 1, 1 + 1 + 0.5 + 0]
    np.testing.assert_allclose(distances(table, "gower")[0], np.divide(sums, 4))


def test_blind_distance_drops_the_discriminant_directions(people):
    table, groups = people
    scores = LinearDiscriminantAnalysis().fit_transform(table, groups)
    expected = mahalanobis(table, table.cov()) ** 2 - mahalanobis(scores, np.cov(scores.T)) ** 2
    np.testing.assert_allclose(distances(table, "blind", groups=groups) ** 2, expected, atol=1e-7)
    shift = table[groups == 1].mean() - table[groups == 0].mean()
    assert distances(table, "blind", groups=groups, new=table + shift).diagonal().max() < 1e-9


@pytest.mark.parametrize(("dtype", "shift"), [(float, 1e9), ("float32", 10)])
def test_the_rounding_in_a_shifted_copy_is_no_new_direction(people, dtype, shift):
    table = people[0].astype(dtype)
    found = distances(table.assign(again=table.c + shift))
    np.testing.assert_allclose(found, distances(table), atol=1e-3)


def test_large_whole_numbers_are_exact():
    table = pd.DataFrame({"a": [0, 1, 1, 0, 1]})
    np.testing.assert_allclose(distances(table + 2**52), distances(table))


@pytest.mark.parametrize("metric", [*METRICS, lambda u, v: abs(u - v).sum()])
def test_a_point_does_not_depend_on_its_batch(people, metric):
    table = people[0].assign(job=list("pqrrq") * 18)
    distance = fit_distance(table, metric, groups=people[1])
    alone = distance.embed(table[3:4].astype({"job": "category"}))
    np.testing.assert_allclose(alone, distance.embed(table)[3:4], atol=1e-9)
    with pytest.raises(cf.InputError, match="'job' holds 'P', unseen"):
        distance.embed(table.assign(job="P"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "gowers"}, "Did you mean 'gower'"),
        ({"metric": "blind"}, "Pass `sensitive_features`"),
        ({"metric": "blind", "groups": np.arange(90) % 9}, "leave no distance"),
        ({"covariance": "pooled"}, "Pass `sensitive_features`"),
        ({"covariance": "sample", "metric": "gower"}, "applies only"),
        ({"covariance": np.eye(3)}, "4 × 4"),
        ({"covariance": -np.eye(4)}, "semi-definite"),
        ({"covariance": np.tri(4)}, "symmetric"),
        ({"covariance": pd.DataFrame(np.eye(4))}, "must be the features"),
    ],
)
def test_bad_settings(people, settings, message):
    with pytest.raises(cf.InputError, match=message):
        fit_distance(people[0], **settings)
