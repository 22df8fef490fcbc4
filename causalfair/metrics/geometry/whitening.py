"""Linear maps after which the Euclidean distance is a Mahalanobis distance."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf_shrinkage

from causalfair._utils.arrays import Floats, Ints, slices
from causalfair.inputs.encoding.one_hot import Encoding
from causalfair.inputs.errors import InputError, listing

_SHRINK_FROM = 0.7  # independent columns per row
_FLAT = 1e-12  # a direction with this share of the largest variance has none


def standardise(matrix: Floats, rounding: Floats) -> tuple[Floats, Floats]:
    """The centre, and the factor that gives each column variance 1; 0 for a constant."""
    centre, spread = matrix.mean(axis=0), np.ptp(matrix, axis=0)
    varies = spread > 2 * rounding
    unit = np.where(varies, spread, 1.0)  # keeps the squares in range
    squares = sum((((matrix[part] - centre) / unit) ** 2).sum(0) for part in slices(*matrix.shape))
    deviation = np.sqrt(squares / (len(matrix) - 1)) * unit
    return centre, np.divide(1, deviation, out=np.zeros(len(centre)), where=varies)


def whitener(
    standard: Floats, rounding: Floats, shrink: bool | None, groups: Ints | None = None
) -> tuple[Floats, float]:
    """The map for standardised columns, and the Ledoit–Wolf shrinkage that was applied.

    With `groups` the covariance is pooled within them. `shrink=None` shrinks only where all
    pairs would otherwise be equally far apart. `standard` may be huge, so is centred in place.
    """
    residuals, freedom = np.subtract(standard, standard.mean(axis=0), standard), len(standard) - 1
    variances, axes = np.linalg.eigh(residuals.T @ residuals / freedom)
    # A shifted copy of a column differs from it by rounding, which must not be blown up.
    kept = variances > np.maximum(_FLAT * variances[-1], (rounding @ np.abs(axes)) ** 2)
    if groups is not None:
        residuals = residuals - _group_means(residuals, groups)[groups]
        freedom -= int(groups.max())
        if not freedom:
            raise InputError("Each group has one row, so there is no covariance within groups.")
    if shrink is None:
        shrink = bool(kept.sum() >= max(2, _SHRINK_FROM * freedom))
    shrinkage = 0.0
    if shrink:
        shrinkage = float(ledoit_wolf_shrinkage(residuals, assume_centered=True))
    if shrinkage > _FLAT:
        if groups is not None:
            variances, axes = np.linalg.eigh(residuals.T @ residuals / freedom)
        shrunk = (1 - shrinkage) * np.maximum(variances, 0) + shrinkage * variances.mean()
        return axes / np.sqrt(shrunk), shrinkage
    mapping = axes[:, kept] / np.sqrt(variances[kept])
    if groups is None and variances[kept].min(initial=1) > 1e-5:
        return mapping, 0.0
    # A second pass pools, and regains the digits that nearly collinear columns cost.
    whites = (residuals[part] @ mapping for part in slices(*residuals.shape))
    variances, axes = np.linalg.eigh(sum(white.T @ white for white in whites) / freedom)
    if variances[0] < 1e-10:
        raise InputError(
            "A feature, or a combination of features, is constant within every group, so the "
            "pooled covariance puts the groups infinitely far apart. Drop the columns that "
            "restate the group."
        )
    return mapping @ (axes / np.sqrt(variances)), 0.0


def blind_axes(white: Floats, groups: Ints) -> Floats:
    """The directions of whitened points along which all groups have the same mean."""
    means = _group_means(white - white.mean(axis=0), groups)
    _, lengths, axes = np.linalg.svd(means - means[0])
    blind: Floats = axes[int((lengths > 1e-9).sum()) :].T
    if not blind.size:
        raise InputError(
            f"The means of the {len(means)} groups differ in every direction of the features, so "
            '`metric="blind"` would leave no distance. Use more features or fewer groups.'
        )
    return blind


def _group_means(points: Floats, groups: Ints) -> Floats:
    return np.asarray(pd.DataFrame(points).groupby(groups).mean())


def given_whitener(covariance: Any, encoding: Encoding) -> Floats:
    """The map for a user's covariance matrix, by its Moore–Penrose inverse."""
    matrix = _read_covariance(covariance, encoding)
    # Rank is judged on correlations, or a column in small units would pass for a constant.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.where(scale > 1e-14 * scale.max(), scale, scale.max() or 1.0)
    correlation = matrix / np.outer(scale, scale)
    variances, axes = np.linalg.eigh(correlation)
    symmetric = np.allclose(correlation, correlation.T, rtol=0, atol=1e-6)
    if not symmetric or variances[0] < -1e-8 or variances[-1] <= 0:
        raise InputError("`covariance` must be symmetric, positive semi-definite and not zero.")
    kept = variances > _FLAT * variances[-1]
    mapping = axes[:, kept] / np.sqrt(variances[kept]) / scale[:, None]
    flat = np.linalg.qr(axes[:, ~kept] / scale[:, None])[0]
    return np.asarray(mapping - flat @ (flat.T @ mapping))


def _read_covariance(covariance: Any, encoding: Encoding) -> Floats:
    names = list(encoding.columns)
    if encoding.levels:
        raise InputError(
            f"A `covariance` matrix needs numeric features, but {listing(encoding.levels)} holds "
            "labels. Encode it first, for example with `pd.get_dummies`."
        )
    if isinstance(covariance, pd.DataFrame):
        if not set(covariance.index) == set(covariance.columns) == set(names):
            raise InputError(
                f"The rows and columns of `covariance` must be the features ({listing(names)}). "
                "Pass `.to_numpy()` to pair them by position."
            )
        covariance = covariance.loc[names, names]
    try:
        matrix = np.array(covariance, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
        raise InputError(
            f"`covariance` must be a {len(names)} × {len(names)} matrix of finite numbers: a row "
            "and a column for each feature."
        )
    return matrix
