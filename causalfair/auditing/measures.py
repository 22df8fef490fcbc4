"""An audit's group and Lipschitz parts, from the scores of its counterfactual question."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, spread_by_group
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
from causalfair.metrics.neighbors import MAX_POINTS

_LIPSCHITZ_ROWS = 50_000


def group_parts(
    question: Question, reference: Hashable | None, min_share: float, notes: list[Note]
) -> tuple[GroupResult, ...]:
    """Compare the groups' rates at each cut between levels, over all rows of a Dask table too."""
    table, data, outcome = question.table, question.data, question.engine.graph.outcome
    sensitive, known = list(question.groups.columns), outcome in data.columns
    compared = _compared(question, Outputs(question.scores, question.levels))
    groups, repeats = data[sensitive], None
    values = data[outcome] if known else None
    weights = question.weights if question.settings.weighted else None
    cluster = question.clusters and question.clusters.codes
    if table is not None:
        names = [*sensitive, outcome] if known else sensitive
        example = without_identifiers(question).take(np.arange(1))
        parts = gather(partial(_counted, example, question.clusters, names), table)
        reduced, repeats = joined(parts)
        weights, cluster = reduced.get("sample_weight"), reduced.get("cluster")
        compared, groups = reduced["scores"].iloc[:, 0].to_numpy(), reduced["given"][sensitive]
        values = reduced["given"][outcome] if known else None
    try:
        truth = _outcome(question, values, None if repeats is None else repeats.counts)
    except InputError as error:
        truth = None
        text = f"The outcome is not used. {error}"
        notes.append(Note(text, "outcome_not_used", "caution"))

    def at_cut(level: int) -> GroupResult:
        rule, settings = question.rule, question.settings
        scores, threshold = compared, rule.cuts[:: rule.sign][level - 1] if rule.cuts else None
        if _by_levels(question):
            scores, threshold = ((compared >= level) == (rule.sign > 0)) * 1.0, 0.5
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
        is_plain = not (rule.grades or rule.shortlist) and settings.recorded is None
        return replace(
            compare_groups(scored, reference, settings.favorable, min_share=min_share),
            n_unknown=question.n_unknown,
            _measure=settings.measure,
            _decision="" if is_plain else rule.at_least(level),
        )

    return tuple(map(at_cut, range(1, max(question.rule.best, 1) + 1)))


def lipschitz_part(question: Question, bound: float | None) -> LipschitzResult:
    """Search for similar people with dissimilar scores; of a very large table, in a sample."""
    sample = question.sample
    features = [n for n in question.features() if n not in question.engine.graph.sensitive]
    if not features:
        raise InputError("No column other than the sensitive ones says who is similar.")
    rows, scores = question.data[features], question.scores
    rows = rows if rows.index.is_unique else rows.reset_index(drop=True)
    sampled_from = None if sample is None else sample.drawn_from
    if len(rows) > MAX_POINTS and (~rows.duplicated()).sum() > MAX_POINTS:
        by_score = np.argsort(scores, kind="stable")
        kept = np.sort(by_score[spread_by_group(question.groups.of_row[by_score], _LIPSCHITZ_ROWS)])
        rows, scores, sampled_from = rows.take(kept), scores[kept], len(rows)
    search = partial(lipschitz_fairness, scores, rows, bound=bound)
    result = question.recall(("lipschitz", bound), search)
    notes = list(result.notes)
    if sampled_from is not None:
        text = (
            f"The Lipschitz check used a sample by group: {result.n_rows:,} of "
            f"{sampled_from:,} rows. Other rows may make steeper pairs."
        )
        notes.append(Note(text, "sampled", "caution"))
    if not (question.data if sample is None else sample.rows).index.is_unique:
        text = "The index repeats, so the Lipschitz check names rows by their position."
        notes.append(Note(text, "labels_by_position"))
    measure = "score" if question.scorer.recorded is None else "value"
    return replace(result, notes=tuple(notes), sampled_from=sampled_from, _measure=measure)


def _by_levels(question: Question) -> bool:
    """Say whether no cut on the scores gives the decisions, so that those are compared instead."""
    return question.settings.own_decisions or question.rule.shortlist is not None


def _compared(question: Question, outputs: Outputs) -> Floats:
    return outputs.levels if _by_levels(question) else outputs.scores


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
        raise InputError(f"Column {outcome!r} is itself under audit.")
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
