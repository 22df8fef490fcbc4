"""`group_fairness`, which compares scores, decisions and errors between groups, and its scorers.

The steps are: read the inputs (`group_data`), measure each group (`group_rates`) and each pair
(`group_distances`), judge the gaps (`criteria`), and lay out the result (`group_result`).
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints
from causalfair.inputs.decisions import ONE_HALF
from causalfair.inputs.errors import InputError, InputTypeError, warn
from causalfair.inputs.labels import find_group, flat_index, indicator, positive_label
from causalfair.inputs.libraries.output import has_classes
from causalfair.inputs.notes import without
from causalfair.inputs.settings import (
    Favorable,
    check_choice,
    check_favorable,
    check_number,
    check_share,
)
from causalfair.inputs.tables import require_columns
from causalfair.metrics.clustering import given_ids
from causalfair.metrics.criteria import (
    CRITERIA,
    Strata,
    Tolerance,
    all_gaps,
    base_rates_differ,
    conflicts,
    judge,
    read_tolerance,
)
from causalfair.metrics.group_data import (
    GroupTable,
    Members,
    Scored,
    Tally,
    Threshold,
    Unknown,
    read_scored,
)
from causalfair.metrics.group_distances import (
    Bins,
    Contrasts,
    bin_edges,
    calibration_error,
    contrast_groups,
)
from causalfair.metrics.group_rates import (
    NO_OUTCOMES,
    GroupRates,
    ScoreRange,
    add_regression_errors,
    measure_group,
)
from causalfair.metrics.group_result import Curves, GroupResult
from causalfair.metrics.group_wording import (
    conflict_notes,
    decision_notes,
    input_notes,
    tolerance_notes,
    undefined_notes,
)
from causalfair.metrics.impact import large_enough
from causalfair.metrics.intervals import (
    Estimate,
    critical_value,
    difference_interval,
    ratio,
    ratio_interval,
)
from causalfair.metrics.probable_groups import (
    ProbableGroupResult,
    certain_groups,
    probable_group_fairness,
    read_probabilities,
)

_ENDS = ("", "_low", "_high")

Columns = Hashable | Sequence[Hashable]


class _GroupOptions(TypedDict, total=False):
    """The keyword arguments that both forms of `group_fairness` share."""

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
    y_true: Any, scores: Any, *, sensitive_features: Any, **options: Unpack[_GroupOptions]
) -> GroupResult: ...


@overload
def group_fairness(
    y_true: Any, scores: Any, *, group_probabilities: Any, **options: Unpack[_GroupOptions]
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
    """Do the work of `group_fairness`, on inputs that `read_scored` has checked."""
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
    """Compute only the `criteria` of `compare_groups`, which is quicker for many models."""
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
) -> tuple[list[GroupTable], ScoreRange, list[GroupRates], Contrasts]:
    """Count each group's scores, and compute its figures and its distances from the others."""
    counted = data.weights > 0
    members: list[Ints] = [
        np.flatnonzero(counted & (data.codes == i)) for i in range(len(data.labels))
    ]
    tables = [_table(data, *each) for each in zip(members, data.labels, strict=True)]
    values = data.scores[counted]
    hard = data.threshold is not None and bool(((values == 0) | (values == 1)).all())
    scale = ScoreRange((float(values.min()), float(values.max())), labels=hard)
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
    """Count the scores of one group, whose positions are `rows`."""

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
    """Count each group's favourable decisions in rows, whatever their weights."""
    if data.threshold is None:
        return None
    rows = data.counts * (data.selected == (favorable == "high"))
    return np.bincount(data.codes, rows).astype(np.intp)


# The result's tables


def by_group_table(groups: list[GroupRates], data: Scored, z: float) -> pd.DataFrame:
    """Lay out each group's figures with their intervals."""
    rows = []
    for group, n in zip(groups, np.bincount(data.codes, data.counts).astype(int), strict=True):
        row = {"n": n} | {name: figure.value for name, figure in group.figures.items()}
        for name, figure in group.figures.items():
            row[f"{name}_low"], row[f"{name}_high"] = figure.interval(z)
        rows.append(row)
    return pd.DataFrame(rows, index=data.index)


def disparity_table(
    groups: list[GroupRates], strata: Strata | None, labels: list[Hashable], base: int, z: float
) -> pd.DataFrame:
    """Lay out each figure's difference from, and ratio to, that of the group at `base`."""
    others, rows = [i for i in range(len(labels)) if i != base], {}
    for metric, b in groups[base].figures.items():
        if metric != "calibration_error":  # biased upwards by an amount that depends on n
            rows[metric] = [_compared(groups[i].figures[metric], b, z) for i in others]
    if strata is not None:
        pooled = (strata.pooled(i, base) for i in others)
        rows["conditional_selection_rate"] = [
            (each.value, *each.interval(z), np.nan, np.nan, np.nan) for each in pooled
        ]
    return _by_metric(rows, [labels[i] for i in others], ["difference", "ratio"])


def _compared(a: Estimate, b: Estimate, z: float) -> tuple[float, ...]:
    return a.value - b.value, *difference_interval(a, b, z), ratio(a, b), *ratio_interval(a, b, z)


def distance_table(
    contrasts: Contrasts, labels: list[Hashable], base: int, z: float
) -> pd.DataFrame:
    """Lay out each group's distances from the group at `base`."""
    pairs = {a + b - base: figures for (a, b), figures in contrasts.items() if base in (a, b)}
    rows = {
        metric: [(pair[metric].value, *pair[metric].interval(z)) for pair in pairs.values()]
        for metric in contrasts[0, 1]
    }
    return _by_metric(rows, [labels[i] for i in pairs], ["distance"])


