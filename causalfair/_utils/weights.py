"""Statistics of rows whose weights are free of units. None means that all count the same."""

from typing import Any

import numpy as np

from causalfair._utils.arrays import Floats, Ints, ranked, row_order, take_rows


def effective_size(weights: Floats) -> float:
    """Give Kish's size: how many rows of equal weight give a mean as precisely."""
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0


def size_of(weights: Floats | None, n_rows: int) -> float:
    """Give the effective size, or without weights the number of rows."""
    return n_rows if weights is None else effective_size(weights)


def effective_sizes(codes: Ints, weights: Floats | None, n_codes: int = 0) -> Any:
    """Give each code's effective size, rounded so that equal weights give whole numbers."""
    if weights is None:
        return np.bincount(codes, minlength=n_codes)
    sums, squares = (np.bincount(codes, each, n_codes) for each in (weights, weights**2))
    return np.round(sums**2 / np.where(squares > 0, squares, 1), 6)


def effective_weights(weights: Floats | None, n_rows: int) -> Floats:
    """Scale weights to sum to the effective size, so that a likelihood claims no more."""
    if weights is None or not n_rows:
        return np.ones(n_rows)
    return np.asarray(weights * (weights.sum() / (weights @ weights)))


def some(weights: Floats | None, rows: Any) -> Floats | None:
    """Take the weights of some rows, if there are weights."""
    return None if weights is None else weights[rows]


def variance(values: Floats, weights: Floats | None) -> Any:
    """Give the weighted variance along the first axis."""
    if weights is None:
        return values.var(axis=0)
    return np.average((values - np.average(values, 0, weights)) ** 2, 0, weights)


def median(values: Floats, weights: Floats | None) -> float:
    if weights is None:
        return float(np.median(values))
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def tally(values: Floats | Ints, weights: Floats | None) -> tuple[Any, Any]:
    """Give the distinct values, and the rows or the weight that each has."""
    if weights is None:
        return np.unique(values, return_counts=True)
    levels, codes = ranked(values)
    return levels, np.bincount(codes, weights)


def value_order(matrix: Floats, weights: Floats | None) -> Ints:
    """Order rows by their values and weights alone."""
    return row_order(matrix.T if weights is None else [*matrix.T, weights], len(matrix))


def sorted_with(matrix: Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
    """Sort rows and their weights by their values alone."""
    order = value_order(matrix, weights)
    return take_rows(matrix, order), some(weights, order)
