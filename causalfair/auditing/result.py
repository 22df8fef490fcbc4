"""The result of an audit, and its exports."""

import datetime
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from os import PathLike
from typing import Any, Literal

import pandas as pd

from causalfair.auditing.page import first_screen
from causalfair.auditing.page.contents import Include, as_section, included_results, page, versions
from causalfair.auditing.page.subject import Subject, not_computed
from causalfair.counterfactuals.amounts import has_gaps
from causalfair.counterfactuals.curve import Curve
from causalfair.counterfactuals.evidence import Evidence
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.fingerprint import Fingerprint
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.subgroups import Subgroups
from causalfair.engines.base import CounterfactualEngine
from causalfair.followups.comparison import Comparison, by_name, comparison_of
from causalfair.followups.conditional_effect import ConditionalEffect, conditional_effect_of
from causalfair.followups.decomposition import Decomposition, decomposition_of, default_sides
from causalfair.followups.drivers import Drivers, accepted_harm, drivers_of
from causalfair.followups.periods import Periods, periods_of
from causalfair.followups.placebo import PlaceboResult, placebo_of
from causalfair.followups.recourse.efforts import recourse_of
from causalfair.followups.recourse.result import Recourse
from causalfair.followups.sensitivity import STRENGTHS, Sensitivity, sensitivity_of
from causalfair.followups.situation import SituationResult, situation_test_of
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.partitions import in_memory
from causalfair.inputs.settings import check_count, check_switch
from causalfair.inputs.tables import is_partitioned
from causalfair.metrics.distance import Metric
from causalfair.metrics.group_result import GroupResult
from causalfair.metrics.lipschitz import LipschitzResult
from causalfair.report.document import Deferred, Document, Personal, Result, Section, resolved
from causalfair.report.export import JSON_FORMAT, to_csv, to_json, written
from causalfair.report.page import to_page

_LIPSCHITZ_KEYS = ("finding", "constant", "finite_constant", "bound", "metric")
_GRAPH_KEYS = (
    *("edges", "undirected", "sensitive", "outcome"),
    *("latent", "confounded", "continuous", "blocks"),
)
_GROUP_KEYS = (
    *("finding", "by_group", "disparities", "distances", "criteria"),
    *("reference", "threshold", "confidence", "impact", "min_share", "n_unknown"),
)


