"""Follows each column of a table through a model, to the parts that have learnt something of it.

Pipelines, column transformers, imputers and selectors hand columns on in ways that their fitted
attributes tell. A step of the user's own is run on the table, to see which columns it hands on.
The trail ends at an encoder, at a model of another library, or where a column becomes a number.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.pipeline import FeatureUnion, Pipeline

from causalfair._utils.arrays import spread_sample
from causalfair.inputs.errors import InputError, plain
from causalfair.inputs.libraries.intake import (
    Input,
    Intake,
    as_text,
    distinct_cells,
    find_columns,
    match_labels,
    merged,
    paddings,
    told_apart,
)
from causalfair.inputs.libraries.regressions import has_formula
from causalfair.inputs.libraries.supported import Library, library_of
from causalfair.inputs.libraries.wrappers import lineage, members, steps

_MOST_ROWS = 200_000  # that are sent through a step to see what it does
_MOST_LABELS = 10_000
_MOST_PROBED = 60
_FIRST_LOOK = 20
_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
_TAKE_ANYTHING = ("sklearn.feature_extraction", "sklearn.dummy")


@dataclass(frozen=True)
class _Source:
    """The table's column behind one of those that a step is given, and what happened on the way."""

    name: Hashable
    gap: Any = np.nan  # what an imputer on the way takes for a gap
    filled: bool = False  # a step on the way may have filled its gaps
    fill: Any = None  # the constant that an imputer writes in their place
    own_step: bool = False  # it has passed a step of the user's own
    recoding: dict[Any, Any] | None = None  # what such a step made of each label, if it changed


_Sources: TypeAlias = list[_Source | None]
_Values: TypeAlias = Callable[[], pd.DataFrame | np.ndarray | None]


def trace_inputs(
    model: Any, columns: Sequence[Hashable], data: pd.DataFrame | None
) -> tuple[Input, ...]:
    """Find how a model learnt each of `columns`. Without `data`, less can be found."""
    tracer = _Tracer(tuple(columns), data)
    tracer.follow(model, tracer.start, tracer.table)
    return tracer.inputs()


