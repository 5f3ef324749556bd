"""What Dagster shows of a step's tables, and of a published batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from pipeline.engine.plan import Output, Step
from pipeline.engine.reading.notes import file_notes, may_be_named
from pipeline.hashing import digest
from pipeline.model.facts.files import parts_of
from pipeline.orchestration.keys import asset_key
from pipeline.orchestration.metadata import Links, Metadata, as_table
from pipeline.orchestration.verdicts import BatchChecks, Verdict
from pipeline.store.lake.batches import manifest_of
from pipeline.store.lake.published import Edition, revision_of, shown
from pipeline.store.lake.steps import Manifest

Result = dg.MaterializeResult[Any] | dg.AssetCheckResult
Tags = dict[str, str] | None
NOTES_SHOWN = 40
IN_THE_BATCH = "rows in this batch"
"""The row count that the UI leads with is what readers see, which a run of the checks observes."""


def results_of(
    context: dg.AssetExecutionContext, checks: BatchChecks, step: Step, details: Metadata, tags: Tags = None
) -> Iterator[Result]:
    """Of those of the step's tables and checks that the run has selected."""
    if not (manifest := checks.manifest(step.name)):
        return
    outputs = {asset_key(checks.source, output.name): output for output in step.outputs}
    for key, output in outputs.items():
        if key in context.selected_asset_keys and output.name in manifest.tables:
            yield materialised(checks.links, step, output, manifest, details, tags)
    verdicts = {verdict.key: verdict for verdict in checks.of(step)}
    unused = {"not applied": f"{checks.links.batch.scope or 'This batch'} has no such rule."}
    for check in sorted(check for check in context.selected_asset_check_keys if check.asset_key in outputs):
        yield (verdicts.get(check) or Verdict(check, metadata=unused)).as_result()


def materialised(
    links: Links, step: Step, output: Output, manifest: Manifest, details: Metadata, tags: Tags = None
) -> Result:
    return dg.MaterializeResult(
        asset_key=dg.AssetKey([links.batch.source, *output.name.split(".")]),
        data_version=dg.DataVersion(manifest.tables[output.name].sha256[:16]),
        metadata=_metadata_of(links, step, output, manifest) | links.masked(details),
        tags=tags,
    )


def publication(links: Links, edition: Edition, editions: Sequence[Edition], for_readers: str) -> Result:
    lines = [{k: v for k, v in Metadata(line).items() if isinstance(v, int | str)} for line in edition.ledger]
    metadata: Metadata = {"as of": edition.as_of, "ledger": as_table(lines), "for readers": for_readers}
    content = [
        edition.hashes[name] for name, table in sorted(edition.tables.items()) if table.role in ("kept", "derived")
    ]
    return dg.MaterializeResult(
        data_version=dg.DataVersion(digest(content)), metadata=metadata | what_readers_see(editions) | links.reports
    )


def what_readers_see(editions: Sequence[Edition]) -> Metadata:
    names = [edition.batch for edition in shown(editions)]
    said = f"{len(names):,} batches, up to {names[-1]}" if names[1:] else f"batch {names[0]}" if names else "nothing"
    return {"readers see": said, "revision": revision_of(editions)}


def schema_of(output: Output, columns: dict[str, str]) -> dg.TableSchema:
    fields = {field.name: field for field in output.shown_as or output.fields}
    return dg.TableSchema([
        dg.TableColumn(name, type, field.about or None, dg.TableColumnConstraints(field.nullable))
        if (field := fields.get(name))
        else dg.TableColumn(name, type, "Not declared by the source.")
        for name, type in columns.items()
    ])  # fmt: skip


def _metadata_of(links: Links, step: Step, output: Output, manifest: Manifest) -> Metadata:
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
