"""Consistency: is each person scored like their nearest neighbours?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.models import score_changes
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.metrics.geometry.distance import Metric, fit_distance
from causalfair.metrics.geometry.neighbors import Neighborhoods
from causalfair.metrics.geometry.points import Cloud, ScoredRows
from causalfair.report import neighbor_plots
from causalfair.report.document import Document, Result, Section, cell


@dataclass(frozen=True, eq=False, repr=False)
class ConsistencyResult(Result):
    """The result of `consistency`.

    Attributes
    ----------
    consistency : float
        One less `mean_gap`; NaN unless the scores lie between 0 and 1.
    mean_gap : float
        The mean absolute gap between a score and the mean score of its neighbours.
    individuals : DataFrame
        Each row's ``score``, its neighbours' mean ``neighbor_score`` and ``distance``, and
        ``score_gap``. With `sensitive_features`, also ``group``.
    """

    consistency: float
    mean_gap: float
    individuals: pd.DataFrame
    metric: str
    n_neighbors: int
    n_rows: int
    notes: tuple[Note, ...]

    @property
    def finding(self) -> str:
        """The result in plain words."""
        finding = (
            f"On average a score is {cell(self.mean_gap)} away from the mean of its "
            f"{self.n_neighbors} nearest neighbours"
        )
        if np.isnan(self.consistency):
            return f"{finding}."
        return f"{finding}, so the consistency is {cell(self.consistency)}."

    def plot(self, ax: Any = None) -> Any:
        """Draw each score against its neighbours' mean, and return the Axes."""
        points = {"rows": self.individuals[["score", "neighbor_score"]]}
        label = f"mean score of the {self.n_neighbors} nearest neighbours"
        return neighbor_plots.against_diagonal(points, "score", label, ax)

    def _document(self) -> Document:
        worst = self.individuals.sort_values("score_gap", ascending=False, kind="stable").head(10)
        notes = [f"{self.n_rows:,} rows, by the {self.metric} distance.", *self.notes]
        sections = [Section("Least like their neighbours", [worst]), Section("Notes", [notes])]
        return Document("Consistency", self.finding, sections)


def consistency(
    scores: Any,
    features: Any,
    *,
    metric: Metric = "mahalanobis",
    n_neighbors: int = 5,
    covariance: Any = None,
    sensitive_features: Any = None,
) -> ConsistencyResult:
    """Compare each score with the mean score of its nearest neighbours (Zemel et al.).

    Nobody is their own neighbour. People tied for the last places share them.

    Parameters
    ----------
    scores, features, metric, covariance, sensitive_features
        As in `lipschitz_fairness`.
    n_neighbors : int

    Returns
    -------
    ConsistencyResult

    Examples
    --------
    >>> consistency([0, 0, 0, 1], [0, 1, 3, 7], n_neighbors=1).consistency
    0.75
    """
    rows = ScoredRows.read(scores, features, sensitive_features)
    distance = fit_distance(rows.features, metric, covariance=covariance, groups=rows.groups)
    values, notes = rows.scores, list(distance.notes)
    check_count("n_neighbors", n_neighbors, 1, len(values) - 1)
    cloud = Cloud.of(rows.features, distance)
    cloud.check_size("Use a sample.")
    near = Neighborhoods(cloud, np.arange(len(values)), n_neighbors).around_members(values)
    gaps = np.abs(score_changes(near.value, values))
    columns = {
        "score": values,
        "neighbor_score": near.value,
        "distance": near.distance,
        "score_gap": gaps,
    }
    if rows.labels is not None:
        columns["group"] = rows.labels
    bounded = values.min() >= 0 and values.max() <= 1
    if not bounded:
        notes.append(
            Note(
                "`consistency` is undefined for scores outside [0, 1]. Read `mean_gap`.",
                "undefined",
                "caution",
            )
        )
    return ConsistencyResult(
        consistency=1 - float(gaps.mean()) if bounded else np.nan,
        mean_gap=float(gaps.mean()),
        individuals=pd.DataFrame(columns, index=rows.features.index),
        metric=distance.name,
        n_neighbors=int(n_neighbors),
        n_rows=len(values),
        notes=tuple(notes),
    )
