"""Deciding for likely victims of direct discrimination as if they were in the best-off group."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.labels import find_group, group_index
from causalfair.inputs.settings import Favorable, check_favorable, check_share
from causalfair.mitigation.after.base import (
    ModelScore,
    PostProcessor,
    Score,
    held_out_scores,
    settled,
)
from causalfair.mitigation.base import Sensitive
from causalfair.mitigation.encoding import FeatureEncoder

_CUTOFFS = 41


class IndividualGroupDebiaser(PostProcessor):
    """Give people whom the model penalises for their group the reference's decision (Lohia).

    For each group, a detector learns whose score would gain more than a cut-off if only the
    group were changed. The largest cut-off that brings the group's rate close to the reference's
    is kept. The reference group never changes. A model that does not read the sensitive column
    cannot be corrected in this way.

    Parameters
    ----------
    estimator : classifier or function, optional
        A function returns probabilities, which are cut at one half.
    sensitive : column name or list of them
    reference : group label, optional
        By default, the group that gets the favourable decision most often.
    tolerance : float
        Each group's rate of favourable decisions, over the reference's, should lie between
        ``1 - tolerance`` and its inverse. Where it cannot, `fit` warns and takes the closest.
    favorable : {"high", "low"}
        Whether the positive class is good or bad for the person.
    cv, pos_label, random_state
        As in `GroupThresholds`. A model that is already fitted needs no `y`.

    Attributes
    ----------
    reference_ : group label
    rates_ : DataFrame
        By group, on held-out scores: ``cutoff``, the share ``flagged``, ``ratio_before`` and
        ``ratio_after``.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        reference: Hashable | None = None,
        tolerance: float = 0.2,
        favorable: Favorable = "high",
        cv: Any = 5,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.reference = reference
        self.tolerance = tolerance
        self.favorable = favorable
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Get held-out scores in both groups, and train a detector for each group."""
        check_share("tolerance", self.tolerance, ends=False)
        check_favorable(self.favorable)
        X = self._learn_columns(X)
        groups = self._learn_groups(X)
        if self.reference is not None:
            find_group(self.reference, self.groups_, "`X`")
        positive = self._learn_optional_labels(X, y)
        strata = groups if positive is None else 2 * groups + positive
        labels = None if positive is None else self._labels(positive)
        self._final, models, folds = self._cross_fit(
            X, labels, strata, self.classes_[self._positive]
        )

        def held_out(rows: pd.DataFrame) -> tuple[Floats, Bools]:
            scores = held_out_scores(models, folds, rows)
            if scores.min() < 0 or scores.max() > 1:
                raise InputError("The scores must be probabilities, between 0 and 1.")
            accepted = held_out_scores([_decisions(model) for model in models], folds, rows) > 0.5
            scores = settled(scores)
            return (scores, accepted) if self.favorable == "high" else (-scores, ~accepted)

        scores, favoured = held_out(X)
        rates = np.bincount(groups, favoured) / np.bincount(groups)
        best = int(rates.argmax()) if self.reference is None else self.groups_.index(self.reference)
        self.reference_ = self.groups_[best]
        if rates[best] == 0:
            raise InputError(
                f"Nobody in group {self.reference_!r} gets the favourable decision, so there is "
                "no rate to compare with. Check `favorable`, `reference` and the model."
            )
        self._reference_row = self._sensitive_part(X)[groups == best].head(1)
        new_scores, new_favoured = held_out(self._as_reference(X))
        self._detectors: dict[int, Any] = {}
        found = []
        for group in range(len(self.groups_)):
            rows = groups == group
            gains = new_scores[rows] - scores[rows]
            outcomes = np.array([favoured[rows], new_favoured[rows]]) / rates[best]
            found.append(self._search(group, self._features(X[rows]), gains, outcomes))
        index = group_index(self.groups_, self._sensitive_names)
        self.rates_ = pd.DataFrame(found, index, ["cutoff", "flagged", "ratio_after"])
        self.rates_.insert(2, "ratio_before", rates / rates[best])
        return self

    def _search(
        self, group: int, features: pd.DataFrame, gains: Floats, outcomes: Floats
    ) -> tuple[float, float, float]:
        """Keep the detector of the largest cut-off that is good enough, or else of the closest."""
        cutoffs = np.unique(np.r_[np.quantile(gains, np.linspace(0, 1, _CUTOFFS)), 0.0].clip(0))
        closest, found = np.inf, (np.inf, 0.0, 0.0)
        for cutoff in [np.inf, *cutoffs[::-1]]:
            biased = gains > cutoff
            detector: Any = bool(biased[0])
            if np.ptp(biased.astype(int)):
                detector = _detector().fit(features, biased)
            flagged = _flags(detector, features)
            ratio = float(np.where(flagged, outcomes[1], outcomes[0]).mean())
            miss = max(1 - self.tolerance - min(ratio, 1 / max(ratio, 1e-12)), 0.0)
            if miss < closest:
                closest, found = miss, (cutoff, float(flagged.mean()), ratio)
                self._detectors[group] = detector
            if miss == 0:
                return found
        cause = "" if gains.any() else " The model does not seem to read the sensitive column."
        warn(
            f"Group {self.groups_[group]!r} gets the favourable decision at {found[2]:.2f} times "
            f"the rate of {self.reference_!r}, and no cut-off brings that within `tolerance`."
            f"{cause} For a gap that comes through other columns, use `GroupThresholds`."
        )
        return found

    def _as_reference(self, X: pd.DataFrame) -> pd.DataFrame:
        """Copy the rows with the sensitive columns set to the reference group."""
        result = X.copy()
        for name, value in self._reference_row.items():
            result[name] = pd.Series(value.array.repeat(len(X)), X.index, dtype=value.dtype)
        return result

    def _corrected(self, score: Score, X: pd.DataFrame) -> Floats:
        """Score the rows, those that a detector flags as if they were in the reference group."""
        groups: Ints = self._groups(X)
        flagged = np.zeros(len(X), dtype=bool)
        for group in np.unique(groups):
            rows = groups == group
            flagged[rows] = _flags(self._detectors[group], self._features(X[rows]))
        scores = np.array(score(X))
        if flagged.any():
            scores[flagged] = score(self._as_reference(X[flagged]))
        return scores

    def _probability(self, X: pd.DataFrame) -> Floats:
        return self._corrected(self._final, X)

    def _decide(self, X: pd.DataFrame) -> Bools:
        return self._corrected(_decisions(self._final), X) > 0.5


def _decisions(score: Score) -> Score:
    """Switch a classifier's score to its own decisions, which need not cut it at one half."""
    return replace(score, hard=True) if isinstance(score, ModelScore) else score


def _detector() -> Any:
    fill = SimpleImputer(strategy="constant", fill_value=0, keep_empty_features=True)
    return make_pipeline(FeatureEncoder(keep_missing=True), fill, LogisticRegression(max_iter=1000))


def _flags(detector: Any, features: pd.DataFrame) -> Bools:
    if isinstance(detector, bool):
        return np.full(len(features), detector)
    return np.asarray(detector.predict(features), dtype=bool)
