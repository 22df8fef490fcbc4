"""Penalised maximum likelihood for laws that are linear in a design, with terms chosen by BIC."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Protocol, Self, TypeAlias, TypeVar

import numpy as np
from scipy import linalg, sparse

from causalfair._utils.arrays import Floats, Ints, slices, spread_sample
from causalfair._utils.weights import effective_weights
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.cases import Runs, Sample
from causalfair.mechanisms.regression.basis import (
    Basis,
    Columns,
    Design,
    Factor,
    Term,
    cross_product,
)
from causalfair.mechanisms.regression.newton import Objective, Solver, damped_solver

_ROUGH_STEPS = 40
_HOPELESS = 0.25  # log-likelihood per row behind a rival family, from which no search is made
_LUCK = 3.0  # standard errors of a subsample's log-likelihood, at about one for a row
_COLLAPSED = 8.0  # the log of a spread, below the median one
_SHAPE_PRECISION = 1.0  # keeps the spread and shape of a rare level near everyone else's

# A fit has several predictors (location, scale, ...), each with its own terms.
Terms: TypeAlias = dict[str, tuple[Term, ...]]
# From two predictors, in ascending order, to a value for each row.
Curvature: TypeAlias = Callable[[int, int], Floats]
WaldTest: TypeAlias = Callable[[list[tuple[str, Term]]], float]
_Offer: TypeAlias = tuple[str, tuple[Term, ...]]  # a predictor, and terms that it could gain

SEARCH_ROWS = 12_000
CACHED_ROWS = 6000  # of which a likelihood's steps stay in the processor's cache
_MAX_STEPS = 16
_MOST_EVALUATIONS = 400
_MAX_WIDTH = 48  # columns that one step may add
_MOST_FACTORS = 4
_TRIES = 3
_OFFERS_AT_ONCE = 32
_IDLE = 0.3  # of its price: an offer that gains less is not screened again
_SHAKEN = 0.05  # BIC for each row: after a fall of this, all offers are


class Likelihood:
    """The log-likelihood of each row as a function of its predictors, one row of `eta` each.

    With `cut_positions`, the first two predictors are cut points, at those places in one vector.
    """

    cut_positions: Ints  # by end and row
    exact_curvature = True

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute each row's log-likelihood, and its derivative in each predictor."""
        raise NotImplementedError

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Curvature:
        """Compute minus the second derivatives in the `active` predictors, numerically."""
        result = {}
        for k in active:
            nudged = eta.copy()
            nudged[k] += 1e-6
            result[k] = (slopes - self.slopes(nudged)[1]) / 1e-6
        return lambda k, j: result[k][j]


@dataclass(frozen=True)
class Equations:
    """Fitted predictors, detached from the training rows."""

    basis: Basis
    terms: Terms
    coefficients: dict[str, Floats]
    ranges: dict[str, tuple[float, float]]

    def __call__(self, x: Floats) -> Floats:
        """Evaluate the predictors, a row for each."""
        runs = Runs(x)  # a person's draws follow each other, and share the parents as seen
        return runs.repeated(self._evaluate(runs.x))

    def _evaluate(self, x: Floats) -> Floats:
        columns, eta = self.basis.evaluator(x), np.empty((len(self.terms), len(x)))
        for own, (name, terms) in zip(eta, self.terms.items(), strict=True):
            own[:] = self.basis.predictor(terms, self.coefficients[name], x, columns)
            # Only the location may extrapolate: an exponential spread soon becomes absurd.
            if name != "location":
                own.clip(*self.ranges[name], out=own)
        return eta

    def formula(self, name: object) -> str:
        """Write a formula for the location, and for each other predictor that has parents."""
        parts = [f"{name} ~ {self.basis.formula(self.terms['location'])}"]
        for predictor, terms in self.terms.items():
            if predictor != "location" and any(terms):
                parts.append(f"{predictor} ~ {self.basis.formula(terms)}")
        return "; ".join(parts)


def least_squares(basis: Basis, x: Floats, y: Floats, weights: Floats | None = None) -> Equations:
    """Fit least squares on the parents' main effects."""
    terms = ((), *basis.main_terms())
    runs = Runs(x)
    design = basis.design(terms, runs.x)
    mean, weights = np.average(y, 0, weights), effective_weights(weights, len(x))
    moments = cross_product(design, runs.summed(weights), design)
    coefficients = np.linalg.pinv(moments, rcond=1e-12, hermitian=True) @ (
        design.T @ runs.summed(weights * (y - mean))
    )
    coefficients[0] += mean
    return Equations(basis, {"location": terms}, {"location": coefficients}, {})


