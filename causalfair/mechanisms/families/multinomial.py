"""Unordered columns: the multinomial logit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import linalg, sparse

from causalfair._utils.arrays import Floats, Ints, slices, spread_sample
from causalfair.mechanisms.base import MANY_LEVELS, Description, explained_deviance
from causalfair.mechanisms.cases import Runs, Sample
from causalfair.mechanisms.regression.basis import Basis, Design, Term, cross_product
from causalfair.mechanisms.regression.likelihood import (
    SEARCH_ROWS,
    Terms,
    carry_over,
    error_axes,
    offer_moments,
    select_terms,
    widened,
)
from causalfair.mechanisms.regression.newton import Objective, Solver, damped_solver

_EXACT_CELLS = 2_000_000  # rows times levels
_INFORMATION_ROWS = 20_000
_BLOCK_CELLS = 200_000
_INFORMATION_CELLS = 8_000_000

_BATCH_ROWS = 1024
_PASSES = 6
_FEWEST_STEPS = 1000
_COMMON_FROM = 0.02  # the share of rows in which a column of the design is filled
_COMMON_RATE, _RARE_RATE = 0.03, 0.3  # a rare column is in few batches, so takes longer steps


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


class _MultinomialFit(Objective):
    """One fit by L-BFGS, which starts from each level's own information.

    `counts` are by row of `x` and level.
    """

    most_steps, newton_steps = 3000, 4
    settled = 1e-5  # since that information is too large, and so promises too little

    def __init__(
        self, basis: Basis, x: Floats, counts: sparse.csr_array, terms: Terms, start: Floats
    ) -> None:
        self.basis, self.x, self.counts, self.terms = basis, x, counts, terms
        self.weights, self._columns = counts.sum(axis=1), basis.evaluator(x)
        self.n_rows, self.per_column = float(self.weights.sum()), counts.shape[1] - 1
        self.design = basis.design(terms["location"], x, self._columns)
        parts = slices(len(x), counts.shape[1], _BLOCK_CELLS)
        self._blocks = [(self.design[part], self.weights[part]) for part in parts]
        self._observed = sum(self.design[p].T @ counts[p].toarray() for p in parts)
        self._ridge = _ridge(basis, terms["location"])
        self.coefficients = self._maximum(start)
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
        overlap, gains = partial(cross_product, self.design, self.weights), {}
        root = linalg.cholesky(overlap(self.design) + np.diag(self._ridge[:, 0]), lower=True)
        for offer, own, scores, explained in offer_moments(
            self.basis, offers, self.x, self._columns, self.weights, residuals, overlap, root
        ):
            solved = np.linalg.solve(own - explained + np.eye(len(own)), scores)
            gains[offer] = float(np.sum(solved @ across_levels * scores))
        return [gains[terms] for terms in offers]

    def wald_test(self) -> None:
        return None  # the information matrix is too large to be worth forming

    def steps(self) -> list[list[Term]]:
        return []  # residuals have no one direction in which to jump

    def _expected_counts(self) -> Iterator[tuple[Design, Floats, float]]:
        """Yield each block's design, its counts by level and row, and its summed log-normaliser."""
        for design, weights in self._blocks:
            logits = np.ascontiguousarray(self.coefficients.T @ design.T)
            top = logits.max(axis=0)
            logits -= top
            sums = np.exp(logits, out=logits).sum(axis=0)
            logits *= weights / sums
            yield design, logits, float(weights @ (top + np.log(sums)))

    def _value(self, theta: Floats) -> float:
        self.coefficients, self._slopes = theta, np.array(self._observed)
        self.log_likelihood = float(np.vdot(self._observed, theta))
        for design, expected, normaliser in self._expected_counts():
            self.log_likelihood -= normaliser
            self._slopes -= design.T @ expected.T
        return self.log_likelihood - float(np.sum(self._ridge * theta**2)) / 2

    def _gradient(self, theta: Floats) -> Floats:
        return np.asarray(self._slopes - self._ridge * theta)

    def _solver(self) -> Solver:
        """Treat each level's counts as Poisson, which is exact where the chances are constant.

        If that would take too much memory, the levels share one matrix.
        """
        (width, n_levels), ridge = self.coefficients.shape, np.diag(self._ridge[:, 0])
        if n_levels * width**2 > _INFORMATION_CELLS:
            spectrum, axes = linalg.eigh(
                cross_product(self.design, self.weights, self.design), ridge
            )
            sizes = np.maximum(spectrum, 0)[:, None] * self.counts.sum(axis=0) / self.n_rows + 1
            return lambda right: _centred(axes @ (axes.T @ right / sizes))
        matrices = np.tile(ridge, (n_levels, 1, 1))
        for design, expected, _ in self._expected_counts():
            for matrix, own in zip(matrices, expected, strict=True):
                matrix += cross_product(design, own, design)
        solvers = list(map(damped_solver, matrices))
        return lambda right: _centred(
            np.column_stack([solve(own) for solve, own in zip(solvers, right.T, strict=True)])
        )


def _centred(coefficients: Floats) -> Floats:
    """Remove the shift that all levels share. It changes no chance, and the prior wants none."""
    return np.asarray(coefficients - coefficients.mean(axis=1, keepdims=True))


def _fit_to(
    sample: Sample,
    basis: Basis,
    n_levels: int,
    terms: tuple[Term, ...],
    start: Floats | None = None,
) -> _MultinomialFit:
    """Fit the given terms by L-BFGS, with equal rows of parents merged."""
    x, y, weights, _ = sample.merged()
    runs = Runs(x)
    entries = weights, y.astype(np.intp), np.append(runs.starts, len(x))
    counts = sparse.csr_array(entries, (len(runs.x), n_levels))
    if start is None:
        start = _shares_alone(sample, basis, n_levels, terms)
    return _MultinomialFit(basis, runs.x, counts, {"location": terms}, start)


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

    It serves many levels and many rows. A few passes come within a small part of the sampling
    error of the optimum, for which L-BFGS takes hundreds. The order of the rows is fixed, so the
    fit is the same every time.
    """
    from causalfair.mechanisms.levels_kernel import adam_step, misses_in_place

    rng, n_rows = np.random.default_rng(0), len(level)
    order = rng.permutation(n_rows)
    design, level = sparse.csr_array(design)[order], level[order]
    weights = weights[order].astype(np.float32)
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
    n_batches = len(slices(n_rows, 1, _BATCH_ROWS))
    batches = list(pairwise(np.linspace(0, n_rows, n_batches + 1).astype(int)))
    passes = max(_PASSES, _FEWEST_STEPS // len(batches))
    schedule = np.concatenate([rng.permutation(len(batches)) for _ in range(passes)])
    gradient, mean, square = np.zeros((3, *free.shape), np.float32)
    for step, (first, last) in enumerate(batches[index] for index in schedule):
        x, size = common[first:last], int(last - first)
        z = rare.indptr[first : last + 1], rare.indices, rare.data
        np.multiply(size * rare_prior, free[width:], out=gradient[width:])
        misses, seen = x @ free[:width], (level[first:last], weights[first:last])
        misses_in_place(misses, *seen, z, free[width:], gradient[width:])
        gradient[:width] = x.T @ misses + size * (prior @ free[:width])
        decayed = rates * (1 - step / len(schedule))
        adam_step(free, gradient, mean, square, decayed, max(1e-3, 1 / (step + 1)))
    coefficients = np.empty_like(start)
    coefficients[is_common], coefficients[~is_common] = whiten @ free[:width], free[width:]
    return coefficients
