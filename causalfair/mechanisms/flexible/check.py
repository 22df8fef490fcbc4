"""Equations that check themselves.

A quick screen looks for what a family has missed. Only if it finds something is a flexible rival
fitted, on part of the rows, and that is taken only if it is clearly better on the others.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints, first_of_each, on_distinct, spread_sample
from causalfair._utils.weights import variance
from causalfair.inputs.encoding.columns import nearest_position
from causalfair.inputs.errors import ConvergenceError, listing
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.coupling import MANY_LEVELS, GumbelMax
from causalfair.mechanisms.core.ranks import ContinuousLaw
from causalfair.mechanisms.core.transforms import Scale
from causalfair.mechanisms.families.location_scale import LocationScaleLaw, fit_location_scale
from causalfair.mechanisms.flexible.index import Index, LossOf, centre_loss, share_loss, spread_loss
from causalfair.mechanisms.flexible.learned import Indexes, LearnedLaw, LearnedLevels, chances_of
from causalfair.mechanisms.flexible.mixture import fit_mixture
from causalfair.mechanisms.flexible.screen import Departure, Screen

_FEWEST_ROWS = 200
_TRIAL_ROWS, _SCREENED_ROWS, _MOST_ROWS = 4000, 8000, 24_000
_CLEARLY = 2.0  # standard errors
_LEVELS = 4  # of an unordered column, the commonest
# In log-likelihood for each row. A centre that is off by a tenth of the noise's spread costs 0.005.
_WORTH_TRYING, _WORTH_TRYING_LEVELS, _POOR = 0.004, 0.01, 0.04
_EXACT = 0.999  # R², above which a pattern in the noise moves nothing


class _Lesson(NamedTuple):
    """What an index is to learn."""

    role: str
    targets: Callable[[Sample], Floats]
    loss: LossOf
    parents: tuple[int, ...]

    def tried(self, rows: Sample) -> Index:
        return Index.learned(self.role, rows, self.targets(rows), self.loss, self.parents)

    def finished(self, index: Index, rows: Sample) -> Index:
        return index.finished(rows, self.targets(rows), self.loss)


@dataclass(frozen=True)
class _Rows:
    """A sample's parts. They are drawn at random, since its rows are sorted by their values."""

    every: Sample
    needed: Ints  # rows that a trial must have

    @cached_property
    def _shuffled(self) -> tuple[Ints, Ints]:
        order = np.random.default_rng(0).permutation(len(self.every))
        size = min(_TRIAL_ROWS, len(order) * 3 // 4)
        return order, np.union1d(order[:size], self.needed)

    @cached_property
    def trial(self) -> Sample:
        return self.every.take(self._shuffled[1])

    @cached_property
    def held_out(self) -> Sample:
        order, trial = self._shuffled
        return self.every.take(np.setdiff1d(order[:_MOST_ROWS], trial))

    @cached_property
    def most(self) -> Sample:
        return self.every.take(spread_sample(len(self.every), _MOST_ROWS))

    @cached_property
    def screened(self) -> Sample:
        return self.every.take(np.sort(self._shuffled[0][:_SCREENED_ROWS]))

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.every.parents, self.screened.x, self.screened.effective_weights)

    def prefer(self, rival: Floats, own: Floats) -> bool:
        """From held-out log-likelihoods. The incumbent has seen those rows, so it wins a tie."""
        gains, rows = np.nan_to_num(rival - own).clip(-10, 10), self.held_out
        error = np.sqrt(variance(gains, rows.weights) / rows.effective_size)
        return bool(np.average(gains, weights=rows.weights) > _CLEARLY * error)

    def misfit(self, departures: dict[str, Departure]) -> str:
        what, worst = max(departures.items(), key=lambda item: item[1].gain)
        if worst.gain < _POOR:
            return ""
        names = [self.every.parents[i].name for i in worst.parents[:3]]
        return f"misses how its {what} on {listing(names)}"


