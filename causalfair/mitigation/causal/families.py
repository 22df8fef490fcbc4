"""How one observed column depends on a linear predictor, for the factor model."""

from typing import Protocol

import numpy as np
from scipy import special

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_choice
from causalfair.mechanisms.families.negative_binomial import could_be_count


class Family(Protocol):
    # For each part of the linear predictor, were it constant: its value, and one row's information.
    start: Floats
    information: Floats

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        """By row: the log-likelihood, and its slopes in `eta` and in `log_scale`."""

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        """By row: minus the log-likelihood's second derivative along `loading`."""


class Normal:
    def __init__(self, column: Column) -> None:
        self.start: Floats = np.zeros(1)
        self.information: Floats = np.ones(1)
        self.mean, self.scale = column.mean, column.scale

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        z = ((y - self.mean) / self.scale - eta[:, 0]) / np.exp(log_scale)
        return -(z**2) / 2 - log_scale, z[:, None] / np.exp(log_scale), z**2 - 1

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        return np.full(len(eta), (loading[0] / np.exp(log_scale)) ** 2)


class Poisson:
    def __init__(self, column: Column) -> None:
        self.information: Floats = np.array([column.mean or 1.0])
        self.start: Floats = np.log(self.information)

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        rate = self._rate(eta)
        saturated = special.xlogy(y, y) - y
        return y * eta[:, 0] - rate - saturated, (y - rate)[:, None], np.zeros(len(y))

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        return np.asarray(self._rate(eta) * loading[0] ** 2)

    def _rate(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta[:, 0], 50))


class Categorical:
    """A multinomial logit against the commonest level."""

    def __init__(self, column: Column) -> None:
        shares, self.others = column.counts / column.counts.sum(), column.values[1:]
        self.start: Floats = np.log(shares[1:] / shares[0])
        self.information: Floats = (shares * (1 - shares))[1:]

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        observed = np.equal.outer(y, self.others)
        chances, log_total = self._chances(eta)
        return (eta * observed).sum(axis=1) - log_total, observed - chances, np.zeros(len(y))

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        chances = self._chances(eta)[0]
        return chances @ loading**2 - (chances @ loading) ** 2

    def _chances(self, eta: Floats) -> tuple[Floats, Floats]:
        top = eta.max(axis=1, initial=0, keepdims=True)
        odds = np.exp(eta - top)
        total = np.exp(-top) + odds.sum(axis=1, keepdims=True)
        return odds / total, (top + np.log(total))[:, 0]


def choose_family(column: Column, choice: str | None) -> Family:
    if choice is not None:
        check_choice(f"families[{column.name!r}]", choice, ("normal", "poisson"))
    if column.kind in (Kind.BINARY, Kind.UNORDERED):
        if choice is not None:
            raise InputError(f"{column.name!r} is {column.kind}; leave it out of `families`.")
        return Categorical(column)
    whole = column.values[0] >= 0 and not (column.values % 1).any()
    if choice == "poisson" and not whole:
        raise InputError(f"{column.name!r} cannot be Poisson: it holds values that are no counts.")
    if choice == "poisson" or (choice is None and whole and could_be_count(column)):
        return Poisson(column)
    return Normal(column)
