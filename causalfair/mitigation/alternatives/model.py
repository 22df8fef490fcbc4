"""An alternative model: the user's estimator, retrained by a recipe and blind to the group."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import EVERY, Floats, Ints
from causalfair.counterfactuals.choosing_engine import fitted_engine
from causalfair.counterfactuals.options import Options
from causalfair.inputs.labels import indicator
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.inputs.tables import check_frame, require_columns
from causalfair.mitigation.base import Correction, Sensitive
from causalfair.mitigation.learners import View, fit_without, tagged_like
from causalfair.scorecard.training import TrainingTable


@dataclass(frozen=True)
class Recipe:
    """What is changed in training.

    `nudges` says, by group and by whether the label is positive, what a positive decision earns.
    Its unit is the cost of one error; for a regressor, the spread of the outcome.
    """

    dropped: tuple[Hashable, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    nudges: Mapping[tuple[Hashable, bool], float] = field(default_factory=dict)
    counterfactual: bool = False  # each row's counterfactual then earns the opposite

    @property
    def strength(self) -> float:
        return float(np.ptp([0.0, *self.nudges.values()]))


class Member(NamedTuple):
    """A trained copy of the estimator, and what it is shown of a table."""

    estimator: Any
    view: View


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains copies of an estimator by recipes. Only a counterfactual one needs the engine."""

    estimator: Any
    table: TrainingTable
    seed: int
    engine: Any = None

    def train(self, recipe: Recipe, rows: Ints) -> Member:
        """Fit a copy on some rows, without the sensitive columns."""
        table = self.table
        estimator = clone(self.estimator).set_params(**recipe.parameters)
        settings = estimator.get_params().items()
        unseeded = [k for k, v in settings if k.split("__")[-1] == "random_state" and v is None]
        estimator.set_params(**dict.fromkeys(unseeded, self.seed))
        X, y, weights = table.X.take(rows), table.y.take(rows), table.weights_of(rows)
        if recipe.nudges:
            by_cell = [
                [recipe.nudges.get((g, y), 0.0) for y in (False, True)] for g in table.labels
            ]
            positive = indicator(y, table.positive).astype(int)
            nudges = np.array(by_cell)[table.groups[rows], positive]
            if table.positive is None:
                y = _shifted(y.astype(float), nudges, weights)
            else:
                X, y, weights = self._cost_sensitive(rows, positive, nudges, recipe.counterfactual)
        if weights is not None and weight_argument(estimator) is None:
            drawn = _resampled(weights, self.seed)
            X, y, weights = X.take(drawn), y.take(drawn), None
        X, y = X.reset_index(drop=True), y.reset_index(drop=True)
        return Member(*fit_without(estimator, X, y, [*table.sensitive, *recipe.dropped], weights))

    def _cost_sensitive(
        self, rows: Ints, positive: Ints, nudges: Floats, counterfactual: bool
    ) -> tuple[pd.DataFrame, pd.Series, Floats]:
        """Label each row with the decision that earns more, and weigh it by how much more.

        This is the reduction of Agarwal et al.
        """
        table, threshold = self.table, self.table.options.cut or 0.5
        X, gains = table.X.take(rows), positive - threshold + nudges
        weights = table.panel.sampling.weights[rows]
        total = weights.sum()
        if counterfactual:
            X, gains = pd.concat([X, self.counterfactuals.loc[rows]]), np.r_[gains, -nudges]
            weights = np.tile(weights, 2)
        # Without nudges these weights are all 1, whatever the threshold.
        costs = weights * np.where(gains > 0, gains / (1 - threshold), -gains / threshold)
        examples = rows[np.where(gains > 0, positive.argmax(), positive.argmin())]
        return X, table.y.take(examples), costs * total / costs.sum()

    @cached_property
    def counterfactuals(self) -> pd.DataFrame:
        """Each row's typical counterfactual in the largest group that is not its own."""
        table, parts = self.table, []
        X, groups = table.X.take(table.usable), table.groups[table.usable]
        first, second = np.argsort(-np.bincount(groups), kind="stable")[:2]
        for target, sent in ((first, groups != first), (second, groups == first)):
            to = X[table.sensitive].iloc[int((groups == target).argmax())].to_dict()
            parts.append(self.engine.counterfactual(X[sent], to, resolving=table.options.resolving))
        return pd.concat(parts)


def _shifted(y: pd.Series, nudges: Floats, weights: Floats | None) -> pd.Series:
    """Move a regressor's targets. Claims and counts are scaled, to keep their sign and total."""
    if y.min() < 0 or not y.any():
        return y + nudges * y.std()
    scaled = y * np.exp(np.clip(nudges * y.std() / y.mean(), -10, 10))
    return scaled * np.average(y, weights=weights) / np.average(scaled, weights=weights)


def _resampled(weights: Floats, seed: int) -> Ints:
    """Draw rows systematically, each as often as its weight says, give or take one."""
    marks = (np.arange(len(weights)) + np.random.default_rng(seed).random()) / len(weights)
    return np.asarray(
        np.minimum((weights.cumsum() / weights.sum()).searchsorted(marks), len(weights) - 1)
    )


