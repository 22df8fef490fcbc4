"""Equations that check themselves.

A quick screen looks for what a family has missed. Only if it finds something is a flexible rival
fitted, on part of the rows, and that is taken only if it is clearly better on the others.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats, Ints, first_of_each, on_distinct
from causalfair._utils.weights import variance
from causalfair.inputs.encoding.columns import nearest_position
from causalfair.inputs.errors import ConvergenceError, listing
from causalfair.mechanisms.core.base import Description, Mechanism
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.coupling import MANY_LEVELS, GumbelMax
from causalfair.mechanisms.core.ranks import ContinuousLaw
from causalfair.mechanisms.core.transforms import Scale, plausible_scales
from causalfair.mechanisms.families.location_scale import LocationScaleLaw, fit_location_scale
from causalfair.mechanisms.flexible.index import Index, LossOf, centre_loss, share_loss, spread_loss
from causalfair.mechanisms.flexible.learned import Indexes, LearnedLaw, LearnedLevels, chances_of
from causalfair.mechanisms.flexible.learned_scale import learn_scale
from causalfair.mechanisms.flexible.mixture import Mixture, fit_mixture, mixture_loss
from causalfair.mechanisms.flexible.screen import Departure, Screen
from causalfair.mechanisms.regression.likelihood import Equations

_FEWEST_ROWS = 200
_FEW_ROWS, _SCREENED_ROWS, _MOST_ROWS = 4000, 8000, 24_000
_CLEARLY = 2.0  # standard errors
_LEVELS = 4  # of an unordered column, the commonest
# In log-likelihood for each row. A centre that is off by a tenth of the noise's spread costs 0.005.
_WORTH_TRYING, _WORTH_TRYING_LEVELS, _POOR = 0.004, 0.01, 0.04
_FAR_FROM_NORMAL = 0.05
_PATCHES = 3
_EXACT = 0.999  # R², above which a pattern in the noise moves nothing

_Departures = dict[str, Departure]


class _Lesson(NamedTuple):
    """What an index is to learn."""

    role: str
    targets: Callable[[Sample], Floats]
    loss: LossOf
    parents: tuple[int, ...]

    def started(self, rows: "_Rows") -> Index:
        few = rows.few
        return Index.learned(self.role, few, self.targets(few), self.loss, self.parents)

    def continued(self, index: Index, rows: Sample) -> Index:
        return index.continued(rows, self.targets(rows), self.loss)


@dataclass(frozen=True)
class _Rows:
    """A sample's parts. They are drawn at random, since its rows are sorted by their values."""

    every: Sample
    needed: Ints  # rows that a trial must have

    @cached_property
    def _order(self) -> Ints:
        order = np.random.default_rng(0).permutation(len(self.every))
        return np.r_[self.needed, order[~np.isin(order, self.needed)]][:_MOST_ROWS]

    @property
    def _n_tried(self) -> int:
        return len(self._order) * 3 // 4

    def _part(self, start: int, stop: int | None) -> Sample:
        return self.every.take(np.sort(self._order[start:stop]))

    @cached_property
    def few(self) -> Sample:
        return self._part(0, min(_FEW_ROWS, self._n_tried))

    @cached_property
    def trial(self) -> Sample:
        return self._part(0, self._n_tried)

    @cached_property
    def held_out(self) -> Sample:
        return self._part(self._n_tried, None)

    @cached_property
    def most(self) -> Sample:
        return self._part(0, None)

    @cached_property
    def screened(self) -> Sample:
        return self._part(-_SCREENED_ROWS, None)

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.every.parents, self.screened.x, self.screened.effective_weights)

    def prefer(self, rival: Floats, own: Floats, margin: float = _CLEARLY) -> bool:
        """From held-out log-likelihoods."""
        gains, rows = np.nan_to_num(rival - own).clip(-10, 10), self.held_out
        error = np.sqrt(variance(gains, rows.weights) / rows.effective_size)
        return bool(np.average(gains, weights=rows.weights) > margin * error)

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

    def scores(self, rows: Sample, offset: float = 0.0) -> Floats:
        """Without residual quantiles, which have no smooth density."""
        return replace(self.law, quantiles={}).score(rows.y + offset, self.indexes.rows(rows.x))

    def log_density(self, rows: Sample) -> Floats:
        reach = max(rows.column.tie_width / 2, 1e-7 * rows.column.scale)
        low, high = self.scores(rows, -reach), self.scores(rows, reach)
        slope = np.maximum(high - low, 1e-300) / (2 * reach)
        return np.asarray(np.log(slope / np.sqrt(2 * np.pi)) - (low + high) ** 2 / 8)

    def mean_log_density(self, rows: Sample) -> float:
        return float(np.average(self.log_density(rows), weights=rows.weights))

    def loses_to(self, rival: "_Fit", rows: _Rows, margin: float = _CLEARLY) -> bool:
        """This fit has seen the held-out rows, and pays back what its coefficients gain by it."""
        optimism = (
            sum(map(len, self.law.equations.coefficients.values())) / rows.every.effective_size
        )
        own = self.log_density(rows.held_out) - optimism
        return rows.prefer(rival.log_density(rows.held_out), own, margin)

    def reading(self, index: Index, rows: Sample, scale: Scale) -> "_Fit":
        indexes = self.indexes.plus(index)
        found = _Fit(*fit_location_scale(indexes.extended(rows), scale), indexes)
        return found.mixed(rows, [scale]) if isinstance(self.law.noise, Mixture) else found

    def mixed(self, rows: Sample, scales: list[Scale]) -> "_Fit":
        return _Fit(*fit_mixture(self.indexes.extended(rows), self.law, scales), self.indexes)


