"""Which criteria cannot hold together, given the base rates and errors in the data."""

from collections.abc import Sequence
from itertools import combinations

from causalfair.metrics.group.rates import GroupRates
from causalfair.metrics.intervals import critical_value, difference_interval

Conflict = tuple[str, str]


def base_rates_differ(groups: Sequence[GroupRates], confidence: float) -> bool:
    """Whether some two groups differ by more than noise."""
    if "base_rate" not in groups[0].figures:
        return False
    pairs = list(combinations((group.figures["base_rate"] for group in groups), 2))
    z = critical_value(confidence, len(pairs))
    return any(low > 0 or high < 0 for low, high in (difference_interval(*p, z) for p in pairs))


def conflicts(groups: Sequence[GroupRates], confidence: float, favorable: str) -> list[Conflict]:
    """The pairs that unequal base rates rule out, for a model with these kinds of error."""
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
