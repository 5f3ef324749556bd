"""What can be seen in SQL without knowing its tables."""

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token


def tables_in(sql: str) -> tuple[str, ...]:
    try:
        tables = sqlglot.parse_one(sql, read="duckdb").find_all(exp.Table)
        names = [".".join(part.name for part in table.parts) for table in tables]
    except SqlglotError:  # DuckDB knows forms that sqlglot does not, and says itself what is wrong with the rest.
        names = _dotted_names(sql)
    return tuple(dict.fromkeys(name.lower() for name in names if "." in name))


def has_a_window(sql: str) -> bool:
    return any(token.token_type is TokenType.OVER for token in _tokens(sql))


def conjuncts_of(condition: str) -> list[str]:
    """Raises a `SqlglotError` unless the text is one expression."""
    (parsed,) = sqlglot.parse(condition, read="duckdb")[:1]
    if not isinstance(parsed, exp.Condition) or any(t.token_type is TokenType.SEMICOLON for t in _tokens(condition)):
        raise SqlglotError("it is a statement, or several")
    whole = parsed.unnest()
    return [part.sql("duckdb") for part in whole.flatten(unnest=False)] if isinstance(whole, exp.And) else [condition]


def _tokens(sql: str) -> list[Token]:
    try:
        return sqlglot.tokenize(sql, read="duckdb")
    except SqlglotError:
        return []


def _dotted_names(sql: str) -> list[str]:
    tokens = _tokens(sql)
    dots = {at for at, token in enumerate(tokens) if token.token_type is TokenType.DOT}
    runs: list[list[str]] = []
    for at, token in enumerate(tokens):
        if at - 1 in dots:
            runs[-1].append(token.text)
        elif at not in dots:
            runs.append([token.text])
    return [".".join(run) for run in runs]
