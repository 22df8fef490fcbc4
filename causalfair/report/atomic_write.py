"""Writing files whole or not at all."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from causalfair.inputs.errors import InputError


def check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {str(path)!r}: it is a folder or a device. Name a file.")
    if not path.resolve().parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: its folder does not exist.")


def write_whole(texts: Mapping[Path, str]) -> None:
    """No file is replaced until every one is ready beside its place."""
    with ExitStack() as stack:
        drafts = {}
        for path, text in texts.items():
            check_writable(path)
            folder = stack.enter_context(TemporaryDirectory(dir=path.resolve().parent))
            draft = Path(folder) / "draft"
            draft.write_text(text, encoding="utf-8", newline="")
            if path.exists():
                shutil.copymode(path, draft)  # a report on people may have been kept private
            drafts[draft] = path.resolve()
        for draft, path in drafts.items():
            draft.replace(path)
