"""Writing files whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from causalfair.inputs.errors import InputError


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
