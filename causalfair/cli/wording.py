"""The library's messages name Python arguments; here they name flags."""

import re

_ARGUMENT = re.compile(
    r"`(sensitive|outcome|threshold|tolerance|pos_label|favorable|resolving|reference|to|bound"
    r"|n_draws|n_boot|random_state|alpha|confounders)(?:=([^`]*))?`"
)
_RENAMED = {"random_state": "seed", "confounders": "confounder"}


def as_flags(message: str) -> str:
    def flag(match: re.Match[str]) -> str:
        name = _RENAMED.get(match[1], match[1].replace("_", "-"))
        return f"--{name} {match[2] or ''}".strip()

    return _ARGUMENT.sub(flag, message)
