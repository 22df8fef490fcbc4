"""`group_fairness` where groups are known only as probabilities, as from surname and place.

Each figure is estimated under two assumptions, and a verdict must hold under both.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.decisions import ONE_HALF, read_values, read_weights, within_unit
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import find_group, flat_index, sorted_labels
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import is_quantity
from causalfair.inputs.settings import Favorable, check_number
from causalfair.inputs.tables import align, check_complete, only_column
from causalfair.metrics.clustering import (
    cluster_notes,
    degrees_of_freedom,
    read_ids,
    student,
    sum_by_cluster,
)
from causalfair.metrics.criteria import check_tolerance_names, figures_of, tolerance_of, verdict_of
from causalfair.metrics.impact import FOUR_FIFTHS
from causalfair.metrics.intervals import absolute, critical_value
from causalfair.report.document import Document, Result, Section
from causalfair.report.numbers import apart, cell, significant

ASSUMPTIONS = {
    "weighted": "among people with the same probabilities, the true group makes no difference",
    "linear": "among people of the same true group, the probabilities make no difference",
}
_LEAST_SPREAD = 1e-9
_MOST_PULL = 0.9

_VERDICTS = {
    "passes": "All of that range passes the four-fifths rule.",
    "fails": "All of that range fails the four-fifths rule.",
    "inconclusive": "The four-fifths rule is inconclusive: that range reaches both sides of 0.8.",
}

_ROUNDING = 0.02  # published tables of surnames and places are rounded
_ENDS = ("", "_low", "_high")

_CRITERIA = (
    *("demographic_parity", "equal_opportunity", "predictive_equality", "equalized_odds"),
    *("predictive_parity", "sufficiency", "accuracy_equality", "weak_demographic_parity"),
    "mean_error_parity",
)


@dataclass(frozen=True, eq=False)
class MeanEstimator:
    """One way to estimate group means: a sum over all rows, with the group's column of `shares`."""

    shares: Floats
    design: Floats | None  # the probabilities, where the means are a regression on them
    clusters: Ints | None

    @classmethod
    def both(cls, probabilities: Floats, weights: Floats, clusters: Ints | None) -> dict[str, Self]:
        """Build the weighted and the linear estimator."""
        masses = probabilities * weights[:, None]
        square = masses.T @ probabilities
        scale = np.sqrt(np.diag(square))
        if np.linalg.eigvalsh(square / np.outer(scale, scale))[0] < _LEAST_SPREAD:
            raise InputError(
                "`group_probabilities` cannot tell some groups apart: their columns are in the "
                "same proportion in every row. Merge those groups."
            )
        return {
            "weighted": cls(masses / masses.sum(axis=0), None, clusters),
            "linear": cls(np.linalg.solve(square, masses.T).T, probabilities, clusters),
        }

    def estimate(self, values: Floats, among: Floats, *, is_rate: bool) -> "GroupMeans":
        """The mean of `values` where `among` is 1, as a ratio of two means."""
        (top, top_errors), (size, size_errors) = self._mean(values * among), self._mean(among)
        size = np.where(size > 1e-12, size, np.nan)
        errors = (top_errors - top / size * size_errors) / size
        pulls, freedom = among[:, None] * self.shares / size, np.inf
        if self.clusters is not None:
            errors, pulls = (sum_by_cluster(each, self.clusters) for each in (errors, pulls))
            # A cluster pulls a mean towards itself, which hides some of its error.
            errors = errors / np.sqrt(1 - np.minimum(np.abs(pulls), _MOST_PULL))
            defined = pulls.T[~np.isnan(size)]
            freedom = min((degrees_of_freedom(each**2) for each in defined), default=1.0)
        # Without this, a group in which everyone is treated alike would have no error at all.
        unseen = 2 * is_rate * (pulls**2).sum(axis=0) ** 2
        return GroupMeans(top / size, errors.T @ errors + np.diag(unseen), is_rate, freedom)

    def _mean(self, values: Floats) -> tuple[Floats, Floats]:
        """Compute each group's mean, and what each row adds to its error."""
        means = values @ self.shares
        expected = means if self.design is None else (self.design @ means)[:, None]
        return means, self.shares * (values[:, None] - expected)


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """One figure in every group, with the covariance of their errors.

    Its methods give rows of value, low and high.
    """

    means: Floats  # a linear rate may leave [0, 1]
    covariance: Floats
    is_rate: bool
    freedom: float  # of the covariance; infinite without clusters

    def _quantile(self, z: float) -> float:
        return z if np.isinf(self.freedom) else student(z, self.freedom)

    def levels(self, z: float) -> Floats:
        """Give each group's own figure."""
        z = self._quantile(z)
        table = self.means + np.outer([0, -z, z], np.sqrt(np.diag(self.covariance)))
        return np.asarray(np.clip(table, 0, 1) if self.is_rate else table)

    def differences(self, z: float) -> Floats:
        """Give the differences, by group and the group that is subtracted."""
        z, own = self._quantile(z), np.diag(self.covariance)
        error = np.sqrt(np.maximum(own[:, None] + own - 2 * self.covariance, 0))
        value, raw = (
            np.subtract.outer(*[self.levels(0)[0]] * 2),
            np.subtract.outer(*[self.means] * 2),
        )
        table = np.array(
            [value, np.minimum(raw - z * error, value), np.maximum(raw + z * error, value)]
        )
        return np.clip(table, -1, 1) if self.is_rate else table

    def ratios(self, z: float) -> Floats:
        """Give the ratios with Fieller's intervals, by group and the group that divides."""
        z = self._quantile(z)
        a, b, own, shown = (
            self.means[:, None],
            self.means,
            np.diag(self.covariance),
            self.levels(0)[0],
        )
        square, middle = b**2 - z**2 * own, a * b - z**2 * self.covariance
        root = np.sqrt(np.maximum(middle**2 - square * (a**2 - z**2 * own[:, None]), 0))
        bounded, value = (square > 0) & (b > 0), shown[:, None] / np.where(shown > 0, shown, np.nan)
        square = np.where(bounded, square, np.nan)
        low = np.where(bounded, np.fmin((middle - root) / square, value), -np.inf)
        high = np.where(bounded, np.fmax((middle + root) / square, value), np.inf)
        table = np.where(np.isnan(a + b), np.nan, np.array([value, low, high]))
        return np.maximum(table, 0) if self.is_rate else table