def fit_continuous(sample: Sample) -> tuple[ContinuousLaw, Description]:
    fit = _Fit(*fit_location_scale(sample))
    if sample.effective_size < _FEWEST_ROWS or not sample.parents:
        return fit.law, fit.description
    rows = _Rows(sample, np.zeros(0, np.intp))
    departures = _departures(fit, rows)
    for remedy in (_other_centre, _other_shape, _other_scale, _other_spread):
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            if rival := remedy(fit, rows, departures):
                fit, departures = rival, _departures(rival, rows)
    description = fit.indexes.described(fit.description)
    if not description.fit > _EXACT:
        misfit = rows.misfit({f"{name} depends": each for name, each in departures.items()})
        description = replace(description, misfit=misfit)
    return LearnedLaw(fit.law, fit.indexes) if fit.indexes.members else fit.law, description


def _departures(fit: _Fit, rows: _Rows) -> _Departures:
    screened, find = rows.screened, rows.screen.departure
    z = fit.law.score(screened.y, fit.indexes.rows(screened.x)).clip(-4, 4)
    shape = max(map(find, _waves(z, [3, 4])))
    return {"centre": find(z), "shape": shape, "spread": find((z * z - 1) / np.sqrt(2))}


def _waves(z: Floats, orders: Iterable[int]) -> Floats:
    """Of the ranks; under the fit they are uncorrelated, with mean 0 and variance 1."""
    return np.asarray(np.sqrt(2) * np.cos(np.pi * np.outer(list(orders), special.ndtr(z))))


def _is_patchwork(equations: Equations) -> bool:
    """Many products of curves leave small errors everywhere, which no one test picks up."""
    parents = equations.basis.parents
    products = [
        term
        for term in equations.terms["location"]
        if sum(not parents[factor.parent].levels for factor in term) > 1
        and any(factor.shape != "main" for factor in term)
    ]
    return len(products) >= _PATCHES


def _other_centre(fit: _Fit, rows: _Rows, departures: _Departures) -> _Fit | None:
    found, patchwork = departures["centre"], _is_patchwork(fit.law.equations)
    if found.gain < _WORTH_TRYING and not patchwork:
        return None

    def on(scale: Scale) -> tuple[float, _Lesson, Index, Scale]:
        t, weights = scale.forward(rows.few.y), rows.few.effective_weights
        mean, unit = t.mean(), t.std() or 1.0
        lesson = _Lesson(
            "net", lambda r: (scale.forward(r.y) - mean) / unit, centre_loss, found.parents
        )
        outputs = (index := lesson.started(rows))(rows.few.x)
        loss = centre_loss(lesson.targets(rows.few), weights, outputs)(outputs)[0].sum()
        return loss - weights @ np.log(scale.slope(rows.few.y) / unit), lesson, index, scale

    # A family that misses the centre may have chosen its scale badly.
    own = fit.law.standard.scale
    options = map(on, dict.fromkeys([Scale("raw", own.low, own.high), own]))
    lesson, index, scale = min(options, key=lambda option: option[0])[1:]
    outputs, weights = index(rows.few.x), rows.few.effective_weights
    z = lesson.targets(rows.few) - outputs
    if _unshaped((z - z.mean()) / (z.std() or 1), weights) > _FAR_FROM_NORMAL:
        lesson = lesson._replace(loss=mixture_loss)
    # A patchwork has no simplicity to keep, so being better is enough.
    return _with_index(fit, rows, lesson, index, scale, margin=0.0 if patchwork else _CLEARLY)


