"""A causal graph as boxes and arrows, laid out in rows and drawn as SVG or on matplotlib Axes.

Text always sits on a pale box, and lines are of middle lightness, so one drawing suits light
and dark pages alike.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from causalfair.report.document import printable
from causalfair.report.plots import literal

_FONT, _LINE, _PAD = 13, 16, 12
_WRAP_AT, _MAX_LINES = 32, 6
_ONE_TO_A_LINE = 12  # names in a block; more share their lines
_INK = "#1a1a1a"

Point = tuple[float, float]
Slot = tuple[int, int]  # a box and a row: the box itself in its own row, its lane in later ones
Link = tuple[Slot, Slot]

_ROW_WIDTH = 760.0
_BOX_MARGIN, _LANE_MARGIN = 11.0, 5.0
_SWEEPS = 12


@dataclass(frozen=True)
class _Style:
    """The look of a role. Outlines differ too, for readers who cannot tell the colours apart."""

    fill: str
    line: str
    weight: float = 1.3
    radius: float = 6
    dashed: bool = False


_STYLES = {
    "sensitive": _Style("#f9c4a0", "#d55e00", weight=3),
    "confounder": _Style("#fbf3b0", "#b08900", radius=0),
    "mediator": _Style("#c3e2f7", "#2b8cc9", radius=13),
    "uncertain": _Style("#efd3e6", "#b0589a", weight=2),
    "outcome": _Style("#a9e3cf", "#009e73", weight=3, radius=0),
    "unaffected": _Style("#e6e6e6", "#8a8a8a"),
    "latent": _Style("#ffffff", "#8a8a8a", radius=13, dashed=True),
}


@dataclass(frozen=True)
class Box:
    """The lines of text in a node or in the key, and where they stand."""

    lines: list[str]
    style: _Style
    centre: Point
    size: Point

    @property
    def corner(self) -> Point:
        return self.centre[0] - self.size[0] / 2, self.centre[1] - self.size[1] / 2


@dataclass(frozen=True)
class Arrow:
    """An edge's route. Without a head, it does not say which end is the cause."""

    route: list[Point]
    style: _Style
    has_head: bool

    @property
    def head(self) -> list[Point]:
        x, y = self.route[-1]
        return [(x, y - 1), (x - 3.5, y - 9), (x + 3.5, y - 9)]

    @property
    def shaft(self) -> list[Point]:
        """The route, ending inside the head so that the tip stays sharp."""
        if not self.has_head:
            return self.route
        y = self.route[-1][1]
        return [(px, min(py, y - 6)) for px, py in self.route]


@dataclass(frozen=True)
class Diagram:
    """All that is drawn, in pixels from the top left."""

    boxes: list[Box]
    arrows: list[Arrow]
    key: list[Box]
    width: float
    height: float


def arrange(
    names: Sequence[str | list[str]],
    roles: Sequence[str],
    edges: Sequence[tuple[int, int]],
    links: Collection[tuple[int, int]] = (),
    undirected: Collection[tuple[int, int]] = (),
) -> Diagram:
    """Lay out a graph whose nodes come causes first.

    A name is a column's, or a list of those in a block. An edge is a pair of positions, and those
    among `links` or `undirected` get no head. A link is dashed.
    """
    labels = [_wrapped(name) if isinstance(name, str) else _block_lines(name) for name in names]
    styles = [_STYLES[role] for role in roles]
    arriving = [sum(effect == i for _, effect in edges) for i in range(len(names))]
    sizes = [
        (max(max(map(_width, lines)) + 20, 9 * n + 14), _LINE * len(lines) + 14.0)
        for lines, n in zip(labels, arriving, strict=True)
    ]
    layout = lay_out(sizes, edges)
    shown = {role: _width(role) + 14 for role in _STYLES if role in roles}
    key_width = sum(shown.values()) + 8 * (len(shown) - 1)
    width = max(layout.width, key_width) + 2 * _PAD

    def centred(point: Point) -> Point:
        return point[0] + (width - layout.width) / 2, point[1] + _PAD

    key, left, y = [], (width - key_width) / 2, layout.height + _PAD + 42
    for role, each in shown.items():
        key.append(Box([role], _STYLES[role], (left + each / 2, y), (each, 20)))
        left += each + 8
    boxes = list(map(Box, labels, styles, map(centred, layout.centres), sizes))
    arrows = []
    for route, edge in zip(layout.routes, edges, strict=True):
        style = replace(styles[edge[0]], dashed=True) if edge in links else styles[edge[0]]
        style = _STYLES["uncertain"] if edge in undirected else style
        has_head = edge not in links and edge not in undirected
        arrows.append(Arrow(list(map(centred, route)), style, has_head))
    return Diagram(boxes, arrows, key, width, y + 10 + _PAD)


