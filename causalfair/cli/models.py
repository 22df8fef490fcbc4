"""Loading a saved model, and telling the reader which columns it takes."""

import json
import re
import shlex
import sys
import zipfile
from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.cli.tables import Wanted
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.libraries.intake import UnnamedColumnsError
from causalfair.inputs.libraries.reading import check_fitted, model_names, read_intake
from causalfair.inputs.libraries.tracing import trace_inputs
from causalfair.inputs.libraries.wrappers import lineage
from causalfair.inputs.models import doubtful_codes
from causalfair.inputs.partitions import SAMPLE_ROWS
from causalfair.inputs.quantities import unmarked
from causalfair.inputs.tables import is_partitioned

_OPENING = 4096


def wanted_by(model: Any, names: list[str], file: str) -> Wanted:
    """Return the columns to read: `names`, and those that the model takes."""
    check_fitted(model)
    try:
        inputs, spell = model_names(model)
    except UnnamedColumnsError:
        raise InputError(
            f"{file!r} holds a {type(model).__name__} that does not know its columns by name. "
            "Save a model that was fitted on a DataFrame."
        ) from None
    return Wanted(names, list(map(str, inputs)), spell)


def text_inputs(model: Any) -> dict[str, Any]:
    """Give the columns that the model knows as text, with their labels where it shows them."""
    inputs = (each for each in trace_inputs(model, model_names(model)[0], None) if each.has_labels)
    return {
        str(each.name): each.labels
        for each in inputs
        if not each.labels or any(isinstance(label, str) for label in each.labels)
    }


def check_table(model: Any, data: Any, options: Namespace) -> None:
    """Stop where a file, once it is read, no longer shows what the model is to be given."""
    if is_partitioned(data):
        data = data.sample(frac=min(1, SAMPLE_ROWS / len(data)), random_state=0).compute()
    _check_spaces(model, data)
    # A pickled estimator remembers its code for a gap.
    saved = _booster_format(options.model) is not None or "Booster" in lineage(model, "xgboost")
    if saved and not options.keep_codes:
        _check_codes(model, options.model, data)


def _check_spaces(model: Any, data: pd.DataFrame) -> None:
    """Refuse labels that the model tells apart only by the spaces that the reader strips."""
    for each in read_intake(model, unmarked(data)).inputs:
        first: dict[str, str] = {}
        for label in (label for label in each.labels if isinstance(label, str)):
            if (other := first.setdefault(label.strip(), label)) != label:
                raise InputError(
                    f"The model knows {other!r} and {label!r} as two labels of {each.name!r}, but "
                    "the spaces around a cell are not read. Audit it in Python, or train it on "
                    "stripped labels."
                )


def _check_codes(model: Any, path: Path, data: pd.DataFrame) -> None:
    """Refuse a code such as -999 that a booster would score as an amount, perhaps wrongly."""
    if found := doubtful_codes(model, data):
        marks = [f"{name}={code:.15g}" for name, codes in found.items() for code in codes]
        name, codes = next(iter(found.items()))
        raise InputError(
            f"Column {name!r} holds {codes[0]:.15g}, which looks like a code for unknown, and "
            f"{path.name!r} does not say whether it was one in training. If it was, pass "
            f"{' '.join(f'--missing {shlex.quote(mark)}' for mark in marks)}; if the model learnt "
            "it as a number, pass --keep-codes."
        )


def load_model(path: Path, trusted: list[str], allow_pickle: bool) -> Any:
    """Load a booster's own file, a skops file or, if that is allowed, a pickle."""
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    if (library := _booster_format(path)) is not None:
        return _load_booster(library, path)
    if zipfile.is_zipfile(path):
        return _load_skops(path, trusted)
    if not allow_pickle:
        raise InputError(
            f"{path.name!r} is neither a skops file nor from the `save_model` of LightGBM, XGBoost "
            "or CatBoost. Save the model in one of those ways; or, if it is a pickle that you "
            "trust to run code on this machine, pass --allow-pickle."
        )
    import joblib

    return joblib.load(path)


def _load_skops(path: Path, trusted: list[str]) -> Any:
    import skops.io

    unknown = sorted(set(skops.io.get_untrusted_types(file=path)) - set(trusted))
    if not unknown:
        return skops.io.load(path, trusted=trusted)
    own = list(filter(_is_of_scikit_learn, unknown))
    others = [name for name in unknown if name not in own]
    sentences = [f"{path.name!r} holds types that skops does not load unasked."]
    if own:
        sentences.append(f"scikit-learn's own, which ordinary models hold: {listing(own, 50)}.")
    if others:
        sentences.append(f"Not scikit-learn's: {listing(others, 50)}.")
    flags = " ".join(f"--trust {name}" for name in unknown)
    raise InputError(" ".join([*sentences, f"If you trust the file's source, pass {flags}"]))


def _is_of_scikit_learn(name: str) -> bool:
    """Check a type's name against what scikit-learn has loaded. A file must import nothing."""
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return module.startswith("sklearn.") and isinstance(found, type) and found.__module__ == module


def _booster_format(path: Path) -> str | None:
    """Name the library whose `save_model` wrote a file, by its opening and not by its suffix."""
    with path.open("rb") as file:
        opening = file.read(_OPENING)
    return next((name for name, (start, _) in _FORMATS.items() if re.match(start, opening)), None)


def _load_booster(library: str, path: Path) -> Any:
    try:
        module = import_module(library.lower())
    except ImportError:
        raise InputError(
            f"{path.name!r} is a model of {library}. Install it: `pip install {library.lower()}`."
        ) from None
    try:
        return _FORMATS[library][1](module, path)
    except Exception as error:  # each library has error types of its own
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{library} cannot load {path.name!r}: {cause}") from None


def _lightgbm(lightgbm: Any, path: Path) -> Any:
    text = path.read_text("utf-8")
    if "\nend of trees" not in text:  # LightGBM would abort the process
        raise ValueError("the file is cut short.")
    return lightgbm.Booster(model_str=text)


def _xgboost(xgboost: Any, path: Path) -> Any:
    """Load a booster as the estimator that saved it, if one did: that stops at the best round."""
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
    """Load a classifier as one, since only that class honours a stored probability threshold."""
    with path.open("rb") as file:
        form = "cbm" if file.read(3) == b"CBM" else "json"
    if form == "json":
        json.loads(path.read_bytes())  # CatBoost takes what it can from a file that is cut short
    model = catboost.CatBoost().load_model(str(path), form)
    if len(model.classes_):
        return catboost.CatBoostClassifier().load_model(str(path), form)
    return model


_FORMATS: dict[str, tuple[bytes, Callable[[Any, Path], Any]]] = {
    "LightGBM": (rb"tree\r?\nversion=", _lightgbm),
    "XGBoost": (rb'(?s)\s*\{\s*"learner"|\{.{2,9}learner\{', _xgboost),  # JSON, or binary JSON
    "CatBoost": (rb'CBM1|\s*\{\s*"(ctr_data|features_info|model_info)"', _catboost),
}
