"""dowhy.gcm mechanisms as our own. They take their parents as an array, sorted by name."""

from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.schema import decode
from causalfair.inputs.errors import InputError, listing
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.coupling import DiscreteRank, GumbelMax
from causalfair.mechanisms.supplied import KnownEquation, fit_known, refuse_weights


def is_invertible(candidate: object) -> bool:
    return all(hasattr(candidate, name) for name in ("estimate_noise", "evaluate", "clone"))


def fit_invertible(mechanism: Any, sample: Sample) -> Mechanism:
    refuse_weights(sample, mechanism, "Pass a scikit-learn estimator in its place.")
    order = sorted((parent.name for parent in sample.parents), key=str)
    fitted = mechanism.clone()
    fitted.fit(decode(sample.parents, sample.x)[order].to_numpy(), sample.y)
    return fit_known(_equation(fitted, order), sample, type(mechanism).__name__)


def as_fitted(node: Hashable, mechanism: Any, parents: Iterable[Hashable]) -> object:
    """A value for `mechanisms` that uses a fitted gcm mechanism without fitting it again."""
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
    """gcm cannot invert a classifier, so its chances get our couplings."""

    fitted: Any
    order: list[Hashable]

    def mechanism(self, sample: Sample) -> Mechanism:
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
