"""What all corrections share: reading tables, groups and labels, drawing lots, and predicting."""

from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.engines.simulation import hashed, seeded, uniforms
from causalfair.inputs.decisions import read_outcome
from causalfair.inputs.errors import InputError, InputTypeError, listing, plain, warn
from causalfair.inputs.groups import check_groups
from causalfair.inputs.labels import find_group, group_codes, sorted_labels
from causalfair.inputs.settings import check_choice, check_number, check_switch, read_seed
from causalfair.inputs.tables import (
    align,
    check_complete,
    check_frame,
    only_column,
    require_columns,
)
from causalfair.mitigation.learners import View, fit_learner, fit_without, positive_score
from causalfair.storage.formats import Stored

Sensitive: TypeAlias = Hashable | Sequence[Hashable]
Constraint: TypeAlias = Literal["demographic_parity", "equal_opportunity", "equalized_odds"]
CONSTRAINTS = ("demographic_parity", "equal_opportunity", "equalized_odds")

_NOTABLE_ERROR = 0.02


def parity_rows(constraint: str, positive: Bools) -> list[Bools]:
    """List the sets of rows within each of which a constraint asks for equal rates."""
    check_choice("constraint", constraint, CONSTRAINTS)
    if constraint == "demographic_parity":
        return [np.ones(len(positive), dtype=bool)]
    return [positive] if constraint == "equal_opportunity" else [positive, ~positive]


def read_target(X: pd.DataFrame, y: Any) -> pd.Series:
    """Read `y` as a complete column on the index of `X`, under its own name."""
    target = only_column(align({"X": X, "y": y})["y"], "y")
    return target if isinstance(y, pd.DataFrame) else target.rename(getattr(y, "name", None))


class Correction(Stored, BaseEstimator):  # type: ignore[misc]
    """Base of every correction. Once fitted, it says whether it needs a person's group."""

    @property
    def reads_sensitive_(self) -> bool:
        """Whether prediction reads the group. If not, the column may hold anything or be absent."""
        check_is_fitted(self)
        return self._reads_sensitive()

    def _reads_sensitive(self) -> bool:
        return True

    def _record_columns(self, X: pd.DataFrame) -> None:
        """Set the attributes by which scikit-learn knows the training columns."""
        self.feature_names_in_ = X.columns.to_numpy(dtype=object, copy=True)
        self.n_features_in_ = X.shape[1]


class Mitigator(Correction):
    """An estimator on a DataFrame that holds the sensitive column or columns.

    `fit` starts with `_learn_columns` and `_learn_groups`; later calls start with `_read`.
    """

    sensitive: Sensitive

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        """Check the training table, record its columns and the seed, and return it."""
        table = check_frame(X, "X")
        self._record_columns(table)
        self._seed = read_seed(getattr(self, "random_state", 0))
        return table

    def _learn_groups(self, X: pd.DataFrame) -> Ints:
        """Set `groups_`, and return each row's position in it."""
        codes, self.groups_ = group_codes(self._sensitive_part(X))
        check_groups(f"The sensitive column {listing(self._sensitive_names)}", self.groups_)
        return codes

    def _read(self, X: Any) -> pd.DataFrame:
        """Check a table, and return its training columns in order, less any that are not read."""
        hidden = [] if self.reads_sensitive_ else self._sensitive_names
        table, names = check_frame(X, "X"), [n for n in self.feature_names_in_ if n not in hidden]
        require_columns(table, names, "The training column")
        return table[names]

    def _groups(self, X: pd.DataFrame) -> Ints:
        """Return each row's position in `groups_`, and refuse a group unseen in training."""
        codes, labels = group_codes(self._sensitive_part(X))
        where = f"the training data's {listing(self._sensitive_names)}"
        return np.array([find_group(label, self.groups_, where) for label in labels])[codes]

    def _features(self, X: pd.DataFrame) -> pd.DataFrame:
        """Drop the sensitive columns."""
        return X.drop(columns=self._sensitive_names, errors="ignore")

    def _uniforms(self, X: pd.DataFrame, stream: int = 0) -> Floats:
        """Draw a uniform number per row, set by its values, the seed and `stream` alone."""
        return row_uniforms(X, self._seed, stream)

    @property
    def _sensitive_names(self) -> list[Hashable]:
        names: Any = self.sensitive
        return list(dict.fromkeys(names)) if pd.api.types.is_list_like(names) else [names]

    def _sensitive_part(self, X: pd.DataFrame) -> pd.DataFrame:
        """Select the sensitive columns, which must be there and complete."""
        names = self._sensitive_names
        if not names or isinstance(self.sensitive, pd.Series | pd.DataFrame):
            raise InputError("`sensitive` must be the name of a column of `X`, or a list of names.")
        require_columns(X, names, "The sensitive column")
        check_complete(X[names].items())
        return X[names]


