"""Writes names, values and paths into SQL so that they stay data."""

import glob
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from pathlib import Path

_LETTER = r"(?:\w|[^\x00-\x7f])"  # As DuckDB has it, so with the vowel marks that \w leaves out.
_TOKEN = re.compile(
    rf"""'(?:[^']|'')*' | --[^\n]*
      | \$(?P<parameter>\w+)
      | (?<![\w.])raw\.(?:(?P<raw>{_LETTER}+) | "(?P<quoted_raw>{_LETTER}+)")
      | "(?P<quoted>[^"]*)"
      | (?P<word>{_LETTER}+)""",
    re.VERBOSE,
)


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def names(identifiers: Iterable[str]) -> str:
    return ", ".join(map(name, identifiers))


def literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case int() | float():
            return f"({value!r})"
        case datetime():
            return f"TIMESTAMP '{value.replace(tzinfo=None).isoformat()}'"
        case date():
            return f"DATE '{value.isoformat()}'"
        case list() | tuple():
            return "[" + ", ".join(map(literal, value)) + "]"
        case Mapping():
            return f"map({literal(list(value))}, {literal(list(value.values()))})"
    return "'" + str(value).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


BLANK = "\0 \t\r\n\u00a0\u200b\u202f\u3000\ufeff"
"""The characters that are trimmed from a cell."""
BLANKS = literal(BLANK)
NO_BREAK = "\u00a0\u2007\u202f"
"""Each is read as a space."""


def trimmed(text: str) -> str:
    """Trimming is ten times as slow as seeing that a text begins and ends with a visible ASCII character."""
    is_bare = f"{text} BETWEEN '!' AND '~' AND right({text}, 1) BETWEEN '!' AND '~'"
    return f"if({is_bare}, {text}, trim({text}, {BLANKS}))"


def parquet(*paths: Path, alike: bool = False) -> str:
    """A scan of exactly these files, whatever glob or `key=value` characters their paths hold.

    Unless their columns are `alike`, each file is opened to learn them.
    """
    files = literal([glob.escape(str(path)) for path in paths])
    by_name = ", union_by_name = true" if len(paths) > 1 and not alike else ""
    return f"(FROM read_parquet({files}, hive_partitioning = false{by_name}))"


def with_column(scan: str, column: str, text: str | None = None) -> str:
    """With a text column that older files lack."""
    rows = f"(FROM {scan} UNION ALL BY NAME SELECT NULL::VARCHAR AS {name(column)} WHERE false)"
    return f"(SELECT * REPLACE ({literal(text)} AS {name(column)}) FROM {rows})" if text else rows


def raw_name(column: str) -> str:
    """The column that holds another column's text as delivered."""
    return name(f"_raw_{column}")


def fill(sql: str, parameters: Mapping[str, object], *, raw: bool = True) -> str:
    """Replaces `$parameter` with its value and, in conditions, `raw.column` with the delivered text.

    In a table of several parts, the parameter `_row` is the modulus that turns a row's id into its number.
    """

    def replace(token: re.Match[str]) -> str:
        if token["parameter"]:
            return literal(parameters[token["parameter"]])
        if raw and (column := token["raw"] or token["quoted_raw"]):
            return raw_name(column)
        if raw and token["word"] == "_row" and "_row" in parameters:
            return f"(_row % {parameters['_row']})"
        return "" if token[0].startswith("--") else token[0]

    return _TOKEN.sub(replace, sql)


def with_columns_as(sql: str, meant: Mapping[str, str]) -> str:
    """Replaces each of these names, outside strings, with its SQL."""
    return _TOKEN.sub(lambda token: meant.get((token["word"] or token["quoted"] or "").lower(), token[0]), sql)


def parameters_in(sql: str) -> set[str]:
    return {token["parameter"] for token in _TOKEN.finditer(sql) if token["parameter"]}


def words_in(sql: str) -> set[str]:
    """Every identifier outside strings and comments, in lower case."""
    found = (t["word"] or t["quoted"] or t["raw"] or t["quoted_raw"] for t in _TOKEN.finditer(sql))
    return {word.lower() for word in found if word}
