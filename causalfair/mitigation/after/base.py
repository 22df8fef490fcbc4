"""What post-processors share: the scores that they learn from, and the models that give them."""

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.model_selection import check_cv
from sklearn.utils import RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Bools, Floats, Ints, spread_sample
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.libraries.output import Output
from causalfair.inputs.libraries.reading import read_model
from causalfair.inputs.models import make_scorer
from causalfair.inputs.one_hot import is_numeric
from causalfair.inputs.settings import check_choice, check_count
from causalfair.inputs.tables import check_complete
from causalfair.mitigation.base import Classifier, read_target
from causalfair.mitigation.learners import check_classes, fit_learner, positive_score

Score: TypeAlias = Callable[[pd.DataFrame], Floats]
Folds: TypeAlias = list[tuple[Ints, Ints]]

_PROBE_ROWS = 500
_COARSE_SHARE, _COARSE_ROWS = 0.02, 5


@dataclass(frozen=True)
class ModelScore:
    """Calls a fitted estimator for one number per row. Without a `label` it is a regressor."""

    model: Any
    label: Hashable | None
    hard: bool = False
    columns: tuple[Hashable, ...] | None = None
    output: Output | None = None  # for a model that the user fitted, in whichever library

    def __call__(self, X: pd.DataFrame) -> Floats:
        """Score rows: a regressor's prediction, the chance of `label`, or 0 and 1 if `hard`."""
        rows = X if self.columns is None else X[list(self.columns)]
        output = self.output or Output(self.model.predict)
        if output.predict is not None and self.label is None:
            scores = np.asarray(output.predict(rows), dtype=float).reshape(len(X))
        elif output.predict is not None and self.hard:
            scores = np.asarray(np.ravel(output.predict(rows)) == self.label, dtype=float)
        elif output.chances is not None:
            chances = np.asarray(output.chances(rows), dtype=float)
            scores = chances[:, list(output.classes).index(self.label)]
            scores = (scores > 0.5) * 1.0 if self.hard else scores
        else:
            scores = positive_score(self.model, rows, self.label)
        if not np.isfinite(scores).all():
            check_complete([("the model's output", pd.Series(scores))])
        return scores


def settled(scores: Floats) -> Floats:
    """Round off the last bits of scores, which vary with the batch and would split ties."""
    fraction, exponent = np.frexp(scores)
    return np.asarray(np.ldexp(np.round(fraction * 2**40) / 2**40, exponent))


def is_function(estimator: Any) -> bool:
    """Whether scores come from a function or a recorded column."""
    return isinstance(estimator, str) or (callable(estimator) and not hasattr(estimator, "fit"))


def is_given(estimator: Any, cv: Any) -> bool:
    """Whether the model is used as it stands."""
    if isinstance(cv, str):
        check_choice("cv", cv, ("prefit",))
    return isinstance(cv, str) or isinstance(estimator, FrozenEstimator) or is_function(estimator)


def function_score(function: Any, X: pd.DataFrame, pos_label: Hashable | None) -> Score:
    """Wrap a function, or the name of a recorded column, as a checked score."""
    return make_scorer(function, X, X.take(spread_sample(len(X), _PROBE_ROWS)), pos_label, None)


def fitted_score(model: Any, X: pd.DataFrame, label: Hashable | None, hard: bool) -> ModelScore:
    """Wrap a copy of a fitted model, which is given just the columns that it was fitted on."""
    check_prefit(model)
    model = deepcopy(model)
    intake, output = read_model(model, X)
    if label is not None:
        check_classes(model, output.classes, label)
    elif output.predict is None:
        raise InputTypeError(f"`estimator` must be a regressor; got {type(model).__name__}.")
    return ModelScore(model, label, hard, intake.columns, output)


def check_prefit(model: Any) -> None:
    """Refuse an estimator that is not fitted."""
    if hasattr(model, "predict") and not hasattr(model, "fit"):  # a booster, or a fit's results
        return
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        raise InputError(
            '`cv="prefit"` needs a fitted estimator. Cloning, as in a grid search, forgets the '
            "fit: there, wrap it in `sklearn.frozen.FrozenEstimator`."
        ) from None


def make_folds(cv: Any, X: pd.DataFrame, strata: Ints, seed: int) -> Folds:
    """Turn `cv` into training and held-out positions. A count spreads each stratum evenly."""
    if isinstance(cv, Integral | float) or cv is None:
        count: Any = cv
        check_count("cv", count, 2, len(X))
        order = np.lexsort([np.random.default_rng(seed).random(len(X)), strata])
        fold = np.argsort(order) % count
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]
    folds = [(np.asarray(a), np.asarray(b)) for a, b in check_cv(cv).split(X, strata)]
    held_out = np.sort(np.concatenate([np.empty(0), *(test for _, test in folds)]))
    if not np.array_equal(held_out, np.arange(len(X))):
        raise InputError("`cv` must hold out every row exactly once, as `KFold` does.")
    return folds


