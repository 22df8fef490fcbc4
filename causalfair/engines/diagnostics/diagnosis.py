"""Do the moved rows look like the real target group?"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.engines.diagnostics.overlap import compared_columns, outside_support
from causalfair.engines.diagnostics.two_sample import (
    balancing_weights,
    classifier_auc,
    distance,
    histogram,
)
from causalfair.engines.simulation.run import Simulation
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import group_label, spoken
from causalfair.inputs.notes import Note
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, cell

_DRAWS = 32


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
        return Document(
            "Diagnosis of the counterfactuals", finding, sections, self.plot, publishable=True
        )


def diagnose(simulation: Simulation, training: Floats) -> Diagnosis:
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
