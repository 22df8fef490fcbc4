"""A person's explanation, as it would read in a letter."""

from dataclasses import replace

import pandas as pd
import pytest

import causalfair as cf
from causalfair.counterfactuals.explanation import Explanation

PERSON = Explanation(
    label=7,
    group="A",
    counterfactual_group="B",
    score=0.50004,
    counterfactual_score=0.3,
    effect=-0.20004,
    flip_probability=0.87,
    threshold=0.5,
    favorable="low",
    contributions=pd.Series({"race": -0.15, "priors": -0.05066, "age": 0.00062}),
    changes=pd.DataFrame(
        [["A", "B", 1.0], [0.0, 0.0, 0.44], [pd.NA, 30, 0.6]],
        ["race", "priors", "age"],
        ["factual", "counterfactual", "change_probability"],
    ),
    notes=(),
    chosen="group",
    has_favorable=False,
    standing="flagged",
)


def test_the_letter_gives_the_decision_the_cut_off_and_the_reasons():
    assert PERSON._letter("rated low risk") == (
        "This person scores 0.50004 and is not rated low risk: that takes a score at or below the "
        "cut-off of 0.5. Had they been in group B instead of A, they would score 0.300 on average, "
        "and their chance of being rated low risk would be 87%. That comparison is made because "
        "it is the one for their whole group. "
        "The main reason is race, which would be B instead of A; that lowers the score by 0.150. "
        "Next comes priors, which is 0 and has a chance of 44% of being different; that lowers "
        "the score by 0.051."
    )
    assert "0.00062" in repr(PERSON)
    assert "missing" in repr(PERSON)


@pytest.mark.parametrize(
    ("score", "favorable", "has_it"),
    [(0.5, "high", False), (0.5, "low", True), (0.6, "high", True), (0.6, "low", False)],
)
def test_the_decision_and_its_opposite_are_the_right_way_round(
    table, engine, score, favorable, has_it
):
    options = {"threshold": 0.5, "favorable": favorable, "evidence": False}
    result = cf.counterfactual_fairness(lambda d: score + 0 * d.a, table[:60], engine, **options)
    letter = result.explain("p0")._letter("approved")
    assert ("is approved" in letter) == ("chance of not being approved" in letter) == has_it


def test_without_a_threshold_no_decision_is_claimed():
    finding = replace(
        PERSON, threshold=None, has_favorable=None, flip_probability=float("nan")
    ).finding
    assert "decision" not in finding
    assert "a low score is favourable" in finding


def test_a_continuous_attribute_is_no_group():
    finding = replace(
        PERSON, group=23, counterfactual_group=65, quantities=("age",), chosen="named"
    ).finding
    assert "With age 65 instead of 23, they would score" in finding
    assert "group" not in finding


def test_relative_effects_are_shares_of_the_score(table, engine):
    result = cf.counterfactual_fairness(lambda d: 300 + 30 * d.a, table[:40], engine, relative=True)
    found, row = result.explain("p0"), result.individuals.loc["p0"]
    share = row["counterfactual_score"] / row["score"] - 1
    assert [found.effect, found.contributions.sum()] == pytest.approx([share, share])
    assert f"the score by {100 * abs(share):.3g}%" in found.finding
