"""Mechanisms that the user supplies: equations, estimators, their own classes and dowhy's."""

from collections.abc import Callable, Hashable, Iterable
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer

from causalfair._utils.arrays import Floats, Ints, on_distinct
from causalfair._utils.pickling import Portable
from causalfair.inputs.columns import Column, Kind, decode
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.mechanisms.base import (
    Description,
    DiscreteRank,
    GumbelMax,
    LevelChances,
    Mechanism,
    explained_variance,
)
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.noise import Abduction, Ranks
from causalfair.mechanisms.regression.basis import Basis
from causalfair.mechanisms.regression.likelihood import least_squares


class KnownEquation:
    """A structural equation that is known, not fitted.

    Parameters
    ----------
    function : callable
        ``function(parents)`` gives the column's value less additive noise, from a frame of its
        parents. With `inverse` it is ``function(parents, noise)``, and gives the value itself.
    inverse : callable, optional
        ``inverse(parents, value)`` recovers the noise where that is not additive.

    Examples
    --------
    >>> pay = KnownEquation(lambda parents: 900 * parents["years"])
    >>> savings = KnownEquation(
    ...     lambda parents, rate: rate * parents["pay"],
    ...     inverse=lambda parents, savings: savings / parents["pay"],
    ... )
    """

    def __init__(
        self, function: Callable[..., Any], inverse: Callable[..., Any] | None = None
    ) -> None:
        if not callable(function) or not (inverse is None or callable(inverse)):
            raise InputTypeError("`function` and `inverse` must be functions.")
        self._function = Portable(function)
        self._inverse = None if inverse is None else Portable(inverse)

    def noise(self, parents: pd.DataFrame, value: Floats) -> Floats:
        """The noise that gives `value` under `parents`."""
        if self._inverse is None:
            return value - _numbers(self._function(parents))
        return _numbers(self._inverse(parents, value))

    def value(self, parents: pd.DataFrame, noise: Floats) -> Floats:
        """The value that `noise` gives under `parents`."""
        if self._inverse is None:
            return _numbers(self._function(parents)) + noise
        return _numbers(self._function(parents, noise))

    def __repr__(self) -> str:
        return "KnownEquation(...)"


def _numbers(values: Any) -> Floats:
    return np.asarray(values, dtype=float).reshape(-1)


class _InvertedEquation(Mechanism):
    """Moves a value by a known equation: it recovers the noise, and runs the equation again."""

    random = False

    def __init__(self, equation: KnownEquation, sample: Sample, family: str) -> None:
        self.equation, self.parents, self.name = equation, sample.parents, sample.column.name
        self.description = Description(family, sample.formula())
        again = self._moved(Cases(sample.y, sample.x, sample.x))
        if not np.allclose(again, sample.y, rtol=1e-6, atol=1e-6 * sample.column.scale):
            raise InputError(
                f"The equation for {self.name!r} does not give back the observed values from "
                "their own noise. Check that `inverse` undoes `function`."
            )

    def move(self, cases: Cases, draws: Draws) -> Floats:
        return self._moved(cases)[draws.case]

    def _moved(self, cases: Cases) -> Floats:
        """Move each case, and refuse a result that is missing or infinite."""
        noise = self.equation.noise(decode(self.parents, cases.seen), cases.values)
        moved = self.equation.value(decode(self.parents, cases.changed), noise)
        if failed := int((~np.isfinite(moved)).sum()):
            raise InputError(
                f"The equation for {self.name!r} gave {failed:,} missing or infinite values. "
                "It must be defined for every combination of the parents."
            )
        return moved


class Additive(Mechanism):
    """Moves a value by the change in its predicted mean, and so keeps its residual."""

    random = False

    def __init__(
        self, predict: Callable[[Floats], Floats], sample: Sample, family: str, equation: str
    ) -> None:
        self.predict = predict
        fit = explained_variance(sample.y, predict(sample.x).ravel(), sample.weights)
        self.description = Description(family, equation, fit, "R²")

    def move(self, cases: Cases, draws: Draws) -> Floats:
        shift = (self.predict(cases.changed) - self.predict(cases.seen)).ravel()
        return (cases.values + shift)[draws.case]


def fit_linear(sample: Sample) -> Mechanism:
    basis = Basis.of(sample)
    line = least_squares(basis, sample.x, sample.y, sample.weights)
    return Additive(line, sample, "linear", sample.formula())


