"""Whose flag is not the work of fitting error, and how many flags that error makes alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints, slices
from causalfair.analysis.core.effects import scores_by_draw
from causalfair.analysis.core.flags import Verdicts, is_flagged
from causalfair.analysis.core.question import Question
from causalfair.analysis.evidence.changes import draw_cost, pairs_asked
from causalfair.analysis.evidence.subsample import Subsample
from causalfair.engines.base import CounterfactualEngine

_STABLE = 0.9  # the share of replicates in which a flag must hold
_NOISE_ROWS = 1500  # times the groups that they are sent to
_NOISE_REPLICATES = 6
_NOISE_DRAWS = 4


@dataclass(frozen=True, eq=False)
class Screen:
    """What a flag must pass. It is the same for every batch of people."""

    replicates: Sequence[CounterfactualEngine]
    decisions_differ: Bools  # by pair of groups: whether there is evidence
    scores_differ: Bools
    n_draws: int

    def confirmed(self, question: Question, verdicts: Verdicts) -> Bools:
        return np.asarray(self.stability(question, verdicts) >= _STABLE)

    def stability(self, question: Question, verdicts: Verdicts) -> Floats:
        """The share of replicates that flag each row; 0 without evidence for its two groups."""
        first, settings = question.distinct.first, question.settings
        pair = question.groups.of_row[first], verdicts.target[first]
        # Figures that lack evidence are left out, and so cannot flag anyone.
        flip = np.where(self.decisions_differ[pair], verdicts.flip[first], np.nan)
        effect = np.where(self.scores_differ[pair], verdicts.effect[first], np.nan)
        tried, share = np.flatnonzero(is_flagged(settings, effect, flip)), np.zeros(len(first))
        for part in slices(len(tried), self.n_draws * len(self.replicates)):
            here = tried[part]
            drawn = scores_by_draw(
                question, first[here], pair[1][here], self.n_draws, self.replicates
            )
            flips, effects = (
                _flips(question, drawn, question.scores[first[here]]),
                drawn.mean(axis=1) / question.unit[first[here]],
            )
            # The audit's many draws give the level, and these few how a replicate shifts it. A
            # shift of under half a draw does not show, so it is assumed.
            shifted = flip[here] + flips[1:] - flips[0] - 0.5 / self.n_draws
            flagged = is_flagged(settings, effect[here] + effects[1:] - effects[0], shifted)
            share[here] = flagged.mean(axis=0)
        return share[question.distinct.twin]


def noise_flagged(
    question: Question, replicates: Sequence[CounterfactualEngine], sizes: Ints
) -> float:
    """How many of groups of these sizes are flagged if the fit stands for the truth."""
    if not question.settings.can_flag:
        return np.nan
    asked, replicates = pairs_asked(question), replicates[:_NOISE_REPLICATES]
    rows = int(_NOISE_ROWS / draw_cost(question))
    per_group = max(20, rows // max(1, int(asked.sum())))
    subsample = Subsample.of_data(question, per_group, weighted=False)  # flags are of rows
    row, target = np.nonzero(asked[subsample.group])
    drawn = scores_by_draw(question, subsample.rows[row], target, _NOISE_DRAWS, replicates)
    effects, flips = (drawn[1:] - drawn[0]).mean(axis=1), _flips(question, drawn[1:], drawn[0])
    effects /= question.unit[subsample.rows[row]]
    flagged = np.zeros((len(replicates), len(subsample.rows)), dtype=bool)
    np.logical_or.at(flagged.T, row, is_flagged(question.settings, effects, flips).T)
    return float(flagged.mean(axis=0) @ (subsample.shares * sizes[subsample.group]))


def _flips(question: Question, drawn: Floats, others: Floats) -> Floats:
    """By engine and row, the share of draws whose decision differs from that of `others`."""
    threshold = np.nan if question.settings.threshold is None else question.settings.threshold
    return np.asarray(((drawn > threshold) != (others > threshold)).mean(axis=1))
