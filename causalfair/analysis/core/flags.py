"""From effects to verdicts: who is flagged, harmed or borderline."""

from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.core.adaptive_draws import BORDERLINE_ERRORS, could_go_either_way
from causalfair.analysis.core.effects import Effects
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.settings import Settings


@dataclass(frozen=True)
class Verdicts:
    target: Ints  # -1 where a row has no group to be sent to
    effect: Floats
    flip: Floats
    flagged: Bools
    harmed: Bools
    borderline: Bools
    defined: Bools


def judge(question: Question, effects: Effects) -> Verdicts:
    settings, target = question.settings, _targets(question, effects)
    effect, spread, flip = (
        at_target(table, target) for table in (effects.mean, effects.spread, effects.flip)
    )
    flips, flagged = flip > 0.5, is_flagged(settings, effect, flip)

    # A flip says by itself who gains; the mean effect can point the other way.
    threshold = np.nan if settings.threshold is None else settings.threshold
    rises = np.where(flips, question.scores <= threshold, effect > 0)
    harmed = flagged & (rises == (settings.favorable == "high"))

    slack = BORDERLINE_ERRORS / np.sqrt(question.draws_for(np.arange(len(target))))
    borderline = could_go_either_way(settings, effect, spread, flip, slack)
    defined = (target >= 0) & settings.can_flag
    return Verdicts(target, effect, flip, flagged, harmed, borderline, defined)


def is_flagged(settings: Settings, effect: Floats, flip: Floats) -> Bools:
    tolerance = np.inf if settings.tolerance is None else settings.tolerance
    return (flip > 0.5) | (np.abs(effect) > tolerance)


def at_target(table: Floats, target: Ints) -> Floats:
    return np.where(target >= 0, table[np.arange(len(target)), target], np.nan)


def _targets(question: Question, effects: Effects) -> Ints:
    """`to`, else the other group with the likeliest flip, ties going to the largest effect."""
    allowed = question.targets[question.groups.of_row]
    flip = np.where(allowed, np.nan_to_num(effects.flip), -1)
    size = np.where(allowed & (flip == flip.max(axis=1, keepdims=True)), np.abs(effects.mean), -1)
    return np.where(allowed.any(axis=1), size.argmax(axis=1), -1)
