"""Numbers as people type them: grouped, signed as accountants do, and with a unit."""

import re
import unicodedata
from typing import NamedTuple

_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "−\xa0\u202f\u2009\u2019", "-   '"
)
_CURRENCY_CODES = (
    "AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR JPY KES KRW "
    "MXN MYR NGN NOK NZD PHP PKR PLN RMB RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR "
    "Fr. Ft Kč kr. kr lei Rp Rs. Rs zł"
)
_SIGNS = "".join(c for c in map(chr, range(0x10000)) if unicodedata.category(c) == "Sc")
_CURRENCY = rf"[A-Z]{{0,2}}[{_SIGNS}]|{'|'.join(map(re.escape, _CURRENCY_CODES.split()))}"
_NUMERAL = re.compile(
    rf"(?P<signs>[-+(]?)(?:(?P<before>{_CURRENCY}|%) *(?P<inner>[-(]?))?"
    r"(?P<digits>[.,]?[0-9](?:[.,' ]?[0-9])*+[.,]?)(?:[eE](?P<exponent>[-+]?[0-9]{1,3}))?"
    rf"(?P<closing>[-)]?)(?: ?(?P<after>{_CURRENCY}|%|°?[^\W\d_]{{1,12}})(?P<last>\)?))?"
)
_NEGATIVE = {("", ""): False, ("+", ""): False, ("-", ""): True, ("", "-"): True, ("(", ")"): True}
_DIGITS = {
    mark: re.compile(
        # In threes, or in the Indian way: 12,34,567.
        rf"([0-9]*|[1-9][0-9]{{0,2}}([{other}' ][0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}})"
        rf"(?:[{mark}]([0-9]*))?"
    )
    for mark, other in (".,", ",.")
}


class Numeral(NamedTuple):
    """A number whose decimal mark is not yet known."""

    digits: str
    exponent: int
    negative: bool
    unit: str

    def value(self, decimal: str, shift: int = 0) -> float | None:
        """None where the digits do not fit that mark. `shift` multiplies by a power of ten."""
        found = _DIGITS[decimal].fullmatch(self.digits)
        if found is None or decimal in found[1]:
            return None
        whole = found[1] if found[1].isdigit() else re.sub("[^0-9]", "", found[1])
        return float(f"{'-' * self.negative}0{whole}.{found[4] or 0}e{self.exponent + shift}")


def read_numeral(text: str) -> Numeral | None:
    found = _NUMERAL.fullmatch(text if text.isascii() else text.translate(_FORMS))
    if found is None:
        return None
    signs, before, inner, digits, exponent, closing, after, last = found.groups("")
    negative = _NEGATIVE.get((signs + inner, closing + last))
    if negative is None:
        return None
    return Numeral(digits, int(exponent or 0), negative, f"{before} {after}".strip())


def is_money(unit: str) -> bool:
    return bool(re.fullmatch(f"(?:{_CURRENCY})(?: (?:{_CURRENCY}))?", unit))
