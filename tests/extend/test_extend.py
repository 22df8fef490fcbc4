"""Engines and mechanisms from outside the package, and the check of the six laws."""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import causalfair as cf
from causalfair import extend
from causalfair.extend import LawError, Mechanism, check_engine
from causalfair.extend.laws import check_values
from tests.field_table import FIELD, field_table
from tests.support import LINEAR

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


class Shift(Mechanism):
    random = False

    def fit(self, sample):
        self.slopes = np.linalg.lstsq(np.c_[sample.x, np.ones(len(sample))], sample.y)[0][:-1]
        return self

    def move(self, cases, draws):
        return (cases.values + (cases.changed - cases.seen) @ self.slopes)[draws.case]


class Jitter(Mechanism):
    def move(self, cases, draws):
        return cases.values[draws.case] + draws.uniform


class Tampered(cf.StructuralModel):
    """Passes its counterfactuals through `tamper`."""

    def counterfactual(self, data, to, **options):
        return self.tamper(super().counterfactual(data, to, **options), data, to)

    def sample(self, data, to, *, n_draws=64, **options):
        draws = super().sample(data, to, n_draws=n_draws, **options)
        return self.tamper(draws, data.iloc[np.tile(np.arange(len(data)), n_draws)], to)


def moved(rows, to):
    return (rows["s"] != to["s"]).to_numpy()


class MovesThoseWhoStay(Tampered):
    def tamper(self, result, rows, to):
        return result.assign(a=result["a"].where(moved(rows, to), result["a"] * 0.99))


class MovesAConfounder(Tampered):
    def tamper(self, result, rows, to):
        return result.assign(z=result["z"].mask(moved(rows, to), result["z"] * 0.99))


class LeavesTheRange(Tampered):
    def tamper(self, result, rows, to):
        return result.assign(a=result["a"] + 50 * moved(rows, to))


class ReadsTheBatch(Tampered):
    def tamper(self, result, rows, to):
        return result.assign(a=result["a"].mask(moved(rows, to), result["a"].mean()))


class ReadsTheLabels(Tampered):
    def tamper(self, result, rows, to):
        shrink = 0.5 if isinstance(to["s"], str) else 1
        return result.assign(a=result["a"].mask(moved(rows, to), result["a"] * shrink))


class NeedsTheOutcome(Tampered):
    def tamper(self, result, rows, to):
        return result.assign(y=result["y"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "laws"),
    [
        (MovesThoseWhoStay, ("identity",)),
        (MovesAConfounder, ("locality",)),
        (LeavesTheRange, ("validity", "new people")),
        (ReadsTheBatch, ("determinism",)),
        (ReadsTheLabels, ("coding",)),
        (NeedsTheOutcome, ("new people",)),
    ],
)
def test_an_engine_that_breaks_a_law_fails_with_its_name(table, broken, laws):
    with pytest.raises(LawError, match=f"breaks the law of {laws[0]}") as caught:
        check_engine(broken(LINEAR), table.head(300))
    assert caught.value.laws == laws


@pytest.mark.slow
def test_the_check_takes_a_class_a_fitted_engine_and_several_sensitive_columns(engine):
    two = cf.CausalGraph("{s t} -> a -> b", sensitive=["s", "t"])
    for each in (cf.SequentialTransport, engine, cf.StructuralModel(two, random_state=None)):
        assert check_engine(each) is None
    with pytest.raises(cf.InputTypeError, match="To check a mechanism"):
        check_engine(Shift())


def test_the_manual_shows_short_extensions_on_public_names():
    examples = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    assert len(examples) == 2
    for example in examples:
        assert len(example.splitlines()) < 60
        assert "\ncheck_engine(" in example
        for node in ast.walk(ast.parse(example)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("causalfair"):
                assert node.module == "causalfair.extend"
                assert {name.name for name in node.names} <= set(extend.__all__)
            assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_"))


def test_an_own_mechanism_gives_the_effects_of_its_equation(table, engine):
    given = Shift()
    own = cf.StructuralModel(LINEAR, mechanisms={"a": given, "b": given}).fit(table)
    rows = table[table[["a", "b"]].abs().max(axis=1) < 1.5]  # nobody is clipped
    ours, theirs = (each.counterfactual(rows, "v")[["a", "b"]] for each in (engine, own))
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert not hasattr(given, "slopes")
    assert own.summary().loc["a", "family"] == "Shift"
    assert pickle.loads(pickle.dumps(own.summary())).equals(own.summary())
    varied = cf.sensitivity(lambda d: d.b, rows.head(20), own, strengths=[0.5], n_draws=8)
    assert set(varied.effects) == {"confounding", "rank"}


def test_a_random_mechanism_without_abduction_does_not_pass_for_noiseless(table):
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": Jitter()}).fit(table)
    for ask in (lambda: engine.plot(column="a"), engine.to_dowhy):
        with pytest.raises(cf.InputError, match="'a' is random, but does not say"):
            ask()
    varied = cf.sensitivity(lambda d: d.b, table.head(20), engine, strengths=[0.5], n_draws=8)
    assert any("'a'" in note for note in varied.notes if note.kind == "not_varied")


@pytest.mark.slow
def test_values_that_a_column_cannot_hold_are_rounded_or_refused(lending):
    def moved_by(column):
        engine = cf.StructuralModel(lending.graph, mechanisms={column: Jitter()})
        return engine.fit(lending.data).sample(lending.data, "A", n_draws=2)[column]

    assert moved_by("late_payments").isin(lending.data["late_payments"]).all()
    with pytest.raises(cf.InputError, match="position of a category"):
        moved_by("sector")


@pytest.fixture(scope="module")
def field():
    data = field_table(300)
    engine = cf.StructuralModel(FIELD).fit(data)
    return engine, data, engine.counterfactual(data, "v")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"income": d["income"].mask(d["age"] > 1)}, "'income' has gaps"),
        (lambda d: {"tenure": d["tenure"].replace(-999, -500)}, "'tenure' leaves the range"),
        (lambda d: {"ratio": d["ratio"].clip(upper=0.5)}, "rows break ratio = debt / income"),
        (lambda d: {"job": d["job"].fillna("missing")}, "'job' holds an unknown category"),
    ],
)
def test_a_gap_is_valid_only_as_training_had_it_and_a_derived_value_only_if_exact(
    field, change, message
):
    engine, data, moved = field
    check_values(engine, data, moved, data)
    with pytest.raises(AssertionError, match=message):
        check_values(engine, data, moved.assign(**change(moved)), data)


def test_a_derived_column_may_leave_the_range(field):
    engine, data, _ = field
    rows = data[data["s"] == "v"].assign(
        debt=data["debt"].max(),
        income=data["income"].quantile(0.05),
        ratio=lambda d: d.debt / d.income,
    )
    moved = engine.counterfactual(rows, "u")
    assert moved["ratio"].max() > max(data["ratio"].max(), rows["ratio"].max())
    check_values(engine, data, moved, rows)


@pytest.mark.slow
def test_the_simulated_table_has_blocks_and_declared_columns():
    engine = cf.StructuralModel(FIELD, derived={"ratio": lambda d: d["debt"] / d["income"]})
    assert check_engine(engine) is None
