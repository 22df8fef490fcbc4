"""Every follow-up, crossed with every option of `audit`."""

import inspect
import json
import pickle
from functools import cache
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from causalfair.counterfactuals.fingerprint import differences
from causalfair.inputs.notes import of_kind
from tests.support import slow_except

EDGES = "z -> {s a}; s -> {a b}; a -> b; {a b} -> y"
GRAPH = cf.CausalGraph(EDGES, sensitive="s", outcome="y")
AGES = cf.CausalGraph(EDGES.replace("s", "age"), sensitive="age", outcome="y", continuous=True)

FOLLOW_UPS = {
    "sensitivity": {"strengths": [0.5], "max_people": 40},
    "placebo": {},
    "decompose": {"n_boot": 2},
    "situation_test": {},
    "compare": {"engines": ["sequential"]},
    "conditional_effect": {"by": "z", "bins": 2},
    "by": {"column": "year"},
    "subgroups": {},
    "drivers": {},
    "curve": {},
    "recourse": {"mutable": {"a": "any", "b": "any"}},
}
NO_FOLLOW_UPS = {"explain", "plot", "summary", "to_csv", "to_html", "to_json"}


def people(n=260):
    rng = np.random.default_rng(0)
    z, age = rng.normal(size=n), rng.integers(20, 60, n)
    v = rng.random(n) < expit(z / 2)
    a = z / 2 + v + age / 40 + rng.normal(size=n)
    b = (a + v + rng.normal(size=n) > 1.5) + (rng.random(n) < 0.3) * 1
    table = pd.DataFrame({"z": z, "s": np.where(v, "v", "u"), "age": age, "a": a, "b": b})
    return table.assign(
        y=(a + b + rng.logistic(size=n) > 2) * 1,
        year=np.arange(n) % 2,
        region=np.arange(n) % 7,
        w=rng.integers(1, 4, n),
        home=2 * (np.arange(n) // 4) + v,
        c=a * np.cos(z),
    )


DATA = people()
UNKNOWN = DATA.assign(s=DATA["s"].mask(DATA.index < 9))


def score(rows):
    return expit(rows["a"] + rows["b"] + rows["z"] / 3 - 2)


def with_c(rows):
    return expit(rows["a"] + rows["c"] + rows["b"] - 2)


THREE_CLASSES = LogisticRegression().fit(DATA[["a", "b"]], DATA["y"] + (DATA["a"] > 1))
USUAL = {"model": score, "data": DATA, "graph": GRAPH, "threshold": 0.5}
USUAL |= {"evidence": False, "n_draws": 8, "cluster": False}
ONE_LINE = {"graph": None, "sensitive": "s"}


class Case(NamedTuple):
    """Two audits that differ in one option, and the follow-ups whose figures may ignore it."""

    changed: dict
    shared: dict = {}  # noqa: RUF012
    unmoved: str = ""


EVERY = " ".join(FOLLOW_UPS)
CASES = {
    "graph": Case({"graph": cf.CausalGraph("z -> {s a}; s -> b; a -> b", sensitive="s")}),
    "engine": Case({"engine": "gaussian"}),
    "sensitive": Case(ONE_LINE),
    "confounders": Case({"confounders": ["z"]}, ONE_LINE),
    "uncertain": Case({"uncertain": ["z"]}, ONE_LINE),
    "outcome": Case({"outcome": "y"}, ONE_LINE, EVERY),
    "continuous": Case({"graph": None, "sensitive": "age", "continuous": True}),
    "derived": Case({"derived": {"c": lambda d: d.a * np.cos(d.z)}}, ONE_LINE | {"model": with_c}),
    "to": Case({"to": "v"}, unmoved="placebo decompose drivers by"),
    "threshold": Case({"threshold": 0.7}, unmoved="conditional_effect"),
    "grades": Case(
        {"grades": [0, 2, 1], "pos_label": None},
        {"model": THREE_CLASSES, "threshold": None, "pos_label": 2},
    ),
    "top_k": Case({"top_k": 60, "threshold": None}, unmoved="conditional_effect"),
    "within": Case({"within": "region"}, {"top_k": 0.3, "threshold": None}, "conditional_effect"),
    "tolerance": Case(
        {"tolerance": 0.01},
        unmoved="decompose situation_test conditional_effect recourse drivers by",
    ),
    "relative": Case({"relative": True}, {"threshold": None}),
    "sample_weight": Case({"sample_weight": "w"}),
    "cluster": Case({"cluster": "home"}),
    "unknown": Case({"unknown": "exclude", "data": UNKNOWN}),
    "pos_label": Case(
        {"pos_label": 2}, {"model": THREE_CLASSES, "threshold": None, "pos_label": 0}
    ),
    "favorable": Case({"favorable": "low"}, unmoved="sensitivity conditional_effect"),
    "resolving": Case({"resolving": ["a"]}),
    "n_draws": Case({"n_draws": 2}, unmoved="decompose situation_test recourse"),
    "n_boot": Case({"n_boot": 2}, unmoved=EVERY.replace("compare", "")),
    "evidence": Case(
        {"evidence": True}, unmoved="placebo decompose situation_test conditional_effect"
    ),
    "bands": Case({"bands": [30, 50]}, {"graph": AGES}, "curve"),
    "random_state": Case({"random_state": 1}, unmoved="situation_test"),
    # These belong to the group measures and the Lipschitz check.
    "reference min_share bound": Case({"reference": "v", "min_share": 0.1, "bound": 1}, {}, EVERY),
}


def refusal(name, report):
    """Why the manual says that a follow-up does not apply, if it does not."""
    continuous = bool(report.graph.continuous)
    if name in ("placebo", "situation_test") and continuous:
        return "is continuous"
    if name == "situation_test" and not report.counterfactual.settings.decides:
        return "counts decisions"
    if name == "recourse" and not report.counterfactual.settings.decides:
        return "needs decisions"
    if name == "recourse" and isinstance(report.engine, cf.OptimalTransport):
        return "can only change the group"
    return "needs a continuous" if name == "curve" and not continuous else None


def figures(result):
    """All that a result exports but its words and the settings that it repeats."""
    content = json.loads(result.to_json())
    kept = ("individuals", "summary", "curves", "members", "n_searched", "effects", "flags")
    found = {key: content[key] for key in kept if key in content}
    if isinstance(result, cf.Comparison):
        found["other"] = list(content["results"].values())[-1]["individuals"]
    return found


def followed_up(arguments):
    report, found = cf.audit(**USUAL | arguments), {}
    for name, given in FOLLOW_UPS.items():
        if reason := refusal(name, report):
            with pytest.raises(cf.InputError, match=reason):
                getattr(report, name)(**given)
        else:
            found[name] = getattr(report, name)(**given)
    return report, found


@cache
def usual(**shared):
    return followed_up(shared)


def test_every_option_and_every_follow_up_has_a_case():
    assert set(inspect.signature(cf.audit).parameters) == {
        "model",
        "data",
        *" ".join(CASES).split(),
    }
    methods = dict(inspect.getmembers(cf.AuditReport, inspect.isfunction))
    assert {name for name in methods if name[0] != "_"} == {*FOLLOW_UPS, *NO_FOLLOW_UPS}


@pytest.mark.parametrize("option", slow_except(CASES, "threshold"))
def test_each_follow_up_honours_the_option(option):
    changed, shared, unmoved = CASES[option]
    before = usual(**shared)[1]
    report, after = followed_up(shared | changed)
    for name, result in after.items():
        assert result.finding
        assert not differences(result._fingerprint, report._fingerprint), name
    # So few rows show no subgroup; its own tests plant some.
    both = [name for name in after if name in before and name != "subgroups"]
    same = [name for name in both if figures(after[name]) == figures(before[name])]
    assert set(same) <= set(unmoved.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"graph": None, "sensitive": "s", "confounders": ["z"], "outcome": "y", "data": UNKNOWN}
        | {"unknown": "exclude", "sample_weight": DATA["w"], "cluster": DATA["home"].to_numpy()},
        {"engine": "sequential", "resolving": [("a", "y")], "favorable": "low", "relative": True},
        {"model": THREE_CLASSES, "threshold": None, "pos_label": 2},
    ],
)
def test_the_functions_give_what_the_methods_give(arguments):
    report, found = followed_up(arguments)
    given = USUAL | arguments
    for name in ("sensitivity", "placebo", "decompose", "situation_test", "compare"):
        own = FOLLOW_UPS[name] | ({"about": "decisions"} if name == "decompose" else {})
        if name == "compare":
            own["engines"] = dict(
                zip(
                    found[name].results,
                    [given.pop("engine", "structural"), "sequential"],
                    strict=True,
                )
            )
        result = getattr(cf, name)(**given, **own)
        assert figures(result) == figures(found[name]), name
        assert not differences(result._fingerprint, report._fingerprint), name


