"""An audit's group and Lipschitz parts, from the scores of its counterfactual question."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.analysis.core.question import Question
from causalfair.inputs.dask.distinct_counts import Reduced, joined, reduce_part
from causalfair.inputs.dask.partitions import gather
from causalfair.inputs.dask.sampling import GroupSample
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError
from causalfair.inputs.models import Scorer
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import check_complete
from causalfair.metrics.group import compare_groups
from causalfair.metrics.group_data import read_scored
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.lipschitz import LipschitzResult, lipschitz_fairness


def group_part(
    question: Question, table: Any, reference: Hashable | None, min_share: float, notes: list[Note]
) -> GroupResult:
    """`table` is the Dask frame of which the question holds a sample, or None."""
    data, outcome = question.data, question.engine.graph.outcome
    sensitive, known = list(question.groups.columns), outcome in data.columns
    scores, groups, repeats = question.scores, data[sensitive], None
    values = data[outcome] if known else None
    weights = question.weights
    if table is not None:
        names = [*sensitive, outcome] if known else sensitive
        parts = gather(partial(_counted, question.scorer, names, question.weight_column), table)
        reduced, repeats = joined(parts)
        weights = reduced.get("sample_weight")
        scores, groups = reduced["scores"].iloc[:, 0].to_numpy(), reduced["given"][sensitive]
        values = reduced["given"][outcome] if known else None
    try:
        truth = _outcome(question, values, None if repeats is None else repeats.counts)
    except InputError as error:
        truth = None
        text = f"The outcome is not used. {error}"
        notes.append(Note(text, "outcome_not_used", "caution"))
    scored = read_scored(
        truth,
        _tied(scores, question.settings.threshold),
        question.groups.labelled(groups),
        threshold=question.settings.threshold,
        pos_label=None,
        sample_weight=weights,
        strata=None,
        repeats=repeats,
    )
    result = compare_groups(scored, reference, question.settings.favorable, min_share=min_share)
    return replace(result, n_unknown=question.n_unknown)


def lipschitz_part(
    question: Question, sample: GroupSample | None, bound: float | None
) -> LipschitzResult:
    features = [n for n in question.features() if n not in question.engine.graph.sensitive]
    if not features:
        raise InputError("The model reads no column other than the sensitive ones.")
    result = lipschitz_fairness(question.scores, question.data[features], bound=bound)
    if sample is None:
        return result
    notes = list(result.notes)
    if sample.drawn_from is not None:
        text = (
            f"The Lipschitz check used a sample by group: {result.n_rows:,} of "
            f"{sample.n_rows:,} rows. Other rows may make steeper pairs."
        )
        notes.append(Note(text, "sampled", "caution"))
    if not sample.rows.index.is_unique:
        text = "The index repeats, so the Lipschitz check names rows by their position."
        notes.append(Note(text, "labels_by_position"))
    return replace(result, notes=tuple(notes), sampled_from=sample.drawn_from)


def _counted(
    scorer: Scorer, names: list[Hashable], weight: Hashable | None, rows: pd.DataFrame
) -> Reduced:
    parts = {"scores": scorer(rows), "given": rows[names]}
    parts |= {} if weight is None else {"sample_weight": rows[weight]}
    return reduce_part(list(parts), *parts.values())


def _tied(scores: Floats, threshold: float | None) -> Floats:
    """Equal rows can get scores that differ in the last bits, by their place in a batch.

    Left apart, those would count as ranked in an AUC, and could fall in different bins.
    """
    values, codes = np.unique(scores, return_inverse=True)
    starts = np.r_[True, np.diff(values) > 1e-13 * np.abs(values[1:])]
    if threshold is not None:  # no decision may change
        starts[1:] |= np.diff(values > threshold)
    return np.asarray(values[starts][starts.cumsum() - 1][codes])


def _outcome(question: Question, values: pd.Series | None, repeats: Ints | None) -> Floats:
    """1 or 0, and NaN where it is missing."""
    outcome = question.engine.graph.outcome
    if outcome is None:
        raise InputError("The graph declares none.")
    if values is None:
        raise InputError(f"The data has no column {outcome!r}.")
    if outcome == question.scorer.recorded:
        raise InputError(f"Column {outcome!r} is itself the score under audit.")
    if not (seen := values.notna().to_numpy()).any():
        raise InputError(f"Column {outcome!r} is missing in every row.")
    check_complete([(outcome, values[seen])], None if repeats is None else repeats[seen])
    if values.nunique() > 2:  # nothing says that the score is in its units
        raise InputError(
            f"Column {outcome!r} has more than two classes or is a quantity. To compare errors "
            "in it, call `group_fairness`."
        )
    truth = np.full(len(values), np.nan)
    truth[seen] = read_outcome(values[seen], question.settings.pos_label, f"column {outcome!r}")
    return truth
