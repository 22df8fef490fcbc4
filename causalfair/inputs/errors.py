"""Error and warning types, and the wording that their messages share."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class InputError(ValueError):
    """A table, label, model or setting cannot be used as given."""


class InputTypeError(TypeError):
    """An argument is of the wrong type."""


class GraphError(InputError):
    """The declared causal graph is not valid."""


class ConvergenceError(ValueError):
    """A solver stopped before it reached a solution."""


class AuditWarning(UserWarning):
    """The result stands, but may mislead."""


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather this context's `AuditWarning` messages instead of issuing them."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str) -> None:
    """Issue an `AuditWarning` that points at the caller's own line."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("causalfair."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AuditWarning, stacklevel=level)


def plain(value: object) -> object:
    """A NumPy scalar as the Python value that a user would type."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def listing(values: Iterable[object], limit: int = 12) -> str:
    shown = [repr(plain(value)) for value in values]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def nearest(name: object, known: Iterable[object], cutoff: float = 0.5) -> object | None:
    by_text = {str(each).casefold(): each for each in known}
    close = difflib.get_close_matches(str(name).casefold(), by_text, n=1, cutoff=cutoff)
    return by_text[close[0]] if close else None


def suggestion(name: object, known: Iterable[object]) -> str:
    match = nearest(name, known)
    return "" if match is None else f" Did you mean {plain(match)!r}?"
