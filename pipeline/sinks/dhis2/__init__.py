"""Indicators for DHIS2's `/api/dataValueSets`, as a file or sent to a server. A figure that is gone is deleted."""

import json
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.model.settings.sinks import Dhis2Settings
from pipeline.sinks.base import Exported, Job
from pipeline.sinks.dhis2.conflicts import Refusals
from pipeline.sinks.dhis2.values import Figures, Memory, Value, ended_among, figures_of
from pipeline.store.disk.files import write_text
from pipeline.store.disk.locks import locked
from pipeline.store.lake.published import read_shown

if TYPE_CHECKING:
    from pipeline.sinks.dhis2.server import Server

REGISTRATIONS = "completeDataSetRegistrations"


class Dhis2:
    takes_back = True

    def write(self, job: Job) -> Exported:
        from pipeline.sinks.dhis2.server import Server  # Its HTTP library is slow to import.

        if not (indicators := job.source.indicators):
            raise UsageError(f"Source '{job.source.name}' declares no indicators for DHIS2.")
        if job.sink.deidentify:
            raise UsageError("DHIS2 takes exact counts, so its file cannot be de-identified; export CSV instead.")
        ids = job.settings.dhis2
        if ids.mark_complete and not ids.data_set:
            raise UsageError("The setting dhis2.mark_complete needs dhis2.data_set, the id of the form to mark.")
        server = Server(job.to, ids.token_variable) if job.to.startswith(("http://", "https://")) else None
        # Files share one memory, since each month's may have another name.
        name = f"dhis2-{digest(server.address)[:12] if server else 'files'}"
        with locked(job.home, "sink", job.source.name, name):
            memory, figures = Memory(job.home.lake / job.source.name / "sinks" / f"{name}.json"), Figures()
            if read_shown(job.home, job.source.name) or not memory.sent:
                with job.tables([indicators.table], None if server else job.path) as (db, (table,)):
                    figures = figures_of(db, table, indicators, ids)
            elements = {uid.partition(".")[0] for uid in ids.data_elements.values()}
            if not server:
                return _to_file(job.path, figures, memory, elements, ids)
            server.refuse_another_calendar()
            exported = _to_server(server, figures, memory, elements, ids)
            if ids.mark_complete:
                marks = Memory(job.home.lake / job.source.name / "sinks" / f"{name}-complete.json")
                today = max((e.as_of for e in read_shown(job.home, job.source.name)), default=str(date.min))
                _mark_complete(server, figures, memory, marks, ids, date.fromisoformat(today), exported)
            return exported


def _value_set(values: Sequence[Value], ids: Dhis2Settings) -> dict[str, object]:
    return {"dataSet": ids.data_set, "dataValues": values} if ids.data_set else {"dataValues": values}


def _to_file(path: Path, figures: Figures, memory: Memory, elements: set[str], ids: Dhis2Settings) -> Exported:
    """Nobody can tell whether a file was imported, so every later one repeats its deletions."""
    memory.learn_from(path)
    deletions = memory.deletions(figures.values, elements)
    memory.note(figures.values, is_confirmed=False)
    write_text(path, json.dumps(_value_set([*figures.values, *deletions], ids), indent=1))
    aside, rows = path.with_suffix(".unmapped.json"), _counted(figures.values, deletions)
    if not figures.unmapped:
        aside.unlink(missing_ok=True)
        return Exported(str(path), rows)
    write_text(aside, json.dumps(figures.unmapped, indent=1))
    return Exported(str(path), rows, [figures.about_the_unmapped("the DHIS2 file", f" are in {aside}")])


def _to_server(server: "Server", figures: Figures, memory: Memory, elements: set[str], ids: Dhis2Settings) -> Exported:
    changes = [*memory.deletions(figures.values, elements), *memory.unconfirmed(figures.values)]
    warnings = [figures.about_the_unmapped("DHIS2", " were not sent")] if figures.unmapped else []
    refusals, totals = Refusals(figures.facilities), dict.fromkeys(("imported", "updated", "deleted", "ignored"), 0)
    for dry_run in (True, False):  # Nothing is imported until the whole has passed a dry run.
        waiting = refusals.left(changes)
        while batch := waiting[: ids.batch_size]:
            if not dry_run:
                memory.note(batch, is_confirmed=False)
            summary = server.post("dataValueSets", _value_set(batch, ids), dry_run=dry_run)
            before, unsent = len(refusals), waiting[ids.batch_size :]
            refusals.note(summary, batch, unsent)
            # A request that was stopped as a whole goes again, without what stopped it.
            waiting = refusals.left(waiting if summary.is_stopped else unsent)
            if not (dry_run or summary.is_stopped):
                memory.note(refusals.left(batch) if summary.says_what_was_taken else [], is_confirmed=True)
                totals = {what: count + summary.import_count.get(what, 0) for what, count in totals.items()}
                totals["ignored"] -= min(len(refusals) - before, summary.import_count.get("ignored", 0))
    refused, totals["ignored"] = refusals.in_words(), totals["ignored"] + len(refusals)
    if totals["ignored"] and not refused:
        warnings.append(
            f"DHIS2 ignored {totals['ignored']:,} values and gave no reason, as it may if it has them already."
        )
    return Exported(server.address, totals, [*refused, *warnings], is_refused=bool(refused))


def _mark_complete(
    server: "Server",
    figures: Figures,
    memory: Memory,
    marks: Memory,
    ids: Dhis2Settings,
    today: date,
    exported: Exported,
) -> None:
    """A period that has ended, once DHIS2 has all its values. One that has no values any more is opened again."""
    combination = {"attributeOptionCombo": ids.attribute_option_combo} if ids.attribute_option_combo else {}
    lacking = {(value["orgUnit"], value["period"]) for value in memory.unconfirmed(figures.values)}
    reports: list[Value] = [
        {"dataElement": str(ids.data_set), "orgUnit": unit, "period": period, "value": "complete", **combination}
        for unit, period in dict.fromkeys((value["orgUnit"], value["period"]) for value in figures.values)
    ]
    ended = ended_among({str(report["period"]) for report in reports}, today)
    ready = [r for r in reports if (r["orgUnit"], r["period"]) not in lacking and r["period"] in ended]
    changes, refusals = (
        [*marks.deletions(reports, [str(ids.data_set)]), *marks.unconfirmed(ready)],
        Refusals(figures.facilities),
    )
    for start in range(0, len(changes), ids.batch_size):
        batch = changes[start : start + ids.batch_size]
        registrations = [
            {"dataSet": ids.data_set, "organisationUnit": each["orgUnit"], "period": each["period"], **combination}
            | {"completed": not each.get("deleted")}
            for each in batch
        ]
        marks.note(batch, is_confirmed=False)
        summary = server.post(REGISTRATIONS, {REGISTRATIONS: registrations}, dry_run=False)
        refusals.note(summary, batch, [])
        marks.note([] if summary.conflicts else batch, is_confirmed=True)
    exported.rows["marked complete"] = sum(not each.get("deleted") for each in refusals.left(changes))
    exported.warnings += (refused := refusals.in_words("completion"))
    exported.is_refused |= bool(refused)


def _counted(values: list[Value], deletions: list[Value]) -> dict[str, int]:
    return {"data values": len(values)} | ({"deletions": len(deletions)} if deletions else {})
