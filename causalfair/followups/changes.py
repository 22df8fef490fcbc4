"""How the gaps between groups differ from one period or segment to another.

No equation is fitted. Each figure is, to first order, a weighted sum of its rows' noise, so one
covariance by cluster gives the error of every change, also where the same people recur.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse, stats
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import Bools, Floats, Ints, spread_sample
from causalfair._utils.weights import effective_size
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.verdict import ALPHA, GroupComparison, features_of
from causalfair.stats.adjustment import AdjustedMeans, Adjustment, Confounder

FEWEST_ROWS = 30  # of each of two groups, for a period to be compared with others
FIGURES = ("gap", "treatment", "impact_ratio")

# Each change, as weights on the figures.
_CHANGES = {
    "gap": (1, 0, 0),
    "who_applied": (1, -1, 0),
    "treatment": (0, 1, 0),
    "impact_ratio": (0, 0, 1),
}
_HEAVIEST = 8.0  # how many times their own weight a row may get, to even out who applied
_FITTED_ROWS = 20_000
_SIMULATED = 20_000
_ROUNDING = 1e-7  # of a standard error that is the root of a computed variance


class _Figure(NamedTuple):
    """An estimate, and for some rows their weight in it and their noise."""

    value: float
    rows: Ints
    pulls: Floats
    noise: Floats


@dataclass(frozen=True, eq=False)
class Gaps:
    """Each group's gaps to a reference group, in each period with enough people of both.

    ``gap`` is how much better off the reference is. ``treatment`` is the same among people alike
    in the confounders, in a population that has the same mix of those in every period.
    """

    cells: pd.DataFrame  # period, group, size, and the freedom of its errors
    values: Floats  # by cell and figure
    covariance: Floats  # of `values`, flattened
    imbalance: float  # the largest difference in the mix that weights left, in standard deviations

    @classmethod
    def of(
        cls, question: Question, period: Ints, reference: int, level: int, column: Hashable | None
    ) -> Self:
        """Estimate the gaps. The impact ratio is of those with at least a `level`."""
        comparison = GroupComparison(question, question.cluster_codes, question.scores)
        confounders, clusters = comparison.with_accepted(but=column), comparison.clusters
        group, weights, rule = question.groups.of_row, question.weights, question.rule
        outcome = question.levels if rule.decides else rule.sign * question.scores
        evened, imbalance = _evened(confounders, group, period, weights)
        cells, figures = [], list[_Figure]()
        for each in range(period.max() + 1):
            rows = np.flatnonzero(period == each)
            members = {g: rows[group[rows] == g] for g in np.unique(group[rows]).tolist()}
            members = {
                g: m for g, m in members.items() if effective_size(weights[m]) >= FEWEST_ROWS
            }
            if reference not in members or len(members) < 2:
                continue
            fit = _regression(confounders, rows, question, outcome, evened, clusters)
            for own in members.keys() - {reference}:
                pair = members[reference], members[own]
                gap = treatment = _difference(outcome, weights, *pair)
                if fit is not None:
                    contrast = np.subtract(*np.eye(len(question.groups))[[reference, own]])
                    value = fit.contrasts(contrast[None]).estimates[0, 0]
                    treatment = _Figure(value, rows, *fit.error_terms(contrast))
                figures += [
                    gap,
                    treatment,
                    _ratio((question.levels >= level) * 1.0, weights, *pair),
                ]
                freedom = min(len(np.unique(clusters[side])) for side in pair) - 1
                cells.append((each, own, len(pair[1]), max(freedom, 1)))
        table = pd.DataFrame(cells, columns=["period", "group", "size", "freedom"], dtype=int)
        values = np.array([each.value for each in figures]).reshape(-1, len(FIGURES))
        return cls(table, values, _covariance(figures, question, clusters), imbalance)

    def intervals(self) -> Floats:
        """Give each figure with the ends of a 95% interval of its own, by end, cell and figure."""
        errors = np.sqrt(self.covariance.diagonal()).reshape(self.values.shape)
        reach = stats.t.isf(ALPHA / 2, self.cells[["freedom"]].to_numpy()) * errors
        return np.array([self.values, self.values - reach, self.values + reach])

    def changes(self, baselines: Bools) -> pd.DataFrame:
        """Set each cell against its group's cells in the periods that `baselines` marks for it.

        One period that stands out would make the rest differ from a pooled baseline too. So the
        clearest change leaves such baselines, until no further one is found.
        """
        period, group, size, _ = self.cells.to_numpy().T
        others = baselines[np.ix_(period, period)] * np.equal.outer(group, group) * size
        pooled, settled = baselines.sum(axis=1).max() > 1, np.zeros(len(period), dtype=bool)
        while True:
            table, clarity = self._against(others)
            clarity[settled] = 0
            if not (pooled and (clarity > 1).any()):
                return table[others.any(axis=1)]
            settled[clearest := clarity.argmax()] = True
            others[~settled, clearest] = 0

    def _against(self, others: Floats) -> tuple[pd.DataFrame, Floats]:
        """Compare each cell with a weighted mean of `others`, in intervals that all hold at 95%.

        Also returns how many times its margin each cell's clearest change is.
        """
        totals = others.sum(axis=1, keepdims=True)
        between = (np.eye(len(others)) - others / np.maximum(totals, 1)) * (totals > 0)
        contrasts, values = np.kron(between, list(_CHANGES.values())), self.values.ravel()
        known = ~((contrasts != 0) @ np.isnan(values))
        spectrum, axes = np.linalg.eigh(self.covariance)
        roots = contrasts @ (axes * np.sqrt(spectrum.clip(0)))
        errors = np.linalg.norm(roots, axis=1)
        # Some changes have no error but for rounding: without confounders, who applied is one.
        sizes = np.nan_to_num(np.abs(self.values)).max(axis=0, initial=0)
        sizes = np.tile(sizes, len(others)) + np.sqrt(self.covariance.diagonal())
        rounding = np.maximum(_ROUNDING * np.abs(contrasts) @ sizes, np.finfo(float).tiny)
        tested = known & (errors > rounding)
        found = contrasts @ np.nan_to_num(values)
        found = np.where(known, np.where(np.abs(found) > rounding, found, 0), np.nan)
        draws = np.random.default_rng(0).standard_normal((len(spectrum), _SIMULATED))
        largest = np.abs((roots[tested] / errors[tested, None]) @ draws).max(axis=0, initial=0)
        tail = stats.norm.sf(np.quantile(largest, 1 - ALPHA))
        reach = tested * errors * stats.t.isf(tail, self.cells["freedom"].repeat(len(_CHANGES)))
        # Of changes without error, the largest is the clearest.
        clarity = np.nan_to_num(np.abs(found)) / np.maximum(reach, rounding)
        clarity = clarity.reshape(-1, len(_CHANGES)).max(axis=1, initial=0)
        names = [name + end for name in _CHANGES for end in ("", "_low", "_high")]
        figures = np.column_stack([found, found - reach, found + reach]).reshape(-1, len(names))
        index = pd.MultiIndex.from_frame(self.cells[["period", "group"]])
        return pd.DataFrame(figures, index, names).assign(changed=clarity > 1), clarity


def _regression(
    confounders: list[Confounder],
    rows: Ints,
    question: Question,
    outcome: Floats,
    weights: Floats,
    clusters: Ints,
) -> AdjustedMeans | None:
    """Regress some rows' outcome on their groups and confounders; None if they have none."""
    own = [Confounder(c.values[rows], c.unordered) for c in confounders if np.ptp(c.values[rows])]
    if not own:
        return None
    group, response = question.groups.of_row[rows], outcome[rows, None]
    adjustment = Adjustment(own, group, response, weights[rows], pd.factorize(clusters[rows])[0])
    return AdjustedMeans(adjustment, group, len(question.groups), response)


