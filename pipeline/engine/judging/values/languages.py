"""Digits and month names of other languages, from Unicode and CLDR."""

import unicodedata
from collections.abc import Iterable
from functools import cache

LANGUAGES = ("en", "fr", "es", "pt", "de", "it", "nl", "da", "sw")
FILLERS = ("de", "del", "do", "le", "er", "º")
"""These words add nothing to a date, as in "12 de marzo de 2024" and "le 1er mars"."""
_ARABIC_MARKS = {"\u066b": ".", "\u066c": " "}


def in_ascii(character: str) -> str | None:
    """Returns the ASCII twin of a digit or a mark. A superscript or a fraction has none."""
    if unicodedata.category(character) == "Nd":
        return str(unicodedata.decimal(character))
    is_wide = unicodedata.decomposition(character).startswith("<wide>")
    return unicodedata.normalize("NFKC", character) if is_wide else _ARABIC_MARKS.get(character)


def in_english(words: Iterable[str]) -> dict[str, str]:
    """Translates a date's words: a month into English, and a word that adds nothing into nothing.

    `words` are in lower case, without accents. One that could be two months is left out.
    """
    english = "january february march april may june july august september october november december"
    foreign = [word for word in words if word in FILLERS or (len(word) > 2 and f" {word}" not in f" {english}")]
    found = {word: "" for word in foreign if word in FILLERS or word in _names()[1]}
    for word in (word for word in foreign if word not in FILLERS):
        if len(months := {month for name, month in _names()[0] if name.startswith(word)}) == 1:
            found[word] = months.pop()
    return found


def is_of_a_date(words: Iterable[str]) -> bool:
    return all(any(name.startswith(_plain(word)) for name, _ in _names()[0]) for word in words)


@cache
def _names() -> tuple[set[tuple[str, str]], set[str]]:
    """Returns each month's names with its short English one, and the names of weekdays."""
    from babel.dates import get_day_names, get_month_names  # Slow to import, and seldom needed.

    english = get_month_names("abbreviated", locale="en")
    forms = [(width, language) for width in ("wide", "abbreviated") for language in LANGUAGES]
    months = (get_month_names(width, locale=language) for width, language in forms)  # type: ignore[arg-type]
    days = (get_day_names(width, locale=language) for width, language in forms)  # type: ignore[arg-type]
    return (
        {(_plain(name), english[number].lower()) for names in months for number, name in names.items()},
        {word for names in days for name in names.values() for word in _plain(name).split("-")},
    )


def _plain(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFD", name.lower().rstrip(".")) if not unicodedata.combining(c))
