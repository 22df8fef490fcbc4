"""Unordered columns: the multinomial logit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import linalg, optimize, sparse

from causalfair._utils.arrays import Floats, Ints, distinct_rows, slices, spread_sample
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.base import MANY_LEVELS, Description, explained_deviance
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.regression.basis import Basis, Design, Term, cross_product
from causalfair.mechanisms.regression.likelihood import (
    SEARCH_ROWS,
    Terms,
    carry_over,
    error_axes,
    for_each_term,
    select_terms,
    widened,
)

_EXACT_CELLS = 2_000_000  # rows times levels
_INFORMATION_ROWS = 20_000
_BLOCK_CELLS = 1_000_000

_BATCH_ROWS = 1024
_PASSES = 12
_FEWEST_STEPS = 1000
_COMMON_FROM = 0.02  # the share of rows in which a column of the design is filled
_COMMON_RATE, _RARE_RATE = 0.03, 0.3  # a rare column is in few batches, so takes longer steps
_MOMENTUM = 0.9


@dataclass(frozen=True)
class MultinomialLaw:
    """The chances of an unordered column's levels, as the softmax of linear predictors."""

    basis: Basis
    terms: tuple[Term, ...]
    coefficients: Floats

    def __call__(self, x: Floats) -> Floats:
        return _softmax(self.basis.design(self.terms, x) @ self.coefficients)

    def replicates(
        self, sample: Sample, count: int, rng: np.random.Generator
    ) -> list["MultinomialLaw"]:
        """Redraw each level's coefficients independently, as if its counts were Poisson.

        That is exact where the chances are constant. The information is weighted so that it is
        exact for two levels too.
        """
        width, n_levels = self.coefficients.shape
        if sample.weights is not None and n_levels > MANY_LEVELS:
            return []  # one shared matrix cannot hold each level's sandwich
        rows = spread_sample(len(sample), _INFORMATION_ROWS)
        x, counts = sample.x[rows], sample.effective_weights[rows]
        design, least = self.basis.design(self.terms, x), self.basis.least_information(self.terms)
        errors = rng.standard_normal((n_levels, width, count))
        shares = _totals(sample, n_levels) / sample.effective_size
        if n_levels > MANY_LEVELS:  # the levels share one matrix
            moments = cross_product(design, np.full(len(x), len(sample) / len(x)), design)
            spectrum, axes = linalg.eigh(moments, np.diag(least))
            errors = axes.T * np.sqrt(least) @ errors
            errors = axes @ (errors / np.sqrt(np.maximum(shares[:, None] * spectrum, 1))[..., None])
        else:
            chances = self(x)
            weights = chances * (1 - chances) / (1 - shares) * len(sample) / len(x)
            for level, own in enumerate(weights.T):
                root = error_axes(cross_product(design, own * counts, design), least)
                if sample.weights is not None:
                    misses = ((sample.y[rows] == level) - chances[:, level]) ** 2
                    outer = counts**2 * misses / (1 - shares[level]) * len(sample) / len(x)
                    root = widened(root, cross_product(design, outer, design))
                errors[level] = root @ errors[level]
        return [replace(self, coefficients=self.coefficients + error) for error in errors.T]


def _totals(sample: Sample, n_levels: int) -> Floats:
    return np.bincount(sample.y.astype(np.intp), sample.effective_weights, n_levels).astype(float)


def _softmax(logits: Floats) -> Floats:
    """Apply the softmax to each row, in place, since the table can be wide."""
    logits -= logits.max(axis=1, keepdims=True)
    if logits.shape[1] > MANY_LEVELS:
        from causalfair.mechanisms.levels_kernel import softmax_in_place

        softmax_in_place(logits := np.ascontiguousarray(logits))
        return logits
    np.exp(logits, out=logits)
    logits *= 1 / logits.sum(axis=1, keepdims=True)
    return logits


