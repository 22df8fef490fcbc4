"""The result of a counterfactual audit of a table in memory."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.analysis.core.question import Question
from causalfair.analysis.counterfactual.attribution import explain, locate
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.analysis.counterfactual.identifiers import (
    MAX_STORED_LABELS,
    blanked,
    unused_identifiers,
)
from causalfair.analysis.counterfactual.individuals import marked, totals, worst_first
from causalfair.analysis.counterfactual.result_base import Findings
from causalfair.analysis.evidence.result import Assessment
from causalfair.analysis.subgroups.api import harmed_subgroups
from causalfair.analysis.subgroups.result import Subgroups
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import require_columns
from causalfair.report import plots


@dataclass(frozen=True, eq=False, repr=False)
class CounterfactualResult(Findings):
    """The result of `counterfactual_fairness`.

    Attributes
    ----------
    individuals : DataFrame
        On the data's index: ``group``, ``score``, ``counterfactual_group``,
        ``counterfactual_score``, ``effect`` (counterfactual minus factual; with ``relative``,
        over the factual),
        ``flip_probability``, ``flagged``, ``harmed`` (flagged, and better off there),
        ``borderline`` (other draws could reverse the verdict) and ``extrapolated`` (the
        counterfactual is unlike anyone in that group). With ``n_boot``, also ``effect_low``,
        ``effect_high`` and ``flag_stability``. Last comes ``confirmed``: flagged, and not by
        fitting error.
    scores : DataFrame
        A column per group: the expected score had the row been in it.
    notes : tuple of Note
        Cautions, and why any figure is missing.
    """

    individuals: pd.DataFrame
    scores: pd.DataFrame
    notes: tuple[Note, ...]
    _question: Question
    _withheld: tuple[Hashable, ...] = ()  # the columns that a pickle left out
    _assessment: Assessment | None = None  # results of the first release have none
    _flips: Floats | None = None  # by row and group, until they are summed

    @property
    def n_rows(self) -> int:
        """How many rows were audited."""
        return len(self.individuals)

    @property
    def flagged(self) -> pd.DataFrame:
        """The flagged rows, worst first: confirmed, harmed, then by flip probability and effect."""
        rows = self.individuals[marked(self.individuals, "flagged")]
        return rows.iloc[worst_first(rows)]

    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation:
        """What would differ for one person, and what each difference does to their score.

        Parameters
        ----------
        label : a label of the data's index
        to : a column of `scores`, optional
            By default, the person's ``counterfactual_group``. Any value of a continuous attribute.
        """
        return next(explain(self._question, self.individuals, self.scores, [label], to))

    def subgroups(
        self,
        columns: Hashable | Sequence[Hashable] | None = None,
        *,
        max_conditions: int = 3,
        max_rules: int = 5,
        min_share: float = 0.01,
        random_state: int | None = 0,
    ) -> Subgroups:
        """Short rules for where harm is concentrated, found and measured on different rows.

        Parameters
        ----------
        columns : list of column names, optional
            Those that rules may use. By default all but the outcome, dates and identifiers.
        max_conditions : int
            The most columns in a rule, apart from the sensitive ones.
        max_rules : int
        min_share : float
            The smallest subgroup, as a share of all rows.
        random_state : int or None
            Seeds the split of the rows.
        """
        question = self._question
        names = None if columns is None else named_columns(question.data, columns, "columns")
        self._require(names or [], "The column")
        return harmed_subgroups(
            question,
            self.individuals,
            self.evidence,
            question.weights,
            names,
            max_conditions=max_conditions,
            max_rules=max_rules,
            min_share=min_share,
            random_state=random_state,
        )

    def _about(self, label: Hashable) -> tuple[Question, int]:
        return self._question, locate(self._question, label)

    def plot_arrows(self, x: Hashable, y: Hashable, *, n_people: int = 60, ax: Any = None) -> Any:
        """Draw arrows from a sample of people to their typical counterfactuals, in two columns."""
        question, rows = self._question, self.individuals
        self._require([x, y], "The axis")
        check_count("n_people", n_people, 1)
        target = np.array(
            [_position(question.groups.labels, g) for g in rows["counterfactual_group"]]
        )
        moving = np.flatnonzero((target >= 0) & (target != question.groups.of_row))
        if x == y or not len(moving):
            raise InputError("Arrows need two different columns, and someone who changes group.")
        # Each group gets its turn, or a small one would not be seen.
        moving = np.random.default_rng(0).permutation(moving)
        turn = pd.Series(moving).groupby(question.groups.of_row[moving]).cumcount()
        chosen = moving[np.argsort(turn.to_numpy(), kind="stable")[:n_people]]
        ends = []
        for group in np.unique(target[chosen]):
            simulation = question.simulation(chosen[target[chosen] == group], group)
            own = np.arange(len(simulation.data))
            ends.append(simulation.frame(own, simulation.typical(), [x, y]))
        end = pd.concat(ends)
        kinds = pd.Series([f"from {spoken(group)}" for group in rows.loc[end.index, "group"]])
        return plots.arrows(question.data.loc[end.index, [x, y]], end, kinds, ax)

    def __getstate__(self) -> dict[str, Any]:
        question = self._question
        names = unused_identifiers(question, question.data)
        return super().__getstate__() | {
            "_question": replace(question, data=blanked(question.data, names)),
            "_withheld": (*self._withheld, *names),
        }

    def _require(self, names: list[Hashable], role: str) -> None:
        require_columns(self._question.data, names, role)
        if gone := [name for name in names if name in self._withheld]:
            raise InputError(
                f"Column {listing(gone)} was left out when this result was pickled: it is text "
                f"with over {MAX_STORED_LABELS} distinct values, which may identify people, and "
                "neither the model nor the graph reads it. Audit the data again to use it."
            )

    @property
    def _totals(self) -> pd.DataFrame:
        question = self._question
        return totals(self.individuals, question.groups.of_row, self.threshold, question.weights)

    def _plotted(self) -> tuple[pd.DataFrame, Ints]:
        return self.individuals, self._question.groups.of_row

    def _explained(self, count: int) -> tuple[int, Iterator[Explanation]]:
        labels = list(self.flagged.index[:count].to_flat_index())
        return len(labels), explain(self._question, self.individuals, self.scores, labels)


def _position(labels: list[Hashable], label: Hashable | None) -> int:
    return -1 if label is None else labels.index(label)
