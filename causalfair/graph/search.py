"""The search for a graph: the PC algorithm on mixed columns, under a known order of some of them.

causal-learn finds which columns are adjacent. The edges are directed here, since its own rules can
point one against the known order. Columns go by their positions.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import networkx as nx
import numpy as np
from scipy import special

from causalfair._utils.arrays import Bools, Floats
from causalfair.graph.independence import NEGLIGIBLE, ranks, standardised
from causalfair.inputs.columns import Column

_LEVELS = 12  # of a category, the commonest
_MIN_LEVEL_ROWS = 10
_KNOTS = 7
_CLEARLY = 0.01  # of the tests' level, for the evidence behind an arrow
_DETERMINED = 0.01  # the share of variance left at which a column is a function of the others

Given = tuple[int, ...]


class TooManyTestsError(Exception):
    """The search has used up its tests."""


class Features:
    """Some features of each column, whose covariances are all that the search needs.

    The test of `check` makes new regressions for each set of columns given, and a search tries
    thousands. So here a column's effect may be curved, but does not vary with other columns.
    """

    def __init__(self, columns: Sequence[Column], rows: Floats) -> None:
        parts = [_features(column, values) for column, values in zip(columns, rows.T, strict=True)]
        self.values = standardised(np.hstack([each for part in parts for each in part]))
        widths = np.array([[each.shape[1] for each in part] for part in parts])
        starts = widths.sum(axis=1).cumsum() - widths.sum(axis=1)
        self.main, self.curved, self.whole = (
            [np.arange(start, start + width) for start, width in zip(starts, ends, strict=True)]
            for ends in widths.cumsum(axis=1).T
        )


def _features(column: Column, values: Floats) -> tuple[Floats, Floats, Floats]:
    """Describe a column by its level, by its broad curves, and by the detail to adjust for."""
    none = np.zeros((len(values), 0))
    if column.unordered:
        levels, counts = np.unique(values, return_counts=True)
        order = np.argsort(-counts, kind="stable")[1:]  # the commonest is the rest
        members = np.equal.outer(values, levels[order[counts[order] >= _MIN_LEVEL_ROWS]]) * 1.0
        return members[:, :_LEVELS], none, members[:, _LEVELS : 5 * _LEVELS]
    state = column.gap_state(values)
    recorded, place = state == 0, np.full(len(values), 0.5)
    place[recorded] = ranks(values[recorded])
    n_values, score = len(np.unique(values[recorded])), special.ndtri(place)[:, None]
    gaps = np.equal.outer(state, np.unique(state[state > 0])) * 1.0
    curves = np.polynomial.legendre.legvander(2 * place - 1, 3)[:, 2:n_values]
    hinges = np.maximum(place[:, None] - np.arange(1, _KNOTS) / _KNOTS, 0)
    detail = np.column_stack([hinges, values * recorded]) if n_values > 4 else none
    return np.hstack([score, gaps]), curves, detail


class Separations:
    """Tests pairs of columns as causal-learn asks, and keeps the sets that separate each pair."""

    method = "causalfair"  # causal-learn reads this

    def __init__(
        self, features: Features, rows: Bools, before: Bools, alpha: float, most_tests: float
    ) -> None:
        self.features, self.before, self.alpha = features, before, alpha
        self.n_rows, self.tests_left = int(rows.sum()), most_tests
        self.covariance = np.atleast_2d(np.cov(features.values[rows], rowvar=False))
        self.sets: dict[frozenset[int], set[Given]] = defaultdict(set)
        self._done: dict[tuple[frozenset[int], Given], float] = {}

    def __call__(self, first: int, second: int, given: Given) -> float:
        """Give the p-value; 0 for a set with a column that comes after both, and so is no cause."""
        self.tests_left -= 1
        if self.tests_left < 0:
            raise TooManyTestsError
        if any(self.before[first, each] and self.before[second, each] for each in given):
            return 0.0
        key = pair, given = frozenset((first, second)), tuple(sorted(given))
        if key not in self._done:
            self._done[key] = self.p_value(first, second, given)
            if self._done[key] > self.alpha:
                self.sets[pair].add(given)
        return self._done[key]

    def turns_on(self, column: int, first: int, second: int, given: Given) -> bool:
        """Say whether adding a column to a separating set, or taking it out, clearly joins a pair.

        A weak path can pass for independence, and an arrow that rested on that would be wrong.
        """
        return self.p_value(first, second, tuple({*given} ^ {column})) <= self.alpha * _CLEARLY

    def p_value(self, first: int, second: int, given: Given) -> float:
        """Test whether either column's level goes with the other's curves, by over `NEGLIGIBLE`."""
        features, covariance = self.features, self.covariance
        own = np.concatenate([features.curved[first], features.curved[second]])
        others = np.concatenate([own[:0], *(features.whole[each] for each in given)])
        cross, inner = covariance[others[:, None], own], covariance[others[:, None], others]
        left = covariance[own[:, None], own] - cross.T @ np.linalg.solve(_ridged(inner), cross)
        split = len(features.curved[first])
        n_first, n_second = len(features.main[first]), len(features.main[second])
        if not (n_first and n_second):  # a constant
            return 1.0
        spread = np.diag(left)
        if min(spread[:n_first].max(), spread[split : split + n_second].max()) < _DETERMINED:
            return 0.0  # a column that the others fix looks independent of everything
        # Each whitened feature is a mix of those before it, so the main ones stay first.
        one, other = (
            np.linalg.inv(np.linalg.cholesky(_ridged(each)))
            for each in (left[:split, :split], left[split:, split:])
        )
        squares = (one @ left[:split, split:] @ other.T) ** 2
        n_rows = max(self.n_rows - len(others), 0)
        smallest = min(
            1 - special.chndtr(n_rows * each.sum(), each.size, n_rows * NEGLIGIBLE**2)
            for each in (squares[:n_first], squares[:, :n_second])
        )
        return 2 * float(smallest)


def _ridged(covariance: Floats) -> Floats:
    return covariance + 1e-6 * np.eye(len(covariance))


def adjacencies(test: Separations, depth: int) -> nx.Graph:
    """Join the pairs that no set of up to `depth` columns separates (order-independent PC)."""
    from causallearn.utils.PCUtils.SkeletonDiscovery import skeleton_discovery

    shape = np.empty((0, len(test.before)))  # the test holds the data
    found = skeleton_discovery(shape, test.alpha, test, show_progress=False, max_k=depth)
    return nx.from_numpy_array(found.G.graph != 0)


def arrows(adjacent: nx.Graph, test: Separations, left_open: Sequence[int]) -> nx.DiGraph:
    """Direct the edges that the known order or the data settle, except those at `left_open`.

    The data settle `a -> c <- b` where a and b are independent, but not once c is given too. They
    settle `c -> b` after `a -> c`, where a and b are independent only given c. An edge that
    the data point both ways, or against the known order, is left as it is.
    """
    order = nx.from_numpy_array(test.before, create_using=nx.DiGraph)
    directed = nx.DiGraph(edge for edge in order.edges if adjacent.has_edge(*edge))
    directed.add_nodes_from(adjacent)

    def direct(edges: set[tuple[int, int]]) -> bool:
        """Add those edges that break no order, and say whether there were any."""
        count = directed.number_of_edges()
        for cause, effect in sorted(edges):
            free = cause not in left_open and effect not in left_open
            if free and (effect, cause) not in edges and not nx.has_path(order, effect, cause):
                directed.add_edge(cause, effect)
                order.add_edge(cause, effect)
        return bool(directed.number_of_edges() > count)

    colliders, chains = set[tuple[int, int]](), list[tuple[int, int, int]]()
    for middle in adjacent:
        for a, b in combinations(adjacent[middle], 2):
            sets = test.sets.get(frozenset((a, b)), set())
            given = {middle in each for each in sets}
            if len(given) != 1 or not all(test.turns_on(middle, a, b, each) for each in sets):
                continue
            if given == {True}:
                chains += [(a, middle, b), (b, middle, a)]
            elif not test.before[middle, [a, b]].any():
                colliders |= {(a, middle), (b, middle)}
    direct(colliders)
    while direct(
        {(middle, b) for a, middle, b in chains if directed.has_edge(a, middle)}
        | {edge for edge in adjacent.to_directed().edges if nx.has_path(directed, *edge)}
    ):
        pass
    return directed