class _MultinomialFit:
    """One fit by L-BFGS, in coordinates where the information is nearly the identity."""

    def __init__(
        self, basis: Basis, x: Floats, counts: sparse.csr_array, terms: Terms, start: Floats
    ) -> None:
        self.basis, self.x, self.counts, self.terms = basis, x, counts, terms
        self.weights = counts.sum(axis=1)
        self.n_rows, self.per_column = float(self.weights.sum()), counts.shape[1] - 1
        self.design = basis.design(terms["location"], x)
        self._moments = cross_product(self.design, self.weights, self.design)
        self._solve(start)
        self.bic = -2 * self.log_likelihood + len(start) * self.per_column * np.log(self.n_rows)

    def refit(self, terms: Terms) -> Self:
        start = carry_over(self.basis, self.terms["location"], terms["location"], self.coefficients)
        return type(self)(self.basis, self.x, self.counts, terms, start)

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """Estimate each offer's gain by a score test, giving every row the average covariance."""
        p = _softmax(self.design @ self.coefficients)
        residuals = self.counts.toarray() - p * self.weights[:, None]
        covariance = (np.diag(self.weights @ p) - cross_product(p, self.weights, p)) / self.n_rows
        across_levels = np.linalg.inv(covariance + np.eye(len(covariance)) / self.n_rows)
        inverse = np.linalg.pinv(self._moments, rcond=1e-10, hermitian=True)
        columns = self.basis.evaluator(self.x)
        overlap = partial(cross_product, self.design, self.weights)

        overlaps, gains = for_each_term(self.basis, offers, columns, overlap), []
        for terms in offers:
            new = np.hstack([columns(term) for term in terms])
            shared = np.hstack([overlaps[term] for term in terms])
            rest = cross_product(new, self.weights, new) - shared.T @ inverse @ shared
            scores = new.T @ residuals
            solved = np.linalg.solve(rest + np.eye(len(rest)), scores)
            gains.append(float(np.sum(solved @ across_levels * scores)))
        return gains

    def wald_statistics(self) -> dict[tuple[str, Term], float]:
        return {}  # the information matrix is too large to be worth forming

    def steps(self) -> list[list[Term]]:
        return []  # residuals have no one direction in which to jump

    def _deviance(self, coefficients: Floats) -> tuple[float, Floats]:
        """Compute half the deviance and its gradient, in blocks of rows."""
        total, gradient = 0.0, np.zeros_like(coefficients)
        for part in slices(len(self.x), coefficients.shape[1], _BLOCK_CELLS):
            design, weights = self.design[part], self.weights[part]
            logits = design @ coefficients
            top = logits.max(axis=1)
            np.exp(logits - top[:, None], out=logits)
            sums = logits.sum(axis=1)
            total += weights @ (top + np.log(sums))
            gradient += design.T @ (logits * (weights / sums)[:, None])
        return total - np.sum(self._observed * coefficients), gradient - self._observed

    def _solve(self, start: Floats) -> None:
        """Maximise the penalised likelihood from `start`."""
        observed = (self.counts.T @ self.design).T
        self._observed = observed.toarray() if sparse.issparse(observed) else observed
        ridge = _ridge(self.basis, self.terms["location"])
        spectrum, axes = linalg.eigh(self._moments, np.diag(ridge[:, 0]))
        shares = self.counts.sum(axis=0) / self.n_rows
        stretch = 1 / np.sqrt(np.maximum(spectrum, 0)[:, None] * shares + 1)

        def coefficients(free: Floats) -> Floats:
            result: Floats = start + axes @ (free.reshape(start.shape) * stretch)
            return result

        def objective(free: Floats) -> tuple[float, Floats]:
            current = coefficients(free)
            value, gradient = self._deviance(current)
            value += float(np.sum(ridge * current**2)) / 2
            return value, (axes.T @ (gradient + ridge * current) * stretch).ravel()

        options = {"maxiter": 3000, "gtol": 2e-3, "ftol": 1e-9}
        if start.shape[1] > MANY_LEVELS:
            # Sampling error costs half a unit of likelihood for each coefficient; with so many,
            # most of the time would go on a millionth of that.
            options["ftol"] = 2e-6 * start.size / max(self._deviance(start)[0], start.size)
        result = optimize.minimize(
            objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options
        )
        if not result.success and np.abs(result.jac).max() > 0.05:
            raise ConvergenceError("The multinomial fit did not converge.")
        self.coefficients = coefficients(result.x)
        self.log_likelihood = -self._deviance(self.coefficients)[0]


def _fit_to(
    sample: Sample,
    basis: Basis,
    n_levels: int,
    terms: tuple[Term, ...],
    start: Floats | None = None,
) -> _MultinomialFit:
    """Fit the given terms by L-BFGS, with equal rows of parents merged."""
    first, codes = distinct_rows(sample.x)
    cells = (codes, sample.y.astype(np.intp))
    counts = sparse.csr_array((sample.effective_weights, cells), (len(first), n_levels))
    if start is None:
        start = _shares_alone(sample, basis, n_levels, terms)
    return _MultinomialFit(basis, sample.x[first], counts, {"location": terms}, start)


def _shares_alone(sample: Sample, basis: Basis, n_levels: int, terms: tuple[Term, ...]) -> Floats:
    """Return starting coefficients under which every row has the levels' overall shares."""
    start = np.zeros((sum(map(basis.width, terms)), n_levels))
    start[0] = np.log(_totals(sample, n_levels) + 0.5)
    start[0] -= start[0].mean()
    return start


def _ridge(basis: Basis, terms: tuple[Term, ...]) -> Floats:
    return np.maximum(basis.ridge(terms), 0.01)[:, None]


