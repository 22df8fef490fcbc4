"""Steps that several follow-ups take: leaving rows out, and choosing the group to speak of."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.metrics.gap_states import fitted_marks, gap_states


def some_rows(question: Question, rows: Ints) -> Question:
    """Ask the same question about some of its rows, which keep their clusters."""
    clusters = question.clusters and replace(
        question.clusters, codes=pd.factorize(question.clusters.codes[rows])[0]
    )
    return replace(question.take(rows), clusters=clusters)


def with_records(model: Any, data: pd.DataFrame, engine: Any) -> tuple[Bools, list[Note]]:
    """Mark the rows that have a value, if `model` names a column, and count the rest in a note."""
    if not isinstance(model, str) or model not in data.columns:
        return np.ones(len(data), dtype=bool), []
    marks = None
    fitted = isinstance(engine, CounterfactualEngine) and engine.__sklearn_is_fitted__()
    if fitted and model in engine.schema_.names:
        marks = (np.nan, *fitted_marks(engine.schema_[model]))
    if not (kept := gap_states(data[model], marks) == 0).any():
        raise InputError(f"No row has a value for {model!r}.")
    text = (
        f"Set aside for lack of {model!r}: {(~kept).sum():,} of {len(data):,} rows. Every "
        "figure describes only the rest, who may differ from them, as accepted applicants do from "
        "refused ones."
    )
    return kept, [] if kept.all() else [Note(text, "set_aside", "caution")]


def most_harmed(result: CounterfactualResult, but: int | None = None) -> int:
    """Find the group that an audit shows to be harmed most, leaving out the group `but`.

    As in the finding, harm that is beyond chance comes first, and then the number of people or,
    without decisions, the mean loss of score.
    """
    question, table = result._question, result.expected.set_axis(result._totals.index)
    assert question.comparison is not None
    target = question.comparison[table.index]
    table = table[(target >= 0) & ~question.stays[table.index, target] & (table.index != but)]
    if table.empty:
        raise InputError("The audit compares no group with another.")
    if question.rule.decides:
        size = table["harmed"] / table["n"] * table.get("weight", table["n"])
        keys = [size, table["harmed"] >= table["favored"], table["harmed_low"] > 0]
    else:
        size = question.rule.sign * table["mean_effect"]
        keys = [size, (size > 0) & (table["mean_effect_low"] * table["mean_effect_high"] > 0)]
    return int(table.index[np.lexsort(keys)[-1]])
