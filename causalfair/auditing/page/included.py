"""Other results, as further sections."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.report.document import Result, Section, shown
from causalfair.report.page import WIDE, Picture

Include: TypeAlias = Iterable[Result] | Mapping[str, Result]


def included(include: Include, individuals: bool) -> list[Section]:
    if isinstance(include, Mapping):
        named: list[tuple[Any, Any]] = list(include.items())
    else:
        named = [(None, each) for each in ([include] if isinstance(include, Result) else include)]
    sections, seen = [], Counter[str]()
    for heading, result in named:
        if not isinstance(result, Result):
            raise InputTypeError(
                "`include` takes results, such as that of `decompose`; got "
                f"{type(result).__name__}."
            )
        document = result._document()
        if not (individuals or document.publishable):
            raise InputError(
                f"The included {type(result).__name__} is about one person, or may show one, and "
                "`individuals` is False."
            )
        heading = document.title if heading is None else str(heading)
        seen[heading] += 1
        parts: list[Any] = [document.finding]
        if figure := shown(document.figure, individuals):
            with suppress(InputError):  # it has nothing to draw
                parts.append(Picture.draw(figure, f"{heading}, as a figure.", 4.2, WIDE))
        if seen[heading] > 1:
            heading += f" ({seen[heading]})"
        sections.append(Section(heading, shown([*parts, *document.sections], individuals)))
    return sections
