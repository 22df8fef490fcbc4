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
_ODD_QUOTES = "'`\u2018\u2019\u201a“”„«»"
_ODDLY_QUOTED = rf"[{_ODD_QUOTES}](?:(?!->)[^\n])+?[{_ODD_QUOTES}](?=:|(?!{_LETTER}))"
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
    """Parse the graphs in a text. Statements without a wrapper make one graph with no header."""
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
    """Build the parser. After a `-`, a mismatch is an error there, and nothing else is tried."""
    import pyparsing as pp

    def making(make: Callable[[Any], Any], element: pp.ParserElement) -> pp.ParserElement:
        return element.copy().add_parse_action(lambda _text, _at, found: [make(found)])

    def keyword(words: str) -> pp.ParserElement:
        return making(lambda t: t[0].lower(), pp.Regex(rf"(?i:{words})(?!{_LETTER})"))

    sign = pp.Suppress
    piece = making(lambda t: _unquoted(t[0]), pp.Regex(_QUOTED))
    quoted = making("".join, piece + (sign("+") + piece)[...])
    quoted |= making(lambda t: t[0][1:-1], pp.Regex(_ODDLY_QUOTED))
    html = pp.Forward()
    html <<= pp.Regex("<(?!-)") + (pp.Regex("[^<>]+") | html)[...] + ">"
    quoted |= making(lambda t: t[0][1:-1], pp.original_text_for(html))
    letter = _LETTER if dagitty else f"(?:(?!:){_LETTER})"
    name = quoted | pp.Regex(f"(?![{_ODD_QUOTES}]){letter}+")
    node = name if dagitty else name + sign(":" - name)[0, 2]  # a port only places the arrow

    value = quoted | pp.Regex(r'(?:(?!/\*)[^\s,;"\[\]])+')
    colour = making(lambda t: t[0][1:].strip(), pp.Regex(r"=\s*#\w+"))  # not a comment
    mark = pp.Group(name + pp.Opt(colour | sign("=") - value, "true"))
    brackets = sign("[") - (mark | sign(pp.one_of(", ;")))[...] + sign("]")
    marks = making(lambda t: {key.lower(): value for key, value in t}, brackets[...])

    statements = pp.Forward()
    braces = pp.Group(sign("{") - statements + sign("}"), aslist=True)
    title = pp.Opt(name, None)
    opening = pp.Opt(sign(keyword("subgraph")) + title + pp.FollowedBy("{"), None)
    part = making(lambda t: Block(t[1], t[0]), opening + braces) | node
    defaults = making(
        lambda t: Defaults(*t), keyword("node|edge|graph") + pp.FollowedBy("[") + marks
    )
    setting = sign(name + "=" - (quoted | pp.Regex(f"{_LETTER}+")))
    listed = sign(",") + ~setting + ~defaults + part
    end = pp.Group(part if dagitty else part + listed[...])
    chain = making(_chain, end + (pp.Regex(_ARROW) - end)[...] + marks)
    separator = sign(pp.one_of("; ,"))
    statements <<= (separator | setting | (chain if dagitty else defaults | chain))[...]

    header = pp.Group(
        pp.Opt(keyword("strict")) + keyword("dag|pdag" if dagitty else "digraph|graph")
    )
    graph = making(lambda t: Block(t[2], t[1], tuple(t[0])), header + title + braces)
    bare = making(lambda t: Block(list(t)), pp.And([statements]))
    whole = (graph + separator[...])[1, ...] + (bare if dagitty else pp.Empty()) | bare
    return (whole + pp.StringEnd()).ignore(pp.Regex(_SKIPPED)).parse_with_tabs()


def _chain(found: Any) -> Chain:
    *parts, marks = found
    return Chain([list(end) for end in parts[::2]], parts[1::2], marks)


def _unquoted(text: str) -> str:
    """Strip the quotes. A backslash escapes a quote or a backslash, and joins two lines."""
    return re.sub(r'\\(?:(["\\])|\r?\n)', r"\1", text[1:-1])
