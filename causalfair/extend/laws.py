"""The six laws that every engine obeys, and `check_engine`, which tries an engine against them."""

import pickle
import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from causalfair._utils.arrays import Floats
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import read_target
from causalfair.engines.refining import RefiningEngine
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.tables import check_frame, holds_numbers
from causalfair.mechanisms.formulas import DeclaredFormula, agree
from causalfair.mechanisms.supplied import KnownEquation

_DRAWS = 16
_GROUPS = 3
_SEED_ERRORS = 3  # a recoding may move results by so many times what another seed does
_SPARE = "a column outside the graph"

Target = dict[Hashable, Hashable]

TRIAL_GRAPH = CausalGraph.from_roles(
    sensitive="group",
    confounders=["age"],
    mediators=["income", "debts", "sector"],
    outcome="repaid",
)

_ROWS = 600
_GAPS_FROM = 1.2  # on a latent scale: about one row in seven
_SHAPES: list[Callable[[Floats], Any]] = [
    lambda latent: np.exp(3 + latent / 3),
    lambda latent: np.exp(1 + latent / 3).astype(int),
    lambda latent: np.array(["north", "east", "south"])[np.digitize(latent, [-0.3, 0.9])],
    lambda latent: latent > 0,
]

_FEWEST_ROWS = 10
_NEW_ROWS = 300
_ROWS_PER_GROUP = 40


@dataclass
class LawTrial:
    """An engine to try the laws on, fitted on `train`; some of those `rows`; and `new` people."""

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
        """Compute the typical counterfactual and the draws, each beside the rows it came from."""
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
        """Refit on a reversed table with other labels and dtypes, draw, and translate back."""
        graph, chosen = self.engine.graph, self.engine._chosen_mechanism
        equations = [node for node in graph.nodes if isinstance(chosen(node), KnownEquation)]
        spoken_of = {parent for node in equations for parent in graph.parents(node)}
        for name, formula in self.engine._structure.derived.items():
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


def identity(trial: LawTrial) -> None:
    """A row sent to its own group comes back exactly."""
    names = list(trial.to)
    for group, rows in list(trial.rows.groupby(names, observed=True))[:_GROUPS]:
        for moved, factual in trial.outputs(rows, dict(zip(names, group, strict=True))):
            assert_frame_equal(moved, factual, check_exact=True)


def locality(trial: LawTrial) -> None:
    """Columns that do not descend from the changed column come back exactly."""
    rows = trial.rows.assign(**{_SPARE: [None, *["free text"] * (len(trial.rows) - 1)]})
    reached = {*trial.to, *trial.engine.graph.descendants(*trial.to)}
    fixed = [name for name in rows if name not in reached]
    for moved, factual in trial.outputs(rows, trial.to):
        assert_frame_equal(moved[fixed], factual[fixed], check_exact=True)
        for name, label in trial.to.items():
            require((moved[name] == label).all(), f"{name!r} is not set to {label!r}.")


def validity(trial: LawTrial) -> None:
    """Index, columns and dtypes are kept, values are valid, and derived columns are exact."""
    _check_valid(trial, trial.rows)


def determinism(trial: LawTrial) -> None:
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


def coding(trial: LawTrial) -> None:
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


def new_people(trial: LawTrial) -> None:
    """Rows unseen in training work, without the outcome column too."""
    _check_valid(trial, trial.new)
    if (outcome := trial.outcome) is not None:
        without = trial.engine.counterfactual(trial.new.drop(columns=outcome), trial.to)
        same(without, trial.engine.counterfactual(trial.new, trial.to).drop(columns=outcome))


LAWS: dict[str, Callable[[LawTrial], None]] = {
    "identity": identity,
    "locality": locality,
    "validity": validity,
    "determinism": determinism,
    "coding": coding,
    "new people": new_people,
}


def same(left: pd.DataFrame, right: pd.DataFrame) -> None:
    assert_frame_equal(left, right, rtol=1e-9, atol=1e-9)


def _check_valid(trial: LawTrial, rows: pd.DataFrame) -> None:
    """Require that these rows' counterfactuals are valid, and that the rows are left unchanged."""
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
    """Make new labels that sort the other way round; truth values for two texts."""
    labels = sorted(values.dropna().unique(), key=str, reverse=True)
    two_texts = len(labels) == 2 and values.dtype.kind != "b"
    new: list[Any] = [False, True] if two_texts else [f"label {i:03}" for i in range(len(labels))]
    return dict(zip(labels, new, strict=True))


def _distance(left: pd.DataFrame, right: pd.DataFrame) -> float:
    """Measure how far rows' mean draws differ, in standard deviations, in the worst column."""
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
    """Encode labels one-hot, and numbers with each gap filled and marked by one deviation."""
    if not holds_numbers(values):
        return np.asarray(pd.get_dummies(values, dummy_na=True), dtype=float)
    numbers = pd.Series(values.to_numpy(float, na_value=np.nan))
    filled = numbers.fillna(numbers.mean()).fillna(0.0)
    return np.column_stack([filled, numbers.isna() * (filled.std(ddof=0) or 1.0)])