def fit_known(equation: KnownEquation, sample: Sample, family: str = "known equation") -> Mechanism:
    return _InvertedEquation(equation, sample, family)


@dataclass(frozen=True)
class _EstimatorLaw:
    """Gives an estimator its parents one-hot, or as they are if it selects columns itself."""

    estimator: Any
    parents: tuple[Column, ...]
    one_hot: bool
    n_levels: int

    def features(self, x: Floats) -> pd.DataFrame:
        """Build the estimator's input: the parents as they are, or one-hot less the first level."""
        frame = decode(self.parents, x)
        if not self.one_hot:
            return frame
        columns = {}
        for parent, values in zip(self.parents, x.T, strict=True):
            if parent.unordered:
                for code, level in list(enumerate(parent.levels))[1:]:
                    columns[f"{parent.name}={level}"] = (values == code).astype(float)
            else:
                raw = frame[parent.name]
                columns[str(parent.name)] = raw if raw.dtype.kind in "iufb" else values
        return pd.DataFrame(columns, index=frame.index).astype(float)

    def mean(self, x: Floats) -> Floats:
        return on_distinct(lambda rows: _numbers(self.estimator.predict(self.features(rows))), x)

    def probabilities(self, x: Floats) -> Floats:
        """Predict the chance of each level, none of them zero."""
        # No observed level may be impossible, or there would be no noise to infer.
        chances = np.full((len(x), self.n_levels), 1e-9)
        chances[:, self.estimator.classes_] += self.estimator.predict_proba(self.features(x))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def refuse_weights(sample: Sample, mechanism: object, remedy: str) -> None:
    """Raise an error if the sample is weighted, for a mechanism that cannot use weights."""
    if sample.weights is not None:
        raise InputError(
            f"{type(mechanism).__name__}, the mechanism of {sample.column.name!r}, cannot use "
            f"`sample_weight`. {remedy}"
        )


def _weights_for(estimator: Any, sample: Sample) -> dict[str, Floats]:
    if (name := weight_argument(estimator)) is None:
        refuse_weights(sample, estimator, "Choose an estimator whose `fit` takes it.")
    return {name: sample.effective_weights} if name and sample.weights is not None else {}


def fit_estimator(estimator: Any, sample: Sample, seed: int) -> Mechanism:
    """Fit a clone of the user's regressor or classifier, and build a mechanism on it."""
    estimator, column, family = clone(estimator), sample.column, type(estimator).__name__
    settings = estimator.get_params()
    estimator.set_params(
        **{k: seed for k, v in settings.items() if k.endswith("random_state") and v is None}
    )
    one_hot = not any(isinstance(part, ColumnTransformer) for part in settings.values())
    fitted = _EstimatorLaw(estimator, sample.parents, one_hot, len(column.values))
    weighted = _weights_for(estimator, sample)
    if not is_classifier(estimator):
        estimator.fit(fitted.features(sample.x), sample.y, **weighted)
        return Additive(fitted.mean, sample, f"{family} with additive noise", sample.formula())
    if not hasattr(estimator, "predict_proba"):
        raise InputTypeError(f"The classifier for {column.name!r} needs `predict_proba`.")
    estimator.fit(fitted.features(sample.x), column.nearest_position(sample.y), **weighted)
    description = Description(family, sample.formula())
    if column.unordered:
        return GumbelMax(fitted.probabilities, description, len(column.values))
    return DiscreteRank(fitted.probabilities, column.values, description)


