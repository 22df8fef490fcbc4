import numpy as np
import pytest

from causalfair._utils.arrays import distinct
from causalfair.engines.states_kernel import distinct_by_owner


@pytest.mark.parametrize("n_values", [1, 3, 1000])
@pytest.mark.parametrize(("n_owners", "n_columns"), [(1, 1), (7, 4), (3000, 2)])
def test_equal_rows_merge_within_an_owner_and_never_across(n_owners, n_columns, n_values):
    rng = np.random.default_rng(0)
    owner = np.sort(rng.integers(n_owners, size=5000))
    columns = rng.integers(n_values, size=(5000, n_columns)) / 3
    expected = distinct([owner, *columns.T], len(owner))
    np.testing.assert_equal(distinct_by_owner(owner, columns), expected)