class LikelihoodFit(Objective):
    """Maximises a penalised likelihood by damped Newton steps, as it is constructed."""

    per_column = 1
    _root: Floats | None

    def __init__(
        self,
        likelihood: Likelihood,
        basis: Basis,
        x: Floats,
        weights: Floats,
        terms: Terms,
        coefficients: dict[str, Floats] | None = None,
        cuts: Floats | None = None,
        needed: float = -np.inf,
    ) -> None:
        self.likelihood, self.basis, self.x, self.weights = likelihood, basis, x, weights
        self.n_rows, self.needed = float(weights.sum()), needed
        self.terms, self._runs = terms, Runs(x)
        self._columns = basis.evaluator(self._runs.x)
        self._designs: dict[tuple[Term, ...], Design] = {}
        self._n_ends = 0 if cuts is None else 2  # predictors that are cut points
        self.cuts = np.zeros(0) if cuts is None else cuts
        self.coefficients = coefficients or {
            name: np.zeros(sum(map(basis.width, each))) for name, each in terms.items()
        }
        if not likelihood.exact_curvature:
            self.newton_steps, self.most_steps, self.must_settle = 1, _ROUGH_STEPS, False
        self._solve()

    @property
    def aic(self) -> float:
        return 2 * (self.n_parameters - self.log_likelihood)

    def refit(self, terms: Terms) -> Self:
        """Fit other terms to the same rows, starting from these coefficients."""
        other = copy(self)
        other.terms = terms
        other.coefficients = {
            name: carry_over(self.basis, self.terms[name], each, self.coefficients[name])
            for name, each in terms.items()
        }
        other._solve()
        if "scale" in terms:
            # A spread that shrinks onto one row raises the likelihood without bound.
            log_spread = other.eta[list(terms).index("scale") - len(terms)]
            if log_spread.min() < np.median(log_spread) - _COLLAPSED:
                raise ConvergenceError("The fitted spread collapses onto single rows.")
        return other

    def equations(self) -> Equations:
        """Return the fitted predictors, without the training rows."""
        eta = self.eta[-len(self.terms) :]
        ranges = {n: (e.min() - 0.2, e.max() + 0.2) for n, e in zip(self.terms, eta, strict=True)}
        return Equations(self.basis, self.terms, self.coefficients, ranges)

    def redrawn(
        self, fitted: Equations, count: int, rng: np.random.Generator, squares: Floats | None = None
    ) -> list[tuple[Floats, Equations]]:
        """Draw cut points and equations from this fit's sampling distribution, around `fitted`.

        `squares` are each row's sum of squared weights, where those are not counts.
        """
        information = self._observed_information()
        outer = self._outer_information(1.0 if squares is None else squares / self.weights)
        floors = [self.basis.least_information(terms) for terms in self.terms.values()]
        least = np.concatenate([np.ones(len(self.cuts)), *floors])
        root = error_axes(information if np.isfinite(information).all() else outer, least)
        root = widened(root, outer)
        parts = {name: self.place(name) for name in self.terms}
        return [
            (
                self.cuts + error[: len(self.cuts)],
                replace(
                    fitted,
                    coefficients={n: c + error[parts[n]] for n, c in fitted.coefficients.items()},
                ),
            )
            for error in (root @ balanced_normals(len(root), count, rng)).T
        ]

    def covariance(self, squares: Floats | None = None) -> Floats:
        """Estimate the covariance of cut points and coefficients; with `squares`, as a sandwich."""
        inverse = np.linalg.inv(self._observed_information())
        if squares is None:
            return np.asarray(inverse)
        return np.asarray(inverse @ self._outer_information(squares / self.weights) @ inverse)

    def place(self, predictor: str) -> slice:
        """Locate a predictor's coefficients in the vector of all parameters."""
        return self._places[predictor]

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """Estimate each offer's gain by a score test, with outer-product information."""
        slope = self._slopes[self._n_ends + list(self.terms).index(predictor)]
        first, root = self.weights * slope, self._outer_root()
        overlap = partial(self._against, self._weighted(first * self._slopes))
        first, second = self._runs.summed(first), self._runs.summed(first * slope)
        gains = {}
        for offer, own, total, explained in offer_moments(
            self.basis, offers, self._runs.x, self._columns, second, first, overlap, root
        ):
            rest = own - explained + np.diag(0.1 + 1e-6 * np.diag(own))
            gains[offer] = float(total @ np.linalg.solve(rest, total))
        return [gains[terms] for terms in offers]

    def wald_test(self) -> WaldTest:
        """Return the function that gives the joint Wald statistic of some terms."""
        covariance, places, end = np.linalg.inv(self._outer_information()), {}, len(self.cuts)
        theta = np.concatenate([self.cuts, *self.coefficients.values()])
        for predictor, terms in self.terms.items():
            for term in terms:
                places[predictor, term] = np.arange(end, end := end + self.basis.width(term))

        def statistic(tested: list[tuple[str, Term]]) -> float:
            at = np.concatenate([places[each] for each in tested])
            return float(theta[at] @ np.linalg.solve(covariance[np.ix_(at, at)], theta[at]))

        return statistic

    def steps(self) -> list[list[Term]]:
        x, weights = self._runs.x, self._runs.summed(self.weights)
        sums = self._runs.summed(self.weights * self._slopes[self._n_ends])
        return [self.basis.sharpest_step(i, x, sums, weights) for i in range(x.shape[1])]

    def _observed_information(self) -> Floats:
        active = [*range(self._n_ends), *(k for k, *_ in self._active)]
        with np.errstate(all="ignore"):
            return self._information(self.likelihood.curvature(self.eta, self._slopes, active))

    def _outer_root(self) -> Floats:
        if self._root is None:
            self._root = linalg.cholesky(self._outer_information(), lower=True)
        return self._root

    def _outer_information(self, factor: Floats | float = 1.0) -> Floats:
        information = self._information(lambda k, j: self._slopes[k] * self._slopes[j] * factor)
        return information + 1e-9 * np.diag(np.diag(information))

    def _solve(self) -> None:
        """Build the designs and priors for the present terms, and fit them."""
        end, self._root, known = len(self.cuts), None, self._designs
        self._places, self._active, self._designs = {}, [], {}
        ridges = [np.full(end, 1e-6)]
        for k, (name, terms) in enumerate(self.terms.items(), self._n_ends):
            ridge = self.basis.ridge(terms)
            ridges.append(ridge if name == "location" else np.maximum(ridge, _SHAPE_PRECISION))
            self._places[name] = slice(end, end := end + len(ridge))
            if terms:
                if (design := known.get(terms)) is None:
                    design = self.basis.design(terms, self._runs.x, self._columns)
                self._designs[terms] = design
                self._active.append((k, design, self._places[name]))
        self._ridge = np.concatenate(ridges)
        theta = self._maximum(np.concatenate([self.cuts, *self.coefficients.values()]))
        self.cuts = theta[: len(self.cuts)]
        self.coefficients = {name: theta[part] for name, part in self._places.items()}
        prices = (self.basis.price(term) for terms in self.terms.values() for term in terms)
        self.n_parameters = len(self.cuts) + sum(prices)
        self.bic = -2 * self.log_likelihood + self.n_parameters * float(np.log(self.n_rows))

    def _value(self, theta: Floats) -> float:
        eta = np.zeros((self._n_ends + len(self.terms), len(self.x)))
        if self._n_ends:
            eta[:2] = theta.take(self.likelihood.cut_positions)
        for k, design, part in self._active:
            eta[k] = self._runs.repeated(design @ theta[part])
        self.eta, (each, self._slopes) = eta, self.likelihood.slopes(eta)
        self.log_likelihood = float(self.weights @ each)
        if not np.isfinite(self._slopes.sum()):
            return -np.inf
        return self.log_likelihood - float(self._ridge @ theta**2) / 2

    def _gradient(self, theta: Floats) -> Floats:
        gradient: Floats = -self._ridge * theta
        for end in range(self._n_ends):
            at = self.likelihood.cut_positions[end]
            gradient += np.bincount(at, self.weights * self._slopes[end], len(theta))
        for k, design, part in self._active:
            gradient[part] += self._runs.summed(self.weights * self._slopes[k]) @ design
        return gradient

    def _by_cut(self, by_end: Floats) -> Design:
        """Sum values, which are by end and row, into a sparse table by run and cut point."""
        starts = 2 * np.append(self._runs.starts, len(self.x))
        entries = by_end.T.ravel(), self.likelihood.cut_positions.T.ravel(), starts
        return sparse.csr_array(entries, (len(starts) - 1, len(self.cuts)))

    def _weighted(self, by_predictor: Floats) -> list[tuple[Design, Floats]]:
        """Pair each part of the parameters' design with its predictor's values, by run."""
        parts = [(design, self._runs.summed(by_predictor[k])) for k, design, _ in self._active]
        if self._n_ends:
            parts.insert(0, (self._by_cut(by_predictor[:2]), np.ones(len(self._runs.x))))
        return parts

    @staticmethod
    def _against(weighted: list[tuple[Design, Floats]], new: Design) -> Floats:
        return np.vstack([cross_product(design, weights, new) for design, weights in weighted])

    def _information(self, curvature: Curvature) -> Floats:
        """Sum the rows' curvature in each pair of predictors into a matrix over the parameters."""
        size, ones = len(self.cuts), np.ones(len(self._runs.x))
        total = np.diag(self._ridge)
        if self._n_ends:
            (above, below), at = self.likelihood.cut_positions, np.arange(size)
            total[at, at] += np.bincount(above, self.weights * curvature(0, 0), size)
            total[at, at] += np.bincount(below, self.weights * curvature(1, 1), size)
            between = np.bincount(below, self.weights * curvature(0, 1), size)[:-1]
            total[at[1:], at[:-1]] = total[at[:-1], at[1:]] = between
        for position, (j, right, columns) in enumerate(self._active):
            if self._n_ends:
                by_end = self.weights * np.array([curvature(0, j), curvature(1, j)])
                total[:size, columns] = cross_product(self._by_cut(by_end), ones, right)
                total[columns, :size] = total[:size, columns].T
            for k, left, rows in self._active[: position + 1]:
                weights = self._runs.summed(self.weights * curvature(k, j))
                total[rows, columns] += cross_product(left, weights, right)
                if k != j:
                    total[columns, rows] = total[rows, columns].T
        return total

    def _solver(self) -> Solver:
        return damped_solver(self._observed_information())