def _fitted(
    sample: Sample,
    basis: Basis,
    n_levels: int,
    terms: tuple[Term, ...],
    start: Floats | None = None,
) -> tuple[MultinomialLaw, float]:
    """Fit the given terms, by Adam if the table is huge; return the law and its log-likelihood."""
    if n_levels <= MANY_LEVELS or len(sample) * n_levels <= _EXACT_CELLS:
        fit = _fit_to(sample, basis, n_levels, terms, start)
        return MultinomialLaw(basis, terms, fit.coefficients), fit.log_likelihood
    level, start = sample.y.astype(np.intp), _shares_alone(sample, basis, n_levels, terms)
    design, weights = basis.design(terms, sample.x), sample.effective_weights
    coefficients = descend(design, level, _ridge(basis, terms), start, weights)
    law = MultinomialLaw(basis, terms, coefficients)
    chances = [
        np.take_along_axis(law(sample.x[part]), level[part, None], axis=1)
        for part in slices(len(sample), n_levels, _BLOCK_CELLS)
    ]
    return law, float((weights[:, None] * np.log(np.maximum(np.vstack(chances), 1e-300))).sum())


def fit_multinomial_terms(
    sample: Sample, basis: Basis, n_levels: int, terms: tuple[Term, ...]
) -> MultinomialLaw:
    """Fit a multinomial logit with an intercept and the given terms, without any search."""
    return _fitted(sample, basis, n_levels, ((), *terms))[0]


def fit_multinomial(sample: Sample, n_levels: int) -> tuple[MultinomialLaw, Description]:
    """Choose the terms on a subsample, then fit them to every row."""
    basis = Basis.of(sample)
    terms, start = ((), *basis.main_terms()), None
    if 1 < n_levels <= MANY_LEVELS:
        searched = sample.take(spread_sample(len(sample), SEARCH_ROWS))
        fit = select_terms(_fit_to(searched, basis, n_levels, terms))
        terms, start = fit.terms["location"], fit.coefficients
    law, log_likelihood = _fitted(sample, basis, n_levels, terms, start)
    return law, Description(
        "multinomial logit",
        f"{sample.column.name} ~ {basis.formula(terms)}",
        explained_deviance(log_likelihood, _totals(sample, n_levels)),
        "McFadden R²",
        2 * (law.coefficients[:, 1:].size - log_likelihood),
    )


def descend(design: Design, level: Ints, ridge: Floats, start: Floats, weights: Floats) -> Floats:
    """Maximise the penalised likelihood approximately, by Adam on float32 minibatches.

    It serves many levels and many rows. A dozen passes come within a small part of the sampling
    error of the optimum, for which L-BFGS takes hundreds. The order of the rows is fixed, so the
    fit is the same every time.
    """
    rng, n_rows = np.random.default_rng(0), len(level)
    order = rng.permutation(n_rows)
    design, level = sparse.csr_array(design)[order], level[order]
    weights = weights[order, None].astype(np.float32)
    weighted = (weights != 1).any()
    is_common = np.bincount(design.indices, minlength=len(start)) > _COMMON_FROM * n_rows
    common, rare = design[:, is_common].toarray(), design[:, ~is_common].astype(np.float32)
    # Uncorrelated columns let one rate suit them all.
    width = common.shape[1]
    variances, axes = linalg.eigh(common.T @ common / n_rows + 1e-3 * np.eye(width))
    whiten = axes / np.sqrt(variances) @ axes.T
    common = (common @ whiten).astype(np.float32)
    prior = (whiten @ (ridge[is_common] * whiten) / n_rows).astype(np.float32)
    rare_prior = (ridge[~is_common] / n_rows).astype(np.float32)

    free = np.vstack([linalg.solve(whiten, start[is_common]), start[~is_common]]).astype(np.float32)
    rates = np.where(np.arange(len(free)) < width, _COMMON_RATE, _RARE_RATE).astype(np.float32)
    parts = np.array_split(np.arange(n_rows), len(slices(n_rows, 1, _BATCH_ROWS)))
    batches = [(common[rows], rare[rows], level[rows], weights[rows]) for rows in parts]
    passes = max(_PASSES, _FEWEST_STEPS // len(batches))
    schedule = np.concatenate([rng.permutation(len(batches)) for _ in range(passes)])
    mean, square = np.zeros_like(free), np.zeros_like(free)
    for step, index in enumerate(schedule):
        x, z, y, w = batches[index]
        misses = _misses(x @ free[:width] + z @ free[width:], y)
        if weighted:
            misses *= w
        gradient = np.vstack(
            [
                x.T @ misses + len(y) * (prior @ free[:width]),
                z.T @ misses + len(y) * rare_prior * free[width:],
            ]
        )
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += max(1e-3, 1 / (step + 1)) * (gradient**2 - square)
        free -= rates[:, None] * (1 - step / len(schedule)) * mean / (np.sqrt(square) + 1e-6)
    coefficients = np.empty_like(start)
    coefficients[is_common], coefficients[~is_common] = whiten @ free[:width], free[width:]
    return coefficients


def _misses(logits: Floats, level: Ints) -> Floats:
    """Compute each level's chance, less 1 for the level that was seen. It overwrites `logits`."""
    logits -= logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # subnormal numbers are very slow
    logits *= 1 / logits.sum(axis=1, keepdims=True)
    logits[np.arange(len(level)), level] -= 1
    return logits
