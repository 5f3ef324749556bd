"""Turns one block of resources into rows, by type."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from pipeline.sources.ehr.fhir.export_reports import OUTCOME
from pipeline.sources.ehr.fhir.mapping import DELETION, MAPPED, Mapped, as_text, misfits
from pipeline.sources.ehr.fhir.resources import WHOLE_FILE
from pipeline.sqltext import literal, name

MACROS = Path(__file__).with_name("elements.sql").read_text(encoding="utf-8")
BLOCK = pa.schema(
    {"_source": pa.int32(), "_number": pa.int64(), "_sheet": pa.string(), "_url": pa.string(), "text": pa.string()}
)
"""`_source` is the file's place in the delivery, and `_number` the line's or the entry's in that file."""
NOT_JSON, NO_RESOURCE = "not JSON", "no resource"
MOST_NESTED = 4

# Nearly every writer puts the type first, which spares a parse.
_TYPED = rf"""
    SELECT CASE
        WHEN starts_with(text, '{{"resourceType":"USUAL"') THEN 'USUAL'
        ELSE coalesce(
            nullif(regexp_extract(text[:200], '^\s*\{{\s*"resourceType"\s*:\s*"([A-Z][A-Za-z]+)"', 1), ''),
            nullif(regexp_extract(try(text ->> '$.resourceType'), '^[A-Z][A-Za-z]{{2,40}}$'), ''),
            CASE WHEN json_valid(text) THEN '{NO_RESOURCE}'
                 WHEN _number = {WHOLE_FILE} OR regexp_matches(text, '\S') THEN '{NOT_JSON}' END
        )
    END AS type FROM block
"""
_ENTRY = {"fullUrl": "VARCHAR", "resource": "JSON", "request": {"method": "VARCHAR", "url": "VARCHAR"}}
_BUNDLE = {"meta": {"lastUpdated": "VARCHAR"}, "timestamp": "VARCHAR", "entry": [_ENTRY]}
# A Bundle that cannot be read becomes one entry that is not JSON.
_ENTRIES = rf"""
    WITH bundles AS (
        SELECT * EXCLUDE (text), CASE WHEN b IS NULL THEN text
               WHEN b.entry IS NULL AND json_type(text, '$.entry') <> 'NULL' THEN text END AS broken
        FROM (SELECT *, try(from_json(text, '{json.dumps(_BUNDLE)}')) AS b FROM block)
    ), entries AS (
        SELECT _source, _number, _sheet, coalesce(b.meta.lastUpdated, b.timestamp) AS made, unnest(b.entry) AS entry,
               generate_subscripts(b.entry, 1) AS place
        FROM bundles
    )
    SELECT _source, if(_number = {WHOLE_FILE}, place, _number) AS _number,
           if(entries._number = {WHOLE_FILE}, NULL, concat_ws(', ', _sheet, 'entry ' || place)) AS _sheet,
           entry.fullUrl AS _url,
           CASE WHEN entry.request.method = 'DELETE' THEN json_object(
               'resourceType', regexp_extract(entry.request.url, '([A-Z][A-Za-z]+)(?:\?|/[^/]*(?:/_history/.*)?$)', 1),
               'id', regexp_extract(entry.request.url, '^[^?]*[A-Z][A-Za-z]+/([^/?]+)(?:/_history/.*)?$', 1),
               'meta', json_object('lastUpdated', made), '{DELETION}', true
           ) ELSE entry.resource END::VARCHAR AS text, false AS is_broken
    FROM entries WHERE entry.resource IS NOT NULL OR entry.request.method = 'DELETE'
    UNION ALL SELECT _source, _number, _sheet, NULL, broken, true FROM bundles WHERE broken IS NOT NULL
"""


@dataclass
class Flat:
    rows: dict[str, list[pa.Table]] = field(default_factory=dict)
    """By type. Under `NOT_JSON`, `NO_RESOURCE` and `OUTCOME`, the lines as they came."""
    counts: Counter[tuple[int, str]] = field(default_factory=Counter)
    """Of resources, by file and type."""


