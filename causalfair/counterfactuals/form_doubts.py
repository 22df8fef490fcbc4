"""Doubts about the form of the equations, which a flag must survive.

Variants of a fit keep its terms, so they cannot show that a term is missing or should not be
there. Two such faults name the wrong people: an effect that is spread over everyone when it holds
in a few regions, and a shift by chance in a column that the group does not affect.
"""

from collections.abc import Hashable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats, Ints, spread_sample
from causalfair.counterfactuals.effects import effects_on, exceeds_limits, first_draws
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import Trial
from causalfair.counterfactuals.verdict import ALPHA, GroupComparison, moving_causes
from causalfair.engines.intervention import Intervention
from causalfair.engines.steps import MechanismStep
from causalfair.inputs.columns import Kind
from causalfair.mechanisms.base import Constant
from causalfair.mechanisms.gaps import with_recorded_part

_REGION_LEVELS = 20  # of a numeric confounder; one with more is cut into quartiles
_REGION_ROWS = 5  # of each group, in a region that counts
_SHIFTED_ROWS = 300
_TOGETHER = 0.01  # the p-value below which weak shifts are believed as a set


class Regions(NamedTuple):
    """The ranges of a confounder in which the data bear out a group's fitted effect."""

    column: Hashable
    edges: Floats  # between its encoded values
    borne_out: Bools  # by side, gains and then losses, and by range


class FormDoubts(NamedTuple):
    """What is in doubt about the equations that send one group to its comparison."""

    regions: Regions | None
    weak: tuple[Hashable, ...]  # the amounts whose shift may be chance

    def borne_out(self, question: Question, rows: Ints, side: Ints) -> Bools:
        """Mark those of some rows whose region bears out an effect on their side."""
        if self.regions is None:
            return np.ones(len(rows), dtype=bool)
        name, edges, borne_out = self.regions
        values = question.engine.schema_[name].encode(question.data[name].take(rows))
        return np.asarray(borne_out[side, np.searchsorted(edges, values)])

    def hold_without_weak(self, question: Question, rows: Ints, to: int) -> Bools:
        """Mark those of some rows who still pass a limit if the weak columns stay as they are."""
        if not (self.weak and len(rows)):
            return np.ones(len(rows), dtype=bool)
        held = {
            name: replace(step, mechanism=with_recorded_part(step.mechanism, Constant()))
            for name, step in _amounts(question).items()
            if name in self.weak
        }
        draws = np.full(len(question.data), first_draws(question))
        effects = effects_on(replace(question, replaced=held, draws=draws), rows, to)
        return exceeds_limits(question.settings, effects.mean, effects.flip)


def form_doubts(
    comparison: GroupComparison, trial: Trial, pairs: list[tuple[int, int]]
) -> dict[int, FormDoubts]:
    """Find the doubts for each of some pairs of a group and its comparison."""
    weak = _weak_amounts(comparison, pairs)
    return {
        group: FormDoubts(
            _regions(comparison, trial, group, to) if comparison.is_direct else None, own
        )
        for (group, to), own in zip(pairs, weak, strict=True)
    }


def _amounts(question: Question) -> dict[Hashable, MechanismStep]:
    """Get the steps of the continuous columns that a fitted equation moves on their own."""
    engine, causes = question.engine, moving_causes(question)
    change = Intervention(
        engine.graph, question.groups.columns, question.resolving, question.scorer.recorded
    )
    return {
        step.column.name: step
        for step in engine.steps(change, engine._nodes_in(question.data, question.inputs))
        if isinstance(step, MechanismStep)
        and step.column.name in causes
        and step.column.kind is Kind.CONTINUOUS
        and not step.column.derived
        and engine._chosen_mechanism(step.column.name) is None
    }


