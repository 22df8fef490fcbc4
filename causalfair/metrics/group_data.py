"""The inputs of the group measures: checked once, then counted by group and distinct score.

`read_scored` gives a `Scored`, with a row for each person. Each group's `GroupTable` is built from
that, and every group measure and curve is derived from those tables.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.decisions import ONE_HALF, read_values, read_weights, within_unit
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import find_group, group_codes, group_index
from causalfair.inputs.partitions import Repeats, reduce_rows
from causalfair.inputs.settings import check_choice, check_number
from causalfair.inputs.tables import (
    align,
    check_complete,
    holds_numbers,
    is_partitioned,
    only_column,
)
from causalfair.metrics.clustering import INDEPENDENT, ClusteredRows, Design, given_ids, read_ids
from causalfair.metrics.intervals import Proportion

Side: TypeAlias = Literal["everyone", "positives", "negatives"]

_LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])

Threshold: TypeAlias = float | Mapping[Any, float] | None
Unknown: TypeAlias = Literal["raise", "exclude"]


def share(hit: Any, miss: Any, heaviest: float = math.nan) -> tuple[Any, Any]:
    """Compute a rate and its effective sample size from two counts; NaN where nobody is counted.

    A count is a sum of weights and a sum of their squares. The size is Kish's, so the unit of the
    weights does not matter, or less where the heavy rows are the rare kind. A kind that was never
    seen may weigh as much as the `heaviest` row.
    """
    total = hit[0] + miss[0]
    with np.errstate(invalid="ignore", divide="ignore"):
        rate, kish = hit[0] / total, total**2 / (hit[1] + miss[1])
        linearised = hit[0] * miss[0] / (hit[1] * (1 - rate) ** 2 + miss[1] * rate**2)
        unseen = np.where((hit[0] == 0) != (miss[0] == 0), np.maximum(total / heaviest, 1), kish)
    return rate, np.fmin(np.fmin(kish, unseen), linearised)


def proportion(hit: Floats, miss: Floats, design: Design = INDEPENDENT) -> Proportion:
    rate, n = share(hit, miss)
    return Proportion(float(rate), float(n), design)


@dataclass(frozen=True, eq=False, repr=False)
class Tally:
    """The distinct values of a weighted sample, ascending, and a count of each."""

    values: Floats
    counts: Floats  # two rows: the sums of weights, and of their squares

    @classmethod
    def of(cls, values: Floats, weights: Floats, squares: Floats | None = None) -> Self:
        """Count weighted values. `squares` is for rows that stand for several."""
        distinct, codes = np.unique(values, return_inverse=True)
        sums = (weights, weights**2 if squares is None else squares)
        return cls(distinct, np.array([np.bincount(codes, each) for each in sums], dtype=float))

    @classmethod
    def pooled(cls, tallies: Iterable["Tally"]) -> Self:
        """Merge the tallies of several samples."""
        parts = list(tallies)
        values = np.concatenate([part.values for part in parts])
        return cls.of(values, *np.hstack([part.counts for part in parts]))

    def __bool__(self) -> bool:
        return len(self.values) > 0

    @cached_property
    def _running(self) -> Floats:
        return np.hstack([np.zeros((2, 1)), self.counts.cumsum(axis=1)])

    @cached_property
    def _remaining(self) -> Floats:
        """The counts from each value upwards.

        They are summed from the top, since the total less `_running` would lose the lightest rows.
        """
        return np.hstack([self.counts[:, ::-1].cumsum(axis=1)[:, ::-1], np.zeros((2, 1))])

    @property
    def count(self) -> Floats:
        return self._running[:, -1]

    @property
    def total(self) -> float:
        return float(self.count[0])

    @property
    def size(self) -> float:
        """Kish's effective sample size."""
        return self.total**2 / float(self.count[1]) if self else math.nan

    @cached_property
    def heaviest(self) -> float:
        """The largest weight, where rows of one value count as their typical one."""
        return float(np.max(self.counts[1] / self.counts[0])) if self else math.nan

    def cdf(self, points: Any, side: Literal["left", "right"] = "right") -> Any:
        """The share of the weight at or below each point; strictly below for "left"."""
        return self._running[0][np.searchsorted(self.values, points, side)] / self.total

    def split(self, thresholds: Any) -> tuple[Floats, Floats]:
        """The counts above each threshold, and at or below it."""
        at = np.searchsorted(self.values, thresholds, "right")
        return self._remaining[:, at], self._running[:, at]

    def quantiles(self, levels: Floats) -> Floats:
        # The slack keeps rounding in the weights from choosing the next value.
        return self.values[np.searchsorted(self._running[0, 1:] / self.total, levels - 1e-10)]

    @property
    def median(self) -> float:
        """The weighted median: halfway between the middle values, if the weight splits evenly."""
        return float(self.quantiles(np.array([0.5, 0.5 + 2e-10])).mean())

    @property
    def standard_deviation(self) -> float:
        if len(self.values) < 2 or self.size <= 1:
            return 0.0
        shares = self.counts[0] / self.total
        variance = shares @ (self.values - shares @ self.values) ** 2
        return math.sqrt(variance * self.size / (self.size - 1))

    def binned(self, upper_edges: Floats) -> Floats:
        """For each bin: the sum of weights, of their squares, and of weight times value."""
        bins = np.searchsorted(upper_edges, self.values)
        rows = (*self.counts, self.counts[0] * self.values)
        return np.array([np.bincount(bins, row, len(upper_edges)) for row in rows], dtype=float)


