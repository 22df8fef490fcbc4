"""Comparing encoded rows with a weighted target sample."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from causalfair._utils.arrays import Floats, distinct_rows
from causalfair.inputs.columns import Column, Kind
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.families.cumulative_link import fit_cumulative
from causalfair.metrics.guessing import fit_booster

_MAX_ROWS = 6000  # of each side, for the classifier
_MIN_ROWS = 20
_FOLDS = 4
_RARE = 20
_MAX_BARS = 20


def balancing_weights(columns: Sequence[Column], rows: Floats, target: Floats) -> Floats:
    """Weights, of mean 1, that give the target the rows' distribution: the propensity odds."""
    if not columns or len(rows) < _MIN_ROWS:
        return np.ones(len(target))
    side = Column("side", Kind.BINARY, np.array([0.0, 1.0]), np.array([len(target), len(rows)]))
    y = np.repeat(side.values, [len(target), len(rows)])
    fit = fit_cumulative(Sample.sorted(side, tuple(columns), y, np.vstack([target, rows])))
    chances = np.maximum(fit.probabilities(target), 1e-6)
    odds: Floats = chances[:, 1] / chances[:, 0]
    return np.asarray(odds / odds.mean())


def distance(column: Column, values: Floats, target: Floats, weights: Floats) -> float:
    """Total variation between unordered samples, else the Kolmogorov–Smirnov distance."""
    position = np.unique(np.r_[values, target], return_inverse=True)[1]
    signed = np.r_[np.full(len(values), 1 / len(values)), -weights / weights.sum()]
    gaps = np.bincount(position, signed)
    return float(np.abs(gaps).sum() / 2 if column.unordered else np.abs(gaps.cumsum()).max())


def histogram(
    column: Column, samples: Mapping[str, Floats], target: Floats, weights: Floats
) -> pd.DataFrame:
    """Shares of the commonest levels, or densities over intervals."""
    sides = {name: (x, np.ones(len(x))) for name, x in samples.items()} | {
        "target": (target, weights)
    }
    if column.levels or len(column.values) <= _MAX_BARS // 2:
        levels = column.values[:_MAX_BARS] if column.unordered else column.values
        shares = {
            n: [w[x == level].sum() / w.sum() for level in levels] for n, (x, w) in sides.items()
        }
        return pd.DataFrame(shares, index=pd.Index(column.decode(levels), name=column.name))
    low, high = np.quantile(np.r_[samples["before"], target], [0.002, 0.995])
    low, high = (low, high) if low < high else column.values[[0, -1]]
    # Bins hold a whole number of the usual gap between values, or a rounded column looks jagged.
    common = column.values[column.counts >= column.counts.mean() / 2]
    gap = float(np.median(np.diff(common))) if len(common) > 1 else (high - low) / 40
    width = gap * np.ceil((high - low) / 40 / gap)
    edges = np.arange(low - gap / 2, high + width, width)
    densities = {
        name: np.histogram(x, edges, weights=w)[0] / w.sum() / width
        for name, (x, w) in sides.items()
    }
    return pd.DataFrame(densities, index=pd.IntervalIndex.from_breaks(edges, name=column.name))


def classifier_auc(
    columns: Sequence[Column], rows: Floats, target: Floats, weights: Floats, n_fixed: int
) -> float:
    """The cross-validated AUC of boosted trees that tell `rows` from `target`."""
    if min(len(rows), len(target)) < _MIN_ROWS:
        return np.nan
    rng = np.random.default_rng(0)
    own, other = (rng.permutation(len(each))[:_MAX_ROWS] for each in (rows, target))
    x, side = np.vstack([rows[own], target[other]]), np.repeat([1, 0], [len(own), len(other)])
    weights = np.r_[np.full(len(own), len(other) / len(own)), weights[other]]
    # A transport copies target rows. Split over folds, a copy would teach the wrong answer.
    pattern = distinct_rows(x[:, n_fixed:])[1]
    by_pattern = rng.integers(_FOLDS, size=pattern.max() + 1)[pattern]
    fold = np.where(
        np.bincount(pattern)[pattern] <= _RARE, by_pattern, rng.integers(_FOLDS, size=len(x))
    )
    unordered = np.array([column.unordered for column in columns])
    x[:, unordered] = np.minimum(x[:, unordered], 254)  # the trees' limit; rare levels merge
    aucs = []
    for held in (fold == each for each in range(_FOLDS)):
        if len(set(side[held])) == len(set(side[~held])) == 2:
            trees = fit_booster(
                x[~held], side[~held], 0, categorical=unordered, weights=weights[~held]
            )
            scores = trees.decision_function(x[held])
            aucs.append(roc_auc_score(side[held], scores, sample_weight=weights[held]))
    return float(np.mean(aucs)) if aucs else np.nan
