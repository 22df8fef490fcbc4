import numpy as np
import pytest
from dask import dataframe as dd
from distributed import Client, LocalCluster

import causalfair as cf
from tests.support import usual_model


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes on this machine."""
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "dashboard_address": None}
    with LocalCluster(n_workers=2, host="127.0.0.1", **settings) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="package")
def fitted(lending):
    return cf.StructuralModel(lending.graph).fit(lending.data)


@pytest.fixture(scope="package")
def model(lending):
    return usual_model(lending)


def cut(data, edges):
    """Partitions that end at `edges`; a repeated edge leaves one empty."""
    bounds = zip([0, *edges], [*edges, len(data)], strict=True)
    return dd.from_map(lambda b: data.iloc[b[0] : b[1]], list(bounds), meta=data.iloc[:0])


PARTITIONINGS = {
    "one": lambda data: dd.from_pandas(data, npartitions=1),
    "five": lambda data: dd.from_pandas(data, npartitions=5),
    "ragged": lambda data: cut(data, [0, 1, 1, 40, len(data) - 1]),
    "random": lambda data: cut(data, sorted(np.random.default_rng(0).choice(len(data), 3))),
}


@pytest.fixture(params=PARTITIONINGS)
def partitioned(request):
    return PARTITIONINGS[request.param]
