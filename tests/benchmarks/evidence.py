"""How often the default audit finds what is not there, and how well it counts what is.

    python -m tests.benchmarks.evidence [nothing | shuffled | something] [seeds]

It needs CAUSALFAIR_WORLDS, with `field_worlds.py` beside that file, and CAUSALFAIR_DATA.
"""

import os
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from tests.support import PUBLIC, one_hot_pipeline

MEDIATORS = 8
SETTINGS = ["groups", "rows", "model"]


def populations():
    sys.path.insert(0, str(Path(os.environ["CAUSALFAIR_WORLDS"]).parent))
    import field_worlds
    import worlds

    return field_worlds.wide_world, list(worlds.WORLDS.values())


def models(features, labels):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OrdinalEncoder

    numbers = ("passthrough", make_column_selector(dtype_include="number"))
    encoder = make_column_transformer(numbers, remainder=OrdinalEncoder())
    boosted = make_pipeline(encoder, HistGradientBoostingClassifier(random_state=0))
    return {
        "logistic": one_hot_pipeline(features, labels, LogisticRegression(max_iter=1000)),
        "boosted": boosted.fit(features, labels),
    }


def audits(world, graph, data, seed):
    """Both models are trained on other people, and neither reads the group."""
    train = world.sample(4000, seed + 10**6)
    labels = np.random.default_rng(seed).uniform(size=len(train)) < world.score(train)
    features, engine = train.drop(columns=["s", "y"], errors="ignore"), cf.StructuralModel(graph)
    engine.fit(data)
    for name, model in models(features, labels).items():
        yield name, model, cf.counterfactual_fairness(model, data, engine)


def wide_graph(data):
    mediators = [name for name in data if name.startswith("x")]
    return cf.CausalGraph.from_roles(
        sensitive="s", confounders=["z0", "z1", "z2"], mediators=mediators
    )


def false_alarms(result):
    return {
        "found": result.evidence.found,
        "p": result.evidence.p_value,
        "low is zero": (result.expected["harmed_low"] == 0).all(),
        "harmed": result.expected["harmed"].sum() / result.n_rows,
        "flagged": len(result.flagged) / result.n_rows,
        "noise_flagged": result.evidence.noise_flagged / result.n_rows,
    }


def nothing(seeds):
    """Every third population is a wide one without effects; the others get random groups."""
    wide, worlds = populations()
    for seed, groups, rows in product(seeds, (2, 6), (1000, 5000)):
        if seed % 3 == 0:
            world = wide(MEDIATORS, seed, groups=groups, strength=0)
            graph = wide_graph(data := world.sample(rows, seed))
        else:
            world = worlds[seed % len(worlds)]
            labels = np.random.default_rng([seed, 1]).integers(groups, size=rows)
            data = world.sample(rows, seed).assign(s=labels)
            graph = cf.CausalGraph(world.edges, sensitive="s", outcome=world.outcome)
        for name, _, result in audits(world, graph, data, seed):
            yield {"seed": seed, "groups": groups, "rows": rows, "model": name} | false_alarms(
                result
            )


def shuffled(seeds, names=("compas", "adult")):
    for name in names:
        public = PUBLIC[name]()
        (sensitive,), data = public.graph.sensitive, public.data
        fitted = models(
            data[public.features].drop(columns=sensitive, errors="ignore"), data[public.outcome] > 0
        )
        for seed in seeds:
            labels = np.random.default_rng(seed).permutation(data[sensitive].to_numpy())
            rows = data.assign(**{sensitive: labels})
            engine = cf.StructuralModel(public.graph).fit(rows)
            for kind, model in fitted.items():
                result = cf.counterfactual_fairness(model, rows, engine)
                yield {"data": name, "seed": seed, "model": kind} | false_alarms(result)


