import numpy as np
import pytest

import causalfair as cf
from causalfair.inputs import partitions
from causalfair.inputs.partitions import sample_by_group
from tests.inputs.dask.conftest import cut
from tests.inputs.dask.same import same, same_groups
from tests.support import LINEAR, linear_table


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(partitions, "ROWS_PER_GROUP", 100)


@pytest.fixture(scope="module")
def people():
    data = linear_table(10_000).sort_values("a")
    data["g"] = np.random.default_rng(0).permutation(np.repeat(list("abcd"), [7200, 2400, 370, 30]))
    return data.assign(job=np.where(np.arange(10_000) == 7777, "rare", "usual"))


def test_shares_small_groups_and_rare_categories(people, partitioned):
    sample = sample_by_group(partitioned(people.reset_index(drop=True)), ["g"], ["job", "a"])
    sizes = sample.rows[sample.rows["job"] == "usual"]["g"].value_counts()
    assert sizes[["c", "d"]].tolist() == [100, 30]
    assert sizes["a"] / sizes["b"] == pytest.approx(3, abs=0.02)
    assert (sample.rows["job"] == "rare").sum() == 1
    assert sample.drawn_from == 10_000
    assert abs(sample.rows["a"].mean() - people["a"].mean()) < 0.15
    whole = sample_by_group(cut(people, []), ["g"], ["job", "a"])
    np.testing.assert_array_equal(sample.positions, whole.positions)
    np.testing.assert_array_equal(sample.rows["a"], people["a"].iloc[sample.positions])


@pytest.mark.slow
def test_an_audit_says_what_was_sampled_and_judges_everyone(people):
    def score(rows):
        return rows["a"] + rows["b"]

    report = cf.audit(score, cut(people, [10, 6000]), LINEAR, threshold=1)
    assert report.engine.sampled_from_ == report.lipschitz.sampled_from == 10_000
    assert "fitted on a sample by group: 1,000 of 10,000 rows" in report.notes[0]
    assert "Lipschitz check used a sample by group" in report.notes[-1]
    assert report.lipschitz.finding.startswith("In a sample of 1,000 from 10,000 rows")
    expected = cf.audit(score, people, report.engine, threshold=1)
    same(report.counterfactual.individuals.compute(), expected.counterfactual.individuals)
    same_groups(report.group, expected.group)
    assert report.counterfactual.individuals["effect"].abs().mean().compute() == pytest.approx(
        2, abs=0.3
    )

    engine = cf.StructuralModel(LINEAR).fit(cut(people, [5000]))
    np.testing.assert_array_equal(engine._training, report.engine._training)
    assert engine.fit(people.head(500)).sampled_from_ is None


def test_a_missing_value_outside_the_draw_reaches_the_fit(people):
    engine = cf.StructuralModel(LINEAR).fit(cut(people.assign(b=people["b"].shift()), [5000]))
    assert engine.sampled_from_ == len(people)
    assert engine._training_table(["b"])["b"].isna().sum() == 1
