"""Stamps a stored state with its format, and brings an earlier one up to date as it is opened.

| Format | Written by | Names classes by |
|---|---|---|
| 0 | d13880a, with no stamp | module |
| 1 | 39b8061 | module |
| 2 | 0.2.0 | stable name |
"""

from functools import cache
from typing import Any, Self

from causalfair.storage.imports import STABLE_MODULE, resolve
from causalfair.storage.migrations import MIGRATIONS, State

PICKLE_FORMAT = 2
_STAMP = "_pickle_format"


class Stored:
    """Base of the classes that users store, and of every class that has a migration."""

    def __copy__(self) -> Self:
        """Copy every attribute as it is, including what a pickle would leave out or convert."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> State:
        state: Any = super().__getstate__()
        return {**(state or {}), _STAMP: PICKLE_FORMAT}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        # A class has no stamp in the formats before it became `Stored`, and no migration either.
        found = state.pop(_STAMP, 0)
        if found > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in pickle format {found}, and this "
                f"causalfair reads up to {PICKLE_FORMAT}. Upgrade causalfair."
            )
        for old_format in range(found, PICKLE_FORMAT):
            state = _migrated(self, state, old_format)
        vars(self).update(state)


def _migrated(thing: Stored, state: State, old_format: int) -> State:
    """Bring a state one format forward, by the migrations of its class's bases and then its own."""
    for kind in reversed(type(thing).__mro__):
        if kind.__module__ == STABLE_MODULE and (kind.__qualname__, old_format) in MIGRATIONS:
            change, becomes = MIGRATIONS[kind.__qualname__, old_format]
            state = change(state)
            if becomes is not None:
                object.__setattr__(thing, "__class__", resolve(becomes))
    return state


class _Retired(Stored):
    """Holds the fields of a class that no longer exists, until a migration takes them over."""

    def __new__(cls, *items: Any) -> Any:
        if items:  # only a named tuple is stored as arguments; it opens as a plain tuple
            return items
        return super().__new__(cls)


@cache
def retired_class(name: str) -> type:
    """Return the class as which objects of a retired class open."""
    return type(name, (_Retired,), {"__module__": STABLE_MODULE})
