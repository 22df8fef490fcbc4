"""Figures from plain frames. Each function draws on one Axes and returns it."""

import base64
import io
import re
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from causalfair.inputs.labels import spoken
from causalfair.report.numbers import Cutoffs, cell

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#999999"

_MARKERS = "osD^vPX<>*h"

_DOTS = {"s": 9, "alpha": 0.5, "linewidths": 0, "rasterized": True}

_STATISTIC_MARKERS = {"mean": "o", "share": "o", "10th percentile": "v", "90th percentile": "^"}

_PIXELS_PER_INCH = 96
_LEAST_AXES_INCHES = (1.5, 0.5)
# Matplotlib measures with this font any letter that its own lacks, and warns unless it is named.
_ANY_LETTER = "Last Resort High-Efficiency"
# Matplotlib's settings are global. Two threads would each restore what the other had set.
_SETTINGS_LOCK = threading.Lock()


def axes(ax: Any) -> Any:
    """Return the user's Axes, or else those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(7, 4.5), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(label: Hashable) -> str:
    """Escape a user's text, in which dollar signs would start mathematics."""
    return re.sub(r"[\x00-\x09\x0b-\x1f]", " ", spoken(label)).replace("$", r"\$")


def finish(ax: Any, x: Hashable, y: Hashable, legend: Mapping[Any, Any] | None = None) -> Any:
    """Label the axes, add a legend of artists by label, and return the Axes."""
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y))
    if legend:
        # Labels are set afterwards, since a legend drops those that start with an underscore.
        box = ax.legend(
            list(legend.values()), ["."] * len(legend), fontsize="small", framealpha=0.8
        )
        for entry, label in zip(box.get_texts(), legend, strict=True):
            entry.set_text(literal(label))
    return ax


def _mark_thresholds(threshold: Cutoffs, *lines: Any) -> dict[str, Any]:
    """Draw a dotted line at each threshold with each of `lines`, and give the legend's entry."""
    cuts = () if threshold is None else np.atleast_1d(threshold)
    drawn = [
        line(cut, color="black", linewidth=0.8, linestyle=":") for line in lines for cut in cuts
    ]
    return {"threshold": drawn[0]} if drawn else {}


def score_scatter(
    points: Mapping[str, pd.DataFrame], threshold: Cutoffs, measure: str, ax: Any
) -> Any:
    """Draw factual against counterfactual scores. The first set is the background."""
    ax, legend = axes(ax), {}
    for (label, frame), colour in zip(points.items(), (GREY, *COLOURS), strict=False):
        if len(frame):
            legend[label] = ax.scatter(
                *frame.to_numpy().T, s=9, color=colour, alpha=0.55, linewidths=0, rasterized=True
            )
    ax.axline((ax.get_xlim()[0],) * 2, slope=1, color="black", linewidth=0.8)
    legend |= _mark_thresholds(threshold, ax.axvline, ax.axhline)
    return finish(ax, measure, f"expected counterfactual {measure}", legend)


def arrows(start: pd.DataFrame, end: pd.DataFrame, kinds: pd.Series, ax: Any) -> Any:
    """Draw an arrow for each row, between two frames of the same two columns."""
    ax, legend = axes(ax), {}
    tail, head = np.empty((2, len(start), 2))
    for i, axis in enumerate((ax.xaxis, ax.yaxis)):
        values = pd.concat([start.iloc[:, i], end.iloc[:, i]])
        if values.dtype.kind not in "iuf":
            values, levels = pd.factorize(values, sort=True)
            axis.set_ticks(range(len(levels)), [literal(level) for level in levels])
        tail[:, i], head[:, i] = np.asarray(values, dtype=float).reshape(2, -1)
    for label, colour in zip(sorted(kinds.unique()), cycle(COLOURS), strict=False):
        rows = (kinds == label).to_numpy()
        legend[label] = ax.scatter(*tail[rows].T, s=14, color=colour, linewidths=0)
        shift = head[rows] - tail[rows]
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.0025, "headwidth": 5}
        ax.quiver(*tail[rows].T, *shift.T, color=colour, alpha=0.6, **style)
    ax.update_datalim(head)
    ax.autoscale_view()
    return finish(ax, start.columns[0], start.columns[1], legend)