def _by_metric(rows: dict[str, Any], groups: list[Hashable], names: list[str]) -> pd.DataFrame:
    """Build a frame by metric and group, with a value, a low and a high for each of `names`."""
    return pd.DataFrame(
        [row for each in rows.values() for row in each],
        pd.MultiIndex.from_product([list(rows), flat_index(groups)], names=["metric", "group"]),
        [name + end for name in names for end in _ENDS],
    ).sort_index()


# Scorers for scikit-learn


def fairness_scorer(
    criterion: str,
    *,
    sensitive: Columns,
    threshold: float | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    strata: Columns | None = None,
) -> "FairnessScorer":
    """Make a scikit-learn scorer from a group criterion. Higher is fairer.

    Parameters
    ----------
    criterion : str
        A row of `GroupResult.criteria`. The score is minus its gap, or for ``"four_fifths"``
        the lowest ratio of favourable rates.
    sensitive : column or list of columns
        Of ``X``: names for a DataFrame, positions for an array.
    threshold : float, optional
        By default, a classifier's decisions are those of its ``predict``. With a threshold they
        come from its probability, or failing that its decision function. A regressor needs one
        for a criterion on decisions.
    pos_label, favorable
        As in `group_fairness`.
    strata : column or list of columns, optional
        Of ``X``, for the conditional criteria.

    Returns
    -------
    callable
        ``scorer(estimator, X, y)``. Where a fold leaves the gap undefined, it warns and gives NaN.

    Examples
    --------
    >>> scoring = {"auc": "roc_auc", "odds": fairness_scorer("equalized_odds", sensitive="sex")}
    """
    check_choice("criterion", criterion, CRITERIA)
    check_number("threshold", threshold)
    check_favorable(favorable)
    if strata is None and not CRITERIA[criterion].figures:
        raise InputError(f"{criterion!r} needs `strata`: the columns of X to compare within.")
    return FairnessScorer(criterion, sensitive, threshold, pos_label, favorable, strata)


@dataclass(frozen=True)
class FairnessScorer:
    """A group criterion as a scikit-learn scorer that can be pickled; see `fairness_scorer`."""

    criterion: str
    sensitive: Columns
    threshold: float | None
    pos_label: Hashable | None
    favorable: Favorable
    strata: Columns | None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score the estimator on these rows. Higher is fairer."""
        groups, truth = _columns(X, self.sensitive), None if y is None else np.asarray(y)
        on_scores = CRITERIA[self.criterion].on_scores
        if has_classes(estimator):
            positive = positive_label(estimator.classes_, self.pos_label, "the model")
            if on_scores or self.threshold is not None:
                scores = _class_scores(estimator, X, positive)
            else:
                scores = indicator(pd.Series(estimator.predict(X)), positive)
            if truth is not None:
                truth = indicator(pd.Series(truth.ravel()), positive) == 1
        else:
            scores = np.asarray(estimator.predict(X))
            truth = truth if on_scores or self.pos_label is not None or _binary(truth) else None
        data = read_scored(
            truth,
            scores,
            groups,
            threshold=None if on_scores else self.threshold,
            pos_label=None if has_classes(estimator) else self.pos_label,
            sample_weight=None if sample_weight is None else np.asarray(sample_weight),
            strata=None if CRITERIA[self.criterion].figures else _columns(X, self.strata),
        )
        if data.n_missing_outcome:  # a bare number could not say that they were left out
            raise InputError(f"`y` has {data.n_missing_outcome:,} missing. Drop those rows.")
        if on_scores:  # also where they are all 0 or 1, as those of a full-grown tree are
            data = replace(data, threshold=None)
        result = compare_groups(data, favorable=self.favorable)
        if self.criterion not in result.criteria.index:
            raise InputError(
                f"{self.criterion!r} cannot be computed for this model and outcome, which give "
                f"{', '.join(result.criteria.index)}. A criterion on decisions needs a classifier "
                "or `threshold`; one on errors needs `y`."
            )
        gap = float(result.criteria.loc[self.criterion, "gap"])
        if math.isnan(gap):
            reasons = " ".join(without(result.notes, "no_tolerance"))
            warn(f"{self.criterion} is undefined on these rows. {reasons}")
        return gap if self.criterion == "four_fifths" else 0.0 - gap


def _binary(truth: Any) -> bool:
    return truth is not None and len(pd.unique(truth.ravel())) <= 2


def _columns(X: Any, wanted: Any) -> pd.DataFrame:
    """Take columns from a frame by name, or from an array by position."""
    names = list(wanted) if isinstance(wanted, list | tuple | pd.Index) else [wanted]
    if not isinstance(X, pd.DataFrame):
        if not isinstance(X, np.ndarray) or not all(isinstance(n, int | np.integer) for n in names):
            raise InputTypeError(
                f"To find column {names[0]!r}, `X` must be a pandas DataFrame, or a NumPy array "
                f"with the column given by position; got {type(X).__name__}."
            )
        X = pd.DataFrame(X)
    require_columns(X, names, "The scorer's column")
    return X[names]


def _class_scores(estimator: Any, X: Any, positive: Hashable) -> Any:
    """Get a classifier's probability of one class, or failing that its margin."""
    classes = list(estimator.classes_)
    if positive not in classes:
        raise InputError(f"The model was fitted without any row of class {positive!r}.")
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X))[:, classes.index(positive)]
    if not hasattr(estimator, "decision_function"):
        raise InputError(
            f"{type(estimator).__name__} gives no scores. Use a criterion on decisions, without "
            "`threshold`."
        )
    margins = np.asarray(estimator.decision_function(X))
    if margins.ndim == 2:
        return margins[:, classes.index(positive)]
    return margins if classes.index(positive) == 1 else -margins
