"""SQL that turns raw text into a table's typed columns."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pipeline.engine.judging.merging.carrying import carried_value
from pipeline.engine.judging.values.calendars import in_gregorian
from pipeline.engine.judging.values.spellings import Spelling
from pipeline.engine.sql_structure import in_a_row
from pipeline.model.columns.periods import spelt
from pipeline.model.columns.types import Boolean, Code, Column, Date, Integer, Text, Timestamp
from pipeline.model.declaration.tables import Table
from pipeline.model.facts.files import FileFacts
from pipeline.model.facts.places import PART_OF_ROW
from pipeline.sqltext import fill, literal, name, parquet, raw_name, trimmed, with_column

NOT_A_VALUE = ("NA", "N/A", "NULL", "na", "n/a", "null", "Null", "N/a", "Na", "NaN", "nan", "NAN", "NaT", ".")


def text_rows(table: Table, scan: str, file: FileFacts, amended: Mapping[str, Mapping[int, str]] | None = None) -> str:
    """Returns the well-formed rows, with each column's text trimmed, and null where it means "no value".

    `amended` holds the text that people gave in place of the delivered, by column and row.
    """
    amended = amended or {}
    texts = []
    for column in table.file_columns:
        text = delivered_as(column, file)
        if column.name in table.key and column.raw_name in file.get("null_columns", ()):
            text = f"nullif({text}, 'NULL')"
        if given := amended.get(column.name):
            text = f"CASE WHEN _row IN {literal(list(given))} THEN nullif({literal(given)}[_row], '') ELSE {text} END"
        texts.append(f"{text} AS {raw_name(column.name)}")
    mended = sorted({row for rows in amended.values() for row in rows})
    whole = "_line IS NULL" + (f" OR _row IN {literal(mended)}" if mended else "")
    return f"(SELECT _batch, _file, _sheet, _row, {', '.join(texts)} FROM {scan} WHERE {whole})"


def raw_rows(path: Path, file: FileFacts) -> str:
    """A table that lists no parts may have no `_sheet`."""
    return parquet(path) if "parts" in file else with_column(parquet(path), "_sheet", file.get("sheet") or None)


def with_raw_extras(table: Table, scan: str, file: FileFacts, parameters: Mapping[str, object]) -> str:
    """Returns the raw rows, followed by the computed columns that the raw layer is to have."""
    texts = ", ".join(f"{delivered_as(column, file)} AS {raw_name(column.name)}" for column in table.file_columns)
    extras = (f"({fill(c.sql, parameters)})::VARCHAR AS {name(c.name)}" for c in table.columns if c.sql and c.in_raw)
    delivered = "COLUMNS(lambda c: NOT starts_with(c, '_raw_'))"
    return f"SELECT {delivered}, {', '.join(extras)} FROM (SELECT *, {texts} FROM {scan})"


def typed_rows(
    table: Table,
    texts: str,
    spellings: Mapping[str, Spelling],
    parameters: Mapping[str, object],
    carried: Collection[str] = (),
) -> str:
    """The `carried` columns take their stored values from the table of that name, where it has any."""
    if carried:
        texts = f"(FROM {texts} LEFT JOIN carried USING (_row))"

    def named(column: Column, sql: str) -> str:
        if column.name in carried:
            sql = f"coalesce({carried_value(table, column.name)}, {sql})"
        return f"{sql} AS {name(column.name)}"

    def value(column: Column) -> str:
        if column.parse:
            return f"CAST(({fill(column.parse, parameters)}) AS {column.sql_type})"
        return read_as(column, raw_name(column.name), spellings.get(column.name, Spelling()))

    parsed = [named(column, value(column)) for column in table.file_columns]
    parsed += [f"NULL::VARCHAR AS {name(column + '_original')}" for column in table.corrected_columns]
    rows = f"(SELECT *, {', '.join(parsed)}, NULL::VARCHAR AS _corrected_by FROM {texts})"
    computed = [
        named(column, f"CAST(({fill(in_a_row(column.sql, table), parameters)}) AS {column.sql_type})")
        for column in table.columns
        if column.sql
    ]
    if not computed:
        return rows
    # A computed column has no text as delivered, so its value stands in.
    texts_too = [f"{name(c.name)}::VARCHAR AS {raw_name(c.name)}" for c in table.columns if c.sql]
    return f"(SELECT *, {', '.join(texts_too)} FROM (SELECT *, {', '.join(computed)} FROM {rows}))"


def with_report(table: Table, rows: str, parameters: Mapping[str, object]) -> str:
    """Adds to typed rows the sender and period of the report that each is in. Letter case makes no other sender."""
    if not table.period:
        return rows
    sender = f"upper({fill(table.sender_sql, parameters)})" if table.sender else "''"
    placed = f"(SELECT *, {sender} AS _sender, {table.period_start} AS _period_start FROM {rows})"
    return f"(SELECT *, {spelt('_period_start', literal(table.period_type))} AS _period FROM {placed})"


def delivered_as(column: Column, file: FileFacts) -> str:
    if column.raw_name not in file["headers"]:
        return "NULL::VARCHAR"
    text = name(column.raw_name)
    if column.raw_name in file.get("padded_columns", ()):
        text = f"nullif({trimmed(text)}, '')"
    if column.raw_name in file.get("decomposed_columns", ()):
        text = f"nfc_normalize({text})"
    missing = [*column.missing, *(() if isinstance(column, Text) else NOT_A_VALUE)]
    missing += ["NULL"] if isinstance(column, Code) and column.raw_name in file.get("null_columns", ()) else []
    if not missing:
        return text
    # The length test spares nearly every value the comparisons. DuckDB would make IN a join, which spares none.
    longest = max(len(word.encode()) for word in missing)
    is_missing = f"strlen({text}) <= {longest} AND list_position({literal(missing)}, {text}) > 0"
    return f"CASE WHEN {is_missing} THEN NULL ELSE {text} END"


def is_read_unchanged(column: Column, file: FileFacts) -> bool:
    """Says whether each of its values is the raw text, or else is reported as unreadable."""
    is_plain = isinstance(column, Text) and not (column.parse or column.values or column.upper)
    is_plain = is_plain and column.raw_name not in file.get("null_columns", ())
    return is_plain and column.if_invalid != "ignore" and delivered_as(column, file) == name(column.raw_name)


def read_as(column: Column, text: str, spelling: Spelling) -> str:
    """Returns SQL that turns `text` into the column's value, or into null. A type without a branch is a number."""
    if isinstance(column, Text):
        if column.values:
            return f"{literal(column.spellings)}[lower({text})]"
        value = f"upper({text})" if column.upper else text
        faults = (["hp_lost_digits"] if isinstance(column, Code) else []) + (
            ["hp_is_error", "hp_is_rounded"] if spelling.errors else []
        )
        is_faulty = " OR ".join(f"{fault}({text})" for fault in faults)
        if spelling.made_dates:
            is_faulty += f" OR {PART_OF_ROW} IN {literal(spelling.made_dates)} AND hp_is_made_a_date({text}, true)"
        return f"CASE WHEN {is_faulty} THEN NULL ELSE {value} END" if faults else value
    if isinstance(column, Boolean):
        return f"hp_boolean({text})"
    text = text if spelling.plain and isinstance(column, Date) else spelling.tidied(column, text)
    if isinstance(column, Date):
        return _date(column, text, spelling)
    if spelling.compact:
        return f"try_cast({text} AS BIGINT)"
    number = text if spelling.plain else f"hp_number_text({text}, {spelling.marks_sql()})"
    return f"hp_whole({number})" if isinstance(column, Integer) else f"hp_finite(try_cast({number} AS DOUBLE))"


