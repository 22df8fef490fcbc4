"""The result of `group_fairness`: its tables, curves and figures."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.errors import InputError, suggestion
from causalfair.inputs.labels import find_group, flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, check_choice, check_count
from causalfair.inputs.tables import align, holds_numbers, only_column
from causalfair.metrics import group_wording as wording
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.criteria import Tolerance
from causalfair.metrics.group_data import GroupTable, Tally, Threshold
from causalfair.metrics.group_distances import N_BINS, Bins, Roc, bin_edges
from causalfair.metrics.group_rates import ScoreRange
from causalfair.metrics.impact import FOUR_FIFTHS, Impact
from causalfair.metrics.intervals import (
    Proportion,
    critical_value,
    rate_interval,
    ratio,
    ratio_interval,
)
from causalfair.report import group_plots, plots
from causalfair.report.document import Document, Result, Section, cell, people

_N_THRESHOLDS = 200
_DENSITY_BINS = 30
_MAX_BINS = 1000

_RATES = ["selection_rate", "base_rate", "tpr", "fpr", "ppv", "npv", "accuracy"]
_SCORES = ["mean_score", "base_rate", "auc", "mean_outcome", "mean_error", "mean_absolute_error"]
_MAIN_CRITERIA = [
    *("four_fifths", "demographic_parity", "conditional_demographic_parity", "equal_opportunity"),
    *("predictive_equality", "equalized_odds", "predictive_parity", "sufficiency"),
    *("accuracy_equality", "mean_error_parity", "absolute_error_parity"),
]
_VERDICTS = {"passes": "is met", "fails": "is not met", "inconclusive": "is inconclusive"}
_SMALL_SHARE = 0.02  # New York City's Local Law 144 lets a smaller group be left out
Groups = Sequence[Hashable] | None


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """The counts from which a result's curves are drawn. Each method gives a frame per group."""

    tables: dict[Hashable, GroupTable]
    scale: ScoreRange
    favorable: str
    confidence: float

    def roc(self) -> dict[Hashable, pd.DataFrame]:
        """Give the ROC curve of each group that has both outcomes."""
        curves = {label: Roc(*classes) for label, classes in self._classes().items()}
        if not any(curve.defined for curve in curves.values()):
            raise InputError(
                "No group has both positive and negative outcomes, as a ROC curve needs."
            )
        return {
            label: pd.DataFrame(
                {"fpr": curve.fpr, "tpr": curve.tpr, "on_hull": curve.on_hull()},
                pd.Index(curve.thresholds, name="threshold"),
            )
            for label, curve in curves.items()
            if curve.defined
        }

    def by_threshold(
        self, metric: str, thresholds: Any, reference: Hashable, common: bool
    ) -> dict[Hashable, pd.DataFrame]:
        """Give one rate, or the disparate impact, at each threshold."""
        base = self.tables[reference]
        check_choice("metric", metric, [*base.rates(0.0, self.favorable), "disparate_impact"])
        cuts, z = self._thresholds(thresholds), critical_value(self.confidence)
        index, columns = pd.Index(cuts, name="threshold"), _with_ends(metric)
        if metric != "disparate_impact":
            rates = {g: t.proportions(metric, cuts, self.favorable) for g, t in self.tables.items()}
            return {
                label: pd.DataFrame([(p.rate, *p.interval(z)) for p in own], index, columns)
                for label, own in rates.items()
            }
        if not common and base.threshold is None:
            raise InputError("`common=False` holds the reference at its `threshold`. Pass one.")
        fixed = self._favoured(base, cuts if common else np.full(len(cuts), base.threshold))
        frames = {}
        for label, table in self.tables.items():
            if table is not base:
                pairs = zip(self._favoured(table, cuts), fixed, strict=True)
                rows = [(ratio(a, b), *ratio_interval(a, b, z)) for a, b in pairs]
                frames[label] = pd.DataFrame(rows, index, columns)
        return frames

    def calibration(self, n_bins: int) -> dict[Hashable, pd.DataFrame]:
        """Give the rate of positive outcomes in bins of the score."""
        check_count("n_bins", n_bins, 1, _MAX_BINS)
        by_group = {g: self.tables[g] for g, pair in self._classes().items() if any(pair)}
        pooled = Tally.pooled(table.with_outcome for table in self.tables.values())
        edges, z = bin_edges(pooled, n_bins), critical_value(self.confidence)
        frames = {}
        for label, table in by_group.items():
            bins = Bins.of(table, edges)
            sizes = bins.size / [each.inflation(z) for each in _bin_designs(table, edges)]
            rates = [bins.rate, *rate_interval(bins.rate, sizes, z)]
            frames[label] = pd.DataFrame(
                np.transpose([bins.weight / bins.weight.sum(), bins.score, *rates]),
                pd.Index(edges, name="upper_edge"),
                ["share", "mean_score", *_with_ends("outcome_rate")],
            )[bins.weight > 0]
        return frames

    def densities(self) -> dict[Hashable, pd.DataFrame]:
        """Give the density on intervals of the score, with a column for each outcome."""
        values = self._pooled().values
        step = np.diff(values).min() if len(values) > 1 else max(abs(values[0]), 1.0)
        if np.ptp(values) / step <= _DENSITY_BINS:  # scores on a grid get a bin each
            edges = values[0] + step * (np.arange(round(np.ptp(values) / step) + 2) - 0.5)
        else:
            edges = np.linspace(values[0], values[-1], _DENSITY_BINS + 1)
        frames = {}
        for label, table in self.tables.items():
            tallies = {"everyone": table.everyone}
            if table.classes and any(table.classes):
                tallies = dict(zip(("positive", "negative"), table.classes, strict=True))
            frames[label] = pd.DataFrame(
                {
                    name: tally.binned(edges[1:])[0] / tally.total / np.diff(edges)
                    for name, tally in tallies.items()
                    if tally
                },
                pd.IntervalIndex.from_breaks(edges),
            )
        return frames

    def _pooled(self) -> Tally:
        return Tally.pooled(table.everyone for table in self.tables.values())

    def _classes(self) -> dict[Hashable, tuple[Tally, Tally]]:
        """Give each group's positives and negatives, or refuse if there is no binary outcome."""
        classes = {label: table.classes for label, table in self.tables.items() if table.classes}
        if not classes:
            raise InputError("This curve needs an outcome of two classes. Pass it as `y_true`.")
        return classes

    def _favoured(self, table: GroupTable, cuts: Floats) -> list[Proportion]:
        return table.proportions("favorable_rate", cuts, self.favorable)

    def _thresholds(self, given: Any) -> Floats:
        """Read the caller's thresholds, or spread about 200 over the scores."""
        if given is not None:
            cuts = only_column(align({"thresholds": given})["thresholds"], "thresholds")
            if not holds_numbers(cuts):
                raise InputError(f"`thresholds` must hold numbers, not {cuts.dtype}.")
            return np.unique(cuts.to_numpy(dtype=float))
        pooled = self._pooled()
        used = [t.threshold for t in self.tables.values() if t.threshold is not None]
        if len(pooled.values) <= _N_THRESHOLDS:
            return np.union1d(pooled.values, used)
        levels = np.linspace(0, 1, _N_THRESHOLDS // 2)
        return np.unique(
            np.r_[pooled.quantiles(levels), np.interp(levels, (0, 1), self.scale.span), used]
        )


def _bin_designs(table: GroupTable, edges: Floats) -> list[Design]:
    """The design of each bin's rate of positive outcomes."""
    if (members := table.members) is None:
        return [INDEPENDENT] * len(edges)
    bins = np.where(members.positive | members.negative, np.searchsorted(edges, members.scores), -1)
    return [members.rows.design(members.positive, bins == each) for each in range(len(edges))]


def _with_ends(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def stacked(frames: Mapping[Hashable, pd.DataFrame]) -> pd.DataFrame:
    """Join the frames of all groups into one, with the group as its first level."""
    whole = pd.concat(frames.values())
    groups = flat_index(frames).repeat([len(frame) for frame in frames.values()])
    index = pd.MultiIndex.from_arrays([groups, whole.index], names=["group", whole.index.name])
    return whole.set_axis(index)


@dataclass(frozen=True, eq=False, repr=False)
class GroupResult(Result):
    """The result of `group_fairness`.

    Attributes
    ----------
    by_group : DataFrame
        A row per group. Each figure has an interval in ``<name>_low`` and ``<name>_high``.
    disparities : DataFrame
        By (``metric``, ``group``): each figure less, and over, that of `reference`.
    distances : DataFrame
        By (``metric``, ``group``): how far its scores and curves lie from those of `reference`.
    criteria : DataFrame
        The worst ``gap`` between any two groups, its simultaneous interval, a ``verdict``, and
        the criteria that it ``conflicts_with`` on this data. For ``four_fifths`` the gap is the
        lowest ratio of favourable rates.
    by_stratum : DataFrame or None
        With `strata`, by (``stratum``, ``group``): the selection rate, and that less the
        reference's.
    notes : tuple of Note
        Why a figure is undefined, and other cautions.
    n_rows, n_unknown, n_missing_outcome : int
        The rows compared; those set aside, as their group is unknown; and those of `n_rows` that
        have no outcome.

    Notes
    -----
    Each ``plot`` method returns its Axes. `groups` lists those to draw; by default, the largest.
    """

    by_group: pd.DataFrame
    disparities: pd.DataFrame
    distances: pd.DataFrame
    criteria: pd.DataFrame
    by_stratum: pd.DataFrame | None
    reference: Hashable
    threshold: Threshold
    favorable: Favorable
    tolerance: Tolerance
    confidence: float
    simultaneous: bool
    n_rows: int
    notes: tuple[Note, ...]
    _curves: Curves
    n_unknown: int = 0
    n_missing_outcome: int = 0
    min_share: float = 0.0
    _reference_named: bool = False
    _n_favorable: Ints | None = None  # the first release stored none
    _criteria_favor: Favorable = "high"  # what the criteria took as favourable: "high" before 0.2.0
    _measure: str = "score"  # what sentences call it
    _decision: str = ""  # the favourable one, to follow "are", where an audit has words for it

    @property
    def impact(self) -> pd.DataFrame:
        """The adverse-impact table, with a row per group.

        Of its ``n`` people, ``favorable`` got the favourable decision. ``impact_ratio`` is its
        ``favorable_rate`` over that of the ``comparison_group``: the one with the highest rate,
        unless a reference was named. The ``verdict`` is the four-fifths rule's own, on that ratio
        and not on its interval; where there is none, ``reason`` says why. It is
        ``beyond_chance`` if a failure holds on the interval against some group, or a pass against
        every group; with a reference, against that alone. The group that settles this is
        ``tested_against``, and the ratio to it is ``tested_ratio``. ``p_value`` tests for
        equal rates, ``shortfall`` is how many more favourable decisions equal rates would give,
        and ``standardized_mean_difference`` is the gap in mean scores over the standard deviation
        of all scores. With weights, the counts are of rows and all else is weighted.
        """
        return self._impact.table()

    def impact_by(self, column: Hashable) -> pd.DataFrame:
        """`impact` for one of several sensitive columns, in place of their intersections."""
        return self._impact.by(column).table()

    def _impact_tables(self) -> dict[str, pd.DataFrame]:
        """Give the impact table of each sensitive column, and last of their intersections."""
        names = self.by_group.index.names
        alone = {str(name): self.impact_by(name) for name in names if len(names) > 1}
        return alone | {" and ".join(map(str, names)): self.impact}

    def _impact_doubts(self) -> list[str]:
        of_large = replace(self._impact, min_share=max(self.min_share, _SMALL_SHARE))
        return wording.doubts(self.impact, of_large.table())

    def _four_fifths_overall(self) -> str:
        verdict = _VERDICTS[self.criteria.loc["four_fifths", "verdict"]]
        return f"Over all the groups, and allowing for chance, the rule {verdict}."

    @property
    def _impact(self) -> Impact:
        return Impact.of(
            list(self._curves.tables.values()),
            self.by_group["n"],
            self._n_favorable,
            reference=self.reference if self._reference_named else None,
            favorable=self.favorable,
            min_share=self.min_share,
            confidence=self.confidence,
            simultaneous=self.simultaneous,
        )

    def roc_curve(self) -> pd.DataFrame:
        """By (``group``, ``threshold``): ``fpr``, ``tpr``, and whether it is ``on_hull``.

        A group without both outcomes has no curve.
        """
        return stacked(self._curves.roc())

    def threshold_curve(
        self, metric: str = "selection_rate", *, thresholds: Any = None, common: bool = True
    ) -> pd.DataFrame:
        """By (``group``, ``threshold``): a rate, with an interval at each point.

        Parameters
        ----------
        metric : str
            A rate of `by_group`, or ``"disparate_impact"``: the favourable rate over that of
            `reference`. It is NaN at a threshold that leaves nobody to divide by.
        thresholds : array-like, optional
            By default, about 200 across the scores.
        common : bool
            For disparate impact: whether the reference's threshold moves too, or stays its own.
        """
        return stacked(self._curves.by_threshold(metric, thresholds, self.reference, common))

    def calibration_curve(self, n_bins: int = N_BINS) -> pd.DataFrame:
        """By ``group`` and bin: its ``share`` of the group, ``mean_score`` and ``outcome_rate``.

        The bins hold equal shares of all groups together, and are named by their ``upper_edge``.
        """
        return stacked(self._curves.calibration(n_bins))

    def plot(self, ax: Any = None, *, metric: str | None = None) -> Any:
        """Draw one figure by group, with its interval; by default, the selection rate."""
        names = [name for name in self.by_group if f"{name}_low" in self.by_group]
        metric = names[0] if metric is None else metric
        if metric not in names:
            raise InputError(f"`metric` must be one of {names}.{suggestion(metric, names)}")
        frame = self.by_group[[metric, f"{metric}_low", f"{metric}_high"]]
        return plots.intervals(frame, self._axis(metric), ax)

    def plot_roc(
        self,
        ax: Any = None,
        *,
        groups: Groups = None,
        hull: bool = True,
        iso_accuracy: bool = False,
    ) -> Any:
        """Draw each group's ROC curve and its decision.

        `hull` adds what mixing two thresholds can reach. `iso_accuracy` adds the line of equal
        accuracy through the group's most accurate point; its slope is negatives over positives.
        """
        curves, title = self._chosen(self._curves.roc(), groups)
        rows = self.by_group.set_axis(self.by_group.index.to_flat_index()).to_dict("index")
        lines = {}
        for label, curve in curves.items() if iso_accuracy else ():
            slope = 1 / rows[label]["base_rate"] - 1
            lines[label] = (float((curve["tpr"] - slope * curve["fpr"]).max()), slope)
        points = {g: (rows[g]["fpr"], rows[g]["tpr"]) for g in curves if "tpr" in rows[g]}
        return group_plots.roc(curves, self._styles(groups), points, lines, hull, title, ax)

    def plot_thresholds(
        self,
        ax: Any = None,
        *,
        metric: str = "selection_rate",
        groups: Groups = None,
        common: bool = True,
    ) -> Any:
        """Draw `threshold_curve`, with a mark at the threshold in use."""
        found = self._curves.by_threshold(metric, None, self.reference, common)
        curves, title = self._chosen(found, groups)
        used = {label: self._curves.tables[label].threshold for label in curves}
        x, y, rule = "threshold", self._axis(metric), None
        if metric == "disparate_impact":
            y = f"favourable rate over that of {spoken(self.reference)}\n({self._level} interval)"
            x, rule = "common threshold" if common else "the group's own threshold", FOUR_FIFTHS
        return group_plots.by_threshold(curves, self._styles(groups), used, rule, (x, y, title), ax)

    def plot_calibration(
        self, ax: Any = None, *, groups: Groups = None, n_bins: int = N_BINS
    ) -> Any:
        """Draw `calibration_curve`, with the diagonal where the scores lie in [0, 1]."""
        curves, title = self._chosen(self._curves.calibration(n_bins), groups)
        labels = (
            "mean score in the bin",
            f"share with a positive outcome ({self._level} interval)",
        )
        diagonal = self._curves.scale.unit
        return group_plots.calibration(curves, self._styles(groups), diagonal, (*labels, title), ax)

    def plot_scores(self, ax: Any = None, *, groups: Groups = None) -> Any:
        """Draw the density of the score in each group, for each outcome."""
        densities, title = self._chosen(self._curves.densities(), groups)
        used = {label: self._curves.tables[label].threshold for label in densities}
        return group_plots.densities(densities, used, title, ax)

    def _styles(self, groups: Groups) -> list[Hashable]:
        """List the groups in the order of their colours, which the largest keep in every figure."""
        largest, drawn = self._drawn(None), self._drawn(groups)
        return largest if set(drawn) <= set(largest) else drawn

    def _drawn(self, groups: Groups) -> list[Hashable]:
        """Read `groups`; by default, the largest that one figure can hold."""
        labels = list(self._curves.tables)
        if groups is None:
            sizes = dict(zip(labels, self.by_group["n"], strict=True))
            return sorted(labels, key=lambda label: -sizes[label])[: group_plots.MAX_GROUPS]
        named = groups if isinstance(groups, list | pd.Index) else [groups]
        if isinstance(groups, tuple) and groups not in labels:
            named = list(groups)
        return [labels[find_group(label, labels, "the data")] for label in named]

    def _chosen(
        self, frames: Mapping[Hashable, pd.DataFrame], groups: Groups
    ) -> tuple[dict[Hashable, pd.DataFrame], str]:
        """Keep the curves that are drawn, with a title that says so if some are left out."""
        chosen = {label: frames[label] for label in self._drawn(groups) if label in frames}
        if not chosen:
            raise InputError("None of `groups` has this curve. Name others.")
        cut = groups is None and len(chosen) < len(frames)
        return chosen, f"The largest groups, of {len(self.by_group)}" if cut else ""

    def _axis(self, metric: str) -> str:
        return f"{group_plots.in_words(metric)} ({self._level} interval)"

    @property
    def _level(self) -> str:
        return f"{100 * self.confidence:g}%"

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if self.threshold is None:
            means, gap = self.by_group["mean_score"], self.criteria.loc["weak_demographic_parity"]
            return (
                f"The mean {self._measure} is {cell(means.min())} in group "
                f"{spoken(means.idxmin())} and {cell(means.max())} in group "
                f"{spoken(means.idxmax())}; a {self.favorable} {self._measure} is favourable. The "
                f"largest gap lies between {cell(gap['gap_low'])} and {cell(gap['gap_high'])} "
                f"({self._level} interval)."
            )
        rates = self.by_group["favorable_rate"].sort_values()
        ends = " and ".join(
            f"{rates.iloc[i]:.1%} of group {spoken(rates.index[i])}" for i in (0, -1)
        )
        opening = f"The favourable decision (a {self.favorable} score) goes to {ends}."
        return (
            f"{f'{ends} are {self._decision}.' if self._decision else opening} "
            f"{wording.verdicts(self.impact, named=self._reference_named)} "
            f"{self._four_fifths_overall()}"
        )

    def _tables(self, *, every_criterion: bool = False) -> list[Any]:
        """Give the tables that a summary shows, with the sentences between them."""
        decided = self.threshold is not None
        shown = _RATES if decided and "mean_error" not in self.by_group else _RATES[:1] + _SCORES
        criteria = self.criteria[["gap", "gap_low", "gap_high", "verdict"]]
        if decided and not every_criterion:
            criteria = criteria[criteria.index.isin(_MAIN_CRITERIA)]
        if criteria["verdict"].isna().all():
            criteria = criteria.drop(columns="verdict")
        parts: list[Any] = [wording.ratio_table(self.impact)] if decided else []
        if self.n_unknown:
            parts.append(f"The group is unknown for {people(self.n_unknown)}, who are in no table.")
        return [
            *parts,
            self.by_group[["n", *(name for name in shown if name in self.by_group)]].rename(
                columns={"mean_score": f"mean_{self._measure}"}
            ),
            f"Worst gap between any two groups, with {self._level} simultaneous intervals"
            + (" (for four_fifths, the lowest ratio):" if decided else ":"),
            criteria,
        ]

    def _document(self) -> Document:
        settings = f"{self.n_rows:,} rows."
        if isinstance(self.threshold, Mapping):
            each = ", ".join(f"{cut:g} in {spoken(g)}" for g, cut in self.threshold.items())
            settings += f" Selected means score > {each}."
        elif self.threshold is not None:
            settings += f" Selected means score > {self.threshold:g}."
        if isinstance(self.tolerance, Mapping):
            each = ", ".join(f"{name} {value}" for name, value in self.tolerance.items())
            settings += f" Tolerances: {each}."
        elif self.tolerance is not None:
            settings += f" The tolerance is {self.tolerance:g}."
        tables = self._tables(every_criterion=True)
        sections = [Section("Groups", tables), Section("Notes", [[settings, *self.notes]])]
        publishable = bool(self.by_group["n"].min() > 1)  # a group of one has one person's figures
        return Document("Group fairness", self.finding, sections, self.plot, publishable)
