"""Columns that the caller names, and the groups that they define."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import InputError, listing, plain, warn
from causalfair.inputs.labels import group_codes, spelled_alike
from causalfair.inputs.tables import check_complete, require_columns

MAX_GROUPS = 100


def named_columns(data: pd.DataFrame, names: Any, argument: str) -> list[Hashable]:
    """One name or several, as a list of the data's columns."""
    if hasattr(names, "ndim") and not isinstance(names, pd.Index) and names.size >= len(data):
        raise InputError(f"`{argument}` takes the names of columns, not their values.")
    columns = list(dict.fromkeys(names)) if is_list_like(names) else [names]
    if not columns:
        raise InputError(f"`{argument}` names no column.")
    require_columns(data, columns, f"In `{argument}`,")
    return columns


def read_groups(columns: pd.DataFrame, source: str) -> tuple[Ints, list[Hashable]]:
    """Each row's group and the sorted labels; several columns intersect."""
    check_complete(columns.items())
    codes, labels = group_codes(columns)
    check_groups(source, labels)
    return codes, labels


def check_groups(source: str, labels: Sequence[Hashable]) -> None:
    if len(labels) < 2:
        raise InputError(
            f"{source} holds one group only ({plain(labels[0])!r}). Use data with at least two."
        )
    if len(labels) > MAX_GROUPS:
        raise InputError(
            f"{source} has {len(labels):,} distinct values; the limit is {MAX_GROUPS} groups. "
            "Bin it first, for example with `pd.cut`, or declare it with `continuous=True`."
        )
    if alike := spelled_alike(labels):
        warn(
            f"{source} holds {listing(alike[0])}, which are spelled nearly alike. They count "
            "as different groups; merge them if they are one."
        )
