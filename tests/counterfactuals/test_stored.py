"""What a pickled result holds, and what its notes carry."""

import copy
import pickle

import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causalfair as cf
from causalfair.storage import formats
from tests.support import LINEAR


@pytest.fixture
def people(table):
    table = table.head(400).reset_index(drop=True)
    return table.assign(name=[f"Surname{i}" for i in range(400)], town=["x", "y"] * 200)


def pipeline(people):
    """Is given the names, and drops them."""
    steps = make_column_transformer(("passthrough", ["a", "b"])), LogisticRegression()
    return make_pipeline(*steps).fit(people.drop(columns="y"), people["y"])


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("form", ["pipeline", "function", "recorded"])
def test_unused_names_are_absent_from_a_pickle(people, engine, dtype, form):
    people = people.astype({"name": dtype})
    model = {
        "pipeline": pipeline(people),
        "function": lambda d: d.drop(columns="name")["b"] > 0,
        "recorded": "y",
    }[form]
    report = cf.audit(model, people, engine, n_draws=16)
    stored = pickle.dumps(report)
    assert b"Surname" not in stored
    loaded, label = pickle.loads(pickle.dumps(pickle.loads(stored))), report.flagged.index[0]
    assert loaded.explain(label).contributions.equals(report.explain(label).contributions)
    assert cf.conditional_effect(loaded, "town").curves.equals(
        cf.conditional_effect(report, "town").curves
    )
    with pytest.raises(cf.InputError, match="'name' was left out when this result was pickled"):
        cf.conditional_effect(loaded, "name")
    for live in (report, copy.deepcopy(report), copy.copy(report.counterfactual)):
        with pytest.raises(cf.InputError, match="'name' has 400 categories"):
            cf.conditional_effect(live, "name")


@pytest.mark.slow
def test_no_other_result_stores_the_names(people, engine):
    model = pipeline(people)
    results = [
        cf.compare(model, people, [engine, LINEAR], n_draws=8),
        cf.placebo(model, people, engine, n_draws=8),
        cf.sensitivity(model, people, engine, strengths=[0.5], n_draws=8),
        cf.situation_test(model, people, engine),
        cf.decompose(model, people, engine, reference="u", group="v", n_boot=0),
    ]
    assert [b"Surname" in pickle.dumps(result) for result in results] == [False] * 5
    assert all(isinstance(note, cf.Note) for result in results for note in result.notes)


def test_a_text_column_that_the_model_reads_is_kept(people, engine):
    result = cf.counterfactual_fairness(lambda d: d.b + d.name.str.len(), people, engine)
    assert pickle.loads(pickle.dumps(result)).explain(3).effect == result.explain(3).effect


def test_a_pickle_of_a_later_format_is_refused(people, engine, monkeypatch):
    things = [LINEAR, engine, cf.counterfactual_fairness("y", people, engine, n_draws=8)]
    things.append(cf.mitigation.Reweighing(sensitive="s"))
    with monkeypatch.context() as later:
        later.setattr(formats, "PICKLE_FORMAT", formats.PICKLE_FORMAT + 1)
        stored = [pickle.dumps(thing) for thing in things]
    for each in stored:
        with pytest.raises(ValueError, match="Upgrade causalfair"):
            pickle.loads(each)


def test_a_note_keeps_its_kind_through_a_pickle(people, engine):
    result = cf.counterfactual_fairness(lambda d: d.b + (d.town == "x"), people, engine)
    note = pickle.loads(pickle.dumps(result)).notes[0]
    assert (note.kind, note.severity) == ("input_outside_graph", "info")
    assert "'town'" in note
