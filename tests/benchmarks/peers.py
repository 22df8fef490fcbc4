"""The same work, done by causalfair and by another library."""

import os
import runpy
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, special
from scipy.spatial.distance import cdist

import causalfair as cf
from tests.benchmarks.race import Race, timed


def our_counterfactuals(world, data):
    graph = cf.CausalGraph(world.edges, sensitive="s", outcome=world.outcome)
    return cf.StructuralModel(graph).fit(data).counterfactual(data, 1)


def dowhy_counterfactuals(world, data):
    """On integer codes, since it cannot invert a text column."""
    import networkx as nx
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)
    labels = {name: np.unique(data[name]) for name in data.select_dtypes(exclude="number")}
    codes = data.assign(**{n: np.searchsorted(known, data[n]) for n, known in labels.items()})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(world.edges))
    gcm.auto.assign_causal_mechanisms(model, codes)
    gcm.fit(model, codes)
    moved = gcm.counterfactual_samples(model, {"s": lambda _: 1}, observed_data=codes)
    return moved.assign(**{n: k.take(moved[n].astype(int), mode="clip") for n, k in labels.items()})


def on_worlds(counterfactuals):
    reference, total, errors = runpy.run_path(os.environ["CAUSALFAIR_WORLDS"]), 0, []
    for world in reference["WORLDS"].values():
        data = world.sample(5000, 0)
        seconds, moved = timed(counterfactuals, (world, data), (world, data.head(300)))
        effect = np.asarray(world.score(moved) - world.score(data))[:1000]
        truth = world.true_effect(data.head(1000), draws=500, to=1)
        errors.append(reference["relative_error"](effect, truth))
        total += seconds
    return total, np.array(errors)


def no_further_from_the_truth(ours, theirs):
    return np.mean(ours) <= np.mean(theirs), f"error {np.mean(ours):.3f}, its {np.mean(theirs):.3f}"


def our_ratios(points, scores):
    return cf.lipschitz_fairness(scores, points).individuals["ratio"].to_numpy()


def cdist_ratios(points, scores, block=2):
    """Larger blocks leave the cache, and are slower."""
    white = points @ linalg.inv(linalg.cholesky(np.cov(points.T)))
    worst = np.empty(len(points))
    for start in range(0, len(points), block):
        rows = np.arange(start, min(start + block, len(points)))
        distances, gaps = cdist(white[rows], white), scores[rows, None] - scores
        distances[np.arange(len(rows)), rows] = np.inf
        worst[rows] = np.divide(np.abs(gaps, out=gaps), distances, out=gaps).max(axis=1)
    return worst


def on_points(ratios):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100_000, 16))
    scores = special.expit(points @ rng.normal(size=16) / 2 + points[:, 0] * points[:, 1])
    return timed(ratios, (points, scores), (points[:10_000], scores[:10_000]))


def equal(ours, theirs):
    gap = np.abs(ours / theirs - 1).max()
    return gap < 1e-9, f"within {gap:.0e}"


def our_transport(source, target):
    names = [f"x{i}" for i in range(source.shape[1])]
    data = pd.DataFrame(np.vstack([source, target]), columns=names)
    data["s"] = np.arange(len(data)) >= len(source)
    engine = cf.OptimalTransport(cf.CausalGraph([("s", name) for name in names], sensitive="s"))
    with warnings.catch_warnings(action="ignore", category=cf.AuditWarning):  # of the batches
        return engine.fit(data).counterfactual(data.head(len(source)), True)[names].to_numpy()


def emd_transport(source, target):
    """Each row goes to the mean of its matches."""
    import ot

    scale = np.vstack([source, target]).std(axis=0)
    plan = ot.emd([], [], ot.dist(source / scale, target / scale), numItermax=10**9)
    return plan @ target * len(source)


def on_law_school(transport):
    law = cf.datasets.load_law_school().data
    black, white = (
        law.loc[law["race"] == r, ["UGPA", "LSAT"]].to_numpy() for r in ("Black", "White")
    )
    seconds, moved = timed(transport, (black, white), (black[:200], white[:200]))
    before, after = (special.expit(x @ [0.570397, 0.072937] - 4.558633) for x in (black, moved))
    return seconds, after - before


