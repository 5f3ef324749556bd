"""Finds the quarantined rows of earlier uploads that an officer has mended in her own file, and uploaded again.

Such a file has no stamp. If the old row were let in later, by a release or an undo, its person would be there twice.
A kept row replaces a quarantined one if it agrees with it in every cell that no finding blamed, and those
are at least three; or if it has the same unique value, and agrees in at least half of the other such cells.
Choices and yes-or-no columns tell people apart too poorly to count.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from pipeline.engine.database import database_for
from pipeline.engine.judging.values.spellings import Spelling
from pipeline.engine.judging.values.typed import text_rows, typed_rows
from pipeline.engine.steps.build import Build
from pipeline.model.columns.types import Boolean, Text
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.rules.declared import Unique
from pipeline.sqltext import literal, name, parquet
from pipeline.store.lake.published import Edition, Replacement

FEWEST_CELLS = 3


def find_replacements(build: Build, published: Edition | None) -> list[Replacement]:
    """Finds the earlier rows that an upload mends. Those that its `published` edition replaced stay replaced."""
    found: list[Replacement] = []
    for table in build.source.tables:
        having = (
            e for e in build.around.earlier for line in e.ledger if line["table"] == table.name and line["quarantined"]
        )
        earlier = {edition.batch: edition for edition in having if not edition.is_whole}
        known = [each for each in (published.replaces if published else ()) if each.table == table.name]
        if not earlier and not known:
            continue
        with database_for("Looking for mended rows", build.runtime.scratch or build.runtime.home, build.settings) as db:
            db.execute(f"CREATE VIEW kept AS FROM {parquet(build.path(build.plan.kept_name(table)))}")
            still = db.execute(f"SELECT _row FROM kept WHERE _row IN {literal([e.by_row for e in known])}").fetchall()
            by_row = {(each.batch, each.file, each.row): each for each in known if (each.by_row,) in set(still)}
            for batch, row, mended, same_value in _pairs(db, build, table, list(earlier.values())) if earlier else ():
                file = earlier[batch].files[table.name]["sha256"]
                new = Replacement(table.name, batch, file, row, build.batch.name, mended, same_value)
                by_row.setdefault((batch, file, row), new)
        found += [by_row[key] for key in sorted(by_row)]
    return found


def _pairs(
    db: DuckDBPyConnection, build: Build, table: Table, earlier: Sequence[Edition]
) -> list[tuple[str, int, int, bool]]:
    home = build.runtime.home
    columns = [c for c in table.file_columns if c.publish]
    telling = [c.name for c in columns if not isinstance(c, Boolean) and not (isinstance(c, Text) and c.values)]
    readable = {column.name for column in columns}
    keys = [r.columns for r in table.all_rules() if isinstance(r, Unique) and set(r.columns) <= readable]
    if not telling:
        return []

    def folded(chosen: Sequence[str], unless: str = "false") -> str:
        cells = (f"if({unless.format(literal(c))}, NULL, lower({name(c)}::VARCHAR))" for c in chosen)
        return f"[{', '.join(cells)}]"

    values = "".join(f", {folded(key)} AS key_{n}" for n, key in enumerate(keys))
    findings = parquet(*filter(None, (edition.file_of(home, table.name, "findings") for edition in earlier)))
    db.execute(f"""
        CREATE TABLE old AS SELECT _batch, _row, {folded(telling, "list_contains(_blamed, {})")} AS cells {values}
        FROM ({" UNION ALL ".join(_quarantined(build, table, earlier))}) JOIN (
            SELECT batch AS _batch, row_number AS _row, flatten(list(string_split(column_name, ', '))) AS _blamed
            FROM {findings} WHERE action = 'quarantine' GROUP BY ALL
        ) USING (_batch, _row);
        ALTER TABLE old ADD COLUMN filled BIGINT[];
        UPDATE old SET filled = list_filter(range(1, {len(telling) + 1}), lambda n: cells[n] IS NOT NULL);
        CREATE TABLE new AS SELECT _row, {folded(telling)} AS cells {values} FROM kept;
    """)

    def agreeing(among: str) -> str:
        return f"len(list_filter({among}, lambda n: old.cells[n] = new.cells[n]))"

    joins = []
    for n, key in enumerate(keys):
        others = (
            f"list_filter(filled, lambda n: n NOT IN {literal([at for at, c in enumerate(telling, 1) if c in key])})"
        )
        enough = f"list_count(old.key_{n}) = {len(key)} AND 2 * {agreeing(others)} >= greatest(len({others}), 1)"
        joins.append(f"true FROM old JOIN new USING (key_{n}) WHERE {enough}")
    firsts = f"SELECT DISTINCT filled[:{FEWEST_CELLS}] FROM old WHERE len(filled) >= {FEWEST_CELLS}"
    for (first,) in db.execute(firsts).fetchall():
        same = " AND ".join(f"old.cells[{n}] = new.cells[{n}]" for n in first)
        joins.append(
            f"false FROM (FROM old WHERE filled[:{FEWEST_CELLS}] = {literal(first)}) old JOIN new ON {same} "
            f"WHERE {agreeing('filled')} = len(filled)"
        )
    if not joins:
        return []
    pairs = " UNION ALL ".join(f"SELECT old._batch, old._row, new._row, {agreeing('filled')}, {join}" for join in joins)
    return db.execute(f"""
        SELECT DISTINCT ON (batch, old_row) batch, old_row, new_row, same_value
        FROM ({pairs}) AS pairs(batch, old_row, new_row, agreeing, same_value)
        ORDER BY batch, old_row, agreeing DESC, same_value DESC, new_row
    """).fetchall()


def _quarantined(build: Build, table: Table, earlier: Sequence[Edition]) -> Iterator[str]:
    """Yields the earlier quarantined rows, typed. Batches that spell their dates and numbers alike share one query."""
    home, table = (
        build.runtime.home,
        replace(table, columns=table.file_columns, key=(), identity=(), rules=(), also_unique=(), measures={}),
    )
    groups: dict[tuple[tuple[str, Spelling], ...], list[Path]] = defaultdict(list)
    for edition in earlier:
        judged, file = edition.manifest_of(home, f"judge.{table.name}"), edition.file_of(home, table.name, "quarantine")
        if judged and file:
            found = judged.judged["spellings"].items()
            groups[tuple((c, replace(Spelling.of(s), plain=False, compact=False)) for c, s in found)].append(file)
    raw = list(dict.fromkeys(column.raw_name for column in table.columns))
    facts = FileFacts(
        file="", rows_read=0, header_row=0, headers=dict.fromkeys(raw, ""), padded_columns=raw, decomposed_columns=raw
    )
    every_column = ", ".join(f"NULL::VARCHAR AS {name(column)}" for column in (*raw, "_sheet"))
    for spellings, files in groups.items():
        scan = f"(FROM {parquet(*files)} UNION ALL BY NAME SELECT {every_column} WHERE false)"
        yield f"FROM {typed_rows(table, text_rows(table, scan, facts), dict(spellings), build.parameters)}"
