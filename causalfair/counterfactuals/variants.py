"""Fitting error, measured on variants of the fitted engine. All analyses take theirs from here.

A variant strays from the fit as the fit strays from the truth. So where the group affects nothing,
the changes that the fit shows are distributed like those between it and a variant.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct_rows,
    row_order,
    slices,
    spread_sample,
)
from causalfair._utils.progress import progress
from causalfair.counterfactuals.effects import Effects, outputs_by_draw, recalled_by_draw
from causalfair.counterfactuals.question import Question
from causalfair.engines.base import N_REFITS, CounterfactualEngine
from causalfair.inputs.errors import ConvergenceError, collected_warnings

Variants = Sequence[CounterfactualEngine]

_FOR_TOTALS = 24  # variants, on which the error of a sum over people is measured
_IN_BRIEF = 8  # Student's t holds the level with so few, and widens the intervals a little
_WHERE_SURE = 12  # the same, where the verdict leaves no doubt
_FEWEST = 4
_DRAWS = 12_000  # of all rows to all destinations, for each variant
_DRAWS_PER_ROOT = 40  # the same where the verdict is sure, for each square root of the rows
_DRAWS_PER_PAIR = 800  # the fewest, however many groups there are
_MOST_DRAWS_PER_ROW = 4096
_PAIRS_AT_ONCE = 100
_USUAL_WIDTH = 25  # moving columns
_PERSON_RUNS = 16_000  # people who may be flagged, times variants; twice that in a small table
_PERSON_VARIANTS = (6, 192)
_PERSON_DRAWS = (4, 32)
_NEGLIGIBLE = 0.03  # fitting error, as a share of a group's changes
_UNSEEN_SHIFT = 0.25  # of one draw
_STEADY = 1200  # variants, were every change within fitting error


def variants_of(
    question: Question, count: int | None = None, inputs: Iterable[Hashable] | None = None
) -> Variants:
    """Get variants of a question's engine, in the equations behind its inputs or behind others.

    There are fewer than `count` where each needs a refit, unless `n_boot` asks for that many.
    """
    engine, count = question.engine, count or (_IN_BRIEF if question.brief else _FOR_TOTALS)
    nodes = engine._nodes_in(question.data, question.inputs if inputs is None else inputs)
    refits = max(N_REFITS, min(count, question.settings.n_boot))
    variants = engine._fit_variants(nodes, max(count, _FOR_TOTALS), refits)
    if len(variants) < _FEWEST:
        raise ConvergenceError(
            f"Only {len(variants)} refits of the engine converged, too few to measure its "
            "error. Pass `evidence=False` to do without that."
        )
    return variants[:count]


def margin(error: Floats | float, freedom: Floats | float) -> Floats:
    """Give half of a 95% interval. Student's t holds the level however few variants there are."""
    return np.asarray(stats.t.ppf(0.975, freedom) * error)


def _draw_cost(question: Question) -> float:
    """Give what a draw counts as in a budget: more than one in a wide table."""
    graph = question.engine.graph
    return max(1.0, len(graph.descendants(*question.groups.columns)) / _USUAL_WIDTH)


class PersonBudget(NamedTuple):
    """The work that is spent on trying people's flags against fitting error."""

    n_variants: int
    n_draws: int  # in each
    groups: Bools  # those in which that error is large enough to try

    @classmethod
    def of(cls, question: Question, trial: "Trial | None") -> Self:
        """Plan from the trial of the engine's own rows, so a person gets the same in any batch.

        The larger fitting error is beside the changes, the more people lie near the limit, and the
        more variants it takes for the list not to depend on the seed.
        """
        settings, groups = question.settings, np.ones(len(question.groups), dtype=bool)
        share_tried, needed = 1.0, float(_FOR_TOTALS)
        if trial is not None and question.comparison is not None:
            changes, sizes = trial.decisions or trial.scores, trial.subsample.sizes
            pairs = np.arange(len(sizes)), question.comparison
            total = sizes * changes.fit.sum(axis=0)[pairs]
            error = sizes * changes.errors.sum(axis=1).mean(axis=0)[pairs]
            needed = max(_STEADY * min(error.sum() / max(total.sum(), 1e-300), 1) ** 2, 16)
            if settings.tolerance is None and not settings.n_boot:
                share_tried = max(total.sum() / sizes.sum(), 0.01)
                groups = error >= _NEGLIGIBLE * total
        n_tried = share_tried * question.engine._n_distinct_rows
        runs = _PERSON_RUNS * (2 if question.is_small else 1)
        room = runs / _draw_cost(question) / n_tried
        count = int(np.clip(min(needed, room), *_PERSON_VARIANTS))
        if settings.n_boot:
            count = max(count, _FOR_TOTALS, settings.n_boot)
        return cls(count, int(np.clip(2 ** round(np.log2(count / 2)), *_PERSON_DRAWS)), groups)

    def least_flip(self, stability: float) -> float:
        """Give the flip probability that has a `stability` if the variants show no shift at all."""
        return float(0.5 + special.ndtri(stability) * _UNSEEN_SHIFT / self.n_draws)


