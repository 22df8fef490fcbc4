"""Putting a question to a Dask table.

Whatever pandas settles from the whole table, such as the groups and the threshold, is settled
once from rows in memory. Each partition then answers that same question for its own rows.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair.counterfactuals.attribution import reasons
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.grounds import Grounds
from causalfair.counterfactuals.individuals import (
    Sums,
    answer,
    marked,
    variants_for_people,
    worst_first,
)
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import (
    CounterfactualResult,
    Digest,
    answered,
    assessed,
    examples_of,
    prepare,
    scores_of,
)
from causalfair.counterfactuals.variants import Variants
from causalfair.inputs.errors import InputError, plain
from causalfair.inputs.partitions import gather, in_memory, map_rows, sample_by_group, stack
from causalfair.inputs.tables import check_unique_index
from causalfair.report.document import Document

_MOST_EXPLAINED = 1000
_PLOTTED_PER_GROUP = 2000


class _Pass(NamedTuple):
    """What one pass over the partitions brings into memory."""

    digest: Digest
    worst: pd.DataFrame  # answers, with their data
    plotted: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class LazyCounterfactualResult(CounterfactualResult):
    """The result of `counterfactual_fairness` for a Dask frame.

    `individuals` and `scores` are Dask frames. The rest is as in `CounterfactualResult`, and
    comes from one pass over the table, made when it is first needed. Plots and subgroups use a
    sample, and fitting error is measured on one.
    """

    @cached_property
    def scores(self) -> Any:
        """A Dask frame with a column for each group: the expected score had the row been in it."""
        select = partial(scores_of, examples_of(self._question))
        return self._answers.map_partitions(select, meta=select(self._answers._meta))

    def persist(self) -> "LazyCounterfactualResult":
        """Have the workers keep the result with its data, so that no use computes it anew."""
        return replace(self, _answers=self._answers.persist())

    def compute(self) -> CounterfactualResult:
        """Bring the whole result into memory, with the data. The index must not repeat."""
        (answers,) = in_memory(self._answers)
        if self._question.clusters is None and not self._question.independent:
            check_unique_index(answers.index)
        return self._of_rows(answers)

    def _of_rows(self, answers: pd.DataFrame) -> CounterfactualResult:
        """Make a result in memory of answers that carry their data."""
        question, answers = _apart(self._question, self._question.table.columns, answers)
        if (clusters := self._question.clusters) is not None:
            question = replace(question, clusters=clusters.on(question.data))
        return CounterfactualResult(question, self._grounds, answers)

    @cached_property
    def _pass(self) -> _Pass:
        if not (parts := gather(partial(_passed, examples_of(self._question)), self._answers)):
            raise InputError("`data` has no rows.")
        digests, worst, plotted = zip(*parts, strict=True)
        totals, sums, flagged = zip(*digests, strict=True)
        digest = Digest(
            stack(list(totals)).groupby(level=0).sum(min_count=1),
            Sums._make(map(sum, zip(*sums, strict=True))),
            stack(list(flagged)),
        )
        rows = stack(list(worst))
        return _Pass(
            digest, rows.iloc[worst_first(rows)[:_MOST_EXPLAINED]], _thinned(stack(list(plotted)))
        )

    @cached_property
    def _digest(self) -> Digest:
        return self._pass.digest

    @cached_property
    def _in_memory(self) -> Question:
        question = self._question
        if question.sample is not None:
            return question
        sample = sample_by_group(question.table, self.engine.graph.grouped, ())
        return replace(question.on(sample.labelled), sample=sample)

    @cached_property
    def _sampled(self) -> CounterfactualResult:
        return answered(self._in_memory.sampled(), self._grounds)

    @property
    def _plotted(self) -> pd.DataFrame:
        return self._pass.plotted

    def _holding(self, label: Hashable) -> tuple[CounterfactualResult, int]:
        rows = stack(gather(partial(_labelled, label), self._question.table))
        if len(rows) != 1:
            raise InputError(
                f"{len(rows):,} rows have the label {plain(label)!r}, and `explain` needs one. "
                "Give the Dask frame an index that names people, with `set_index`."
            )
        return answered(self._question.on(rows), self._grounds), 0

    def _explained(self, count: int) -> tuple[int, Iterator[Explanation]]:
        if (worst := self._pass.worst.head(count)).empty:
            return 0, iter(())
        return self._of_rows(worst)._explained(count)

    def _reasons(self) -> pd.DataFrame:
        if len(self.flagged) == len(self._pass.worst):
            return self._of_rows(self._pass.worst)._reasons()
        shared = examples_of(self._question), self._question.table.columns, len(self.flagged)
        found = stack(gather(partial(_partition_reasons, *shared), self._answers))
        found = found[~found.index.duplicated()]
        return found.reindex(_keys(self.flagged), fill_value="not available")

    def _displayed(self) -> Document:
        if "_pass" in vars(self):
            return super()._displayed()
        finding = (
            f"Not yet computed, on {self._answers.npartitions:,} partitions. `individuals` and "
            "`scores` are Dask frames; `summary()`, `flagged` or `finding` makes one pass."
        )
        return Document("Counterfactual fairness", finding, [self._assumptions()], publishable=True)


def result_of(question: Question) -> CounterfactualResult:
    """Answer a question: at once for a table in memory, and lazily for a Dask frame."""
    return result_given(*prepare(question))


def result_given(question: Question, grounds: Grounds | None) -> CounterfactualResult:
    """Do the same for a question whose evidence is already weighed."""
    if question.table is None:
        return assessed(answered(question, grounds))
    examples, variants = examples_of(question), variants_for_people(question, grounds)
    # They show the result's dtypes, and fit what the engine left until it was needed.
    example = answer(examples, grounds, variants)
    meta = _with_data(example.iloc[:0], question.table._meta)
    shared = examples, grounds, variants, example.dtypes
    answers = map_rows(_partition_answers, shared, question.table, meta)
    return LazyCounterfactualResult(question, grounds, answers)


def _partition_answers(
    shared: tuple[Question, Grounds | None, Variants, pd.Series], rows: pd.DataFrame
) -> pd.DataFrame:
    examples, grounds, variants, dtypes = shared
    question = examples.on(rows)
    if question.scorer.looks_binary and not np.isin(question.scores, (0, 1)).all():
        raise InputError(
            "The model's scores were all 0 or 1 on a sample, but are not on these rows. Pass "
            "`threshold`."
        )
    return _with_data(answer(question, grounds, variants).astype(dtypes.to_dict()), rows)


def _with_data(answers: pd.DataFrame, data: pd.DataFrame) -> pd.DataFrame:
    """Attach the rows to their answers, since Dask may order a shuffled table anew at each pass."""
    given = data.set_axis([f"_data {i}" for i in range(data.shape[1])], axis=1)
    return pd.concat([answers.set_axis(data.index), given], axis=1)


def _apart(
    question: Question, names: pd.Index, answers: pd.DataFrame
) -> tuple[Question, pd.DataFrame]:
    """Put a question to the rows that some answers carry, and take those off the answers."""
    carried = [f"_data {i}" for i in range(len(names))]
    question = question.on(answers[carried].set_axis(names, axis=1))
    scores, draws = answers["score"].to_numpy(), answers["_draws"].to_numpy()
    return replace(question, scores=scores, draws=draws), answers.drop(columns=carried)


def _partition_reasons(
    examples: Question, names: pd.Index, n_flagged: int, answers: pd.DataFrame
) -> pd.DataFrame:
    if (flagged := answers[marked(answers, "flagged")]).empty:
        return pd.DataFrame(index=_keys(flagged), columns=["main_reason", "reasons"])
    found = reasons(*_apart(examples, names, flagged), np.arange(len(flagged)), n_flagged)
    return found.set_axis(_keys(flagged))


def _keys(answers: pd.DataFrame) -> pd.Index:
    """Tell people apart across passes, in which the order may differ and the index may repeat."""
    figures = answers[["score", "effect", "flip_probability"]].astype(np.float32)
    return pd.Index(pd.util.hash_pandas_object(figures, index=True))


def _labelled(label: Hashable, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.index.isin([label])]


def _passed(question: Question, answers: pd.DataFrame) -> _Pass:
    flagged = np.flatnonzero(marked(answers, "flagged"))
    worst = np.sort(flagged[worst_first(answers.iloc[flagged])[:_MOST_EXPLAINED]])
    lots = pd.util.hash_pandas_object(answers["score"], index=True).to_numpy()
    plotted = _thinned(answers.loc[:, :"_group"].assign(_lot=lots))
    return _Pass(Digest.of(question, answers), answers.iloc[worst], plotted)


def _thinned(answers: pd.DataFrame) -> pd.DataFrame:
    """Keep a random few of each group to draw, the same however the table is partitioned."""
    return answers.sort_values("_lot", kind="stable").groupby("_group").head(_PLOTTED_PER_GROUP)
