"""The figure of a continuous attribute."""

from typing import Any

import pandas as pd

from causalfair.report.figures import COLOURS, axes, finish


def score_curve(
    points: pd.DataFrame,
    own: tuple[float, float] | None,
    threshold: float | None,
    label: str,
    ax: Any,
) -> Any:
    """`points` holds a score and its interval, by value. `own` is a person's real point."""
    ax, name = axes(ax), points.index.name
    legend = {f"had {name} been this": ax.plot(points.index, points["score"], color=COLOURS[0])[0]}
    if points["low"].notna().all():
        legend["95% interval of the fit"] = ax.fill_between(
            points.index, points["low"], points["high"], color=COLOURS[0], alpha=0.2, linewidth=0
        )
    if own is not None:
        legend["as it is"] = ax.scatter(*own, color=COLOURS[1], zorder=3)
        if threshold is not None:
            legend["threshold"] = ax.axhline(threshold, color="black", linewidth=0.8, linestyle=":")
    return finish(ax, name, label, legend)
