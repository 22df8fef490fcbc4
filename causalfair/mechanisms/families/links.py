"""The latent noise distributions of cumulative-link models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats

Curve = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Link:
    cdf: Curve
    pdf: Curve
    log_slope: Curve  # of the density
    ppf: Curve
    mirror: str  # the link of minus the noise

    def mass(self, low: Floats, high: Floats) -> Floats:
        """P(low < noise <= high), without cancellation in the upper tail."""
        upper, mirror = low > 0, LINKS[self.mirror]
        mass = np.empty_like(low)
        mass[upper] = mirror.cdf(-low[upper]) - mirror.cdf(-high[upper])
        mass[~upper] = self.cdf(high[~upper]) - self.cdf(low[~upper])
        return mass


def _exp(x: Floats) -> Floats:
    return np.exp(np.minimum(x, 700))


LINKS = {
    "logit": Link(
        special.expit,
        lambda x: special.expit(x) * special.expit(-x),
        lambda x: -np.tanh(x / 2),
        special.logit,
        "logit",
    ),
    "probit": Link(
        special.ndtr,
        lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),
        lambda x: -x,
        special.ndtri,
        "probit",
    ),
    "log-log": Link(
        lambda x: np.exp(-_exp(-x)),
        lambda x: np.exp(-x - _exp(-x)),
        lambda x: _exp(-x) - 1,
        lambda u: -np.log(-np.log(u)),
        "complementary log-log",
    ),
    "complementary log-log": Link(
        lambda x: -np.expm1(-_exp(x)),
        lambda x: np.exp(x - _exp(x)),
        lambda x: 1 - _exp(x),
        lambda u: np.log(-np.log1p(-u)),
        "log-log",
    ),
}
