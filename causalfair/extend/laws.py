"""The six laws, as checks that raise `AssertionError`."""

import pickle
import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from causalfair._utils.arrays import Floats
from causalfair.engines.base import CounterfactualEngine
from causalfair.extend.valid_values import check_values, require
from causalfair.inputs.tables import holds_numbers
from causalfair.mechanisms.derived.declared import DeclaredFormula
from causalfair.mechanisms.supplied import KnownEquation

_DRAWS = 16
_GROUPS = 3
_SEED_ERRORS = 3  # a recoding may move results by so many times what another seed does
_SPARE = "a column outside the graph"

Target = dict[Hashable, Hashable]


@dataclass
class Trial:
    """An engine fitted on `train`, some of those `rows`, and `new` people."""

    engine: CounterfactualEngine
    train: pd.DataFrame
    rows: pd.DataFrame
    new: pd.DataFrame
    to: Target

    @cached_property
    def draws(self) -> pd.DataFrame:
        return self.drawn(self.rows)

    def drawn(self, rows: pd.DataFrame, engine: CounterfactualEngine | None = None) -> pd.DataFrame:
        return (engine or self.engine).sample(rows, self.to, n_draws=_DRAWS)

    def outputs(self, rows: pd.DataFrame, to: Target) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
        """The typical counterfactual and the draws, each beside the rows that it came from."""
        draws = self.engine.sample(rows, to, n_draws=_DRAWS)
        require(draws.index.names[0] == "draw", "The first level of the draws is not 'draw'.")
        floats = {name: float for name in rows if self.unbounded(name)}
        repeated = rows.astype(floats).iloc[np.tile(np.arange(len(rows)), _DRAWS)]
        typical = self.engine.counterfactual(rows, to)
        return [(typical, rows.astype(floats)), (draws.droplevel(0), repeated)]

    def unbounded(self, name: Hashable) -> bool:
        return name in self.engine.schema_.names and self.engine.schema_[name].unbounded

    @property
    def outcome(self) -> Hashable | None:
        """The outcome, if it is in the table and nothing follows it."""
        graph = self.engine.graph
        last = graph.outcome in self.train.columns and not graph.children(graph.outcome)
        return graph.outcome if last else None

    @cached_property
    def recoded_draws(self) -> pd.DataFrame:
        """After a fit on a reversed table with other labels and dtypes; in the first labels."""
        graph, chosen = self.engine.graph, self.engine.chosen_mechanism
        equations = [node for node in graph.nodes if isinstance(chosen(node), KnownEquation)]
        spoken_of = {parent for node in equations for parent in graph.parents(node)}
        for name, formula in self.engine.structure_.derived.items():
            if isinstance(formula, DeclaredFormula):
                spoken_of |= {name, *formula.source_names}
        names = [name for name in self.engine.schema_.names if name not in spoken_of]
        renamed = {n: _renaming(self.train[n]) for n in names if _holds_labels(self.train[n])}

        def recoded(table: pd.DataFrame, renamings: dict[Hashable, dict[Any, Any]]) -> pd.DataFrame:
            table = table.copy()
            for name, new in renamings.items():
                table[name] = [None if pd.isna(x) is True else new[x] for x in table[name]]
            return table

        engine = clone(self.engine).fit(recoded(self.train.iloc[::-1, ::-1], renamed))
        to = {name: renamed.get(name, {}).get(label, label) for name, label in self.to.items()}
        draws = engine.sample(recoded(self.rows, renamed), to, n_draws=_DRAWS)
        back = {name: {b: a for a, b in new.items()} for name, new in renamed.items()}
        draws = recoded(draws, back).astype({name: self.draws[name].dtype for name in back})
        for name in back:  # None and NaN are the same gap
            both = draws[name].isna() & self.draws[name].isna()
            draws[name] = self.draws[name].where(both, draws[name])
        return draws


def identity(trial: Trial) -> None:
    """A row sent to its own group comes back exactly."""
    names = list(trial.to)
    for group, rows in list(trial.rows.groupby(names, observed=True))[:_GROUPS]:
        for moved, factual in trial.outputs(rows, dict(zip(names, group, strict=True))):
            assert_frame_equal(moved, factual, check_exact=True)


def locality(trial: Trial) -> None:
    """Columns that do not descend from the changed column come back exactly."""
    rows = trial.rows.assign(**{_SPARE: [None, *["free text"] * (len(trial.rows) - 1)]})
    reached = {*trial.to, *trial.engine.graph.descendants(*trial.to)}
    fixed = [name for name in rows if name not in reached]
    for moved, factual in trial.outputs(rows, trial.to):
        assert_frame_equal(moved[fixed], factual[fixed], check_exact=True)
        for name, label in trial.to.items():
            require((moved[name] == label).all(), f"{name!r} is not set to {label!r}.")


