"""A batch's result, read back from what is stored: what `run --json` prints."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NotRequired, TypedDict

from pipeline.batches.changes import Change
from pipeline.batches.drift import Drift, drift_of
from pipeline.batches.history import History, TableFacts
from pipeline.batches.holds import failure_of, missing_parts
from pipeline.batches.kinds import kind_of
from pipeline.batches.senders import SenderWarning, sender_warnings
from pipeline.batches.states import current_state
from pipeline.engine.plan import check_step, failing_table
from pipeline.engine.reading.notes import file_notes, unread_sheets
from pipeline.model.facts import MERGED, CheckFacts, JudgeFacts, LedgerLine
from pipeline.model.implied import NOT_A_RECORD, REPLACED, WITHHELD
from pipeline.model.modes import MODES
from pipeline.model.places import some
from pipeline.model.rules import Check, Unique
from pipeline.model.source import Source
from pipeline.model.tables import Table
from pipeline.store.batches import Batch, State, finished_steps
from pipeline.store.home import Home
from pipeline.store.published import Edition, read_editions, shown
from pipeline.store.steps import Manifest


class RuleOutcome(TypedDict):
    rule: str
    table: str
    action: str
    rows: int
    says: list[str]


class CheckOutcome(CheckFacts):
    check: str
    table: str
    holds: bool
    says: str
    cause: str
    fix: str
    rows_in: str
    """The SQL name of the table that has them all."""


class Outcome(TypedDict):
    source: str
    batch: str
    as_of: str
    status: State
    why: list[str]
    readers_see: bool
    hidden_by: str | None
    """The newer snapshot that readers see, if this batch is published and they do not see it."""
    tables: list[LedgerLine]
    rules: list[RuleOutcome]
    checks: list[CheckOutcome]
    drift: list[Drift]
    senders: list[SenderWarning]
    derived: dict[str, int]
    notes: list[str]
    missing_parts: list[str]
    """Why each file or sheet that could not be read is missing."""
    upload: NotRequired[dict[str, int]]


class Corrections(TypedDict):
    """What one returned workbook did. No sentence holds a value."""

    file: str
    batch: str
    summary: str
    decisions: list[str]
    cells: int
    kept: int
    """Of the corrected rows, those that are kept now."""
    still_out: list[str]
    not_taken: list[str]


class RunOutcome(Outcome):
    run_id: str
    reports: str
    steps_reused: list[str]
    ignored_files: list[str]
    changes: list[Change]
    workbooks: list[Corrections]
    """If returned workbooks were handed in, and no delivery."""


def outcome_of(home: Home, source: Source, batch: Batch) -> Outcome:
    manifests = {manifest.step: manifest for manifest in finished_steps(home, batch).values()}
    kind, editions = kind_of(source, batch), read_editions(home, source.name)
    history = History(home, batch, editions if kind.is_managed else ())
    current = shown(editions)
    outcome = Outcome(
        source=source.name,
        batch=batch.name,
        as_of=batch.as_of,
        status=current_state(home, batch),
        why=batch.why,
        readers_see=any((e.batch, e.steps) == (batch.name, batch.steps) for e in current),
        hidden_by=_hidden_by(batch, current),
        tables=[],
        rules=[],
        checks=list(_checks(source, manifests)),
        drift=[],
        senders=[],
        derived={name: t.rows for m in manifests.values() for name, t in m.tables.items() if t.role == "derived"},
        notes=[],
        missing_parts=[],
    )
    notes = []
    for table in source.tables:
        read, judged = (manifests.get(f"{step}.{table.name}") for step in ("read", "judge"))
        notes += file_notes(read.file) if read else []
        if not (read and judged):
            continue
        facts = judged.judged
        outcome["tables"].append(facts["ledger"])
        outcome["rules"] += _rules(table, facts)
        now = TableFacts(batch.name, read.file, facts)
        outcome["drift"] += drift_of(now, before := history.of(table.name), MODES[batch.mode], kind)
        outcome["senders"] += sender_warnings(table, now, before, MODES[batch.mode])
        notes += [*facts.get("notes", ()), *_of_merging(facts["ledger"], batch.name, current)]
        outcome["missing_parts"] += missing_parts(facts["ledger"])
        notes += [sentence for failures in facts["tests"].values() for sentence in failures]
        if earlier := facts["already_loaded_by"]:
            notes.append(f"The {table.name} file is already loaded, in batch '{earlier}'.")
        if kind.answers_its_uploader and table is source.tables[0]:
            outcome["upload"] = _upload_counts(table, facts)
            notes.append(_what_was_compared(table, read.file["headers"]))
    notes += [check["says"] for check in outcome["checks"] if check["failing"]]
    notes += unread_sheets([manifest.file for manifest in manifests.values() if manifest.kind == "read"])
    if newer := outcome["hidden_by"]:
        notes.insert(
            0, f"Readers do not see this batch: batch {newer} has a later as-of date, or came later on the same one."
        )
    outcome["notes"] = [note for note in dict.fromkeys(notes) if note not in batch.why]
    return outcome


def _checks(source: Source, manifests: Mapping[str, Manifest]) -> Iterator[CheckOutcome]:
    for table in (*source.tables, *source.derived):
        for check in (check for check in table.checks if check_step(table, check) in manifests):
            facts = manifests[check_step(table, check)].checked
            yield CheckOutcome(
                check=check.id,
                table=table.name,
                holds=check.holds,
                says=failure_of(check, table.name, facts["failing"]) if facts["failing"] else check.sentence,
                cause=check.cause,
                fix=check.fix,
                rows_in=f"{source.name}_{failing_table(table, check)}",
                **facts,
            )


def _hidden_by(batch: Batch, current: Sequence[Edition]) -> str | None:
    current = [edition for edition in current if edition.scope == batch.scope]
    hidden = batch.state is State.PUBLISHED and all(edition.batch != batch.name for edition in current)
    return current[0].batch if hidden and current else None


def _of_merging(line: LedgerLine, batch: str, current: Sequence[Edition]) -> Iterator[str]:
    def rows(count: int) -> str:
        return f"{count:,} {'row' if count == 1 else 'rows'} of {line['table']}"

    if count := line.get("held_back"):
        yield f"For {rows(count)}, a newer version is held back in quarantine, and readers keep the version before it."
    if count := line.get("let_in"):
        yield f"It let in {rows(count)} that had waited for a parent, from batch {some(list(line['let_in_from']))}."
    for edition in current if line["quarantined"] else ():
        for later in (each for each in edition.ledger if each["table"] == line["table"]):
            if count := later.get("let_in_from", {}).get(batch):
                yield f"Batch {edition.batch} has since brought the parent of {rows(count)}, which readers now have."


def _rules(table: Table, facts: JudgeFacts) -> Iterator[RuleOutcome]:
    """Declared rules are listed even when quiet; implied ones only when they fire."""
    pairs: list[tuple[str, str]] = [(r.id, r.action) for r in table.rules if not isinstance(r, Check)]
    pairs += [(rule, action) for rule, found in facts["rules"].items() for action in found["actions"]]
    for rule, action in dict.fromkeys(pairs):
        found = facts["rules"].get(rule)
        says = [each["message"] for each in found["messages"] if each["action"] == action] if found else []
        rows = found["actions"].get(action, 0) if found else 0
        yield RuleOutcome(rule=rule, table=table.name, action=action, rows=rows, says=says)


def _upload_counts(table: Table, facts: JudgeFacts) -> dict[str, int]:
    """Each row is counted once, under its first problem."""
    line = facts["ledger"]
    removed = {rule: found["removed"] for rule, found in facts["rules"].items()}
    duplicates = sum(removed.get(id, 0) for id in {rule.id for rule in table.rules if isinstance(rule, Unique)})
    withheld, replaced = removed.get(WITHHELD.id, 0), removed.get(REPLACED.id, 0)
    not_records = removed.get(NOT_A_RECORD, 0)
    return {
        "rows": line["rows_in"],
        "inserted": line.get("inserted", line["kept"]),
        **{str(count): line[count] for count in MERGED[1:] if line.get(count)},
        "duplicates": duplicates,
        "invalid": line["quarantined"] - duplicates - withheld - replaced,
        "withheld": withheld,
        "replaced": replaced,
        "already_loaded": line["excluded"] - not_records,
    } | ({"not_records": not_records} if not_records else {})


def _what_was_compared(table: Table, present: Collection[str]) -> str:
    keys = [rule.columns for rule in table.rules if isinstance(rule, Unique)]
    usable = [key for key in keys if all(table.column(column).raw_name in present for column in key)]
    if not usable:
        why = "the file has none of the unique fields" if keys else "no field is declared unique"
        return f"No exact de-duplication was possible: {why}."
    return f"Duplicates were sought by {'; by '.join(' and '.join(key) for key in usable)}."
