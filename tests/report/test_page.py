"""The page that is handed over, in a real browser, and the files beside it."""

import base64
import io
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import causalfair as cf
from tests.support import linear_table

MARKUP, MATHS = "</td><script>document.title='run'</script>", r"$\oops{ <img src=x>$"


@pytest.fixture(scope="module")
def report():
    data = linear_table(200).rename(columns={"a": MATHS})
    data = data.assign(s=data.s.map({"u": "=1+1", "v": MATHS})).set_axis("@" + data.index + MARKUP)
    graph = cf.CausalGraph([("s", MATHS), (MATHS, "y"), ("z", "y")], sensitive="s", outcome="y")
    return cf.audit(lambda d: d[MATHS] - 1, data, graph, threshold=-0.5)


def test_the_page_works_in_a_browser(report, tmp_path):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the path")
    report.to_html(tmp_path / "report.html")
    address, faults, flagged = (tmp_path / "report.html").as_uri(), [], report.flagged
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        page.set_viewport_size({"width": 375, "height": 700})
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith((address, "data:")) or faults.append(r.url))
        page.goto(address)
        labels = page.locator("#people > tbody:visible > tr:first-child > td:first-child")
        assert labels.all_text_contents() == flagged.index.tolist()

        heading = page.locator("#people > thead").get_by_role("button", name="effect")
        for ascending in (True, False):
            heading.click()
            shown = flagged.loc[labels.all_text_contents(), "effect"].to_numpy()
            np.testing.assert_array_equal(shown, np.sort(flagged["effect"])[:: 2 * ascending - 1])

        label = flagged.index[5]
        page.get_by_role("searchbox").fill(label[:8].upper())
        assert labels.all_text_contents() == [label]
        assert page.locator(".explanation:visible").count() == 0
        labels.get_by_role("button").click()
        assert report.explain(label).finding in page.locator(".explanation:visible").text_content()

        assert page.title() == "Fairness audit"
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert faults == []


def test_text_stays_text_in_the_pictures(report):
    picture = re.search(r"data:image/svg\+xml;base64,([^\"]+)", report.to_html(max_people=1))
    assert MATHS in ElementTree.fromstring(base64.b64decode(picture[1])).itertext()


def test_a_formula_stays_text_and_a_negative_number_a_number(report):
    table = pd.read_csv(io.BytesIO(report.to_csv().encode()))
    assert table["row"].tolist() == ("'" + report.flagged.index).tolist()
    assert set(table["group"]) == {"'=1+1", MATHS}
    np.testing.assert_allclose(table["effect"], report.flagged["effect"])
    assert table["effect"].min() < 0


def test_individuals_can_be_left_out(report):
    page, content = report.to_html(individuals=False), report.to_json(individuals=False)
    assert [label for label in report.counterfactual.scores.index if label in page + content] == []
    assert "@p" in report.to_json()
    assert json.loads(content)["group"] == json.loads(report.to_json())["group"]


@pytest.mark.slow
def test_the_page_has_a_limit_and_says_what_it_cut():
    rng, names = np.random.default_rng(0), ['"' * 300 + str(i) for i in range(4)]
    group = rng.integers(2, size=600)
    data = pd.DataFrame({name: 3 * group + rng.normal(size=600) for name in names}).assign(s=group)
    graph = cf.CausalGraph([("s", name) for name in names], sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms=dict.fromkeys(names, "linear"))
    report = cf.audit(lambda d: d[names].sum(axis=1), data, engine, threshold=6)
    page = report.to_html(max_people=10**6)
    assert 2_000_000 < len(page.encode()) < 5_000_000
    listed = re.search(rf"The worst (\d+) of {len(report.flagged)} are listed", page)
    assert int(listed[1]) == page.count('class="explanation"') < len(report.flagged)
