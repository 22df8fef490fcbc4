"""Finding the columns that a command names in a file's header."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from causalfair.inputs.errors import InputError, listing


@dataclass(frozen=True)
class Wanted:
    """The columns that a command needs, as the user and the model write them."""

    names: Sequence[str]
    inputs: Sequence[str] = ()
    spell: Callable[[str], str] = str  # how the model's library rewrites a name

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.inputs]))


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _loosely(name: str) -> str:
    return re.sub("[_-]", " ", folded(name))


_LIKENESSES = (str, partial(unicodedata.normalize, "NFC"), folded, _loosely)


def fitting(names: Iterable[str], header: Sequence[str]) -> dict[str, list[str]]:
    """For each name, the header's names that come closest to being it. There may be none."""
    found: dict[str, list[str]] = {name: [] for name in names}
    for likeness in _LIKENESSES:
        if all(found.values()):
            break
        by_form: dict[str, list[str]] = {}
        for column in dict.fromkeys(header):
            by_form.setdefault(likeness(column), []).append(column)
        found = {name: fits or by_form.get(likeness(name), []) for name, fits in found.items()}
    return found


def absent(names: Iterable[str], header: Sequence[str]) -> list[str]:
    return [name for name, fits in fitting(names, header).items() if not fits]


def locate(names: Iterable[str], header: Sequence[str]) -> dict[str, str]:
    """The header's name for each of `names`, none of which is absent."""
    found = fitting(names, header)
    for name, fits in found.items():
        if len(fits) > 1:
            raise InputError(f"{name!r} could be any of the columns {listing(fits)}. Name one.")
    return {name: fits[0] for name, fits in found.items()}


def agree(wanted: Wanted, header: Sequence[str]) -> dict[str, str]:
    """The one name by which each column goes from here on: the user's, if the model takes it."""
    located = locate(wanted.all, header)
    chosen: dict[str, str] = {}
    check_distinct("The model", {name: located[name] for name in wanted.inputs})
    for name in wanted.all:
        chosen.setdefault(located[name], name)
    for name in wanted.inputs:
        column = located[name]
        own = [other for other in wanted.names if located[other] == column]
        chosen[column] = next((n for n in (*own, column) if wanted.spell(n) == name), name)
    return {name: chosen[column] for name, column in located.items()}


def check_distinct(owner: str, columns: dict[str, str]) -> None:
    first: dict[str, str] = {}
    for name, column in columns.items():
        if first.setdefault(column, name) != name:
            raise InputError(
                f"{owner} has both {first[column]!r} and {name!r}, and one column of the data "
                "fits both."
            )
