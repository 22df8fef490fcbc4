"""Weights under which two groups are alike in the fixed columns, within each cell."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from causalfair._utils.arrays import Bools, Floats, Ints, steady
from causalfair._utils.weights import effective_weights, some, variance

_LEAST_WEIGHT = 0.01  # so that a row without counterparts still has a place in the plan


def overlap_weights(
    summaries: Floats, first_group: Bools, cell: Ints, given: Floats | None = None
) -> Floats:
    """Each row's chance of being in the other group (Li, Morgan and Zaslavsky).

    From a logistic fit these weights equalise the groups' means of the summaries. A cell is
    never fine enough for confounding to vanish in it, and what is left would pass for an effect.
    """
    weights = np.ones(len(cell))
    for rows in (np.flatnonzero(cell == each) for each in np.unique(cell)):
        x, side = summaries[rows][:, np.ptp(summaries[rows], axis=0) > 0], first_group[rows]
        if x.shape[1]:
            own = None if given is None else effective_weights(given[rows], len(rows))
            x = (x - np.average(x, 0, own)) / np.sqrt(variance(x, own))
            x = np.hstack([x, np.minimum(x**2, 9) / 3])
            fit = LogisticRegression(solver="newton-cholesky", tol=1e-8).fit(x, side, own)
            chances = fit.predict_proba(x)[np.arange(len(x)), 1 - side]
            for group in (side, ~side):
                weights[rows[group]] = chances[group] / np.average(
                    chances[group], 0, some(own, group)
                )
    return steady(np.maximum(weights, _LEAST_WEIGHT), bits=12)
