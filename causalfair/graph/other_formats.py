"""Reading Tetrad's text and Mermaid's flowcharts as the statements that DOT would have."""

import re

from causalfair.graph.declared import check_labels
from causalfair.graph.dot_syntax import Block, Chain, Defaults
from causalfair.inputs.errors import GraphError

_TETRAD = re.compile(r"(?ms)\A\s*Graph Nodes:(.*?)^\s*Graph Edges:(.*?)(?=^\s*Graph \w+:|\Z)")
_TETRAD_EDGE = re.compile(r"(?:\d+\. +)?(.+?) ([<o-]-[>o-]) (.+?)(?: (?:dd|nl|pd|pl))*(?: \[.*)?")
# A circle, which may or may not be an arrowhead, has no arrow here and is refused as it stands.
_ARROWS = {"-->": "->", "---": "--", "<->": "<->"}

_MERMAID = re.compile(
    r"\s*+(?:```mermaid\s++)?(?:---\n(?s:.*?)\n---\s++)?(?:%%.*+\s++)*+"
    r"(?:flowchart(?: +(?:T[BD]|BT|LR|RL))?|graph +(?:T[BD]|BT|LR|RL))(?= *(?:[;\r\n]|\Z))"
)
_LAYOUT = re.compile(
    r"(?:subgraph|direction|style|classDef|class|linkStyle|click|acc\w+:) |(?:end|```)$"
)
_NODE = re.compile(
    r'\s*(?P<id>\w+(?:[.-]\w+)*)(?:[({>[][({[/\\]*(?P<label>"[^"]*"|[^])}]*?)[/\\]?[])}]+)?'
    r"(?::::\w+)?\s*"
)
_LINK = re.compile(
    r"(?P<back><?)(?:(?:--|==|-\.) .*? (?=[-=.]))?(?:-{2,}|={2,}|-?\.+-|(?P<unseen>~{3,}))"
    r"(?P<head>[>ox]?)\s*(?:\|[^|]*\|)?"
)
_PLACEHOLDER = re.compile(r"[A-Za-z]?|[A-Za-z]*\d+")


def parse_other(text: str) -> Block | None:
    """Parse the text if it is Tetrad's or Mermaid's, and else give None."""
    if found := _TETRAD.match(text):
        return _tetrad(*found.groups())
    if found := _MERMAID.match(text):
        return _mermaid(text[found.end() :])
    return None


def _tetrad(nodes: str, edges: str) -> Block:
    """Parse the lists under `Graph Nodes:` and `Graph Edges:`. A node in parentheses is latent."""
    statements: list[Chain | Defaults] = []
    for node in filter(None, map(str.strip, re.split(r"[;,\n]", nodes))):
        latent = re.fullmatch(r"\((.+)\)", node)
        marks = {"latent": "true"} if latent else {}
        statements.append(Chain([[latent[1] if latent else node]], [], marks))
    for line in filter(None, map(str.strip, edges.splitlines())):
        if not (edge := _TETRAD_EDGE.fullmatch(line)):
            raise GraphError(f"Cannot read {line[:60]!r} in Tetrad's text as an edge: `a --> b`.")
        left, arrow, right = edge.groups()
        if arrow == "<--":
            left, arrow, right = right, "-->", left
        statements.append(Chain([[left], [right]], [_ARROWS.get(arrow, arrow)], {}))
    return Block(statements)


def _mermaid(body: str) -> Block:
    """Parse a flowchart. A node with an id such as `A` or `n1` goes by its label."""
    labels: dict[str, str] = {}
    lines = map(str.strip, re.findall(r'(?:"[^"]*"|[^;\n])+', re.sub(r"%%.*", "", body)))
    chains = [_mermaid_line(line, labels) for line in lines if line and not _LAYOUT.match(line)]
    ids = dict.fromkeys(str(node) for chain in chains for end in chain.ends for node in end)
    names = {n: labels.get(n) or n if _PLACEHOLDER.fullmatch(n) else n for n in ids}
    check_labels(names.values())
    statements: list[Chain | Defaults] = []
    for chain in chains:
        ends: list[list[str | Block]] = [[names[str(n)] for n in end] for end in chain.ends]
        statements += [Chain([end], [], {}) for end in ends]
        pairs = zip(chain.arrows, ends, ends[1:], strict=False)
        statements += [Chain([left, right], [arrow], {}) for arrow, left, right in pairs if arrow]
    return Block(statements)


def _mermaid_line(line: str, labels: dict[str, str]) -> Chain:
    """Parse nodes joined by `&` and links, adding their labels to `labels`."""
    chain, at = Chain([[]], [], {}), 0
    while node := _NODE.match(line, at):
        chain.ends[-1].append(node["id"])
        if node["label"]:
            labels[node["id"]] = node["label"].strip('"` ')
        if (at := node.end()) == len(line):
            return chain
        if line[at] == "&":
            at += 1
        elif link := _LINK.match(line, at):
            arrow = {"": "--", ">": "->", "<>": "<->"}.get(link["back"] + link["head"], link[0])
            chain.arrows.append("" if link["unseen"] else arrow)  # `~~~` only steers the layout
            chain.ends.append([])
            at = link.end()
        else:
            break
    raise GraphError(
        f"Cannot read the Mermaid flowchart at {line[:60]!r}. Write edges as `a --> b`, and a name "
        'with spaces as `A["marital status"]`.'
    )
