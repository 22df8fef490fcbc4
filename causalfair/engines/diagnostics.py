"""Whether an engine's counterfactuals, and each of its mechanisms, resemble real people."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows, spread_sample, take_rows
from causalfair._utils.threads import one_thread
from causalfair._utils.weights import effective_size, some
from causalfair.engines.simulation import Simulation
from causalfair.engines.steps import DummiesStep, MechanismStep
from causalfair.graph import CausalGraph
from causalfair.inputs.bands import Bands
from causalfair.inputs.columns import Column, Schema, decode, gaps_as_nan
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_codes, group_label, spoken
from causalfair.inputs.notes import Note
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.conditional_mean import group_odds
from causalfair.metrics.guessing import fit_booster
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, cell
from causalfair.report.plots import COLOURS

_DRAWS = 32

_CLASSIFIER_ROWS = 6000  # of each side, for the classifier
_MIN_ROWS = 20
_FOLDS = 4
_RARE = 20
_MAX_BARS = 20

_CALIBRATION_ROWS = 2000
_MAX_REFERENCE_ROWS = 30_000
_USUAL = 0.995  # the share of the target's own rows that sets what counts as near
_MIN_REACH = 0.5  # standard deviations
_PILOT = 12  # one in so many probes is measured exactly

_ROWS_PER_GROUP = 4000
_FIT_DRAWS = 20
_ROWS_PER_BIN = 150
_MAX_BINS = 8
_MAX_PANELS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Result):
    """The result of an engine's `diagnose`.

    Attributes
    ----------
    distances : DataFrame
        For each moving column, its distance to the target group ``before`` and ``after``, from
        0 to 1: Kolmogorov–Smirnov if it is ordered, else total variation.
    auc_before, auc_after : float
        How well a cross-validated classifier tells the rows from the target group. At 0.5 it
        cannot.
    outside_support : Series of bool
        On the data's index: rows whose counterfactual is unlike anyone in the target group.
    """

    distances: pd.DataFrame
    auc_before: float
    auc_after: float
    outside_support: pd.Series
    to: Hashable
    n_moved: int
    n_target: int
    notes: tuple[Note, ...]
    _histograms: dict[Hashable, pd.DataFrame]

    def plot(self, ax: Any = None, *, column: Hashable | None = None) -> Any:
        """Draw a column before, after and in the target group, and return the Axes.

        By default it is the column in which the groups differed most.
        """
        column = self.distances["before"].idxmax() if column is None else column
        if column not in self._histograms:
            raise InputError(f"{column!r} is not a moving column: {listing(self._histograms)}.")
        return plots.distributions(self._histograms[column], ax)

    def _document(self) -> Document:
        finding = (
            f"A classifier tells the moved rows from group {spoken(self.to)} with an AUC of "
            f"{cell(self.auc_after)}, against {cell(self.auc_before)} before the move (0.5 is "
            f"chance). {self.outside_support.sum():,} of {self.n_moved:,} moved rows lie outside "
            "that group's support."
        )
        sections = [
            Section("Distance to the target group", [self.distances]),
            Section("Notes", [list(self.notes)]),
        ]
        figure = Personal(self.plot)  # a bar in a tail, or for a rare label, can be one person
        title = "Diagnosis of the counterfactuals"
        return Document(title, finding, sections, figure, publishable=True)


def diagnose(simulation: Simulation, training: Floats) -> Diagnosis:
    """Compare the moved rows with the target group's training rows, before and after the move."""
    schema, target = simulation.schema, training[simulation.in_target(training)]
    label = group_label([schema[n].levels[int(code)] for n, code in simulation.target.items()])
    moves = ~simulation.in_target(simulation.factual)
    fixed, moving = compared_columns(simulation)
    if not moves.any():
        raise InputError(f"Every row is already in group {label!r}. Pass rows of another group.")
    if not len(target):
        raise InputError(f"Group {label!r} has no training rows to compare with.")
    if not moving:
        raise InputError("No feature descends from the sensitive column, so nothing moves.")
    before, after = simulation.factual[moves], simulation.draws(_DRAWS)[:, moves]
    at = schema.positions(fixed)
    weights = balancing_weights(schema.select(fixed), before[:, at], target[:, at])

    rows, histograms = {}, {}
    for name, j in zip(moving, schema.positions(moving), strict=True):
        column, samples = schema[name], {"before": before[:, j], "after": after[..., j].ravel()}
        gaps = {when: distance(column, x, target[:, j], weights) for when, x in samples.items()}
        measure = "total variation" if column.unordered else "Kolmogorov–Smirnov"
        rows[name] = {"measure": measure, **gaps}
        histograms[name] = histogram(column, samples, target[:, j], weights)

    # Equal rows share their draws, so each row takes a different one.
    one_each = after[np.arange(len(before)) % _DRAWS, np.arange(len(before))]
    at = schema.positions(fixed + moving)
    auc_before, auc_after = (
        classifier_auc(schema.select(fixed + moving), x[:, at], target[:, at], weights, len(fixed))
        for x in (before, one_each)
    )
    text = f"The target is the {len(target):,} training rows of group {spoken(label)}."
    notes = [Note(text, "method")]
    if fixed:
        text = f"They are weighted to match the moved rows in {listing(fixed)}."
        notes.append(Note(text, "method"))
    if np.isnan(auc_after):
        text = "The AUC is undefined, as there are too few rows to train a classifier."
        notes.append(Note(text, "undefined", "caution"))
    return Diagnosis(
        distances=pd.DataFrame.from_dict(rows, orient="index").rename_axis("column"),
        auc_before=auc_before,
        auc_after=auc_after,
        outside_support=pd.Series(
            outside_support(simulation, training),
            index=simulation.data.index,
            name="outside_support",
        ),
        to=label,
        n_moved=len(before),
        n_target=len(target),
        notes=tuple(notes),
        _histograms=histograms,
    )


