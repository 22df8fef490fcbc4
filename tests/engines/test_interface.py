"""What every engine does with its arguments."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import causalfair as cf
from tests.support import LINEAR, linear_table


def test_clone_is_unfitted(make_engine, table):
    copy = clone(make_engine(LINEAR, random_state=3).fit(table.head(200)))
    assert (copy.graph, copy.random_state) == (LINEAR, 3)
    with pytest.raises(NotFittedError):
        copy.counterfactual(table, "v")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resolving", "shift_a", "shift_b"),
    [
        ([], 1, 1),
        (["a"], 0, 0.5),
        ("b", 1, 0),
        ([("a", "b")], 1, 0.5),
        ([("s", "b")], 1, 0.5),
        ([("s", "a")], 0, 0.5),
        ([("s", "b"), ("a", "b")], 1, 0),
    ],
)
def test_resolving_blocks_paths(make_engine, resolving, shift_a, shift_b):
    table = linear_table(3000)
    rows = table[table.s == "u"]
    moved = make_engine(LINEAR).fit(table).counterfactual(rows, "v", resolving=resolving)
    for name, shift in (("a", shift_a), ("b", shift_b)):
        assert (moved[name] - rows[name]).mean() == pytest.approx(shift, abs=0.12)
        assert moved[name].equals(rows[name]) == (shift == 0)


def intersecting(n=3000):
    rng = np.random.default_rng(0)
    race, sex = rng.choice(["p", "q", "r"], n), rng.random(n) < 0.5
    a = (race == "q") + rng.normal(size=n)
    b = 2.0 * sex - (race == "q") * sex + rng.normal(size=n)
    graph = cf.CausalGraph("race -> {a b}; sex -> b", sensitive=["race", "sex"])
    return graph, pd.DataFrame({"race": race, "sex": sex, "a": a, "b": b})


def test_several_sensitive_columns(make_engine):
    graph, data = intersecting()
    engine, rows = make_engine(graph).fit(data), data[~data.sex]
    moved = engine.counterfactual(rows, {"race": "q", "sex": True})
    shifts = (moved[["a", "b"]] - rows[["a", "b"]]).groupby(rows.race).mean()
    np.testing.assert_allclose(shifts, [[1, 1], [0, 1], [1, 1]], atol=0.2)
    assert moved["a"][rows.race == "q"].equals(rows["a"][rows.race == "q"])
    assert engine.counterfactual(rows, {"sex": True})[["race", "a"]].equals(rows[["race", "a"]])
    with pytest.raises(cf.InputError, match="must say which"):
        engine.counterfactual(rows, "q")
    with pytest.raises(cf.InputError, match="also being changed"):
        engine.counterfactual(rows, ("q", True), resolving=["sex"])


def test_a_sensitive_column_follows_another_unless_it_is_set(make_engine):
    rng = np.random.default_rng(0)
    first = rng.integers(2, size=1000)
    second = (rng.random(1000) < 0.2 + 0.6 * first).astype(int)
    data = pd.DataFrame({"s": first, "t": second, "a": second + rng.normal(size=1000)})
    engine = make_engine(cf.CausalGraph("s -> t -> a", sensitive=["s", "t"])).fit(data)
    rows = data[data.s == 0]
    assert engine.sample(rows, {"s": 1})["t"].mean() == pytest.approx(0.8, abs=0.06)
    assert (engine.sample(rows, {"s": 1, "t": 0})["t"] == 0).all()


@pytest.mark.slow
def test_rescaling_a_column_changes_no_verdict(make_engine, lending):
    def verdicts(column, factor):
        def score(d):
            d = d.assign(**{column: d[column] / factor})
            return np.log(d.income + d.savings + 1.5) - 0.2 * d.late_payments + 0.001 * d.age

        data = lending.data.assign(**{column: lending.data[column] * factor})
        engine = make_engine(lending.graph)
        return cf.counterfactual_fairness(
            score, data, engine, threshold=10.5, evidence=False
        ).individuals

    plain = verdicts("age", 1)
    assert plain["flagged"].sum() > 100
    for change in product(["income", "savings", "late_payments", "age"], (1000, 0.001)):
        assert verdicts(*change)["flagged"].equals(plain["flagged"]), change


def test_a_batch_with_narrow_dtypes_is_widened_not_truncated(engine, lending):
    rows = pd.DataFrame({"z": [0], "s": pd.Categorical(["u"]), "a": [1], "b": [2]})
    moved = cf.StructuralModel(LINEAR).fit(linear_table()).counterfactual(rows, "v")
    assert moved.loc[0, "s"] == "v"
    assert moved.loc[0, "a"] == pytest.approx(
        engine.counterfactual(rows, "v").loc[0, "a"], abs=0.05
    )
    assert moved.loc[0, "a"] % 1 != 0
    poor = lending.data.query("group == 'B' and 30_000 < income < 32_000").astype(
        {"income": "int16"}
    )
    richer = cf.StructuralModel(lending.graph).fit(lending.data).counterfactual(poor, "A")
    assert (richer["income"] > 32_767).all()


def test_sample_keeps_every_level_of_the_index(engine, table):
    rows = table.head(3).set_axis(pd.MultiIndex.from_tuples(["a1", "a2", "b1"], names=["x", "y"]))
    draws = engine.sample(rows, "v", n_draws=2)
    assert draws.index.names == ["draw", "x", "y"]
    assert draws.loc[1].index.equals(rows.index)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.rename(columns={"a": "A"}), "'a' is not a column.*Did you mean 'A'"),
        (lambda t: t.rename(columns={"y": "Y"}), "'y' is not a column.*Did you mean 'Y'"),
        (lambda t: t.assign(s=t.s.mask(np.arange(len(t)) < 3)), "'s' has 3 missing"),
        (lambda t: t.assign(b=t.b.mask(np.arange(len(t)) < 2, np.inf)), "'b' has 2 infinite"),
        (lambda t: t.assign(s="u"), "'s' holds one group only"),
        (lambda t: t.assign(s=t.z), "limit is 100 groups"),
        (lambda t: t.assign(a=t.a.astype(str) + " kg"), "'a' has 2,000 different.*to_numeric"),
        (lambda t: t.assign(z=1j), "'z' has dtype complex"),
        (lambda t: t.astype({"y": pd.SparseDtype(int)}), "'y' is sparse"),
        (lambda t: t.head(0), "no rows"),
        (lambda t: t[["z", "s", "a", "b", "a"]], "repeats the column 'a'"),
        (lambda t: t.to_numpy(), "must be a pandas, Polars or Arrow table"),
    ],
)
def test_bad_training_data(make_engine, table, spoil, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        make_engine(LINEAR).fit(spoil(table))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, t: e.counterfactual(t, "V"), "groups are 'u', 'v'. Did you mean 'v'"),
        (lambda e, t: e.counterfactual(t.assign(s="w"), "v"), "'w', unseen.*groups are 'u', 'v'"),
        (lambda e, t: e.counterfactual(t, {"z": 0}), "must name sensitive columns"),
        (lambda e, t: e.counterfactual(t, ["u", "v"]), "one group"),
        (lambda e, t: e.counterfactual(t.assign(a="1"), "v"), "held numbers in training"),
        (lambda e, t: e.counterfactual(t, "v", resolving=["A"]), "Did you mean 'a'"),
        (lambda e, t: e.counterfactual(t, "v", resolving=[("b", "a")]), "edge.*not in the graph"),
        (lambda e, t: e.counterfactual(t, "v", resolving=["s"]), "nothing could change"),
        (lambda e, t: e.sample(t, "v", n_draws=0), "at least 1"),
        (lambda e, t: e.sample(t, "v", n_draws=2**16), "fewer rows"),
    ],
)
def test_bad_questions(engine, table, call, message):
    with pytest.raises(cf.InputError, match=message):
        call(engine, table)


def test_an_unknown_category_lists_the_known_ones(make_engine, lending):
    engine = make_engine(lending.graph).fit(lending.data.head(200))
    with pytest.raises(cf.InputError, match=r"'sector' holds 'Public'.*'industry', 'public'"):
        engine.counterfactual(lending.data.assign(sector="Public"), "A")


def test_an_unquoted_space_in_dot_text_is_explained(table):
    graph = cf.CausalGraph("s -> first year", sensitive="s")
    with pytest.raises(cf.InputError, match="double quotes"):
        cf.StructuralModel(graph).fit(table.rename(columns={"a": "first year"}))
