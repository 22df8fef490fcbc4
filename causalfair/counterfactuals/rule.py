"""How outputs become decisions: by a cut, by grades, or by a shortlist.

Every kind gives each row a level, from 0 up, and a person is harmed if theirs would have been
higher. That is all that the verdict, the counts, the bounds and the follow-ups need to know.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.shortlist import Shortlist
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import grade_levels, spoken
from causalfair.inputs.models import Scorer
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.partitions import gather, stack
from causalfair.inputs.quantities import as_labels
from causalfair.inputs.settings import Favorable
from causalfair.inputs.tables import is_partitioned
from causalfair.inputs.weights import weights_of
from causalfair.metrics.group_data import Tally
from causalfair.report.numbers import people, significant

_MANY_TIED = 0.1  # of a list's length


@dataclass(frozen=True)
class DecisionRule:
    """How a model's output becomes a decision. A higher level is better for the person."""

    favorable: Favorable
    cuts: tuple[float, ...] = ()  # a score's level is the number of these that it exceeds
    class_levels: tuple[int, ...] = ()  # or, by class, the level of the model's own prediction
    shortlist: Shortlist | None = None  # or 1 for a place on this
    grades: tuple[Hashable, ...] = ()  # the names of the levels, where they are grades

    @property
    def decides(self) -> bool:
        """Whether there are decisions at all, and not only scores."""
        return bool(self.cuts or self.class_levels or self.shortlist)

    @property
    def sign(self) -> int:
        """1 where a higher score is better for the person, and else -1."""
        return 1 if self.favorable == "high" else -1

    @property
    def best(self) -> int:
        """The level of the most favourable decision. The least favourable is 0."""
        return 1 if self.shortlist else max(self.class_levels, default=len(self.cuts))

    @property
    def within(self) -> tuple[Hashable, ...]:
        """The columns on which a decision depends besides the score: those that name a pool."""
        return self.shortlist.within if self.shortlist else ()

    @property
    def names(self) -> tuple[Hashable, ...]:
        """What each level is called."""
        if self.shortlist:
            return "not listed", "listed"
        return self.grades or ("unfavourable", "favourable")

    @property
    def gain(self) -> str:
        """What a harmed person missed, to follow "would have had"."""
        if self.shortlist:
            return "a place on the list"
        return "a better grade" if self.grades else "the favourable decision"

    def at_least(self, level: int) -> str:
        """Say that someone has a level or a better one, in words that follow "is"."""
        if not self.grades:
            return "on the list" if self.shortlist else "given the favourable decision"
        return f"in grade {spoken(self.grades[level])}{'' if level == self.best else ' or better'}"

    def bars(self, rows: pd.DataFrame, scores: Floats) -> Floats | None:
        """Give what each of some real rows needs for a place; None without a shortlist."""
        if self.shortlist is None:
            return None
        return self.shortlist.bars(self.shortlist.pools_of(rows), self.sign * scores)

    def levels(
        self, scores: Floats, classes: Ints | None = None, bars: Floats | None = None
    ) -> Floats:
        """Give each output's decision as a level; NaN if there are no decisions."""
        if not self.decides:
            return np.full(scores.shape, np.nan)
        if self.shortlist:
            assert bars is not None
            return np.asarray(self.sign * scores >= bars, dtype=float)
        if self.class_levels:
            assert classes is not None
            levels = np.array(self.class_levels)[classes]
        else:
            levels = np.searchsorted(self.cuts, scores, side="left")
        return np.asarray(levels if self.favorable == "high" else self.best - levels, dtype=float)

    def cut_at(self, cuts: tuple[float, ...]) -> "DecisionRule":
        """Cut the score at some values. Several bands that have no names get their ranges."""
        texts = list(map(significant, cuts))
        bands = [f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"above {texts[-1]}"]
        unnamed = tuple(bands[:: self.sign]) if len(cuts) > 1 else ()
        return replace(self, cuts=cuts, grades=self.grades or unnamed)


