"""What someone who must sign can read off the page."""

import re

import pandas as pd
import pytest

ROWS = "table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))"


def table_with(page, heading):
    found = page.locator("table", has=page.locator(f"thead th:text-is('{heading}')")).first
    header, *rows = found.evaluate(ROWS)
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def numbers(texts):
    return texts.str.replace(r"[,%]", "", regex=True).astype(float)


def test_each_group_has_a_ratio_that_the_numbers_beside_it_give(page, risk):
    rows, table = risk.counterfactual.individuals, table_with(page, "impact ratio")
    low_risk = (rows["score"] <= 0.5).groupby(rows["group"], observed=True).sum()
    assert numbers(table["rated low risk"]).to_dict() == low_risk.to_dict()
    rate = numbers(table["rated low risk"]) / numbers(table["people"])
    for own in (rate, numbers(table["rate"])):
        ratio = own / own.max()
        assert numbers(table["impact ratio"]).tolist() == pytest.approx(list(ratio), abs=0.006)
    verdicts = (ratio >= 0.8).map({True: "passes", False: "fails"})
    assert table["verdict"].equals(verdicts.mask(ratio == 1, "comparison group"))
    assert "selection rate" not in page.inner_text("main")


def test_how_sure_a_verdict_is_follows_from_the_interval_beside_it(page, risk):
    table, rates = table_with(page, "how sure"), risk.group.impact["favorable_rate"]
    assert len(table) == 3
    for group, row in table.iterrows():
        low, high = map(float, row["95% interval of the ratio"].split(" to "))
        sure = high < 0.8 if row["how sure"].startswith("fails") else low >= 0.8
        assert row["how sure"].endswith("beyond chance") == sure
        assert float(row["ratio"]) == pytest.approx(rates[group] / rates[row["against"]], abs=0.006)


def test_error_rates_are_of_the_favourable_decision(page, risk):
    rows, again = risk.counterfactual.individuals, risk.counterfactual._question.data["again"]
    low_risk, table = rows["score"] <= 0.5, table_with(page, "good outcome, of everyone")
    for heading, what, among in [
        ("good outcome, of everyone", again == 0, again >= 0),
        ("rated low risk, of those with a good outcome", low_risk, again == 0),
        ("rated low risk, of those with a bad outcome", low_risk, again == 1),
        ("good outcome, of those rated low risk", again == 0, low_risk),
    ]:
        value, low, high = map(float, re.findall(r"[\d.]+", table.loc["Hispanic", heading]))
        share = what[among & (rows["group"] == "Hispanic")].mean()
        assert low < value == pytest.approx(100 * share, abs=0.51)
        assert value < high
    compared = table_with(page, "compares")["compares"]
    assert compared["equal opportunity"] == "rated low risk, of those with a good outcome"
    assert set(table_with(page, "compares")["verdict"]) == {
        "Not judged: no limit was set, so this is no pass.",
        "Not judged: a group has nobody to count.",
    }


def test_the_first_screen_stands_alone(page, risk):
    assert page.title() == "Yearly audit"
    top = page.inner_text("header")
    for fact in ("Risk model 3", "County records (900 people)", "rated low risk", "2 May 2025"):
        assert fact in top
    assert page.inner_text("#verdict").startswith(
        "There is evidence that race changes who is rated low risk, harming people in group "
        "African-American"
    )
    harm, drivers, findings, doubts, in_words = page.locator(".panels > *").all_inner_texts()
    row = risk.expected.loc["African-American"]
    assert f"{row.harmed:.0f} of 420" in harm
    assert f"{row.harmed_low:.0f} to {row.harmed_high:.0f}; ▲ at least {row.at_least:.0f}" in harm
    assert "priors carries the largest part: 100%" in drivers
    assert f"{risk.sensitivity(max_people=1).robustness_value:.0%} of the unexplained" in doubts
    assert risk.finding in in_words
    ratio = risk.group.impact.loc["African-American", "impact_ratio"]
    assert re.search(rf"African-American: .* of 420 people, a ratio of {ratio:.2f}", findings)
    assert "The data contradict the causal graph" in doubts
    assert "rest on group Asian, of only 14 people" in findings
    assert page.locator(".panels > *").nth(4).bounding_box()["y"] < 800
    assert "send the model back" in in_words
    assert "graph is right" not in page.inner_text("main")


def test_the_chart_draws_its_figures_to_scale(page, risk):
    row, marks = risk.expected.loc["African-American"], page.locator(".track").first
    bar, line, floor = (
        marks.locator(name).bounding_box() for name in (".estimate", ".interval", ".floor")
    )
    drawn = [line["x"], line["x"] + line["width"], floor["x"] + floor["width"] / 2]
    counts = [(x - bar["x"]) / bar["width"] * row.harmed for x in drawn]
    assert counts == pytest.approx([row.harmed_low, row.harmed_high, row.at_least], rel=0.02)


def test_the_next_steps_the_table_and_the_list_give_the_same_counts(page, risk):
    harmed = risk.flagged["harmed"]
    top = str(harmed.sum()), str((~harmed).sum())
    total = table_with(page, "flagged as harmed").loc["All groups"]
    assert top == tuple(total[["flagged as harmed", "flagged as favoured"]])
    assert f"the {top[0]} people flagged as harmed" in page.inner_text("#what-to-do-next")
    page.get_by_label("Flagged as").select_option(label="harmed")
    assert page.inner_text("#count").startswith(f"{top[0]} of the {total['flagged']} people")


def test_an_explanation_reads_like_a_letter(page, risk):
    page.locator("#people button").first.click()
    letter = page.inner_text(".explanation p")
    assert letter == risk.explain(risk.flagged.index[0])._letter("rated low risk")
    for words in ("is not rated low risk", "cut-off of 0.5", "comparison is made because"):
        assert words in letter
    page.locator("#people .person button").nth(3).click()
    brief = page.locator(".explanation").nth(1).inner_text()
    assert re.match(r"Main reasons: priors \(is [\d.]+, would typically be -?[\d.]+\)", brief)
    assert "for the worst 3 only" in brief


def test_jargon_waits_for_the_appendix(page):
    plain, appendix = page.inner_text("main").rsplit("Technical appendix", 1)
    for word in ("Gumbel", "Lipschitz", "n_draws", "`", "StructuralModel"):
        assert word in appendix
        assert word not in plain
    assert not re.search(r"\de-\d", plain + appendix)
    assert table_with(page, "key").loc["mediator", "columns"] == "priors"