def flatten(db: DuckDBPyConnection, block: pa.Table, flat: Flat, depth: int = 0) -> Flat:
    def query(sql: str, rows: pa.Table) -> pa.Table:
        db.register("block", rows)
        return db.sql(sql).to_arrow_table()

    def keep(type: str, resources: pa.Table, rows: pa.Table | None = None) -> None:
        flat.counts.update({(n["values"], type): n["counts"] for n in resources["_source"].value_counts().to_pylist()})
        if rows is not None and len(rows):
            flat.rows.setdefault(type, []).append(rows)

    usual = next((type for type in MAPPED if f'"{type}"' in block["text"][0].as_py()[:50]), "Patient")
    types = query(_TYPED.replace("USUAL", usual), block)["type"]
    for type in filter(None, (found := types.unique()).to_pylist()):
        own = block if len(found) == 1 else block.filter(pc.equal(types, type))
        if type in MAPPED:
            keep(type, own, _with_wrong_types(query(_rows_of(type), own), type))
            continue
        if type == "Bundle" and depth < MOST_NESTED:
            entries = query(_ENTRIES, own)
            is_broken, own = entries["is_broken"], entries.drop_columns("is_broken").cast(BLOCK)
            if len(whole := own.filter(pc.invert(is_broken))):
                flatten(db, whole, flat, depth + 1)
        else:
            is_broken = query("SELECT NOT json_valid(text) AS is_broken FROM block", own)["is_broken"]
            valid = own.filter(pc.invert(is_broken))
            keep(type, valid, valid if type in (NO_RESOURCE, OUTCOME) else None)
        broken = own.filter(is_broken)
        keep(NOT_JSON, broken, broken)
    return flat


@cache
def _rows_of(type: str) -> str:
    mapped = MAPPED[type]
    dates, dated_by = _dates_of(mapped)
    partial = "".join(f", CASE WHEN is_partial({sql}) THEN {sql} END" for sql in dates.values())
    columns = {
        mapped.id_column: "coalesce(r.id, _alias)",
        **{column: f"whole_date({sql})" for column, sql in dates.items()},
        **mapped.columns,
        "last_updated": "r.meta.lastUpdated",
        "deleted": f"r.{name(DELETION)}",
        "partial_date": f"concat_ws(', ', NULL{partial})",
        "dated_by": dated_by,
    }
    if "stop" in mapped.dates:
        columns["stop"] = f"whole_end({dates['stop']}, {dates['start']})"
    rows = f"""(
        SELECT * EXCLUDE (text, _url), CASE WHEN starts_with(_url, 'urn:uuid:') THEN _url[10:] END AS _alias,
               CASE WHEN r IS NULL THEN rtrim(text, chr(10) || chr(13)) END AS _line,
               CASE WHEN r IS NULL THEN NULL WHEN {_is_sound(mapped)} THEN NULL
                    ELSE json_structure(text)::VARCHAR END AS wrong_type
        FROM (SELECT *, try(from_json(text, {literal(json.dumps(as_text(mapped.shape)))})) AS r FROM block)
    )"""
    for chosen in mapped.chosen:
        rows = f"(SELECT *, {chosen} FROM {rows})"
    sheet = f"nullif(concat_ws(', ', _sheet, {mapped.sheet}), '')" if mapped.sheet else "_sheet"
    texts = (f"CASE WHEN _line IS NULL THEN nullif({sql}, '') END::VARCHAR AS {name(c)}" for c, sql in columns.items())
    return f"""SELECT {", ".join(texts)}, wrong_type, _source, greatest(_number, 1) AS _number, {sheet} AS _sheet,
                      _alias, _line
               FROM {rows}"""


def _dates_of(mapped: Mapped) -> tuple[dict[str, str], str]:
    """SQL for each date, and for the name of what stands in for the first."""
    if not mapped.dates:
        return {}, "NULL"
    column, own = next(iter(mapped.dates.items()))
    age = {"onsetAge": mapped.columns["onset_age"]} if "onset_age" in mapped.columns else {}
    others = {**age, **mapped.stand_ins}
    cases = "".join(f" WHEN {sql} IS NOT NULL THEN '{element}'" for element, sql in others.items())
    first = f"coalesce({', '.join([own, *mapped.stand_ins.values()])})"
    return {**mapped.dates, column: first}, f"CASE WHEN {own} IS NOT NULL THEN NULL{cases} ELSE 'nothing' END"


def _is_sound(mapped: Mapped) -> str:
    """A resource's whole structure costs three times its reading, so that is spared where nothing hints at a fault."""
    nested = [element for element, shape in mapped.shape.items() if not isinstance(shape, str)]
    delivered = f"list_count(json_type(text, {literal([f'$.{element}' for element in nested])}))"
    read = " + ".join(f"(r.{name(element)} IS NOT NULL)::INTEGER" for element in nested)
    return f"({mapped.is_usual}) AND {delivered} = {read}"


def _with_wrong_types(rows: pa.Table, type: str) -> pa.Table:
    """Replaces each resource's structure with the elements that do not fit. There are few distinct structures."""
    structures = rows["wrong_type"].combine_chunks().dictionary_encode()
    shape = MAPPED[type].shape
    wrong = [", ".join(misfits(json.loads(each), shape)) or None for each in structures.dictionary.to_pylist()]
    at = rows.column_names.index("wrong_type")
    return rows.set_column(at, "wrong_type", pa.array(wrong, pa.string()).take(structures.indices))
