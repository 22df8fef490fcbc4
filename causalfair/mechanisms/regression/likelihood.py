"""Penalised maximum likelihood for laws that are linear in a design, with terms chosen by BIC."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from scipy import linalg, sparse

from causalfair._utils.arrays import Floats, on_distinct, spread_sample
from causalfair._utils.weights import effective_weights
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.regression.basis import (
    Basis,
    Columns,
    Design,
    Factor,
    Term,
    cross_product,
    scaled_rows,
)

_MAX_ITERATIONS = 200
_HOPELESS = 0.5  # deviance per row behind a rival family, from which no search is made
_COLLAPSED = 8.0  # the log of a spread, below the median one
_SHAPE_PRECISION = 1.0  # keeps the spread and shape of a rare level near everyone else's

# A fit has several predictors (location, scale, ...), each with its own terms.
Terms: TypeAlias = dict[str, tuple[Term, ...]]

SEARCH_ROWS = 12_000
_MAX_STEPS = 16
_MAX_WIDTH = 48  # columns that one step may add
_MOST_FACTORS = 4
_TRIES = 3
_TERMS_AT_ONCE = 64


class Likelihood:
    """The log-likelihood of each row as a function of its predictors, one row of `eta` each."""

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute each row's log-likelihood, and its derivative in each predictor."""
        raise NotImplementedError

    def curvature(self, eta: Floats, slopes: Floats, active: list[int]) -> Floats:
        """Compute minus the second derivatives, by default from finite differences.

        Only the upper triangle is read, and only for the `active` predictors.
        """
        result = np.zeros((len(eta), *eta.shape))
        for k in active:
            nudged = eta.copy()
            nudged[k] += 1e-6
            result[k] = (slopes - self.slopes(nudged)[1]) / 1e-6
        return result

    def fixed_designs(self) -> list[Design]:
        """Return the designs of any leading predictors that share one vector of cut points."""
        return []


@dataclass(frozen=True)
class Equations:
    """Fitted predictors, detached from the training rows."""

    basis: Basis
    terms: Terms
    coefficients: dict[str, Floats]
    ranges: dict[str, tuple[float, float]]

    def __call__(self, x: Floats) -> Floats:
        """Evaluate the predictors, a row for each."""
        # Only a spline costs more than it does to find the rows that are equal.
        if any(f.shape == "curve" for terms in self.terms.values() for t in terms for f in t):
            return on_distinct(self._evaluate, x).T
        return self._evaluate(x).T

    def _evaluate(self, x: Floats) -> Floats:
        columns, eta = self.basis.evaluator(x), np.empty((len(self.terms), len(x)))
        for own, (name, terms) in zip(eta, self.terms.items(), strict=True):
            own[:] = self.basis.predictor(terms, self.coefficients[name], x, columns)
            # Only the location may extrapolate: an exponential spread soon becomes absurd.
            if name != "location":
                own.clip(*self.ranges[name], out=own)
        return eta.T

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
    design = basis.design(terms, x)
    mean, weights = np.average(y, 0, weights), effective_weights(weights, len(x))
    moments = cross_product(design, weights, design)
    coefficients = np.linalg.pinv(moments, rcond=1e-12, hermitian=True) @ (
        design.T @ (weights * (y - mean))
    )
    coefficients[0] += mean
    return Equations(basis, {"location": terms}, {"location": coefficients}, {})


