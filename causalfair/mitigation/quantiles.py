"""Ranks within a group, and every group's quantile at a rank."""

import numpy as np

from causalfair._utils.arrays import Bools, Floats, Ints


class GroupQuantiles:
    """The training values of one number, by group."""

    def __init__(self, values: Floats, groups: Ints) -> None:
        self.samples = [np.sort(values[groups == group]) for group in range(groups.max() + 1)]
        self.shares = np.bincount(groups) / len(groups)

    def rank_intervals(self, values: Floats, groups: Ints) -> tuple[Floats, Floats]:
        """The share of its group below each value, and the share tied with it.

        A value that is not tied with several has no interval: its rank is its middle.
        """
        low, width = np.empty(len(values)), np.empty(len(values))
        for group, sample in enumerate(self.samples):
            rows = groups == group
            below = np.searchsorted(sample, values[rows], side="left")
            equal = np.searchsorted(sample, values[rows], side="right") - below
            low[rows] = (below + 0.5 * (equal == 1)) / len(sample)
            width[rows] = np.where(equal > 1, equal, 0) / len(sample)
        return low, width

    def ranks(self, values: Floats, groups: Ints, uniforms: Floats) -> Floats:
        low, width = self.rank_intervals(values, groups)
        return low + uniforms * width

    def undecided(self, values: Floats, groups: Ints) -> Bools:
        """Whether the draw of a rank decides where each value goes."""
        low, width = self.rank_intervals(values, groups)
        return np.asarray((self.at(low + width / 1000) != self.at(low + width)).any(axis=0))

    def at(self, ranks: Floats) -> Floats:
        """Every group's empirical quantile at each rank; a row per group."""
        # The allowance keeps a rank of exactly k / n from rounding up to the next value.
        positions = [np.ceil(ranks * len(s) - 1e-9).astype(np.intp) - 1 for s in self.samples]
        return np.array([s[p.clip(0)] for s, p in zip(self.samples, positions, strict=True)])
