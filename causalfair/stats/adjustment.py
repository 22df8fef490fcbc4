"""Gaps between groups after adjusting for confounders, with errors that allow for clusters.

One least-squares regression serves every response. Its terms are splines of the numeric
confounders and a dummy for each label, and then whichever levels, bins and interactions the data
ask for. Nothing is penalised, since shrinking a confounder's terms leaves part of its effect in
the gap. The estimate is right if the terms capture either the response or the group's odds.
Nothing is random, so the same rows give the same result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.interpolate import BSpline
from scipy.sparse.linalg import splu
from sklearn.tree import DecisionTreeRegressor

from causalfair._utils.arrays import Floats, Ints, ranked, spread_sample, steady

_ROWS_PER_TERM = 20  # of the terms that are always included
_MOST_SPLINE_TERMS = 7
_ROWS_PER_SURFACE_TERM = 8
_MOST_SURFACE_SIDE = 20
_MOST_ADDED = 8  # blocks of terms
_INTERACTING = 6  # confounders, the strongest
_CLUSTERS_PER_LEVEL = 2.5  # with fewer, levels would absorb the groups themselves
_STRONG = 0.01  # p-value, over all blocks, at which one is added for what it predicts
_HARMLESS_BIAS = 0.3  # standard errors; so much raises a test's level from 5% to 6%
_STEERING_GROUPS = 8
_SEPARATED = 0.02
_RARE = 0.02  # of a group's overall share: the least that it is taken to have anywhere
_LEAVES = 16
_TREE_ROWS = 10_000


class Confounder(NamedTuple):
    """A column to adjust for: numbers, or the codes of labels that have no order."""

    values: Floats
    unordered: bool


class _Block(NamedTuple):
    """Terms of which each row has one: a dummy for each code, times an optional number."""

    codes: Ints
    factor: Floats | None = None
    doubt: float = 3.0  # standard deviations by which its bias must exceed chance
    learned: bool = False  # from the groups, which it therefore predicts even by chance
    pair: tuple[int, int] | None = None  # the places of two numeric confounders that interact

    def matrix(self) -> sparse.csr_array:
        values = np.ones(len(self.codes)) if self.factor is None else self.factor
        return sparse.csr_array((values, self.codes, np.arange(len(values) + 1)), copy=True)


class Adjustment:
    """A regression on the confounders, with terms chosen for some groups and responses.

    `clusters` numbers the independent units from 0; where rows are independent, each is its own.
    """

    def __init__(
        self,
        confounders: Sequence[Confounder],
        group: Ints,
        responses: Floats,
        weights: Floats,
        clusters: Ints,
    ) -> None:
        self.weights, self.clusters = weights / weights.mean(), clusters
        self.n_clusters = int(clusters.max()) + 1
        confounders = [each for each in confounders if np.ptp(each.values) > 0]
        numbers = [each.values for each in confounders if not each.unordered]
        size = self.n_clusters // (_ROWS_PER_TERM * max(len(numbers), 1))
        self._splines = [_spline(values, min(size, _MOST_SPLINE_TERMS)) for values in numbers]
        self._blocks = [_Block(np.zeros(len(group), dtype=np.intp))]
        self._blocks += [_Block(_codes(each.values)) for each in confounders if each.unordered]
        self._solve()

        members = _members(group)
        targets = np.column_stack([members, responses])
        fixed = list(_offers(confounders, group, targets))
        for _ in range(_MOST_ADDED if confounders else 0):
            offers = [*fixed, *self._learned_offers(confounders, members)]
            offers = [each for each in offers if self._has_room(each)]
            needs = self._needs(offers, targets, members.shape[1])
            if not (needs >= 1).any():
                break
            self._blocks.append(block := offers[int(needs.round(6).argmax())])
            if block.pair and [each.pair for each in self._blocks].count(block.pair) == 1:
                self._add_surface(*(confounders[i].values for i in block.pair))
            self._solve()

    def residuals(self, columns: Floats) -> Floats:
        """Take from each column what the confounders predict of it."""
        moments = self.design.T @ (columns * self.weights[:, None])
        return np.asarray(columns - self.design @ self._solver.solve(moments))

    def stated_terms(self) -> sparse.csr_array:
        """Give the terms but those learnt from the groups, which no fold could hold out."""
        return self._matrix([block for block in self._blocks if not block.learned])

    def leverage(self) -> Floats:
        """Approximate the share of each row's noise that the fit has absorbed."""
        own, counted = np.zeros(len(self.weights)), 0
        for block in (each for each in self._blocks if each.factor is None):
            own = np.maximum(own, 1 / self._clusters_by_code(block.codes)[block.codes])
            counted = max(counted, int(block.codes.max()) + 1)
        return np.asarray(own + (self.design.shape[1] - counted) / self.n_clusters)

    def cluster_sums(self, columns: Floats) -> Floats:
        """Add up the rows of each cluster."""
        if self.n_clusters == len(columns):
            return columns
        return np.asarray(_Block(self.clusters).matrix().T @ columns)

    def _matrix(self, blocks: list[_Block]) -> sparse.csr_array:
        return sparse.hstack([*(block.matrix() for block in blocks), *self._splines], format="csr")

    def _solve(self) -> None:
        self.design = self._matrix(self._blocks)
        gram = self.design.T @ self.design.multiply(self.weights[:, None])
        # The blocks overlap, as each spans a constant. A hair on the diagonal makes them solvable.
        gram = gram + sparse.diags_array(1e-10 * gram.diagonal() + 1e-10)
        self._solver = splu(sparse.csc_array(gram), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def _add_surface(self, first: Floats, second: Floats) -> None:
        """Add a smooth surface over two columns, such as latitude and longitude, if there is room.

        Cells show that the two interact, but leave the slopes within them to bias a gap.
        """
        room = self.n_clusters / _CLUSTERS_PER_LEVEL - self.design.shape[1]
        terms = np.clip(self.n_clusters / _ROWS_PER_SURFACE_TERM, 0, max(room / 2, 0))
        if (size := min(int(np.sqrt(terms)), _MOST_SURFACE_SIDE)) >= 3:
            one, other = (_of_ranks(values, size) for values in (first, second))
            columns = np.arange(size)
            self._splines.append(one[:, columns.repeat(size)] * other[:, np.tile(columns, size)])

    def _clusters_by_code(self, codes: Ints) -> Floats:
        """Count the clusters at each code. One that spans several codes is shared among them."""
        return np.maximum(np.bincount(codes, 1 / np.bincount(self.clusters)[self.clusters]), 1)

    def _has_room(self, block: _Block) -> bool:
        width = self.design.shape[1] + block.codes.max() + 1
        return bool(width * _CLUSTERS_PER_LEVEL <= self.n_clusters)

    def _learned_offers(self, confounders: list[Confounder], members: Floats) -> list[_Block]:
        """Offer strata of the fitted group shares, and a tree's leaves for what they miss."""
        rest = self.residuals(members)
        fitted = steady(members - rest, 12)
        table = np.column_stack([fitted, *(_places(each.values) for each in confounders)])
        rows = spread_sample(len(table), _TREE_ROWS)
        tree = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, min_samples_leaf=8, random_state=0)
        leaves = tree.fit(table[rows], steady(rest[rows], 12)).apply(table)
        return [_Block(codes, learned=True) for codes in (_bins(fitted[:, 0], 12), _codes(leaves))]

    def _needs(self, offers: list[_Block], targets: Floats, n_groups: int) -> Floats:
        """Rate how much the data ask for each block; from 1 up, it should be added.

        A block is needed if it clearly predicts a group or a response, or if leaving it out would
        bias a gap by more than a fraction of a standard error.
        """
        residuals, weights = self.residuals(targets), self.weights
        # Less the groups' own effect, or whatever predicts the group would seem to confound it.
        of_groups, root = residuals[:, :n_groups], np.sqrt(weights)[:, None]
        effects = np.linalg.lstsq(of_groups * root, residuals[:, n_groups:] * root)[0]
        residuals[:, n_groups:] -= of_groups @ effects
        spread = np.sqrt(np.average(residuals**2, axis=0, weights=weights))
        residuals = residuals / np.where(
            spread > 1e-6 * targets.std(axis=0) + 1e-12, spread, np.inf
        )
        # As if a cluster's rows were copies, which is the most that they can be alike.
        variances = weights**2 * np.bincount(self.clusters)[self.clusters]
        size = weights.sum() ** 2 / variances.sum()
        weighted = residuals * weights[:, None]
        level, needs = _STRONG / (max(len(offers), 1) * targets.shape[1]), []
        for block in offers:
            factor = np.ones(len(weights)) if block.factor is None else block.factor
            errors = np.sqrt(np.bincount(block.codes, variances * factor**2) + 1e-12)
            scores = (block.matrix().T @ weighted) / errors[:, None]
            width = len(scores)
            squares = (scores**2).sum(axis=0)
            predicts = squares[n_groups if block.learned else 0 :].max() - width
            bias = np.abs(scores[:, :n_groups].T @ scores[:, n_groups:])
            by_chance = block.doubt * np.sqrt(squares[:n_groups, None])
            harmless = np.maximum(_HARMLESS_BIAS * np.sqrt(size), by_chance)
            strong = stats.chi2.isf(level, width) - width
            needs.append(max(predicts / strong, (bias / harmless).max()))
        return np.array(needs)


