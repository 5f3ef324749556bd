"""A schema's limits and patterns, as a person would say them."""

import re

_NUMBERS = "no one two three four five six seven eight nine ten".split()  # noqa: SIM905
_KINDS = {
    r"\d": "digit",
    "[0-9]": "digit",
    "[A-Z]": "capital letter",
    "[a-z]": "small letter",
    "[A-Za-z]": "letter",
    "[a-zA-Z]": "letter",
    "[A-Z0-9]": "capital letter or digit",
    "[A-Za-z0-9]": "letter or digit",
    "[a-zA-Z0-9]": "letter or digit",
}
_PIECE = re.compile(
    rf"({'|'.join(map(re.escape, _KINDS))})(\{{\d+(?:,\d*)?\}}|[+*?])?|((?:[\w /-]|\\[.+/-])+)(?![{{+*?])"
)


def between(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"{high} or less" if low is None else f"{low} or more"
    return str(low) if low == high else f"{low} to {high}"


def pattern_in_words(pattern: str) -> str | None:
    """Describes a pattern that is a plain run of letters, digits and fixed text. For any other, it returns None."""
    pieces = list(_PIECE.finditer(inner := pattern[1:-1]))
    if not (pieces and pattern[0] + pattern[-1] == "^$" and "".join(piece[0] for piece in pieces) == inner):
        return None
    return ", then ".join(_counted(_KINDS[p[1]], p[2]) if p[1] else f'"{p[3].replace(chr(92), "")}"' for p in pieces)


def _counted(kind: str, quantifier: str | None) -> str:
    limits = {None: "1", "+": "1,", "*": "0,", "?": "0,1"}.get(quantifier) or str(quantifier)[1:-1]
    low, *high = (_NUMBERS[int(n)] if n and int(n) < len(_NUMBERS) else n for n in limits.split(","))
    plural = kind.replace(" or ", "s or ") + "s"
    if not high:
        return f"{low} {kind if low == 'one' else plural}"
    if low == "no":
        return f"up to {high[0]} {kind if high == ['one'] else plural}" if high[0] else f"any number of {plural}"
    return f"{low} to {high[0]} {plural}" if high[0] else f"{low} or more {plural}"
