"""Models in the file formats of LightGBM, XGBoost and CatBoost. They hold no code to run."""

import json
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from causalfair.inputs.errors import InputError

_OPENING = 4096


def load_booster(path: Path) -> Any:
    """None for any other file. Its opening tells the format, since suffixes are anyone's choice."""
    with path.open("rb") as file:
        opening = file.read(_OPENING)
    for library, pattern, load in _FORMATS:
        if re.match(pattern, opening):
            try:
                module = import_module(library.lower())
            except ImportError:
                raise InputError(
                    f"{path.name!r} is a model of {library}. Install it: `pip install "
                    f"{library.lower()}`."
                ) from None
            try:
                return load(module, path)
            except Exception as error:  # each library has error types of its own
                cause = str(error).strip().partition("\n")[0][:200]
                raise InputError(f"{library} cannot load {path.name!r}: {cause}") from None
    return None


def _lightgbm(lightgbm: Any, path: Path) -> Any:
    text = path.read_text("utf-8")
    if "\nend of trees" not in text:  # LightGBM would abort the process
        raise ValueError("the file is cut short.")
    return lightgbm.Booster(model_str=text)


def _xgboost(xgboost: Any, path: Path) -> Any:
    """As the estimator that saved it, if one did: that stops at the best round."""
    content = bytearray(path.read_bytes())
    # Its version comes last. Without that check, XGBoost reads past the end of the bytes.
    if not re.search(rb"(?s)version.{1,100}\}\s*\Z", content[-200:]):
        raise ValueError("the file is cut short.")
    booster = xgboost.Booster(model_file=content)
    kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if kind not in ("classifier", "regressor"):
        return booster
    make = xgboost.XGBClassifier if kind == "classifier" else xgboost.XGBRegressor
    model = make(enable_categorical=True)
    model.load_model(content)
    return model


def _catboost(catboost: Any, path: Path) -> Any:
    """Only its classifier honours a stored probability threshold."""
    with path.open("rb") as file:
        form = "cbm" if file.read(3) == b"CBM" else "json"
    if form == "json":
        json.loads(path.read_bytes())  # CatBoost takes what it can from a file that is cut short
    model = catboost.CatBoost().load_model(str(path), form)
    if len(model.classes_):
        return catboost.CatBoostClassifier().load_model(str(path), form)
    return model


_FORMATS: tuple[tuple[str, bytes, Callable[[Any, Path], Any]], ...] = (
    ("LightGBM", rb"tree\r?\nversion=", _lightgbm),
    ("XGBoost", rb'(?s)\s*\{\s*"learner"|\{.{2,9}learner\{', _xgboost),  # JSON, or binary JSON
    ("CatBoost", rb'CBM1|\s*\{\s*"(ctr_data|features_info|model_info)"', _catboost),
)
