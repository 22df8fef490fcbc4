"""Loading a saved model, and checking that it knows the table's labels."""

import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.cli.boosters import load_booster
from causalfair.cli.labels import known_label
from causalfair.cli.tables import Wanted, distinct
from causalfair.inputs.errors import InputError, listing, warn
from causalfair.inputs.libraries.wrappers import lineage, receivers
from causalfair.inputs.tables import is_partitioned


def load_model(path: Path, trusted: list[str], allow_pickle: bool) -> Any:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    if (booster := load_booster(path)) is not None:
        return booster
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
    raise InputError(
        f"{path.name!r} holds types that skops does not load unasked. "
        + f"scikit-learn's own, which ordinary models hold: {listing(own, 50)}. " * bool(own)
        + f"Not scikit-learn's: {listing(others, 50)}. " * bool(others)
        + "If you trust the file's source, pass "
        + " ".join(f"--trust {name}" for name in unknown)
    )


def _is_of_scikit_learn(name: str) -> bool:
    """The file's word is not taken for it, and nothing is imported at its bidding."""
    module, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return module.startswith("sklearn.") and isinstance(found, type) and found.__module__ == module


def wanted_by(model: Any, names: list[str], file: str) -> Wanted:
    """The columns `names`, and those that the model takes."""
    for part in (*receivers(model), model):
        if lineage(part, "lightgbm"):
            inputs = getattr(part, "booster_", part).feature_name()
            if inputs != [f"Column_{i}" for i in range(len(inputs))]:
                return Wanted(names, inputs, lambda name: name.replace(" ", "_"))
        elif lineage(part, "catboost"):
            if (inputs := part.feature_names_) != [str(i) for i in range(len(inputs))]:
                return Wanted(names, inputs)
        elif lineage(part, "xgboost") and getattr(part, "feature_names", None):
            return Wanted(names, part.feature_names)
        elif hasattr(part, "feature_names_in_"):
            return Wanted(names, list(map(str, part.feature_names_in_)))
    raise InputError(
        f"{file!r} holds a {type(model).__name__} that does not know its columns by name. Save a "
        "model that was fitted on a DataFrame."
    )


def text_inputs(model: Any) -> list[str]:
    """The columns that the model knows as text, however much they look like numbers."""
    return [
        str(name)
        for encoder in _encoders(model)
        for name, known in zip(encoder.feature_names_in_, encoder.categories_, strict=True)
        if any(isinstance(label, str) for label in known)
    ]


def with_known_labels(model: Any, data: Any) -> Any:
    """An encoder may ignore labels that it does not know, and so score other people than these.

    A file does not say whether 1 is a number or a text, so such labels take the encoder's form.
    """
    for encoder in _encoders(model):
        for name, known in zip(encoder.feature_names_in_, encoder.categories_, strict=True):
            held, seen = distinct(data, name) if name in data.columns else [], set(known)
            if held and seen.isdisjoint(held):
                forms = {label: known_label(str(label), known) for label in held}
                if len(set(forms.values())) == len(held) and not seen.isdisjoint(forms.values()):
                    recode, held = partial(_recoded, name, forms), list(forms.values())
                    data = data.map_partitions(recode) if is_partitioned(data) else recode(data)
            if unknown := [label for label in held if label not in seen]:
                message = (
                    f"Column {name!r} holds {listing(unknown, 5)}, which the model never saw. It "
                    f"knows {listing(known, 5)}."
                )
                if len(unknown) == len(held):
                    raise InputError(f"{message} Write the labels as in its training data.")
                warn(message + " If that is a gap, pass --missing." * bool(pd.isna(known).any()))
    return data


def _recoded(name: str, forms: dict[Any, Any], rows: pd.DataFrame) -> pd.DataFrame:
    labels = pd.CategoricalDtype(list(forms.values()))
    return rows.assign(**{name: rows[name].astype(object).map(forms).astype(labels)})


def _encoders(model: Any) -> Iterator[Any]:
    """Those that see the table's own values: later steps may see recoded ones."""
    for part in receivers(model):
        if hasattr(part, "categories_") and hasattr(part, "feature_names_in_"):
            yield part
        for step in getattr(part, "transformers_", []):
            yield from _encoders(step[1])