class Classifier(ClassifierMixin, Mitigator):  # type: ignore[misc]
    """A binary classifier. A subclass writes `fit` and `_probability`."""

    pos_label: Hashable | None

    def _learn(self, X: Any, y: Any) -> tuple[pd.DataFrame, Ints, Bools]:
        """Read the training data: the table, each row's group, and whether it is positive."""
        table = self._learn_columns(X)
        groups = self._learn_groups(table)
        positive = self._learn_labels(table, y)
        self._cell_counts(groups, positive)
        return table, groups, positive

    def _learn_labels(self, X: pd.DataFrame, y: Any) -> Bools:
        """Set `classes_`, and return whether each row has the positive label."""
        target = read_target(X, y)
        if target.nunique() < 2:
            raise InputError(f"`y` holds one class only ({plain(target.iloc[0])!r}). It needs two.")
        positive = read_outcome(target, self.pos_label, "`y`")
        labels = sorted_labels(target.unique())
        text = any(isinstance(label, str) for label in labels)
        self.classes_: NDArray[Any] = np.array(labels, dtype=object if text else None)
        self._positive = labels.index(target.iloc[int(positive.argmax())])
        return positive

    def _cell_counts(self, groups: Ints, positive: Bools) -> Ints:
        """Count each group's negatives and positives, and refuse an empty cell."""
        counts = np.bincount(2 * groups + positive, minlength=2 * len(self.groups_)).reshape(-1, 2)
        for group, label in np.argwhere(counts == 0):
            raise InputError(
                f"No row of group {self.groups_[group]!r} has the label "
                f"{plain(self._labels(np.array([label == 1]))[0])!r}. Every group needs both "
                "labels: merge small groups, or use more data."
            )
        return counts

    def _labels(self, positive: Bools) -> NDArray[Any]:
        """Turn truth values into the user's own labels."""
        return self.classes_[np.where(positive, self._positive, 1 - self._positive)]

    def _probability(self, X: pd.DataFrame) -> Floats:
        """Compute the chance of the positive class, for a table that `_read` has checked."""
        raise NotImplementedError

    def _decide(self, X: pd.DataFrame) -> Bools:
        return self._probability(X) > 0.5

    def predict_proba(self, X: pd.DataFrame) -> Floats:
        """The probability of each class, in the order of ``classes_``."""
        probability = self._probability(self._read(X))
        both = np.column_stack([1 - probability, probability])
        return both if self._positive else both[:, ::-1]

    def predict(self, X: pd.DataFrame) -> NDArray[Any]:
        """A label for each row."""
        return self._labels(self._decide(self._read(X)))


