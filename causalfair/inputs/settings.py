"""Checks on scalar settings."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Literal, TypeAlias

import numpy as np

from causalfair.inputs.errors import InputError, InputTypeError, listing, suggestion

Favorable: TypeAlias = Literal["high", "low"]


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"`{name}` must be one of {listing(choices)}; got {value!r}."
            f"{suggestion(value, choices)}"
        )


def check_favorable(favorable: object) -> None:
    check_choice("favorable", favorable, ("high", "low"))


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(f"`{name}` must be True or False; got {value!r}.")


def check_count(name: str, value: object, minimum: int, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputTypeError(f"`{name}` must be a whole number; got {value!r}.")
    if int(value) < minimum:
        raise InputError(f"`{name}` must be at least {minimum}; got {value}.")
    if int(value) > maximum:
        raise InputError(f"`{name}` must be at most {maximum:,}; got {value}.")


def check_number(name: str, value: object, minimum: float = -math.inf) -> None:
    """Accept None, or a finite number from `minimum` up."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"`{name}` must be a number; got {value!r}.")
    if not math.isfinite(value):
        raise InputError(f"`{name}` must be finite; got {value}.")
    if float(value) < minimum:
        raise InputError(f"`{name}` must be at least {minimum:g}; got {value}.")


def check_confidence(confidence: float) -> None:
    check_number("confidence", confidence)
    if confidence is None or not 0 < confidence < 1:
        raise InputError(f"`confidence` must lie between 0 and 1, as 0.95 does; got {confidence}.")


def read_seed(random_state: int | None) -> int:
    """The seed itself, or a fresh one for None. No global state is touched."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    check_count("random_state", random_state, 0, 2**32 - 1)
    return int(random_state)


def check_share(name: str, value: float, *, ends: bool = True) -> None:
    """Accept a number from 0 to 1; without `ends`, strictly between them."""
    if value is None:
        raise InputTypeError(f"`{name}` must be a number; got None.")
    check_number(name, value)
    if not (0 <= value <= 1 if ends else 0 < value < 1):
        span = "from 0 to 1" if ends else "above 0 and below 1"
        raise InputError(f"`{name}` must be {span}; got {value}.")