@dataclass(frozen=True, eq=False, repr=False)
class Members:
    """One group's rows, which are kept only where they fall in clusters."""

    rows: ClusteredRows
    scores: Floats
    positive: Bools  # a row whose outcome is unknown is neither positive nor negative
    negative: Bools

    def chosen(self, threshold: Any) -> Bools:
        """Mark those who are selected."""
        return np.asarray(self.scores > threshold)

    def on_side(self, side: Side) -> Bools:
        """Mark everyone, or those with one outcome."""
        if side == "everyone":
            return np.ones(len(self.scores), dtype=bool)
        return self.positive if side == "positives" else self.negative

    def rates(self, threshold: float, favorable: str) -> dict[str, tuple[Bools, Bools | None]]:
        """For each rate, mark its hits and the rows that it is taken among."""
        chosen, known = self.chosen(threshold), self.positive | self.negative
        return {
            "selection_rate": (chosen, None),
            "favorable_rate": (chosen == (favorable == "high"), None),
            "tpr": (chosen, self.positive),
            "fpr": (chosen, self.negative),
            "fnr": (~chosen, self.positive),
            "tnr": (~chosen, self.negative),
            "ppv": (self.positive, known & chosen),
            "npv": (self.negative, known & ~chosen),
            "accuracy": (chosen == self.positive, known),
            "fp_share": (chosen, known & (chosen != self.positive)),
        }


