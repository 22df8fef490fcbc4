"""Effects for people who lack the feature over which a curve runs."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import pandas as pd

from causalfair.report.plots import COLOURS, GREY

_MARKERS = {"mutatis_mutandis": "o", "ceteris_paribus": "s"}


def beside_curves(frames: Sequence[pd.DataFrame], ax: Any) -> Any:
    """Right of the curves. Each pair of groups has a frame, indexed by kind of gap."""
    low, high = ax.get_xlim()
    ticks = [tick for tick in ax.get_xticks() if low <= tick <= high]
    labels, step = [f"{tick:,.10g}" for tick in ticks], (high - low) / 7
    kinds = dict.fromkeys(kind for frame in frames for kind in frame.index)
    places = {kind: high + step * (i + 0.7) for i, kind in enumerate(kinds)}
    for frame, colour in zip(frames, cycle(COLOURS), strict=False):
        x = [places[kind] for kind in frame.index]
        for name, marker in _MARKERS.items():
            ax.plot(x, frame[name], color=colour, marker=marker, ms=4, ls="none")
            ax.vlines(x, frame[f"{name}_low"], frame[f"{name}_high"], color=colour)
    ax.axvline(high, color=GREY, linewidth=0.8, linestyle=":")
    ax.set_xticks([*ticks, *places.values()], [*labels, *places])
    ax.set_xlim(low, high + step * (len(places) + 0.3))
    return ax
