"""Warning filters belong to the whole process, so a call that changed them would affect others."""

import ast
import base64
import hashlib
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from causalfair.datasets import public
from causalfair.engines.transport_maps import Solver
from causalfair.report import plots
from causalfair.report.plots import Picture

PACKAGE = Path(cf.__file__).parent
SETTERS = {"catch_warnings", "filterwarnings", "simplefilter", "resetwarnings"}


def test_no_module_sets_a_filter():
    found = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if {getattr(node, field, None) for field in ("attr", "id", "name")} & SETTERS
    }
    assert not found


@pytest.mark.parametrize("method", ["exact", "entropic"])
def test_transport_is_solved_under_the_callers_filters(method, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"]).assign(s=[0, 1] * 200)
    graph, plan, seen = cf.CausalGraph("s -> {a b}", sensitive="s"), Solver.plan, []
    cf.OptimalTransport(graph, method=method).fit(data)  # libraries add filters as they load

    def watched(*arguments):
        seen.append(list(warnings.filters))
        return plan(*arguments)

    monkeypatch.setattr(Solver, "plan", watched)
    warnings.simplefilter("error")
    cf.OptimalTransport(graph, method=method).fit(data)
    with pytest.raises(cf.ConvergenceError):
        cf.OptimalTransport(graph, method=method, max_iter=3).fit(data)
    assert seen == [warnings.filters] * 2


@pytest.mark.parametrize(
    "label", ["女性 स्त्री", "long " * 60, "tall\n" * 30], ids=["script", "long", "tall"]
)
def test_a_picture_of_awkward_labels_gives_no_warning(label):
    effects = {label: pd.Series([0.0, 0.1, 0.3]), "other": pd.Series([0.1, 0.2])}

    def with_legend(ax):
        ax.plot([0, 1], label=label)
        return ax.legend().axes

    for plot in (lambda ax: plots.effect_boxes(effects, ax), with_legend):
        Picture.draw(lambda ax: ax, "", 2, 3.8)  # the imports
        with warnings.catch_warnings(action="error"):
            picture = Picture.draw(plot, "", 2, 3.8)
        svg = base64.b64decode(picture.source.partition(",")[2]).decode()
        assert label.split()[0] in svg
        assert "Last Resort" not in svg


def test_a_cached_file_is_read_without_the_downloader(tmp_path, monkeypatch):
    content = b"a\n1\n"
    (tmp_path / "table.csv").write_bytes(content)
    monkeypatch.delenv("CAUSALFAIR_DATA", raising=False)
    monkeypatch.setattr(public, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setitem(sys.modules, "pooch", None)
    file = public.PublicFile("nowhere/table.csv", hashlib.sha256(content).hexdigest(), 1, "")
    assert file.read({"a": int})["a"].tolist() == [1]
