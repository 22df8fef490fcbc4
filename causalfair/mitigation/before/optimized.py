"""A random change of features and labels that meets a parity bound at the least cost."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import ConvergenceError, InputError, warn
from causalfair.inputs.kinds import describe_column
from causalfair.inputs.labels import flat_index
from causalfair.inputs.one_hot import as_numbers
from causalfair.inputs.settings import check_count, check_number, check_share
from causalfair.inputs.tables import check_complete, holds_numbers
from causalfair.mitigation.base import Sampler, Sensitive, check_lottery, chosen_columns

MAX_VARIABLES = 200_000

_TIE_BREAK = 1e-3
_INFEASIBLE = 2


class FeatureCells:
    """Sorts rows into the combinations of quantile bins and labels that training showed."""

    def __init__(self, X: pd.DataFrame, n_bins: int) -> None:
        check_complete(X.items())
        self.columns = [describe_column(n, values, np.zeros(len(X))) for n, values in X.items()]
        self._edges: dict[Hashable, Floats] = {
            name: _upper_edges(as_numbers(name, values), n_bins)
            for name, values in X.items()
            if holds_numbers(values)
        }
        codes = self._codes(X)
        self.codes = codes[distinct_rows(codes)[0]]
        # A cell stands for the median of each of its bins, which is a value that occurred.
        self._typical = np.column_stack(
            [
                pd.Series(column.encode(X[column.name]))
                .groupby(codes[:, j])
                .quantile(0.5, interpolation="lower")[self.codes[:, j]]
                for j, column in enumerate(self.columns)
            ]
        )

    def __len__(self) -> int:
        return len(self.codes)

    def locate(self, X: pd.DataFrame) -> Ints:
        """Find each row's cell, or -1 for a cell unseen in training."""
        combined = distinct_rows(np.vstack([self.codes, self._codes(X)]))[1][len(self) :]
        return np.where(combined < len(self), combined, -1)

    def describe(self, cells: Ints) -> pd.DataFrame:
        """Tabulate the typical values of some cells."""
        typical = self._typical[cells]
        return pd.DataFrame({c.name: c.decode(typical[:, j]) for j, c in enumerate(self.columns)})

    def move(self, X: pd.DataFrame, old: Ints, new: Ints) -> pd.DataFrame:
        """Copy `X` into new cells, replacing only the values that leave their bin or label."""
        result = X.copy()
        for j, column in enumerate(self.columns):
            changed = self.codes[old, j] != self.codes[new, j]
            result[column.name] = column.overwrite(X[column.name], self._typical[new, j], changed)
        return result

    def _codes(self, X: pd.DataFrame) -> Floats:
        check_complete((column.name, X[column.name]) for column in self.columns)
        return np.column_stack([self._code(c, X[c.name]) for c in self.columns]).astype(float)

    def _code(self, column: Column, values: pd.Series) -> Ints:
        if column.name in self._edges:
            return np.searchsorted(self._edges[column.name], as_numbers(column.name, values))
        return np.asarray(flat_index(column.levels).get_indexer(values.astype(object)))


