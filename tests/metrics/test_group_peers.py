"""Group figures against fairlearn, scikit-learn and SciPy."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from tests.support import slow_except

close = partial(np.testing.assert_allclose, rtol=0, atol=1e-9)
RATES = {
    "selection_rate": fair.selection_rate,
    "tpr": fair.true_positive_rate,
    "fpr": fair.false_positive_rate,
    "fnr": fair.false_negative_rate,
    "tnr": fair.true_negative_rate,
    "ppv": metrics.precision_score,
    "npv": partial(metrics.precision_score, pos_label=0),
    "accuracy": metrics.accuracy_score,
    "mcc": metrics.matthews_corrcoef,
    "tpr_minus_fpr": partial(metrics.balanced_accuracy_score, adjusted=True),
}


def simulated(n=600, k=3):
    """Outcomes, scores with ties, and groups."""
    rng = np.random.default_rng(0)
    group = rng.integers(k, size=n)
    scores = rng.beta(2 + group, 3).round(2)
    return (rng.random(n) < scores).astype(int), scores, pd.DataFrame({"g": group})


@pytest.fixture(scope="module", params=slow_except(["simulated", "compas", "adult"], "simulated"))
def case(request):
    """Outcomes, scores, groups and weights. Adult has intersections, and COMPAS no weights."""
    if request.param == "simulated":
        y, scores, groups = simulated()
    elif request.param == "compas":
        data = request.getfixturevalue("public")("compas").data
        scores = (data["decile_score"].to_numpy() + 1) / 11  # above one half from decile 5
        return data["two_year_recid"].to_numpy(), scores, data[["race"]], np.ones(len(data))
    else:
        data = request.getfixturevalue("public")("adult").data
        X, y = data.select_dtypes("number").drop(columns="income"), data["income"].to_numpy()
        X = (X - X.mean()) / X.std()
        scores = LogisticRegression().fit(X, y).predict_proba(X)[:, 1]
        groups = data[["sex"]].assign(white=data["race"].eq("White").map(str))
    return y, scores, groups, np.random.default_rng(1).uniform(0.2, 3, len(y))


def measured(y, scores, groups, weights, **settings):
    return cf.group_fairness(
        y, scores, sensitive_features=groups, sample_weight=weights, **settings
    )


def members(groups):
    keys = list(groups) if groups.shape[1] > 1 else groups.columns[0]
    return groups.groupby(keys, observed=True).indices


def test_rates_and_gaps_match_fairlearn(case):
    y, scores, groups, weights = case
    result, decisions = measured(*case), (scores > 0.5).astype(int)
    peer = fair.MetricFrame(
        metrics=RATES,
        y_true=y,
        y_pred=decisions,
        sensitive_features=groups,
        sample_params={name: {"sample_weight": weights} for name in RATES},
    )
    close(result.by_group.loc[peer.by_group.index.tolist(), list(RATES)], peer.by_group)
    gaps, same = result.criteria["gap"], {"sensitive_features": groups, "sample_weight": weights}
    for criterion, function in {
        "four_fifths": fair.demographic_parity_ratio,
        "demographic_parity": fair.demographic_parity_difference,
        "equal_opportunity": fair.equal_opportunity_difference,
        "equalized_odds": fair.equalized_odds_difference,
    }.items():
        close(gaps[criterion], function(y, decisions, **same))
    for criterion, names in {
        "predictive_equality": ["fpr"],
        "predictive_parity": ["ppv"],
        "sufficiency": ["ppv", "npv"],
        "accuracy_equality": ["accuracy"],
        "phi_fairness": ["mcc"],
        "equalizing_disincentives": ["tpr_minus_fpr"],
    }.items():
        close(gaps[criterion], peer.difference()[names].max())


def test_scores_and_roc_curves_match_scikit_learn(case):
    result = measured(*case)
    curves = result.roc_curve()
    for label, rows in members(case[2]).items():
        y, m, w = (case[i][rows] for i in (0, 1, 3))
        row = result.by_group.loc[label]
        close(row["auc"], metrics.roc_auc_score(y, m, sample_weight=w))
        close(row["mean_score"], fair.mean_prediction(y, m, sample_weight=w))
        close(row["mean_score_positives"], np.average(m, weights=w * y))
        close(row["mean_score_negatives"], np.average(m, weights=w * (1 - y)))
        peer = metrics.roc_curve(y, m, sample_weight=w, drop_intermediate=False)[:2]
        close(curves.xs(label, level="group")[["fpr", "tpr"]].T, peer)


def test_distances_match_scipy(case):
    y, scores, groups, _ = case
    gaps = cf.group_fairness(y, scores, sensitive_features=groups).criteria["gap"]
    pairs = list(combinations(members(groups).values(), 2))

    def ks(a, b):
        return stats.ks_2samp(scores[a], scores[b], method="asymp").statistic

    close(gaps["strong_demographic_parity"], max(ks(a, b) for a, b in pairs))
    within = [ks(a[y[a] == c], b[y[b] == c]) for a, b in pairs for c in (0, 1)]
    close(gaps["strong_class_balance"], max(within))
    w = case[3]
    moved = [stats.wasserstein_distance(scores[a], scores[b], w[a], w[b]) for a, b in pairs]
    close(measured(*case).criteria.loc["wasserstein_parity", "gap"], max(moved))


def test_regression_errors_match_scikit_learn(case):
    _, scores, groups, weights = case
    y = 10 * scores + np.random.default_rng(0).normal(size=len(scores))
    table = measured(y, 9 * scores, groups, weights, threshold=None).by_group
    for label, rows in members(groups).items():
        for name in ("mean_absolute_error", "mean_squared_error"):
            peer = getattr(metrics, name)(y[rows], 9 * scores[rows], sample_weight=weights[rows])
            close(table.loc[label, name], peer)
        errors = 9 * scores[rows] - y[rows]
        close(table.loc[label, "mean_error"], np.average(errors, weights=weights[rows]))


def test_calibration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.random(500)
    outcomes = rng.random((2, 500)) < [scores, scores**2]
    result = cf.group_fairness(
        outcomes.ravel(), np.tile(scores, 2), sensitive_features=np.repeat([0, 1], 500)
    )
    peer = [calibration_curve(y, scores, n_bins=10, strategy="quantile") for y in outcomes]
    for group, (rate, mean) in enumerate(peer):
        close(result.calibration_curve().loc[group, ["outcome_rate", "mean_score"]].T, [rate, mean])
        close(result.by_group.loc[group, "calibration_error"], np.abs(rate - mean).mean())
    between = np.abs(peer[0][0] - peer[1][0]).mean()
    close(result.criteria.loc["calibration_parity", "gap"], between)


def test_integer_weights_give_the_estimates_of_repeated_rows(case):
    y, scores, groups, _ = case
    counts = np.random.default_rng(0).integers(4, size=len(y))
    layer, rows = np.arange(len(y)) % 3, np.repeat(np.arange(len(y)), counts)
    weighted = measured(y, scores, groups, counts, strata=layer)
    repeated = measured(y[rows], scores[rows], groups.iloc[rows], None, strata=layer[rows])
    for name in ("by_group", "disparities", "distances", "criteria", "by_stratum"):
        a, b = getattr(weighted, name), getattr(repeated, name)
        points = [column for column in a if f"{column}_low" in a]
        pd.testing.assert_frame_equal(a[points], b[points], rtol=0, atol=1e-9)


def test_the_unit_of_the_weights_does_not_matter():
    y, scores, groups = simulated()
    weights = np.random.default_rng(0).random(len(y))
    plain, scaled = (measured(y, scores, groups, weights * unit) for unit in (1, 1e200))
    for name in ("by_group", "disparities", "distances"):
        pd.testing.assert_frame_equal(getattr(plain, name), getattr(scaled, name))


@pytest.mark.parametrize("names", [np.array([3, 5, 7]), np.array(["low", "mid", "top"])])
def test_one_class_against_the_rest_matches_scikit_learn(names):
    rng = np.random.default_rng(0)
    (y, predicted), group = names[rng.integers(3, size=(2, 300))], np.arange(300) % 2
    recalls = metrics.recall_score(y[::2], predicted[::2], average=None)
    for name, recall in zip(names, recalls, strict=True):
        result = cf.group_fairness(y, predicted, sensitive_features=group, pos_label=name)
        close(result.by_group.loc[0, "tpr"], recall)
        assert f"Class {name} is set against all the others." in result.notes
    chance = rng.random(300)
    result = cf.group_fairness(y, chance, sensitive_features=group, pos_label=names[1])
    close(result.by_group.loc[0, "auc"], metrics.roc_auc_score(y[::2] == names[1], chance[::2]))
