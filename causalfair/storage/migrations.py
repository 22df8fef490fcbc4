"""Every change to what a class stores, as a step from one pickle format to the next.

This layer lies below the classes that it migrates, so it reaches them by stable name, with
`resolve` and `restored`. The objects within a state have already been migrated.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from causalfair.storage.imports import resolve

State: TypeAlias = dict[str, Any]
Change: TypeAlias = Callable[[State], State]

# By stable name and old format: the change of state, and any class that the object turns into.
MIGRATIONS: dict[tuple[str, int], tuple[Change, str | None]] = {}


def migration(
    *names: str, from_format: int, becomes: str | None = None
) -> Callable[[Change], Change]:
    """Register a function that returns a state of `from_format` as the next format has it.

    It applies to the classes with these stable names, which must be `Stored` or retired, and to
    their subclasses. A retired class has no bases, so name it in each migration that it needs.
    With `becomes`, the object turns into one of that class, and the returned state is that class's.
    """

    def register(change: Change) -> Change:
        for name in names:
            if (name, from_format) in MIGRATIONS:
                raise ValueError(f"{name} already has a migration from format {from_format}.")
            MIGRATIONS[name, from_format] = change, becomes
        return change

    return register


def restored(name: str, fields: State, in_format: int) -> Any:
    """Make an object as if a pickle of that format had held it, so that later migrations apply."""
    thing = object.__new__(resolve(name))
    if hasattr(thing, "__setstate__"):
        thing.__setstate__(fields | {"_pickle_format": in_format})
    else:
        vars(thing).update(fields)
    return thing


# From format 0 to format 1


@migration("CounterfactualEngine", from_format=0)
def _add_cache_of_replicates(state: State) -> State:
    return state | {"_replicates": resolve("Cache")()}


@migration("PrejudiceRemover", from_format=0)
def _add_use_sensitive(state: State) -> State:
    return state | {"use_sensitive": True}


@migration("Result", from_format=0)
def _give_notes_a_kind(state: State) -> State:
    if "notes" not in state:
        return state
    return state | {"notes": _as_notes(state["notes"])}


@migration("LazyCounterfactualResult", from_format=0)
def _drop_cached_digest(state: State) -> State:
    return {name: value for name, value in state.items() if name != "_digest"}


@migration("Question", from_format=0)
def _group_fields_of_question(state: State) -> State:
    """Gather a question's loose fields into its `Groups`, its `DistinctRows` and its scorer."""
    del state["inputs"]
    groups = {
        "columns": state.pop("sensitive"),
        "labels": state.pop("labels"),
        "of_row": state.pop("group"),
        "training_sizes": state.pop("training_sizes"),
        "training_weights": None,
    }
    distinct = {name: state.pop(name) for name in ("first", "twin", "rest")}
    scorer = replace(state["scorer"], looks_binary=state.pop("threshold_from_labels"))
    return state | {
        "groups": restored("Groups", groups, in_format=1),
        "distinct": restored("DistinctRows", distinct, in_format=1),
        "scorer": scorer,
        "notes": _as_notes(state["notes"]),
    }


def _as_notes(texts: Iterable[str]) -> tuple[Any, ...]:
    """Turn the plain strings of format 0 into notes. Their kind cannot be known."""
    note = resolve("Note")
    return tuple(t if isinstance(t, note) else note(t, "unspecified", "caution") for t in texts)


# From format 1 to format 2


@migration("Intake", from_format=1)
def _describe_each_input(state: State) -> State:
    """Turn an intake's two tables of labels into an `Input` for each column."""
    categories, allowed = state.pop("categories"), state.pop("allowed")
    inputs = tuple(
        resolve("Input")(
            name,
            "category" if name in categories else "labels",
            labels=tuple(labels),
            strict=name in allowed,
            takes_gaps=True,
        )
        for name, labels in {**allowed, **categories}.items()
    )
    return state | {"inputs": inputs}


@migration("CounterfactualEngine", from_format=1)
def _keep_draws(state: State) -> State:
    """Make an engine's inner fields private, and let it draw as it did when it was stored."""
    private = {"training_": "_training", "structure_": "_structure"}
    state = {private.get(name, name): value for name, value in state.items()}
    return state | {"_own_noise": False}


@migration("Question", from_format=1)
def _add_rule_and_destinations(state: State) -> State:
    """Give a question a decision rule and weights, and part its destinations from its groups."""
    settings, old = state["settings"], vars(state["groups"])
    cuts = () if settings.threshold is None else (settings.threshold,)
    rule, goals = resolve("DecisionRule")(settings.favorable, cuts), old.get("goals", ())
    groups = resolve("Groups")(
        old["columns"],
        old["labels"][len(goals) :],
        old["of_row"] - len(goals),
        old["training_sizes"][len(goals) :],
        training_weights=old.get("training_weights"),
        bands=old.get("bands", {}),
    )
    if goals:
        destinations = resolve("Destinations").of_values(goals, old["training_sizes"][: len(goals)])
    else:
        destinations = resolve("Destinations").of_groups(groups)
    weights = state.get("weights")
    state.pop("refits", None)
    return state | {
        "rule": rule,
        "levels": rule.levels(state["scores"]),
        "groups": groups,
        "destinations": destinations,
        "weights": np.ones(len(state["data"])) if weights is None else weights,
    }