def moved(scores: Floats, cut: float, threshold: float | None, model: Any) -> Floats:
    """Move a model's scores, in their order, so that `cut` lands where decisions change.

    A probability has its odds scaled. So has a positive quantity, which thus stays positive.
    """
    if hasattr(model, "predict_proba"):
        factor = (threshold or 0.5) / (1 - (threshold or 0.5)) * (1 - cut) / cut
        return np.asarray(factor * scores / (factor * scores + 1 - scores))
    if threshold is not None and threshold > 0 and cut > 0:
        return scores * (threshold / cut)
    return scores - cut + (threshold or 0.0)


def _has_chances(model: "Alternative") -> bool:
    return hasattr(model.estimator, "predict_proba")


def _has_margins(model: "Alternative") -> bool:
    """Say whether margins are offered. They would not follow probabilities that were moved."""
    stale = model.cut is not None and _has_chances(model)
    return hasattr(model.estimator, "decision_function") and not stale


class Alternative(Correction):
    """A model from `find_alternatives`: your estimator, retrained, or the mean of two such.

    It comes fitted, and needs neither the sensitive columns nor those that it dropped. `fit`
    retrains it in the same way on other rows, such as all of them, and does not search again.

    Attributes
    ----------
    estimators_ : list
        The fitted copies of `estimator`.
    recipes : tuple
        For each copy: its share in the mean, and what was changed to train it.
    cut : float or None
        The estimator's score at which the original's share of people gets the favourable decision.
        Scores are moved so that it lands on the threshold. `fit` keeps it.
    ignored : tuple
        The columns that held the search's weights or clusters, and are no features.
    feature_names_in_ : array
        The columns that it takes.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        sensitive: Sensitive,
        recipes: tuple[tuple[float, Recipe], ...],
        threshold: float | None = None,
        cut: float | None = None,
        pos_label: Hashable | None = None,
        engine: Any = None,
        resolving: Sequence[Any] = (),
        ignored: Sequence[Hashable] = (),
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.recipes = recipes
        self.threshold = threshold
        self.cut = cut
        self.pos_label = pos_label
        self.engine = engine
        self.resolving = resolving
        self.ignored = ignored
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Retrain with the same recipes. `X` must hold the sensitive columns."""
        X = check_frame(X, "X").drop(columns=list(self.ignored), errors="ignore")
        options = Options(
            sensitive=self.sensitive,
            sample_weight=sample_weight,
            pos_label=self.pos_label,
            threshold=self.threshold,
            resolving=self.resolving,
            cluster=False,
        )
        table = TrainingTable.read({"estimator": self.estimator}, X, y, options, engine=self.engine)
        engine = self.engine
        if engine is not None:
            engine = fitted_engine(engine, table.with_outcome(engine), table.weights_of(EVERY))
        trainer = Trainer(self.estimator, table, self.random_state, engine)
        members = [trainer.train(recipe, table.usable) for _, recipe in self.recipes]
        return self._adopt(members, table.positive)

    def predict(self, X: pd.DataFrame) -> NDArray[Any]:
        """Predict a label or a quantity for each row."""
        if is_regressor(self):
            return self._moved(self._mean("predict", X))
        if self.threshold is None and self.cut is None and len(self.recipes) == 1:
            return self._mean("predict", X)
        position = list(self.classes_).index(self._positive)
        if _has_chances(self):
            above = self.predict_proba(X)[:, position] > (self.threshold or 0.5)
        else:
            above = (self.decision_function(X) > 0) == position
        return np.asarray(self.classes_[np.where(above, position, 1 - position)])

    @available_if(_has_chances)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """Score each class. After reweighting, the score is no calibrated probability."""
        chances, position = (
            self._mean("predict_proba", X),
            list(self.classes_).index(self._positive),
        )
        if self.cut is None:
            return chances
        positive = self._moved(chances[:, position])
        return np.column_stack([1 - positive, positive] if position else [positive, 1 - positive])

    @available_if(_has_margins)  # type: ignore[untyped-decorator]
    def decision_function(self, X: pd.DataFrame) -> Floats:
        """Give the estimator's margin; of two, their mean."""
        margins = self._mean("decision_function", X)
        sign = 1 if self.classes_[1] == self._positive else -1
        return sign * self._moved(sign * margins)

    def score(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy, or R² for a regressor."""
        metric = r2_score if is_regressor(self) else accuracy_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def _adopt(self, members: Sequence[Member], positive: Hashable | None) -> Self:
        """Take over estimators that are already trained by the recipes."""
        self.estimators_, self._views = [m.estimator for m in members], [m.view for m in members]
        read = dict.fromkeys(name for view in self._views for name in view.read)
        self.feature_names_in_ = pd.Index(read, tupleize_cols=False).to_numpy(dtype=object)
        self.n_features_in_, self._positive = len(read), positive
        if positive is not None:
            self.classes_ = np.asarray(self.estimators_[0].classes_)
        return self

    def _mean(self, method: str, X: pd.DataFrame) -> NDArray[Any]:
        check_is_fitted(self)
        require_columns(X := check_frame(X, "X"), self.feature_names_in_, "The training column")
        members = zip(self.estimators_, self._views, strict=True)
        found = [np.asarray(getattr(estimator, method)(view(X))) for estimator, view in members]
        shares = [share for share, _ in self.recipes]
        return found[0] if len(found) == 1 else np.asarray(np.average(found, 0, shares))

    def _moved(self, scores: Floats) -> Floats:
        return scores if self.cut is None else moved(scores, self.cut, self.threshold, self)

    def _reads_sensitive(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Any:
        return tagged_like(self.estimator, super().__sklearn_tags__())
