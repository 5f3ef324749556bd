"""An account that is limited to senders may bring, change or take out only their rows. What cannot be told is held."""

from collections.abc import Iterator, Sequence

from pipeline.batches.history.differences import Side
from pipeline.batches.publishing.gate.proof import Proof
from pipeline.engine.database import one_row
from pipeline.engine.judging.rules.duplicates import record_key
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.problems import Problem
from pipeline.model.rules.implied import ERASED
from pipeline.sqltext import literal, with_column
from pipeline.store.disk.home import Home
from pipeline.store.lake.published import Edition
from pipeline.store.tables.sql import NO_ROWS, union_of


def others_rows_sent(home: Home, source: Source, edition: Edition, senders: Sequence[str]) -> Iterator[Problem]:
    if edition.is_whole:
        yield _refusal("snapshot", source.tables[0].name, senders, source=source.name)
        return
    # A list that names no senders is its uploader's own, for as long as it only adds rows.
    for line in edition.ledger if any(table.sender for table in source.tables) else ():
        judged = edition.manifest_of(home, f"judge.{line['table']}")
        sent = judged.judged.get("senders", {}) if judged else {}
        erased = judged.judged["rules"].get(ERASED.id) if judged else None
        blank = min(erased["rows"], sent.get("", (0, 0))[0]) if erased else 0  # They no longer name their sender.
        if others := line["rows_in"] - blank - sum(rows for sender, (rows, _) in sent.items() if sender in senders):
            yield _refusal("sent", line["table"], senders, rows=others)


def others_rows_taken(proof: Proof, senders: Sequence[str], delivered: str | None) -> Iterator[Problem]:
    """Refuses a change to another sender's rows. An equal row or a lifted deletion counts: the record changes hands."""
    was, own = proof.was, proof.becomes.by_batch.get(delivered or "")
    if not (live := was.stack.live(was.kept)):
        return
    changed = "(SELECT gone._batch, gone._row FROM gone ANTI JOIN came USING (_batch, _row, _content))"
    taken = [
        changed if proof.has_rows else NO_ROWS,
        proof.becomes.rows(f"superseded.{proof.table}", [own]),
        _claimed_by_waiting_rows(proof, own, live),
    ]
    rows = f"(FROM {live} SEMI JOIN {union_of(list(filter(None, taken)))} USING (_batch, _row))"
    is_anothers = f"(_sent_by IN {literal(list(senders))}) IS NOT TRUE"
    if one_row(proof.db, f"SELECT count(*) FROM {with_senders(proof.declared, was, rows)} WHERE {is_anothers}")[0]:
        yield _refusal("taken", proof.table, senders)


def _claimed_by_waiting_rows(proof: Proof, own: Edition | None, live: str) -> str | None:
    """A quarantined row may be let in by someone else's later batch, and would take its record then."""
    findings = proof.becomes.rows(f"findings.{proof.table}", [own])
    if not (findings and proof.layout.by and proof.declared):
        return None
    waiting = f"SELECT record_key FROM {findings} WHERE is_reason AND action = 'quarantine'"
    return f"(SELECT _batch, _row FROM {live} WHERE {record_key(proof.declared)} IN ({waiting}))"


def _refusal(form: str, table: str, senders: Sequence[str], **figures: object) -> Problem:
    return Problem("others", table, {"form": form, "senders": list(senders), **figures})


def with_senders(table: Table | None, side: Side, rows: str) -> str:
    """Adds `_sent_by` to kept rows. It is empty where the sender cannot be told."""
    if table and table.keeps_its_sender:
        return f"(SELECT *, {table.sender_sql} AS _sent_by FROM {with_column(rows, str(table.sender))})"
    # An edition without `sent_by` knows the sender only of a row with a finding.
    older = side.rows(
        f"findings.{side.table}", [e for e in side.stack.editions if f"sent_by.{side.table}" not in e.tables]
    )
    known = [
        f"(SELECT *, NULL::VARCHAR AS sender FROM {NO_ROWS})",
        side.stack.rows(f"sent_by.{side.table}"),
        older and f"(SELECT DISTINCT batch AS _batch, row_number AS _row, sender FROM {with_column(older, 'sender')})",
    ]
    senders = f"(SELECT _batch, _row, sender AS _sent_by FROM {union_of(list(filter(None, known)))})"
    return f"(FROM {rows} LEFT JOIN {senders} USING (_batch, _row))"