def levels_matter(values: Floats, group: Ints, responses: Floats) -> bool:
    """Say whether a numeric confounder's levels predict more than a smooth curve of it does.

    They must do so both for the group and for some response, as only then do they confound.
    """
    levels = _codes(values)
    if not 3 < levels.max() < len(values) / _CLUSTERS_PER_LEVEL or _holds_one_group(levels, group):
        return False
    members = _members(group)
    curve = np.c_[np.ones(len(values)), _spline(values, _MOST_SPLINE_TERMS).toarray()]
    targets = np.c_[members, responses]
    coefficients, _, rank, _ = np.linalg.lstsq(curve, targets)
    rest, freedom = targets - curve @ coefficients, levels.max() + 1 - rank
    between = ((_Block(levels).matrix().T @ rest) ** 2 / np.bincount(levels)[:, None]).sum(axis=0)
    p_values = stats.chi2.sf(between / np.maximum(rest.var(axis=0), 1e-12), max(freedom, 1))
    parts = np.split(p_values, [members.shape[1]])
    return freedom > 0 and all(part.min() * len(part) < _STRONG for part in parts)


def _members(group: Ints) -> Floats:
    """Give indicators of the largest groups, less one that the others imply."""
    largest = np.argsort(-np.bincount(group), kind="stable")[:_STEERING_GROUPS]
    return np.asarray(np.equal.outer(group, largest[: max(len(largest) - 1, 1)]) * 1.0)


