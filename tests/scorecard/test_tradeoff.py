import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline

import causalfair as cf
from causalfair.scorecard.tradeoff import tradeoff
from tests.support import linear_table

TABLE = linear_table(900)
X, Y = TABLE.drop(columns="y"), TABLE["y"]


def logistic(*columns):
    keep = make_column_transformer(("passthrough", list(columns)))
    return make_pipeline(keep, LogisticRegression())


class Handicap(ClassifierMixin, BaseEstimator):
    """A known score: linear in `a`, less `strength` times what the group adds to it."""

    def __init__(self, sensitive="s", strength=0.0):
        self.sensitive, self.strength = sensitive, strength

    def fit(self, X, y):
        self.classes_, self.feature_names_in_ = np.unique(y), np.array(X.columns)
        return self

    def predict_proba(self, X):
        score = 0.5 + 0.01 * (X["a"] - self.strength * (X["s"] == "v")).to_numpy()
        return np.column_stack([1 - score, score])

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@pytest.fixture(scope="module")
def result():
    estimators = {"plain": logistic("z", "a", "b"), "_$handicap$": Handicap()}
    return tradeoff(estimators, X, Y, strengths=[0, 0.5, 1, 4], cv=KFold(3))


def test_group_figures_match_scikit_learn_and_fairlearn(result):
    decided = cross_val_predict(logistic("z", "a", "b"), X, Y, cv=KFold(3))
    row = result.table.loc["plain", ""]
    assert row["accuracy"] == pytest.approx((decided == Y).mean())
    assert row["accuracy_high"] - row["accuracy_low"] == pytest.approx(
        2 * 1.96 * (decided == Y).sem(), rel=0.01
    )
    for name in ("demographic_parity", "equal_opportunity", "equalized_odds"):
        peer = getattr(metrics, f"{name}_difference")(Y, decided, sensitive_features=X["s"])
        assert row[name] == pytest.approx(peer)
        assert row[f"{name}_low"] <= peer <= row[f"{name}_high"]
    assert result.folds.query("estimator == 'plain'")["accuracy"].tolist() == pytest.approx(
        (decided == Y).to_numpy().reshape(3, -1).mean(axis=1)
    )


def test_individual_measures_match_closed_forms(engine):
    table = tradeoff(Handicap(), X, Y, strengths=[0, 1], engine=engine, cv=2).table
    assert table["counterfactual_effect"].tolist() == pytest.approx([0.01, 0], abs=0.001)
    crossing = np.where(X["s"] == "u", X["a"].between(-1, 0), X["a"].between(0, 1))
    assert table["counterfactual_flips"].iloc[0] == pytest.approx(crossing.mean(), abs=0.03)
    # A linear score's steepest slope by the Mahalanobis distance is its standard deviation.
    assert table["lipschitz_ratio"].iloc[0] == pytest.approx(0.01 * X["a"].std(), rel=0.03)
    assert table["lipschitz_ratio"].iloc[1] > 2 * table["lipschitz_ratio"].iloc[0]
    held = tradeoff(Handicap(), X, Y, engine=engine, resolving=["a"], cv=2).table
    assert held["counterfactual_effect"].item() == 0


def test_a_graph_is_fitted_on_each_fold_with_text_labels(engine):
    words = Y.map({0: "no", 1: "yes"}).to_numpy()
    estimators = [logistic("z"), logistic("a")]
    table = tradeoff(estimators, X, words, engine=engine.graph, pos_label="yes", cv=2).table
    assert table["counterfactual_effect"].iloc[0] == 0
    assert table["counterfactual_effect"].iloc[1] > 0.1


def test_one_audit_covers_all_folds_and_counts_as_an_audit_does():
    found = tradeoff(Handicap(), X, Y, strengths=[0, 1], confounders="z", cv=3)
    options = {"sensitive": "s", "confounders": "z", "n_draws": 32}
    expected = cf.counterfactual_fairness(Handicap().fit(X, Y), X, **options).expected
    unfair, fair = found.table.iloc[0], found.table.iloc[1]
    assert unfair["counterfactual_harm"] == pytest.approx(expected["harmed"].sum() / 900, abs=0.002)
    assert fair["counterfactual_harm_low"] == 0 < unfair["counterfactual_harm_low"]
    assert found.folds["counterfactual_harm"][:3].mean() == pytest.approx(
        unfair["counterfactual_harm"]
    )
    assert {"assumed_graph", "comparison_groups"} <= {note.kind for note in found.notes}