class _Tracer:
    def __init__(self, columns: tuple[Hashable, ...], data: pd.DataFrame | None) -> None:
        self.columns, self.data = columns, data
        self.start: _Sources = [_Source(name) for name in columns]
        self.found: list[Input] = []

    def inputs(self) -> tuple[Input, ...]:
        if (data := self.data) is None:
            return merged(self.found)
        return tuple(each.settled(data[each.name]) for each in merged(self.found))

    def table(self) -> pd.DataFrame | None:
        """Return rows as the model would be given them, by what has been found so far."""
        if self.data is None:
            return None
        rows = self.data[list(self.columns)].take(spread_sample(len(self.data), _MOST_ROWS))
        return Intake(self.columns, self.inputs()).prepare(rows.reset_index(drop=True))

    def follow(self, step: Any, sources: _Sources, values: _Values) -> _Sources:
        """Note what a step has learnt, and return the sources of the columns that it hands on.

        `values` computes what the step is given. An empty result says that none is handed on.
        """
        kinds = lineage(step, "sklearn")
        if not any(sources) or step == "drop":
            return []
        if step == "passthrough" or ("FunctionTransformer" in kinds and step.func is None):
            return sources
        if isinstance(step, Pipeline):
            for part in steps(step):
                sources = self.follow(part, sources, values)
                values = partial(_transformed, part, values)
            return sources
        if "ColumnTransformer" in kinds:
            return self._column_transformer(step, sources, values)
        if isinstance(step, FeatureUnion):
            return self._union(step, sources, values)
        if "SimpleImputer" in kinds:
            return self._imputer(step, sources)
        if "SelectorMixin" in kinds:
            return [sources[i] for i in step.get_support(indices=True)]
        if _is_own_step(step):
            return self._own_step(step, sources, values)
        self._last_step(step, sources, values)
        return []

    def _last_step(self, step: Any, sources: _Sources, values: _Values) -> None:
        kinds, module = lineage(step, "sklearn"), type(step).__module__
        if library := library_of(step):
            if sources is self.start:
                self._library(library, step)
            elif not has_formula(step):
                self._library_after_steps(library, step, _padded(sources, step), values)
        elif kinds & _ENCODERS:
            self._encoder(step, sources)
        elif "BaseHistGradientBoosting" in kinds and step.is_categorical_ is not None:
            encoder = step._preprocessor.named_transformers_["encoder"]
            self._encoder(encoder, _where(sources, step.is_categorical_))
            self._numbers(_where(sources, ~step.is_categorical_))
        elif "BaseBagging" in kinds:
            for part, positions in zip(step.estimators_, step.estimators_features_, strict=True):
                self.follow(
                    part, [sources[i] for i in positions], partial(_taken, values, positions)
                )
        elif parts := members(step):
            for part in parts:
                self.follow(part, sources, values)
        elif module.startswith("sklearn.") and not module.startswith(_TAKE_ANYTHING):
            self._numbers(sources)

    def _column_transformer(self, step: Any, sources: _Sources, values: _Values) -> _Sources:
        places = step.output_indices_
        output: _Sources = [None] * max(place.stop for place in places.values())
        for name, part, _ in step.transformers_:
            # Names, positions, slices, masks and callables, as the fit resolved them.
            positions = list(step._transformer_to_input_indices[name])
            given = [sources[i] if i < len(sources) else None for i in positions]
            handed_on = self.follow(part, given, partial(_taken, values, positions))
            output[places[name].start : places[name].start + len(handed_on)] = handed_on
        return output

    def _union(self, step: Any, sources: _Sources, values: _Values) -> _Sources:
        parts = members(step)
        handed_on = [self.follow(part, sources, values) for part in parts]
        if not any(map(any, handed_on)):
            return []
        output: _Sources = []
        for part, own in zip(parts, handed_on, strict=True):
            made = values() if part == "passthrough" else _run(part, values())
            width = len(own) if made is None else made.shape[1]
            if not width:
                break
            output += own + [None] * (width - len(own))
        return output

    def _imputer(self, step: Any, sources: _Sources) -> _Sources:
        output: _Sources = []
        for source, fill in zip(_padded(sources, step), step.statistics_, strict=True):
            if source is not None and not source.filled:
                constant = fill if step.strategy == "constant" else None
                source = replace(source, gap=step.missing_values, filled=True, fill=constant)
                self.found.append(Input(source.name, "as_stored", None, gap=source.gap))
            # A column that was empty in training is dropped.
            if step.keep_empty_features or fill == fill:
                output.append(source)
        return output

    def _encoder(self, step: Any, sources: _Sources) -> None:
        for source, known in zip(_padded(sources, step), step.categories_, strict=True):
            if source is None:
                continue
            absent = pd.isna(known)
            labels = tuple(plain(label) for label in pd.Index(known[~absent]))
            # A None that the encoder knows has passed every imputer, as it does from Polars.
            gap = None if any(label is None for label in known[absent]) else source.gap
            if source.fill is not None and source.recoding is None and source.fill not in labels:
                source = replace(source, filled=False)  # there was no gap to fill in training
            strict = getattr(step, "handle_unknown", None) == "error"
            learnt = Input(source.name, "labels", True, labels, strict, gap, bool(absent.any()))
            self._add(learnt, source)

    def _numbers(self, sources: _Sources) -> None:
        for source in filter(None, sources):
            self._add(Input(source.name, "numbers", False, gap=source.gap), source)

    def _library(self, library: Library, step: Any) -> None:
        """Read a model of another library that is given the table itself."""
        columns = self.columns
        if has_formula(step):  # in an ensemble, it may use only some
            columns = find_columns(library.names(step), pd.DataFrame(columns=list(columns)))
        rows = None if self.data is None else self.data[list(columns)]
        self.found += library.inputs(step, columns, lambda: rows)

    def _library_after_steps(
        self, library: Library, step: Any, sources: _Sources, values: _Values
    ) -> None:
        """Read a model of another library that comes after transformers."""

        @cache
        def rows() -> pd.DataFrame | None:
            made = values()
            return None if made is None else pd.DataFrame(made).set_axis(positions, axis=1)

        positions = range(len(sources))
        try:
            inputs = {each.name: each for each in library.inputs(step, positions, rows)}
        except InputError:  # the transformers may well supply what a table could not
            return
        for position, source in enumerate(sources):
            if source is None or position not in inputs:
                continue
            learnt = replace(inputs[position], name=source.name, gap=source.gap)
            if learnt.form == "numbers":
                learnt = replace(learnt, strict=False)
            elif (given := rows()) is None or self.data is None:
                learnt = learnt if self.data is None else replace(learnt, form="as_stored")
            elif source.own_step and learnt.form == "text" and source.recoding is None:
                cells = distinct_cells(given[position])  # the step may compute with a number
                source = replace(source, recoding={cell: as_text(cell) for cell in cells})
            elif given[position].dtype == "category" != self.data[source.name].dtype:
                learnt = replace(learnt, form="labels", aliases=())  # a step sets the dtype
            self._add(learnt, source)

    def _add(self, learnt: Input, source: _Source) -> None:
        """Note what a step has learnt, in terms of the table's own column."""
        learnt = replace(learnt, takes_gaps=learnt.takes_gaps or source.filled)
        if source.own_step and learnt.form == "numbers":  # the step may need the table's dtype
            learnt = replace(learnt, form="as_stored")
        if source.recoding is None:
            self.found.append(learnt)
        elif learnt.has_labels:
            self.found += _before_recoding(learnt, source.recoding)

    def _own_step(self, step: Any, sources: _Sources, values: _Values) -> _Sources:
        """Run a step that does not say what it does, and see which columns come out again."""
        self.found += [Input(source.name, "as_stored", None) for source in filter(None, sources)]
        given = values()
        if self._find_paddings(step, sources, given):
            given = values()
        if given is None or (made := _dense(_run(step, given))) is None or len(made) != len(given):
            return []
        given, made = (pd.DataFrame(each).reset_index(drop=True) for each in (given, made))
        before = [(s, given.iloc[:, i]) for i, s in enumerate(sources[: given.shape[1]]) if s]
        before = [(source, column) for source, column in before if column.notna().any()]
        return [_source_of(made.iloc[:, i], before) for i in range(made.shape[1])]

    def _find_paddings(self, step: Any, sources: _Sources, given: Any) -> bool:
        """Note labels that a step knows only with spaces around them, and say if there are any.

        The command line strips every cell, and such a step may encode labels itself.
        """
        if not isinstance(given, pd.DataFrame) or lineage(step, "causalfair"):
            return False
        n_found = len(self.found)
        for source, (name, column) in zip(sources, given.items(), strict=False):
            if source is None or source.recoding or infer_dtype(column) != "string":
                continue
            texts = distinct_cells(column)
            known = partial(told_apart, step.transform, given, name)
            try:
                exact = set(known(texts[:_MOST_PROBED]))
                others = [text for text in texts[:_MOST_PROBED] if text not in exact]
                padded = known([form for text in others for form in paddings(text)])
            except Exception:  # a step that refuses new labels gives no wrong score
                continue
            # A look-up knows one padding of a label at most. A hash would respond to them all.
            if padded and len({form.strip() for form in padded}) == len(padded):
                matched = match_labels(texts, padded)
                labels = (*padded, *(text for text in texts if text not in matched))
                self.found.append(Input(source.name, "labels", None, labels, takes_gaps=True))
        return len(self.found) > n_found


