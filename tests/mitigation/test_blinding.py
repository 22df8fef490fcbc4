import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import causalfair as cf
from causalfair.mitigation import GroupThresholds, Reweighing
from tests.mitigation.battery import people

X, Y = people()
ENCODERS = {
    "by name": make_column_transformer((OneHotEncoder(), ["s"]), ("passthrough", ["a", "b"])),
    "by position": make_column_transformer((OneHotEncoder(), [1]), ("passthrough", [0, 2])),
    "passed through": make_column_transformer(("drop", ["c"]), remainder="passthrough"),
    "in code": FunctionTransformer(lambda rows: rows[["a", "b"]].assign(v=rows["s"] == "v")),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_a_pipeline_is_blinded_however_it_picks_columns(name):
    pipeline = make_pipeline(ENCODERS[name], LogisticRegression(tol=1e-9))
    blind = Reweighing(pipeline, sensitive="s", use_sensitive=False).fit(X, Y)
    plain = LogisticRegression(tol=1e-9).fit(X[["a", "b"]], Y, sample_weight=blind.sample_weight_)
    np.testing.assert_allclose(
        blind.predict_proba(X.drop(columns="s")), plain.predict_proba(X[["a", "b"]]), atol=1e-4
    )


def test_reweighing_reads_the_group_only_if_asked():
    lending = cf.datasets.make_lending(2000)
    rows, repaid = lending.data[lending.features], lending.data["repaid"]
    swapped = rows.assign(group=np.where(rows["group"] == "A", "B", "A"))
    for settings, reads in (({}, False), ({"use_sensitive": True}, True)):
        model = Reweighing(sensitive="group", **settings).fit(rows, repaid)
        assert model.reads_sensitive_ is reads
        assert (model.predict(rows) != model.predict(swapped)).any() == reads


def test_a_post_processor_takes_any_model_that_an_audit_does():
    from statsmodels.formula.api import logit

    result = logit("y ~ a + b", X.assign(y=Y)).fit(disp=0)
    same = LogisticRegression(C=1e9, tol=1e-10).fit(X[["a", "b"]], Y)
    ours, theirs = (
        GroupThresholds(model, sensitive="s", cv="prefit").fit(X, Y) for model in (same, result)
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