def balancing_weights(columns: Sequence[Column], rows: Floats, target: Floats) -> Floats:
    """Weight the target to resemble the rows, by the propensity odds. The mean is 1."""
    if not columns or len(rows) < _MIN_ROWS:
        return np.ones(len(target))
    both = np.vstack([target, rows])
    odds = group_odds(columns, both, np.arange(len(both)) < len(target))
    return np.asarray(odds / odds.mean())


def distance(column: Column, values: Floats, target: Floats, weights: Floats) -> float:
    """Give the total variation for unordered values, and else the Kolmogorov–Smirnov distance."""
    position = np.unique(np.r_[values, target], return_inverse=True)[1]
    signed = np.r_[np.full(len(values), 1 / len(values)), -weights / weights.sum()]
    gaps = np.bincount(position, signed)
    return float(np.abs(gaps).sum() / 2 if column.unordered else np.abs(gaps.cumsum()).max())


def histogram(
    column: Column, samples: Mapping[str, Floats], target: Floats, weights: Floats
) -> pd.DataFrame:
    """Give the shares of the commonest levels, or densities over intervals."""
    sides = {name: (x, np.ones(len(x))) for name, x in samples.items()} | {
        "target": (target, weights)
    }
    if column.levels or len(column.values) <= _MAX_BARS // 2:
        levels = column.values[:_MAX_BARS] if column.unordered else column.values
        shares = {
            n: [w[x == level].sum() / w.sum() for level in levels] for n, (x, w) in sides.items()
        }
        return pd.DataFrame(shares, index=pd.Index(column.decode(levels), name=column.name))
    low, high = np.quantile(np.r_[samples["before"], target], [0.002, 0.995])
    low, high = (low, high) if low < high else column.values[[0, -1]]
    # Bins hold a whole number of the usual gap between values, or a rounded column looks jagged.
    common = column.values[column.counts >= column.counts.mean() / 2]
    gap = float(np.median(np.diff(common))) if len(common) > 1 else (high - low) / 40
    width = gap * np.ceil((high - low) / 40 / gap)
    edges = np.arange(low - gap / 2, high + width, width)
    densities = {
        name: np.histogram(x, edges, weights=w)[0] / w.sum() / width
        for name, (x, w) in sides.items()
    }
    return pd.DataFrame(densities, index=pd.IntervalIndex.from_breaks(edges, name=column.name))


