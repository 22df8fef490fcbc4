"""Estimators, functions and recorded columns behind one scoring interface.

A model's own training is the authority on what its inputs are, and its own `predict` on what it
decides. `libraries` reads both from a fitted model, and a `Scorer` applies them to any rows.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, spread_sample
from causalfair._utils.pickling import Portable
from causalfair.inputs.columns import Column
from causalfair.inputs.decisions import check_threshold_on_labels, holds_whole_numbers
from causalfair.inputs.errors import InputError, InputTypeError, listing, plain, warn
from causalfair.inputs.kinds import gap_codes
from causalfair.inputs.labels import grade_levels, indicator, positive_label, sorted_labels
from causalfair.inputs.libraries.boosters import lightgbm_ranges
from causalfair.inputs.libraries.intake import Intake, match_labels
from causalfair.inputs.libraries.output import Output, Predict, own_rule
from causalfair.inputs.libraries.reading import check_fitted, model_columns, read_intake, read_model
from causalfair.inputs.libraries.wrappers import kept_columns, lineage
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import as_labels, read_quantity, unmarked
from causalfair.inputs.tables import check_complete, holds_numbers, require_columns

_SCORE_BLOCK = 50_000
_PROBE_ROWS = 2000
_DECISION_ROWS = 20_000  # on which a rule is compared with the model's own decisions
_LONE_ROWS = 3


@dataclass(frozen=True)
class Scorer:
    """A model as a function from rows to one number each."""

    predict: Portable
    name: str
    columns: tuple[Hashable, ...]  # what the model is given
    positive: Hashable | None = None  # set where the output is a class label
    pos_label: Hashable | None = None  # the class that a high score speaks for, if known
    probabilities: bool = False
    recorded: Hashable | None = None
    inputs: tuple[Hashable, ...] | None = None  # what it uses of them, where it says
    constants: dict[Hashable, Any] = field(default_factory=dict)  # shown in place of the data's
    looks_binary: bool = False  # its threshold is one half only because all scores seen were 0 or 1
    threshold: float | None = None  # where the model has one of its own
    classes: tuple[Hashable, ...] = ()  # the model's, where it has any
    classify: Portable | None = None  # gives scores and classes, where no cut gives the classes
    notes: tuple[Note, ...] = ()  # how the table differs from the model's training
    categorical: tuple[Hashable, ...] = ()  # the inputs that it treats as labels without an order
    grades: tuple[Hashable, ...] = ()  # set where the output is one of these; it scores its place

    def __call__(self, rows: pd.DataFrame) -> Floats:
        outputs = map(self._output, _blocks(rows))
        return np.concatenate([np.empty(0), *map(self._as_scores, outputs)])

    @property
    def decides_itself(self) -> bool:
        """Whether the model is a classifier whose own `predict` is not a cut on the score."""
        return self.classify is not None

    def scores_and_classes(self, rows: pd.DataFrame) -> tuple[Floats, Ints]:
        """Return a classifier's scores, and each prediction as a position in `classes`."""
        if self.classify is None:
            positive = self.classes.index(self.pos_label)
            scores = self(rows)
            chosen = scores > (0.5 if self.threshold is None else self.threshold)
            return scores, np.where(chosen, positive, 1 - positive)
        all_scores: list[Floats] = [np.empty(0)]
        positions: list[Ints] = [np.empty(0, dtype=np.intp)]
        for block in _blocks(rows):
            given = self._given(block)
            output, predicted = self.classify(given)
            all_scores.append(self._as_scores(self._checked(output, given)))
            positions.append(predicted)
        return np.concatenate(all_scores), np.concatenate(positions)

    def issued_notes(self) -> list[Note]:
        """Return `notes`, and issue as a warning each that says the finding may mislead."""
        for note in self.notes:
            if note.severity == "warning":
                warn(note)
        return list(self.notes)

    def _given(self, rows: pd.DataFrame) -> pd.DataFrame:
        given = unmarked(rows[list(self.columns)].reset_index(drop=True))
        for name in set(self.constants) & set(self.columns):
            given[name] = self.constants[name].repeat(len(given))
        return given

    def _output(self, rows: pd.DataFrame) -> pd.Series:
        given = self._given(rows)
        return self._checked(self.predict(given), given)

    def _checked(self, output: Any, rows: pd.DataFrame) -> pd.Series:
        """Return the model's output for `rows` as one finite value for each, in their order."""
        if isinstance(output, pd.Series | pd.DataFrame) and _is_reordering(output.index):
            output = output.sort_index()  # a model may sort or group the rows it is given
        array = np.asarray(output)
        if array.shape not in ((len(rows),), (len(rows), 1)):
            raise InputError(
                f"The model must return one score per row, but gave shape {array.shape} for "
                f"{len(rows):,} rows. From `predict_proba`, return the positive class's column."
            )
        series = pd.Series(array.ravel())
        if (unusable := series.isna() | series.isin([np.inf, -np.inf])).any():
            row = rows.iloc[[int(unusable.argmax())]].to_dict("records")[0]
            raise InputError(
                f"The model's output is missing or infinite for {unusable.sum():,} of the "
                f"{len(rows):,} rows that it was given, such as {listing(row.items())}. If your "
                "table has no such row, it is a counterfactual, which the model must score too; a "
                "derived column may then lie outside its usual range."
            )
        return series

    def _as_scores(self, output: pd.Series) -> Floats:
        if self.grades:
            return np.asarray(grade_levels(output, self.grades, self.name), dtype=float)
        if self.positive is not None:
            return indicator(output, self.positive)
        scores: Floats = output.to_numpy(dtype=float)
        return scores

    def reads(self, rows: pd.DataFrame) -> tuple[Hashable, ...]:
        """List the columns whose shuffling changes a score."""
        scores = self(rows)
        donors = np.random.default_rng(0).permutation(len(rows))

        def matters(name: Hashable) -> bool:
            shuffled = rows.copy()
            shuffled[name] = _varied(rows[name], donors)
            try:
                return bool(score_changes(self(shuffled), scores).any())
            except (ValueError, LookupError):  # it refuses the new value, so it reads it
                return True

        return tuple(name for name in rows.columns if matters(name))


