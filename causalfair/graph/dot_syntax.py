"""The grammar of DOT and of DAGitty's dialect, with room for the names that columns have."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from causalfair.inputs.errors import GraphError

Marks = dict[str, str]

_SKIPPED = r"(?s:\s+|/\*.*?\*/|//[^\n]*|(?<!\S)#[^\n]*)"
_ARROW = r"<->|<-@?|@-[>@-]|->|--@?|[→←↔]"
_LETTER = r'(?:(?!->|--|<-|@-|//|/\*)[^\s"{}\[\];,=<>→←↔])'
_QUOTED = r'(?s)"(?:[^"\\]|\\.)*"'
_EXCERPT = 40


@dataclass(frozen=True)
class Defaults:
    """``node [...]``, ``edge [...]`` or ``graph [...]``."""

    target: str
    marks: Marks


@dataclass(frozen=True)
class Chain:
    """Nodes or subgraphs, with an arrow between each end and the next. There may be one end."""

    ends: list[list["str | Block"]]
    arrows: list[str]
    marks: Marks


@dataclass(frozen=True)
class Block:
    """A graph or a subgraph."""

    statements: list[Chain | Defaults]
    name: str | None = None
    header: tuple[str, ...] = ()  # such as ("strict", "digraph")


def parse(text: str, dagitty: bool) -> list[Block]:
    """The graphs in a text. Statements without a wrapper make one graph with no header."""
    from pyparsing import ParseBaseException

    try:
        return list(_grammar(dagitty).parse_string(text))
    except RecursionError:
        raise GraphError("The graph's braces are nested too deeply. Remove some.") from None
    except ParseBaseException as error:
        rest = text[error.loc :][:_EXCERPT].strip().splitlines()
        raise GraphError(
            f"Cannot read the {'DAGitty' if dagitty else 'DOT'} text at line {error.lineno}, "
            f"column {error.column}, {f'near {rest[0]!r}' if rest else 'where it ends'}. Write "
            "edges as `a -> b; b -> {c d}`, close every brace, and put double quotes around "
            'names that hold spaces: `"marital status" -> income`.'
        ) from None


@cache
def _grammar(dagitty: bool) -> Any:
    """After a `-`, a mismatch is an error at that place, and no other reading is tried."""
    import pyparsing as pp

    def making(make: Callable[[Any], Any], element: pp.ParserElement) -> pp.ParserElement:
        return element.copy().add_parse_action(lambda _text, _at, found: [make(found)])

    def keyword(words: str) -> pp.ParserElement:
        return making(lambda t: t[0].lower(), pp.Regex(rf"(?i:{words})(?!{_LETTER})"))

    sign = pp.Suppress
    quoted = making(lambda t: _unquoted(t[0]), pp.Regex(_QUOTED))
    name = quoted | pp.Regex(f"{_LETTER}+")
    node = name

    html = pp.Forward()
    html <<= pp.Regex("<(?!-)") + (pp.Regex("[^<>]+") | html)[...] + ">"
    value = quoted | pp.original_text_for(html) | pp.Regex(r'[^\s,;"\[\]]+')
    colour = making(lambda t: t[0][1:].strip(), pp.Regex(r"=\s*#\w+"))  # not a comment
    mark = pp.Group(name + pp.Opt(colour | sign("=") - value, "true"))
    brackets = sign("[") - (mark | sign(pp.one_of(", ;")))[...] + sign("]")
    marks = making(lambda t: {key.lower(): value for key, value in t}, brackets[...])

    statements = pp.Forward()
    braces = pp.Group(sign("{") - statements + sign("}"), aslist=True)
    title = pp.Opt(name, None)
    opening = pp.Opt(sign(keyword("subgraph")) + title + pp.FollowedBy("{"), None)
    end = pp.Group(making(lambda t: Block(t[1], t[0]), opening + braces) | node)
    chain = making(_chain, end + (pp.Regex(_ARROW) - end)[...] + marks)
    defaults = making(
        lambda t: Defaults(*t), keyword("node|edge|graph") + pp.FollowedBy("[") + marks
    )
    setting = sign(name + "=" - value)
    separator = sign(pp.one_of("; ,"))
    statements <<= (separator | setting | (chain if dagitty else defaults | chain))[...]

    header = pp.Group(pp.Opt(keyword("strict")) + keyword("dag" if dagitty else "digraph|graph"))
    graph = making(lambda t: Block(t[2], t[1], tuple(t[0])), header + title + braces)
    bare = making(lambda t: Block(list(t)), pp.And([statements]))
    whole = (graph + separator[...])[1, ...] + (bare if dagitty else pp.Empty()) | bare
    return (whole + pp.StringEnd()).ignore(pp.Regex(_SKIPPED)).parse_with_tabs()


def _chain(found: Any) -> Chain:
    *parts, marks = found
    return Chain([list(end) for end in parts[::2]], parts[1::2], marks)


def _unquoted(text: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", text[1:-1])
