"""Pearson's correlation, plain or partial, with an interval that does not assume normality."""

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.encoding.one_hot import Encoding, is_quantity
from causalfair.inputs.labels import group_codes, spoken
from causalfair.inputs.notes import Note
from causalfair.metrics.association.information import residual_axes
from causalfair.metrics.clustering import degrees_of_freedom


def correlation(
    sides: dict[str, pd.DataFrame],
    given: pd.DataFrame,
    shares: Floats,
    confidence: float,
    clusters: Ints | None,
) -> tuple[dict[str, float], list[Note]]:
    """The figures for two named columns, none if it is undefined, and notes."""
    root, controls = np.sqrt(shares)[:, None], Encoding.learn(given).matrix(given)
    known = root * np.c_[np.ones(len(shares)), controls - shares @ controls]
    residuals, notes = [], []
    for name, frame in sides.items():
        if frame.shape[1] == 1 and is_quantity(frame.iloc[:, 0]):
            values = frame.to_numpy(dtype=float)
        else:
            codes, labels = group_codes(frame)
            if len(labels) > 2:
                return {}, [
                    Note(
                        f"The correlation is undefined, as `{name}` holds over two labels.",
                        "undefined",
                        "caution",
                    )
                ]
            values = codes[:, None].astype(float)
            notes.append(
                Note(
                    f"For the correlation, {spoken(labels[-1])} counts as 1 in `{name}`.", "coding"
                )
            )
        values = (values - values[0]) / (np.ptp(values) or 1.0)
        centred = root * (values - shares @ values)
        axis = residual_axes(centred, known)
        if not axis.size:
            why = "a linear function of `given`" if np.ptp(values) else "constant"
            return {}, [
                Note(f"The correlation is undefined, as `{name}` is {why}.", "undefined", "caution")
            ]
        residuals.append((axis * np.sign(axis.T @ centred)).ravel())
    a, s = residuals
    value = float(np.clip(a @ s, -1, 1))
    size = 1 / float(shares @ shares)
    freedom = size - 2 - int(np.linalg.matrix_rank(known / np.abs(known).max(axis=0).clip(1e-300)))
    if freedom < 1:
        return {"value": value}, [
            *notes,
            Note("There are too few rows for an interval.", "no_interval", "caution"),
        ]
    if abs(value) > 1 - 1e-12:
        return {"value": value, "low": value, "high": value, "p_value": 0.0}, notes
    # Fisher's error holds for normal data; the sandwich for any, but only in large samples.
    influence = (a * s - value * (a**2 + s**2) / 2) / (1 - value**2)
    leverage = np.maximum(a**2, s**2).clip(max=0.75)
    error = np.sqrt(max(1, size * ((influence / (1 - leverage)) ** 2).sum()) / freedom)
    if clusters is not None:
        leverage = np.maximum(np.bincount(clusters, a**2), np.bincount(clusters, s**2))
        sums = np.bincount(clusters, influence) / (1 - leverage.clip(max=0.75))
        error = max(error, np.linalg.norm(sums))
        freedom = min(freedom, degrees_of_freedom(leverage) - 1)
    centre, half = np.arctanh(value), error * stats.t.ppf((1 + confidence) / 2, freedom + 1)
    figures = {
        "value": value,
        "low": float(np.tanh(centre - half)),
        "high": float(np.tanh(centre + half)),
        "p_value": float(2 * stats.t.sf(abs(centre) / error, freedom + 1)),
    }
    return figures, notes
