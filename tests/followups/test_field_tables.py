"""Gaps, codes, derived columns and blocks in the questions put to an engine."""

import numpy as np
import pytest

import causalfair as cf
from causalfair.inputs.notes import of_kind
from tests.field_table import FIELD, field_model, field_table

# Tenure rises by 1 for the 70% who keep it, and 20% fall from 6 to the model's 4.
THROUGH_TENURE = 0.5 * (0.7 * 1 - 0.2 * 2)


@pytest.fixture(scope="module")
def data():
    return field_table()


@pytest.fixture(scope="module")
def fitted(data):
    return cf.StructuralModel(FIELD).fit(data)


@pytest.fixture(scope="module")
def result(data, fitted):
    return cf.counterfactual_fairness(field_model, data, fitted, n_draws=16, evidence=False)


@pytest.mark.parametrize(
    ("by", "gap"), [("tenure", "-999"), ("debt", "missing"), ("job", "missing")]
)
def test_a_gap_is_a_point_of_its_own_beside_the_curve(data, result, by, gap):
    effect = cf.conditional_effect(result, by=by, bins=4)
    curves, lacks = effect.curves.set_index(["group", "gap"]), data[by].isna() | (data[by] == -999)
    rows = result.individuals[lacks & (data["s"] == "v")]
    assert curves.sort_index().loc[("v", gap), "mutatis_mutandis"].item() == pytest.approx(
        rows["effect"].mean()
    )
    assert effect.n_rows == len(data)
    assert by == "job" or effect.curves["value"].min() > 0
    assert gap in [label.get_text() for label in effect.plot().get_xticklabels()]
    assert gap in repr(effect)


def test_an_explanation_shares_the_effect_among_a_blocks_columns(data, result):
    label = data.index[(data["tenure"] == -999) & (data["s"] == "v") & data["debt"].notna()][0]
    explanation = result.explain(label)
    assert explanation.contributions.sum() == pytest.approx(explanation.effect)
    assert explanation.contributions["tenure"] > 0.2
    assert explanation.contributions["ratio"] < 0


def test_resolving_takes_a_block_or_part_of_one(data, fitted):
    rows = data.head(50)
    whole = fitted.counterfactual(rows, "v", resolving=[set(FIELD.blocks[0])])
    assert whole.drop(columns=["s", "y"]).equals(rows.drop(columns=["s", "y"]))
    part = fitted.counterfactual(rows, "v", resolving=[{"income", "job"}])
    assert part["income"].equals(rows["income"])
    assert not part["tenure"].equals(rows["tenure"])
    np.testing.assert_allclose(part["ratio"], part["debt"] / part["income"])


def test_a_decomposition_follows_gaps_and_derived_columns(data, fitted):
    parts = cf.decompose(field_model, data, fitted, reference="u", group="v", n_boot=0)
    assert parts.direct == 0
    assert parts.by_mediator["tenure"] == pytest.approx(THROUGH_TENURE, abs=0.08)
    assert parts.by_mediator["ratio"] == pytest.approx(0.9 * 0.42 * (1 - np.exp(-0.2)), abs=0.03)
    assert parts.spurious == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("mark", [np.nan, -999])
def test_a_decomposition_sets_aside_rows_without_the_outcome(table, mark):
    graph = cf.CausalGraph.from_roles(sensitive="s", mediators=["a"], confounders="z", outcome="y")
    accepted = table["a"] > 0
    parts, expected = (
        cf.decompose("y", rows, graph, reference="u", group="v", n_boot=0)
        for rows in (table.assign(y=table["y"].where(accepted, mark)), table[accepted])
    )
    np.testing.assert_allclose(
        parts.summary()["estimate"], expected.summary()["estimate"], atol=1e-3
    )
    assert f"{(~accepted).sum():,} of 2,000 rows" in of_kind(parts.notes, "set_aside")[0]


def test_a_situation_test_compares_people_with_the_same_gap(data, fitted):
    def model(rows):
        return 1.0 * ((rows["tenure"] != -999) | (rows["s"] == "v"))

    rows = cf.situation_test(model, data, sensitive="s").individuals
    assert rows["flagged"].fillna(False).astype(bool).equals(data["tenure"] == -999)
    recorded = data[data["tenure"] != -999]  # some of whose counterfactuals lack a tenure
    test = cf.situation_test(field_model, recorded, fitted, threshold=2.8)
    assert test.individuals["difference"][recorded["s"] == "u"].mean() > 0.2


def test_a_situation_test_sets_aside_rows_without_a_decision(data):
    decided = data.assign(accepted=(data["y"] > 3.5).where(data["age"] < 1))
    test = cf.situation_test("accepted", decided, sensitive="s", features=["tenure", "job"])
    assert test.individuals.index.equals(data.index[data["age"] < 1])
    assert f"{(data['age'] >= 1).sum()} of 1,000" in of_kind(test.notes, "set_aside")[0]


@pytest.mark.slow
def test_a_placebo_is_quiet_and_engines_agree(data, fitted, result):
    noise = cf.placebo(field_model, data, fitted, n_draws=16)
    assert noise.mean_absolute_effect < result.individuals["effect"].abs().mean() / 4
    engines = [fitted, cf.SequentialTransport(FIELD)]
    effects = cf.compare(field_model, data, engines, n_draws=16, evidence=False).effects
    assert effects.corr().iloc[0, 1] > 0.9


def test_sensitivity_varies_recorded_values_and_keeps_derived_columns_exact(data, fitted):
    def model(rows):
        seen.append(rows)
        return rows["tenure"].clip(lower=4) + 0.1 * rows["ratio"].fillna(0)

    seen, rows = [], data[(data["s"] == "u") & (data["tenure"] > 0)].head(40)
    found = cf.sensitivity(model, rows, fitted, strengths=[1], tolerance=0.1, n_draws=64)
    assert "in one block" in found.skipped["confounding"]
    assert "'tenure'" in of_kind(found.notes, "not_varied")[0]
    # With none of their noise kept, everyone ends near the same tenure.
    loose = found.effects["rank"][1.0]
    assert np.polyfit(rows["tenure"], loose, 1)[0] == pytest.approx(-1, abs=0.15)
    np.testing.assert_allclose(seen[-1]["ratio"], seen[-1]["debt"] / seen[-1]["income"])


def test_hidden_confounding_acts_alike_with_and_without_gaps(table):
    graph = cf.CausalGraph("s -> {a b}; a -> b", sensitive="s")
    rng = np.random.default_rng(0)
    gapped = table.assign(**{n: table[n].mask(rng.random(len(table)) < 0.05) for n in "ab"})
    rows = gapped[gapped["s"] == "u"].dropna().head(50)
    whole, holed = (
        cf.sensitivity(
            lambda d: d["b"].fillna(1),
            rows,
            cf.StructuralModel(graph).fit(each),
            strengths=[0.5],
            resolving=["a"],
            n_draws=16,
        ).effects["confounding"]
        for each in (table, gapped)
    )
    assert (whole[0.5] - whole[-0.5]).mean() > 0.5
    np.testing.assert_allclose(holed.mean(), whole.mean(), atol=0.12)
