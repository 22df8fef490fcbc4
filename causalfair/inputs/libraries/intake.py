"""The columns that a model takes, and the form in which it was trained on them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.tables import holds_numbers, require_columns

Levels = Mapping[Hashable, Sequence[Any]]


@dataclass(frozen=True)
class Intake:
    columns: tuple[Hashable, ...]
    categories: Levels = field(default_factory=dict)  # columns to give as these categories
    allowed: Levels = field(default_factory=dict)  # columns that may hold no other label
    constants: tuple[tuple[int, Hashable, float], ...] = ()  # position, name and value
    formula: bool = False

    def prepare(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.copy(deep=False)
        for name, levels in self.allowed.items():
            if unknown := unknown_labels(rows[name], levels):
                raise unseen(name, unknown, levels)
        for name, levels in self.categories.items():
            rows[name] = rows[name].astype("category").cat.set_categories(levels)
        for position, name, value in self.constants:
            rows.insert(position, name, value)
        return rows

    def feed(self, predict: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> Any:
        rows = self.prepare(rows)
        try:
            return predict(rows)
        except Exception as error:  # each formula engine has error types of its own
            if not self.formula:
                raise
            raise InputError(
                f"The model's formula cannot be evaluated on these rows: {error}\nIt must use "
                "only the table's columns. Otherwise pass a function that calls `predict`."
            ) from error


def unknown_labels(values: pd.Series, levels: Sequence[Any]) -> list[Any]:
    known = set(levels)
    return [label for label in values.dropna().unique().tolist() if label not in known]


def unseen(name: Hashable, unknown: Sequence[Any], levels: Sequence[Any]) -> InputError:
    return InputError(
        f"Column {name!r} holds {listing(unknown, 5)}, which the model never saw. It knows "
        f"{listing(levels, 10)}. Write the labels as in its training data."
    )


def holds_labels(values: pd.Series) -> bool:
    """Text or categories, as opposed to numbers and truth values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    return not (holds_numbers(values) or values.dtype.kind == "b")


def require_numbers(data: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """In place of numbers, a library may read a category's codes, or skip text."""
    if labelled := [name for name in names if holds_labels(data[name])]:
        raise InputError(
            f"The model was trained on numbers in {listing(labelled)}, where the data holds text "
            "or categories. Store them as in its training data, or put the encoder in a Pipeline."
        )


def unnamed(model: object) -> InputError:
    return InputError(
        f"This {type(model).__name__} does not know its columns by name. Fit it on a DataFrame, "
        "or pass a function such as "
        "`lambda rows: model.predict_proba(rows[columns].to_numpy())[:, 1]`."
    )


def find_columns(
    names: Iterable[Any], data: pd.DataFrame, spell: Callable[[Hashable], str] = str
) -> tuple[Hashable, ...]:
    """The data's columns for a model's names; `spell` is how its library rewrites a name."""
    spelled: dict[str, list[Hashable]] = {}
    for column in data.columns:
        spelled.setdefault(spell(column), []).append(column)
    columns = []
    for name in map(str, names):
        first, *others = spelled.get(name, [name])
        if others:
            raise InputError(
                f"The model's input {name!r} could be any of the columns "
                f"{listing([first, *others])}, which its library spells alike. Drop or rename "
                "those that it was not trained on."
            )
        columns.append(first)
    try:
        require_columns(data, columns, "The model's input")
    except InputError as error:
        raise InputError(
            f"{error} If the model was fitted on encoded columns, put the encoder in a Pipeline."
        ) from None
    return tuple(columns)
