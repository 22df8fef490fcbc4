"""What a row of the speed benchmark is made of."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Race(NamedTuple):
    """A side returns its seconds and its answer. `check` says whether answers agree, and how."""

    work: str
    ours: Callable
    check: Callable
    against: str = ""
    peer: Callable | None = None
    has_peak: bool = True  # False where the work is done in yet another process


def timed(work, inputs, warm_up):
    work(*warm_up)
    start = time.perf_counter()
    answer = work(*inputs)
    return time.perf_counter() - start, answer
