"""Finding, filtering and taking away the people flagged."""

import io
from itertools import product

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.report import page as page_module

# One call in place of four, since there are many combinations.
CHOOSE = """choices => {
  const form = document.getElementById("filters");
  form.querySelectorAll("select[name^=filter]").forEach((select, i) => {
    select.value = [...select.options].find(option => option.text === choices[i]).value;
  });
  form.dispatchEvent(new Event("input"));
  const ids = [...document.querySelectorAll("#people .person th")].map(th => th.textContent);
  return [ids, document.getElementById("count").textContent];
}"""


def listed(page):
    return [int(text) for text in page.locator("#people .person th").all_text_contents()]


def search(page, text):
    page.get_by_label("Find an id").fill(str(text))
    return page.inner_text("#lookup")


def downloaded(page):
    with page.expect_download() as saved:
        page.click("#download")
    content = io.BytesIO(saved.value.path().read_bytes())
    return saved.value.suggested_filename, pd.read_csv(content, index_col="id")


def test_an_id_is_flagged_not_flagged_or_not_in_the_data(page, risk):
    last, rows = risk.flagged.index[-1], risk.counterfactual.individuals
    assert len(risk.flagged) > 200
    assert search(page, last) == f"The person with id “{last}” is flagged."
    assert listed(page) == [last]
    clear = rows.index[~rows["flagged"]][0]  # short, and so a part of other ids
    assert search(page, f" {clear} ").endswith("is in the data and is not flagged.")
    assert listed(page) == []
    assert "does not show that they were treated fairly" in page.inner_text("[role=status]")
    assert "is not in the data" in search(page, 900)
    assert "treated fairly" not in page.inner_text("[role=status]")
    search(page, last)
    own = "favoured" if rows.loc[last, "harmed"] else "harmed"
    page.get_by_label("Flagged as").select_option(label=own)
    assert page.inner_text("#lookup").endswith("is flagged. The other filters hide them.")


def test_a_group_is_found_by_its_own_people(page, risk):
    page.get_by_label("Rows at a time").select_option("1000")
    for name in ("Hispanic", "Asian"):  # one is others' comparison group, one a part of a name
        search(page, name.lower())
        assert listed(page) == risk.flagged.index[risk.flagged["group"] == name].tolist() != []


def test_a_search_forgives_spelling_and_takes_pasted_lists(page, risk):
    page.get_by_label("Rows at a time").select_option("1000")
    rows = risk.flagged
    for text, groups in {
        "african american": ["African-American"],
        "  AFRICAN_AMERICAN ": ["African-American"],
        "african": ["African-American"],
        "hispánic, african american": ["African-American", "Hispanic"],
        "asian hispanic": ["Asian", "Hispanic"],
    }.items():
        assert "not in the data" not in search(page, text)
        assert listed(page) == rows.index[rows["group"].isin(groups)].tolist()
    one, other = rows.index[[3, 40]]
    for pattern in ("{} {}", "{},{}", "{}; {}", "{}\t{}", "{}\n{}\n", "['{}', '{}']"):
        assert search(page, pattern.format(other, one)).endswith("are flagged.")
        assert listed(page) == [one, other]
    clear = risk.individuals.index.difference(rows.index)[0]
    said = search(page, f"{one} {clear} 5000")
    assert f"“{one}” is flagged. The person with id “{clear}” is in the data and is not" in said
    assert "“5000” is not in the data" in said


def test_pasted_ids_may_hold_spaces(visit, table, engine, tmp_path):
    rows = table.head(100).rename(lambda label: f"Case {label[1:]} B")
    report = cf.audit(lambda d: d.a > 0.5, rows, engine)
    report.to_html(tmp_path / "named.html", max_people=0)
    page, wanted = visit(tmp_path / "named.html"), report.flagged.index[:2].tolist()
    assert search(page, "\n".join(wanted).lower()).endswith("are flagged.")
    assert page.locator("#people .person th").all_text_contents() == wanted


@pytest.mark.slow
def test_every_filter_lists_as_many_as_it_states(page, risk):
    page.get_by_label("Rows at a time").select_option("1000")
    rows = risk.flagged
    facts = [
        rows["group"].to_numpy(),
        np.where(rows["harmed"], "harmed", "favoured"),
        pd.read_csv(io.StringIO(risk.to_csv()))["main_reason"].to_numpy(),
    ]
    for choices in product(*(["any", *sorted(set(each))] for each in facts)):
        kept = [(each == c) | (c == "any") for each, c in zip(facts, choices, strict=True)]
        ids, count = page.evaluate(CHOOSE, list(choices))
        assert list(map(int, ids)) == rows.index[np.all(kept, axis=0)].tolist()
        assert count.removeprefix("No filter: ").startswith(f"{len(ids)} ")