def distributions(shares: pd.DataFrame, ax: Any) -> Any:
    """Draw before, after and target: as densities over intervals, or shares of levels."""
    ax, legend = axes(ax), {}
    colours = {"before": COLOURS[1], "after": COLOURS[0], "target": "#c8c8c8"}
    if isinstance(shares.index, pd.IntervalIndex):
        edges = [*shares.index.left, shares.index.right[-1]]
        for name in ("target", "before", "after"):
            legend[name] = ax.stairs(
                shares[name], edges, color=colours[name], fill=name == "target", linewidth=1.8
            )
        return finish(ax, shares.index.name, "density", legend)
    rows = np.arange(len(shares))
    for offset, name in enumerate(colours, start=-1):
        legend[name] = ax.barh(rows + 0.27 * offset, shares[name], 0.27, color=colours[name])
    ax.set_yticks(rows, [literal(level) for level in shares.index])
    ax.invert_yaxis()
    return finish(ax, "share", shares.index.name, legend)


def effect_boxes(effects: Mapping[str, pd.Series], ax: Any) -> Any:
    """Draw the spread of effects, with whiskers from the 5th to the 95th percentile."""
    ax = axes(ax)
    rows = -np.arange(len(effects))
    drawn = ax.boxplot(
        [values.dropna() for values in effects.values()],
        positions=rows,
        orientation="horizontal",
        whis=(5, 95),
        showfliers=False,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for box in drawn["boxes"]:
        box.set_facecolor("#9ccbe8")
    ax.set_yticks(rows, [literal(label) for label in effects])
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)  # sums of money are long
    return finish(ax, "individual effect (whiskers: 5th to 95th percentile)", "")


def effect_curves(curves: Mapping[str, pd.DataFrame], by: Hashable, ax: Any) -> Any:
    """Draw two curves with intervals for each pair of groups, along the frames' index."""
    ax, legend, levels = axes(ax), {}, []
    styles = {"mutatis_mutandis": ("-", "o"), "ceteris_paribus": ("--", "s")}
    for (pair, frame), colour in zip(curves.items(), cycle(COLOURS), strict=False):
        numeric = frame.index.dtype.kind in "iuf"
        levels += [] if numeric else [level for level in frame.index if level not in levels]
        x = frame.index if numeric else [levels.index(level) for level in frame.index]
        for name, (line, marker) in styles.items():
            label = f"{pair}, {name.replace('_', ' ')}"
            low, high = frame[f"{name}_low"], frame[f"{name}_high"]
            legend[label] = ax.plot(
                x, frame[name], color=colour, marker=marker, ms=4, ls=line if numeric else "none"
            )[0]
            if numeric:
                ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
            else:
                ax.vlines(x, low, high, color=colour)
    if levels:
        ax.set_xticks(range(len(levels)), map(literal, levels), rotation=30, ha="right")
    ax.axhline(0, color=GREY, linewidth=0.8)
    return finish(ax, by, "mean effect", legend)


def by_period(curves: Mapping[str, pd.DataFrame], label: str, mark: float, ax: Any) -> Any:
    """Draw dots by period, from frames of estimate, low, high and whether it changed."""
    ax, legend, rings = axes(ax), {}, {}
    styles = zip(curves.items(), cycle(COLOURS), cycle(_MARKERS), strict=False)
    for i, ((name, frame), colour, marker) in enumerate(styles):
        estimate, low, high, changed = frame.to_numpy(dtype=float).T
        x = np.arange(len(frame)) + 0.5 * ((i + 0.5) / len(curves) - 0.5)
        ax.vlines(x, low, high, color=colour)
        legend[name] = ax.scatter(x, estimate, color=colour, marker=marker, zorder=3)
        if (clear := changed == 1).any():
            ring = {"s": 170, "facecolors": "none", "edgecolors": "black"}
            rings["a change beyond chance"] = ax.scatter(x[clear], estimate[clear], **ring)
    labels = list(map(literal, frame.index))
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 60 else {}
    ax.set_xticks(range(len(frame)), labels, **slant)
    ax.margins(x=0.1, y=0.2)  # room for the legend
    ax.axhline(mark, color=GREY, linewidth=0.8, linestyle=":")
    return finish(ax, frame.index.name, label, legend | rings)


