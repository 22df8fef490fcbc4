"""Training the user's own estimator without some columns, also where it names them."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError
from causalfair.mitigation.learners import fit_learner


@dataclass(frozen=True, eq=False)
class View:
    """What an estimator is shown of a table."""

    columns: tuple[Hashable, ...]
    constants: Mapping[Hashable, Any]  # an array of one value, shown in place of the column's own

    @property
    def read(self) -> list[Hashable]:
        return [name for name in self.columns if name not in self.constants]

    def __call__(self, X: pd.DataFrame) -> pd.DataFrame:
        rows = X[self.read].copy(deep=False)
        for position, name in enumerate(self.columns):
            if name in self.constants:
                rows.insert(position, name, self.constants[name].repeat(len(rows)))
        return rows


def fit_without(
    estimator: Any, X: pd.DataFrame, y: Any, hidden: Collection[Hashable], weights: Floats | None
) -> tuple[Any, View]:
    """A fitted clone that learns nothing from the hidden columns, and what to show it.

    A column is dropped, unless the estimator asks for it. It then gets one value for everyone.
    """
    if set(X.columns) <= set(hidden):
        raise InputError("No column is left to learn from. Add features beside the sensitive ones.")
    settings = list(_settings(estimator))
    texts = {value for value in settings if isinstance(value, str)}
    held = hidden if any(map(_selects_by_position, settings)) else texts.intersection(hidden)
    if len(held) < len(hidden):
        with suppress(LookupError, AttributeError, ValueError):  # its code may ask for a column
            view = _view(X, hidden, held)
            return fit_learner(estimator, view(X), y, weights), view
    view = _view(X, hidden, hidden)
    return fit_learner(estimator, view(X), y, weights), view


def _view(X: pd.DataFrame, hidden: Collection[Hashable], held: Collection[Hashable]) -> View:
    shown = tuple(name for name in X.columns if name in held or name not in hidden)
    return View(shown, {name: X[name].array.take([int(X[name].notna().argmax())]) for name in held})


def _settings(value: Any) -> Iterator[Any]:
    """A value, and all that it holds."""
    yield value
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, Mapping):
        value = (*value, *value.values())
    if isinstance(value, list | tuple | set | pd.Index) or _is_vector(value):
        for part in value:
            yield from _settings(part)


def _is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1


def _selects_by_position(value: Any) -> bool:
    if isinstance(value, list) or _is_vector(value):
        return len(value) > 0 and all(isinstance(part, Integral | np.bool_) for part in value)
    # A column transformer's entry may end in a single position.
    entry = isinstance(value, tuple) and len(value) == 3 and isinstance(value[0], str)
    return isinstance(value, slice | range) or (entry and isinstance(value[2], Integral))