def search_and_fit(
    sample: Sample, fit_to: Callable[..., LikelihoodFit], rival_aic: float
) -> LikelihoodFit:
    """Choose the terms of a location and a scale on a subsample, then fit them to every row.

    It raises `ConvergenceError` as soon as the fit is too far behind a rival's AIC to catch up.
    """
    basis, rival = Basis.of(sample), -rival_aic / 2 / sample.effective_size
    searched = sample.take(spread_sample(len(sample), SEARCH_ROWS))
    terms, size = {"location": ((), *basis.main_terms()), "scale": ((),)}, searched.effective_size
    fit = fit_to(searched, basis, terms, needed=(rival - _HOPELESS) * size)
    if fit.log_likelihood > fit.needed:
        fit = select_terms(fit)
    if len(searched) == len(sample):
        return fit
    if fit.log_likelihood - fit.n_parameters / 2 < rival * size - _LUCK * np.sqrt(size):
        raise ConvergenceError("The likelihood cannot rise as far as is needed.")
    return fit_to(sample, basis, fit.terms, coefficients=fit.coefficients, needed=-rival_aic / 2)


class Regression(Protocol):
    """A fitted equation that can be refitted with other terms."""

    basis: Basis
    terms: Terms
    n_rows: float
    bic: float
    n_evaluations: int  # of the likelihood, for this fit and those from which it was refitted
    per_column: int  # parameters that one design column costs

    def refit(self, terms: Terms) -> Self: ...

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """Estimate quickly the deviance that each offer of new terms would remove."""

    def wald_test(self) -> WaldTest | None:
        """Return a quick estimate of the deviance that some terms remove; None if there is none."""

    def steps(self) -> list[list[Term]]:
        """Offer the jumps that the residuals suggest."""


