"""The forms that an audited model may take."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import causalfair as cf
from causalfair.inputs.models import make_scorer


def people(model, table, engine, **options):
    return cf.counterfactual_fairness(model, table, engine, **options).individuals


def test_a_classifier_is_given_its_own_columns_in_its_own_order(table, engine):
    model = LogisticRegression().fit(table[["b", "a"]], table.y)
    expected = model.predict_proba(table[["b", "a"]])[:, 1]
    np.testing.assert_allclose(people(model, table, engine)["score"], expected)


def test_text_classes_need_a_positive_label(table, engine):
    model = LogisticRegression().fit(table[["a"]], np.where(table.y, "grant", "refuse"))
    with pytest.raises(cf.InputError, match=r"unclear.*'grant', 'refuse'.*pos_label"):
        people(model, table, engine)
    with pytest.raises(cf.InputError, match="Did you mean 'grant'"):
        people(model, table, engine, pos_label="Grant")
    scores = people(model, table, engine, pos_label="grant")["score"]
    np.testing.assert_allclose(scores, model.predict_proba(table[["a"]])[:, 0])


def test_a_classifier_without_probabilities_gives_its_decisions(table, engine):
    model = RidgeClassifier().fit(table[["a"]], 2 * table.y - 1)
    assert (people(model, table, engine)["score"] == (model.predict(table[["a"]]) == 1)).all()


def test_a_threshold_is_never_guessed_from_the_range(table, engine):
    model = LinearRegression().fit(table[["a"]], 0.5 + table.a / 100)
    assert cf.counterfactual_fairness(model, table, engine, evidence=False).threshold is None
    assert (
        cf.counterfactual_fairness(lambda d: d.a > 0, table, engine, evidence=False).threshold
        == 0.5
    )


class Strict(LogisticRegression):
    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > 0.8).astype(int)]


@pytest.mark.parametrize(
    ("model", "n_classes", "pos_label", "decides_itself"),
    [
        (LogisticRegression(), 2, "a", False),
        (RidgeClassifier(), 2, "b", False),
        (KNeighborsClassifier(2), 2, "b", False),
        (KNeighborsClassifier(2), 2, "a", True),  # a tie goes to the first class
        (Strict(), 2, "b", True),
        (LogisticRegression(), 3, "c", True),
        (RidgeClassifier(), 3, "c", True),
    ],
)
def test_a_scorer_gives_the_classes_that_the_model_predicts(
    table, model, n_classes, pos_label, decides_itself
):
    grades = np.array(["a", "b", "c"])[table.y + (n_classes == 3) * (table.b > 0)]
    model.fit(table[["a", "b"]], grades)
    scorer = make_scorer(model, table, table, pos_label, None)
    scores, positions = scorer.scores_and_classes(table)
    assert scorer.decides_itself == decides_itself
    assert (np.array(scorer.classes)[positions] == model.predict(table[["a", "b"]])).all()
    assert (scores == scorer(table)).all()


def test_a_model_with_its_own_threshold_decides_by_it(table, engine):
    model = Strict().fit(table[["a"]], table.y)
    flagged = people(model, table, engine)["flagged"]
    assert flagged.equals(people(model, table, engine, threshold=0.8)["flagged"])
    moved = table["a"] + np.where(table.s == "u", 1, -1)
    flips = model.predict(table[["a"]]) != model.predict(moved.to_frame())
    assert flips.mean() > 0.15
    assert (flagged == flips).mean() > 0.97


def test_a_function_may_return_labels_or_reorder_and_change_its_rows(table, engine):
    def meddling(rows):
        rows["a"] = rows["a"] > 0
        return rows.sort_values("b")["a"].map({True: "yes", False: "no"})

    original = table.copy()
    expected = people(lambda d: d.a > 0, table, engine)
    pd.testing.assert_frame_equal(people(meddling, table, engine, pos_label="yes"), expected)
    pd.testing.assert_frame_equal(table, original)


def test_columns_that_a_pipeline_drops_are_not_its_inputs(table, engine):
    table = table.assign(proxy=table.a)
    model = make_pipeline(make_column_transformer(("passthrough", ["a"])), LogisticRegression())
    report = cf.audit(model.fit(table, table.y), table, engine, evidence=False)
    alone = cf.lipschitz_fairness(report.counterfactual.individuals["score"], table[["a"]])
    assert report.lipschitz.constant == alone.constant


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda t: LogisticRegression().fit(t[["a"]].to_numpy(), t.y), "columns by name"),
        (lambda t: LogisticRegression().fit(pd.get_dummies(t[["s"]]), t.y), "'s_u'.*Pipeline"),
        (lambda t: LogisticRegression, "fitted instance"),
        (lambda t: t.a, "go into the data"),
        (lambda t: "scor", "'scor' is not a column"),
        (lambda t: "z", "does not descend"),
        (lambda t: lambda d: d[["a", "b"]], "one score per row"),
        (lambda t: lambda d: d.a.where(d.a > 0), "output.*missing"),
        (lambda t: lambda d: d.a.rank(pct=True), "different batches"),
        (lambda t: lambda d: d.a + np.random.default_rng().random(len(d)), "different batches"),
    ],
)
def test_bad_models(table, engine, make_model, message):
    with pytest.raises((cf.InputError, cf.InputTypeError), match=message):
        people(make_model(table), table, engine)


def test_an_unfitted_model(table, engine):
    with pytest.raises(NotFittedError):
        people(LogisticRegression(), table, engine)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [(1, 2), ("denied", "approved"), (1, 0)])
@pytest.mark.parametrize("recorded", [True, False])
def test_labels_mean_the_same_in_a_batch_of_refusals(table, labels, recorded):
    def decide(rows):
        return np.where(rows.a > 0, labels[1], labels[0])

    table["d"] = decide(table)
    engine = cf.StructuralModel(cf.CausalGraph("s -> a -> d", sensitive="s")).fit(table)
    whole, refused = (
        people("d" if recorded else decide, rows, engine, pos_label=labels[1])
        for rows in (table, table[table.a < 0])
    )
    assert refused["harmed"].sum() > 100
    pd.testing.assert_frame_equal(refused, whole.loc[refused.index])


@pytest.mark.slow
def test_what_a_function_reads_does_not_depend_on_the_batch(table, engine):
    table = table.assign(s_v=(table.s == "v").astype(int))
    with pytest.raises(cf.InputError, match="false zero"):
        people(lambda d: d.s_v + d.z, table[table.s == "u"], engine)
    with pytest.warns(cf.AuditWarning, match="batch of one group"):
        people(lambda d: d.s_v + (d.s == "v"), table[table.s == "u"], engine)
    whole, part = (people(lambda d: d.a + d.y, t, engine) for t in (table, table[table.y == 0]))
    pd.testing.assert_frame_equal(part, whole.loc[part.index])


def test_labels_and_scores_are_never_confused(table, engine):
    def grade(rows):
        return np.searchsorted([0, 1], rows.a)

    with pytest.raises(cf.InputError, match="classes or scores"):
        people(grade, table, engine, pos_label=2)
    assert people(grade, table, engine, pos_label=1, threshold=1.5)["score"].max() == 2
    with pytest.raises(cf.InputError, match="same decision"):
        people(lambda d: 1 + (d.a > 0), table, engine, pos_label=2, threshold=1.5)


def test_a_function_may_index_its_output_by_a_column(table, engine):
    table["id"] = np.random.default_rng(0).permutation(len(table))
    assert people(lambda d: d.set_index("id").a, table, engine)["score"].equals(table.a)


def test_a_counterfactual_that_the_model_cannot_score_is_shown(table, engine):
    def known_rows_only(rows):
        return rows["a"].where(rows["a"].isin(table["a"]))

    with pytest.raises(cf.InputError, match=r"such as .*'a'.*it is a counterfactual"):
        people(known_rows_only, table, engine)
