"""Binary, ordinal and count columns: a latent variable cut at free points."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import EVERY, Floats, Ints, slices, spread_sample
from causalfair._utils.weights import tally
from causalfair.inputs.columns import Column, nearest_position
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import Description, LevelChances, Mechanism, explained_deviance
from causalfair.mechanisms.cases import Cases, Draws, ParentGroups, Sample, look_up
from causalfair.mechanisms.regression.basis import Basis, Term
from causalfair.mechanisms.regression.likelihood import (
    CACHED_ROWS,
    SEARCH_ROWS,
    Curvature,
    Equations,
    Likelihood,
    LikelihoodFit,
    Terms,
    select_terms,
)

_Function = Callable[[Floats], Floats]
_ByLink = dict[str, LikelihoodFit]

_MIN_ROWS_FOR_CUTS = 200
_OWN_CUTS_BELOW = 0.01  # p-value of a likelihood-ratio test
_MAX_CUTS = 2000
_MATCHED_ROWS = 1000
_LINK_MARGIN = 2.0  # deviance by which another link must beat the current one


@dataclass(frozen=True)
class Link:
    """The distribution of the latent noise."""

    cdf: _Function
    pdf: _Function
    log_slope: _Function  # of the density
    ppf: _Function
    mirror: str  # the link of minus the noise

    def mass(self, low: Floats, high: Floats) -> Floats:
        """Compute P(low < noise <= high), without cancellation in the upper tail."""
        upper, mirror = low > 0, LINKS[self.mirror]
        if mirror is self:
            side = np.where(upper, -1.0, 1.0)
            return side * (self.cdf(side * high) - self.cdf(side * low)) + 0.0
        mass = np.empty_like(low)
        mass[upper] = mirror.cdf(-low[upper]) - mirror.cdf(-high[upper])
        mass[~upper] = self.cdf(high[~upper]) - self.cdf(low[~upper])
        return mass


def _exp(x: Floats) -> Floats:
    return np.exp(np.minimum(x, 700))


LINKS = {
    "logit": Link(
        special.expit,
        lambda x: (odds := np.exp(-np.abs(x))) / (1 + odds) ** 2,
        lambda x: -np.tanh(x / 2),
        special.logit,
        "logit",
    ),
    "probit": Link(
        special.ndtr,
        lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
        lambda x: -x,
        special.ndtri,
        "probit",
    ),
    "log-log": Link(
        lambda x: np.exp(-_exp(-x)),
        lambda x: np.exp(-x - _exp(-x)),
        lambda x: _exp(-x) - 1,
        lambda u: -np.log(-np.log(u)),
        "complementary log-log",
    ),
    "complementary log-log": Link(
        lambda x: -np.expm1(-_exp(x)),
        lambda x: np.exp(x - _exp(x)),
        lambda x: 1 - _exp(x),
        lambda u: np.log(-np.log1p(-u)),
        "log-log",
    ),
}


class _CutPoints(Likelihood):
    """The likelihood of a cumulative link, in which each set of rows has its own cut points.

    Its predictors are the upper cut, the lower cut, the location and the log spread.
    """

    def __init__(self, link: str, level: Ints, cut_set: Ints, weights: Floats) -> None:
        self.link = link
        self.present = [np.unique(level[cut_set == s]) for s in range(cut_set.max() + 1)]
        upper, lower = np.full((2, len(level)), -1)
        shares: list[Floats] = []
        for s, present in enumerate(self.present):
            rows, offset = cut_set == s, sum(map(len, shares))
            rank = np.searchsorted(present, level[rows])
            upper[rows] = np.where(rank < len(present) - 1, offset + rank, -1)
            lower[rows] = np.where(rank > 0, offset + rank - 1, -1)
            shares.append(np.cumsum(np.bincount(rank, weights[rows]))[:-1] / weights[rows].sum())
        self.shares, self.cut_set, self.weights = shares, cut_set, weights
        self.start = LINKS[link].ppf(np.concatenate(shares))
        self.finite = np.array([upper >= 0, lower >= 0])
        # An infinite end has no slope, so any position serves for it.
        self.cut_positions = np.maximum([upper, lower], 0)

    def matching(self, location: Floats, log_spread: Floats) -> Floats:
        """Find cut points that give each level about its observed share, under these predictors."""
        link, cuts = LINKS[self.link], []
        for s, shares in enumerate(self.shares):
            rows = np.flatnonzero(self.cut_set == s)
            rows = rows[spread_sample(len(rows), _MATCHED_ROWS)]
            centre, spread = location[rows], np.exp(log_spread[rows])
            ends = centre + spread * link.ppf(np.array([[1e-7], [1 - 1e-7]]))
            grid = np.linspace(ends.min(), ends.max(), 200)
            below = link.cdf((grid[:, None] - centre) / spread)
            reached = np.average(below, axis=1, weights=self.weights[rows])
            odds = special.logit(np.clip(reached, 1e-12, 1 - 1e-12))
            cuts.append(np.interp(special.logit(shares), odds, grid))
        return np.concatenate(cuts)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        link, each, slopes = LINKS[self.link], np.empty(eta.shape[1]), np.empty_like(eta)
        for part in slices(len(each), 1, CACHED_ROWS):
            (ends, shrink), finite = self._ends(eta, part), self.finite[:, part]
            high, low = np.where(finite, ends, [[np.inf], [-np.inf]])
            mass = link.mass(low, high)
            by_high, by_low = link.pdf(ends) * finite / mass
            slopes[0, part], slopes[1, part] = by_high * shrink, -by_low * shrink
            slopes[2, part] = (by_low - by_high) * shrink
            slopes[3, part], each[part] = by_low * ends[1] - by_high * ends[0], np.log(mass)
        return each, slopes

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Curvature:
        """Compute the Gauss–Newton curvature.

        Finite differences would drown in the large curvature of close cut points.
        """
        ends, shrink = self._ends(eta)
        bend = np.where(slopes[:2] == 0, 0, slopes[:2] / shrink * LINKS[self.link].log_slope(ends))
        by_predictor = [{end: shrink, 2: -shrink, 3: -ends[end]} for end in range(2)]

        def entry(k: int, j: int) -> Floats:
            result: Floats = slopes[k] * slopes[j]
            for own, by in zip(bend, by_predictor, strict=True):
                if k in by and j in by:
                    result -= own * by[k] * by[j]
            return result

        return entry

    def _ends(self, eta: Floats, part: slice = EVERY) -> tuple[Floats, Floats]:
        shrink = np.exp(-eta[3, part])
        return (eta[:2, part] - eta[2, part]) * shrink * self.finite[:, part], shrink

    def table(self, cuts: Floats, n_levels: int) -> Floats:
        """Tabulate every level's edges by set. A level that a set never showed has no width."""
        own = np.split(cuts, np.cumsum([len(present) - 1 for present in self.present]))
        return np.array(
            [
                np.r_[-np.inf, each, np.inf][np.searchsorted(present, np.arange(n_levels + 1))]
                for present, each in zip(self.present, own, strict=False)
            ]
        )