def to_svg(diagram: Diagram, description: str) -> str:
    """Write a diagram as SVG, with `description` for those who cannot see it."""
    width, height = round(diagram.width), round(diagram.height)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(printable(description))}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="{_FONT}" text-anchor="middle">'
    ]
    for arrow in diagram.arrows:
        start, *rest = (f"{x:.1f},{y:.1f}" for x, y in arrow.shaft)
        head = " ".join(f"{x:.1f},{y:.1f}" for x, y in arrow.head)
        parts.append(
            f'<path d="M{start} C{" ".join(rest)}" fill="none" {_stroke(arrow.style, 1.3)}/>'
        )
        if arrow.has_head:
            parts.append(f'<polygon points="{head}" fill="{arrow.style.line}"/>')
    for box in diagram.boxes + diagram.key:
        (left, top), style = box.corner, box.style
        parts.append(
            f'<rect x="{left:.1f}" y="{top:.1f}" width="{box.size[0]:.1f}" '
            f'height="{box.size[1]:.1f}" rx="{min(style.radius, box.size[1] / 2):g}" '
            f'fill="{style.fill}" {_stroke(style, style.weight)}/>'
        )
        slant = ' font-style="italic"' if box in diagram.key else ""
        for i, line in enumerate(box.lines):
            y = box.centre[1] + _LINE * (i - (len(box.lines) - 1) / 2) + 4.5
            place = f'x="{box.centre[0]:.1f}" y="{y:.1f}"'
            parts.append(f'<text {place} fill="{_INK}"{slant}>{escape(line)}</text>')
    return "\n".join([*parts, "</svg>"])


def to_axes(diagram: Diagram, ax: Any) -> Any:
    """Draw a diagram on Axes, or on a new figure of its own size."""
    import matplotlib.pyplot as plt
    from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
    from matplotlib.path import Path

    if ax is None:
        ax = plt.figure(figsize=(diagram.width / 90, diagram.height / 90)).add_axes((0, 0, 1, 1))
    ax.set(xlim=(0, diagram.width), ylim=(diagram.height, 0), aspect="equal")
    ax.set_axis_off()
    # Points per unit of the diagram, so that text shrinks with its box on small Axes.
    scale = 72 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi / diagram.width

    def outline(style: _Style, weight: float) -> dict[str, Any]:
        return {"ec": style.line, "lw": weight * scale, "ls": "--" if style.dashed else "-"}

    for arrow in diagram.arrows:
        path = Path(arrow.shaft, [Path.MOVETO] + [Path.CURVE4] * (len(arrow.route) - 1))
        ax.add_patch(PathPatch(path, fill=False, **outline(arrow.style, 1.3)))
        if arrow.has_head:
            ax.add_patch(Polygon(arrow.head, color=arrow.style.line, lw=0))
    for box in diagram.boxes + diagram.key:
        style = box.style
        shape = f"round,pad=0,rounding_size={min(style.radius, box.size[1] / 2)}"
        ax.add_patch(
            FancyBboxPatch(
                box.corner, *box.size, boxstyle=shape, fc=style.fill, **outline(style, style.weight)
            )
        )
        text = literal("\n".join(box.lines))
        font = {"size": 0.92 * _FONT * scale, "style": "italic" if box in diagram.key else "normal"}
        ax.text(*box.centre, text, color=_INK, ha="center", va="center", **font)
    return ax