def _is_own_step(step: Any) -> bool:
    """Whether a step is a transformer that runs code of which we know nothing."""
    kinds = lineage(step, "sklearn")
    if "FunctionTransformer" in kinds:
        return True
    known = type(step).__module__.startswith("sklearn.") or kinds & _ENCODERS or library_of(step)
    return hasattr(step, "transform") and not known


def _source_of(made: pd.Series, before: list[tuple[_Source, pd.Series]]) -> _Source | None:
    """Find the column of which `made` is a copy, or else a recoding under the same name."""
    for source, given in sorted(before, key=lambda pair: pair[1].name != made.name):
        try:
            if _same(given.head(_FIRST_LOOK), made.head(_FIRST_LOOK)) and _same(given, made):
                return _after_own_step(source, given, made)
            if given.name == made.name and (step := _recoding(given, made)):
                earlier = source.recoding or {cell: cell for cell in step}
                recoding = {cell: step.get(between) for cell, between in earlier.items()}
                return replace(_after_own_step(source, given, made), recoding=recoding)
        except (TypeError, ValueError):  # cells such as lists cannot be compared
            continue
    return None


def _after_own_step(source: _Source, given: pd.Series, made: pd.Series) -> _Source:
    """Take a step to fill gaps, unless it is seen to hand one on."""
    filled = source.filled or not made[given.isna()].hasnans
    return replace(source, filled=filled, own_step=True)


