"""Populations of many shapes, whose true individual effects can be computed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import causalfair as cf
from tests.support import relative_error


class Clipped:
    """A law whose values outside two bounds are recorded as those bounds."""

    def __init__(self, law, low, high=np.inf):
        self.law, self.low, self.high = law, low, high

    def cdf(self, x):
        return np.where(x < self.low, 0, np.where(x >= self.high, 1, self.law.cdf(x)))

    def ppf(self, u):
        return np.clip(self.law.ppf(u), self.low, self.high)


class ZeroOr:
    def __init__(self, chance_of_zero, law):
        self.zero, self.law = chance_of_zero, law

    def cdf(self, x):
        return np.where(x < 0, 0, self.zero + (1 - self.zero) * self.law.cdf(x))

    def ppf(self, u):
        return self.law.ppf(np.maximum(u - self.zero, 0) / (1 - self.zero))


class Humps:
    """Half a normal law of spread 0.4 on each side of a centre."""

    grid = np.linspace(-5, 5, 20_001)
    table = (stats.norm.cdf(grid, -2, 0.4) + stats.norm.cdf(grid, 2, 0.4)) / 2

    def __init__(self, centre):
        self.centre = centre

    def cdf(self, x):
        return np.interp(x - self.centre, self.grid, self.table)

    def ppf(self, u):
        return self.centre + np.interp(u, self.table, self.grid)


class Bent:
    """A law seen through t + t³/3."""

    def __init__(self, law):
        self.law = law

    def cdf(self, x):
        return self.law.cdf(2 * np.sinh(np.arcsinh(1.5 * x) / 3))

    def ppf(self, u):
        return self.law.ppf(u) + self.law.ppf(u) ** 3 / 3


@dataclass
class Population:
    """A confounder z and a group s; a depends on both, and b on s and a. Ranks are kept."""

    law_of_a: object
    law_of_b: object
    score: object

    graph = cf.CausalGraph("z -> {s a}; s -> {a b}; a -> b", sensitive="s")

    def build(self, s, z, rank_a, rank_b):
        a = self.law_of_a(s, z).ppf(rank_a)
        return pd.DataFrame({"z": z, "s": s, "a": a, "b": self.law_of_b(s, a).ppf(rank_b)})

    def sample(self, n, rng):
        z = rng.normal(size=n)
        return self.build((rng.random(n) < expit(0.5 * z)).astype(int), z, *rng.random((2, n)))

    def true_effects(self, rows):
        z, s, a, b = (rows[name].to_numpy() for name in "zsab")
        pairs = ((self.law_of_a(s, z), a), (self.law_of_b(s, a), b))
        low, high = (np.array([law.cdf(x - gap) for law, x in pairs]) for gap in (1e-9, 0))
        exact = (high - low).max() < 1e-6
        grid = np.full((1, 2), 0.5) if exact else stats.qmc.Sobol(2, rng=1).random(256)
        worlds = (self.build(1 - s, z, *(low + (high - low) * u[:, None])) for u in grid)
        return np.mean([self.score(world) for world in worlds], axis=0) - self.score(rows)

    def error(self, make_engine, seed):
        """Fit on 5,000 rows, and judge the individual effects of 500 others."""
        rng = np.random.default_rng(seed)
        engine, rows = make_engine(self.graph).fit(self.sample(5000, rng)), self.sample(500, rng)
        effects = cf.counterfactual_fairness(self.score, rows, engine, evidence=False).individuals[
            "effect"
        ]
        return relative_error(effects, self.true_effects(rows))


def beta(mean, size):
    return stats.beta(size * mean, size * (1 - mean))


POPULATIONS = {
    "heavy tails": Population(
        lambda s, z: stats.t(3, 0.5 * z - s),
        lambda s, a: stats.laplace(0.6 * a - 0.5 * s, 0.7),
        lambda d: expit(0.5 * d.a + 0.5 * d.b),
    ),
    "bounded": Population(
        lambda s, z: beta(expit(0.3 + 0.5 * z - 0.9 * s), 6),
        lambda s, a: stats.beta(2 + 4 * a, 2 + 1.5 * s, scale=100),
        lambda d: expit(3 * d.a + 0.03 * d.b - 3),
    ),
    "shape by group": Population(
        lambda s, z: stats.weibull_min(1.2 + 0.8 * s, scale=np.exp(1 + 0.3 * z - 0.5 * s)),
        lambda s, a: stats.expon(scale=1 + 0.5 * a),
        lambda d: expit(0.4 * d.a + 0.2 * d.b - 1.5),
    ),
    "small counts": Population(
        lambda s, z: stats.poisson(np.exp(1 + 0.5 * s + 0.3 * z)),
        lambda s, a: stats.binom(10, expit(0.2 * a - 1 + 0.5 * s)),
        lambda d: expit(0.25 * d.a + 0.3 * d.b - 2),
    ),
    "floor and cap": Population(
        lambda s, z: Clipped(stats.norm(0.8 + 0.6 * z - 0.9 * s, 1.2), 0),
        lambda s, a: Clipped(stats.norm(0.8 * a - 0.3 * s), -1, 2),
        lambda d: expit(0.7 * d.a + 0.4 * d.b - 1),
    ),
    "zero-inflated": Population(
        lambda s, z: ZeroOr(expit(0.8 * s - 2), stats.gamma(2, scale=np.exp(0.3 * z - 0.4 * s))),
        lambda s, a: stats.bernoulli(expit(0.6 * a - 0.7 * s - 0.5)),
        lambda d: expit(0.5 * d.a + 0.6 * d.b - 1.2),
    ),
    "interactions": Population(
        lambda s, z: stats.norm(0.3 * z**2 - s * (1 + 0.7 * np.sin(1.5 * z)), 0.7),
        lambda s, a: stats.norm(a + 0.5 * np.abs(a) - 0.4 * s * a, 0.7),
        lambda d: expit(0.6 * d.a + 0.4 * d.b),
    ),
    "threshold": Population(
        lambda s, z: stats.uniform(0.5 * z - s, 2 + 0.5 * s),
        lambda s, a: stats.gumbel_r(1.5 * (a > 0.5) + 0.3 * a, 0.5),
        lambda d: expit(0.6 * d.a + 0.6 * d.b - 1),
    ),
}

AWKWARD = {  # which take the structural model's flexible equations
    "humps, then a curve": Population(
        lambda s, z: Humps(0.5 * z - s),
        lambda s, a: Bent(stats.norm(0.4 * a - 0.7 * s + 0.5, 0.6)),
        lambda d: expit(0.4 * d.a + 0.4 * d.b),
    ),
}
