"""Trying an engine against the six laws."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import read_target
from causalfair.extend.laws import LAWS, Trial
from causalfair.extend.trial_data import TRIAL_GRAPH, trial_data
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.tables import check_frame, holds_numbers

_FEWEST_ROWS = 10
_NEW_ROWS = 300
_ROWS_PER_GROUP = 40


class LawError(AssertionError):
    """An engine breaks a law. ``laws`` lists the names of those that it breaks."""

    laws: tuple[str, ...] = ()


def check_engine(engine: Any, data: pd.DataFrame | None = None, *, to: Any = None) -> None:
    """Try an engine against the six laws, and raise a `LawError` that names each one it breaks.

    The laws are identity, locality, validity, determinism, coding and new people. Passing shows
    that an engine is well behaved, not that its counterfactuals are accurate.

    Parameters
    ----------
    engine : engine, or an engine's class
        A copy is fitted. A class gets a small graph with columns of several kinds.
    data : DataFrame, optional
        Some rows are held out as new people. By default, a fitted engine's training rows, or else
        a table simulated from the graph, with numbers, counts and categories, and with gaps if the
        engine takes them. Where it has `mechanisms` or `derived`, that table holds only positive
        numbers beside the groups.
    to : group label, or ``{column: label}``, optional
        By default the largest group.
    """
    if isinstance(engine, type) and issubclass(engine, CounterfactualEngine):
        engine = engine(TRIAL_GRAPH)
    if not isinstance(engine, CounterfactualEngine):
        raise InputTypeError(
            f"`engine` must be a CounterfactualEngine, not {type(engine).__name__}. To check a "
            "mechanism, pass `StructuralModel(graph, mechanisms={column: mechanism})`."
        )
    check_laws(_trial(engine, trial_data(engine) if data is None else check_frame(data), to))


def check_laws(trial: Trial) -> None:
    faults: dict[str, Exception] = {}
    for name, law in LAWS.items():
        try:
            law(trial)
        except Exception as fault:  # an engine that fails outright breaks the law too
            faults[name] = fault
    if faults:
        error = LawError(
            "\n\n".join(
                f"{type(trial.engine).__name__} breaks the law of {name}. {LAWS[name].__doc__}\n"
                f"{type(fault).__name__}: {str(fault).strip()}"
                for name, fault in faults.items()
            )
        )
        error.laws = tuple(faults)
        raise error from next(iter(faults.values()))


def _trial(engine: CounterfactualEngine, data: pd.DataFrame, to: Any) -> Trial:
    if len(data) < _FEWEST_ROWS:
        raise InputError(f"The laws need at least {_FEWEST_ROWS} rows; `data` has {len(data)}.")
    data = data if data.index.is_unique else data.reset_index(drop=True)
    held_out = np.random.default_rng(0).permutation(len(data)) < min(_NEW_ROWS, len(data) // 4)
    for _, values in data.filter(engine.graph.nodes).items():
        # New people bring no new label, dummy or gap.
        states = values.isna() if holds_numbers(values) and values.nunique() > 2 else values
        held_out &= states.duplicated().to_numpy()
    train, engine = data[~held_out], clone(engine)
    if engine.random_state is None:  # refits must draw alike
        engine.set_params(random_state=0)
    engine.fit(train)
    sensitive = list(engine.graph.sensitive)
    groups = train.groupby(sensitive, observed=True)
    target = read_target(groups.size().idxmax() if to is None else to, engine.graph, engine.schema_)
    return Trial(engine, train, groups.head(_ROWS_PER_GROUP), data[held_out], target)
