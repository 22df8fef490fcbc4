"""The notes of graph checks and of measures carry a kind and a severity."""

import numpy as np
import pandas as pd

import causalfair as cf
from causalfair.inputs.notes import Note


def test_notes_have_kinds():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((200, 2)), columns=["a", "b"]).assign(s=[0, 1] * 100)
    graph = cf.CausalGraph("s -> {a b y}; s <-> y", sensitive="s", outcome="y")
    scores, groups = data["a"], data["s"]
    for result, kinds in [
        (graph.check(data, max_rows=100), {"no_outcome", "subsample"}),
        (graph.identify(), {"search_limit"}),
        (cf.lipschitz_fairness(scores, data, n_neighbors=3), {"no_bound", "lower_bound"}),
        (
            cf.group_fairness(None, scores, sensitive_features=groups),
            {"no_outcome", "no_tolerance"},
        ),
        (cf.metrics.dependence(scores, sensitive_features=groups), {"binning"}),
        (cf.proxies(data, sensitive="s"), {"folds", "importance"}),
    ]:
        assert all(isinstance(note, Note) for note in result.notes)
        assert kinds <= {note.kind for note in result.notes}
