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


def priced(surcharge, **options):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"s": np.repeat(["a", "b", "c"], [461, 500, 500]), "z": rng.random(1461)})
    graph = cf.CausalGraph("{s z} -> price", sensitive="s", outcome="price")
    options |= {"favorable": "low", "to": "b"}
    return cf.counterfactual_fairness(lambda d: 300 + surcharge(d), rows, graph, **options)


@pytest.mark.parametrize(
    ("options", "figures"),
    [
        ({"tolerance": 5}, "461 of its 461 people (100.0%) are flagged as harmed, against 0.0%"),
        ({}, "the score would be better by 30.000 on average"),
    ],
)
def test_harm_to_a_whole_group_is_said_to_be_spread_evenly(options, figures):
    found = priced(lambda d: 30 * (d.s == "a"), **options).subgroups()
    assert found.finding.startswith(f"Harm is spread evenly over group a: {figures}")
    assert "no short rule on the other columns" in found.finding


def test_a_rule_in_one_group_does_not_hide_that_another_is_harmed_more():
    def surcharge(d):
        return 30 * (d.s == "a") + 30 * ((d.s == "c") & (d.z > 0.5) & (d.z * 1e4 % 1 < 0.6))

    finding = priced(surcharge, tolerance=5).subgroups().finding
    assert finding.startswith("Harm is spread evenly over group a")
    assert "Harm is concentrated where" in finding


def test_harm_to_scattered_members_of_a_group_is_not_called_even():
    found = priced(lambda d: 30 * ((d.s == "a") & (d.z * 1e4 % 1 < 0.3)), tolerance=5).subgroups()
    assert found.finding.startswith("Harm is greatest in group a")
