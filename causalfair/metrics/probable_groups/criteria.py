"""Verdicts that must hold under both assumptions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError
from causalfair.metrics.group.criteria import figures_of
from causalfair.metrics.group.impact.table import FOUR_FIFTHS
from causalfair.metrics.intervals import absolute, critical_value
from causalfair.metrics.probable_groups.estimates import Estimate

_CRITERIA = (
    *("demographic_parity", "equal_opportunity", "predictive_equality", "equalized_odds"),
    *("predictive_parity", "sufficiency", "accuracy_equality", "weak_demographic_parity"),
    "mean_error_parity",
)


def spanned(name: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """From each method's value, low and high: the values, and the range that the intervals span."""
    _, lows, highs = np.swapaxes(list(found.values()), 0, 1)
    values = {f"{name}_{method}": each[0] for method, each in found.items()}
    return values | {f"{name}_low": lows.min(axis=0), f"{name}_high": highs.max(axis=0)}


def judge(
    estimates: Mapping[str, Mapping[str, Estimate]],
    tolerance: float | Mapping[str, float] | None,
    confidence: float,
    favorable: str,
    unit_scores: bool,
) -> pd.DataFrame:
    """`estimates` are by figure and method."""
    rows = {}
    if rates := estimates.get("favorable_rate"):
        row = spanned("gap", {m: _lowest_ratio(each, confidence) for m, each in rates.items()})
        verdict = _verdict(row["gap_low"] >= FOUR_FIFTHS, row["gap_high"] < FOUR_FIFTHS)
        rows["four_fifths"] = row | {"verdict": verdict}
    for name in _CRITERIA:
        figures = figures_of(name, favorable)
        if figures[0] not in estimates:
            continue
        by_method = {m: [estimates[f][m] for f in figures] for m in estimates[figures[0]]}
        row = spanned("gap", {m: _largest_gap(each, confidence) for m, each in by_method.items()})
        limit = tolerance.get(name) if isinstance(tolerance, Mapping) else tolerance
        # One number cannot serve both rates and, say, salaries.
        suits = unit_scores or isinstance(tolerance, Mapping) or not figures[0].startswith("mean")
        rows[name] = row | {"verdict": None}
        if limit is not None and suits:
            rows[name]["verdict"] = _verdict(row["gap_high"] <= limit, row["gap_low"] > limit)
    if isinstance(tolerance, Mapping) and (absent := [n for n in tolerance if n not in rows]):
        raise InputError(
            f"`tolerance` names {absent[0]!r}, which these inputs do not give. The criteria here "
            f"are {', '.join(rows)}."
        )
    return pd.DataFrame.from_dict(rows, "index").rename_axis("criterion")


def _lowest_ratio(rates: Estimate, confidence: float) -> Floats:
    count = len(rates.means)
    table = rates.ratios(critical_value(confidence, math.comb(count, 2)))
    return np.asarray(np.minimum(np.fmin.reduce(table[:, ~np.eye(count, dtype=bool)], axis=1), 1))


def _largest_gap(figures: list[Estimate], confidence: float) -> Floats:
    a, b = np.triu_indices(len(figures[0].means), 1)
    z = critical_value(confidence, len(a) * len(figures))
    return np.asarray(
        np.hstack([absolute(*f.differences(z)[:, a, b]) for f in figures]).max(axis=1)
    )


def _verdict(passes: bool, fails: bool) -> str:
    return "passes" if passes else "fails" if fails else "inconclusive"
