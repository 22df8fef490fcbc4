"""Do the tests and intervals for dependence and proxies hold their level?

Run with ``python -m tests.benchmarks.dependence_levels``.
"""

import numpy as np
from scipy import stats

from causalfair.metrics import dependence, non_reconstruction


def _plain(rng, n):
    return rng.exponential(size=n), rng.normal(size=n), {}


def _rare_group(rng, n):
    return rng.random(n) < 0.05, np.arange(n) < 10, {"sample_weight": rng.uniform(1, 2, n)}


def _within_strata(rng, n):
    y = rng.integers(2, size=n)
    return rng.normal(y, 1 + y), rng.random(n) < 0.2 + 0.5 * y, {"given": y}


def _given_continuous(rng, n):
    z = rng.normal(size=n)
    return rng.normal(z, 0.5 + abs(z)), rng.normal(z, 0.5 + abs(z)), {"given": z}


def _oversampled(rng, n):
    """Independent once the weights undo a sampling that favours one cell."""
    cell = rng.choice(4, n, p=[0.1, 0.1, 0.1, 0.7])
    return cell // 2, cell % 2, {"sample_weight": np.where(cell == 3, 1, 7)}


INDEPENDENT = {
    "plain": _plain,
    "rare group": _rare_group,
    "within strata": _within_strata,
    "given a continuous column": _given_continuous,
    "oversampled": _oversampled,
}


def false_alarms(world, runs, n=400, n_permutations=99):
    """By measure, the share of p-values of at most 0.05."""
    rng, alarms = np.random.default_rng(0), 0
    for run in range(runs):
        a, s, settings = INDEPENDENT[world](rng, n)
        result = dependence(
            a, sensitive_features=s, n_permutations=n_permutations, random_state=run, **settings
        )
        alarms += result.measures["p_value"] <= 0.05
    return alarms / runs


def correlation_coverage(n, runs):
    """For a score whose spread differs between unequal groups."""
    rng, covered, s = np.random.default_rng(0), 0, 0.25
    truth = np.sqrt(s * (1 - s) / (s * (1 - s) + 1 + 8 * s))
    for _ in range(runs):
        group = np.r_[True, False, rng.random(n - 2) < s]
        scores = rng.normal(group, 1 + 2 * group)
        found = dependence(scores, sensitive_features=group, n_permutations=0).measures
        covered += found.loc["correlation", "low"] <= truth <= found.loc["correlation", "high"]
    return covered / runs


CLUES = {
    "noise": (lambda rng, s: rng.normal(size=len(s)), 0.5),
    "noise in three columns": (lambda rng, s: rng.normal(size=(len(s), 3)), 0.5),
    "rare label": (lambda rng, s: rng.random(len(s)) < 0.05, 0.5),
    "telling label": (lambda rng, s: rng.random(len(s)) < 0.02 + 0.2 * s, 0.6),
    "shift": (lambda rng, s: rng.normal(s), stats.norm.cdf(0.5**0.5)),
}


def reconstruction(clue, runs, sizes=(100, 300)):
    """Coverage is of the best AUC that any learner could reach."""
    rng, (draw, best), rows = np.random.default_rng(0), CLUES[clue], []
    group = np.repeat([1, 0], sizes)
    for run in range(runs):
        found = non_reconstruction(
            draw(rng, group), sensitive_features=group, n_permutations=99, random_state=run
        )
        rows.append((found.p_value <= 0.05, found.auc_low <= best <= found.auc_high, found.auc))
    names = ["false alarms" if best == 0.5 else "power", "coverage", "auc"]
    return dict(zip(names, np.mean(rows, axis=0).round(3).tolist(), strict=True))


if __name__ == "__main__":
    for world in INDEPENDENT:
        print(f"dependence, {world}:", false_alarms(world, 600).round(3).to_dict())
    for n in (30, 300, 3000):
        print(f"correlation, {n} rows: coverage", correlation_coverage(n, 1000))
    for clue in CLUES:
        for sizes in ((30, 30), (30, 1000), (1000, 1000)):
            runs = 100 if "columns" in clue else 500
            print(f"non-reconstruction, {clue}, {sizes}:", reconstruction(clue, runs, sizes))
