"""A test of conditional independence for columns of any kind.

It is a generalised covariance measure (Shah and Peters): if two columns are independent given
some others, then so are their features once those others are regressed out. A fault in the
regressions misleads only where it is shared by both, and centring within small cells of
similar rows removes most of what is. Where a logit fits one of the two, its likelihood ratio
tests for a shift, which is far more powerful.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, steady
from causalfair.graph.rows import MIN_ROWS, usable_rows
from causalfair.inputs.columns import Column, Kind, Schema, filled
from causalfair.mechanisms.regression.smoother import best_penalties

_MAX_KNOTS = 32
_ALL_KNOTS = 400  # over all columns, or a wide regression would take minutes
_MAX_CENTRES = 160
_MAX_LEVELS = 100  # of a tested column; rarer ones are pooled
_MIN_LEVEL_ROWS = 10
_PENALTIES = np.logspace(-5, 5, 21)
# Smoothing that is best for prediction leaves a bias that two columns can share.
_UNDERSMOOTH = 3
_DETERMINED = 1e-5  # the share of variance left at which a column is a function of the others

# No regression is exact, so without a margin enough rows would reject any graph.
NEGLIGIBLE = 0.02
_CELL_ROWS = 8
_MAX_MODIFIERS = 12
_POOLED_FROM = 8  # components
_NEIGHBOURS = 10
_MOST_MISFIT = 0.05  # of a logit; beyond it, the general test is the more powerful


def ranks(values: Floats) -> Floats:
    """Compute mid-ranks between 0 and 1."""
    return np.asarray((stats.rankdata(values) - 0.5) / len(values))


def standardised(values: Floats) -> Floats:
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, 1))


class Smoother:
    """Ridge regression on splines of each column, and on Gaussian bumps over all of them.

    Its basis is much richer than a `Trend`'s, since whatever it misses can fail a true graph.
    """

    def __init__(self, columns: Sequence[Column], given: Floats) -> None:
        n_rows, self.given = len(given), given
        first, self.row = distinct_rows(given)
        self.counts = np.bincount(self.row).astype(float)
        parts: list[Floats] = [np.zeros((len(first), 1))]
        places: list[Floats] = [np.zeros((len(first), 0))]
        self._lines: list[Floats] = [np.ones((len(first), 1))]
        for column, values in zip(columns, given.T, strict=True):
            if column.unordered:
                parts.append(np.equal.outer(values[first], np.unique(values)) * 1.0)
                places.append(parts[-1][:, :_MAX_LEVELS])
                self._lines.append(parts[-1])
            else:
                score = standardised(special.ndtri(ranks(values)))
                places.append(score[first, None])
                self._lines.append(np.column_stack([standardised(values), score])[first])
                # Straight lines are scaled up, which leaves them almost free of the penalty.
                parts.append(10 * self._lines[-1])
                parts.append(_hats(values, n_rows, _ALL_KNOTS // len(columns))[first])
        self._places = np.hstack(places)
        if len(columns) > 1:
            parts += [_bumps(self._places, n_rows), _products(places)]
            parts += [each[first] for each in _curves_by_group(columns, given)]
        design = np.hstack(parts)
        design -= self.counts @ design / n_rows
        weighted = design * np.sqrt(self.counts)[:, None]
        spectrum, axes = np.linalg.eigh(weighted.T @ weighted)
        kept = spectrum > max(1e-12 * spectrum[-1], 1e-7)
        self.spectrum = spectrum[kept]
        self.basis = design @ (axes[:, kept] / np.sqrt(self.spectrum))

    def fit(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return residuals and leverages, with each target's penalty a little under the best."""
        n_rows, centred = len(targets), targets - targets.mean(axis=0)
        totals = np.column_stack([np.bincount(self.row, each) for each in centred.T])
        projections = self.basis.T @ totals
        total = (centred**2).sum(axis=0)
        best = best_penalties(_PENALTIES, self.spectrum, projections**2, total, n_rows, 1.2)
        spectrum = self.spectrum[:, None]
        chosen = spectrum / (spectrum + _PENALTIES[np.maximum(best - _UNDERSMOOTH, 0)])
        fitted = self.basis @ (chosen * projections)
        leverage = np.minimum(self.basis**2 @ chosen + 1 / n_rows, 0.9)
        return centred - fitted[self.row], leverage[self.row]

    def lines(self) -> Floats:
        """Build the design of a plain regression: a constant, levels, values and normal scores."""
        return np.hstack(self._lines)[self.row]

    def explained(self, residuals: Floats) -> float:
        """Estimate the share of some residuals' variance that the given columns still explain.

        Curves find a bend in one column, and neighbouring rows an interaction of several.
        """
        if not self.given.shape[1]:
            return 0.0
        residuals = standardised(residuals)
        left, leverage = self.fit(residuals[:, None])
        from_other_rows = standardised(residuals - (left / (1 - leverage))[:, 0])
        by_curves = max(float(np.mean(residuals * from_other_rows)), 0) ** 2
        return max(by_curves, float(np.mean(residuals[:, None] * residuals[self._neighbours])))

    @cached_property
    def _neighbours(self) -> Ints:
        search = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(self._places[self.row])
        return np.asarray(search.kneighbors(return_distance=False))


