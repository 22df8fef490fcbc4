"""Reusing a mechanism that some engine in this process has already fitted to the same sample."""

from collections.abc import Callable
from functools import wraps
from pickle import PicklingError
from weakref import WeakValueDictionary

import joblib

from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample

_IN_USE = WeakValueDictionary[tuple[object, str], Mechanism]()


def reused(fit: Callable[[Sample], Mechanism]) -> Callable[[Sample], Mechanism]:
    """Make `fit` return its earlier result for an equal sample, while that is still in use.

    `fit` must depend on the sample alone, and nothing may alter its result. Only a digest of the
    sample is kept, and only a weak reference to the mechanism, so this keeps nothing alive.
    """

    @wraps(fit)
    def fit_once(sample: Sample) -> Mechanism:
        try:
            key = fit, joblib.hash(sample, "sha1")
        except (PicklingError, TypeError, AttributeError):  # a name or label has no pickle
            return fit(sample)
        if (mechanism := _IN_USE.get(key)) is None:
            mechanism = _IN_USE[key] = fit(sample)
        return mechanism

    return fit_once
