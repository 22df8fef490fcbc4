"""Group fairness: rates and scores by group, and how they differ."""

from collections.abc import Hashable
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints
from causalfair.inputs.decisions import ONE_HALF
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.labels import find_group
from causalfair.inputs.settings import Favorable, check_favorable, check_number, check_share
from causalfair.metrics.clustering import given_ids
from causalfair.metrics.group.calibration import Bins, bin_edges, calibration_error
from causalfair.metrics.group.criteria import Tolerance, all_gaps, judge, read_tolerance
from causalfair.metrics.group.curves import Curves
from causalfair.metrics.group.distribution_distances import Contrasts, contrast_groups
from causalfair.metrics.group.impact.table import large_enough
from causalfair.metrics.group.impossibility import base_rates_differ, conflicts
from causalfair.metrics.group.inputs import Scored, Threshold, Unknown, read_scored
from causalfair.metrics.group.notes import (
    conflict_notes,
    decision_notes,
    input_notes,
    tolerance_notes,
    undefined_notes,
)
from causalfair.metrics.group.rates import (
    NO_OUTCOMES,
    GroupRates,
    Scale,
    add_regression_errors,
    measure_group,
)
from causalfair.metrics.group.result import GroupResult
from causalfair.metrics.group.score_counts import GroupTable, Members, Tally
from causalfair.metrics.group.strata import Strata
from causalfair.metrics.group.tables import by_group_table, disparity_table, distance_table
from causalfair.metrics.intervals import (
    critical_value,
)
from causalfair.metrics.probable_groups.api import (
    certain_groups,
    probable_group_fairness,
    read_probabilities,
)
from causalfair.metrics.probable_groups.result import ProbableGroupResult


class _Options(TypedDict, total=False):
    threshold: Threshold | Literal["median"]
    reference: Hashable | None
    pos_label: Hashable | None
    favorable: Favorable
    tolerance: Tolerance
    sample_weight: Any
    confidence: float
    strata: Any
    simultaneous: bool
    unknown: Unknown
    min_share: float
    cluster: Any


@overload
def group_fairness(
    y_true: Any, scores: Any, *, sensitive_features: Any, **options: Unpack[_Options]
) -> GroupResult: ...


@overload
def group_fairness(
    y_true: Any, scores: Any, *, group_probabilities: Any, **options: Unpack[_Options]
) -> GroupResult | ProbableGroupResult: ...


