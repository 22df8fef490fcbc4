"""Draws go to the rows whose verdict is in doubt."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.counterfactuals import effects
from tests.support import usual_model


@pytest.fixture(scope="module")
def case(lending):
    engine = cf.StructuralModel(lending.graph).fit(lending.data)
    engine._own_noise = False  # so that an audit draws as `sample` does
    return usual_model(lending), lending.data, engine


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [None, 0.1])
def test_verdicts_are_those_of_all_the_draws(case, tolerance):
    model, data, engine = case
    result = cf.counterfactual_fairness(
        model, data[data.group == "B"], engine, tolerance=tolerance, evidence=False
    )
    people, draws = result.individuals, result._question.draws
    moved = engine.sample(data.loc[people.index], "A", n_draws=256)
    scores, own = model.predict_proba(moved)[:, 1].reshape(256, -1), people["score"].to_numpy()
    effect, flip = (scores - own).mean(axis=0), ((scores > 0.5) != (own > 0.5)).mean(axis=0)

    np.testing.assert_array_equal(
        people["flagged"], (flip > 0.5) | (abs(effect) > (tolerance or 9))
    )
    assert set(draws) == {64, 256}
    assert (draws == 64).mean() > 0.7
    assert (draws[people["borderline"]] == 256).all()
    np.testing.assert_allclose(people["effect"][draws == 256], effect[draws == 256], atol=1e-12)
    assert np.sqrt(np.mean((people["effect"] - effect) ** 2) / np.mean(effect**2)) < 0.02


@pytest.mark.slow
def test_a_row_gets_the_same_draws_in_any_batch_and_in_its_explanation(case):
    model, data, engine = case
    result = cf.counterfactual_fairness(model, data.head(300), engine, evidence=False)
    for count in (64, 256):
        label = result.individuals.index[result._question.draws == count][0]
        alone = cf.counterfactual_fairness(
            model, data.loc[[label]], engine, evidence=False
        ).individuals
        pd.testing.assert_frame_equal(alone, result.individuals.loc[[label]], rtol=1e-9)
        assert result.explain(label).contributions.sum() == pytest.approx(alone["effect"].item())
    assert "up to 256 draws per person (64 where the verdict was clear)" in " ".join(
        repr(result).split()
    )


@pytest.mark.slow
def test_without_a_verdict_everyone_gets_all_the_draws(case):
    _, data, engine = case
    result = cf.counterfactual_fairness(
        lambda rows: rows["savings"], data.head(50), engine, evidence=False
    )
    assert set(result._question.draws) == {256}


@pytest.mark.slow
def test_a_large_table_starts_with_few_draws_and_keeps_its_list_and_its_counts():
    lending = cf.datasets.make_lending(9000)
    model, engine = usual_model(lending), cf.StructuralModel(lending.graph).fit(lending.data)
    batch = lending.data[lending.data.group == "B"]
    few, many = (
        cf.counterfactual_fairness(model, batch, engine, n_draws=n, evidence=False)
        for n in (256, 4096)
    )
    assert set(few._question.draws) == {16, 64, 256}
    assert few._question.draws.mean() < 32
    assert few.expected["harmed"].item() == pytest.approx(many.expected["harmed"].item(), rel=0.01)
    clear = ~few.individuals["borderline"]
    assert (few.individuals["flagged"] == many.individuals["flagged"])[clear].all()


@pytest.mark.slow
def test_counts_do_not_depend_on_who_got_more_draws():
    lending = cf.datasets.make_lending(9000)
    model, engine = usual_model(lending), cf.StructuralModel(lending.graph).fit(lending.data)
    even, uneven = (
        cf.counterfactual_fairness(model, lending.data, engine, n_draws=n) for n in (16, 256)
    )
    assert set(even._question.draws) == {16} < set(uneven._question.draws)
    counts = ["harmed", "harmed_low", "harmed_high", "favored"]
    pd.testing.assert_frame_equal(even.expected[counts], uneven.expected[counts])


@pytest.mark.slow
def test_the_few_first_draws_of_a_huge_table_give_the_same_count_and_list(monkeypatch):
    lending = cf.datasets.make_lending(9000)
    model, engine = usual_model(lending), cf.StructuralModel(lending.graph).fit(lending.data)
    many = cf.counterfactual_fairness(model, lending.data, engine, n_draws=2048)
    monkeypatch.setattr(engine, "_replicates", {"distinct": 10**6})
    few = cf.counterfactual_fairness(model, lending.data, engine)
    assert few._question.draws.min() == effects.first_draws(few._question) == 8
    assert few.expected["harmed"]["B"] == pytest.approx(many.expected["harmed"]["B"], rel=0.02)
    assert (many.individuals["flip_probability"][few.flagged.index] > 0.5).mean() > 0.995
    assert many.flagged.index.isin(few.flagged.index).mean() > 0.97
