"""Putting a question to a Dask table.

Whatever pandas settles from the whole table, such as the groups and the threshold, is settled
once from rows in memory. Each partition then answers that same question for its own rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import spread_sample
from causalfair.analysis.core.question import (
    Question,
    fitted_engine,
    pose,
    require_engine,
    with_categories,
)
from causalfair.analysis.counterfactual.dask_result import (
    LazyCounterfactualResult,
    as_one_table,
    with_data,
)
from causalfair.analysis.counterfactual.evaluate import evaluate_rows
from causalfair.analysis.counterfactual.identifiers import blanked, unused_identifiers
from causalfair.analysis.evidence.assess import FitError
from causalfair.engines.base import CounterfactualEngine
from causalfair.graph import CausalGraph
from causalfair.inputs.dask.partitions import map_rows
from causalfair.inputs.dask.sampling import GroupSample, sample_by_group
from causalfair.inputs.errors import InputError
from causalfair.inputs.weights import weight_column

_EXAMPLES = 200


def pose_briefly(model: Any, table: Any, engine: Any, **options: Any) -> tuple[Question, bool]:
    """Reads no partition where training rows can stand in for the table's; says whether it did."""
    if (
        _is_fitted(engine)
        and options.get("sample_weight") is None
        and len(engine.graph.sensitive) == 1
    ):
        given = (
            [model]
            if isinstance(model, str)
            else getattr(model, "feature_names_in_", table.columns)
        )
        if set(given) <= set(engine.schema_.names):
            return pose(model, engine.stand_ins(table), engine, **options), False
    return pose_on_sample(model, table, engine, **options)[0], True


def pose_on_sample(
    model: Any, table: Any, engine: Any, *, random_state: int | None = 0, **options: Any
) -> tuple[Question, GroupSample]:
    """Where the sample's labels repeat, its rows are labelled by their position in the table."""
    require_engine(engine)
    column = weight_column(table, options.get("sample_weight"))
    graph = engine if isinstance(engine, CausalGraph) else engine.graph
    sample = sample_by_group(table, graph.grouped, () if _is_fitted(engine) else graph.nodes)
    rows = sample.rows if sample.rows.index.is_unique else sample.rows.set_axis(sample.positions)
    if not _is_fitted(engine):
        engine = fitted_engine(
            engine, with_categories([model], rows, engine), random_state, sample_weight=column
        )
        engine.sampled_from_ = sample.drawn_from
    return pose(model, rows, engine, **options), sample


def evaluate_lazily(question: Question, table: Any, sampled: bool) -> LazyCounterfactualResult:
    """`sampled` is whether the question's rows come from the table, or only stand in for it."""
    question = replace(
        question, refits=tuple(map(question.engine.half_refit, range(question.settings.n_boot)))
    )
    # A row of each group shows the result's dtypes, and fits what the engine left until needed.
    first = np.unique(question.groups.of_row, return_index=True)[1]
    rows = np.union1d(first, spread_sample(len(question.data), _EXAMPLES))
    error = FitError.of(question)
    # They go into the tasks, and so into any pickle of the result.
    examples = blanked(question.data.take(rows), unused_identifiers(question, question.data))
    example = evaluate_rows(question.on(examples), error)
    dtypes = example.individuals.dtypes
    meta = with_data(as_one_table(example).iloc[:0], table._meta)
    answers = map_rows(_answers, (example._question, dtypes, error), table, meta)
    return LazyCounterfactualResult(table, answers, example, question.data, error, sampled)


def _answers(
    shared: tuple[Question, pd.Series, FitError | None], rows: pd.DataFrame
) -> pd.DataFrame:
    question = shared[0].on(rows)
    if question.scorer.looks_binary and not np.isin(question.scores, (0, 1)).all():
        raise InputError(
            "The model's scores were all 0 or 1 on a sample, but are not on these rows. Pass "
            "`threshold`."
        )
    return with_data(
        as_one_table(evaluate_rows(question, shared[2])).astype(shared[1].to_dict()), rows
    )


def _is_fitted(engine: Any) -> bool:
    return isinstance(engine, CounterfactualEngine) and engine.__sklearn_is_fitted__()
