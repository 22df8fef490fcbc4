"""Screening a fit's residuals for a missed pattern, and judging a rival on held-out rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from causalfair._utils.arrays import Floats, Ints, ranked
from causalfair._utils.weights import variance
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import listing
from causalfair.mechanisms.cases import Runs, Sample
from causalfair.mechanisms.flexible.index import LearnedIndex, LossOf

_SINGLES = 48  # functions of one parent, over all parents
_MOST_WAVES = 16  # of one parent
_PAIRED = 14  # functions that enter products of three and four
_SHORTLIST = 48
_MOST_TERMS = 16

CLEARLY = 2.0  # standard errors
_FEWEST_ROWS = 200
_FEW_ROWS, _SCREENED_ROWS, _MOST_ROWS = 4000, 8000, 24_000
_MOST_INTERACTING = 6
_POOR = 0.04  # log-likelihood for each row; a centre that is off by 0.28 of the spread costs that


class Departure(NamedTuple):
    """The log-likelihood that a better fit could gain for each row, and the parents involved."""

    gain: float
    parents: tuple[int, ...] = ()


class ResidualScreen:
    """Searches a fit's residuals for whatever the parents still predict.

    It makes score tests of products of up to four factors, each a cosine of a parent's ranks or the
    indicator of a label.
    """

    def __init__(self, parents: Sequence[Column], x: Floats, weights: Floats) -> None:
        self.weights, self.runs = weights, Runs(x)
        each = [
            _waves(parent, values, self.runs.sizes, len(parents))
            for parent, values in zip(parents, self.runs.x.T, strict=True)
        ]
        singles = sorted((k, i) for i, waves in enumerate(each) for k in range(len(waves)))
        singles = singles[:_SINGLES]
        paired = [(k, i) for k, i in singles if not k or parents[i].unordered][:_PAIRED]
        pairs = [(a, b) for a, b in combinations(paired, 2) if a[1] != b[1]]
        products = [(), *((single,) for single in singles), *pairs]
        self.involved = [[i for _, i in product] for product in products]
        self.halves = np.ones((len(products), len(self.runs.x)), np.float32)
        for row, product in zip(self.halves, products, strict=True):
            for k, i in product:
                row *= each[i][k]
        self._even = self._sizes(self.runs.summed(weights))

    def departure(self, residuals: Floats, variances: Floats | None = None) -> Departure:
        """Find the products that predict the residuals, and estimate what they would gain.

        `variances` are those of the residuals under the fit; by default, one.
        """
        halves, scores = self.halves, self.runs.summed(self.weights * residuals).astype(np.float32)
        weights = self.runs.summed(self.weights if variances is None else self.weights * variances)
        sizes = self._even if variances is None else self._sizes(weights)
        strengths = np.triu(((halves * scores) @ halves.T) ** 2 / sizes)
        strengths[0, 0] = np.inf
        price = 2 * np.log(strengths.size / 2) + 2  # which the best of so many seldom reaches
        if strengths.ravel()[1:].max(initial=0) < price / 2:
            return Departure(0.0)
        best = np.argsort(-strengths.round(2), axis=None, kind="stable")[:_SHORTLIST]
        left, right = np.unravel_index(best, strengths.shape)
        terms = (halves[left] * halves[right]).astype(float)
        taken, gain = _forward_selection((terms * weights) @ terms.T, terms @ scores, price)
        parents = (i for t in taken for half in (left[t], right[t]) for i in self.involved[half])
        return Departure(gain / 2 / self.weights.sum(), tuple(dict.fromkeys(parents)))

    def _sizes(self, weights: Floats) -> Floats:
        roots = self.halves**2 * np.sqrt(weights).astype(np.float32)
        return np.asarray(roots @ roots.T + 1)


def _waves(parent: Column, values: Floats, sizes: Ints, n_parents: int) -> Floats:
    """Compute centred functions of one parent, by function and run of `sizes` rows.

    They are cosines of its ranks, smoothest first, or indicators of its commonest labels.
    """
    codes = ranked(values)[1]
    counts = np.bincount(codes, sizes)
    order = np.arange(min(len(counts) - 1, _MOST_WAVES, 2 * _SINGLES // n_parents))[:, None]
    if parent.unordered:
        table = 1.0 * (order == np.arange(len(counts)))
    else:
        angles = np.pi * (counts.cumsum() - counts / 2) / counts.sum()
        table = np.cos(((order + 1) * angles).astype(np.float32))
    table -= (table @ counts / counts.sum())[:, None]
    return np.asarray((2 * table).astype(np.float32).take(codes, axis=1))


def _forward_selection(moments: Floats, scores: Floats, price: float) -> tuple[Ints, float]:
    """Add terms while each gains more than `price`; return them, and their net gain in deviance."""
    floor, taken, total, term = 1 + 1e-3 * np.diag(moments), list[int](), 0.0, 0
    for _ in range(_MOST_TERMS):
        share = moments[term] / (moments[term, term] + 1e-9)
        scores, moments = scores - share * scores[term], moments - np.outer(share, moments[term])
        gains = (scores**2 / (np.diag(moments) + floor)).round(2)
        if gains[term := int(gains.argmax())] < price:
            break
        taken.append(term)
        total += gains[term] - price / 2
    return np.array(taken, np.intp), total


def can_be_checked(sample: Sample) -> bool:
    """Whether a sample has parents, and enough rows to hold some out."""
    return bool(sample.parents) and sample.effective_size >= _FEWEST_ROWS


class Lesson(NamedTuple):
    """What an index is to learn: its targets, its loss, and the parents known to matter."""

    role: str
    targets: Callable[[Sample], Floats]
    loss: LossOf
    parents: tuple[int, ...]

    def started(self, rows: "SplitRows") -> LearnedIndex:
        """Train a first index on the few rows."""
        few = rows.few
        return LearnedIndex.learned(self.role, few, self.targets(few), self.loss, self.parents)

    def continued(self, index: LearnedIndex, rows: Sample) -> LearnedIndex:
        """Train an index further on these rows."""
        return index.continued(rows, self.targets(rows), self.loss)


@dataclass(frozen=True)
class SplitRows:
    """Splits a sample at random into the parts on which rivals are tried and judged.

    Of the `most` rows that are used, three quarters are the `trial` and the rest are `held_out`.
    `few` is a small part of the trial, for first fits, and `screened` is searched for patterns.
    """

    every: Sample
    needed: Ints  # rows that a trial must have

    @cached_property
    def _order(self) -> Ints:
        rng, n_rows = np.random.default_rng(0), len(self.every)
        order = (
            rng.permutation(n_rows)
            if n_rows <= _MOST_ROWS
            else rng.choice(n_rows, _MOST_ROWS, False)
        )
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
    def screen(self) -> ResidualScreen:
        return ResidualScreen(self.every.parents, self.screened.x, self.screened.effective_weights)

    def with_products(self, found: Iterable[Departure]) -> Self | None:
        """Return rows whose fits are offered products of the implicated parents; None for one.

        Where a product is the truth, it is twice as precise as a network, and it can be read.
        """
        parents = dict.fromkeys(i for each in sorted(found, reverse=True) for i in each.parents)
        every = replace(self.every, interacting=tuple(parents)[:_MOST_INTERACTING])
        return replace(self, every=every) if len(parents) > 1 else None

    def prefer(self, rival: Floats, own: Floats, margin: float = CLEARLY) -> bool:
        """Whether a rival's held-out log-likelihoods are higher by `margin` standard errors."""
        gains, rows = np.nan_to_num(rival - own).clip(-10, 10), self.held_out
        error = np.sqrt(variance(gains, rows.weights) / rows.effective_size)
        return bool(np.average(gains, weights=rows.weights) > margin * error)

    def misfit(self, departures: dict[str, Departure]) -> str:
        """Put the worst departure into words, if it is large enough to report."""
        what, worst = max(departures.items(), key=lambda item: item[1].gain)
        if worst.gain < _POOR:
            return ""
        names = [self.every.parents[i].name for i in worst.parents[:3]]
        return f"misses how its {what} on {listing(names)}"