T = TypeVar("T")
R = TypeVar("R", bound=Regression)


def select_terms(fit: R, closed: tuple[str, ...] = ()) -> R:
    """Add terms, to all but the `closed` predictors, while BIC falls; then drop idle ones."""
    idle, last_bic = set[_Offer](), fit.bic
    for _ in range(_MAX_STEPS):
        if last_bic - fit.bic > _SHAKEN * fit.n_rows:
            idle, last_bic = set(), fit.bic
        for predictor, new in _promising_additions(fit, closed, idle):
            if better := _improved(fit, fit.terms | {predictor: fit.terms[predictor] + new}):
                break
            idle.add((predictor, new))
        else:
            break
        if (fit := better).n_evaluations > _MOST_EVALUATIONS:
            break
    for _ in range(_MAX_STEPS):
        rivals = (_improved(fit, terms) for terms in _promising_removals(fit))
        if not (better := next(filter(None, rivals), None)):
            break
        fit = better
    return fit


def _improved(fit: R, terms: Terms) -> R | None:
    """Refit with other terms, and return the fit if it lowers BIC."""
    with suppress(ConvergenceError):  # a candidate that cannot be fitted is not chosen
        if (candidate := fit.refit(terms)).bic < fit.bic:
            return candidate
    return None


def _promising_additions(
    fit: Regression, closed: tuple[str, ...], idle: set[_Offer]
) -> list[_Offer]:
    """Propose the few additions of terms that score tests expect to lower BIC most.

    Offers in `idle` are passed over, and those that prove far from worth their price join them.
    """
    ranked, widest = [], min(_MAX_WIDTH, fit.n_rows / 20)
    for predictor, present in fit.terms.items():
        offered = [] if predictor in closed else list(_offers(fit.basis, present, predictor))
        offered += fit.steps() if predictor == "location" else []
        unique = dict.fromkeys(tuple(t for t in offer if t not in present) for offer in offered)
        offers = [new for new in unique if new and (predictor, new) not in idle]
        offers = [new for new in offers if sum(map(fit.basis.width, new)) <= widest]
        for new, gain in zip(offers, fit.screen(predictor, offers) if offers else [], strict=True):
            price = sum(map(fit.basis.price, new)) * fit.per_column * np.log(fit.n_rows)
            if gain > 0.8 * price:
                ranked.append((gain - price, (predictor, new)))
            elif gain < _IDLE * price:
                idle.add((predictor, new))
    return _best_first(ranked)


