import numpy as np
import pytest
from scipy.spatial.distance import cdist

import causalfair as cf
from causalfair.engines.diagnostics import _distances
from causalfair.inputs.columns import coordinates


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [["sector"], ["income"], ["age", "education", "sector", "income"]]
)
def test_nearest_rows_are_those_of_one_hot_distances(lending, names):
    engine = cf.OptimalTransport(lending.graph, method="gaussian").fit(lending.data)
    columns, values = (
        engine.schema_.select(names),
        engine._training[:, engine.schema_.positions(names)],
    )
    rows, others = values[:300], values[-101:]
    plain = cdist(coordinates(columns, rows), coordinates(columns, others))
    np.testing.assert_allclose(_distances(columns, rows, others), plain.min(axis=1), atol=1e-9)
    near = _distances(columns, rows, others, enough=0.9) <= 0.9
    np.testing.assert_array_equal(near, plain.min(axis=1) <= 0.9)
    without = _distances(columns, rows, others, skip=plain.argmin(axis=1))
    np.testing.assert_allclose(without, np.sort(plain)[:, 1], atol=1e-9)