def _date(column: Date, text: str, spelling: Spelling) -> str:
    first, last = column.span
    if spelling.compact:
        number = f"try_cast({text} AS INTEGER)"
        is_believed = f"{number} BETWEEN {first:%Y%m%d} AND {last:%Y%m%d}"
        return f"CASE WHEN {is_believed} THEN CAST(hp_date_of_number({number}) AS {column.sql_type}) END"
    if spelling.plain:
        iso = "hp_iso_timestamp" if isinstance(column, Timestamp) else "hp_iso_date"
        parsed = f"{iso}({text})" if spelling.iso else f"CAST(try_cast({text} AS TIMESTAMP) AS {column.sql_type})"
        return f"CASE WHEN {text} BETWEEN '{first}' AND '{last}~' THEN {parsed} END"
    if spelling.swapped:
        text = f"if({PART_OF_ROW} IN {literal(spelling.swapped)}, hp_swapped({text}), {text})"
    written = "_tidied"
    for calendar in sorted({calendar for _, calendar in spelling.calendars}):
        parts = literal([part for part, own in spelling.calendars if own == calendar])
        written = (
            f"if({PART_OF_ROW} IN {parts}, {in_gregorian(calendar, '_tidied', spelling.month_first_sql)}, {written})"
        )
    macro = "hp_timestamp" if isinstance(column, Timestamp) else "hp_date"
    parsed = f"{macro}(_written, {spelling.month_first_sql}, {literal(column.century or spelling.first_year)}::INTEGER)"
    if spelling.day_counts:
        parsed = f"if(hp_is_day_count(_written), CAST(hp_time_of_day_count(_written) AS {column.sql_type}), {parsed})"
    believed = f"CASE WHEN _read::DATE BETWEEN {literal(first)} AND {literal(last)} THEN _read END"
    # A macro would work a value out again at each of its many uses, so a list of one names it.
    values = f"list_transform([{text}], lambda _tidied: {written})" if spelling.calendars else f"[{text}]"
    return f"list_transform(list_transform({values}, lambda _written: {parsed}), lambda _read: {believed})[1]"