@dataclass(frozen=True)
class CumulativeLink(Mechanism):
    """An ordered column as a latent variable, whose level depends on the edges around it."""

    levels: Floats
    link: str
    equations: Equations
    edges: Floats
    groups: ParentGroups
    description: Description

    def probabilities(self, x: Floats) -> Floats:
        """Compute the chance of each level, by row of parents."""
        location, log_spread = self.equations(x)
        edges = (self.edges[self._cut_set(x)] - location[:, None]) / np.exp(log_spread)[:, None]
        return LINKS[self.link].mass(edges[:, :-1], edges[:, 1:])

    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Draw the latent noise within each value's level, and cut it under the changed parents."""
        link, level = LINKS[self.link], nearest_position(self.levels, cases.values)
        location, log_spread = self.equations(cases.seen)
        edges = self.edges[self._cut_set(cases.seen), [level, level + 1]]
        low, high = (edges - location) / np.exp(log_spread)
        rank = np.clip(draws.between(link.cdf(low), link.cdf(high)), 1e-300, 1 - 1e-16)
        # Clipping keeps an outlier's noise right where its rank has rounded to 0 or 1.
        noise = np.clip(link.ppf(rank), (low + 1e-9)[draws.case], high[draws.case])
        location, log_spread = self.equations(cases.changed)
        latent = location[draws.case] + np.exp(log_spread)[draws.case] * noise
        moved = look_up(self.edges[:, 1:].copy(), self._cut_set(cases.changed)[draws.case], latent)
        # A value beyond all that its group showed has no rank to carry over.
        stays = (moved == level[draws.case]) | ~np.isfinite(latent)
        return np.where(stays, cases.values[draws.case], self.levels[moved])

    __call__ = probabilities  # so that it can serve as the law of a hurdle's segments

    def refitted(self, sample: Sample) -> tuple[LikelihoodFit, Floats | None]:
        """Rebuild the likelihood fit behind this law; also return its rows' squared weights."""
        own = self.equations
        x, y, weights, squares = sample.merged()
        level = np.searchsorted(self.levels, y)
        points = _CutPoints(self.link, level, self._cut_set(x), weights)
        cuts = np.concatenate(
            [edges[present[1:]] for edges, present in zip(self.edges, points.present, strict=True)]
        )
        fit = LikelihoodFit(points, own.basis, x, weights, own.terms, own.coefficients, cuts)
        return fit, squares

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        fit, squares = self.refitted(sample)
        own, points = self.equations, _cut_points(fit)
        return [
            replace(self, equations=equations, edges=np.sort(points.table(cuts, len(self.levels))))
            for cuts, equations in fit.redrawn(own, count, rng, squares)
        ]

    def level_chances(self, column: Column) -> LevelChances:
        return LevelChances(self.probabilities, self.levels)

    def _cut_set(self, x: Floats) -> Ints:
        return np.maximum(self.groups.of(x), 0) if len(self.edges) > 1 else np.zeros(len(x), int)


