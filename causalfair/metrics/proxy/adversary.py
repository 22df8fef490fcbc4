"""Learners that guess from some columns whether a person belongs to one group."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.encoding.one_hot import is_ordered, is_quantity
from causalfair.metrics.gap_states import gap_states

_FEW_LEVELS = 32
_MAX_DEPTH = 10
_STOP_EARLY_FROM = 300  # rows; with fewer, none can be spared to decide when to stop
_INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Clue:
    """A column as codes. Each kind of gap has a code of its own: it too may reveal a group."""

    codes: Ints
    ranks: Floats | None  # in (0, 1) where values have an order; 1, 2, ... for the kinds of gap

    @classmethod
    def read(cls, values: pd.Series) -> Self:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        if is_ordered(values):
            values = values.cat.codes.where(values.notna())
        elif not (is_quantity(values) or values.dtype.kind in "mM"):
            return cls(codes, None)
        ranks = gap_states(values).astype(float)
        recorded = values[ranks == 0]
        ranks[ranks == 0] = (recorded.rank().to_numpy(dtype=float) - 0.5) / max(len(recorded), 1)
        return cls(codes, ranks)

    @property
    def many(self) -> bool:
        return bool(self.codes.max() >= _FEW_LEVELS)

    def shares(self, train: Ints, member: Bools) -> Floats:
        """For every row, the share of members among training rows with a value like its own.

        Ranks are halved again and again, down to single values. Each cell's share is pulled
        towards its parent's, the harder the more that the cells differ only by chance.
        """
        levels = [self.codes]
        if self.ranks is not None:
            depth = min(_MAX_DEPTH, int(np.log2(self.codes.max() + 1)))
            levels[:0] = [(self.ranks * 2**d).astype(np.intp) for d in range(1, depth + 1)]
        shares, parent = np.full(len(member), member[train].mean()), np.zeros_like(train)
        for level in levels:
            cell, size, expected = level[train], level.max() + 1, shares[train]
            # What the parent's own pull left over is no difference between its cells.
            residual, siblings = member[train] - expected, np.bincount(parent)
            residual -= np.bincount(parent, residual)[parent] / siblings[parent]
            excess, counts = np.bincount(cell, residual, size), np.bincount(cell, minlength=size)
            seen, parent = counts > 0, cell
            if (freedom := seen.sum() - np.count_nonzero(siblings)) > 0:
                variance = np.mean(expected * (1 - expected))
                beyond = (excess[seen] ** 2 / counts[seen]).sum() / variance - freedom
                beyond -= np.sqrt(2 * freedom)  # one standard error, against fitting noise
                pull = len(train) * freedom / seen.sum() / max(beyond, 1e-3)
                shares = shares + (excess / (counts + max(pull, 1.0)))[level]
                shares = shares.clip(1e-6, 1 - 1e-6)
        return shares


@dataclass(frozen=True, eq=False)
class Adversary:
    """Smoothed shares for one column, and gradient boosting for several."""

    matrix: Floats  # for every row
    source: Ints  # the clue behind each column of the matrix
    booster: Any = None

    @classmethod
    def fit(cls, clues: list[Clue], train: Ints, member: Bools, seed: int, clusters: Ints) -> Self:
        if len(clues) == 1:
            return cls(clues[0].shares(train, member)[:, None], np.zeros(1, dtype=np.intp))
        columns: list[tuple[int, Any, bool]] = []
        for i, clue in enumerate(clues):
            if clue.ranks is not None:
                columns.append((i, clue.ranks, False))
            if clue.many:  # such as postcodes, which trees cannot tell apart
                columns.append((i, _unleaked_shares(clue, train, member, clusters), False))
            elif clue.ranks is None:
                columns.append((i, clue.codes, True))
        source, values, categorical = zip(*columns, strict=True)
        matrix = np.column_stack(values).astype(float)
        stops = len(train) >= _STOP_EARLY_FROM and 10 <= member[train].sum() <= len(train) - 10
        booster = HistGradientBoostingClassifier(
            learning_rate=0.2,
            max_iter=100 if stops else 20,
            max_leaf_nodes=12,
            min_samples_leaf=int(np.clip(len(train) // 20, 2, 20)),
            l2_regularization=5.0,
            categorical_features=list(categorical),
            early_stopping=stops,
            validation_fraction=0.15,
            n_iter_no_change=8,
            tol=1e-4,
            random_state=seed,
        )
        return cls(matrix, np.array(source), booster.fit(matrix[train], member[train]))

    def guess(self, rows: Ints, shuffled: int | None = None) -> Floats:
        """Scores for some rows in random order; one clue may come from the next row instead."""
        matrix, columns = self.matrix[rows], self.source == shuffled
        matrix[:, columns] = np.roll(matrix[:, columns], 1, axis=0)
        if self.booster is None:
            return matrix[:, 0]
        return np.asarray(self.booster.decision_function(matrix))


def _unleaked_shares(clue: Clue, train: Ints, member: Bools, clusters: Ints) -> Floats:
    """Compute `Clue.shares` so that no training row's own cluster has a say in its share."""
    shares, fold = clue.shares(train, member), pd.factorize(clusters[train])[0] % _INNER_FOLDS
    for each in range(_INNER_FOLDS):
        held, rest = train[fold == each], train[fold != each]
        if 0 < member[rest].sum() < len(rest):
            # Relative to the fold's own base rate, which would otherwise betray its members.
            shift = member[train].mean() - member[rest].mean()
            shares[held] = clue.shares(rest, member)[held] + shift
    return shares.round(3)
