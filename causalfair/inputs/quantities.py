"""Quantities that a table does not store as plain numbers.

They are dates and durations, numbers of dtype `category`, and numbers that a word such as
"Refused" has turned into text. A `Quantity` reads such a column as numbers for the statistics, and
writes numbers back in the column's own form, which is the one that a model learnt.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note

FEW_LABELS = 12  # up to this many integers of dtype `category` are codes
MOST_STRAYS = 5
_PEEK = 100  # rows that show how a column is stored
_LABELS = "labels"  # the name that `as_labels` gives to a column's categories

_ABOVE = r"older|over|more|above|up|higher|greater|plus"
_BELOW = r"younger|under|less|fewer|below|lower"
_OPEN_END = re.compile(
    rf"(?i)(?:[<>]=?|[≤≥]|(?:{_ABOVE}|{_BELOW})(?: than| to)?|at least|at most) ?(?P<after>.*\d.*)"
    rf"|(?P<before>.*\d\S*?)(?: years?)? ?(?:\+|plus|(?:or|and|&) (?:{_ABOVE}|{_BELOW}))(?: years)?"
)
_BAND = re.compile(r"\d+ ?([-–]|to) ?\d+")
_PADDED = re.compile(r"\s*0\d")

_DAYS = [
    *(
        separator.join(f"%{letter}" for letter in order)
        for order in ("Ymd", "dmY", "mdY", "dmy", "mdy", "Ym", "mY")
        for separator in "-/."
    ),
    *(
        separator.join(f"%{letter}" for letter in order)
        for order in ("dbY", "dBY", "dby", "bY", "BY", "by", "Yb", "bdY", "BdY")
        for separator in ("-", " ", "/", "")
    ),
    *("%b %d, %Y", "%B %d, %Y", "%d. %B %Y", "%Y年%m月%d日", "%Y年%m月"),
]
_DAYS = [form for form in _DAYS if form not in ("%Y.%m", "%m.%Y")]  # these are numbers
_TIMES = [" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_TIMES += map("".join, product("T ", ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M"), ("", "%z")))
_TIMES_HELD = ("date", "datetime", "datetime64", "period", "timedelta", "timedelta64")
_YEARS_AHEAD = 10  # a year of two digits that would lie further ahead is of the last century
_DAY = np.timedelta64(86_400_000, "ms")
_DAY_ZERO = np.datetime64("1899-12-30", "ms")  # as in spreadsheets; it keeps the numbers positive
_MONTH_ZERO = np.datetime64("0000-01", "M")


def as_labels(values: pd.Series) -> pd.Series:
    """Give a column dtype `category`, marked so that it is never read as a quantity or a gap."""
    values = values.astype("category")
    return values.cat.rename_categories(values.cat.categories.rename(_LABELS))


def is_labels(values: pd.Series) -> bool:
    """Whether a column was marked by `as_labels`."""
    return isinstance(values.dtype, pd.CategoricalDtype) and values.dtype.categories.name == _LABELS


def unmarked(table: pd.DataFrame) -> pd.DataFrame:
    """Undo `as_labels`, whose dtype is meant for the statistics and not for the user's code."""
    names = [name for name, dtype in table.dtypes.items() if dtype == "category"]
    if marked := [name for name in names if is_labels(table[name])]:
        table = table.copy(deep=False)
    for name in marked:
        labels = table[name].cat
        table[name] = pd.api.extensions.take(
            labels.categories.values, labels.codes, allow_fill=True
        )
    return table


def open_end(text: str) -> str | None:
    """Find the number in a top or bottom code: "64" in "64 or older", "64+" or ">= 64"."""
    found = _OPEN_END.fullmatch(text.strip())
    return found and (found["after"] or found["before"])