@pytest.mark.slow
def test_on_dask_they_use_the_sample_and_say_so():
    report, found = followed_up({"data": dd.from_pandas(DATA, npartitions=3)})
    for name, result in found.items():
        assert of_kind(result.notes, "sampled"), name
        pd.testing.assert_frame_equal(
            *(_table(each) for each in (result, usual()[1][name])), check_dtype=False
        )
    assert "Placebo audit" in report.to_html(include=found.values(), max_people=0)


def _table(result):
    return (
        next(
            getattr(result, n)
            for n in ("curves", "rules", "_table", "individuals")
            if isinstance(getattr(result, n, None), pd.DataFrame)
        )
        .select_dtypes("number")
        .reset_index(drop=True)
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"threshold": 0.7}, r"in `threshold` \(0.7, but 0.5 in the audit\)\."),
        ({"favorable": "low"}, "in `favorable`"),
        ({"resolving": ["a"]}, "in `resolving`"),
        ({"model": lambda d: score(d) ** 1.01}, r"in the model's scores\."),
        ({"data": DATA[1:]}, r"in the rows\."),
        ({"sample_weight": "w"}, r"in the weights\."),
        ({"cluster": "home"}, r"in the clusters\."),
        ({"engine": "gaussian"}, r"in the engine\."),
        (CASES["graph"].changed, r"in the graph\."),
    ],
)
def test_a_page_refuses_the_answer_to_another_question(arguments, named):
    other = cf.placebo(**USUAL | arguments)
    with pytest.raises(cf.InputError, match=f"another question.*{named}"):
        usual()[0].to_html(include=[other])


@pytest.mark.slow
def test_a_page_takes_answers_to_its_own_question_and_what_answers_none():
    report, found = usual()
    in_scores = cf.decompose(score, DATA[::-1], GRAPH, group="v", cluster=False, n_boot=0)
    results = [*found.values(), in_scores, GRAPH.check(DATA), report.explain(0)]
    report, results = pickle.loads(pickle.dumps((report, results)))
    assert "Decomposition of a gap (2)" in report.to_html(include=results, max_people=0)


def test_a_follow_up_refuses_a_model_that_has_changed():
    model = LogisticRegression().fit(DATA[["a", "b"]], DATA["y"])
    report = cf.audit(**USUAL | {"model": model})
    model.fit(DATA[["a", "b"]], 1 - DATA["y"])
    for name in ("sensitivity", "placebo", "decompose", "situation_test", "compare"):
        with pytest.raises(cf.InputError, match="has changed"):
            getattr(report, name)(**FOLLOW_UPS[name])


def test_the_engine_that_was_audited_is_compared_once(table, engine):
    report = cf.audit(lambda rows: rows["a"] > 0, table.head(50), engine, evidence=False)
    assert list(report.compare({"other": engine.graph, "own": engine}).results) == ["own", "other"]
