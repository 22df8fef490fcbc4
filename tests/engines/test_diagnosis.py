import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causalfair as cf
from tests.support import LINEAR


@pytest.mark.slow
def test_a_good_engine_closes_the_gap(make_engine, table):
    diagnosis = make_engine(LINEAR).fit(table).diagnose(table, "v")
    assert list(diagnosis.distances.index) == ["a", "b"]
    assert (diagnosis.distances["before"] > 0.25).all()
    assert (diagnosis.distances["after"] < 0.08).all()
    assert diagnosis.auc_before > 0.7
    assert diagnosis.auc_after == pytest.approx(0.5, abs=0.08)
    assert diagnosis.outside_support.index.equals(table.index)
    assert diagnosis.outside_support.mean() < 0.02


@pytest.mark.slow
def test_distances_are_kolmogorov_smirnov_and_total_variation(lending):
    data, graph = lending.data, cf.CausalGraph("group -> {income sector}", sensitive="group")
    before = cf.StructuralModel(graph).fit(data).diagnose(data, "A").distances["before"]
    a, b = (data[data.group == group] for group in "AB")
    assert before["income"] == pytest.approx(stats.ks_2samp(a.income, b.income).statistic)
    shares = a.sector.value_counts(normalize=True) - b.sector.value_counts(normalize=True)
    assert before["sector"] == pytest.approx(shares.abs().sum() / 2)


@pytest.mark.slow
def test_a_wrong_mechanism_is_exposed(table):
    wide = table.assign(a=np.where(table.s == "v", 4 * table.a, table.a))
    diagnosis = cf.StructuralModel(LINEAR, mechanisms={"a": "linear"}).fit(wide).diagnose(wide, "v")
    assert diagnosis.distances.loc["a", "after"] > 0.2
    assert diagnosis.auc_after > 0.7


@pytest.mark.slow
def test_people_without_counterparts_are_marked_extrapolated(make_engine):
    rng = np.random.default_rng(0)
    s = np.repeat([0, 1], 600)
    z = rng.uniform(0, np.where(s == 0, 2, 1))
    data = pd.DataFrame({"z": z, "s": s, "a": z + s + rng.normal(size=1200)})
    engine = make_engine(cf.CausalGraph("z -> {s a}; s -> a", sensitive="s")).fit(data)
    outside = engine.diagnose(data, 1).outside_support
    assert outside[z > 1].all()
    assert outside[z < 0.95].mean() < 0.02
    report = cf.audit(lambda d: d.a, data, engine, to=1, threshold=1, evidence=False)
    assert report.counterfactual.individuals["extrapolated"].tolist() == outside.tolist()
    assert "extrapolated" in repr(report)


@pytest.mark.slow
def test_a_hole_inside_the_range_is_outside_the_support():
    rng = np.random.default_rng(0)
    z = np.r_[rng.uniform(0, 10, 500), rng.uniform(0, 1, 250), rng.uniform(9, 10, 250)]
    data = pd.DataFrame({"z": z, "s": np.repeat([0, 1], 500), "a": rng.normal(size=1000)})
    engine = cf.OptimalTransport(cf.CausalGraph("{z s} -> a", sensitive="s")).fit(data)
    assert engine.diagnose(data, 1).outside_support[np.abs(z - 5) < 1.5].all()


def test_too_few_rows_give_no_auc_and_say_why(engine, table):
    diagnosis = engine.diagnose(table.head(8), "v")
    assert np.isnan(diagnosis.auc_after)
    assert "too few rows" in repr(diagnosis)
    with pytest.raises(cf.InputError, match="already in group 'v'"):
        engine.diagnose(table[table.s == "v"], "v")
