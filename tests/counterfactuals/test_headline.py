"""The first sentence must agree with the truth, for a reader who stops there."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import causalfair as cf
from tests.support import LINEAR

ONE_STEP = cf.CausalGraph("s -> a", sensitive="s")
HARMED = re.compile(
    r"There is evidence .*: about ([\d,]+) of the ([\d,]+) people in group (\w+) \(([\d.]+)%; "
    r"95% interval ([\d,]+) to ([\d,]+) people\) are harmed, .* decision in group (\w+)\.$"
)


def first_sentence(result):
    return re.split(r"(?<=\.) (?=[A-Z])", result.finding)[0]


def cautions(result):
    return " ".join(result.cautions)


def says_harmed(result, truth, size, group, other):
    value, n, named, share, low, high, compared = HARMED.match(first_sentence(result)).groups()
    value, n, low, high = (int(text.replace(",", "")) for text in (value, n, low, high))
    assert (n, named, compared) == (size, group, other)
    assert 0 < low <= truth <= high
    assert len(result.finding.split()) <= 60
    assert float(share) == pytest.approx(100 * value / size, abs=0.6)
    return value


def says_nothing_found(result):
    sentence = first_sentence(result)
    assert re.match(
        r"No evidence was found .* harm to more than [\d,]+ .* is ruled out .* are right\.$",
        sentence,
    )
    assert "fair" not in result.finding
    assert result.flagged.empty
    assert (result.expected["harmed_low"] == 0).all()


@pytest.mark.slow
def test_six_groups_that_affect_nothing_under_boosted_trees():
    rng, names = np.random.default_rng(1), list("abcde")
    data = pd.DataFrame(rng.normal(size=(1500, 5)), columns=names)
    model = HistGradientBoostingClassifier(max_iter=40, random_state=0)
    model.fit(data, data.sum(axis=1) + 3 * rng.logistic(size=1500) > 0)
    graph = cf.CausalGraph([("s", name) for name in names], sensitive="s")
    result = cf.counterfactual_fairness(model, data.assign(s=rng.integers(6, size=1500)), graph)
    says_nothing_found(result)
    likely = (result.individuals["flip_probability"] > 0.5).sum()
    assert result.evidence.noise_flagged == likely > 80
    assert result.expected["harmed"].sum() < 0.4 * likely


@pytest.mark.slow
def test_equal_groups_under_joint_transport_in_many_dimensions():
    rng, names = np.random.default_rng(1), [f"x{i}" for i in range(12)]
    data = pd.DataFrame(rng.normal(size=(1000, 12)), columns=names).assign(s=["f", "m"] * 500)
    engine = cf.OptimalTransport(cf.CausalGraph([("s", name) for name in names], sensitive="s"))
    result = cf.counterfactual_fairness(lambda d: d[names].sum(axis=1) > 0, data, engine)
    says_nothing_found(result)
    assert result.evidence.noise_flagged > 30


def test_harm_that_is_spread_too_thinly_to_flag_anyone():
    s, u = np.tile(["f", "m"], 2500), np.random.default_rng(1).random(5000)
    data = pd.DataFrame({"s": s, "a": u < np.where(s == "m", 0.6, 0.4)})
    result = cf.counterfactual_fairness(lambda d: d.a, data, ONE_STEP)
    says_harmed(result, ((u >= 0.4) & (u < 0.6))[s == "f"].sum(), 2500, "f", "m")
    assert result.flagged.empty
    assert "No single person can be named" in result.finding


def test_a_favoured_group_of_under_fifty_becomes_the_target():
    s, u = np.repeat(["few", "many"], [45, 1000]), np.random.default_rng(1).normal(size=1045)
    data = pd.DataFrame({"s": s, "a": u + (s == "few")})
    result = cf.counterfactual_fairness(lambda d: d.a > 1, data, ONE_STEP)
    says_harmed(result, ((u > 0) & (u <= 1))[45:].sum(), 1000, "many", "few")
    assert (result.individuals["counterfactual_group"][45:] == "few").all()
    assert "rests on only 45 rows" in cautions(result)


def test_the_share_is_of_the_group_that_was_asked_about():
    s, u = np.repeat(["few", "many"], [600, 3400]), np.random.default_rng(1).normal(size=4000)
    data = pd.DataFrame({"s": s, "a": u - 0.5 * (s == "few")})
    result = cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP, to="many")
    says_harmed(result, ((u > 0) & (u <= 0.5))[:600].sum(), 600, "few", "many")
    backwards = cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP, to="few")
    assert re.search("of the 3,400 people in group many .* are favoured", first_sentence(backwards))


def recorded(**groups):
    rows = [(name, int(i < yes)) for name, (yes, n) in groups.items() for i in range(n)]
    return pd.DataFrame(rows, columns=["s", "a"])


def test_a_group_of_one_never_makes_the_headline():
    result = cf.counterfactual_fairness(
        "a", recorded(x=(400, 500), y=(350, 500), z=(0, 1)), ONE_STEP
    )
    assert says_harmed(result, 50, 500, "y", "x") == 50
    assert re.search("too small to judge.*: 'z'", cautions(result))
    assert result.flagged.empty


@pytest.mark.parametrize(("favorable", "group", "other"), [("high", "f", "m"), ("low", "m", "f")])
def test_recorded_decisions_lead_with_expected_counts(favorable, group, other):
    data = recorded(f=(60, 200), m=(100, 200))
    result = cf.counterfactual_fairness("a", data, ONE_STEP, favorable=favorable)
    assert says_harmed(result, 40, 200, group, other) == 40
    assert "the decisions recorded in 'a'" in first_sentence(result)


def test_a_group_that_never_gets_the_decision_is_evidence_only_if_it_is_large():
    says_harmed(
        cf.counterfactual_fairness("a", recorded(f=(0, 200), m=(60, 200)), ONE_STEP),
        60,
        200,
        "f",
        "m",
    )
    says_nothing_found(cf.counterfactual_fairness("a", recorded(f=(0, 12), m=(50, 500)), ONE_STEP))


def test_without_a_threshold_it_speaks_of_mean_effects(table, engine):
    result = cf.counterfactual_fairness(lambda d: 10 * d.a, table, engine)
    found = re.search(
        r"group u would score ([\d.]+) higher on average in group v", first_sentence(result)
    )
    assert float(found[1]) == pytest.approx(10, abs=1)
    assert result.expected[["harmed", "harmed_low"]].isna().all(axis=None)
    row = result.expected.loc["u"]
    assert row["mean_effect_low"] < 10 < row["mean_effect_high"] < row["mean_effect_low"] + 3


def test_a_blind_model_rules_out_all_harm(table, engine):
    result = cf.counterfactual_fairness(lambda d: d.z > 0, table, engine)
    assert "harm to any of the 2,000 people is ruled out" in first_sentence(result)
    assert result.evidence.p_value == 1


@pytest.mark.slow
def test_what_could_overturn_the_finding_stands_beside_it(table, engine):
    assert cf.counterfactual_fairness(lambda d: d.b > 0, table, engine).cautions == ()
    lacking = cf.CausalGraph("z -> {s a}; s -> a; a -> b", sensitive="s")
    result = cf.counterfactual_fairness(lambda d: d.b > 0, table, lacking)
    assert "The data contradict the causal graph" in cautions(result)
    with pytest.warns(cf.AuditWarning, match="may understate"):
        result = cf.counterfactual_fairness(lambda d: d.a + d.b > 0, table, ONE_STEP)
    assert "through the columns in the graph" in first_sentence(result)
    assert [note.kind for note in result.cautions] == ["no_counterparts", "proxy_outside_graph"]
    assert "'b'" in cautions(result)


def test_every_form_of_the_report_gives_the_same_finding(table, engine):
    report = cf.audit(lambda d: d.b > 0.5, table.head(600), engine)
    count = f"about {report.expected.loc['u', 'harmed']:,.0f} of the"
    for text in (
        repr(report),
        report._repr_html_(),
        report.to_html(max_people=1),
        report.to_json(),
    ):
        assert count in " ".join(text.split())
    stored = json.loads(report.to_json(individuals=False))["counterfactual"]
    assert stored["evidence"]["found"] is True
    assert "harmed_low" in stored["expected"]["columns"]


def test_with_the_evidence_off_nothing_passes_for_checked(table):
    result = cf.counterfactual_fairness(lambda d: d.b > 0.5, table, LINEAR, evidence=False)
    assert result.evidence is None
    assert result.finding.startswith("Fitting error was not measured")
    assert result.expected["harmed_low"].isna().all()
    assert result.expected["harmed"].sum() == result.individuals["harmed"].sum()


def three_groups(size, shift):
    s = np.repeat(["p", "q", "few"], [400, 400, size])
    u = np.random.default_rng(1).normal(size=len(s))
    return pd.DataFrame({"s": s, "a": u + shift * (s == "few")})


def test_harm_is_not_ruled_out_against_a_group_that_was_passed_over():
    result = cf.counterfactual_fairness(lambda d: d.a > 0, three_groups(49, 2), ONE_STEP)
    assert re.search("group few .* are favoured", first_sentence(result))
    assert "is ruled out against groups of 50 rows or more" in result.finding
    assert "too small to compare others with: 'few'" in cautions(result)


def test_no_finding_rests_on_under_ten_rows():
    data = three_groups(9, -3)
    says_nothing_found(cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP))
    result = cf.counterfactual_fairness(lambda d: d.a > 0, data, ONE_STEP, to="few")
    assert result.finding.startswith("Nobody can be judged")
    assert np.isnan(result.evidence.p_value)


def test_scores_beyond_the_tolerance_lead_where_no_decision_changes(table, engine):
    result = cf.counterfactual_fairness(lambda d: d.a, table, engine, threshold=99, tolerance=0.5)
    assert re.match("There is evidence .* scores: .* over 0.5, .* harmed", first_sentence(result))
    assert "everyone gets the same decision" in cautions(result)


@pytest.mark.parametrize("name", ["u", "with a long name", "with a name of very many more words"])
def test_the_list_is_counted_however_little_room_is_left(name):
    rng = np.random.default_rng(0)
    code = np.repeat([0, 1, 2], [300, 100, 300])
    data = pd.DataFrame({"s": np.array([name, "w", "v"])[code], "a": code + rng.normal(size=700)})
    finding = cf.counterfactual_fairness(lambda d: d.a > 1, data, ONE_STEP).finding
    assert re.search(r"In all, \d+ are listed as harmed, \d+ as favoured\.$", finding)
    assert len(finding.split()) <= 60
    assert ("still at least" in finding) == (name == "u")
    if name == "with a long name":
        assert re.search(r"However ranks change, at least \d+ are harmed\.", finding)