@dataclass(frozen=True)
class PersonErrors:
    """How the variants shift people's figures: by row, the mean and the spread of the shifts."""

    effect: Floats
    flip: Floats
    count: int  # of the variants
    n_draws: int  # in each

    @classmethod
    def of(
        cls, question: Question, rows: Ints, targets: Ints, variants: Variants, n_draws: int
    ) -> Self:
        """Send each row to its target under the fit and under each variant."""
        moments = np.zeros((2, 2, len(rows)))
        for part in slices(len(rows), n_draws * len(variants)):
            here = rows[part]
            with collected_warnings():  # the audit itself issues those of the engine
                scores, levels = outputs_by_draw(question, here, targets[part], n_draws, variants)
            effects = scores.mean(axis=1) / question.unit[here]
            flips = (np.abs(levels - question.levels[here]) > 0).mean(axis=1)
            for own, figures in zip(moments, (effects, flips), strict=True):
                shifts = figures[1:] - figures[0]
                own[:, part] = shifts.mean(axis=0), shifts.std(axis=0)
        return cls(moments[0], moments[1], len(variants), n_draws)

    def spread_over(self, rows: Ints, twin: Ints, n_rows: int) -> Self:
        """Give each of `rows`, in a table of `n_rows`, the figures of its `twin`; the rest none."""
        effect, flip = np.zeros((2, 2, n_rows))
        effect[:, rows], flip[:, rows] = self.effect[:, twin], self.flip[:, twin]
        return replace(self, effect=effect, flip=flip)

    @property
    def effect_error(self) -> Floats:
        """The standard error of each effect, about the fit, so that the variants' bias counts."""
        return np.asarray(np.hypot(*self.effect))

    def stability(self, effects: Effects, tolerance: float | None) -> tuple[Floats, Floats]:
        """Give the chance that a person's decision, and their score, pass the limit in a variant.

        The audit's many draws give the level, and the variants' few how far it may be off. A
        normal law through their mean and spread depends less on the seed than a count would.
        """

        def chance(excess: Floats, spread: Floats) -> Floats:
            return np.asarray(special.ndtr(excess / np.maximum(spread, 1e-100)))

        # A shift of under one draw may not show, so some is assumed where draws differ at all.
        unseen = np.where((effects.flip > 0) & (effects.flip < 1), _UNSEEN_SHIFT / self.n_draws, 0)
        excess = np.nan_to_num(effects.flip) + self.flip[0] - 0.5
        by_decision = chance(excess, np.maximum(self.flip[1], unseen))
        if tolerance is None:
            return by_decision, np.zeros(len(by_decision))
        excess = np.abs(effects.mean + self.effect[0]) - tolerance
        return by_decision, chance(excess, self.effect[1])