@dataclass(frozen=True, eq=False, repr=False)
class ProbableGroupResult(Result):
    """The result of `group_fairness` with `group_probabilities`.

    Every figure is estimated in two ways, in ``<name>_weighted`` and ``<name>_linear``.
    ``<name>_low`` and ``<name>_high`` are the range that their two intervals span.

    Attributes
    ----------
    by_group : DataFrame
        The expected ``n``, and the rates and the mean score.
    disparities : DataFrame
        By (``metric``, ``group``): the ``difference`` from `reference`, and the ``ratio``.
    estimates : DataFrame
        By (``method``, ``metric``, ``group``): one method's ``value``, ``difference`` and
        ``ratio``, each with its own interval.
    criteria : DataFrame
        The worst ``gap``, which for ``four_fifths`` is a ratio. The ``verdict`` is ``"passes"`` or
        ``"fails"`` only if the whole range does.
    """

    by_group: pd.DataFrame
    disparities: pd.DataFrame
    estimates: pd.DataFrame
    criteria: pd.DataFrame
    reference: Hashable
    threshold: float | None
    favorable: Favorable
    tolerance: float | Mapping[str, float] | None
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def assumptions(self) -> dict[str, str]:
        """By method, what must be true for it to be right."""
        return dict(ASSUMPTIONS)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if self.threshold is None:
            what, row = "largest gap in mean scores", self.criteria.loc["weak_demographic_parity"]
            (weighted, linear, low, high), verdict = map(cell, row.iloc[:4]), ""
        else:
            what, row = "lowest impact ratio", self.criteria.loc["four_fifths"]
            if row.iloc[:2].isna().all():
                return "Nobody gets the favourable decision, so no impact ratio is defined."
            weighted, linear, low, high = (apart(value, 0.8) for value in row.iloc[:4])
            verdict = f" {_VERDICTS[row['verdict']]}"
        return (
            f"Groups are known only as probabilities. The {what} is {weighted} by the weighted "
            f"estimate and {linear} by the linear one, and their {100 * self.confidence:g}% "
            f"intervals span {low} to {high}.{verdict} If neither assumption holds, the truth may "
            "lie outside it."
        )

    def _document(self) -> Document:
        name = "mean_score" if self.threshold is None else "favorable_rate"
        rates = self.by_group.filter(like=name).rename(columns=lambda c: c.removeprefix(f"{name}_"))
        rates.insert(0, "expected n", self.by_group["n"].round().astype(int))
        criteria = self.criteria.rename(columns=lambda c: c.removeprefix("gap_"))
        rule = (
            ""
            if self.threshold is None
            else f" A decision is score > {significant(self.threshold)}."
        )
        assumptions = [
            *(
                f"The {method} estimate is right if, {text}."
                for method, text in ASSUMPTIONS.items()
            ),
            "Both need probabilities that are calibrated for these people.",
        ]
        settings = f"{self.n_rows:,} rows. A {self.favorable} score is favourable.{rule}"
        sections = [
            Section("Mean scores" if self.threshold is None else "Favourable rates", [rates]),
            Section("Criteria", [criteria.dropna(axis=1, how="all")]),
            Section("Assumptions", [assumptions]),
            Section("Notes", [[settings, *self.notes]]),
        ]
        return Document(
            "Group fairness, from probabilities", self.finding, sections, publishable=True
        )