def _other_spread(fit: _Fit, rows: _Rows, departures: _Departures) -> _Fit | None:
    if (found := departures["spread"]).gain < _WORTH_TRYING:
        return None

    def sizes(part: Sample) -> Floats:
        x = fit.indexes.rows(part.x)
        return np.abs(fit.law.standard.forward(part.y, x) - fit.law.equations(x)[0])

    unit = sizes(rows.few).mean()
    lesson = _Lesson("spread_net", lambda r: sizes(r) / unit + 1e-3, spread_loss, found.parents)
    return _with_index(fit, rows, lesson, lesson.started(rows), fit.law.standard.scale)


def _with_index(
    fit: _Fit, rows: _Rows, lesson: _Lesson, index: Index, scale: Scale, margin: float = _CLEARLY
) -> _Fit | None:
    index = lesson.continued(index, rows.trial)
    if not fit.loses_to(fit.reading(index, rows.few, scale), rows, margin):
        return None
    return fit.reading(lesson.continued(index, rows.most), rows.every, scale)


def _other_scale(fit: _Fit, rows: _Rows, departures: _Departures) -> _Fit | None:
    """A spread or a skew that follows the parents may be additive noise, seen through a curve."""
    equations, own = fit.law.equations, fit.law.standard.scale
    if not any(any(terms) for name, terms in equations.terms.items() if name != "location"):
        return None

    def learned(part: Sample) -> tuple[Scale, float]:
        design = equations.basis.design(equations.terms["location"], fit.indexes.rows(part.x))
        return learn_scale(part, own, design)

    def on(scale: Scale, part: Sample) -> _Fit:
        return _Fit(*fit_location_scale(fit.indexes.extended(part), scale), fit.indexes)

    scale, aic = learned(rows.trial)
    gain = -aic / 2 / rows.trial.effective_size - fit.mean_log_density(rows.trial)
    margin = 0.0 if isinstance(fit.law.noise, Mixture) else _CLEARLY  # it would be the simpler
    if not gain > 0 or not fit.loses_to(on(scale, rows.few), rows, margin):
        return None
    return on(learned(rows.most)[0], rows.every)


def _other_shape(fit: _Fit, rows: _Rows, departures: _Departures) -> _Fit | None:
    overall = _unshaped(fit.scores(rows.screened), rows.screened.effective_weights)
    if departures["shape"].gain + overall < _WORTH_TRYING:
        return None
    rival = fit.mixed(rows.few, plausible_scales(rows.every.y, rows.every.weights))
    # Where groups differ in shape and nothing else is given, their own quantiles assume less.
    shapes = list(rival.law.equations.terms.values())[2:]
    own_quantiles = len(set(map(id, fit.law.quantiles.values()))) > 1
    if (
        own_quantiles
        and any(map(any, shapes))
        and len(fit.law.groups.positions) == rows.few.x.shape[1]
    ):
        return None
    return rival.mixed(rows.every, []) if fit.loses_to(rival, rows) else None


def _unshaped(z: Floats, weights: Floats) -> float:
    """What scores lose for each row by not being normal, from Neyman's smooth test."""
    sums, size = _waves(z, range(1, 13)) @ weights, weights.sum()
    return float((sums**2 / size - np.log(size)).clip(0).sum() / 2 / size)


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
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            tried = [lesson.continued(lesson.started(rows), rows.trial) for lesson in lessons]
            rival = refitted(rows.trial, tried)
            if rows.prefer(
                *(_log_chances(each, rows.held_out, unordered) for each in (rival, best))
            ):
                pairs = zip(lessons, tried, strict=True)
                best = refitted(sample, [each.continued(index, rows.most) for each, index in pairs])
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
