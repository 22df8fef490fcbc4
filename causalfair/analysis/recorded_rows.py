"""Setting aside the rows that lack a recorded outcome or decision."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.metrics.gap_states import fitted_marks, gap_states


def with_records(
    models: Iterable[Any], data: pd.DataFrame, engine: CounterfactualEngine | None
) -> tuple[pd.DataFrame, list[Note]]:
    """The rows that hold every recorded column among `models`, and a note that counts the rest."""
    lacking = {}
    for name in (each for each in models if isinstance(each, str) and each in data.columns):
        fitted = engine is not None and name in engine.schema_.names
        marks = (np.nan, *fitted_marks(engine.schema_[name])) if engine and fitted else None
        if (rows := gap_states(data[name], marks) > 0).any():
            lacking[name] = rows
    if not lacking:
        return data, []
    if (aside := np.any(list(lacking.values()), axis=0)).all():
        raise InputError(f"No row has a value for {listing(lacking)}.")
    text = (
        f"Set aside for lack of {listing(lacking)}: {aside.sum():,} of {len(data):,} rows. Every "
        "figure describes only the rest, who may differ from them, as accepted applicants do from "
        "refused ones."
    )
    return data[~aside], [Note(text, "set_aside", "caution")]
