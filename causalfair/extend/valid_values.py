"""What law 3 allows a counterfactual to hold."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.tables import holds_numbers
from causalfair.mechanisms.derived.formula import agree


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def check_values(
    engine: CounterfactualEngine, train: pd.DataFrame, moved: pd.DataFrame, factual: pd.DataFrame
) -> None:
    """`moved` holds the counterfactuals of the rows in `factual`."""
    for column in (each for each in engine.schema_.columns if not each.unbounded):
        name, known = column.name, train[column.name]
        values = moved[name]
        require(known.hasnans or not values.hasnans, f"{name!r} has gaps, unlike in training.")
        if name in engine.structure_.derived:
            _check_derived(engine, name, moved, factual)
        elif holds_numbers(known):
            tables = values, factual[name], known
            _check_numbers(name, *(_recorded(each, column.gaps) for each in tables))
        else:
            require(values.dropna().isin(known).all(), f"{name!r} holds an unknown category.")
    for members in {each.members for each in engine.structure_.dummies.values()}:
        drawn, seen = (pd.MultiIndex.from_frame(each[[*members]]) for each in (moved, train))
        require(drawn.isin(seen).all(), f"The dummies {members} spell no known category.")


def _recorded(values: pd.Series, codes: tuple[float, ...]) -> Floats:
    """With NaN for a code too, which is valid but no part of the range."""
    numbers = values.to_numpy(float, na_value=np.nan)
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def _check_numbers(name: Hashable, values: Floats, own: Floats, seen: Floats) -> None:
    changed, seen = ~np.isnan(values) & (values != own), seen[~np.isnan(seen)]
    values, own = values[changed], own[changed]
    low, high = np.fmin(seen.min(initial=np.inf), own), np.fmax(seen.max(initial=-np.inf), own)
    inside = (values >= low) & (values <= high)
    require(inside.all(), f"{name!r} leaves the range seen in training.")
    require((seen % 1).any() or not (values % 1).any(), f"The counts in {name!r} are not whole.")


def _check_derived(
    engine: CounterfactualEngine, name: Hashable, moved: pd.DataFrame, factual: pd.DataFrame
) -> None:
    """Exact wherever it lands. While its formula gives the same, it keeps the row's own value."""
    formula, schema = engine.structure_.derived[name], engine.schema_
    names = [*formula.source_names, name]
    new, old = (schema.encode(each, names)[:, schema.positions(names)] for each in (moved, factual))
    computed = formula(new[:, :-1])
    due = np.where(computed == formula(old[:, :-1]), old[:, -1], computed)
    exact = agree(due, new[:, -1], schema[name])
    require(exact.all(), f"{(~exact).sum():,} rows break {formula.description.equation}.")