@dataclass(frozen=True)
class Logit:
    """A plain logistic regression of a yes-or-no column, on the rows where it is recorded."""

    recorded: Bools
    answers: Floats
    design: Floats
    log_odds: Floats
    misfit: float  # the partial correlation that it would fake, if the other column shared it

    @classmethod
    def of(cls, column: Column, values: Floats, smoother: Smoother) -> "Logit | None":
        """Fit the column on those given; None unless it has two values, and a logit fits it."""
        recorded = column.gap_state(values) == 0
        if len(np.unique(values[recorded])) != 2:
            return None
        answers, design = (values[recorded] == values[recorded].max()) * 1.0, smoother.lines()
        fit = LogisticRegression(solver="newton-cholesky").fit(design[recorded], answers)
        log_odds, rest = fit.decision_function(design[recorded]), np.zeros(len(values))
        rest[recorded] = answers - special.expit(log_odds)
        if (misfit := smoother.explained(rest)) > _MOST_MISFIT:
            return None
        return cls(recorded, answers, design[recorded], log_odds, misfit)

    def score(self, feature: Floats) -> float:
        """Give the root of the likelihood ratio for adding a feature, less what misfit can fake.

        Unlike a ratio to a standard error, it is about normal even where few people say yes. It is
        0 for a negligible partial correlation.
        """
        design, log_odds, feature = self.design, self.log_odds, feature[self.recorded]
        variance = special.expit(log_odds) * special.expit(-log_odds)
        weighted = design.T * variance
        ridge = np.eye(design.shape[1])  # as in the fit
        feature = feature - design @ np.linalg.solve(weighted @ design + ridge, weighted @ feature)
        feature = feature / np.sqrt(variance @ feature**2 + 1e-12)

        def deviance(slope: float) -> float:
            odds = log_odds + slope * feature
            return float(2 * np.sum(np.logaddexp(0, odds) - self.answers * odds))

        reach = np.sqrt(len(feature))
        best = optimize.minimize_scalar(deviance, bounds=(-reach, reach))
        found = np.sqrt(max(deviance(0) - best.fun, 0))
        return float(found - self.misfit * reach) if found > NEGLIGIBLE * reach else 0.0


@dataclass(frozen=True)
class Residuals:
    """Bounded features of a column, less their expected values. The first ones matter most."""

    values: Floats
    leverage: Floats
    n_main: int
    expected: Floats  # the column's own prediction, by which rows are alike
    logit: Logit | None

    @classmethod
    def of(cls, column: Column, values: Floats, smoother: Smoother) -> "Residuals | None":
        """Regress a column's features on those given; None if it is constant or fixed by them."""
        if np.ptp(values) == 0:
            return None
        if column.unordered:
            features = _levels(values)
            n_main = features.shape[1]
            expected: Floats = features[:, 0] - smoother.fit(features)[0][:, 0]
        else:
            state, finely = column.gap_state(values), column.kind is Kind.CONTINUOUS
            gaps = np.equal.outer(state, np.unique(state[state > 0])) * 1.0
            whole = filled([column], values[:, None])[:, 0]
            expected, rest = _location(whole, smoother, finely)
            if rest.var() < _DETERMINED and not gaps.size:
                return None
            # The ranks of what the prediction leaves show a change of spread far more sharply.
            shapes = _shapes(steady(rest, 30) if finely else whole, state == 0)
            features, n_main = np.hstack([gaps, shapes]), gaps.shape[1] + 1
        left, leverage = smoother.fit(features)
        varies = left.var(axis=0) > _DETERMINED
        if not varies.any():
            return None
        n_main, logit = int(varies[:n_main].sum()) or 1, Logit.of(column, values, smoother)
        return cls(left[:, varies], leverage[:, varies], n_main, expected, logit)


def _location(values: Floats, smoother: Smoother, finely: bool) -> tuple[Floats, Floats]:
    """Predict a column on the better of the raw and normal-score scales, and return residuals."""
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
    """Compute Legendre polynomials of the ranks, for location, spread and skew; zeros at a gap."""
    degree = min(3, max(len(np.unique(values[recorded])) - 1, 0))
    shapes = np.zeros((len(values), degree))
    if degree:
        places = 2 * ranks(values[recorded]) - 1
        shapes[recorded] = np.polynomial.legendre.legvander(places, degree)[:, 1:]
    return shapes


