"""Counterfactuals of a Dask table, computed when they are asked for."""

from collections.abc import Iterable
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import distinct_rows, spread_sample
from causalfair.inputs.dask.partitions import map_rows
from causalfair.inputs.tables import require_columns

if TYPE_CHECKING:
    from causalfair.engines.base import CounterfactualEngine

_STAND_INS = 1000


def stand_ins(engine: "CounterfactualEngine", table: Any) -> pd.DataFrame:
    """Training rows of every group, typed as the table's own would be. No partition is read."""
    schema, training, empty = engine.schema_, engine.training_, table._meta
    require_columns(empty, engine.nodes_in(empty, needed=()), "The graph's node")
    groups = distinct_rows(training[:, schema.positions(engine.graph.sensitive)])[0]
    rows = training[np.union1d(groups, spread_sample(len(training), _STAND_INS))]
    columns = {}
    for name in (name for name in empty.columns if name in schema.names):
        values, dtype = schema[name].decode(rows[:, schema.names.index(name)]), empty[name].dtype
        if isinstance(dtype, pd.CategoricalDtype):
            listed = table[name].cat.known and values.isin(dtype.categories).all()
            columns[name] = values.astype(dtype if listed else "category")
        elif (dtype.kind in "iufb") == (values.dtype.kind in "iufb"):
            columns[name] = (values.round() if dtype.kind in "iu" else values).astype(dtype)
        else:  # the partitions will say what is wrong with it
            columns[name] = values
    return pd.DataFrame(columns)


def lazy_counterfactual(
    engine: "CounterfactualEngine", table: Any, to: Any, resolving: Iterable[Any]
) -> Any:
    from dask.dataframe.utils import clear_known_categories

    # A copy, so that refitting the engine changes no table that is not yet computed.
    engine, resolving = copy(engine), resolving if isinstance(resolving, str) else list(resolving)
    empty, examples = table._meta, stand_ins(engine, table)
    # This checks the arguments now, and fits whatever the engine had left until it was needed.
    engine.nodes_in(empty, needed=None)
    moved = engine.counterfactual(examples, to, resolving=resolving)
    labelled = [name for name in moved if isinstance(empty[name].dtype, pd.CategoricalDtype)]
    widened = {
        name: dtype
        for name, dtype in moved.dtypes.items()
        if dtype != examples[name].dtype and name not in labelled
    }
    growing = [
        name
        for name in labelled
        if not set(engine.schema_[name].levels or [None]) <= set(empty[name].cat.categories)
    ]
    meta = clear_known_categories(empty.astype(widened), growing, index=False)
    return map_rows(_moved, (engine, to, resolving, widened), table, meta)


def _moved(shared: tuple[Any, ...], rows: pd.DataFrame) -> pd.DataFrame:
    engine, to, resolving, dtypes = shared
    return engine.counterfactual(rows, to, resolving=resolving).astype(dtypes)