def test_the_pages_and_the_download_hold_all_who_match(page, risk):
    page.get_by_label("Flagged as").select_option(label="favoured")
    page.get_by_label("Sort by").select_option(label="score, highest first")
    expected = risk.flagged[~risk.flagged["harmed"]].sort_values("score", ascending=False)
    seen = listed(page)
    assert len(seen) == 25 < len(expected)
    onward = page.get_by_role("button", name="Next rows").first
    while onward.get_attribute("aria-disabled") == "false":
        onward.press("Enter")
        seen += listed(page)
    assert seen == expected.index.tolist()
    name, table = downloaded(page)
    assert table.index.tolist() == seen
    np.testing.assert_allclose(table["score there"], expected["counterfactual_score"], atol=5e-4)
    assert name == "yearly-audit_risk-model-3_2-may-2025_flagged-as-favoured.csv"
    assert set(table["filter"]) == {"flagged as “favoured”"}
    assert table["audit"].str.match("Yearly audit; Model: Risk model 3; .*2 May 2025").all()


def test_the_download_has_the_units_of_the_page(visit, table, engine, tmp_path):
    options = {"relative": True, "tolerance": 0.05, "evidence": False}
    report = cf.audit(lambda d: 300 + 30 * d.a, table.head(100), engine, **options)
    report.to_html(tmp_path / "prices.html", max_people=0)
    page = visit(tmp_path / "prices.html")
    page.get_by_label("Rows at a time").select_option("1000")
    name, saved = downloaded(page)
    changes = saved["change in score"]
    assert changes.tolist() == page.locator("#people td:nth-last-child(3)").all_text_contents()
    percent = changes.str.removesuffix("%").astype(float)
    np.testing.assert_allclose(percent, 100 * report.flagged["effect"], atol=0.051)
    assert percent.min() < 0
    assert name.endswith("_all-flagged.csv")


def test_a_phone_has_the_contents_near_the_top_and_paging_below_the_list(page, risk):
    page.set_viewport_size({"width": 375, "height": 667})
    contents = page.locator("nav").bounding_box()
    assert contents["y"] + contents["height"] < 450
    below = page.get_by_role("button", name="Next rows").last
    assert below.bounding_box()["y"] > page.locator("#people .person").last.bounding_box()["y"]
    below.click()
    assert listed(page) == risk.flagged.index[25:50].tolist()
    assert 0 < page.locator("#people .person").first.bounding_box()["y"] < 400


def test_going_back_keeps_the_rows_with_the_boxes(page, risk_file):
    search(page, "Hispanic")
    page.get_by_label("Flagged as").select_option(label="harmed")
    before, other = (listed(page), page.inner_text("#count")), risk_file.with_name("other.html")
    other.write_text("<!DOCTYPE html><meta charset=utf-8><title>Elsewhere</title>")
    page.goto(other.as_uri())
    page.evaluate("setTimeout(() => history.back())")
    page.wait_for_selector("#people .person")
    assert page.get_by_label("Find an id").input_value() == "Hispanic"
    assert (listed(page), page.inner_text("#count")) == before


@pytest.mark.slow
def test_past_its_limits_the_page_says_what_is_missing(visit, risk, tmp_path, monkeypatch):
    for name in ("LIST_BYTES", "EXPLANATION_BYTES", "OTHER_ID_BYTES"):
        monkeypatch.setattr(page_module, name, 2500)
    risk.to_html(tmp_path / "cut.html", max_people=5000)
    page = visit(tmp_path / "cut.html")
    page.get_by_label("Rows at a time").select_option("1000")
    text, count = page.inner_text("#people-flagged"), len(listed(page))
    assert f"room for the worst {count} of the {len(risk.flagged)} people flagged" in text
    assert f"the worst {page.locator('template[id^=why]').count()} a full explanation" in text
    assert "they may still be flagged" in search(page, risk.flagged.index[-1])

    monkeypatch.setattr(page_module, "LIST_BYTES", 10**6)
    risk.to_html(tmp_path / "whole.html", max_people=0)
    assert "cannot tell whether they are in the data" in search(visit(tmp_path / "whole.html"), 900)
