"""Compiling inner loops. Importing numba is slow, so its users are imported only when needed."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def compiled(function: Function) -> Function:
    """Compile to machine code that runs without the GIL, and may add up in any order."""
    try:
        return cast(Function, numba.njit(function, cache=True, **OPTIONS))
    except RuntimeError:  # no folder can be written to, so each process compiles afresh
        return cast(Function, numba.njit(function, **OPTIONS))
