"""Figures that explain an effect: its contributions, its parts, and what it rests on."""

from collections.abc import Mapping
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd

from causalfair.report.document import cell
from causalfair.report.figures import COLOURS, GREY, axes, finish, literal


def waterfall(
    start: tuple[str, float],
    steps: pd.Series,
    end: tuple[str, float],
    threshold: float | None,
    label: str,
    ax: Any,
) -> Any:
    """From one named score to another, a bar for each step."""
    ax, legend, sizes = axes(ax), {}, steps.to_numpy(dtype=float)
    levels, rows = start[1] + np.r_[0, sizes.cumsum()], -np.arange(len(steps) + 2)
    ax.use_sticky_edges = False
    ax.barh(rows[1:-1], sizes, 0.6, levels[:-1], color=np.where(sizes >= 0, *COLOURS[:2]).tolist())
    ax.vlines(levels, rows[1:], rows[:-1], color=GREY, linewidth=0.8, zorder=0)
    ax.scatter([start[1], end[1]], rows[[0, -1]], color="black", zorder=3)
    texts = [cell(start[1]), *("+" * int(size > 0) + cell(size) for size in sizes), cell(end[1])]
    edges = [start[1], *np.maximum(levels[:-1], levels[1:]), end[1]]
    for text, edge, row in zip(texts, edges, rows, strict=True):
        ax.annotate(text, (edge, row), (6, 0), textcoords="offset points", va="center")
    if threshold is not None:
        legend["threshold"] = ax.axvline(threshold, color="black", linewidth=0.8, linestyle=":")
    ax.margins(x=0.18)
    ax.set_yticks(rows, [literal(name) for name in (start[0], *steps.index, end[0])])
    return finish(ax, label, "", legend)


def parts(tables: Mapping[str, pd.DataFrame], label: str, ax: Any) -> Any:
    """Bars with intervals, from frames of estimate, low and high; "through" rows are paler."""
    ax, legend, height = axes(ax), {}, 0.76 / len(tables)
    names = list(dict.fromkeys(name for table in tables.values() for name in table.index))
    names.sort(key=lambda name: (name == "outside", name == "spurious"))
    for i, (source, table) in enumerate(tables.items()):
        rows = -np.array([names.index(name) for name in table.index]) + 0.38 - height * (i + 0.5)
        estimate, low, high = table.to_numpy().T
        legend[source] = ax.barh(rows, estimate, height, color=COLOURS[i])
        for bar, name in zip(legend[source], table.index, strict=True):
            bar.set_alpha(0.45 if name.startswith("through") else 1)
        ax.hlines(rows, low, high, color="black", linewidth=1.2)
    ax.set_yticks(-np.arange(len(names)), [literal(name) for name in names])
    ax.axvline(0, color="black", linewidth=0.8)
    return finish(ax, label, "", legend if len(tables) > 1 else None)


def departures(
    curves: Mapping[str, pd.Series], levels: Mapping[str, float], label: str, ax: Any
) -> Any:
    """A line over strength for each curve, and a level line for each case without a strength."""
    ax, legend = axes(ax), {}
    styles = cycle(product("os^D", COLOURS))
    for (name, curve), (marker, colour) in zip(curves.items(), styles, strict=False):
        legend[name] = ax.plot(curve.index, curve, color=colour, marker=marker, ms=4)[0]
    styles = cycle(product(("--", ":", "-."), COLOURS[::-1]))
    for (name, level), (line, colour) in zip(levels.items(), styles, strict=False):
        legend[name] = ax.axhline(level, color=colour, linestyle=line, linewidth=1)
    ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])
    return finish(ax, "strength of the departure (0 is the audit)", label, legend)
