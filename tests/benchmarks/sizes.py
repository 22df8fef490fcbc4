"""Whole audits of large tables, each with a one-hot logistic pipeline."""

import os
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import causalfair as cf
from tests.benchmarks.race import Race, timed

FILE_ROWS, FILES = 250_000, 40
PAY = "{group age} -> {education income}; education -> income; income -> repaid"


def model_for(data, graph):
    from tests.support import one_hot_pipeline

    rows = data.sample(min(len(data), 50_000), random_state=0)
    features = [node for node in graph.nodes if node != graph.outcome]
    return one_hot_pipeline(rows[features], rows[graph.outcome])


def warm_up():
    """Loads all compiled code."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.integers(2, size=9000), "a": rng.normal(size=9000)})
    data["b"] = rng.integers(60, size=9000).astype(str)
    cf.audit(lambda rows: rows["a"], data, cf.CausalGraph("s -> {a b}", sensitive="s"), n_draws=1)


def audited(data, graph, engine="structural", evidence=False, **options):
    from tests.support import ENGINES

    model = model_for(data, graph)
    warm_up()
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=cf.AuditWarning):
        report = cf.audit(model, data, ENGINES[engine](graph), evidence=evidence, **options)
    return time.perf_counter() - start, (len(report.flagged) / len(data), report.skipped)


def adult(engine, **options):
    dataset = cf.datasets.load_adult()
    return audited(dataset.data, dataset.graph, engine, **options)


def census(**options):
    data = pd.read_csv(Path(os.environ["CAUSALFAIR_DATA"]) / "gov_census.csv.gz")
    common = ["age", "race", "hispanic_origin", "citizenship", "nativity", "economic_region"]
    between = [name for name in data if name not in {*common, "sex", "salary"}]
    graph = cf.CausalGraph.from_roles(
        sensitive="sex", confounders=common, mediators=between, outcome="salary"
    )
    return audited(data.assign(salary=data["salary"] > 50_000), graph, **options)


def wide(n_rows, ordered=False):
    """A hundred mediators of mixed kinds, and a LightGBM model."""
    from lightgbm import LGBMClassifier

    from tests.benchmarks.evidence import populations

    world = populations()[0](100, 0)
    data = world.sample(n_rows, 0)
    labels = np.random.default_rng(0).random(n_rows) < world.score(data)
    data = data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))
    model = LGBMClassifier(verbose=-1).fit(data.drop(columns="s"), labels)
    names = [name for name in data if name.startswith("x")]
    graph = cf.CausalGraph.from_roles(
        sensitive="s", confounders=["z0", "z1", "z2"], mediators=names if ordered else [set(names)]
    )
    warm_up()
    start = time.perf_counter()
    report = cf.audit(model, data, graph)
    assert report.finding
    return time.perf_counter() - start, (len(report.flagged) / n_rows, report.skipped)


def complete(answer):
    share, skipped = answer
    return not skipped, " ".join([f"{share:.1%} flagged", *skipped.values()])


def lending(n_rows):
    dataset = cf.datasets.make_lending(n_rows)
    data, graph, small = dataset.data, dataset.graph, cf.datasets.make_lending(20_000).data
    work = partial(cf.counterfactual_fairness, model_for(small, graph), evidence=False)
    seconds, result = timed(work, (data, graph), (small.head(500), graph))
    return seconds, len(result.flagged) / n_rows


def same_share(ours, theirs):
    return abs(ours - theirs) < 0.01, f"{ours:.1%} flagged, and {theirs:.1%}"


def write_part(folder, index):
    data = cf.datasets.make_lending(FILE_ROWS, random_state=index).data
    data.set_axis(data.index + index * FILE_ROWS).to_parquet(
        f"{folder}/part.{index:02}.parquet", index=True
    )


def on_a_cluster(stop_after=None):
    """`stop_after` is the seconds of the audit after which a worker is killed."""
    from dask import dataframe as dd
    from distributed import Client, LocalCluster

    graph = cf.CausalGraph(PAY, sensitive="group", outcome="repaid")
    model, settings = model_for(cf.datasets.make_lending(20_000).data, graph), {"host": "127.0.0.1"}
    settings |= {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.gather(client.map(partial(write_part, folder), range(FILES)))
        before = client.run(os.getpid)
        if stop_after:
            threading.Timer(stop_after, os.kill, (min(before.values()), 9)).start()
        start = time.perf_counter()
        report = cf.audit(model, dd.read_parquet(folder), graph)
        seconds, lost = time.perf_counter() - start, before.keys() - client.run(os.getpid).keys()
        assert len(lost) == bool(stop_after), "a worker ran out of memory, or none was stopped"
        first = pd.read_parquet(f"{folder}/part.00.parquet").head(20_000)
        alone = cf.counterfactual_fairness(model, first, report.engine).flagged
    flagged = report.flagged
    assert set(alone.index) == set(flagged.index[flagged.index < len(first)]), "pandas differs"
    tables = report.counterfactual.summary(), report.group.by_group, report.lipschitz.individuals
    return seconds, (
        len(flagged),
        [pd.util.hash_pandas_object(t).sum() for t in (flagged, *tables)],
    )


def identical(ours, theirs):
    return ours == theirs, f"identical; {ours[0] / (FILE_ROWS * FILES):.1%} flagged"


RACES = {
    "adult": Race("Audit, Adult", partial(adult, "structural"), complete),
    **{
        f"adult-{engine}": Race(f"The same, {engine} transport", partial(adult, engine), complete)
        for engine in ("sequential", "exact", "entropic", "gaussian")
    },
    "adult-default": Race(
        "Audit, Adult, with the evidence", partial(adult, "structural", evidence=True), complete
    ),
    "wide": Race("Audit, 5,000 rows by 100 mediators as a block", partial(wide, 5000), complete),
    "wide-ordered": Race("The same, in order", partial(wide, 5000, ordered=True), complete),
    "wide-long": Race("The same as a block, 50,000 rows", partial(wide, 50_000), complete),
    "census-16": Race(
        "Audit, census (204,309 rows), `n_draws=16`", partial(census, n_draws=16), complete
    ),
    "census": Race("The same, default draws", census, complete),
    "million": Race(
        "Counterfactual audit, a million simulated rows",
        partial(lending, 1_000_000),
        same_share,
        "100,000 rows",
        partial(lending, 100_000),
    ),
    "dask": Race(
        "Audit, ten million rows of Parquet on Dask",
        on_a_cluster,
        identical,
        "a worker killed midway",
        partial(on_a_cluster, stop_after=60),
    ),
}
