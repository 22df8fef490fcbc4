"""An audit's group and Lipschitz parts, from the scores of its counterfactual question."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.question import Outputs, Question
from causalfair.counterfactuals.result import without_identifiers
from causalfair.inputs.clusters import Clusters
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.partitions import Reduced, gather, joined, reduce_part
from causalfair.inputs.tables import check_complete
from causalfair.metrics.group import compare_groups
from causalfair.metrics.group_data import read_scored
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.lipschitz import LipschitzResult, lipschitz_fairness


def group_part(
    question: Question, reference: Hashable | None, min_share: float, notes: list[Note]
) -> GroupResult:
    """Compare the groups' rates, over all the rows of a Dask table too."""
    table, data, outcome = question.table, question.data, question.engine.graph.outcome
    sensitive, known = list(question.groups.columns), outcome in data.columns
    scores, groups, repeats = (
        _compared(question, Outputs(question.scores, question.levels)),
        data[sensitive],
        None,
    )
    values = data[outcome] if known else None
    weights = question.weights if question.settings.weighted else None
    cluster = question.clusters and question.clusters.codes
    if table is not None:
        names = [*sensitive, outcome] if known else sensitive
        parts = gather(
            partial(
                _counted,
                without_identifiers(question).take(np.arange(1)),
                question.clusters,
                names,
            ),
            table,
        )
        reduced, repeats = joined(parts)
        weights, cluster = reduced.get("sample_weight"), reduced.get("cluster")
        scores, groups = reduced["scores"].iloc[:, 0].to_numpy(), reduced["given"][sensitive]
        values = reduced["given"][outcome] if known else None
    try:
        truth = _outcome(question, values, None if repeats is None else repeats.counts)
    except InputError as error:
        truth = None
        text = f"The outcome is not used. {error}"
        notes.append(Note(text, "outcome_not_used", "caution"))
    threshold = 0.5 if question.settings.own_decisions else question.settings.threshold
    scored = read_scored(
        truth,
        _tied(scores, threshold),
        question.groups.labelled(groups),
        threshold=threshold,
        pos_label=None,
        sample_weight=weights,
        strata=None,
        repeats=repeats,
        cluster=cluster,
    )
    result = compare_groups(scored, reference, question.settings.favorable, min_share=min_share)
    return replace(result, n_unknown=question.n_unknown)


def lipschitz_part(question: Question, bound: float | None) -> LipschitzResult:
    """Search for similar people with dissimilar scores; of a Dask table, in its sample."""
    sample = question.sample
    features = [n for n in question.features() if n not in question.engine.graph.sensitive]
    if not features:
        raise InputError("The model reads no column other than the sensitive ones.")
    rows = question.data[features]
    rows = rows if rows.index.is_unique else rows.reset_index(drop=True)
    result = lipschitz_fairness(question.scores, rows, bound=bound)
    notes, sampled_from = list(result.notes), None if sample is None else sample.drawn_from
    if sampled_from is not None:
        text = (
            f"The Lipschitz check used a sample by group: {result.n_rows:,} of "
            f"{sampled_from:,} rows. Other rows may make steeper pairs."
        )
        notes.append(Note(text, "sampled", "caution"))
    if not (question.data if sample is None else sample.rows).index.is_unique:
        text = "The index repeats, so the Lipschitz check names rows by their position."
        notes.append(Note(text, "labels_by_position"))
    return replace(result, notes=tuple(notes), sampled_from=sampled_from)


def _compared(question: Question, outputs: Outputs) -> Floats:
    """Give the scores or, where no cut on them gives the model's decisions, 1 for its class."""
    if not question.settings.own_decisions:
        return outputs.scores
    return outputs.levels if question.rule.sign > 0 else 1 - outputs.levels


def _counted(
    question: Question, clusters: Clusters | None, names: list[Hashable], rows: pd.DataFrame
) -> Reduced:
    parts = {"scores": _compared(question, question.outputs(rows)), "given": rows[names]}
    if question.weight_column is not None:
        parts["sample_weight"] = rows[question.weight_column]
    if clusters is not None:
        parts["cluster"] = pd.Series(clusters.of(rows), rows.index)
    return reduce_part(list(parts), *parts.values())


def _tied(scores: Floats, threshold: float | None) -> Floats:
    """Tie scores that differ only in the last bits, as equal rows' do by their place in a batch.

    Left apart, those would count as ranked in an AUC, and could fall in different bins.
    """
    values, codes = np.unique(scores, return_inverse=True)
    starts = np.r_[True, np.diff(values) > 1e-13 * np.abs(values[1:])]
    if threshold is not None:  # no decision may change
        starts[1:] |= np.diff(values > threshold)
    return np.asarray(values[starts][starts.cumsum() - 1][codes])


def _outcome(question: Question, values: pd.Series | None, repeats: Ints | None) -> Floats:
    """Read the outcome as 1 or 0, and NaN where it is missing."""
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