class _Problem:
    """Fits cumulative links to one sample, with different links, terms and cut points."""

    def __init__(self, sample: Sample, basis: Basis) -> None:
        self.sample, self.basis, self.groups = (
            sample,
            basis,
            ParentGroups(sample, _MIN_ROWS_FOR_CUTS),
        )
        self.levels, self.counts = tally(*sample.merged()[1:3])

    def fit(
        self,
        rows: Sample,
        link: str,
        terms: Terms,
        own_cuts: bool = False,
        near: LikelihoodFit | None = None,
    ) -> LikelihoodFit:
        """Fit one link with these terms, starting from the fit `near` if it is given."""
        x, y, weights, _ = rows.merged()
        level = np.searchsorted(self.levels, y)
        cuts = _CutPoints(link, level, np.maximum(self.groups.of(x), 0) * own_cuts, weights)
        fit = partial(LikelihoodFit, cuts, self.basis, x, weights, terms)
        if near is not None:
            with suppress(ConvergenceError):
                return fit(near.coefficients, cuts.matching(*near.equations()(x)))
        return fit(cuts=cuts.start)

    def by_link(self, rows: Sample, terms: Terms, earlier: _ByLink) -> _ByLink:
        """Fit each link that converges with these terms, from its `earlier` fit if it has one."""
        fits = {}
        for link in LINKS:
            with suppress(ConvergenceError):
                start = earlier.get(link)
                fits[link] = start.refit(terms) if start else self.fit(rows, link, terms)
        return fits

    def with_own_cuts(self, fit: LikelihoodFit) -> LikelihoodFit:
        """Give large groups their own cut points if a likelihood-ratio test asks for them."""
        n_groups, n_levels = len(self.groups), len(self.levels)
        if n_groups > 1 and n_levels > 2 and n_groups * n_levels <= _MAX_CUTS:
            with suppress(ConvergenceError):
                own = self.fit(self.sample, _cut_points(fit).link, fit.terms, True, near=fit)
                gain = 2 * (own.log_likelihood - fit.log_likelihood)
                if stats.chi2.sf(gain, (n_groups - 1) * (n_levels - 2)) < _OWN_CUTS_BELOW:
                    return own
        return fit

    def mechanism(self, fit: LikelihoodFit) -> CumulativeLink:
        """Turn a fit into a mechanism that holds no training rows."""
        cuts, equations = _cut_points(fit), fit.equations()
        edges = cuts.table(fit.cuts, len(self.levels))
        family = f"cumulative {cuts.link}" if len(self.levels) > 2 else cuts.link
        description = Description(
            family + (", own cut points by group" if len(edges) > 1 else ""),
            equations.formula(self.sample.column.name),
            explained_deviance(fit.log_likelihood, self.counts),
            "McFadden R²",
            fit.aic,
        )
        return CumulativeLink(self.levels, cuts.link, equations, edges, self.groups, description)


def _best_link(fits: _ByLink, current: str) -> str:
    """Choose the link by BIC, switching from the current one only for a clear gain."""
    if not fits:
        raise ConvergenceError("The maximum-likelihood fit did not converge.")
    return min(fits, key=lambda link: fits[link].bic - _LINK_MARGIN * (link == current))


def _cut_points(fit: LikelihoodFit) -> _CutPoints:
    return cast(_CutPoints, fit.likelihood)


def fit_cumulative(sample: Sample) -> CumulativeLink:
    """Choose the link and the terms on a subsample, then fit them to every row."""
    problem = _Problem(sample, Basis.of(sample))
    searched = sample.take(spread_sample(len(sample), SEARCH_ROWS))
    terms: Terms = {"location": tuple(problem.basis.main_terms()), "scale": ()}
    link = _best_link(fits := problem.by_link(searched, terms, {}), "logit")
    fit = select_terms(fits[link], closed=() if len(problem.levels) > 2 else ("scale",))
    if fit is not fits[link]:
        fits = problem.by_link(searched, fit.terms, fits | {link: fit}) | {link: fit}
        fit = fits[_best_link(fits, link)]
    try:
        if len(searched) < len(sample):
            fit = problem.fit(sample, _cut_points(fit).link, fit.terms, near=fit)
    except ConvergenceError:  # rows outside the search can be impossible under a thin tail
        fit = problem.fit(sample, "logit", fit.terms)
    return problem.mechanism(problem.with_own_cuts(fit))


def fit_cumulative_logit(sample: Sample, basis: Basis, terms: tuple[Term, ...]) -> CumulativeLink:
    """Fit a cumulative logit with the given terms, without any search."""
    problem = _Problem(sample, basis)
    return problem.mechanism(problem.fit(sample, "logit", {"location": terms, "scale": ()}))
