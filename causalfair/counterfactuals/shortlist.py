"""A list with a fixed number of places, filled by the best scores in each pool.

A person's rank is one more than the number of others in their pool who score better, and they are
on the list if it is within the places. So everyone who ties for the last place is on it, and the
order of the rows decides nothing. Here a *merit* is a score, signed so that more is better.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import flat_index, group_codes

_TIED = 1e-12  # of the typical score; equal rows' scores can differ so much between batches


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Everyone who competes for a place: pool by pool, and the best first."""

    within: tuple[Hashable, ...]  # the columns that name a pool
    labels: pd.Index  # of the pools
    places: Ints  # by pool; no more than it has people
    pools: Ints
    merits: Floats
    audited: Bools  # the others are of unknown group
    slack: float  # merits that are closer than this are tied

    @classmethod
    def of(cls, top_k: float, keys: pd.DataFrame, merits: Floats, audited: Bools) -> Self:
        """Rank people in the pools that the columns of `keys` name. A share is rounded up."""
        if gaps := [name for name, values in keys.items() if values.hasnans]:
            raise InputError(f"The pool is missing for some rows of {listing(gaps)}. Name each.")
        pools, labels = group_codes(keys)
        sizes, order = np.bincount(pools), np.lexsort([-merits, pools])
        wanted = np.ceil(top_k * sizes * (1 - 1e-12)) if top_k < 1 else top_k
        places = np.minimum(wanted, sizes).astype(np.intp)
        ranked = pools[order], merits[order], audited[order]
        slack = _TIED * float(np.median(np.abs(merits)))
        return cls(tuple(keys.columns), flat_index(labels), places, *ranked, slack)

    @property
    def length(self) -> int:
        """The places in all pools."""
        return int(self.places.sum())

    @property
    def n_listed(self) -> int:
        """How many are on the list, which is more than its length where the last place is tied."""
        return int((self.merits >= self._at(self.places - 1)[self.pools] - self.slack).sum())

    def pools_of(self, rows: pd.DataFrame) -> Ints:
        """Find the pool of each of some rows."""
        codes, labels = group_codes(rows[list(self.within)])
        found: Ints = self.labels.get_indexer(flat_index(labels))
        if (found < 0).any():
            raise InputError(f"The pool {labels[found.argmin()]!r} was not among those ranked.")
        return found[codes]

    def bars(self, pools: Ints, merits: Floats) -> Floats:
        """Give the merit that each person needs for a place, while the others stay as they are.

        That is the last one on the list or, for someone who is on it, the first one off it.
        """
        last_in, first_out = (self._at(self.places + step)[pools] - self.slack for step in (-1, 0))
        return np.where(merits >= last_in, first_out, last_in)

    def ranks(self, pools: Ints, merits: Floats, real: Floats) -> Ints:
        """Rank people with some `merits` among the others, apart from their own `real` merits."""
        beaten_by = merits + self.slack
        ahead = np.searchsorted(_keys(self.pools, self.merits), _keys(pools, beaten_by))
        return np.asarray(1 + ahead - self._starts[pools] - (real > beaten_by))

    def shares(self, pools: Ints, merits: Floats) -> tuple[Floats, Floats]:
        """Rank everyone anew, and give each person's share of a place and their exposure.

        Exposure is 1 / log2(1 + position). People who tie share both evenly, so the first add up
        to the list's length.
        """
        order = np.lexsort([-merits, pools])
        pools, merits = pools[order], merits[order]
        position = np.arange(1, len(pools) + 1) - self._starts[pools]
        tie = np.r_[0, (np.diff(pools) > 0) | (-np.diff(merits) > self.slack)].cumsum()
        shared = np.empty((2, len(order)))
        worth = position <= self.places[pools], 1 / np.log2(1 + position)
        for own, each in zip(shared, worth, strict=True):
            own[order] = (np.bincount(tie, each) / np.bincount(tie))[tie]
        return shared[0], shared[1]

    @property
    def _starts(self) -> Ints:
        """Where each pool starts, and where the last one ends."""
        return np.searchsorted(self.pools, np.arange(len(self.places) + 1))

    def _at(self, positions: Ints) -> Floats:
        """Give the merit at a position in each pool, from 0; past its end, any merit beats it."""
        starts = self._starts
        found = self.merits.take(starts[:-1] + positions, mode="clip")
        return np.where(positions < np.diff(starts), found, -np.inf)


def _keys(pools: Ints, merits: Floats) -> Any:
    """Pack a pool and a merit into a complex number, since NumPy orders those part by part."""
    return pools - 1j * merits
