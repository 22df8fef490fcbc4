"""A small summary of a question, by which a page tells that a result answers another one."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.counterfactuals.question import Question

Fingerprint: TypeAlias = dict[str, Any]

DECISION = ("threshold", "own_decisions", "grades", "top_k", "within")
FLAGS = ("tolerance", "relative", "to")
ENGINE = ("graph", "engine")
# The first three only set the precision. The scores and the weights show the rest.
_IMMATERIAL = ("n_draws", "n_boot", "evidence", "pos_label", "weighted", "recorded")
_CALLED = {
    "rows": "the rows",
    "scores": "the model's scores",
    "weights": "the weights",
    "clusters": "the clusters",
    "graph": "the graph",
    "engine": "the engine",
    "own_decisions": "whether the model's own `predict` decides",
}


def fingerprint(question: Question, without: Collection[str] = ()) -> Fingerprint:
    """Summarise a question, less the parts on which an answer does not depend.

    Rows enter only through sums over all of them, so their order does not matter and nobody shows.
    """
    engine, graph = question.engine, question.engine.graph
    people = question.data[list(graph.sensitive)].astype(str)
    hashes = pd.util.hash_pandas_object(people.set_axis(people.index.map(str))).to_numpy()

    def means(values: Floats) -> Floats:
        """Give the mean size, and a mean that changes when values change places."""
        return np.array([np.abs(values).mean(), (values * (hashes / 2.0**64)).mean()])

    settings = asdict(question.settings)
    parts = {name: repr(value) for name, value in settings.items() if name not in _IMMATERIAL} | {
        "rows": int(hashes.sum()),
        "scores": means(question.scores),
        "weights": means(question.weights / question.weights.mean()),
        "clusters": len(np.unique(question.cluster_codes)),
        "graph": frozenset([*graph.edges, *map(frozenset, graph.confounded)]),
        "engine": (type(engine).__name__, getattr(engine, "method", None)),
    }
    return {name: part for name, part in parts.items() if name not in without}


def differences(other: Fingerprint, own: Fingerprint) -> list[str]:
    """Name the parts in which another result's question differs from the audit's own."""
    names = [name for name in own if name in other and _differ(other[name], own[name])]
    if "rows" in names:  # the sums over other rows say nothing of the model
        names = [name for name in names if name not in ("scores", "weights", "clusters")]
    return [_CALLED.get(n) or f"`{n}` ({other[n]}, but {own[n]} in the audit)" for n in names]


def _differ(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):  # a score's last digits can depend on its batch
        return bool(np.abs(one - other).max() > 1e-6 * one[0])
    return bool(one != other)
