"""How well the group can be guessed for people whom the learner has not seen."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair._utils.progress import progress
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import read_groups
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.metrics.intervals import Proportion, critical_value
from causalfair.metrics.proxy.adversary import Adversary, Clue

N_FOLDS = 5
MIN_GROUP = 10


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows dealt into folds, each group evenly. A group is told from all the others."""

    group: Ints
    labels: list[Hashable]
    order: Ints  # the rows, shuffled
    fold: Ints  # for each place in `order`
    seed: int

    @classmethod
    def deal(cls, sensitive: pd.DataFrame, source: str, seed: int) -> Self:
        group, labels = read_groups(sensitive, source)
        order, fold = np.random.default_rng(seed).permutation(len(group)), np.empty_like(group)
        fold[np.argsort(group[order], kind="stable")] = np.arange(len(group)) % N_FOLDS
        folds = cls(group, labels, order, fold, seed)
        if not folds.large.any():
            raise InputError(
                f"{source} has no group with at least {MIN_GROUP} rows and as many outside it. "
                "Use more data, or merge groups."
            )
        return folds

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.group)

    @property
    def large(self) -> Bools:
        return np.asarray(np.minimum(self.sizes, len(self.group) - self.sizes) >= MIN_GROUP)

    @property
    def notes(self) -> list[Note]:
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
                    f"Groups with under {MIN_GROUP} rows have no AUC: {listing(small, 30)}.",
                    "small_groups",
                    "caution",
                )
            )
        return notes

    def aucs(self, clues: list[Clue], *, shuffle_each: bool = False) -> Floats:
        """By group, the mean over folds; in further rows, with each clue in turn shuffled."""
        shuffles = [None, *(range(len(clues)) if shuffle_each else ())]
        aucs = np.zeros((len(shuffles), len(self.labels)))
        for target, test, adversary in self._fits(clues, forward=False):
            member = self.group[test] == target
            for i, shuffled in enumerate(shuffles):
                excess = _centred_ranks(adversary.guess(test, shuffled))[member].mean()
                aucs[i, target] += excess / (~member).sum() / N_FOLDS
        if len(self.labels) == 2:
            aucs[:, 0] = aucs[:, 1]
        return np.where(self.large, (0.5 + aucs).clip(0, 1), np.nan)

    def p_value(self, clues: list[Clue], n_permutations: int) -> float:
        """Shuffle the groups within folds, each guessed from earlier folds only.

        Cross-validated guesses would not do: two folds that each teach the other's learner
        agree by chance twice over.
        """
        ranks = np.zeros((len(self.group), len(self.labels)))
        for target, test, adversary in self._fits(clues, forward=True):
            ranks[test, target] = _centred_ranks(adversary.guess(test))
        rng, gain = np.random.default_rng(self.seed), np.zeros(n_permutations)
        for test in (self.order[self.fold == each] for each in range(1, N_FOLDS)):
            group = self.group[test]
            gain += [ranks[test, rng.permutation(group)].sum() for _ in range(n_permutations)]
            gain -= ranks[test, group].sum()
        return float((1 + (gain >= 0).sum()) / (1 + n_permutations))

    def by_group(
        self, clues: list[Clue], aucs: Floats, confidence: float, comparisons: int = 1
    ) -> pd.DataFrame:
        """Each group's AUC, with intervals that hold together."""
        z = critical_value(confidence, comparisons * len(self._targets()))
        inside, outside = self.sizes, len(self.group) - self.sizes
        # An AUC varies no more than a proportion in the smaller side (Birnbaum and Klose).
        # Near one half, cross-validation doubles its variance, and that may be more still.
        sizes = np.minimum(np.minimum(inside, outside), 1.5 * inside * outside / len(self.group))
        if len(clues) == 1:
            sizes = sizes / [self._untied(clues[0], g) for g in range(len(self.labels))]
        limits = [Proportion(auc, n).interval(z) for auc, n in zip(aucs, sizes, strict=True)]
        columns = {"n": inside, "auc": aucs}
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
        return [1] if len(self.labels) == 2 else np.flatnonzero(self.large).tolist()

    def _fits(self, clues: list[Clue], forward: bool) -> Iterator[tuple[int, Ints, Adversary]]:
        tasks = [(g, each) for g in self._targets() for each in range(int(forward), N_FOLDS)]
        with progress(len(tasks), "Guessing the group", "fit") as bar:
            for target, each in tasks:
                train = self.order[self.fold < each if forward else self.fold != each]
                adversary = Adversary.fit(clues, train, self.group == target, self.seed)
                yield target, self.order[self.fold == each], adversary
                bar.update()


def _centred_ranks(scores: Floats) -> Floats:
    return np.asarray(rankdata(scores) - (len(scores) + 1) / 2)
