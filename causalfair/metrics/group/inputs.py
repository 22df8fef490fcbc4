"""Scores, outcomes, groups and thresholds that arrive as plain vectors, read together."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.dask.distinct_counts import Repeats, reduce_rows
from causalfair.inputs.decisions import ONE_HALF, read_values, read_weights, within_unit
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import find_group, group_codes, group_index
from causalfair.inputs.settings import check_choice, check_number
from causalfair.inputs.tables import (
    align,
    check_complete,
    holds_numbers,
    is_partitioned,
    only_column,
)
from causalfair.metrics.clustering import ClusteredRows, given_ids, read_ids
from causalfair.metrics.group.score_counts import Tally

Threshold: TypeAlias = float | Mapping[Any, float] | None
Unknown: TypeAlias = Literal["raise", "exclude"]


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
    clustered: ClusteredRows | None

    @property
    def n_missing_outcome(self) -> int:
        return int(self.counts[~self.observed].sum())

    @property
    def selected(self) -> Bools:
        """Only where there is a threshold."""
        thresholds = np.array([self.threshold_of(label) for label in self.labels])
        return np.asarray(self.scores > thresholds[self.codes])

    def threshold_of(self, label: Hashable) -> float | None:
        return self.threshold[label] if isinstance(self.threshold, Mapping) else self.threshold


def read_scored(
    y_true: Any,
    scores: Any,
    sensitive_features: Any,
    *,
    threshold: Threshold | Literal["median"],
    pos_label: Hashable | None,
    sample_weight: Any,
    strata: Any,
    repeats: Repeats | None = None,
    unknown: Unknown = "raise",
    cluster: Any = None,
) -> Scored:
    """Read and check the arguments of `group_fairness`.

    `repeats` comes with inputs whose equal rows are already merged, by `reduce_part`. The cluster
    must then have been among its columns, under the name "cluster".
    """
    check_choice("unknown", unknown, ("raise", "exclude"))
    if isinstance(threshold, pd.Series):
        threshold = threshold.to_dict()
    required = {"scores": scores, "sensitive_features": sensitive_features}
    optional = {"y_true": y_true, "sample_weight": sample_weight, "strata": strata}
    optional["cluster"] = given_ids(cluster)
    if any(map(is_partitioned, (required | optional).values())):
        reduced, repeats = reduce_rows(required | optional)
        required, optional = (
            {name: reduced[name] for name in each} for each in (required, optional)
        )
    given = align(required, optional)
    if isinstance(threshold, str):
        threshold = _median(threshold, given, repeats)
    cuts = list(threshold.values()) if isinstance(threshold, Mapping) else [threshold]
    for cut in cuts:
        check_number("threshold", cut)
    given, repeats, n_unknown = _of_known_groups(given, repeats, unknown)
    groups, layers = given.pop("sensitive_features"), given.pop("strata", None)
    counts, clusters = repeats.counts, read_ids(given.pop("cluster", None))
    outcome, observed = _observed(given.pop("y_true", None), counts)
    for source, frame in (("sensitive_features", groups), ("strata", layers)):
        if frame is not None:
            check_complete(((f"{source}[{n}]", values) for n, values in frame.items()), counts)
    vectors = {name: only_column(frame, name, counts) for name, frame in given.items()}
    truth, quantity, values, several = read_values(outcome, vectors["scores"], pos_label, cuts)
    if threshold is ONE_HALF and not within_unit(values):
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
        None if clusters is None else ClusteredRows(weights, squares, clusters),
    )


def _median(word: str, given: dict[str, pd.DataFrame], repeats: Repeats | None) -> float:
    """Of the whole sample, those of unknown group included."""
    if word != "median":
        raise InputTypeError(f"`threshold` must be a number or 'median'; got {word!r}.")
    counts = np.ones(len(given["scores"]), dtype=np.intp) if repeats is None else repeats.counts
    scores = only_column(given["scores"], "scores", counts)
    if not holds_numbers(scores):
        raise InputError("`threshold='median'` needs scores that are numbers, not labels.")
    weights = given.get("sample_weight", pd.DataFrame(counts))
    values = read_weights(only_column(weights, "sample_weight", counts))
    if not values.any():
        raise InputError("`sample_weight` is 0 in every row, so the scores have no median.")
    return Tally.of(scores.to_numpy(dtype=float), values).median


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
