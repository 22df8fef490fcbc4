"""The placebo, the comparison of engines and conditional effects."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import ENGINES, LINEAR, usual_model


def aware(d):
    return d.a + d.b + 5 * (d.s == "v")


def test_the_placebo_shows_a_small_noise_floor(make_engine, table):
    result = cf.placebo(aware, table, make_engine(LINEAR), threshold=0)
    assert result.group == "u"
    assert result.individuals.index.equals(table.index[table.s == "u"])
    assert result.individuals["score"].equals(aware(table[table.s == "u"]))
    assert 0 < result.mean_absolute_effect < 0.4
    assert result.flag_rate == len(result.flagged) / result.n_rows < 0.1


def test_the_placebo_is_the_gap_between_its_halves(table):
    graph = cf.CausalGraph("s -> a", sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms={"a": cf.KnownEquation(lambda p: p.s == "v")})
    first, second = (cf.placebo("a", table, engine, group="v", random_state=k) for k in (0, 1))
    means = first.individuals.groupby("group")["score"].mean()
    assert first.mean_absolute_effect == pytest.approx(np.ptp(means))
    assert first.mean_absolute_effect != second.mean_absolute_effect
    assert np.isnan(first.flag_rate)


def test_the_placebo_needs_enough_rows(table, engine):
    with pytest.raises(cf.InputError, match="needs 100"):
        cf.placebo(aware, table.head(60), engine)


@pytest.mark.slow
def test_compare_counts_the_engines_that_flag(lending):
    model, engines = usual_model(lending), [make(lending.graph) for make in ENGINES.values()]
    comparison = cf.compare(model, lending.data, engines, n_draws=16, evidence=False)
    flags = np.array(
        [
            cf.counterfactual_fairness(
                model, lending.data, e, n_draws=16, evidence=False
            ).individuals["flagged"]
            for e in engines
        ]
    )
    for rows, expected in (
        (comparison.flagged_by_all, flags.all(axis=0)),
        (comparison.flagged_by_some, flags.any(axis=0) & ~flags.all(axis=0)),
        (comparison.flagged_by_none, ~flags.any(axis=0)),
    ):
        assert len(rows) > 0
        assert rows.index.equals(lending.data.index[expected])
    assert comparison.summary()["flagged"].tolist() == flags.sum(axis=1).tolist()
    assert "OptimalTransport (entropic)" in comparison.effects


def test_compare_tells_flags_that_all_share_from_the_rest(table, engine):
    direct = cf.StructuralModel(cf.CausalGraph("s -> b; z -> a", sensitive="s"))
    comparison = cf.compare(
        lambda d: d.a + d.b, table, [engine, direct], threshold=1, to="v", evidence=False
    )
    first, second = comparison.effects.add(table.a + table.b, axis=0).gt(1).to_numpy().T
    refused = (table.a + table.b <= 1).to_numpy()
    assert comparison.flagged_by_all.index.equals(table.index[refused & first & second])
    assert comparison.flagged_by_some.index.equals(table.index[refused & (first != second)])
    assert min(len(comparison.flagged_by_all), len(comparison.flagged_by_some)) > 50


def test_compare_without_flags_calls_nobody_fair(table, engine):
    comparison = cf.compare(aware, table, [engine, engine], evidence=False)
    assert comparison.effects.shape == (len(table), 2)
    assert comparison.flagged_by_none.empty
    assert "Pass `threshold`" in comparison.finding


def test_compare_refuses_what_cannot_be_compared(table, engine):
    with pytest.raises(cf.InputError, match="at least two"):
        cf.compare(aware, table, [engine], evidence=False)
    with pytest.raises(cf.InputError, match="different sensitive"):
        cf.compare(
            aware,
            table,
            {"one": engine, "two": cf.CausalGraph("y -> a", sensitive="y")},
            evidence=False,
        )


def test_both_curves_in_closed_form(table):
    shift = cf.KnownEquation(lambda parents: 2.0 * (parents.s == "v"))
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": shift})
    report = cf.audit(lambda d: d.a + d.z * (d.s == "v"), table, engine, evidence=False)
    curves = cf.conditional_effect(report, by="z", bins=5).curves
    sign = np.where(curves["group"] == "u", 1, -1)
    np.testing.assert_allclose(curves["ceteris_paribus"], sign * curves["value"])
    np.testing.assert_allclose(curves["mutatis_mutandis"], sign * (curves["value"] + 2))
    assert (len(curves), curves["n"].sum()) == (10, len(table))
    assert (curves["mutatis_mutandis_low"] < curves["mutatis_mutandis"]).all()


@pytest.mark.slow
def test_curves_over_categories(make_engine, lending):
    data = lending.data
    result = cf.counterfactual_fairness(
        lambda d: np.log(d.income), data, make_engine(lending.graph), to="A", evidence=False
    )
    curves = cf.conditional_effect(result, "education").curves.set_index("value")
    expected = result.individuals["effect"][data.group == "B"].groupby(
        data.education, observed=True
    )
    assert curves["mutatis_mutandis"].to_dict() == pytest.approx(expected.mean().to_dict())
    assert list(curves.index) == list(data.education.cat.categories)
    assert (curves["ceteris_paribus"] == 0).all()


@pytest.mark.slow
def test_the_held_curve_of_a_recorded_score_is_its_direct_effect(make_engine, table):
    result = cf.counterfactual_fairness("b", table, make_engine(LINEAR), to="v", evidence=False)
    curves = cf.conditional_effect(result, "z", bins=1).curves
    found = curves.loc[0, ["ceteris_paribus", "mutatis_mutandis"]].tolist()
    assert found == pytest.approx([0.5, 1], abs=0.12)


def test_a_published_curve_has_no_point_that_stands_for_a_few_people(table, engine):
    rows = table.head(200).assign(town=["Lonely", *["Busy"] * 199])
    report = cf.audit(aware, rows, engine, evidence=False)
    curves = report.conditional_effect("town")
    assert "Lonely" in report.to_html(include=[curves], max_people=0)
    published = report.to_html(include=[curves], individuals=False)
    assert "Lonely" not in published
    assert "Busy" in published


def test_bad_curves(table, engine):
    result = cf.counterfactual_fairness(aware, table, engine, evidence=False)
    with pytest.raises(cf.InputError, match="Did you mean 'z'"):
        cf.conditional_effect(result, "Z")
    with pytest.raises(cf.InputTypeError, match="must come from"):
        cf.conditional_effect(pd.DataFrame(), "z")