def intervals(frame: pd.DataFrame, label: str, ax: Any) -> Any:
    """Draw a dot and a line for each row of estimate, low and high."""
    ax, rows = axes(ax), -np.arange(len(frame))
    estimate, low, high = frame.to_numpy().T
    ax.hlines(rows, low, high, color=COLOURS[0])
    ax.scatter(estimate, rows, color=COLOURS[0])
    ax.set_yticks(rows, [literal(name) for name in frame.index])
    ax.set_ylim(rows[-1] - 0.6, 0.6)
    return finish(ax, label, "")


def waterfall(
    start: tuple[str, float],
    steps: pd.Series,
    end: tuple[str, float],
    threshold: Cutoffs,
    label: str,
    ax: Any,
) -> Any:
    """Draw a bar for each step from one named score to another."""
    ax, sizes = axes(ax), steps.to_numpy(dtype=float)
    levels, rows = start[1] + np.r_[0, sizes.cumsum()], -np.arange(len(steps) + 2)
    ax.use_sticky_edges = False
    ax.barh(rows[1:-1], sizes, 0.6, levels[:-1], color=np.where(sizes >= 0, *COLOURS[:2]).tolist())
    ax.vlines(levels, rows[1:], rows[:-1], color=GREY, linewidth=0.8, zorder=0)
    ax.scatter([start[1], end[1]], rows[[0, -1]], color="black", zorder=3)
    texts = [
        cell(start[1]),
        *(f"+{cell(size)}" if size > 0 else cell(size) for size in sizes),
        cell(end[1]),
    ]
    edges = [start[1], *np.maximum(levels[:-1], levels[1:]), end[1]]
    for text, edge, row in zip(texts, edges, rows, strict=True):
        ax.annotate(text, (edge, row), (6, 0), textcoords="offset points", va="center")
    legend = _mark_thresholds(threshold, ax.axvline)
    ax.margins(x=0.18)
    ax.set_yticks(rows, [literal(name) for name in (start[0], *steps.index, end[0])])
    return finish(ax, label, "", legend)


def parts(tables: Mapping[str, pd.DataFrame], label: str, ax: Any) -> Any:
    """Draw bars with intervals, from frames of estimate, low and high. "Through" rows are paler."""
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
    """Draw each curve over its strength, and a level line for each case without one."""
    ax, legend = axes(ax), {}
    styles = cycle(product("os^D", COLOURS))
    for (name, curve), (marker, colour) in zip(curves.items(), styles, strict=False):
        legend[name] = ax.plot(curve.index, curve, color=colour, marker=marker, ms=4)[0]
    styles = cycle(product(("--", ":", "-."), COLOURS[::-1]))
    for (name, level), (line, colour) in zip(levels.items(), styles, strict=False):
        legend[name] = ax.axhline(level, color=colour, linestyle=line, linewidth=1)
    ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])
    return finish(ax, "strength of the departure (0 is the audit)", label, legend)


def frontier_plot(points: pd.DataFrame, efficient: pd.DataFrame, x: str, y: str, ax: Any) -> Any:
    """Draw accuracy against unfairness, from two frames by (estimator, setting)."""
    ax, legend = axes(ax), {}
    efficient = efficient[np.isfinite(efficient).all(axis=1)]
    curves = points.groupby(level=0, sort=False)
    for (name, curve), colour, marker in zip(curves, cycle(COLOURS), cycle(_MARKERS), strict=False):
        drawn = curve[np.isfinite(curve).all(axis=1)]
        hidden = len(curve) - len(drawn)
        label = f"{name} ({hidden} not finite)" if hidden else name
        legend[label] = ax.plot(*drawn.to_numpy().T, color=colour, marker=marker, ms=5, lw=0.8)[0]
        for (_, setting), point in zip(drawn.index, drawn.to_numpy(), strict=True):
            value = setting.split("=")[-1] if setting.count("=") == 1 else setting
            style = {"textcoords": "offset points", "fontsize": "x-small", "color": colour}
            ax.annotate(literal(value), point, (4, 4), **style)
    band = {"color": GREY, "alpha": 0.45, "linewidth": 5, "zorder": 1, "marker": "o", "ms": 12}
    legend["efficient frontier"] = ax.plot(
        *efficient.to_numpy().T, drawstyle="steps-post", markeredgewidth=0, **band
    )[0]
    ax.margins(0.08)
    return finish(ax, x, y, legend)


