"""The groups that a table's columns define, and the rows whose group or decision is unknown."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import InputError, listing, plain, warn
from causalfair.inputs.labels import (
    gap_marks_among,
    group_codes,
    spelled_alike,
    spoken,
    warn_of_gap_marks,
)
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import read_quantity
from causalfair.inputs.tables import check_complete, is_partitioned, require_columns, with_gaps

MAX_GROUPS = 100


def named_columns(data: pd.DataFrame, names: Any, argument: str) -> list[Hashable]:
    """Read one name or several as a list of the data's columns."""
    if hasattr(names, "ndim") and not isinstance(names, pd.Index) and names.size >= len(data):
        raise InputError(f"`{argument}` takes the names of columns, not their values.")
    columns = list(dict.fromkeys(names)) if is_list_like(names) else [names]
    if not columns:
        raise InputError(f"`{argument}` names no column.")
    require_columns(data, columns, f"In `{argument}`,")
    return columns


def read_groups(columns: pd.DataFrame, source: str) -> tuple[Ints, list[Hashable]]:
    """Give each row's group and the sorted labels. Several columns intersect."""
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
    """Refuse too few or too many groups, and warn of labels that may be slips or gaps."""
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


def read_roles(
    data: Any, groups: Sequence[Hashable], scores: Sequence[Hashable], outcome: Hashable | None
) -> tuple[Any, list[Note]]:
    """Read the columns that an audit counts by, and say what was read otherwise than stored.

    `scores` are recorded scores or decisions, and continuous attributes. In all these columns a
    usual mark such as "NA" becomes a gap, and in `scores` numbers become plain numbers. A Dask
    frame is changed lazily, and gives no notes.
    """
    data, notes = data.copy(), []
    for name in dict.fromkeys([*scores, *groups, outcome]):
        if name not in data.columns:
            continue
        values, in_memory = data[name], not is_partitioned(data)
        quantity = read_quantity(values, dates=False) if in_memory and name in scores else None
        if quantity is not None:
            data[name] = quantity.numbers(values)
            notes += quantity.notes()
        elif values.dtype.kind in "OU":
            data[name], found = with_gaps(values, f"Column {name!r}")
            notes += found
        if in_memory and name in groups and data[name].isin(["None"]).any():
            text = f"'None' in {name!r} counts as a group. If it marks a gap, make it one."
            notes.append(Note(text, "gap_marks", "caution"))
    return data, notes


def check_known(data: pd.DataFrame, sensitive: Sequence[Hashable]) -> None:
    """Refuse a table in which someone's group is missing."""
    counts = {name: int(data[name].isna().sum()) for name in sensitive if name in data.columns}
    if faults := [f"{name!r} has {count:,} missing" for name, count in counts.items() if count]:
        raise InputError(
            f"Some groups are unknown: {'; '.join(faults)}. No row is dropped for you: drop those "
            "rows, make 'missing' a group, or pass `unknown='exclude'` to `audit` or "
            "`counterfactual_fairness`, which then set them aside and count them."
        )


def check_decided(data: pd.DataFrame, recorded: Sequence[Hashable]) -> None:
    """Refuse a table in which someone's recorded score or decision is missing."""
    for name in recorded:
        if count := int(data[name].isna().sum()):
            raise InputError(
                f"The recorded column {name!r} has {count:,} missing. No row is dropped for you: "
                "pass `unknown='exclude'` to set those rows aside and count them."
            )


def known_rows(data: Any, sensitive: Sequence[Hashable]) -> tuple[Any, int]:
    """Give a mask of the rows whose group is known, and count the others.

    A Dask frame is read once for the count, and its mask is lazy.
    """
    known = data[list(sensitive)].notnull().all(axis=1)
    counts = known.value_counts()
    counts = (counts.compute() if is_partitioned(data) else counts).to_dict()
    if counts.get(False) and not counts.get(True):
        raise InputError("The group is unknown in every row, so nobody can be audited.")
    return known, int(counts.get(False, 0))


def decided_rows(
    data: Any, known: Any, groups: Sequence[Hashable], recorded: Sequence[Hashable]
) -> tuple[Any, list[Note]]:
    """Narrow the mask `known` to the rows with a recorded score, and count the others by group."""
    if not recorded:
        return known, []
    decided = data[list(recorded)].notnull().all(axis=1)
    rest = data[known & ~decided][list(groups or recorded)]
    rest = rest.compute() if is_partitioned(rest) else rest
    if not len(rest):
        return known, []
    if not is_partitioned(data) and len(rest) == known.sum():
        raise InputError(f"No row has a value for {listing(recorded)}.")
    text = f"Set aside for lack of {listing(recorded)}: {len(rest):,} more "
    text += "row" if len(rest) == 1 else "rows"
    if groups:
        codes, labels = group_codes(rest)
        counts = pd.Series(codes).value_counts().head(5)
        text += f" ({', '.join(f'{n:,} in group {spoken(labels[i])}' for i, n in counts.items())})"
    text += ". Every figure describes only the rest, who may differ from them."
    return known & decided, [Note(text, "set_aside", "caution")]
