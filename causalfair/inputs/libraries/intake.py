"""The columns that a model takes, and the form in which it learnt each.

The model's training is the authority on its inputs. A table may store the same people otherwise:
with other spaces or case, with codes as numbers, or with another kind of gap. An `Intake` rewrites
each batch of rows on its way to the model, so the table itself keeps the user's labels.
"""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import GAP_MARKS
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import Numbers, read_quantity
from causalfair.inputs.tables import holds_numbers, require_columns
from causalfair.storage.formats import Stored

_NUMERAL = re.compile(r"[-+]?\d+(\.\d*)?")
_TRUTH = {"true": "1", "false": "0"}
_PRINTED_GAPS = ("nan", "<NA>")  # what `astype(str)` makes of a gap
_WIDEST_FIELD = 40
_PROBE_ROWS = 5
_FORMS = ("category", "labels", "text", "numbers", "as_stored")  # the most demanding first


def match_labels(cells: Iterable[Any], known: Sequence[Any]) -> dict[Any, int]:
    """Find each cell's position in `known`, allowing for other spaces, case or type.

    The closest likeness wins. A cell that fits no label, or two equally well, is left out.
    """
    found: dict[Any, int] = {}
    remaining = list(cells)
    for likeness in (plain, _stripped, _folded, _as_number):
        if not remaining:
            break
        by_form: dict[Any, list[int]] = {}
        for position, label in enumerate(known):
            by_form.setdefault(likeness(label), []).append(position)
        fits = {cell: by_form.get(likeness(cell), []) for cell in remaining}
        found |= {cell: positions[0] for cell, positions in fits.items() if len(positions) == 1}
        remaining = [cell for cell, positions in fits.items() if not positions]
    return found


def _stripped(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label)).strip()


