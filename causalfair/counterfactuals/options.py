"""What an audit is asked: the arguments as given, and as settled for a model and a table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.weights import some
from causalfair.engines.simulation import MAX_DRAWS
from causalfair.graph.causal_graph import Continuous
from causalfair.inputs.bands import Cuts
from causalfair.inputs.errors import InputTypeError, suggestion
from causalfair.inputs.settings import (
    Favorable,
    check_choice,
    check_count,
    check_favorable,
    check_number,
    check_share,
    check_switch,
)
from causalfair.inputs.weights import weight_column, weights_of
from causalfair.mechanisms.formulas import Derived
from causalfair.report.numbers import cell


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword arguments of `audit`, which documents them. Every analysis takes these."""

    sensitive: Hashable | Sequence[Hashable] | None = None
    confounders: Hashable | Sequence[Hashable] = ()
    uncertain: Hashable | Sequence[Hashable] = ()
    outcome: Hashable | None = None
    continuous: Continuous = False
    derived: Derived | None = None
    to: Any = None
    threshold: float | None = None
    tolerance: float | None = None
    relative: bool = False
    sample_weight: Any = None
    cluster: Any = None
    unknown: Literal["raise", "exclude"] = "raise"
    pos_label: Hashable | None = None
    favorable: Favorable = "high"
    resolving: Iterable[Any] = ()
    reference: Hashable | None = None
    min_share: float = 0.0
    bound: float | None = None
    n_draws: int = 256
    n_boot: int = 0
    evidence: bool = True
    bands: Cuts = None
    random_state: int | None = 0

    def __post_init__(self) -> None:
        check_number("bound", self.bound, minimum=0)
        check_share("min_share", self.min_share)
        check_choice("unknown", self.unknown, ("raise", "exclude"))
        check_favorable(self.favorable)
        check_number("threshold", self.threshold)
        check_number("tolerance", self.tolerance, minimum=0)
        check_count("n_draws", self.n_draws, 1, MAX_DRAWS)
        check_count("n_boot", self.n_boot, 0)
        check_switch("evidence", self.evidence)
        check_switch("relative", self.relative)
        if isinstance(self.resolving, Iterator):  # it may be read more than once
            object.__setattr__(self, "resolving", tuple(self.resolving))

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Check keyword arguments, and name the nearest option where one is unknown."""
        known = [each.name for each in fields(cls)]
        for name in given:
            if name not in known:
                raise InputTypeError(f"There is no option {name!r}.{suggestion(name, known)}")
        return cls(**given)

    def among(self, data: Any, kept: Any) -> Self:
        """Keep the weights and cluster ids of the rows that a mask marks, if given as arrays."""
        options = self
        if weight_column(data, self.sample_weight) is None:
            options = replace(self, sample_weight=some(weights_of(data, self.sample_weight), kept))
        if isinstance(self.cluster, np.ndarray | pd.Series | pd.Index):
            options = replace(options, cluster=self.cluster[np.asarray(kept)])
        return options

    def without_graph(self) -> Self:
        """Drop the options that stand in for a graph or add to one, for an engine that has them."""
        return replace(
            self,
            sensitive=None,
            confounders=(),
            uncertain=(),
            outcome=None,
            continuous=False,
            derived=None,
        )


@dataclass(frozen=True)
class DecisionRule:
    """How a model's output becomes a decision. A higher level is better for the person."""

    favorable: Favorable
    cuts: tuple[float, ...] = ()  # a score's level is the number of these that it exceeds
    class_levels: tuple[int, ...] = ()  # or, by class, the level of the model's own prediction

    @property
    def decides(self) -> bool:
        """Whether there are decisions at all, and not only scores."""
        return bool(self.cuts or self.class_levels)

    @property
    def sign(self) -> int:
        """1 where a higher score is better for the person, and else -1."""
        return 1 if self.favorable == "high" else -1

    @property
    def best(self) -> int:
        """The level of the most favourable decision. The least favourable is 0."""
        return max(self.class_levels, default=len(self.cuts))

    def levels(self, scores: Floats, classes: Ints | None = None) -> Floats:
        """Give each output's decision as a level; NaN if there are no decisions."""
        if not self.decides:
            return np.full(scores.shape, np.nan)
        if self.class_levels:
            assert classes is not None
            levels = np.array(self.class_levels)[classes]
        else:
            levels = np.searchsorted(self.cuts, scores, side="left")
        return np.asarray(levels if self.favorable == "high" else self.best - levels, dtype=float)


@dataclass(frozen=True)
class Settings:
    """The arguments of an audit, with defaults resolved."""

    to: Hashable | None
    threshold: float | None
    tolerance: float | None
    pos_label: Hashable | None
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    n_draws: int
    n_boot: int
    evidence: bool = False
    relative: bool = False
    weighted: bool = False
    own_decisions: bool = False  # the model's `predict` decides, and no threshold

    @property
    def decides(self) -> bool:
        """Whether there are decisions, and not only scores."""
        return self.threshold is not None or self.own_decisions

    @property
    def can_flag(self) -> bool:
        """Whether there is anything to flag a person by."""
        return self.decides or self.tolerance is not None

    def unit(self, scores: Floats) -> Floats:
        """Give what an effect of 1 adds to each score."""
        return scores if self.relative else np.ones(scores.shape)

    def effect_text(self, effect: float) -> str:
        """Write an effect for a reader: in percent if effects are relative."""
        if not self.relative or np.isnan(effect):
            return cell(effect)
        return f"{effect + 0.0:,.{1 if effect == 0 or abs(effect) >= 0.001 else 3}%}"

    @property
    def tolerance_text(self) -> str:
        """The tolerance, written as effects are."""
        assert self.tolerance is not None
        return f"{100 * self.tolerance:g}%" if self.relative else f"{self.tolerance:g}"

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put a table's relative effects in percent, and say so in their headings."""
        names = [name for name in table if "effect" in str(name) and self.relative]
        table = table.assign(**{name: 100 * table[name] for name in names})
        return table.rename(columns={name: f"{name} (%)" for name in names})