def same_effects(ours, theirs):
    apart = np.sqrt(np.mean((ours - theirs) ** 2))
    agree = abs(ours.mean() - theirs.mean()) < 0.002 and apart < 0.1 * theirs.mean()
    return agree, f"mean effect {ours.mean():.3f}, its {theirs.mean():.3f}"


def on_gaussians(transport):
    """Every column has the same spread in both groups, so the map is the covariance's root."""
    rng = np.random.default_rng(0)
    root = linalg.sqrtm([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
    source, target = rng.normal(size=(10_000, 3)), rng.normal(size=(10_000, 3)) @ root + 1
    seconds, moved = timed(transport, (source, target), (source[:200], target[:200]))
    return seconds, np.sqrt(np.mean((moved - (source @ root + 1)) ** 2))


RATES = ["selection_rate", "tpr", "fpr", "ppv", "accuracy"]


def our_rates(truth, scores, groups):
    table = cf.group_fairness(truth, scores, sensitive_features=groups).by_group
    return np.array([table[[name + end for name in RATES]] for end in ("", "_low", "_high")])


def fairlearn_rates(truth, scores, groups):
    from fairlearn import metrics
    from sklearn.metrics import accuracy_score, precision_score

    rates = [metrics.selection_rate, metrics.true_positive_rate, metrics.false_positive_rate]
    frame = metrics.MetricFrame(
        metrics=dict(zip(RATES, [*rates, precision_score, accuracy_score], strict=True)),
        y_true=truth,
        y_pred=(scores > 0.5).astype(int),
        sensitive_features=groups,
        n_boot=1000 if len(truth) > 1000 else 2,
        ci_quantiles=[0.025, 0.975],
        random_state=0,
    )
    return np.array([frame.by_group, *frame.by_group_ci], dtype=float)


def on_adult(rates):
    from tests.support import usual_model

    adult = cf.datasets.load_adult()
    scores = usual_model(adult).predict_proba(adult.data[adult.features])[:, 1]
    inputs = adult.data["income"], scores, adult.data["sex"]
    return timed(rates, inputs, [each[:1000] for each in inputs])


def same_rates(ours, theirs):
    values, limits = np.abs(ours - theirs)[0].max(), np.abs(ours - theirs)[1:].max()
    return values < 1e-12 and limits < 0.005, f"equal rates; limits within {limits:.4f}"


def importing(statement):
    """The median of five fresh interpreters, each timed from within."""
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)]
    return float(np.median(runs)), None


def nothing_to_compare(*_):
    return True, ""


def between(work, on, ours, against, theirs, check):
    return Race(work, partial(on, ours), check, against, partial(on, theirs))


RACES = {
    "worlds": between(
        "Fit and one counterfactual a row, seven populations of 5,000",
        *(on_worlds, our_counterfactuals, "dowhy", dowhy_counterfactuals),
        no_further_from_the_truth,
    ),
    "lipschitz": between(
        "Exact Lipschitz, 100,000 × 16", on_points, our_ratios, "`cdist`", cdist_ratios, equal
    ),
    "law": between(
        "Exact transport, law school",
        *(on_law_school, our_transport, "`ot.emd`", emd_transport),
        same_effects,
    ),
    "gaussians": between(
        "Transport, 10,000 against 10,000 Gaussian rows",
        *(on_gaussians, our_transport, "`ot.emd`", emd_transport),
        no_further_from_the_truth,
    ),
    "groups": between(
        "Group measures with intervals, Adult",
        *(on_adult, our_rates, "fairlearn", fairlearn_rates),
        same_rates,
    ),
    **{
        name: between(
            f"`{statement}`",
            *(importing, statement, "`sklearn.linear_model`", "import sklearn.linear_model"),
            nothing_to_compare,
        )._replace(has_peak=False)
        for name, statement in (
            ("import", "import causalfair"),
            ("first-use", "from causalfair import audit"),
        )
    },
}