def _folded(label: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def _as_number(label: Any) -> Decimal | str:
    """Make 1, 1.0, "01" and True equal. A float would merge long codes."""
    text = _folded(label)
    text = _TRUTH.get(text, text)
    return Decimal(text) if _NUMERAL.fullmatch(text) else text


def as_text(label: Any) -> str:
    """Write a label as text. A whole number that a gap has made a float loses its ".0"."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def paddings(text: str) -> Iterator[str]:
    """Yield a label with the spaces that a file of fixed widths, or one with ", ", would add."""
    yield from (f" {text}", f"{text} ", f" {text} ")
    for width in range(len(text) + 2, _WIDEST_FIELD + 1):
        yield from (text.ljust(width), text.rjust(width))


def told_apart(
    respond: Callable[[pd.DataFrame], Any], rows: pd.DataFrame, name: Hashable, texts: list[str]
) -> list[str]:
    """Keep the texts to which a model responds otherwise than to a label that it cannot know."""
    tried, rows = np.array(["no such label", *texts], dtype=object), rows.head(_PROBE_ROWS)
    asked = rows.take(np.tile(np.arange(len(rows)), len(tried))).reset_index(drop=True)
    asked[name] = tried.repeat(len(rows))
    hashes = pd.util.hash_pandas_object(pd.DataFrame(respond(asked)), index=False)
    responses = hashes.to_numpy().reshape(len(tried), len(rows))
    return list(tried[(responses != responses[0]).any(axis=1)])


def _marks_a_gap(label: Any) -> bool:
    return isinstance(label, str) and (label.strip() in GAP_MARKS or label.strip() == "None")


def distinct_cells(values: pd.Series) -> list[Any]:
    """List a column's distinct values, without gaps, as Python objects."""
    return [plain(cell) for cell in values.dropna().unique().tolist()]


@dataclass(frozen=True)
class Input:
    """How a model learnt one column.

    Attributes
    ----------
    form
        How to write it: as `labels` in dtype category, as `labels` in any dtype, as text, as
        plain numbers, or as the table stores it but for its gaps.
    categorical
        Whether the model treats the values as labels without an order. None if it does not say.
    labels
        Those seen in training, without the gap.
    strict
        Whether anything else is an error: a new label, or text in place of numbers.
    gap, takes_gaps
        How a gap is written, and whether the model has learnt or is built to handle one.
    aliases
        What to write in place of each label, where a library needs another spelling.
    doubt
        What could not be read from the model, and was assumed.
    """

    name: Hashable
    form: Literal["category", "labels", "text", "numbers", "as_stored"]
    categorical: bool | None = True
    labels: tuple[Any, ...] = ()
    strict: bool = False
    gap: Any = np.nan
    takes_gaps: bool = False
    aliases: tuple[str, ...] = ()
    doubt: str = ""

    @property
    def has_labels(self) -> bool:
        return self.form in ("category", "labels", "text")

    def write(self, values: pd.Series) -> pd.Series:
        """Return a column in the form that the model learnt."""
        if self.form == "numbers":
            return self._write_numbers(values)
        if self.form == "as_stored":
            return self._write_gaps(values)
        if self._has_its_categories(values):
            return values
        codes, distinct = pd.factorize(values)
        cells = [plain(cell) for cell in distinct.tolist()]
        positions, unseen = self._look_up(cells)
        if self.strict and (unseen or (codes.min(initial=0) < 0 and not self.takes_gaps)):
            raise InputError(f"{self._never_saw(unseen)} Write the column as in its training data.")
        if self.form == "category":
            # The position -1, of a gap or a new label, is the missing value of a categorical.
            gap = self.labels.index(self.gap) if isinstance(self.gap, str) else -1
            places = [-1 if cell in unseen else positions.get(cell, gap) for cell in cells]
            levels = list(self.aliases or self.labels)
            written = pd.Categorical.from_codes(np.array([*places, gap])[codes], levels)
            return pd.Series(written, values.index)
        learnt = dict.fromkeys(cells, self.gap) | {cell: self._new_label(cell) for cell in unseen}
        learnt |= {cell: self.labels[position] for cell, position in positions.items()}
        if self._is_as_learnt(values, learnt):
            return values
        return self._column(list(learnt.values()), codes).set_axis(values.index)

    def _has_its_categories(self, values: pd.Series) -> bool:
        """Whether a column without gaps is already of the very dtype that the model learnt."""
        if self.form != "category" or self.aliases or values.dtype != "category":
            return False
        same = values.dtype.categories.identical(pd.Index(self.labels, tupleize_cols=False))
        return same and not (values.dtype.ordered or values.hasnans)

    def _look_up(self, cells: list[Any]) -> tuple[dict[Any, int], dict[Any, None]]:
        """Sort cells into known ones, with their positions, and unseen ones. The rest are gaps."""
        positions = match_labels(cells, self.labels)
        others = (cell for cell in cells if cell not in positions)
        return positions, {c: None for c in others if not (self.takes_gaps and _marks_a_gap(c))}

    def _new_label(self, cell: Any) -> Any:
        """Give an unseen label the type of the known ones, since encoders cannot mix types."""
        if self.form == "text" or any(isinstance(label, str) for label in self.labels):
            return as_text(cell)
        if isinstance(cell, str) and self.labels:
            if not _NUMERAL.fullmatch(cell.strip()):
                raise InputError(f"{self._never_saw([cell])} It cannot score text among those.")
            return float(cell)
        return cell

    def _is_as_learnt(self, values: pd.Series, learnt: dict[Any, Any]) -> bool:
        if not learnt or any(type(a) is not type(b) or a != b for a, b in learnt.items()):
            return False
        if not values.hasnans:
            return not isinstance(values.dtype, pd.ArrowDtype)
        if not self.takes_gaps and self.form == "text":
            return False
        return all(type(gap) is type(self.gap) is float for gap in values[values.isna()].tolist())

    def _column(self, labels: list[Any], codes: Any) -> pd.Series:
        """Build a column of `labels` by their codes, where -1 stands for a gap."""
        if codes.min(initial=0) < 0:
            if not self.takes_gaps and self.form == "text":
                raise InputError(
                    f"Column {self.name!r} has gaps, which the model cannot score. Fill them as "
                    "in its training data."
                )
            labels = [*labels, self.gap]
        objects = any(isinstance(label, str | None) for label in (*self.labels[:1], *labels))
        return pd.Series(labels, dtype=object if objects else None).take(codes)

    def _write_numbers(self, values: pd.Series) -> pd.Series:
        if not (isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"):
            if values.dtype.kind in "iufb" or pd.api.types.infer_dtype(values) == "boolean":
                whole = values.dtype.kind in "iu" and not values.hasnans
                numbers = values.to_numpy(np.int64) if whole else values.astype("Float64")
                values = pd.Series(numbers, values.index).astype(np.int64 if whole else float)
            else:
                values = Numbers(name=self.name, example=pd.Series([0.0])).numbers(values)
        return values if pd.isna(self.gap) else values.fillna(self.gap)

    def _write_gaps(self, values: pd.Series) -> pd.Series:
        """Replace `pd.NA` among text, which Dask writes and scikit-learn cannot compare."""
        text = isinstance(values.dtype, pd.StringDtype) or values.dtype.kind == "U"
        if text and values.dtype.na_value is pd.NA and values.hasnans:
            return values.astype(object).mask(values.isna(), self.gap)
        return values

    def _never_saw(self, unseen: Iterable[Any]) -> str:
        return (
            f"Column {self.name!r} holds {listing(unseen, 5) or 'gaps'}, which the model never "
            f"saw.{self._knows()}"
        )

    def _knows(self) -> str:
        return f" It knows {listing(self.labels, 10)}." if self.labels else ""

    def settled(self, values: pd.Series) -> "Input":
        """Decide, once and for all batches, what depends on how the table stores the column."""
        if self.form == "numbers":
            return self if self._holds_numbers(values) else replace(self, form="as_stored")
        if self.has_labels and not self.takes_gaps and len(words := self._gap_words(values)) == 1:
            return replace(self, gap=words[0], takes_gaps=True)
        return self

    def _holds_numbers(self, values: pd.Series) -> bool:
        """Whether to convert the column to numbers. Labels are refused where a model is strict."""
        if values.dtype.kind in "iufb" or holds_numbers(values) or values.isna().all():
            return True
        if values.dtype.kind in "mM":
            return False
        if all(isinstance(cell, bool) for cell in distinct_cells(values)):
            return self.strict
        found = read_quantity(values, codes_too=True)
        if isinstance(found, Numbers):
            return (
                self.strict or bool(found.strays or found.open_ends) or values.dtype == "category"
            )
        if self.strict:  # a library might read a category's codes, or skip text
            raise InputError(
                f"The model was trained on numbers in {self.name!r}, where the data holds "
                f"{listing(distinct_cells(values), 3)}. Store it as in its training data, or put "
                "the encoder in a Pipeline."
            )
        return False

    def _gap_words(self, values: pd.Series) -> list[str]:
        """List the model's labels, such as "None", that the table may hold as gaps."""
        if not (words := list(filter(_marks_a_gap, self.labels))):
            return []
        held = {self.labels[i] for i in match_labels(distinct_cells(values), self.labels).values()}
        return [word for word in words if word not in held or word in _PRINTED_GAPS]

    def notes(self, values: pd.Series) -> list[Note]:
        """Say what is rewritten and count what the model never saw. Refuse if that is most."""
        if not self.has_labels:
            return []
        cells = distinct_cells(values)
        positions, unseen = self._look_up(cells)
        notes = self._unseen_notes(values, list(unseen))
        changes = [
            f"{cell!r} as {self.labels[positions[cell]]!r}"
            for cell in positions
            if as_text(cell) != as_text(self.labels[positions[cell]])
        ]
        gap = repr(self.gap) if isinstance(self.gap, str) else "a gap"
        changes += [f"{c!r} as {gap}" for c in cells if c not in positions and c not in unseen]
        if values.hasnans and isinstance(self.gap, str):
            changes.append(f"a gap as {gap}")
        if changes:
            text = (
                f"The model is given column {self.name!r} in the form that it learnt, such as "
                f"{', '.join(changes[-3:])}."
            )
            notes.append(Note(text, "labels_rewritten"))
        if values.hasnans and not isinstance(self.gap, str) and (words := self._gap_words(values)):
            text = (
                f"The model knows the label {listing(words)} in {self.name!r}, which the table "
                "lacks. If it was read as a gap, put it back: gaps are scored as gaps."
            )
            notes.append(Note(text, "model_inputs", "caution"))
        if self.doubt:
            notes.append(Note(self.doubt, "model_inputs", "caution"))
        return notes

    def _unseen_notes(self, values: pd.Series, unseen: list[Any]) -> list[Note]:
        n_labels = int(values.isin(unseen).sum())
        n_gaps = 0 if self.takes_gaps else int(values.isna().sum())
        if not n_labels + n_gaps:
            return []
        found = [listing(unseen, 5)] if unseen else []
        if n_gaps:
            found.append("gaps")
        text = (
            f"Column {self.name!r} holds {' and '.join(found)}, which the model never saw, in "
            f"{n_labels + n_gaps:,} of {len(values):,} rows."
        )
        most = 2 * n_labels > values.count() or 2 * (n_labels + n_gaps) > len(values)
        if self.strict or most:
            raise InputError(f"{text}{self._knows()} Write the column as in its training data.")
        advice = "Check that it is given the same in production."
        return [Note(f"{text} {advice}", "model_inputs", "warning")]


def merged(inputs: Iterable[Input]) -> tuple[Input, ...]:
    """Give each column one form, where several parts of a model read it.

    The most demanding part decides. Encoders pool their labels, as those of several folds must.
    A column that any part reads as a quantity keeps its order.
    """
    by_name: dict[Hashable, list[Input]] = {}
    for each in inputs:
        by_name.setdefault(each.name, []).append(each)
    result = []
    for parts in by_name.values():
        first = min(parts, key=lambda part: (_FORMS.index(part.form), not part.strict))
        alike = [part for part in parts if part.form == first.form]
        if first.form in ("labels", "text"):
            labels = tuple(dict.fromkeys(label for part in alike for label in part.labels))
            with_gaps = next((part for part in alike if part.takes_gaps), first)
            first = replace(with_gaps, labels=labels, strict=first.strict)
        said = {part.categorical for part in parts} - {None}
        result.append(replace(first, categorical=all(said) if said else None))
    return tuple(result)


@dataclass(frozen=True)
class Intake(Stored):
    """The columns that a model takes, in its order, and how to write them."""

    columns: tuple[Hashable, ...]
    inputs: tuple[Input, ...] = ()
    constants: tuple[tuple[int, Hashable, float], ...] = ()  # position, name and value
    formula: bool = False

    @property
    def categorical(self) -> tuple[Hashable, ...]:
        return tuple(each.name for each in self.inputs if each.categorical)

    def prepare(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Copy rows into the form that the model learnt."""
        rows = rows.copy(deep=False)
        for each in self.inputs:
            values = rows[each.name]
            if (written := each.write(values)) is not values:
                rows[each.name] = written
        for position, name, value in self.constants:
            rows.insert(position, name, value)
        return rows

    def feed(self, predict: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> Any:
        """Call one of the model's methods on prepared rows."""
        rows = self.prepare(rows)
        try:
            return predict(rows)
        except Exception as error:  # each formula engine has error types of its own
            if not self.formula:
                raise
            raise InputError(
                f"The model's formula cannot be evaluated on these rows: {error}\nIt must use "
                "only the table's columns. Otherwise pass a function that calls `predict`."
            ) from error

    def notes(self, data: pd.DataFrame) -> list[Note]:
        """Say how the table differs from the model's training, or refuse it."""
        return [note for each in self.inputs for note in each.notes(data[each.name])]


class UnnamedColumnsError(InputError):
    """A model was fitted on an array."""


def unnamed(model: object) -> UnnamedColumnsError:
    return UnnamedColumnsError(
        f"This {type(model).__name__} does not know its columns by name. Fit it on a DataFrame, "
        "or pass a function such as "
        "`lambda rows: model.predict_proba(rows[columns].to_numpy())[:, 1]`."
    )


def find_columns(
    names: Iterable[Any], data: pd.DataFrame, spell: Callable[[Hashable], str] = str
) -> tuple[Hashable, ...]:
    """Find the data's columns for a model's names. `spell` is how its library rewrites a name."""
    spelled: dict[str, list[Hashable]] = {}
    for column in data.columns:
        spelled.setdefault(spell(column), []).append(column)
    columns = []
    for name in map(str, names):
        first, *others = spelled.get(name, [name])
        if others:
            raise InputError(
                f"The model's input {name!r} could be any of the columns "
                f"{listing([first, *others])}, which its library spells alike. Drop or rename "
                "those that it was not trained on."
            )
        columns.append(first)
    try:
        require_columns(data, columns, "The model's input")
    except InputError as error:
        raise InputError(
            f"{error} If the model was fitted on encoded columns, put the encoder in a Pipeline."
        ) from None
    return tuple(columns)