class _Fit(NamedTuple):
    law: LocationScaleLaw
    description: Description
    indexes: Indexes = Indexes()
    mixed: bool = False

    def scores(self, rows: Sample, offset: float = 0.0) -> Floats:
        """Without residual quantiles, which have no smooth density."""
        return replace(self.law, quantiles={}).score(rows.y + offset, self.indexes.rows(rows.x))

    def log_density(self, rows: Sample) -> Floats:
        reach = max(rows.column.tie_width / 2, 1e-7 * rows.column.scale)
        low, high = self.scores(rows, -reach), self.scores(rows, reach)
        return np.log(np.maximum(high - low, 1e-300)) - (low + high) ** 2 / 8

    def refitted(self, rows: Sample, indexes: Indexes, mixed: bool) -> "_Fit":
        extended, found = indexes.extended(rows), (self.law, self.description)
        if indexes is not self.indexes:
            found = fit_location_scale(extended)
        return _Fit(*(fit_mixture(extended, found[0]) if mixed else found), indexes, mixed)


def fit_continuous(sample: Sample) -> tuple[ContinuousLaw, Description]:
    fit = _Fit(*fit_location_scale(sample))
    if sample.effective_size < _FEWEST_ROWS or not sample.parents:
        return fit.law, fit.description
    rows, untried = _Rows(sample, np.zeros(0, np.intp)), ["centre", "shape", "spread"]
    departures, unshaped = _departures(fit, rows)
    while True:
        gains = {
            name: each.gain + unshaped * (name == "shape") for name, each in departures.items()
        }
        if not (open_ := [name for name in untried if gains[name] > _WORTH_TRYING]):
            break
        untried.remove(what := open_[0])
        with suppress(ConvergenceError):
            if rival := _better(fit, rows, what, departures[what].parents):
                fit = rival
                departures, unshaped = _departures(fit, rows)
    description = fit.indexes.described(fit.description)
    if not description.fit > _EXACT:
        misfit = rows.misfit({f"{name} depends": each for name, each in departures.items()})
        description = replace(description, misfit=misfit)
    return LearnedLaw(fit.law, fit.indexes) if fit.indexes.members else fit.law, description


def _departures(fit: _Fit, rows: _Rows) -> tuple[dict[str, Departure], float]:
    """Also what the noise's overall shape loses, by Neyman's smooth test."""
    screened, find = rows.screened, rows.screen.departure
    weights, z = screened.effective_weights, fit.law.score(screened.y, fit.indexes.rows(screened.x))
    orders, z = np.arange(1, 13)[:, None], z.clip(-4, 4)
    waves = np.sqrt(2) * np.cos(np.pi * orders * special.ndtr(fit.scores(screened))) @ weights
    excess = (waves**2 / weights.sum() - np.log(weights.sum())).clip(0).sum()
    shapes = (find(np.sqrt(2) * np.cos(np.pi * order * special.ndtr(z))) for order in (3, 4))
    found = {"centre": find(z), "shape": max(shapes), "spread": find((z * z - 1) / np.sqrt(2))}
    return found, float(excess / 2 / weights.sum())


def _better(fit: _Fit, rows: _Rows, what: str, parents: tuple[int, ...]) -> _Fit | None:
    own = fit.log_density(rows.held_out)
    if what == "shape":
        rival = fit.refitted(rows.trial, fit.indexes, mixed=True)
        taken = rows.prefer(rival.log_density(rows.held_out), own)
        return fit.refitted(rows.every, fit.indexes, mixed=True) if taken else None
    lesson, index = (_centre if what == "centre" else _spread)(fit, rows.trial, parents)
    rival = fit.refitted(rows.trial, fit.indexes.plus(index), fit.mixed)
    if not rows.prefer(rival.log_density(rows.held_out), own):
        return None
    return fit.refitted(rows.every, fit.indexes.plus(lesson.finished(index, rows.most)), fit.mixed)


def _centre(fit: _Fit, trial: Sample, parents: tuple[int, ...]) -> tuple[_Lesson, Index]:
    """On the raw scale too: a family that misses the centre may have chosen its scale badly."""

    def on(scale: Scale) -> tuple[float, _Lesson, Index]:
        t, weights = scale.forward(trial.y), trial.effective_weights
        mean, unit = t.mean(), t.std() or 1.0
        lesson = _Lesson("net", lambda r: (scale.forward(r.y) - mean) / unit, centre_loss, parents)
        outputs = (index := lesson.tried(trial))(trial.x)
        loss = centre_loss(lesson.targets(trial), weights, outputs)(outputs)[0].sum()
        return loss - weights @ np.log(scale.slope(trial.y) / unit), lesson, index

    own = fit.law.standard.scale
    options = map(on, dict.fromkeys([Scale("raw", own.low, own.high), own]))
    return min(options, key=lambda option: option[0])[1:]


