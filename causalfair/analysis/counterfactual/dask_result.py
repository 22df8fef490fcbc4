"""The result of a counterfactual audit of a Dask table."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.settings import Settings
from causalfair.analysis.counterfactual.attribution import explain
from causalfair.analysis.counterfactual.evaluate import (
    assessed,
    counted_notes,
    evaluate_rows,
)
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.analysis.counterfactual.identifiers import blanked, unused_identifiers
from causalfair.analysis.counterfactual.individuals import marked, totals, worst_first
from causalfair.analysis.counterfactual.result import CounterfactualResult
from causalfair.analysis.counterfactual.result_base import Findings
from causalfair.analysis.evidence.assess import FitError, Sums, assess
from causalfair.analysis.evidence.result import Assessment
from causalfair.inputs.dask.partitions import gather, in_memory, stack
from causalfair.inputs.dask.sampling import sample_by_group
from causalfair.inputs.errors import InputError, plain
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import check_unique_index
from causalfair.report.document import Document

_MOST_EXPLAINED = 1000
_PLOTTED_PER_GROUP = 2000


def as_one_table(result: CounterfactualResult) -> pd.DataFrame:
    """All that a result holds by row."""
    assert result._flips is not None
    question = result._question
    scores = {f"_score {i}": each for i, each in enumerate(result.scores.to_numpy().T)}
    flips = {f"_flip {i}": each for i, each in enumerate(result._flips.T)}
    own: dict[str, Any] = {"_group": question.groups.of_row, "_draws": question.draws}
    own |= {} if question.weights is None else {"_weight": question.weights}
    return result.individuals.assign(**own, **scores, **flips)


def with_data(answers: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    """Dask may order a shuffled table anew at each pass, so the rows travel with their answers."""
    given = data.set_axis([f"_data {i}" for i in range(data.shape[1])], axis=1)
    return pd.concat([answers.set_axis(data.index), given], axis=1)


class _Digest(NamedTuple):
    """What is brought into memory of some partitions."""

    totals: pd.DataFrame
    flagged: pd.DataFrame  # in the table's order
    worst: pd.DataFrame  # of those, with their data
    plotted: pd.DataFrame
    sums: Any = None  # the first release stored none


@dataclass(frozen=True, eq=False, repr=False)
class LazyCounterfactualResult(Findings):
    """The result of `counterfactual_fairness` for a Dask frame.

    `individuals` and `scores` are Dask frames. The rest is as in `CounterfactualResult`, and
    comes from one pass over the table, made when it is first needed. `plot` draws a sample, and
    fitting error is measured on one.
    """

    _data: Any
    _answers: Any
    _example: CounterfactualResult  # of a few rows
    _sample: pd.DataFrame
    _error: FitError | None = None
    _sampled: bool = True  # False where `_sample` holds training rows that stand in for the table's

    @property
    def individuals(self) -> Any:
        """A Dask frame with the data's partitions; see `CounterfactualResult`."""
        return self._answers[list(self._example.individuals.columns)]

    @property
    def scores(self) -> Any:
        """A Dask frame with a column per group: the expected score had the row been in it."""
        select = partial(_part, "_score", self._example.scores.columns)
        return self._answers.map_partitions(select, meta=select(self._answers._meta))

    @property
    def n_rows(self) -> int:
        """How many rows were audited."""
        return int(self._totals["n"].sum())

    @cached_property
    def flagged(self) -> pd.DataFrame:
        """The flagged rows, worst first, in memory."""
        rows = self._digest.flagged
        return rows.iloc[worst_first(rows)]

    @property
    def notes(self) -> tuple[Note, ...]:
        """Cautions, and why any figure is missing."""
        sums = self._totals[["n", "moved", "extrapolated"]].sum()
        counts = int(sums["n"] - sums["moved"]), int(sums["extrapolated"])
        return *self._question.notes, *counted_notes(*counts)

    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation:
        """What would differ for one person; see `CounterfactualResult.explain`."""
        return evaluate_rows(self._about(label)[0], None).explain(label, to=to)

    def _about(self, label: Hashable) -> tuple[Question, int]:
        rows = stack(gather(partial(_labelled, label), self._data))
        if len(rows) != 1:
            raise InputError(
                f"{len(rows):,} rows have the label {plain(label)!r}, and `explain` needs one. "
                "Give the Dask frame an index that names people, with `set_index`."
            )
        return self._question.on(rows), 0

    def persist(self) -> "LazyCounterfactualResult":
        """The same result, kept by the workers with its data, so that no use computes it anew."""
        return replace(self, _answers=self._answers.persist())

    def compute(self) -> CounterfactualResult:
        """The whole result in memory, with the data. The index must not repeat."""
        (answers,) = in_memory(self._answers)
        data = _part("_data", self._data.columns, answers)
        check_unique_index(data.index)
        individuals = answers[self._example.individuals.columns]
        scores, draws = individuals["score"].to_numpy(), answers["_draws"].to_numpy()
        question = replace(self._question.on(data), scores=scores, draws=draws)
        counts = individuals["effect"].isna().sum(), individuals["extrapolated"].sum()
        notes = (*question.notes, *counted_notes(*map(int, counts)))
        by_group = _part("_score", self._example.scores.columns, answers)
        flips = _part("_flip", by_group.columns, answers).to_numpy()
        rows = CounterfactualResult(individuals, by_group, notes, question, _flips=flips)
        return assessed(rows, self._error)

    def __getstate__(self) -> dict[str, Any]:
        """The Dask frames are stored as Dask stores them; rows in memory lose their names."""
        state, names = super().__getstate__(), unused_identifiers(self._question, self._sample)
        state = {name: value for name, value in state.items() if name not in ("_digest", "_rows")}
        return state | {"_sample": blanked(self._sample, names)}

    @property
    def _question(self) -> Question:
        return self._example._question

    @property
    def _totals(self) -> pd.DataFrame:
        return self._digest.totals

    @cached_property
    def _digest(self) -> _Digest:
        if not (
            parts := gather(
                partial(
                    _digested,
                    self.settings,
                    len(self._question.groups),
                    self._example.scores.columns,
                ),
                self._answers,
            )
        ):
            raise InputError("`data` has no rows.")
        *frames, sums = zip(*parts, strict=True)
        added = Sums._make(map(sum, zip(*sums, strict=True)))
        whole = _Digest._make([*(stack(list(each)) for each in frames), added])
        order = worst_first(whole.worst)[:_MOST_EXPLAINED]
        return _Digest(
            whole.totals.groupby(level=0).sum(min_count=1),
            whole.flagged[self._example.individuals.columns],
            whole.worst.iloc[order],
            _thinned(whole.plotted),
            added,
        )

    @cached_property
    def _assessment(self) -> Assessment:
        sums, question = self._digest.sums, self._question
        return assess(question.on(self._rows) if self._error else question, sums, self._error)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        if self._sampled:
            return self._sample
        return sample_by_group(self._data, self.engine.graph.grouped, ()).rows

    def _in_memory(self) -> pd.DataFrame:
        return self._rows

    def _plotted(self) -> tuple[pd.DataFrame, Ints]:
        return self._digest.plotted, self._digest.plotted["_group"].to_numpy()

    def _explained(self, count: int) -> tuple[int, Iterator[Explanation]]:
        rows = _part("_data", self._data.columns, self._digest.worst.head(count))
        local = evaluate_rows(self._question.on(rows.reset_index(drop=True)), None)  # labels repeat
        found = explain(local._question, local.individuals, local.scores, range(len(rows)))
        return len(rows), (
            replace(e, label=label) for e, label in zip(found, rows.index, strict=True)
        )

    def _document(self) -> Document:
        if "_digest" in vars(self):
            return super()._document()
        finding = (
            f"Not yet computed, on {self._data.npartitions:,} partitions. `individuals` and "
            "`scores` are Dask frames; `summary()`, `flagged` or `finding` makes one pass."
        )
        return Document("Counterfactual fairness", finding, [self._assumptions()])


