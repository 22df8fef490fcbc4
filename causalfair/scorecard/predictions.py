"""What a model says of some rows, and any scikit-learn scoring of that, without asking it again."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import get_tags

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.counterfactuals.rule import DecisionRule
from causalfair.inputs.errors import InputError, InputTypeError, suggestion
from causalfair.inputs.labels import indicator


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's scores and decisions. In cross-validation, each fold has its own copy of it."""

    scores: Floats  # for the positive class, or a regressor's predictions
    levels: Floats  # of the decisions; see `DecisionRule`
    rule: DecisionRule
    models: tuple[Any, ...]
    fold: Ints  # by row, which of `models` spoke

    @classmethod
    def of(cls, model: Any, X: pd.DataFrame, rule: DecisionRule, positive: Hashable | None) -> Self:
        """Ask a scikit-learn estimator. `positive` is None for a regressor."""
        classes = None
        if rule.class_levels:
            classes = indicator(pd.Series(np.ravel(model.predict(X))), positive).astype(int)
        if positive is None:
            scores = np.asarray(model.predict(X), dtype=float).reshape(len(X))
        elif hasattr(model, "predict_proba"):
            chances = np.asarray(model.predict_proba(X), dtype=float)
            scores = chances[:, list(model.classes_).index(positive)]
        elif classes is None:
            raise InputError("`threshold` cuts a probability, but there is no `predict_proba`.")
        elif hasattr(model, "decision_function"):
            sign = 1.0 if model.classes_[1] == positive else -1.0
            scores = sign * np.ravel(model.decision_function(X))
        else:
            scores = classes * 1.0
        return cls(scores, rule.levels(scores, classes), rule, (model,), np.zeros(len(X), np.intp))

    @classmethod
    def of_folds(cls, folds: list[Self]) -> Self:
        """Put the predictions of several folds one after another."""
        return cls(
            np.concatenate([each.scores for each in folds]),
            np.concatenate([each.levels for each in folds]),
            folds[0].rule,
            tuple(each.models[0] for each in folds),
            np.repeat(np.arange(len(folds)), [len(each.scores) for each in folds]),
        )

    def take(self, rows: Any) -> Self:
        fold = self.fold[rows]
        return replace(self, scores=self.scores[rows], levels=self.levels[rows], fold=fold)

    @property
    def favoured(self) -> Bools:
        """Who gets the most favourable decision."""
        return np.asarray(self.levels == self.rule.best)

    @property
    def positive(self) -> Bools:
        """Who is predicted to be of the positive class."""
        return self.favoured if self.rule.favorable == "high" else ~self.favoured


def read_scoring(scoring: Any, default: str) -> dict[str, Any]:
    """Read `scoring` as a scorer, or its name in scikit-learn, under each column's name."""
    if isinstance(scoring, list | tuple | set) and all(isinstance(s, str) for s in scoring):
        scoring = {name: name for name in (sorted if isinstance(scoring, set) else list)(scoring)}
    elif not isinstance(scoring, Mapping):
        scoring = default if scoring is None else scoring
        scoring = {scoring if isinstance(scoring, str) else "score": scoring}
    for each in scoring.values():
        if isinstance(each, str) and each not in get_scorer_names():
            raise InputError(
                f"`scoring={each!r}` is not one of `sklearn.metrics.get_scorer_names()`."
                f"{suggestion(each, get_scorer_names())}"
            )
        metric = str(getattr(each, "__module__", "")).startswith("sklearn.metrics")
        if not (isinstance(each, str) or callable(each)) or (metric and hasattr(each, "__name__")):
            raise InputTypeError(
                "`scoring` must be a name, a function of (estimator, X, y) such as `make_scorer` "
                f"returns, or a list or dict of those; got {each!r}."
            )
    return dict(scoring) or {default: default}


class Replay:
    """Stands in for the model of one fold, and gives a scorer the predictions already made.

    Asked about another table than `X`, it passes the question on to the model.
    """

    def __init__(
        self, made: Predictions, X: pd.DataFrame | None, positive: Hashable | None, named: bool
    ) -> None:
        """A scorer that is `named`, such as "f1", sees the positive class as 1."""
        self._model, self._X, self._positive = made.models[made.fold[0]], X, positive
        self._answers: dict[str, Any] = {}
        if positive is None:
            self._answers["predict"] = made.scores
            return
        self.classes_ = np.array([0, 1]) if named else np.asarray(self._model.classes_)
        position = 1 if named else list(self.classes_).index(positive)
        if made.rule.decides:
            chosen = np.where(made.positive, position, 1 - position)
            self._answers["predict"] = self.classes_[chosen]
        if hasattr(self._model, "predict_proba"):
            both = np.column_stack([1 - made.scores, made.scores])
            self._answers["predict_proba"] = both if position else both[:, ::-1]
        if named:
            self._answers["decision_function"] = made.scores

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self._model)
        tags.estimator_type = "regressor" if self._positive is None else "classifier"
        return tags

    def __getattr__(self, name: str) -> Any:
        if name not in self._answers:
            return getattr(self._model, name)

        def method(X: pd.DataFrame) -> Any:
            return self._answers[name] if X is self._X else getattr(self._model, name)(X)

        method.__name__ = name  # scikit-learn goes by it
        return method


def replayed_score(
    scorer: Any,
    made: Predictions,
    X: pd.DataFrame,
    y: pd.Series,
    positive: Hashable | None,
    weights: Floats,
) -> float:
    """Score one fold's predictions. `X` is read only by a scorer that is given as a function."""
    named, given = isinstance(scorer, str), {"sample_weight": weights} if np.ptp(weights) else {}
    labels = indicator(y, positive) if named and positive is not None else y
    replay = Replay(made, X, positive, named)
    return float((get_scorer(scorer) if named else scorer)(replay, X, labels, **given))
