"""A returned workbook: its edits become one decision, which corrects each row in its sender's name."""

import getpass
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.assessment.outcome import Corrections
from pipeline.batches.arrival.pending import returned_to_the_inbox
from pipeline.batches.view import BatchView, viewing
from pipeline.deciding.fates import findings_after
from pipeline.deciding.identities import Identity, identities
from pipeline.deciding.preview import Preview
from pipeline.deciding.recording import Result, Signature, decide
from pipeline.deciding.rows import about_rows_of, by_column, claims_a_value, published_since
from pipeline.deciding.whereabouts import Whereabouts, batches_to_search
from pipeline.engine.judging.rules.rulings import naming_cells
from pipeline.engine.reading.folders import Listing
from pipeline.engine.reading.returned import Edit, as_compared, read_returned, stamps_of
from pipeline.errors import DeliveryError, HealthpipeError, UsageError
from pipeline.messages import counted, some
from pipeline.model.columns.types import Quantity
from pipeline.model.declaration.feeds import File
from pipeline.model.declaration.source import Source
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.places import PART_OF_ROW, part_of
from pipeline.sqltext import literal, names
from pipeline.store.audit import Finding
from pipeline.store.deciding.decisions import Decision, Decisions, Effect, new_id
from pipeline.store.disk.files import write_json
from pipeline.store.disk.home import Home
from pipeline.store.exchanges.uploads import uploader_of
from pipeline.store.exchanges.workbooks import Issued, Receipt, find_issued
from pipeline.store.lake.batches import Batch, find_batch, require_batch
from pipeline.store.lake.published import read_shown


def hand_in(home: Home, source: Source, path: Path, signature: Signature) -> list[tuple[Corrections, Result]]:
    """Every file is read before any is applied, so that a wrong one changes nothing."""
    signature = replace(signature, who=signature.who or getpass.getuser())
    workbooks = [_Workbook(home, source, file, signature) for file in Listing(path).files]
    return [workbook.apply() for workbook in workbooks]


def hand_in_the_inbox(home: Home, source: Source) -> None:
    for path, receipt in returned_to_the_inbox(home, source):
        if receipt.exists():
            continue
        try:
            done = [each for each, _ in hand_in(home, source, path, Signature("the inbox"))]
            said = [sentence for each in done for sentence in (each["summary"], *each["not_taken"])]
            outcome = Receipt(" ".join(said), any(each["not_taken"] for each in done))
        except HealthpipeError as error:
            outcome = Receipt(str(error), needs_a_person=True)
        write_json(receipt, outcome)