def shared_units(confounders: Sequence[Confounder], group: Ints, clusters: Ints) -> Ints:
    """Take a numeric confounder's levels for the clusters, if each holds one group only.

    Nobody can then be compared within a level, and its people stand or fall together.
    """
    for levels in (_codes(each.values) for each in confounders if not each.unordered):
        if levels.max() < min(clusters.max(), len(group) / 2) and _holds_one_group(levels, group):
            clusters = levels
    return clusters


def _holds_one_group(levels: Ints, group: Ints) -> bool:
    """Say whether two rows of one level hardly ever differ in group, unlike any two rows."""

    def pairs(codes: Ints) -> float:
        sizes = np.bincount(codes) * 1.0
        return float(sizes @ (sizes - 1))

    within = 1 - pairs(_codes(levels * (group.max() + 1) + group)) / max(pairs(levels), 1)
    return within < _SEPARATED * (1 - pairs(group) / max(len(group) * (len(group) - 1), 1))


def _codes(values: Floats | Ints) -> Ints:
    return ranked(values)[1]


def _places(values: Floats) -> Floats:
    """Count the rows below each value, and half of those that equal it."""
    sizes = np.bincount(codes := _codes(values))
    return np.asarray((sizes.cumsum() - sizes / 2)[codes])


def _bins(values: Floats, count: int) -> Ints:
    """Number the values by quantile; equal values share a bin."""
    return _codes(_places(values) * count // len(values))


def _standard(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / values.std())


def _spline(values: Floats, size: int) -> sparse.csr_array:
    """Give the values themselves and, if `size` allows, a quadratic spline of their ranks."""
    line = sparse.csr_array(_standard(values)[:, None])
    if (size := min(size, len(np.unique(values)))) < 3:
        return line
    return sparse.hstack([line, _of_ranks(values, size)[:, 1:]], format="csr")


def _of_ranks(values: Floats, size: int) -> sparse.csr_array:
    """Give `size` quadratic B-splines of the values' ranks."""
    knots = np.r_[0, 0, np.linspace(0, 1, size - 1), 1, 1]
    return BSpline.design_matrix(_places(values) / len(values), knots, 2)


def _offers(confounders: list[Confounder], group: Ints, targets: Floats) -> Iterator[_Block]:
    """List the blocks that may be added: levels and bins of one column, and interactions."""
    for values in (each.values for each in confounders if not each.unordered):
        levels = _codes(values)
        # A code such as a postcode looks like any other number.
        if levels.max() > 2 and not _holds_one_group(levels, group):
            yield _Block(levels, doubt=1.0)
        yield from (_Block(_bins(values, count)) for count in (16, 64) if levels.max() > 2 * count)

    def cells(confounder: Confounder, count: int) -> Ints:
        return (
            _codes(confounder.values) if confounder.unordered else _bins(confounder.values, count)
        )

    centred = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-12)

    def strength(confounder: Confounder) -> float:
        codes = cells(confounder, 8)
        sums = _Block(codes).matrix().T @ centred
        return round(float((sums**2 / np.bincount(codes)[:, None] - 1).sum()), 6)

    strongest = sorted(range(len(confounders)), key=lambda i: -strength(confounders[i]))
    strongest = strongest[:_INTERACTING]
    grids = {i: (cells(confounders[i], 4), cells(confounders[i], 8)) for i in strongest}
    numbers = {i: _standard(confounders[i].values) for i in grids if not confounders[i].unordered}

    def pair(i: int, j: int) -> tuple[int, int] | None:
        return (min(i, j), max(i, j)) if i in numbers and j in numbers else None

    for i, j in combinations(grids, 2):
        for one, other in zip(grids[i], grids[j], strict=True):
            yield _Block(_codes(one * (other.max() + 1) + other), pair=pair(i, j))
    for i, slope in numbers.items():
        yield from (_Block(grids[j][1], slope, pair=pair(i, j)) for j in grids if j != i)
    everyone = np.zeros(len(targets), dtype=np.intp)
    for size in (2, 3):
        for factors in combinations(numbers.values(), size):
            yield _Block(everyone, np.prod(factors, axis=0))


