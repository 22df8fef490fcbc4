"""The classes and groups that flags name, as the data holds them."""

from argparse import Namespace
from collections.abc import Hashable, Iterable
from typing import Any

from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import group_label
from causalfair.inputs.libraries.intake import match_labels
from causalfair.inputs.libraries.output import has_classes
from causalfair.inputs.libraries.wrappers import layers
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.tables import is_partitioned


def known_label(text: str, labels: Iterable[Any]) -> Any:
    """Find the label that is written as `text`. An unknown one is left for the audit to refuse."""
    known = list(dict.fromkeys(map(plain, labels)))
    found = match_labels([text], known)
    return known[found[text]] if found else text


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def named_group(flag: str, options: Namespace, data: Any) -> Hashable:
    """Find the group that --to or --reference names.

    Of a continuous attribute, --to is a number and --reference the name of a band.
    """
    if (texts := getattr(options, flag.removeprefix("--"))) is None:
        return None
    if len(texts) != len(options.sensitive):
        raise InputError(f"Give {flag} once for each --sensitive column, in the same order.")
    parts = []
    for text, name in zip(texts, options.sensitive, strict=True):
        if name not in options.continuous:
            parts.append(known_label(text, _distinct(data, name)))
        else:
            parts.append(_number(text) if flag == "--to" else text)
    return group_label(parts)


def positive_class(options: Namespace, model: Any, data: Any) -> tuple[Any, Any, list[Note]]:
    """Return the --pos-label, and the data with recorded codes as that class against the rest."""
    if options.pos_label is None:
        return None, data, []
    recorded = options.model is None
    classes = _distinct(data, model) if recorded else _classes(model)
    outcomes = [] if options.outcome in (None, options.score) else _distinct(data, options.outcome)
    label = known_label(options.pos_label, [*classes, *outcomes])
    if not (recorded and label in classes and _are_codes(classes, options)):
        return label, data, []
    rest = int(label == 0)
    data = data.assign(**{model: (data[model] == label).astype(int) * (int(label) - rest) + rest})
    text = (
        f"--pos-label makes classes of the numbers in {model!r}: {label:g} against the rest "
        f"({listing(sorted(set(classes) - {label}), 6)}), which are shown as {rest}. If they are "
        "scores, pass --threshold."
    )
    # The flag may have been meant for the outcome alone.
    note = warned(text, "classes") if label in outcomes else Note(text, "classes", "caution")
    return label, data, [note]


def _classes(model: Any) -> list[Any]:
    """List a model's classes. Boosters and regressions know theirs only by number."""
    return next((list(each.classes_) for each in layers(model) if has_classes(each)), [0, 1])


def _are_codes(values: list[Any], options: Namespace) -> bool:
    """Whether recorded numbers are classes. A tolerance, or a threshold like them, says not."""
    whole = all(isinstance(value, int | float) and value % 1 == 0 for value in values)
    as_scores = options.tolerance is not None or not 0 <= (options.threshold or 0) < 1
    return whole and len(values) > 2 and not as_scores


def _distinct(data: Any, name: str) -> list[Any]:
    """List the values of a column, in memory or on Dask, without its gaps."""
    values = data[name].dropna().drop_duplicates()
    return list((values.compute() if is_partitioned(values) else values).tolist())