def score_curve(
    points: pd.DataFrame,
    own: tuple[float, float] | None,
    threshold: Cutoffs,
    label: str,
    ax: Any,
) -> Any:
    """Draw a score and its interval along an attribute. `own` is a person's real point."""
    ax, name = axes(ax), points.index.name
    legend = {f"had {name} been this": ax.plot(points.index, points["score"], color=COLOURS[0])[0]}
    if points["low"].notna().all():
        legend["95% interval of the fit"] = ax.fill_between(
            points.index, points["low"], points["high"], color=COLOURS[0], alpha=0.2, linewidth=0
        )
    if own is not None:
        legend["as it is"] = ax.scatter(*own, color=COLOURS[1], zorder=3)
        legend |= _mark_thresholds(threshold, ax.axhline)
    return finish(ax, name, label, legend)


def gaps(
    worst: pd.DataFrame, sample: pd.DataFrame, bound: float | None, metric: str, ax: Any
) -> Any:
    """Draw score gap against distance, on a log scale since the worst pairs are close."""
    ax, legend = axes(ax), {}
    ax.set_xscale("log")
    layers = (("random pairs", sample, GREY), ("each row's worst pair", worst, COLOURS[0]))
    for label, frame, colour in layers:
        if len(apart := frame[frame.iloc[:, 0] > 0]):
            legend[label] = ax.scatter(*apart.to_numpy().T, color=colour, **_DOTS)
    if len(touching := worst[worst.iloc[:, 0] == 0]):
        edge = {"transform": ax.get_yaxis_transform(), "marker": "<", "ms": 4, "ls": "none"}
        legend["worst pair at distance 0 (left edge)"] = ax.plot(
            np.full(len(touching), 0.01), touching.iloc[:, 1], color="black", alpha=0.5, **edge
        )[0]
    ax.set_ylim(np.array([-0.03, 1.05]) * (max(worst.iloc[:, 1].max(), *sample.iloc[:, 1], 0) or 1))
    if bound is not None:
        left, right = ax.set_xlim(ax.get_xlim())
        x = np.geomspace(left, right, 200)
        label = f"bound {bound:g}: pairs above it break it"
        legend[label] = ax.plot(x, bound * x, color=COLOURS[1])[0]
    return finish(ax, f"{metric} distance (log scale)", "gap in score", legend)


def against_diagonal(points: dict[str, pd.DataFrame], x: str, y: str, ax: Any) -> Any:
    """Draw two figures that should agree for each person. The first set is the background."""
    ax, legend = axes(ax), {}
    for (label, frame), colour, marker in zip(
        points.items(), (GREY, *COLOURS), "os^", strict=False
    ):
        if len(frame):
            # Rates repeat, so equal points are drawn once, larger.
            counts = frame.round(9).value_counts()
            sizes = 9 * np.minimum(np.sqrt(counts.to_numpy()), 25)
            style = _DOTS | {"s": sizes, "color": colour, "marker": marker}
            ax.scatter(*counts.index.to_frame().to_numpy().T, **style)
            legend[label] = ax.plot([], [], color=colour, marker=marker, ls="none")[0]
    ax.axline((ax.get_xlim()[0],) * 2, slope=1, color="black", linewidth=0.8)
    return finish(ax, x, y, legend if len(points) > 1 else None)


def aucs(
    frame: pd.DataFrame, label: str, ax: Any, together: tuple[float, float, float] | None = None
) -> Any:
    """Draw rows of AUC, low and high, between guessing and certainty."""
    ax = intervals(frame, label, ax)
    legend = {"guessing": ax.axvline(0.5, color=GREY, linestyle=":")}
    if together is not None:
        legend["all columns together"] = ax.axvline(together[0], color=COLOURS[1])
        ax.axvspan(*together[1:], color=COLOURS[1], alpha=0.15, linewidth=0)
    ax.set_xlim(min(ax.get_xlim()[0], 0.48), 1.01)
    return finish(ax, label, "", legend)