class LikelihoodFit:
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
        columns: Columns | None = None,
    ) -> None:
        self.likelihood, self.basis, self.x, self.weights = likelihood, basis, x, weights
        self.n_rows = float(weights.sum())
        self.terms, self._columns = terms, columns or basis.evaluator(x)
        self.cuts = np.zeros(0) if cuts is None else cuts
        self.coefficients = coefficients or {
            name: np.zeros(sum(map(basis.width, each))) for name, each in terms.items()
        }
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
        return self._blocks[list(self.terms).index(predictor) - len(self.terms)][1]

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """Estimate each offer's gain by a score test, with outer-product information."""
        columns, slopes = self._columns, self._slopes
        slope = slopes[list(self.terms).index(predictor) - len(self.terms)]
        root = self._outer_root()
        scores: dict[tuple[int, int], Design] = {}  # the cut points' two designs add up
        for k, design, part in self._active():
            own = scaled_rows(design, self.weights * slope * slopes[k])
            key = part.start, part.stop
            scores[key] = scores[key] + own if key in scores else own

        def overlap(new: Floats) -> Floats:
            shared = np.vstack([each.T @ new for each in scores.values()])
            whitened: Floats = linalg.solve_triangular(root, shared, lower=True, check_finite=False)
            return whitened

        overlaps = for_each_term(self.basis, offers, columns, overlap)
        first, second = self.weights * slope, self.weights * slope**2
        gains = {}
        for terms, shorter in nested(offers).items():
            new = np.vstack([columns(term).T for term in terms])
            explained = np.hstack([overlaps[term] for term in terms])
            own, total = (new * second) @ new.T, new @ first
            rest = own - explained.T @ explained + np.diag(0.1 + 1e-6 * np.diag(own))
            for offer in shorter:
                end = sum(map(self.basis.width, offer))
                gains[offer] = float(total[:end] @ np.linalg.solve(rest[:end, :end], total[:end]))
        return [gains[terms] for terms in offers]

    def wald_statistics(self) -> dict[tuple[str, Term], float]:
        """Compute each term's Wald statistic."""
        covariance = np.linalg.inv(self._outer_information())
        statistics, end = {}, len(self.cuts)
        theta = np.concatenate([self.cuts, *self.coefficients.values()])
        for predictor, terms in self.terms.items():
            for term in terms:
                part = slice(end, end := end + self.basis.width(term))
                solved = np.linalg.solve(covariance[part, part], theta[part])
                statistics[predictor, term] = float(theta[part] @ solved)
        return statistics

    def steps(self) -> list[list[Term]]:
        residuals = self._slopes[-len(self.terms)]
        parents = range(self.x.shape[1])
        return [self.basis.sharpest_step(i, self.x, residuals, self.weights) for i in parents]

    def _observed_information(self) -> Floats:
        active = [k for k, *_ in self._active()]
        with np.errstate(all="ignore"):
            return self._information(self.likelihood.curvature(self.eta, self._slopes, active))

    def _outer_root(self) -> Floats:
        if self._root is None:
            self._root = linalg.cholesky(self._outer_information(), lower=True)
        return self._root

    def _outer_information(self, factor: Floats | float = 1.0) -> Floats:
        information = self._information(self._slopes[:, None] * (factor * self._slopes)[None, :])
        return information + 1e-9 * np.diag(np.diag(information))

    def _active(self) -> list[tuple[int, Design, slice]]:
        return [(k, d, part) for k, (d, part) in enumerate(self._blocks) if d.shape[1]]

    def _solve(self) -> None:
        """Build the designs and priors for the present terms, and fit them."""
        end, fixed = len(self.cuts), self.likelihood.fixed_designs()
        self._root = None
        self._blocks = [(design, slice(0, end)) for design in fixed]
        ridges = [np.full(end, 1e-6)]
        for name, terms in self.terms.items():
            design = self.basis.design(terms, self.x, self._columns)
            if any(map(sparse.issparse, fixed)) and not sparse.issparse(design):
                design = np.ascontiguousarray(design)  # or each sparse product would copy it
            self._blocks.append((design, slice(end, end + design.shape[1])))
            end += design.shape[1]
            ridge = self.basis.ridge(terms)
            ridges.append(ridge if name == "location" else np.maximum(ridge, _SHAPE_PRECISION))
        self._ridge = np.concatenate(ridges)
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            theta = self._climb(np.concatenate([self.cuts, *self.coefficients.values()]))
        self.cuts = theta[: len(self.cuts)]
        parts = [part for _, part in self._blocks[-len(self.terms) :]]
        self.coefficients = {n: theta[part] for n, part in zip(self.terms, parts, strict=True)}
        prices = (self.basis.price(term) for terms in self.terms.values() for term in terms)
        self.n_parameters = len(self.cuts) + sum(prices)
        self.bic = -2 * self.log_likelihood + self.n_parameters * float(np.log(self.n_rows))

    def _evaluate(self, theta: Floats) -> tuple[float, Floats, Floats, float]:
        """Return the penalised objective, the predictors, their slopes and the log-likelihood."""
        eta = np.array([design @ theta[part] for design, part in self._blocks])
        each, slopes = self.likelihood.slopes(eta)
        total = float(self.weights @ each) if np.isfinite(slopes).all() else -np.inf
        return total - float(self._ridge @ theta**2) / 2, eta, slopes, total

    def _information(self, curvature: Floats) -> Floats:
        """Sum the rows' curvature in the predictors into a matrix over the parameters."""
        information = np.diag(self._ridge)
        for (k, left, rows), (j, right, columns) in combinations_with_replacement(
            self._active(), 2
        ):
            block = cross_product(left, self.weights * curvature[k, j], right)
            information[rows, columns] += block
            if k != j:
                information[columns, rows] += block.T
        return information

    def _climb(self, theta: Floats) -> Floats:
        """Take Newton steps, halving each until it gains, and return the maximum."""
        objective, self.eta, self._slopes, self.log_likelihood = self._evaluate(theta)
        active = self._active()
        for _ in range(_MAX_ITERATIONS if np.isfinite(objective) else 0):
            gradient = -self._ridge * theta
            for k, design, part in active:
                gradient[part] += design.T @ (self.weights * self._slopes[k])
            curvature = self.likelihood.curvature(self.eta, self._slopes, [k for k, *_ in active])
            step = _ascent(self._information(curvature), gradient)
            promised = float(gradient @ step)
            if promised < 1e-6:
                return theta
            for shrink in 0.5 ** np.arange(30):
                trial = self._evaluate(theta + shrink * step)
                if trial[0] > objective:
                    theta += shrink * step
                    objective, self.eta, self._slopes, self.log_likelihood = trial
                    break
            else:
                break
            if promised < 1e-3:
                return theta
        raise ConvergenceError("The maximum-likelihood fit did not converge.")


