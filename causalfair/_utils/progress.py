"""A progress bar that appears only on long runs, and only where somebody is watching."""

import sys
from typing import Any

from tqdm import tqdm

_DELAY_SECONDS = 3


def progress(total: int, description: str, unit: str) -> Any:
    """Make a bar that shows after a few seconds, in a terminal or a notebook."""
    # Plain text, because the widget bar warns wherever ipywidgets is not installed.
    return tqdm(
        total=total,
        desc=description,
        unit=unit,
        delay=_DELAY_SECONDS,
        leave=False,
        disable=False if "ipykernel" in sys.modules else None,  # None: unless it is a terminal
    )
