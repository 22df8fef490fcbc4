"""The numbers behind the group figures: ROC, threshold and calibration curves, and densities."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import flat_index
from causalfair.inputs.settings import check_choice, check_count
from causalfair.inputs.tables import align, holds_numbers, only_column
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group.calibration import Bins, bin_edges
from causalfair.metrics.group.rates import Scale
from causalfair.metrics.group.roc import Roc
from causalfair.metrics.group.score_counts import GroupTable, Tally
from causalfair.metrics.intervals import (
    Proportion,
    critical_value,
    rate_interval,
    ratio,
    ratio_interval,
)

_N_THRESHOLDS = 200
_DENSITY_BINS = 30
_MAX_BINS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Each method gives a frame per group."""

    tables: dict[Hashable, GroupTable]
    scale: Scale
    favorable: str
    confidence: float

    def roc(self) -> dict[Hashable, pd.DataFrame]:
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
        """On intervals of the score, a column for each outcome that the group has."""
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
        classes = {label: table.classes for label, table in self.tables.items() if table.classes}
        if not classes:
            raise InputError("This curve needs an outcome of two classes. Pass it as `y_true`.")
        return classes

    def _favoured(self, table: GroupTable, cuts: Floats) -> list[Proportion]:
        return table.proportions("favorable_rate", cuts, self.favorable)

    def _thresholds(self, given: Any) -> Floats:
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
    """One frame, indexed by group and then as the parts are."""
    whole = pd.concat(frames.values())
    groups = flat_index(frames).repeat([len(frame) for frame in frames.values()])
    index = pd.MultiIndex.from_arrays([groups, whole.index], names=["group", whole.index.name])
    return whole.set_axis(index)
