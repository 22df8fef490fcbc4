"""Scores, outcomes, groups and thresholds that arrive as plain vectors, read together."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.dask.distinct_counts import Repeats, reduce_rows
from causalfair.inputs.decisions import (
    check_threshold_on_labels,
    holds_whole_numbers,
    read_outcome,
    read_predictions,
    read_weights,
)
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import (
    find_group,
    group_codes,
    group_index,
    indicator,
    positive_label,
    sorted_labels,
)
from causalfair.inputs.settings import check_choice, check_number
from causalfair.inputs.tables import (
    align,
    check_complete,
    holds_numbers,
    is_partitioned,
    only_column,
)

Threshold: TypeAlias = float | Mapping[Any, float] | None
Unknown: TypeAlias = Literal["raise", "exclude"]


class _Unstated(float):
    """The default threshold, told apart from the same number given on purpose."""


ONE_HALF = _Unstated(0.5)


@dataclass(frozen=True)
class Scored:
    scores: Floats
    truth: Bools | None  # a binary outcome
    quantity: Floats | None  # an outcome that is a number
    weights: Floats
    squares: Floats  # of the weights
    counts: Ints  # the people that each row stands for; its weights are sums over them
    codes: Ints
    labels: list[Hashable]
    index: pd.Index  # of the groups
    threshold: Threshold
    strata: pd.DataFrame | None
    singled_out: Hashable | None  # the class that is set against several others
    observed: Bools  # the rows with an outcome; in the others, `truth` and `quantity` mean nothing
    n_unknown: int  # people of no known group, who are not among these rows

    @property
    def n_missing_outcome(self) -> int:
        return int(self.counts[~self.observed].sum())

    def threshold_of(self, label: Hashable) -> float | None:
        return self.threshold[label] if isinstance(self.threshold, Mapping) else self.threshold


def read_scored(
    y_true: Any,
    scores: Any,
    sensitive_features: Any,
    *,
    threshold: Threshold,
    pos_label: Hashable | None,
    sample_weight: Any,
    strata: Any,
    repeats: Repeats | None = None,
    unknown: Unknown = "raise",
) -> Scored:
    """`repeats` comes with inputs that are already reduced."""
    check_choice("unknown", unknown, ("raise", "exclude"))
    if isinstance(threshold, pd.Series):
        threshold = threshold.to_dict()
    cuts = list(threshold.values()) if isinstance(threshold, Mapping) else [threshold]
    for cut in cuts:
        check_number("threshold", cut)
    required = {"scores": scores, "sensitive_features": sensitive_features}
    optional = {"y_true": y_true, "sample_weight": sample_weight, "strata": strata}
    if any(map(is_partitioned, (required | optional).values())):
        reduced, repeats = reduce_rows(required | optional)
        required, optional = (
            {name: reduced[name] for name in each} for each in (required, optional)
        )
    given, repeats, n_unknown = _of_known_groups(align(required, optional), repeats, unknown)
    groups, layers = given.pop("sensitive_features"), given.pop("strata", None)
    counts = repeats.counts
    outcome, observed = _observed(given.pop("y_true", None), counts)
    for source, frame in (("sensitive_features", groups), ("strata", layers)):
        if frame is not None:
            check_complete(((f"{source}[{n}]", values) for n, values in frame.items()), counts)
    vectors = {name: only_column(frame, name, counts) for name, frame in given.items()}
    truth, quantity, values, several = _read(outcome, vectors["scores"], pos_label, cuts)
    if threshold is ONE_HALF and not _within_unit(values):
        labelled = "`pos_label`" if pos_label is None else f"`scores == {pos_label!r}`"
        raise InputError(
            f"The scores run from {values.min():g} to {values.max():g}, so are not "
            f"probabilities. Pass `threshold` (or {labelled}, if they are class labels), or "
            "`threshold=None` to compare the scores without a decision."
        )
    if threshold is None and quantity is None and np.isin(values, (0, 1)).all():
        threshold = 0.5
    if threshold is None and layers is not None:
        raise InputError("`strata` compares decisions. Pass `threshold`.")
    weights = read_weights(vectors.get("sample_weight", pd.Series(counts)))
    squares = weights**2 * repeats.concentration
    codes, labels = group_codes(groups)
    check_groups("`sensitive_features`", labels)
    sizes = np.bincount(codes, weights)
    if not sizes.all():
        raise InputError(f"Group {labels[sizes.argmin()]!r} has no weight. Drop its rows.")
    index = group_index(labels, list(groups) if groups.shape[1] > 1 else ["group"])
    threshold = _for_groups(threshold, labels)
    one = pos_label if several else None
    return Scored(
        values,
        _spread(truth, observed),
        _spread(quantity, observed),
        weights,
        squares,
        counts,
        codes,
        labels,
        index,
        threshold,
        layers,
        one,
        observed,
        n_unknown,
    )


def _of_known_groups(
    given: dict[str, pd.DataFrame], repeats: Repeats | None, unknown: Unknown
) -> tuple[dict[str, pd.DataFrame], Repeats, int]:
    """The rows whose group is known, and how many people the others stand for."""
    known = given["sensitive_features"].notna().all(axis=1).to_numpy()
    repeats = repeats or Repeats(np.ones(len(known), dtype=np.intp), np.ones(len(known)))
    count = int(repeats.counts[~known].sum())
    if not count:
        return given, repeats, 0
    if not known.any():
        raise InputError("`sensitive_features` is missing in every row. Pass the groups.")
    if unknown == "raise":
        raise InputError(
            f"`sensitive_features` has {count:,} missing. No row is dropped for you: pass "
            "`unknown='exclude'` to set those rows aside and count them, or make 'missing' a group."
        )
    kept = Repeats(repeats.counts[known], repeats.concentration[known])
    return {name: frame[known] for name, frame in given.items()}, kept, count


def _observed(outcome: pd.DataFrame | None, counts: Ints) -> tuple[pd.Series | None, Bools]:
    """The outcomes that are not missing, if any, and which rows hold them."""
    if outcome is None:
        return None, np.ones(len(counts), dtype=bool)
    observed = outcome.notna().all(axis=1).to_numpy()
    values = only_column(outcome[observed], "y_true", counts[observed])
    return values if observed.any() else None, observed


def _spread(values: Any, observed: Bools) -> Any:
    if values is None:
        return None
    everyone = np.zeros(len(observed), dtype=values.dtype)
    everyone[observed] = values
    return everyone


def _for_groups(threshold: Threshold, labels: list[Hashable]) -> Threshold:
    if not isinstance(threshold, Mapping):
        return None if threshold is None else float(threshold)
    for label in threshold:
        find_group(label, labels, "the data")
    if absent := [label for label in labels if threshold.get(label) is None]:
        raise InputError(f"`threshold` has no value for group {listing(absent)}. Give each one.")
    return {label: float(threshold[label]) for label in labels}


def _within_unit(values: Any) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _read(
    outcome: pd.Series | None, scores: pd.Series, pos_label: Hashable | None, cuts: list[Any]
) -> tuple[Bools | None, Floats | None, Floats, bool]:
    """The binary outcome, the numeric one, the scores, and whether classes were merged."""
    plain_scores = holds_numbers(scores) and not holds_whole_numbers(scores)
    if outcome is not None and outcome.nunique() > 2:
        if pos_label is not None:
            truth = _read_one_class(outcome, pos_label, "`y_true`")
            if plain_scores:
                return truth, None, scores.to_numpy(dtype=float), True
            return truth, None, _one_class(scores, set(outcome.unique()), pos_label, cuts), True
        numeric = holds_numbers(outcome) and holds_numbers(scores)
        if numeric and (cuts == [None] or not _within_unit(scores)):
            return None, outcome.to_numpy(dtype=float), scores.to_numpy(dtype=float), False
        raise InputError(
            f"There must be two classes, but `y_true` has {outcome.nunique():,} values: "
            f"{listing(sorted_labels(outcome.unique()), 6)}. Pass `pos_label` to set one class "
            "against the rest, or `threshold=None` if the scores predict a quantity."
        )
    if plain_scores:
        binary = None if outcome is None else read_outcome(outcome, pos_label, "`y_true`")
        return binary, None, scores.to_numpy(dtype=float), False
    if outcome is None and pos_label is not None and scores.nunique() > 2:
        undecided = len(cuts) == 1 and (cuts[0] is ONE_HALF or cuts[0] is None)
        if undecided or not holds_numbers(scores):
            return None, None, _one_class(scores, set(scores.unique()), pos_label, cuts), True
    # The extremes stand for all thresholds in the check that one suits class labels.
    for cut in {min(cuts, key=_or_half, default=None), max(cuts, key=_or_half, default=None)}:
        binary, values = read_predictions(outcome, scores, pos_label, cut)
    return binary, None, values, False


def _or_half(cut: float | None) -> float:
    return 0.5 if cut is None else cut


def _read_one_class(values: pd.Series, pos_label: Hashable, source: str) -> Bools:
    """One class of several, against the rest."""
    if holds_numbers(values) and not holds_whole_numbers(values):
        raise InputError(
            f"There must be two classes, or several with one as `pos_label`, but {source} holds "
            "fractions. Recode it, as in `y > cutoff`."
        )
    return np.asarray(indicator(values, positive_label(values.unique(), pos_label, source)) == 1)


def _one_class(
    scores: pd.Series, classes: set[Hashable], pos_label: Hashable, cuts: list[Any]
) -> Floats:
    """Predictions beside several classes: 0 and 1 where they are labels, else as they are."""
    predicted, numbers = set(scores.unique()), holds_numbers(scores)
    if scores.dtype.kind == "b" or (numbers and not predicted <= classes):
        return np.asarray(scores.to_numpy(dtype=float))
    if numbers and predicted <= {0, 1} and pos_label != 1:
        raise InputError(
            f"It is unclear whether the 0 and 1 in `scores` are classes, or say no and yes to "
            f"class {pos_label!r}. Pass booleans, as in `predicted == {pos_label!r}`."
        )
    if not predicted <= classes and pos_label not in predicted:
        raise InputError(
            f"`scores` holds {listing(sorted_labels(predicted - classes), 6)}, but the classes "
            f"of `y_true` are {listing(sorted_labels(classes))}. Use the same labels in both."
        )
    for cut in cuts:
        check_threshold_on_labels(cut)
    return indicator(scores, positive_label(classes, pos_label, "`scores`"))
