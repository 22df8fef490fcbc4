"""Columns of typed text as numbers, truth values or labels, or a message that says why not."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.cli.tables.numerals import Numeral, is_money, read_numeral
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spelled_alike
from causalfair.inputs.notes import Note, warned

_GAP = re.compile(r"(?i)#?n[/.]?a\.?|<na>|-?nan|null|none|\\N")
_NUMBER_LIKE = re.compile(r"[-−+(]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%$€£¥)]?-?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_BAND = re.compile(r"\d+ ?(\+|[-–] ?\d+|to \d+|or more)|[<>≤≥]=? ?\d+")
_PLAIN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_PADDED = re.compile(r"0[0-9]+")
_TRUTH = {"true": True, "false": False}
_FEW_LABELS = 12  # up to here, texts such as "36 months" are labels

Numbers = dict[str, float]


@dataclass(frozen=True)
class Conventions:
    """What the user has said about a file's cells."""

    decimal: str | None
    separator: str  # with semicolons, 1.234 may be a thousand and more; a workbook has none
    categorical: list[str]
    ignore_case: bool
    missing: Mapping[str, list[str]]  # by column
    percent: str | None
    inputs: Collection[str]  # of a saved model, to which a column's scale matters


def interpret(cells: pd.DataFrame, conventions: Conventions) -> tuple[pd.DataFrame, list[Note]]:
    """`cells` are stripped texts, indexed by their line. An empty one is a gap."""
    columns = {name: _Column(name, texts, conventions) for name, texts in cells.items()}
    proven = {mark for c in columns.values() if len(c.readings) == 1 for mark in c.readings}
    usual = proven.pop() if len(proven) == 1 and conventions.separator else None
    table = pd.DataFrame({name: column.values(usual) for name, column in columns.items()})
    return table, [note for column in columns.values() for note in column.notes]


class _Column:
    def __init__(self, name: str, cells: pd.Series, conventions: Conventions) -> None:
        self.name, self.cells, self.conventions = name, cells, conventions
        self.labelled = name in conventions.categorical
        self.notes: list[Note] = []
        distinct = cells.unique()
        self.marks = {"", *marked(distinct, conventions.missing[name])}
        self.texts = [text for text in distinct if text not in self.marks]
        self.recorded = [text for text in self.texts if not _GAP.fullmatch(text)]
        self.numerals = {} if self.labelled else _numerals(self.recorded)
        self.readings = self._readings()

    def values(self, usual_mark: str | None) -> pd.Series:
        """`usual_mark` is the decimal mark that the file's other columns prove."""
        if self.readings:
            values = _whole(self.cells.map(self._numbers(usual_mark)))
        elif self._holds_truth():
            values = self.cells.map({text: _TRUTH[text.lower()] for text in self.recorded})
        elif self.labelled and (codes := _codes(self.texts)):
            values = self.cells.map(codes).astype("category")
        else:
            values = self._labels()
        if len(gaps := self.cells[values.isna()]):
            self.notes.append(gap_note(self.name, len(gaps), gaps.unique()))
        return values

    def _holds_truth(self) -> bool:
        texts = self.texts if self.labelled else self.recorded
        return bool(texts) and all(text.lower() in _TRUTH for text in texts)

    def _readings(self) -> dict[str, Numbers]:
        """For each decimal mark that fits the whole column, each text's number."""
        if not self.numerals or len(self.numerals) < len(self.recorded):
            return {}
        readings: dict[str, Any] = {}
        shift = 0 if self.conventions.percent == "points" else -2
        for mark in self.conventions.decimal or ".,":
            readings[mark] = {}
            for text, numeral in self.numerals.items():
                readings[mark][text] = value = numeral.value(mark, shift * (numeral.unit == "%"))
                if value is None:
                    del readings[mark]
                    break
        return readings

    def _numbers(self, usual_mark: str | None) -> Numbers:
        unit = self._unit()
        numbers, *others = self.readings.values()
        if others and (text := next((t for t in numbers if numbers[t] != others[0][t]), None)):
            numbers = self.readings[self._decimal_mark(text, unit, usual_mark)]
        if unit:
            self._note_unit(unit, numbers)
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
        """Zero needs none. Nor does a sum among others of one currency."""
        numbers = next(iter(self.readings.values()))
        first: dict[str, str] = {}
        for text, numeral in self.numerals.items():
            if numeral.unit or numbers[text]:
                first.setdefault(numeral.unit, text)
        if any(map(is_money, first)):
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
        """For a column such as 1,234 or 1.234, whose own digits do not say."""
        written = "," if "," in self.numerals[text].digits else "."
        thousands = ",.".replace(written, "")
        if is_money(unit):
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
        plain = not (grouped or is_money(unit) or any("," in each for each in digits))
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
        if unit == "%" and not self.conventions.percent and self.name in self.conventions.inputs:
            advice = "Pass --percent fraction or --percent points, as the model was trained."
            self.notes.append(warned(f"{message} {advice}", "unit"))
        else:
            self.notes.append(Note(message, "unit"))

    def _labels(self) -> pd.Series:
        if not self.labelled:
            self._refuse_spoilt_numbers()
        if not self.texts:
            raise InputError(f"Column {self.name!r} holds no values.")
        labels = self.cells.mask(self.cells.isin(self.marks))
        usual = usual_spellings(self.name, labels.value_counts(), self.conventions.ignore_case)
        return labels.replace(usual) if usual else labels

    def _refuse_spoilt_numbers(self) -> None:
        """One stray cell must not turn a quantity into labels without an order."""
        numeric = [
            text
            for text in self.recorded
            if text in self.numerals or _NUMBER_LIKE.fullmatch(text) or _DATE.fullmatch(text)
        ]
        others = set(self.recorded) - set(numeric)
        if numeric and others and len(numeric) <= _FEW_LABELS and all(map(_BAND.fullmatch, others)):
            message = f"Column {self.name!r} holds bands such as {min(others)!r}"
            self.notes.append(Note(f"{message}, so is read as labels without an order.", "bands"))
            return
        if 2 * len(numeric) <= len(self.recorded):
            # Beside a few numbers, as in a column of 0 and 1, only the rows tell.
            if len(numeric) > 1 and self.cells.isin(numeric).mean() > 0.9:
                stray = listing((text for text in self.texts if text not in numeric), 5)
                message = (
                    f"Column {self.name!r} is read as labels, since it holds {stray} among its "
                    "numbers. If those mark gaps, pass --missing; if not, --categorical."
                )
                self.notes.append(warned(message, "stray_text"))
            return
        faults = (
            [
                t
                for t in self.recorded
                if t not in self.numerals or self.numerals[t].value(m) is None
            ]
            for m in self.conventions.decimal or ".,"
        )
        text = min(faults, key=len)[0]
        raise InputError(
            f"Line {self._line(text)}: column {self.name!r} seems to hold numbers, but "
            f"{text[:60]!r} is not one{' with that --decimal' if self.conventions.decimal else ''}"
            ". Correct it (dates are not read), name it with --missing if it marks a gap, or pass "
            f"--categorical {self.name!r} if these are labels."
        )

    def _line(self, text: str) -> int:
        return int(self.cells.index[(self.cells == text).argmax()])