def _stroke(style: _Style, weight: float) -> str:
    dashes = ' stroke-dasharray="5 3"' if style.dashed else ""
    return f'stroke="{style.line}" stroke-width="{weight:g}"{dashes}'


def _wrapped(name: str) -> list[str]:
    """Break a name into lines, after a separator where there is one.

    Only a name that would fill more than `_MAX_LINES` loses its middle.
    """
    lines = [""]
    for piece in re.findall(rf"[^\s_./-]{{1,{_WRAP_AT}}}[\s_./-]?|.", printable(name)):
        if len(lines[-1]) + len(piece.rstrip()) > _WRAP_AT and lines[-1]:
            lines.append("")
        lines[-1] += piece
    lines = [line.strip() for line in lines]
    return lines if len(lines) <= _MAX_LINES else [*lines[: _MAX_LINES - 2], "…", lines[-1]]


def _block_lines(names: list[str]) -> list[str]:
    """Write the names of a block's columns, each of them whole."""
    if len(names) <= _ONE_TO_A_LINE:
        lines = [line for name in names for line in _wrapped(name)]
    else:
        lines = []
        for name in map(printable, names):
            if lines and len(lines[-1]) + len(name) <= 1.5 * _WRAP_AT:
                lines[-1] += f", {name}"
            else:
                lines.append(name)
    return [*lines, "(in no order)"]


def _width(text: str) -> float:
    """Guess a text's width, generously since the font is the reader's."""

    def share(letter: str) -> float:
        if letter in "mwMW@%" or unicodedata.east_asian_width(letter) in "WF":
            return 1.0
        return 0.36 if letter in "fijlrt.,:;'| " else 0.74 if letter.isupper() else 0.61

    return _FONT * sum(map(share, text))


@dataclass(frozen=True)
class Layout:
    """The boxes' centres and the edges' routes, with y pointing down.

    A route is a start and then three points for each cubic Bézier piece.
    """

    centres: list[Point]
    routes: list[list[Point]]
    width: float
    height: float