def _same(given: pd.Series, made: pd.Series) -> bool:
    """Whether a step has left every recorded value as it was. It may have filled gaps."""
    recorded = given.notna()
    return not made[recorded].hasnans and given[recorded].tolist() == made[recorded].tolist()


def _recoding(given: pd.Series, made: pd.Series) -> dict[Any, Any] | None:
    """Map each value to what a step made of it, unless that depends on other columns too."""
    if given.nunique() > _MOST_LABELS:
        return None
    pairs = pd.DataFrame({"given": given, "made": made})[given.notna()].drop_duplicates()
    if not pairs["given"].is_unique:
        return None
    return dict(zip(pairs["given"].tolist(), pairs["made"].tolist(), strict=True))


def _before_recoding(learnt: Input, recoding: dict[Any, Any]) -> list[Input]:
    """Restate what was learnt after a step of the user's own as labels that go into that step."""
    one_to_one = len(set(recoding.values())) == len(recoding)
    if not one_to_one and not all(isinstance(cell, str) for cell in recoding):
        return []  # bins of a quantity, which keeps its order
    known, alike = set(learnt.labels), match_labels(recoding, learnt.labels)
    labels = []
    for cell, made in recoding.items():
        spelling = learnt.labels[alike[cell]] if cell in alike else made
        if spelling != made and isinstance(cell, str) and isinstance(spelling, str):
            labels.append(spelling)  # the step would take the table's spelling for another label
        elif made in known:
            labels.append(cell)
    restated = replace(learnt, form="labels", labels=tuple(dict.fromkeys(labels)), aliases=())
    return [replace(restated, strict=False)]


def _where(sources: _Sources, chosen: np.ndarray) -> _Sources:
    return [source for source, kept in zip(sources, chosen, strict=False) if kept]


def _padded(sources: _Sources, step: Any) -> _Sources:
    """Add the columns of no source, such as an imputer's indicators, that follow the others."""
    return sources + [None] * (getattr(step, "n_features_in_", 0) - len(sources))


def _taken(values: _Values, positions: Sequence[int]) -> pd.DataFrame | np.ndarray | None:
    if (table := values()) is None:
        return None
    return table.iloc[:, positions] if isinstance(table, pd.DataFrame) else table[:, positions]


def _transformed(step: Any, values: _Values) -> pd.DataFrame | np.ndarray | None:
    return _dense(_run(step, values()))


def _run(step: Any, table: pd.DataFrame | np.ndarray | None) -> Any:
    if table is None:
        return None
    try:
        return step.transform(table.copy())
    except Exception:  # the trail ends here, and the model will raise it again when it is scored
        return None


def _dense(made: Any) -> pd.DataFrame | np.ndarray | None:
    return made if isinstance(made, pd.DataFrame | np.ndarray) and made.ndim == 2 else None