def _mean(values: Floats, weights: Floats, rows: Ints) -> _Figure:
    pulls = weights[rows] / weights[rows].sum()
    # About the first value, so that equal values leave no rounding error to be taken for noise.
    mean = values[rows[0]] + pulls @ (values[rows] - values[rows[0]])
    return _Figure(mean, rows, pulls, values[rows] - mean)


def _joined(value: float, one: _Figure, other: _Figure, slopes: tuple[float, float]) -> _Figure:
    """Make a figure of two means, given how it changes with each."""
    pulls = np.r_[slopes[0] * one.pulls, slopes[1] * other.pulls]
    return _Figure(value, np.r_[one.rows, other.rows], pulls, np.r_[one.noise, other.noise])


def _difference(values: Floats, weights: Floats, reference: Ints, members: Ints) -> _Figure:
    base, own = _mean(values, weights, reference), _mean(values, weights, members)
    return _joined(base.value - own.value, base, own, (1, -1))


def _ratio(values: Floats, weights: Floats, reference: Ints, members: Ints) -> _Figure:
    base, own = _mean(values, weights, reference), _mean(values, weights, members)
    if base.value == 0:
        return _joined(np.nan, base, own, (0, 0))
    ratio = own.value / base.value
    return _joined(ratio, base, own, (-ratio / base.value, 1 / base.value))


