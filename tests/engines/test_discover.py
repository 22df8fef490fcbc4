"""What a fit finds in a table: derived columns, dummies, ties and codes, and nothing else."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalfair as cf
from tests.applicants import JOBS, applicants, as_block, derive
from tests.support import PUBLIC, quick_engines


class Unfitted(cf.StructuralModel):
    """Looks at the table, and fits no equation."""

    def learn(self):
        pass


def found_in(table, graph=None):
    engine = Unfitted(as_block(table) if graph is None else graph).fit(table)
    return engine._structure, {
        c.name: c.gaps for c in engine.schema_.columns if np.isfinite(c.gaps).any()
    }


@pytest.fixture(scope="module")
def table():
    return applicants(800)


@pytest.fixture(scope="module")
def plain(table):
    return table[["age", "group", "income", "debt"]]


@quick_engines("structural")
def test_every_draw_keeps_the_relations(make_engine, table):
    draws = (
        make_engine(as_block(table)).fit(table).sample(table[table.group == "b"], "a", n_draws=4)
    )
    assert (draws["income"] != np.tile(table.income[table.group == "b"], 4)).mean() > 0.9
    for name, values in derive(draws).items():
        assert (
            np.all(draws[name] == values)
            if name == "band"
            else np.allclose(draws[name], values, 1e-9, 1e-9)
        )
    assert (draws[JOBS].sum(axis=1) == 1).all()
    assert ((draws["housing"] == "rents") & (draws["mortgage"] > 0)).mean() < 0.005
    assert ((draws["tenure"] == -999) | (draws["tenure"] > 0)).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda d: d.income + d.debt,
        lambda d: 12 * d.income - 0.3 * d.debt + 5,
        lambda d: d.income * d.debt,
        lambda d: (100 * d.debt / d.income).round(1),
        lambda d: d.debt / d.income**2,
        lambda d: np.log1p(d.debt),
        lambda d: np.sqrt(d.income),
        lambda d: d.income.clip(upper=70),
        lambda d: pd.cut(d.income, [0, 35, 50, 80, np.inf]).astype(str),
        lambda d: (d.debt > 20) * 1,
        lambda d: d.income.between(40, 60) * 1,
    ],
)
def test_each_kind_of_derived_column_is_recomputed(plain, function):
    table = plain.assign(made=function(plain))
    moved = cf.StructuralModel(as_block(table)).fit(table).counterfactual(table, "a")
    truth = function(moved)
    assert (moved["made"] != table["made"]).mean() > 0.02
    if truth.dtype.kind == "f":
        assert np.isclose(moved["made"], truth, 1e-6).mean() > 0.995
    else:  # an edge is only known to lie between two training values
        assert (moved["made"] == truth).mean() > 0.995


def test_a_formula_may_run_through_gaps_and_codes(table):
    def made(rows):
        return {"total": rows[["income", "history"]].sum(axis=1), "rate": rows.debt / rows.tenure}

    table = table[["age", "group", "income", "debt", "history", "tenure"]]
    table = table.assign(**made(table))
    draws = cf.StructuralModel(as_block(table)).fit(table).sample(table, "a", n_draws=2)
    for name, values in made(draws).items():
        assert np.allclose(draws[name], values)


def test_a_declared_column_is_exact_and_never_clipped(plain):
    derived = {"made": lambda d: np.sin(d.debt) + d.income**2 / d.debt}
    table = plain.assign(**derived)
    engine = pickle.loads(
        pickle.dumps(cf.StructuralModel(as_block(table), derived=derived).fit(table))
    )
    moved = engine.counterfactual(table, "a")
    assert np.allclose(moved["made"], derived["made"](moved), 1e-12)
    extreme = table.assign(income=table.income.max(), debt=table.debt.min()).assign(**derived)
    assert engine.counterfactual(extreme, "b")["made"].max() > table["made"].max()


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"debt": lambda d: d.income}, "does not give the column's own value"),
        ({"debt": lambda d: d.wealth}, "reads a column that the data lack"),
        ({"dept": lambda d: d.income}, "Did you mean 'debt'"),
        ({"debt": "income / 2"}, "dict from column to function"),
    ],
)
def test_bad_declarations(plain, derived, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        cf.StructuralModel(as_block(plain), derived=derived).fit(plain)


@pytest.mark.parametrize("n", [100, 3000])
def test_close_relations_are_not_taken_for_exact_ones(n):
    rng = np.random.default_rng(n)
    table = applicants(n)[["age", "group", "income", "debt"]]
    noise = rng.normal(size=(3, n))
    table = table.assign(
        near_sum=table.income + table.debt + 0.05 * noise[0],
        near_ratio=table.debt / table.income * np.exp(0.01 * noise[1]),
        flag=(rng.random(n) < expit((table.income - 50) / 5)) * 1,
        rare_a=(rng.random(n) < 0.02) * 1,
        rare_b=(rng.random(n) < 0.02) * 1,
        scale=rng.integers(-2, 3, n),
        tail=np.exp(2 * noise[2]).round(),
    )
    structure, codes = found_in(table)
    assert (dict(structure.derived), dict(structure.dummies), codes) == ({}, {}, {})


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_nothing_is_found_in_the_public_data(public, name):
    dataset = public(name)
    structure, codes = found_in(dataset.data, dataset.graph)
    assert (dict(structure.derived), dict(structure.dummies), structure.stranded, codes) == (
        {},
        {},
        (),
        {},
    )


@pytest.mark.slow
def test_a_relation_that_the_graph_breaks_stands_beside_the_finding(plain):
    table = plain.assign(ratio=plain.debt / plain.income)
    graph = as_block(table, confounders=["age", "ratio", "debt"])
    result = cf.counterfactual_fairness(lambda d: d.income + d.ratio, table, graph, evidence=False)
    assert "broken_relation" in [note.kind for note in result.cautions]


def test_the_group_can_cause_a_gap():
    table = applicants(4000)[["age", "group", "history", "tenure"]]
    own = table[table.group == "b"]
    draws = cf.StructuralModel(as_block(table)).fit(table).sample(own, "a", n_draws=8)
    assert draws["history"].isna().mean() == pytest.approx(expit(-1.5), abs=0.02)
    assert (draws["tenure"] == -999).mean() == pytest.approx(0.1, abs=0.02)
    assert (draws.loc[0, "history"] - own["history"]).mean() == pytest.approx(35, abs=5)


def test_a_gap_that_training_never_showed_is_refused(plain):
    engine = cf.StructuralModel(as_block(plain)).fit(plain)
    with pytest.raises(cf.InputError, match="had none in training"):
        engine.counterfactual(plain.assign(debt=plain.debt.mask(plain.index < 2)), "a")


@pytest.mark.slow
def test_many_ordered_parents_are_screened_without_losing_the_effect():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"group": rng.integers(2, size=3000)})
    for i in range(26):
        table[f"x{i}"] = 0.8 * table.iloc[:, -1] + 0.2 * table.group + rng.normal(size=3000)
    graph = cf.CausalGraph.from_roles(sensitive="group", mediators=list(table)[1:])
    engine = cf.StructuralModel(graph).fit(table)
    assert "x25" in engine._structure.screened
    own = table[table.group == 0]
    assert (engine.counterfactual(own, 1) - own)["x25"].mean() == pytest.approx(1.0, abs=0.15)
