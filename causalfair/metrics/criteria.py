"""Named fairness criteria: the worst gap between any two groups, and a verdict on it.

`Strata` gives the gaps of conditional demographic parity. `conflicts` says which criteria cannot
hold together.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, permutations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError
from causalfair.inputs.kinds import MAX_LEVELS
from causalfair.inputs.labels import flat_index, group_codes
from causalfair.inputs.settings import check_choice, check_number
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group_data import Scored, share
from causalfair.metrics.group_distances import Contrasts
from causalfair.metrics.group_rates import GroupRates
from causalfair.metrics.impact import FOUR_FIFTHS
from causalfair.metrics.intervals import (
    NO_FIGURE,
    Estimate,
    Figure,
    Interval,
    absolute,
    critical_value,
    difference_interval,
    rate_interval,
    ratio,
    ratio_interval,
    smoothed_variance,
    subtract,
)

Tolerance: TypeAlias = float | Mapping[str, float] | None

Conflict = tuple[str, str]


class Strata:
    """Selection rates by group and stratum, for conditional demographic parity.

    Its arrays hold a row for each group and a column for each stratum.
    """

    def __init__(self, columns: pd.DataFrame, selected: Bools, data: Scored) -> None:
        codes, self.labels = group_codes(columns)
        if len(self.labels) > MAX_LEVELS:
            raise InputError(
                f"`strata` has {len(self.labels):,} distinct values; the limit is "
                f"{MAX_LEVELS:,}. Bin it first, for example with `pd.qcut`."
            )
        shape = (len(data.labels), len(self.labels))
        cells = data.codes * shape[1] + codes

        def sums(values: Floats | Ints) -> Floats:
            return np.bincount(cells, values, math.prod(shape)).reshape(shape).astype(float)

        powers = data.weights, data.squares
        hit, miss = ([sums(each * rows) for each in powers] for rows in (selected, ~selected))
        self.n, self.weight = sums(data.counts).astype(int), hit[0] + miss[0]
        self.rate, self.size = share(hit, miss)
        self._data, self._stratum, self._selected = data, codes, selected
        self._designs: dict[int, dict[int, Design]] = {}  # by stratum and group, with clusters
        if data.clustered is not None:
            counted = np.flatnonzero(data.weights > 0)
            for cell, places in pd.Series(counted).groupby(cells[counted]).indices.items():
                (group, stratum), rows = divmod(cell, shape[1]), counted[places]
                design = data.clustered.take(rows).design(selected[rows])
                self._designs.setdefault(stratum, {})[group] = design

    def pooled(self, a: int, b: int) -> Figure:
        """The mean of a - b over the strata that hold both, each counting by its size."""
        used = (self.weight[[a, b]] > 0).all(axis=0)
        if not used.any():
            return NO_FIGURE
        shares = self.weight.sum(axis=0)[used]
        shares = shares / shares.sum()
        rate, size = self.rate[[a, b]][:, used], self.size[[a, b]][:, used]
        value = float(shares @ (rate[0] - rate[1]))
        variance = shares**2 @ smoothed_variance(rate, size).sum(axis=0)
        design = self._pooled_design(a, b, used)

        def limits(z: float) -> Interval:
            error = math.sqrt(variance * design.inflation(z))
            return max(value - z * error, -1.0), min(value + z * error, 1.0)

        return Figure(value, limits)

    def _pooled_design(self, a: int, b: int, used: Any) -> Design:
        """The design of `pooled`: a gap between two means, once both groups are reweighted."""
        data = self._data
        if data.clustered is None:
            return INDEPENDENT
        rows = np.isin(data.codes, (a, b)) & used[self._stratum] & (data.weights > 0)
        own, group, stratum = data.clustered.take(rows), data.codes[rows], self._stratum[rows]
        factor = self.weight.sum(axis=0)[stratum] / self.weight[group, stratum]
        reweighted = replace(own, weights=own.weights * factor, squares=own.squares * factor**2)
        # Taken from the stratum's level and not the cell's, which one cluster may fill.
        values = self._selected[rows] - self.rate[[a, b]].mean(axis=0)[stratum]
        return reweighted.design_of_sum(values, group == a, (-1, 1))

    def _correlations(self, group: int) -> Floats:
        """The correlation of each cell's rate with that of `group` in the same stratum."""
        found = np.zeros(self.rate.shape)
        for stratum, designs in self._designs.items():
            for other, design in designs.items():
                found[other, stratum] = design.correlation(designs.get(group, INDEPENDENT))
        return found

    def gaps(self, confidence: float) -> Floats:
        """Find the worst gap between two groups in a stratum, as a column of gap, low and high."""
        present = (self.weight > 0).sum(axis=0)
        comparisons = int((present * (present - 1) // 2).sum())
        if not comparisons:
            return np.full((3, 1), np.nan)
        limits, worst = self._limits(critical_value(confidence, comparisons)), []
        for group in range(len(self.rate) - 1):
            later, correlations = limits[:, group + 1 :], self._correlations(group)[group + 1 :]
            found = np.array(absolute(*subtract(limits[:, group, None], later, correlations)))
            worst.append(np.fmax.reduce(found.reshape(3, -1), axis=1))
        return np.asarray(np.fmax.reduce(worst)[:, None])

    def table(
        self, groups: Sequence[Hashable], base: int, confidence: float, simultaneous: bool
    ) -> pd.DataFrame:
        """Lay out each cell's rate, and its difference from that of the group at `base`."""
        compared = (self.weight > 0) & (self.weight[base] > 0)
        compared[base] = False
        comparisons = max(int(compared.sum()), 1) if simultaneous else 1
        limits = self._limits(critical_value(confidence, comparisons))
        gaps = subtract(limits, limits[:, base, None], self._correlations(base))
        differences, own = (
            np.where(compared, gaps, np.nan),
            self._limits(critical_value(confidence)),
        )
        columns = {"n": self.n} | {
            name + end: values
            for name, figures in (("selection_rate", own), ("difference", differences))
            for end, values in zip(("", "_low", "_high"), figures, strict=True)
        }
        levels = [flat_index(self.labels), flat_index(groups)]
        index = pd.MultiIndex.from_product(levels, names=["stratum", "group"])
        frame = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)
        return frame[frame["n"] > 0]

    def unmatched(self) -> int:
        """Count the rows in strata from which some group is absent."""
        return int(self.n[:, (self.weight == 0).any(axis=0)].sum())

    def _limits(self, z: float) -> Floats:
        """Each cell's rate, and the two ends of its interval."""
        size = self.size.copy()
        for stratum, designs in self._designs.items():
            for group, design in designs.items():
                size[group, stratum] /= design.inflation(z)
        return np.array([self.rate, *rate_interval(self.rate, size, z)])


# Criteria and verdicts


@dataclass(frozen=True)
class Criterion:
    """What a named criterion compares between groups."""

    figures: tuple[str, ...]  # of `by_group` or `distances`
    on_scores: bool = False  # else on decisions
    score_units: bool = False  # else the gap is on the scale of a rate


def _on_decisions(*figures: str) -> Criterion:
    return Criterion(figures)


def _on_scores(*figures: str, score_units: bool = False) -> Criterion:
    return Criterion(figures, True, score_units)


CRITERIA = {
    "four_fifths": _on_decisions("favorable_rate"),
    "demographic_parity": _on_decisions("selection_rate"),
    "normalized_demographic_parity": _on_decisions("normalized_spd"),
    "conditional_demographic_parity": _on_decisions(),
    "worst_stratum_parity": _on_decisions(),
    "equal_opportunity": _on_decisions("tpr"),
    "predictive_equality": _on_decisions("fpr"),
    "equalized_odds": _on_decisions("tpr", "fpr"),
    "predictive_parity": _on_decisions("ppv"),
    "sufficiency": _on_decisions("ppv", "npv"),
    "accuracy_equality": _on_decisions("accuracy"),
    "treatment_equality": _on_decisions("fp_share"),
    "treatment_equality_of_rates": _on_decisions("fpr_share"),
    "equalizing_disincentives": _on_decisions("tpr_minus_fpr"),
    "phi_fairness": _on_decisions("mcc"),
    "weak_demographic_parity": _on_scores("mean_score", score_units=True),
    "strong_demographic_parity": _on_scores("ks"),
    "wasserstein_parity": _on_scores("wasserstein", score_units=True),
    "auc_fairness": _on_scores("auc"),
    "roc_equality": _on_scores("roc_gap"),
    "roc_area_equality": _on_scores("roc_area"),
    "class_balance": _on_scores("mean_score_positives", "mean_score_negatives", score_units=True),
    "strong_class_balance": _on_scores("ks_positives", "ks_negatives"),
    "calibration_parity": _on_scores("calibration_gap"),
    "good_calibration": _on_scores("calibration_error"),
    "mean_error_parity": _on_scores("mean_error", score_units=True),
    "absolute_error_parity": _on_scores("mean_absolute_error", score_units=True),
}


# These are about the favourable decision. Where that is a low score, the people who deserve it
# are the negatives, and a gap in their rate of it is the gap in false positive rates.
_WHERE_LOW_IS_FAVORABLE = {
    "equal_opportunity": ("fpr",),
    "predictive_equality": ("tpr",),
    "predictive_parity": ("npv",),
}


def figures_of(criterion: str, favorable: str) -> tuple[str, ...]:
    """Name the figures that a criterion compares between groups."""
    if favorable == "low" and criterion in _WHERE_LOW_IS_FAVORABLE:
        return _WHERE_LOW_IS_FAVORABLE[criterion]
    return CRITERIA[criterion].figures


def read_tolerance(tolerance: Tolerance) -> Tolerance:
    """Check `tolerance`: one number for all criteria, or one for each by name."""
    if isinstance(tolerance, Mapping):
        for name, value in tolerance.items():
            check_choice("tolerance's key", name, [c for c in CRITERIA if c != "four_fifths"])
            check_number(f"tolerance[{name!r}]", value, minimum=0)
        return dict(tolerance)
    check_number("tolerance", tolerance, minimum=0)
    if tolerance is not None and tolerance > 1:
        raise InputError(
            f"`tolerance={tolerance:g}` is more than any gap between rates; five points are 0.05. "
            f"For the score's units, name the criterion: {{'weak_demographic_parity': "
            f"{tolerance:g}}}."
        )
    return tolerance


def tolerance_of(name: str, tolerance: Tolerance, unit_scores: bool) -> float | None:
    """Give a criterion's tolerance, if it has one.

    A single number is on the scale of rates, so it does not apply to a gap in, say, salaries.
    """
    if isinstance(tolerance, Mapping):
        return tolerance.get(name)
    return None if CRITERIA[name].score_units and not unit_scores else tolerance


def all_gaps(
    groups: Sequence[GroupRates],
    contrasts: Contrasts,
    strata: Strata | None,
    confidence: float,
    favorable: str,
    with_scores: bool,
) -> dict[str, Floats]:
    """Compute every criterion's gaps: rows of gap, low and high, with a column for each comparison.

    The largest of many gaps is never zero, so the intervals of a criterion hold together.
    """
    gaps = {}
    for name, criterion in CRITERIA.items():
        figures = figures_of(name, favorable)
        if not figures or name == "four_fifths" or (criterion.on_scores and not with_scores):
            continue
        if name == "good_calibration" and figures[0] in groups[0].figures:
            gaps[name] = _together([g.figures[figures[0]] for g in groups], confidence)
        elif figures[0] in contrasts[0, 1]:
            distances = [pair[figure] for pair in contrasts.values() for figure in figures]
            gaps[name] = _together(distances, confidence)
        elif figures[0] in groups[0].figures:
            z = critical_value(confidence, len(figures) * len(contrasts))
            gaps[name] = np.hstack([_differences(groups, figure, z) for figure in figures])
    if strata is not None:
        pooled = _together([strata.pooled(*pair) for pair in contrasts], confidence)
        gaps["conditional_demographic_parity"] = np.array(absolute(*pooled))
        gaps["worst_stratum_parity"] = strata.gaps(confidence)
    return {name: gaps[name] for name in CRITERIA if name in gaps}


def _with_limits(estimates: Iterable[Estimate], z: float) -> Floats:
    """Stack estimates as rows of value, low and high."""
    return np.array([(each.value, *each.interval(z)) for each in estimates]).T


def _together(estimates: Sequence[Estimate], confidence: float) -> Floats:
    """Stack estimates with intervals that all hold together."""
    return _with_limits(estimates, critical_value(confidence, len(estimates)))


def _differences(groups: Sequence[GroupRates], figure: str, z: float) -> Floats:
    """Compute the absolute gap in one figure between every two groups, with its interval."""
    limits = _with_limits((group.figures[figure] for group in groups), z)
    a, b = np.triu_indices(len(groups), 1)
    designs = [group.figures[figure].design for group in groups]
    correlations = np.array([one.correlation(other) for one, other in combinations(designs, 2)])
    return np.array(absolute(*subtract(limits[:, a], limits[:, b], correlations)))


def judge(
    groups: Sequence[GroupRates],
    gaps: Mapping[str, Floats],
    tolerance: Tolerance,
    confidence: float,
    unit_scores: bool,
    in_ratios: Bools,
) -> pd.DataFrame:
    """Build the table of criteria, with each one's worst gap and verdict."""
    rows = {}
    if "favorable_rate" in groups[0].figures:
        rates = [group.figures["favorable_rate"] for group in compress(groups, in_ratios)]
        rows["four_fifths"] = _four_fifths(rates, confidence)
    for name, found in gaps.items():
        remedy = "`tolerance`" if tolerance is None else f"`tolerance={{{name!r}: ...}}`"
        rows[name] = _parity(found, tolerance_of(name, tolerance, unit_scores), remedy)
    check_tolerance_names(tolerance, list(rows))
    columns = ["gap", "gap_low", "gap_high", "verdict", "reason"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("criterion")


def check_tolerance_names(tolerance: Tolerance, computed: list[str]) -> None:
    """Refuse a tolerance for a criterion that these inputs do not give."""
    if isinstance(tolerance, Mapping) and (absent := [n for n in tolerance if n not in computed]):
        raise InputError(
            f"`tolerance` names {absent[0]!r}, which these inputs do not give. The criteria here "
            f"are {', '.join(computed)}."
        )


def _parity(gaps: Floats, tolerance: float | None, remedy: str) -> list[Any]:
    """Judge the worst of some gaps against a tolerance. `remedy` says how to pass one."""
    # One undefined pair leaves the largest gap unknown, but the others still bound it below.
    gap, low, high = gaps[0].max(), np.fmax.reduce(gaps[1]), gaps[2].max()
    reason = "A figure is undefined in some group; see `notes`." if math.isnan(gap) else ""
    if tolerance is None:
        return [gap, low, high, None, f"{reason} Pass {remedy} for a verdict.".strip()]
    return [gap, low, high, verdict_of(passes=high <= tolerance, fails=low > tolerance), reason]


def _four_fifths(rates: list[Estimate], confidence: float) -> list[Any]:
    """Judge the lowest ratio between two groups' rates by the four-fifths rule."""
    if len(rates) < 2:
        return [math.nan] * 3 + ["inconclusive", "`min_share` leaves no two groups to compare."]
    z = critical_value(confidence, math.comb(len(rates), 2))
    pairs = [(a, b) for a, b in permutations(rates, 2) if b.value > 0]
    if not pairs:
        return [math.nan] * 3 + ["inconclusive", "Nobody gets the favourable decision."]
    lows, highs = zip(*(ratio_interval(a, b, z) for a, b in pairs), strict=True)
    low, high = min(lows), min(*highs, 1.0)
    verdict = verdict_of(passes=low >= FOUR_FIFTHS, fails=high < FOUR_FIFTHS)
    return [min(ratio(a, b) for a, b in pairs), low, high, verdict, ""]


def verdict_of(*, passes: bool, fails: bool) -> str:
    return "passes" if passes else "fails" if fails else "inconclusive"


# Criteria that conflict


def base_rates_differ(groups: Sequence[GroupRates], confidence: float) -> bool:
    """Whether the base rates of some two groups differ by more than noise."""
    if "base_rate" not in groups[0].figures:
        return False
    pairs = list(combinations((group.figures["base_rate"] for group in groups), 2))
    z = critical_value(confidence, len(pairs))
    return any(low > 0 or high < 0 for low, high in (difference_interval(*p, z) for p in pairs))


def conflicts(groups: Sequence[GroupRates], confidence: float, favorable: str) -> list[Conflict]:
    """List the pairs of criteria that unequal base rates rule out, given the model's errors."""
    z = critical_value(confidence, len(groups))

    def occurs(rate: str) -> bool:
        return any(rate in g.figures and g.figures[rate].value > 0 for g in groups)

    def informative(figure: str, chance: float) -> bool:
        limits = (g.figures[figure].interval(z) for g in groups if figure in g.figures)
        return any(low > chance or high < chance for low, high in limits)

    imperfect = any(g.figures["mean_score_positives"].value < 1 for g in groups) or any(
        g.figures["mean_score_negatives"].value > 0 for g in groups
    )
    favoured = ("tpr", "fpr") if favorable == "high" else ("tnr", "fnr")
    applies = {
        ("demographic_parity", "equalized_odds"): informative("tpr_minus_fpr", 0),
        ("demographic_parity", "sufficiency"): True,
        ("equalized_odds", "predictive_parity"): all(map(occurs, favoured)),
        ("equalized_odds", "sufficiency"): occurs("fnr") or occurs("fpr"),
        ("weak_demographic_parity", "good_calibration"): True,
        ("strong_demographic_parity", "calibration_parity"): True,
        ("strong_demographic_parity", "strong_class_balance"): informative("auc", 0.5),
        ("class_balance", "good_calibration"): imperfect,
    }
    return [pair for pair, holds in applies.items() if holds]
