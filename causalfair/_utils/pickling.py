"""Holding a user's function so that whatever holds it can be pickled."""

from collections.abc import Callable
from typing import Any

import cloudpickle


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
