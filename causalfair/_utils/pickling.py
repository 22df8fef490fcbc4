"""Holders for what plain pickle cannot store, or should not: a user's function, and a cache."""

import io
from collections.abc import Callable
from types import MethodType
from typing import Any

import cloudpickle


class Portable:
    """Calls a function. Unlike a bare lambda or notebook function, it survives pickling."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __getstate__(self) -> bytes:
        content = io.BytesIO()
        _FunctionPickler(content).dump(self.function)
        return content.getvalue()

    def __setstate__(self, state: bytes) -> None:
        self.function = cloudpickle.loads(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Portable":
        return self


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Stores a bound method by its object and name, as plain pickle does.

    Cloudpickle would store the class that defines it or, under `available_if`, its bytecode.
    """

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, MethodType):
            owner, name = thing.__self__, getattr(thing, "__name__", "")
            if getattr(owner, name, None) == thing:
                return getattr, (owner, name)
        return super().reducer_override(thing)


class Cache(dict[Any, Any]):
    """What can be computed again, and so is not stored. Shallow copies of its owner share it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()