def validity(trial: Trial) -> None:
    """Index, columns and dtypes are kept, values are valid, and derived columns are exact."""
    _check_valid(trial, trial.rows)


def determinism(trial: Trial) -> None:
    """A node's draws depend only on the seed, and on the row's values there and upstream."""
    rows, before = trial.rows, _global_states()
    parts = pd.concat([trial.drawn(rows.iloc[:1]), trial.drawn(rows.iloc[:0:-1])])
    same(parts.loc[trial.draws.index], trial.draws)
    relabelled = trial.drawn(rows.set_axis(range(1000, 1000 + len(rows))).assign(**{_SPARE: 1.5}))
    same(relabelled.drop(columns=_SPARE).set_axis(trial.draws.index), trial.draws)
    twins = trial.drawn(rows.iloc[[1, 0, 1]].reset_index(drop=True))
    same(twins.xs(0, level=1), twins.xs(2, level=1))
    same(trial.drawn(rows, pickle.loads(cloudpickle.dumps(trial.engine))), trial.draws)
    require(_global_states() == before, "A global random state was used.")
    if (outcome := trial.outcome) is not None:
        altered = rows.copy()
        altered[outcome] = rows[outcome].array[::-1]
        same(trial.drawn(altered).drop(columns=outcome), trial.draws.drop(columns=outcome))


def coding(trial: Trial) -> None:
    """Renaming categories, or storing them otherwise, changes no result beyond sampling error."""
    if not (moved := _distance(trial.recoded_draws, trial.draws)):
        return
    reseeded = clone(trial.engine).set_params(random_state=trial.engine.seed_ ^ 1).fit(trial.train)
    by_chance = _distance(trial.drawn(trial.rows, reseeded), trial.draws)
    require(
        moved <= _SEED_ERRORS * by_chance,
        f"With other labels and the training rows reversed, the draws move by {moved:.2g} "
        f"standard deviations, against {by_chance:.2g} under another seed.",
    )


def new_people(trial: Trial) -> None:
    """Rows unseen in training work, without the outcome column too."""
    _check_valid(trial, trial.new)
    if (outcome := trial.outcome) is not None:
        without = trial.engine.counterfactual(trial.new.drop(columns=outcome), trial.to)
        same(without, trial.engine.counterfactual(trial.new, trial.to).drop(columns=outcome))


LAWS: dict[str, Callable[[Trial], None]] = {
    "identity": identity,
    "locality": locality,
    "validity": validity,
    "determinism": determinism,
    "coding": coding,
    "new people": new_people,
}


def same(left: pd.DataFrame, right: pd.DataFrame) -> None:
    assert_frame_equal(left, right, rtol=1e-9, atol=1e-9)


def _check_valid(trial: Trial, rows: pd.DataFrame) -> None:
    untouched = rows.copy(deep=True)
    for moved, factual in trial.outputs(rows, trial.to):
        require(moved.index.equals(factual.index), "The index changed.")
        require(moved.dtypes.equals(factual.dtypes), "The columns or their dtypes changed.")
        check_values(trial.engine, trial.train, moved, factual)
    assert_frame_equal(rows, untouched, check_exact=True)


def _global_states() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002


def _holds_labels(values: pd.Series) -> bool:
    return not holds_numbers(values) and not getattr(values.dtype, "ordered", False)


def _renaming(values: pd.Series) -> dict[Any, Any]:
    """New labels that sort the other way round; truth values for two texts."""
    labels = sorted(values.dropna().unique(), key=str, reverse=True)
    two_texts = len(labels) == 2 and values.dtype.kind != "b"
    new: list[Any] = [False, True] if two_texts else [f"label {i:03}" for i in range(len(labels))]
    return dict(zip(labels, new, strict=True))


def _distance(left: pd.DataFrame, right: pd.DataFrame) -> float:
    """The largest mean difference in a column between each row's mean draws, in deviations."""
    gaps = [0.0]
    for name in left:
        both = pd.concat([left[name], right[name]])
        table = _as_numbers(both)
        first, second = table.reshape(2, _DRAWS, len(left) // _DRAWS, table.shape[1]).mean(axis=1)
        if not np.allclose(first, second, rtol=1e-9, atol=1e-9, equal_nan=True):
            gaps.append(
                np.abs(first - second).sum(axis=1).mean() / np.sqrt(table.var(axis=0).sum())
            )
    return float(max(gaps))


def _as_numbers(values: pd.Series) -> Floats:
    """Labels one-hot; numbers with each gap filled, and marked as one deviation."""
    if not holds_numbers(values):
        return np.asarray(pd.get_dummies(values, dummy_na=True), dtype=float)
    numbers = pd.Series(values.to_numpy(float, na_value=np.nan))
    filled = numbers.fillna(numbers.mean()).fillna(0.0)
    return np.column_stack([filled, numbers.isna() * (filled.std(ddof=0) or 1.0)])
