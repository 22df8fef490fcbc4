"""What is left of a column once a set of other columns has explained all that it can."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, steady
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.encoding.gaps import filled

_MAX_KNOTS = 32
_ALL_KNOTS = 400  # over all columns, or a wide regression would take minutes
_MAX_CENTRES = 160
_MAX_LEVELS = 100  # of a tested column; rarer ones are pooled
_MIN_LEVEL_ROWS = 10
_PENALTIES = np.logspace(-5, 5, 21)
# Smoothing that is best for prediction leaves a bias that two columns can share.
_UNDERSMOOTH = 3
_DETERMINED = 1e-5  # the share of variance left at which a column is a function of the others


def ranks(values: Floats) -> Floats:
    """Mid-ranks between 0 and 1."""
    return np.asarray((stats.rankdata(values) - 0.5) / len(values))


def standardised(values: Floats) -> Floats:
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, 1))


class Smoother:
    """Ridge regression on splines of each column, and on Gaussian bumps over all of them."""

    def __init__(self, columns: Sequence[Column], given: Floats) -> None:
        n_rows, self.given = len(given), given
        first, self.row = distinct_rows(given)
        self.counts = np.bincount(self.row).astype(float)
        parts: list[Floats] = [np.zeros((len(first), 1))]
        places: list[Floats] = [np.zeros((len(first), 0))]
        for column, values in zip(columns, given.T, strict=True):
            if column.unordered:
                parts.append(np.equal.outer(values[first], np.unique(values)) * 1.0)
                places.append(parts[-1][:, :_MAX_LEVELS])
            else:
                score = standardised(special.ndtri(ranks(values)))
                places.append(score[first, None])
                # Straight lines are scaled up, which leaves them almost free of the penalty.
                lines = 10 * np.column_stack([standardised(values), score])
                parts += [lines[first], _hats(values, n_rows, _ALL_KNOTS // len(columns))[first]]
        if len(columns) > 1:
            parts += [_bumps(np.hstack(places), n_rows), _products(places)]
            parts += [each[first] for each in _curves_by_group(columns, given)]
        design = np.hstack(parts)
        design -= self.counts @ design / n_rows
        weighted = design * np.sqrt(self.counts)[:, None]
        spectrum, axes = np.linalg.eigh(weighted.T @ weighted)
        kept = spectrum > max(1e-12 * spectrum[-1], 1e-7)
        self.spectrum = spectrum[kept]
        self.basis = design @ (axes[:, kept] / np.sqrt(self.spectrum))

    def fit(self, targets: Floats) -> tuple[Floats, Floats]:
        """Residuals and leverages, with each target's penalty a little under the best one."""
        n_rows, centred = len(targets), targets - targets.mean(axis=0)
        totals = np.column_stack([np.bincount(self.row, each) for each in centred.T])
        projections = self.basis.T @ totals
        shrink = self.spectrum / (self.spectrum + _PENALTIES[:, None])
        left = (centred**2).sum(axis=0) - (shrink * (2 - shrink)) @ projections**2
        spare = np.maximum(n_rows - 1 - 1.2 * shrink.sum(axis=1), 1e-9)
        best = (np.maximum(left, 1e-12) / spare[:, None] ** 2).argmin(axis=0)
        chosen = shrink[np.maximum(best - _UNDERSMOOTH, 0)].T
        fitted = self.basis @ (chosen * projections)
        leverage = np.minimum(self.basis**2 @ chosen + 1 / n_rows, 0.9)
        return centred - fitted[self.row], leverage[self.row]


@dataclass(frozen=True)
class Residuals:
    """Bounded features of a column, less their expected values. The first ones matter most."""

    values: Floats
    leverage: Floats
    n_main: int
    expected: Floats  # the column's own prediction, by which rows are alike

    @classmethod
    def of(cls, column: Column, values: Floats, smoother: Smoother) -> "Residuals | None":
        """None where the column is constant, or a function of those given."""
        if np.ptp(values) == 0:
            return None
        if column.unordered:
            features = _levels(values)
            n_main = features.shape[1]
            expected: Floats = features[:, 0] - smoother.fit(features)[0][:, 0]
        else:
            state, finely = column.gap_state(values), column.kind is Kind.CONTINUOUS
            gaps = np.equal.outer(state, np.unique(state[state > 0])) * 1.0
            values = filled([column], values[:, None])[:, 0]
            expected, rest = _location(values, smoother, finely)
            if rest.var() < _DETERMINED and not gaps.size:
                return None
            # The ranks of what the prediction leaves show a change of spread far more sharply.
            shapes = _shapes(steady(rest, 30) if finely else values, state == 0)
            features, n_main = np.hstack([gaps, shapes]), gaps.shape[1] + 1
        left, leverage = smoother.fit(features)
        varies = left.var(axis=0) > _DETERMINED
        if not varies.any():
            return None
        return cls(left[:, varies], leverage[:, varies], int(varies[:n_main].sum()) or 1, expected)