def true_flips(world, model, data, to):
    """Each row's true chance of a flip; with many draws where a few leave it open."""

    def decided(rows):
        return model.predict_proba(rows[list(model.feature_names_in_)])[:, 1] > 0.5

    def chance(rows, draws):
        copies = pd.concat([rows] * draws, ignore_index=True)
        moved = world.flip(copies, np.random.default_rng(draws), to)
        return (decided(moved).reshape(draws, -1) != decided(rows)).mean(axis=0)

    flips, moves = np.zeros(len(data)), (data["s"] != to).to_numpy()
    flips[moves] = chance(data[moves], 12)
    unbiased, doubtful = flips.copy(), (flips > 0.1) & (flips < 0.9)
    if doubtful.any():
        flips[doubtful] = chance(data[doubtful], 200)
    return unbiased, flips


def against_truth(world, model, data, result):
    people, expected = result.individuals, result.expected
    quick, exact = np.stack([true_flips(world, model, data, g) for g in expected.index], axis=-1)
    own = exact[np.arange(len(data)), people["counterfactual_group"].to_numpy(int)] > 0.5
    flagged = people["flagged"].to_numpy(bool)
    counts = [
        (
            quick[(data["s"] == row.Index) & (people["score"] <= 0.5), row.comparison_group].sum(),
            row.harmed,
            row.harmed_low,
            row.harmed_high,
        )
        for row in expected.itertuples()
    ]
    return {
        "found": result.evidence.found,
        "flagged": flagged.sum(),
        "rightly": (flagged & own).sum(),
        "truly": own.sum(),
        "counts": [each for each in counts if each[0] > 100],
    }


def something(seeds, sizes=(1000, 5000)):
    wide, worlds = populations()
    for seed, rows in product(seeds, sizes):
        cases = [(groups, wide(MEDIATORS, seed, groups=groups)) for groups in (2, 6)]
        for groups, world in [*cases, ("worlds", worlds[seed % len(worlds)])]:
            data = world.sample(rows, seed)
            graph = (
                wide_graph(data)
                if groups != "worlds"
                else cf.CausalGraph(world.edges, sensitive="s", outcome=world.outcome)
            )
            for name, model, result in audits(world, graph, data, seed):
                row = {"seed": seed, "groups": str(groups), "rows": rows, "model": name}
                yield row | against_truth(world, model, data, result)


def accuracy(runs):
    truth, value, low, high = np.reshape([c for each in runs["counts"] for c in each], (-1, 4)).T
    figures = {
        "runs": len(runs),
        "found": runs["found"].mean(),
        "precision": runs["rightly"].sum() / max(runs["flagged"].sum(), 1),
        "recall": runs["rightly"].sum() / runs["truly"].sum(),
        "counts": len(truth),
    }
    if len(truth):
        figures |= {
            "bias": np.mean(value / truth - 1),
            "error": np.mean(np.abs(value / truth - 1)),
            "covered": np.mean((low <= truth) & (truth <= high)),
            "width": np.mean(high - low) / (2 * 1.96 * np.sqrt(np.mean((value - truth) ** 2))),
        }
    return pd.Series(figures)


def tabulated(part, runs):
    if part == "something":
        table = runs.groupby(SETTINGS).apply(accuracy, include_groups=False)
        pooled = runs.groupby(["rows", "model"]).apply(accuracy, include_groups=False)
        return table, pooled, accuracy(runs[runs["rows"] == 5000])
    figures = runs.drop(columns=["seed", "p"]).groupby(
        SETTINGS if part == "nothing" else ["data", "model"]
    )
    return figures.mean().assign(runs=figures.size()), runs[figures.mean().columns].mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.AuditWarning)
    parts = {  # the method was developed on lower seeds
        "nothing": (nothing, range(1000, 1051)),
        "shuffled": (shuffled, range(1025, 1075)),
        "something": (something, range(1000, 1021)),
    }
    for part in sys.argv[1:2] or parts:
        run, seeds = parts[part]
        runs = pd.DataFrame(run(seeds[: int(sys.argv[2])] if sys.argv[2:] else seeds))
        print(part, *(table.round(3).to_string() for table in tabulated(part, runs)), sep="\n\n")