def group_fairness(
    y_true: Any,
    scores: Any,
    *,
    sensitive_features: Any = None,
    group_probabilities: Any = None,
    threshold: Threshold | Literal["median"] = ONE_HALF,
    reference: Hashable | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    tolerance: Tolerance = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
    strata: Any = None,
    simultaneous: bool = True,
    unknown: Unknown = "raise",
    min_share: float = 0.0,
    cluster: Any = None,
) -> GroupResult | ProbableGroupResult:
    """Compare scores, decisions and errors between groups.

    The inputs may all be columns of one Dask frame; each partition is then reduced to counts.

    Parameters
    ----------
    y_true : array-like or None
        The outcome: two classes, several with `pos_label`, or the quantity that a regression
        predicts. Without it, only scores and selection rates are compared. A row where it is
        missing counts in those, and is left out of every figure that needs the outcome.
    scores : array-like
        Scores for the positive class, hard labels, or a regression's predictions.
    sensitive_features : array-like or DataFrame
        Several columns give their intersections, labelled by tuples.
    group_probabilities : DataFrame, optional
        In place of `sensitive_features`: a column for each group, with each row's probability of
        being in it.
    threshold : float, dict, "median" or None
        A row is selected if ``score > threshold``. Scores outside [0, 1] need it given. A dict
        gives each group its own. With None, scores other than hard labels make no decision.
        ``"median"`` is that of all the scores, rows of unknown group included.
    reference : group label, optional
        What `disparities` and `distances` compare with. By default, the largest group; for
        `impact`, the group with the highest rate of favourable decisions.
    pos_label : label, optional
        The positive class; needed unless the labels are 0/1, -1/1 or boolean. Of several
        classes, it is set against the rest.
    favorable : {"high", "low"}
        Which score is good for the person. Equal opportunity is about those who deserve that
        decision, predictive equality about the rest, and predictive parity about those who get it.
    tolerance : float or dict, optional
        The largest gap that passes, for all criteria or by name. Without it, only the
        four-fifths rule has a verdict. Where scores leave [0, 1], a criterion in their units
        must be named.
    sample_weight : array-like, optional
        Sampling weights. Their unit does not matter: intervals use the effective sample size.
    confidence : float
    strata : array-like or DataFrame, optional
        Columns whose effect on the decision you accept, for conditional demographic parity.
    simultaneous : bool
        Whether a metric's intervals against the reference hold for all groups together, or
        each alone. Those of `criteria` always hold together.
    unknown : {"raise", "exclude"}
        For rows whose group is missing: refuse them, or set them aside and count them in
        ``n_unknown``.
    min_share : float
        A group with a smaller share of the people, such as 0.02, keeps its count and rate in
        `impact`, but is left out of the ratios and of the four-fifths rule.
    cluster : array-like or DataFrame, optional
        Each row's person, household or branch, where rows are not independent. Every interval and
        test allows for it. A cluster may hold several groups; a row without an id is its own.

    Returns
    -------
    GroupResult
        Or a `ProbableGroupResult`, where `group_probabilities` leaves someone's group in doubt.

    Examples
    --------
    >>> result = group_fairness(None, [1, 0, 1, 1, 1], sensitive_features=list("aabbb"))
    >>> float(result.disparities.loc[("selection_rate", "a"), "ratio"])
    0.5
    """
    tolerance = read_tolerance(tolerance)
    _check_settings(favorable, confidence, simultaneous)
    check_share("min_share", min_share)
    if (sensitive_features is None) == (group_probabilities is None):
        raise InputTypeError("Pass either `sensitive_features` or `group_probabilities`.")
    if group_probabilities is not None:
        probabilities = read_probabilities(
            group_probabilities,
            scores=scores,
            y_true=y_true,
            sample_weight=sample_weight,
            cluster=given_ids(cluster),
        )
        if (sensitive_features := certain_groups(probabilities)) is None:
            if strata is not None or min_share or unknown != "raise":
                raise InputError("`strata`, `min_share` and `unknown` need `sensitive_features`.")
            return probable_group_fairness(
                y_true,
                scores,
                probabilities,
                threshold=threshold,
                reference=reference,
                pos_label=pos_label,
                favorable=favorable,
                tolerance=tolerance,
                sample_weight=sample_weight,
                confidence=confidence,
                simultaneous=simultaneous,
                cluster=given_ids(cluster),
            )
    data = read_scored(
        y_true,
        scores,
        sensitive_features,
        threshold=threshold,
        pos_label=pos_label,
        sample_weight=sample_weight,
        strata=strata,
        unknown=unknown,
        cluster=cluster,
    )
    return compare_groups(
        data, reference, favorable, tolerance, confidence, simultaneous, min_share
    )


def compare_groups(
    data: Scored,
    reference: Hashable | None = None,
    favorable: Favorable = "high",
    tolerance: Tolerance = None,
    confidence: float = 0.95,
    simultaneous: bool = True,
    min_share: float = 0.0,
) -> GroupResult:
    """`group_fairness`, for inputs that have been read and checked."""
    labels, largest = data.labels, int(np.bincount(data.codes, data.weights).argmax())
    base = largest if reference is None else find_group(reference, labels, "the data")
    tables, scale, groups, contrasts = _measure(data, favorable)
    layers = _strata(data)

    gaps = all_gaps(groups, contrasts, layers, confidence, favorable, with_scores=not scale.labels)
    unit = scale.unit and data.quantity is None
    in_ratios = large_enough([table.everyone.total for table in tables], min_share)
    in_ratios[base] |= reference is not None
    criteria = judge(groups, gaps, tolerance, confidence, unit, in_ratios)
    unequal = base_rates_differ(groups, confidence)
    pairs = conflicts(groups, confidence, favorable) if unequal else []
    pairs = [pair for pair in pairs if set(pair) <= set(criteria.index)]
    criteria["conflicts_with"] = [
        ", ".join(b if a == name else a for a, b in pairs if name in (a, b))
        for name in criteria.index
    ]
    z = critical_value(confidence, len(labels) - 1 if simultaneous else 1)
    return GroupResult(
        by_group=by_group_table(groups, data, critical_value(confidence)),
        disparities=disparity_table(groups, layers, labels, base, z),
        distances=distance_table(contrasts, labels, base, z),
        criteria=criteria,
        by_stratum=None if layers is None else layers.table(labels, base, confidence, simultaneous),
        reference=labels[base],
        threshold=data.threshold,
        favorable=favorable,
        tolerance=tolerance,
        confidence=confidence,
        simultaneous=simultaneous,
        n_rows=int(data.counts.sum()),
        notes=(
            *undefined_notes(groups, contrasts, layers, labels, base),
            *input_notes(data),
            *decision_notes(groups),
            *conflict_notes(unequal, pairs),
            *tolerance_notes(tolerance, criteria),
        ),
        _curves=Curves(dict(zip(labels, tables, strict=True)), scale, favorable, confidence),
        n_unknown=data.n_unknown,
        n_missing_outcome=data.n_missing_outcome,
        min_share=min_share,
        _criteria_favor=favorable,
        _reference_named=reference is not None,
        _n_favorable=_count_favorable(data, favorable),
    )


