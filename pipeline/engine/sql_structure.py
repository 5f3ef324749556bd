"""What a user's SQL is made of, by sqlglot's reading of it. That is slow to load, and most runs do without it."""

from functools import cache, partial
from typing import TYPE_CHECKING

from pipeline.hashing import code_digest, digest
from pipeline.sqltext import words_in
from pipeline.store.disk.remembered import remembered

if TYPE_CHECKING:
    from sqlglot.tokenizer_core import Token


@cache
def tables_in(sql: str) -> tuple[str, ...]:
    """Returns each `layer.table` and `source.layer.table` that it reads, in lower case."""
    key = digest(code_digest(("engine/sql_structure.py",), ("sqlglot",)), sql)
    return remembered(key, tuple[str, ...], partial(_tables_in, sql))


def _tables_in(sql: str) -> tuple[str, ...]:
    import sqlglot
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    try:
        tables = sqlglot.parse_one(sql, read="duckdb").find_all(exp.Table)
        names = [".".join(part.name for part in table.parts) for table in tables]
    except SqlglotError:  # DuckDB knows forms that sqlglot does not, and says itself what is wrong with the rest.
        names = _dotted_names(sql)
    return tuple(dict.fromkeys(name.lower() for name in names if "." in name))


@cache
def has_a_window(sql: str) -> bool:
    return "over" in words_in(sql) and any(token.token_type.name == "OVER" for token in _tokens(sql))


def conjuncts_of(condition: str) -> list[str]:
    """Returns the parts that AND joins at its top. It raises a `SqlglotError` unless the text is one expression."""
    import sqlglot
    from sqlglot import TokenType, exp
    from sqlglot.errors import SqlglotError

    (parsed,) = sqlglot.parse(condition, read="duckdb")[:1]
    if not isinstance(parsed, exp.Condition) or any(t.token_type is TokenType.SEMICOLON for t in _tokens(condition)):
        raise SqlglotError("it is a statement, or several")
    whole = parsed.unnest()
    return [part.sql("duckdb") for part in whole.flatten(unnest=False)] if isinstance(whole, exp.And) else [condition]


def _tokens(sql: str) -> list["Token"]:
    import sqlglot
    from sqlglot.errors import SqlglotError

    try:
        return sqlglot.tokenize(sql, read="duckdb")
    except SqlglotError:
        return []


def _dotted_names(sql: str) -> list[str]:
    tokens = _tokens(sql)
    dots = {at for at, token in enumerate(tokens) if token.token_type.name == "DOT"}
    runs: list[list[str]] = []
    for at, token in enumerate(tokens):
        if at - 1 in dots:
            runs[-1].append(token.text)
        elif at not in dots:
            runs.append([token.text])
    return [".".join(run) for run in runs]