class _Workbook:
    def __init__(self, home: Home, source: Source, file: File, signature: Signature) -> None:
        self._home, self._source, self._file, self._signature = home, source, file, signature
        self._stamped = {stamp: self._find(stamp) for stamp in stamps_of(file)}
        if signature.senders:
            self._require_own_rows()
        self._returned = read_returned(file, self._stamped)
        self._id, self._decisions = new_id(), list[Decision]()
        self._places: list[str] = []
        """For each corrected row, where it is in the workbook."""
        self._cells = self._as_before = 0
        self._passed_over: dict[str, list[str]] = defaultdict(list)
        self._still_out: list[str] = []
        self._still_wrong: list[str] = []
        self._earlier: dict[str, list[tuple[Decision, Decision | None]]] = defaultdict(list)
        """By reference, what came of each row when the workbook was handed in before, and what reversed that."""

    def apply(self) -> tuple[Corrections, Result]:
        issued = max(self._stamped.values(), key=lambda each: (bool(self._edits_of(each)), each.as_of, each.arrived))
        batches = batches_to_search(self._home, issued)
        own = next((batch for batch in batches if batch.name == issued.batch), None)
        shown = [edition.batch for edition in read_shown(self._home, self._source.name)]
        name = own.name if own else batches[0].name if batches else shown[-1] if shown else issued.batch
        result = decide(self._home, self._source, name, self._signature, self._draft, self._appraise)
        not_taken = [
            *(f"{why}: {some(places)}." for why, places in self._passed_over.items()),
            *self._returned.not_taken,
        ]
        kept = len(self._decisions) - len(self._still_out)
        verb = "changed" if self._still_wrong else "corrected"
        corrected = f"{counted(self._cells, 'cell')} {verb} in {counted(len(self._decisions), 'row')}"
        summary = f"{corrected}, of which {kept:,} {'is' if kept == 1 else 'are'} kept now."
        if wrong := len(self._still_wrong):
            summary += f" {counted(wrong, 'cell')} {'is' if wrong == 1 else 'are'} still wrong."
        if not self._cells:
            why = "its corrections are made already" if self._as_before else "no edit could be taken"
            summary = f"Nothing changes: {why if self._returned.edits else 'no cell was edited'}."
        corrections = Corrections(
            file=self._file.name,
            batch=name if batches or not find_batch(self._home, issued.source, issued.batch) else issued.batch,
            summary=summary,
            decisions=result.decisions,
            cells=self._cells,
            kept=kept,
            still_out=self._still_out,
            still_wrong=self._still_wrong,
            not_taken=not_taken,
        )
        return corrections, result

    def _find(self, stamp: str) -> Issued:
        if issued := find_issued(self._home, self._source.name, stamp):
            return issued
        raise DeliveryError(
            f"{self._file.name} is a workbook of rows to correct, but its stamp is missing or is not one that this "
            f"home made for {self._source.name}, so its edits cannot be told. Check the source, or get a new workbook "
            "and make the corrections there."
        )

    def _require_own_rows(self) -> None:
        """A list that names no senders is its uploader's own."""
        signature, issued = self._signature, next(iter(self._stamped.values()))
        if any(table.sender for table in self._source.tables):
            is_own = all(row.sender in signature.senders for each in self._stamped.values() for row in each.rows)
        else:
            is_own = uploader_of(self._home, require_batch(self._home, issued.source, issued.batch)) == signature.who
        if not is_own:
            raise UsageError(
                f"The account corrects only for {', '.join(signature.senders)}, and this workbook is another's."
            )

    def _edits_of(self, issued: Issued) -> list[Edit]:
        own = set(map(id, issued.rows))
        return [edit for edit in self._returned.edits if id(edit.shown) in own]

    def _draft(self, batch: Batch, decisions: Decisions) -> list[Decision]:
        found, by_id = set[str](), {decision.id: decision for decision in decisions.history}
        for each in (decision for decision in decisions.history if decision.workbook_row):
            self._earlier[str(each.workbook_row)].append((each, by_id.get(decisions.reversed_by.get(each.id, ""))))
        for issued in self._stamped.values():
            if not ((edits := self._edits_of(issued)) and (batches := batches_to_search(self._home, issued))):
                continue
            with viewing(self._home, self._source, batches[0]) as newest:
                views = [newest, *map(newest.beside, batches[1:])]
                for table in newest.source.tables:
                    # Nothing is left of an erased row to find it by.
                    own = [edit for edit in edits if edit.shown.table == table.name and edit.shown.delivered]
                    whereabouts = Whereabouts(views, issued, table)
                    for view, rows in whereabouts.of(own):
                        found.update(edit.place for edit in rows.values())
                        self._decisions += self._correct(whereabouts, view, table, rows)
        if gone := [edit.place for edit in self._returned.edits if edit.place not in found]:
            self._passed_over["These records have been removed or replaced since, so their edits lapse"] += gone
        return self._decisions

    def _correct(
        self, whereabouts: Whereabouts, view: BatchView, table: Table, edits: Mapping[int, Edit]
    ) -> Iterator[Decision]:
        known, findings = identities(view, table, edits), defaultdict[int, list[Finding]](list)
        for finding in view.findings(table, f"row_number IN {literal(list(edits))}"):
            findings[finding["row_number"]].append(finding)
        issued = whereabouts.issued
        headers = issued.headers[table.name]
        cells = {
            row: self._that_apply(view, known[row], row, edit, findings[row], headers) for row, edit in edits.items()
        }
        for row in sorted(
            whereabouts.landing_on_others(view, {row: by_column(table, new) for row, new in cells.items()})
        ):
            self._passed_over["The new key is another record's, so these rows are left as they were"].append(
                edits[row].place
            )
            del cells[row]
        common, behind = about_rows_of(view, self._signature, "release"), published_since(view)
        for row, new in cells.items():
            if not new:
                continue
            edit, reason = edits[row], next((each["rule"] for each in findings[row] if each["is_reason"]), None)
            effects = list(_effects(view, known[row], row, edit, new, reason))
            first, part = next(iter(findings[row]), None), view.parts(table).of(row)
            is_new_claim = reason or claims_a_value(table, effects)
            decision = replace(
                common,
                id=self._id,
                who=edit.shown.sender or common.who,
                why=f"Corrected in a returned workbook, handed in by {common.who}",
                handed_in_by=common.who,
                workbook_row=edit.reference,
                table=table.name,
                row=row,
                record_key=first["record_key"] if first else None,
                file=part["file"],
                sheet=part["sheet"],
                rule=reason,
                effects=effects,
                # Where a later delivery has the same fault, the row that the workbook showed is corrected too.
                batches=[issued.batch] if view.batch.name != issued.batch else [],
                behind=behind if is_new_claim else [],
            )
            self._cells += len(new)
            self._places.append(edit.place)
            yield decision

    def _that_apply(
        self,
        view: BatchView,
        identity: Identity,
        row: int,
        edit: Edit,
        findings: Sequence[Finding],
        headers: Mapping[str, str],
    ) -> dict[str, str]:
        """The edited cells in which the record has what the workbook showed, or what was last typed over that."""
        table, applying = identity.table, {}
        if any(finding.get("sender") != edit.shown.sender for finding in findings if not finding["decision_id"]):
            self._passed_over["These records are another sender's now, so their edits lapse"].append(edit.place)
            return {}
        amended = {raw: each["corrected"] for raw, each in view.amendments(table).get(row, {}).items()}
        is_unsplit = identity.cells["_line"] and not amended
        for raw, text in edit.cells.items():
            now = edit.shown.shown(raw) if is_unsplit else amended.get(raw, identity.cells.get(raw))
            in_force, overruled = self._typed_before(table, edit, raw)
            typed, why = as_compared(text), None
            if raw not in identity.cells:
                why = "The source does not read these cells"
            elif as_compared(now) == typed:
                self._as_before += 1
            elif _has_a_doubtful_point(view, table, row, raw, text):
                why = "The delivery has decimal commas, so a point here could mean thousands; type a comma, or no mark"
            elif typed in overruled:
                why = "A steward has reversed these corrections, so they are not made again"
            elif typed in in_force or as_compared(now) not in (as_compared(edit.shown.shown(raw)), *in_force):
                why = "These cells have had another value since the workbook was written, so their edits lapse"
            else:
                applying[raw] = text
            if why:
                self._passed_over[why].append(f"{headers[raw]} in {edit.place}")
        return applying

    def _typed_before(self, table: Table, edit: Edit, raw: str) -> tuple[set[str], set[str]]:
        """What this cell came back with earlier: the texts that stand, and those that someone else reversed."""
        in_force, overruled, columns = set[str](), set[str](), by_column(table, {raw: ""})
        for decision, reversal in self._earlier[edit.reference]:
            texts = {as_compared(e.values[c]) for e in decision.effects for c in columns if c in e.values}
            if not reversal:
                in_force |= texts
            elif reversal.who != self._signature.who:
                overruled |= texts
        return in_force, overruled

    def _appraise(self, preview: Preview, result: Result) -> None:
        senders = self._signature.senders if any(table.sender for table in self._source.tables) else ()
        every = zip(self._decisions, self._places, findings_after(preview, self._decisions), strict=True)
        for decision, place, findings in every:
            if senders and any(finding.get("sender") not in senders for finding in findings):
                raise UsageError(f"The edit in {place} would give the record to another sender, or to none.")
            table, edited = self._source.table(str(decision.table)), {c for e in decision.effects for c in e.values}
            if reason := next((finding for finding in findings if finding["is_reason"]), None):
                fate = "excluded" if reason["action"] == "exclude" else "quarantined"
                self._still_out.append(f"W{place[1:]} is {fate}: {_in_words(table, reason)}.")
                continue
            for finding in (each for each in findings if each["action"] == "warn" and not each["decision_id"]):
                blamed = (finding["column_name"] or "").split(", ")
                if not edited.isdisjoint([*blamed, *(column.name for column in table.cells_behind(blamed))]):
                    self._still_wrong.append(f"W{place[1:]} is kept, but {_in_words(table, finding)}.")


