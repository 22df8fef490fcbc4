"""Trying a flexible rival on part of the rows, and judging it on the others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.weights import variance
from causalfair.inputs.errors import listing
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.flexible.index import Index, LossOf
from causalfair.mechanisms.flexible.screen import Departure, Screen

CLEARLY = 2.0  # standard errors
_FEWEST_ROWS = 200
_FEW_ROWS, _SCREENED_ROWS, _MOST_ROWS = 4000, 8000, 24_000
_MOST_INTERACTING = 6
_POOR = 0.04  # log-likelihood for each row; a centre that is off by 0.28 of the spread costs that


def can_be_checked(sample: Sample) -> bool:
    return bool(sample.parents) and sample.effective_size >= _FEWEST_ROWS


class Lesson(NamedTuple):
    """What an index is to learn."""

    role: str
    targets: Callable[[Sample], Floats]
    loss: LossOf
    parents: tuple[int, ...]

    def started(self, rows: "Rows") -> Index:
        few = rows.few
        return Index.learned(self.role, few, self.targets(few), self.loss, self.parents)

    def continued(self, index: Index, rows: Sample) -> Index:
        return index.continued(rows, self.targets(rows), self.loss)


@dataclass(frozen=True)
class Rows:
    """A sample's parts. They are drawn at random, since its rows are sorted by their values."""

    every: Sample
    needed: Ints  # rows that a trial must have

    @cached_property
    def _order(self) -> Ints:
        order = np.random.default_rng(0).permutation(len(self.every))
        return np.append(self.needed, order[~np.isin(order, self.needed)])[:_MOST_ROWS]

    @property
    def _n_tried(self) -> int:
        return len(self._order) * 3 // 4

    def _part(self, start: int, stop: int | None) -> Sample:
        return self.every.take(np.sort(self._order[start:stop]))

    @cached_property
    def few(self) -> Sample:
        return self._part(0, min(_FEW_ROWS, self._n_tried))

    @cached_property
    def trial(self) -> Sample:
        return self._part(0, self._n_tried)

    @cached_property
    def held_out(self) -> Sample:
        return self._part(self._n_tried, None)

    @cached_property
    def most(self) -> Sample:
        return self._part(0, None)

    @cached_property
    def screened(self) -> Sample:
        return self._part(-_SCREENED_ROWS, None)

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.every.parents, self.screened.x, self.screened.effective_weights)

    def with_products(self, found: Iterable[Departure]) -> Self | None:
        """Rows whose fits are offered the products of the implicated parents, if there are several.

        Where a product is the truth, it is twice as precise as a network, and it can be read.
        """
        parents = dict.fromkeys(i for each in sorted(found, reverse=True) for i in each.parents)
        every = replace(self.every, interacting=tuple(parents)[:_MOST_INTERACTING])
        return replace(self, every=every) if len(parents) > 1 else None

    def prefer(self, rival: Floats, own: Floats, margin: float = CLEARLY) -> bool:
        """From held-out log-likelihoods."""
        gains, rows = np.nan_to_num(rival - own).clip(-10, 10), self.held_out
        error = np.sqrt(variance(gains, rows.weights) / rows.effective_size)
        return bool(np.average(gains, weights=rows.weights) > margin * error)

    def misfit(self, departures: dict[str, Departure]) -> str:
        what, worst = max(departures.items(), key=lambda item: item[1].gain)
        if worst.gain < _POOR:
            return ""
        names = [self.every.parents[i].name for i in worst.parents[:3]]
        return f"misses how its {what} on {listing(names)}"
