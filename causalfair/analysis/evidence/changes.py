"""How decisions and scores change between groups, under an engine and under its replicates.

A replicate strays from the fit as the fit strays from the truth. So where the group affects
nothing, the changes that the fit shows are distributed like those between it and a replicate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalfair._utils.arrays import Bools, Floats, slices
from causalfair._utils.progress import progress
from causalfair.analysis.core.effects import scores_by_draw
from causalfair.analysis.core.question import Question
from causalfair.analysis.evidence.subsample import Subsample
from causalfair.engines.base import CounterfactualEngine

_DRAWS = 12_000  # of all rows to all groups, for each replicate
_DRAWS_PER_PAIR = 800  # the fewest, however many groups there are
_MOST_DRAWS_PER_ROW = 4096
_PAIRS_AT_ONCE = 100
_USUAL_WIDTH = 25  # moving columns


@dataclass(frozen=True, eq=False)
class Changes:
    """Means per person. The last two axes are a person's group, and the group they are sent to.

    An axis of two holds gains, where the person would be better off there, and then losses.
    """

    fit: Floats  # from the facts to the fit's counterfactuals
    square: Floats  # the mean square of those changes
    shifts: Floats  # by replicate: its own `fit`, less this one
    errors: Floats  # by replicate: from the fit's counterfactuals to its own
    between: Floats  # from each replicate's counterfactuals to the next one's
    grain: Floats  # the share of the group that one draw stands for
    draw_variance: Floats  # at most, of the gains or losses of all the group's rows at one draw

    @classmethod
    def zeros(cls, n_replicates: int, n_groups: int) -> Self:
        pair, each = (n_groups, n_groups), (n_replicates, 2, n_groups, n_groups)
        return cls(*map(np.zeros, [(2, *pair), pair, each, each, each, pair, (2, *pair)]))

    @property
    def net_error(self) -> Floats:
        """By replicate."""
        return np.asarray(self.errors[:, 0] - self.errors[:, 1])

    def record(
        self, facts: Floats, drawn: Floats, shares: Floats, twins: Floats, at: tuple[int, int]
    ) -> None:
        """`drawn` is by engine, draw and row, and more is better."""

        def means(changes: Floats) -> Floats:
            parts = [np.maximum(sign * changes, 0).mean(axis=-2) @ shares for sign in (1, -1)]
            return np.stack(parts, axis=-1)

        own, replicates = drawn[0], drawn[1:]
        self.fit[..., *at] = means(own - facts)
        self.square[at] = ((own - facts) ** 2).mean(axis=0) @ shares
        self.shifts[..., *at] = means(replicates - facts) - self.fit[..., *at]
        self.errors[..., *at] = means(replicates - own)
        self.between[..., *at] = means(replicates - np.roll(replicates, 1, axis=0))
        self.grain[at] = 1 / own.size
        for side, sign in enumerate((1, -1)):
            self.draw_variance[side, *at] = np.maximum(sign * (own - facts), 0).var(axis=0) @ twins


@dataclass(frozen=True, eq=False)
class Replication:
    subsample: Subsample
    asked: Bools  # the pairs of groups that were measured
    n_draws: int
    scores: Changes
    decisions: Changes | None  # None without a threshold

    @property
    def measure(self) -> Changes:
        """What the evidence is about."""
        return self.decisions or self.scores


def pairs_asked(question: Question) -> Bools:
    return np.asarray(question.targets & ~np.eye(len(question.groups), dtype=bool))


def draw_cost(question: Question) -> float:
    """What a draw counts as in a budget: more than one in a wide table."""
    graph = question.engine.graph
    return max(1.0, len(graph.descendants(*question.groups.columns)) / _USUAL_WIDTH)


def rows_per_group(question: Question) -> int:
    pairs = max(1, int(pairs_asked(question).sum()))
    return max(_DRAWS_PER_PAIR, int(_DRAWS / draw_cost(question)) // pairs)


def replicate(
    question: Question, subsample: Subsample, replicates: Sequence[CounterfactualEngine]
) -> Replication:
    """The subsample's rows are positions in the question's data."""
    asked, group = pairs_asked(question) & (subsample.sizes > 0)[:, None], subsample.group
    budget = rows_per_group(question) * asked.sum() / max(1, asked[group].sum())
    # Two draws a person are enough, but one row that stands for many people needs far more.
    wanted = min(budget, 2 * subsample.copies.mean() ** 2, _MOST_DRAWS_PER_ROW)
    n_draws = 2 ** int(np.log2(max(wanted, 1)))
    threshold, sign = (
        question.settings.threshold,
        1.0 if question.settings.favorable == "high" else -1.0,
    )
    scores, decisions = (Changes.zeros(len(replicates), len(asked)) for _ in range(2))
    shares, twins = subsample.shares, subsample.twins
    with progress(len(asked), "Measuring fitting error", "group") as bar:
        for sources in slices(len(asked), len(asked), _PAIRS_AT_ONCE):
            some = np.isin(group, np.arange(len(asked))[sources])
            row, target = np.nonzero(asked[group] & some[:, None])
            drawn = scores_by_draw(question, subsample.rows[row], target, n_draws, replicates)
            for pair in map(tuple, np.unique(np.c_[group[row], target], axis=0)):
                here = (group[row] == pair[0]) & (target == pair[1])
                facts, own = question.scores[subsample.rows[row[here]]], drawn[..., here]
                rest = shares[row[here]], twins[row[here]], pair
                unit = sign * question.settings.unit(facts)
                scores.record(facts / unit, own / unit, *rest)
                if threshold is not None:
                    decisions.record(sign * (facts > threshold), sign * (own > threshold), *rest)
            bar.update(len(asked[sources]))
    return Replication(subsample, asked, n_draws, scores, None if threshold is None else decisions)