def _spread(fit: _Fit, trial: Sample, parents: tuple[int, ...]) -> tuple[_Lesson, Index]:
    def sizes(rows: Sample) -> Floats:
        x = fit.indexes.rows(rows.x)
        return np.abs(fit.law.standard.forward(rows.y, x) - fit.law.equations(x)[0])

    unit = sizes(trial).mean()
    lesson = _Lesson("spread_net", lambda rows: sizes(rows) / unit + 1e-3, spread_loss, parents)
    return lesson, lesson.tried(trial)


def fit_levels(sample: Sample, fit: Callable[[Sample], Mechanism]) -> Mechanism:
    """`fit` is a family with `level_chances`."""
    own = fit(sample)
    values, codes = np.unique(sample.y, return_inverse=True)
    unordered = isinstance(own, GumbelMax)
    too_many = unordered and len(values) > MANY_LEVELS
    if sample.effective_size < _FEWEST_ROWS or not sample.parents or too_many:
        return own

    def reading(mechanism: Mechanism, indexes: Indexes) -> LearnedLevels:
        description = indexes.described(mechanism.description)
        return LearnedLevels(mechanism, chances_of(mechanism, sample), indexes, description)

    def refitted(part: Sample, members: list[Index]) -> LearnedLevels:
        indexes = Indexes(tuple(members))
        return reading(fit(indexes.extended(part)), indexes)

    rows, best = _Rows(sample, first_of_each(codes)), reading(own, Indexes())
    found = _level_departures(best, rows, unordered)
    if lessons := [lesson for lesson, gain in found if gain > _WORTH_TRYING_LEVELS]:
        tried = [lesson.tried(rows.trial) for lesson in lessons]
        with suppress(ConvergenceError):
            rival = refitted(rows.trial, tried)
            if rows.prefer(
                *(_log_chances(each, rows.held_out, unordered) for each in (rival, best))
            ):
                pairs = zip(lessons, tried, strict=True)
                best = refitted(sample, [each.finished(index, rows.most) for each, index in pairs])
                found = _level_departures(best, rows, unordered)
    lesson, gain = max(found, key=lambda pair: pair[1])
    misfit = rows.misfit({"chances depend": Departure(gain, lesson.parents)})
    if not (misfit or best.indexes.members):
        return own
    return replace(best, description=replace(best.description, misfit=misfit))


def _table(law: LearnedLevels, rows: Sample, unordered: bool) -> tuple[Floats, Ints]:
    """Each level's chance by row, and the row's own level."""
    level = rows.y.astype(np.intp) if unordered else nearest_position(law.chances.values, rows.y)
    return on_distinct(law, rows.x), level


def _log_chances(law: LearnedLevels, rows: Sample, unordered: bool) -> Floats:
    chances, level = _table(law, rows, unordered)
    return np.log(chances[np.arange(len(level)), level] + 1e-300)


def _level_departures(
    law: LearnedLevels, rows: _Rows, unordered: bool
) -> list[tuple[_Lesson, float]]:
    chances, level = _table(law, rows.screened, unordered)
    if not unordered:
        own = np.arange(len(level)), level
        middle = chances.cumsum(axis=1)[own] - chances[own] / 2
        found = rows.screen.departure(
            (middle - 0.5) * 4, (1 - (chances**3).sum(axis=1)).clip(0) * 4 / 3
        )
        values, counts = np.unique(rows.every.y, return_counts=True)
        ranks = counts.cumsum() - counts / 2
        ranks = (ranks - ranks[0]) / (np.ptp(ranks) or 1)
        lesson = _Lesson("net", lambda r: np.interp(r.y, values, ranks), share_loss, found.parents)
        return [(lesson, found.gain)]

    def of(k: int) -> tuple[_Lesson, float]:
        found = rows.screen.departure(
            (level == k) - chances[:, k], chances[:, k] * (1 - chances[:, k])
        )
        lesson = _Lesson(f"net{k + 1}", lambda r: (r.y == k) * 1.0, share_loss, found.parents)
        return lesson, found.gain

    return [of(k) for k in range(min(chances.shape[1], _LEVELS))]
