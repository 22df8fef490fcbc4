"""The effect as a curve over one feature."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.effects import effects_by_destination
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import Dates, read_quantity
from causalfair.inputs.settings import Favorable, check_count
from causalfair.inputs.tables import check_finite, holds_numbers
from causalfair.metrics.gap_states import Marks, fitted_marks, gap_marks, gap_states, mark_name
from causalfair.metrics.intervals import critical_value
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, cell
from causalfair.report.plots import COLOURS, GREY

_MAX_LEVELS = 100
_PLOTTED_GROUPS = 4
_CURVES = ("ceteris_paribus", "mutatis_mutandis")
_MARKERS = {"mutatis_mutandis": "o", "ceteris_paribus": "s"}


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalEffect(Result):
    """The result of `conditional_effect`.

    Attributes
    ----------
    curves : DataFrame
        A row per ``group``, ``counterfactual_group`` and ``value`` of the feature (for a bin,
        its mean), with ``n`` and the mean effects ``ceteris_paribus`` and ``mutatis_mutandis``.
        Each has a 95% interval in ``_low`` and ``_high``, which covers the spread between
        people and not the error of the engine. If the feature has gaps, each kind has a row of its
        own, which the column ``gap`` names: ``"missing"``, or a code such as ``"-999"``.
    """

    curves: pd.DataFrame
    by: Hashable
    favorable: Favorable
    n_rows: int
    notes: tuple[Note, ...]
    relative: bool = False
    _fingerprint: Fingerprint | None = None

    def plot(self, ax: Any = None) -> Any:
        """Draw both curves for the largest groups, and return the Axes."""
        pairs = list(self._pairs().items())[:_PLOTTED_GROUPS]
        if "gap" not in self.curves or not holds_numbers(self.curves["value"]):
            return plots.effect_curves({p: _by_value(rows) for p, rows in pairs}, self.by, ax)
        known = {p: rows[rows["gap"].isna()].set_index("value") for p, rows in pairs}
        gaps = [rows.dropna(subset="gap").set_index("gap") for _, rows in pairs]
        return _beside_curves(gaps, plots.effect_curves(known, self.by, ax))

    def _pairs(self) -> dict[str, pd.DataFrame]:
        """Part the curves by pair of groups, the largest first."""
        ends = zip(self.curves["group"], self.curves["counterfactual_group"], strict=True)
        names = np.array([f"{spoken(source)} to {spoken(target)}" for source, target in ends])
        return dict(sorted(self.curves.groupby(names), key=lambda pair: -pair[1]["n"].sum()))

    def _document(self) -> Document:
        """Show all points, or for publishing only those that stand for enough people."""
        finding, sections = self._described()
        notes = Section("Notes", [list(self.notes)])
        large = replace(self, curves=self.curves[self.curves["n"] >= MIN_GROUP_ROWS])
        left_out = f"Points that stand for under {MIN_GROUP_ROWS} people are not shown."
        public = (left_out, []) if large.curves.empty else large._described()
        if 0 < len(large.curves) < len(self.curves):
            public = f"{public[0]} {left_out}", public[1]
        return Document(
            "Conditional effect",
            Personal(finding, public[0]),
            [*map(Personal, sections), *(Personal(None, each) for each in public[1]), notes],
            Personal(self.plot, None if large.curves.empty else large.plot),
            publishable=True,
        )

    def _described(self) -> tuple[str, list[Section]]:
        pair, rows = next(iter(self._pairs().items()))
        text = "{:.1%}".format if self.relative else cell
        held, moved = (f"{text(rows[name].min())} to {text(rows[name].max())}" for name in _CURVES)
        finding = (
            f"From group {pair}, the mean effect runs from {moved} over {self.by} when the other "
            f"features move, and from {held} when they are held. A {self.favorable} value is "
            "favourable."
        )
        sections = [
            Section(name, [_by_value(rows).rename(cell).rename_axis(self.by)[["n", *_CURVES]]])
            for name, rows in self._pairs().items()
        ]
        return finding, sections


def conditional_effect_of(
    result: CounterfactualResult, by: Hashable, to: Hashable | None, bins: int
) -> ConditionalEffect:
    """Average the effects over one feature; see `AuditReport.conditional_effect`."""
    check_count("bins", bins, 1)
    question = result._question
    question.require([by], "The feature")
    feature = question.data[by]
    schema = question.engine.schema_
    quantity = schema[by].quantity if by in schema.names else read_quantity(feature)
    feature = feature if quantity is None else quantity.numbers(feature)
    check_finite([(by, feature)])
    marks = fitted_marks(schema[by]) if by in schema.names else gap_marks(feature)
    if not holds_numbers(feature) and feature.nunique() > _MAX_LEVELS:
        raise InputError(
            f"{by!r} has {feature.nunique():,} categories; the limit is {_MAX_LEVELS}. Merge some."
        )
    pairs = _pairs(question, to)
    graph = question.engine.graph
    others = set(graph.nodes) - {*question.groups.columns, question.scorer.recorded}
    held = effects_by_destination(
        question, set(pairs.values()), question.resolving.plus(others)
    ).mean
    moved = (result.scores.to_numpy() - question.scores[:, None]) / question.unit[:, None]

    rows, weights = [], question.weights
    for source, target in pairs.items():
        members = np.flatnonzero((question.groups.of_row == source) & (weights > 0))
        for place, inside in _places(feature.iloc[members], weights[members], marks, bins):
            row = {
                "group": question.groups.labels[source],
                "counterfactual_group": question.destinations.labels[target],
            }
            row |= {**place, "n": len(inside)}
            for name, effects in zip(_CURVES, (held, moved), strict=True):
                own = members[inside]
                mean = float(np.average(effects[own, target], weights=weights[own]))
                reach = question.clustered(own).margin(effects[own, target], critical_value(0.95))
                row |= {name: mean, f"{name}_low": mean - reach, f"{name}_high": mean + reach}
            rows.append(row)
    curves = pd.DataFrame(rows)
    if isinstance(quantity, Dates):
        curves["value"] = quantity.times(curves["value"])
    notes = list(question.reading_notes)
    if curves["mutatis_mutandis_low"].hasnans:
        notes.append(Note("A point of one row or cluster has no interval.", "undefined", "caution"))
    if question.settings.weighted:
        notes.append(Note("Bins and means use `sample_weight`; `n` counts rows.", "weights"))
    return ConditionalEffect(
        curves,
        by,
        result.favorable,
        int(curves["n"].sum()),
        tuple(notes),
        question.settings.relative,
        fingerprint(question),
    )


def _pairs(question: Question, to: Hashable | None) -> dict[int, int]:
    """Give each group its destination: `to`, or else the audit's own comparison."""
    sources = np.unique(question.groups.of_row).tolist()
    if to is None:
        assert question.comparison is not None
        targets = question.comparison[sources].tolist()
    elif question.groups.bands and to not in question.destinations.labels:
        raise InputError(
            f"`to` must be a value that the audit tried: {listing(question.destinations.labels)}."
        )
    else:
        targets = [question.destinations.named(to)] * len(sources)
    pairs = {
        g: d for g, d in zip(sources, targets, strict=True) if d >= 0 and not question.stays[g, d]
    }
    if not pairs:
        raise InputError("No row has another group to be sent to. Pass another `to`.")
    return pairs


