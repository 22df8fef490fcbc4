"""Group means from probabilities of membership, under each of two assumptions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalfair._utils.arrays import Floats, Ints
from causalfair.inputs.errors import InputError
from causalfair.metrics.clustering import degrees_of_freedom, student, sum_by_cluster

ASSUMPTIONS = {
    "weighted": "among people with the same probabilities, the true group makes no difference",
    "linear": "among people of the same true group, the probabilities make no difference",
}
_LEAST_SPREAD = 1e-9
_MOST_PULL = 0.9


@dataclass(frozen=True, eq=False)
class Method:
    """A group's mean of anything is a sum over all rows, with the group's column of `shares`."""

    shares: Floats
    design: Floats | None  # the probabilities, where the means are a regression on them
    clusters: Ints | None

    @classmethod
    def both(cls, probabilities: Floats, weights: Floats, clusters: Ints | None) -> dict[str, Self]:
        masses = probabilities * weights[:, None]
        square = masses.T @ probabilities
        scale = np.sqrt(np.diag(square))
        if np.linalg.eigvalsh(square / np.outer(scale, scale))[0] < _LEAST_SPREAD:
            raise InputError(
                "`group_probabilities` cannot tell some groups apart: their columns are in the "
                "same proportion in every row. Merge those groups."
            )
        return {
            "weighted": cls(masses / masses.sum(axis=0), None, clusters),
            "linear": cls(np.linalg.solve(square, masses.T).T, probabilities, clusters),
        }

    def estimate(self, values: Floats, among: Floats, *, is_rate: bool) -> "Estimate":
        """The mean of `values` where `among` is 1, as a ratio of two means."""
        (top, top_errors), (size, size_errors) = self._mean(values * among), self._mean(among)
        size = np.where(size > 1e-12, size, np.nan)
        errors = (top_errors - top / size * size_errors) / size
        pulls, freedom = among[:, None] * self.shares / size, np.inf
        if self.clusters is not None:
            errors, pulls = (sum_by_cluster(each, self.clusters) for each in (errors, pulls))
            # A cluster pulls a mean towards itself, which hides some of its error.
            errors = errors / np.sqrt(1 - np.minimum(np.abs(pulls), _MOST_PULL))
            defined = pulls.T[~np.isnan(size)]
            freedom = min((degrees_of_freedom(each**2) for each in defined), default=1.0)
        # Without this, a group in which everyone is treated alike would have no error at all.
        unseen = 2 * is_rate * (pulls**2).sum(axis=0) ** 2
        return Estimate(top / size, errors.T @ errors + np.diag(unseen), is_rate, freedom)

    def _mean(self, values: Floats) -> tuple[Floats, Floats]:
        """By group, and what each row adds to its error."""
        means = values @ self.shares
        expected = means if self.design is None else (self.design @ means)[:, None]
        return means, self.shares * (values[:, None] - expected)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Its methods give rows of value, low and high. The groups' errors are correlated."""

    means: Floats  # a linear rate may leave [0, 1]
    covariance: Floats
    is_rate: bool
    freedom: float  # of the covariance; infinite without clusters

    def _quantile(self, z: float) -> float:
        return z if np.isinf(self.freedom) else student(z, self.freedom)

    def levels(self, z: float) -> Floats:
        z = self._quantile(z)
        table = self.means + np.outer([0, -z, z], np.sqrt(np.diag(self.covariance)))
        return np.asarray(np.clip(table, 0, 1) if self.is_rate else table)

    def differences(self, z: float) -> Floats:
        """By group, and the group that is subtracted."""
        z, own = self._quantile(z), np.diag(self.covariance)
        error = np.sqrt(np.maximum(own[:, None] + own - 2 * self.covariance, 0))
        value, raw = (
            np.subtract.outer(*[self.levels(0)[0]] * 2),
            np.subtract.outer(*[self.means] * 2),
        )
        table = np.array(
            [value, np.minimum(raw - z * error, value), np.maximum(raw + z * error, value)]
        )
        return np.clip(table, -1, 1) if self.is_rate else table

    def ratios(self, z: float) -> Floats:
        """Fieller's intervals, by group and the group that divides."""
        z = self._quantile(z)
        a, b, own, shown = (
            self.means[:, None],
            self.means,
            np.diag(self.covariance),
            self.levels(0)[0],
        )
        square, middle = b**2 - z**2 * own, a * b - z**2 * self.covariance
        root = np.sqrt(np.maximum(middle**2 - square * (a**2 - z**2 * own[:, None]), 0))
        bounded, value = (square > 0) & (b > 0), shown[:, None] / np.where(shown > 0, shown, np.nan)
        square = np.where(bounded, square, np.nan)
        low = np.where(bounded, np.fmin((middle - root) / square, value), -np.inf)
        high = np.where(bounded, np.fmax((middle + root) / square, value), np.inf)
        table = np.where(np.isnan(a + b), np.nan, np.array([value, low, high]))
        return np.maximum(table, 0) if self.is_rate else table