def _part(prefix: str, names: pd.Index, answers: pd.DataFrame) -> pd.DataFrame:
    """The first release's answers hold no flips, which are then missing."""
    own = answers.reindex(columns=[f"{prefix} {i}" for i in range(len(names))])
    return own.set_axis(names, axis=1)


def _labelled(label: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.index.isin([label])]


def _digested(settings: Settings, count: int, groups: pd.Index, answers: pd.DataFrame) -> _Digest:
    scores, group = answers["score"].to_numpy(), answers["_group"].to_numpy()
    moved, flips = (_part(name, groups, answers).to_numpy() for name in ("_score", "_flip"))
    flagged = np.flatnonzero(marked(answers, "flagged"))
    worst = np.sort(flagged[worst_first(answers.iloc[flagged])[:_MOST_EXPLAINED]])
    brief = answers.loc[:, :"_group"]
    lots = pd.util.hash_pandas_object(answers["score"], index=True).to_numpy()
    weights = answers["_weight"].to_numpy() if settings.weighted else None
    return _Digest(
        totals(brief, group, settings.threshold, weights),
        brief.iloc[flagged],
        answers.iloc[worst],
        _thinned(brief.assign(_lot=lots)),
        Sums.of(settings, count, group, scores, moved - scores[:, None], flips, weights),
    )


def _thinned(answers: pd.DataFrame) -> pd.DataFrame:
    return answers.sort_values("_lot", kind="stable").groupby("_group").head(_PLOTTED_PER_GROUP)