def _by_value(rows: pd.DataFrame) -> pd.DataFrame:
    """Index a curve's points by their value, or by their kind of gap."""
    values = rows["value"]
    if "gap" in rows:
        values = values.astype(object).where(rows["gap"].isna(), rows["gap"])
    return rows.set_index(values)


def _places(
    feature: pd.Series, weights: Floats, marks: Marks, bins: int
) -> list[tuple[dict[str, Any], Ints]]:
    """Sort rows into the points of a curve, and then the kinds of gap, which lie on no curve."""
    states = gap_states(feature, marks)
    recorded = np.flatnonzero(states == 0)
    points = _bins(feature.iloc[recorded], weights[recorded], bins)
    places: list[tuple[dict[str, Any], Ints]] = [
        ({"value": value}, recorded[rows]) for value, rows in points
    ]
    for state in np.unique(states[states > 0]):
        place = {"value": np.nan, "gap": mark_name(marks[state - 1])}
        places.append((place, np.flatnonzero(states == state)))
    return places


def _bins(feature: pd.Series, weights: Floats, bins: int) -> list[tuple[Any, Ints]]:
    """Sort rows by value, or into equal shares of the weight, each with its mean value."""
    if holds_numbers(feature) and feature.nunique() > bins:
        numbers = feature.to_numpy(dtype=float)
        level = np.unique(numbers, return_inverse=True)[1]
        mass = np.bincount(level, weights)
        codes = np.floor(((mass.cumsum() - mass / 2) * bins / mass.sum()).round(9))[level]
        members = [np.flatnonzero(codes == code) for code in np.unique(codes)]
        return [(float(np.average(numbers[i], weights=weights[i])), i) for i in members]
    codes, levels = pd.factorize(feature, sort=True)
    return [(level, np.flatnonzero(codes == code)) for code, level in enumerate(levels)]


def _beside_curves(frames: Sequence[pd.DataFrame], ax: Any) -> Any:
    """Draw the gaps to the right of the curves, from a frame by kind of gap for each pair."""
    low, high = ax.get_xlim()
    ticks = [tick for tick in ax.get_xticks() if low <= tick <= high]
    labels, step = [f"{tick:,.10g}" for tick in ticks], (high - low) / 7
    kinds = dict.fromkeys(kind for frame in frames for kind in frame.index)
    places = {kind: high + step * (i + 0.7) for i, kind in enumerate(kinds)}
    for frame, colour in zip(frames, cycle(COLOURS), strict=False):
        x = [places[kind] for kind in frame.index]
        for name, marker in _MARKERS.items():
            ax.plot(x, frame[name], color=colour, marker=marker, ms=4, ls="none")
            ax.vlines(x, frame[f"{name}_low"], frame[f"{name}_high"], color=colour)
    ax.axvline(high, color=GREY, linewidth=0.8, linestyle=":")
    ax.set_xticks([*ticks, *places.values()], [*labels, *places])
    ax.set_xlim(low, high + step * (len(places) + 0.3))
    return ax
