"""Curves by group. A group is told by its colour and by its marker."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalfair.report.plots import COLOURS, GREY, axes, finish, literal

MAX_GROUPS = len(COLOURS)
_MARKERS = "osD^vPX*"  # one more than there are colours, so that further groups still differ
_WORDS = {
    "tpr": "true positive rate",
    "fpr": "false positive rate",
    "fnr": "false negative rate",
    "tnr": "true negative rate",
    "ppv": "positive predictive value",
    "npv": "negative predictive value",
    "mcc": "Matthews correlation",
    "auc": "area under the ROC curve",
}
Frames = Mapping[Hashable, pd.DataFrame]


def in_words(metric: str) -> str:
    """Spell out a metric's name."""
    return _WORDS.get(metric, metric.replace("_", " "))


class _Key(str):
    """A legend entry that a group of the same name cannot displace."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__


def _style(label: Hashable, order: Sequence[Hashable]) -> dict[str, Any]:
    i = order.index(label)
    return {"color": COLOURS[i % len(COLOURS)], "marker": _MARKERS[i % len(_MARKERS)]}


def _key(ax: Any, **style: Any) -> Any:
    return ax.plot([], [], **{"color": "#555555"} | style)[0]


def _finish(ax: Any, labels: tuple[str, str, str], legend: Mapping[Any, Any]) -> Any:
    """Label the axes and title, and put the legend beside the curves, which leave no room."""
    finish(ax, labels[0], labels[1], legend)
    ax.set_title(labels[2], fontsize="medium")
    box = ax.get_legend()
    box.set_loc("upper left")
    box.set_bbox_to_anchor((1.01, 1))
    box.set_frame_on(False)
    return ax


def roc(
    curves: Frames,
    order: Sequence[Hashable],
    decisions: Mapping[Hashable, tuple[float, float]],
    iso_accuracy: Mapping[Hashable, tuple[float, float]],
    hull: bool,
    title: str,
    ax: Any,
) -> Any:
    """Draw each group's ROC curve. `iso_accuracy` holds each line's intercept and slope."""
    ax, legend = axes(ax), {}
    for label, curve in curves.items():
        style = _style(label, order)
        colour, layer = style["color"], 3 - order.index(label) / len(order)
        legend[label] = ax.plot(
            curve["fpr"], curve["tpr"], markevery=[], linewidth=1.6, zorder=layer, **style
        )[0]
        if hull:
            corners = curve[curve["on_hull"]]
            ax.plot(corners["fpr"], corners["tpr"], color=colour, linestyle="--", linewidth=0.8)
        if label in iso_accuracy:
            intercept, slope = iso_accuracy[label]
            ax.axline((0, intercept), slope=slope, color=colour, linestyle=":", linewidth=1.3)
        point = decisions.get(label, curve[["fpr", "tpr"]].iloc[len(curve) // 2])
        ax.plot(*point, markersize=7, markeredgecolor="white", zorder=4, **style)
    if hull:
        legend[_Key("convex hull")] = _key(ax, linestyle="--", linewidth=0.8)
    if iso_accuracy:
        legend[_Key("best accuracy")] = _key(ax, linestyle=":", linewidth=1.3)
    legend[_Key("chance")] = ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, zorder=1)[0]
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    x = "false positive rate" + (" (a marker shows the decision)" if decisions else "")
    return _finish(ax, (x, "true positive rate", title), legend)


def by_threshold(
    curves: Frames,
    order: Sequence[Hashable],
    used: Mapping[Hashable, float | None],
    rule: float | None,
    labels: tuple[str, str, str],
    ax: Any,
) -> Any:
    """Draw each group's estimate, low and high along the threshold."""
    ax, legend = axes(ax), {}
    for label, curve in curves.items():
        style, (value, low, high) = _style(label, order), curve.to_numpy().T
        # A rate holds from one score up to the next; where there are many, steps only add noise.
        steps = len(curve) <= 50
        at = np.flatnonzero(curve.index == used[label]).tolist() or [len(curve) // 2]
        ax.fill_between(
            curve.index,
            low,
            high,
            color=style["color"],
            alpha=0.13,
            lw=0,
            step="post" if steps else None,
        )
        line = "steps-post" if steps else "default"
        legend[label] = ax.plot(curve.index, value, drawstyle=line, markevery=[], **style)[0]
        ax.plot(curve.index[at], value[at], markersize=7, mec="white", zorder=4, **style)
    cuts = set(used.values()) - {None}
    if len(cuts) == 1:
        legend[_Key("threshold in use")] = ax.axvline(*cuts, color="black", lw=0.8, linestyle=":")
    elif cuts:
        labels = (f"{labels[0]} (a marker shows the one in use)", *labels[1:])
    if rule is not None:
        ax.axhline(1, color=GREY, linewidth=0.8)
        legend[_Key("four fifths")] = ax.axhline(rule, color="black", lw=0.8, linestyle="--")
        ax.axhline(1 / rule, color="black", linewidth=0.8, linestyle="--")
        # Where few are favoured a ratio's interval is huge, and would flatten the curves.
        estimates = np.concatenate([[1 / rule], *(c.iloc[:, 0].dropna() for c in curves.values())])
        ax.set_ylim(0, 1.1 * max(1 / rule, min(estimates.max(), 4)))
    return _finish(ax, labels, legend)


def calibration(
    curves: Frames, order: Sequence[Hashable], diagonal: bool, labels: tuple[str, str, str], ax: Any
) -> Any:
    """Draw each group's outcome rate against its mean score, bin by bin."""
    ax, legend = axes(ax), {}
    scores = pd.concat([curve["mean_score"] for curve in curves.values()])
    # Where all groups share the same few scores, their intervals would hide one another.
    nudge = 0.0 if diagonal else 0.008 * (scores.max() - scores.min())
    for i, (label, curve) in enumerate(curves.items()):
        style, x = _style(label, order), curve["mean_score"] + nudge * (i - (len(curves) - 1) / 2)
        low, high = curve["outcome_rate_low"], curve["outcome_rate_high"]
        # The least certain curves are the faintest, so that they do not hide the others.
        alpha = float(np.clip(1.25 - 1.5 * (high - low).median(), 0.3, 1))
        ax.vlines(x, low, high, color=style["color"], linewidth=1, alpha=0.6 * alpha)
        legend[label] = ax.plot(
            x, curve["outcome_rate"], markersize=4, alpha=alpha, zorder=3 - i / len(curves), **style
        )[0]
    if diagonal:
        ends = [scores.min(), scores.max()]
        legend[_Key("calibrated")] = ax.plot(ends, ends, color=GREY, linestyle="--", zorder=1)[0]
    return _finish(ax, labels, legend)


def densities(frames: Frames, used: Mapping[Hashable, float | None], title: str, ax: Any) -> Any:
    """Draw each group's scores in a row of its own, scaled to its own peak."""
    ax, legend = axes(ax), {}
    styles: dict[str, dict[str, Any]] = {
        "everyone": {"color": COLOURS[0], "fill": True, "alpha": 0.6},
        "negative": {"color": COLOURS[0], "fill": True, "alpha": 0.45},
        "positive": {"color": COLOURS[1], "linewidth": 1.6, "zorder": 3},
    }
    for row, (label, frame) in enumerate(frames.items()):
        edges = [*frame.index.left, frame.index.right[-1]]
        for name, heights in (0.85 * frame / frame.to_numpy().max()).items():
            text = name if name == "everyone" else f"{name} outcome"
            legend[text] = ax.stairs(heights - row, edges, baseline=-row, **styles[name])
        ax.axhline(-row, color=GREY, linewidth=0.6)
        if used[label] is not None:
            legend["threshold"] = ax.vlines(used[label], -row, 1 - row, "black", ":", linewidth=1)
    ax.set_yticks(0.4 - np.arange(len(frames)), [literal(label) for label in frames])
    ax.tick_params(axis="y", length=0)
    return _finish(ax, ("score", "density (each row to its own scale)", title), legend)
