"""What a result says beside its figures. Code selects notes by kind or severity, never by words."""

from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

from causalfair.inputs.errors import warn

Severity: TypeAlias = Literal["info", "caution", "warning"]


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
