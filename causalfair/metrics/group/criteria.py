"""Named fairness criteria: the worst gap between any two groups, and a verdict on it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, compress, permutations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_choice, check_number
from causalfair.metrics.group.distribution_distances import Contrasts
from causalfair.metrics.group.impact.table import FOUR_FIFTHS
from causalfair.metrics.group.rates import GroupRates
from causalfair.metrics.group.strata import Strata
from causalfair.metrics.intervals import (
    Estimate,
    absolute,
    critical_value,
    ratio,
    ratio_interval,
    subtract,
)

Tolerance: TypeAlias = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Criterion:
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
    """One number cannot serve both rates and, say, salaries."""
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
    """By criterion, rows of gap, low and high, with a column for each comparison that it makes.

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
    return np.array([(each.value, *each.interval(z)) for each in estimates]).T


def _together(estimates: Sequence[Estimate], confidence: float) -> Floats:
    return _with_limits(estimates, critical_value(confidence, len(estimates)))


def _differences(groups: Sequence[GroupRates], figure: str, z: float) -> Floats:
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
    rows = {}
    if "favorable_rate" in groups[0].figures:
        rates = [group.figures["favorable_rate"] for group in compress(groups, in_ratios)]
        rows["four_fifths"] = _four_fifths(rates, confidence)
    for name, found in gaps.items():
        remedy = "`tolerance`" if tolerance is None else f"`tolerance={{{name!r}: ...}}`"
        rows[name] = _parity(found, tolerance_of(name, tolerance, unit_scores), remedy)
    if isinstance(tolerance, Mapping) and (absent := [n for n in tolerance if n not in rows]):
        raise InputError(
            f"`tolerance` names {absent[0]!r}, which these inputs do not give. The criteria here "
            f"are {', '.join(rows)}."
        )
    columns = ["gap", "gap_low", "gap_high", "verdict", "reason"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("criterion")


def _parity(gaps: Floats, tolerance: float | None, remedy: str) -> list[Any]:
    # One undefined pair leaves the largest gap unknown, but the others still bound it below.
    gap, low, high = gaps[0].max(), np.fmax.reduce(gaps[1]), gaps[2].max()
    reason = "A figure is undefined in some group; see `notes`." if math.isnan(gap) else ""
    if tolerance is None:
        return [gap, low, high, None, f"{reason} Pass {remedy} for a verdict.".strip()]
    return [gap, low, high, _verdict(passes=high <= tolerance, fails=low > tolerance), reason]


def _four_fifths(rates: list[Estimate], confidence: float) -> list[Any]:
    if len(rates) < 2:
        return [math.nan] * 3 + ["inconclusive", "`min_share` leaves no two groups to compare."]
    z = critical_value(confidence, math.comb(len(rates), 2))
    pairs = [(a, b) for a, b in permutations(rates, 2) if b.value > 0]
    if not pairs:
        return [math.nan] * 3 + ["inconclusive", "Nobody gets the favourable decision."]
    lows, highs = zip(*(ratio_interval(a, b, z) for a, b in pairs), strict=True)
    low, high = min(lows), min(*highs, 1.0)
    verdict = _verdict(passes=low >= FOUR_FIFTHS, fails=high < FOUR_FIFTHS)
    return [min(ratio(a, b) for a, b in pairs), low, high, verdict, ""]


def _verdict(*, passes: bool, fails: bool) -> str:
    return "passes" if passes else "fails" if fails else "inconclusive"
