"""The view `audit.senders`: each sender's rows by batch, and how its open findings came and went."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.sqltext import literal, parquet
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition, shown
from pipeline.store.tables.sql import union_of
from pipeline.store.tables.stack import Stack
from pipeline.store.views.open_findings import faults_of
from pipeline.store.views.sent_again import sent_again, settled_rows

COUNTS = ("rows_in", "kept", "quarantined", "excluded", "warned")
BATCHES_EXPECTED = 3
"""A sender is expected for this many batches after it last sent a row."""
_NO_FAULTS = """(SELECT '' AS _batch, '' AS sender, '' AS fault, false AS is_settled, '' AS settled_by WHERE false)"""


def sender_scans(home: Home, source: str, published: Sequence[Edition]) -> Iterator[str]:
    series: dict[tuple[str, str], list[Edition]] = {}
    for edition in sorted((e for e in published if not e.pruned), key=lambda e: (e.as_of, e.arrived)):
        for name in (name for name, table in edition.tables.items() if table.role == "senders"):
            series.setdefault((name.partition(".")[2], edition.scope), []).append(edition)
    for (table, scope), editions in series.items():
        yield _of_a_table(Stack(home, source, [e for e in shown(published) if e.scope == scope]), table, editions)


def _of_a_table(current: Stack, table: str, editions: Sequence[Edition]) -> str:
    """A fault that one batch settles and brings again is neither fixed nor new."""
    files = [current.home.root / edition.tables[f"senders.{table}"].path for edition in editions]
    return f"""(
        WITH batches AS ({_batches(current, table, editions)}), counted AS (
            SELECT place, upper(coalesce(sender, '')) AS whose, min(sender) AS sender,
                   {", ".join(f"sum({count})::BIGINT AS {count}" for count in COUNTS)}
            FROM {parquet(*files, alike=True)} JOIN batches USING (batch) GROUP BY 1, 2
        ), lives AS (
            SELECT upper(coalesce(sender, '')) AS whose, sender, fault, own.place AS opened,
                   least(CASE WHEN is_settled THEN coalesce(later.place, own.place) END, own.replaced_at) AS closed
            FROM {_faults(current, table, editions)} JOIN batches own ON own.batch = _batch
            LEFT JOIN batches later ON later.batch = settled_by
        ), moves AS (
            SELECT place, whose, sum(greatest(net, 0))::BIGINT AS new, sum(greatest(-net, 0))::BIGINT AS gone FROM (
                SELECT place, whose, fault, sum(step) AS net FROM (
                    SELECT opened AS place, whose, fault, 1 AS step FROM lives
                    UNION ALL SELECT closed, whose, fault, -1 FROM lives WHERE closed IS NOT NULL
                ) GROUP BY ALL
            ) GROUP BY ALL
        ), expected AS (
            SELECT place, whose FROM counted JOIN batches USING (place) WHERE rows_in > 0 OR expects_all
            UNION SELECT place, whose FROM moves
            UNION SELECT batches.place, whose FROM counted JOIN batches
                ON batches.place - counted.place BETWEEN 1 AND {BATCHES_EXPECTED}
            WHERE rows_in > 0 AND sender IS NOT NULL AND batches.expects_all
        ), spellings AS (SELECT whose, arg_max(sender, place) AS spelling FROM counted GROUP BY whose)
        SELECT {literal(current.source)} AS source, batch, as_of::DATE AS as_of, is_current,
               {literal(table)} AS table_name, coalesce(sender, spelling) AS sender,
               {", ".join(f"coalesce({count}, 0) AS {count}" for count in COUNTS)}, coalesce(moves.new, 0) AS new,
               (coalesce(sum(moves.new - gone) OVER (PARTITION BY whose ORDER BY place), 0)
                - coalesce(moves.new, 0))::BIGINT AS still_open,
               CASE WHEN is_whole AND coalesce(counted.rows_in, 0) = 0 THEN 0 ELSE coalesce(gone, 0) END AS fixed
        FROM expected JOIN batches USING (place) LEFT JOIN counted USING (place, whose)
        LEFT JOIN moves USING (place, whose) LEFT JOIN spellings USING (whose)
    )"""


def _batches(current: Stack, table: str, editions: Sequence[Edition]) -> str:
    """Returns a query with a row for each batch.

    `replaced_at` is the place of the snapshot that took it from readers.
    """
    seen = {edition.batch for edition in current.editions}
    snapshots = [place for place, edition in enumerate(editions) if edition.is_whole]

    def replaced_at(place: int, edition: Edition) -> int | None:
        return None if edition.batch in seen else next((later for later in snapshots if later > place), place)

    def expects_all(edition: Edition) -> bool:
        """Nobody is missing from a batch of some senders or periods, or from a table that a night leaves out."""
        is_of_some = any(line.get("of_some_senders") for line in edition.ledger)
        is_by_period = any(merging.table == table and merging.is_by_period for merging in edition.merged)
        return not (is_of_some or is_by_period) and (table in edition.files or edition.is_whole)

    columns = {
        "batch": [edition.batch for edition in editions],
        "as_of": [edition.as_of for edition in editions],
        "is_current": [edition.batch in seen for edition in editions],
        "is_whole": [edition.is_whole for edition in editions],
        "expects_all": list(map(expects_all, editions)),
        "place": list(range(len(editions))),
        "replaced_at": [replaced_at(place, edition) for place, edition in enumerate(editions)],
    }
    return f"SELECT {', '.join(f'unnest({literal(values)}) AS {column}' for column, values in columns.items())}"


def _faults(current: Stack, table: str, editions: Sequence[Edition]) -> str:
    """The faults of what readers see and of what they saw before, each with the batch that settled it, if one did."""
    seen = {edition.batch for edition in current.editions}
    past = [edition for edition in editions if edition.batch not in seen]
    if past and current.editions:
        past[-1] = replace(past[-1], finding_rules=current.editions[-1].finding_rules)
    scans = [_NO_FAULTS]
    for stack in (current, replace(current, editions=past)):
        if not stack.count(f"findings.{table}"):
            continue
        fault = "concat_ws(chr(31), period_start, coalesce(record_key, value), rule, column_name)"
        if all(edition.is_whole for edition in stack.editions):
            scans.append(f"(SELECT _batch, sender, {fault} AS fault FROM {faults_of(stack, table)})")
            continue
        scans.append(f"""(
            WITH faults AS (FROM {faults_of(stack, table)})
            SELECT _batch, sender, {fault} AS fault, is_settled, _by AS settled_by FROM faults
            LEFT JOIN (SELECT DISTINCT *, true AS is_settled FROM {settled_rows(stack, table)}) USING (_batch, _row)
            LEFT JOIN {sent_again(stack, table, "faults")} USING (_batch, _row)
        )""")
    return union_of(scans)