def _in_words(table: Table, finding: Finding) -> str:
    return table.with_headings(finding["message"], finding["column_name"]).rstrip(".")


def _has_a_doubtful_point(view: BatchView, table: Table, row: int, raw: str, text: str) -> bool:
    """A cell that a spreadsheet holds as a number comes back with a point, whatever its sender saw."""
    numbers = {column.raw_name: column for column in table.file_columns if isinstance(column, Quantity)}
    if raw not in numbers or not re.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*", text):
        return False
    part = view.parts(table).of(row)
    if mark := numbers[raw].decimal_mark or view.settings.of_part(table, part["file"], part["sheet"]).decimal_mark:
        return mark == ","
    cells = names(column for column in numbers if column in view.file(table)["headers"])
    query = f"""FROM (SELECT unnest([{cells}]) AS t FROM {view.scan("raw", table)} WHERE {PART_OF_ROW} = {part_of(row)})
                WHERE hp_has_decimal_comma(trim(t)) AND NOT hp_has_decimal_point(trim(t)) LIMIT 1"""
    return bool(view.rows(query))


def _effects(
    view: BatchView, identity: Identity, row: int, edit: Edit, cells: Mapping[str, str], reason: str | None
) -> Iterator[Effect]:
    """Yields an effect for each cell, so that each holds for as long as its own faulty value is delivered."""
    table, amended = identity.table, view.amendments(identity.table).get(row, {})
    if identity.cells["_line"] and not amended:  # A malformed line has no cells but those that it is given.
        cells = {raw: text for raw, text in edit.shown.amended.items() if raw in identity.cells} | dict(cells)
    values = by_column(table, cells)
    is_by_key = identity.is_named_by_key(values) and amended.keys().isdisjoint(naming_cells(table))
    for own in [by_column(table, {raw: text}) for raw, text in cells.items()] if is_by_key else [values]:
        yield Effect("amend", view.batch.name, *identity.match(own if is_by_key else None), reason, own)
