"""Markup and formulas stay text, in the page and in the files beside it."""

import base64
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.support import linear_table

MARKUP, MATHS = "</td><script>document.title='run'</script>", r"$\oops{ <img src=x>$"


@pytest.fixture(scope="module")
def report():
    data = linear_table(200).rename(columns={"a": MATHS})
    data = data.assign(s=data.s.map({"u": "=1+1", "v": MATHS})).set_axis("@" + data.index + MARKUP)
    graph = cf.CausalGraph([("s", MATHS), (MATHS, "y"), ("z", "y")], sensitive="s", outcome="y")
    return cf.audit(lambda d: d[MATHS] - 1, data, graph, threshold=-0.5)


@pytest.mark.slow
def test_markup_and_formulas_stay_text_in_a_browser(visit, report, tmp_path):
    words = dict.fromkeys(["title", "model_name", "data_name", "decision", "date"], MARKUP)
    heading = f'"{MARKUP}'
    report.to_html(tmp_path / "a.html", **words, include={heading: report.evidence}, max_people=2)
    page, flagged = visit(tmp_path / "a.html"), report.flagged
    assert page.title() == page.inner_text("h1") == MARKUP
    assert page.inner_text("header dl").count(MARKUP) == 4
    assert heading in page.locator("h2").all_text_contents()
    assert page.locator("#people .person th").all_text_contents() == list(flagged.index[:25])

    page.get_by_label("Find an id").fill(flagged.index[1].upper())
    page.click("#people button")
    assert report.explain(flagged.index[1])._letter(MARKUP) in page.inner_text(".explanation")
    assert flagged.index[1] in page.inner_text("#lookup")
    assert (page.locator("script").count(), page.locator("img[src=x]").count()) == (2, 0)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    page.click("#clear")
    with page.expect_download() as saved:
        page.click("#download")
    table = pd.read_csv(io.BytesIO(saved.value.path().read_bytes()))
    assert table["id"].tolist() == ("'" + flagged.index).tolist()
    assert set(table["group"]) == set(table["compared with"]) == {"'=1+1", MATHS}
    np.testing.assert_allclose(table["score"], flagged["score"], atol=5e-4)
    assert table["score"].min() < 0


def test_text_stays_text_in_the_pictures(report):
    picture = re.search(r"data:image/svg\+xml;base64,([^\"]+)", report.to_html(max_people=1))
    assert MATHS in "".join(ElementTree.fromstring(base64.b64decode(picture[1])).itertext())


def test_a_formula_stays_text_and_a_negative_number_a_number(report):
    table = pd.read_csv(io.BytesIO(report.to_csv().encode()))
    assert table["row"].tolist() == ("'" + report.flagged.index).tolist()
    assert set(table["group"]) == {"'=1+1", MATHS}
    np.testing.assert_allclose(table["effect"], report.flagged["effect"])
    assert table["effect"].min() < 0


def test_individuals_can_be_left_out(report):
    page, content = report.to_html(individuals=False), report.to_json(individuals=False)
    assert not re.search(r"@p\d", page + content)
    assert "@p" in report.to_json()
    assert json.loads(content)["group"] == json.loads(report.to_json())["group"]
