"""Any scikit-learn scoring on predictions that are made once, with its sampling error."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import get_tags

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, InputTypeError, suggestion
from causalfair.inputs.labels import indicator

_BATCHES = 20


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a model says about some rows."""

    model: Any
    scores: Floats  # for the positive class, or a regressor's predictions
    decisions: Bools | None

    @classmethod
    def of(
        cls, model: Any, X: pd.DataFrame, positive: Hashable | None, threshold: float | None
    ) -> Self:
        """`positive` is None for a regressor."""
        scores: Any
        if positive is None:
            scores = np.asarray(model.predict(X), dtype=float).reshape(len(X))
            return cls(model, scores, None if threshold is None else scores > threshold)
        position = list(model.classes_).index(positive)
        if hasattr(model, "predict_proba"):
            scores = np.asarray(model.predict_proba(X), dtype=float)[:, position]
            if threshold is not None:
                return cls(model, scores, scores > threshold)
        elif threshold is not None:
            raise InputError("`threshold` cuts a probability, but there is no `predict_proba`.")
        elif hasattr(model, "decision_function"):
            scores = np.ravel(model.decision_function(X)) * (1.0 if position else -1.0)
        else:
            scores = None
        decided = indicator(pd.Series(np.ravel(model.predict(X))), positive)
        return cls(model, decided if scores is None else scores, decided == 1)

    def of_rows(self, rows: Any, model: Any = None) -> "Outputs":
        decisions = None if self.decisions is None else self.decisions[rows]
        return Outputs(model, self.scores[rows], decisions)


def read_scoring(scoring: Any, default: str) -> dict[str, Any]:
    """By the name of its column, each scorer or its name in scikit-learn."""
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
    """Stands in for a model, and gives a scorer the outputs that are already known."""

    def __init__(self, outputs: Outputs, positive: Hashable | None) -> None:
        self._outputs, self._positive = outputs, positive
        self._table: pd.DataFrame | None = None
        self._answers: dict[str, Any] = {}
        self.asked: set[str] = set()  # the methods that scorers have called

    def evaluate(self, scorer: Any, X: pd.DataFrame, y: Any, weights: Any, kept: Any) -> float:
        """The score of the rows `kept`. A scorer given by name sees the positive class as 1."""
        model, scores = self._outputs.model, self._outputs.scores[kept]
        named, y = isinstance(scorer, str), y.iloc[kept]
        self._table, self._answers = None if named else X.iloc[kept], {"predict": scores}
        if self._positive is not None:
            self.classes_ = np.array([0, 1]) if named else np.asarray(model.classes_)
            position = 1 if named else list(self.classes_).index(self._positive)
            self._answers = {}
            if (decided := self._outputs.decisions) is not None:
                chosen = np.where(decided[kept], position, 1 - position)
                self._answers["predict"] = self.classes_[chosen]
            if hasattr(model, "predict_proba"):
                both = np.column_stack([1 - scores, scores])
                self._answers["predict_proba"] = both if position else both[:, ::-1]
            if named:
                y, self._answers["decision_function"] = indicator(y, self._positive) * 1, scores
        given = {} if weights is None else {"sample_weight": weights[kept]}
        return float((get_scorer(scorer) if named else scorer)(self, self._table, y, **given))

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self._outputs.model)
        tags.estimator_type = "regressor" if self._positive is None else "classifier"
        return tags

    def __getattr__(self, name: str) -> Any:
        if name not in self._answers:
            return getattr(self._outputs.model, name)

        def method(X: pd.DataFrame) -> Any:
            self.asked.add(name)
            known = X is self._table
            return self._answers[name] if known else getattr(self._outputs.model, name)(X)

        method.__name__ = name  # scikit-learn goes by it
        return method


def jackknifed(measure: Callable[[Ints], float], n_rows: int) -> Floats:
    """The measure on all rows, and then without each of twenty batches, the same for any model."""
    batch = _batches(n_rows)
    return np.array([measure(np.flatnonzero(batch != k)) for k in range(-1, _BATCHES)])


def jackknifed_mean(values: Any, weights: Floats | None) -> Floats:
    batch, weights = _batches(len(values)), np.ones(len(values)) if weights is None else weights
    sums, sizes = (np.bincount(batch, each, _BATCHES) for each in (weights * values, weights))
    return np.asarray((sums.sum() - np.r_[0, sums]) / (sizes.sum() - np.r_[0, sizes]))


def _batches(n_rows: int) -> Ints:
    return np.random.default_rng(0).permutation(n_rows) % _BATCHES


def with_interval(name: str, values: Floats) -> dict[str, float]:
    """A figure and its 95% interval, from what `jackknifed` gives or a difference of two."""
    reach = stats.t.isf(0.025, _BATCHES - 1) * np.sqrt((_BATCHES - 1) * values[1:].var())
    return {name: values[0], f"{name}_low": values[0] - reach, f"{name}_high": values[0] + reach}
