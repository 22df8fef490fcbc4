"""The quantities that are measured within one group."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair.metrics.clustering import INDEPENDENT, Design
from causalfair.metrics.group import estimates
from causalfair.metrics.group.inputs import Scored
from causalfair.metrics.group.score_counts import GroupTable, Members, Tally, proportion
from causalfair.metrics.intervals import Estimate, Figure, Interval, Proportion, difference_interval

_NO_POSITIVES, _NO_NEGATIVES = "it has no positive outcomes", "it has no negative outcomes"
_NO_MISSES, _NO_ERRORS = "it has no false negatives", "it has no errors"
NO_OUTCOMES = "none of its outcomes is known"
_RATE_REASONS = {
    "tpr": _NO_POSITIVES,
    "fnr": _NO_POSITIVES,
    "fpr": _NO_NEGATIVES,
    "tnr": _NO_NEGATIVES,
    "ppv": "nobody in it is selected",
    "npv": "everybody in it is selected",
    "fp_share": _NO_ERRORS,
}


@dataclass(frozen=True)
class Scale:
    """What the scores of all groups together look like."""

    span: Interval
    labels: bool  # only 0 and 1

    @property
    def unit(self) -> bool:
        return self.span[0] >= 0 and self.span[1] <= 1

    def mean(self, tally: Tally, design: Design) -> Estimate:
        if self.labels:
            return proportion(*tally.split(0.5), design)
        return estimates.mean(tally, self.span, design, bounded=self.unit)


@dataclass
class GroupRates:
    figures: dict[str, Estimate] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # for each figure that is undefined

    def add(self, name: str, figure: Estimate, reason: str = "") -> None:
        self.figures[name] = figure
        if math.isnan(figure.value):
            self.reasons[name] = reason


def measure_group(table: GroupTable, scale: Scale, favorable: str) -> GroupRates:
    found = GroupRates()
    shares = {} if table.threshold is None else table.shares(table.threshold, favorable)
    rates = {
        name: Proportion(float(rate), float(n), table.rate_design(name, table.threshold, favorable))
        for name, (rate, n) in shares.items()
    }
    for name, rate in rates.items():
        found.add(name, rate, _RATE_REASONS.get(name, ""))
    found.add("mean_score", scale.mean(table.everyone, table.score_design("everyone")))
    if table.classes is None:
        return found

    positives, negatives = table.classes
    one_class = "" if positives and negatives else _NO_NEGATIVES if positives else _NO_POSITIVES
    design = table.design(lambda m: m.rows.design(m.positive, m.positive | m.negative))
    found.add("base_rate", proportion(positives.count, negatives.count, design))
    if rates:
        _add_error_balance(found, table, rates, one_class)
        mcc = estimates.matthews(table, table.classes)
        found.add("mcc", mcc, one_class or "its decisions are alike")
    found.add("auc", estimates.auc(table, positives, negatives), one_class)
    found.add(
        "mean_score_positives",
        scale.mean(positives, table.score_design("positives")),
        _NO_POSITIVES,
    )
    found.add(
        "mean_score_negatives",
        scale.mean(negatives, table.score_design("negatives")),
        _NO_NEGATIVES,
    )
    if not table.with_outcome:
        found.reasons = dict.fromkeys(found.reasons, NO_OUTCOMES)
    elif table.observed is not None:
        for name in found.reasons.keys() & {"ppv", "npv"}:
            found.reasons[name] = found.reasons[name].replace("in it", "with a known outcome")
    return found


def _add_error_balance(
    found: GroupRates, table: GroupTable, rates: dict[str, Proportion], one_class: str
) -> None:
    """Add the figures that set one kind of error against the other."""
    tpr, fpr, fnr = rates["tpr"], rates["fpr"], rates["fnr"]

    def chosen(members: Members) -> Any:
        return members.chosen(table.threshold)

    # FPR / (FPR + FNR) rises with the FPR in proportion to FNR, and with the TPR to FPR.
    slopes = np.nan_to_num([fnr.rate, fpr.rate])
    fpr_share = estimates.part_of_sum(fpr, fnr, table.by_class_design(chosen, slopes))
    found.add("fpr_share", fpr_share, one_class or _NO_ERRORS)
    found.add("fp_fn_ratio", estimates.odds(rates["fp_share"]), _NO_MISSES)
    found.add("fpr_fnr_ratio", estimates.odds(fpr_share), one_class or _NO_MISSES)
    design = table.by_class_design(chosen, (-1, 1))
    incentive = Figure(tpr.rate - fpr.rate, partial(difference_interval, tpr, fpr), design)
    found.add("tpr_minus_fpr", incentive, one_class)


def add_regression_errors(
    groups: list[GroupRates], members: list[Ints], truth: Floats, data: Scored
) -> None:
    """For an outcome that is a quantity. `members` holds each group's row positions."""
    errors, members = data.scores - truth, [rows[data.observed[rows]] for rows in members]
    for name, values, signed in (
        ("mean_outcome", truth, True),
        ("mean_error", errors, True),
        ("mean_absolute_error", np.abs(errors), False),
        ("mean_squared_error", errors**2, False),
    ):
        span = float(values[data.observed].min()), float(values[data.observed].max())
        for found, rows in zip(groups, members, strict=True):
            tally = Tally.of(values[rows], data.weights[rows], data.squares[rows])
            design = INDEPENDENT
            if data.clustered is not None:
                design = data.clustered.take(rows).design(values[rows])
            figure = estimates.mean(tally, span, design)
            found.add(name, figure if signed else estimates.not_negative(figure), NO_OUTCOMES)