def held_out_scores(models: Sequence[Score], folds: Folds, X: pd.DataFrame) -> Floats:
    """Score each row by the model of the fold that holds it out."""
    scores = np.empty(len(X))
    for model, (_, rows) in zip(models, folds, strict=True):
        if len(rows):
            scores[rows] = model(X.take(rows))
    return scores


def serving_models(final: Score, fold_models: Sequence[Score], X: pd.DataFrame) -> list[Score]:
    """Choose the models that will score one group's new rows.

    As a rule that is the one trained on all rows. But where many rows share a score, as in a
    small tree, a refit moves them across a threshold all at once. Only the models that gave the
    held-out scores then keep parity, so each row gets one of those by lot.
    """
    largest = np.unique(settled(final(X)), return_counts=True)[1].max()
    coarse = largest >= max(_COARSE_ROWS, _COARSE_SHARE * len(X))
    return list(fold_models) if coarse else [final]


class PostProcessor(Classifier):
    """Corrects the scores of a model that it cross-fits, or that is already fitted."""

    estimator: Any
    cv: Any

    def _learn_optional_labels(self, X: pd.DataFrame, y: Any) -> Bools | None:
        """Read the labels or, without `y`, take the classes from a model that is already fitted."""
        if y is not None:
            return self._learn_labels(X, y)
        self._require_given_model()
        if not is_function(self.estimator):
            check_prefit(self.estimator)
        classes = getattr(self.estimator, "classes_", [0, 1])
        self._learn_labels(pd.DataFrame({"class": classes}), classes)
        return None

    def _require_given_model(self) -> None:
        """Refuse an estimator that would have to be trained, where there is no `y`."""
        if not is_given(self.estimator, self.cv):
            raise InputError(
                'Training the estimator needs `y`. For one that is fitted, pass `cv="prefit"`.'
            )

    def _cross_fit(
        self, X: pd.DataFrame, y: Any, strata: Ints, label: Hashable | None, hard: bool = False
    ) -> tuple[Score, list[Score], Folds]:
        """Return the final model, one for each fold without its held-out rows, and the folds."""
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
        """Compute held-out scores, and set `_models`, which score each group from now on."""
        final, fold_models, folds = self._cross_fit(X, y, strata, label, hard)
        self._final, groups = final, self._groups(X)
        # Hard predictions mean the same after a refit, however many rows share them.
        self._models = [
            [final] if hard else serving_models(final, fold_models, X[groups == group])
            for group in range(len(self.groups_))
        ]
        return settled(held_out_scores(fold_models, folds, X))


def _classifies(self: "Rescorer") -> bool:
    model = self.estimator
    tagged = hasattr(model, "__sklearn_tags__") and not isinstance(model, type)
    return not (is_function(model) or (tagged and is_regressor(model)))


class Rescorer(PostProcessor):
    """A post-processor that changes scores, of a classifier or a regressor.

    `_probability` gives the new score, whether or not it is a probability.
    """

    def predict(self, X: pd.DataFrame) -> NDArray[Any]:
        """A classifier's label, or else the corrected score."""
        return super().predict(X) if _classifies(self) else self._probability(self._read(X))

    @available_if(_classifies)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """The corrected probability of each class, in the order of ``classes_``."""
        return super().predict_proba(X)

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or else R²."""
        if _classifies(self):
            return float(super().score(X, y, sample_weight))
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if not _classifies(self):
            tags.estimator_type = "regressor"
            tags.classifier_tags, tags.regressor_tags = None, RegressorTags()
        return tags

    def _learn_target(self, X: pd.DataFrame, y: Any) -> tuple[Any, Hashable | None, Bools | None]:
        """Read `y`; return what to train on and, for a classifier, the positive class and rows."""
        if _classifies(self):
            positive = self._learn_optional_labels(X, y)
            target = None if positive is None else self._labels(positive)
            return target, self.classes_[self._positive], positive
        if y is None:
            self._require_given_model()
        if y is None or is_function(self.estimator):
            return None, None, None
        if not is_numeric(numbers := read_target(X, y)):
            raise InputError(f"A regressor needs numbers, but `y` has dtype {numbers.dtype}.")
        return np.asarray(numbers, dtype=float), None, None