def test_clusters_stay_in_one_fold_and_count_once():
    rows = np.repeat(np.arange(150), 4)
    people, labels = X.iloc[rows].assign(s=lambda d: d["s"] == "v", person=rows), Y.iloc[rows]
    given = {"estimators": KNeighborsClassifier(1), "X": people, "y": labels, "sensitive": "s"}
    with pytest.warns(cf.AuditWarning, match="rows of one cluster"):
        leaky = tradeoff(**given, cluster="person", cv=KFold(3, shuffle=True, random_state=0))
    assert leaky.table["accuracy"].item() > 0.95
    for cv in (3, GroupKFold(3)):
        row = tradeoff(**given, cluster="person", cv=cv).table.iloc[0]
        accuracy = row["accuracy"]
        assert accuracy < 0.8
        assert row["accuracy_high"] - row["accuracy_low"] == pytest.approx(
            2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 150), rel=0.05
        )
        assert row["demographic_parity_high"] - row["demographic_parity"] > 0.12


def test_unknown_groups_and_a_column_of_weights_are_taken_as_by_an_audit():
    known, weights = np.arange(len(X)) >= 60, np.exp(X["z"] / 2)
    given = X.assign(s=X["s"].where(known), w=weights)
    options = {"estimators": logistic("a"), "sensitive": "s", "cv": 2}
    found = tradeoff(X=given, y=Y, sample_weight="w", unknown="exclude", **options)
    plain = tradeoff(X=X[known], y=Y[known], sample_weight=weights[known], **options)
    pd.testing.assert_frame_equal(found.table, plain.table)


def test_the_frontier_holds_exactly_the_unbeaten(result):
    table = result.table.assign(
        accuracy=[0.9, 0.8, 0.8, 0.7, 0.8], equalized_odds=[0.3, 0.1, 0.2, 0.1, 0.1]
    )
    efficient = replace(result, table=table).frontier("equalized_odds")
    assert list(efficient.index) == list(table.index[[1, 4, 0]])


def test_what_is_not_measured_says_why(result):
    assert result.table["counterfactual_effect"].isna().all()
    with pytest.raises(cf.InputError, match="need `engine`"):
        result.plot(measure="counterfactual_effect")


def test_gaps_do_not_stop_the_lipschitz_measure():
    holes = X.assign(s=X["s"] == "v", z=X["z"].mask(X["z"] > 1))
    found = tradeoff(HistGradientBoostingClassifier(max_iter=3), holes, Y, sensitive="s", cv=2)
    assert (found.table["lipschitz_ratio"] > 0).all()


def test_true_labels_judge_but_do_not_train(result):
    plain = {"plain": logistic("z", "a", "b")}
    found = tradeoff(plain, X, Y, sensitive="s", true_labels=1 - Y, cv=KFold(3))
    assert found.table["accuracy"].item() == pytest.approx(1 - result.table["accuracy"].iloc[0])


def test_strengths_reach_into_pipelines_and_other_parameters():
    estimators = {"nested": Pipeline([("last", Handicap())]), "plain": logistic("a")}
    strengths = {"nested": [0, 1], "plain": {"logisticregression__C": [1e-6, 1.0]}}
    repeated = X.set_axis([0] * len(X))
    table = tradeoff(estimators, repeated, Y.to_numpy(), strengths=strengths, cv=2).table
    assert list(table.index.get_level_values(1)) == ["strength=0", "strength=1", "C=1e-06", "C=1"]
    assert table["demographic_parity"].nunique() == 4
    assert not hasattr(estimators["nested"][-1], "classes_")


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", make_scorer(f1_score, pos_label=0)])
def test_any_scoring_matches_scikit_learn(scoring):
    found = tradeoff(logistic("a"), X, Y, sensitive="s", scoring=scoring, cv=KFold(3))
    peer = cross_val_score(logistic("a"), X, Y, scoring=scoring, cv=KFold(3))
    (name,) = found.scoring
    assert found.folds[name].tolist() == pytest.approx(peer)
    assert found.table[f"{name}_low"].item() < peer.mean() < found.table[f"{name}_high"].item()
    assert name in found.finding


