"""Pickles that later releases can read, and that can hold a user's function."""

from collections.abc import Callable
from typing import Any

import cloudpickle

PICKLE_FORMAT = 1  # raise it when a stored field changes, and migrate the former one
_STAMP = "_pickle_format"


class Stored:
    """Stamps its pickles with the format, migrates earlier ones and refuses later ones."""

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**(state or {}), _STAMP: PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        found = state.pop(_STAMP, None)
        if found is None:
            state = self._from_unversioned(state)
        elif found > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in pickle format {found}, and this "
                f"causalfair reads up to {PICKLE_FORMAT}. Upgrade causalfair."
            )
        vars(self).update(state)

    @classmethod
    def _from_unversioned(cls, state: dict[str, Any]) -> dict[str, Any]:
        """The fields as they are now, from those of the first release."""
        return state


class Portable:
    """Calls a function. Unlike a bare lambda or notebook function, it survives pickling."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __getstate__(self) -> bytes:
        state: bytes = cloudpickle.dumps(self.function)
        return state

    def __setstate__(self, state: bytes) -> None:
        self.function = cloudpickle.loads(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        return self


class Cache(dict[Any, Any]):
    """What can be computed again, and so is not stored. Shallow copies of its owner share it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()
