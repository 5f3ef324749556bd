"""Keeps a PostgreSQL table's names and columns in step with the published one's, under the views that people made."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from pipeline.errors import StepError
from pipeline.sqltext import name

NAME_BYTES = 63
# Each view that reads one of the columns, or such a view, with what it takes to make it again. The nearest come first.
VIEWS_ABOVE = """
    WITH RECURSIVE above(view, depth) AS (
        SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite ON pg_rewrite.oid = objid AND classid = 'pg_rewrite'::regclass
        JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE refobjid = %s::regclass AND attname = ANY(%s)
        UNION SELECT ev_class, depth + 1 FROM above JOIN pg_depend ON refobjid = view
        JOIN pg_rewrite ON pg_rewrite.oid = objid AND classid = 'pg_rewrite'::regclass AND ev_class <> view
    ), views AS (
        SELECT c.*, c.oid::regclass::text AS named, if_materialized || 'VIEW' AS kind, depth
        FROM (SELECT view, max(depth) AS depth FROM above GROUP BY view) found JOIN pg_class c ON c.oid = view,
        LATERAL (SELECT CASE relkind WHEN 'm' THEN 'MATERIALIZED ' ELSE '' END AS if_materialized) word
    )
    SELECT named, kind, ARRAY[
        format('CREATE %%s %%s %%s AS %%s', kind, named, 'WITH (' || array_to_string(reloptions, ', ') || ')',
               pg_get_viewdef(oid)),
        format('ALTER %%s %%s OWNER TO %%s', kind, named, relowner::regrole),
        format('COMMENT ON %%s %%s IS %%L', kind, named, obj_description(oid, 'pg_class'))
    ] || ARRAY(
        SELECT format('GRANT %%s %%s ON %%s TO %%s %%s', privilege_type, '(' || quote_ident(attname) || ')', named,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                      CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM (SELECT NULL::name, relacl UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = views.oid)
            AS lists(attname, acl), aclexplode(acl)
    ) || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = views.oid)
      || ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = views.oid)
    FROM views ORDER BY depth, named
"""


def _cut(long: str, size: int = NAME_BYTES) -> str:
    return long.encode()[:size].decode(errors="ignore")


def _marked(long: str, whole: str) -> str:
    return f"{_cut(long, NAME_BYTES - 9)}_{sha256(whole.encode()).hexdigest()[:8]}"


def short_names(columns: Collection[str]) -> dict[str, str]:
    """Cut as PostgreSQL cuts them, so that the long name still finds it. Names that would then be one get a mark."""
    alike = Counter(map(_cut, columns))
    return {long: _cut(long) if alike[_cut(long)] == 1 else _marked(long, long) for long in columns}


def table_names(source: str, tables: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Returns the schema and name of each `layer.table`, cut to fit PostgreSQL and still distinct."""
    cut = {table: (_cut(f"{source}_{table.split('.')[0]}"), _cut(table.split(".")[1])) for table in tables}
    alike = Counter(cut.values())
    return {table: (s, short if alike[s, short] == 1 else _marked(short, table)) for table, (s, short) in cut.items()}


def columns_of(server: Any, target: str) -> dict[str, str]:
    query = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = to_regclass(%s)"
    return dict(server.execute(query, [target]).fetchall())


def add_columns(server: Any, target: str, columns: Mapping[str, str]) -> None:
    """Adds new columns to a table that exists.

    One that is no longer exported stays, empty, since a view may name it.
    """
    existing = columns_of(server, target)
    for column in (column for column in columns if existing and column not in existing):
        server.execute(f"ALTER TABLE {target} ADD COLUMN {name(column)} {columns[column]}")


@contextmanager
def changed_types(server: Any, target: str, columns: Mapping[str, str]) -> Iterator[None]:
    """PostgreSQL changes no type under a view, so those are made again after the block, with owners and grants."""
    import psycopg

    existing = columns_of(server, target)
    changed = [column for column, type in columns.items() if existing[column] != type]
    views = server.execute(VIEWS_ABOVE, [target, changed]).fetchall() if changed else []
    for view, kind, _ in reversed(views):
        server.execute(f"DROP {kind} {view}")
    for column in changed:
        server.execute(f"ALTER TABLE {target} ALTER COLUMN {name(column)} TYPE {columns[column]} USING NULL")
    yield
    for view, _, statements in views:
        try:
            server.execute(";".join(statements))
        except psycopg.ProgrammingError as error:
            raise StepError(
                f"The export to PostgreSQL changed no row there: the view {view} does not work with the new type of "
                f"{', '.join(changed)} ({error.diag.message_primary}); change or drop that view, and export again."
            ) from None
