"""FHIR R4 as a form in which an EHR export can come: a bulk export, or Bundles."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from pipeline.model.declaration.feeds import File, Splitter
from pipeline.model.declaration.tables import Table
from pipeline.model.settings.resolving import Settings
from pipeline.sources.ehr.fhir_rules import IS_VOID, VOID


class Fhir:
    name = "FHIR"

    def own_files(self, present: Sequence[File]) -> list[File]:
        from pipeline.sources.ehr.fhir.resources import fhir_files  # Listing the sources need not import Arrow.

        return fhir_files(present)

    def splitter(self, files: Sequence[File], settings: Settings, scratch: Path) -> Splitter:
        from pipeline.sources.ehr.fhir.raw_tables import FhirSplitter

        return FhirSplitter(files, settings, scratch)

    def made_on(self, files: Sequence[File]) -> date | None:
        from pipeline.sources.ehr.fhir.resources import transaction_day

        return transaction_day(files)

    def merged(self, table: Table) -> Table:
        """A record is a resource, and one that turns out to be void takes its earlier versions with it."""
        is_named = table.name in ("patients", "encounters", "organizations")
        own_id = f"{table.name.removesuffix('s')}_id" if is_named else "resource_id"
        deleted = f"deleted OR {IS_VOID}" if VOID in table.rules else "deleted"
        return replace(table, merge_by=[own_id], version="last_updated", deleted=deleted)
