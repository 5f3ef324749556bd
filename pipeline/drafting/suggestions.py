"""Likely keys, references and rules. A rule that rests on the sample's shape alone only warns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations

import duckdb
from duckdb import DuckDBPyConnection

from pipeline.drafting.profile import TableProfile
from pipeline.engine.database import one_row
from pipeline.model.columns import Code, Column, Date, Integer, Number, Text
from pipeline.model.rules import Correct, References, Rule, Unique, Warn
from pipeline.model.wide import named_in
from pipeline.sqltext import literal, name

NEARLY_ALL = 0.9
KEY_SHARE = 0.75
"""Of a key's values that are distinct, in a sample with blanks and repeats."""
MOST = 0.6
MOST_CATEGORIES = 200
ENOUGH_ROWS = 10
LOOKS_AHEAD = re.compile("expir|due|next|until|planned|scheduled")


def suggest_rules(db: DuckDBPyConnection, tables: Sequence[TableProfile]) -> None:
    tables = [table for table in tables if not table.is_from_a_dictionary]
    for table in tables:
        _suggest_key(db, table, tables)
    for table in tables:
        table.rules += _spellings(db, table)
        table.rules += _references(db, table, tables)
        for column in table.columns:
            table.rules += _of_column(db, table, column)
        table.rules += _date_orders(db, table)


def rule_id(*words: str) -> str:
    return re.sub(r"[^a-z0-9_]", "x", "_".join(words))


def _label(prefix: str, *columns: Column) -> str:
    return rule_id(prefix, *(column.name for column in columns))


@cache
def _keywords() -> set[str]:
    with duckdb.connect() as db:
        query = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'"
        return {word for (word,) in db.execute(query).fetchall()}


def in_sql(column: Column) -> str:
    return (
        name(column.name)
        if column.name in _keywords() or not re.fullmatch(r"[a-z][a-z0-9_]*", column.name)
        else column.name
    )


def _suggest_key(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> None:
    for position, column in enumerate([] if table.wide else table.columns):
        if not isinstance(column, Code) and not (position == 0 and isinstance(column, Text) and not column.identifying):
            continue
        # A table's own id is its key even where the sample repeats it; another table's id never is.
        subject = column.name.removesuffix("_id")
        owner = next((other for other in tables if other.name.startswith(subject)), None)
        needed = 0.3 if owner is table else KEY_SHARE
        (distinct,) = one_row(db, f"SELECT count(DISTINCT {name(column.name)}) FROM {name(table.name)}")
        if owner in (None, table) and distinct and distinct >= needed * table.rows:
            table.key = [column.name]
            table.columns[position] = replace(column, required=True)
            table.rules.append(Unique(_label("repeated", column), table.key))
            return


def _references(db: DuckDBPyConnection, table: TableProfile, tables: Sequence[TableProfile]) -> Iterator[Rule]:
    for column in table.columns:
        if not isinstance(column, Text) or column.name in table.key:
            continue
        for parent in (other for other in tables if other is not table and other.key):
            blank, filled, found = one_row(
                db,
                f"""SELECT count(*) - count(c), count(c),
                           count(*) FILTER (c IN (SELECT {name(parent.key[0])} FROM {name(parent.name)}))
                    FROM (SELECT {name(column.name)} AS c FROM {name(table.name)})""",
            )
            # Small whole numbers match any table's ids, so the name must point there too.
            named = column.name == parent.key[0] or parent.name.startswith(column.name.split("_")[0])
            if named and found and found >= MOST * filled and not _leads_to(parent, table, tables):
                blanks_are_usual = blank > (1 - NEARLY_ALL) * table.rows
                yield References(_label("unknown", column), column.name, to=parent.name, allow_blank=blanks_are_usual)
                break


def _leads_to(table: TableProfile, target: TableProfile, tables: Sequence[TableProfile]) -> bool:
    parents = {rule.to for rule in table.rules if isinstance(rule, References)}
    return table is target or any(_leads_to(other, target, tables) for other in tables if other.name in parents)


def _of_column(db: DuckDBPyConnection, table: TableProfile, column: Column) -> Iterator[Rule]:
    values, written = f"(SELECT {name(column.name)} AS v FROM {name(table.name)})", in_sql(column)
    if isinstance(column, Date) and not LOOKS_AHEAD.search(column.name):
        (past,) = one_row(db, f"SELECT avg((v::DATE <= current_date)::INTEGER) FROM {values}")
        if past and past >= MOST:
            day = written if column.sql_type == "DATE" else f"{written}::DATE"
            yield Warn(_label("future", column), f"{day} > $as_of", says=f"{column.name} is in the future")
    if isinstance(column, Integer | Number) and not column.identifying:
        count, low, high = one_row(db, f"SELECT count(v), quantile_cont(v, 0.1), quantile_cont(v, 0.9) FROM {values}")
        if count >= ENOUGH_ROWS and high > low and column.name not in named_in(table.wide):
            margin = 2 * (high - low)
            least, most = (
                float(f"{limit:.2g}") for limit in (max(low - margin, 0) if low >= 0 else low - margin, high + margin)
            )
            if least <= low and high <= most:
                when = f"{written} NOT BETWEEN {least:.12g} AND {most:.12g}"
                yield Warn(_label("unusual", column), when, says=f"{column.name} is far from its usual range")


def _spellings(db: DuckDBPyConnection, table: TableProfile) -> Iterator[Rule]:
    """A rare spelling that is one slip from a common one. Digits and single letters tell things apart, as in Ward B."""
    for column in (column for column in table.columns if type(column) is Text and not column.identifying):
        near = db.execute(rf"""
            WITH counted AS (
                SELECT {name(column.name)} AS t, count(*) AS n,
                       regexp_extract_all(lower(t), '\d+|[+-]|\b(?:\w|[ivx]+)\b') AS marks
                FROM {name(table.name)} WHERE t IS NOT NULL GROUP BY t QUALIFY count(*) OVER () <= {MOST_CATEGORIES}
            )
            SELECT rare.t, arg_max(usual.t, (usual.n, usual.t)) FROM counted rare, counted usual
            WHERE usual.n >= greatest(3, 2 * rare.n) AND rare.marks = usual.marks AND length(usual.t) < 80
              AND damerau_levenshtein(lower(rare.t), lower(usual.t))
                  <= (length(usual.t) >= 6)::INT + (length(usual.t) >= 16)::INT
            GROUP BY rare.t ORDER BY rare.t
        """).fetchall()
        if near:
            written, cases = in_sql(column), " ".join(f"WHEN {literal(a)} THEN {literal(b)}" for a, b in near)
            when = f"{written} IN ({', '.join(literal(rare) for rare, _ in near)})"
            change = {column.name: f"CASE {written} {cases} END"}
            yield Correct(_label("spelling", column), when, set=change, says=f"{column.name} is misspelt")


def _date_orders(db: DuckDBPyConnection, table: TableProfile) -> Iterator[Rule]:
    dates = [column for column in table.columns if isinstance(column, Date)][:6]
    for first, second in permutations(dates, 2):
        a, b = in_sql(first), in_sql(second)
        later, earlier = one_row(
            db, f"SELECT count(*) FILTER ({b} > {a}), count(*) FILTER ({b} < {a}) FROM {name(table.name)}"
        )
        if later and later >= NEARLY_ALL * (later + earlier):
            yield Warn(_label("order", first, second), f"{b} < {a}", says=f"{second.name} is before {first.name}")
