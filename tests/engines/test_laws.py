"""Every engine is held to the same six laws."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import causalfair as cf
from causalfair.extend import check_engine
from causalfair.extend.laws import LawTrial, check_laws, same
from tests.support import ENGINES, quick_engines

SHAPES = {
    "continuous": lambda t: t,
    "skewed": lambda t: 1e4 * np.exp(t),
    "tiny": lambda t: 1e-8 * t,
    "far from zero": lambda t: 1e9 + t,
    "bounded": lambda t: 1 / (1 + np.exp(-t)),
    "float32": lambda t: t.astype("float32"),
    "rounded": lambda t: t.round(1),
    "count": lambda t: np.exp(t / 2).astype(int),
    "count as float": lambda t: np.floor(np.exp(t / 2)),
    "large count": lambda t: np.exp(4 + t / 2).astype("uint16"),
    "nullable count": lambda t: pd.array(np.exp(t / 2).astype(int), dtype="Int64"),
    "nullable float": lambda t: pd.array(t, dtype="Float64"),
    "zero-inflated": lambda t: np.where(t > 0, 100 * np.exp(t), 0),
    "capped": lambda t: np.clip(t, -1, 1),
    "mass inside": lambda t: np.where(np.abs(t) < 0.7, 40, 40 + 5 * t),
    "ordinal": lambda t: pd.cut(t, [-np.inf, -1, 0, 1, np.inf], labels=["w", "a", "z", "b"]),
    "bool": lambda t: t > 0,
    "nullable bool": lambda t: pd.array(t > 0.5, dtype="boolean"),
    "rare": lambda t: (t > 2.5).astype("int8"),
    "text": lambda t: np.array(["é", "b b", "None"], dtype=object)[(2 * t).astype(int) % 3],
    "string": lambda t: pd.array(np.where(t > 0, "yes", "no"), dtype="string"),
    "category": lambda t: pd.Categorical(t.astype(int) % 4, categories=[3, 2, 1, 0, 9]),
    "constant": lambda t: np.full(len(t), 7),
}


@st.composite
def tables(draw):
    """A confounder, up to three mediators and an outcome, each of any shape."""
    n = draw(st.sampled_from([12, 60, 300]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    labels = draw(st.sampled_from([["x", "y"], [True, False], [2, 0, 1], ["p", "q", "r", "s"]]))
    code = np.r_[np.arange(len(labels)), rng.integers(len(labels), size=2 * n - len(labels))]
    mediators = ["m 1", "m.2", "m-3"][: draw(st.integers(1, 3))]
    columns, latent = {"s": np.array(labels)[code]}, rng.normal(size=2 * n)
    for name in ["z", *mediators, "y"]:
        columns[name] = SHAPES[draw(st.sampled_from(list(SHAPES)))](latent)
        latent = 0.5 * latent + 0.8 * (code == 1) + rng.normal(size=2 * n)
    table = pd.DataFrame(columns).set_axis([f"id{i}" for i in rng.permutation(2 * n)])
    graph = cf.CausalGraph.from_roles(
        sensitive="s", mediators=mediators, confounders="z", outcome="y"
    )
    return graph, table.iloc[:n], table.iloc[n:], draw(st.sampled_from(labels))


def with_gaps(values, how, lacks, also):
    values = pd.Series(values)
    if how == "missing" or values.dtype.kind not in "if":
        return values.mask(lacks)
    coded = values.mask(lacks, -999)
    return coded if how == "code" else coded.mask(also)


DERIVED = {
    "ratio": lambda d: d["debt"] / d["income"],
    "sum": lambda d: d["debt"] + d["income"],
    "log": lambda d: np.log(d["income"]),
    "band": lambda d: pd.cut(d["income"], [0, 15, 25, np.inf], labels=["low", "mid", "top"]),
    "flag": lambda d: d["income"] > 20,
}


@st.composite
def field_tables(draw):
    """Mediators of any shape with gaps, derived columns and dummies, in blocks or in order."""
    n = draw(st.sampled_from([60, 300]))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    labels = draw(st.sampled_from([["x", "y"], [2, 0, 1]]))
    code = np.r_[np.arange(len(labels)), rng.integers(len(labels), size=2 * n - len(labels))]
    table, common = pd.DataFrame({"s": np.array(labels)[code]}), rng.normal(size=2 * n)

    def latent():
        return 0.5 * common + 0.8 * (code == 1) + rng.normal(size=2 * n)

    for name in ["z", "m 1", "m.2", "y"]:
        table[name] = SHAPES[draw(st.sampled_from(list(SHAPES)))](latent())
        if how := draw(st.sampled_from(["missing", "code", "both", None])):
            cut = draw(st.sampled_from([1.5, 0.0, 3.0]))
            table[name] = with_gaps(table[name], how, latent() > cut, latent() > 2)
    table["income"], table["debt"] = np.exp(3 + latent() / 3), np.exp(2 + latent() / 2)
    if draw(st.booleans()):
        table["income"] = table["income"].mask(latent() > 1.8)
    derived = draw(st.lists(st.sampled_from(list(DERIVED)), min_size=1, max_size=2, unique=True))
    table = table.assign(**{name: DERIVED[name] for name in derived})
    if dtype := draw(st.sampled_from([int, bool, None])):
        jobs = pd.Series(np.digitize(latent(), [-0.3, 0.9]))
        table = table.join(pd.get_dummies(jobs, prefix="job", dtype=dtype))
    mediators = draw(st.permutations([name for name in table if name not in ("s", "z", "y")]))
    cut = draw(st.integers(0, 3))
    graph = cf.CausalGraph.from_roles(
        sensitive="s",
        mediators=[*mediators[:cut], set(mediators[cut:])],
        confounders="z",
        outcome="y",
    )
    declared = {name: DERIVED[name] for name in derived if draw(st.booleans())}
    return graph, table.iloc[:n], table.iloc[n:], draw(st.sampled_from(labels)), declared, derived


def with_known_labels(new, train):
    """Without the rows that hold a label or a gap which training lacks."""
    for name, known in train.items():
        labels = known.dtype.kind not in "iuf" or known.nunique() <= 2
        usable = new[name].isin(known) if labels else new[name].notna()
        new = new[usable | (new[name].isna() & known.hasnans)]
    return new


def check_strictly(trial):
    """Our own engines give the very same draws under other labels."""
    check_laws(trial)
    same(trial.recoded_draws, trial.draws)


@pytest.mark.slow
def test_every_engine_passes_the_public_check(make_engine, lending):
    assert check_engine(make_engine(lending.graph)) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
def test_laws_on_mixed_tables(name):
    @settings(max_examples=int(os.environ.get("CAUSALFAIR_EXAMPLES", 20)))
    @given(case=tables())
    def check(case):
        graph, train, new, to = case
        new = pd.concat([with_known_labels(new, train), train.iloc[:1]])
        engine = ENGINES[name](graph).fit(train)
        check_strictly(LawTrial(engine, train, train.iloc[:40], new, {"s": to}))

    check()


@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
def test_laws_on_tables_with_gaps_blocks_and_derived_columns(name):
    @seed(list(ENGINES).index(name))  # each engine meets other tables
    @settings(max_examples=int(os.environ.get("CAUSALFAIR_EXAMPLES", 4)), phases=[Phase.generate])
    @given(case=field_tables())
    def check(case):
        check_field_table(ENGINES[name], *case)

    check()


def check_field_table(make, graph, train, new, to, declared, derived):
    new = pd.concat([with_known_labels(new, train), train.iloc[:1]])
    engine = make(graph, derived=declared).fit(train)
    trial = LawTrial(engine, train, train.iloc[:40], new, {"s": to})
    check_laws(trial)
    draws = trial.draws
    # Where an undeclared band is cut is known only to within the nearest two values.
    for name in (name for name in derived if name in declared or name not in ("band", "flag")):
        same(draws[[name]], DERIVED[name](draws).to_frame(name))
    if len(dummies := draws.filter(like="job_").columns):
        assert (draws[dummies].sum(axis=1) == 1).all()


@quick_engines("structural")
def test_the_way_a_block_is_written_changes_nothing(make_engine, lending):
    data, names = lending.data.head(300), ["income", "savings", "sector", "late_payments"]
    draws = []
    for order in (names, names[::-1]):
        text = f"{', '.join(order)} [block=1]; {{age group}} -> {{{' '.join(order)}}}; age -> group"
        engine = make_engine(cf.CausalGraph(text, sensitive="group"))
        draws.append(engine.fit(data[["age", "group", *order]]).sample(data, "A", n_draws=4))
    roles = cf.CausalGraph.from_roles(sensitive="group", mediators=[set(names)], confounders="age")
    assert draws[0].equals(draws[1])
    assert draws[0].equals(make_engine(roles).fit(data).sample(data, "A", n_draws=4))


@pytest.mark.parametrize("make", [cf.StructuralModel, cf.SequentialTransport])
def test_a_block_ignores_the_columns_after_it(make, lending):
    block, data = ["sector", "late_payments"], lending.data.head(300)
    graph = cf.CausalGraph.from_roles(sensitive="group", mediators=[set(block), "savings"])
    engine, altered = make(graph).fit(data), data.assign(savings=data["savings"].array[::-1])
    first, second = (engine.sample(each, "A", n_draws=4)[block] for each in (data, altered))
    assert first.equals(second)


@pytest.mark.parametrize("dataset", ["law-race", "compas", "adult"])
@pytest.mark.slow
def test_laws_on_public_data(make_engine, public, dataset):
    data, graph = public(dataset).data, public(dataset).graph
    new = data.sample(300, random_state=0)
    train = data.drop(new.index)
    to = {graph.sensitive[0]: data[graph.sensitive[0]].mode()[0]}
    rows = train.groupby(graph.sensitive[0], observed=True).head(40)
    engine = make_engine(graph).fit(train)
    check_strictly(LawTrial(engine, train, rows, with_known_labels(new, train), to))


@pytest.mark.slow
def test_another_process_draws_the_same():
    script = (
        "import causalfair as cf, pandas as pd\n"
        "d = cf.datasets.make_lending(300)\n"
        "for make in (cf.StructuralModel, cf.SequentialTransport, cf.OptimalTransport):\n"
        "    print(make(d.graph).fit(d.data).sample(d.data, 'A', n_draws=2).to_csv())"
    )
    first, second = (
        subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": each},
            capture_output=True,
            check=True,
        ).stdout
        for each in "12"
    )
    assert len(first) > 10_000
    assert first == second


@pytest.mark.slow
@pytest.mark.parametrize("make", [cf.StructuralModel, cf.SequentialTransport])
def test_a_node_ignores_columns_that_are_not_its_ancestors(make, lending):
    engine, rows = make(lending.graph).fit(lending.data), lending.data.head(100)
    altered = rows.assign(savings=rows["savings"].array[::-1])
    first, second = (engine.sample(each, "A")["late_payments"] for each in (rows, altered))
    assert first.equals(second)


@pytest.mark.slow
def test_fitting_leaves_the_global_random_state_alone(make_engine, lending):
    before = np.random.get_state()[1:3]  # noqa: NPY002
    make_engine(lending.graph, random_state=None).fit(lending.data).diagnose(lending.data, "A")
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


@pytest.mark.slow
def test_the_seed_changes_the_draws(make_engine, lending):
    first, second = (
        make_engine(lending.graph, random_state=each).fit(lending.data).sample(lending.data, "A")
        for each in (0, 1)
    )
    assert not first.equals(second)
    assert first["late_payments"].mean() == pytest.approx(second["late_payments"].mean(), abs=0.01)
