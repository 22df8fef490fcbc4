"""Reading columns of text as numbers, dates, truth values or labels, or saying why not."""

import re
from argparse import Namespace
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unicodedata import category, normalize

import pandas as pd

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import GAP_MARKS, gap_marks_among, spelled_alike
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.quantities import (
    FEW_LABELS,
    MOST_STRAYS,
    as_labels,
    date_readings,
    is_word,
    open_end,
    parse_dates,
)

_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−\xa0\u202f\u2009\u2019", "-   '"
)
_CURRENCY_CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW "
    "MXN MYR NGN NOK NZD PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR "
    "Fr. Ft Kč kr. kr lei Rp Rs. Rs zł"
)
_SIGNS = "".join(c for c in map(chr, range(0x10000)) if category(c) == "Sc")
_CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|{'|'.join(map(re.escape, _CURRENCY_CODES.split()))}"
_NUMERAL = re.compile(
    rf"(?P<signs>[-+(]?)(?:(?P<before>{_CURRENCY}|%) *(?P<inner>[-(]?))?"
    r"(?P<digits>[.,]?[0-9](?:[.,' ]?[0-9])*+[.,]?)(?:[eE](?P<exponent>[-+]?[0-9]{1,3}))?"
    rf"(?P<closing>[-)]?)(?: ?(?P<after>{_CURRENCY}|%|°?[^\W\d_]{{1,12}})(?P<last>\)?))?"
)
_NEGATIVE = {("", ""): False, ("+", ""): False, ("-", ""): True, ("", "-"): True, ("(", ")"): True}
_DIGITS = {
    mark: re.compile(
        # In threes, or in the Indian way: 12,34,567.
        rf"([0-9]*|[1-9][0-9]{{0,2}}([{other}' ][0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}})"
        rf"(?:[{mark}]([0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
_BAND = re.compile(r"\d+ ?([-–]|to) ?\d+")
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_PADDED = re.compile(r"0[0-9]+")
_TRUTH = {"true": True, "false": False}

Numbers = dict[str, float]


class Numeral(NamedTuple):
    """A number whose decimal mark is not yet known."""

    digits: str
    exponent: int
    negative: bool
    unit: str

    def value(self, decimal: str, shift: int = 0) -> float | None:
        """Give the number, or None if it does not fit that mark. `shift` moves a percentage."""
        found = _DIGITS[decimal].fullmatch(self.digits)
        if found is None or decimal in found[1]:
            return None
        whole = found[1] if found[1].isdigit() else re.sub("[^0-9]", "", found[1])
        sign, shift = "-" if self.negative else "", shift if self.unit == "%" else 0
        return float(f"{sign}0{whole}.{found[4] or 0}e{self.exponent + shift}")


def read_numeral(text: str) -> Numeral | None:
    """Read a number as people type it: grouped, signed as accountants do, or with a unit."""
    found = _NUMERAL.fullmatch(text if text.isascii() else text.translate(_FORMS))
    if found is None:
        return None
    signs, before, inner, digits, exponent, closing, after, last = found.groups("")
    negative = _NEGATIVE.get((signs + inner, closing + last))
    if negative is None:
        return None
    return Numeral(digits, int(exponent or 0), negative, f"{before} {after}".strip())


def _is_money(unit: str) -> bool:
    return bool(re.fullmatch(f"(?:{_CURRENCY})(?: (?:{_CURRENCY}))?", unit))


@dataclass(frozen=True)
class Conventions:
    """What the flags and the model say about a file's cells."""

    flags: Namespace
    separator: str  # with semicolons, 1.234 may be a thousand and more; a workbook has none
    labelled: Collection[str]  # columns that hold labels, whatever they look like
    exact: Collection[str]  # those of them whose spellings are not merged
    counted: Collection[str]  # groups, decisions and outcomes, among which "NA" is no label
    inputs: Collection[str]  # of a saved model, to which a column's scale matters
    missing: Mapping[str, list[str]]  # the user's marks for a gap, by column

    def gaps_among(self, name: str, texts: Collection[str]) -> list[str]:
        """Pick the texts that are gaps. The mark -999 also covers -999.0 and -$999.00."""
        marks = [*self.missing[name], *gap_marks_among(texts if name in self.counted else ())]
        codes = {_code(mark) for mark in marks} - {None}
        return [text for text in texts if text in marks or (codes and _code(text) in codes)]

    def merged(self, name: str, counts: pd.Series) -> tuple[dict[Hashable, Hashable], list[Note]]:
        """Map each rarer spelling of a label to the commonest. `counts` are rows by label."""
        texts = counts.sort_values(ascending=False, kind="stable").index
        alike = spelled_alike(label for label in texts if isinstance(label, str))
        if name in self.exact or not alike:
            return {}, []
        merged = "; ".join(f"{listing(others, 3)} as {first!r}" for first, *others in alike[:5])
        text = f"Column {name!r} has labels that are spelled nearly alike, and reads {merged}."
        usual = {other: first for first, *others in alike for other in others}
        return usual, [Note(f"{text} To keep them apart, pass --categorical.", "spellings")]


def interpret(cells: pd.DataFrame, conventions: Conventions) -> tuple[pd.DataFrame, list[Note]]:
    """Read stripped texts, indexed by their line, as a table."""
    columns = {name: _Column(name, texts, conventions) for name, texts in cells.items()}
    proven = {mark for c in columns.values() if len(c.readings) == 1 for mark in c.readings}
    usual = proven.pop() if len(proven) == 1 and conventions.separator else None
    table = pd.DataFrame({name: column.values(usual) for name, column in columns.items()})
    return table, [note for column in columns.values() for note in column.notes]


class _Column:
    """One column's distinct texts, and the readings that fit them all."""

    def __init__(self, name: str, cells: pd.Series, conventions: Conventions) -> None:
        self.name, self.cells, self.conventions = name, cells, conventions
        self.labelled, self.flags = name in conventions.labelled, conventions.flags
        self.notes: list[Note] = []
        distinct = cells.unique()
        self.marks = {"", *conventions.gaps_among(name, distinct)}
        self.texts = [text for text in distinct if text not in self.marks]
        # These count only if the column is no set of labels, among which "NA" may be one.
        self.recorded = [t for t in self.texts if t not in GAP_MARKS and t.lower() != "none"]
        self.strays = [] if self.labelled else self._strays()
        self.recorded = [text for text in self.recorded if text not in self.strays]
        self.numerals = {} if self.labelled else _numerals(self.recorded)
        self.readings = self._readings()

    def values(self, usual_mark: str | None) -> pd.Series:
        """Read the column. `usual_mark` is the decimal mark that the file's other columns prove."""
        if self.readings:
            values = _whole(self.cells.map(self._numbers(usual_mark)))
        elif self._holds_truth():
            values = self.cells.map({text: _TRUTH[text.lower()] for text in self.recorded})
        elif not self.labelled and (dates := self._dates()) is not None:
            values = self.cells.map(dates)
        else:
            values = self._labels()
        if len(gaps := self.cells[values.isna()]):
            guessed = gaps.isin(self.strays).any()
            self.notes.append(gap_note(self.name, len(gaps), gaps.unique(), guessed))
        return values

    def _strays(self) -> list[str]:
        """Find a few words, such as "Refused", that stand among values and so mark gaps."""
        words = [t for t in self.recorded if is_word(t) and not re.match(r"(?i)[-+]?(inf|∞)", t)]
        n_values = len(self.recorded) - len(words)
        rare = n_values > max(2, len(words)) or self.cells.isin(words).mean() < 0.1
        return words if rare and n_values > 1 and len(words) <= MOST_STRAYS else []

    def _holds_truth(self) -> bool:
        texts = self.texts if self.labelled else self.recorded
        return bool(texts) and all(text.lower() in _TRUTH for text in texts)

    def _readings(self) -> dict[str, Numbers]:
        """Give each text's number, for each decimal mark that fits the whole column."""
        if not self.numerals or len(self.numerals) < len(self.recorded):
            return {}
        shift = 0 if self.flags.percent == "points" else -2
        readings: dict[str, Any] = {
            mark: {text: numeral.value(mark, shift) for text, numeral in self.numerals.items()}
            for mark in self.flags.decimal or ".,"
        }
        return {mark: found for mark, found in readings.items() if None not in found.values()}

    def _numbers(self, usual_mark: str | None) -> Numbers:
        """Choose among the readings, and note units, top codes and leading zeros."""
        unit = self._unit()
        numbers, *others = self.readings.values()
        if others and (text := next((t for t in numbers if numbers[t] != others[0][t]), None)):
            numbers = self.readings[self._decimal_mark(text, unit, usual_mark)]
        if unit:
            self._note_unit(unit, numbers)
        if ends := ", ".join(f"{t!r} as {numbers[t]:.15g}" for t in numbers if open_end(t)):
            self.notes.append(Note(f"Column {self.name!r} is read as numbers, {ends}.", "open_end"))
        if padded := [text for text in numbers if _PADDED.fullmatch(text)]:
            message = (
                f"Column {self.name!r} is read as numbers, {padded[0]!r} as "
                f"{numbers[padded[0]]:.15g}. If these are codes, pass --categorical {self.name!r}."
            )
            merges = len(set(numbers.values())) < len(numbers)
            kind = "leading_zeros"
            self.notes.append(warned(message, kind) if merges else Note(message, kind, "caution"))
        return numbers

    def _unit(self) -> str:
        """Find the column's one unit. Zero needs none, nor does a sum among others of money."""
        numbers = next(iter(self.readings.values()))
        first: dict[str, str] = {}
        for text, numeral in self.numerals.items():
            if numeral.unit or numbers[text]:
                first.setdefault(numeral.unit, text)
        if any(map(_is_money, first)):
            first.pop("", None)
        if len(first) > 1:
            one, other, *_ = first.values()
            raise InputError(
                f"Line {self._line(other)}: column {self.name!r} holds {other!r}, and line "
                f"{self._line(one)} holds {one!r}. Write them in one unit, or pass --categorical "
                f"{self.name!r} if these are labels."
            )
        return next(iter(first), "")

    def _decimal_mark(self, text: str, unit: str, usual_mark: str | None) -> str:
        """Choose the mark for a column such as 1,234 or 1.234, whose own digits do not say."""
        written = "," if "," in self.numerals[text].digits else "."
        thousands = ",.".replace(written, "")
        if _is_money(unit):
            # Sums have two decimals, but a price may have three: $3.499, or 1,799 € in Europe.
            if unit[-1] in "$£":
                price = written == "."
            else:
                price = written == (
                    usual_mark or ("," if self.conventions.separator == ";" else "")
                )
            if not price:
                return thousands
        if usual_mark:
            return usual_mark
        digits = [numeral.digits for numeral in self.numerals.values()]
        # A program writes 866.000 and 12.500, or 866 and 12.5, but not 866 and 12.500.
        grouped = any(map(str.isdigit, digits)) and any("." in d and d[-1] == "0" for d in digits)
        plain = not (grouped or _is_money(unit) or any("," in each for each in digits))
        if plain and self.conventions.separator not in (";", ""):
            return "."
        raise InputError(
            f"Line {self._line(text)}: {text!r} in column {self.name!r} could be "
            f"{self.readings['.'][text]:g} or {self.readings[','][text]:g}. Pass --decimal . or "
            "--decimal ,"
        )

    def _note_unit(self, unit: str, numbers: Numbers) -> None:
        text = max((t for t in numbers if self.numerals[t].unit), key=lambda t: abs(numbers[t]))
        message = f"Column {self.name!r} is read as numbers, {text!r} as {numbers[text]:.15g}."
        if unit == "%" and not self.flags.percent and self.name in self.conventions.inputs:
            advice = "Pass --percent fraction or --percent points, as the model was trained."
            self.notes.append(warned(f"{message} {advice}", "unit"))
        else:
            self.notes.append(Note(message, "unit"))

    def _dates(self) -> pd.Series | None:
        """Give each text's date, if the column holds dates. Groups and decisions never do."""
        first = date_readings(self.recorded[:1]) or date_readings(self.recorded[1:2])
        if self.name in self.conventions.counted or not first:
            return None
        readings = date_readings(self.recorded)
        if not readings:
            texts = pd.Series(self.recorded, dtype=object)
            odd = min((texts[parse_dates(texts, form).isna()] for form in first), key=len)
            if 2 * len(odd) <= len(texts) and not any(map(_BAND.fullmatch, odd)):
                raise self._unreadable(odd.iloc[0], "dates")
            return None  # such as school years: 2011-12, 2012-13
        start = {"day-first": "%d", "month-first": "%m", None: ""}[self.flags.date_order]
        dates, *others = [readings[f] for f in readings if f.startswith(start)] or readings.values()
        if others:
            text = (dates != others[0]).idxmax()
            raise InputError(
                f"Line {self._line(text)}: {text!r} in column {self.name!r} could be "
                f"{dates[text]:%d %B} or {others[0][text]:%d %B}. Pass --date-order day-first or "
                "--date-order month-first."
            )
        return dates

    def _labels(self) -> pd.Series:
        if not self.texts:
            raise InputError(f"Column {self.name!r} holds no values.")
        if not self.labelled:
            self._refuse_spoilt_numbers()
        # Only a model can tell two Unicode forms of a text apart.
        form = str if self.name in self.conventions.inputs else partial(normalize, "NFC")
        codes = _codes(self.texts) if self.labelled else {}
        labels = self.cells.map(codes or {text: form(text) for text in self.texts})
        usual, notes = self.conventions.merged(self.name, labels.value_counts())
        self.notes += notes
        return as_labels(labels.replace(usual)) if self.labelled else labels.replace(usual)

    def _refuse_spoilt_numbers(self) -> None:
        """Stop where one odd cell would turn a quantity into labels without an order."""
        others = set(self.recorded) - set(self.numerals)
        bands = all(_BAND.fullmatch(text) or open_end(text) for text in others)
        if others and bands and 0 < len(self.numerals) <= FEW_LABELS:
            message = f"Column {self.name!r} holds bands such as {min(others)!r}"
            self.notes.append(Note(f"{message}, so is read as labels without an order.", "bands"))
        elif 2 * len(self.numerals) > len(self.recorded):
            faults = (
                [t for t in self.recorded if not (n := self.numerals.get(t)) or n.value(m) is None]
                for m in self.flags.decimal or ".,"
            )
            given = " with that --decimal" if self.flags.decimal else ""
            raise self._unreadable(min(faults, key=len)[0], f"numbers{given}")

    def _unreadable(self, text: str, kind: str) -> InputError:
        return InputError(
            f"Line {self._line(text)}: column {self.name!r} seems to hold {kind}, but "
            f"{text[:60]!r} is not one. Correct it, name it with --missing if it marks a gap, or "
            f"pass --categorical {self.name!r} if these are labels."
        )

    def _line(self, text: str) -> int:
        return int(self.cells.index[(self.cells == text).argmax()])


def _numerals(texts: list[str]) -> dict[str, Numeral]:
    """Read those of a column's texts that are numbers, and top codes such as "64 or older"."""
    found = {text: numeral for text in texts if (numeral := read_numeral(text))}
    ends = {t: n for t in texts if t not in found and (n := read_numeral(open_end(t) or ""))}
    if len(texts) > FEW_LABELS or set(found.values()).isdisjoint(ends.values()):  # not 2 and >2
        found |= ends if len(found) > len(ends) else {}
    words = {u for u in {n.unit for n in found.values()} if u not in ("", "%") and not _is_money(u)}
    if len(texts) <= FEW_LABELS or len(words) > 2:  # "36 months"; or "12A", "12B" and "12C"
        found = {text: numeral for text, numeral in found.items() if numeral.unit not in words}
    if all(text.startswith("(") for text in found):  # numbered answers, not debts
        return {}
    return found


def _whole(values: pd.Series) -> pd.Series:
    whole = values.notna().all() and values.abs().max() < 2**53 and (values % 1 == 0).all()
    return values.astype("int64" if whole else float)


def _codes(texts: list[str]) -> dict[str, Any]:
    """Read codes as numbers, if nothing typed is lost by it: 01 is not 1, nor is 1.10 1.1."""
    numbers = {text: float(text) for text in texts if _PLAIN.fullmatch(text) and len(text) < 16}
    if len(set(numbers.values())) < len(texts):
        return {}
    whole = all(number.is_integer() for number in numbers.values())
    return {text: int(number) if whole else number for text, number in numbers.items()}


def _code(text: str) -> float | None:
    numeral = read_numeral(text)
    if numeral is None or _PADDED.fullmatch(text) or (numeral.unit and not _is_money(numeral.unit)):
        return None
    value = numeral.value(".")
    return numeral.value(",") if value is None else value


def gap_note(name: str, count: int, marks: Collection[str] = (), guessed: bool = False) -> Note:
    """Count a column's gaps. It is a caution where words other than the usual marks were taken."""
    text = f"Column {name!r} has {count:,} {'gap' if count == 1 else 'gaps'}"
    if len(marks):
        text += f" ({', '.join([repr(mark) if mark else 'empty' for mark in marks][:8])})"
    return Note(f"{text}.", "gaps_read", "caution" if guessed else "info")
