"""Fairness through unawareness: does the output move when the group alone is changed?"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import first_of_each, spread_sample
from causalfair.inputs.errors import InputError
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import flat_index, group_codes
from causalfair.inputs.models import make_scorer, score_changes
from causalfair.inputs.tables import check_complete, check_frame, require_columns
from causalfair.report.document import Document, Personal, Result, Section, cell, people

_PROBE_ROWS = 500
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class UnawarenessResult(Result):
    """The result of `unawareness`.

    Attributes
    ----------
    holds : bool
        Whether no score changed.
    individuals : DataFrame
        On the data's index: ``group``, ``score``, the largest ``change`` in score, and the
        ``other_group`` that gives it (missing where nothing changes).
    scores : DataFrame
        A column per group: the score with that group written in.
    """

    holds: bool
    individuals: pd.DataFrame
    scores: pd.DataFrame
    sensitive: tuple[Hashable, ...]
    n_rows: int

    @property
    def finding(self) -> str:
        """The result in plain words."""
        names, sizes = " and ".join(map(str, self.sensitive)), self.individuals["change"].abs()
        if self.holds:
            return f"Changing {names} alone changes none of the {self.n_rows:,} scores."
        return (
            f"Changing {names} alone changes the score of {people(int((sizes > 0).sum()))} of "
            f"{self.n_rows:,}, by up to {cell(sizes.max())}."
        )

    def _document(self) -> Document:
        sizes = self.individuals["change"].abs().to_numpy()
        worst = self.individuals.iloc[np.argsort(-sizes, kind="stable")[:_SHOWN]]
        caution = (
            "Every other column is held fixed, even a copy or an encoding of the sensitive one. "
            "An unaware model can still act through those; `counterfactual_fairness` checks that."
        )
        sections = [
            Section("Largest changes", [Personal(worst[worst["change"] != 0])]),
            Section("Notes", [[caution]]),
        ]
        counted = f"The label alone changes {(sizes > 0).sum():,} of the {self.n_rows:,} scores."
        finding = Personal(self.finding, instead=counted)  # the largest change is one person's
        return Document("Unawareness", finding, sections, publishable=True)


def unawareness(
    model: Any,
    data: pd.DataFrame,
    *,
    sensitive: Hashable | Sequence[Hashable],
    pos_label: Hashable | None = None,
) -> UnawarenessResult:
    """Check that a model's output stays the same when the sensitive column alone is changed.

    Parameters
    ----------
    model : estimator or callable
        A fitted estimator, or a function from a frame to scores.
    data : DataFrame
        Each row is scored as a member of every group that occurs in it.
    sensitive : column or list of columns
        Several columns give their intersections.
    pos_label : label, optional
        The positive class; needed unless the labels are 0/1, -1/1 or boolean.

    Returns
    -------
    UnawarenessResult
    """
    data = check_frame(data)
    if isinstance(model, str):
        raise InputError(
            f"The recorded column {model!r} cannot be scored again. Pass the model that made it."
        )
    names = list(sensitive) if isinstance(sensitive, list | tuple | pd.Index) else [sensitive]
    if not names:
        raise InputError("`sensitive` names no column.")
    require_columns(data, names, "The sensitive column")
    check_complete(data[names].items())
    codes, labels = group_codes(data[names])
    check_groups("`sensitive`", labels)
    examples = first_of_each(codes)
    probe = data.iloc[np.union1d(spread_sample(len(data), _PROBE_ROWS), examples)]
    scorer = make_scorer(model, data, probe, pos_label, None, names)

    def as_member(example: int) -> pd.DataFrame:
        rows = data.copy()
        for name in names:
            rows[name] = data[name].iloc[np.full(len(data), example)].set_axis(data.index)
        return rows

    own = scorer(data)
    scores = np.array([scorer(as_member(example)) for example in examples])
    changes = np.array([score_changes(each, own) for each in scores])
    furthest = np.abs(changes).argmax(axis=0)
    change, groups = changes[furthest, np.arange(len(data))], flat_index(labels)
    individuals = pd.DataFrame(
        {
            "group": groups[codes],
            "score": own,
            "change": change,
            "other_group": groups[furthest].astype(object).where(change != 0, None),
        }
    )
    return UnawarenessResult(
        holds=not change.any(),
        individuals=individuals.set_axis(data.index),
        scores=pd.DataFrame(scores.T, data.index, groups),
        sensitive=tuple(names),
        n_rows=len(data),
    )