def _weak_amounts(
    comparison: GroupComparison, pairs: list[tuple[int, int]]
) -> list[tuple[Hashable, ...]]:
    """List, for each pair, the amounts whose shift would not earn a term in their equation.

    An equation always keeps the group, while its other terms must pass BIC. The smallest shift in
    an amount flips those next to the threshold for certain, so here the group must pass too, unless
    the weak shifts are too many for chance. Other columns give only small chances of a flip.
    """
    question = comparison.question
    if not (pairs and (names := list(_amounts(question)))):
        return [() for _ in pairs]

    def normal_scores(name: Hashable, values: Floats) -> Floats:
        column = question.engine.schema_[name]
        ranks = (column.counts.cumsum() - column.counts / 2) / column.counts.sum()
        scores = special.ndtri(np.interp(values, column.values, ranks))
        return np.where(column.gap_state(values) > 0, np.nan, scores) if column.gaps else scores

    facts = np.column_stack([normal_scores(name, comparison.values(name)[1]) for name in names])
    recorded = ~np.isnan(facts)
    errors = comparison.pair_errors(np.nan_to_num(facts)) / np.maximum(recorded.mean(axis=0), 1e-9)
    found, at = [], question.engine.schema_.positions(names)
    for group, to in pairs:
        members = np.flatnonzero(question.groups.of_row == group)
        rows = members[spread_sample(len(members), _SHIFTED_ROWS)]
        moved = question.simulation(rows, to).typical()[:, at]
        shifts = np.column_stack(list(map(normal_scores, names, moved.T))) - facts[rows]
        counted = np.maximum((~np.isnan(shifts)).sum(axis=0), 1)
        deviances = (
            np.nansum(shifts**2, axis=0) / counted / np.maximum(errors[group, to], 1e-9) ** 2
        )
        weak = deviances < np.log(
            len(members) + np.sum(comparison.cells.pairs[group, to][comparison.cells.of_row] > 0)
        )
        by_chance = weak.any() and stats.chi2.sf(deviances[weak].sum(), weak.sum()) > _TOGETHER
        found.append(tuple(compress(names, weak)) if by_chance else ())
    return found


def _regions(comparison: GroupComparison, trial: Trial, group: int, to: int) -> Regions | None:
    """Look for a confounder along which the equations misplace a group's effect.

    An effect that holds in a few regions is spread over all by an equation that lacks the right
    terms. So within each region, the fitted effect is set against the gap between real people.
    If they clearly part, only the regions whose own gap shows an effect bear it out.
    """
    reference, means, cells = comparison.question, comparison.means, comparison.cells
    response, changes = (1, trial.scores) if trial.decisions is None else (0, trial.decisions)
    adjusted = means.residuals[:, response] + means.means[cells.of_row, response]
    there = np.sign(cells.pairs[group, to])[cells.of_row]
    # As if a cluster's rows were copies, which is the most that they can be alike.
    variances = reference.weights**2 * np.bincount(comparison.clusters)[comparison.clusters]
    noise = np.mean(means.residuals[there != 0, response] ** 2) if there.any() else 0.0
    sample, own = trial.subsample, trial.subsample.group == group
    names = [n for n in comparison.confounder_names if n in reference.engine.schema_.names]
    worst, found = ALPHA / max(len(names), 1), None
    for name in names if noise > 0 else ():
        column, values = comparison.values(name)
        edges = np.unique(values)[:-1]
        if not column.unordered and len(edges) > _REGION_LEVELS:
            edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf"))
        region, count = np.searchsorted(edges, values), len(edges) + 1
        gap, variance, filled = np.zeros(count), np.zeros(count), np.ones(count, dtype=bool)
        for sign in (1, -1):
            rows = there == sign
            totals = np.maximum(np.bincount(region[rows], reference.weights[rows], count), 1e-100)
            gap += (
                sign
                * np.bincount(region[rows], (reference.weights * adjusted)[rows], count)
                / totals
            )
            variance += noise * np.bincount(region[rows], variances[rows], count) / totals**2
            filled &= np.bincount(region[rows], minlength=count) >= _REGION_ROWS
        place, weights = region[sample.rows[own]], sample.weights[own]
        totals = np.bincount(place, weights, count)
        fitted = np.bincount(place, weights * changes.by_row[own, to], count) / np.maximum(
            totals, 1e-100
        )
        if (filled := filled & (totals > 0)).sum() < 2:
            continue
        misfit, precision = (gap - fitted)[filled], 1 / variance[filled]
        misfit -= np.average(misfit, weights=precision)
        if (p_value := stats.chi2.sf(precision @ misfit**2, filled.sum() - 1)) < worst:
            ratio = np.where(filled, gap / np.sqrt(np.maximum(variance, 1e-300)), 0)
            limit = stats.norm.isf(ALPHA / 2)
            worst, found = p_value, Regions(name, edges, np.array([ratio > limit, ratio < -limit]))
    return found
