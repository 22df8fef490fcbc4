"""Equality to 1e-9. Dask stores text in its own string dtype, so that alone may differ."""

import pandas as pd


def same(left, right):
    left, right = (
        frame.astype({n: object for n, t in frame.dtypes.items() if isinstance(t, pd.StringDtype)})
        for frame in (left, right)
    )
    pd.testing.assert_frame_equal(left, right, rtol=1e-9, atol=1e-12, check_index_type=False)


def same_groups(left, right):
    for name in ("by_group", "disparities", "distances", "criteria", "by_stratum", "impact"):
        if getattr(right, name) is not None:
            same(getattr(left, name), getattr(right, name))
    assert (left.notes, left.n_rows, left.finding) == (right.notes, right.n_rows, right.finding)