# From the arguments to the result


def read_probabilities(given: Any, **vectors: Any) -> pd.DataFrame:
    """Check the probabilities against the other vectors, and order their groups.

    Each row is scaled to add up to exactly 1.
    """
    table = align({"group_probabilities": given}, vectors)["group_probabilities"]
    if table.shape[1] < 2:
        raise InputError(
            "`group_probabilities` needs a column for each group. For two, pass "
            "`pd.DataFrame({'a': p, 'b': 1 - p})`."
        )
    check_groups("`group_probabilities`", list(table.columns))
    check_complete((f"group_probabilities[{name}]", values) for name, values in table.items())
    if bad := [name for name, v in table.items() if not (is_quantity(v) and within_unit(v))]:
        raise InputError(f"In `group_probabilities`, {listing(bad)} must hold numbers from 0 to 1.")
    table = table[sorted_labels(table.columns)].astype(float)
    if count := int(((totals := table.sum(axis=1)) - 1).abs().gt(_ROUNDING).sum()):
        raise InputError(
            f"{count:,} rows of `group_probabilities` do not add up to 1. Add a column for "
            "everyone else, and drop the rows for which nothing is known."
        )
    return table.div(totals.to_numpy(), axis=0)


def certain_groups(probabilities: pd.DataFrame) -> pd.Index | None:
    """Give each row's group if none is in doubt, and else None."""
    table = probabilities.to_numpy()
    return (
        flat_index(probabilities.columns)[table.argmax(axis=1)]
        if np.isin(table, (0, 1)).all()
        else None
    )