@dataclass(frozen=True, eq=False)
class Subsample:
    """Distinct rows of each group, spread evenly over its sorted rows.

    Neither the order of the table nor its labels choose them.
    """

    rows: Ints
    group: Ints
    copies: Ints  # how often each was drawn
    sizes: Ints  # of the groups that they were drawn from
    values: Floats
    weights: Floats  # summed over each row's copies

    @classmethod
    def of(cls, question: Question, per_group: int) -> Self:
        """Draw up to `per_group` rows of each group."""
        values, group, weights = encoded_inputs(question), question.groups.of_row, question.weights
        order = row_order([group, *values.T, weights], len(group))
        order = order[weights[order] > 0]
        sizes = np.bincount(group[order], minlength=len(question.groups))
        members = np.split(order, sizes.cumsum()[:-1])
        drawn = np.concatenate([own[spread_sample(len(own), per_group)] for own in members])
        first, twin = distinct_rows(values[drawn])
        rows, sums = drawn[first], np.bincount(twin, weights[drawn]) * 1.0
        return cls(rows, group[rows], np.bincount(twin), sizes, values[rows], sums)

    @property
    def shares(self) -> Floats:
        """The share of its group that each row stands for."""
        return self._shares_of(self.weights)

    @property
    def squared_shares(self) -> Floats:
        """The same for variances. Equal rows share their draws, so their errors add up."""
        shares = self.shares
        heavier = shares / self._shares_of(self.copies)
        return np.asarray(
            shares**2 * (1 - 1 / self.copies) + heavier * shares / self.sizes[self.group]
        )

    def _shares_of(self, amounts: Floats | Ints) -> Floats:
        return np.asarray(amounts / np.bincount(self.group, amounts)[self.group])

    def same_as(self, other: "Subsample") -> bool:
        """Say whether two subsamples hold the same people."""
        names = ("values", "copies", "sizes")
        alike = all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)
        return alike and np.allclose(self.shares, other.shares, rtol=1e-6, atol=0)


def encoded_inputs(question: Question) -> Floats:
    """Give the graph's columns and the model's other inputs as numbers, to sort rows by."""
    engine, data = question.engine, question.data
    nodes = engine._nodes_in(data, question.inputs)
    values = engine.schema_.encode(data, nodes)[:, engine.schema_.positions(nodes)]
    outside = (data[n].astype(object).map(str) for n in question.decided_by if n not in nodes)
    return np.column_stack([values, *(pd.factorize(each, sort=True)[0] for each in outside)])


@dataclass(frozen=True, eq=False)
class Changes:
    """Mean changes per person. The last two axes are the group and the destination.

    An axis of two holds gains, where the person would be better off there, and then losses.
    """

    fit: Floats  # from the facts to the fit's counterfactuals
    square: Floats  # the mean square of those changes
    shifts: Floats  # by variant: its own `fit`, less this one
    errors: Floats  # by variant: from the fit's counterfactuals to its own
    between: Floats  # from each variant's counterfactuals to the next one's
    grain: Floats  # the share of the group that one draw stands for
    draw_variance: Floats  # at most, of the gains or losses of all the group's rows at one draw
    by_row: Floats  # by row of the subsample and destination: the fit's mean change

    @classmethod
    def zeros(cls, n_variants: int, n_rows: int, pair: tuple[int, ...]) -> Self:
        """Make room for so many variants and rows, and for pairs of that shape."""
        each, sides = (n_variants, 2, *pair), (2, *pair)
        return cls(*map(np.zeros, [sides, pair, each, each, each, pair, sides, (n_rows, pair[1])]))

    @property
    def net(self) -> Floats:
        """The fit's gains less its losses."""
        return np.asarray(self.fit[0] - self.fit[1])

    @property
    def net_error(self) -> Floats:
        """The standard error of `net`."""
        return np.asarray(np.sqrt(np.mean((self.errors[:, 0] - self.errors[:, 1]) ** 2, axis=0)))

    def record(
        self, facts: Floats, drawn: Floats, sample: Subsample, rows: Ints, at: tuple[int, int]
    ) -> None:
        """Enter one pair, from its `rows` of the sample. `drawn` is by engine, draw and row."""
        shares = sample.shares[rows]

        def means(changes: Floats) -> Floats:
            parts = [np.maximum(sign * changes, 0).mean(axis=-2) @ shares for sign in (1, -1)]
            return np.stack(parts, axis=-1)

        own, variants = drawn[0], drawn[1:]
        self.fit[..., *at] = means(own - facts)
        self.by_row[rows, at[1]] = (own - facts).mean(axis=0)
        self.square[at] = ((own - facts) ** 2).mean(axis=0) @ shares
        self.shifts[..., *at] = means(variants - facts) - self.fit[..., *at]
        self.errors[..., *at] = means(variants - own)
        self.between[..., *at] = means(variants - np.roll(variants, 1, axis=0))
        self.grain[at] = 1 / own.size
        for side, sign in enumerate((1, -1)):
            variances = np.maximum(sign * (own - facts), 0).var(axis=0)
            self.draw_variance[side, *at] = variances @ sample.squared_shares[rows]

    def p_values(self) -> tuple[Floats, Floats]:
        """Test whether the net change, and all changes together, exceed what fitting error makes.

        The first test is keener, and the second also shows effects that cancel.
        """
        count, total = len(self.errors), self.fit.sum(axis=0)
        # Where no variant changed anything, the error may still be one draw's worth.
        grain = np.maximum(self.grain * self.square / np.maximum(total, 1e-300), 1e-100)
        by_net = 2 * stats.t.sf(np.abs(self.net) / np.maximum(self.net_error, grain), count)
        # Sums of absolute errors are skewed, and their roots hardly.
        roots = np.sqrt(self.errors.sum(axis=1))
        spread = np.maximum(roots.std(axis=0, ddof=1), np.sqrt(grain) / 2) * np.sqrt(1 + 1 / count)
        by_total = stats.t.sf((np.sqrt(total) - roots.mean(axis=0)) / spread, count - 1)
        return by_net, np.where(total > 0, by_total, 1)


