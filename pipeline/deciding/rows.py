"""Releasing a quarantined row, and rejecting a correction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pipeline.batches.view import BatchView, viewing
from pipeline.deciding.identities import identities
from pipeline.deciding.people import people_at
from pipeline.deciding.preview import Preview
from pipeline.deciding.recording import Appraise, Result, Signature, decide
from pipeline.engine.judging.results.summary import as_corrected
from pipeline.errors import UsageError, suggest
from pipeline.model.implied import AMENDED, REPLACED, UNREADABLE_PART, WITHHELD, Malformed
from pipeline.model.masking import safety_of
from pipeline.model.modes import first_come
from pipeline.model.places import ROWS_PER_PART, RowName, other_row, part_of
from pipeline.model.rules import Rule, Unique
from pipeline.model.tables import Table
from pipeline.sources import find_source
from pipeline.store.audit import Finding
from pipeline.store.batches import Batch, State
from pipeline.store.decisions import Decision, Decisions, Effect, Kind
from pipeline.store.files import now
from pipeline.store.home import Home
from pipeline.store.published import read_editions


@dataclass
class _Subject:
    """The row that a decision is about. It is looked up under the locks."""

    table: str
    named: int | RowName
    """An id, or what a person calls it."""
    row: int = 0
    label: str = ""

    def find(self, view: BatchView) -> tuple[Table, int, list[Finding]]:
        table = view.source.table(self.table)
        if view.batch.state is State.UNDONE:
            raise UsageError(f"Batch '{view.batch.name}' is undone.")
        parts, named = view.parts(table), self.named
        if isinstance(named, int) and named > ROWS_PER_PART and part_of(named) <= len(parts.parts):
            self.row = named
        else:
            self.row = parts.find(RowName(named) if isinstance(named, int) else named, table.name)
        self.label = parts.label(self.row) + ("" if part_of(self.row) else f" of {table.name}")
        return table, self.row, view.findings(table, f"row_number = {self.row}")


def release_row(
    home: Home,
    source_name: str,
    batch_name: str,
    table_name: str,
    named: int | RowName,
    values: Mapping[str, str],
    signature: Signature,
) -> Result:
    """Without values, overrules the rule that quarantined the row. With them, the row faces every rule again."""
    source, subject = find_source(home, source_name), _Subject(table_name, named)

    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        with viewing(home, source, batch) as view:
            table, row, findings = subject.find(view)
            reason = _reason_to_release(findings, f"Row {subject.label}", batch.name)
            fired = table.parts_of(reason["rule"], [reason.get("rule_part")])
            if not values and any(isinstance(rule, Unique | Malformed) for rule in fired):
                raise UsageError(f"That row cannot be kept as it is ({reason['message']}); give corrected values.")
            new = _as_typed(table, values)
            # It builds on the earlier decisions about the row, so it lapses when they do.
            earlier = [d for d in decisions.in_force if d.id in {finding["decision_id"] for finding in findings}]
            matched = {raw for decision in earlier for effect in decision.effects for raw in effect.match}
            involved = None if any(isinstance(rule, Unique) for rule in fired) else [*_read_by(fired), *new]
            match, nth = identities(view, table, [row])[row].match(involved, matched)
            effect = Effect("amend" if new else "waive", batch.name, match, nth, reason["rule"], new)
            decision = _on_row(signature, view, "release", reason, effect)
            return [replace(decision, behind=published_since(view))]

    return decide(home, source, batch_name, signature, draft, _fate(subject, wanted_kept=True))


def reject_correction(
    home: Home,
    source_name: str,
    batch_name: str,
    table_name: str,
    named: int | RowName,
    rule: str | None,
    signature: Signature,
) -> Result:
    source, subject = find_source(home, source_name), _Subject(table_name, named)

    def draft(batch: Batch, decisions: Decisions) -> list[Decision]:
        with viewing(home, source, batch) as view:
            table, row, findings = subject.find(view)
            made = {f["rule"]: f for f in findings if f["action"] == "correct" and not f["decision_id"]}
            if not made:
                raise UsageError(f"No rule corrected row {subject.label} in batch '{batch.name}'.")
            if rule and rule not in made:
                raise UsageError(f"Rule {rule} did not correct that row; {suggest(rule, made)}")
            rejected = []
            for id in [rule] if rule else made:
                match, nth = identities(view, table, [row])[row].match(_read_by(table.parts_of(id)))
                rejected.append(
                    _on_row(signature, view, "reject", made[id], Effect("reject", batch.name, match, nth, id))
                )
            return rejected

    return decide(home, source, batch_name, signature, draft, _fate(subject, wanted_kept=False))


def _reason_to_release(findings: list[Finding], row: str, batch: str) -> Finding:
    reason = next((finding for finding in findings if finding["is_reason"]), None)
    if reason is None or reason["action"] != "quarantine":
        raise UsageError(f"{row} is not quarantined in batch '{batch}'.")
    if reason["rule"] == WITHHELD.id:
        raise UsageError(f"Decision {reason['decision_id']} withheld that row; reverse it instead.")
    if reason["rule"] == UNREADABLE_PART.id:
        raise UsageError(f"{row} is in a part that cannot be read. {UNREADABLE_PART.fix}.")
    if reason["rule"] == REPLACED.id:
        raise UsageError(f"{row} was replaced by row {other_row(reason)} of batch '{reason['other_batch']}'.")
    return reason


def _read_by(rules: Iterable[Rule]) -> set[str]:
    return set[str]().union(*(rule.reads() for rule in rules))


def _as_typed(table: Table, values: Mapping[str, str]) -> dict[str, str]:
    cells = {column.raw_name: column.raw_name for column in table.file_columns}
    cells |= {column.name: column.raw_name for column in table.file_columns}
    if (unknown := next((given for given in values if given.lower() not in cells), None)) is not None:
        raise UsageError(f"Table '{table.name}' has no column '{unknown}'; {suggest(unknown, cells)}")
    return by_column(table, {cells[given.lower()]: text.strip() for given, text in values.items()})


def by_column(table: Table, cells: Mapping[str, str]) -> dict[str, str]:
    """One cell can feed several columns, and a new value goes to them all."""
    return {column.name: cells[column.raw_name] for column in table.file_columns if column.raw_name in cells}


def about_rows_of(view: BatchView, signature: Signature, kind: Kind) -> Decision:
    """It also applies to the deliveries that can hold those rows again. Batches that are added up already cannot."""
    batch, decision = view.batch, replace(signature.on(view.batch, kind), scope=view.batch.scope)
    since = view.mode.decided_since(batch.arrived, now())
    added = (e for e in read_editions(view.home, batch.source) if not e.is_whole and e.arrived >= since)
    return replace(decision, since=since, spares=[edition.batch for edition in added])


def published_since(view: BatchView) -> list[str]:
    """The later batches whose rows a released one cannot displace."""
    editions = read_editions(view.home, view.batch.source)
    place = next((at for at, edition in enumerate(editions) if edition.batch == view.batch.name), len(editions))
    return [e.batch for e in first_come(editions[place + 1 :]) if e.scope == view.batch.scope]


def _on_row(signature: Signature, view: BatchView, kind: Kind, finding: Finding, effect: Effect) -> Decision:
    return replace(
        about_rows_of(view, signature, kind),
        table=finding["table_name"],
        row=finding["row_number"],
        record_key=finding["record_key"],
        file=finding["file"],
        sheet=finding.get("sheet"),
        rule=finding["rule"],
        effects=[effect],
        people=[
            who
            for who, _ in people_at(view, view.source.table(finding["table_name"]), [finding["row_number"]]).values()
        ],
    )


def _fate(subject: _Subject, *, wanted_kept: bool) -> Appraise:
    def appraise(preview: Preview, result: Result) -> None:
        findings = preview.findings(result.batch, subject.table, [subject.row])
        fate = "is kept"
        for reason in (finding for finding in findings if finding["is_reason"]):
            other = f" (row {other_row(reason)} of batch {reason['other_batch']})" if reason["other_row"] else ""
            fate, result.complete = f"is quarantined by {reason['rule']}: {reason['message']}{other}", not wanted_kept
        declared = preview.timeline.source.table(subject.table)
        corrections = [_correction(declared, each) for each in findings if each["rule"] == AMENDED]
        result.notes[:0] = [f"Row {subject.label} {fate}.", *corrections]

    return appraise


def _correction(table: Table, finding: Finding) -> str:
    """Dagster stores it, so it is masked."""
    name, value = finding["column_name"], "as a person corrected it, and not as delivered"
    # A variant's own columns are not among these, and so are never quoted.
    for column in (column for column in table.columns if column.name == name and not table.identifying_rows(column)):
        if not (safety := safety_of(table, column, delivered=True)).identifying:
            value = as_corrected(safety.shown(finding["new_value"]), safety.shown(finding["value"]))
    return f"Its {name} is {value}."