def require(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def check_values(
    engine: CounterfactualEngine, train: pd.DataFrame, moved: pd.DataFrame, factual: pd.DataFrame
) -> None:
    """Require that `moved`, the counterfactuals of `factual`, holds only valid values."""
    for column in (each for each in engine.schema_.columns if not each.unbounded):
        name, known = column.name, train[column.name]
        values = moved[name]
        require(known.hasnans or not values.hasnans, f"{name!r} has gaps, unlike in training.")
        if name in engine._structure.derived:
            _check_derived(engine, name, moved, factual)
        elif holds_numbers(known):
            tables = values, factual[name], known
            _check_numbers(name, *(_recorded(each, column.gaps) for each in tables))
        else:
            require(values.dropna().isin(known).all(), f"{name!r} holds an unknown category.")
    for members in {each.members for each in engine._structure.dummies.values()}:
        drawn, seen = (pd.MultiIndex.from_frame(each[[*members]]) for each in (moved, train))
        require(drawn.isin(seen).all(), f"The dummies {members} spell no known category.")


def _recorded(values: pd.Series, codes: tuple[float, ...]) -> Floats:
    """Read numbers with NaN for a code too, which is valid but no part of the range."""
    numbers = values.to_numpy(float, na_value=np.nan)
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def _check_numbers(name: Hashable, values: Floats, own: Floats, seen: Floats) -> None:
    """Require that changed values stay in the training range, and that counts stay whole."""
    changed, seen = ~np.isnan(values) & (values != own), seen[~np.isnan(seen)]
    values, own = values[changed], own[changed]
    low, high = np.fmin(seen.min(initial=np.inf), own), np.fmax(seen.max(initial=-np.inf), own)
    inside = (values >= low) & (values <= high)
    require(inside.all(), f"{name!r} leaves the range seen in training.")
    require((seen % 1).any() or not (values % 1).any(), f"The counts in {name!r} are not whole.")


def _check_derived(
    engine: CounterfactualEngine, name: Hashable, moved: pd.DataFrame, factual: pd.DataFrame
) -> None:
    """Require that a derived column follows its formula.

    Where the formula's result is unchanged, the row must keep its own stored value.
    """
    formula, schema = engine._structure.derived[name], engine.schema_
    names = [*formula.source_names, name]
    new, old = (schema.encode(each, names)[:, schema.positions(names)] for each in (moved, factual))
    computed = formula(new[:, :-1])
    due = np.where(computed == formula(old[:, :-1]), old[:, -1], computed)
    exact = agree(due, new[:, -1], schema[name])
    require(exact.all(), f"{(~exact).sum():,} rows break {formula.description.equation}.")


def trial_data(engine: CounterfactualEngine) -> pd.DataFrame:
    """Make a table to try an engine on: its training rows, or one simulated from its graph."""
    if engine.__sklearn_is_fitted__():
        return engine._training_table(engine.schema_.names).sample(frac=1, random_state=0)
    graph, rng = engine.graph, np.random.default_rng(0)
    # A chosen mechanism or a function suits one kind of column, and nothing says which.
    derived = (engine.derived if isinstance(engine, RefiningEngine) else None) or {}
    chosen = derived or any(engine._chosen_mechanism(node) is not None for node in graph.nodes)
    shapes, moving = cycle(_SHAPES[:1] if chosen else _SHAPES), graph.descendants(*graph.sensitive)
    latent: dict[Hashable, Floats] = {}
    columns = {}
    shared = {
        name: tie for block in graph.blocks for tie in [rng.normal(size=_ROWS)] for name in block
    }
    for node in graph.nodes:
        causes = [latent[parent] for parent in graph.parents(node)]
        latent[node] = 0.6 * sum(causes) / np.sqrt(len(causes) or 1) + rng.normal(size=_ROWS)
        latent[node] += 0.5 * shared.get(node, 0.0)
        if node in graph.sensitive:
            columns[node] = np.where(latent[node] > 0.2, "b", "a")
            latent[node] = np.where(latent[node] > 0.2, 1.0, -1.0)
        else:
            columns[node] = (next(shapes) if node in moving else _SHAPES[0])(latent[node])
    table = pd.DataFrame(columns)
    if isinstance(engine, RefiningEngine) and not chosen:
        for node in [name for name in moving if name not in graph.sensitive][::2]:
            lacks = 0.3 * latent[graph.sensitive[0]] + rng.normal(size=_ROWS) > _GAPS_FROM
            table[node] = table[node].mask(lacks)
    for name, function in derived.items():
        table[name] = function(table)
    return table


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


def check_laws(trial: LawTrial) -> None:
    """Try every law, and raise one `LawError` for all that are broken."""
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


def _trial(engine: CounterfactualEngine, data: pd.DataFrame, to: Any) -> LawTrial:
    """Hold out some rows as new people, and fit a copy of the engine on the rest."""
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
    return LawTrial(engine, train, groups.head(_ROWS_PER_GROUP), data[held_out], target)
