"""Limits on the share of a group that is harmed, however people in two groups are paired.

Among people alike in the confounders, the data show how often each group gets each decision, but
not who would have got which. The least harm pairs them by rank, and the most against it. These are
Kallus's sharp bounds, and Makarov's where there are several grades. Fitted chances only choose
which inequality to apply to whom, and doubly robust scores estimate it, so a poor fit widens the
bounds and does not move them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import Bools, Floats, Ints, spread_sample

_DENSE_TERMS = 200
_FOLDS = 5
_PENALTIES = (0.3, 3.0, 30.0, 300.0)
_CALIBRATION_ROWS = 5000
_HEAVIEST = 8.0  # how many times an average counterpart's weight one may carry


class Limit(NamedTuple):
    """An estimate of a bound on a share, and its standard error."""

    value: float
    error: float


class HarmBounds(NamedTuple):
    """Bounds on the share harmed among the very people of a group who were given."""

    lower: tuple[Limit, ...]  # each holds by itself
    upper: tuple[Limit, ...]
    unmatched: Bools  # by member: has too few counterparts, so may or may not be harmed


def harm_bounds(
    design: Any, member: Bools, levels: Floats, best: int, weights: Floats, clusters: Ints
) -> HarmBounds:
    """Bound the share of the `member` rows who would have had a higher level among the others.

    `design` is a sparse matrix of the confounders' terms, and `levels` run from 0 to `best`.
    """
    fold = np.unique(clusters, return_inverse=True)[1] % _FOLDS
    share = np.average(member, weights=weights)
    chance = _cross_fitted(design, member, weights, fold)
    odds = chance / (1 - chance) * (1 - share) / share
    matched = odds <= _HEAVIEST
    if not (matched & ~member).any():
        matched[:] = False

    # By row and level from 0 to `best` + 1: whether, or how likely, it is reached.
    reached = levels[:, None] >= np.arange(best + 2)
    own, other = reached * 1.0, reached * 1.0
    for level in range(1, best + 1):
        own[:, level] = _cross_fitted(design, reached[:, level], weights * member, fold)
        other[:, level] = _cross_fitted(design, reached[:, level], weights * ~member, fold)

    sizes = np.where(member, weights, 0) / weights[member].sum()
    pulls = np.where(member | ~matched, 0, weights * odds)
    pulls *= sizes[matched].sum() / max(pulls.sum(), 1e-300)
    rows = np.arange(len(levels))

    def variance(terms: Floats) -> float:
        return float((np.bincount(clusters, terms) ** 2).sum())

    def limit(level: Ints, known: Floats) -> Limit:
        """Estimate the members' mean of `known`, plus whether each would reach a level."""
        fitted, seen = other[rows, level], reached[rows, level]
        value = sizes @ (known + fitted) + pulls @ (seen - fitted)
        # Whether a member would reach it is a matter of chance too, shared within clusters.
        strays = sizes * (seen - own[rows, level])
        alike = max(variance(strays) / max(strays @ strays, 1e-300), 1)
        spread = fitted * (1 - fitted)
        sampling = max(variance(pulls * (seen - fitted)), pulls**2 @ spread)
        # A rare decision may not have shown among the counterparts at all.
        unseen = np.max(pulls * (level > 0) * (level <= best)) ** 2
        return Limit(float(value), float(np.sqrt(sampling + unseen + alike * sizes**2 @ spread)))

    def lower(level: Ints) -> Limit:
        """Whoever would reach a level that they have not reached is harmed."""
        level = np.where(matched, level, 0)
        return limit(level, -1.0 * reached[rows, level])

    def upper(level: Ints) -> Limit:
        """Whoever is harmed lies below a level, or would lie above it."""
        level = np.where(matched, level, best)
        return limit(level + 1, 1.0 - reached[rows, level])

    # Beside each row's best level, one level for all, which loses nothing to noise in the fit.
    gains, room = (other - own)[:, :-1], other[:, 1:] + 1 - own[:, :-1]
    for_all = [np.full(len(rows), level) for level in ((sizes @ gains).argmax(), best)]
    return HarmBounds(
        (lower(gains.argmax(axis=1)), lower(for_all[0])),
        (upper(room.argmin(axis=1)), upper(for_all[1])),
        ~matched[member],
    )


def _ridge_path(gram: Any, moment: Floats) -> Floats:
    """Solve sparse normal equations at each penalty."""
    if len(moment) <= _DENSE_TERMS:
        values, vectors = np.linalg.eigh(gram.toarray())
        return np.asarray(
            vectors @ ((moment @ vectors)[:, None] / np.add.outer(values, _PENALTIES))
        )
    unit = sparse.eye_array(len(moment))
    systems = (sparse.csc_array(gram + penalty * unit) for penalty in _PENALTIES)
    return np.column_stack([splu(each, "MMD_AT_PLUS_A").solve(moment) for each in systems])


def _cross_fitted(design: Any, event: Bools, weights: Floats, fold: Ints) -> Floats:
    """Predict an event for every row from the other folds' rows that have weight.

    A ridge regression gives an index, at the penalty that predicts best, and a logistic curve of
    that gives the chance.
    """
    used, weights = weights > 0, weights / weights[weights > 0].mean()
    mean = (weights @ event + 0.5) / (weights.sum() + 1)
    if design.shape[1] == 1 or np.ptp(event[used] * 1) == 0:
        return np.full(len(event), mean)
    grams, moments, places = [], [], [np.flatnonzero(fold == each) for each in range(_FOLDS)]
    for rows in (each[used[each]] for each in places):
        weighted = design[rows].multiply(weights[rows, None])
        grams.append(design[rows].T @ weighted)
        moments.append(weighted.T @ (event[rows] - mean))
    indexes, all_grams = np.zeros((len(event), len(_PENALTIES))), sum(grams)
    for rows, gram, moment in zip(places, grams, moments, strict=True):
        indexes[rows] = design[rows] @ _ridge_path(all_grams - gram, sum(moments) - moment)
    index = indexes[:, (weights @ ((event - mean)[:, None] - indexes) ** 2).argmin()]
    rows = np.flatnonzero(used)[spread_sample(int(used.sum()), _CALIBRATION_ROWS)]
    if np.ptp(event[rows] * 1) == 0:
        return np.full(len(event), mean)
    curve = LogisticRegression(C=100).fit(index[rows, None], event[rows], weights[rows])
    if curve.coef_[0, 0] <= 0:  # the confounders say nothing
        return np.full(len(event), mean)
    return np.asarray(special.expit(curve.decision_function(index[:, None])).clip(1e-4, 1 - 1e-4))
