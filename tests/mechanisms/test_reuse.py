"""Equations are shared between engines exactly where a fresh fit would give the same."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import causalfair as cf

FIRST = cf.CausalGraph("{s z} -> a; {s z} -> b; a -> c", sensitive="s")
EDITED = cf.CausalGraph("{s z} -> a; {s z a} -> b; a -> c", sensitive="s")


@pytest.fixture
def data():
    rng = np.random.default_rng(5)
    s, (z, *noise) = rng.integers(2, size=300), rng.normal(size=(4, 300))
    a = s + z + noise[0]
    return pd.DataFrame({"s": s, "z": z, "a": a, "b": a + noise[1] > 1, "c": a + noise[2]})


def shared(engine, other):
    return "".join(n for n in "abc" if engine._step(n).mechanism is other._step(n).mechanism)


@pytest.mark.parametrize("kind", [cf.StructuralModel, cf.SequentialTransport])
def test_an_edit_refits_one_equation_and_gives_the_fresh_result(data, kind):
    first = kind(FIRST).fit(data)
    second = kind(EDITED).fit(data.iloc[::-1])
    assert shared(first, second) == "ac"
    draws, held = second.sample(data, 1, n_draws=2), weakref.ref(first._step("a").mechanism)
    del first, second
    gc.collect()
    assert held() is None
    fresh = kind(EDITED).fit(data).sample(data, 1, n_draws=2)
    pd.testing.assert_frame_equal(fresh, draws, check_exact=True)


def test_nothing_is_reused_once_what_it_was_fitted_on_has_changed(data):
    first, fit = cf.StructuralModel(FIRST).fit(data), cf.StructuralModel(FIRST).fit
    assert shared(first, fit(data.assign(z=data.z + 1e-9 * (data.index == 7)))) == "c"
    assert shared(first, fit(data.assign(s=data.s.astype(bool)))) == "c"
    assert shared(first, fit(data, sample_weight=1 + data.index % 2)) == ""
    assert "a" not in shared(first, fit(data, cluster=data.s + 2 * data.a.rank() // 10 * 2))
    assert shared(first, cf.SequentialTransport(FIRST).fit(data)) == ""
    assert shared(first, cf.StructuralModel(FIRST, mechanisms={"c": "linear"}).fit(data)) == "ab"


def test_labels_without_a_pickle_are_fitted_afresh(data):
    class Label:
        pass

    data["z"] = np.where(data.z > 0, Label(), Label())
    assert shared(*(cf.StructuralModel(FIRST).fit(data) for _ in range(2))) == "c"