def _levels(values: Floats) -> Floats:
    """Compute indicators of a column's common levels."""
    levels, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    common = order[: max(1, int((counts[order] >= _MIN_LEVEL_ROWS).sum()))]
    return np.equal.outer(values, levels[common]) * 1.0


def _hats(values: Floats, n_rows: int, most: int = _MAX_KNOTS) -> Floats:
    """Build a basis of broken lines with knots at quantiles; for few values, a column each."""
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
    """Build interactions of two-valued columns with ordered ones, for the first few pairs."""
    binary = [i for i, c in enumerate(columns) if c.kind is Kind.BINARY]
    others = [i for i, c in enumerate(columns) if c.kind is not Kind.BINARY and not c.unordered]
    pairs = [(i, j) for i in binary for j in others][:limit]
    return [(given[:, [i]] - 0.5) * _hats(given[:, j], len(given) // 8) for i, j in pairs]


def _bumps(places: Floats, n_rows: int) -> Floats:
    """Build wide and narrow Gaussian bumps around the first rows, which are in random order."""
    distances = cdist(places, places[: min(_MAX_CENTRES, n_rows // 10)], "sqeuclidean")
    widths = np.resize([1.0, 0.25, 0.25, 0.06], distances.shape[1])
    return np.asarray(2 * np.exp(-distances / (widths * max(distances.mean(), 1e-9))))


def _products(places: list[Floats], limit: int = 100) -> Floats:
    """Build products of two columns, taking the commonest levels of a category."""
    pairs = [(a[:, :6], b[:, :6]) for i, a in enumerate(places) for b in places[:i]]
    pairs.sort(key=lambda pair: pair[0].shape[1] * pair[1].shape[1])
    products = [(a[:, :, None] * b[:, None, :]).reshape(len(a), -1) for a, b in pairs[: 3 * limit]]
    return np.hstack(products)[:, :limit]


def cells(coordinates: Floats, size: int) -> Ints:
    """Sort rows into cells of about `size` similar ones, by halving each coordinate in turn."""
    n_rows = len(coordinates)
    cell = np.zeros(n_rows, dtype=np.intp)
    for depth in range(int(np.log2(max(n_rows / size, 1)))):
        order = np.lexsort((coordinates[:, depth % coordinates.shape[1]], cell))
        cell[order] = np.arange(n_rows) * 2 ** (depth + 1) // n_rows
    return cell


class Dependence(NamedTuple):
    effect_size: float
    p_value: float


class _Regressions:
    """Regresses any column on the same given columns and rows, and remembers the residuals."""

    def __init__(
        self, schema: Schema, rows: Floats, given: tuple[Hashable, ...], usable: Bools
    ) -> None:
        self.schema, self.rows, self.given, self.usable = schema, rows[usable], given, usable
        columns, z = schema.select(given), self.rows[:, schema.positions(given)]
        self.smoother, self.modifiers = Smoother(columns, z), _modifiers(columns, z)
        self._found: dict[Hashable, Residuals | None] = {}

    def residuals(self, name: Hashable) -> Residuals | None:
        if name not in self._found:
            values = self.rows[:, self.schema.positions([name])[0]]
            self._found[name] = Residuals.of(self.schema[name], values, self.smoother)
        return self._found[name]


class IndependenceTest:
    """Tests conditional independences in one table, whose rows are in random order."""

    def __init__(self, schema: Schema, rows: Floats, outcome: Hashable | None = None) -> None:
        self.schema, self.rows, self.outcome = schema, rows, outcome
        self._latest: _Regressions | None = None
        self._done: dict[Hashable, Dependence] = {}

    def usable(self, pair: Sequence[Hashable], given: Sequence[Hashable]) -> Bools:
        """Select the rows with no gap in the given columns, nor in the outcome if it is tested.

        Whether someone has an outcome is decided by the model, so says nothing of its causes.
        """
        needed = [*given, *(name for name in pair if name == self.outcome)]
        return usable_rows(self.schema, self.rows, needed)

    def __call__(
        self, first: Hashable, second: Hashable, given: tuple[Hashable, ...]
    ) -> Dependence:
        """Test two columns given others; NaN where one does not vary once those are given."""
        key = frozenset((first, second)), given
        if key not in self._done:
            self._done[key] = self._test(first, second, given)
        return self._done[key]

    def _test(self, first: Hashable, second: Hashable, given: tuple[Hashable, ...]) -> Dependence:
        """Make one test, reusing the latest regressions if they have the same columns and rows."""
        if (usable := self.usable((first, second), given)).sum() < MIN_ROWS:
            return Dependence(np.nan, np.nan)
        fits = self._latest
        if fits is None or fits.given != given or not np.array_equal(fits.usable, usable):
            fits = self._latest = _Regressions(self.schema, self.rows, given, usable)
        x, y, z = fits.residuals(first), fits.residuals(second), fits.smoother.given
        if x is None or y is None:
            return Dependence(np.nan, np.nan)
        if x.values.shape[1] > y.values.shape[1]:
            x, y = y, x
        alike = np.column_stack([steady(x.expected), steady(y.expected), z])
        cell = cells(alike if given else np.zeros((len(z), 1)), _CELL_ROWS)
        return _dependence(x, y, cell, fits.modifiers)


def _dependence(x: Residuals, y: Residuals, cell: Ints, modifiers: Floats) -> Dependence:
    """Test whether two columns' residuals covary, overall or under any of the `modifiers`."""
    centred = x.values - _cell_means(x.values, cell)
    x_squares, y_squares = centred**2, y.values**2 / (1 - y.leverage)
    # Where two rare levels happen never to meet, the rows' own products understate the variance.
    y_nearby = _cell_means(y_squares, cell)

    def scores(weight: Floats) -> Floats:
        squares = (x_squares * weight[:, None] ** 2).T
        variance = np.maximum(squares @ y_squares, squares @ y_nearby)
        total = np.abs((centred * weight[:, None]).T @ y.values)
        excess: Floats = total / np.sqrt(variance + 1e-12) - NEGLIGIBLE * np.sqrt(len(cell))
        return np.maximum(excess, 0)

    plain = scores(np.ones(len(cell)))
    main = plain[: x.n_main, : y.n_main]
    modified = [scores(weight)[: x.n_main, : y.n_main].ravel() for weight in modifiers.T]
    # Half of the level goes to shifts. The rest is for spreads, and effects that change sign.
    p_value = 2 * min(_shift_p(main, x, y), _largest_p(np.concatenate([plain.ravel(), *modified])))
    return Dependence(_effect_size(x, y, modifiers), min(p_value, 1.0))


def _largest_p(scores: Floats) -> float:
    """Compute the Bonferroni p-value of the largest of some normal scores."""
    return float(2 * scores.size * stats.norm.sf(np.abs(scores).max()))


def _shift_p(scores: Floats, x: Residuals, y: Residuals) -> float:
    """Test for a shift: by a logit, or by the largest score and, of many, their sum of squares."""
    fitted = [(a.logit, b) for a, b in ((x, y), (y, x)) if a.logit and b.n_main < _POOLED_FROM]
    if fitted:
        logit, other = min(fitted, key=lambda each: (each[0].misfit, each[0].log_odds.std()))
        found = [logit.score(feature) for feature in other.values[:, : other.n_main].T]
        # Its margin is slight, so it would use all its level. Half keeps false alarms rare.
        return 2 * _largest_p(np.array(found))
    if scores.size < _POOLED_FROM:
        return _largest_p(scores)
    overlap = 1.0
    for side in (x, y):
        features = standardised(side.values[:, : side.n_main])
        overlap *= np.sum((features.T @ features / len(features)) ** 2) / side.n_main
    pooled = stats.chi2.sf(np.sum(scores**2) / overlap, scores.size / overlap)
    return 2 * min(_largest_p(scores), float(pooled))


def _effect_size(x: Residuals, y: Residuals, modifiers: Floats) -> float:
    """Compute the residuals' largest canonical correlation, less what chance alone would give."""
    left, right = _orthonormal(x.values), _orthonormal(y.values)
    chance = (np.sqrt(left.shape[1]) + np.sqrt(right.shape[1]) - 1) ** 2 / len(left)
    squares = [np.linalg.norm(left.T @ right, 2) ** 2]
    for weight in modifiers.T:
        modified = _orthonormal(x.values[:, : x.n_main] * weight[:, None])
        squares.append(np.linalg.norm(modified.T @ right, 2) ** 2)
    return float(np.sqrt(max(max(squares) - chance, 0) / max(1 - chance, 1e-9)))


def _orthonormal(values: Floats) -> Floats:
    spectrum, axes = np.linalg.eigh(values.T @ values)
    return np.asarray(values @ (axes / np.sqrt(np.maximum(spectrum, 0.01 * len(values)))))


def _modifiers(columns: Sequence[Column], given: Floats) -> Floats:
    """Build row weights that reveal an effect whose sign depends on a given column."""
    weights: list[Floats] = [np.zeros((len(given), 0))]
    for column, values in zip(columns, given.T, strict=True):
        common = np.equal.outer(values, np.arange(3)) * 1.0
        weights.append(common if column.unordered else ranks(values)[:, None])
    found = np.hstack(weights)
    return standardised(found[:, found.std(axis=0) > 0.1][:, :_MAX_MODIFIERS])


def _cell_means(values: Floats, cell: Ints) -> Floats:
    totals = np.column_stack([np.bincount(cell, each) for each in values.T])
    return np.asarray((totals / np.bincount(cell)[:, None])[cell])
