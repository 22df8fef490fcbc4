"""Other results, as further sections."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from causalfair.counterfactuals.explanation import Explanation
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.report.document import Result, Section
from causalfair.report.page.pictures import WIDE, Picture

Include: TypeAlias = Iterable[Result] | Mapping[str, Result]
_BY_PERSON = ("individuals", "flagged", "data")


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
        if isinstance(result, Explanation) and not individuals:
            raise InputError("An explanation is about one person, and `individuals` is False.")
        heading = result._document().title if heading is None else str(heading)
        seen[heading] += 1
        number = f" ({seen[heading]})" * (seen[heading] > 1)
        sections.append(Section(heading + number, _parts(result, heading, individuals)))
    return sections


def _parts(result: Any, heading: str, individuals: bool) -> list[Any]:
    parts = [result.finding]
    if not individuals and any(name in dir(result) for name in _BY_PERSON):
        summary = [result.summary()] if hasattr(result, "summary") else []
        return [*parts, *summary, list(getattr(result, "notes", ()))]
    if hasattr(result, "plot"):
        with suppress(InputError):  # it has nothing to draw
            parts.append(Picture.draw(result.plot, f"{heading}, as a figure.", 4.2, WIDE))
    return [*parts, *result._document().filled()]