def classifier_auc(
    columns: Sequence[Column], rows: Floats, target: Floats, weights: Floats, n_fixed: int
) -> float:
    """Give the cross-validated AUC of boosted trees that tell `rows` from `target`."""
    if min(len(rows), len(target)) < _MIN_ROWS:
        return np.nan
    rng = np.random.default_rng(0)
    own, other = (rng.permutation(len(each))[:_CLASSIFIER_ROWS] for each in (rows, target))
    x, side = np.vstack([rows[own], target[other]]), np.repeat([1, 0], [len(own), len(other)])
    weights = np.r_[np.full(len(own), len(other) / len(own)), weights[other]]
    # A transport copies target rows. Split over folds, a copy would teach the wrong answer.
    pattern = distinct_rows(x[:, n_fixed:])[1]
    by_pattern = rng.integers(_FOLDS, size=pattern.max() + 1)[pattern]
    fold = np.where(
        np.bincount(pattern)[pattern] <= _RARE, by_pattern, rng.integers(_FOLDS, size=len(x))
    )
    unordered = np.array([column.unordered for column in columns])
    x[:, unordered] = np.minimum(x[:, unordered], 254)  # the trees' limit; rare levels merge
    aucs = []
    for held in (fold == each for each in range(_FOLDS)):
        if len(set(side[held])) == len(set(side[~held])) == 2:
            trees = fit_booster(
                x[~held], side[~held], 0, categorical=unordered, weights=weights[~held]
            )
            scores = trees.decision_function(x[held])
            aucs.append(roc_auc_score(side[held], scores, sample_weight=weights[held]))
    return float(np.mean(aucs)) if aucs else np.nan


def compared_columns(simulation: Simulation) -> tuple[list[Hashable], list[Hashable]]:
    """List the features that stay fixed, and those that move."""
    graph = simulation.graph
    features = [n for n in simulation.nodes if n != graph.outcome and n not in simulation.target]
    moving = graph.descendants(*simulation.target)
    return [n for n in features if n not in moving], [n for n in features if n in moving]


def outside_support(simulation: Simulation, training: Floats) -> Bools:
    """Mark the rows whose typical counterfactual is unlike any training row of the target.

    The fixed columns are also checked alone: a transport lands its moving columns on real
    rows whether or not the target group has anyone comparable.
    """
    schema, reference = simulation.schema, training[simulation.in_target(training)]
    outside = simulation.moves
    if not len(reference) or not outside.any():
        return outside
    moved, (fixed, moving) = simulation.typical()[outside], compared_columns(simulation)
    fixed += [name for name in simulation.target if name in simulation.graph.continuous]
    strange = np.zeros(len(moved), dtype=bool)
    for names in filter(None, (fixed, moving and fixed + moving)):
        at = schema.positions(names)
        strange |= _unlike(schema.select(names), moved[:, at], reference[:, at])
    outside[outside] = strange
    return outside


def _unlike(columns: Sequence[Column], rows: Floats, reference: Floats) -> Bools:
    """Mark the rows that are out of the reference's range, or unusually far from all of it."""
    from causalfair.engines.overlap_kernel import Tiles

    first, codes = distinct_rows(rows)
    rows, unlike = take_rows(rows, first), np.zeros(len(first), dtype=bool)
    for column, values, known in zip(columns, rows.T, reference.T, strict=True):
        if column.unordered:
            unlike |= ~np.isin(values, known)
        else:
            slack = 1e-9 * column.scale
            unlike |= (values < known.min() - slack) | (values > known.max() + slack)
    if len(reference) < 2:
        return unlike[codes]
    reference = reference[spread_sample(len(reference), _MAX_REFERENCE_ROWS)]
    first, own = distinct_rows(reference)
    tiles = Tiles.of(columns, reference[first])
    probes = own[spread_sample(len(own), _CALIBRATION_ROWS)]
    single = probes[np.bincount(own)[probes] == 1]  # the others are nearest to their twins
    # Only the longest few distances set the quantile. A share of the probes says how long those
    # are at least, so that the search for the others can stop early.
    alone, n_longest = reference[first[single]], int((1 - _USUAL) * len(probes)) + 2
    pilot = np.sort(tiles.distances(alone[::_PILOT], skip=single[::_PILOT]))
    least = pilot[-n_longest] if len(pilot) >= n_longest else 0.0
    usual = np.pad(tiles.distances(alone, skip=single, least=least), (0, len(probes) - len(single)))
    reach = max(1.1 * float(np.quantile(usual, _USUAL)), _MIN_REACH)
    rest = take_rows(rows, np.flatnonzero(~unlike))
    unlike[~unlike] = tiles.distances(rest, least=reach, most=1.001 * reach) > reach
    return unlike[codes]