def _covariance(figures: list[_Figure], question: Question, clusters: Ints) -> Floats:
    """Give the clustered covariance of all figures.

    The people of a small period may happen to get the same decision. So a variance is at least
    what it would be if their noise were that of their group in all periods.
    """
    if not figures:
        return np.zeros((0, 0))
    rows, pulls, noise = (np.concatenate(each) for each in list(zip(*figures, strict=True))[1:])
    figure = np.repeat(np.arange(len(figures)), [len(each.rows) for each in figures])
    terms = sparse.csr_array((pulls * noise, (clusters[rows], figure)))
    covariance = (terms.T @ terms).toarray()
    if question.rule.decides:
        kinds = question.groups.of_row[rows] * len(FIGURES) + figure % len(FIGURES)
        usual = pd.Series(noise**2).groupby(kinds).transform("mean").to_numpy()
        lacking = np.sqrt(np.bincount(figure, pulls**2 * (usual - noise**2)).clip(0))
        # That noise moves a cell's figures together: its gaps one way, and its ratio the other.
        by_cell = lacking.reshape(-1, len(FIGURES)) * [1, 1, -1]
        covariance += linalg.block_diag(*(np.outer(each, each) for each in by_cell))
    return np.asarray(covariance)


def _evened(
    confounders: list[Confounder], group: Ints, period: Ints, weights: Floats
) -> tuple[Floats, float]:
    """Weight each group's people in each period to resemble the group in all periods.

    Also returns the largest difference in a confounder's mean that is left beyond chance.
    """
    columns = [each for confounder in confounders for each in features_of(confounder)]
    if not columns:
        return weights, 0.0
    plain = np.column_stack(columns)
    plain = (plain - plain.mean(axis=0)) / plain.std(axis=0)
    table = np.column_stack([plain, *(each**2 / 2 for each in columns if np.ptp(each) > 1)])
    evened, imbalance = weights.copy(), 0.0
    for members in (np.flatnonzero(group == each) for each in np.unique(group)):
        members = members[weights[members] > 0]
        codes, own = np.unique(period[members], return_inverse=True)[1], weights[members]
        if len(members) < 2 * FEWEST_ROWS or codes.max() == 0:
            continue
        # Sorted, so that the rows' order does not choose the sample; every period is in it.
        order = np.lexsort([*table[members].T, codes])
        some = np.union1d(order[spread_sample(len(order), _FITTED_ROWS)], np.unique(codes, True)[1])
        model = LogisticRegression(max_iter=1000)
        model.fit(table[members[some]], codes[some], own[some] / own.mean())
        chances = model.predict_proba(table[members])[np.arange(len(members)), codes]
        shares = np.bincount(codes, own) / own.sum()
        evened[members] = own * np.minimum(shares[codes] / chances, _HEAVIEST)
        usual = np.average(plain[members], axis=0, weights=own)
        for rows in (members[codes == each] for each in range(len(shares))):
            left = np.abs(np.average(plain[rows], axis=0, weights=evened[rows]) - usual).max()
            imbalance = max(imbalance, left - 3 / np.sqrt(effective_size(evened[rows])))
    return evened, imbalance
