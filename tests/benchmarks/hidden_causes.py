"""Under a planted hidden cause of known strength, does the adjusted range hold the true effect?

Run with ``python -m tests.benchmarks.hidden_causes``.
"""

from functools import partial

import numpy as np
import pandas as pd

import causalfair as cf
from causalfair.followups.hidden_cause import hidden_cause_of

DESIGNS = (
    *("scores", "decisions", "rare decisions", "low", "relative", "label", "survey", "households"),
    *("three groups", "continuous", "accepted"),
)


def share_explained(values, known, hidden, weights):
    """The share of what `known` leaves of `values` that `hidden` explains, in least squares."""

    def squares(*columns):
        root = np.sqrt(weights)
        design = np.column_stack([np.ones(len(root)), *columns]) * root[:, None]
        return np.sum((values * root - design @ np.linalg.lstsq(design, values * root)[0]) ** 2)

    return 1 - squares(*known, *hidden) / squares(*known)


def run(design, seed, n=1500):
    """Audit a table without its column u. Returns the analysis, u's two shares and the truth."""
    rng = np.random.default_rng(seed)
    z, u, pull, noise, other = rng.normal(size=(5, n))
    options, weights = {"cluster": False}, np.ones(n)
    if design == "households":
        home = np.arange(n) // 4
        z, u, pull, options = z[home], u[home], pull[home], {"cluster": home}
    s = 0.5 * z + 0.6 * u + pull
    if design != "continuous":
        s = np.digitize(s, [-0.5, 0.5] if design == "three groups" else [0])

    def table(s, held=None):
        w = 0.5 * (s if held is None else held) + other
        return pd.DataFrame({"z": z, "s": s, "w": w, "x": 0.6 * s + 0.5 * z + 0.8 * u + noise})

    def model(rows):
        index = rows.x + 0.5 * rows.w + (0.3 * rows.s if design == "label" else 0)
        return np.exp(0.1 * index) if design == "relative" else index

    options |= {
        "decisions": {"threshold": 0.5},
        "rare decisions": {"threshold": 2.0},
        "low": {"favorable": "low"},
        "relative": {"relative": True},
        "accepted": {"resolving": ["w"]},
        "continuous": {"continuous": True, "to": 1},
    }.get(design, {})
    data, kept = table(s), np.ones(n, dtype=bool)
    if design == "survey":
        weights = np.where((noise > 0) == s, 1.25, 4)
        kept = rng.random(n) < 1 / weights
        options["sample_weight"] = weights[kept]
    result = cf.counterfactual_fairness(
        model, data[kept], sensitive="s", confounders=["z"], n_draws=8, evidence=False, **options
    )
    found = hidden_cause_of(result, benchmarks=False)

    members = np.zeros(n, dtype=bool)
    members[kept] = result.individuals["group"] == found.group
    moved = table(np.full(n, found.comparison_group), s if design == "accepted" else None)
    measure = np.log if design == "relative" else np.asarray
    if "threshold" in options:
        measure = partial(np.digitize, bins=[options["threshold"]])
    outcome = np.asarray(measure(model(data)))
    truth = np.average((measure(model(moved)) - outcome)[members], weights=weights[members])
    pair = kept if design == "continuous" else kept & (members | (s == found.comparison_group))
    side = s if design == "continuous" else members * 1.0
    known = [z, data.w] if design == "accepted" else [z]
    shares = [
        share_explained(values[pair], [k[pair] for k in given], [u[pair]], weights[pair])
        for values, given in ((side, known), (outcome, [*known, side]))
    ]
    return found, shares, np.expm1(truth) if design == "relative" else truth


def measure(design, runs=60):
    rows = []
    for found, shares, truth in (run(design, seed) for seed in range(runs)):
        ranges = {"adjusted": found.adjusted_range(*shares), "plain": found.adjusted_range(0, 0)}
        rows.append({name: low <= truth <= high for name, (low, high) in ranges.items()})
    return pd.DataFrame(rows).mean()


if __name__ == "__main__":
    for name in DESIGNS:
        print(name, measure(name).round(2).to_dict(), flush=True)