@dataclass(frozen=True, eq=False)
class Trial:
    """The changes that an engine and its variants make to a subsample of a question's rows."""

    subsample: Subsample
    asked: Bools  # the pairs that were measured
    budget: int  # of draws for each variant
    n_draws: int  # for each row
    scores: Changes
    decisions: Changes | None

    @property
    def n_variants(self) -> int:
        """How many variants were tried."""
        return len(self.scores.errors)

    @classmethod
    def run(
        cls,
        question: Question,
        asked: Bools,
        variants: Variants,
        earlier: Self | None = None,
        *,
        sure: bool = False,
    ) -> Self:
        """Send each group where it is `asked`. An `earlier` trial of the same people is reused.

        A smaller one is enough where the verdict is `sure`, and the size of the error is known from
        the gap between the groups. Its draws grow so that their noise keeps pace with that error.
        """
        in_all = _DRAWS
        if earlier is not None:
            in_all, variants = earlier.budget, variants[: earlier.n_variants]
        elif sure and not question.is_small:
            variants = variants[:_WHERE_SURE]
            in_all = min(int(_DRAWS_PER_ROOT * np.sqrt(len(question.data))), _DRAWS // 2)
        per_group = max(_DRAWS_PER_PAIR, int(in_all / _draw_cost(question)) // max(1, asked.sum()))
        sample = Subsample.of(question, per_group)
        if earlier is not None and sample.same_as(earlier.subsample):
            return earlier
        asked, group = asked & (sample.sizes > 0)[:, None], sample.group
        budget = per_group * asked.sum() / max(1, asked[group].sum())
        # Two draws a person are enough, but one row that stands for many people needs far more.
        wanted = min(budget, 2 * sample.copies.mean() ** 2, _MOST_DRAWS_PER_ROW)
        n_draws = 2 ** int(np.log2(max(wanted, 1)))
        scores, decisions = (Changes.zeros(len(variants), len(group), asked.shape) for _ in "sd")
        with collected_warnings(), progress(len(asked), "Measuring fitting error", "group") as bar:
            for sources in slices(len(asked), asked.shape[1], _PAIRS_AT_ONCE):
                some = np.isin(group, np.arange(len(asked))[sources])
                row, target = np.nonzero(asked[group] & some[:, None])
                drawn = recalled_by_draw(question, sample.rows[row], target, n_draws, variants)
                for pair in map(tuple, np.unique(np.c_[group[row], target], axis=0)):
                    here = (group[row] == pair[0]) & (target == pair[1])
                    people, place = sample.rows[row[here]], (sample, row[here], pair)
                    unit = question.rule.sign * question.unit[people]
                    scores.record(
                        question.scores[people] / unit, drawn.scores[..., here] / unit, *place
                    )
                    if question.rule.decides:
                        # A person counts once, by however many grades they move.
                        steps = drawn.levels[..., here] - question.levels[people]
                        decisions.record(np.zeros(len(people)), np.sign(steps), *place)
                        decisions.by_row[row[here], pair[1]] = steps[0].mean(axis=0)
                bar.update(len(asked[sources]))
        return cls(
            sample, asked, in_all, n_draws, scores, decisions if question.rule.decides else None
        )
