import os
import runpy
from functools import cache
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import causalfair as cf
from causalfair.mechanisms import reuse
from tests.support import ENGINES, LINEAR, PUBLIC, linear_table

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

FILES = ("law_data.csv", "compas-scores-two-years.csv", "adult.data", "adult.test")


@pytest.fixture(scope="session", autouse=True)
def _one_thread_per_worker():
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def _fresh_equations():
    """A test that patches the fitting code must neither borrow an equation nor lend one."""
    reuse._IN_USE.clear()
    yield
    reuse._IN_USE.clear()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="session")
def public():
    """Loads a public data set by name. Tests never download."""
    folder = os.environ.get("CAUSALFAIR_DATA")
    if not folder or not all((Path(folder) / name).is_file() for name in FILES):
        pytest.skip(f"needs CAUSALFAIR_DATA to name a folder that holds {', '.join(FILES)}")
    return cache(lambda name: PUBLIC[name]())


@pytest.fixture(scope="session")
def worlds():
    """The names defined by the file of reference populations."""
    if not (path := os.environ.get("CAUSALFAIR_WORLDS")):
        pytest.skip("needs CAUSALFAIR_WORLDS to name the file of reference populations")
    return runpy.run_path(path)


@pytest.fixture(scope="session")
def fitted_on(public):
    """An engine fitted on a whole public data set."""

    @cache
    def fitted(dataset, engine):
        return ENGINES[engine](public(dataset).graph).fit(public(dataset).data)

    return fitted


@pytest.fixture(params=ENGINES)
def make_engine(request):
    return ENGINES[request.param]


@pytest.fixture
def table():
    return linear_table()


@pytest.fixture(scope="session")
def engine():
    """Additive least squares on `linear_table`, so that effects are known exactly."""
    return cf.StructuralModel(LINEAR, mechanisms={"a": "linear", "b": "linear"}).fit(linear_table())


@pytest.fixture(scope="session")
def lending():
    return cf.datasets.make_lending(1500)
