import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import causalfair as cf
from causalfair.metrics import neighbors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def all_ratios(scores, distances):
    gaps = np.abs(np.subtract.outer(scores, scores))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gaps == 0, 0, gaps / distances)


def test_matches_all_pairs_by_scipy_across_blocks(rng, monkeypatch):
    monkeypatch.setattr(neighbors, "_BLOCK_PAIRS", 7000)
    monkeypatch.setattr(neighbors, "_CACHED_PAIRS", 1000)
    x, scores = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3)), rng.random(300)
    labels = np.array([f"p{i}" for i in range(300)])
    ratios = all_ratios(scores, cdist(x, x, "mahalanobis", VI=np.linalg.inv(np.cov(x.T))))
    result = cf.lipschitz_fairness(scores, pd.DataFrame(x, index=labels), bound=2)
    rows = result.individuals
    np.testing.assert_allclose(rows["ratio"], ratios.max(axis=1))
    np.testing.assert_allclose(rows["ratio"], rows["score_gap"] / rows["distance"])
    assert rows["neighbor"].tolist() == labels[ratios.argmax(axis=1)].tolist()
    assert rows["flagged"].tolist() == (ratios.max(axis=1) > 2).tolist()
    assert result.constant == result.flagged["ratio"].iloc[0] == pytest.approx(ratios.max())


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", lambda u, v: abs(u[0] - v[0])])
def test_other_metrics_with_many_ties(rng, metric):
    x, scores = rng.integers(9, size=(90, 2)), rng.integers(3, size=90)
    distances = cdist(x, x, metric)
    ratios, result = all_ratios(scores, distances), cf.lipschitz_fairness(scores, x, metric=metric)
    np.testing.assert_allclose(result.individuals["ratio"], ratios.max(axis=1))
    if isinstance(metric, str):
        assert result.finite_constant == pytest.approx(ratios[distances > 0].max())


def test_a_linear_score_reaches_its_closed_form_and_no_more(rng):
    x, weights = rng.normal(size=(1000, 2)) * [1, 1000], np.array([2, 0.003])
    constant = np.sqrt(weights @ np.cov(x.T) @ weights)
    result = cf.lipschitz_fairness(x @ weights, x, bound=constant)
    assert result.constant == pytest.approx(constant)
    assert result.flagged.empty


def test_constant_duplicated_and_one_hot_columns_change_nothing(rng):
    table = pd.DataFrame({"a": rng.normal(size=200), "job": rng.choice(list("pqr"), 200)})
    scores = rng.random(200)
    plain = cf.lipschitz_fairness(scores, pd.get_dummies(table, drop_first=True))
    singular = cf.lipschitz_fairness(scores, table.assign(same=0.1, again=1000 * table.a))
    pd.testing.assert_frame_equal(singular.individuals, plain.individuals)


def test_more_columns_than_rows_shrinks_the_covariance(rng):
    x = rng.normal(size=(20, 50))
    x[1] = x[0] + 0.01 * rng.normal(size=50)
    result = cf.lipschitz_fairness(np.arange(20) % 2, x)
    assert "Ledoit" in repr(result)
    ratios = result.individuals["ratio"]
    assert ratios[0] > 10 * ratios[2:].max()


def test_very_close_pairs_keep_their_precision(rng):
    x = rng.normal(size=(100, 3))
    x[1], x[2] = x[0] + [1e-10, 0, 0], x[0] + [0, 3e-10, 0]
    result = cf.lipschitz_fairness(np.arange(100) > 0, x, metric="euclidean")
    assert result.individuals.loc[0, "neighbor"] == 1
    assert result.constant == pytest.approx(1e10, rel=1e-4)


def test_equal_features():
    same = cf.lipschitz_fairness([0.3, 0.1 + 0.2, 0.5], [0, 0, 2], metric="euclidean")
    assert same.constant == pytest.approx(0.1)
    differ = cf.lipschitz_fairness([0.1, 0.3, 0.5], [0, 0, 2], metric="euclidean", bound=9)
    assert differ.individuals["ratio"].tolist() == pytest.approx([np.inf, np.inf, 0.2])
    assert differ.individuals["neighbor"].tolist() == [1, 0, 0]
    assert differ.finite_constant == pytest.approx(0.2)
    assert np.isnan(cf.lipschitz_fairness([0, 1], [5, 5]).finite_constant)


def test_equal_scores_name_someone_else():
    rows = cf.lipschitz_fairness([1, 1, 1], [0, 1, 2]).individuals
    assert (rows["ratio"] == 0).all()
    assert (rows["neighbor"] != rows.index).all()
    assert rows["flagged"].isna().all()


def test_near_pairs_give_a_lower_bound(rng):
    x, scores = rng.normal(size=(100, 4)), rng.random(100)
    exact, near, every = (cf.lipschitz_fairness(scores, x, n_neighbors=k) for k in (None, 2, 500))
    gaps = exact.individuals["ratio"] - near.individuals["ratio"]
    assert gaps.min() == 0 < gaps.max()
    assert "lower bound" in repr(near)
    pd.testing.assert_frame_equal(every.individuals, exact.individuals)


