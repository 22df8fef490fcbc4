"""The causal graph that an analyst declares."""

from collections.abc import Collection, Hashable, Iterable, Sequence, Set
from itertools import combinations, product
from typing import Any, Self, TypeAlias

import networkx as nx
import pandas as pd
from pandas.api.types import is_list_like

from causalfair.graph import display
from causalfair.graph.check import GraphCheck, check_graph
from causalfair.graph.dag import Dag, paths, possible_effects, roles, target
from causalfair.graph.declared import Edge as Edge
from causalfair.graph.declared import HiddenCause, add_undirected, check_size, from_pairs, marked
from causalfair.graph.dot import read_text
from causalfair.graph.falsification import Falsification, falsify
from causalfair.graph.identification import Identification, identify
from causalfair.inputs.errors import GraphError, InputTypeError, listing

Continuous: TypeAlias = bool | Hashable | Sequence[Hashable]


class CausalGraph(Dag):
    """A directed acyclic graph over the columns of a table. It draws itself in Jupyter.

    `nodes`, `edges`, `parents` and the like speak of columns only: a path that runs through
    latent nodes alone counts as an edge. They leave out the edges in `undirected`. A graph holds
    at most 500 nodes.

    Parameters
    ----------
    edges : str, iterable of pairs or networkx.DiGraph
        DOT text (the ``digraph { }`` wrapper is optional; names with spaces go in double
        quotes), or ``(cause, effect)`` pairs. In text, ``a <-> b`` is a hidden common cause,
        ``a -- b`` an edge of unknown direction, and ``a, b [block=1]`` makes a block.
    sensitive : column name or list of them
        The attribute to intervene on. It may have parents.
    outcome : column name, optional
        What the audited model predicts.
    latent : node name or list of them
        Nodes that were not measured. In text, ``u [latent]`` says the same.
    continuous : bool, or list of sensitive columns
        The sensitive column is a quantity, such as age, and not a set of groups.

    Examples
    --------
    >>> graph = CausalGraph("sex -> {job pay}; job -> pay", sensitive="sex", outcome="pay")
    >>> graph.parents("pay")
    ('sex', 'job')
    """

    _origin: "CausalGraph | None" = None

    def __init__(
        self,
        edges: str | Iterable[Edge] | nx.DiGraph,
        *,
        sensitive: Hashable | Sequence[Hashable],
        outcome: Hashable | None = None,
        latent: Hashable | Sequence[Hashable] = (),
        continuous: Continuous = False,
    ) -> None:
        declared = read_text(edges) if isinstance(edges, str) else from_pairs(edges)
        hidden = _as_names(() if latent is None else latent)
        names = _as_names(sensitive)
        if isinstance(continuous, bool | None):
            continuous = names if continuous else []
        super().__init__(declared, names, outcome, hidden, _as_names(continuous))

    @classmethod
    def from_roles(
        cls,
        *,
        sensitive: Hashable | Sequence[Hashable],
        mediators: Hashable | Collection[Hashable | Set[Hashable]],
        confounders: Hashable | Sequence[Hashable] = (),
        uncertain: Hashable | Sequence[Hashable] = (),
        outcome: Hashable | None = None,
        continuous: Continuous = False,
    ) -> Self:
        """Build the graph that has every edge which the roles allow.

        Parameters
        ----------
        sensitive : column name or list of them
            Points to the mediators and the outcome.
        mediators : list of column names
            In causal order: each points to the later ones and to the outcome. A set among them,
            as in ``["school", {"job", "hours"}]``, is a block: its columns have no order.
        confounders : list of column names
            Point to everything else. A drawing links them to the sensitive columns without an
            arrow, since nobody claims that they cause those.
        uncertain : list of column names
            Each may be a confounder or a mediator, so ``--`` joins it to the sensitive columns.
            They form a block, which points to the mediators and the outcome.
        outcome : column name, optional
        continuous : bool, or list of sensitive columns
            Those that are quantities, such as age.
        """
        causes, common, unsure = map(_as_names, (sensitive, confounders, uncertain))
        stages = _stages(mediators) + ([] if outcome is None else [[outcome]])
        effects = [name for stage in stages for name in stage]
        names = common + causes + unsure + effects
        check_size(len(names))
        if repeated := {name for name in names if names.count(name) > 1}:
            raise GraphError(f"{listing(repeated)} is listed twice. Give each column one role.")
        graph = nx.DiGraph()
        graph.add_nodes_from(names)
        graph.add_edges_from(product(common, causes), link=True)
        graph.add_edges_from(product(common, unsure + effects))
        graph.add_edges_from(product(causes + unsure, effects))
        for cause, column in product(causes, unsure):
            add_undirected(graph, cause, column)
        for earlier, later in combinations(stages, 2):
            graph.add_edges_from(product(earlier, later))
        for number, stage in enumerate([*stages, unsure]):
            graph.add_nodes_from(stage, block=number)
        return cls(graph, sensitive=causes, outcome=outcome, continuous=continuous)

    @classmethod
    def from_dagitty(
        cls,
        text: str,
        *,
        sensitive: Hashable | Sequence[Hashable] | None = None,
        outcome: Hashable | None = None,
        continuous: Continuous = False,
    ) -> Self:
        """Read the model code of DAGitty, ``dag { ... }``.

        Parameters
        ----------
        text : str
        sensitive, outcome : optional
            By default, the nodes marked ``exposure`` and ``outcome``.
        continuous : bool, or list of sensitive columns
            Those that are quantities, such as age.
        """
        if not isinstance(text, str):
            raise InputTypeError(f"`text` must be DAGitty text, not {type(text).__name__}.")
        graph = read_text(text, dagitty=True)
        if sensitive is None and not (sensitive := marked(graph, "exposure")):
            raise GraphError("No node is marked `exposure`. Mark one, or pass `sensitive`.")
        if outcome is None and (outcomes := marked(graph, "outcome")):
            if len(outcomes) > 1:
                raise GraphError(f"{listing(outcomes)} are all marked `outcome`. Pass `outcome`.")
            outcome = outcomes[0]
        return cls(graph, sensitive=sensitive, outcome=outcome, continuous=continuous)

    @property
    def declared(self) -> "CausalGraph":
        """The graph as it was given. A fit adds edges for derived columns and for ties."""
        return self._origin or self

    def refined(self, dag: nx.DiGraph) -> "CausalGraph":
        """For engine authors: a graph with these edges that remembers this one as `declared`."""
        if set(dag) == set(self._declared) and set(dag.edges) == set(self._declared.edges):
            return self
        graph = CausalGraph(
            dag, sensitive=self._sensitive, outcome=self._outcome, continuous=self._continuous
        )
        graph._origin = self.declared
        return graph

    def edit(
        self, *, add: str | Iterable[Edge] = (), remove: str | Iterable[Edge] = ()
    ) -> "CausalGraph":
        """Return a copy with some edges added, turned or removed.

        Parameters
        ----------
        add, remove : DOT text, or ``(cause, effect)`` pairs
            An edge that is added replaces any between the same two columns. Removing one removes
            whichever joins them.
        """
        added, removed = (
            read_text(e) if isinstance(e, str) else from_pairs(e) for e in (add, remove)
        )
        graph = self.to_networkx()
        if absent := [
            e for e in removed.edges if not graph.to_undirected(as_view=True).has_edge(*e)
        ]:
            raise GraphError(f"There is no edge between {listing(absent[0])} to remove.")
        graph.remove_edges_from(way for e in (*added.edges, *removed.edges) for way in (e, e[::-1]))
        graph.add_nodes_from(added)
        graph.add_nodes_from(marked(added, "latent"), latent=True)
        graph.add_edges_from(added.edges(data=True))
        graph.remove_nodes_from([n for n in removed if isinstance(n, HiddenCause)])
        return CausalGraph(
            graph, sensitive=self._sensitive, outcome=self._outcome, continuous=self._continuous
        )

    def roles(self) -> dict[Hashable, str]:
        """Each node's role: sensitive, confounder, mediator, outcome, unaffected or latent.

        A column that is a mediator for only some directions of the ``--`` edges is uncertain.
        """
        return roles(self)

    def paths(self, to: Hashable | None = None) -> list[tuple[Hashable, ...]]:
        """Every path from a sensitive column to the outcome, or to `to`, shortest first."""
        return paths(self, to)

    def safe_columns(self) -> list[Hashable]:
        """The columns that descend neither from a sensitive column nor from the outcome.

        If the graph is right, a model that reads only these is counterfactually fair, whichever
        way its ``--`` edges point.
        """
        unsafe = [*self._sensitive, *([] if self._outcome is None else [self._outcome])]
        reached = {*unsafe, *possible_effects(self, unsafe)}
        return [node for node in self._nodes if node not in reached]

    def check(
        self,
        data: pd.DataFrame,
        *,
        alpha: float = 0.05,
        cluster: Any = None,
        max_rows: int = 20_000,
        random_state: int | None = 0,
    ) -> GraphCheck:
        """Test the independences that the graph implies, and name likely missing edges.

        Parameters
        ----------
        data : DataFrame
            Columns may be of any kind. The outcome may be absent.
        alpha : float
            The chance of rejecting a true graph, over all tests together.
        cluster : column, list of columns, array or False, optional
            The rows that belong together, as in `audit`; by default they are detected. One random
            row of each cluster is tested.
        max_rows : int
            A longer table is sampled, and the result says so.
        random_state : int or None
        """
        return check_graph(self, data, alpha, max_rows, random_state, cluster)

    def falsify(
        self,
        data: pd.DataFrame,
        *,
        alpha: float = 0.05,
        cluster: Any = None,
        max_rows: int = 500,
        n_permutations: int = 40,
        random_state: int | None = 0,
    ) -> Falsification:
        """dowhy's falsification test: does the graph fit better than with its nodes shuffled?

        Parameters
        ----------
        data, alpha, cluster, random_state
            As in `check`.
        max_rows : int
            The size of the sample, at most 2,000: the time of kernel tests grows steeply.
        n_permutations : int
            How many shuffled graphs to compare with.
        """
        return falsify(self, data, alpha, max_rows, n_permutations, random_state, cluster)

    def identify(self, outcome: Hashable | None = None) -> Identification:
        """Ask dowhy whether the total effect on the outcome, or on `outcome`, is identified."""
        return identify(self, target(self, outcome, "outcome"))

    def plot(self, ax: Any = None) -> Any:
        """Draw the graph, coloured by role, and return the Axes."""
        return display.plot(self, ax)

    def to_svg(self) -> str:
        """The drawing as SVG text."""
        return display.to_svg(self)

    def to_dot(self) -> str:
        """The graph as DOT text, which the constructor and Graphviz both read."""
        return display.to_dot(self)

    def to_dagitty(self) -> str:
        """The graph as DAGitty model code, with the sensitive columns marked as exposures."""
        return display.to_dagitty(self)

    def __str__(self) -> str:
        return display.to_line(self)

    def __repr__(self) -> str:
        sensitive = self._sensitive[0] if len(self._sensitive) == 1 else list(self._sensitive)
        arguments = f"sensitive={sensitive!r}, outcome={self._outcome!r}"
        if self._continuous:
            arguments += f", continuous={list(self._continuous)!r}"
        return f"CausalGraph({str(self)!r}, {arguments})"

    def _repr_html_(self) -> str | None:
        return display.to_html(self) if display.fits(self) else None

    def _repr_svg_(self) -> str | None:
        return self.to_svg() if display.fits(self) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CausalGraph) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Hashable, ...]:
        edges = frozenset(self._declared.edges)
        marks = self.latent, self._sensitive, self._continuous, self._outcome, self.blocks
        return self._nodes, edges, self._undirected, marks


def _as_names(names: Any) -> list[Hashable]:
    return list(names) if is_list_like(names) else [names]


def _stages(mediators: Any) -> list[list[Hashable]]:
    """Read `mediators` as a list of stages, each one column or one block."""
    items = [mediators] if isinstance(mediators, set | frozenset) else _as_names(mediators)
    if nested := [item for item in items if isinstance(item, list)]:
        raise GraphError(
            f"`mediators` holds the list {nested[0]}. Write a block as a set: {{...}}."
        )
    return [sorted(i, key=str) if isinstance(i, set | frozenset) else [i] for i in items]
