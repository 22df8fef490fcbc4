"""Finding, downloading and reading the public files."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from platformdirs import user_cache_path

from causalfair.inputs.errors import InputError
from causalfair.inputs.tables import require_columns

_FOLDER_VARIABLE = "CAUSALFAIR_DATA"


@dataclass(frozen=True)
class PublicFile:
    url: str
    sha256: str
    n_rows: int
    values_digest: str  # of the columns that are read, so that a re-saved copy has the same one

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]

    def read(self, dtypes: dict[str, Any], **options: Any) -> pd.DataFrame:
        """The named columns, or an error if the file is not the published table."""
        path = self._locate()
        remedy = f"Replace it with the file from {self.url}."
        try:
            table = pd.read_csv(
                path, dtype=dtypes, skipinitialspace=True, keep_default_na=False, **options
            )
            require_columns(table, dtypes, "The field")
            table = table[list(dtypes)]
        except ValueError as error:
            cause = str(error).strip().rstrip(".")
            raise InputError(
                f"Cannot read {path} as the published table: {cause}. {remedy}"
            ) from error
        if len(table) != self.n_rows:
            raise InputError(f"{path} has {len(table):,} rows, not {self.n_rows:,}. {remedy}")
        if digest(table) != self.values_digest and _sha256(path.read_bytes()) != self.sha256:
            raise InputError(
                f"{path} differs from the published table in a value, a label's spelling or the "
                f"order of its rows. {remedy}"
            )
        return table

    def _locate(self) -> Path:
        folder = os.environ.get(_FOLDER_VARIABLE)
        # A user's own copy may be trimmed or re-saved, and pooch would overwrite it.
        if folder and (own := Path(folder).expanduser() / self.name).is_file():
            return own
        cache = Path(folder).expanduser() if folder else user_cache_path("causalfair")
        if (kept := cache / self.name).is_file() and _sha256(kept.read_bytes()) == self.sha256:
            return kept
        import pooch  # only to download: in a notebook without ipywidgets, importing it warns

        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, cache))
        except OSError as error:
            raise OSError(
                f"Cannot download {self.url} into {cache}. Fetch it by hand, and set "
                f"{_FOLDER_VARIABLE} to the folder that holds {self.name}."
            ) from error


def digest(table: pd.DataFrame) -> str:
    text = table.to_csv(index=False, lineterminator="\n", float_format="%.6g")
    return _sha256(text.encode())[:16]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
