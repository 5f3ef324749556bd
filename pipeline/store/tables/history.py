"""A merged table's history, worked out from its versions as they are read, so that it is right after an undo too."""

from typing import TYPE_CHECKING

from pipeline.sqltext import literal, name, names
from pipeline.store.tables.sql import ranked, same

if TYPE_CHECKING:
    from pipeline.store.tables.layouts import Versioned


def history_of(table: "Versioned", among: str | None = None) -> str:
    """Every version in its place. One that repeats the version before it is none. `among` picks some records."""
    stack, merging = table.stack, table.merging
    versions = f"(SELECT * REPLACE (_deleted IS TRUE AS _deleted) FROM {table.versions()})"
    versions = _among(versions, among, merging.by)
    if merging.within:
        versions = _among(_with_absences(table, versions), among, merging.record)
    unit = [*merging.record, *filter(None, [merging.version]), "_batch"]
    since = name(merging.version) if merging.version else "_as_of"
    order, valid_from = f"{since} NULLS FIRST, _rank, _last", since
    if merging.version and stack.follows_its_origin:  # There a deletion has no version, and a row need not.
        latest = f"max({since}) OVER record"
        valid_from = f"coalesce({since}, {f'greatest(_as_of, {latest})' if merging.version_is_a_time else latest})"
        order = f"_rank, {order}"
    window = f"WINDOW record AS (PARTITION BY {names(merging.record)} ORDER BY {order})"
    content = f"hash({names(merging.content)}, _deleted)"
    if merging.within:
        content = f"CASE WHEN _deleted THEN 0 ELSE {content} END"
    placed = "_valid_from, _valid_to, _version"
    # Rows without a key cannot be followed, so a group that shrinks has one deletion for each row that it lacks.
    shrunk = f"""UNION ALL BY NAME SELECT {names(dict.fromkeys(unit))}, _file, _sheet, _last AS _row,
                 'delete' AS _change, {placed} FROM (SELECT *, unnest(range(_fewer)) FROM timed WHERE _fewer > 0)"""
    places = ", any_value(_file) AS _file, any_value(_sheet) AS _sheet"
    if merging.within or merging.key is None:
        shrunk = places = ""
    return f"""(
        WITH versions AS {"" if among else "NOT"} MATERIALIZED (FROM {versions}), units AS (
            SELECT {names(dict.fromkeys(unit))}, _deleted, max(_row) AS _last, count(*) AS _size,
                   sum({content}) AS _content{places}
            FROM versions GROUP BY ALL
        ), changes AS (
            SELECT *, {valid_from} AS _valid_from FROM units JOIN {ranked(stack.editions)} USING (_batch) {window}
            QUALIFY _content IS DISTINCT FROM lag(_content) OVER record
        ), timed AS (
            SELECT *, lead(_valid_from) OVER record AS _valid_to,
                   row_number() OVER record AS _version,
                   CASE WHEN _deleted THEN 'delete' WHEN NOT lag(_deleted) OVER record THEN 'update'
                        ELSE 'insert' END AS _change,
                   CASE WHEN _change = 'update' AND _batch IN {_replacing(table)}
                        THEN lag(_size) OVER record - _size ELSE 0 END AS _fewer
            FROM changes {window}
        )
        SELECT versions.* EXCLUDE (_deleted), _change, {placed}
        FROM versions JOIN timed ON {same([*unit, "_deleted"], "versions", "timed")} {shrunk}
    )"""


def _among(rows: str, sought: str | None, columns: list[str]) -> str:
    return f"(FROM {rows} AS own SEMI JOIN {sought} AS sought ON {same(columns, 'own', 'sought')})" if sought else rows


def _replacing(table: "Versioned") -> str:
    """The batches whose rows replace their groups, and are not added to them."""
    return literal(["", *(batch for batch, own in table.merged_in.items() if own.by == table.by)])


def _with_absences(table: "Versioned", versions: str) -> str:
    """A record is deleted by each later version of its group that lacks it, unless it is in quarantine there."""
    stack, merging = table.stack, table.merging
    by, within = names(merging.by), names(merging.within)
    version = name(merging.version) if merging.version else "0"
    dated = [column for column in [merging.version] if column and column not in merging.record]
    sparing = ["", *(batch for batch, own in table.merged_in.items() if own.within)]
    first = "_rank, " if stack.follows_its_origin else ""
    return f"""(
        WITH every AS (
            SELECT *, ({first}{version} IS NOT NULL, {version}, _rank) AS _turn
            FROM {versions} JOIN {ranked(stack.editions)} USING (_batch)
        ), records AS (
            SELECT {by}, {within}, min(_turn) AS _first, list(_turn) AS _turns
            FROM every WHERE NOT _deleted GROUP BY ALL
        ), sent AS (
            SELECT DISTINCT ON ({by}, _turn) {names([*merging.by, *dated])}, _turn, _batch, _file, _sheet, _row
            FROM every WHERE _batch IN {_replacing(table)} ORDER BY _row DESC
        ), absent AS (
            SELECT sent.* EXCLUDE (_turn), {", ".join(f"records.{name(c)}" for c in merging.within)}
            FROM sent JOIN records ON {same(merging.by, "sent", "records")}
            WHERE _turn > _first AND NOT list_contains(_turns, _turn)
        ), held AS (
            SELECT batch, record_key FROM {stack.rows(f"findings.{merging.table}")}
            WHERE is_reason AND action = 'quarantine' AND batch IN {literal(sparing)}
        )
        SELECT * EXCLUDE (_turn, _rank, _as_of) FROM every WHERE NOT _deleted
        UNION ALL BY NAME SELECT * EXCLUDE (_turn, _rank, _as_of)
        FROM (FROM every WHERE _deleted) AS unknown ANTI JOIN records ON {same(merging.by, "unknown", "records")}
        UNION ALL BY NAME SELECT *, true AS _deleted FROM absent
        ANTI JOIN held ON held.batch = absent._batch
            AND held.record_key = concat_ws('|', {_of("absent", merging.key or [])})
    )"""


def _of(rows: str, columns: list[str]) -> str:
    return ", ".join(f"{rows}.{name(column)}" for column in columns)
