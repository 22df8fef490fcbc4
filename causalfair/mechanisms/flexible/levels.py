"""A discrete column's equation, checked in its levels' chances."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from causalfair._utils.arrays import Floats, Ints, first_of_each, on_distinct, ranked
from causalfair.inputs.columns import Column, nearest_position
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import (
    MANY_LEVELS,
    Description,
    GumbelMax,
    LevelChances,
    Mechanism,
)
from causalfair.mechanisms.cases import Cases, Draws, Sample
from causalfair.mechanisms.flexible.index import Indexes, LearnedIndex, share_loss
from causalfair.mechanisms.flexible.trial import Departure, Lesson, SplitRows, can_be_checked

_WORTH_TRYING = 0.01  # log-likelihood for each row
_LEVELS = 4  # of an unordered column, the commonest


@dataclass(frozen=True)
class LearnedLevels(Mechanism):
    """A discrete mechanism that reads learned indexes beside its parents.

    Calling it gives the levels' chances, so that it can serve for a hurdle's segments.
    """

    mechanism: Mechanism
    chances: LevelChances
    indexes: Indexes
    description: Description

    def __call__(self, x: Floats) -> Floats:
        return self.chances.probabilities(self.indexes.rows(x))

    def move(self, cases: Cases, draws: Draws) -> Floats:
        seen, changed = map(self.indexes.rows, (cases.seen, cases.changed))
        return self.mechanism.move(Cases(cases.values, seen, changed), draws)

    def level_chances(self, column: Column) -> LevelChances:
        return self.chances._replace(probabilities=self)

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        drawn = self.mechanism.replicates(self.indexes.extended(sample), count, rng)
        return [
            LearnedLevels(each, chances_of(each, sample), indexes, self.description)
            for each, indexes in zip(drawn, self.indexes.replicates(count, rng), strict=False)
        ]


def chances_of(mechanism: Mechanism, sample: Sample) -> LevelChances:
    chances = mechanism.level_chances(sample.column)
    assert chances is not None
    return chances


def fit_levels(sample: Sample, fit: Callable[[Sample], Mechanism]) -> Mechanism:
    """Fit a discrete family, and mend whatever its residuals show that it missed.

    `fit` must return a mechanism with `level_chances`. The remedies are plain products of the
    implicated parents, and networks; the lower AIC decides.
    """
    own = fit(sample)
    values, codes = ranked(sample.y)
    unordered = isinstance(own, GumbelMax)
    too_many = unordered and len(values) > MANY_LEVELS
    if not can_be_checked(sample) or too_many:
        return own

    def reading(mechanism: Mechanism, indexes: Indexes) -> LearnedLevels:
        description = indexes.described(mechanism.description)
        return LearnedLevels(mechanism, chances_of(mechanism, sample), indexes, description)

    def refitted(part: Sample, members: list[LearnedIndex]) -> LearnedLevels:
        indexes = Indexes(tuple(members))
        return reading(fit(indexes.extended(part)), indexes)

    rows, best = SplitRows(sample, first_of_each(codes)), reading(own, Indexes())
    found = _level_departures(best, rows, unordered)
    options = []
    if other := rows.with_products(_missed(found)):
        with suppress(ConvergenceError):
            products = fit(other.every)
            if not _missed(_level_departures(reading(products, Indexes()), rows, unordered)):
                options.append(products)
    if lessons := [lesson for lesson, gain in found if gain > _WORTH_TRYING]:
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            tried = [lesson.continued(lesson.started(rows), rows.trial) for lesson in lessons]
            rival = refitted(rows.trial, tried)
            new, old = (_log_chances(each, rows.held_out, unordered) for each in (rival, best))
            if rows.prefer(new, old):
                pairs = zip(lessons, tried, strict=True)
                best = refitted(sample, [each.continued(index, rows.most) for each, index in pairs])
                found = _level_departures(best, rows, unordered)
    lesson, gain = max(found, key=lambda pair: pair[1])
    misfit = rows.misfit({"chances depend": Departure(gain, lesson.parents)})
    mended = replace(best, description=replace(best.description, misfit=misfit))
    options.append(mended if misfit or best.indexes.members else own)
    return min(options, key=lambda option: option.description.aic)


def _missed(found: list[tuple[Lesson, float]]) -> list[Departure]:
    return [Departure(gain, lesson.parents) for lesson, gain in found if gain > _WORTH_TRYING]


def _table(law: LearnedLevels, rows: Sample, unordered: bool) -> tuple[Floats, Ints]:
    """Return each level's chance by row, and each row's own level."""
    level = rows.y.astype(np.intp) if unordered else nearest_position(law.chances.values, rows.y)
    return on_distinct(law, rows.x), level


def _log_chances(law: LearnedLevels, rows: Sample, unordered: bool) -> Floats:
    chances, level = _table(law, rows, unordered)
    return np.asarray(np.log(chances[np.arange(len(level)), level] + 1e-300))


def _level_departures(
    law: LearnedLevels, rows: SplitRows, unordered: bool
) -> list[tuple[Lesson, float]]:
    """Screen the residuals; return what a network could learn from them, and the likely gain.

    An ordered column has one lesson, on its ranks. An unordered one has a lesson for each of its
    commonest levels.
    """
    chances, level = _table(law, rows.screened, unordered)
    if not unordered:
        own = np.arange(len(level)), level
        middle = chances.cumsum(axis=1)[own] - chances[own] / 2
        found = rows.screen.departure(
            (middle - 0.5) * 4,
            (1 - np.einsum("ij,ij,ij->i", chances, chances, chances)).clip(0) * 4 / 3,
        )
        values, counts = np.unique(rows.every.y, return_counts=True)
        ranks = counts.cumsum() - counts / 2
        ranks = (ranks - ranks[0]) / (np.ptp(ranks) or 1)
        lesson = Lesson("net", lambda r: np.interp(r.y, values, ranks), share_loss, found.parents)
        return [(lesson, found.gain)]

    def of(k: int) -> tuple[Lesson, float]:
        found = rows.screen.departure(
            (level == k) - chances[:, k], chances[:, k] * (1 - chances[:, k])
        )
        lesson = Lesson(f"net{k + 1}", lambda r: (r.y == k) * 1.0, share_loss, found.parents)
        return lesson, found.gain

    return [of(k) for k in range(min(chances.shape[1], _LEVELS))]