@pytest.mark.parametrize(
    ("scores", "features", "message"),
    [
        (pd.Series([1, 2]), pd.Series([1, 2])[::-1], "different indexes"),
        ([1, 2], pd.Series([1, 2], index=[7, 7]), "reset_index"),
        ([1, 2], pd.DataFrame({"age": [1, np.inf]}), "'age' has 1 infinite"),
        (["yes", "no"], [1, 2], "must be numbers"),
        ([1], [1], "two rows"),
        (np.zeros(6000), pd.DataFrame({"id": np.arange(6000).astype(str)}), "6,000 from 'id'"),
        (np.zeros(250_001), np.arange(250_001), "n_neighbors"),
    ],
)
def test_bad_input(scores, features, message):
    with pytest.raises(cf.InputError, match=message):
        cf.lipschitz_fairness(scores, features)


def test_a_gap_that_is_only_rounding_hides_no_real_one():
    rows = cf.lipschitz_fairness([1, 1 + 1e-15, 2], [0, 1e-17, 1], metric="euclidean").individuals
    assert rows["ratio"].tolist() == pytest.approx([1, 1, 1])


def test_the_blind_distance_sees_through_a_shift_between_groups(rng):
    x, group = np.tile(rng.normal(size=(50, 3)), (2, 1)), np.arange(100) // 50
    shifted = x + np.outer(group, [3, 1, 0])
    settings = {"sensitive_features": group, "pairs": "across"}
    assert np.isfinite(cf.lipschitz_fairness(shifted[:, 0], shifted, **settings).constant)
    blind = cf.lipschitz_fairness(shifted[:, 0], shifted, metric="blind", **settings)
    assert np.isinf(blind.individuals["ratio"]).all()
    assert blind.individuals["neighbor"].tolist() == [*range(50, 100), *range(50)]
    assert "ignores 1 of 3 directions" in repr(blind)


def test_near_pairs_across_groups_are_the_nearest_of_the_other_groups(rng):
    x, scores, group = rng.normal(size=(80, 2)), rng.random(80), rng.integers(3, size=80)
    distances = np.where(np.equal.outer(group, group), np.inf, cdist(x, x))
    distances[distances > np.sort(distances)[:, [2]]] = np.inf
    rows = cf.lipschitz_fairness(
        scores, x, metric="euclidean", n_neighbors=3, sensitive_features=group, pairs="across"
    ).individuals
    np.testing.assert_allclose(rows["ratio"], all_ratios(scores, distances).max(axis=1))
    assert (rows["group"] != rows["neighbor_group"]).all()
    with pytest.raises(cf.InputError, match="needs the groups"):
        cf.lipschitz_fairness(scores, x, pairs="across")


@pytest.mark.parametrize("index", [list("wxyz"), pd.MultiIndex.from_product([["u", "v"], [1, 2]])])
def test_worst_pairs_show_both_people_once(index):
    table = pd.DataFrame({"score": [0, 1, 10, 12], "job": "secret"}, index=index)
    result = cf.lipschitz_fairness([0, 5, 5, 9], table, metric="euclidean")
    table.iloc[0, 0] = 99
    result = pickle.loads(pickle.dumps(result))
    pairs = result.worst_pairs(9)
    assert pairs.index.tolist() == list(zip([1, 1, 2, 2], index, strict=True))
    assert pairs[["ratio", "score", "score_feature"]].T.to_numpy().tolist() == [
        [5, 5, 2, 2],
        [0, 5, 5, 9],
        [0, 1, 10, 12],
    ]
    assert "secret" in repr(result)


def test_an_audits_json_holds_no_features(table, engine):
    content = json.loads(cf.audit(lambda d: d.a, table[:50], engine, threshold=0).to_json())
    assert not [name for name in content["lipschitz"] if name.startswith("_")]
    assert repr(float(table["b"].iloc[0])) not in json.dumps(content["lipschitz"])


@pytest.mark.parametrize("features", [[0, 0, 1, 3], [2, 2, 2, 2]])
def test_the_plot_shows_every_row_and_the_bound(features):
    result = cf.lipschitz_fairness([0, 1, 2, 4], features, metric="euclidean", bound=2)
    ax = result.plot()
    ax.figure.canvas.draw()
    touching, bound = ax.lines
    np.testing.assert_allclose(bound.get_ydata(), 2 * bound.get_xdata())
    assert len(touching.get_ydata()) == (result.individuals["distance"] == 0).sum() >= 2


def test_worst_pairs_show_twins_once():
    result = cf.lipschitz_fairness([0, 0, 0, 1, 1.5], [[0], [0], [0], [1], [2]], metric="euclidean")
    assert result.worst_pairs(2)["ratio"].tolist() == [1, 1, 0.75, 0.75]
