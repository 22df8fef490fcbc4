"""Class labels and group labels."""

import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct
from causalfair.inputs.errors import InputError, listing, plain, suggestion, warn

# What programs and people write in place of a value. "None" is not among them: it is as often a
# label, such as a religion.
GAP_MARKS = frozenset(
    spelling
    for marks in (
        ("", " ", "?", ".", "-", "--", "–", "—", "\\N", "NaN", "-NaN", "NaT", "NULL", "(null)"),
        ("NA", "N/A", "N.A.", "N.A", "<NA>", "#N/A", "#NA", "#NV", "#N/D"),
        ("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"),
    )
    for mark in marks
    for spelling in (mark, mark.lower(), mark.upper(), mark.capitalize())
)


class Band(str):
    """The label of a range of a quantity, such as "25 to 39". It sorts by where it starts."""

    left: float


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Sort labels: numbers and bins first, then text, and tuples part by part."""

    def key(label: Any) -> tuple[Any, ...]:
        parts = label if isinstance(label, tuple) else (label,)
        starts = (p.left if isinstance(p, pd.Interval | Band) else p for p in parts)
        return tuple(
            (0, p) if isinstance(p, int | float) else (1, str(p)) for p in map(plain, starts)
        )

    return sorted(map(plain, labels), key=key)


def spelled_alike(labels: Iterable[Hashable]) -> list[list[Hashable]]:
    """Find the sets of labels that differ only in case, spaces, a final dot or Unicode form."""
    sets: dict[str, list[Hashable]] = {}
    for label in labels:
        text = unicodedata.normalize("NFKC", spoken(label)).casefold()
        sets.setdefault(" ".join(text.split()).rstrip(".\0") or text, []).append(label)
    return [alike for alike in sets.values() if len(alike) > 1]


def gap_marks_among(labels: Iterable[Any]) -> list[str]:
    """Pick the labels that are usual marks for a gap, such as "NA". Beside "+", "-" is a class."""
    texts = {label: label.strip() for label in labels if isinstance(label, str)}
    marks = GAP_MARKS - {"-"} if "+" in texts.values() else GAP_MARKS
    return [label for label, text in texts.items() if text in marks]


def warn_of_gap_marks(source: str, marks: Sequence[str], role: str) -> None:
    """Warn where marks for a gap reach a method that counts them as a group or a class."""
    if marks:
        warn(f"In {source}, {listing(marks)} counts as a {role}. If it marks a gap, make it one.")


def positive_label(labels: Iterable[Hashable], pos_label: Hashable | None, source: str) -> Hashable:
    """Choose the positive class: `pos_label`, or 1 where the labels leave no doubt."""
    known = sorted_labels(set(labels))
    conventional = set(known) <= {0, 1} or set(known) <= {-1, 1}
    if pos_label is None:
        if conventional:
            return 1
        raise InputError(
            f"The positive class of {source} is unclear: the labels are {listing(known)}. "
            "Pass `pos_label`."
        )
    if pos_label not in known and not (conventional and len(known) == 1 and pos_label in (0, 1)):
        raise InputError(
            f"`pos_label={pos_label!r}` is not among the labels of {source}: "
            f"{listing(known)}.{suggestion(pos_label, known)}"
        )
    doubtful = gap_marks_among(known) + [label for label in known if label == "None"]
    warn_of_gap_marks(source, [label for label in doubtful if label != pos_label], "class")
    return pos_label


def indicator(values: pd.Series, label: Hashable) -> Floats:
    """Give 1.0 where a value equals the label, and else 0.0."""
    codes, levels = pd.factorize(values)
    matches: Floats = np.array([level == label for level in levels], dtype=float)[codes]
    return matches


def grade_levels(values: pd.Series, grades: Sequence[Hashable], source: str) -> Ints:
    """Give each value's position among the grades, and refuse one that is none of them."""
    codes, seen = pd.factorize(values, use_na_sentinel=False)
    if unknown := [label for label in map(plain, seen) if label not in grades]:
        raise InputError(
            f"`grades` lacks {listing(unknown, 4)}, from {source}.{suggestion(unknown[0], grades)} "
            "List every class, worst first. To name the bands of a score, pass `threshold` too."
        )
    levels: Ints = np.array([grades.index(plain(label)) for label in seen], dtype=np.intp)[codes]
    return levels


def group_codes(groups: pd.DataFrame) -> tuple[Ints, list[Hashable]]:
    """Give each row's group, and the sorted labels: tuples where there are several columns."""
    if not groups.shape[1]:
        return np.zeros(len(groups), dtype=np.intp), [()]
    first, codes = distinct((values for _, values in groups.items()), len(groups))
    rows = zip(*(values.iloc[first].tolist() for _, values in groups.items()), strict=True)
    seen = [group_label(row) for row in rows]
    labels = sorted_labels(seen)
    position = {label: i for i, label in enumerate(labels)}
    return np.array([position[label] for label in seen])[codes], labels


def group_label(parts: Sequence[Hashable]) -> Hashable:
    return plain(parts[0]) if len(parts) == 1 else tuple(map(plain, parts))


def group_index(labels: Sequence[Hashable], columns: Sequence[Hashable]) -> pd.Index:
    if len(columns) > 1:
        return pd.MultiIndex.from_tuples(labels, names=columns)
    return flat_index(labels).rename(columns[0])


def flat_index(labels: Iterable[Hashable]) -> pd.Index:
    """Build an index in which a tuple is one label."""
    return pd.Index(list(labels), tupleize_cols=False)


def spoken(label: Hashable) -> str:
    """Write a group's label for use in a sentence."""
    return " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def called(label: Hashable, quantities: Sequence[Hashable] = ()) -> str:
    """Name a group: "group A", or "age 45" where `quantities` names the label's parts."""
    if not quantities:
        return f"group {spoken(label)}"
    parts = label if isinstance(label, tuple) else (label,)
    return " and ".join(f"{name} {part}" for name, part in zip(quantities, parts, strict=True))


def within(label: Hashable, quantities: Sequence[Hashable] = ()) -> str:
    """Say where people are: "in group A", or "with age 45"."""
    return f"{'with' if quantities else 'in'} {called(label, quantities)}"


def find_group(label: object, known: Sequence[Hashable], where: str) -> int:
    if label not in known:
        raise InputError(
            f"{plain(label)!r} is not a group of {where}. The groups are "
            f"{listing(sorted_labels(known), 30)}.{suggestion(label, known)}"
        )
    return known.index(label)
