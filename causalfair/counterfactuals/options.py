"""What an audit is asked: the arguments as given, and as settled for a model and a table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from causalfair._utils.arrays import Floats
from causalfair._utils.weights import some
from causalfair.engines.simulation import MAX_DRAWS
from causalfair.graph.causal_graph import Continuous
from causalfair.inputs.bands import Cuts
from causalfair.inputs.errors import InputError, InputTypeError, plain, suggestion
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
from causalfair.report.numbers import Cutoffs, cell

Threshold: TypeAlias = float | Sequence[float] | Literal["median"] | None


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
    threshold: Threshold = None
    grades: Sequence[Hashable] | None = None
    top_k: float | None = None
    within: Hashable | Sequence[Hashable] | None = None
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
        self._check_threshold()
        self._check_grades()
        self._check_shortlist()
        check_number("tolerance", self.tolerance, minimum=0)
        check_count("n_draws", self.n_draws, 1, MAX_DRAWS)
        check_count("n_boot", self.n_boot, 0)
        check_switch("evidence", self.evidence)
        check_switch("relative", self.relative)
        if isinstance(self.resolving, Iterator):  # it may be read more than once
            object.__setattr__(self, "resolving", tuple(self.resolving))

    @property
    def cuts(self) -> tuple[float, ...]:
        """The numbers that `threshold` gives, in ascending order."""
        if self.threshold is None or isinstance(self.threshold, str):
            return ()
        return tuple(np.sort(np.ravel(self.threshold)).tolist())

    @property
    def cut(self) -> float | None:
        """The threshold, if it is one number."""
        return self.cuts[0] if len(self.cuts) == 1 else None

    @property
    def grade_names(self) -> tuple[Hashable, ...]:
        """The grades, worst first; none if they were not given."""
        return () if self.grades is None else tuple(map(plain, self.grades))

    @property
    def graded_classes(self) -> tuple[Hashable, ...]:
        """The grades, if they are what the model itself gives, and not bands of its score."""
        return self.grade_names if self.threshold is None else ()

    @property
    def pools(self) -> tuple[Hashable, ...]:
        """The columns that `within` names."""
        names: Any = () if self.within is None else self.within
        return tuple(names) if is_list_like(names) else (names,)

    def _check_threshold(self) -> None:
        if isinstance(self.threshold, str) and self.threshold == "median":
            return
        if not isinstance(self.threshold, list | tuple | np.ndarray | pd.Index | pd.Series):
            check_number("threshold", self.threshold)
            return
        for cut in (cuts := list(self.threshold)):
            check_number("threshold", cut)
        if not cuts or None in cuts or len(set(cuts)) < len(cuts):
            raise InputError(f"`threshold` must list different numbers; got {cuts!r}.")

    def _check_grades(self) -> None:
        if self.grades is None:
            return
        if not is_list_like(self.grades, allow_sets=False) or isinstance(self.grades, Iterator):
            raise InputTypeError(f"`grades` must be a list, worst first; got {self.grades!r}.")
        names = self.grade_names
        if len(set(names)) < max(len(names), 2):
            raise InputError(f"`grades` must list two or more different names; got {names!r}.")
        if self.threshold is not None:
            if len(names) != (bands := max(len(self.cuts), 1) + 1):
                raise InputError(f"`threshold` makes {bands} bands, for {len(names)} `grades`.")
        elif self.favorable != "high" or self.pos_label not in (None, names[-1]):
            raise InputError(
                "`grades` go from worst to best, which says what is favourable. Leave out "
                "`pos_label` and `favorable`."
            )

    def _check_shortlist(self) -> None:
        if self.top_k is None:
            if self.pools:
                raise InputError("`within` names the pools of a shortlist. Pass `top_k` too.")
            return
        check_number("top_k", self.top_k)
        if not (self.top_k >= 1 if isinstance(self.top_k, Integral) else 0 < self.top_k < 1):
            raise InputError(
                "`top_k` must be a whole number of places, or a share between 0 and 1; got "
                f"{self.top_k!r}."
            )
        if self.threshold is not None or self.grades is not None:
            raise InputError("`top_k` decides by rank. Leave out `threshold` and `grades`.")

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
class Settings:
    """The arguments of an audit, with defaults resolved."""

    to: Hashable | None
    threshold: Cutoffs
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
    grades: tuple[Hashable, ...] | None = None
    top_k: float | None = None
    within: tuple[Hashable, ...] = ()
    recorded: Hashable | None = None  # the column that is audited, in place of a model

    @property
    def decides(self) -> bool:
        """Whether there are decisions, and not only scores."""
        return self.threshold is not None or self.own_decisions or self.top_k is not None

    @property
    def of_amounts(self) -> bool:
        """Whether a recorded amount such as pay is audited, and no decision is made of it."""
        return self.recorded is not None and not self.decides

    @property
    def measure(self) -> str:
        """What sentences call a person's figure: "score", or a recorded column's name."""
        return "score" if self.recorded is None else str(self.recorded)

    @property
    def measures(self) -> str:
        """The same for many people."""
        return "scores" if self.recorded is None else str(self.recorded)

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
