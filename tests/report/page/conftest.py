"""A real browser, and a page about a risk score where a low one is favourable."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit

import causalfair as cf

SHIFTS = {"African-American": 1.4, "Caucasian": 0.0, "Hispanic": 0.3, "Asian": -0.9}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome on the path")
    with sync_playwright() as playwright:
        opened = playwright.chromium.launch(executable_path=program)
        yield opened
        opened.close()


@pytest.fixture
def visit(browser):
    """Opens a file. A page that logs an error or asks for anything else fails the test."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []

    def opened(path):
        page, own = context.new_page(), (path.parent.as_uri(), "data:", "blob:")
        page.on("console", lambda m: m.type == "error" and faults.append(m.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert faults == []


@pytest.fixture(scope="session")
def risk():
    """Age affects priors, which the graph does not say."""
    rng = np.random.default_rng(0)
    race = rng.permutation(np.repeat(list(SHIFTS), [420, 300, 166, 14]))
    age, noise = rng.normal(size=(2, len(race)))
    priors = pd.Series(race).map(SHIFTS).to_numpy() - 0.5 * age + noise
    again = (rng.random(len(race)) < expit(priors - 0.7)).astype(int)
    data = pd.DataFrame({"race": race, "age": age, "priors": priors, "again": again})
    graph = cf.CausalGraph(
        "race -> priors -> again; age -> again", sensitive="race", outcome="again"
    )
    return cf.audit(lambda d: expit(d.priors - 0.7), data, graph, threshold=0.5, favorable="low")


@pytest.fixture(scope="session")
def risk_file(risk, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "risk.html"
    names = {"title": "Yearly audit", "model_name": "Risk model 3", "data_name": "County records"}
    risk.to_html(path, **names, decision="rated low risk", date="2 May 2025", max_people=3)
    return path


@pytest.fixture
def page(visit, risk_file):
    return visit(risk_file)