def dependences(tests: pd.DataFrame, ax: Any) -> Any:
    """Draw a bar for each row's ``effect_size``, coloured by ``violated``."""
    ax, legend, rows = axes(ax), {}, -np.arange(len(tests))
    for label, violated, colour in (("violated", True, COLOURS[1]), ("not violated", False, GREY)):
        if (chosen := tests["violated"].to_numpy() == violated).any():
            legend[label] = ax.barh(rows[chosen], tests["effect_size"][chosen], color=colour)
    ax.set_yticks(rows, [literal(label) for label in tests.index])
    ax.set_xlim(0, max(0.1, 1.05 * tests["effect_size"].max()))
    return finish(ax, "dependence that the graph rules out (partial correlation)", "", legend)


def panels(n_panels: int) -> Any:
    """Make a figure with Axes in rows of three, and return those."""
    import matplotlib.pyplot as plt

    across = min(n_panels, 3)
    down = -(-n_panels // across)
    figure = plt.figure(figsize=(4.3 * across, 4 * down), layout="constrained")
    return [figure.add_subplot(down, across, i + 1) for i in range(n_panels)]


def calibration(points: pd.DataFrame, column: Hashable, unit: str, ax: Any) -> Any:
    """Draw ``observed`` against ``fitted``, by ``group`` and ``statistic``."""
    ax = axes(ax)
    legend: dict[Hashable, Any] = {}
    by_group = points.groupby("group", sort=False)
    for (group, rows), colour in zip(by_group, cycle(COLOURS), strict=False):
        for statistic, each in rows.groupby("statistic", sort=False):
            marker = _STATISTIC_MARKERS[statistic]
            fill = colour if marker == "o" else "none"
            drawn = ax.scatter(
                each["fitted"], each["observed"], s=22, marker=marker, fc=fill, ec=colour, alpha=0.8
            )
            legend.setdefault(group, drawn)
    statistics = points["statistic"].unique()
    for statistic in statistics if len(statistics) > 1 else ():
        marker = _STATISTIC_MARKERS[statistic]
        fill = GREY if marker == "o" else "none"
        legend[statistic] = ax.scatter([], [], s=22, marker=marker, fc=fill, ec=GREY)
    ax.axline((points["fitted"].min(),) * 2, slope=1, color="black", linewidth=0.8, zorder=0)
    ax.set_title(literal(column))
    ax.locator_params(nbins=5)
    return finish(ax, f"fitted {unit}", f"observed {unit}", legend)


@dataclass(frozen=True)
class Picture:
    """A figure as an image that travels inside HTML."""

    source: str
    caption: str
    width: int  # in pixels

    @classmethod
    def draw(cls, plot: Callable[[Any], Any], caption: str, height: float, width: float) -> Self:
        """Draw off screen. Text stays text, so the reader's fonts show any script."""
        from matplotlib import rc_context, style
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "causalfair"}
        settings |= {"font.family": ["sans-serif", _ANY_LETTER], "font.size": 10.5}
        with _SETTINGS_LOCK, style.context("default"), rc_context(settings):
            figure, output = Figure((width, height), layout="constrained"), io.BytesIO()
            plot(figure.add_subplot()).spines[["top", "right"]].set_visible(False)
            _make_room(figure)
            figure.set_dpi(200)
            # `savefig` would draw everything twice, the first time only for the layout.
            canvas: Any = FigureCanvasSVG(figure)
            canvas.print_svg(output, metadata={"Date": None})
        svg = output.getvalue().replace(f", '{_ANY_LETTER}'".encode(), b"")
        return cls(_data_address(svg), caption, round(figure.get_figwidth() * _PIXELS_PER_INCH))

    @classmethod
    def of_svg(cls, svg: str, caption: str) -> Self:
        return cls(
            _data_address(svg.encode()), caption, int(ElementTree.fromstring(svg).attrib["width"])
        )


def _data_address(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _make_room(figure: Any) -> None:
    """Enlarge a figure whose labels would leave the axes no space, and so defeat the layout."""
    ax = figure.axes[0]
    if (legend := ax.get_legend()) and legend.get_bbox_to_anchor().bounds == ax.bbox.bounds:
        legend.set_in_layout(False)  # it lies within the axes, so shrinking them cannot help
    labels = (ax.get_tightbbox(for_layout_only=True).size - ax.bbox.size) / figure.dpi
    figure.set_size_inches(np.maximum(figure.get_size_inches(), labels + _LEAST_AXES_INCHES))
