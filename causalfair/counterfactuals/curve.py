"""The score against a continuous attribute, had nothing else about people been different."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, spread_sample
from causalfair.counterfactuals.effects import outputs_by_draw
from causalfair.counterfactuals.fingerprint import Fingerprint
from causalfair.counterfactuals.groups import Destinations
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import margin, variants_of
from causalfair.inputs.bands import as_typed, round_quantiles
from causalfair.inputs.errors import InputError, collected_warnings, listing, plain
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell, people
from causalfair.report.numbers import Cutoffs

_POINTS = 21
_ENDS = np.array([0.005, 0.995])  # further out, too few people show what the equations are
_PEOPLE = 500
_DRAWS = 1000  # of all rows, at each point
_REPLICATES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Result):
    """The result of ``curve``.

    Attributes
    ----------
    points : DataFrame
        By value of the attribute: the expected ``score``, with a 95% interval for the engine's
        fitting error from ``low`` to ``high``, and the chance of the ``favorable`` decision.
    label : label or None
        The person; None for the mean over `n_rows` people.
    own : tuple of two floats
        The real value of the attribute and the real score, or their means.
    """

    points: pd.DataFrame
    label: Hashable | None
    own: tuple[float, float]
    n_rows: int
    threshold: Cutoffs
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    _measure: str = "score"
    _fingerprint: Fingerprint | None = None
    notes: tuple[Note, ...] = ()

    @property
    def finding(self) -> str:
        """The curve in plain words."""
        scores, name = self.points["score"], self.points.index.name
        whose = "the mean" if self.label is None else "this person's expected"
        whose += f" {self._measure}"
        had = f"Had {'everyone' if self.label is None else 'they'} had the same {name}"
        opening = f"{had}, {whose}" if self.label is None else whose[0].upper() + whose[1:]
        if self.resolving:
            opening = f"Beyond the accepted paths, {opening[0].lower()}{opening[1:]}"
        if scores.min() == scores.max():
            return f"{opening} would be {cell(scores.max())}, whatever that {name} was."
        low, high = scores.idxmin(), scores.idxmax()
        finding = (
            f"{opening} would run from {cell(scores[low])} at {name} {low:g} to "
            f"{cell(scores[high])} at {high:g}; a {self.favorable} {self._measure} is favourable."
        )
        if self.points["low"].isna().any():
            return f"{finding} Fitting error was not measured, so this may be noise."
        if self.points["low"].max() <= self.points["high"].min():
            return f"{finding[:-1]}, but a flat curve is within fitting error."
        return finding

    def summary(self) -> pd.DataFrame:
        """The same as `points`."""
        return self.points.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the curve with its interval, and return the Axes."""
        whose = "mean" if self.label is None else "expected"
        return plots.score_curve(
            self.points,
            None if self.label is None else self.own,
            self.threshold,
            f"{whose} {self._measure} ({self.favorable} is favourable)",
            ax,
        )

    def _document(self) -> Document:
        name = self.points.index.name
        who = people(self.n_rows) if self.label is None else f"row {spoken(self.label)}"
        note = f"Whatever {name} affects in the graph moves with it, and the rest stays as it is."
        if self.resolving:
            note += f" Except what is accepted as fair, and so held: {listing(self.resolving, 30)}."
        return Document(
            f"{self._measure[0].upper()}{self._measure[1:]} by {name}, for {who}",
            self.finding,
            [Section("Curve", [self.points, note])],
            self.plot,
            publishable=self.label is None and self.n_rows > 1,
        )


def curve(question: Question, rows: Ints, label: Hashable | None, column: Hashable | None) -> Curve:
    """Trace the curve of some rows; of many, that of a sample spread over their scores."""
    engine, settings = question.engine, question.settings
    name = _attribute(question, column)
    rows = rows[np.argsort(question.scores[rows], kind="stable")]
    given = question.weights if label is None else np.ones(len(question.data))
    rows = rows[given[rows] > 0]
    facts = question.data[name].to_numpy(dtype=float), question.scores
    value, score = (float(np.average(each[rows], 0, given[rows])) for each in facts)
    own = value, score
    rows = rows[spread_sample(len(rows), _PEOPLE)]
    weights = given[rows] / given[rows].sum()
    values = _grid(question, name, own[0] if label is not None else None)
    n_draws = min(settings.n_draws, 2 ** int(np.log2(_DRAWS / len(rows))))
    replicates = variants_of(question, _REPLICATES) if settings.evidence else []
    sizes = np.full(len(values), engine.n_training_rows)
    sent = replace(
        question, destinations=Destinations.of_values([{name: v} for v in values], sizes)
    )
    point = np.arange(len(values))
    with collected_warnings():
        outputs = outputs_by_draw(
            sent, np.tile(rows, len(point)), point.repeat(len(rows)), n_draws, replicates
        )
    drawn, levels = (each.reshape(-1, n_draws, len(point), len(rows)) for each in outputs)
    # As a change, which a sample gives more exactly than the level.
    means = own[1] + (drawn.mean(axis=1) - question.scores[rows]) @ weights
    reach, favorable = np.full((2, len(point)), np.nan)
    if replicates:
        reach = margin(np.sqrt(np.mean((means[1:] - means[0]) ** 2, axis=0)), len(replicates))
    if settings.decides:
        favorable = (levels[0] == question.rule.best).mean(axis=0) @ weights
    columns = {"score": means[0], "low": means[0] - reach, "high": means[0] + reach}
    table = pd.DataFrame(columns | {"favorable": favorable}, pd.Index(values, name=name))
    return Curve(
        table,
        plain(label),
        own,
        len(rows),
        settings.threshold,
        settings.favorable,
        settings.resolving,
        settings.measure,
    )


def _attribute(question: Question, column: Hashable | None) -> Hashable:
    known = question.engine.graph.continuous
    if not known:
        raise InputError(
            "A curve needs a continuous sensitive attribute, declared with `continuous=True`. For "
            "groups, `scores` has a column for each."
        )
    if column not in known and (column is not None or len(known) > 1):
        raise InputError(f"`column` must name a continuous sensitive column: {listing(known)}.")
    return known[0] if column is None else column


def _grid(question: Question, name: Hashable, own: float | None) -> list[float]:
    column = question.engine.schema_[name]
    ends = round_quantiles(column, _ENDS)
    low, high = ends if len(ends) > 1 else column.values[[0, -1]]
    even = np.linspace(low, high, _POINTS)
    step = column.step if column.step else 10 ** np.floor(np.log10(even[1] - even[0]) - 1)
    values = np.r_[(even / step).round() * step, [] if own is None else own]
    return sorted(set(map(as_typed, values)))