def probable_group_fairness(
    y_true: Any,
    scores: Any,
    probabilities: pd.DataFrame,
    *,
    threshold: Any,
    reference: Hashable | None,
    pos_label: Hashable | None,
    favorable: Favorable,
    tolerance: float | Mapping[str, float] | None,
    sample_weight: Any,
    confidence: float,
    simultaneous: bool,
    cluster: Any,
) -> ProbableGroupResult:
    """Do the work of `group_fairness`, for checked probabilities."""
    if isinstance(threshold, Mapping | pd.Series | str):
        raise InputError("With `group_probabilities`, `threshold` must be one number, or None.")
    check_number("threshold", threshold)
    optional = {"y_true": y_true, "sample_weight": sample_weight}
    vectors = {n: only_column(v, n) for n, v in align({"scores": scores}, optional).items()}
    truth, quantity, values, _ = read_values(
        vectors.get("y_true"), vectors["scores"], pos_label, [threshold]
    )
    if threshold is ONE_HALF and not within_unit(values):
        raise InputError(
            "The scores are not probabilities. Pass `threshold`, or `threshold=None` to compare "
            "them without a decision."
        )
    if threshold is None and quantity is None and np.isin(values, (0, 1)).all():
        threshold = 0.5
    weights = read_weights(vectors.get("sample_weight", pd.Series(np.ones(len(values)))))
    table, labels = probabilities.to_numpy(), list(probabilities.columns)
    if not (sizes := weights @ table).all():
        raise InputError(f"Nobody can be in group {labels[sizes.argmin()]!r}. Drop its column.")
    base = int(sizes.argmax()) if reference is None else find_group(reference, labels, "the data")

    clusters = read_ids(None if cluster is None else align({"cluster": cluster})["cluster"])
    methods = MeanEstimator.both(table, weights, clusters)
    decided = None if threshold is None else values > threshold
    estimates = {
        name: {
            method: each.estimate(v * 1.0, among * 1.0, is_rate=not name.startswith("mean"))
            for method, each in methods.items()
        }
        for name, (v, among) in _figures(values, decided, truth, quantity, favorable).items()
    }
    z = critical_value(confidence)
    together = critical_value(confidence, len(labels) - 1 if simultaneous else 1)
    by_group = {"n": table.sum(axis=0)}
    for name, found in estimates.items():
        by_group |= _spanned(name, {method: each.levels(z) for method, each in found.items()})
    index = flat_index(labels).rename("group")
    disparities, alone = _comparisons(estimates, index, base, z, together)
    return ProbableGroupResult(
        by_group=pd.DataFrame(by_group, index),
        disparities=disparities,
        estimates=alone,
        criteria=_judge(
            estimates, tolerance, confidence, favorable, within_unit(values) and quantity is None
        ),
        reference=labels[base],
        threshold=None if threshold is None else float(threshold),
        favorable=favorable,
        tolerance=tolerance,
        confidence=confidence,
        n_rows=len(values),
        notes=(*cluster_notes(clusters, len(values)), *_notes(estimates)),
    )


def _figures(
    scores: Floats,
    decided: Bools | None,
    truth: Bools | None,
    quantity: Floats | None,
    favorable: str,
) -> dict[str, tuple[Any, Bools]]:
    """For each figure, give the values that it is the mean of, and the rows that count."""
    everyone, figures = np.ones(len(scores), dtype=bool), dict[str, tuple[Any, Bools]]()
    if decided is not None:
        figures["selection_rate"] = decided, everyone
        figures["favorable_rate"] = decided == (favorable == "high"), everyone
    if decided is not None and truth is not None:
        figures |= {"tpr": (decided, truth), "fpr": (decided, ~truth), "fnr": (~decided, truth)}
        figures |= {"ppv": (truth, decided), "npv": (~truth, ~decided)}
        figures["accuracy"] = decided == truth, everyone
    if quantity is not None:
        figures["mean_error"] = scores - quantity, everyone
    return figures | {"mean_score": (scores, everyone)}


