"""Kolmogorov–Smirnov tests. With weights, their sample sizes are the effective ones."""

import numpy as np
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats
from causalfair._utils.weights import effective_size, tally


def p_same_law(z: Floats, first: Bools, weights: Floats | None) -> float:
    if weights is None:
        return float(stats.ks_2samp(z[first], z[~first], method="asymp").pvalue)
    a, b = weights[first], weights[~first]
    signed = np.where(first, weights / a.sum(), -weights / b.sum())
    size = 1 / (1 / effective_size(a) + 1 / effective_size(b))
    return float(stats.kstwo.sf(np.abs(tally(z, signed)[1].cumsum()).max(), max(round(size), 1)))


def p_normal(z: Floats, weights: Floats | None) -> float:
    if weights is None:
        return float(stats.kstest(z, "norm", method="asymp").pvalue)
    values, shares = tally(z, weights / weights.sum())
    above = shares.cumsum() - special.ndtr(values)
    distance = max(above.max(), (shares - above).max())
    return float(stats.kstwobign.sf(distance * np.sqrt(effective_size(weights))))
