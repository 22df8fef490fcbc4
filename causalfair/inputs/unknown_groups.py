"""Rows whose group is not recorded."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.tables import is_partitioned


def check_known(data: pd.DataFrame, sensitive: Sequence[Hashable]) -> None:
    counts = {name: int(data[name].isna().sum()) for name in sensitive if name in data.columns}
    if faults := [f"{name!r} has {count:,} missing" for name, count in counts.items() if count]:
        raise InputError(
            f"Some groups are unknown: {'; '.join(faults)}. No row is dropped for you: drop those "
            "rows, make 'missing' a group, or pass `unknown='exclude'` to `audit` or "
            "`counterfactual_fairness`, which then set them aside and count them."
        )


def known_rows(data: Any, sensitive: Sequence[Hashable]) -> tuple[Any, int]:
    """A mask of the rows whose group is known, and how many others there are.

    A Dask frame is read once for the count, and its mask is lazy.
    """
    known = data[list(sensitive)].notnull().all(axis=1)
    counts = known.value_counts()
    counts = (counts.compute() if is_partitioned(data) else counts).to_dict()
    if counts.get(False) and not counts.get(True):
        raise InputError("The group is unknown in every row, so nobody can be audited.")
    return known, int(counts.get(False, 0))
