"""A quick search for whatever the parents still predict in a fit's residuals."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.encoding.columns import Column

_SINGLES = 48  # functions of one parent, over all parents
_MOST_WAVES = 16  # of one parent
_PAIRED = 14  # functions that enter products of three and four
_SHORTLIST = 48
_MOST_TERMS = 16


class Departure(NamedTuple):
    """The log-likelihood that a better fit could gain for each row, and the parents involved."""

    gain: float
    parents: tuple[int, ...] = ()


class Screen:
    """Score tests of products of up to four waves in the parents' ranks, or of their labels."""

    def __init__(self, parents: Sequence[Column], x: Floats, weights: Floats) -> None:
        self.weights = weights
        each = [_waves(p, values, len(parents)) for p, values in zip(parents, x.T, strict=True)]
        singles = sorted((k, i) for i, waves in enumerate(each) for k in range(len(waves)))
        singles = singles[:_SINGLES]
        paired = [(k, i) for k, i in singles if not k or parents[i].unordered][:_PAIRED]
        pairs = [(a, b) for a, b in combinations(paired, 2) if a[1] != b[1]]
        products = [(), *((single,) for single in singles), *pairs]
        self.involved = [[i for _, i in product] for product in products]
        self.halves = np.ones((len(products), len(x)), np.float32)
        for row, product in zip(self.halves, products, strict=True):
            for k, i in product:
                row *= each[i][k]
        self._even = self._sizes(np.ones(len(x)))

    def departure(self, residuals: Floats, variances: Floats | None = None) -> Departure:
        """`variances` are the residuals' under the fit; by default, one."""
        halves, scores = self.halves, (self.weights * residuals).astype(np.float32)
        sizes = self._even if variances is None else self._sizes(variances)
        strengths = np.triu(((halves * scores) @ halves.T) ** 2 / sizes)
        strengths[0, 0] = np.inf
        price = 2 * np.log(strengths.size / 2) + 2  # which the best of so many seldom reaches
        best = np.argsort(-strengths.round(2), axis=None, kind="stable")[:_SHORTLIST]
        left, right = np.unravel_index(best, strengths.shape)
        terms = (halves[left] * halves[right]).astype(float)
        weights = self.weights if variances is None else self.weights * variances
        taken, gain = _forward((terms * weights) @ terms.T, terms @ scores, price)
        parents = (i for t in taken for half in (left[t], right[t]) for i in self.involved[half])
        return Departure(gain / 2 / self.weights.sum(), tuple(dict.fromkeys(parents)))

    def _sizes(self, variances: Floats) -> Floats:
        roots = self.halves**2 * np.sqrt(self.weights * variances).astype(np.float32)
        return np.asarray(roots @ roots.T + 1)


def _waves(parent: Column, values: Floats, n_parents: int) -> Floats:
    """By function and row, centred; the smoothest or the commonest first."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    order = np.arange(min(len(counts) - 1, _MOST_WAVES, 2 * _SINGLES // n_parents))[:, None]
    if parent.unordered:
        table = 1.0 * (order == np.arange(len(counts)))
    else:
        angles = np.pi * (counts.cumsum() - counts / 2) / len(values)
        table = np.cos(((order + 1) * angles).astype(np.float32))
    table -= (table @ counts / len(values))[:, None]
    return np.asarray((2 * table).astype(np.float32).take(codes, axis=1))


def _forward(moments: Floats, scores: Floats, price: float) -> tuple[Ints, float]:
    """The terms after the intercept that pay their price in turn, and the deviance left over."""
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
