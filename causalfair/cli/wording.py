"""The library's messages name Python arguments; here they name flags."""

import re

_ARGUMENT = re.compile(
    r"`(sensitive|outcome|threshold|tolerance|pos_label|favorable|resolving|reference|to|bound"
    r"|n_draws|n_boot|random_state|alpha|confounders|continuous|bands|relative|unknown|min_share"
    r"|sample_weight)(?:=([^`]*))?`"
)
_RENAMED = {"random_state": "seed", "confounders": "confounder", "sample_weight": "weight"}
_WHOLE = {"`continuous=True`": "--continuous COL", "`relative=True`": "--relative"}


def as_flags(message: str) -> str:
    def flag(match: re.Match[str]) -> str:
        name, value = _RENAMED.get(match[1], match[1].replace("_", "-")), match[2] or ""
        if name in ("bands", "unknown"):
            value = re.sub(r"""[][ '"]""", "", value)
        return _WHOLE.get(match[0], f"--{name} {value}".strip())

    return _ARGUMENT.sub(flag, message)