def _location(values: Floats, smoother: Smoother, finely: bool) -> tuple[Floats, Floats]:
    """A smooth prediction and the residuals, on the raw scale or that of normal scores."""
    own = ranks(values)
    scales = standardised(np.column_stack([values, special.ndtri(own)]))
    rest, leverage = smoother.fit(scales)
    left_out = scales - rest / (1 - leverage)
    best = int(np.argmin([np.mean((ranks(each) - own) ** 2) for each in left_out.T]))
    # Not the prediction that leaves the row out: rows sorted by that are sorted by their values.
    predicted, rest = (scales - rest)[:, best], rest[:, best]
    if not finely or not smoother.given.shape[1] or rest.var() < _DETERMINED:
        return predicted, rest
    # Trees find the jumps and deep interactions that smooth curves miss.
    trees = HistGradientBoostingRegressor(
        learning_rate=0.2,
        max_iter=150,
        min_samples_leaf=10,
        early_stopping=True,
        n_iter_no_change=5,
        validation_fraction=0.15,
        random_state=0,
    )
    known = np.column_stack([smoother.given, steady(predicted)])
    trees.fit(known, standardised(rest))
    if trees.validation_score_.max() < 0.995 * trees.validation_score_[0]:
        return predicted, rest
    trees.set_params(early_stopping=False, max_iter=min(_UNDERSMOOTH * trees.n_iter_, 200))
    trees.fit(known, standardised(rest))
    return predicted, rest - rest.std() * trees.predict(known)


def _shapes(values: Floats, recorded: Bools) -> Floats:
    """Legendre polynomials of the recorded ranks: location, spread and skew. A gap has none."""
    degree = min(3, max(len(np.unique(values[recorded])) - 1, 0))
    shapes = np.zeros((len(values), degree))
    if degree:
        places = 2 * ranks(values[recorded]) - 1
        shapes[recorded] = np.polynomial.legendre.legvander(places, degree)[:, 1:]
    return shapes


def _levels(values: Floats) -> Floats:
    levels, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    common = order[: max(1, int((counts[order] >= _MIN_LEVEL_ROWS).sum()))]
    return np.equal.outer(values, levels[common]) * 1.0


def _hats(values: Floats, n_rows: int, most: int = _MAX_KNOTS) -> Floats:
    """A basis of broken lines, with knots at quantiles; for few values, one column each."""
    levels, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    n_knots = min(_MAX_KNOTS, max(4, min(most, n_rows // 40)))
    if len(levels) <= n_knots:
        return np.equal.outer(values, levels) * 1.0
    # The root keeps one heavy value from attracting every knot.
    place = np.sqrt(counts).cumsum() - np.sqrt(counts) / 2
    place = (place - place[0]) / np.ptp(place) * (n_knots - 1)
    hats = np.maximum(1 - np.abs(place[:, None] - np.arange(n_knots)), 0)
    heavy = np.equal.outer(levels, levels[counts > n_rows / 20])
    return np.asarray(np.hstack([hats, heavy])[codes])


def _curves_by_group(columns: Sequence[Column], given: Floats, limit: int = 6) -> list[Floats]:
    """A curve of its own in each ordered column, for the first few two-valued ones."""
    binary = [i for i, c in enumerate(columns) if c.kind is Kind.BINARY]
    others = [i for i, c in enumerate(columns) if c.kind is not Kind.BINARY and not c.unordered]
    pairs = [(i, j) for i in binary for j in others][:limit]
    return [(given[:, [i]] - 0.5) * _hats(given[:, j], len(given) // 8) for i, j in pairs]


def _bumps(places: Floats, n_rows: int) -> Floats:
    """Wide and narrow bumps around the first rows, which are in random order."""
    distances = cdist(places, places[: min(_MAX_CENTRES, n_rows // 10)], "sqeuclidean")
    widths = np.resize([1.0, 0.25, 0.25, 0.06], distances.shape[1])
    return np.asarray(2 * np.exp(-distances / (widths * max(distances.mean(), 1e-9))))


def _products(places: list[Floats], limit: int = 100) -> Floats:
    """Products of two columns, taking the commonest levels of a category."""
    pairs = [(a[:, :6], b[:, :6]) for i, a in enumerate(places) for b in places[:i]]
    pairs.sort(key=lambda pair: pair[0].shape[1] * pair[1].shape[1])
    products = [(a[:, :, None] * b[:, None, :]).reshape(len(a), -1) for a, b in pairs[: 3 * limit]]
    return np.hstack(products)[:, :limit]


def cells(coordinates: Floats, size: int) -> Ints:
    """Groups of about `size` similar rows, by halving along each coordinate in turn."""
    n_rows = len(coordinates)
    cell = np.zeros(n_rows, dtype=np.intp)
    for depth in range(int(np.log2(max(n_rows / size, 1)))):
        order = np.lexsort((coordinates[:, depth % coordinates.shape[1]], cell))
        cell[order] = np.arange(n_rows) * 2 ** (depth + 1) // n_rows
    return cell
