"""--max-harmed passes or fails a pipeline on the evidence and the expected counts."""

import os
import re
import sys

import pandas as pd
import pytest

from causalfair.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    def run(women_hired, *flags):
        """Half of 800 men are hired, and some of 200 women."""
        hired = [i < women_hired for i in range(200)] + [True, False] * 400
        table = pd.DataFrame({"sex": ["f"] * 200 + ["m"] * 800, "hired": hired})
        table["w"] = 1 + ((table.sex == "f") & ~table.hired)
        table.to_csv(tmp_path / "d.csv", index=False)
        graph = ["--graph", "sex -> hired", "--sensitive", "sex", "--score", "hired"]
        status, printed = (
            main(["audit", str(tmp_path / "d.csv"), *graph, *flags]),
            capsys.readouterr(),
        )
        return status, " ".join((printed.out + printed.err).split())

    return run


@pytest.mark.parametrize(
    ("women_hired", "limit", "status", "said"),
    [
        (60, "39", 1, "About 40 people are harmed: over the limit of 39."),
        (60, "40", 0, "about 40 of the 200 people in group f"),
        (60, "15%", 1, "About 20.0% of group f are harmed: over the limit of 15%."),
        (60, "25%", 0, "There is evidence"),
        (92, "0", 0, "No evidence was found"),
        (92, "0%", 0, "No evidence was found"),
    ],
)
def test_the_limit_is_on_harm_that_the_evidence_shows(run, women_hired, limit, status, said):
    found, text = run(women_hired, "--max-harmed", limit)
    assert found == status
    assert said in text


def test_with_weights_the_limit_is_on_a_share_of_weight(run):
    """By weight, 60 of 340 women are hired, which is 32.35 points short of a half."""
    status, text = run(60, "--weight", "W", "--max-harmed", "25%")
    assert status == 1
    assert re.search(r"About 32\.[34]% of group f are harmed by weight", text)
    assert run(60, "--weight", "w", "--max-harmed", "25")[0] == 2


def test_the_limit_is_not_passed_for_want_of_evidence(run):
    status, text = run(60, "--max-harmed", "0", "--no-evidence")
    assert status == 2
    assert "needs the evidence" in text


def test_a_reader_that_leaves_changes_neither_the_status_nor_the_files(run, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert run(60, "--max-harmed", "0", "--json", str(tmp_path / "r.json")) == (1, "")
    assert (tmp_path / "r.json").exists()
