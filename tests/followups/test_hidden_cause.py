"""The strength that an unrecorded common cause needs, to erase a finding."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import causalfair as cf
from causalfair.followups.hidden_cause import Estimate, as_strong_as, robustness
from tests.benchmarks import hidden_causes
from tests.support import LINEAR, slow_except


def test_the_formulas_give_cinelli_and_hazletts_darfur_figures():
    darfur = Estimate(0.09732, 0.09732 / 4.18445, 783, 0.09732 / 4.18445 * np.sqrt(783))
    assert darfur.robustness() == pytest.approx(0.13878, abs=1e-5)
    assert darfur.robustness(beyond_chance=True) == pytest.approx(0.07626, abs=1e-5)
    assert darfur.value - darfur.bias(0.0092, 0.1246) == pytest.approx(0.0752, abs=1e-4)


def test_a_benchmark_is_their_bound_for_a_cause_as_strong():
    c, d = 0.2, 0.1
    m = c**2 / (1 - c) ** 2
    assert as_strong_as(c, d) == pytest.approx((0.25, (1 + m**0.5) ** 2 / (1 - m) * d / (1 - d)))


def confounded(n=800):
    """The group causes nothing: u drives it and both inputs. So do `town`, much, and `age`."""
    rng = np.random.default_rng(0)
    u, noise = rng.normal(size=n), rng.normal(size=(3, n))
    town, age = rng.integers(2, size=(2, n))
    common = u + town + 0.3 * age
    columns = {"g": (common + noise[0] > 0.6) * 1, "a": common + noise[1], "b": common + noise[2]}
    return pd.DataFrame(columns | {"town": town, "age": age})


def total(rows):
    return rows.a + rows.b


@pytest.mark.parametrize("weighted", [False, True])
def test_it_is_the_robustness_value_of_least_squares(weighted):
    data = confounded().assign(y=total, w=lambda d: 1 + weighted * (d.index % 3))
    options = {"confounders": ["age", "town"], "sample_weight": "w", "evidence": False}
    found = cf.sensitivity(total, data, sensitive="g", strengths=[0], max_people=5, **options)

    def partial_r2(formula, term):
        fit = smf.wls(formula, data, weights=data.w).fit()
        return fit.tvalues[term] ** 2 / (fit.tvalues[term] ** 2 + fit.df_resid)

    f2 = 1 / (1 / partial_r2("y ~ g + age + town", "g") - 1)
    assert found.robustness_value == pytest.approx((np.sqrt(f2**2 + 4 * f2) - f2) / 2)
    strongest = found.hidden_cause.confounders.iloc[0]
    assert strongest.name == "town"
    assert strongest["of_group"] == pytest.approx(partial_r2("g ~ age + town", "town"))
    assert strongest["of_outcome"] == pytest.approx(partial_r2("y ~ g + age + town", "town"))
    low, high = found.adjusted_range(found.robustness_value)
    assert low < 0 < found.adjusted_range(0)[0] < found.hidden_cause.effect < high
    assert "The strongest recorded confounder, town," in found.finding
    assert "as strong as town" in [text.get_text() for text in found.plot().get_legend().texts]


@pytest.mark.parametrize("design", slow_except(hidden_causes.DESIGNS, "decisions"))
def test_under_a_planted_cause_the_adjusted_range_holds_the_truth(design):
    found, shares, truth = hidden_causes.run(design, seed=0)
    low, high = found.adjusted_range(*shares)
    assert low < truth < high
    # The cause works in one direction, so one end is about as far out as chance alone puts it.
    plain = found.adjusted_range(0, 0)
    assert not plain[0] < truth < plain[1]
    assert min(truth - low, high - truth) < 1.2 * np.ptp(plain)


def test_a_confounded_gap_is_not_called_robust_without_a_word_on_causes_of_the_group():
    report = cf.audit(lambda d: total(d) > 1, confounded(), sensitive="g")
    found = pickle.loads(pickle.dumps(report.sensitivity(strengths=[0.2], max_people=30)))
    value, sentence = robustness(report.counterfactual)
    assert found.finding.startswith(sentence)
    assert sentence.startswith("An unrecorded common cause of g and the decisions could erase")
    assert value == found.robustness_value == json.loads(found.to_json())["robustness_value"]
    assert "No confounder is recorded" in found.finding
    assert "If the group has no hidden cause, then of a sample of 30 of the" in found.finding
    assert "Not tried: " in found.finding
    assert "hidden confounding" not in repr(found)
    assert found.individuals.index.isin(report.flagged.index).all()
    assert found.summary()["flags_gained"].isna().all()
    with pytest.raises(cf.InputError, match="a share below 1"):
        found.adjusted_range(10)


@pytest.mark.parametrize(
    ("model", "value", "said"),
    [
        (lambda d: d.z + (d.s == "v") > 1, 1, "can erase this finding, since the label alone"),
        (lambda d: d.b + (d.s == "v") > 1, 1, "could erase all that passes through other columns"),
        (lambda d: d.z > 0, 0, "There is no finding"),
    ],
)
def test_what_no_hidden_cause_can_erase(table, engine, model, value, said):
    found = cf.sensitivity(model, table.head(100), engine, strengths=[0.5], n_draws=8)
    assert found.robustness_value == value
    assert said in found.finding
    assert found.plot().has_data() or found.summary().empty


def test_known_equations_are_not_biased_by_a_hidden_cause(table):
    shift = cf.KnownEquation(lambda parents: 2.0 * (parents.s == "v"))
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": shift})
    found = cf.sensitivity(lambda d: d.a, table.head(200), engine, strengths=[0.5], n_draws=8)
    assert found.robustness_value == 1
    assert found.adjusted_range(0.5) == pytest.approx((2, 2))


def test_it_says_why_a_hidden_cause_was_not_examined(table, engine):
    found = cf.sensitivity(total, table[table.s == "v"].head(20), engine, to="v", strengths=[0.5])
    assert np.isnan(found.robustness_value)
    assert "a hidden cause of the group" in found.finding.partition("Not tried")[2]
