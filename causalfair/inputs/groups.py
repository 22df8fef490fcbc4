"""Columns that the caller names, and the groups that they define."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import InputError, listing, plain, warn
from causalfair.inputs.labels import gap_marks_among, group_codes, spelled_alike, warn_of_gap_marks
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


def check_intersections(columns: pd.DataFrame) -> None:
    """Refuse sensitive columns that together make more groups than the limit."""
    if columns.shape[1] > 1 and (count := len(columns.drop_duplicates())) > MAX_GROUPS:
        raise InputError(
            f"The sensitive columns {listing(columns.columns)} make {count:,} groups together; the "
            f"limit is {MAX_GROUPS} groups. Merge rare values, or audit one column at a time."
        )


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
    parts = {part for label in labels for part in (label if isinstance(label, tuple) else [label])}
    warn_of_gap_marks(source[:1].lower() + source[1:], sorted(gap_marks_among(parts)), "group")
    if alike := spelled_alike(labels):
        warn(
            f"{source} holds {listing(alike[0])}, which are spelled nearly alike. They count "
            "as different groups; merge them if they are one."
        )