@dataclass(frozen=True, eq=False, repr=False)
class AuditReport(Result):
    """The result of `audit`.

    Attributes
    ----------
    counterfactual : CounterfactualResult, or LazyCounterfactualResult for a Dask frame
    lipschitz : LipschitzResult or None
    group : GroupResult or None
        With grades, it is that of the cut with the lowest impact ratio; `impact` has every cut.
    skipped : dict
        For each of ``"lipschitz"`` and ``"group"`` that is None, the reason.
    notes : tuple of Note
        The cautions of all three parts.
    """

    counterfactual: CounterfactualResult
    lipschitz: LipschitzResult | None
    group: GroupResult | None
    skipped: dict[str, str]
    notes: tuple[Note, ...]
    _cuts: tuple[GroupResult, ...] = ()  # with grades: for each but the worst, it or a better one

    @property
    def flagged(self) -> pd.DataFrame:
        """The people whom the counterfactual audit flags, worst first."""
        return self.counterfactual.flagged

    @property
    def individuals(self) -> Any:
        """A row for each person; see `CounterfactualResult.individuals`."""
        return self.counterfactual.individuals

    @property
    def cautions(self) -> tuple[Note, ...]:
        """What could overturn the finding."""
        return self.counterfactual.cautions

    def summary(self) -> pd.DataFrame:
        """Give a row per group: its size, its mean effect, and counts of its flags."""
        return self.counterfactual.summary()

    @property
    def expected(self) -> pd.DataFrame:
        """By group, how many people's decisions change; see `CounterfactualResult.expected`."""
        return self.counterfactual.expected

    @property
    def transitions(self) -> pd.DataFrame:
        """The moves between grades; see `CounterfactualResult.transitions`."""
        return self.counterfactual.transitions

    @property
    def places(self) -> pd.DataFrame:
        """Each group's places on a shortlist; see `CounterfactualResult.places`."""
        return self.counterfactual.places

    @property
    def gaps(self) -> pd.DataFrame:
        """The raw and adjusted gaps in a recorded amount; see `CounterfactualResult.gaps`."""
        return self.counterfactual.gaps

    @property
    def shortfalls(self) -> pd.DataFrame:
        """Who is furthest from comparable people; see `CounterfactualResult.shortfalls`."""
        return self.counterfactual.shortfalls

    @property
    def impact(self) -> pd.DataFrame:
        """The adverse-impact table of `GroupResult.impact`.

        With grades there is one for each cut, under the grade that people have ``at_least``.
        """
        if self.group is None:
            raise InputError(self.skipped["group"])
        if not self._cuts:
            return self.group.impact
        grades = self.counterfactual._question.rule.grades[1:]
        return pd.concat([cut.impact for cut in self._cuts], keys=grades, names=["at_least"])

    @property
    def evidence(self) -> Evidence | None:
        """Whether the group changes decisions beyond chance; None if that was not weighed."""
        return self.counterfactual.evidence

    @property
    def finding(self) -> str:
        """The verdict, who is harmed and how many, in at most 60 words. See also `cautions`."""
        return self.counterfactual.finding

    @property
    def engine(self) -> CounterfactualEngine:
        """The fitted engine."""
        return self.counterfactual.engine

    @property
    def graph(self) -> CausalGraph:
        """The graph that was used, with the edges that derived columns and ties added.

        A partly known graph is as it was given, and `engine.graph` is the one that shows the least.
        """
        return self.counterfactual._graph

    @property
    def graphs(self) -> pd.DataFrame:
        """The verdict and the counts under each graph; see `CounterfactualResult.graphs`."""
        return self.counterfactual.graphs

    def explain(self, label: Hashable, *, to: Hashable | None = None) -> Explanation:
        """What would differ for one person; see `CounterfactualResult.explain`."""
        return self.counterfactual.explain(label, to=to)

    def curve(self, label: Hashable | None = None, *, column: Hashable | None = None) -> Curve:
        """The score against a continuous attribute; see `CounterfactualResult.curve`."""
        return self.counterfactual.curve(label, column=column)

    def subgroups(self, columns: Any = None, **options: Any) -> Subgroups:
        """Where harm is concentrated; see `CounterfactualResult.subgroups`."""
        return self.counterfactual.subgroups(columns, **options)

    def drivers(self, group: Any = None) -> Drivers:
        """Say which inputs carry the effect on a group, and what accepting each would leave.

        Parameters
        ----------
        group : group label, optional
            By default, the most harmed one. It keeps the audit's comparison.
        """
        return drivers_of(self.counterfactual, group)

    def by(self, column: Any, *, against: Hashable = "rest") -> Periods:
        """Audit each period or segment, and say what changed, allowing for their number.

        A change in a group's gap is split into who applied and how they were treated.

        Parameters
        ----------
        column : column name, or a value for each row
            Such as the year or the region. The group must not affect it.
        against : "rest", "previous", or one of its values
            What each is compared with: the others together, less any that stand out; the one
            before; or that one.
        """
        level = self._cuts.index(self.group) + 1 if self._cuts and self.group else 1
        return periods_of(self.counterfactual, column, against, level)

    def sensitivity(
        self,
        *,
        strengths: Iterable[float] = STRENGTHS,
        between: Iterable[Any] | None = None,
        rivals: Mapping[str, Any] | Iterable[Any] = (),
        couplings: Iterable[Hashable] | None = None,
        max_people: int | None = 200,
    ) -> Sensitivity:
        """See how far the assumptions must fail to overturn the finding, or a person's flag.

        For the finding, it gives the strength that an unrecorded common cause of the group and the
        decisions would need. For single people, it tries each of these departures on its own:

        - ``"confounding"``: the noises of ordered mediators correlate, at plus and minus each
          strength.
        - ``"rank"``: people keep their noise only in part; its correlation between the two worlds
          is 1 less the strength.
        - ``"rival"``: another graph is right.
        - ``"coupling"``: a discrete mediator's levels in the two worlds are paired in any way.

        Parameters
        ----------
        strengths : numbers from 0 to 1
            Strength 0 is the audit, and is always included.
        between : list of pairs of columns, optional
            The mediators whose noises correlate. By default, every pair of ordered ones.
        rivals : graphs or engines, as a list or a dict by name
            A graph gets an engine like the audit's, fitted on the same rows.
        couplings : list of columns, optional
            The discrete mediators to bound, one at a time. By default, those with up to 10 levels.
        max_people : int or None
            Of a larger table, the departures are tried on at most so many of the flagged, or of
            all if nobody is flagged. With None, everyone is tried, and each case costs one audit.
        """
        return sensitivity_of(
            self.counterfactual._followed_up(),
            strengths=strengths,
            between=between,
            rivals=rivals,
            couplings=couplings,
            max_people=max_people,
        )

    def placebo(
        self, group: Hashable | None = None, *, random_state: int | None = None
    ) -> PlaceboResult:
        """Split one group at random, and audit the halves against each other.

        A copy of the engine is fitted with the halves as its groups. The model goes on seeing
        everyone's real group, so each flag is noise from the engine.

        Parameters
        ----------
        group : group label, optional
            The group to split; by default the largest. Noise is greater in smaller groups.
        random_state : int, optional
            Seeds the split. By default, the engine's seed does.
        """
        seed = self.engine.seed_ if random_state is None else random_state
        return placebo_of(self.counterfactual._asked(), group, seed)

    def decompose(
        self,
        *,
        reference: Any = None,
        group: Any = None,
        baseline: Any = None,
        about: Literal["decisions", "scores"] | None = None,
        n_boot: int | None = None,
    ) -> Decomposition:
        """Split the gap between two groups into direct, indirect and spurious parts.

        People of the `reference` group are given the label of `group` (the direct part), and then
        the mediators that they would have had in it (the indirect part). The spurious part is what
        the graph's confounders carry. Accepted paths are a part of their own, and so are inputs or
        links that the graph lacks.

        Parameters
        ----------
        reference, group : group label, or ``{column: label}``, optional
            The gap is the mean in `group` less that in `reference`. By default, `group` is the most
            harmed one, and `reference` its comparison. For a continuous attribute, each is a range
            such as ``(25, 39)``, or a number, which stands for the people nearest it.
        baseline : recorded column or model, optional
            Split its gap too, and compare. Name the outcome to see whether the model amplifies the
            disparity in its data. Rows that lack it are set aside and counted.
        about : {"decisions", "scores"}, optional
            What to split; by default the decisions, if the audit has any.
        n_boot : int, optional
            Refits on subsamples, for the 95% intervals: 20, or 0 after ``evidence=False``. With 0,
            only the parts that need no fit have one.
        """
        if reference is None or group is None:
            reference, group = default_sides(self.counterfactual, reference, group)
        question = self.counterfactual._asked()
        return decomposition_of(
            question, reference, group, baseline=baseline, about=about, n_boot=n_boot
        )

    def situation_test(
        self,
        *,
        counterfactual: bool = True,
        to: Any = None,
        features: Any = None,
        n_neighbors: int = 15,
        metric: Metric = "gower",
        tolerance: float = 0.0,
        confidence: float = 0.95,
    ) -> SituationResult:
        """Compare the decisions for a person's neighbours in their own group and in another.

        Each interval is widened by the difference that the neighbours' features would explain. A
        person with nobody like them in the other group gets neither an interval nor a verdict.

        Parameters
        ----------
        counterfactual : bool
            Whether the second set surrounds the person's counterfactual (Álvarez and Ruggieri). If
            it surrounds the person, only direct discrimination shows.
        to : group label, optional
            The group to compare everyone with; by default, each group's comparison in the audit.
        features : list of columns, optional
            What makes two people similar. By default the model's inputs, or a recorded column's
            parents in the graph, less the sensitive columns.
        n_neighbors : int
            In each group. People tied for the last places share them.
        metric : str or callable
            As in `lipschitz_fairness`.
        tolerance : float
            A person is flagged if the whole interval lies further than this from zero. It is a
            difference in rates, unlike the audit's.
        confidence : float
            The level of each person's interval.
        """
        return situation_test_of(
            self.counterfactual._asked(),
            counterfactual=counterfactual,
            to=to,
            features=features,
            n_neighbors=n_neighbors,
            metric=metric,
            tolerance=tolerance,
            confidence=confidence,
        )

    def recourse(self, mutable: Any, *, costs: Any = None) -> Recourse:
        """Find, for each refused person, the least change that gets the favourable decision.

        The columns that a change affects follow it through the engine, at no cost. With grades,
        everyone below the best one gets a route to any that is better than their own.

        Parameters
        ----------
        mutable : dict by column, or a list of columns that may change in any way
            What people may change: ``"up"``, ``"down"`` or ``"any"``, within the training range; a
            tuple ``(low, high)``; a list of the values that they may take; or a function from their
            own values to such a tuple, as in ``lambda debt: (debt / 2, debt)``.
        costs : dict by column, optional
            The effort of one unit of change, or of changing a label; or a function
            ``cost(old, new)`` of two Series, which must not fall as a change grows. By default it
            is the shift in percentile, from 0 to 1, and 0.5 for a label. The columns' costs add up.
        """
        return recourse_of(self.counterfactual._asked(), mutable, costs)

    def compare(self, engines: Any = ()) -> Comparison:
        """Put the audit's question to other engines or graphs, and see how far they agree.

        Parameters
        ----------
        engines : one, a list, or a dict by name
            Each is a name such as ``"sequential"``, a class, an engine or a graph. Their graphs may
            differ, but not their sensitive columns. One that is not fitted is fitted on the audited
            rows. The audit's own engine is added, and comes first. A partly known graph
            gets a row for each of its directions, so its audit needs no argument here.
        """
        return comparison_of(self.counterfactual, by_name(engines, self.engine))

    def conditional_effect(
        self, by: Hashable, *, to: Hashable | None = None, bins: int = 10
    ) -> ConditionalEffect:
        """Average the effects over the real values of one feature, for each group.

        *Ceteris paribus* changes the sensitive column alone. *Mutatis mutandis* also moves its
        descendants, as the audit does.

        Parameters
        ----------
        by : column name
            Any column of the audited data.
        to : a column of ``counterfactual.scores``, optional
            By default each group's own comparison.
        bins : int
            A numeric feature with more values is cut into so many equal shares of each group.
        """
        return conditional_effect_of(self.counterfactual._followed_up(), by, to, bins)

    @property
    def _fingerprint(self) -> Fingerprint | None:
        return self.counterfactual._fingerprint

    def plot(self, ax: Any = None) -> Any:
        """Draw each score against its counterfactual, and return the Axes."""
        return self.counterfactual.plot(ax)

    def to_html(
        self,
        path: str | PathLike[str] | None = None,
        *,
        title: str | None = None,
        model_name: str | None = None,
        data_name: str | None = None,
        decision: str | None = None,
        date: datetime.date | str | None = None,
        include: Include = (),
        individuals: bool = True,
        max_people: int = 200,
    ) -> str:
        """The report as one page, for someone who does not run Python. It uses no network.

        Parameters
        ----------
        path : path, optional
            Where to write the page too.
        title, model_name, data_name : str, optional
            For the top of the page.
        decision : str, optional
            The favourable decision, in words that can follow "is", such as ``"approved"`` or
            ``"rated low risk"``.
        date : date or str, optional
            By default, today.
        include : list of results, or dict of them by heading
            Each becomes a section, such as the result of `decompose`, `sensitivity` or `compare`.
            One that answers another question, as with another threshold or other rows, is refused.
        individuals : bool
            False leaves out every id, row and dot that stands for a person, for publishing.
            It refuses an included result about one person, and a group of one.
        max_people : int
            How many flagged people get a full explanation, worst first. All get their main reasons.
        """
        check_count("max_people", max_people, 0)
        self._check_audience(individuals)
        names = {"title": title, "model_name": model_name, "data_name": data_name}
        for name, text in (names | {"decision": decision}).items():
            if not isinstance(text, str | None):
                raise InputTypeError(f"`{name}` must be text; got {type(text).__name__}.")
        subject = self._subject(decision)
        further = [
            as_section(heading, result._displayed().shown(individuals))
            for heading, result in included_results(include, self.counterfactual)
        ]
        facts = subject.facts(model_name, data_name, date)
        whole = page(subject, title or "Fairness audit", facts, further, max_people)
        return written(to_page(whole, individuals), path)

    def to_json(self, path: str | PathLike[str] | None = None, *, individuals: bool = True) -> str:
        """Every figure of the report as strict JSON; undefined ones are null.

        Parameters
        ----------
        path, individuals
            As in `to_html`.
        """
        return written(to_json(self._json_content(individuals)), path)

    def _json_content(self, individuals: bool) -> dict[str, Any]:
        self._check_audience(individuals)
        result, graph = self.counterfactual, self.graph
        rows = ["individuals"] if individuals else []
        tables = [getattr(result, name) for name in ("individuals", "scores") if individuals]
        if tables and is_partitioned(tables[0]):
            tables = in_memory(*tables)
        further = ["transitions"] if result._question.rule.grades else []
        if result.settings.top_k is not None:
            further = ["places"]
        elif has_gaps(result._question) and result._assessment:
            further = ["gaps", "shortfalls"] if individuals else ["gaps"]
        return {
            "format": JSON_FORMAT,
            "versions": versions(),
            "finding": self.finding,
            "n_rows": result.n_rows,
            "n_unknown": result.n_unknown,
            "settings": asdict(result.settings),
            "graph": _picked(graph, _GRAPH_KEYS),
            "engine": {
                "name": type(self.engine).__name__,
                "random_state": self.engine.seed_,
                "nodes": result._nodes(),
            },
            "counterfactual": {
                "summary": result.summary(),
                "expected": result._assessment and result.expected,
                "graphs": result._assessment and result.graphs,
                "evidence": self.evidence and asdict(self.evidence),
                "cautions": resolved(list(result.cautions), individuals),
                **_picked(result, further),
                **dict(zip(("individuals", "scores"), tables, strict=False)),
            },
            "lipschitz": self.lipschitz and _picked(self.lipschitz, [*_LIPSCHITZ_KEYS, *rows]),
            "group": self.group and _picked(self.group, _GROUP_KEYS),
            **({"impact": self.impact} if self._cuts else {}),
            "skipped": {k: resolved(not_computed(v), individuals) for k, v in self.skipped.items()},
            "notes": resolved(list(self.notes), individuals),
        }

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """The flagged people and their main reasons, for a spreadsheet.

        Text that starts like a formula gets an apostrophe.

        Parameters
        ----------
        path : path, optional
            Where to write the text too.
        """
        return written(to_csv(self.counterfactual._with_reasons()), path)

    def _check_audience(self, individuals: bool) -> None:
        """Refuse to publish figures for a group of one, since those are that person's own."""
        check_switch("individuals", individuals)
        if not individuals and (alone := self.counterfactual._groups_of_one()):
            raise InputError(
                f"With `individuals=False`, no group may be one person, as its figures would be "
                f"theirs: {listing(alone)}. Merge such a group with another, widen `bands`, or "
                "leave its row out, and audit again."
            )

    def _subject(self, decision: str | None = None) -> Subject:
        parts = self.counterfactual, self.group, self.lipschitz, self.skipped, self.notes
        return Subject(*parts, decision, self._cuts)

    def _repr_html_(self) -> str:
        """Show the page's first screen, with the rest folded away."""
        subject, sections = self._subject(), self._details()[1:]  # the cautions are in a panel
        verdict, panels = first_screen.verdict(subject), first_screen.panels(subject)
        return Document("Fairness audit", verdict, sections, first_screen=panels).to_html()

    def _document(self) -> Document:
        accepted = Section(
            "Accepted paths", [Deferred(partial(accepted_harm, self.counterfactual))]
        )
        cautions, *others = self._details()
        publishable = not self.counterfactual._groups_of_one()
        sections = [cautions, accepted, *others]
        return Document("Fairness audit", self.finding, sections, Personal(self.plot), publishable)

    def _details(self) -> list[Section | Personal]:
        """Give the sections that follow the finding, the cautions first."""
        group, lipschitz = self.group, self.lipschitz
        return [
            *self.counterfactual._findings(),
            Section(
                "Group fairness",
                [part for cut in self._cuts or [group] for part in [cut.finding, *cut._tables()]]
                if group
                else [not_computed(self.skipped["group"])],
            ),
            Section(
                "Individual fairness",
                [lipschitz.finding, Personal(lipschitz._worst(3))]
                if lipschitz
                else [not_computed(self.skipped["lipschitz"])],
            ),
            self.counterfactual._assumptions(),
            Section("Notes", [[note for note in self.notes if note not in self.cautions]]),
        ]


def _picked(result: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}
