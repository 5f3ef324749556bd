import re
import unicodedata
from functools import lru_cache

from pipeline.errors import DeclarationError

SIGNS = {
    "%": "percent", "‰": "per_mille", "<": "under", ">": "over", "≤": "up_to", "≥": "from", "+": "plus",
    "\u2212": "minus", "±": "plus_minus", "=": "is", "≠": "not",
}  # fmt: skip
"""They tell one header from another, as in `HIV+` or `Cases <5`. Each has a word for a column's name."""
_SPELT_OUT = {"<=": "≤", "=<": "≤", "⩽": "≤", ">=": "≥", "=>": "≥", "⩾": "≥"}
_DASH = "[-\u2010-\u2014\u2212]"
# A dash that joins nothing to what follows it, as in "HIV-", "HIV- men", "Rh (-)" or "HIV-ve".
_MINUS = re.compile(rf"(?<=[^\W_]){_DASH}(?=[\s/,]|ve\b)|{_DASH}(?=\s*(\)|$))")
_TWO_SIGNS = re.compile("|".join(_SPELT_OUT))


class _Spacing(dict[int, str]):
    """Tells `translate` to put blanks between words. Marks are kept, since they are the vowels of Thai and Hindi."""

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, chr(code) if unicodedata.category(chr(code))[0] in "LMN" else " ")


_WITHOUT_SIGNS, _WITH_SIGNS = _Spacing(), _Spacing({ord(sign): f" {sign} " for sign in SIGNS})


def _words(text: str, signs: bool) -> list[str]:
    if signs:
        text = _MINUS.sub("\u2212", _TWO_SIGNS.sub(lambda found: _SPELT_OUT[found[0]], text))
    return text.translate(_WITH_SIGNS if signs else _WITHOUT_SIGNS).split()


@lru_cache(4096)
def loose(text: str) -> str:
    """Returns the form in which headers and file names are compared: no case, blanks or punctuation.

    `1-4` is not `14`.
    """
    words = " ".join(_words(unicodedata.normalize("NFKC", text).casefold(), signs=True))
    return re.sub(r"(?<!\d) | (?!\d)", "", words)


@lru_cache(4096)
def snake_case(text: str) -> str:
    return "_".join(_words(unicodedata.normalize("NFKC", text).lower(), signs=False))


def name_for(header: str) -> str:
    """Makes a name of a header, in snake case and with its signs as words."""
    return "_".join(SIGNS.get(word, word) for word in _words(unicodedata.normalize("NFKC", header).lower(), signs=True))


def require_name(kind: str, name: str) -> None:
    """Sources, layers and tables become SQL names, asset keys and folder names."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise DeclarationError(
            f"The {kind} name '{name}' must start with a letter and hold only a-z, digits and underscores."
        )
