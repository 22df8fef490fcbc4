"""Counterfactuals from fitted structural equations."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import networkx as nx
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats
from causalfair._utils.threads import one_thread
from causalfair.engines.diagnostics import FitCheck
from causalfair.engines.nodewise import NodewiseEngine
from causalfair.engines.steps import (
    Conditioning,
    NotIdentifiedError,
    unheld,
)
from causalfair.graph import CausalGraph
from causalfair.inputs.columns import Column
from causalfair.inputs.errors import InputError, InputTypeError, suggestion
from causalfair.inputs.kinds import describe_column
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.coefficients import LinearPredictor, parts_of, table
from causalfair.mechanisms.dispatch import fit_mechanism, read_choice
from causalfair.mechanisms.formulas import Derived
from causalfair.mechanisms.supplied import KnownEquation, as_fitted


class StructuralModel(NodewiseEngine):
    """Fits an equation for each descendant of the sensitive column, and keeps each row's noise.

    Each equation is checked, and gives way to a flexible one that is clearly better on held-out
    rows. `summary` shows what was chosen, and `coefficients` reads a parametric equation.

    Parameters
    ----------
    graph : CausalGraph
    mechanisms : dict, optional
        Overrides the automatic choice, by column. A value is ``"linear"`` (additive least
        squares), a column kind (``"continuous"``, ``"point mass"``, ``"discrete"``,
        ``"binary"`` or ``"unordered"``), a scikit-learn estimator, a `KnownEquation`, an
        invertible ``dowhy.gcm`` mechanism, or a `causalfair.extend.Mechanism` of your own. Under
        ``"linear"``, a regressor or an equation the column becomes float, and is neither rounded
        nor clipped.
    derived : dict, optional
        Columns that are computed from others, as in ``{"ratio": lambda d: d.debt / d.income}``.
        The usual kinds are detected without this.
    random_state : int or None
        Seeds the draws.

    Examples
    --------
    >>> from causalfair.datasets import make_lending
    >>> lending = make_lending(1000)
    >>> engine = StructuralModel(lending.graph).fit(lending.data)
    >>> engine.counterfactual(lending.data, to="A").shape == lending.data.shape
    True
    """

    takes_weights = True

    def __init__(
        self,
        graph: CausalGraph,
        *,
        mechanisms: Mapping[Hashable, Any] | None = None,
        derived: Derived | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.graph = graph
        self.mechanisms = mechanisms
        self.derived = derived
        self.random_state = random_state

    @classmethod
    def from_dowhy(
        cls,
        model: Any,
        *,
        sensitive: Hashable | Sequence[Hashable],
        outcome: Hashable | None = None,
        random_state: int | None = 0,
    ) -> Self:
        """Make an engine that runs on copies of a fitted ``dowhy.gcm`` model's mechanisms.

        `fit` then learns only each column's labels and range. gcm cannot invert a classifier, so
        its chances are coupled by Gumbel-max noise. Mechanisms from `to_dowhy` are fitted again.

        Parameters
        ----------
        model : dowhy.gcm.ProbabilisticCausalModel
        sensitive, outcome
            As in `CausalGraph`.
        random_state : int or None
        """
        if not hasattr(model, "causal_mechanism"):
            raise InputTypeError(f"`model` must be a dowhy.gcm model, not {type(model).__name__}.")
        dag = nx.DiGraph(model.graph.edges)
        dag.add_nodes_from(model.graph.nodes)
        graph, mechanisms = CausalGraph(dag, sensitive=sensitive, outcome=outcome), {}
        for node in graph.descendants(*graph.sensitive):
            parents = model.graph.nodes[node].get("parents_during_fit")
            if parents is None or set(parents) != set(graph.parents(node)):
                raise InputError(f"The mechanism of {node!r} is not fitted. Call `gcm.fit` first.")
            mechanisms[node] = as_fitted(node, model.causal_mechanism(node), parents)
        return cls(graph, mechanisms=mechanisms, random_state=random_state)

    def to_dowhy(self) -> Any:
        """Export the mechanisms as a fitted ``dowhy.gcm.InvertibleStructuralCausalModel``.

        An ordered column's noise is a standard normal score, and an unordered one's is a tuple of
        Gumbel numbers. Values stay within the range seen in training. gcm draws one
        counterfactual for each discrete value, from NumPy's global random state.
        """
        from causalfair.engines.gcm_export import export

        check_is_fitted(self)
        return export(self)

    def summary(self, *, outcome: bool = True) -> pd.DataFrame:
        """Describe each node's kind, family, equation, fit and any misfit, as a frame.

        For a parametric node, ``scale`` is what its coefficients act on, and ``coefficients`` is
        the call that gives them.

        Parameters
        ----------
        outcome : bool
            Whether to include the outcome, whose mechanism is fitted when first needed.
        """
        frame = super().summary(outcome=outcome).assign(scale="", coefficients="")
        for row, node in enumerate(frame.index):
            with suppress(NotIdentifiedError):
                if node in self._moving() and (parts := self._parts(node)):
                    frame.iloc[row, -2:] = parts[0].scale, f".coefficients({node!r})"
        return frame

    def coefficients(self, column: Hashable) -> pd.DataFrame:
        """Give the coefficients of a column's equation, in its parents' own units.

        A label is set against the commonest one, and of two numbers against the lower. The errors
        take the chosen terms as given; with sample weights they are the sandwich's.

        Parameters
        ----------
        column : any node that has parents, and whose family is parametric

        Returns
        -------
        DataFrame indexed by term, with ``estimate``, ``std_error`` and the ``scale`` that it acts
        on. A family with several parts, such as a centre and a spread, has rows for each.
        """
        check_is_fitted(self)
        if not self.graph.parents(column) or column not in self.schema_.names:
            reason = "is not in the data" if self.graph.parents(column) else "has no parents"
            raise InputError(f"{column!r} {reason}, so has no equation.")
        engine = self if column in self._moving() else self._changing(self.graph.parents(column))
        if not (parts := engine._parts(column)):
            raise InputError(
                f"The equation of {column!r} ({engine.describe(column).family}) has no "
                f"coefficients. For a line, fit with `mechanisms={{{column!r}: 'linear'}}`."
            )
        with one_thread():
            return table(parts)

    def _parts(self, node: Hashable) -> list[LinearPredictor]:
        """List the linear predictors of a node's equation; none if it is not parametric."""
        step = self._step(node)
        return parts_of(unheld(step.mechanism), self._step_sample(node, step.parents))

    def plot(self, ax: Any = None, *, column: Hashable | None = None) -> Any:
        """Draw each mechanism's fit: real rows against simulated ones with the same parents.

        Rows are binned by their fitted mean within each of the largest groups. Points off the
        diagonal show where the mechanism's centre or spread is wrong.

        Returns
        -------
        A list of Axes, one for each feature that moves; with `column` or `ax`, one Axes.
        """
        check_is_fitted(self)
        check = FitCheck(self.graph, self.schema_, self._training, self.seed_, self.weights_)
        return check.plot(self._leaders(self._moving(), self.graph.nodes), self._step, column, ax)

    def _chosen_mechanism(self, node: Hashable) -> object:
        """Give the node's entry in `mechanisms`, or None."""
        return (self.mechanisms or {}).get(node)

    @property
    def _concurrent(self) -> bool:
        """Whether threads are safe, which is never assumed of a user's estimator or equation."""
        return all(isinstance(choice, str | None) for choice in (self.mechanisms or {}).values())

    def _check_settings(self) -> None:
        """Refuse a `mechanisms` that is no dict, or has an entry that cannot be used."""
        if not isinstance(self.mechanisms, Mapping | None):
            raise InputTypeError(
                f"`mechanisms` must be a dict from column to mechanism; got {self.mechanisms!r}."
            )
        for name, choice in (self.mechanisms or {}).items():
            if name not in self.graph.nodes:
                raise InputError(
                    f"`mechanisms` names {name!r}, which is not in the graph."
                    f"{suggestion(name, self.graph.nodes)}"
                )
            if choice is not None and name in (self.derived or ()):
                raise InputError(f"{name!r} is in both `mechanisms` and `derived`. Leave one out.")
            if read_choice(name, choice)[1] and name in self.graph.sensitive:
                raise InputError(f"The sensitive column {name!r} holds groups, not an equation.")

    def _column(self, node: Hashable, values: pd.Series, tie_break: Floats) -> Column:
        if (choice := self._chosen_mechanism(node)) is None:
            return super()._column(node, values, tie_break)
        (kind, unbounded), sensitive = read_choice(node, choice), node in self.graph.sensitive
        return describe_column(
            node, values, tie_break, kind=kind, sensitive=sensitive, unbounded=unbounded
        )

    def _conditioning(self, node: Hashable) -> Conditioning:
        if isinstance(self._chosen_mechanism(node), KnownEquation):
            return Conditioning(self.graph.parents(node))  # only a fit can be confounded
        return super()._conditioning(node)

    def fit_mechanism(self, sample: Sample) -> Mechanism:
        return fit_mechanism(sample, self._chosen_mechanism(sample.column.name), self.seed_)
