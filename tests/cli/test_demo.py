import os
import re
import subprocess
import sys

import pytest

from causalfair.cli import main


@pytest.mark.slow
def test_the_demo_flags_people_whose_decision_truly_flips(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo.html")]) == 0
    shares = re.search(r"(\d+)%\sof the people flagged, and for (\d+)%", capsys.readouterr().out)
    assert int(shares[1]) > 70
    assert int(shares[2]) < 15
    assert "Fairness audit" in (tmp_path / "demo.html").read_text("utf-8")


@pytest.mark.slow
def test_a_reader_that_leaves_costs_no_report_and_no_message(tmp_path, capsys, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["demo", "--out", str(tmp_path / "demo.html")]) == 0
    assert capsys.readouterr().err == ""
    assert (tmp_path / "demo.html").stat().st_size > 1000


def test_help_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "causalfair", "audit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--sensitive" in done.stdout
    assert "argparse" in loaded
    assert not loaded & {"numpy", "pandas", "networkx", "pyarrow"}


@pytest.mark.slow
def test_importing_loads_no_heavy_library():
    heavy = "{'dowhy', 'ot', 'numba', 'matplotlib'}"
    script = f"import sys, causalfair.cli.commands; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
