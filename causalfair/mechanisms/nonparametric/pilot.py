"""A smooth first guess at the chances of each level, for a forest to correct."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.core.cases import Probabilities, Sample
from causalfair.mechanisms.families.cumulative_link import fit_cumulative_logit
from causalfair.mechanisms.families.multinomial import fit_multinomial_terms
from causalfair.mechanisms.regression.basis import Basis

_ROWS_PER_COLUMN = 8
_ROWS_PER_CURVE = 400
_MAX_CURVES = 3
_DOUBT = 1e-3  # no level is so unlikely that the forest could not raise it


@dataclass(frozen=True)
class Pilot:
    marginal: Floats
    fit: Probabilities | None = None

    def __call__(self, x: Floats) -> Floats:
        chances = np.tile(self.marginal, (len(x), 1))
        if self.fit is not None:
            chances *= _DOUBT
            chances[:, self.marginal > 0] += (1 - _DOUBT) * self.fit(x)
        return chances


def fit_pilot(sample: Sample, marginal: Floats) -> Pilot:
    """An additive spline logit; or the plain shares, where there are too few rows for one."""
    basis, seen = Basis.of(sample), np.flatnonzero(marginal)
    informative = sample.effective_size * (1 - marginal.max())
    curves = min(_MAX_CURVES, int(informative // _ROWS_PER_CURVE))
    splines = (t for i in range(len(sample.parents)) for t in basis.spline(i, curves) if curves)
    terms = tuple(dict.fromkeys([*basis.main_terms(), *splines]))
    if terms and sample.effective_size >= _ROWS_PER_COLUMN * sum(map(basis.width, terms)):
        with suppress(ConvergenceError):  # the forest can do without
            if sample.column.unordered:
                coded = replace(sample, y=np.searchsorted(seen, sample.y).astype(float))
                return Pilot(marginal, fit_multinomial_terms(coded, basis, len(seen), terms))
            return Pilot(marginal, fit_cumulative_logit(sample, basis, terms).probabilities)
    return Pilot(marginal)
