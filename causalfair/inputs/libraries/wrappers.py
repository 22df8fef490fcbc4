"""Looking through pipelines, searches and ensembles to the estimators inside."""

from collections.abc import Hashable, Iterator
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import has_fit_parameter

_THRESHOLDED = {"FixedThresholdClassifier", "TunedThresholdClassifierCV"}
_ENSEMBLES = {"VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"}
_ENSEMBLES |= {"OneVsRestClassifier", "OneVsOneClassifier"}


def lineage(model: object, library: str) -> set[str]:
    """Name those of the model's classes that a library defines, without importing it."""
    return {c.__name__ for c in type(model).__mro__ if c.__module__.split(".")[0] == library}


def is_thresholded(model: object) -> bool:
    return bool(lineage(model, "sklearn") & _THRESHOLDED)


def _inner(model: Any) -> Any:
    """Return the estimator to which a wrapper leaves both its columns and its scores."""
    if isinstance(model, FrozenEstimator):
        return model.estimator
    if is_thresholded(model):
        return getattr(model, "estimator_", model.estimator)
    if "GridSearch" in lineage(model, "fairlearn"):
        return model.predictors_[model.best_idx_]
    return getattr(model, "best_estimator_", None)


def steps(pipeline: Pipeline) -> list[Any]:
    """List the steps that act when a pipeline predicts. A resampler acts only in the fit."""
    parts = (step for _, step in pipeline.steps if not isinstance(step, str | None))
    return [step for step in parts if not hasattr(step, "fit_resample")]


def layers(model: Any) -> Iterator[Any]:
    """Yield the model and what it wraps, inwards to the estimator whose scores it hands on."""
    while model is not None:
        yield model
        model = [None, *steps(model)][-1] if isinstance(model, Pipeline) else _inner(model)


def members(model: Any) -> list[Any]:
    """List the fitted estimators to which a wrapper or an ensemble hands all its columns."""
    kinds = lineage(model, "sklearn") | lineage(model, "fairlearn")
    if isinstance(model, FeatureUnion):
        return [part for _, part in model.transformer_list if part != "drop"]
    if "CalibratedClassifierCV" in kinds:
        return [each.estimator for each in model.calibrated_classifiers_]
    if "TransformedTargetRegressor" in kinds:
        return [model.regressor_]
    if kinds & _ENSEMBLES:
        passed_on = ["passthrough"] if getattr(model, "passthrough", False) else []
        return [*model.estimators_, *passed_on]
    if kinds & {"ThresholdOptimizer", "SelfTrainingClassifier"}:
        return [model.estimator_]
    if "ExponentiatedGradient" in kinds:
        return [model.predictors_[i] for i, weight in model.weights_.items() if weight > 0]
    return [] if (inner := _inner(model)) is None else [inner]


def receivers(model: Any) -> list[Any]:
    """List the innermost estimators that are given the model's columns as they are."""
    parts = steps(model)[:1] if isinstance(model, Pipeline) else members(model)
    return [each for part in parts for each in receivers(part)] or [model]


def weight_argument(model: Any) -> str | None:
    """Name the argument of `fit` that takes weights to the final step, if there is one."""
    if isinstance(model, Pipeline):
        name, final = model.steps[-1]
        inner = weight_argument(final)
        return inner and f"{name}__{inner}"
    if model is None or (hasattr(model, "fit") and has_fit_parameter(model, "sample_weight")):
        return "sample_weight"
    if hasattr(model, "refit") and hasattr(model, "estimator"):  # a search passes them on
        return weight_argument(model.estimator)
    return None


def kept_columns(model: Any, columns: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    """List the columns that a model is given, less those that its column transformers drop."""
    kept: set[Hashable] = set()
    for receiver in receivers(model):
        # Names, positions, slices, masks and callables, as the fit resolved them.
        positions = getattr(receiver, "_transformer_to_input_indices", None)
        if positions is None or receiver.n_features_in_ > len(columns):
            return columns
        kept.update(columns[receiver.n_features_in_ :])  # such as the groups of a post-processor
        for name, transformer, _ in receiver.transformers_:
            if transformer != "drop" and len(positions[name]):
                kept.update(kept_columns(transformer, tuple(columns[i] for i in positions[name])))
    return tuple(name for name in columns if name in kept)
