"""Accuracy and time on tables as they come, and with a continuous attribute.

    python -m tests.benchmarks.tables [field | unordered | detections | combinations | ages]

It needs CAUSALFAIR_WORLDS, with `field_worlds.py` beside that file, and CAUSALFAIR_DATA.
"""

import sys
import warnings
from itertools import product

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import causalfair as cf
from tests import ages as aged
from tests.benchmarks.evidence import populations
from tests.engines.structure.test_discover import found_in
from tests.support import relative_error

SEEDS = range(3)


def shared_worlds():
    populations()
    import field_worlds

    return field_worlds


def field():
    worlds = shared_worlds()
    for name in ("gaps", "unknown_code", "derived"):
        yield name, [worlds.error_of_causalfair(worlds.FIELD_WORLDS[name], seed) for seed in SEEDS]


def unordered():
    worlds = shared_worlds()
    for width in (30, 100):
        yield width, [worlds.error_without_order(worlds.wide_world(width, seed)) for seed in SEEDS]


def detections():
    """In wide populations, which hold nothing to detect."""
    wide, found = populations()[0], []
    for width, count in ((8, 20), (30, 12), (100, 4)):
        for seed, n_rows in product(range(300, 300 + count), (300, 5000)):
            data = wide(width, seed, groups=(2, 6)[seed % 2]).sample(n_rows, seed)
            graph = cf.CausalGraph.from_roles(
                sensitive="s",
                confounders=["z0", "z1", "z2"],
                mediators=[set(data.filter(like="x"))],
            )
            structure, codes = found_in(data, graph)
            found.append(bool(structure.derived or structure.dummies or codes))
    yield f"of {len(found)}", [np.mean(found)]


def combinations():
    """The share of women's draws as men that hold a pair of labels which nobody has."""
    dataset = cf.datasets.load_adult()
    data, ordered = dataset.data[dataset.features], dataset.graph
    moving = [name for name in ordered.descendants("sex") if name in data]
    block = cf.CausalGraph.from_roles(
        sensitive="sex", confounders=list(set(data) - {"sex", *moving}), mediators=[set(moving)]
    )
    labels = [name for name in moving if data[name].dtype.kind not in "iuf"]
    women = data[data["sex"] == "Female"].head(3000)
    for name, graph in (("ordered", ordered), ("block", block)):
        draws = cf.StructuralModel(graph).fit(data).sample(women, "Male", n_draws=8)
        unseen = np.zeros(len(draws), dtype=bool)
        for i, first in enumerate(labels):
            for second in labels[:i]:
                pairs = (table.set_index([first, second]).index for table in (draws, data))
                unseen |= ~next(pairs).isin(next(pairs))
        yield name, [unseen.mean()]


def ages(runs=100):
    errors = []
    for seed in SEEDS:
        data, at = aged.population(aged.curved, 5000, seed)
        result = cf.counterfactual_fairness(aged.blind, data, aged.GRAPH, to=30, evidence=False)
        truth = aged.blind(at(30)) - aged.blind(data)
        errors.append(relative_error(result.individuals["effect"], truth))
    yield "curved", errors
    found = []
    for seed in range(100, 100 + runs):
        data = aged.population((aged.linear, aged.curved)[seed % 2], 1000, seed, strength=0)[0]
        boosted = HistGradientBoostingClassifier(max_iter=30).fit(data[["pay", "debt"]], data["y"])
        model = boosted if seed % 4 < 2 else aged.blind
        found.append(
            cf.counterfactual_fairness(model, data, aged.GRAPH, threshold=0.5).evidence.found
        )
        print(sum(found), "of", len(found), end="\r", file=sys.stderr)
    yield "found without an effect", [np.mean(found)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", cf.AuditWarning)
    parts = {part.__name__: part for part in (field, unordered, detections, combinations, ages)}
    for part in sys.argv[1:] or parts:
        for label, values in parts[part]():
            print(part, label, f"{np.mean(values):.4f}", np.round(values, 4), flush=True)