def _numerals(texts: list[str]) -> dict[str, Numeral]:
    found = {text: numeral for text in texts if (numeral := read_numeral(text))}
    words = {u for u in {n.unit for n in found.values()} if u not in ("", "%") and not is_money(u)}
    if len(texts) <= _FEW_LABELS or len(words) > 2:  # "36 months"; or "12A", "12B" and "12C"
        found = {text: numeral for text, numeral in found.items() if numeral.unit not in words}
    if all(text.startswith("(") for text in found):  # numbered answers, not debts
        return {}
    return found


def _whole(values: pd.Series) -> pd.Series:
    whole = values.notna().all() and values.abs().max() < 2**53 and (values % 1 == 0).all()
    return values.astype("int64" if whole else float)


def _codes(texts: list[str]) -> dict[str, Any]:
    """Codes are numbers only where nothing typed is lost: 01 is not 1, nor is 1.10 1.1."""
    if not all(_PLAIN.fullmatch(text) and len(text) < 16 for text in texts):
        return {}
    numbers = {text: float(text) for text in texts}
    if len(set(numbers.values())) < len(numbers):
        return {}
    whole = all(number.is_integer() for number in numbers.values())
    return {text: int(number) if whole else number for text, number in numbers.items()}


def marked(texts: Iterable[str], marks: list[str]) -> list[str]:
    """The texts that `marks` stand for. The mark -999 also covers -999.0 and -$999.00."""
    codes = {_code(mark) for mark in marks} - {None}
    return [text for text in texts if text in marks or (codes and _code(text) in codes)]


def _code(text: str) -> float | None:
    numeral = read_numeral(text)
    if numeral is None or _PADDED.fullmatch(text) or (numeral.unit and not is_money(numeral.unit)):
        return None
    value = numeral.value(".")
    return numeral.value(",") if value is None else value


def gap_note(name: str, count: int, marks: Collection[Hashable]) -> Note:
    written = [listing([mark]) if mark != "" else "empty" for mark in marks][:5]
    forms = f" ({', '.join(written)})" * bool(written)
    return Note(f"Column {name!r} has {count:,} gap{'s' * (count > 1)}{forms}.", "gaps_read")


def usual_spellings(name: str, counts: pd.Series, ignore_case: bool) -> dict[Hashable, Hashable]:
    """For each rarer spelling of a label, the commonest. Two Unicode forms look the same."""
    texts = counts.sort_values(ascending=False, kind="stable").index
    alike = spelled_alike(label for label in texts if isinstance(label, str))
    for labels in alike:
        if len({unicodedata.normalize("NFC", str(x)) for x in labels}) > 1 and not ignore_case:
            raise InputError(
                f"Column {name!r} holds {listing(labels)}, which differ only in case or spaces, or "
                "in a final dot or Unicode form. Pass --ignore-case to merge them, or rename them "
                "if they are different."
            )
    return {other: first for first, *others in alike for other in others}
