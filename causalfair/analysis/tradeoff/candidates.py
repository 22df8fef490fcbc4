"""The estimators that `tradeoff` compares, each at each of its strengths."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pandas.api.types import is_list_like
from sklearn.base import clone, is_regressor
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline

from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError, listing, plain, suggestion


@dataclass(frozen=True)
class Candidate:
    name: Hashable
    setting: str  # such as "strength=5"; empty for an estimator as it was given
    estimator: Any


def read_candidates(estimators: Any, strengths: Any) -> list[Candidate]:
    named = _named(estimators)
    if strengths is None:
        strengths = {}
    elif not isinstance(strengths, Mapping):
        strengths = {name: strengths for name, each in named.items() if _dials(each)}
        if not strengths:
            raise InputError(
                "No estimator has a `strength` parameter. Name the one to vary, as in "
                "`strengths={name: {parameter: values}}`."
            )
    for name in strengths:
        if name not in named:
            raise InputError(
                f"`strengths` names {name!r}, but the estimators are {listing(named)}."
                f"{suggestion(name, named)}"
            )
    return [each for name in named for each in _varied(name, named[name], strengths.get(name))]


def sensitive_columns(candidates: list[Candidate], engine: Any) -> list[Hashable]:
    """The sensitive columns that the engine, or else all the estimators, name."""
    graph = getattr(engine, "graph", engine)
    if isinstance(graph, CausalGraph):
        return list(graph.sensitive)
    found = set()
    for candidate in candidates:
        for key, value in candidate.estimator.get_params().items():
            if isinstance(value, CausalGraph):
                found.add(value.sensitive)
            elif key.split("__")[-1] == "sensitive" and value is not None:
                found.add(tuple(value) if is_list_like(value) else (value,))
    if len(found) != 1:
        named = "different ones" if found else "none"
        raise InputError(f"Pass `sensitive`, the column of groups: the estimators name {named}.")
    return list(found.pop())


def _named(estimators: Any) -> dict[Hashable, Any]:
    if not isinstance(estimators, Mapping):
        given = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        estimators, seen = {}, Counter[str]()
        for each in given:
            steps = [step for _, step in each.steps] if isinstance(each, Pipeline) else [each]
            name = " + ".join(type(step).__name__ for step in steps)
            seen[name] += 1
            estimators[name if seen[name] == 1 else f"{name} {seen[name]}"] = each
    if not estimators:
        raise InputError("`estimators` is empty. Pass a dict from names to estimators.")
    for name, each in estimators.items():
        usable = all(hasattr(each, method) for method in ("fit", "predict", "get_params"))
        if isinstance(each, type) or not usable:
            raise InputTypeError(
                f"Estimator {name!r} must be an instance of a scikit-learn predictor; got "
                f"{each!r}. Put a transformer in a Pipeline that ends with one."
            )
    return dict(estimators)


def are_regressors(candidates: list[Candidate]) -> bool:
    kinds = {each.name: _is_regressor(each.estimator) for each in candidates}
    if len(set(kinds.values())) > 1:
        raise InputTypeError(
            f"{listing(name for name, regresses in kinds.items() if regresses)} is a regressor, "
            "and cannot be compared with a classifier. Pass one kind."
        )
    return all(kinds.values())


def _is_regressor(estimator: Any) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(is_regressor(estimator))


def _dials(estimator: Any) -> list[str]:
    return [key for key in estimator.get_params() if key.split("__")[-1] == "strength"]


def _varied(name: Hashable, estimator: Any, values: Any) -> Iterator[Candidate]:
    if values is None:
        yield Candidate(name, "", estimator)
        return
    if not isinstance(values, Mapping):
        dials = _dials(estimator)
        if len(dials) != 1:
            raise InputError(
                f"Estimator {name!r} has {len(dials)} parameters called `strength`. Name the one "
                f"to vary, as in `strengths={{{name!r}: {{parameter: values}}}}`."
            )
        values = {dials[0]: values}
    grid = {key: list(each) if is_list_like(each) else [] for key, each in values.items()}
    if not all(grid.values()):
        raise InputError(f"The strengths of {name!r} must be a list of values, such as [0, 1, 5].")
    settings = {setting_text(each): each for each in ParameterGrid(grid)}
    if len(settings) < len(ParameterGrid(grid)):
        raise InputError(f"The strengths of {name!r} repeat a value. Give each once.")
    for setting, parameters in settings.items():
        yield Candidate(name, setting, clone(estimator).set_params(**parameters))


def setting_text(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{key.split('__')[-1]}={_short(value)}" for key, value in parameters.items())


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(plain(value))