def worst_gaps(data: Scored, favorable: Favorable) -> pd.DataFrame:
    """Only the `criteria` of `compare_groups`, for those who ask about many models."""
    _, scale, groups, contrasts = _measure(data, favorable)
    gaps = all_gaps(groups, contrasts, None, 0.95, favorable, with_scores=not scale.labels)
    return judge(groups, gaps, None, 0.95, scale.unit, np.ones(len(groups), dtype=bool))


def _check_settings(favorable: object, confidence: float, simultaneous: object) -> None:
    check_favorable(favorable)
    check_number("confidence", confidence)
    if confidence is None or not 0 < confidence < 1:
        raise InputError(f"`confidence` must lie between 0 and 1, as 0.95 does; got {confidence}.")
    if not isinstance(simultaneous, bool | np.bool_):
        raise InputTypeError(f"`simultaneous` must be True or False; got {simultaneous!r}.")


def _measure(
    data: Scored, favorable: str
) -> tuple[list[GroupTable], Scale, list[GroupRates], Contrasts]:
    counted = data.weights > 0
    members: list[Ints] = [
        np.flatnonzero(counted & (data.codes == i)) for i in range(len(data.labels))
    ]
    tables = [_table(data, *each) for each in zip(members, data.labels, strict=True)]
    values = data.scores[counted]
    hard = data.threshold is not None and bool(((values == 0) | (values == 1)).all())
    scale = Scale((float(values.min()), float(values.max())), labels=hard)
    groups, bins = [measure_group(table, scale, favorable) for table in tables], []
    if data.quantity is not None:
        add_regression_errors(groups, members, data.quantity, data)
    if data.truth is not None and not hard:
        edges = bin_edges(Tally.pooled(table.with_outcome for table in tables))
        bins = [Bins.of(table, edges) for table in tables if table.classes]
        for group, own in zip(groups, bins, strict=True) if scale.unit else ():
            group.add("calibration_error", calibration_error(own), NO_OUTCOMES)
    return tables, scale, groups, contrast_groups(tables, bins, scale)


def _table(data: Scored, rows: Ints, label: Hashable) -> GroupTable:
    def tally(among: Ints) -> Tally:
        return Tally.of(data.scores[among], data.weights[among], data.squares[among])

    classes, seen = None, rows[data.observed[rows]]
    if data.truth is not None:
        classes = tally(seen[data.truth[seen]]), tally(seen[~data.truth[seen]])
    observed = tally(seen) if len(seen) < len(rows) else None
    members = None
    if data.clustered is not None:
        known = data.observed[rows] & (data.truth is not None)
        positive = known if data.truth is None else known & data.truth[rows]
        members = Members(data.clustered.take(rows), data.scores[rows], positive, known & ~positive)
    return GroupTable(tally(rows), classes, data.threshold_of(label), observed, members)


def _strata(data: Scored) -> Strata | None:
    return None if data.strata is None else Strata(data.strata, data.selected, data)


def _count_favorable(data: Scored, favorable: str) -> Ints | None:
    if data.threshold is None:
        return None
    rows = data.counts * (data.selected == (favorable == "high"))
    return np.bincount(data.codes, rows).astype(np.intp)
