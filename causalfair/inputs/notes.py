"""What a result says beside its figures. Code selects notes by kind or severity, never by words."""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

from causalfair.inputs.errors import warn

Severity: TypeAlias = Literal["info", "caution", "warning"]

_DETAILS = "The details quote the data, so only the analyst's copy has them."
# The kinds of note that can quote a cell or name a row, with what a published copy says instead.
_QUOTING = {
    "failed_candidate": "A candidate failed.",
    "gaps_read": "Some cells are gaps, or were read as gaps.",
    "labels_rewritten": "The model is given some labels in the form that it learnt.",
    "leading_zeros": "A column with leading zeros is read as numbers, and may hold codes.",
    "model_inputs": "The table may differ from the model's training data, which can change scores.",
    "not_computed": "A measure could not be computed.",
    "out_of_range": "A column is set outside its training range, so effects are extrapolated.",
    "outcome_not_used": "The outcome is not used.",
    "skipped_lines": "Some lines were skipped as headers, units, totals or remarks.",
    "spellings": "Labels that are spelled nearly alike are read as one.",
    "stray_text": "Some texts among numbers are read as gaps.",
    "totals": "Some lines look like subtotals, but are read as people.",
    "unit": "A column with a unit is read as numbers.",
    "unspecified": "An earlier release left a note.",
}


class Note(str):
    """One of a result's `notes`: a string that also says what it is about and how much it matters.

    Attributes
    ----------
    kind : str
        A name that stays when the wording changes, such as ``"extrapolation"``.
    severity : {"info", "caution", "warning"}
        ``"info"`` says how a figure was made, ``"caution"`` that one is missing or less sure, and
        ``"warning"`` that the finding may mislead.
    """

    kind: str
    severity: Severity

    def __new__(cls, text: str, kind: str, severity: Severity = "info") -> Self:
        note = super().__new__(cls, text)
        note.kind, note.severity = kind, severity
        return note

    def published(self) -> "Note":
        """Give the note as a copy without individuals has it, quoting no cell."""
        if self.kind not in _QUOTING:
            return self
        return Note(f"{_QUOTING[self.kind]} {_DETAILS}", self.kind, self.severity)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.kind, self.severity)


def warned(text: str, kind: str) -> Note:
    """A note that is also issued as an `AuditWarning`."""
    warn(text)
    return Note(text, kind, "warning")


def of_kind(notes: Iterable[Note], *kinds: str) -> list[Note]:
    return [note for note in notes if note.kind in kinds]


def without(notes: Iterable[Note], *kinds: str) -> list[Note]:
    return [note for note in notes if note.kind not in kinds]
