"""Correcting rows, and overruling the rules that fired on them. However many rows, it is one decision."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.batches.view import BatchView, viewing
from pipeline.deciding.choosing_rows import Chosen, Matching, OneRow
from pipeline.deciding.fates import note_fates
from pipeline.deciding.identities import Identity, identities
from pipeline.deciding.people import people_at
from pipeline.deciding.preview import Preview
from pipeline.deciding.recording import Result, Signature, decide
from pipeline.errors import UsageError, suggest
from pipeline.model.declaration.modes import first_come
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import RowName, other_row
from pipeline.model.rules.declared import Rule, Unique
from pipeline.model.rules.implied import REPLACED, UNREADABLE_PART, WITHHELD, Malformed
from pipeline.sources import find_source
from pipeline.store.audit import Finding
from pipeline.store.deciding.decisions import Decision, Decisions, Effect, Kind, new_id
from pipeline.store.disk.files import now
from pipeline.store.disk.home import Home
from pipeline.store.lake.batches import Batch, State, require_batch
from pipeline.store.lake.published import read_editions

MOST_ROWS = 10_000
"""Every later run looks for each row of a decision again."""
Matched = Mapping[str | None, set[str]]
"""Each earlier decision has the cells here by which it finds its rows."""


@dataclass(frozen=True)
class _Row:
    """A row that is being decided."""

    view: BatchView
    table: Table
    id: int
    identity: Identity
    findings: list[Finding]
    """All that it has."""
    at_issue: list[Finding]

    @property
    def label(self) -> str:
        return self.view.parts(self.table).label(self.id)

    def fired(self, findings: Iterable[Finding]) -> list[Rule]:
        return [part for each in findings for part in self.table.parts_of(each["rule"], [each.get("rule_part")])]


def release_row(
    home: Home,
    source_name: str,
    batch_name: str,
    table_name: str,
    named: int | RowName | Matching,
    values: Mapping[str, str],
    signature: Signature,
    rule: str | None = None,
) -> Result:
    """Lets quarantined rows in.

    Without values, it overrules the rule that quarantined each. With them, the rows face every rule again.
    """

    def at_issue(findings: list[Finding]) -> list[Finding]:
        if rule:
            return [each for each in findings if each["rule"] == rule and not each["decision_id"]]
        return [each for each in findings if each["is_reason"] and each["action"] == "quarantine"]

    wanted = f"has a finding of rule {rule}" if rule else "is quarantined"
    chosen = Chosen(batch_name, table_name, _as_rows(named), at_issue, wanted)
    return decide_rows(home, source_name, [chosen], values, signature)


def reject_correction(
    home: Home,
    source_name: str,
    batch_name: str,
    table_name: str,
    named: int | RowName | Matching,
    rule: str | None,
    signature: Signature,
) -> Result:
    def at_issue(findings: list[Finding]) -> list[Finding]:
        made = [each for each in findings if each["action"] == "correct" and not each["decision_id"]]
        if made and rule and not isinstance(named, Matching) and all(each["rule"] != rule for each in made):
            raise UsageError(f"Rule {rule} did not correct that row; {suggest(rule, [each['rule'] for each in made])}")
        return [each for each in made if rule in (None, each["rule"])]

    chosen = Chosen(batch_name, table_name, _as_rows(named), at_issue, f"is corrected by {rule or 'a rule'}")
    return decide_rows(home, source_name, [chosen], {}, signature, "reject")


def _as_rows(named: int | RowName | Matching) -> OneRow | Matching:
    return named if isinstance(named, Matching) else OneRow(named)


def decide_rows(
    home: Home,
    source_name: str,
    chosen: Sequence[Chosen],
    values: Mapping[str, str],
    signature: Signature,
    kind: Kind = "release",
) -> Result:
    """The rows are all of one batch, or all of batches that readers see."""
    source, id, drafted, labels = find_source(home, source_name), new_id(), list[Decision](), list[str]()

    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        matched: dict[str | None, set[str]] = defaultdict(set)
        for earlier in decisions.in_force:
            matched[earlier.id].update(raw for effect in earlier.effects for raw in effect.match)
        for each in chosen:
            with viewing(home, source, require_batch(home, source.name, each.batch)) as view:
                rows = _rows_of(view, each)
                labels.extend(_named(row) for row in rows)
                if len(labels) > MOST_ROWS:
                    raise UsageError(f"One decision takes up to {MOST_ROWS:,} rows; choose fewer, or change the rule.")
                common = replace(about_rows_of(view, signature, kind), id=id)
                drafted.extend(_decided(rows, common, values, matched))
        return drafted

    def appraise(preview: Preview, result: Result) -> None:
        note_fates(preview, result, drafted, labels, wanted_kept=kind == "release")

    newest = max((require_batch(home, source.name, each.batch) for each in chosen), key=lambda batch: batch.arrived)
    return decide(home, source, newest.name, signature, draft, appraise)


def _rows_of(view: BatchView, chosen: Chosen) -> list[_Row]:
    if view.batch.state is State.UNDONE:
        raise UsageError(f"Batch '{view.batch.name}' is undone.")
    table = view.source.table(chosen.table)
    found = chosen.findings_in(view, table)
    known = identities(view, table, found)
    return [_Row(view, table, row, known[row], findings, chosen.at_issue(findings)) for row, findings in found.items()]


def _named(row: _Row) -> str:
    return row.label + ("" if len(row.view.parts(row.table).parts) > 1 else f" of {row.table.name}")


def _decided(rows: Sequence[_Row], common: Decision, values: Mapping[str, str], matched: Matched) -> Iterator[Decision]:
    """The rows are of one table of one batch."""
    view, table = rows[0].view, rows[0].table
    people, later = people_at(view, table, [row.id for row in rows]), published_since(view)
    for row in rows:
        first, is_out = row.at_issue[0], any(finding["is_reason"] for finding in row.findings)
        yield replace(
            common,
            table=table.name,
            row=row.id,
            record_key=first["record_key"],
            file=first["file"],
            sheet=first.get("sheet"),
            rule=first["rule"],
            effects=(effects := list(_effects(row, values, matched))),
            people=[people[row.id][0]],
            behind=later if common.kind == "release" and (is_out or claims_a_value(table, effects)) else [],
        )


def _effects(row: _Row, values: Mapping[str, str], matched: Matched) -> Iterator[Effect]:
    """Yields what releasing one row does."""
    reason, batch = next((each for each in row.findings if each["is_reason"]), None), row.view.batch.name
    _refuse_if_settled(row, reason)
    # It builds on the earlier decisions about the row, so it lapses when they do.
    also = set[str]().union(*(matched.get(finding["decision_id"], ()) for finding in row.findings))
    if new := _as_typed(row.table, values):
        fired = row.fired(row.at_issue)
        involved = None if any(isinstance(rule, Unique) for rule in fired) else [*_read_by(fired), *new]
        yield Effect("amend", batch, *row.identity.match(involved, also), reason["rule"] if reason else None, new)
        return
    for finding in {(each["rule"], each["action"]): each for each in row.at_issue}.values():
        fired = row.fired(each for each in row.at_issue if each["rule"] == finding["rule"])
        if finding["action"] == "review":
            raise UsageError(f"Row {row.label} waits for a review ({finding['message']}); settle it under Reviews.")
        if any(isinstance(rule, Unique | Malformed) for rule in fired):
            raise UsageError(f"Row {row.label} cannot be kept as it is ({finding['message']}); give corrected values.")
        if finding["action"] == "correct":
            match = row.identity.match(_read_by(row.table.parts_of(finding["rule"])))
            yield Effect("reject", batch, *match, finding["rule"])
        else:
            match = row.identity.match(_read_by(fired), also)
            yield Effect("waive" if finding["action"] == "quarantine" else "dismiss", batch, *match, finding["rule"])


def _refuse_if_settled(row: _Row, reason: Finding | None) -> None:
    if reason and reason["rule"] == WITHHELD.id:
        raise UsageError(f"Decision {reason['decision_id']} withheld row {row.label}; reverse it instead.")
    if reason and reason["rule"] == UNREADABLE_PART.id:
        raise UsageError(f"Row {_named(row)} is in a part that cannot be read. {UNREADABLE_PART.fix}.")
    if reason and reason["rule"] == REPLACED.id:
        raise UsageError(
            f"Row {_named(row)} was replaced by row {other_row(reason)} of batch '{reason['other_batch']}'."
        )


def _read_by(rules: Iterable[Rule]) -> set[str]:
    return set[str]().union(*(rule.reads() for rule in rules))


def _as_typed(table: Table, values: Mapping[str, str]) -> dict[str, str]:
    cells = {column.raw_name: column.raw_name for column in table.file_columns}
    cells |= {column.name: column.raw_name for column in table.file_columns}
    if (unknown := next((given for given in values if given.lower() not in cells), None)) is not None:
        raise UsageError(f"Table '{table.name}' has no column '{unknown}'; {suggest(unknown, cells)}")
    return by_column(table, {cells[given.lower()]: text.strip() for given, text in values.items()})


def by_column(table: Table, cells: Mapping[str, str]) -> dict[str, str]:
    """Returns the cells by the declared columns that they feed. One cell can feed several."""
    return {column.name: cells[column.raw_name] for column in table.file_columns if column.raw_name in cells}


def claims_a_value(table: Table, effects: Sequence[Effect]) -> bool:
    """Whether the effects change a cell that a rule demands to be unique."""
    unique = (rule.columns for rule in table.every_rule if isinstance(rule, Unique))
    cells = {column.name for columns in unique for column in table.cells_behind(columns)}
    return any(not cells.isdisjoint(effect.values) for effect in effects)


def about_rows_of(view: BatchView, signature: Signature, kind: Kind) -> Decision:
    """Starts a decision about a batch's rows.

    It also applies to the deliveries that can hold those rows again, which batches that are added up already cannot.
    """
    batch, decision = view.batch, replace(signature.on(view.batch, kind), scope=view.batch.scope)
    since = view.mode.decided_since(batch.arrived, now())
    added = (e for e in read_editions(view.home, batch.source) if not e.is_whole and e.arrived >= since)
    return replace(decision, since=since, spares=[edition.batch for edition in added])


def published_since(view: BatchView) -> list[str]:
    """The later batches whose rows a released one cannot displace."""
    editions = read_editions(view.home, view.batch.source)
    place = next((at for at, edition in enumerate(editions) if edition.batch == view.batch.name), len(editions))
    return [e.batch for e in first_come(editions[place + 1 :]) if e.scope == view.batch.scope]