def _comparisons(
    estimates: dict[str, dict[str, GroupMeans]],
    index: pd.Index,
    base: int,
    z: float,
    together: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Lay out the ranges against the reference, and each method's own figures."""
    ranges, alone, others = {}, {}, np.arange(len(index)) != base
    for name, found in estimates.items():
        parts = {
            "value": {m: each.levels(z) for m, each in found.items()},
            "difference": {m: each.differences(together)[..., base] for m, each in found.items()},
            "ratio": {m: each.ratios(together)[..., base] for m, each in found.items()},
        }
        columns = _spanned("difference", parts["difference"]) | _spanned("ratio", parts["ratio"])
        ranges[name] = pd.DataFrame(columns, index)[others]
        for method in found:
            own = {p + end: v[method][i] for p, v in parts.items() for i, end in enumerate(_ENDS)}
            alone[method, name] = pd.DataFrame(own, index)
    return pd.concat(ranges, names=["metric"]).sort_index(level=0, sort_remaining=False), pd.concat(
        dict(sorted(alone.items())), names=["method", "metric"]
    )


def _notes(estimates: dict[str, dict[str, GroupMeans]]) -> list[Note]:
    """Say which figures are undefined, and which linear estimates were cut."""
    notes = []
    means = {name: np.array([e.means for e in found.values()]) for name, found in estimates.items()}
    if undefined := [name for name, values in means.items() if np.isnan(values).any()]:
        text = f"Undefined for some group, which has nobody to count: {listing(undefined)}."
        notes.append(Note(text, "undefined", "caution"))
    rates = (name for name, found in estimates.items() if found["linear"].is_rate)
    if cut := [name for name in rates if (np.abs(means[name] - 0.5) > 0.5 + 1e-9).any()]:
        text = (
            f"A linear estimate of {listing(cut)} lay outside 0 to 1, and was cut. The group is "
            "hard to tell from the others, or that assumption is wrong."
        )
        notes.append(Note(text, "out_of_range", "caution"))
    return notes


# Verdicts


def _spanned(name: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """Gather each method's value, and the range that their intervals span, as columns."""
    _, lows, highs = np.swapaxes(list(found.values()), 0, 1)
    values = {f"{name}_{method}": each[0] for method, each in found.items()}
    return values | {f"{name}_low": lows.min(axis=0), f"{name}_high": highs.max(axis=0)}


def _judge(
    estimates: Mapping[str, Mapping[str, GroupMeans]],
    tolerance: float | Mapping[str, float] | None,
    confidence: float,
    favorable: str,
    unit_scores: bool,
) -> pd.DataFrame:
    """Build the table of criteria from `estimates`, which are by figure and method."""
    rows = {}
    if rates := estimates.get("favorable_rate"):
        row = _spanned("gap", {m: _lowest_ratio(each, confidence) for m, each in rates.items()})
        verdict = verdict_of(
            passes=row["gap_low"] >= FOUR_FIFTHS, fails=row["gap_high"] < FOUR_FIFTHS
        )
        rows["four_fifths"] = row | {"verdict": verdict}
    for name in _CRITERIA:
        figures = figures_of(name, favorable)
        if figures[0] not in estimates:
            continue
        by_method = {m: [estimates[f][m] for f in figures] for m in estimates[figures[0]]}
        row = _spanned("gap", {m: _largest_gap(each, confidence) for m, each in by_method.items()})
        rows[name] = row | {"verdict": None}
        if (limit := tolerance_of(name, tolerance, unit_scores)) is not None:
            passes, fails = row["gap_high"] <= limit, row["gap_low"] > limit
            rows[name]["verdict"] = verdict_of(passes=passes, fails=fails)
    check_tolerance_names(tolerance, list(rows))
    return pd.DataFrame.from_dict(rows, "index").rename_axis("criterion")


def _lowest_ratio(rates: GroupMeans, confidence: float) -> Floats:
    """Find the lowest ratio between two groups, with its interval."""
    count = len(rates.means)
    table = rates.ratios(critical_value(confidence, math.comb(count, 2)))
    return np.asarray(np.minimum(np.fmin.reduce(table[:, ~np.eye(count, dtype=bool)], axis=1), 1))


def _largest_gap(figures: list[GroupMeans], confidence: float) -> Floats:
    """Find the largest gap between two groups in any of the figures, with its interval."""
    a, b = np.triu_indices(len(figures[0].means), 1)
    z = critical_value(confidence, len(a) * len(figures))
    return np.asarray(
        np.hstack([absolute(*f.differences(z)[:, a, b]) for f in figures]).max(axis=1)
    )