class Custom(Mechanism):
    """Wraps a `Mechanism` that was written outside the package.

    It fits a copy, and refuses values that would otherwise be decoded into wrong ones.
    """

    def __init__(self, unfitted: Mechanism, sample: Sample) -> None:
        self.column, self.name = sample.column, type(unfitted).__name__
        if not unfitted.takes_weights:
            remedy = "If its `fit` reads `sample.weights`, set `takes_weights = True` on it."
            refuse_weights(sample, unfitted, remedy)
        self.mechanism = deepcopy(unfitted).fit(sample)
        if not isinstance(self.mechanism, Mechanism):
            raise InputTypeError(f"`{self.name}.fit` must return the fitted mechanism.")
        plain = Description(self.name, sample.formula())
        self.description = getattr(self.mechanism, "description", plain)
        self.random = self.mechanism.random

    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Move by the user's mechanism, check the result, and round it to valid values."""
        moved, column = np.asarray(self.mechanism.move(cases, draws), dtype=float), self.column
        fault = f"`{self.name}.move` must return, for each draw of {column.name!r},"
        if moved.shape != draws.case.shape or not np.isfinite(moved).all():
            raise InputError(f"{fault} one finite number. `draws.case` gives each draw's case.")
        if column.kind in (Kind.CONTINUOUS, Kind.POINT_MASS):
            return moved
        if column.unordered and not np.isin(moved, column.values).all():
            raise InputError(f"{fault} the position of a category in the column's `levels`.")
        nearest = column.values[column.nearest_position(moved)]
        return np.where(moved == cases.values[draws.case], moved, nearest)

    def level_chances(self, column: Column) -> LevelChances | None:
        return self.mechanism.level_chances(column)

    def ranks(self, sample: Sample, *, additive: bool = False) -> Ranks | None:
        return self.mechanism.ranks(sample, additive=additive)

    def abduction(self, sample: Sample) -> Abduction:
        return self.mechanism.abduction(sample)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        copies = list[Mechanism]()
        for mechanism in self.mechanism.replicates(sample, count, rng):
            copies.append(other := copy(self))
            other.mechanism = mechanism
        return copies


def is_invertible(candidate: object) -> bool:
    """Whether an object is a gcm mechanism that can recover noise."""
    return all(hasattr(candidate, name) for name in ("estimate_noise", "evaluate", "clone"))


def fit_invertible(mechanism: Any, sample: Sample) -> Mechanism:
    """Fit a clone of an invertible gcm mechanism, and use it as a known equation."""
    refuse_weights(sample, mechanism, "Pass a scikit-learn estimator in its place.")
    order = sorted((parent.name for parent in sample.parents), key=str)
    fitted = mechanism.clone()
    fitted.fit(decode(sample.parents, sample.x)[order].to_numpy(), sample.y)
    return fit_known(_equation(fitted, order), sample, type(mechanism).__name__)


def as_fitted(node: Hashable, mechanism: Any, parents: Iterable[Hashable]) -> object:
    """Wrap a fitted gcm mechanism as a value for `mechanisms` that is not fitted again."""
    if hasattr(mechanism, "causalfair_choice"):  # through gcm, its noise would be drawn at random
        return mechanism.causalfair_choice
    if is_invertible(mechanism):
        return _equation(deepcopy(mechanism), list(parents))
    if hasattr(mechanism, "estimate_probabilities") and hasattr(mechanism, "classifier_model"):
        return FittedClassifier(deepcopy(mechanism), list(parents))
    raise InputError(
        f"The mechanism of {node!r}, a {type(mechanism).__name__}, cannot recover a person's "
        "noise. Give that node an `AdditiveNoiseModel` or a `ClassifierFCM`."
    )


def _equation(fitted: Any, order: list[Hashable]) -> KnownEquation:
    return KnownEquation(partial(_gcm_value, fitted, order), partial(_gcm_noise, fitted, order))


def _gcm_value(fitted: Any, order: list[Hashable], parents: Any, noise: Floats) -> Any:
    return fitted.evaluate(parents[order].to_numpy(), noise)


def _gcm_noise(fitted: Any, order: list[Hashable], parents: Any, value: Floats) -> Any:
    return fitted.estimate_noise(value, parents[order].to_numpy())


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """A fitted gcm classifier. gcm cannot invert one, so its chances get our couplings."""

    fitted: Any
    order: list[Hashable]

    def mechanism(self, sample: Sample) -> Mechanism:
        """Build the mechanism, once the classifier's labels are known to be the column's."""
        column, known = sample.column, list(map(str, self.fitted.classifier_model.classes))
        seen = list(map(str, column.decode(column.values)))
        if set(seen) != set(known):
            raise InputError(
                f"The gcm model knows {column.name!r} as {listing(sorted(known))}, but the data "
                f"hold {listing(sorted(seen))}. Fit on the rows that it was fitted on."
            )
        positions = np.array([known.index(level) for level in seen])
        chances = partial(self._chances, sample.parents, positions)
        description = Description(type(self.fitted).__name__, sample.formula())
        if column.unordered:
            return GumbelMax(chances, description, len(seen))
        return DiscreteRank(chances, column.values, description)

    def _chances(self, parents: tuple[Column, ...], positions: Ints, x: Floats) -> Floats:
        found = self.fitted.estimate_probabilities(decode(parents, x)[self.order].to_numpy())
        chances = found[:, positions] + 1e-9  # an impossible level would leave no noise to infer
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))