def _offers(basis: Basis, present: tuple[Term, ...], predictor: str) -> Iterator[list[Term]]:
    """Yield the sets of terms that a predictor could gain: bends, splines and products."""
    mains = basis.main_terms()
    yield from ([term] for term in mains)
    if predictor not in ("location", "scale"):
        yield [()]
        return
    flexibilities = (1, 2, 3, 4, 6, 9, 12) if predictor == "location" else (1, 3)
    for parent in range(len(basis.parents)):
        yield from ([term] for term in basis.simple_bends(parent))
        yield from (basis.spline(parent, flexibility) for flexibility in flexibilities)
    for (factor,) in mains:
        others = [t for t in present if 0 < len(t) < 3 and all(f[0] != factor[0] for f in t)]
        yield from ([_times(term, factor)] for term in others)
        for parent in set(range(len(basis.parents))) - {factor.parent}:
            yield [_times(t, factor) for t in others if len(t) == 1 and t[0].parent == parent]
            if predictor == "location" and basis.parents[factor.parent].sensitive:
                for flexibility in (1, 2, 4):
                    spline = basis.spline(parent, flexibility)
                    yield spline + [_times(term, factor) for term in spline]
    bends = [term for term in present if len(term) == 1 and term[0].shape != "main"]
    for (left,), (right,) in combinations(bends, 2):
        if left.parent != right.parent:
            yield [_times((left,), right)]
    # Adding one factor at a time never reaches a product whose parts do nothing alone.
    factors = [factor for (factor,) in mains if factor.parent in basis.interacting]
    for size in range(2, _MOST_FACTORS + 1):
        yield from ([term] for term in combinations(factors, size))


def _times(term: Term, factor: Factor) -> Term:
    return tuple(sorted((*term, factor)))


def _promising_removals(fit: Regression) -> list[Terms]:
    """Propose the removals that Wald tests expect to lower BIC: all at once, or the best few."""
    if (test := fit.wald_test()) is None:
        return []

    def ranked(terms: Terms) -> list[tuple[float, Terms]]:
        gone = [(p, t) for p, each in fit.terms.items() for t in each if t not in terms[p]]
        options, lost = [], test(gone) if gone else 0.0
        for predictor, present in terms.items():
            for term in (term for term in present if _removable(term, present, predictor)):
                price = fit.basis.price(term) * fit.per_column * np.log(fit.n_rows)
                if (expected := test([*gone, (predictor, term)]) - lost) < price:
                    rest = tuple(other for other in present if other != term)
                    options.append((price - expected, terms | {predictor: rest}))
        return options

    singles = options = _best_first(ranked(fit.terms))
    while options and (further := _best_first(ranked(options[0]))):
        options = further
    return singles if options is singles else [options[0], *singles]


