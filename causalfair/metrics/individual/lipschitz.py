"""Individual fairness: similar people should get similar scores."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_choice, check_count, check_number
from causalfair.metrics.geometry.distance import Metric, fit_distance
from causalfair.metrics.geometry.pairwise import paired_distances
from causalfair.metrics.geometry.points import Cloud, ScoredRows
from causalfair.metrics.individual.lipschitz_result import LipschitzResult
from causalfair.metrics.individual.pair_search import worst_pairs

__all__ = ["LipschitzResult", "lipschitz_fairness"]

_PLOTTED_PAIRS = 4000


def lipschitz_fairness(
    scores: Any,
    features: Any,
    *,
    metric: Metric = "mahalanobis",
    bound: float | None = None,
    n_neighbors: int | None = None,
    covariance: Any = None,
    sensitive_features: Any = None,
    pairs: Literal["all", "across"] = "all",
) -> LipschitzResult:
    """Check ``|score_i - score_j| <= bound * d(x_i, x_j)`` over all pairs of rows.

    Parameters
    ----------
    scores : array-like
    features : DataFrame or array
        What makes two people similar. Categories are one-hot encoded. A missing value, or a code
        such as -999, is a state of its own.
    metric : str or callable
        ``"mahalanobis"``, ``"seuclidean"`` (standardised Euclidean), ``"gower"`` and ``"blind"``
        (Mahalanobis without the directions that predict the group) take their scales from these
        rows. ``"euclidean"``, ``"cityblock"``, ``"chebyshev"`` and a function of two vectors see
        the features unscaled.
    bound : float, optional
        Without it rows are ranked and not flagged, since no bound suits every model.
    n_neighbors : int, optional
        Compare each row with only so many nearest distinct rows, which gives a lower bound.
    covariance : {"sample", "pooled", "shrunk"} or matrix, optional
        For the Mahalanobis distance: of all rows, within groups, by Ledoit–Wolf, or your own (not
        its inverse). By default the sample's, shrunk if columns are nearly as many as rows.
    sensitive_features : array-like or DataFrame, optional
        The groups, for ``"blind"``, ``"pooled"`` and ``"across"``. Several columns intersect.
    pairs : {"all", "across"}
        Whether to compare everyone, or only people of different groups.

    Returns
    -------
    LipschitzResult

    Examples
    --------
    >>> lipschitz_fairness([0.0, 1.0, 7.0], [[0], [1], [3]], metric="euclidean").constant
    3.0
    """
    check_number("bound", bound, minimum=0)
    check_choice("pairs", pairs, ("all", "across"))
    if n_neighbors is not None:
        check_count("n_neighbors", n_neighbors, 1)
    if pairs == "across" and sensitive_features is None:
        raise InputError('`pairs="across"` needs the groups. Pass `sensitive_features`.')
    rows = ScoredRows.read(scores, features, sensitive_features)
    distance = fit_distance(rows.features, metric, covariance=covariance, groups=rows.groups)
    cloud, notes, index = Cloud.of(rows.features, distance), [*distance.notes], rows.features.index
    if n_neighbors is None:
        cloud.check_size("Pass `n_neighbors` to `lipschitz_fairness`, or use a sample.")
    sides = rows.groups if pairs == "across" else None
    worst, finite = worst_pairs(cloud, rows.scores, sides, n_neighbors)
    columns = {
        "ratio": worst.ratio,
        "neighbor": index.to_flat_index()[worst.neighbor],
        "distance": worst.distance,
        "score_gap": worst.gap,
    }
    if bound is None:
        columns["flagged"] = pd.Series(pd.NA, index=index, dtype="boolean")
        notes.append(
            Note("Pass `bound` to flag rows; without it they are only ranked.", "no_bound")
        )
    else:
        columns["flagged"] = worst.ratio > bound * (1 + 1e-9)
    if rows.labels is not None:
        columns |= {"group": rows.labels, "neighbor_group": rows.labels[worst.neighbor]}
    if sides is not None:
        notes.append(Note("Only people of different groups were compared.", "across_groups"))
    if n_neighbors is not None:
        notes.append(
            Note(
                f"Only {n_neighbors} neighbours were compared, so each ratio is a lower bound.",
                "lower_bound",
                "caution",
            )
        )
    if np.isnan(finite):
        notes.append(
            Note(
                "The largest finite ratio is undefined, as no two rows differ in features.",
                "undefined",
                "caution",
            )
        )
    return LipschitzResult(
        individuals=pd.DataFrame(columns, index=index),
        constant=float(worst.ratio.max()),
        finite_constant=finite,
        bound=bound,
        metric=distance.name,
        n_neighbors=n_neighbors,
        n_rows=len(index),
        notes=tuple(notes),
        pairs=pairs,
        _rows=rows,
        _sample=_random_pairs(cloud, rows, sides),
    )


def _random_pairs(cloud: Cloud, rows: ScoredRows, groups: Ints | None) -> pd.DataFrame:
    """The background of the plot."""
    sides = np.arange(len(rows.scores)) if groups is None else groups
    count = min(_PLOTTED_PAIRS, len(sides) ** 2)
    drawn = np.random.default_rng(0).integers(len(sides), size=(2, count))
    a, b = drawn[:, sides[drawn[0]] != sides[drawn[1]]]
    distance = paired_distances(cloud.at(a), cloud.at(b), cloud.norm)
    return pd.DataFrame({"distance": distance, "score_gap": abs(rows.scores[a] - rows.scores[b])})