@migration("CounterfactualResult", from_format=1)
def _gather_answers(state: State) -> State:
    """Join a result's tables into one of answers. Its figures, flags too, stay as they were."""
    if "_example" in state:
        return _ask_lazily_again(state)
    question, people = state["_question"], state["individuals"]
    positions = {label: i for i, label in enumerate(question.destinations.labels)}
    target = np.array([positions.get(label, -1) for label in people["counterfactual_group"]])
    flagged = people["flagged"].fillna(False).to_numpy(bool)
    columns = {
        "_group": question.groups.of_row,
        "_target": target,
        "_level": question.levels,
        "_weight": question.weights,
        "_draws": question.draws_for(np.arange(len(people))),
        "_standing": 0,
        "_likely": flagged,
        "_by_label": False,
    }
    for i, scores in enumerate(state["scores"].to_numpy().T):
        columns |= {
            f"_score {i}": scores,
            f"_gain {i}": np.nan,
            f"_loss {i}": np.nan,
            f"_label {i}": 0,
        }
    # Each person had a comparison of their own; further analyses take their group's commonest.
    comparison = np.full(len(question.groups), -1)
    for group, own in pd.Series(target).groupby(question.groups.of_row):
        comparison[group] = own.mode().iloc[0]
    text = (
        "This result was stored by causalfair 0.1, whose flags include fitting error and whose "
        "test took all rows as independent. Audit again before you rely on it."
    )
    notes = (*question.notes, resolve("Note")(text, "stored", "warning"))
    kept = {name: state[name] for name in ("_graph_check",) if name in state}
    question = replace(question, withheld=state.get("_withheld", ()))
    return kept | {
        "flagged": _confirmed_first(people[flagged]),
        "_question": replace(question, comparison=comparison, notes=notes),
        "_grounds": None,
        "_answers": people.assign(**columns),
        "_assessment": state.get("_assessment"),
    }


def _confirmed_first(flagged: pd.DataFrame) -> pd.DataFrame:
    """Order flagged rows as format 1 did."""
    names = ["flip_probability", "harmed", "confirmed"]
    keys = flagged.reindex(columns=names).astype(float).fillna(0).to_numpy().T
    return flagged.iloc[np.lexsort([-flagged["effect"].abs().astype(np.float32), *-keys])]


def _ask_lazily_again(state: State) -> State:
    """Put a lazy result's question to its table again, and keep what it had computed."""
    rows, sample = state["_sample"], None
    if state.get("_sampled", True):
        sample = resolve("GroupSample")(rows, np.arange(len(rows)), len(rows))
    question = state["_example"]._question.on(rows)
    kept = {name: state[name] for name in ("_assessment", "flagged") if name in state}
    notes = tuple(note for note in question.notes if kept or note.kind != "stored")
    question = replace(question, table=state["_data"], sample=sample, notes=notes)
    return dict(vars(resolve("result_of")(question))) | kept


@migration("Alternative", from_format=1)
def _add_settings_of_alternative(state: State) -> State:
    return state | {"ignored": (), "cut": None}


@migration("Explanation", from_format=1)
def _add_own_decision(state: State) -> State:
    if state["threshold"] is None:
        return state
    above = state["score"] > state["threshold"]
    return state | {"has_favorable": above == (state["favorable"] == "high")}


# Functions that earlier pickles hold, with the arguments that they had then


def class_chance_0(model: Any, position: int, rows: Any) -> Any:
    """Score rows by a classifier's probability of one class."""
    return resolve("class_chance")(model.predict_proba, position, rows)


def counterfactual_task_0(shared: tuple[Any, ...], rows: Any) -> Any:
    """Compute one partition of a Dask frame of counterfactuals."""
    engine, to, resolving, dtypes = shared
    return engine.counterfactual(rows, to, resolving=resolving).astype(dtypes)


def answers_task_1(shared: tuple[Any, ...], rows: Any) -> Any:
    """Compute one partition of a lazy result's table, in the columns that it had."""
    question, dtypes = shared[:2]
    answers = resolve("result_of")(question.on(rows.reset_index(drop=True)))._answers
    columns = {"confirmed": answers["flagged"], "flagged": answers["_likely"]}
    gains = question.rule.sign * answers["effect"] > 0
    refused = answers["_level"] == 0
    columns["harmed"] = answers["_likely"] & refused.where(answers["flip_probability"] > 0.5, gains)
    for i in range(len(question.destinations)):
        columns[f"_flip {i}"] = answers[f"_gain {i}"] + answers[f"_loss {i}"]
    answers = answers.assign(**columns)[dtypes.index].astype(dtypes.to_dict())
    data = rows.set_axis([f"_data {i}" for i in range(rows.shape[1])], axis=1)
    return pd.concat([answers.set_axis(rows.index), data], axis=1)


def answer_columns_task_1(prefix: str, names: Any, answers: Any) -> Any:
    """Select the columns that such a partition holds for each group."""
    own = answers.reindex(columns=[f"{prefix} {i}" for i in range(len(names))])
    return own.set_axis(names, axis=1)