@dataclass(frozen=True)
class FitCheck:
    """Shows whether mechanisms reproduce the training rows that they were fitted on."""

    graph: CausalGraph
    schema: Schema
    training: Floats
    seed: int
    weights: Floats | None = None

    def plot(
        self,
        moving: list[Hashable],
        step: Callable[[Hashable], MechanismStep],
        column: Hashable | None,
        ax: Any,
    ) -> Any:
        """Draw one column's panel, or a panel for each that moves."""
        if not moving or (column is not None and column not in moving):
            raise InputError(f"`column` must be one that moves: {listing(moving) or 'none does'}.")
        if column is not None or ax is not None:
            return self._panel(step(moving[0] if column is None else column), ax)
        shown = [node for node in moving if node != self.graph.outcome] or moving
        if len(shown) > _MAX_PANELS:
            raise InputError(
                f"{len(shown)} columns move, and {_MAX_PANELS} fit. Name one `column`."
            )
        panels = zip(map(step, shown), plots.panels(len(shown)), strict=True)
        return [self._panel(*each) for each in panels]

    def points(self, step: MechanismStep) -> pd.DataFrame:
        """Set statistics of real rows beside those of simulated rows with the same parents."""
        schema, sensitive, rng = self.schema, self.graph.sensitive, np.random.default_rng(self.seed)
        y, x = (self.training[:, schema.positions(n)] for n in (step.columns, step.parents))
        own = np.column_stack([step.column.level_of(y) if isinstance(step, DummiesStep) else y, x])
        sample = Sample.sorted(
            step.column, schema.select(step.parents), own[:, 0], own[:, 1:], self.weights
        )
        equation = step.mechanism.abduction(sample)
        groups = decode(schema.select(sensitive), self.training[:, schema.positions(sensitive)])
        for name in self.graph.continuous:
            groups[name] = Bands.read(schema[name]).of(groups[name])
        codes, labels = group_codes(groups)
        points = []
        for group in np.argsort(-np.bincount(codes), kind="stable")[: len(COLOURS)]:
            rows = own[codes == group]
            rows = rows[_drawn(len(rows), some(self.weights, codes == group))]
            with one_thread():
                noises = (equation.fresh(len(rows), rng.random) for _ in range(2 * _FIT_DRAWS))
                drawn = np.array([equation.value(noise, rows[:, 1:]) for noise in noises])
            if _by_share(step.column):
                found = _shares(rows[:, 0], drawn, step.column.values)
            else:
                found = _binned(*(gaps_as_nan(step.column, each) for each in (rows[:, 0], drawn)))
            points += [(spoken(labels[group]), *point) for point in found]
        return pd.DataFrame(points, columns=["group", "statistic", "fitted", "observed"])

    def _panel(self, step: MechanismStep, ax: Any) -> Any:
        column = step.column
        unit = "share of each level" if _by_share(column) else "level" if column.levels else "value"
        return plots.calibration(self.points(step), column.name, unit, ax)


def _drawn(n_rows: int, weights: Floats | None) -> Ints:
    """Pick positions evenly over the rows, or over their weight."""
    if weights is None:
        return spread_sample(n_rows, _ROWS_PER_GROUP)
    count = min(int(np.ceil(effective_size(weights))), _ROWS_PER_GROUP)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.asarray(np.searchsorted(weights.cumsum(), marks))


def _by_share(column: Column) -> bool:
    return column.unordered or len(column.levels) == 2


def _shares(real: Floats, drawn: Floats, levels: Floats) -> list[tuple[str, float, float]]:
    """Compare each level's simulated and real share, in bins of its fitted chance."""
    points = []
    for level in levels[:_MAX_BINS]:  # the commonest
        hits, simulated = real == level, drawn == level
        for rows in _bins(simulated[:_FIT_DRAWS].mean(axis=0), 3):
            points.append(("share", simulated[_FIT_DRAWS:, rows].mean(), hits[rows].mean()))
    return points


def _binned(real: Floats, drawn: Floats) -> list[tuple[str, float, float]]:
    """Compare simulated and real means and percentiles, in bins of the fitted mean."""
    points = []
    # Other draws choose the bins, or chance alone would stretch the fitted values.
    key = np.ma.masked_invalid(drawn[:_FIT_DRAWS]).mean(axis=0).filled(0)
    for rows in _bins(key, _MAX_BINS):
        both = [each[~np.isnan(each)] for each in (drawn[_FIT_DRAWS:, rows], real[rows])]
        if not all(map(len, both)):  # nothing but gaps
            continue
        points.append(("mean", both[0].mean(), both[1].mean()))
        for level in (10, 90):
            fitted, observed = (float(np.percentile(values, level)) for values in both)
            points.append((f"{level}th percentile", fitted, observed))
    return points


def _bins(key: Floats, most: int) -> list[Any]:
    """Divide positions into at most `most` bins of equal size, in the order of `key`."""
    # Training rows are sorted by value, so ties must not keep their order.
    order = np.lexsort([np.random.default_rng(0).random(len(key)), key])
    return np.array_split(order, np.clip(len(key) // _ROWS_PER_BIN, 1, most))