def _upper_edges(values: Floats, n_bins: int) -> Floats:
    """Find the largest value of each bin but the last. A few distinct values get a bin each."""
    seen = np.unique(values)
    if len(seen) <= n_bins:
        return seen[:-1]
    edges = np.quantile(values, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    return np.asarray(np.unique(np.minimum(edges, seen[-2])))


@dataclass(frozen=True)
class Sources:
    """The (features, label, group) cells of the training data.

    A state is `2 * feature cell + label`.
    """

    states: Ints
    groups: Ints
    counts: Floats


def solve_table(
    sources: Sources,
    distortion: Floats,
    limits: Sequence[tuple[Floats, float]],
    tolerance: float,
) -> Floats:
    """Solve the linear program for the chance of each new state (columns) by source (rows).

    Each limit is a matrix whose mean under every row may not pass a bound. An infinite
    distortion forbids the move.
    """
    n_sources, n_states = distortion.shape
    source, state = np.nonzero(np.isfinite(distortion))
    group_sizes = np.bincount(sources.groups, sources.counts)

    def by(rows: Ints, values: Floats, n_rows: int) -> sparse.csr_array:
        return sparse.csr_array((values, (rows, np.arange(len(rows)))), (n_rows, len(rows)))

    within_group = (sources.counts / group_sizes[sources.groups])[source]
    rates = by(sources.groups[source], within_group * (state % 2), len(group_sizes))
    # Masses are in rows, not shares: the solver treats tiny coefficients as zero.
    mass = by(state, sources.counts[source], n_states)
    before = np.bincount(sources.states, sources.counts, n_states)
    # Further variables: the mass that each state gains, and the lowest group rate.
    gain, lowest = sparse.eye_array(n_states), np.ones((len(group_sizes), 1))
    blocks = [[mass, -gain, None], [rates, None, -lowest], [-rates, None, lowest]]
    blocks += [[by(source, m[source, state], n_sources), None, None] for m, _ in limits]
    bounds = [before, np.full(len(lowest), tolerance), np.zeros(len(lowest))]
    bounds += [np.full(n_sources, bound) for _, bound in limits]
    whole = by(source, np.ones(len(source)), n_sources)
    whole.resize((n_sources, len(source) + n_states + 1))
    moves = _TIE_BREAK * sources.counts[source] * distortion[source, state]
    solution = linprog(
        np.r_[moves, np.ones(n_states), 0.0],  # the gains sum to the total variation distance
        A_ub=sparse.block_array(blocks),
        b_ub=np.concatenate(bounds),
        A_eq=whole,
        b_eq=np.ones(n_sources),
    )
    if solution.status == _INFEASIBLE:
        base_rates = (
            np.bincount(sources.groups, sources.counts * (sources.states % 2)) / group_sizes
        )
        raise InputError(
            f"No change within `max_distortion` brings the base rates, {np.ptp(base_rates):.3f} "
            f"apart, within `tolerance={tolerance:g}`. Raise one of the two."
        )
    if not solution.success:
        raise ConvergenceError(f"The linear program was not solved: {solution.message}")
    table = np.zeros(distortion.shape)
    table[source, state] = solution.x[: len(source)].clip(0)
    return np.asarray(table / table.sum(axis=1, keepdims=True))


class OptimizedPreprocessing(Sampler):
    """Change features and labels at random, keeping their distribution close (Calmon et al.).

    A linear program finds the probability of each move between cells of features and label.
    `fit_resample` moves training rows. `transform` moves rows without a label, and `predict`
    applies it first. Rows in a cell that their group never held in training pass through.

    Parameters
    ----------
    estimator : classifier, optional
        What `fit` trains on the new rows. The default is a logistic regression.
    sensitive : column name or list of them
    columns : list of column names, optional
        The features that may change; by default all. They may form about 150 cells.
    tolerance : float
        The largest gap left between two groups' base rates.
    max_distortion : float or dict
        The bound on every cell's mean distortion. ``{d: c}`` instead bounds by ``c`` the
        probability of a distortion above ``d``.
    distortion : callable, optional
        ``distortion(X_old, y_old, X_new, y_new)`` gives the cost of each move, a row per move;
        infinity forbids it. The default counts the changed columns, the label included.
    n_bins : int
        Quantile bins for each numeric column. A value that changes bin gets the bin's median.
    pos_label : label, optional
    random_state : int or None

    Attributes
    ----------
    cells_ : DataFrame
        The typical values of each feature cell.
    table_ : DataFrame
        The probability of each new (cell, label), for each (group, cell, label) in training.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        columns: Sequence[Hashable] | None = None,
        tolerance: float = 0.05,
        max_distortion: float | Mapping[float, float] = 0.25,
        distortion: Callable[..., Any] | None = None,
        n_bins: int = 4,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.columns = columns
        self.tolerance = tolerance
        self.max_distortion = max_distortion
        self.distortion = distortion
        self.n_bins = n_bins
        self.pos_label = pos_label
        self.random_state = random_state

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Move rows whose label is unknown. The index and the other columns are kept."""
        X = self._read(X)
        old = self._cells.locate(X)
        keys = np.where(old < 0, -1, self._groups(X) * len(self._cells) + old)
        new, draws = old.copy(), self._uniforms(X)
        for key in np.unique(keys[keys >= 0]):
            if self._unlabelled[key].any():
                new[keys == key] = _draw(self._unlabelled[key], draws[keys == key])
        return self._cells.move(X, old, new)

    def fit_transform(self, X: pd.DataFrame, y: Any) -> pd.DataFrame:
        """The features of `fit_resample`. It warns, because the new labels are lost."""
        warn(
            "OptimizedPreprocessing changes labels, which a middle step of a pipeline cannot pass "
            "on. Make it the last step, with the model as its `estimator`."
        )
        return self.fit_resample(X, y)[0]

    def _probability(self, X: pd.DataFrame) -> Floats:
        return super()._probability(self.transform(X))

    def _decide(self, X: pd.DataFrame) -> Bools:
        return super()._decide(self.transform(X))

    def _resample(
        self, X: pd.DataFrame, groups: Ints, positive: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        """Solve for the table of moves, and move the training rows and labels by it."""
        check_share("tolerance", self.tolerance)
        check_count("n_bins", self.n_bins, 2)
        names = chosen_columns(X, self.columns, self._sensitive_names)
        if not names:
            raise InputError("There is no feature to change. To change labels, use `Massaging`.")
        self._cells = cells = FeatureCells(X[names], self.n_bins)
        old, n_states = cells.locate(X), 2 * len(cells)
        keys, source, counts = np.unique(
            groups * n_states + 2 * old + positive, return_inverse=True, return_counts=True
        )
        if len(keys) * n_states > MAX_VARIABLES:
            raise InputError(
                f"The {len(names)} columns form {len(cells):,} cells, so the program would have "
                f"{len(keys) * n_states:,} variables; the limit is {MAX_VARIABLES:,}. Name a few "
                "in `columns`, merge categories, or lower `n_bins`."
            )
        sources = Sources(keys % n_states, keys // n_states, counts.astype(float))
        distortion = self._distortions(sources.states)
        table = solve_table(sources, distortion, self._limits(distortion), self.tolerance)
        self._keep(sources, table)
        moves = self._unlabelled[groups * len(cells) + old]
        stay = moves[np.arange(len(X)), old] / moves.sum(axis=1)
        check_lottery(X, groups, stay * (1 - stay))

        rng, states = np.random.default_rng(self._seed), np.empty(len(X), dtype=np.intp)
        for i, count in enumerate(counts):
            # Evenly spaced draws keep the sample close to the table.
            states[source == i] = _draw(table[i], (rng.permutation(count) + rng.random()) / count)
        return cells.move(X, old, states // 2), states % 2 == 1

    def _distortions(self, states: Ints) -> Floats:
        """Compute the cost of moving from each of these states to every state."""
        n_states = 2 * len(self._cells)
        old, new = np.repeat(states, n_states), np.tile(np.arange(n_states), len(states))
        if self.distortion is None:
            changed = self._cells.codes[old // 2] != self._cells.codes[new // 2]
            costs = changed.sum(axis=1) + (old % 2 != new % 2)
        else:
            ends = [(self._cells.describe(s // 2), self._labels(s % 2 == 1)) for s in (old, new)]
            costs = self.distortion(*ends[0], *ends[1])
        values = np.asarray(costs, dtype=float)
        if values.shape != old.shape or not (values >= 0).all():
            raise InputError("`distortion` must return one number, zero or more, for each move.")
        return values.reshape(len(states), n_states)

    def _limits(self, distortion: Floats) -> list[tuple[Floats, float]]:
        """Turn `max_distortion` into matrices whose means are bounded, each with its bound."""
        if not isinstance(self.max_distortion, Mapping):
            check_number("max_distortion", self.max_distortion, 0)
            return [] if self.max_distortion is None else [(distortion, self.max_distortion)]
        for level, share in self.max_distortion.items():
            check_number("max_distortion", level, 0)
            check_share(f"max_distortion[{level}]", share)
        return [((distortion > d).astype(float), c) for d, c in self.max_distortion.items()]

    def _keep(self, sources: Sources, table: Floats) -> None:
        """Store the table of moves: as `table_`, and without labels for `transform`."""
        n_cells = len(self._cells)
        # By (group, cell): the rows sent to each new cell, whatever their labels.
        self._unlabelled = np.zeros((len(self.groups_) * n_cells, n_cells))
        flows = sources.counts[:, None] * table.reshape(-1, n_cells, 2).sum(axis=2)
        np.add.at(self._unlabelled, sources.groups * n_cells + sources.states // 2, flows)
        self.cells_ = self._cells.describe(np.arange(n_cells)).rename_axis("cell")
        groups = flat_index(self.groups_)[sources.groups]
        rows = [groups, sources.states // 2, self._labels(sources.states % 2 == 1)]
        columns = [range(n_cells), self._labels(np.array([False, True]))]
        self.table_ = pd.DataFrame(
            table,
            pd.MultiIndex.from_arrays(rows, names=["group", "cell", "label"]),
            pd.MultiIndex.from_product(columns, names=["cell", "label"]),
        )


def _draw(weights: Floats, uniforms: Floats) -> Ints:
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative / cumulative[-1], uniforms, side="right")
