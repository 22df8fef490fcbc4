"""Every change to what a class stores, as a step from one pickle format to the next.

This layer lies below the classes that it migrates, so it reaches them by stable name, with
`resolve` and `restored`. The objects within a state have already been migrated.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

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


# Functions that pickles of format 0 hold, with the arguments that they had then


def class_chance_0(model: Any, position: int, rows: Any) -> Any:
    """Score rows by a classifier's probability of one class."""
    return resolve("class_chance")(model.predict_proba, position, rows)


def counterfactual_task_0(shared: tuple[Any, ...], rows: Any) -> Any:
    """Compute one partition of a Dask frame of counterfactuals."""
    engine, to, resolving, dtypes = shared
    return engine.counterfactual(rows, to, resolving=resolving).astype(dtypes)


def answers_task_0(shared: tuple[Any, ...], rows: Any) -> Any:
    """Compute one partition of a lazy result, without the columns that came later."""
    answers = resolve("answers_task")((*shared, None), rows)
    return answers.filter(regex="^(?!confirmed$|_flip )")