def date_readings(texts: Collection[str]) -> dict[str, pd.Series]:
    """Parse `texts` under each usual format that fits them all, and give the distinct readings.

    There is none where they are not dates, and two where the day or the month could be first.
    """
    cells = pd.Series(list(texts), list(texts), dtype=object)
    first = cells.iloc[0] if len(cells) else ""
    if not re.search(r"\d[-/. 年]+\d|\d[-/. ]*[A-Za-z]{3}|[A-Za-z]{3}[-/ ]?\d", first):
        return {}
    readings: dict[str, pd.Series] = {}
    for form in map("".join, product(_DAYS, _TIMES if ":" in first else [""])):
        if pd.isna(pd.to_datetime(first, format=form, errors="coerce")):
            continue
        dates = parse_dates(cells, form)
        if not (dates.hasnans or any(dates.equals(other) for other in readings.values())):
            readings[form] = dates
    return readings


def parse_dates(texts: pd.Series, form: str) -> pd.Series:
    """Parse texts in the format `form`, with NaT for those that do not fit it."""
    # One column in ISO form often mixes days with times of day.
    loose = "ISO8601" if form.startswith("%Y-%m-%d") else form
    dates = pd.to_datetime(texts, format=loose, errors="coerce", utc="%z" in form)
    if "%y" in form:
        late = dates.dt.year > date.today().year + _YEARS_AHEAD
        dates = dates.mask(late, dates - pd.DateOffset(years=100))
    return dates


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity:
    """How a column's cells stand for numbers."""

    name: Hashable
    example: pd.Series  # one recorded cell, which shows how they are stored
    strays: tuple[Any, ...] = ()  # cells that are read as gaps, the commonest first
    blank: Any = None  # the stray that is written for a gap, if no empty cell is commoner

    def numbers(self, values: pd.Series) -> pd.Series:
        """Read a column as floats, with NaN for each gap."""
        codes, cells = _distinct(values)
        numbers = self._read(cells)
        if odd := [c for c in cells[np.isnan(numbers)] if self._is_unreadable(c)]:
            raise InputError(
                f"Column {self.name!r} held values such as {listing(self.example)} in training, "
                f"but now holds {listing(odd, 3)}. Store them in the same form."
            )
        return pd.Series(np.append(numbers, np.nan)[codes], values.index, name=values.name)

    def cells(self, numbers: pd.Series, like: pd.Series | None = None) -> pd.Series:
        """Write numbers in the form of the column `like`, or else in that of training."""
        known = _distinct(self.example if like is None else like.dropna().head(_PEEK))[1]
        recorded = known[~np.isnan(self._read(known))] if len(known) else known
        if len(recorded) and type(recorded.iloc[0]) is type(self.example.iloc[0]):
            recorded = self.example.astype(recorded.dtype)  # one cell may not show the whole form
        example = recorded if len(recorded) else self.example
        codes, distinct = pd.factorize(numbers)
        written = self._write(np.asarray(distinct, dtype=float), example.iloc[:1])
        cells = written.reindex(codes).set_axis(numbers.index)
        takes_text = like is None or known.dtype.kind == "O"
        if self.blank is not None and takes_text and (codes < 0).any():
            return cells.astype(object).mask(codes < 0, self.blank)
        return cells

    def notes(self) -> list[Note]:
        """Say how the column was read."""
        notes = [Note(f"Column {self.name!r} is read as {self._reading()}.", "quantity")]
        if self.strays:
            text = f"In column {self.name!r}, these are read as gaps: {listing(self.strays)}."
            notes.append(Note(text, "stray_text", "caution"))
        return notes

    def _is_unreadable(self, cell: Any) -> bool:
        """A new word is a gap like the known ones; a value in another form is not."""
        return cell not in self.strays and not is_word(cell)

    def _read(self, cells: pd.Series) -> Floats:
        raise NotImplementedError

    def _write(self, numbers: Floats, example: pd.Series) -> pd.Series:
        raise NotImplementedError

    def _reading(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Numbers(Quantity):
    """Numbers that are stored as categories or as text."""

    open_ends: Mapping[float, str] = field(default_factory=dict)  # such as 64: "64 or older"

    def _read(self, cells: pd.Series) -> Floats:
        return _as_numbers(cells)

    def _write(self, numbers: Floats, example: pd.Series) -> pd.Series:
        cell = example.iloc[0]
        written = pd.Series(numbers)
        if isinstance(cell, str):
            spell = str if cell.endswith(".0") else "{:.15g}".format
            written = written.astype(object).map(spell)
        elif types.is_integer(cell) and (numbers % 1 == 0).all():
            written = written.astype(np.int64)
        if example.dtype.kind == "O" and self.open_ends:
            ends = pd.Series(numbers).map(self.open_ends)
            return written.astype(object).mask(ends.notna(), ends)
        return written

    def _reading(self) -> str:
        ends = "".join(f", {text!r} as {number:.15g}" for number, text in self.open_ends.items())
        return f"numbers{ends}. If they are codes, give it the kind 'categorical' in `mechanisms`"


@dataclass(frozen=True, eq=False, kw_only=True)
class Dates(Quantity):
    """Dates, periods or durations, counted in days, or in months where all fall on one day."""

    text_format: str | None = None
    day_of_month: int | None = None  # where months are counted; 0 is the last day

    def _read(self, cells: pd.Series) -> Floats:
        moments = self.moments(cells)
        if moments.dtype.kind == "m":
            return np.asarray(moments / _DAY)
        if self.day_of_month is None:
            return np.asarray((moments - _DAY_ZERO) / _DAY)
        moments = moments - (self.day_of_month - 1) * _DAY
        months = moments.astype("M8[M]")
        share = (moments - months) / ((months + 1).astype("M8[ms]") - months)
        return np.asarray((months - _MONTH_ZERO) / np.timedelta64(1, "M") + share)

    def moments(self, cells: pd.Series) -> Any:
        """Read cells as NumPy times on the training table's clock, with NaT for the rest."""
        cells = cells.mask(cells.isin(self.strays)) if self.strays else cells
        if _holds_durations(self.example):
            return pd.to_timedelta(cells, errors="coerce").to_numpy("m8[ms]")
        if isinstance(cells.dtype, pd.DatetimeTZDtype) or types.is_datetime64_dtype(cells):
            dates = cells
        elif isinstance(cells.dtype, pd.PeriodDtype):
            dates = cells.dt.to_timestamp()
        elif self.text_format is not None and types.infer_dtype(cells) == "string":
            dates = parse_dates(cells.astype(object), self.text_format)
        else:
            cells = cells.astype(object)
            is_date = [isinstance(cell, date | np.datetime64) for cell in cells]
            aware = any(getattr(cell, "tzinfo", None) for cell in cells)
            dates = pd.to_datetime(cells.where(is_date), errors="coerce", utc=aware)
        if dates.dt.tz is not None:
            dates = dates.dt.tz_convert(self._zone).dt.tz_localize(None)
        return dates.to_numpy("M8[ms]")

    def times(self, numbers: pd.Series) -> pd.Series:
        """Write numbers as whole days that pandas can plot, however the column is stored."""
        plain = self.example if _holds_durations(self.example) else pd.Series([pd.Timestamp(0)])
        return replace(self, blank=None).cells(numbers, plain).dt.round("D")

    @property
    def _zone(self) -> Any:
        return getattr(self.example.iloc[0], "tzinfo", None) or "UTC"

    def _write(self, numbers: Floats, example: pd.Series) -> pd.Series:
        """Turn distinct numbers into cells of the type that `example` has."""
        if _holds_durations(example):
            return pd.Series(_times(numbers, _DAY))
        if self.day_of_month is None:
            dates = pd.Series(_DAY_ZERO + _times(numbers, _DAY))
        else:
            months = _MONTH_ZERO + np.floor(numbers).astype(np.int64)
            into = _times(numbers % 1, (months + 1).astype("M8[ms]") - months)
            dates = pd.Series(months + into + (self.day_of_month - 1) * _DAY)
        cell = example.iloc[0]
        if isinstance(cell, str):
            in_zone = dates.dt.tz_localize("UTC") if "%z" in str(self.text_format) else dates
            return in_zone.dt.strftime(self.text_format).astype(object)
        if isinstance(cell, pd.Period):
            return dates.dt.to_period(cell.freq)
        if type(cell) is date:
            return dates.dt.date
        if (zone := getattr(cell, "tzinfo", None)) is not None:
            summer = np.ones(len(dates), dtype=bool)  # settles the hour that clocks repeat
            dates = dates.dt.tz_localize(self._zone, ambiguous=summer, nonexistent="shift_forward")
            return dates.dt.tz_convert(zone)
        return dates

    def _reading(self) -> str:
        kind = "durations" if _holds_durations(self.example) else "dates"
        return f"{kind}, and counted in {'days' if self.day_of_month is None else 'months'}"


def read_quantity(
    values: pd.Series, *, codes_too: bool = False, dates: bool = True
) -> Quantity | None:
    """Find how a column stands for numbers. Plain numbers and labels give None.

    With `codes_too`, the caller knows that it is a quantity, however few its values are. Without
    `dates`, only numbers are looked for.
    """
    if is_labels(values) or values.dtype.kind in "iufbc":
        return None
    try:
        codes, cells = _distinct(values)
    except TypeError:  # cells such as lists, which cannot be compared
        return None
    if cells.empty:
        return None
    counts = np.bincount(codes[codes >= 0])
    found: Quantity | None = _dates(values.name, cells, codes_too) if dates else None
    found = found or _numbers(values, cells, codes_too)
    if found is None or not found.strays:
        return found
    rows = {stray: counts[(cells == stray).argmax()] for stray in found.strays}
    strays = tuple(sorted(rows, key=lambda stray: (-rows[stray], str(stray))))
    blank = strays[0] if rows[strays[0]] > (codes < 0).sum() else None
    return replace(found, strays=strays, blank=blank)


def read_quantities(table: pd.DataFrame) -> tuple[Quantity, ...]:
    """Find the `Quantity` of each column that has one."""
    return tuple(filter(None, (read_quantity(values) for _, values in table.items())))


def with_numbers(table: pd.DataFrame, quantities: Iterable[Quantity] | None = None) -> pd.DataFrame:
    """Copy a table with `quantities` as plain numbers; by default, all that it is found to hold."""
    table = table.copy(deep=False)
    for quantity in read_quantities(table) if quantities is None else quantities:
        if quantity.name in table.columns:
            table[quantity.name] = quantity.numbers(table[quantity.name])
    return table


def with_amounts(table: pd.DataFrame, but: Collection[Hashable] = ()) -> pd.DataFrame:
    """Copy a table with its numbers as plain numbers. Dates, and the columns `but`, stay."""
    columns = (values for name, values in table.items() if name not in but)
    found = (read_quantity(values, dates=False) for values in columns)
    return with_numbers(table, filter(None, found))


def mostly_numbers(labels: Iterable[Any]) -> bool:
    """Whether over two labels, and over half of them, are numbers or texts of numbers."""
    numeric = ~np.isnan(_as_numbers(pd.Series(list(labels), dtype=object)))
    return bool(numeric.sum() > 2 and numeric.mean() > 0.5)


def _dates(name: Hashable, cells: pd.Series, codes_too: bool) -> Dates | None:
    """Recognise distinct cells as dates or durations, and choose the unit to count them in."""
    if cells.dtype.kind in "mM":
        strays = cells[cells.dt.year == 9999] if cells.dtype.kind == "M" else cells[:0]
    else:
        strays = cells[[is_word(cell) or _is_never(cell) for cell in cells]]
    dated = cells.drop(strays.index)
    if dated.empty or len(strays) > MOST_STRAYS:
        return None
    text_format = None
    if types.infer_dtype(dated) == "string":
        readings = date_readings(dated) if len(dated) > 2 or codes_too else {}
        if not readings:
            return None
        text_format, *others = readings
        if others:
            raise InputError(
                f"Column {name!r} holds dates such as {dated.iloc[0]!r}, in which the day or the "
                "month could be first. Convert them with `pd.to_datetime(..., dayfirst=...)`."
            )
    elif dated.dtype.kind not in "mM" and types.infer_dtype(dated) not in _TIMES_HELD:
        return None
    found = Dates(name=name, example=dated.iloc[:1], strays=tuple(strays), text_format=text_format)
    moments = pd.Series(found.moments(dated))
    if moments.dtype.kind == "m" or (moments != moments.dt.normalize()).any():
        return found
    if moments.dt.is_month_end.all():
        return replace(found, day_of_month=0)
    day = int(moments.dt.day.iloc[0])
    return replace(found, day_of_month=day) if (moments.dt.day == day).all() else found


def _numbers(values: pd.Series, cells: pd.Series, codes_too: bool) -> Numbers | None:
    numbers = _as_numbers(cells)
    read = ~np.isnan(numbers)
    ends = np.array([isinstance(cell, str) and open_end(cell) is not None for cell in cells]) & read
    plain, strays = cells[read & ~ends], cells[~read]
    if plain.empty or len(strays) > MOST_STRAYS:
        return None
    if not isinstance(values.dtype, pd.CategoricalDtype) and all(map(_is_number, cells)):
        return None
    if not codes_too and _are_codes(values, plain, strays, numbers[read]):
        return None
    # The example shows whether whole numbers are written with a decimal point.
    example = plain.iloc[[int(np.argmax([str(cell).endswith(".0") for cell in plain]))]]
    open_ends = dict(zip(numbers[ends].tolist(), cells[ends], strict=True))
    return Numbers(name=values.name, example=example, strays=tuple(strays), open_ends=open_ends)


def _are_codes(values: pd.Series, plain: pd.Series, strays: pd.Series, numbers: Floats) -> bool:
    """Whether the numbers in a column of categories or text are meant as labels."""
    few = len(numbers) <= FEW_LABELS
    if len(numbers) <= max(2, len(strays)) or any(_PADDED.match(str(cell)) for cell in plain):
        return True
    if any(_BAND.search(str(cell)) for cell in strays):
        return True
    if few and (len(set(numbers)) < len(numbers) or not all(map(is_word, strays))):
        return True
    if len(plain) < values.nunique():  # a stray or an open end explains why it is no number
        return False
    if types.infer_dtype(plain) == "string":
        return few or not any("." in cell for cell in plain)
    return few and types.infer_dtype(plain) == "integer"


def _distinct(values: pd.Series) -> tuple[Any, pd.Series]:
    """Give each row's code, -1 for an empty cell, and the distinct cells without `category`."""
    codes, cells = pd.factorize(values)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.categories.take(cells.codes)
    return codes, pd.Series(cells, dtype=cells.dtype)


def _as_numbers(cells: pd.Series) -> Floats:
    if types.is_any_real_numeric_dtype(cells):
        return np.asarray(cells.to_numpy(dtype=float))

    def number(cell: Any) -> float:
        if isinstance(cell, str) and not is_word(cell) and "_" not in cell:
            try:
                return float(open_end(cell) or cell)
            except ValueError:
                return np.nan
        return float(cell) if _is_number(cell) else np.nan

    return np.array([number(cell) for cell in cells], dtype=float)


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Number) and not isinstance(cell, bool | complex | np.timedelta64)


def is_word(cell: Any) -> bool:
    """Whether a cell is a text without digits. One of Excel's errors has a digit."""
    return isinstance(cell, str) and (cell == "#DIV/0!" or not any(map(str.isdigit, cell)))


def _is_never(cell: Any) -> bool:
    """Databases write 31 December 9999 for a date that has not come."""
    if isinstance(cell, str):
        return bool(re.search(r"\b9999\b", cell.partition(":")[0]))
    return getattr(cell, "year", 0) == 9999


def _holds_durations(cells: pd.Series) -> bool:
    return bool(cells.dtype.kind == "m" or types.infer_dtype(cells) == "timedelta")


def _times(numbers: Floats, unit: Any) -> Any:
    """Multiply a NumPy duration in milliseconds, rounding where NumPy would cut off."""
    return np.round(numbers * (unit / np.timedelta64(1, "ms"))).astype("m8[ms]")
