"""Keeping people's names out of stored results."""

from collections.abc import Hashable, Iterable

import pandas as pd

from causalfair.analysis.core.question import Question
from causalfair.inputs.tables import holds_numbers

MAX_STORED_LABELS = 100


def unused_identifiers(question: Question, data: pd.DataFrame) -> list[Hashable]:
    """The text columns that neither model nor graph reads, and that tell people apart."""
    used = {*question.engine.graph.nodes, *question.inputs}
    return [name for name, values in data.items() if name not in used and _identifies(values)]


def blanked(data: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """The columns stay, empty, since a model may ask for one that it then ignores."""
    data = data.copy()
    for name in names:
        data[name] = ""
    return data


def _identifies(values: pd.Series) -> bool:
    if isinstance(values.dtype, pd.CategoricalDtype):  # it stores its unused categories too
        values = values.cat.categories.to_series()
    if values.dtype.kind not in "OUS" or holds_numbers(values):
        return False
    return bool(values.dropna().astype(object).map(str).nunique() > MAX_STORED_LABELS)