def test_a_threshold_and_weights_reach_every_figure():
    weights, words = np.exp(X["z"].to_numpy() / 2), Y.map({0: "b", 1: "a"})
    settings = {"threshold": 0.7, "sample_weight": weights, "pos_label": "a", "cv": KFold(3)}
    found = tradeoff(logistic("a"), X, words, sensitive="s", scoring=["f1", "accuracy"], **settings)
    given = {"logisticregression__sample_weight": weights}
    chances = cross_val_predict(
        logistic("a"), X, Y, cv=KFold(3), method="predict_proba", params=given
    )
    decided, row = chances[:, 1] > 0.7, found.table.iloc[0]
    assert row["accuracy"] == pytest.approx(np.average(decided == Y, weights=weights))
    assert row["f1"] == pytest.approx(f1_score(Y, decided, sample_weight=weights), abs=0.005)
    assert row["impact_ratio"] == pytest.approx(
        metrics.demographic_parity_ratio(
            Y, decided, sensitive_features=X["s"], sample_weight=weights
        )
    )
    unweighted = tradeoff(Handicap(), X, Y, sample_weight=weights, cv=2)
    assert "unweighted_fit" in {note.kind for note in unweighted.notes}


def test_regressors_are_judged_by_their_mean_scores(engine):
    line = make_pipeline(make_column_transformer(("passthrough", ["a"])), LinearRegression())
    found = tradeoff(line, X, 2 * X["a"], engine=engine, cv=2)
    row = found.frontier().iloc[0]
    assert row["r2"] == pytest.approx(1)
    assert row["weak_demographic_parity"] == pytest.approx(2 * np.ptp(X.groupby("s")["a"].mean()))
    assert row["counterfactual_effect"] == pytest.approx(2, abs=0.2)
    assert "mean scores" in repr(found)
    cut = tradeoff(line, X, 2 * X["a"], sensitive="s", threshold=0, cv=2).table
    assert cut["demographic_parity"].item() == pytest.approx(
        np.ptp((X["a"] > 0).groupby(X["s"]).mean())
    )


def test_it_shows_itself(result):
    again = pickle.loads(pickle.dumps(result))
    assert "The most accurate is plain" in repr(again)
    assert "strength=0.5" in again._repr_html_()
    ax = again.plot(measure="equalized_odds")
    ax.figure.canvas.draw()
    drawn = ax.lines[-1].get_xydata()
    assert np.allclose(drawn, result.frontier("equalized_odds")[["equalized_odds", "accuracy"]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"estimators": {}}, "is empty"),
        ({"estimators": [LinearRegression(), Handicap()]}, "classifier"),
        ({"estimators": [Handicap]}, "instance"),
        ({"estimators": logistic("a")}, "Pass `sensitive`"),
        ({"estimators": logistic("a"), "strengths": [1]}, "No estimator has"),
        ({"strengths": {"Handycap": [1]}}, "Did you mean 'Handicap'"),
        ({"strengths": 3}, "list of values"),
        ({"strengths": [1, 1.0]}, "repeat"),
        ({"scoring": "roc_aux"}, "Did you mean 'roc_auc'"),
        ({"scoring": f1_score}, "make_scorer"),
        ({"threshold": 50}, "below 1"),
        ({"sample_weight": -Y}, "zero or more"),
        ({"treshold": 0.5}, "Did you mean 'threshold'"),
        ({"cv": 1}, "at least 2"),
        ({"cv": ShuffleSplit(5, test_size=0.5, random_state=0)}, "none twice"),
        ({"y": Y.reset_index(drop=True)}, "different indexes"),
        ({"y": pd.Series(np.where(Y, "a", "b"), index=Y.index)}, "pos_label"),
        ({"true_labels": Y + 1}, "which `y` does not"),
        ({"engine": "s -> a"}, "`engine` must be one of"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        tradeoff(**{"estimators": Handicap(), "X": X, "y": Y} | changes)
