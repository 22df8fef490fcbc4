"""Counterfactuals of a Dask table, computed when they are asked for."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.columns import Schema
from causalfair.inputs.partitions import map_rows


def typed_like(table: Any, schema: Schema, rows: Floats) -> pd.DataFrame:
    """Encoded rows, typed as the table's own would be. No partition is read."""
    empty = table._meta
    columns = {}
    for name in (name for name in empty.columns if name in schema.names):
        values, dtype = schema[name].decode(rows[:, schema.names.index(name)]), empty[name].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            listed = table[name].cat.known and values.dropna().isin(dtype.categories).all()
            columns[name] = values.astype(dtype if listed else "category")
        elif (dtype.kind in "iufb") == (values.dtype.kind in "iufb"):
            whole = values.round() if dtype.kind in "iu" else values
            columns[name] = (
                whole if values.hasnans and isinstance(dtype, np.dtype) else whole.astype(dtype)
            )
        else:  # the partitions will say what is wrong with it
            columns[name] = values
    return pd.DataFrame(columns)


def lazy_counterfactual(
    move: Callable[[pd.DataFrame], pd.DataFrame], table: Any, examples: pd.DataFrame, schema: Schema
) -> Any:
    from dask.dataframe.utils import clear_known_categories

    # This checks the arguments now, and fits whatever the engine had left until it was needed.
    empty, moved = table._meta, move(examples)
    labelled = [name for name in moved if isinstance(empty[name].dtype, pd.CategoricalDtype)]
    widened = {
        name: dtype
        for name, dtype in moved.dtypes.items()
        if dtype != examples[name].dtype and name not in labelled
    }
    growing = [
        name
        for name in labelled
        if not set(schema[name].levels or [None]) <= set(empty[name].cat.categories)
    ]
    meta = clear_known_categories(empty.astype(widened), growing, index=False)
    return map_rows(_moved, (move, widened), table, meta)


def _moved(shared: tuple[Any, ...], rows: pd.DataFrame) -> pd.DataFrame:
    move, dtypes = shared
    return move(rows).astype(dtypes)