@dataclass(frozen=True)
class Contrasts:
    """Differences between adjusted means, by contrast and response."""

    estimates: Floats
    errors: Floats  # standard errors, by the clustered sandwich
    cautious_errors: Floats  # no smaller than if all groups had the same spread
    freedom: Floats  # by contrast
    p_values: Floats  # NaN where the confounders leave nothing to compare


class AdjustedMeans:
    """The groups' means of some responses, each adjusted to the same confounders."""

    def __init__(self, adjustment: Adjustment, group: Ints, n_groups: int, responses: Floats):
        self.adjustment, self.group = adjustment, group
        weights = adjustment.weights
        members = adjustment.residuals(np.equal.outer(group, np.arange(n_groups)) * 1.0)
        self._shares = np.equal.outer(group, np.arange(n_groups)) - members
        moments = members.T @ (members * weights[:, None])
        self._totals = np.bincount(group, weights, n_groups)
        spectrum, axes = np.linalg.eigh(moments)
        known = spectrum > 1e-6 * self._totals[self._totals > 0].min()
        self._unknown = axes[:, ~known]
        # Each row's weight in each adjusted mean.
        self._pulls = (members * weights[:, None]) @ (
            (axes[:, known] / spectrum[known]) @ axes[:, known].T
        )
        rest = adjustment.residuals(responses)
        rest[:, rest.std(axis=0) <= 1e-7 * np.abs(responses).max(axis=0)] = 0  # only rounding
        self.means = self._pulls.T @ rest
        self.residuals = rest - members @ self.means
        by_cluster = adjustment.cluster_sums(
            np.equal.outer(group, np.arange(n_groups)) * weights[:, None]
        )
        self.sizes = self._totals**2 / np.maximum((by_cluster**2).sum(axis=0), 1e-300)

    def contrasts(self, weights: Floats) -> Contrasts:
        """Estimate and test contrasts, each a row of weights on the groups that adds up to zero.

        The sandwich alone trusts a small group whose members happen to agree, and a common spread
        alone misjudges groups that differ in spread. A test therefore takes the larger of the two.
        """
        adjustment, sizes = self.adjustment, np.maximum(self.sizes, 1)
        noise = self._noise()

        def variance(terms: Floats) -> Floats:
            return np.asarray(np.maximum(((weights @ (terms.T @ terms)) * weights).sum(axis=1), 0))

        estimates = weights @ self.means
        sandwich = np.column_stack(
            [variance(adjustment.cluster_sums(self._pulls * own[:, None])) for own in noise.T]
        )
        alike = self._correlations(noise)
        unit = np.outer(variance(self._pulls), 1 - alike)
        unit += np.outer(variance(adjustment.cluster_sums(self._pulls)), alike)
        involved = (weights != 0) * self._totals
        total = np.maximum(involved.sum(axis=1, keepdims=True), 1e-300)
        squares = _Block(self.group).matrix().T @ (noise**2 * adjustment.weights[:, None])
        spread = (weights[:, : len(squares)] != 0) @ squares / total
        share = (involved * (weights > 0)).sum(axis=1, keepdims=True) / total
        # If the groups were alike, the gap between them would be part of their spread.
        tested = np.maximum(sandwich, unit * (spread + share * (1 - share) * estimates**2))

        parts = weights**2 / sizes
        freedom = parts.sum(axis=1) ** 2 / np.maximum(
            (parts**2 / np.maximum(sizes - 1, 1)).sum(axis=1), 1e-300
        )
        freedom = np.maximum(freedom, 1)
        ratios = np.abs(estimates) / np.sqrt(np.maximum(tested, 1e-300))
        p_values = 2 * stats.t.sf(ratios, freedom[:, None])
        void = (np.abs(weights @ self._unknown) > 1e-4).any(axis=1) | ~weights.any(axis=1)
        found = [estimates, np.sqrt(sandwich), np.sqrt(np.maximum(sandwich, unit * spread))]
        for table in (*found, p_values):
            table[void] = np.nan
        return Contrasts(found[0], found[1], found[2], freedom, p_values)

    def error_terms(self, contrast: Floats) -> tuple[Floats, Floats]:
        """Give each row's weight in a contrast, and its noise in the first response."""
        return self._pulls @ contrast, self._noise()[:, 0]

    def _noise(self) -> Floats:
        """Enlarge the residuals by the share of the noise that the fit has absorbed."""
        adjustment, sizes = self.adjustment, np.maximum(self.sizes, 1)
        absorbed = adjustment.leverage() + 1 / sizes[self.group] - 1 / adjustment.n_clusters
        return np.asarray(self.residuals / np.sqrt(1 - np.minimum(absorbed, 0.9))[:, None])

    def imbalance(self) -> Floats:
        """Say, by pair of groups, how much weighting the second to resemble the first costs.

        It is the factor by which the error of their gap grows, and 1 if they are already alike.
        """
        weights, count = self.adjustment.weights, len(self._totals)
        shares = np.maximum(self._shares, _RARE * self._totals / self._totals.sum() + 1e-12)
        sizes, kept = np.maximum(self.sizes, 1), np.ones((count, count))
        for second in np.flatnonzero(self._totals):
            rows = self.group == second
            odds, own = shares[rows] / shares[rows, second, None], weights[rows]
            kept[:, second] = (own @ odds) ** 2 / (own @ odds**2) / own.sum()
        plain = np.add.outer(1 / sizes, 1 / sizes)
        return np.asarray(np.sqrt((1 / sizes[:, None] + 1 / (sizes * kept)) / plain))

    def _correlations(self, noise: Floats) -> Floats:
        """Estimate, for each response, how alike two rows of one cluster are."""
        sizes = np.bincount(self.adjustment.clusters)
        squares = (noise**2).sum(axis=0)
        products = (self.adjustment.cluster_sums(noise) ** 2).sum(axis=0) - squares
        expected = squares / len(noise) * (sizes @ (sizes - 1))
        return np.asarray(np.clip(products / np.maximum(expected, 1e-300), 0, 1))
