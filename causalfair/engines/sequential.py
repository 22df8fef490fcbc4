"""Counterfactuals by transport along the graph, one column at a time."""

from causalfair.engines.nodewise import NodewiseEngine
from causalfair.graph import CausalGraph
from causalfair.mechanisms.base import Mechanism
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.formulas import Derived
from causalfair.mechanisms.nonparametric import fit_nonparametric


class SequentialTransport(NodewiseEngine):
    """Moves each value to the same rank given its parents, assuming no parametric family.

    This is the sequential transport of Fernandes Machado, Charpentier and Gallic. Conditional
    laws are estimated within each group by a random forest. Ties make a rank an interval, and
    unordered columns keep their Gumbel-max noise.

    Parameters
    ----------
    graph : CausalGraph
    derived : dict, optional
        Columns that are computed from others, as in ``{"ratio": lambda d: d.debt / d.income}``.
        The usual kinds are detected without this.
    random_state : int or None
        Seeds the draws.
    """

    takes_weights = True

    def __init__(
        self, graph: CausalGraph, *, derived: Derived | None = None, random_state: int | None = 0
    ) -> None:
        self.graph = graph
        self.derived = derived
        self.random_state = random_state

    @property
    def _concurrent(self) -> bool:
        return True

    def fit_mechanism(self, sample: Sample) -> Mechanism:
        return fit_nonparametric(sample)