@dataclass(frozen=True, eq=False, repr=False)
class GroupTable:
    """One group's scores: everyone's and, with a binary outcome, those of each class."""

    everyone: Tally
    classes: tuple[Tally, Tally] | None  # positives, negatives
    threshold: float | None
    observed: Tally | None = None  # those with an outcome, where some lack it
    members: Members | None = None

    @property
    def with_outcome(self) -> Tally:
        return self.everyone if self.observed is None else self.observed

    def rates(self, thresholds: Any, favorable: str) -> dict[str, tuple[Floats, Floats]]:
        """For each rate, the counts of its hits and of its misses."""
        chosen, refused = self.everyone.split(thresholds)
        rates = {
            "selection_rate": (chosen, refused),
            "favorable_rate": (chosen, refused) if favorable == "high" else (refused, chosen),
        }
        if self.classes is None:
            return rates
        (tp, fn), (fp, tn) = (tally.split(thresholds) for tally in self.classes)
        return rates | {
            "tpr": (tp, fn),
            "fpr": (fp, tn),
            "fnr": (fn, tp),
            "tnr": (tn, fp),
            "ppv": (tp, fp),
            "npv": (tn, fn),
            "accuracy": (tp + tn, fp + fn),
            "fp_share": (fp, fn),
        }

    def shares(self, thresholds: Any, favorable: str) -> dict[str, tuple[Any, Any]]:
        """Each rate's value and effective sample size."""
        counts = self.rates(thresholds, favorable)
        among = dict.fromkeys(("selection_rate", "favorable_rate"), self.everyone)
        return {
            name: share(*pair, among.get(name, self.with_outcome).heaviest)
            for name, pair in counts.items()
        }

    def proportions(self, name: str, thresholds: Floats, favorable: str) -> list[Proportion]:
        """One rate at each of some thresholds."""
        rates, sizes = self.shares(thresholds, favorable)[name]
        designs = (self.rate_design(name, cut, favorable) for cut in thresholds)
        return list(map(Proportion, rates.tolist(), sizes.tolist(), designs))

    def design(self, of: Callable[[Members], Design]) -> Design:
        """Compute a design from the group's rows, if they are clustered."""
        return INDEPENDENT if self.members is None else of(self.members)

    def rate_design(self, name: str, threshold: Any, favorable: str) -> Design:
        """The design of one rate."""
        return self.design(lambda m: m.rows.design(*m.rates(threshold, favorable)[name]))

    def score_design(self, side: Side) -> Design:
        """The design of the mean score: of everyone, or of those with one outcome."""
        return self.design(lambda m: m.rows.design(m.scores, m.on_side(side)))

    def distribution_design(self, side: Side) -> Design:
        """A design for a whole distribution of scores: the worst of its mean and some quantiles."""
        if self.members is None:
            return INDEPENDENT
        among = self.members.on_side(side)
        rows, scores = self.members.rows.take(among), self.members.scores[among]
        cuts = np.unique(Tally.of(scores, rows.weights).quantiles(_LEVELS)) if len(scores) else ()
        tails = (rows.design(scores > cut) for cut in cuts if cut < scores.max())
        return rows.design(scores).at_least(tails)

    def by_class_design(self, values: Callable[[Members], Any], coefficients: Any) -> Design:
        """The design of a sum of two means, among negatives and positives, with coefficients."""
        if self.members is None:
            return INDEPENDENT
        members, known = self.members, self.members.positive | self.members.negative
        return members.rows.take(known).design_of_sum(
            values(members)[known], members.positive[known], coefficients
        )


# Reading the arguments


@dataclass(frozen=True)
class Scored:
    """The checked inputs of the group measures, as arrays by row."""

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
        """Mark the rows whose score is above their group's threshold, which must not be None."""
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
    """Read `threshold="median"`: the median of all scores, those of unknown group included."""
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
    """Keep the rows whose group is known, and count the people in the others."""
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
    """Give the outcomes that are not missing, if there are any, and mark their rows."""
    if outcome is None:
        return None, np.ones(len(counts), dtype=bool)
    observed = outcome.notna().all(axis=1).to_numpy()
    values = only_column(outcome[observed], "y_true", counts[observed])
    return values if observed.any() else None, observed


def _spread(values: Any, observed: Bools) -> Any:
    """Put the observed outcomes back in their rows, with zeros in the others."""
    if values is None:
        return None
    everyone = np.zeros(len(observed), dtype=values.dtype)
    everyone[observed] = values
    return everyone


def _for_groups(threshold: Threshold, labels: list[Hashable]) -> Threshold:
    """Check that a threshold by group names every group, and no other."""
    if not isinstance(threshold, Mapping):
        return None if threshold is None else float(threshold)
    for label in threshold:
        find_group(label, labels, "the data")
    if absent := [label for label in labels if threshold.get(label) is None]:
        raise InputError(f"`threshold` has no value for group {listing(absent)}. Give each one.")
    return {label: float(threshold[label]) for label in labels}