def search_and_fit(
    sample: Sample, fit_to: Callable[..., LikelihoodFit], rival_aic: float
) -> LikelihoodFit:
    """Choose the terms of a location and a scale on a subsample, then fit them to every row."""
    basis = Basis.of(sample)
    searched = sample.take(spread_sample(len(sample), SEARCH_ROWS))
    fit = fit_to(searched, basis, {"location": ((), *basis.main_terms()), "scale": ((),)})
    if fit.aic / searched.effective_size < rival_aic / sample.effective_size + _HOPELESS:
        fit = select_terms(fit)
    if len(searched) == len(sample):
        return fit
    return fit_to(sample, basis, fit.terms, fit.coefficients)


def _ascent(information: Floats, gradient: Floats) -> Floats:
    """Compute the Newton step, damped until it points uphill."""
    if not np.isfinite(information).all():
        return np.full_like(gradient, np.nan)
    diagonal = np.diag(np.abs(np.diag(information)))
    for damping in (1e-12, *10.0 ** np.arange(-5, 7)):
        try:
            factor: Any = linalg.cho_factor(information + damping * diagonal, check_finite=False)
        except linalg.LinAlgError:
            continue
        step: Floats = linalg.cho_solve(factor, gradient, check_finite=False)
        return step
    return np.full_like(gradient, np.nan)


class Regression(Protocol):
    """A fitted equation that can be refitted with other terms."""

    basis: Basis
    terms: Terms
    n_rows: float
    bic: float
    per_column: int  # parameters that one design column costs

    def refit(self, terms: Terms) -> Self: ...

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """Estimate quickly the deviance that each offer of new terms would remove."""

    def wald_statistics(self) -> dict[tuple[str, Term], float]:
        """Estimate quickly the deviance that each term removes; empty if that is too costly."""

    def steps(self) -> list[list[Term]]:
        """Offer the jumps that the residuals suggest."""


R = TypeVar("R", bound=Regression)


def select_terms(fit: R, closed: tuple[str, ...] = ()) -> R:
    """Add terms, to all but the `closed` predictors, while BIC falls; then drop idle ones."""
    for propose in (lambda current: _promising_additions(current, closed), _promising_removals):
        for _ in range(_MAX_STEPS):
            better = _first_improvement(fit, propose(fit))
            if better is None:
                break
            fit = better
    return fit


def _first_improvement(fit: R, proposals: list[Terms]) -> R | None:
    """Refit with each proposal in turn, and return the first that lowers BIC."""
    for terms in proposals:
        with suppress(ConvergenceError):  # a candidate that cannot be fitted is not chosen
            candidate = fit.refit(terms)
            if candidate.bic < fit.bic:
                return candidate
    return None


def _promising_additions(fit: Regression, closed: tuple[str, ...]) -> list[Terms]:
    """Propose the few additions of terms that score tests expect to lower BIC most."""
    ranked, widest = [], min(_MAX_WIDTH, fit.n_rows / 20)
    for predictor, present in fit.terms.items():
        offered = [] if predictor in closed else list(_offers(fit.basis, present, predictor))
        offered += fit.steps() if predictor == "location" else []
        unique = dict.fromkeys(tuple(t for t in offer if t not in present) for offer in offered)
        offers = [new for new in unique if 0 < sum(map(fit.basis.width, new)) <= widest]
        for new, gain in zip(offers, fit.screen(predictor, offers) if offers else [], strict=True):
            price = sum(map(fit.basis.price, new)) * fit.per_column * np.log(fit.n_rows)
            if gain > 0.8 * price:
                ranked.append((gain - price, fit.terms | {predictor: present + new}))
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
    """Propose the few removals of a term that Wald tests expect to lower BIC most."""
    loss, ranked = fit.wald_statistics(), []
    for predictor, present in fit.terms.items():
        for term in present:
            price = fit.basis.price(term) * fit.per_column * np.log(fit.n_rows)
            expected = loss.get((predictor, term), np.inf)
            if expected < price and _removable(term, present, predictor):
                rest = tuple(other for other in present if other != term)
                ranked.append((price - expected, fit.terms | {predictor: rest}))
    return _best_first(ranked)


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


def _best_first(ranked: list[tuple[float, Terms]]) -> list[Terms]:
    # Rounded, so that equivalent offers are taken in their order and not by rounding error.
    return [terms for _, terms in sorted(ranked, key=lambda entry: -round(entry[0], 3))[:_TRIES]]


def for_each_term(
    basis: Basis,
    offers: list[tuple[Term, ...]],
    columns: Callable[[Term], Floats],
    function: Callable[[Floats], Floats],
) -> dict[Term, Floats]:
    """Apply a column-wise function to every offered term, in batches for speed."""
    terms = list(dict.fromkeys(term for offer in offers for term in offer))
    results: dict[Term, Floats] = {}
    for start in range(0, len(terms), _TERMS_AT_ONCE):
        batch = terms[start : start + _TERMS_AT_ONCE]
        values = function(np.vstack([columns(term).T for term in batch]).T)
        edges = np.cumsum([basis.width(term) for term in batch])
        results |= dict(zip(batch, np.split(values, edges[:-1], axis=1), strict=True))
    return results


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
