"""Everyone as they would have been in one group."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Ints
from causalfair.analysis.core.effects import as_the_model_sees
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation.intervention import Resolving, read_target
from causalfair.engines.structural import StructuralModel
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputTypeError
from causalfair.inputs.tables import check_frame
from causalfair.mitigation.base import Correction
from causalfair.mitigation.randomness import row_uniforms

_DRAWS = 64


def fresh_engine(engine: Any) -> CounterfactualEngine:
    """An unfitted copy, so that no training row of another fold leaks in."""
    if isinstance(engine, CausalGraph):
        return StructuralModel(engine)
    if not isinstance(engine, CounterfactualEngine):
        raise InputTypeError(
            "`engine` must be a CausalGraph or an engine such as `StructuralModel(graph)`; got "
            f"{type(engine).__name__}."
        )
    engine.refuse_weights("This estimator")
    fresh: CounterfactualEngine = clone(engine)
    return fresh


class CounterfactualAdapter(OneToOneFeatureMixin, TransformerMixin, Correction):  # type: ignore[misc]
    """Moves everyone to one group, as fairadapt does. The index, columns and dtypes are kept.

    An outcome column in the table moves too, so a model can be trained on adapted labels.

    Parameters
    ----------
    engine : engine or CausalGraph
        A clone is fitted on `X`. A graph gets a `StructuralModel`.
    to : group label, or ``{column: label}``
    resolving : list of columns or of ``(cause, effect)`` edges
        Those that pass on their factual values.
    typical : bool
        Where a counterfactual is a distribution, a row gets one draw from it, which keeps the
        shares of categories right. With True it gets the median or likeliest value instead.

    Attributes
    ----------
    engine_ : the fitted engine
    """

    def __init__(
        self, engine: Any, to: Any, *, resolving: Iterable[Any] = (), typical: bool = False
    ) -> None:
        self.engine = engine
        self.to = to
        self.resolving = resolving
        self.typical = typical

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Fit the engine on `X`; `y` is not used."""
        X = check_frame(X, "X")
        engine = fresh_engine(self.engine).fit(X)
        self._target = read_target(self.to, engine.graph, engine.schema_)
        self._resolving = Resolving.read(self.resolving, engine.graph)
        self.engine_ = engine
        self.feature_names_in_ = X.columns.to_numpy(dtype=object, copy=True)
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each row in the group `to`. Equal rows get equal results, in any batch."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        simulation = self.engine_.simulation(X, self._target, self._resolving)
        values, turns = simulation.factual.copy(), self._turns(X)
        for block in simulation.blocks(None if self.typical else _DRAWS):
            states = as_the_model_sees(simulation, block)[1]
            if block.state is not None:
                states = states[block.state[np.arange(len(block.rows)), turns[block.rows]]]
            values[block.rows] = states
        return simulation.frame(np.arange(len(X)), values, X.columns)

    def _turns(self, X: pd.DataFrame) -> Ints:
        """Which draw each row takes.

        Rows that agree in a column and its causes share its draws. If all took the first, a
        category would move as one, and the shares would be wrong.
        """
        names = [n for n in self.feature_names_in_ if n in X and n != self.engine_.graph.outcome]
        return (_DRAWS * row_uniforms(X[names], self.engine_.seed_, 0)).astype(np.intp)