class Retrained(Classifier):
    """Predicts with `estimator_`, which `fit` has trained on corrected data."""

    estimator: Any
    estimator_: Any
    use_sensitive: bool = True  # for those that have no such setting, or were stored without it
    _view: View | None = None  # set where the estimator is blind

    def _reads_sensitive(self) -> bool:
        return self._view is None

    def _train_estimator(self, X: pd.DataFrame, y: Any, weights: Floats | None = None) -> None:
        """Fit `estimator_`, without the sensitive columns unless `use_sensitive`."""
        check_switch("use_sensitive", self.use_sensitive)
        if self.use_sensitive:
            self.estimator_, self._view = fit_learner(self.estimator, X, y, weights), None
        else:
            hidden = self._sensitive_names
            self.estimator_, self._view = fit_without(self.estimator, X, y, hidden, weights)

    def _shown(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the table as the estimator is to see it."""
        check_is_fitted(self, "estimator_")
        if self._view is not None:
            return self._view(X)
        self._groups(X)
        return X

    def _probability(self, X: pd.DataFrame) -> Floats:
        rows = self._shown(X)
        return positive_score(self.estimator_, rows, self.classes_[self._positive])

    def _decide(self, X: pd.DataFrame) -> Bools:
        rows = self._shown(X)
        return np.asarray(self.estimator_.predict(rows) == self.classes_[self._positive])


class Sampler(Retrained):
    """Changes the training rows or labels. A subclass writes `_resample`.

    `fit_resample` returns the new data, as in imbalanced-learn. `fit` trains `estimator` on it,
    so that scikit-learn's own pipelines and searches work too.
    """

    def _resample(
        self, X: pd.DataFrame, groups: Ints, positive: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        raise NotImplementedError

    def fit_resample(self, X: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, pd.Series]:
        """The corrected table and its labels. No estimator is trained."""
        if hasattr(self, "estimator_"):  # it would belong to other data
            del self.estimator_
        X = check_frame(X, "X")
        table, positive = self._resample(*self._learn(X, y))
        target = read_target(X, y)
        labels = pd.Series(self._labels(positive), index=table.index, name=target.name)
        return table, labels.astype(target.dtype)

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Train a clone of ``estimator`` on the corrected data."""
        table, labels = self.fit_resample(X, y)
        self._train_estimator(table, labels.to_numpy())
        return self


def read_weight(name: str, value: Any) -> float:
    """Check that a setting is a number from zero up, and return it as a float."""
    if value is None:
        raise InputTypeError(f"`{name}` must be a number; got None.")
    check_number(name, value, minimum=0)
    return float(value)


def chosen_columns(X: pd.DataFrame, columns: Any, sensitive: Sequence[Hashable]) -> list[Hashable]:
    """Check the user's `columns`, or list all that are not sensitive."""
    if columns is None:
        return [name for name in X.columns if name not in sensitive]
    names = list(dict.fromkeys(columns)) if pd.api.types.is_list_like(columns) else [columns]
    require_columns(X, names, "In `columns`,")
    if both := [name for name in names if name in sensitive]:
        raise InputError(f"{listing(both)} is sensitive. Leave it out of `columns`.")
    return names


def row_uniforms(X: pd.DataFrame, seed: int, stream: int = 0) -> Floats:
    """Draw a number in (0, 1) per row from its values, whatever its batch, position or label.

    Equal rows get equal numbers, and streams are independent.
    """
    keys = [np.full(len(X), stream), *(_keys(values) for _, values in X.items())]
    return uniforms(hashed(seeded(seed, 0, len(X)), keys), 0, 1)[:, 0]


def derived_uniforms(source: Floats, stream: int) -> Floats:
    """Draw further independent numbers for the same rows, without hashing the table again."""
    return uniforms(hashed(seeded(stream, 0, len(source)), [_bits(source)]), 0, 1)[:, 0]


def check_lottery(
    X: pd.DataFrame,
    groups: Ints,
    variances: Floats,
    remedy: str = "Keep a column in `X` that tells rows apart.",
) -> None:
    """Warn where equal rows, which share one draw, are too many for the draws to average out.

    `variances` is what each row's draw adds to the variance of a rate.
    """
    codes = distinct((values for _, values in X.items()), len(X))[1]
    twins = np.bincount(codes)[codes] - 1
    error = (np.sqrt(np.bincount(groups, twins * variances)) / np.bincount(groups)).max()
    if error > _NOTABLE_ERROR:
        warn(
            f"This correction draws lots, and equal rows share one draw. `X` has only "
            f"{codes.max() + 1:,} distinct rows, so a group's rate may miss its target by about "
            f"{error:.2f}. {remedy}"
        )


def _keys(values: pd.Series) -> Ints:
    """Hash each value to a word that is the same however the column is stored."""
    if values.dtype.kind in "iufb":
        return np.where(values.isna(), 0, _bits(values.to_numpy(dtype=float, na_value=0.0)))
    codes, seen = pd.factorize(values)
    words = pd.util.hash_array(np.array([str(label) for label in seen], dtype=object))
    numbers = [i for i, label in enumerate(seen) if isinstance(label, Number | np.bool_)]
    words[numbers] = _bits(np.array([seen[i] for i in numbers], dtype=float))
    keys: Ints = np.append(words, np.uint64(0))[codes]  # a missing value has the code -1
    return keys


def _bits(numbers: Floats) -> Ints:
    return (numbers + 0.0).view(np.uint64)
