"""One group's ROC curve, as counts."""

from dataclasses import dataclass

import numpy as np
from sklearn.isotonic import isotonic_regression

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.mitigation.after.base import Steps


@dataclass(frozen=True)
class Curve:
    """Point k accepts the k highest distinct scores, so tied scores are never split."""

    scores: Floats  # distinct, falling
    true: Floats  # positives accepted at each point
    false: Floats  # negatives accepted at each point

    @classmethod
    def of(cls, scores: Floats, positive: Bools) -> "Curve":
        values, codes = np.unique(-scores, return_inverse=True)
        true, false = (
            np.r_[0, np.bincount(codes, kind).cumsum()] for kind in (positive, ~positive)
        )
        return cls(-values, true, false)

    def rates(self, constraint: str) -> Floats:
        """What a constraint compares between groups: a row per rate, a column per point."""
        compared: dict[str, list[Floats]] = {
            "demographic_parity": [self.true + self.false],
            "equal_opportunity": [self.true],
            "equalized_odds": [self.true, self.false],
        }
        return np.array([count / count[-1] for count in compared[constraint]])

    def costs(self, false_positive_cost: float) -> Floats:
        missed = self.true[-1] - self.true
        return np.asarray(false_positive_cost * self.false + (1 - false_positive_cost) * missed)

    def hull(self) -> Ints:
        """The points on the upper convex hull, from accepting nobody to accepting everyone."""
        sizes = np.diff(self.true + self.false)
        slopes = isotonic_regression(
            np.diff(self.true) / sizes, sample_weight=sizes, increasing=False
        )
        return np.flatnonzero(np.r_[True, np.diff(slopes) < -1e-12, True])

    def steps(self, accepted: Floats) -> Steps:
        """The rule with these acceptance probabilities, given from the highest score down."""
        return Steps.through(self.scores[::-1], accepted[::-1])
