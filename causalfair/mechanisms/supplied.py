"""Mechanisms that the user forces or supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer

from causalfair._utils.arrays import Floats, on_distinct
from causalfair._utils.pickling import Portable
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.schema import decode
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.libraries.wrappers import weight_argument
from causalfair.mechanisms.core.base import Description, Mechanism, explained_variance
from causalfair.mechanisms.core.cases import Cases, Draws, Sample
from causalfair.mechanisms.core.coupling import DiscreteRank, GumbelMax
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


class _Equation(Mechanism):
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
        noise = self.equation.noise(decode(self.parents, cases.seen), cases.values)
        moved = self.equation.value(decode(self.parents, cases.changed), noise)
        if failed := int((~np.isfinite(moved)).sum()):
            raise InputError(
                f"The equation for {self.name!r} gave {failed:,} missing or infinite values. "
                "It must be defined for every combination of the parents."
            )
        return moved


class Additive(Mechanism):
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


_Additive = Additive  # as stored engines name it


def fit_linear(sample: Sample) -> Mechanism:
    basis = Basis.of(sample)
    line = least_squares(basis, sample.x, sample.y, sample.weights)
    return Additive(line, sample, "linear", sample.formula())


def fit_known(equation: KnownEquation, sample: Sample, family: str = "known equation") -> Mechanism:
    return _Equation(equation, sample, family)


@dataclass(frozen=True)
class _Estimator:
    """Gives an estimator its parents one-hot, or as they are if it selects columns itself."""

    estimator: Any
    parents: tuple[Column, ...]
    one_hot: bool
    n_levels: int

    def features(self, x: Floats) -> pd.DataFrame:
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
        # No observed level may be impossible, or there would be no noise to infer.
        chances = np.full((len(x), self.n_levels), 1e-9)
        chances[:, self.estimator.classes_] += self.estimator.predict_proba(self.features(x))
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def refuse_weights(sample: Sample, mechanism: object, remedy: str) -> None:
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
    estimator, column, family = clone(estimator), sample.column, type(estimator).__name__
    settings = estimator.get_params()
    estimator.set_params(
        **{k: seed for k, v in settings.items() if k.endswith("random_state") and v is None}
    )
    one_hot = not any(isinstance(part, ColumnTransformer) for part in settings.values())
    fitted = _Estimator(estimator, sample.parents, one_hot, len(column.values))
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
