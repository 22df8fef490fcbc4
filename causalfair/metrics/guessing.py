"""Learners that guess a person's group, and their AUC on people whom they have not seen."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier

from causalfair._utils.arrays import Bools, Floats, Ints, first_of_each
from causalfair._utils.progress import progress
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import read_groups
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.inputs.one_hot import is_ordered, is_quantity
from causalfair.metrics.clustering import INDEPENDENT, ClusteredRows, ClusterShuffle, Design
from causalfair.metrics.gap_states import gap_states
from causalfair.metrics.intervals import Proportion, critical_value

_FEW_LEVELS = 32
_MAX_DEPTH = 10
_STOP_EARLY_FROM = 300  # rows; with fewer, none can be spared to decide when to stop
_INNER_FOLDS = 5

N_FOLDS = 5
MIN_GROUP = 10


def fit_booster(
    matrix: Any, labels: Any, seed: int, *, categorical: Any = None, weights: Floats | None = None
) -> Any:
    """Fit the boosted trees with which every check of the package guesses a row's group."""
    rarest = np.unique(labels, return_counts=True)[1].min()
    stops = bool(len(labels) >= _STOP_EARLY_FROM and rarest >= MIN_GROUP)
    booster = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=100 if stops else 20,
        max_leaf_nodes=12,
        min_samples_leaf=int(np.clip(len(labels) // 20, 2, 20)),
        l2_regularization=5.0,
        categorical_features=categorical,
        early_stopping=stops,
        validation_fraction=0.15,
        n_iter_no_change=8,
        tol=1e-4,
        random_state=seed,
    )
    return booster.fit(matrix, labels, sample_weight=weights)


@dataclass(frozen=True, eq=False)
class Clue:
    """A column as codes. Each kind of gap has a code of its own: it too may reveal a group."""

    codes: Ints
    ranks: Floats | None  # in (0, 1) where values have an order; 1, 2, ... for the kinds of gap

    @classmethod
    def read(cls, values: pd.Series) -> Self:
        """Code a column, and rank it if its values have an order."""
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
        """Estimate, for every row, the share of members among training rows with a like value.

        Ranks are halved again and again, down to single values. Each cell's share is pulled towards
        its parent's, the harder the more that the cells differ only by chance.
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
    """A learner that guesses one group: smoothed shares for one column, boosting for several."""

    matrix: Floats  # for every row
    source: Ints  # the clue behind each column of the matrix
    booster: Any = None

    @classmethod
    def fit(cls, clues: list[Clue], train: Ints, member: Bools, seed: int, clusters: Ints) -> Self:
        """Learn from the `train` rows who is a `member`."""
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
        booster = fit_booster(matrix[train], member[train], seed, categorical=list(categorical))
        return cls(matrix, np.array(source), booster)

    def guess(self, rows: Ints, shuffled: int | None = None) -> Floats:
        """Score some rows, which are in random order.

        The clue at `shuffled` is taken from the neighbouring row, which breaks its tie to the
        group.
        """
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


# Cross-validation


@dataclass(frozen=True, eq=False)
class Guesses:
    """How well each group was told from the rest, in rows that the learner had not seen."""

    aucs: Floats  # by group
    shuffled_aucs: Floats  # by clue and group, with that clue shuffled
    designs: list[Design]  # by group


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows dealt into folds, each group evenly and each cluster whole."""

    group: Ints
    labels: list[Hashable]
    clusters: Ints | None
    order: Ints  # the rows, shuffled
    fold: Ints  # for each place in `order`
    seed: int

    @classmethod
    def deal(cls, sensitive: pd.DataFrame, source: str, seed: int, clusters: Ints | None) -> Self:
        """Read the groups, and deal the rows at random."""
        group, labels = read_groups(sensitive, source)
        order = np.random.default_rng(seed).permutation(len(group))
        unit = np.arange(len(group)) if clusters is None else pd.factorize(clusters[order])[0]
        # A cluster is dealt as a member of its rarest group, which has the fewest to spare.
        rarest_first = np.argsort(np.bincount(group)[group[order]], kind="stable")
        dealt_as = group[order][rarest_first[first_of_each(unit[rarest_first])]]
        fold = np.empty_like(dealt_as)
        fold[np.argsort(dealt_as, kind="stable")] = np.arange(len(fold)) % N_FOLDS
        folds = cls(group, labels, clusters, order, fold[unit], seed)
        if not folds.large.any():
            raise InputError(
                f"{source} has no group with at least {MIN_GROUP} {folds._counted} and as many "
                "outside it. Use more data, or merge groups."
            )
        return folds

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.group)

    @cached_property
    def large(self) -> Bools:
        """Mark the groups with enough rows, or clusters, both inside and outside."""
        sides = (self.group == each for each in range(len(self.labels)))
        counts = [min(len(pd.unique(self._units[m])) for m in (side, ~side)) for side in sides]
        return np.array(counts) >= MIN_GROUP

    @property
    def _units(self) -> Ints:
        """What stays together: each row's cluster, or else the row itself."""
        return np.arange(len(self.group)) if self.clusters is None else self.clusters

    @cached_property
    def _each_cluster_of_one_group(self) -> bool:
        if self.clusters is None:
            return False
        return bool((self.group == self.group[first_of_each(self.clusters)][self.clusters]).all())

    @property
    def _counted(self) -> str:
        return "rows" if self.clusters is None else "clusters"

    @property
    def notes(self) -> list[Note]:
        """Say how the AUCs were made, and which groups are too small for one."""
        small = [label for label, ok in zip(self.labels, self.large, strict=True) if not ok]
        notes = [
            Note(
                f"{len(self.group):,} rows, in {N_FOLDS} folds. An AUC of 0.5 is guessing.", "folds"
            )
        ]
        if len(self.labels) > 2:
            notes.append(
                Note(
                    "Each group is told from the rest, and the AUCs are weighted by size.",
                    "one_against_rest",
                )
            )
        if small:
            notes.append(
                Note(
                    f"Groups with under {MIN_GROUP} {self._counted} have no AUC: "
                    f"{listing(small, 30)}.",
                    "small_groups",
                    "caution",
                )
            )
        return notes

    def guess(self, clues: list[Clue], *, shuffle_each: bool = False) -> Guesses:
        """Cross-validate a learner for each group; if asked, also with each clue shuffled."""
        shuffles = [None, *(range(len(clues)) if shuffle_each else ())]
        aucs, n_folds = np.zeros((len(shuffles), len(self.labels))), np.zeros(len(self.labels))
        ranks = np.zeros((len(self.group), len(self.labels)))
        for target, test, adversary in self._fits(clues, forward=False):
            member = self.group[test] == target
            n_folds[target] += 1
            for i, shuffled in enumerate(shuffles):
                centred = _centred_ranks(adversary.guess(test, shuffled))
                aucs[i, target] += centred[member].mean() / (~member).sum()
                if shuffled is None:
                    ranks[test, target] = centred / len(test)
        aucs /= np.where(n_folds > 0, n_folds, np.nan)
        if len(self.labels) == 2:
            aucs[:, 0], ranks[:, 0] = aucs[:, 1], -ranks[:, 1]
        aucs = np.where(self.large, (0.5 + aucs).clip(0, 1), np.nan)
        return Guesses(aucs[0], aucs[1:], [self._design(*each) for each in enumerate(ranks.T)])

    def _design(self, target: int, ranks: Floats) -> Design:
        """The design of one group's AUC, which is a gap between two mean ranks."""
        if self.clusters is None:
            return INDEPENDENT
        ones = np.ones(len(ranks))
        rows = ClusteredRows(ones, ones, self.clusters)
        return rows.design_of_sum(ranks, self.group == target, (-1, 1))

    def p_value(self, clues: list[Clue], n_permutations: int) -> float:
        """Test whether the guesses beat chance, by shuffling the groups within folds.

        Each fold is guessed from earlier folds only. Cross-validated guesses would not do: two
        folds that each teach the other's learner agree by chance twice over.
        """
        ranks = np.zeros((len(self.group), len(self.labels)))
        for target, test, adversary in self._fits(clues, forward=True):
            ranks[test, target] = _centred_ranks(adversary.guess(test))
        rng, draws = np.random.default_rng(self.seed), range(n_permutations)
        shuffled, flipped = np.zeros((2, n_permutations))  # by how much each draw beats the truth
        for test in (self.order[self.fold == each] for each in range(1, N_FOLDS)):
            group = self.group[test]
            shuffled -= ranks[test, group].sum()
            if self.clusters is None:
                shuffled += [ranks[test, rng.permutation(group)].sum() for _ in draws]
                continue
            shuffle = ClusterShuffle(self.clusters[test])
            shuffled += [ranks[test, group[shuffle(rng)]].sum() for _ in draws]
            # Clusters of unequal sizes cannot be shuffled exactly, so their signs are flipped too.
            expected = ranks[test] @ np.bincount(group, minlength=len(self.labels)) / len(test)
            parts = np.bincount(shuffle.clusters, ranks[test, group] - expected)
            flipped += [parts @ rng.choice([-2.0, 0.0], len(parts)) for _ in draws]
        beaten = (shuffled >= 0).sum()
        if self.clusters is not None:
            beaten = max(beaten, (flipped >= 0).sum())
        return float((1 + beaten) / (1 + n_permutations))

    def by_group(
        self, clues: list[Clue], guesses: Guesses, confidence: float, comparisons: int = 1
    ) -> pd.DataFrame:
        """Each group's AUC, with intervals that hold together."""
        z = critical_value(confidence, comparisons * len(self._targets()))
        inside, outside = self.sizes, len(self.group) - self.sizes
        # An AUC varies no more than a proportion in the smaller side (Birnbaum and Klose).
        # Near one half, cross-validation doubles its variance, and that may be more still.
        sizes = np.minimum(np.minimum(inside, outside), 1.5 * inside * outside / len(self.group))
        if len(clues) == 1:
            sizes = sizes / [self._untied(clues[0], g) for g in range(len(self.labels))]
        limits = [p.interval(z) for p in map(Proportion, guesses.aucs, sizes, guesses.designs)]
        columns = {"n": inside, "auc": guesses.aucs}
        columns |= dict(zip(("auc_low", "auc_high"), np.transpose(limits), strict=True))
        return pd.DataFrame(columns, index=flat_index(self.labels).rename("group"))

    def overall(self, by_group: Floats) -> Floats:
        """The mean over the groups in the last axis, weighted by their size."""
        return np.asarray(np.average(by_group[..., self.large], -1, self.sizes[self.large]))

    def _untied(self, clue: Clue, target: int) -> float:
        """The share of a rank test's variance that ties leave, erring high for a small group."""
        member = self.group == target
        sides = clue.codes, clue.codes[member], clue.codes[~member]
        shares = (
            1 - ((np.bincount(each) / len(each)) ** 3).sum() + 6 / len(each) for each in sides
        )
        return min(1.0, float(max(shares)))

    def _targets(self) -> list[int]:
        """List the groups to guess. Of two, guessing one is guessing both."""
        return [1] if len(self.labels) == 2 else np.flatnonzero(self.large).tolist()

    def _fits(self, clues: list[Clue], forward: bool) -> Iterator[tuple[int, Ints, Adversary]]:
        """Fit a learner for each group and fold: on the others, or if `forward` earlier ones."""
        tasks = [(g, each) for g in self._targets() for each in range(int(forward), N_FOLDS)]
        with progress(len(tasks), "Guessing the group", "fit") as bar:
            for target, each in tasks:
                train = self.order[self.fold < each if forward else self.fold != each]
                test, member = self.order[self.fold == each], self.group == target
                if len(clues) == 1 and self._each_cluster_of_one_group:
                    # The smoothing would take a person's repeated rows for a pattern.
                    train = train[first_of_each(pd.factorize(self._units[train])[0])]
                # Clusters that hold several groups can leave a fold without one of them.
                if all(0 < member[rows].sum() < len(rows) for rows in (train, test)):
                    yield target, test, Adversary.fit(clues, train, member, self.seed, self._units)
                bar.update()


def _centred_ranks(scores: Floats) -> Floats:
    return np.asarray(rankdata(scores) - (len(scores) + 1) / 2)