def lay_out(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Layout:
    """Place boxes in rows, and route the edges between them. Each edge leads to a later box.

    An edge that skips a row has a lane of its own in that row, which it shares only with edges
    from the same box. Edges bend only in the gaps between rows, so none can run through a box.
    """
    row = _rows(sizes, edges)
    chains = [[(a, r) for r in range(row[a], row[b])] + [(b, row[b])] for a, b in edges]
    links = sorted({link for chain in chains for link in pairwise(chain)})
    slots = sorted({*enumerate(row), *(slot for link in links for slot in link)})
    rows = _untangled([[s for s in slots if s[1] == r] for r in range(max(row) + 1)], links)
    half = {
        s: sizes[s[0]][0] / 2 + _BOX_MARGIN if row[s[0]] == s[1] else _LANE_MARGIN for s in slots
    }
    x = _positions(rows, links, half)

    heights = [max(sizes[b][1] for b, r in each if row[b] == r) for each in rows]
    tops = [0.0]
    for r, height in enumerate(heights[:-1]):
        run = max((abs(x[a] - x[b]) for a, b in links if a[1] == r), default=0)
        tops.append(tops[-1] + height + min(40 + run / 7, 110))
    centres = [(x[b, r], tops[r] + heights[r] / 2) for b, r in enumerate(row)]

    routes = []
    for (a, b), chain in zip(edges, chains, strict=True):
        # Arrows arrive side by side, in the order in which they come.
        arrivals = sorted(x[above] for above, below in links if below == chain[-1])
        step = min(14.0, (sizes[b][0] - 14) / len(arrivals))
        port = centres[b][0] + step * (arrivals.index(x[chain[-2]]) - (len(arrivals) - 1) / 2)
        stops = [(centres[a][0], centres[a][1] + sizes[a][1] / 2)]
        for slot in chain[:-1]:
            r = slot[1]
            if r > row[a]:
                stops.append((x[slot], tops[r]))
            stops.append((x[slot], tops[r] + heights[r]))
        stops += [(port, tops[row[b]] - 10), (port, centres[b][1] - sizes[b][1] / 2)]
        routes.append(_smooth(stops))
    width = max(x[slot] + half[slot] for slot in slots)
    return Layout(centres, routes, width, tops[-1] + heights[-1])


def _rows(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> list[int]:
    """Put each box in the first free row below its causes, then sink roots to their effects."""
    row: list[int] = []
    used = np.zeros(len(sizes) + 1)

    def has_room(r: int, box: int) -> bool:
        return not used[r] or bool(used[r] + sizes[box][0] <= _ROW_WIDTH)

    for box, (width, _) in enumerate(sizes):
        first = max((row[a] + 1 for a, b in edges if b == box), default=0)
        row.append(next(r for r in range(first, len(used)) if has_room(r, box)))
        used[row[box]] += width + 2 * _BOX_MARGIN
    for box in sorted({a for a, _ in edges} - {b for _, b in edges}):
        last = min(row[b] for a, b in edges if a == box) - 1
        used[row[box]] -= sizes[box][0] + 2 * _BOX_MARGIN
        row[box] = next((r for r in range(last, row[box], -1) if has_room(r, box)), row[box])
        used[row[box]] += sizes[box][0] + 2 * _BOX_MARGIN
    filled = sorted(set(row))
    return [filled.index(r) for r in row]


def _neighbours(rows: list[list[Slot]], links: list[Link]) -> dict[Slot, list[Slot]]:
    neighbours: dict[Slot, list[Slot]] = {slot: [] for row in rows for slot in row}
    for above, below in links:
        neighbours[above].append(below)
        neighbours[below].append(above)
    return neighbours


def _untangled(rows: list[list[Slot]], links: list[Link]) -> list[list[Slot]]:
    """Sort each row by where its neighbours are, and keep the order with fewest crossings."""
    neighbours = _neighbours(rows, links)
    place = {slot: (i + 0.5) / len(row) for row in rows for i, slot in enumerate(row)}
    best, fewest = rows, np.inf
    for sweep in range(_SWEEPS):
        side = 1 if sweep % 2 else -1
        for row in rows[::-side]:
            pull = {}
            for slot in row:
                near = [place[other] for other in neighbours[slot] if other[1] == slot[1] + side]
                pull[slot] = (sum(near) / len(near) if near else place[slot], place[slot])
            row.sort(key=pull.__getitem__)
            place |= {slot: (i + 0.5) / len(row) for i, slot in enumerate(row)}
        crossings = 0
        for r in range(len(rows) - 1):
            ends = np.array([(place[a], place[b]) for a, b in links if a[1] == r]).reshape(-1, 2)
            crossings += int(((ends[:, None] - ends).prod(axis=2) < 0).sum())
        if crossings < fewest:
            best, fewest = [list(row) for row in rows], crossings
    return best


def _positions(
    rows: list[list[Slot]], links: list[Link], half: dict[Slot, float]
) -> dict[Slot, float]:
    """Put each slot as near to its neighbours as its row allows, with lanes kept straightest."""
    neighbours, x = _neighbours(rows, links), dict.fromkeys(half, 0.0)
    for sweep in range(2 * _SWEEPS):
        for row in rows[:: 1 if sweep % 2 else -1]:
            wanted, weights = [], []
            for slot in row:
                pulls = {other: 6.0 if other[0] == slot[0] else 1.0 for other in neighbours[slot]}
                weights.append(sum(pulls.values()) + 0.05)
                wanted.append(sum(x[other] * pull for other, pull in pulls.items()) / weights[-1])
            halves = np.array([half[slot] for slot in row])
            packed = 2 * halves.cumsum() - halves
            shifts = isotonic_regression(np.array(wanted) - packed, weights=weights).x
            x |= dict(zip(row, (packed + shifts).tolist(), strict=True))
    left = min(x[slot] - half[slot] for slot in x)
    return {slot: value - left for slot, value in x.items()}


def _smooth(stops: list[Point]) -> list[Point]:
    """Join stops by curves that leave and reach each of them vertically."""
    route = [stops[0]]
    for (x0, y0), (x1, y1) in pairwise(stops):
        if y1 > y0:
            route += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    return route