def _blocks(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    return (rows.iloc[i : i + _SCORE_BLOCK] for i in range(0, len(rows), _SCORE_BLOCK))


def _is_reordering(index: pd.Index) -> bool:
    """Whether an output's index holds the positions of the rows that the model was given."""
    unnamed_numbers = index.names == [None] and index.dtype.kind == "i"
    return unnamed_numbers and bool((np.sort(index) == np.arange(len(index))).all())


def _varied(values: pd.Series, donors: Ints) -> Any:
    """Take other rows' values; for a constant number or truth value, a different one."""
    if values.dtype.kind in "iufb" and values.nunique() == 1:
        return ~values if values.dtype.kind == "b" else (values == 0).astype(values.dtype)
    return values.array.take(donors)


def score_changes(new: Floats, old: Floats) -> Floats:
    """Return `new - old`, with what is only the rounding of a matrix product set to zero."""
    change = new - old
    size = np.maximum(np.abs(old), np.median(np.abs(old)) if len(old) else 0.0)
    return np.where(np.abs(change) <= 1e-13 * size, 0.0, change)


def make_scorer(
    model: object,
    data: pd.DataFrame,
    probe: pd.DataFrame,
    pos_label: Hashable | None,
    threshold: float | None,
    sensitive: Sequence[Hashable] = (),
    grades: tuple[Hashable, ...] = (),
) -> Scorer:
    """Read an estimator, a function or a recorded column, and check it on `data`.

    `probe` holds rows as varied as the training data, so that no choice rests on the batch.
    `sensitive` helps to find the groups of a model that has a threshold for each. `grades` are
    its classes, worst first; a classifier's score is then its chance of the best.
    """
    if _is_estimator(model):
        scorer = _estimator(model, data, probe, pos_label, sensitive, grades)
    else:
        scorer = _function_or_column(model, probe, pos_label)
        if scorer.recorded is not None:
            check_complete([(scorer.recorded, data[scorer.recorded])])
        output = pd.concat([scorer._output(data), scorer._output(probe)])
        if grades:
            scorer = replace(scorer, grades=grades)
        elif (positive := _positive_of(output, pos_label, threshold, scorer.name)) is not None:
            classes = tuple(sorted_labels(output.unique()))
            scorer = replace(scorer, positive=positive, classes=classes)
    if scorer.inputs is None:
        _check_row_wise(scorer, probe)
        scorer = replace(scorer, inputs=scorer.reads(probe))
    if scorer.positive is not None:
        check_threshold_on_labels(threshold)
    return scorer


def model_inputs(
    model: object,
    rows: pd.DataFrame,
    pos_label: Hashable | None,
    threshold: float | None,
    grades: tuple[Hashable, ...] = (),
) -> tuple[Hashable, ...]:
    """List the columns that a model uses. An estimator says so; a function is tried on `rows`."""
    if _is_estimator(model):
        check_fitted(model)
        return kept_columns(model, model_columns(model, rows))
    probe = rows.take(spread_sample(len(rows), _PROBE_ROWS)).reset_index(drop=True)
    return make_scorer(model, probe, probe, pos_label, threshold, (), grades).inputs or ()


def categorical_inputs(model: object, data: pd.DataFrame) -> tuple[Hashable, ...]:
    """List the columns that a model, or an encoder in it, treats as labels without an order."""
    if not _is_estimator(model):
        return ()
    check_fitted(model)
    return read_intake(model, unmarked(data)).categorical


def with_model_categories(
    models: Iterable[object], data: pd.DataFrame, unchanged: Collection[Hashable] = ()
) -> pd.DataFrame:
    """Mark as labels the columns that a model declares categorical, and that look like quantities.

    An engine that is fitted on the result gives them no order. A scorer takes the marks off again.
    """
    marked = data.copy(deep=False)
    for model in models:
        for name in categorical_inputs(model, data):
            if name not in unchanged and _seems_ordered(data[name]):
                marked[name] = as_labels(data[name])
    return marked


def _seems_ordered(values: pd.Series) -> bool:
    """Whether an engine would give a column an order that the user has not stated."""
    if getattr(values.dtype, "ordered", False):
        return False
    if holds_numbers(values):
        return bool(values.nunique() > 2)
    try:
        return read_quantity(values) is not None
    except InputError:  # dates that can be read in two ways
        return True


def order_notes(scorer: Scorer, columns: Iterable[Column]) -> list[Note]:
    """Caution where an engine gives an order to columns that the model declares categorical."""
    declared = (column for column in columns if column.name in scorer.categorical)
    ordered = [c.name for c in declared if len(c.values) > 2 and not (c.levels or c.derived)]
    if not ordered:
        return []
    text = (
        f"The model treats the numbers in {listing(ordered)} as labels, but the engine moves them "
        "as quantities. If they have no order, give them the kind 'categorical' in `mechanisms`."
    )
    return [Note(text, "model_inputs", "caution")]


def doubtful_codes(model: Any, data: pd.DataFrame) -> dict[Hashable, list[float]]:
    """Find codes such as -999 that a saved booster would score as amounts, and cannot vouch for.

    XGBoost does not save which code meant a gap. LightGBM vouches for the range that it has seen.
    A code that is scored just like a gap does not matter.
    """
    if not (lineage(model, "xgboost") or lineage(model, "lightgbm")):
        return {}
    return _doubtful_codes(model, *read_model(model, unmarked(data)), data)


def _doubtful_codes(
    model: Any, intake: Intake, output: Output, data: pd.DataFrame
) -> dict[Hashable, list[float]]:
    score, found = output.chances or output.predict, {}
    assert score is not None
    ranges = lightgbm_ranges(model) if "Booster" in lineage(model, "lightgbm") else None
    for each in (each for each in intake.inputs if each.form == "numbers" and not each.categorical):
        values = each.write(data[each.name]).astype(float)
        seen = [] if ranges is None else ranges[intake.columns.index(each.name)][1]
        codes = []
        for code in gap_codes(*np.unique(values.dropna(), return_counts=True)):
            if seen and seen[0] <= code <= seen[-1]:
                continue
            rows = data.loc[(values == code).to_numpy(), list(intake.columns)].head(_PROBE_ROWS)
            blanked = rows.copy()
            blanked[each.name] = np.nan
            if not np.array_equal(score(rows), score(blanked)):
                codes.append(code)
        if codes:
            found[each.name] = codes
    return found


def _is_estimator(model: object) -> bool:
    predicts = hasattr(model, "predict") or hasattr(model, "predict_proba")
    return predicts and not isinstance(model, type)


def _function_or_column(model: object, probe: pd.DataFrame, pos_label: Hashable | None) -> Scorer:
    if isinstance(model, str):
        require_columns(probe, [model], "The recorded score")
        read, name = Portable(itemgetter(model)), f"the recorded column {model!r}"
        return Scorer(read, name, (model,), pos_label=pos_label, recorded=model, inputs=(model,))
    if isinstance(model, type):
        raise InputTypeError(f"`model` is the class {model.__name__}; pass a fitted instance.")
    if callable(model):
        name = getattr(model, "__name__", type(model).__name__)
        name = "a function" if name == "<lambda>" else f"the function {name}"
        return Scorer(Portable(model), name, tuple(probe.columns), pos_label=pos_label)
    raise InputTypeError(
        "`model` must be a fitted estimator, a function from a frame to scores, or the name of "
        f"a column of recorded scores; got {type(model).__name__}. Scores that are already "
        "computed go into the data and the graph as a column."
    )


def default_threshold(scorer: Scorer, scores: Floats, probe: pd.DataFrame) -> float | None:
    """Return the model's own threshold, or else 0.5 for probabilities and for scores of 0 and 1."""
    if scorer.threshold is not None:
        return scorer.threshold
    if scorer.probabilities or np.isin(np.r_[scores, scorer(probe)], (0, 1)).all():
        return 0.5
    return None


def _positive_of(
    output: pd.Series, pos_label: Hashable | None, threshold: float | None, source: str
) -> Hashable | None:
    """Return the class to count as 1 where the output is labels; None where it is scores."""
    labels = set(output.unique())
    if holds_numbers(output):
        if not (isinstance(pos_label, Real) and holds_whole_numbers(output)):
            return None
        if len(labels | {pos_label}) > 2:
            if pos_label in labels and (threshold is None or 0 <= threshold < 1):
                raise InputError(
                    f"It is unclear whether the {len(labels)} whole numbers from {source} are "
                    f"classes or scores. For classes, audit a column or function that is "
                    f"`value == {pos_label}`; for scores, leave `pos_label` out."
                )
            return None
    return positive_label(labels, pos_label, source)


def _chance(chances: Predict, position: int, rows: pd.DataFrame) -> Any:
    return _column_of_chances(np.asarray(chances(rows)), position)


def _column_of_chances(table: Any, position: int) -> Any:
    if table.ndim != 2 or (np.abs(table[:, position] - 0.5) > 0.5 + 1e-6).any():
        raise InputError(
            "The model does not give a probability between 0 and 1 for each class. Pass a "
            "function that returns its score, and a `threshold` on that scale."
        )
    return table[:, position]


def _class(predict: Predict, classes: Sequence[Any], rows: pd.DataFrame) -> Any:
    return np.array(classes, dtype=object)[_class_positions(predict, classes, rows)]


def _class_positions(predict: Predict, classes: Sequence[Any], rows: pd.DataFrame) -> Ints:
    """Find each prediction among the classes. Anything else would silently count as a refusal."""
    codes, predicted = pd.factorize(np.ravel(predict(rows)), use_na_sentinel=False)
    labels = list(map(plain, predicted))
    positions = match_labels(labels, classes)
    if unknown := [label for label in labels if label not in positions]:
        raise InputError(
            f"The model has the classes {listing(classes)}, but predicts {listing(unknown, 3)}. "
            "Pass a function that returns its score."
        )
    found: Ints = np.array([positions[label] for label in labels], dtype=np.intp)[codes]
    return found


def _estimator(
    model: Any,
    data: pd.DataFrame,
    probe: pd.DataFrame,
    pos_label: Hashable | None,
    sensitive: Sequence[Hashable],
    grades: tuple[Hashable, ...],
) -> Scorer:
    """Choose an estimator's score: by its own threshold, its probability, or its prediction."""
    data, probe = unmarked(data), unmarked(probe)
    # The probe may hold labels that only a counterfactual will have.
    both = pd.concat([data, probe], ignore_index=True)
    intake, output = read_model(model, both, sensitive)
    notes = intake.notes(data)
    if "Booster" in lineage(model, "xgboost"):
        notes += _code_notes(_doubtful_codes(model, intake, output, data))
    name = type(model).__name__ + (f" ({output.remark})" if output.remark else "")
    columns, classes = intake.columns, list(output.classes)
    make = partial(Scorer, name=name, columns=columns, inputs=kept_columns(model, columns))
    if grades:
        if not classes:
            raise InputError(f"This {name} has no classes. To grade its scores, pass `threshold`.")
        pos_label = classes[grade_levels(pd.Series(classes), grades, "the model").argmax()]
    positive = positive_label(classes, pos_label, "the model") if classes else pos_label
    if output.cut is not None:
        score, threshold = own_rule(output, output.cut, positive, probe[list(columns)].head(1))
        probabilities = output.cut.margins is None
        scorer = make(Portable(score), probabilities=probabilities, threshold=threshold)
    elif output.chances is not None and positive in classes:
        score = partial(_chance, output.chances, classes.index(positive))
        scorer = make(Portable(score), probabilities=True)
    elif output.predict is None:
        raise InputError(f"This {name} knows only the class {listing(classes)}. Fit it on two.")
    elif classes:
        scorer = make(Portable(partial(_class, output.predict, classes)), positive=positive)
    else:
        scorer = make(Portable(output.predict))
    _check_row_wise(scorer, probe)
    scorer = replace(
        scorer,
        pos_label=positive,
        classes=tuple(map(plain, classes)),
        notes=tuple(notes),
        categorical=intake.categorical,
    )
    if positive not in classes:
        return scorer
    return _with_own_decisions(scorer, output, both.take(spread_sample(len(both), _DECISION_ROWS)))


def _code_notes(codes: dict[Hashable, list[float]]) -> list[Note]:
    texts = (
        f"Column {name!r} holds {', '.join(f'{code:g}' for code in found)}, which is scored as an "
        "amount, since a Booster does not know its `missing` code. If it marks a gap, make it one."
        for name, found in codes.items()
    )
    return [Note(text, "model_inputs", "warning") for text in texts]


def _with_own_decisions(scorer: Scorer, output: Output, rows: pd.DataFrame) -> Scorer:
    """Give the scorer the simplest rule that reproduces the model's `predict` on some rows.

    That is a cut on the score, or else the likeliest class, or else `predict` itself.
    """
    rules = [scorer] if len(scorer.classes) <= 2 else []
    if output.chances is not None and output.cut is None:
        position = scorer.classes.index(scorer.pos_label)
        likeliest = partial(_likeliest_class, output.chances, position)
        rules.append(replace(scorer, classify=Portable(likeliest)))
    if output.predict is None:
        return rules[0]
    classes_of = partial(_class_positions, output.predict, scorer.classes)
    decisions = replace(scorer, predict=Portable(classes_of), positive=None)(rows)
    for rule in rules:
        if (rule.scores_and_classes(rows)[1] == decisions).all():
            return rule
    predicted = partial(_predicted_class, scorer.predict.function, output.predict, scorer.classes)
    return replace(scorer, classify=Portable(predicted))


def _likeliest_class(chances: Predict, position: int, rows: pd.DataFrame) -> tuple[Any, Ints]:
    table = np.asarray(chances(rows))
    return _column_of_chances(table, position), table.argmax(axis=1)


def _predicted_class(
    score: Predict, predict: Predict, classes: Sequence[Hashable], rows: pd.DataFrame
) -> tuple[Any, Ints]:
    return score(rows), _class_positions(predict, classes, rows)


def _check_row_wise(scorer: Scorer, rows: pd.DataFrame) -> None:
    """Refuse a model whose score for a row depends on its batch, as no counterfactual has one."""
    scores = scorer(rows)
    order, half = np.argsort(scores, kind="stable"), len(rows) // 2 + 1
    for batch in (order[:half][::-1], order[-half:]):
        try:
            again = scorer(rows.iloc[batch])
        except KeyError as error:
            raise InputError(
                f"The model fails on a subset of the rows (KeyError: {error}). It must score each "
                "row from that row's values, with an encoding that does not depend on the batch."
            ) from error
        _check_same(again, scores, batch)
    # Half of the rows hold every label. Only a few show an encoding that numbers those present.
    for position in order[spread_sample(len(rows), _LONE_ROWS)]:
        batch = np.array([position, position])
        try:
            again = scorer(rows.iloc[batch])
        except Exception:  # a model that fails gives no wrong score
            continue
        _check_same(again, scores, batch)


def _check_same(again: Floats, scores: Floats, batch: Ints) -> None:
    if np.abs(again - scores[batch]).max() > 1e-5 * np.abs(scores).max():
        raise InputError(
            "The model gives the same row different scores in different batches. It must score "
            "each row from that row's values alone: no randomness, no index, and no ranking or "
            "scaling within the batch."
        )