def _removable(term: Term, present: tuple[Term, ...], predictor: str) -> bool:
    """Whether a term may be dropped.

    No parent ever leaves the location, a product keeps its factors, and a spline loses its roughest
    curve first.
    """
    if not term:
        return predictor not in ("location", "scale")
    if any(set(term) < set(other) for other in present):
        return False
    if predictor == "location" and len(term) == 1 and term[0].shape in ("main", "log"):
        return all((Factor(term[0].parent, shape),) in present for shape in ("main", "log"))
    rougher = tuple(f._replace(at=f.at + 1) if f.shape == "curve" else f for f in term)
    return rougher == term or rougher not in present


def _best_first(ranked: list[tuple[float, T]]) -> list[T]:
    # Rounded, so that equivalent offers are taken in their order and not by rounding error.
    return [terms for _, terms in sorted(ranked, key=lambda entry: -round(entry[0], 3))[:_TRIES]]


def offer_moments(
    basis: Basis,
    offers: list[tuple[Term, ...]],
    x: Floats,
    columns: Columns,
    weights: Floats,
    residuals: Floats,
    overlap: Callable[[Design], Floats],
    root: Floats,
) -> Iterator[tuple[tuple[Term, ...], Floats, Floats, Floats]]:
    """Yield what a score test needs of each offer of terms.

    That is the offer; its weighted moments; its products with the `residuals`; and the part of its
    moments that the present terms explain. `overlap` gives a design's cross product with those
    terms, and `root` is the lower Cholesky factor of their own.
    """
    groups = nested(offers)
    wide = [terms for terms in groups if basis.is_sparse(terms)]
    narrow = [terms for terms in groups if terms not in wide]
    batches = [narrow[part] for part in slices(len(narrow), 1, _OFFERS_AT_ONCE)]
    for batch in [*batches, *([terms] for terms in wide)]:
        terms = [term for group in batch for term in group]
        new = basis.design(terms, x, columns, dense=batch[0] not in wide)
        whitened = linalg.solve_triangular(root, overlap(new), lower=True, check_finite=False)
        totals, start = new.T @ residuals, 0
        for group in batch:
            part = slice(start, start := start + sum(map(basis.width, group)))
            own = new[:, part] if len(batch) > 1 else new
            moments = cross_product(own, weights, own)
            explained = whitened[:, part].T @ whitened[:, part]
            for offer in groups[group]:
                end = sum(map(basis.width, offer))
                yield offer, moments[:end, :end], totals[part][:end], explained[:end, :end]


def nested(offers: list[tuple[Term, ...]]) -> dict[tuple[Term, ...], list[tuple[Term, ...]]]:
    """Group each offer under the longest one that begins with it, whose moments include its own."""
    longest = {
        offer[:end]: offer for offer in sorted(offers, key=len) for end in range(1, len(offer) + 1)
    }
    groups: dict[tuple[Term, ...], list[tuple[Term, ...]]] = {}
    for offer in offers:
        groups.setdefault(longest[offer], []).append(offer)
    return groups


def carry_over(
    basis: Basis, old: tuple[Term, ...], new: tuple[Term, ...], values: Floats
) -> Floats:
    """Reuse the coefficients of the `old` terms as a start for the `new` ones."""
    edges = np.cumsum([basis.width(term) for term in old], dtype=int)
    known = dict(zip(old, np.split(values, edges), strict=False))
    rest = values.shape[1:]
    parts = [known.get(term, np.zeros((basis.width(term), *rest))) for term in new]
    return np.concatenate([np.zeros((0, *rest)), *parts])


def balanced_normals(size: int, count: int, rng: np.random.Generator) -> Floats:
    """Draw standard normal vectors as columns, with exact second moments if there are enough."""
    draws = rng.standard_normal((size, count))
    if size > count:
        return draws
    left, _, right = linalg.svd(draws, full_matrices=False)
    return np.asarray(np.sqrt(count) * left @ right)


def error_axes(information: Floats, least: Floats) -> Floats:
    """Compute a root of the inverse of `information`, first raised to the diagonal `least`.

    A level that a group never showed has almost no information. Its coefficient lies far out, and
    a normal law of that width would reach back to chances that the data rule out.
    """
    spectrum, axes = linalg.eigh(information, np.diag(least))
    # The symmetric root, since rounding decides the axes' signs.
    return np.asarray(axes / np.sqrt(np.maximum(spectrum, 1)) @ axes.T * np.sqrt(least))


def widened(root: Floats, outer: Floats) -> Floats:
    """Widen a covariance's root to the sandwich's, in each direction where that is larger."""
    excess, axes = linalg.eigh(root.T @ outer @ root)
    return np.asarray(root @ (axes * np.sqrt(np.maximum(excess, 1))) @ axes.T)
