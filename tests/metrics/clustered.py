"""Populations of clusters, and how often the intervals of samples hold their group figures."""

import numpy as np
import pandas as pd
from scipy import special

import causalfair as cf
from tests.metrics.coverage import intervals

# For each: the sizes of its clusters, the share of all variance that a cluster's rows have in
# common, and whether each row draws its own group.
KINDS = {
    "copies": (lambda rng, k: np.full(k, 4), 1.0, False),
    "jittered": (lambda rng, k: np.full(k, 4), 0.9, False),
    "households": (lambda rng, k: rng.integers(1, 6, k), 0.6, False),
    "branches": (lambda rng, k: np.ceil(rng.lognormal(3, 0.8, k)).astype(int), 0.3, True),
    "partial branches": (lambda rng, k: np.full(k, 40), 0.2, True),
}


def sample(kind, n_clusters, rng, shift=0.5):
    """In "partial branches", a branch that favours one group disfavours the other."""
    sizes, common, mixed = KINDS[kind]
    cluster = np.repeat(np.arange(n_clusters), sizes(rng, n_clusters))
    group = (rng.random(len(cluster)) if mixed else cluster % 5 / 5) < 0.4
    sign = np.where(group & (kind == "partial branches"), -1, 1)

    def trait():
        shared, own = rng.normal(size=n_clusters)[cluster], rng.normal(size=len(cluster))
        return np.sqrt(common) * sign * shared + np.sqrt(1 - common) * own

    logit = 1.2 * (trait() + shift * group)
    columns = {"score": special.expit(logit), "stratum": trait() > 0, "cluster": cluster}
    columns["y"] = special.ndtr(trait()) < special.expit(logit + shift * group)
    return pd.DataFrame(columns).assign(group=group.astype(int))


def measure(people, **options):
    return cf.group_fairness(
        people["y"],
        people["score"],
        sensitive_features=people["group"],
        strata=people["stratum"],
        reference=0,
        **options,
    )


def coverage(kind, n_clusters, runs, shift=0.5, truth_from=400_000):
    """For each interval, the share of samples that hold the truth; and how often p is over 0.05.

    A row has the same law in every kind, so one large sample of single rows gives the truth.
    """
    rng = np.random.default_rng(0)
    people = sample("copies", truth_from, rng, shift).iloc[::4]
    if not shift:  # both groups are the same people, so that every true gap is exactly 0
        people = pd.concat([people.assign(group=0), people.assign(group=1)], ignore_index=True)
    names, (truth, _, _) = intervals(measure(people))
    missed, alarms = np.zeros(len(truth)), 0
    for _ in range(runs):
        people = sample(kind, n_clusters, rng, shift)
        result = measure(people, cluster=people["cluster"])
        _, (_, low, high) = intervals(result)
        missed += (low > truth + 1e-9) | (high < truth - 1e-9)
        alarms += result.impact["p_value"].max() <= 0.05
    return pd.Series(1 - missed / runs, pd.MultiIndex.from_tuples(names)), alarms / runs
