"""Populations whose group figures are known, and how often the intervals of samples hold them."""

import numpy as np
import pandas as pd
from scipy import special, stats

import causalfair as cf

GRID = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)


def classifier(shifts, slope=1.2, intercept=0.0, tilt=0.0):
    """A normal trait, shifted in each group. The score is calibrated where `tilt` is 0."""
    groups = []
    for i, shift in enumerate(shifts):
        logit = intercept + slope * (GRID + shift)
        chance = special.expit(logit * (1 - tilt * i) + tilt * i)
        columns = {
            "y": np.repeat([True, False], len(GRID)),
            "score": np.tile(special.expit(logit), 2),
            "stratum": np.tile(np.arange(len(GRID)) % 2 + 2 * (GRID > 1), 2),
            "weight": np.r_[chance, 1 - chance],
        }
        groups.append(pd.DataFrame(columns).assign(group=i))
    return pd.concat(groups, ignore_index=True), {"threshold": 0.5}


def deciles():
    people, _ = classifier([0, 0.5])
    return people.assign(score=np.ceil(10 * people["score"])), {"threshold": 5}


def salaries():
    """Log-normal predictions, with errors that grow with them."""
    noise, groups = np.random.default_rng(0).permutation(GRID), []
    for i in range(2):
        score = 1000 * np.exp(0.5 * GRID + 0.2 * i)
        columns = {"y": score * np.exp(0.3 * noise - 0.1 * i), "score": score, "weight": 1.0}
        groups.append(pd.DataFrame(columns).assign(group=i))
    return pd.concat(groups, ignore_index=True), {"threshold": None}


POPULATIONS = {
    "equal": lambda: classifier([0, 0]),
    "unequal": lambda: classifier([0, 0.6], tilt=0.5),
    "rare": lambda: classifier([0, 0.3], slope=1.5, intercept=-2.5),
    "deciles": deciles,
    "salaries": salaries,
    "eight equal": lambda: classifier([0] * 8),
}


def measure(people, settings, weights):
    return cf.group_fairness(
        people["y"].to_numpy(),
        people["score"].to_numpy(),
        sensitive_features=people["group"].to_numpy(),
        strata=people["stratum"].to_numpy() if "stratum" in people else None,
        sample_weight=weights,
        reference=0,
        **settings,
    )


def intervals(result):
    """The names of a result's intervals, and their values, lows and highs."""
    figures = [name for name in result.by_group if f"{name}_low" in result.by_group]
    parts = [(result.by_group, figures), (result.criteria, ["gap"])]
    parts += [(result.disparities, ["difference", "ratio"]), (result.distances, ["distance"])]
    names, blocks = [], []
    for frame, columns in parts:
        arrays = {name: values.to_numpy() for name, values in frame.items()}
        for column in columns:
            blocks.append([arrays[column + end] for end in ("", "_low", "_high")])
            if frame is result.by_group:
                names += [("by_group", column, group) for group in frame.index]
            elif frame is result.criteria:
                names += [("criteria", name, -1) for name in frame.index]
            else:
                names += [(column, *label) for label in frame.index]
    return names, np.hstack(blocks)


def coverage(population, sizes, runs, weighted=False):
    """For each interval, the share of samples that hold the truth or call the figure undefined.

    `weighted` draws high scores three times as often as low ones, and weights them back.
    """
    people, settings = POPULATIONS[population]()
    weights = people["weight"].to_numpy() * np.take(sizes, people["group"])
    names, (truth, _, _) = intervals(measure(people, settings, weights))
    favour = 1 + 2 * weighted * (people["score"] > people["score"].median()).to_numpy()
    chances = [weights * favour * (people["group"] == i) for i in range(len(sizes))]
    chances = [each.to_numpy() / each.sum() for each in chances]
    # Inverse chances, so that each group keeps its share of the total weight.
    design = weights / np.take(sizes, people["group"]) / sum(chances)
    rng, missed = np.random.default_rng(0), np.zeros(len(truth))
    for _ in range(runs):
        rows = np.hstack([rng.choice(len(p), n, p=p) for p, n in zip(chances, sizes, strict=True)])
        _, (_, low, high) = intervals(
            measure(people.iloc[rows], settings, design[rows] if weighted else None)
        )
        missed += (low > truth + 1e-9) | (high < truth - 1e-9)
    return pd.Series(1 - missed / runs, pd.MultiIndex.from_tuples(names))


def power(rate, runs):
    """How often a true gap of 0.1 fails a tolerance of 0.05, at 3,000 rows a group."""
    rng, group = np.random.default_rng(0), np.repeat([0, 1], 3000)
    results = (
        cf.group_fairness(
            None, rng.random(6000) < rate + 0.1 * group, sensitive_features=group, tolerance=0.05
        )
        for _ in range(runs)
    )
    return np.mean([r.criteria.loc["demographic_parity", "verdict"] == "fails" for r in results])
