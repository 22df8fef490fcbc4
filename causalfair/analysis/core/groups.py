"""The groups of a question, and who is in which."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows
from causalfair._utils.weights import effective_sizes
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import (
    called,
    find_group,
    group_codes,
    group_label,
    sorted_labels,
    within,
)
from causalfair.inputs.notes import Note

MIN_TARGET_ROWS = 50
MIN_GROUP_ROWS = 10  # a group with fewer is no target, and no finding rests on it


@dataclass(frozen=True, eq=False)
class Groups:
    """A group is known by its position in `labels`."""

    columns: tuple[Hashable, ...]
    labels: list[Hashable]
    of_row: Ints
    training_sizes: Ints  # with weights, the effective ones
    training_weights: Floats | None = field(default=None, kw_only=True)

    @classmethod
    def read(
        cls,
        engine: CounterfactualEngine,
        data: pd.DataFrame,
        names: tuple[Hashable, ...],
        chosen: Hashable | None = None,
    ) -> Self:
        """Those of the training rows and of the data, and `chosen` even if neither has it."""
        columns, training = engine.schema_.select(names), engine.training_rows(names)
        first, member = distinct_rows(training)
        seen = [
            group_label([c.levels[int(code)] for c, code in zip(columns, key, strict=True)])
            for key in training[first]
        ]
        codes, present = group_codes(data[list(names)])
        labels = sorted_labels({*seen, *present, *([] if chosen is None else [chosen])})
        of_row = np.array([labels.index(label) for label in present])[codes]
        member, weights = np.array([labels.index(label) for label in seen])[member], engine.weights_
        sizes = effective_sizes(member, weights, len(labels)).astype(int)
        totals = None if weights is None else np.bincount(member, weights, len(labels)) * 1.0
        return cls(names, labels, of_row, sizes, training_weights=totals)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def destinations(self) -> list[Hashable]:
        """The first of `labels`: those to which a row can be sent."""
        return self.labels

    @property
    def quantities(self) -> tuple[Hashable, ...]:
        """The columns that a sentence must name, since their labels do not speak for themselves."""
        return ()

    @property
    def prevalence(self) -> Ints | Floats:
        """How usual each is as a comparison group."""
        return self.training_sizes if self.training_weights is None else self.training_weights

    @property
    def tried(self) -> str:
        """In words, the destinations where they are only some of those that are possible."""
        return ""

    def called(self, label: Hashable) -> str:
        return called(label, self.quantities)

    def within(self, label: Hashable) -> str:
        return within(label, self.quantities)

    def labelled(self, data: pd.DataFrame) -> pd.DataFrame:
        """The parts of each row's label."""
        return data[list(self.columns)]

    def including(self, label: Any) -> tuple[Self, int]:
        """Groups among whose destinations `label` is, and its position."""
        return self, self.named(label)

    def on(self, data: pd.DataFrame) -> Self:
        """For other rows, whose groups are among `labels`."""
        codes, present = group_codes(self.labelled(data))
        return replace(self, of_row=np.array([self.named(label) for label in present])[codes])

    def named(self, label: Any) -> int:
        """The position of a group, given as its label or as ``{column: label}``."""
        if isinstance(label, Mapping) and set(label) == set(self.columns):
            label = group_label([label[name] for name in self.columns])
        return find_group(label, self.labels, listing(self.columns))

    def as_target(self, group: int) -> dict[Hashable, Hashable]:
        label: Any = self.labels[group]
        return dict(zip(self.columns, label if len(self.columns) > 1 else [label], strict=True))

    def targets(self, to: Hashable | None) -> Bools:
        """By own group and other group: where a row may be sent for its verdict.

        Without `to`, that is the other groups of 50 training rows, or else the largest of 10.
        """
        others = ~np.eye(len(self), dtype=bool)
        if to is not None:
            return np.tile(np.arange(len(self)) == self.labels.index(to), (len(self), 1))
        sizes = np.where(others, self.training_sizes, 0)
        largest = np.arange(len(self)) == sizes.argmax(axis=1, keepdims=True)
        return np.asarray((sizes >= MIN_TARGET_ROWS) | (largest & (sizes >= MIN_GROUP_ROWS)))

    def notes(self, to: Hashable | None) -> list[Note]:
        small, used = self.training_sizes < MIN_TARGET_ROWS, self.targets(to).any(axis=0)
        under = f"Groups with under {MIN_TARGET_ROWS} training rows"
        texts = (
            [(f"{under}: {{}}.", small)]
            if to is not None
            else [
                (
                    f"{under} are no default target: {{}}. Pass `to` to send people there.",
                    small & ~used,
                ),
                (f"{under} are a target only for want of a larger one: {{}}.", small & used),
            ]
        )
        return [
            Note(text.format(listing(compress(self.labels, which), 30)), "small_groups", "caution")
            for text, which in texts
            if which.any()
        ]
