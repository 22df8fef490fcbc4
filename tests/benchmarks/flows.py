"""Interventions on published structural models, beside a causal normalising flow.

    python -m tests.benchmarks.flows MODELS.py [--seeds 3] [--cache flow.json]

MODELS.py defines `PUBLISHED`, a dict of models with `edges`, `targets`, `sample` and
`counterfactual`. The flow needs `pip install torch causalflows`, and 18 minutes in all, so its
errors can be kept in a file between runs.
"""

import argparse
import json
import runpy
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import causalfair as cf

FLOW_SECONDS = 60
BATCH = 512


def fit_ours(model, train, seed):
    first = train.columns[0]
    graph = cf.CausalGraph(model.edges, sensitive=first, continuous=train[first].nunique() > 2)
    engine = cf.StructuralModel(graph).fit(train)
    for target in model.targets:  # some equations are fitted when first needed
        engine.intervene(train.head(50), {target: train[target].iloc[0]})
    return lambda rows, target, value: engine.intervene(rows, {target: value})


def fit_flow(model, train, seed):
    """Masked autoregressive, two layers of 64, by Adam at a rate that falls from 0.001 to 0."""
    import torch
    from causalflows.flows import CausalMAF

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    names, mean, scale = list(train), train.mean(), train.std()
    adjacency = torch.eye(len(names), dtype=torch.bool)
    for cause, effect in model.edges:
        adjacency[names.index(effect), names.index(cause)] = True

    def tensor(rows):
        return torch.tensor(((rows - mean) / scale).to_numpy(), dtype=torch.float32)

    flow, x = CausalMAF(len(names), adjacency=adjacency, hidden_features=(64, 64)), tensor(train)
    optimizer, start = torch.optim.Adam(flow.parameters()), time.process_time()
    while (spent := (time.process_time() - start) / FLOW_SECONDS) < 1:
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - spent)
        optimizer.zero_grad()
        (-flow().log_prob(x[torch.randint(len(x), (BATCH,))]).mean()).backward()
        optimizer.step()

    def intervene(rows, target, value):
        setting = float((value - mean[target]) / scale[target])
        with torch.no_grad():
            moved = flow().compute_counterfactual(tensor(rows), names.index(target), setting)
        return pd.DataFrame(moved.numpy(), columns=names) * scale + mean

    return intervene


def measure(fit, model, seed):
    """The mean distance from the true row, with each target at each quartile; the fit's time."""
    train = pd.DataFrame(model.sample(20_000, seed)[0])
    (test, noise), start, errors = model.sample(2500, seed + 1), time.process_time(), []
    intervene = fit(model, train, seed)
    seconds = time.process_time() - start
    for target in model.targets:
        for value in np.percentile(train[target], [25, 50, 75], method="nearest").round(2):
            truth = pd.DataFrame(model.counterfactual(noise, {target: value}))
            found = intervene(pd.DataFrame(test), target, value)
            errors.append(np.linalg.norm(found - truth, axis=1).mean())
    return float(np.mean(errors)), seconds


def flow_errors(models, seeds, cache):
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    for seed in seeds:
        for name, model in models.items():
            if len(known.setdefault(name, [])) <= seed:
                known[name].append(measure(fit_flow, model, seed)[0])
                if cache:
                    cache.write_text(json.dumps(known))
    return known


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    models = runpy.run_path(arguments.models)["PUBLISHED"]
    seeds = range(arguments.seeds)
    flow, rows = flow_errors(models, seeds, arguments.cache), {}
    for name, model in models.items():
        with threadpool_limits(1):
            errors, seconds = np.transpose([measure(fit_ours, model, seed) for seed in seeds])
        rows[name] = {
            "flow": np.mean(flow[name][: len(seeds)]),
            "ours": errors.mean(),
            "seconds": seconds.max(),
        }
    table = pd.DataFrame(rows).T.eval("ratio = ours / flow")
    print(table.round(4).to_string())
    print(f"Geometric mean of the ratios: {np.exp(np.log(table['ratio']).mean()):.2f}")


if __name__ == "__main__":
    main()
