"""Writes each table's share of a FHIR delivery to the raw layer."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.engine.reading.parts import none_is_readable
from pipeline.engine.reading.raw import in_groups, raw_schema, raw_writer
from pipeline.engine.reading.traits import Traits
from pipeline.errors import DeliveryError
from pipeline.messages import some
from pipeline.model.declaration.feeds import File
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts, PartFacts
from pipeline.model.facts.places import MARK_OF_A_COPY, ROWS_PER_PART
from pipeline.model.facts.progress import Say
from pipeline.model.settings.resolving import Settings
from pipeline.sources.ehr.fhir.export_reports import OUTCOME, faults_reported
from pipeline.sources.ehr.fhir.flattening import NO_RESOURCE, NOT_JSON
from pipeline.sources.ehr.fhir.mapping import MAPPED
from pipeline.sources.ehr.fhir.resources import is_by_line
from pipeline.sources.ehr.fhir.splitting import Split

TYPE_OF = {mapped.table: type for type, mapped in MAPPED.items()}
STRAYS = (NOT_JSON, NO_RESOURCE)
FIRST_TABLE = "patients"
"""It answers for what belongs to no table: the notes, and the files that cannot be read."""
REPORT = "its report"
"""Stands for a sheet, in the part that says what an export reports about itself."""


class FhirSplitter:
    form = "FHIR"

    def __init__(self, files: Sequence[File], settings: Settings, scratch: Path) -> None:
        # Of two equal files the engine reads the one whose name is not marked, so that one must have the first copies.
        files = sorted(files, key=lambda file: bool(MARK_OF_A_COPY.search(file.name)))
        self._files, self._split = files, Split(files, settings, scratch)

    def write(self, table: Table, target: Path, batch: str, loaded_at: datetime, say: Say) -> FileFacts:
        self._split.make(say)
        if self._problems and not any(
            set(c) - set(STRAYS) for at, c in enumerate(self._by_file) if at not in self._problems
        ):
            raise none_is_readable(list(map(DeliveryError, self._problems.values())))
        type, is_first = TYPE_OF[table.name], table.name == FIRST_TABLE
        parts = self._parts(type, is_first=is_first)
        headers = {column.raw_name: column.header or column.name for column in table.file_columns}
        schema, traits, counts = raw_schema(list(headers)), Traits(), Counter[int]()
        keys = pa.array([f"{source}/{sheet or ''}" for source, sheet in parts], pa.string())
        names = pa.array([file.name for file in self._files])

        def as_raw(rows: pa.Table) -> pa.Table:
            key = pc.binary_join_element_wise(rows["_source"].cast(pa.string()), rows["_sheet"].fill_null(""), "/")
            part = pc.index_in(key, keys).cast(pa.int64())
            counts.update({each["values"]: each["counts"] for each in part.value_counts().to_pylist()})
            columns = dict(zip(rows.column_names, rows.columns, strict=True)) | {
                "_batch": pa.repeat(batch, len(rows)),
                "_file": names.take(rows["_source"]),
                "_row": pc.add(pc.multiply(pc.add(part, int(len(parts) > 1)), ROWS_PER_PART), rows["_number"]),
                "_loaded_at": pa.repeat(loaded_at, len(rows)),
            }
            return pa.table([columns.get(f.name, pa.nulls(len(rows), f.type)) for f in schema], schema)

        with raw_writer(target, schema) as writer:
            for rows in in_groups(map(as_raw, self._with_copies_marked(type)), schema):
                writer.write_table(traits.watch(rows, list(headers)))
        described = [
            PartFacts(file=self._files[source].name, sheet=sheet, rows_read=counts[at], header_row=0)
            for at, (source, sheet) in enumerate(parts)
        ]
        for (source, sheet), part in zip(parts, described, strict=True):
            if sheet:
                part["is_inner"] = True
            if sheet == REPORT:
                part["problem"] = self._reported[source]
            elif source in self._problems:
                part["problem"] = self._problems[source]
        files = {part["file"] for part in described}
        facts = FileFacts(
            file=f"{len(files):,} files" if len(files) > 1 else next(iter(files), None),
            rows_read=counts.total(),
            header_row=0,
            headers=headers,
            fields=len(headers),
            fed=True,
            form=self.form,
            parts=described,
            notes=list(self._notes()) if is_first else [],
        )
        return traits.added_to(facts)

    def _parts(self, type: str, *, is_first: bool) -> list[tuple[int, str | None]]:
        places = set[tuple[int, str | None]]()
        if is_first:
            places |= {(source, None) for source in self._problems} | {(source, REPORT) for source in self._reported}
        for kind in (kind for kind in (type, *STRAYS) if kind in self._split.rows):
            sources = self._sources_of(kind, type)
            places |= {place for place in self._split.rows[kind].places if place[0] in sources}
        return sorted(places, key=lambda place: (place[0], len(place[1] or ""), place[1] or ""))

    def _sources_of(self, kind: str, type: str) -> set[int]:
        """The files whose rows of that kind go to the type's table. A stray line goes with most of its file."""
        if kind == type:
            return set(range(len(self._files))) - self._problems.keys()
        return {source for source, usual in self._usual_types.items() if usual == type} - self._problems.keys()

    def _rows(self, type: str) -> Iterator[pa.Table]:
        for kind in (type, *STRAYS):
            sources = pa.array(self._sources_of(kind, type), pa.int32())
            for rows in self._split.rows.get(kind, ()):
                if len(sources) < len(self._files):
                    rows = rows.filter(pc.is_in(rows["_source"], sources))
                if kind != type:
                    rows = rows.append_column("_line", pc.utf8_rtrim(rows["text"], "\r\n"))
                yield self._resolved(rows)

    def _with_copies_marked(self, type: str) -> Iterator[pa.Table]:
        """A copy is the same as an earlier resource in all that is read. Only those with a repeated id are compared."""

        def ids_of(rows: pa.Table) -> pa.ChunkedArray:
            ids = rows[MAPPED[type].id_column]
            return pc.binary_join_element_wise(ids, rows["component"], "/") if "component" in rows.column_names else ids

        ids = [chunk for rows in self._split.rows.get(type, ()) for chunk in ids_of(rows).chunks]
        counts = pa.chunked_array(ids, pa.string()).drop_null().value_counts()
        repeated, seen = counts.field("values").filter(pc.greater(counts.field("counts"), 1)), set[bytes]()
        for rows in self._rows(type):
            if len(repeated) and "text" not in rows.column_names:
                places = np.flatnonzero(pc.is_in(ids_of(rows), repeated).to_numpy())
                read = rows.select([column for column in rows.column_names if not column.startswith("_")])
                marks: list[str | None] = [None] * len(rows)
                for at, row in zip(places, read.take(places).to_pylist(), strict=True):
                    content = hashlib.blake2b(repr(row).encode(), digest_size=16).digest()
                    marks[at] = "true" if content in seen else None
                    seen.add(content)
                rows = rows.append_column("is_copy", pa.array(marks, pa.string()))
            yield rows

    def _resolved(self, rows: pa.Table) -> pa.Table:
        """Turns references into ids.

        In a Bundle, one names its entry's urn:uuid, which need not be the resource's id.
        """

        def put(column: str, values: pa.Array) -> pa.Table:
            return rows.set_column(rows.column_names.index(column), column, values)

        patients = dict.fromkeys(("replaced_by", "replaces"), self._aliases["patient"])
        for column, known in (self._aliases | patients).items():
            if column in rows.column_names and len(known):
                rows = put(
                    column, pc.coalesce(known["id"].take(pc.index_in(rows[column], known["alias"])), rows[column])
                )
        return rows

    @cached_property
    def _aliases(self) -> dict[str, pa.Table]:
        def of(type: str) -> pa.Table:
            pairs = (rows.select(["_alias", MAPPED[type].id_column]) for rows in self._split.rows.get(type, ()))
            other = [p.rename_columns(["alias", "id"]).filter(pc.field("alias") != pc.field("id")) for p in pairs]
            return pa.concat_tables(other) if other else pa.table({})

        return {type.lower(): of(type) for type in ("Patient", "Encounter", "Medication")}

    @cached_property
    def _reported(self) -> dict[int, str]:
        def texts_of(kind: str) -> dict[int, list[str]]:
            found: dict[int, list[str]] = {}
            for rows in self._split.rows.get(kind, ()):
                for source, text in zip(rows["_source"].to_pylist(), rows["text"].to_pylist(), strict=True):
                    found.setdefault(source, []).append(text)
            return found

        read = sum(self._by_file, Counter[str]())
        for source, type in self._usual_types.items():  # A damaged line has come too, and is in quarantine.
            read[type] += sum(self._by_file[source][stray] for stray in STRAYS)
        return faults_reported([file.name for file in self._files], texts_of(NO_RESOURCE), texts_of(OUTCOME), read)

    @cached_property
    def _by_file(self) -> list[Counter[str]]:
        found = [Counter[str]() for _ in self._files]
        for (source, type), count in self._split.counts.items():
            found[source][type] = count
        return found

    @cached_property
    def _usual_types(self) -> dict[int, str]:
        mapped = ([type for type, _ in counts.most_common() if type in TYPE_OF.values()] for counts in self._by_file)
        return {source: types[0] for source, types in enumerate(mapped) if types}

    @cached_property
    def _not_fhir(self) -> set[int]:
        """Returns the files that hold no resource, such as an export's manifest or its client's log."""
        return {source for source, counts in enumerate(self._by_file) if set(counts) == {NO_RESOURCE}}

    @cached_property
    def _problems(self) -> dict[int, str]:
        problems = dict(self._split.problems)
        for source, (file, counts) in enumerate(zip(self._files, self._by_file, strict=True)):
            if counts[NOT_JSON] and set(counts) <= set(STRAYS):
                what = "has no line that is a FHIR resource" if is_by_line(file) else "is not a whole FHIR Bundle"
                problems.setdefault(source, f"{file.name} {what} in JSON and UTF-8; ask for the file again.")
        return dict(sorted(problems.items()))

    def _notes(self) -> Iterator[str]:
        read = [counts for source, counts in enumerate(self._by_file) if source not in self._problems]
        types = sum(read, Counter[str]())
        mapped, others = (
            ", ".join(f"{type} {types[type]:,}" for type in sorted(types.keys() - STRAYS) if (type in MAPPED) == wanted)
            for wanted in (True, False)
        )
        yield f"FHIR resources read: {mapped or 'none'}." + (
            f" Of types that no table takes: {others}." if others else ""
        )
        if names := [self._files[source].name for source in sorted(self._not_fhir)]:
            yield f"These JSON files hold no FHIR resource: {some(names)}."
        accounted = {*self._usual_types, *self._problems, *self._not_fhir}
        lines = [
            f"{self._files[source].name}, line {number}"
            for kind in STRAYS
            for rows in self._split.rows.get(kind, ())
            for source, number in zip(rows["_source"].to_pylist(), rows["_number"].to_pylist(), strict=True)
            if source not in accounted
        ]
        if lines:
            yield f"These lines are no resources, in files that no table reads: {some(lines, '; ')}."
