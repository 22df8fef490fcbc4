"""Which inputs are worth dropping, and which hyperparameters worth changing."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from causalfair.analysis.tradeoff.result import unfairness
from causalfair.inputs.errors import InputError, listing, suggestion
from causalfair.mitigation.alternatives.judging import Candidate, Judge

_SCREENED_ROWS = 20_000  # over all columns
_FEWEST_ROWS = 300
# By name, a factor that makes a model simpler. The first that the estimator has is tried.
_SIMPLER = {
    "C": 0.03,
    "max_leaf_nodes": 0.25,
    "num_leaves": 0.25,
    "max_depth": 0.5,
    "min_samples_leaf": 10,
    "n_neighbors": 4,
    "alpha": 30,
}


def worth_dropping(judge: Judge, original: Candidate) -> list[Hashable]:
    """Columns by how much fairer the model gets, for what it loses, when each is shuffled."""
    trial, columns = judge.trial, list(original.model.feature_names_in_)
    if judge.is_causal:
        graph = judge.engine.graph
        columns = [name for name in columns if name in graph.descendants(*graph.sensitive)]
    if not columns or original.model.n_features_in_ < 2:
        return []
    count = max(_SCREENED_ROWS // len(columns), _FEWEST_ROWS)
    goal = "weak_demographic_parity" if judge.on_scores else "demographic_parity"
    few = Judge(
        trial, judge.rows[:count], goal if judge.is_causal else judge.goal, judge.compared, None
    )
    shuffled = [few.X.copy(deep=False) for _ in columns]
    for rows, name in zip(shuffled, columns, strict=True):
        rows[name] = rows[name].array[::-1]
    stacked = pd.concat([few.X, *shuffled], ignore_index=True)
    outputs = judge.outputs_on(original.model, stacked)
    parts = [
        outputs.of_rows(at, original.model) for at in np.split(stacked.index, len(columns) + 1)
    ]
    unfair = np.array([unfairness(few.goal, few.parity.value(few.treatment(p))) for p in parts])
    performance = np.array([few.performance(part) for part in parts])
    gains, losses = unfair[0] - unfair[1:], np.maximum(performance[0] - performance[1:], 0)
    # A column that costs nothing and gains next to nothing must not come first.
    merit = gains / (losses + 0.25 * losses.max() + 1e-12)
    return [columns[i] for i in np.argsort(-merit, kind="stable") if gains[i] > 0]


def read_grid(estimator: Any, param_grid: Any) -> list[dict[str, Any]]:
    """The user's settings, or else one step towards a simpler model."""
    known = estimator.get_params()
    if param_grid is not None:
        grid = [each for each in ParameterGrid(param_grid) if each]
        if unknown := [key for each in grid for key in each if key not in known]:
            raise InputError(
                f"`param_grid` names {listing(unknown[:1])}, which is no parameter of the "
                f"estimator.{suggestion(unknown[0], known)}"
            )
        return grid
    for name, factor in _SIMPLER.items():
        for key, value in known.items():
            if key.split("__")[-1] == name and type(value) in (int, float) and 0 < value < np.inf:
                whole = isinstance(value, int) and name not in ("C", "alpha")
                return [{key: max(round(value * factor), 2) if whole else value * factor}]
    return []
