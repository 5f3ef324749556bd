"""Indicators for DHIS2's `/api/dataValueSets`, as a file or sent to a server. A figure that is gone is deleted."""

import json
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.hashing import digest
from pipeline.sinks.base import Exported, Job
from pipeline.sinks.dhis2.server import Server
from pipeline.sinks.dhis2.values import Figures, Memory, Value, figures_of
from pipeline.store.files import write_text
from pipeline.store.locks import locked
from pipeline.store.published import read_shown


class Dhis2:
    takes_back = True

    def write(self, job: Job) -> Exported:
        if not (indicators := job.source.indicators):
            raise UsageError(f"Source '{job.source.name}' declares no indicators for DHIS2.")
        if job.sink.deidentify:
            raise UsageError("DHIS2 takes exact counts, so its file cannot be de-identified; export CSV instead.")
        ids = job.settings.dhis2
        server = Server(job.to, ids.token_variable) if job.to.startswith(("http://", "https://")) else None
        # Files share one memory, since each month's may have another name.
        name = f"dhis2-{digest(server.address)[:12] if server else 'files'}"
        with locked(job.home, "sink", job.source.name, name):
            memory, figures = Memory(job.home.lake / job.source.name / "sinks" / f"{name}.json"), Figures()
            if read_shown(job.home, job.source.name) or not memory.sent:
                with job.tables([indicators.table], None if server else job.path) as (db, (table,)):
                    figures = figures_of(db, table, indicators, ids)
            elements = {uid.partition(".")[0] for uid in ids.data_elements.values()}
            if server:
                return _to_server(server, figures, memory, elements, ids.batch_size)
            return _to_file(job.path, figures, memory, elements)


def _to_file(path: Path, figures: Figures, memory: Memory, elements: set[str]) -> Exported:
    """Nobody can tell whether a file was imported, so every later one repeats its deletions."""
    memory.learn_from(path)
    deletions = memory.deletions(figures.values, elements)
    memory.note(figures.values, is_confirmed=False)
    write_text(path, json.dumps({"dataValues": [*figures.values, *deletions]}, indent=1))
    aside, rows = path.with_suffix(".unmapped.json"), _counted(figures.values, deletions)
    if not figures.unmapped:
        aside.unlink(missing_ok=True)
        return Exported(str(path), rows)
    write_text(aside, json.dumps(figures.unmapped, indent=1))
    return Exported(str(path), rows, [figures.about_the_unmapped("the DHIS2 file", f" are in {aside}")])


def _to_server(server: Server, figures: Figures, memory: Memory, elements: set[str], size: int) -> Exported:
    changes = [*memory.deletions(figures.values, elements), *memory.unconfirmed(figures.values)]
    warnings = [figures.about_the_unmapped("DHIS2", " were not sent")] if figures.unmapped else []
    refused, accepted = list[str](), list[Value]()
    # Nothing is imported until the whole has passed a dry run.
    for start in range(0, len(changes), size):
        summary = server.post(batch := changes[start : start + size], dry_run=True)
        accepted += summary.not_rejected(batch)
        refused += summary.in_words(batch)
    totals = dict.fromkeys(("imported", "updated", "deleted", "ignored"), 0) | {"ignored": len(changes) - len(accepted)}
    for start in range(0, len(accepted), size):
        memory.note(batch := accepted[start : start + size], is_confirmed=False)
        summary = server.post(batch, dry_run=False)
        memory.note(summary.surely_taken(batch), is_confirmed=True)
        refused += summary.in_words(batch)
        totals = {what: count + summary.import_count.get(what, 0) for what, count in totals.items()}
    if totals["ignored"] and not refused:
        warnings.append(
            f"DHIS2 ignored {totals['ignored']:,} values and gave no reason, as it may if it has them already."
        )
    return Exported(server.address, totals, [*dict.fromkeys(refused), *warnings], is_refused=bool(refused))


def _counted(values: list[Value], deletions: list[Value]) -> dict[str, int]:
    return {"data values": len(values)} | ({"deletions": len(deletions)} if deletions else {})
