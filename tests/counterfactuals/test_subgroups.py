import pickle

import numpy as np
import pandas as pd
import pytest

import causalfair as cf

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "sex": RNG.choice(["F", "M"], 1500),
        "age": RNG.integers(21, 66, 1500),
        "name": [f"person {i}" for i in range(1500)],
    }
)
GRAPH = cf.CausalGraph("sex -> y; age -> y", sensitive="sex", outcome="y")


def older_women(rows):
    return 1.0 * ((rows["sex"] == "F") & (rows["age"] > 55))


def audited(model, **options):
    return cf.counterfactual_fairness(model, DATA, GRAPH, **options)


def test_a_rule_names_those_who_are_refused():
    result = pickle.loads(pickle.dumps(audited(older_women, favorable="low")))
    found = result.subgroups(["sex", "age"])
    assert list(found.rules.index) == ["sex is F and age > 55"]
    assert found.members.iloc[:, 0].equals(
        result.individuals["harmed"].rename(found.rules.index[0])
    )
    assert "100.0% are harmed" in found.finding
    assert "Rule 1: sex is F and age > 55" in repr(found)
    with pytest.raises(cf.InputError, match="Did you mean 'age'"):
        result.subgroups("agee")


def test_without_flags_harm_is_the_loss_in_score():
    found = audited(lambda rows: 300 + 40 * older_women(rows), favorable="low", to="M").subgroups()
    assert found.rules["harm"].item() == pytest.approx(40)
    assert found.columns == ("sex", "age")


@pytest.mark.parametrize(
    "model", [lambda d: 1.0 * (d["sex"] == "M"), lambda d: 1.0 * (d["age"] > 40)]
)
def test_it_says_when_nothing_stands_out(model):
    found = audited(model).subgroups()
    assert found.rules.empty
    assert "No subgroup stands out" in repr(found)
