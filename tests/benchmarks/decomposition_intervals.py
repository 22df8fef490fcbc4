"""Do a decomposition's intervals cover, and would the engine's variants serve in their place?

Run with ``python -m tests.benchmarks.decomposition_intervals``.
"""

import numpy as np
import pandas as pd
from scipy import stats

import causalfair as cf
from causalfair.counterfactuals.effects import outputs_by_draw
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.question import ask
from causalfair.counterfactuals.variants import margin, variants_of

GRAPH = cf.CausalGraph("s -> m", sensitive="s")
# The mediator from the group and normal noise, the score, and the true indirect part.
WORLDS = {
    "shift": (lambda s, u: s + u, lambda d: d.m, 1.0),
    "spread": (lambda s, u: s + u * np.where(s, 0.5, 1), lambda d: d.m, 1.0),
    "binary": (lambda s, u: 1 * (u < stats.norm.ppf(0.5 + s / 4)), lambda d: d.m + 0.1, 0.25),
    "step": (lambda s, u: s + u, lambda d: (d.m > 0) + 0.1, stats.norm.cdf(1) - 0.5),
}


def sample(world, design, rng):
    """About 600 rows, 70% of them in group 1, and the options that describe the design."""
    n = 1200 if design == "survey" else 600
    s, u, options = (rng.random(n) < 0.7) * 1, rng.normal(size=n), {"cluster": False}
    if design == "households":
        home = np.arange(n) // 5
        s, u, options = s[home], 0.8 * rng.normal(size=n)[home] + 0.6 * u, {"cluster": home}
    data = pd.DataFrame({"s": s, "m": WORLDS[world][0](s, u)})
    if design == "survey":
        chance = np.where((u > 0) == s, 0.8, 0.2)
        kept = rng.random(n) < chance
        return data[kept], options | {"sample_weight": 1 / chance[kept]}
    return data, options


def by_variants(model, data, engine):
    """Half the interval of the indirect part, from the variants' error and that of the rows."""
    question = ask(model, data, engine, Options(to=1, cluster=False))
    rows, variants = np.flatnonzero(data.s == 0), variants_of(question)
    scores = outputs_by_draw(question, rows, np.ones_like(rows), 64, variants).scores
    effects = scores.mean(axis=1) - question.scores[rows]
    means = effects.mean(axis=1)
    variance = np.mean((means[1:] - means[0]) ** 2) + effects[0].var() / len(rows)
    return margin(np.sqrt(variance), len(variants))


def measure(world, design, runs=100, n_boot=20):
    _, model, truth = WORLDS[world]
    found = []
    for seed in range(runs):
        data, options = sample(world, design, np.random.default_rng(seed))
        parts = cf.decompose(model, data, GRAPH, reference=0, group=1, n_boot=n_boot, **options)
        table = parts.summary()
        row = {
            f"{name} covers": table["low"][name] <= truth <= table["high"][name]
            for name in ("total", "indirect")
        }
        row["margin"] = table["high"]["indirect"] - parts.indirect
        if design == "plain":
            row["by variants"] = abs(parts.indirect - truth) <= by_variants(
                model, data, parts.engine
            )
        found.append(row)
    return pd.DataFrame(found).astype(float).mean()


if __name__ == "__main__":
    cases = [(world, "plain") for world in WORLDS] + [
        ("spread", "survey"),
        ("spread", "households"),
    ]
    for case in cases:
        print(*case, measure(*case).round(3).to_dict(), flush=True)
