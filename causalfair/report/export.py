"""Results as strict JSON and as CSV that is safe in a spreadsheet, written whole or not at all."""

import json
import math
import os
import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError, plain
from causalfair.inputs.labels import spoken
from causalfair.inputs.partitions import in_memory
from causalfair.inputs.tables import is_partitioned

JSON_FORMAT = 2


class Exported(ABC):
    """An object that says what of it goes into JSON."""

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...


def to_json(content: Mapping[str, Any]) -> str:
    """Write strict JSON, with undefined figures as null and infinite ones as text."""
    return json.dumps(_jsonable(content), allow_nan=False)


def to_csv(frame: pd.DataFrame) -> str:
    """Write CSV with a byte-order mark, without which a spreadsheet garbles accents."""
    table = frame.set_axis(frame.index.to_flat_index()).rename_axis(frame.index.name or "row")
    table = table.reset_index(allow_duplicates=True).astype(object).map(_as_text)
    text: str = table.rename(columns=_as_text).to_csv(index=False, lineterminator="\r\n")
    return "\ufeff" + text


def _as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    value = spoken(value) if isinstance(value, tuple) else value
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _unpacked(value: Any) -> Any:
    """Turn a result, table, dataclass or array into a mapping or a list."""
    if isinstance(value, Exported):
        return value._content()
    if is_partitioned(value):
        (value,) = in_memory(value)
    if isinstance(value, pd.DataFrame):
        rows = value.astype(object).to_numpy().tolist()
        return {"index": list(value.index), "columns": list(value.columns), "data": rows}
    if isinstance(value, pd.Series):
        return {"index": list(value.index), "data": value.astype(object).tolist()}
    if is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in fields(value) if f.name[0] != "_"}
    return value.tolist() if isinstance(value, np.ndarray | pd.Index) else value


def _jsonable(value: Any) -> Any:
    """Turn any value into the types that JSON has."""
    value = plain(value)
    if not isinstance(value, str | int | float):  # most are, and a table has millions
        value = _unpacked(value)
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value if isinstance(value, str | int | float) else str(value)


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written, by trying a small file beside it."""
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {str(path)!r}: it is a folder or a device. Name a file.")
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: its folder does not exist.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {str(path)!r}: it is read-only.")
    try:
        with tempfile.TemporaryFile(dir=path.resolve().parent, buffering=0) as trial:
            trial.write(b" ")
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror}.") from None


def write_whole(texts: Mapping[Path, str]) -> None:
    """Write each text to its path. No file is replaced until all are ready beside their places."""
    with ExitStack() as stack:
        drafts = {}
        for path, text in texts.items():
            check_writable(path)
            # Not by `tempfile`, whose private permissions the finished file would keep.
            draft = path.resolve().with_name(f".{secrets.token_hex(8)}.draft")
            draft.touch(0o600 if path.exists() else 0o666, exist_ok=False)
            stack.callback(draft.unlink, missing_ok=True)
            draft.write_text(text, encoding="utf-8", newline="")
            if path.exists():
                shutil.copymode(path, draft)  # a report on people may have been kept private
            drafts[draft] = path.resolve()
        for draft, path in drafts.items():
            draft.replace(path)


def written(text: str, path: str | PathLike[str] | None) -> str:
    """Return the text, having written it to `path` if there is one."""
    if path is not None:
        write_whole({Path(path).expanduser(): text})
    return text