class Entrants(NamedTuple):
    """All the rows that a median or a shortlist is taken from.

    They are more than the audited rows in memory where those are a sample of a Dask table, or
    where some are of unknown group.
    """

    table: Any
    weights: Any  # as `sample_weight` was given
    sensitive: tuple[Hashable, ...]
    ranked: Shortlist | None = None  # where an earlier question has ranked them already

    def scored(
        self, scorer: Scorer, within: tuple[Hashable, ...], scores: Floats
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give each row's score, weight and whether it is audited; and the columns `within`.

        `scores` are those of the rows in memory, which serve if there are no others.
        """
        if not is_partitioned(self.table):
            known = scores if len(scores) == len(self.table) else None
            return _entries(self, scorer, within, self.table, known)
        parts = gather(partial(_entries, self._replace(table=None), scorer, within), self.table)
        entries, keys = zip(*parts, strict=True)
        return stack(list(entries)), stack(list(keys))


def _entries(
    entrants: Entrants,
    scorer: Scorer,
    within: tuple[Hashable, ...],
    rows: pd.DataFrame,
    scores: Floats | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    weights = weights_of(rows, entrants.weights)
    scored = np.ones(len(rows), dtype=bool)
    if scorer.recorded is not None:
        scored = rows[scorer.recorded].notna().to_numpy()
    rows = rows[scored]
    audited = rows[list(entrants.sensitive)].notna().all(axis=1).to_numpy()
    try:
        scores = scorer(rows) if scores is None else scores
    except (ValueError, LookupError) as error:
        if audited.all():
            raise
        raise InputError(
            "People of unknown group count toward a median or a shortlist, but the model cannot "
            f"score them. Drop their rows. {error}"
        ) from error
    entries = {"score": scores, "weight": 1.0 if weights is None else weights[scored]}
    return pd.DataFrame(entries | {"audited": audited}), rows[list(within)]


def rule_of_classes(scorer: Scorer, options: Options) -> DecisionRule:
    """Make the rule of a model that gives classes. Any other rule waits for the scores."""
    rule = DecisionRule(options.favorable, grades=options.grade_names)
    if options.threshold is not None or options.top_k is not None:
        if scorer.positive is not None and options.cut is None:
            raise InputError(
                f"Several thresholds, a median and `top_k` need scores, but {scorer.name} gives "
                "labels. For labels that have an order, pass `grades` alone."
            )
        return rule
    if scorer.grades:  # its score is the level
        return replace(rule, cuts=tuple(level + 0.5 for level in range(len(scorer.grades) - 1)))
    if not scorer.decides_itself:
        return rule
    if rule.grades:
        levels = grade_levels(pd.Series(scorer.classes, dtype=object), rule.grades, scorer.name)
        return replace(rule, class_levels=tuple(levels.tolist()))
    by_class = tuple(int(each == scorer.pos_label) for each in scorer.classes)
    return replace(rule, class_levels=by_class)


def rule_of_scores(
    rule: DecisionRule, scorer: Scorer, options: Options, scores: Floats, entrants: Entrants
) -> DecisionRule:
    """Complete a rule with the threshold or the shortlist that the options ask for."""
    if options.top_k is not None:
        if entrants.ranked is not None:
            return replace(rule, shortlist=entrants.ranked)
        entries, keys = entrants.scored(scorer, options.pools, scores)
        merits, audited = rule.sign * entries["score"].to_numpy(), entries["audited"].to_numpy()
        return replace(rule, shortlist=Shortlist.of(options.top_k, keys, merits, audited))
    if not isinstance(options.threshold, str):
        return rule.cut_at(options.cuts)
    entries = entrants.scored(scorer, (), scores)[0].query("weight > 0")
    tally = Tally.of(entries["score"].to_numpy(), entries["weight"].to_numpy())
    # Equal rows' scores can differ in the last bits, and must still fall on one side.
    tied = tally.values[np.isclose(tally.values, tally.median, rtol=1e-13, atol=0)]
    return rule.cut_at((float(tied.max(initial=tally.median)),))


def with_ordered_grades(
    data: pd.DataFrame, recorded: Hashable, grades: tuple[Hashable, ...]
) -> pd.DataFrame:
    """Give a recorded column the order of its grades, so that an engine moves people along it."""
    values, source = data[recorded], f"the recorded column {recorded!r}"
    seen = values.drop_duplicates()
    in_order = list(map(plain, seen.iloc[np.argsort(grade_levels(seen, grades, source))]))
    ordered = data.copy(deep=False)
    ordered[recorded] = as_labels(values.astype(object).astype(pd.CategoricalDtype(in_order, True)))
    return ordered


def check_rule(
    scorer: Scorer, options: Options, engine: CounterfactualEngine, held: frozenset[Hashable]
) -> None:
    """Refuse a rule that the engine cannot answer for. `held` are the accepted columns."""
    graph = engine.graph
    moving = {*graph.sensitive, *graph.descendants(*graph.sensitive)} - held
    if moved := [name for name in options.pools if name in moving]:
        raise InputError(
            f"People stay in their own pool, but in the graph {listing(moved)} changes with the "
            "group. If the group affects where people apply, accept that with `resolving`."
        )
    if scorer.recorded not in engine.schema_.names:
        return
    column = engine.schema_[scorer.recorded]
    if scorer.grades and column.unordered:
        raise InputError(
            f"The engine was fitted with {column.name!r} as labels without an order. Pass one that "
            "is not fitted, or fit it on `pd.Categorical(values, grades, ordered=True)`."
        )
    if not column.unordered and scorer.positive in column.levels[1:-1]:
        raise InputError(
            f"{scorer.positive!r} lies in the middle of the order of {column.name!r}, so people "
            "who would leave a better class for it would count as harmed. Pass `grades`, worst "
            "first, in place of `pos_label`."
        )


def rule_notes(rule: DecisionRule, scorer: Scorer, weighted: bool) -> list[Note]:
    """Say what may surprise about a rule."""
    notes = []
    for cut in rule.cuts if scorer.probabilities else ():
        if not 0 <= cut <= 1:
            text = f"The threshold of {cut:g} is no probability, so no decision can flip there."
            notes.append(warned(text, "threshold"))
    if len(scorer.classes) > 2 and not rule.grades:
        others = listing([each for each in scorer.classes if each != scorer.pos_label], 5)
        text = (
            f"{spoken(scorer.pos_label)!r} is taken to be {'better' if rule.sign > 0 else 'worse'} "
            f"than each of {others}. If that is not so, people are counted as harmed who are not: "
            "the classes then need an order, in `grades`."
        )
        notes.append(Note(text, "classes_without_order", "caution"))
    if (shortlist := rule.shortlist) is None:
        return notes
    if extra := shortlist.n_listed - shortlist.length:
        text = (
            f"Everyone who ties for the last place is on the list, so it holds "
            f"{people(shortlist.n_listed)} for {shortlist.length:,} places."
        )
        many = extra > _MANY_TIED * shortlist.length
        notes.append(Note(text, "threshold", "caution") if many else Note(text, "ties"))
    if not shortlist.audited.all():
        notes.append(Note("People of unknown group compete for the places too.", "method"))
    if weighted:
        notes.append(Note("Ranks, places and exposure count each row once.", "weights"))
    return notes
