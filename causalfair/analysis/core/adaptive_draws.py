"""Which verdicts other draws could reverse, and so who needs more draws."""

import numpy as np

from causalfair._utils.arrays import Bools, Floats
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.settings import Settings

# In standard errors of independent draws. Sobol draws err less, so both bands are generous.
BORDERLINE_ERRORS = 2.0
_DOUBT_ERRORS = 3.0
_FEWEST_DRAWS = 64


def first_draws(question: Question) -> int:
    """What everyone gets. Where there is no verdict, the effects are all there is to measure."""
    most = question.settings.n_draws
    return min(most, max(_FEWEST_DRAWS, most // 4)) if question.settings.can_flag else most


def could_go_either_way(
    settings: Settings, effect: Floats, spread: Floats, flip: Floats, slack: Floats | float
) -> Bools:
    """`slack` is the error to allow for, in standard deviations of one draw."""
    tolerance = np.inf if settings.tolerance is None else settings.tolerance

    def flagged_with(error: Floats | float) -> Bools:
        either: Bools = (flip + error / 2 > 0.5) | (np.abs(effect) + error * spread > tolerance)
        return either

    return np.asarray(flagged_with(slack) != flagged_with(-slack))


def in_doubt(question: Question, table: Floats, n_draws: int) -> Bools:
    """`table` holds the effect, its spread and the chance of a flip, by row and candidate group."""
    (effect, spread, flip), settings = table, question.settings
    slack = _DOUBT_ERRORS / np.sqrt(n_draws)
    doubt = np.asarray(could_go_either_way(settings, effect, spread, flip, slack).any(axis=1))
    if settings.tolerance is not None and settings.threshold is not None:
        # A rare flip can change the target, and with it whether the effect is tolerated.
        beyond = np.abs(effect) > settings.tolerance
        other = question.groups.of_row[question.distinct.first, None] != question.candidates()
        doubt |= beyond.any(axis=1) & (other & ~beyond).any(axis=1) & (spread > 0).any(axis=1)
    return doubt
