"""What post-processors share: held-out scores, and rules that decide by lot."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, warn
from causalfair.inputs.labels import flat_index, group_index
from causalfair.mitigation.after.scores import (
    Folds,
    ModelScore,
    Score,
    check_prefit,
    fitted_score,
    function_score,
    held_out_scores,
    is_function,
    is_given,
    make_folds,
    serving_models,
    settled,
)
from causalfair.mitigation.base import Classifier
from causalfair.mitigation.learners import fit_learner
from causalfair.mitigation.randomness import check_lottery


class PostProcessor(Classifier):
    """Corrects the scores of a model that it cross-fits, or that is already fitted."""

    estimator: Any
    cv: Any

    def _learn_optional_labels(self, X: pd.DataFrame, y: Any) -> Bools | None:
        """For methods that need labels only to train the model."""
        if y is not None:
            return self._learn_labels(X, y)
        self._require_given_model()
        if not is_function(self.estimator):
            check_prefit(self.estimator)
        classes = getattr(self.estimator, "classes_", [0, 1])
        self._learn_labels(pd.DataFrame({"class": classes}), classes)
        return None

    def _require_given_model(self) -> None:
        if not is_given(self.estimator, self.cv):
            raise InputError(
                'Training the estimator needs `y`. For one that is fitted, pass `cv="prefit"`.'
            )

    def _cross_fit(
        self, X: pd.DataFrame, y: Any, strata: Ints, label: Hashable | None, hard: bool = False
    ) -> tuple[Score, list[Score], Folds]:
        """The final model, and for each fold one that has not seen its held-out rows."""
        if is_given(self.estimator, self.cv):
            given: Score
            if is_function(self.estimator):
                self.estimator_ = self.estimator
                given = function_score(self.estimator, X, self.pos_label)
            else:
                given = fitted = fitted_score(self.estimator, X, label, hard)
                self.estimator_ = fitted.model
            return given, [given], [(np.arange(0), np.arange(len(X)))]
        folds = make_folds(self.cv, X, strata, self._seed)
        self.estimator_ = fit_learner(self.estimator, X, y)
        models = [fit_learner(self.estimator, X.take(rows), y[rows]) for rows, _ in folds]
        fold_models: list[Score] = [ModelScore(model, label, hard) for model in models]
        return ModelScore(self.estimator_, label, hard), fold_models, folds

    def _learn_scores(
        self, X: pd.DataFrame, y: Any, strata: Ints, label: Hashable | None, hard: bool = False
    ) -> Floats:
        """Held-out scores. It also sets `_models`, which score each group from now on."""
        final, fold_models, folds = self._cross_fit(X, y, strata, label, hard)
        self._final, groups = final, self._groups(X)
        # Hard predictions mean the same after a refit, however many rows share them.
        self._models = [
            [final] if hard else serving_models(final, fold_models, X[groups == group])
            for group in range(len(self.groups_))
        ]
        return settled(held_out_scores(fold_models, folds, X))


@dataclass(frozen=True)
class Steps:
    """An acceptance probability that changes where the score passes a cut."""

    cuts: Floats
    levels: Floats  # one more than there are cuts

    def __call__(self, scores: Floats) -> Floats:
        return self.levels[np.searchsorted(self.cuts, scores)]

    @classmethod
    def through(cls, scores: Floats, levels: Floats) -> "Steps":
        """The steps with these levels at these rising scores, cut midway between them."""
        levels = np.round(levels, 12).clip(0, 1) + 0.0
        rises = np.flatnonzero(np.diff(levels))
        return cls(scores[rises] / 2 + scores[rises + 1] / 2, levels[np.r_[0, rises + 1]])


class ThresholdRule(PostProcessor):
    """Accepts with a probability that depends on the group and the score."""

    randomized = True  # `predict` draws from `predict_proba`; it does not cut it at one half

    def _keep_rule(
        self, steps: list[Steps], X: pd.DataFrame, groups: Ints, positive: Bools, scores: Floats
    ) -> None:
        self._steps = steps
        accepted = np.empty(len(X))
        for group, own in enumerate(steps):
            accepted[groups == group] = own(scores[groups == group])
        columns = {
            "selection_rate": accepted,
            "tpr": np.where(positive, accepted, np.nan),
            "fpr": np.where(positive, np.nan, accepted),
            "accuracy": np.where(positive, accepted, 1 - accepted),
            "by_lot": (accepted > 0) & (accepted < 1),
        }
        index = group_index(self.groups_, self._sensitive_names)
        self.rates_ = pd.DataFrame(columns).groupby(groups).mean().set_axis(index)
        owners = np.repeat(np.arange(len(steps)), [len(own.levels) for own in steps])
        self.rule_ = pd.DataFrame(
            {
                "group": flat_index(self.groups_)[owners],
                "score_above": np.concatenate([np.r_[-np.inf, own.cuts] for own in steps]),
                "score_up_to": np.concatenate([np.r_[own.cuts, np.inf] for own in steps]),
                "probability": np.concatenate([own.levels for own in steps]),
            }
        )
        if np.ptp(accepted) == 0:
            warn(
                f"The best rule treats everyone alike: it accepts with probability "
                f"{accepted[0]:g}. The scores say too little in some group, a high score does not "
                "mean the positive class, or one kind of error is too cheap."
            )
        self._check_lottery(X, groups)

    def _check_lottery(self, X: pd.DataFrame, groups: Ints) -> None:
        if X.duplicated().any():
            chance = self._probability(X)
            remedy = "Draw each person's decision from `predict_proba` instead of using `predict`."
            check_lottery(X, groups, chance * (1 - chance), remedy)

    def _probability(self, X: pd.DataFrame) -> Floats:
        groups, accepted = self._groups(X), np.empty(len(X))
        for group in np.unique(groups):
            rows, steps = X[groups == group], self._steps[group]
            chances = [steps(settled(model(rows))) for model in self._models[group]]
            accepted[groups == group] = np.mean(chances, axis=0)
        return accepted

    def _decide(self, X: pd.DataFrame) -> Bools:
        return self._uniforms(X) < self._probability(X)
