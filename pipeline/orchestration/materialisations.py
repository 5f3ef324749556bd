"""What Dagster shows of a table that a step made."""

import dagster as dg

from pipeline.engine.plan import Output, Step
from pipeline.engine.reading.notes import file_notes, may_be_named
from pipeline.model.file_facts import parts_of
from pipeline.orchestration.metadata import Links, Metadata
from pipeline.store.batches import manifest_of
from pipeline.store.steps import Manifest

NOTES_SHOWN = 40
IN_THE_BATCH = "rows in this batch"
"""The row count that the UI leads with is what readers see, which `showing` observes."""


def schema_of(output: Output, columns: dict[str, str]) -> dg.TableSchema:
    fields = {field.name: field for field in output.shown_as or output.fields}
    return dg.TableSchema([
        dg.TableColumn(name, type, field.about or None, dg.TableColumnConstraints(field.nullable))
        if (field := fields.get(name))
        else dg.TableColumn(name, type, "Not declared by the source.")
        for name, type in columns.items()
    ])  # fmt: skip


def metadata_of(links: Links, step: Step, output: Output, manifest: Manifest) -> Metadata:
    table, name = manifest.tables[output.name], step.subject.name
    found: Metadata = {IN_THE_BATCH: table.rows, "seconds": manifest.seconds}
    if output.role == "raw":
        found |= {"file": manifest.file["file"] or "not delivered", "parts": len(parts_of(manifest.file))}
        if notes := [note.sentence for note in file_notes(name, manifest.file)]:
            found["notes"] = " ".join(notes[:NOTES_SHOWN])
    elif output.role in ("kept", "history"):
        counts = manifest.judged["ledger"].items()
        found |= {what.replace("_", " "): rows for what, rows in counts if isinstance(rows, int)}
    # Its columns are the file's, which the declaration cannot know.
    if output.as_delivered and (read := manifest_of(links.home, links.batch, f"read.{name}")):
        named = {column: type for column, type in table.columns.items() if may_be_named(read.file, column)}
        found["dagster/column_schema"] = schema_of(output, named)
    return links.masked(found) | links.reports
