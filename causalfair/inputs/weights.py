"""The weights that go with a table."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.decisions import read_weights
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.labels import group_codes
from causalfair.inputs.tables import align, is_partitioned, only_column, require_columns


def weight_column(data: Any, sample_weight: Any) -> Hashable | None:
    """The column that `sample_weight` names, if it is a name. For a Dask frame it must be."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str) or not hasattr(sample_weight, "__len__"):
        require_columns(data, [sample_weight], "The `sample_weight`")
        name: Hashable = sample_weight
        return name
    if is_partitioned(data):
        raise InputTypeError("With a Dask frame, `sample_weight` must be the name of a column.")
    return None


def weights_of(data: pd.DataFrame, sample_weight: Any) -> Floats | None:
    """By row, in the units in which they were given."""
    if sample_weight is None:
        return None
    name = weight_column(data, sample_weight)
    given = sample_weight if name is None else data[name]
    values = only_column(
        align({"data": data, "sample_weight": given})["sample_weight"], "sample_weight"
    )
    read_weights(values)
    return np.array(values, dtype=float)


def check_groups_weigh(data: pd.DataFrame, sensitive: Sequence[Hashable], weights: Floats) -> None:
    if not weights.any():
        raise InputError("`sample_weight` is 0 in every row.")
    if not sensitive:
        return
    codes, labels = group_codes(data[list(sensitive)])
    if not (sums := np.bincount(codes, weights)).all():
        raise InputError(f"Group {labels[sums.argmin()]!r} has no weight. Drop its rows.")
